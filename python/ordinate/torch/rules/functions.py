"""The functions that the IR lacks, by identities that keep their relative accuracy."""

import math

from ...tensors import Tensor
from ..tensors import Unsupported
from .table import PARTS, POINTWISE, Op, pointwise, rule


def _size(x: Tensor) -> Tensor:
    """Of a complex number, `abs` would give a real one, and these identities would run on and be wrong."""
    if x.dtype in PARTS:
        raise Unsupported("it is computed only for real numbers")
    return abs(x)


def _with_sign_of(x: Tensor, size: Tensor) -> Tensor:
    return (x.bitcast(f"i{x.dtype[1:]}") < 0).select(-size, size)


pointwise("copysign")(lambda a, b: _with_sign_of(b, _size(a)))
pointwise("tan")(lambda x: x.sin() / x.cos())
pointwise("log10")(lambda x: x.log2() * math.log10(2))
pointwise("hypot")(lambda a, b: abs(a.apply("complex", a, b)))
rule("polar")(lambda op, size, angle: size.apply("complex", size * angle.cos(), size * angle.sin()))


def _sigmoid(op: Op, x: Tensor, factor: float = 1) -> Tensor:
    """Of `x * factor`. For a result of 16 bits it takes four instructions, and is still far more exact than that."""
    if op.dtype not in ("f16", "bf16"):
        return 1 / (1 + (x * -factor).exp())
    return x.apply("recip.normal", 1 + x.apply("exp2.normal", x * (-factor / math.log(2))))


rule("sigmoid")(lambda op, x: _sigmoid(op, op.wide(x)))
rule("silu")(lambda op, x: op.wide(x) * _sigmoid(op, op.wide(x)))
POINTWISE.update(["sigmoid", "silu", "tanh", "gelu"])


@rule("tanh")
def tanh(op: Op, x: Tensor) -> Tensor:
    x = op.wide(x)
    return (_size(x) < 1 / 128).select(x, _sigmoid(op, x, 2) * 2 - 1) if op.dtype in ("f16", "bf16") else x.tanh()


@rule("gelu")
def gelu(op: Op, x: Tensor, approximate: str = "none") -> Tensor:
    x = op.wide(x)
    return x.gelu() if approximate == "none" else x * _sigmoid(op, x * (x * x * 0.044715 + 1), math.sqrt(8 / math.pi))


@pointwise("log1p")
def log1p(x: Tensor) -> Tensor:
    # The quotient makes up for what the sum has rounded away.
    whole = x + 1
    return (whole == 1).select(x, (_size(x) < 0.5).select(whole.log() * (x / (whole - 1)), whole.log()))


@pointwise("expm1")
def expm1(x: Tensor) -> Tensor:
    half = (x * 0.5).tanh()
    return (_size(x) < 0.5).select(half * 2 / (1 - half), x.exp() - 1)


@pointwise("cosh")
def cosh(x: Tensor) -> Tensor:
    root = (_size(x) * 0.5).exp()
    return root * 0.5 * root + 0.5 / (root * root)


pointwise("sinh")(lambda x: x.tanh() * cosh(x))
pointwise("atanh")(lambda x: _with_sign_of(x, log1p(_size(x) * 2 / (1 - _size(x))) * 0.5))


@pointwise("asinh")
def asinh(x: Tensor) -> Tensor:
    size = _size(x)
    near = log1p(size + size * size / (1 + (size * size + 1).sqrt()))
    return _with_sign_of(x, (size > 1e9).select(size.log() + math.log(2), near))


@pointwise("acosh")
def acosh(x: Tensor) -> Tensor:
    above = x - 1
    return (x > 1e9).select(x.log() + math.log(2), log1p(above + above.sqrt() * (x + 1).sqrt()))


@pointwise("atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    small, large = _size(y).minimum(_size(x)), _size(y).maximum(_size(x))
    ratio = (large == 0).select(large, (small == large).select(1, small / large))
    # Above tan(pi / 8) the angle is taken from pi / 4, and what is left suits Taylor's series.
    is_far = ratio > math.sqrt(2) - 1
    rest = is_far.select((ratio - 1) / (ratio + 1), ratio)
    square, terms = rest * rest, 9 if x.dtype == "f32" else 21
    series = square * ((-1) ** terms / (2 * terms + 1))
    for term in range(terms - 1, 0, -1):
        series = (series + (-1) ** term / (2 * term + 1)) * square
    angle = rest + rest * series
    angle = is_far.select(angle + math.pi / 4, angle)
    angle = (_size(y) > _size(x)).select(math.pi / 2 - angle, angle)
    return _with_sign_of(y, (x.bitcast(f"i{x.dtype[1:]}") < 0).select(math.pi - angle, angle))


pointwise("atan")(lambda x: atan2(x, x.tensors.constant(x.dtype, 1)))
pointwise("asin")(lambda x: atan2(x, ((1 - x) * (1 + x)).sqrt()))
pointwise("acos")(lambda x: atan2(((1 - x) * (1 + x)).sqrt(), x))
