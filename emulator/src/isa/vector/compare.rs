//! Comparisons and float classification, which give one bit for each lane.

use half::f16;

use super::operation::{MaskOut, Operation, lanewise};
use crate::isa::value::{Float, Value};

// A predicate is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

pub(super) fn lookup(name: &str) -> Option<Operation> {
    let (kind, rest) = name.split_once('_')?;
    let mask_out = match kind {
        "cmp" => MaskOut::Operand,
        "cmpx" => MaskOut::OperandAndExec,
        _ => return None,
    };
    let operation = match rest.split_once('_')? {
        ("class", "f16") => classify::<f16>(),
        ("class", "f32") => classify::<f32>(),
        ("class", "f64") => classify::<f64>(),
        (predicate, of_type) => {
            let compare = match of_type {
                "u16" => compare::<u16>,
                "i16" => compare::<i16>,
                "f16" => compare::<f16>,
                "u32" => compare::<u32>,
                "i32" => compare::<i32>,
                "f32" => compare::<f32>,
                "u64" => compare::<u64>,
                "i64" => compare::<i64>,
                "f64" => compare::<f64>,
                _ => return None,
            };
            compare(outcomes(predicate)?)
        }
    };
    Some(operation.mask_out(mask_out))
}

fn outcomes(predicate: &str) -> Option<u8> {
    Some(match predicate {
        "f" => 0,
        "lt" => LESS,
        "eq" => EQUAL,
        "le" => LESS | EQUAL,
        "gt" => GREATER,
        "lg" | "ne" => LESS | GREATER,
        "ge" => GREATER | EQUAL,
        "o" => !UNORDERED,
        "u" => UNORDERED,
        "t" | "tru" => !0,
        _ => !outcomes(predicate.strip_prefix('n')?)?,
    })
}

fn compare<T: Value + PartialOrd>(outcomes: u8) -> Operation {
    lanewise(move |a: T, b: T, (), _| {
        let ordered = (u8::from(a < b) * LESS) | (u8::from(a == b) * EQUAL) | (u8::from(a > b) * GREATER);
        ((), outcomes & (if ordered == 0 { UNORDERED } else { ordered }) != 0)
    })
}

/// The mask's bits are the two NaNs, then the classes from negative to positive infinity.
fn classify<F: Float>() -> Operation {
    lanewise(|a: F, classes: u32, (), _| {
        let value = a.widen();
        let thresholds = [value != 0.0, value.abs() >= F::MIN_NORMAL, value.is_infinite()];
        let distance_from_zero = thresholds.into_iter().map(u32::from).sum::<u32>();
        let class = match value.is_nan() {
            true => u32::from(!a.is_signalling()),
            false if value.is_sign_negative() => 5 - distance_from_zero,
            false => 6 + distance_from_zero,
        };
        ((), classes >> class & 1 == 1)
    })
}
