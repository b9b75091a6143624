//! The functions of floats keep their stated errors, measured against the system's C library.

use crate::{emulators, program};
use ordinate::Target;
use ordinate::ir::{Arithmetic, Scalar, Sizes};
use ordinate::runtime::{Device, Session};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use rayon::prelude::*;

#[allow(unsafe_code)]
// SAFETY: this is C's declaration, and the function is pure.
unsafe extern "C" {
    safe fn erf(x: f64) -> f64;
}

/// The reference evaluator has another library.
type Function = fn(f64, f64) -> f64;

const FUNCTIONS: [(Arithmetic, Function); 20] = [
    (Arithmetic::Exp, |x, _| x.exp()),
    (Arithmetic::Exp2, |x, _| x.exp2()),
    (Arithmetic::NormalExp2, |x, _| if x < -126.0 { 0.0 } else { x.exp2() }),
    (Arithmetic::NormalRecip, |x, _| match x.abs().log2() {
        ..-126.0 => f64::INFINITY.copysign(x),
        _ if x.abs() > 2f64.powi(126) => 0f64.copysign(x),
        _ => 1.0 / x,
    }),
    (Arithmetic::Log, |x, _| x.ln()),
    (Arithmetic::Log2, |x, _| x.log2()),
    (Arithmetic::Sin, |x, _| x.sin()),
    (Arithmetic::Cos, |x, _| x.cos()),
    (Arithmetic::Tanh, |x, _| x.tanh()),
    (Arithmetic::Erf, |x, _| erf(x)),
    (Arithmetic::Gelu, |x, _| if x < -40.0 { 0.0 } else { x / 2.0 * (1.0 + erf(x / 2f64.sqrt())) }),
    (Arithmetic::Sqrt, |x, _| x.sqrt()),
    (Arithmetic::Rsqrt, |x, _| 1.0 / x.sqrt()),
    (Arithmetic::Abs, |x, _| x.abs()),
    (Arithmetic::Floor, |x, _| x.floor()),
    (Arithmetic::Ceil, |x, _| x.ceil()),
    (Arithmetic::Round, |x, _| x.round_ties_even()),
    (Arithmetic::Pow, f64::powf),
    (Arithmetic::Rem, |x, y| x % y),
    (Arithmetic::Div, |x, y| x / y),
];

/// For a 16-bit type, the first has every value. Otherwise both mix any bits, moderate numbers, hard ones and special ones.
fn arguments(scalar: Scalar, count: usize) -> [Vec<u128>; 2] {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(7);
    let special = [
        0.0,
        1.0,
        2.0,
        3.0,
        0.5,
        2.5,
        f64::INFINITY,
        f64::NAN,
        scalar.to_f64(1),
        scalar.to_f64(scalar.bits_of(f64::INFINITY) - 1),
    ];
    let special = special.map(|own| [own, -own]).concat();
    let mut number = |index: usize, side: usize| {
        let (bits, unit) = (generator.next_u64(), generator.next_u64().cast_signed() as f64 / i64::MAX as f64);
        let reach = scalar.to_f64(scalar.bits_of(f64::INFINITY) - 1).log2() * 1.1;
        match bits % 8 {
            _ if scalar.bits() == 16 && side == 0 => index as u128,
            _ if index < special.len().pow(2) => {
                scalar.bits_of(special[[index / special.len(), index % special.len()][side]])
            }
            0 | 1 => scalar.truncate(generator.next_u64().into()),
            2 => scalar.bits_of(unit * reach),
            3 => scalar.bits_of(unit * 5.0),
            4 => scalar.bits_of(1.0 + unit.powi(5)),
            5 => scalar.bits_of((unit * 40.0).round()),
            6 => scalar.bits_of((unit * 40.0).exp2().round() * std::f64::consts::FRAC_PI_2),
            _ => scalar.bits_of((unit * 30.0).exp2()),
        }
    };
    [0, 1].map(|side| (0..if scalar.bits() == 16 { 1 << 16 } else { count }).map(|index| number(index, side)).collect())
}

