//! Rules for comparisons, `select`, `min` and `max`.

use super::offer;
use crate::simplify::Normalizer;
use crate::simplify::sum::Sum;
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Expr, Node};

fn difference(normalizer: &mut Normalizer<'_>, a: Expr, b: Expr) -> Sum {
    normalizer.sum(a).plus(-1, &normalizer.sum(b))
}

fn content(sum: &Sum) -> u128 {
    sum.terms.iter().fold(0, |common, term| gcd(common, term.1.unsigned_abs()))
}

/// Whether `a < b` follows from ranges, after one term is replaced by a bound such as `x % n <= n - 1`.
pub(super) fn is_below(normalizer: &mut Normalizer<'_>, a: &Sum, b: &Sum) -> bool {
    let excess = a.clone().plus(-1, b);
    let is_bounded = |&(atom, coefficient): &(Expr, i128)| {
        let bounds = match normalizer.exprs.node(atom) {
            Node::Binary(BinaryOp::Mod, _, n) if coefficient > 0 && normalizer.exprs.range(n).lo > 0 => vec![(n, -1)],
            Node::Binary(BinaryOp::Min, x, y) if coefficient > 0 => vec![(x, 0), (y, 0)],
            Node::Binary(BinaryOp::Max, x, y) if coefficient < 0 => vec![(x, 0), (y, 0)],
            _ => Vec::new(),
        };
        bounds.into_iter().any(|(bound, offset)| {
            let mut most = excess.clone().plus(coefficient, &normalizer.sum(bound).offset(offset));
            most.add_term(atom, -coefficient);
            most.range(normalizer.exprs).hi < 0
        })
    };
    excess.is_small() && excess.terms.iter().any(is_bounded) || excess.range(normalizer.exprs).hi < 0
}

/// A comparison, `min` or `max` whose operands are always in one order.
pub(super) fn decide_by_difference(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    use BinaryOp::*;
    let Node::Binary(op @ (Lt | Le | Min | Max), a, b) = normalizer.exprs.node(expr) else { return None };
    let (left, right) = (normalizer.sum(a), normalizer.sum(b));
    let is_first = is_below(normalizer, &left, &right.clone().offset((op != Lt).into()));
    (is_first || is_below(normalizer, &right, &left.offset((op != Le).into()))).then_some(())?;
    equals.push(match (op, is_first) {
        (Min, true) | (Max, false) => a,
        (Min, false) | (Max, true) => b,
        _ => normalizer.exprs.constant(is_first.into()),
    });
    Some(())
}

/// Cancels what the sides of `==` or `!=` share, and divides them by their common factor.
pub(super) fn reduce_equation(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Node::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), a, b) = normalizer.exprs.node(expr) else { return None };
    let sum = Some(difference(normalizer, a, b)).filter(Sum::is_small)?;
    let (sum, rest) = sum.split(content(&sum).max(1).cast_signed());
    if rest.constant != 0 {
        return offer(normalizer, &Sum::constant((op == BinaryOp::Ne).into()), equals);
    }
    let sum = if sum.terms.iter().any(|term| term.1 > 0) { sum } else { sum.times(-1) };
    let left = Sum { terms: sum.terms.iter().copied().filter(|term| term.1 > 0).collect(), constant: 0 };
    let right = left.clone().plus(-1, &sum);
    let [left, right] = [left, right].map(|side| side.build(normalizer.exprs));
    equals.push(normalizer.exprs.binary(op, left, right));
    Some(())
}

/// `select(a < b, a, b) == min(a, b)` and `select(a == b, a, b) == b`, however the condition is arranged.
pub(super) fn select_as_extreme(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    use BinaryOp::*;
    let Node::Select(condition, a, b) = normalizer.exprs.node(expr) else { return None };
    let Node::Binary(op @ (Lt | Le | Eq | Ne), left, right) = normalizer.exprs.node(condition) else { return None };
    let (tested, gap) = (difference(normalizer, left, right), difference(normalizer, a, b));
    // Where the arms are equal, either may be taken.
    let slack = match op {
        Lt => 1,
        Le => -1,
        _ => 0,
    };
    let follows = |sign: i128| [0, slack].iter().any(|&by| tested.clone().offset(by) == gap.times(sign));
    let (_, extreme) = [(1, Min), (-1, Max)].into_iter().find(|&(sign, _)| follows(sign))?;
    equals.push(match op {
        Eq => b,
        Ne => a,
        _ => normalizer.exprs.binary(extreme, a, b),
    });
    Some(())
}

/// `min(x + g * a, x + g * b) == x + g * min(a, b)` for a positive `g`, and likewise `max` and `select`.
pub(super) fn pull_out_of_arms(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let node = normalizer.exprs.node(expr);
    let (Node::Select(_, a, b) | Node::Binary(BinaryOp::Min | BinaryOp::Max, a, b)) = node else { return None };
    let (a, b) = (normalizer.sum(a), normalizer.sum(b));
    let mut shared = Sum {
        terms: a.terms.iter().copied().filter(|term| b.coefficient(term.0) == term.1).collect(),
        constant: if a.constant == b.constant { a.constant } else { 0 },
    };
    let arms = [a, b].map(|arm| arm.plus(-1, &shared));
    let factor = arms.iter().fold(0, |common, arm| gcd(gcd(common, content(arm)), arm.constant.unsigned_abs()));
    let factor = if arms.iter().all(|arm| arm.terms.is_empty()) { 1 } else { factor.cast_signed() };
    (factor > 1 || shared != Sum::default()).then_some(())?;
    let [a, b] = arms.map(|arm| arm.split(factor).0.build(normalizer.exprs));
    let choice = match node {
        Node::Select(condition, ..) => normalizer.exprs.select(condition, a, b),
        Node::Binary(op, ..) => normalizer.exprs.binary(op, a, b),
        Node::Const(_) | Node::Symbol(_) => return None,
    };
    shared.add_term(choice, factor);
    offer(normalizer, &shared, equals)
}

/// `select(c, a, k) op n == select(c, a op n, k op n)`, where `k` and `n` are constants.
pub(super) fn push_into_arms(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let exprs = &mut *normalizer.exprs;
    let Node::Binary(op, choice, constant) = exprs.node(expr) else { return None };
    let Node::Select(condition, a, b) = exprs.node(choice) else { return None };
    exprs.value(constant).and(exprs.value(a).or(exprs.value(b)))?;
    let [a, b] = [a, b].map(|arm| exprs.binary(op, arm, constant));
    equals.push(exprs.select(condition, a, b));
    Some(())
}
