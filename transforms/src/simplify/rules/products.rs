//! Rules for products of variables, and for divisors that are not constants.

use super::choices::is_below;
use super::offer;
use crate::simplify::Normalizer;
use crate::simplify::polynomial::{Monomial, collect};
use crate::simplify::sum::Sum;
use ordinate_ir::{BinaryOp, Expr, Exprs, Node};

/// The most terms that a product is multiplied out to.
const MOST_TERMS: usize = 16;

fn terms_of(normalizer: &mut Normalizer<'_>, expr: Expr) -> Vec<Monomial> {
    let sum = normalizer.sum(expr);
    Monomial::terms(normalizer.exprs, &sum)
}

/// `scale * expr`, term by term.
fn scaled(normalizer: &mut Normalizer<'_>, scale: &Monomial, expr: Expr) -> Option<Vec<Monomial>> {
    terms_of(normalizer, expr).iter().map(|term| term.times(scale)).collect()
}

/// The operands of `expr`, if it is `x op divisor` with a positive divisor.
fn by_positive(exprs: &Exprs, op: BinaryOp, expr: Expr) -> Option<(Expr, Expr)> {
    let Node::Binary(found, x, divisor) = exprs.node(expr) else { return None };
    (found == op && exprs.range(divisor).lo > 0).then_some((x, divisor))
}

/// The operator and operands of a quotient or remainder whose divisor is not a constant.
fn by_variable(normalizer: &mut Normalizer<'_>, expr: Expr) -> Option<(BinaryOp, Expr, Expr)> {
    let Node::Binary(op @ (BinaryOp::Div | BinaryOp::Mod), x, divisor) = normalizer.exprs.node(expr) else {
        return None;
    };
    normalizer.exprs.value(divisor).is_none().then(|| (op, x, normalizer.normalize(divisor)))
}

/// `(a + 1) * n - n * a == n`
pub(super) fn multiply_out(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let terms = terms_of(normalizer, expr);
    terms.iter().any(|term| term.factors.len() > 1).then_some(())?;
    let mut expanded = Vec::new();
    for term in terms {
        let mut products = vec![Monomial { factors: Default::default(), ..term }];
        for &factor in &term.factors {
            let parts: Option<Vec<_>> = products.iter().map(|product| scaled(normalizer, product, factor)).collect();
            products = Some(parts?.concat()).filter(|products| products.len() <= MOST_TERMS)?;
        }
        expanded.extend(products);
    }
    let sum = collect(normalizer, expanded)?;
    offer(normalizer, &sum, equals)
}

/// The quotients of the terms that `divisor` divides, and the other terms.
fn split(normalizer: &mut Normalizer<'_>, terms: &[Monomial], divisor: &Monomial) -> Option<(Sum, Sum)> {
    let multiples = collect(normalizer, terms.iter().filter_map(|term| term.over(divisor)))?;
    Some((multiples, collect(normalizer, terms.iter().filter(|term| term.over(divisor).is_none()).cloned())?))
}

/// `a * n + b * n == (a + b) * n`
pub(super) fn factor_product(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let terms = terms_of(normalizer, expr);
    let users = |factor: Expr| terms.iter().filter(move |term| term.factors.contains(&factor));
    let factors = terms.iter().filter(|term| term.factors.len() > 1).flat_map(|term| term.factors.iter().copied());
    let (_, factor) = factors.map(|factor| (users(factor).count(), factor)).max().filter(|best| best.0 > 1)?;
    let common = users(factor).cloned().reduce(|common, term| common.common(&term))?;
    let (multiples, mut sum) = split(normalizer, &terms, &common)?;
    let (multiples, common) = (multiples.build(normalizer.exprs), common.build(normalizer.exprs));
    sum.add_term(normalizer.exprs.binary(BinaryOp::Mul, multiples, common), 1);
    offer(normalizer, &sum, equals)
}

/// `(a * n + b) / n == a + b / n` and `(a * n + b) % n == b % n`, with nothing to divide if `0 <= b < n`.
pub(super) fn pull_out_multiples(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let (op, x, divisor) = by_variable(normalizer, expr)?;
    let terms = terms_of(normalizer, x);
    let (mut multiples, mut rest) = split(normalizer, &terms, &Monomial::new(normalizer.exprs, divisor, 1))?;
    // A divisor that is a sum has been spread among the terms of the dividend.
    let spread = normalizer.sum(divisor);
    let &(atom, coefficient) = spread.terms.first()?;
    let times = rest.coefficient(atom) / coefficient;
    if spread.terms.iter().all(|&(atom, coefficient)| rest.coefficient(atom) == times * coefficient) {
        (multiples, rest) = (multiples.offset(times), Some(rest.plus(-times, &spread)).filter(Sum::is_small)?);
    }
    let is_reduced = rest.range(normalizer.exprs).lo >= 0 && is_below(normalizer, &rest, &spread);
    let (multiples, rest) = (multiples.build(normalizer.exprs), rest.build(normalizer.exprs));
    let terms = normalizer.exprs.terms();
    equals.push(match (op, is_reduced) {
        (BinaryOp::Div, true) => multiples,
        (BinaryOp::Div, false) => (terms.of(rest) / divisor + multiples).expr(),
        (_, true) => rest,
        (_, false) => (terms.of(rest) % divisor).expr(),
    });
    Some(())
}

