//! Operations on integers, as index expressions.

use super::{Arithmetic, Comparison, OpKind, Scalar};
use crate::{Expr, Exprs, Interval};

/// The values of an integer or boolean type, up to 2^100.
pub fn range_of(scalar: Scalar) -> Interval {
    let bits = if scalar == Scalar::Bool { 1 } else { scalar.bits().min(100) - u32::from(scalar.is_signed()) };
    Interval::new(if scalar.is_signed() { -1 << bits } else { 0 }, (1 << bits) - 1)
}

/// What an elementwise operation on integers is, if it does not wrap.
pub fn formula(exprs: &mut Exprs, kind: &OpKind, scalar: Scalar, operands: &[Expr]) -> Option<Expr> {
    let terms = exprs.terms();
    let (x, is_truth) = (|place: usize| terms.of(operands[place]), scalar == Scalar::Bool);
    let is_natural = || x(0).facts().range.lo >= 0 && x(1).facts().range.lo > 0;
    let is_short_shift = || x(1).value().is_some_and(|by| (0..scalar.bits().min(32).into()).contains(&by));
    let term = match kind {
        OpKind::Constant(_, bits) if scalar.bits() <= 64 => {
            terms.of(if scalar.is_signed() { scalar.sign_extend(*bits) } else { bits.cast_signed() })
        }
        OpKind::Convert(_) => x(0),
        OpKind::Select => x(0).select(x(1), x(2)),
        OpKind::Compare(Comparison::Lt) => x(0).lt(x(1)),
        OpKind::Compare(Comparison::Le) => x(0).le(x(1)),
        OpKind::Compare(Comparison::Eq) => x(0).le(x(1)) & x(1).le(x(0)),
        OpKind::Compare(Comparison::Ne) => x(0).lt(x(1)) | x(1).lt(x(0)),
        OpKind::Arithmetic(op) => match op {
            Arithmetic::Add => x(0) + x(1),
            Arithmetic::Sub => x(0) - x(1),
            Arithmetic::Mul => x(0) * x(1),
            Arithmetic::Fma => x(0) * x(1) + x(2),
            Arithmetic::Neg => terms.of(0) - x(0),
            Arithmetic::Abs => x(0).max(terms.of(0) - x(0)),
            Arithmetic::Min => x(0).min(x(1)),
            Arithmetic::Max => x(0).max(x(1)),
            Arithmetic::Div if is_natural() => x(0) / x(1),
            Arithmetic::Rem if is_natural() => x(0) % x(1),
            Arithmetic::And if is_truth || is_natural() => x(0) & x(1),
            Arithmetic::Shl if is_short_shift() => x(0) << x(1),
            Arithmetic::Shr if is_short_shift() => x(0) >> x(1),
            Arithmetic::Or if is_truth => x(0) | x(1),
            Arithmetic::Xor if is_truth => x(0).lt(x(1)) | x(1).lt(x(0)),
            _ => return None,
        },
        _ => return None,
    };
    Some(term.expr())
}
