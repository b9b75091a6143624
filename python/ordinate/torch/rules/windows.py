"""Convolutions and pooling, as sums over a sliding window."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ...tensors import Tensor
from .indexing import added
from .products import contracted
from .table import Op, extreme, rule, widened


class Window(NamedTuple):
    """Each field has an entry for each axis that the window slides along."""

    sizes: Sequence[Any]
    strides: Sequence[Any]
    paddings: Sequence[Any]
    dilations: Sequence[Any]

    @staticmethod
    def of(rank: int, *fields: Any) -> "Window":
        lists = [[own] if isinstance(own, int) else list(own) for own in fields]
        return Window(*((own or lists[0]) * (rank // len(own or lists[0])) for own in lists))

    def indices(
        self, op: Op, leading: Sequence[Any], places: Sequence[Any], is_transposed: bool = False
    ) -> list[Tensor]:
        """Those of the input, over the leading axes, the window's places, and then its own axes."""
        grid, rank = op.tensors.grid([*leading, *places, *self.sizes]), len(self.sizes)
        indices = grid[: len(leading)]
        for place, within, stride, padding, dilation in zip(grid[len(leading) :], grid[-rank:], *self[1:]):
            if is_transposed:
                at = place + padding - within * dilation
                indices.append(((at >= 0) & (at.maximum(0) % stride == 0)).select(at.maximum(0) / stride, -1))
            else:
                indices.append(place * stride + within * dilation - padding)
        return indices


def _patches(op: Op, x: Tensor, groups: Any, window: Window, places: Sequence[Any], is_transposed: bool) -> Tensor:
    """With the axes: batch, group, 1, channel, places, window."""
    leading = [x.shape[0], groups, 1, x.shape[1] // groups]
    return x.reshape([*leading, *x.shape[2:]]).at(window.indices(op, leading, places, is_transposed))


def _convolve(
    op: Op, x: Tensor, weight: Tensor, groups: Any, window: Window, shape: Sequence[Any], is_transposed: bool
) -> Tensor:
    rank = len(window.sizes)
    weight = weight.reshape([groups, weight.shape[0] // groups, weight.shape[1], *[1] * rank, *window.sizes])
    weight = weight.transpose(1, 2) if is_transposed else weight
    return contracted(_patches(op, x, groups, window, shape[2:], is_transposed), weight, [3, *range(-rank, 0)]).reshape(
        shape
    )


@rule("convolution")
def convolution(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    strides, paddings, dilations, is_transposed, _, groups = settings
    window = Window.of(x.ndim - 2, weight.shape[2:], strides, paddings, dilations)
    sums = op.wide(_convolve(op, x, weight, groups, window, op.shape, is_transposed))
    return sums if bias is None else sums + op.wide(bias).reshape([*bias.shape, *[1] * (x.ndim - 2)])


@rule("convolution_backward")
def convolution_backward(op: Op, gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> list[Tensor]:
    strides, paddings, dilations, is_transposed, _, groups, _ = settings
    rank = x.ndim - 2
    window = Window.of(rank, weight.shape[2:], strides, paddings, dilations)
    wide, narrow = (gradient, x) if is_transposed else (x, gradient)
    patches = _patches(op, wide, groups, window, narrow.shape[2:], False)
    narrow = narrow.reshape([x.shape[0], groups, narrow.shape[1] // groups, 1, *narrow.shape[2:], *[1] * rank])
    return [
        _convolve(op, gradient, weight, groups, window, x.shape, not is_transposed),
        contracted(narrow, patches, [0, *range(4, 4 + rank)]).reshape(weight.shape),
        op.wide(gradient).sum([0, *range(2, x.ndim)]).reshape(gradient.shape[1:2]),
    ]


def max_pool(
    rank: int, op: Op, x: Tensor, sizes: Any, strides: Any = (), paddings: Any = 0, dilations: Any = 1, _: bool = False
) -> list[Tensor]:
    indices = Window.of(rank, sizes, strides, paddings, dilations).indices(op, op.shape[:-rank], op.shape[-rank:])
    values, axes = op.wide(x).at(indices, extreme(widened(x.dtype), -1)), range(-rank, 0)
    top, count = values.reduce("maximum", axes), x.count(axes)
    places = op.tensors.range(count).reshape(x.shape[-rank:]).at(indices[-rank:], count)
    # PyTorch takes the first of the greatest numbers, and the last NaN.
    first, last = (values == top).select(places, count).min(axes), (values != values).select(places, 0).max(axes)
    return [top.reshape(op.shape), (top != top).select(last, first).reshape(op.shape)]


def max_pool_backward(rank: int, op: Op, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    zeros = op.cast(0).broadcast_to([*x.shape[:-rank], x.count(range(-rank, 0))])
    return added(zeros, [*op.tensors.grid(gradient.shape)[:-rank], settings[-1]], gradient).reshape(op.shape)


def average_pool(
    rank: int,
    op: Op,
    x: Tensor,
    sizes: Any,
    strides: Any = (),
    paddings: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    window = Window.of(rank, sizes, strides, paddings, 1)
    sums = op.wide(x).at(window.indices(op, op.shape[:-rank], op.shape[-rank:])).sum(range(-rank, 0)).reshape(op.shape)
    lengths = []
    for place, length, size, stride, padding in zip(op.grid()[-rank:], x.shape[-rank:], *window[:3]):
        start, margin = place * stride - padding, padding if counts_padding else 0
        lengths.append((start + size).minimum(length + margin) - start.maximum(-margin))
    return sums / op.wide(divisor or math.prod(lengths))


for rank in (2, 3):
    rule(f"max_pool{rank}d_with_indices")(partial(max_pool, rank))
    rule(f"max_pool{rank}d_with_indices_backward")(partial(max_pool_backward, rank))
    rule(f"avg_pool{rank}d")(partial(average_pool, rank))
