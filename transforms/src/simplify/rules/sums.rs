//! Rules for linear sums.

use super::constant_divisor::Division;
use super::offer;
use crate::simplify::Normalizer;
use crate::simplify::cost::scaling;
use crate::simplify::sum::{Sum, is_small};
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Evaluator, Expr, Exprs, Node, Sizes, count_points, try_for_each_point};
use std::cell::Cell;

/// The most points, and the most nodes, of an expression that is enumerated.
const MOST_POINTS: i128 = 64;
const MOST_NODES: usize = 48;

/// Everything that the normal form does, now that the operands may have changed.
pub(super) fn normal_form(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    equals.push(normalizer.normalize(expr));
    Some(())
}

/// `a * 6 + b * 6 == (a + b) * 6`
pub(super) fn factor_coefficients(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let sum = normalizer.sum(expr);
    best_factor(&sum)?;
    equals.push(factored(normalizer.exprs, sum));
    Some(())
}

/// The factor that saves the most when it is taken out of all the terms that it divides.
fn best_factor(sum: &Sum) -> Option<i128> {
    let magnitudes = || sum.terms.iter().map(|term| term.1.abs());
    let common = magnitudes().fold(0, |common, magnitude| gcd(common, magnitude.unsigned_abs())).cast_signed();
    let saving = |factor: i128| {
        let group = || magnitudes().filter(move |magnitude| magnitude % factor == 0);
        let after = scaling(factor) + group().map(|magnitude| scaling(magnitude / factor)).sum::<u64>();
        group().map(scaling).sum::<u64>().saturating_sub(after)
    };
    let factors = magnitudes().chain([common]).filter(|&factor| factor > 1);
    factors.map(|factor| (saving(factor), factor)).max().filter(|best| best.0 > 0).map(|best| best.1)
}

/// Each level divides the coefficients, so the recursion is no deeper than they have bits.
fn factored(exprs: &mut Exprs, mut sum: Sum) -> Expr {
    for _ in 0..sum.terms.len() {
        let Some(factor) = best_factor(&sum) else { break };
        let (group, _) = Sum { constant: 0, ..sum.clone() }.split(factor);
        let sign = if group.terms.iter().all(|term| term.1 < 0) { -1 } else { 1 };
        sum = sum.plus(-factor, &group);
        sum.add_term(factored(exprs, group.times(sign)), sign * factor);
    }
    sum.build(exprs)
}

/// Writes a quotient or remainder in another way, where part of it then joins other terms:
/// `x % c == x - x / c * c`, and `(k * c * a + y) / c == k * a + y / c`.
pub(super) fn expand_term(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let sum = Some(normalizer.sum(expr)).filter(|sum| sum.terms.len() > 1)?;
    for &(atom, coefficient) in &sum.terms {
        let Some(division) = Division::of(normalizer, atom) else { continue };
        let expanded = if division.op == BinaryOp::Mod {
            let quotient = normalizer.divide(&division.dividend, division.divisor);
            division.dividend.plus(-division.divisor, &quotient)
        } else {
            division.reduced(normalizer, |coefficient| coefficient % division.divisor)
        };
        if expanded.is_small() && expanded.terms.iter().any(|term| term.0 != atom && sum.coefficient(term.0) != 0) {
            let mut joined = sum.clone().plus(coefficient, &expanded);
            joined.add_term(atom, -coefficient);
            offer(normalizer, &joined, equals);
        }
    }
    Some(())
}

/// An operator whose variables have few values is a linear sum of them, if it is at every point.
pub(super) fn affine_by_enumeration(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let (exprs, visits) = (&*normalizer.exprs, Cell::new(0));
    let mut variables = exprs.subexpressions_until(&[expr], |_| visits.replace(visits.get() + 1) > MOST_NODES);
    (visits.get() <= MOST_NODES).then_some(())?;
    variables.retain(|&part| matches!(exprs.node(part), Node::Symbol(_)));
    let ranges: Vec<_> = variables.iter().map(|&variable| exprs.range(variable)).collect();
    ranges.iter().all(|range| is_small(range.lo) && is_small(range.hi)).then_some(())?;
    let shape: Vec<i128> = ranges.iter().map(|range| range.hi - range.lo + 1).collect();
    (count_points(&shape) <= MOST_POINTS).then_some(())?;

    let mut evaluator = Evaluator::new(exprs, &variables, &[expr], &Sizes::new()).ok()?;
    let mut at = |offsets: &[i128]| {
        let point: Vec<i128> = ranges.iter().zip(offsets).map(|(range, offset)| range.lo + offset).collect();
        Some(evaluator.eval(&point).ok()?[0]).filter(|&value| is_small(value))
    };
    let origin = at(&vec![0; shape.len()])?;
    let step =
        |axis: usize| (0..shape.len()).map(|other| (other == axis && shape[axis] > 1).into()).collect::<Vec<_>>();
    let slopes: Vec<i128> = (0..shape.len()).map(|axis| Some(at(&step(axis))? - origin)).collect::<Option<_>>()?;
    try_for_each_point(&shape, |offsets| {
        let expected = origin + slopes.iter().zip(offsets).map(|(slope, offset)| slope * offset).sum::<i128>();
        if at(offsets) == Some(expected) { Ok(()) } else { Err(()) }
    })
    .ok()?;
    let mut sum = Sum::constant(origin);
    for ((&variable, slope), range) in variables.iter().zip(slopes).zip(&ranges) {
        sum.add_term(variable, slope);
        sum = Some(sum.offset(-slope * range.lo)).filter(Sum::is_small)?;
    }
    offer(normalizer, &sum, equals)
}
