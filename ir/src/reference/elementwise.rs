//! Elementwise operations on elements whose values may be in doubt.
//!
//! An operation that is correctly rounded adds no doubt of its own. One that is monotonic in each operand, on either
//! side of zero, stays so when it is rounded. Its results at the operands' bounds therefore bound its result exactly: if `x` is
//! from 1.9 to 2.1, then `convert i32 (x * x)` is 3 or 4.

use super::arithmetic::{compare, convert};
use super::element::{self, Certainty, Element, Number};
use crate::op::Variation;
use crate::{Arithmetic, Comparison, OpKind, Scalar};
use smallvec::SmallVec;
use std::cmp::Ordering;

/// A range of fewer integers than this is tried whole, which is right for any operation.
const MOST_ENUMERATED: u128 = 4;

/// An operation on integers or real floats.
#[derive(Clone, Copy, Debug)]
enum Function {
    Arithmetic(Arithmetic),
    Compare(Comparison),
    Convert(Scalar),
}

/// The values of a number at which an operation's result can be extreme.
struct Candidates {
    /// Those between the bounds.
    within: SmallVec<[u128; 4]>,
    /// A NaN and the infinities, where they are right too.
    beyond: SmallVec<[u128; 3]>,
    /// Whether the bounds hold other integers as well.
    has_gaps: bool,
}

impl Candidates {
    fn of(scalar: Scalar, Number { bounds: [low, high], certainty, .. }: Number) -> Self {
        let mut all = Self { within: [low].into_iter().collect(), beyond: SmallVec::new(), has_gaps: false };
        if !scalar.is_float() {
            let span = scalar.truncate(high.wrapping_sub(low));
            all.has_gaps = span >= MOST_ENUMERATED;
            let steps = if all.has_gaps { span..=span } else { 1..=span };
            all.within.extend(steps.map(|step| scalar.truncate(low.wrapping_add(step))));
            if all.has_gaps && scalar.is_signed() && scalar.sign_extend(low) < 0 && scalar.sign_extend(high) > 0 {
                all.within.push(0);
            }
        } else if !certainty.is_certain() {
            all.within.push(high);
            if scalar.to_f64(low) <= 0.0 && scalar.to_f64(high) >= 0.0 {
                all.within.extend([-0.0, 0.0].map(|zero| scalar.bits_of(zero)));
            }
            let count = usize::from(certainty >= Certainty::BoundedOrNan)
                + 2 * usize::from(certainty >= Certainty::BoundedOrNonFinite);
            all.beyond
                .extend([f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..count].iter().map(|&own| scalar.bits_of(own)));
        }
        all
    }

    /// Each, with whether it is between the bounds.
    fn iter(&self) -> impl Iterator<Item = (u128, bool)> {
        self.within.iter().map(|&bits| (bits, true)).chain(self.beyond.iter().map(|&bits| (bits, false)))
    }
}

/// The result of an operation on floats in doubt, if its values at their bounds do not bound it.
fn beyond_corners(op: Arithmetic, scalar: Scalar, [a, b, _]: [Number; 3], bits: u128) -> Option<Number> {
    let [low, high] = a.bounds.map(|end| scalar.to_f64(end));
    // The powers of a negative number have values only at whole exponents.
    let has_holes = op == Arithmetic::Pow && !(low > 0.0 || low.is_finite() && b.certainty.is_certain());
    match op.variation() {
        _ if !scalar.is_float() => None,
        Variation::Gentle => {
            let (middle, reach) = (scalar.to_f64(bits), (high - low).min(2.0) + scalar.epsilon());
            let may_be_nan = a.certainty > Certainty::Bounded || !(high - low).is_finite();
            let certainty = if may_be_nan { Certainty::BoundedOrNan } else { Certainty::Bounded };
            Some(Number::around(scalar, bits, middle, reach).at_most(certainty))
        }
        variation => (has_holes || variation == Variation::Irregular).then(|| Number::anything(scalar, bits)),
    }
}

/// The bounds of a [`Variation::Ramp`] whose correctly rounded result has these `bits`.
fn ramp(op: Arithmetic, scalar: Scalar, operand: Number, bits: u128) -> Number {
    let ((value, radius), result) = (operand.value_and_radius(scalar), scalar.to_f64(bits));
    let working = if scalar.bits() == 16 { Scalar::F32 } else { scalar };
    let error = f64::from(op.ulps(working)) * working.epsilon() * (value.abs() + radius).min(16.0);
    match operand.certainty {
        Certainty::Undefined => Number::undefined(bits),
        certainty if certainty > Certainty::Bounded => Number::anything(scalar, bits),
        _ if !result.is_finite() && radius == 0.0 => Number::computed(scalar, bits),
        _ => Number::around(scalar, bits, result, 1.13 * radius + error).widened(scalar, 1),
    }
}

