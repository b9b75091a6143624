//! Linear combinations of expressions.

use ordinate_ir::{BinaryOp, Expr, Exprs, Interval};
use smallvec::SmallVec;

/// Rules multiply two numbers of a sum, so with each below this bound nothing overflows.
pub(super) fn is_small(value: i128) -> bool {
    value.unsigned_abs() < 1 << 62
}

/// `constant + sum(coefficient * atom)`, sorted by atom and with no zero coefficient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sum {
    pub terms: SmallVec<[(Expr, i128); 4]>,
    pub constant: i128,
}

impl Sum {
    pub fn constant(constant: i128) -> Self {
        Self { terms: SmallVec::new(), constant }
    }

    /// `expr` as one atom, or as a constant if it is one.
    pub fn atom(exprs: &Exprs, expr: Expr) -> Self {
        match exprs.value(expr) {
            Some(value) if is_small(value) => Self::constant(value),
            _ => Self { terms: [(expr, 1)].into_iter().collect(), constant: 0 },
        }
    }

    pub fn value(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn is_small(&self) -> bool {
        is_small(self.constant) && self.terms.iter().all(|&(_, coefficient)| is_small(coefficient))
    }

    pub fn coefficient(&self, atom: Expr) -> i128 {
        self.terms.binary_search_by_key(&atom, |term| term.0).map_or(0, |index| self.terms[index].1)
    }

    pub fn add_term(&mut self, atom: Expr, coefficient: i128) {
        match self.terms.binary_search_by_key(&atom, |term| term.0) {
            Ok(index) if self.terms[index].1 == -coefficient => drop(self.terms.remove(index)),
            Ok(index) => self.terms[index].1 += coefficient,
            Err(index) if coefficient != 0 => self.terms.insert(index, (atom, coefficient)),
            Err(_) => {}
        }
    }

    /// `self + factor * other`
    pub fn plus(mut self, factor: i128, other: &Self) -> Self {
        for &(atom, coefficient) in &other.terms {
            self.add_term(atom, factor * coefficient);
        }
        self.constant += factor * other.constant;
        self
    }

    pub fn times(&self, factor: i128) -> Self {
        Self::default().plus(factor, self)
    }

    pub fn offset(mut self, by: i128) -> Self {
        self.constant += by;
        self
    }

    /// `(a, b)` with `self == divisor * a + b`, where `b` has the terms that `divisor` does not
    /// divide and a constant in `0..divisor`.
    pub fn split(&self, divisor: i128) -> (Self, Self) {
        let mut multiples = Self::constant(self.constant.div_euclid(divisor));
        let mut rest = Self::constant(self.constant.rem_euclid(divisor));
        for &(atom, coefficient) in &self.terms {
            match coefficient % divisor {
                0 => multiples.terms.push((atom, coefficient / divisor)),
                _ => rest.terms.push((atom, coefficient)),
            }
        }
        (multiples, rest)
    }

    pub fn range(&self, exprs: &Exprs) -> Interval {
        let point = |value: i128| Interval::new(value, value);
        self.terms.iter().fold(point(self.constant), |sum, &(atom, coefficient)| {
            match Interval::of(BinaryOp::Mul, exprs.range(atom), point(coefficient)) {
                term if term == Interval::UNBOUNDED || sum == Interval::UNBOUNDED => Interval::UNBOUNDED,
                term => Interval::of(BinaryOp::Add, sum, term),
            }
        })
    }

    /// `self / divisor`, if the range leaves one answer.
    pub fn fixed_quotient(&self, exprs: &Exprs, divisor: i128) -> Option<i128> {
        let range = self.range(exprs);
        let quotient = range.lo.div_euclid(divisor);
        (quotient == range.hi.div_euclid(divisor) && is_small(quotient.saturating_mul(divisor))).then_some(quotient)
    }

    /// The sum as an expression: what is added, then what is subtracted, then the constant.
    pub fn build(&self, exprs: &mut Exprs) -> Expr {
        let added = self.terms.iter().filter(|term| term.1 > 0);
        let starts_with_constant = added.clone().next().is_none();
        let mut total = exprs.constant(if starts_with_constant { self.constant } else { 0 });
        let sign = |value: i128| if value < 0 { BinaryOp::Sub } else { BinaryOp::Add };
        for &(atom, coefficient) in added.chain(self.terms.iter().filter(|term| term.1 < 0)) {
            let term = exprs.binary(BinaryOp::Mul, atom, coefficient.abs());
            total = exprs.binary(sign(coefficient), total, term);
        }
        if starts_with_constant { total } else { exprs.binary(sign(self.constant), total, self.constant.abs()) }
    }
}
