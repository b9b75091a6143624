"""The back end for `torch.compile(f, backend="ordinate")`. docs/pytorch.md is the manual."""

from .compiler import backend
from .options import FallbackError, fallbacks

__all__ = ["FallbackError", "backend", "fallbacks"]
