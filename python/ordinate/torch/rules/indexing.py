"""Gathers and scatters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...tensors import Tensor
from ..tensors import Unsupported
from .table import PARTS, Op, is_float, rule, widened
from .views import replaced


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape([1])


rule("embedding")(lambda op, table, index, *_, **__: table.take(0, op.checked(index, table.shape[0])))


@rule("index_select")
def index_select(op: Op, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x = _with_an_axis(x)
    return x.take(dim, op.checked(index, x.shape[dim])).reshape(op.shape)


def _along(op: Op, x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """Each point of `index`, with its own value in place of one coordinate."""
    index = _with_an_axis(index)
    return replaced(op.tensors.grid(index.shape), dim, op.checked(index, x.shape[dim]))


@rule("gather")
def gather(op: Op, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    x = _with_an_axis(x)
    return x.at(_along(op, x, dim, index)).reshape(op.shape)


def _advanced(op: Op, x: Tensor, given: Sequence[Tensor | None], is_checked: bool) -> list[Tensor]:
    """An index for each axis, by NumPy's rules: the given ones broadcast, and go first unless they are neighbours."""
    found = {axis: own for axis, own in enumerate(given) if own is not None}
    if any(own.dtype in ("bool", "u8") for own in found.values()):
        raise Unsupported("a mask selects as many elements as its data say")
    rank, others = max(own.ndim for own in found.values()), [axis for axis in range(x.ndim) if axis not in found]
    before = min(found) if max(found) - min(found) < len(found) else 0
    grid = op.tensors.grid(
        [x.shape[axis] for axis in others[:before]] + [1] * rank + [x.shape[axis] for axis in others[before:]]
    )
    indices = dict(zip(others, grid[:before] + grid[before + rank :]))
    for axis, own in found.items():
        own = own.convert("i64").reshape([*own.shape] + [1] * (len(others) - before))
        own = (own < 0).select(own + x.shape[axis], own)
        indices[axis] = op.checked(own, x.shape[axis]) if is_checked else own
    return [indices[axis] for axis in range(x.ndim)]


rule("index")(lambda op, x, given: x.at(_advanced(op, x, given, True)))
rule("take")(lambda op, x, index: (flat := x.reshape([x.count()])).at(_advanced(op, flat, [index], True)))
rule("_unsafe_index")(lambda op, x, given: x.at(_advanced(op, x, given, False)))


def added(x: Tensor, indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """A scatter that sums. Atomics have 32 or 64 bits."""
    if x.dtype in PARTS:
        return x.apply("complex", added(x.real(), indices, values.real()), added(x.imag(), indices, values.imag()))
    dtype = widened(x.dtype) if is_float(x.dtype) or x.dtype[1:] in ("32", "64") else "i32"
    return x.convert(dtype).scatter(indices, values.convert(dtype), "add")


def index_put(
    is_checked: bool, op: Op, x: Tensor, given: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    values = op.cast(values)
    if len(given) == 1 and (mask := given[0]) is not None and mask.dtype == "bool" and values.count() == 1:
        mask, value = mask.reshape([*mask.shape] + [1] * (x.ndim - mask.ndim)), values.reshape([])
        return mask.select(op.cast(op.wide(x) + op.wide(value)) if accumulate else value, x)
    own = _with_an_axis(x)
    indices = _advanced(op, own, given, is_checked)
    return (added(own, indices, values) if accumulate else own.scatter(indices, values)).reshape(op.shape)


rule("index_put")(partial(index_put, True))
rule("_unsafe_index_put")(partial(index_put, False))


@rule("scatter")
def scatter(op: Op, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Tensor:
    if 0 in index.shape:
        return x
    x, values = _with_an_axis(x), op.cast(source)
    indices = _along(op, x, dim, index)
    values = values.at(op.tensors.grid(_with_an_axis(index).shape)) if values.ndim else values
    if reduce not in (None, "add"):
        raise Unsupported(f"there is no atomic `{reduce}` with PyTorch's meaning")
    return (added(x, indices, values) if reduce else x.scatter(indices, values)).reshape(op.shape)


rule("scatter_add")(partial(scatter, reduce="add"))


@rule("scatter_reduce")
def scatter_reduce(
    op: Op, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    return scatter(
        op, x if include_self else scatter(op, x, dim, index, 0), dim, index, source, reduce.replace("sum", "add")
    )
