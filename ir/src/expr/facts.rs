//! What is known of an expression without evaluating it: range, divisor and stage.

use super::BinaryOp;

/// An inclusive range of integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    /// The least value.
    pub lo: i128,
    /// The greatest value.
    pub hi: i128,
}

impl Interval {
    /// The range of an expression that nothing is known about.
    pub const UNBOUNDED: Self = Self::new(i128::MIN, i128::MAX);

    /// `lo..=hi`
    pub const fn new(lo: i128, hi: i128) -> Self {
        Self { lo, hi }
    }

    /// The only value, if there is just one.
    pub fn single(self) -> Option<i128> {
        (self.lo == self.hi).then_some(self.lo)
    }

    /// Whether `value` lies in the range.
    pub fn contains(self, value: i128) -> bool {
        self.lo <= value && value <= self.hi
    }

    /// The smallest range that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    /// A range that holds `a op b` wherever that is defined.
    pub fn of(op: BinaryOp, a: Self, b: Self) -> Self {
        use BinaryOp::*;
        let truth = |always: bool, never: bool| Some(Self::new(always.into(), (!never).into()));
        let apart = a.hi < b.lo || b.hi < a.lo;
        let same = a.single().is_some() && a == b;
        match op {
            Add | Sub | Mul | Min | Max => corners(op, a, b),
            Shl | Shr => corners(op, a, Self::new(b.lo.max(0), b.hi.max(0))),
            Div => over_divisor_signs(b, |b| corners(op, a, b)),
            Mod => over_divisor_signs(b, |b| Some(remainder(a, b))),
            And | Or | Xor => bitwise(op, a, b),
            Lt => truth(a.hi < b.lo, a.lo >= b.hi),
            Le => truth(a.hi <= b.lo, a.lo > b.hi),
            Eq => truth(same, apart),
            Ne => truth(apart, same),
        }
        .unwrap_or(Self::UNBOUNDED)
    }
}

/// The extremes of an operator that is monotone in each operand.
fn corners(op: BinaryOp, a: Interval, b: Interval) -> Option<Interval> {
    let corner = |a: i128, b: i128| op.apply(a, b).map(|value| Interval::new(value, value));
    let low = corner(a.lo, b.lo)?.hull(corner(a.lo, b.hi)?);
    Some(low.hull(corner(a.hi, b.lo)?).hull(corner(a.hi, b.hi)?))
}

fn over_divisor_signs(divisor: Interval, part: impl Fn(Interval) -> Option<Interval>) -> Option<Interval> {
    let negative = Interval::new(divisor.lo, divisor.hi.min(-1));
    let positive = Interval::new(divisor.lo.max(1), divisor.hi);
    match (divisor.lo < 0, divisor.hi > 0) {
        (true, true) => Some(part(negative)?.hull(part(positive)?)),
        (true, false) => part(negative),
        (false, true) => part(positive),
        (false, false) => None,
    }
}

/// The range of `a % b`, for a divisor of one sign.
fn remainder(a: Interval, b: Interval) -> Interval {
    if let Some(divisor) = b.single()
        && BinaryOp::Div.apply(a.lo, divisor) == BinaryOp::Div.apply(a.hi, divisor)
        && let Some(range) = corners(BinaryOp::Mod, a, b)
    {
        range
    } else if b.lo < 0 {
        Interval::new(b.lo + 1, 0)
    } else if a.lo >= 0 {
        Interval::new(0, a.hi.min(b.hi - 1))
    } else {
        Interval::new(0, b.hi - 1)
    }
}

fn bitwise(op: BinaryOp, a: Interval, b: Interval) -> Option<Interval> {
    let magnitude = a.hi.max(b.hi).max(!a.lo).max(!b.lo);
    let ones = i128::MAX.checked_shr(magnitude.leading_zeros() - 1)?;
    Some(match (op, a.lo >= 0, b.lo >= 0) {
        (BinaryOp::And, true, true) => Interval::new(0, a.hi.min(b.hi)),
        (BinaryOp::And, true, false) => Interval::new(0, a.hi),
        (BinaryOp::And, false, true) => Interval::new(0, b.hi),
        (BinaryOp::Or, true, true) => Interval::new(a.lo.max(b.lo), ones.min(a.hi.saturating_add(b.hi))),
        (_, true, true) => Interval::new(0, ones.min(a.hi.saturating_add(b.hi))),
        _ => Interval::new(!ones, ones),
    })
}

/// The earliest time at which an expression's value is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stage {
    /// A constant.
    Compile,
    /// Fixed for one launch: it depends on run-time sizes alone.
    Launch,
    /// Differs between workitems or iterations.
    Execution,
}

/// What holds for every value of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Facts {
    /// Bounds on the value.
    pub range: Interval,
    /// A number that divides the value. Zero means that the value is zero.
    pub divisor: u128,
    /// When the value is known.
    pub stage: Stage,
}

impl Facts {
    /// Facts from their parts, with the range narrowed to multiples of the divisor.
    pub fn new(range: Interval, divisor: u128, stage: Stage) -> Self {
        let narrowed = i128::try_from(divisor).ok().filter(|&step| step > 1).and_then(|step| {
            let lo = range.lo.checked_add((step - range.lo.rem_euclid(step)) % step)?;
            let hi = range.hi.checked_sub(range.hi.rem_euclid(step))?;
            (lo <= hi).then_some(Interval::new(lo, hi))
        });
        Self { range: narrowed.unwrap_or(range), divisor, stage }
    }

    /// The facts of a constant.
    #[doc(hidden)]
    pub fn constant(value: i128) -> Self {
        Self { range: Interval::new(value, value), divisor: value.unsigned_abs(), stage: Stage::Compile }
    }

    /// The facts of `a op b`.
    #[doc(hidden)]
    pub fn binary(op: BinaryOp, a: Self, b: Self) -> Self {
        use BinaryOp::*;
        let times = |factor: u128| a.divisor.checked_mul(factor).unwrap_or(a.divisor);
        let over = |factor: Option<i128>| match factor.map(i128::unsigned_abs) {
            Some(factor @ 1..) if a.divisor.is_multiple_of(factor) => a.divisor / factor,
            _ => 1,
        };
        let low_zeros = |facts: Self| facts.divisor.trailing_zeros().min(126);
        let divisor = match op {
            Add | Sub | Mod | Min | Max => gcd(a.divisor, b.divisor),
            Mul => times(b.divisor),
            Shl => times(1 << b.range.lo.clamp(0, 126)),
            Div => over(b.range.single()),
            Shr => over(b.range.single().and_then(|bits| Shl.apply(1, bits))),
            And => 1 << low_zeros(a).max(low_zeros(b)),
            Or | Xor => 1 << low_zeros(a).min(low_zeros(b)),
            Lt | Le | Eq | Ne => 1,
        };
        let range = Interval::of(op, a.range, b.range);
        Self::new(range, divisor, a.stage.max(b.stage))
    }

    /// The facts of `select(condition, a, b)`.
    #[doc(hidden)]
    pub fn select(condition: Self, a: Self, b: Self) -> Self {
        let stage = condition.stage.max(a.stage).max(b.stage);
        Self::new(a.range.hull(b.range), gcd(a.divisor, b.divisor), stage)
    }
}

/// The greatest common divisor, with `gcd(0, b) == b`.
pub fn gcd(mut a: u128, mut b: u128) -> u128 {
    while b != 0 {
        if b == 1 {
            return 1;
        }
        (a, b) = (b, a % b);
    }
    a
}
