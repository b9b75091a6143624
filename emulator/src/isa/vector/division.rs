//! The three helpers around a Newton-Raphson division.
//!
//! `div_scale` moves extreme operands towards the middle of the range, `div_fmas` does the last
//! step and scales the quotient back, and `div_fixup` supplies the special cases. The ISA document's
//! pseudocode for the first two does not compose to a division (it scales by 2^64 and undoes 2^32,
//! always upwards), so the factors here are those that give the IEEE quotient.

use half::f16;

use super::operation::{MaskIn, MaskOut, Operation, lanewise, ternary};
use crate::isa::value::Float;

pub(super) fn lookup(name: &str) -> Option<Operation> {
    Some(match name {
        "div_scale_f32" => scale::<f32>(64, 96),
        "div_scale_f64" => scale::<f64>(128, 768),
        "div_fmas_f32" => last_step::<f32>(64),
        "div_fmas_f64" => last_step::<f64>(128),
        "div_fixup_legacy_f16" => ternary(fix_up::<f16>),
        "div_fixup_f16" => ternary(fix_up::<f16>).selecting_half(),
        "div_fixup_f32" => ternary(fix_up::<f32>),
        "div_fixup_f64" => ternary(fix_up::<f64>),
        _ => return None,
    })
}

/// The flag is set when only one of the two operands is scaled, which changes the quotient.
fn scale<F: Float>(step: i32, huge_exponent: i32) -> Operation {
    lanewise(move |value: F, denominator: F, numerator: F, _| {
        let (d, n) = (denominator.widen(), numerator.widen());
        let is_tiny = |value: f64| value.abs() < F::MIN_NORMAL;
        let only = |operand: F, by: i32| (if value == operand { by } else { 0 }, true);
        let (by, flag) = if d == 0.0 || n == 0.0 {
            return (F::nearest(f64::NAN), false);
        } else if numerator.biased_exponent() - denominator.biased_exponent() >= huge_exponent {
            only(denominator, step)
        } else if is_tiny(d) {
            (step, false)
        } else if is_tiny(1.0 / d) {
            if is_tiny(n / d) { only(denominator, -step) } else { (-step, false) }
        } else if is_tiny(n / d) {
            only(numerator, step)
        } else if numerator.biased_exponent() <= F::FRACTION_BITS as i32 + 1 {
            (step, false)
        } else {
            (0, false)
        };
        (F::nearest(libm::ldexp(value.widen(), by)), flag)
    })
    .mask_out(MaskOut::Operand)
}

fn last_step<F: Float>(step: i32) -> Operation {
    lanewise(move |a: F, b: F, estimate: F, lane| {
        let sum = a.fma(b, estimate);
        let result = match lane.flag {
            false => sum,
            true if estimate.widen().abs() >= 1.0 => F::nearest(libm::ldexp(sum.widen(), step)),
            true => scale_down(sum, a.fma(b, estimate - sum).widen(), step),
        };
        (result, false)
    })
    .mask_in(MaskIn::Vcc)
}

/// `(sum + lost) / 2^step` with one rounding, where `lost` is what rounding `sum` dropped.
fn scale_down<F: Float>(sum: F, lost: f64, step: i32) -> F {
    let scaled = |value: f64| F::nearest(libm::ldexp(value, -step));
    let half_spacing = libm::ldexp(F::MIN_NORMAL, step - F::FRACTION_BITS as i32 - 1);
    let sum = sum.widen();
    let is_tie = (libm::ldexp(scaled(sum).widen(), step) - sum).abs() == half_spacing;
    scaled(if is_tie && lost != 0.0 { sum + half_spacing.copysign(lost) } else { sum })
}

fn fix_up<F: Float>(quotient: F, denominator: F, numerator: F) -> F {
    let (q, d, n) = (quotient.widen(), denominator.widen(), numerator.widen());
    let is_special = |value: f64| value == 0.0 || !value.is_finite();
    if is_special(d) || is_special(n) {
        return F::nearest(n / d);
    }
    // With ordinary operands, the iteration gives NaN only when the quotient overflows.
    let magnitude = if q.is_nan() { f64::INFINITY } else { q.abs() };
    F::nearest(magnitude.copysign(n.signum() * d.signum()))
}
