//! Comparing a buffer with its reference.

use ordinate_ir::internal::Rounding;
use ordinate_ir::{Buffer, Contents, OpKind, Program, Scalar, Step, unflatten};
use std::fmt;

/// The first element in which a result differs from the reference.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The buffer.
    pub buffer: String,
    /// The element's coordinates in the buffer's shape.
    pub index: Vec<u64>,
    /// The device's value.
    pub found: String,
    /// The reference's value.
    pub expected: String,
    /// How many of the buffer's elements are wrong.
    pub wrong: u64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { buffer, index, found, expected, wrong } = self;
        write!(f, "{buffer}{index:?} is {found}, and the reference has {expected}; wrong elements in {buffer}: {wrong}")
    }
}

/// A buffer as the reference left it.
#[derive(Clone, Debug)]
pub(crate) struct Expected {
    pub name: String,
    pub scalar: Scalar,
    pub shape: Vec<i128>,
    /// `None` unless it holds results of floating-point arithmetic, which need only be close.
    pub tolerance: Option<Tolerance>,
    /// The relative L2 error that the caller accepts besides.
    pub slack: f64,
    pub bytes: Vec<u8>,
}

/// What a program's transforms and contractions may add to the L2 error of its results.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tolerance {
    absolute: f64,
}

/// The bound on the relative L2 error of a transform of `points` points whose data have this type.
pub fn dft_error_bound(scalar: Scalar, points: u64) -> f64 {
    let factor = match scalar.part() {
        Scalar::F64 => 6.7e-16,
        Scalar::F32 => 3.6e-7,
        _ => 9.77e-4,
    };
    factor * (points as f64).log2().max(1.0).sqrt()
}

fn finite_norm(scalar: Scalar, bytes: &[u8]) -> f64 {
    let part = scalar.part();
    let numbers = (0..bytes.len() / part.bytes()).map(|index| part.to_f64(part.read(bytes, index)));
    numbers.filter(|number| number.is_finite()).fold(0.0, f64::hypot).min(f64::MAX)
}

impl Tolerance {
    /// The norm is that of all the computed buffers together, since one plane of a spectrum may be zero.
    pub fn new(program: &Program, computed: &[Buffer], contents: &Contents, rounding: Rounding) -> Self {
        let size = |dim: &ordinate_ir::Dim| program.static_size(*dim).unwrap_or(1);
        let of_step = |step: &Step| match step {
            Step::Dft(dft) => {
                let points = dft.axes.iter().map(|axis| size(&axis[0]).max(size(&axis[1]))).product();
                dft_error_bound(program.buffer(dft.source.buffer).scalar, points)
            }
            Step::Map(map) => (map.ops().iter())
                .map(|op| {
                    if let OpKind::Dft(_, axis) = &op.kind {
                        dft_error_bound(map.type_of(op.results[0]).scalar, size(axis))
                    } else {
                        0.0
                    }
                })
                .sum(),
            _ => 0.0,
        };
        let mut relative = program.steps().iter().map(of_step).sum::<f64>() + rounding.relative;
        if rounding != Rounding::default() {
            // A sum that differs in its last bits may round the other way wherever it is narrowed.
            let narrowed = program.steps().iter().flat_map(Step::ops).filter_map(|op| match op.kind {
                OpKind::Convert(scalar) if scalar.is_float() => Some(scalar.epsilon()),
                _ => None,
            });
            relative += narrowed.fold(0.0, f64::max);
        }
        let own =
            computed.iter().map(|&buffer| program.buffer(buffer)).filter(|info| info.alias.is_none() && relative > 0.0);
        let norms = own.filter_map(|info| Some(finite_norm(info.scalar, contents.get(&info.name)?)));
        Self { absolute: rounding.absolute + relative * norms.fold(0.0, f64::hypot) }
    }
}

/// The bound on the relative L2 error of other computed floats: twice the type's epsilon.
fn least_tolerance(scalar: Scalar) -> f64 {
    2.0 * scalar.epsilon()
}

/// A value as the text form has it. That gives only the bits of what is not finite, so its name comes first.
fn describe(scalar: Scalar, bits: u128) -> String {
    match scalar.parts(bits) {
        [re, im] if re.is_finite() && im.is_finite() => scalar.format(bits),
        [re, im] if scalar.is_complex() => format!("({re:?}, {im:?})"),
        [value, _] => format!("{value} ({})", scalar.format(bits)),
    }
}

