//! Showing that polynomials cannot all be non-negative.
//!
//! Each monomial is taken as a variable of its own, which leaves a linear problem. What that
//! forgets is put back as products of the constraints, which are not negative either. A product is
//! seldom of use if it brings a new monomial, so there are few to try.

use super::polynomial::{Monomial, Polynomial, product};
use super::simplex;
use std::collections::BTreeSet;

const MOST_PRODUCTS: usize = 200;

/// A bound this far away is a type's limit, and not a fact that a proof multiplies.
const LARGE: u128 = 1 << 12;

fn monomials_of(constraints: &[Polynomial]) -> BTreeSet<&Monomial> {
    constraints.iter().flat_map(Polynomial::varying).map(|(monomial, _)| monomial).collect()
}

fn is_infeasible(constraints: &[Polynomial]) -> bool {
    let monomials = monomials_of(constraints);
    let row = |constraint: &Polynomial| {
        let coefficients = monomials.iter().map(|monomial| constraint.0.get(*monomial).copied().unwrap_or(0));
        coefficients.chain([constraint.constant_term()]).collect()
    };
    simplex::is_infeasible(constraints.iter().map(row).collect(), monomials.len())
}

/// The factors of the non-linear monomials that are made of non-negative variables alone.
fn multipliers(constraints: &[Polynomial]) -> BTreeSet<Polynomial> {
    let lower_bound = |constraint: &Polynomial| match constraint.varying().collect::<Vec<_>>()[..] {
        [(monomial, 1)] if monomial.len() == 1 && constraint.constant_term() <= 0 => Some(monomial[0]),
        _ => None,
    };
    let non_negative: BTreeSet<u16> = constraints.iter().filter_map(lower_bound).collect();
    let factors_of = |monomial: &Monomial| {
        let variables = monomial.iter().filter(|variable| non_negative.contains(variable));
        variables.fold(vec![Monomial::new()], |factors, &variable| {
            let longer = factors.iter().map(|factor| product(factor, &[variable].into_iter().collect())).collect();
            [factors, longer].concat()
        })
    };
    let factors = monomials_of(constraints).into_iter().filter(|monomial| monomial.len() > 1).flat_map(factors_of);
    factors.filter(|factor| !factor.is_empty()).map(|factor| Polynomial::term(factor, 1)).collect()
}

fn worth_multiplying(constraints: &[Polynomial]) -> impl Iterator<Item = &Polynomial> {
    constraints.iter().filter(|constraint| constraint.0.len() != 2 || constraint.constant_term().unsigned_abs() < LARGE)
}

fn extended(constraints: &[Polynomial], products: BTreeSet<Polynomial>) -> Vec<Polynomial> {
    let new = products.into_iter().filter(|new| !constraints.contains(new)).take(MOST_PRODUCTS);
    constraints.iter().cloned().chain(new).collect()
}

pub(super) fn is_contradictory(constraints: &[Polynomial]) -> bool {
    let known = monomials_of(constraints);
    if is_infeasible(constraints) {
        return true;
    }
    if known.iter().all(|monomial| monomial.len() == 1) {
        return false;
    }
    let mut factors = multipliers(constraints);
    factors.extend(worth_multiplying(constraints).cloned().chain([Polynomial::constant(1)]));
    let is_known = |monomial: Monomial| monomial.is_empty() || known.contains(&monomial);
    let mut products = BTreeSet::new();
    for (index, a) in factors.iter().enumerate() {
        let useful = |b: &&Polynomial| a.0.keys().rev().all(|x| b.0.keys().rev().all(|y| is_known(product(x, y))));
        products.extend(factors.iter().skip(index).filter(useful).filter_map(|b| a.times(b)));
    }
    is_infeasible(&extended(constraints, products))
}

/// A slower last resort, which also admits products that link a known monomial to new ones. From
/// `g < f` and `f*G <= P`, the way to `g*G*Q < P*Q` leads through `f*G*Q`.
pub(super) fn is_contradictory_by_detour(constraints: &[Polynomial]) -> bool {
    let (known, multipliers) = (monomials_of(constraints), multipliers(constraints));
    let highest = known.iter().map(|monomial| monomial.len()).max().unwrap_or(0);
    let links = |product: &Polynomial| {
        product.0.keys().all(|monomial| monomial.len() <= highest)
            && product.0.keys().any(|monomial| monomial.len() > 1 && known.contains(monomial))
    };
    let relations = worth_multiplying(constraints).filter(|constraint| constraint.varying().count() > 1);
    let products =
        relations.flat_map(|relation| multipliers.iter().filter_map(|multiplier| relation.times(multiplier)));
    highest > 1 && is_contradictory(&extended(constraints, products.filter(links).collect()))
}
