"""What a rule is. It takes an `Op` and then the operation's arguments, with tensors and sizes in Ordinate's terms.

One rule serves every overload of a name, in `aten` and in `prims`.
It may return a number, or a result of any type that broadcasts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy
from torch.fx import Node

from ...sizes import Size
from ...tensors import Tensor, Tensors

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
#: The rules that convert each operand themselves, and so take one that has not been rounded.
POINTWISE: set[str] = set()
PARTS = {"c32": "f16", "c64": "f32", "c128": "f64"}


def is_float(dtype: str) -> bool:
    return dtype[0] in "fe" or dtype == "bf16"


def widened(dtype: str) -> str:
    """The type that arithmetic on this one is done in."""
    return "f32" if is_float(dtype) and dtype != "f64" else {"bool": "u8", "c32": "c64"}.get(dtype, dtype)


def cast(tensors: Tensors, value: Any, dtype: str) -> Tensor:
    """A tensor or a number in another type, as PyTorch converts it."""
    if isinstance(value, complex):
        real, imag = (cast(tensors, own, PARTS.get(dtype, "f64")) for own in (value.real, value.imag))
        value = real.apply("complex", real, imag)
    elif isinstance(value, Size):
        value = tensors.constant("i64", value)
    elif dtype == "bool" and not isinstance(value, Tensor):
        value = tensors.constant(dtype, int(value != 0))
    elif isinstance(value, int) and dtype[0] in "iu":
        value = tensors.constant(dtype, int(numpy.uint64(value % 2**64).astype(f"{dtype[0]}{int(dtype[1:]) // 8}")))
    elif not isinstance(value, Tensor):
        is_double = widened(PARTS.get(dtype, dtype)) != "f32"
        with numpy.errstate(over="ignore"):
            value = (
                tensors.constant("f64", float(value))
                if is_double
                else tensors.constant("f32", float(numpy.float32(value)))
            )
    return _converted(value, dtype)


def _converted(value: Tensor, dtype: str) -> Tensor:
    if value.dtype in PARTS and dtype not in PARTS:
        value = (value.real() != 0) | (value.imag() != 0) if dtype == "bool" else value.real()
    elif is_float(value.dtype) and dtype in ("i8", "u8", "i16", "u16"):
        value = value.convert("i32")  # These wrap in PyTorch, where Ordinate's would saturate.
    elif dtype == "bool" and is_float(value.dtype):
        value = value.convert(widened(value.dtype))
    return value.convert(dtype)


def extreme(dtype: str, sign: int) -> float:
    """The greatest value of a type, or the least."""
    if is_float(dtype):
        return sign * math.inf
    limits = numpy.iinfo(f"{dtype[0]}{int(dtype[1:]) // 8}")
    return int(limits.max if sign > 0 else limits.min)


@dataclass
class Op:
    """The operation in hand."""

    tensors: Tensors
    node: Node
    #: Those of its results.
    shapes: list[list[Any]]
    #: That of the first.
    dtype: str
    faults: list[Tensor]
    resolve: Callable[[Any], Any]

    @property
    def shape(self) -> list[Any]:
        return self.shapes[0]

    def grid(self) -> list[Tensor]:
        """The index along each axis of the result."""
        return self.tensors.grid(self.shape)

    def cast(self, value: Any, dtype: str | None = None) -> Tensor:
        return cast(self.tensors, value, dtype or self.dtype)

    def wide(self, value: Any) -> Tensor:
        """In the type that the result is computed in."""
        return self.cast(value, widened(self.dtype))

    def checked(self, index: Tensor, size: Size | int) -> Tensor:
        """An index, which fails the call if it leaves its axis."""
        index = index.convert("i64")
        self.faults.append(((index < 0) | (index >= size)).convert("i32"))
        return index


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def pointwise(names: str) -> Callable[[Rule], Rule]:
    """For a function of tensors alone. Its positional operands come in the type that the result is computed in."""

    def register(function: Rule) -> Rule:
        def converting(op: Op, *operands: Any, **options: Any) -> Any:
            return function(*(None if own is None else op.wide(own) for own in operands), **options)

        POINTWISE.update(names.split())
        rule(names)(converting)
        return function

    return register
