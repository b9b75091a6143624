//! The terms of a sum as products of factors, for rules about run-time sizes.

use super::Normalizer;
use super::sum::{Sum, is_small};
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Expr, Exprs, Node};
use smallvec::SmallVec;

/// Repeated squaring has exponentially many factors. A longer product stays whole.
const MOST_FACTORS: usize = 8;

/// `coefficient * product(factors)`, with the factors sorted and the coefficient small and not zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Monomial {
    pub coefficient: i128,
    pub factors: SmallVec<[Expr; 4]>,
}

impl Monomial {
    /// `coefficient * product`
    pub fn new(exprs: &Exprs, product: Expr, coefficient: i128) -> Self {
        let mut flat = Self { coefficient, factors: SmallVec::new() };
        let mut pending: SmallVec<[Expr; 4]> = [product].into_iter().collect();
        while let Some(expr) = pending.pop() {
            match exprs.node(expr) {
                _ if flat.factors.len() + pending.len() >= MOST_FACTORS => {
                    return Self { coefficient, factors: [product].into_iter().collect() };
                }
                Node::Const(value) if value != 0 && is_small(value.saturating_mul(flat.coefficient)) => {
                    flat.coefficient *= value;
                }
                Node::Binary(BinaryOp::Mul, a, b) => pending.extend([a, b]),
                _ => flat.factors.push(expr),
            }
        }
        flat.factors.sort_unstable();
        flat
    }

    /// The terms of `sum`, with its constant last.
    pub fn terms(exprs: &Exprs, sum: &Sum) -> Vec<Self> {
        let constant = (sum.constant != 0).then(|| Self { coefficient: sum.constant, factors: SmallVec::new() });
        sum.terms.iter().map(|&(atom, coefficient)| Self::new(exprs, atom, coefficient)).chain(constant).collect()
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut factors: SmallVec<_> = self.factors.iter().chain(&other.factors).copied().collect();
        factors.sort_unstable();
        let coefficient = self.coefficient * other.coefficient;
        is_small(coefficient).then_some(Self { coefficient, factors })
    }

    /// The monomial with one `factor` fewer, if it has that factor.
    pub fn without(&self, factor: Expr) -> Option<Self> {
        let mut rest = self.clone();
        rest.factors.remove(self.factors.iter().position(|&found| found == factor)?);
        Some(rest)
    }

    /// The exact quotient, if there is one.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let scaled = (self.coefficient % divisor.coefficient == 0)
            .then(|| Self { coefficient: self.coefficient / divisor.coefficient, factors: self.factors.clone() })?;
        divisor.factors.iter().try_fold(scaled, |rest, &factor| rest.without(factor))
    }

    /// The greatest monomial that divides both.
    pub fn common(&self, other: &Self) -> Self {
        let mut rest = other.clone();
        let factors =
            self.factors.iter().copied().filter(|&factor| rest.without(factor).map(|less| rest = less).is_some());
        let coefficient = gcd(self.coefficient.unsigned_abs(), other.coefficient.unsigned_abs()).cast_signed();
        Self { coefficient, factors: factors.collect() }
    }

    pub fn is_one(&self) -> bool {
        self.coefficient == 1 && self.factors.is_empty()
    }

    fn product(&self, exprs: &mut Exprs) -> Expr {
        let one = exprs.constant(1);
        self.factors.iter().fold(one, |product, &factor| exprs.binary(BinaryOp::Mul, product, factor))
    }

    pub fn build(&self, exprs: &mut Exprs) -> Expr {
        let product = self.product(exprs);
        exprs.binary(BinaryOp::Mul, product, self.coefficient)
    }
}

/// The sum of `terms` with like ones collected, unless its numbers grow too large.
pub(super) fn collect(normalizer: &mut Normalizer<'_>, terms: impl IntoIterator<Item = Monomial>) -> Option<Sum> {
    terms.into_iter().try_fold(Sum::default(), |sum, term| {
        let product = term.product(normalizer.exprs);
        Some(sum.plus(term.coefficient, &normalizer.sum(product))).filter(Sum::is_small)
    })
}