/// The same bits as another type. Those of a computed NaN are not known.
fn bitcast([from, to]: [Scalar; 2], operand: Element) -> Element {
    let is_known = |own: &Number| {
        own.certainty == Certainty::Exact || own.certainty.is_certain() && !element::is_nan(from.part(), own.bits)
    };
    let result = element::exact(to, element::bits_of(from, operand));
    if operand.iter().all(is_known) {
        result
    } else {
        element::steered(to, result, operand[0].certainty.max(operand[1].certainty))
    }
}

impl Function {
    fn result(self, scalar: Scalar) -> Scalar {
        match self {
            Self::Arithmetic(_) => scalar,
            Self::Compare(_) => Scalar::Bool,
            Self::Convert(to) => to,
        }
    }

    fn at(self, scalar: Scalar, operands: [u128; 3]) -> u128 {
        match self {
            Self::Arithmetic(op) => op.apply(scalar, operands),
            Self::Compare(comparison) => compare(comparison, scalar, operands[0], operands[1]).into(),
            Self::Convert(to) => convert(scalar, to, operands[0]),
        }
    }

    /// Whether a function of integers is irregular, or wraps at this point. Its bounds then say nothing of what lies between.
    fn is_erratic(self, scalar: Scalar, operands: [u128; 3]) -> bool {
        const EXACT_IN_F64: f64 = (1u64 << 53) as f64;
        let unwrapped = match self {
            Self::Arithmetic(op) if op.variation() != Variation::Monotonic => return true,
            Self::Arithmetic(op) => {
                let floats = operands.map(|bits| Scalar::F64.bits_of(scalar.to_f64(bits)));
                Scalar::F64.to_f64(op.apply(Scalar::F64, floats))
            }
            Self::Convert(to) if to.is_integer() => scalar.to_f64(operands[0]),
            Self::Convert(_) | Self::Compare(_) => return false,
        };
        unwrapped.abs() >= EXACT_IN_F64 || unwrapped != self.result(scalar).to_f64(self.at(scalar, operands))
    }

    /// Operands that it does not have are exact zeros.
    fn of(self, scalar: Scalar, operands: [Number; 3]) -> Number {
        let rounded = self.correctly_rounded(scalar, operands);
        match self {
            Self::Arithmetic(op) if op.variation() == Variation::Ramp => ramp(op, scalar, operands[0], rounded.bits),
            Self::Arithmetic(op) if op.ulps(scalar) > 0 => rounded.widened(scalar, op.ulps(scalar)),
            _ => rounded,
        }
    }

    fn correctly_rounded(self, scalar: Scalar, operands: [Number; 3]) -> Number {
        let (to, bits) = (self.result(scalar), self.at(scalar, operands.map(|operand| operand.bits)));
        match operands.iter().map(|operand| operand.certainty).max() {
            Some(Certainty::Undefined) => return Number::undefined(bits),
            Some(certainty) if !certainty.is_certain() => {}
            _ => return Number::computed(to, bits),
        }
        if let Self::Arithmetic(op) = self
            && let Some(result) = beyond_corners(op, scalar, operands, bits)
        {
            return result;
        }
        let [first, second, third] = operands.map(|operand| Candidates::of(scalar, operand));
        let has_gaps = first.has_gaps || second.has_gaps || third.has_gaps;
        let mut result = Number::computed(to, bits);
        for (a, is_a_within) in first.iter() {
            for (b, is_b_within) in second.iter() {
                for (c, is_c_within) in third.iter() {
                    if has_gaps && self.is_erratic(scalar, [a, b, c]) {
                        return Number::anything(to, bits);
                    }
                    let corner = self.at(scalar, [a, b, c]);
                    // A narrow float may overflow to NaN, which says nothing of the values before it.
                    if to.is_narrow() && is_a_within && element::is_nan(to, corner) {
                        return Number::anything(to, bits);
                    }
                    let is_apart = !(is_a_within && is_b_within && is_c_within) && to.to_f64(corner).is_infinite();
                    result = if is_apart {
                        result.at_most(Certainty::BoundedOrNonFinite)
                    } else {
                        result.including(to, corner)
                    };
                }
            }
        }
        // Two ranges can share a value that is a bound of only one.
        let is_at_most = |a: u128, b: u128| scalar.order(a, b).is_some_and(Ordering::is_le);
        let [a, b, _] = operands.map(|operand| operand.bounds);
        if let Self::Compare(comparison @ (Comparison::Eq | Comparison::Ne)) = self
            && is_at_most(a[0], b[1])
            && is_at_most(b[0], a[1])
        {
            result = result.including(to, (comparison == Comparison::Eq).into());
        }
        result.settled(to)
    }

