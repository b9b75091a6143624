"""Reductions, scans, normalisations and sorting."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...tensors import Tensor
from ..tensors import Unsupported
from .table import PARTS, Op, rule, widened

#: A sort compares every pair.
LONGEST_SORT = 2048


def _axes(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """PyTorch takes none for all, and lets a tensor of rank 0 have an axis."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(x.axis(own) for own in dims) if dims and x.ndim else list(range(x.ndim))


def _wide(x: Tensor) -> Tensor:
    return x.convert(widened(x.dtype))


def _combiner(name: str, op: Op) -> str:
    """A sum of booleans would wrap."""
    return "or" if (name, op.dtype) == ("add", "bool") else name


def _reduce(name: str, op: Op, x: Tensor, dims: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    return op.wide(op.cast(x)).reduce(_combiner(name, op), _axes(x, dims)).reshape(op.shape)


for names, name in {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}.items():
    rule(names)(partial(_reduce, name))


def _any_is(wanted: bool, op: Op, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    """Here an empty list does mean no axes."""
    holds, axes = op.cast(x, "bool"), [] if isinstance(dims, Sequence) and not dims else _axes(x, dims)
    return (holds if wanted else ~holds).convert("i32").max(axes).reshape(op.shape) == 1


rule("any")(partial(_any_is, True))
rule("all")(lambda *arguments, **options: ~_any_is(False, *arguments, **options))
rule("mean")(lambda op, x, dims=None, *_, **__: op.wide(x).mean(_axes(x, dims)).reshape(op.shape))
for name in ["argmax", "argmin"]:
    rule(name)(lambda op, x, dim=None, keepdim=False, name=name: _wide(x).reduce(name, _axes(x, dim)).reshape(op.shape))


def _extreme(name: str, op: Op, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    results = [_wide(x).reduce(own, _axes(x, dim)).reshape(op.shape) for own in (f"{name}imum", f"arg{name}")]
    return results[0] if dim is None else results


rule("max")(partial(_extreme, "max"))
rule("min")(partial(_extreme, "min"))


@rule("var_mean")
def var_mean(op: Op, x: Tensor, dims: Any = None, correction: float | None = 1, keepdim: bool = False) -> list[Tensor]:
    x, axes = _wide(x), _axes(x, dims)
    mean = x.mean(axes)
    off = abs(x - mean) if x.dtype in PARTS else x - mean
    freedom = (op.cast(x.count(axes), off.dtype) - (1 if correction is None else correction)).maximum(0)
    return [((off * off).sum(axes) / freedom).reshape(op.shape), mean.reshape(op.shape)]


rule("var")(lambda op, *arguments, **options: var_mean(op, *arguments, **options)[0])


def _scan(name: str, op: Op, x: Tensor, dim: int, **_: Any) -> Tensor:
    return op.wide(op.cast(x)).scan(_combiner(name, op), dim) if x.ndim else x


rule("cumsum")(partial(_scan, "add"))
rule("cumprod")(partial(_scan, "mul"))


def _running_extreme(name: str, op: Op, x: Tensor, dim: int) -> list[Any]:
    best, x = _scan(name, op, x, dim), _wide(x)
    return [
        best,
        ((x == best) | (x != x)).select(op.grid()[dim], 0).broadcast_to(x.shape).scan("max", dim) if x.ndim else 0,
    ]


rule("cummax")(partial(_running_extreme, "maximum"))
rule("cummin")(partial(_running_extreme, "minimum"))


@rule("_softmax")
def softmax(op: Op, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x, axes = op.wide(x), _axes(x, dim)
    weights = (x - x.max(axes)).exp()
    return weights * (1 / weights.sum(axes))


@rule("native_layer_norm")
def layer_norm(op: Op, x: Tensor, shape: Sequence[Any], weight: Any, bias: Any, epsilon: float) -> list[Tensor]:
    x, axes = op.wide(x), range(-len(shape), 0)
    mean = x.mean(axes)
    off = x - mean
    scale = ((off * off).mean(axes) + epsilon).rsqrt()
    y = off * scale if weight is None else off * scale * op.wide(weight)
    return [y if bias is None else y + op.wide(bias), mean, scale]


@rule("sort")
def sort(op: Op, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Any]:
    """It is stable. Each element's place is the number of those that go before it."""
    if not x.ndim:
        return [x, 0]
    length, keys = x.shape[dim], _wide(x).transpose(dim, -1)
    if not isinstance(length, int) or length > LONGEST_SORT:
        raise Unsupported(f"only up to {LONGEST_SORT} elements are sorted")
    own, other = keys.unsqueeze(-1), keys.unsqueeze(-2)
    low, high = (own, other) if descending else (other, own)
    (at, other_at), are_nans = op.tensors.grid([length, length]), [low != low, high != high]
    is_tie = (low == high) | (are_nans[0] & are_nans[1])
    goes_before = (low < high) | (~are_nans[0] & are_nans[1]) | (is_tie & (other_at < at))
    *others, place = op.tensors.grid(keys.shape)
    rank = goes_before.convert("i32").sum(-1).reshape(keys.shape)
    order = op.cast(0, "i64").broadcast_to(keys.shape).scatter([*others, rank], place)
    return [keys.at([*others, order]).transpose(dim, -1), order.transpose(dim, -1)]


@rule("topk")
def topk(op: Op, x: Tensor, count: Any, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> list[Any]:
    return [own.slice(dim, 0, count) if x.ndim else own for own in sort(op, x, dim, largest)]
