"""The table of rules, each of which writes one of PyTorch's operations with Ordinate's tensors.

PyTorch's own decompositions bring most other operations down to these.
"""

from . import fourier, functions, indexing, pointwise, products, reductions, views, windows
from .table import POINTWISE, RULES, Op, cast

__all__ = [
    "POINTWISE",
    "RULES",
    "Op",
    "cast",
    "fourier",
    "functions",
    "indexing",
    "pointwise",
    "products",
    "reductions",
    "views",
    "windows",
]