    /// On each part of a complex number.
    fn of_parts(self, scalar: Scalar, operands: [Element; 3]) -> Element {
        let part = |place: usize| self.of(scalar.part(), operands.map(|operand| operand[place]));
        [part(0), if scalar.is_complex() { part(1) } else { Number::default() }]
    }
}

/// Operands that `op` does not have are ignored, and must be exact.
pub(super) fn arithmetic(op: Arithmetic, scalar: Scalar, operands: [Element; 3]) -> Element {
    if op != Arithmetic::Mul || !scalar.is_complex() {
        return Function::Arithmetic(op).of_parts(scalar, operands);
    }
    let ([[a, b], [c, d], _], none) = (operands, Number::default());
    let real = |op: Arithmetic, operands: [Number; 3]| Function::Arithmetic(op).of(scalar.part(), operands);
    let lost = real(Arithmetic::Mul, [real(Arithmetic::Neg, [b, none, none]), d, none]);
    let crossed = real(Arithmetic::Mul, [b, c, none]);
    [real(Arithmetic::Fma, [a, c, lost]), real(Arithmetic::Fma, [a, d, crossed])]
}

/// Combines two elements, as a reduction does.
pub(super) fn combine(op: Arithmetic, scalar: Scalar, a: Element, b: Element) -> Element {
    arithmetic(op, scalar, [a, b, Element::default()])
}

/// An operand that is certain not to be chosen does not matter, even if it is undefined.
fn select(scalar: Scalar, condition: Number, a: Element, b: Element) -> Element {
    let (chosen, other) = if condition.bits != 0 { (a, b) } else { (b, a) };
    match condition.certainty {
        Certainty::Undefined => element::steered(scalar, chosen, Certainty::Undefined),
        certainty if certainty.is_certain() => chosen,
        _ => [0, 1].map(|part| chosen[part].joined(scalar.part(), other[part]).settled(scalar.part())),
    }
}

/// The result, of type `to`, of an operation whose first operand has type `from`. `None` if it is not elementwise.
pub(super) fn compute(kind: &OpKind, [from, to]: [Scalar; 2], operands: [Element; 3]) -> Option<Element> {
    let [a, b, c] = operands;
    Some(match *kind {
        OpKind::Constant(_, bits) => element::exact(to, bits),
        OpKind::Arithmetic(op) => arithmetic(op, from, operands),
        OpKind::Compare(comparison) => Function::Compare(comparison).of_parts(from, operands),
        OpKind::Convert(_) => Function::Convert(to.part()).of_parts(from, operands),
        OpKind::Bitcast(_) => bitcast([from, to], a),
        OpKind::Select => select(to, a[0], b, c),
        OpKind::Complex => [a[0], b[0]],
        OpKind::Real => [a[0], Number::default()],
        OpKind::Imag => [a[1], Number::default()],
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// A number with bounds, and one value that they allow.
    fn number_and_member(scalar: Scalar) -> impl Strategy<Value = (Number, u128)> {
        let special = prop::sample::select(vec![0.0, -0.0, 1.0, -1.0, 6e4, -6e4, 1e-7, f64::INFINITY, f64::NAN]);
        let value = prop_oneof![-3.0..3.0, -200.0..200.0, special].prop_map(move |value| scalar.bits_of(value));
        (prop::collection::vec(value, 1..=3), any::<prop::sample::Index>()).prop_map(move |(members, pick)| {
            let first = Number::computed(scalar, members[0]);
            (members[1..].iter().fold(first, |number, &other| number.including(scalar, other)), *pick.get(&members))
        })
    }

    fn case() -> impl Strategy<Value = (Scalar, Function, [(Number, u128); 3])> {
        prop::sample::select(vec![Scalar::F16, Scalar::F32, Scalar::I8, Scalar::U8, Scalar::I32]).prop_flat_map(
            |scalar| {
                let arithmetic =
                    Arithmetic::ALL.iter().filter(|op| op.accepts(scalar)).map(|&op| Function::Arithmetic(op));
                let comparisons = Comparison::KEYWORDS.map(|(comparison, _)| Function::Compare(comparison));
                let conversions = [Scalar::F16, Scalar::F64, Scalar::I8, Scalar::U16]
                    .into_iter()
                    .chain(Scalar::NARROW)
                    .map(Function::Convert);
                let functions = Vec::from_iter(arithmetic.chain(comparisons).chain(conversions));
                (Just(scalar), prop::sample::select(functions), prop::array::uniform3(number_and_member(scalar)))
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_bounds_hold_the_result_of_any_operands_within_theirs((scalar, function, operands) in case()) {
            let result = function.of(scalar, operands.map(|operand| operand.0));
            let found = function.at(scalar, operands.map(|operand| operand.1));
            prop_assert!(result.admits(function.result(scalar), found), "{found:#x} is outside {result:x?}");
        }
    }
}
