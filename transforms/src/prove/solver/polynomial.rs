//! Polynomials with integer coefficients. An operation that would overflow gives `None`.

use ordinate_ir::internal::gcd;
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// A product of variables, sorted. The empty one is the constant term.
pub(super) type Monomial = SmallVec<[u16; 4]>;

/// Larger polynomials are no use to the solver, and multiplying them could take for ever.
const MOST_TERMS: usize = 64;
const MOST_DEGREE: usize = 8;

pub(super) fn product(a: &Monomial, b: &Monomial) -> Monomial {
    let mut product: Monomial = a.iter().chain(b).copied().collect();
    product.sort_unstable();
    product
}

/// No coefficient is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Polynomial(pub BTreeMap<Monomial, i128>);

impl Polynomial {
    pub fn term(monomial: Monomial, coefficient: i128) -> Self {
        Self((coefficient != 0).then_some((monomial, coefficient)).into_iter().collect())
    }

    pub fn constant(value: i128) -> Self {
        Self::term(Monomial::new(), value)
    }

    pub fn constant_term(&self) -> i128 {
        self.0.get(&Monomial::new()).copied().unwrap_or(0)
    }

    /// The terms that have a variable.
    pub fn varying(&self) -> impl Iterator<Item = (&Monomial, &i128)> {
        self.0.iter().filter(|(monomial, _)| !monomial.is_empty())
    }

    pub fn value(&self) -> Option<i128> {
        self.varying().next().is_none().then(|| self.constant_term())
    }

    fn add_term(&mut self, monomial: Monomial, coefficient: i128) -> Option<()> {
        match self.0.remove(&monomial).unwrap_or(0).checked_add(coefficient)? {
            0 => {}
            sum => drop(self.0.insert(monomial, sum)),
        }
        (self.0.len() <= MOST_TERMS).then_some(())
    }

    /// `self + factor * other`
    pub fn plus(&self, factor: i128, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        other
            .0
            .iter()
            .try_for_each(|(monomial, coefficient)| sum.add_term(monomial.clone(), coefficient.checked_mul(factor)?))?;
        Some(sum)
    }

    pub fn offset(&self, by: i128) -> Option<Self> {
        self.plus(by, &Self::constant(1))
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut result = Self::default();
        for (a, left) in &self.0 {
            for (b, right) in &other.0 {
                result.add_term(
                    Some(product(a, b)).filter(|monomial| monomial.len() <= MOST_DEGREE)?,
                    left.checked_mul(*right)?,
                )?;
            }
        }
        Some(result)
    }

    /// What is not negative exactly where `self` is negative.
    pub fn complement(&self) -> Option<Self> {
        Self::constant(-1).plus(-1, self)
    }

    /// `(a, b)` with `self == divisor * a + b`, where `a` takes every multiple of `divisor`.
    pub fn split(&self, divisor: i128) -> (Self, Self) {
        let (mut multiples, mut rest) = (
            Self::constant(self.constant_term().div_euclid(divisor)),
            Self::constant(self.constant_term().rem_euclid(divisor)),
        );
        for (monomial, &coefficient) in self.varying() {
            match coefficient % divisor {
                0 => multiples.0.insert(monomial.clone(), coefficient / divisor),
                _ => rest.0.insert(monomial.clone(), coefficient),
            };
        }
        (multiples, rest)
    }

    /// The form of `self >= 0` with the least coefficients. Over the integers, it is the stronger.
    pub fn tightened(&self) -> Self {
        let common = self.varying().fold(0, |common, (_, coefficient)| gcd(common, coefficient.unsigned_abs()));
        match i128::try_from(common) {
            Ok(common @ 2..) => self.split(common).0,
            _ => self.clone(),
        }
    }
}
