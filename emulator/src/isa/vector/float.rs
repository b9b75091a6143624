//! Floating-point arithmetic in the three precisions.

use std::f64::consts::TAU;

use half::f16;

use super::operation::{Operation, Shared, binary, ternary, unary};
use crate::isa::value::{Float, Value};

pub(super) fn lookup(name: &str) -> Option<Operation> {
    match name.rsplit_once('_')? {
        ("fma_legacy", "f16") => Some(ternary(f16::fma)),
        ("fma" | "min3" | "max3" | "med3", "f16") => {
            arithmetic::<f16, i16>(name.strip_suffix("_f16")?).map(Operation::selecting_half)
        }
        ("frexp_exp_i16", "f16") => Some(unary(|a: f16| exponent(a) as i16)),
        ("frexp_exp_i32", "f32") => Some(unary(exponent::<f32>)),
        ("frexp_exp_i32", "f64") => Some(unary(exponent::<f64>)),
        (stem, "f16") => arithmetic::<f16, i16>(stem),
        (stem, "f32") => arithmetic::<f32, i32>(stem),
        (stem, "f64") => arithmetic::<f64, i32>(stem),
        _ => None,
    }
}

fn arithmetic<F: Float, Exponent: Value + Into<i32>>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "add" => binary(|a: F, b: F| a + b),
        "sub" => binary(|a: F, b: F| a - b),
        "subrev" => binary(|a: F, b: F| b - a),
        "mul" => binary(|a: F, b: F| a * b),
        // The forms with a literal print it in the place of the source that it stands for.
        "fma" | "fmamk" | "fmaak" => ternary(F::fma),
        "fmac" => ternary(F::fma).accumulating(),
        "min" => binary(min::<F>),
        "max" => binary(max::<F>),
        "min3" => ternary(|a: F, b, c| min(min(a, b), c)),
        "max3" => ternary(|a: F, b, c| max(max(a, b), c)),
        "med3" => ternary(median::<F>),
        "ldexp" => binary(|a: F, by: Exponent| F::nearest(libm::ldexp(a.widen(), by.into()))),
        "frexp_mant" => function::<F>(|a| libm::frexp(a).0),
        "floor" => function::<F>(f64::floor),
        "ceil" => function::<F>(f64::ceil),
        "trunc" => function::<F>(f64::trunc),
        "rndne" => function::<F>(f64::round_ties_even),
        "fract" => unary(fraction::<F>),
        // The hardware approximates these; here they are rounded from double precision.
        "rcp" | "rcp_iflag" => function::<F>(f64::recip),
        "sqrt" => function::<F>(f64::sqrt),
        "rsq" => function::<F>(|a| a.sqrt().recip()),
        "exp" => function::<F>(libm::exp2),
        "log" => function::<F>(libm::log2),
        "sin" => function::<F>(|turns| libm::sin(turns.fract() * TAU)),
        "cos" => function::<F>(|turns| libm::cos(turns.fract() * TAU)),
        _ => return None,
    })
}

fn function<F: Float>(f: impl Fn(f64) -> f64 + Shared) -> Operation {
    unary(move |a: F| F::nearest(f(a.widen())))
}

pub(super) fn min<F: Float>(a: F, b: F) -> F {
    extreme(a, b, a.widen().total_cmp(&b.widen()).is_le())
}

pub(super) fn max<F: Float>(a: F, b: F) -> F {
    extreme(a, b, a.widen().total_cmp(&b.widen()).is_ge())
}

/// As in IEEE 754-2008, a quiet NaN loses to a number and a signalling one does not.
fn extreme<F: Float>(a: F, b: F, first_wins: bool) -> F {
    match (a.widen().is_nan(), b.widen().is_nan()) {
        (false, false) if first_wins => a,
        (false, false) => b,
        _ if a.is_signalling() => a.quieted(),
        _ if b.is_signalling() => b.quieted(),
        (true, _) => b,
        (false, true) => a,
    }
}

fn median<F: Float>(a: F, b: F, c: F) -> F {
    if [a, b, c].iter().any(|value| value.widen().is_nan()) {
        min(min(a, b), c)
    } else {
        max(min(a, b), min(max(a, b), c))
    }
}

/// Always below one, even for a tiny negative number.
fn fraction<F: Float>(a: F) -> F {
    let fraction = F::nearest(a.widen() - a.widen().floor());
    if fraction.widen() == 1.0 { F::decode(fraction.encode() - 1) } else { fraction }
}

fn exponent<F: Float>(a: F) -> i32 {
    if a.widen().is_finite() { libm::frexp(a.widen()).1 } else { 0 }
}