/// How many values of the type lie from `found` to the rounded `exact`. Special values must be exact.
fn distance(scalar: Scalar, found: u128, exact: f64) -> u128 {
    let (value, sign) = (scalar.to_f64(found), 1 << (scalar.bits() - 1));
    match (value.is_nan(), exact.is_nan()) {
        (true, true) => 0,
        (false, false) if found & sign == scalar.bits_of(exact) & sign => found.abs_diff(scalar.bits_of(exact)),
        _ => u128::MAX,
    }
}

/// The error in epsilons of `x`, up to 16. A 16-bit result is that of f32, rounded.
fn distance_beside(x: f64, scalar: Scalar, found: u128, exact: f64) -> u128 {
    let epsilon = if scalar.bits() == 16 { 4.0 * Scalar::F32.epsilon() } else { scalar.epsilon() };
    let unit = (epsilon * x.abs().min(16.0)).max(scalar.to_f64(1));
    let error = (scalar.to_f64(found) - scalar.to_f64(scalar.bits_of(exact))).abs() / unit;
    if error.is_nan() {
        u128::MAX
    } else if scalar.bits() == 16 {
        error as u128
    } else {
        error.ceil() as u128
    }
}

pub fn check_bounds(device: &dyn Device, count: usize) {
    let mut faults = Vec::new();
    for scalar in [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64] {
        let [x, y] = arguments(scalar, count);
        // C's `pow` tells signalling NaNs apart, and GPUs do not.
        let quiet = |bits: u128| Some(scalar.to_f64(bits)).filter(|own| !own.is_nan()).unwrap_or(f64::NAN);
        let bytes = |all: &[u128]| {
            Vec::from_iter(all.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(scalar.bytes())))
        };
        for (op, exact) in FUNCTIONS.into_iter().filter(|own| own.0.accepts(scalar)) {
            let (count, operands) = (x.len(), ["%x", "%y"][..op.operand_count()].join(", "));
            let program = program(&format!(
                "input x: {scalar}[{count}]\ninput y: {scalar}[{count}]\noutput z: {scalar}[{count}]\ndim i: {count}
                 map m {{\n%x = load x[i]\n%y = load y[i]\n%z = {op} {operands}\nstore %z -> z[i]\n}}"
            ));
            let executable = ordinate::compile(&program, Target::for_device(device).unwrap()).unwrap();
            let session = Session::new(device, &executable, &Sizes::new()).unwrap();
            session.write("x", &bytes(&x)).and(session.write("y", &bytes(&y))).and(session.launch()).unwrap();
            let (z, pair) = (session.read("z").unwrap(), |at: usize| [x[at], y[at]].map(quiet));
            let error = |at: usize| {
                let (found, [x, y]) = (scalar.read(&z, at), pair(at));
                let steps = distance(scalar, found, exact(x, y));
                (
                    if op == Arithmetic::Gelu {
                        steps.min(distance_beside(x, scalar, found, exact(x, y)))
                    } else {
                        steps
                    },
                    at,
                )
            };
            let (worst, at) = (0..count).into_par_iter().map(error).max().unwrap();
            println!("{op} {scalar}: {worst} ulps");
            if worst > op.ulps(scalar).into() || op.ulps(Scalar::F32) > 4 {
                let found = scalar.to_f64(scalar.read(&z, at));
                faults.push(format!("{op} {scalar} of {:?} is {found:e}, {worst} ulps off", pair(at)));
            }
        }
    }
    assert!(faults.is_empty(), "on {}:\n{}", device.target(), faults.join("\n"));
}

/// One chip has the million arguments, and with `ORDINATE_FULL=1` all do.
#[test]
fn every_function_meets_its_bound() {
    for emulator in emulators() {
        let is_full = emulator.target() == "gfx942" || std::env::var_os("ORDINATE_FULL").is_some();
        check_bounds(&emulator, if is_full { 1 << 20 } else { 1 << 13 });
    }
}