/// `(g * a + b) / (g * n) == a / n` and `(g * a + b) % (g * n) == a % n * g + b`, for `b == 0`, or
/// for `0 <= b < g` and a positive `n`.
pub(super) fn cancel_common_factor(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let (op, x, divisor) = by_variable(normalizer, expr)?;
    let (terms, divisor) = (terms_of(normalizer, x), Monomial::new(normalizer.exprs, divisor, 1));
    let of_all = terms.iter().fold(divisor.clone(), |common, term| common.common(term));
    let mut candidates: Vec<Monomial> = terms.iter().map(|term| divisor.common(term)).chain([of_all]).collect();
    candidates.dedup();
    for common in candidates.iter().filter(|common| !common.is_one()) {
        let (high, low) = split(normalizer, &terms, common)?;
        let (factor, rest) = (common.build(normalizer.exprs), divisor.over(common)?.build(normalizer.exprs));
        let bound = normalizer.sum(factor);
        let is_digit = normalizer.exprs.range(rest).lo > 0 && low.range(normalizer.exprs).lo >= 0;
        if low.value() == Some(0) || is_digit && is_below(normalizer, &low, &bound) {
            let (high, low) = (high.build(normalizer.exprs), low.build(normalizer.exprs));
            let divided = normalizer.exprs.terms().of(high).binary(op, rest);
            equals.push(if op == BinaryOp::Div { divided } else { divided * factor + low }.expr());
        }
    }
    Some(())
}

/// `(x % (m * n) + y) % n == (x + y) % n`
pub(super) fn remainder_of_multiple(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Node::Binary(BinaryOp::Mod, outer, divisor) = normalizer.exprs.node(expr) else { return None };
    let (mut sum, normal) = (normalizer.sum(outer), normalizer.normalize(divisor));
    let exprs = &*normalizer.exprs;
    let (atom, coefficient, x) = sum.terms.iter().find_map(|&(atom, coefficient)| {
        let Node::Binary(BinaryOp::Mod, x, modulus) = exprs.node(atom) else { return None };
        Monomial::new(exprs, modulus, coefficient).over(&Monomial::new(exprs, normal, 1))?;
        exprs.value(modulus).is_none().then_some((atom, coefficient, x))
    })?;
    sum.add_term(atom, -coefficient);
    let dividend = Some(sum.plus(coefficient, &normalizer.sum(x))).filter(Sum::is_small)?.build(normalizer.exprs);
    equals.push(normalizer.exprs.binary(BinaryOp::Mod, dividend, divisor));
    Some(())
}

/// Given a factor of a term and the rest of the term, returns `(scale, a, b)` with the term equal
/// to `scale * (a - b)`.
type Difference = fn(&mut Exprs, Expr, &Monomial) -> Option<(Monomial, Expr, Expr)>;

/// Writes one term as a difference, where a side of that cancels against another term.
fn recombine(
    normalizer: &mut Normalizer<'_>,
    expr: Expr,
    equals: &mut Vec<Expr>,
    difference: Difference,
) -> Option<()> {
    let terms = Some(terms_of(normalizer, expr)).filter(|terms| (2..=MOST_TERMS).contains(&terms.len()))?;
    for (index, term) in terms.iter().enumerate() {
        for &factor in &term.factors {
            let Some((scale, a, b)) = difference(normalizer.exprs, factor, &term.without(factor)?) else { continue };
            let negated = Monomial { coefficient: -scale.coefficient, ..scale.clone() };
            let sides = [scaled(normalizer, &scale, a)?, scaled(normalizer, &negated, b)?].concat();
            let uncancelled = terms.len() - 1 + sides.len();
            let sum = collect(normalizer, [&terms[..index], &terms[index + 1..], &sides].concat())?;
            if sum.terms.len() + usize::from(sum.constant != 0) + 2 <= uncancelled {
                offer(normalizer, &sum, equals);
            }
        }
    }
    Some(())
}

/// `x / n * n == x - x % n`, and `x / (m * n) * n == x / m - x / m % n`.
pub(super) fn recombine_quotient(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    recombine(normalizer, expr, equals, |exprs, factor, scale| {
        let Node::Binary(BinaryOp::Div, x, divisor) = exprs.node(factor) else { return None };
        let divisor = Monomial::new(exprs, divisor, 1);
        let common = if scale.over(&divisor).is_some() { divisor.clone() } else { divisor.common(scale) };
        let (inner, outer) = (divisor.over(&common)?.build(exprs), common.build(exprs));
        (!common.is_one() && (common == divisor || exprs.range(outer).lo > 0)).then_some(())?;
        let whole = exprs.binary(BinaryOp::Div, x, inner);
        Some((scale.over(&common)?, whole, exprs.binary(BinaryOp::Mod, whole, outer)))
    })
}

/// `x / n % m * n == x % (n * m) - x % n`
pub(super) fn recombine_digit(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    recombine(normalizer, expr, equals, |exprs, factor, scale| {
        let (quotient, modulus) = by_positive(exprs, BinaryOp::Mod, factor)?;
        let (x, divisor) = by_positive(exprs, BinaryOp::Div, quotient)?;
        let scale = scale.over(&Monomial::new(exprs, divisor, 1))?;
        let both = Monomial::new(exprs, divisor, 1).times(&Monomial::new(exprs, modulus, 1))?.build(exprs);
        Some((scale, exprs.binary(BinaryOp::Mod, x, both), exprs.binary(BinaryOp::Mod, x, divisor)))
    })
}
