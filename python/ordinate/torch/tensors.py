"""PyTorch's nodes, types, sizes and strides, in Ordinate's terms."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Node

from ..arrays import TYPES, is_row_major
from ..sizes import Size, size_of, text_of

DTYPES: dict[torch.dtype, str] = {getattr(torch, own[1]): name for name, own in TYPES.items()}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
FORMS = {
    "Add": "({}) + ({})",
    "Mul": "({}) * ({})",
    "Min": "min({}, {})",
    "Max": "max({}, {})",
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "({}) / ({})"),
    **dict.fromkeys(["Mod", "PythonMod"], "({}) % ({})"),
}


class Unsupported(Exception):
    """A rule does not cover these arguments."""


def name_of(node: Node) -> str:
    return node.target._opname if isinstance(node.target, torch._ops.OpOverload) else ""


def source_of(node: Node) -> Node:
    """The operation that a node is a result of."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def is_view(node: Node) -> bool:
    source = source_of(node)
    return bool(getattr(source.target, "is_view", False)) or name_of(source) == "_unsafe_view"


def hint(number: Any) -> int:
    """The value that a size had when its graph was traced."""
    return number if isinstance(number, int) else int(number.node.shape_env.size_hint(number.node.expr))


def order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes, from the slowest in memory to the fastest."""
    axes = range(len(shape))
    return list(axes) if is_row_major(shape, strides) else sorted(axes, key=lambda axis: -strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return [order.index(axis) for axis in range(len(order))]


def dense_order(shape: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The same, unless the elements overlap or have gaps between them."""
    order = order_of(shape, strides)
    return order if is_row_major([shape[axis] for axis in order], [strides[axis] for axis in order]) else None


def layout(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    return [hint(size) for size in tensor.shape], [hint(stride) for stride in tensor.stride()]


def memory_order(tensor: torch.Tensor) -> list[int]:
    return order_of(*layout(tensor))


def _text(expr: Any, sizes: Mapping[Any, Size | int]) -> str:
    if expr.is_Integer or expr.is_Symbol:
        return text_of(int(expr) if expr.is_Integer else sizes[expr])
    if expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp < 8:
        return " * ".join([f"({_text(expr.base, sizes)})"] * int(expr.exp))
    if type(expr).__name__ not in FORMS:
        raise Unsupported(f"`{expr}` is no expression of integers")
    return reduce(FORMS[type(expr).__name__].format, (_text(own, sizes) for own in expr.args))


def resolve(number: Any, sizes: Mapping[Any, Size | int]) -> Any:
    """A number that may depend on PyTorch's symbols, each of which has a value or is a run-time size."""
    if not isinstance(number, SYMBOLIC):
        return number
    expr = number.node.expr
    if all(isinstance(sizes[own], int) for own in expr.free_symbols):
        return number.node.pytype(expr.xreplace({own: sympy.Integer(sizes[own]) for own in expr.free_symbols}))
    if not isinstance(number, torch.SymInt):
        raise Unsupported(f"`{expr}` is no expression of integers")
    return size_of(_text(expr, sizes))
