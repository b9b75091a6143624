//! Comparing a buffer with its reference.

use ordinate_ir::{Scalar, unflatten};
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
    /// Whether it holds results of floating-point arithmetic, which need only be close.
    pub is_computed: bool,
    pub bytes: Vec<u8>,
}

/// The bound on the relative L2 error of computed floats: twice the type's epsilon.
fn tolerance(scalar: Scalar) -> f64 {
    let one = scalar.bits_of(1.0);
    2.0 * (scalar.to_f64(one + 1) - 1.0)
}

impl Expected {
    pub fn mismatch(&self, found: &[u8]) -> Option<Mismatch> {
        if found == self.bytes {
            return None;
        }
        let scalar = self.scalar;
        let pairs =
            (0..found.len() / scalar.bytes()).map(|index| (scalar.read(found, index), scalar.read(&self.bytes, index)));
        let allowed = if self.is_computed { Some(self.error_for_each(pairs.clone())?) } else { None };
        let is_wrong = |&(_, (found, expected)): &(i128, (u128, u128))| {
            allowed.map_or(found != expected, |allowed| self.distance(found, expected) > allowed)
        };
        let mut wrong = (0..).zip(pairs).filter(is_wrong);
        let (position, (found, expected)) = wrong.next()?;
        Some(Mismatch {
            buffer: self.name.clone(),
            index: unflatten(position, &self.shape).into_iter().map(|index| index as u64).collect(),
            found: scalar.format(found),
            expected: scalar.format(expected),
            wrong: 1 + wrong.count() as u64,
        })
    }

    /// Two NaNs are equal, and a NaN is infinitely far from a number.
    fn distance(&self, found: u128, expected: u128) -> f64 {
        let (found, expected) = (self.scalar.to_f64(found), self.scalar.to_f64(expected));
        match (found - expected).abs() {
            _ if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
            distance if distance.is_nan() => f64::INFINITY,
            distance => distance,
        }
    }

    /// `None` if the normwise bound holds. Otherwise an even share of it, which some element exceeds.
    fn error_for_each(&self, pairs: impl ExactSizeIterator<Item = (u128, u128)>) -> Option<f64> {
        let count = pairs.len() as f64;
        let (error, norm) = pairs.fold((0f64, 0f64), |(error, norm), (found, expected)| {
            let size = Some(self.scalar.to_f64(expected)).filter(|size| size.is_finite()).unwrap_or(0.0);
            (error.hypot(self.distance(found, expected)), norm.hypot(size))
        });
        let bound = tolerance(self.scalar) * norm.min(f64::MAX);
        (error > bound).then(|| bound / count.sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(is_computed: bool, expected: &[f32], found: &[f32]) -> Option<Vec<u64>> {
        let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
        let expected =
            Expected { name: "y".into(), scalar: Scalar::F32, shape: vec![2, 2], is_computed, bytes: bytes(expected) };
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
