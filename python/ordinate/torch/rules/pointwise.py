"""Arithmetic, comparisons, conversions and constants."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg

from ...tensors import Tensor
from ..tensors import DTYPES, SYMBOLIC, Unsupported
from .table import PARTS, POINTWISE, Op, is_float, pointwise, rule, widened


def _applied(name: str, *operands: Tensor) -> Tensor:
    return operands[0].apply(name, *operands)


for name in "neg sqrt rsqrt exp exp2 log log2 sin cos erf minimum maximum".split():
    pointwise(name)(partial(_applied, name))
for names, name in {"mul": "mul", "fmin": "min", "fmax": "max", "fmod": "rem"}.items():
    pointwise(names)(partial(_applied, name))
for names, name in {
    "bitwise_left_shift shift_left __lshift__": "shl",
    "bitwise_right_shift shift_right_arithmetic __rshift__": "shr",
}.items():
    pointwise(names)(partial(_applied, name))
pointwise("reciprocal")(lambda x: 1 / x)
pointwise("relu")(lambda x: x.maximum(0))
pointwise("floor")(lambda x: x.floor() if is_float(x.dtype) else x)
pointwise("ceil")(lambda x: x.ceil() if is_float(x.dtype) else x)
pointwise("sign")(lambda x: (x > 0).convert(x.dtype) - (x < 0).convert(x.dtype))


def _scaled_sum(combine: Callable[[Tensor, Tensor], Tensor], op: Op, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return combine(op.wide(a), op.wide(b) if alpha == 1 else op.wide(b) * op.wide(alpha))


rule("add")(partial(_scaled_sum, operator.add))
rule("sub")(partial(_scaled_sum, operator.sub))
POINTWISE.update(["add", "sub", "pow"])


@pointwise("trunc")
def trunc(x: Tensor) -> Tensor:
    return (x < 0).select(x.ceil(), x.floor()) if is_float(x.dtype) else x


@pointwise("round")
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    if not is_float(x.dtype):
        return x
    scale = 10.0 ** abs(decimals)
    return x.round() if decimals == 0 else (x * scale).round() / scale if decimals > 0 else (x / scale).round() * scale


def _is_below_floor(rest: Tensor, divisor: Tensor) -> Tensor:
    """Where a division towards zero, which left `rest`, was rounded up."""
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


@pointwise("remainder")
def remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = a % b
    return _is_below_floor(rest, b).select(rest + b, rest)


@pointwise("div")
def div(a: Tensor, b: Tensor, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode != "floor":
        return trunc(a / b) if rounding_mode else a / b
    rest = a % b
    quotient = (a - rest) / b - _is_below_floor(rest, b).convert(a.dtype)
    return (b == 0).select(a / b, quotient.round()) if is_float(a.dtype) else quotient


pointwise("floor_divide")(partial(div, rounding_mode="floor"))


@rule("pow")
def power(op: Op, base: Any, exponent: Any) -> Any:
    x = op.wide(base)
    simple: dict[float, Callable[[], Any]] = {0: lambda: 1, 1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}
    simple |= {0.5: x.sqrt, -0.5: x.rsqrt, -1: lambda: 1 / x, -2: lambda: 1 / (x * x)}
    return simple[exponent]() if isinstance(exponent, int | float) and exponent in simple else x ** op.wide(exponent)


@pointwise("clamp")
def clamp(x: Tensor, least: Tensor | None = None, greatest: Tensor | None = None) -> Tensor:
    x = x if least is None else x.maximum(least)
    return x if greatest is None else x.minimum(greatest)


pointwise("clamp_min")(Tensor.maximum)
pointwise("clamp_max")(Tensor.minimum)


def _compare(compare: Callable[[Any, Any], Tensor], op: Op, a: Any, b: Any) -> Tensor:
    metas = map_arg(op.node.args, lambda own: 1 if isinstance(own.meta["val"], torch.SymInt) else own.meta["val"])
    common = DTYPES[torch.result_type(*(1.0 if isinstance(own, SYMBOLIC) else own for own in metas))]
    a, b = (op.cast(op.cast(own, common), widened(common)) for own in (a, b))
    if common not in PARTS:
        return compare(a, b)
    real, imag = compare(a.real(), b.real()), compare(a.imag(), b.imag())
    return real & imag if compare is operator.eq else real | imag


def _bitwise(combine: Any, op: Op, *operands: Any) -> Tensor:
    result: Tensor = combine(*map(op.cast, operands))
    return result


for name in "eq ne lt le gt ge".split():
    rule(name)(partial(_compare, getattr(operator, name)))
for name, combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}.items():
    rule(f"bitwise_{name} logical_{name}")(partial(_bitwise, combine))

rule("where")(lambda op, condition, a, b: op.cast(condition, "bool").select(op.cast(a), op.cast(b)))
rule("masked_fill")(lambda op, x, mask, value: mask.select(op.cast(value), x))
rule("abs")(lambda op, x: abs(x.convert(widened(x.dtype))))
rule("real")(lambda op, x: x.real())
rule("imag")(lambda op, x: x.imag())
rule("complex")(lambda op, real, imag: real.apply("complex", real, imag))
rule("_conj _conj_physical conj conj_physical")(lambda op, x: x.conj() if x.dtype in PARTS else x)
rule("_neg_view")(lambda op, x: -x)


@rule("signbit")
def signbit(op: Op, x: Tensor) -> Tensor:
    x = x.convert(widened(x.dtype))
    return (x.bitcast(f"i{x.dtype[1:]}") if is_float(x.dtype) else x) < 0


# A result is converted and broadcast anyway.
rule("_to_copy convert_element_type clone alias detach view_of lift_fresh lift_fresh_copy expand")(
    lambda op, x, *_, **__: x
)
rule("copy")(lambda op, x, source, *_, **__: source)
rule("full full_like fill")(lambda op, _, value, **__: value)
rule("new_full")(lambda op, x, _, value, **__: value)
rule("scalar_tensor")(lambda op, value, **_: value)
rule("ones ones_like new_ones")(lambda op, *_, **__: 1)
rule("zeros zeros_like new_zeros _efficientzerotensor")(lambda op, *_, **__: 0)
rule("empty empty_like new_empty empty_strided empty_permuted new_empty_strided")(lambda op, *_, **__: 0)


@rule("arange")
def arange(op: Op, *limits: Any, **_: Any) -> Tensor:
    start, step = limits[0] if len(limits) > 1 else 0, limits[2] if len(limits) > 2 else 1
    has_fractions = isinstance(start, float) or isinstance(step, float)
    if has_fractions and not is_float(op.dtype):
        raise Unsupported("a range of integers has a fraction")
    index = op.grid()[0].convert("f64" if has_fractions else "i64")
    return index if (start, step) == (0, 1) else index * step + start


rule("iota")(lambda op, length, *, start, step, **_: arange(op, start, None, step))
