//! The meaning of the elementwise operations, on the bits of one element.

use crate::{Arithmetic, Comparison, OpKind, Scalar};
use std::cmp::Ordering;

/// `None` for an operation that is not elementwise. `scalar` is the type of the first operand.
pub(super) fn elementwise(kind: &OpKind, scalar: Scalar, [a, b, c]: [u128; 3]) -> Option<u128> {
    Some(match *kind {
        OpKind::Constant(_, bits) => bits,
        OpKind::Arithmetic(op) => apply(op, scalar, [a, b, c]),
        OpKind::Compare(comparison) => compare(comparison, scalar, a, b).into(),
        OpKind::Select => [c, b][usize::from(a != 0)],
        OpKind::Convert(to) if to.is_complex() => to.bits_of_parts(scalar.parts(a)),
        OpKind::Convert(to) => convert(scalar, to, a),
        OpKind::Complex => a | b << scalar.bits(),
        OpKind::Real => scalar.part().truncate(a),
        OpKind::Imag => a >> scalar.part().bits(),
        _ => return None,
    })
}

fn apply_to_complex(op: Arithmetic, scalar: Scalar, operands: [u128; 3]) -> u128 {
    let part = scalar.part();
    if op == Arithmetic::Mul {
        let [[a, b], [c, d], _] = operands.map(|bits| scalar.parts(bits));
        return scalar.bits_of_parts([a.mul_add(c, -b * d), a.mul_add(d, b * c)]);
    }
    let [re, im] = [0, part.bits()].map(|shift| apply(op, part, operands.map(|bits| part.truncate(bits >> shift))));
    re | im << part.bits()
}

pub(super) fn apply(op: Arithmetic, scalar: Scalar, [a, b, c]: [u128; 3]) -> u128 {
    if scalar.is_complex() {
        return apply_to_complex(op, scalar, [a, b, c]);
    }
    let float = |bits: u128| scalar.to_f64(bits);
    // An f64 has over twice the digits of the narrower types, so rounding twice changes nothing.
    let either = |of_floats: f64, of_integers: u128| {
        if scalar.is_float() { scalar.bits_of(of_floats) } else { scalar.truncate(of_integers) }
    };
    let a_is_less = order(scalar, a, b) == Some(Ordering::Less);
    match op {
        Arithmetic::Add => either(float(a) + float(b), a.wrapping_add(b)),
        Arithmetic::Sub => either(float(a) - float(b), a.wrapping_sub(b)),
        Arithmetic::Mul => either(float(a) * float(b), a.wrapping_mul(b)),
        Arithmetic::Fma if scalar == Scalar::F32 => {
            (float(a) as f32).mul_add(float(b) as f32, float(c) as f32).to_bits().into()
        }
        Arithmetic::Fma => either(float(a).mul_add(float(b), float(c)), a.wrapping_mul(b).wrapping_add(c)),
        Arithmetic::Min => either(float(a).min(float(b)), if a_is_less { a } else { b }),
        Arithmetic::Max => either(float(a).max(float(b)), if a_is_less { b } else { a }),
        Arithmetic::Neg => either(-float(a), a.wrapping_neg()),
        Arithmetic::Div => scalar.bits_of(float(a) / float(b)),
        Arithmetic::Sqrt => scalar.bits_of(float(a).sqrt()),
        Arithmetic::And => a & b,
        Arithmetic::Or => a | b,
        Arithmetic::Xor => a ^ b,
    }
}

fn order(scalar: Scalar, a: u128, b: u128) -> Option<Ordering> {
    if scalar.is_float() {
        scalar.to_f64(a).partial_cmp(&scalar.to_f64(b))
    } else if scalar.is_signed() {
        Some(scalar.sign_extend(a).cmp(&scalar.sign_extend(b)))
    } else {
        Some(a.cmp(&b))
    }
}

fn compare(comparison: Comparison, scalar: Scalar, a: u128, b: u128) -> bool {
    let order = order(scalar, a, b);
    match comparison {
        Comparison::Lt => order.is_some_and(Ordering::is_lt),
        Comparison::Le => order.is_some_and(Ordering::is_le),
        Comparison::Eq => order.is_some_and(Ordering::is_eq),
        Comparison::Ne => !order.is_some_and(Ordering::is_eq),
    }
}

fn convert(from: Scalar, to: Scalar, bits: u128) -> u128 {
    let signed = from.sign_extend(bits);
    match (from.is_float(), to) {
        (true, _) | (false, Scalar::F64) => to.bits_of(from.to_f64(bits)),
        // Straight to f32: by way of f64, a wide integer would be rounded twice.
        _ if to.is_float() => to.bits_of(if from.is_signed() { signed as f32 } else { bits as f32 }.into()),
        _ => to.truncate(if from.is_signed() { signed.cast_unsigned() } else { bits }),
    }
}
