"""Views, and the copies that only rearrange. Each becomes a coordinate transform."""

from collections.abc import Sequence
from typing import Any

from ...sizes import Size, size_of, text_of
from ...tensors import Tensor
from ..tensors import Unsupported, dense_order, inverse, is_view, layout
from .table import Op, rule


def replaced(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    return [item if own == axis % len(items) else old for own, old in enumerate(items)]


@rule("view _unsafe_view reshape squeeze unsqueeze collapse_view split_dim")
def reshape(op: Op, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return (x if x.dtype == op.dtype else x.bitcast(op.dtype)).reshape(op.shape)


rule("permute")(lambda op, x, axes: x.permute(axes))
rule("t")(lambda op, x: x.permute(range(x.ndim)[::-1]))


@rule("transpose")
def transpose(op: Op, x: Tensor, first: Any, second: int | None = None) -> Tensor:
    return x.permute(first) if second is None else x.transpose(first, second) if x.ndim else x


@rule("broadcast_in_dim")
def broadcast_in_dim(op: Op, x: Tensor, shape: Sequence[Any], axes: Sequence[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])


def bound(index: Size | int | None, size: Size | int, default: Size | int) -> Size | int:
    """An end of a slice, as Python takes it."""
    if index is None or isinstance(index, int) and isinstance(size, int):
        return default if index is None else slice(index, None).indices(size)[0]  # type: ignore[arg-type]
    return size_of("select(({0}) < 0, max(({0}) + ({1}), 0), min({0}, {1}))".format(text_of(index), text_of(size)))


@rule("slice")
def slice_(op: Op, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Tensor:
    return x.slice(dim, bound(start, x.shape[dim], 0), op.shape[dim], step)


rule("select")(lambda op, x, dim, index: x.slice(dim, bound(index, x.shape[dim], 0), 1).reshape(op.shape))
rule("unbind")(lambda op, x, dim=0: [x.slice(dim, at, 1).reshape(own) for at, own in enumerate(op.shapes)])


@rule("split split_with_sizes")
def split(op: Op, x: Tensor, _: Any, dim: int = 0) -> list[Tensor]:
    lengths = [own[dim] for own in op.shapes]
    return [x.slice(dim, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


@rule("flip rev")
def flip(op: Op, x: Tensor, dims: Sequence[int]) -> Tensor:
    flipped = [x.axis(own) for own in dims if x.ndim]
    return x.at([x.shape[axis] - 1 - own if axis in flipped else own for axis, own in enumerate(op.grid())])


@rule("diagonal")
def diagonal(op: Op, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    *others, along = op.grid()
    own = {x.axis(dim1): along + max(-offset, 0), x.axis(dim2): along + max(offset, 0)}
    return x.at([own[axis] if axis in own else others.pop(0) for axis in range(x.ndim)])


@rule("unfold")
def unfold(op: Op, x: Tensor, dim: int, size: Any, step: Any) -> Tensor:
    *grid, within = op.grid()
    return x.at(replaced(grid, dim, grid[dim] * step + within)) if x.ndim else x


def _storage(op: Op, x: Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any) -> tuple[list[int], Tensor]:
    """The order of a dense tensor's axes, and the places in it that some strides give."""
    meta = op.node.all_input_nodes[0].meta["val"]
    order, start = dense_order(*layout(meta)), op.resolve(meta.storage_offset())
    base = op.node.all_input_nodes[0]
    while is_view(base):
        base = base.all_input_nodes[0]
    if offset is not None and base.op != "call_function":
        raise Unsupported("its offset is into an argument's storage, where the next call's may lie elsewhere")
    first = 0 if offset is None else offset - start
    if order is None or first < 0 or first + sum((size - 1) * own for size, own in zip(shape, strides)) >= x.count():
        raise Unsupported("it reaches memory outside its operand")
    return order, sum((index * own for index, own in zip(op.tensors.grid(shape), strides)), op.cast(first, "i64"))


@rule("as_strided")
def as_strided(op: Op, x: Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Tensor:
    order, places = _storage(op, x, shape, strides, offset)
    return x.permute(order).reshape([x.count()]).at([places])


@rule("as_strided_scatter")
def as_strided_scatter(op: Op, x: Tensor, source: Tensor, shape: Any, strides: Any, offset: Any = None) -> Tensor:
    order, places = _storage(op, x, shape, strides, offset)
    flat = x.permute(order).reshape([x.count()]).scatter([places], op.cast(source))
    return flat.reshape([x.shape[axis] for axis in order]).permute(inverse(order))


@rule("cat")
def cat(op: Op, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    grid, parts = op.grid(), [op.cast(own) for own in parts if 0 not in own.shape]

    def joined(some: Sequence[Tensor], start: Any) -> Tensor:
        """By halves, so that each element passes few choices."""
        if len(some) == 1:
            return some[0].at(replaced(grid, dim, grid[dim] - start), None)
        first, second = some[: len(some) // 2], some[len(some) // 2 :]
        middle: Size | int = start + sum(own.shape[dim] for own in first)
        return (grid[dim] < middle).select(joined(first, start), joined(second, middle))

    return joined(parts, 0)


@rule("constant_pad_nd")
def pad(op: Op, x: Tensor, widths: Sequence[Any], value: Any = 0) -> Tensor:
    before = [0] * (x.ndim - len(widths) // 2) + list(widths[::2])[::-1]
    return x.at([own - width for own, width in zip(op.grid(), before)], op.cast(value))


@rule("slice_scatter")
def slice_scatter(
    op: Op, x: Tensor, source: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    grid = op.grid()
    at = grid[dim] - bound(start, x.shape[dim], 0)
    at = at if step == 1 else ((at >= 0) & (at.maximum(0) % step == 0)).select(at.maximum(0) / step, -1)
    return op.cast(source).at(replaced(grid, dim, at), x)


@rule("select_scatter")
def select_scatter(op: Op, x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    return (op.grid()[dim] == bound(index, x.shape[dim], 0)).select(
        op.cast(source).reshape(replaced(x.shape, dim, 1)), x
    )


@rule("diagonal_scatter")
def diagonal_scatter(op: Op, x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    grid = op.grid()
    others = [own for axis, own in enumerate(grid) if axis not in (x.axis(dim1), x.axis(dim2))]
    return (grid[dim2] - grid[dim1] == offset).select(
        op.cast(source).at([*others, grid[dim1].minimum(grid[dim2])], None), x
    )


rule("view_as_real")(lambda op, x: (op.grid()[-1] == 0).select(x.real().unsqueeze(-1), x.imag().unsqueeze(-1)))
rule("view_as_complex")(lambda op, x: x.apply("complex", x.slice(-1, 0, 1), x.slice(-1, 1, 1)).reshape(op.shape))
