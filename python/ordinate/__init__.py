"""A compiler for GPU kernels, built on coordinate transforms. docs/python.md is the manual."""

from . import _native
from .checking import Outcome, run
from .coordinates import Dim, Graph, IndexMap, simplify
from .errors import (
    ArgumentError,
    DeviceError,
    Diagnostic,
    Error,
    FaultError,
    InternalError,
    MismatchError,
    ProgramError,
    RefutedError,
    UnprovedWarning,
)
from .function import Function, compile
from .program import Finding, Picture, Program, instruction
from .sizes import Size
from .tensors import Tensor, Tensors

__version__: str = _native.VERSION
TARGETS: tuple[str, ...] = tuple(_native.targets())

__all__ = [
    "TARGETS",
    "ArgumentError",
    "DeviceError",
    "Diagnostic",
    "Dim",
    "Error",
    "FaultError",
    "Finding",
    "Function",
    "Graph",
    "IndexMap",
    "InternalError",
    "MismatchError",
    "Outcome",
    "Picture",
    "Program",
    "ProgramError",
    "RefutedError",
    "Size",
    "Tensor",
    "Tensors",
    "UnprovedWarning",
    "compile",
    "instruction",
    "run",
    "simplify",
]
