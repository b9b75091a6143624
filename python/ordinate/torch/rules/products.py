"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

from ...tensors import Tensor
from .table import Op, is_float, rule, widened


def contracted(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """On the matrix unit, if that takes the type."""
    if is_float(a.dtype) and 0 not in [*a.shape, *b.shape]:
        return a.contract(b, axes)
    return (a.convert(widened(a.dtype)) * b.convert(widened(a.dtype))).sum(axes)


@rule("mm bmm")
def matmul(op: Op, a: Tensor, b: Tensor, *_: Any, **__: Any) -> Tensor:
    return contracted(a.unsqueeze(-1), b.unsqueeze(-3), [-2]).squeeze(-2)


@rule("addmm baddbmm")
def add_product(op: Op, x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = op.wide(matmul(op, a, b))
    product = product if alpha == 1 else product * op.wide(alpha)
    return product if beta == 0 else product + (op.wide(x) if beta == 1 else op.wide(x) * op.wide(beta))


def _for_each_head(x: Tensor, heads: Any) -> Tensor:
    """Keys or values, each repeated for the neighbouring heads that share it."""
    *batch, own, keys, depth = x.shape
    if own == heads:
        return x
    return x.unsqueeze(-3).broadcast_to([*batch, own, heads // own, keys, depth]).reshape([*batch, heads, keys, depth])


@rule("attention")
def attention(
    op: Op, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """The plain steps, which the streaming rule fuses. A query that sees no key gives zeros."""
    k, v = _for_each_head(k, q.shape[-3]), _for_each_head(v, q.shape[-3])
    scores = matmul(op, q, k.transpose())
    scores = scores * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)  # type: ignore[arg-type]
    if mask is not None:
        scores = mask.select(scores, -math.inf) if mask.dtype == "bool" else scores + op.wide(mask)
    if is_causal:
        query, key = op.tensors.grid(scores.shape[-2:])
        scores = (key <= query).select(scores, -math.inf)
    top = scores.max(-1)
    weights = (scores - (top > -math.inf).select(top, 0)).exp()
    total = weights.sum(-1)
    return matmul(op, op.cast(weights * (total == 0).select(total, 1 / total)), v)