impl Expected {
    pub fn mismatch(&self, found: &[u8]) -> Option<Mismatch> {
        if found == self.bytes || self.slack == f64::INFINITY {
            return None;
        }
        let scalar = self.scalar;
        let pairs =
            (0..found.len() / scalar.bytes()).map(|index| (scalar.read(found, index), scalar.read(&self.bytes, index)));
        let allowed = match self.bound() {
            Some(bound) => Some(self.error_for_each(bound, pairs.clone())?),
            None => None,
        };
        let is_wrong = |&(_, (found, expected)): &(i128, (u128, u128))| {
            allowed.map_or(found != expected, |allowed| self.distance(found, expected) > allowed)
        };
        let mut wrong = (0..).zip(pairs).filter(is_wrong);
        let (position, (found, expected)) = wrong.next()?;
        Some(Mismatch {
            buffer: self.name.clone(),
            index: unflatten(position, &self.shape).into_iter().map(|index| index as u64).collect(),
            found: describe(scalar, found),
            expected: describe(scalar, expected),
            wrong: 1 + wrong.count() as u64,
        })
    }

    /// Two NaNs are equal, and a NaN is infinitely far from a number.
    fn distance(&self, found: u128, expected: u128) -> f64 {
        let (found, expected) = (self.scalar.parts(found), self.scalar.parts(expected));
        let of_part = |found: f64, expected: f64| match (found - expected).abs() {
            _ if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
            distance if distance.is_nan() => f64::INFINITY,
            distance => distance,
        };
        of_part(found[0], expected[0]).hypot(of_part(found[1], expected[1]))
    }

    /// The bound on the L2 error, or `None` if every bit must agree.
    fn bound(&self) -> Option<f64> {
        let (absolute, relative) = match self.tolerance {
            Some(Tolerance { absolute }) => (absolute, least_tolerance(self.scalar).max(self.slack)),
            None if self.slack > 0.0 => (0.0, self.slack),
            None => return None,
        };
        Some(absolute.max(relative * finite_norm(self.scalar, &self.bytes)))
    }

    /// `None` if the normwise bound holds. Otherwise an even share of it, which some element exceeds.
    fn error_for_each(&self, bound: f64, pairs: impl ExactSizeIterator<Item = (u128, u128)>) -> Option<f64> {
        let count = pairs.len() as f64;
        let error = pairs.map(|(found, expected)| self.distance(found, expected)).fold(0.0, f64::hypot);
        (error > bound).then(|| bound / count.sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(is_computed: bool, expected: &[f32], found: &[f32]) -> Option<Vec<u64>> {
        let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
        let expected = Expected {
            name: "y".into(),
            scalar: Scalar::F32,
            shape: vec![2, 2],
            tolerance: is_computed.then(Tolerance::default),
            slack: 0.0,
            bytes: bytes(expected),
        };
        expected.mismatch(&bytes(found)).map(|mismatch| mismatch.index)
    }

    #[test]
    fn moved_floats_must_keep_their_bits() {
        assert_eq!(check(false, &[1.0, 0.0, 3.0, 4.0], &[1.0, -0.0, 3.0, 4.0]), Some(vec![0, 1]));
        assert_eq!(check(false, &[1.0, 2.0, 3.0, 4.0], &[1.0, 2.0, 3f32.next_up(), 4.0]), Some(vec![1, 0]));
    }

    #[test]
    fn computed_floats_meet_a_normwise_bound() {
        assert_eq!(check(true, &[1.0, 0.0, 3.0, f32::NAN], &[1.0, -0.0, 3f32.next_up(), -f32::NAN]), None);
        assert_eq!(check(true, &[1.0, 2.0, 3.0, 4.0], &[1f32.next_up(), 2.0, 3.0, 4.0001]), Some(vec![1, 1]));
        assert_eq!(check(true, &[1.0, 2.0, 3.0, 4.0], &[1.0, f32::NAN, 3.0, 4.0]), Some(vec![0, 1]));
        assert_eq!(check(true, &[1.0, f32::INFINITY, 3.0, 4.0], &[1.0, f32::INFINITY, 0.0, 4.0]), Some(vec![1, 0]));
    }
}
