//! Floating-point arithmetic in the three precisions.

use std::f64::consts::TAU;

use half::f16;

use super::operation::{Operation, Shared, binary, ternary, unary};
use crate::isa::value::{Float, Value};

pub(super) fn lookup(name: &str) -> Option<Operation> {
    match name.rsplit_once('_')? {
        ("fma_legacy", "f16") => Some(ternary(f16::fma)),
        ("mad_legacy", "f16") => arithmetic::<f16, i16>("mad"),
        ("fma" | "mad" | "min3" | "max3" | "med3", "f16") => {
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
        "mad" | "madmk" | "madak" => ternary(unfused::<F>),
        "mac" => ternary(unfused::<F>).accumulating(),
        "mul_legacy" | "mul_dx9_zero" => {
            binary(|a: F, b: F| if a.widen() == 0.0 || b.widen() == 0.0 { F::decode(0) } else { a * b })
        }
        "ldexp" => binary(|a: F, by: Exponent| F::nearest(scale(a.widen(), by.into()))),
        "frexp_mant" => function::<F>(|a| libm::frexp(a).0),
        "floor" => function::<F>(f64::floor),
        "ceil" => function::<F>(f64::ceil),
        "trunc" => function::<F>(f64::trunc),
        "rndne" => function::<F>(f64::round_ties_even),
        "fract" => unary(fraction::<F>),
        // The hardware approximates these; here they are rounded from double precision.
        "rcp" | "rcp_iflag" => of_normals::<F>(f64::recip),
        "sqrt" => of_normals::<F>(f64::sqrt),
        "rsq" => of_normals::<F>(|a| a.sqrt().recip()),
        "exp" => of_normals::<F>(libm::exp2),
        "log" => of_normals::<F>(libm::log2),
        "sin" => function::<F>(|turns| libm::sin(turns.fract() * TAU)),
        "cos" => function::<F>(|turns| libm::cos(turns.fract() * TAU)),
        _ => match stem.strip_suffix("_num") {
            Some(stem) => extremes(stem, min_number::<F>, max_number::<F>)?,
            None if stem.contains("imum") => extremes(&stem.replace("imum", ""), minimum::<F>, maximum::<F>)?,
            None => extremes(stem, min::<F>, max::<F>)?,
        },
    })
}

/// The instructions built from one definition of the lesser and the greater of two values.
fn extremes<F: Float>(
    stem: &str,
    min: impl Fn(F, F) -> F + Shared,
    max: impl Fn(F, F) -> F + Shared,
) -> Option<Operation> {
    Some(match stem {
        "min" => binary(min),
        "max" => binary(max),
        "min3" => ternary(move |a, b, c| min(min(a, b), c)),
        "max3" => ternary(move |a, b, c| max(max(a, b), c)),
        "minmax" => ternary(move |a, b, c| max(min(a, b), c)),
        "maxmin" => ternary(move |a, b, c| min(max(a, b), c)),
        "med3" => ternary(move |a: F, b: F, c: F| match [a, b, c].iter().any(|value| value.widen().is_nan()) {
            true => min(min(a, b), c),
            false => max(min(a, b), min(max(a, b), c)),
        }),
        _ => return None,
    })
}

/// `a * b + c`, rounded twice, with every subnormal flushed whatever the mode.
fn unfused<F: Float>(a: F, b: F, c: F) -> F {
    let flush = |x: F| if x.biased_exponent() == 0 { F::decode(x.encode() & F::TYPE.sign_bit()) } else { x };
    flush(flush(flush(a) * flush(b)) + flush(c))
}

/// `value * 2^by`, rounded once. It has no branches, because LLVM turns most multiplications of f64 by
/// a power of two into this.
#[inline(always)]
fn scale(mut value: f64, by: i32) -> f64 {
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
    // A step down stops 53 places short, so that if it rounds, the last one gives zero.
    let mut rest = by.clamp(-2200, 2200);
    for _ in 0..2 {
        let step = if rest > 1023 {
            1023
        } else if rest < -1022 {
            53 - 1022
        } else {
            0
        };
        (value, rest) = (value * power(step), rest - step);
    }
    value * power(rest)
}

fn function<F: Float>(f: impl Fn(f64) -> f64 + Shared) -> Operation {
    unary(move |a: F| F::nearest(f(a.widen())))
}

/// In single precision, the operand and the result are flushed if they are subnormal, whatever the mode.
fn of_normals<F: Float>(f: impl Fn(f64) -> f64 + Shared) -> Operation {
    let flush = |a: f64| if size_of::<F>() == 4 && a.abs() < F::MIN_NORMAL { 0f64.copysign(a) } else { a };
    function::<F>(move |a| flush(F::nearest(f(flush(a))).widen()))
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

/// As in IEEE 754-2019, any NaN loses to a number.
pub(super) fn min_number<F: Float>(a: F, b: F) -> F {
    min(quiet(a), quiet(b))
}

pub(super) fn max_number<F: Float>(a: F, b: F) -> F {
    max(quiet(a), quiet(b))
}

/// As in IEEE 754-2019, any NaN wins.
pub(super) fn minimum<F: Float>(a: F, b: F) -> F {
    first_nan(a, b).unwrap_or_else(|| min(a, b))
}

pub(super) fn maximum<F: Float>(a: F, b: F) -> F {
    first_nan(a, b).unwrap_or_else(|| max(a, b))
}

fn first_nan<F: Float>(a: F, b: F) -> Option<F> {
    [a, b].into_iter().find(|value| value.widen().is_nan()).map(F::quieted)
}

fn quiet<F: Float>(a: F) -> F {
    if a.widen().is_nan() { a.quieted() } else { a }
}

/// Always below one, even for a tiny negative number.
fn fraction<F: Float>(a: F) -> F {
    let fraction = F::nearest(a.widen() - a.widen().floor());
    if fraction.widen() == 1.0 { F::decode(fraction.encode() - 1) } else { fraction }
}

fn exponent<F: Float>(a: F) -> i32 {
    if a.widen().is_finite() { libm::frexp(a.widen()).1 } else { 0 }
}
