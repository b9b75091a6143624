//! Rules for bitwise operators.

use crate::simplify::Normalizer;
use crate::simplify::cost::is_power_of_two;
use crate::simplify::sum::is_small;
use ordinate_ir::{BinaryOp, Expr, Exprs, Node};

/// The most operands of a chain that are looked at together.
const MOST_OPERANDS: usize = 16;

/// The bits that may be set in `expr`.
fn possible_bits(exprs: &Exprs, expr: Expr) -> i128 {
    let facts = exprs.facts(expr);
    let below_top = match facts.range {
        range if range.lo < 0 => -1,
        range => i128::MAX >> (range.hi.leading_zeros() - 1),
    };
    exprs.value(expr).unwrap_or(below_top & (-1 << facts.divisor.trailing_zeros().min(126)))
}

/// In a chain of one of `^ & | min max`, joins the constants and drops operands that repeat or
/// that another absorbs, as `a` does in `a & (a | b)`.
pub(super) fn flatten_chain(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    use BinaryOp::*;
    let exprs = &mut *normalizer.exprs;
    let Node::Binary(op @ (Xor | And | Or | Min | Max), ..) = exprs.node(expr) else { return None };
    let (mut pending, mut operands, mut constant) = (vec![expr], Vec::new(), None);
    let mut count = 1;
    while let Some(part) = pending.pop() {
        match (exprs.node(part), operands.iter().position(|&known| known == part)) {
            (Node::Binary(found, a, b), _) if found == op && count < MOST_OPERANDS => {
                pending.extend([a, b]);
                count += 1;
            }
            (Node::Const(value), _) => constant = constant.map_or(Some(value), |known| op.apply(known, value)),
            (_, Some(index)) if op == Xor => drop(operands.remove(index)),
            (_, Some(_)) => {}
            (_, None) => operands.push(part),
        }
    }
    operands.sort_unstable();
    operands.extend(constant.map(|value| exprs.constant(value)));
    let is_absorbed = |part: Expr| match (op, exprs.node(part)) {
        (And, Node::Binary(Or, a, b))
        | (Or, Node::Binary(And, a, b))
        | (Min, Node::Binary(Max, a, b))
        | (Max, Node::Binary(Min, a, b)) => operands.contains(&a) || operands.contains(&b),
        _ => false,
    };
    let kept: Vec<Expr> = operands.iter().copied().filter(|&part| !is_absorbed(part)).collect();
    // Sorting a pair lets `a ^ b` meet `b ^ a`. Longer chains are not reordered for nothing.
    (count == 2 || kept.len() < count).then_some(())?;
    let chain = kept.into_iter().reduce(|chain, part| exprs.binary(op, chain, part));
    equals.push(chain.unwrap_or_else(|| exprs.constant(0)));
    Some(())
}

/// A mask loses the bits that its operand cannot have, and vanishes if it has all the others.
pub(super) fn trim_mask(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let exprs = &mut *normalizer.exprs;
    let Node::Binary(BinaryOp::And, x, mask) = exprs.node(expr) else { return None };
    let possible = possible_bits(exprs, x);
    equals.push(match possible_bits(exprs, mask) & possible {
        0 => exprs.constant(0),
        _ if exprs.value(mask)? & possible == possible => x,
        trimmed => exprs.binary(BinaryOp::And, x, trimmed),
    });
    Some(())
}

/// A mask of one run of bits as a digit, and `|` or `^` without common bits as a sum.
fn as_arithmetic(exprs: &mut Exprs, expr: Expr) -> Option<Expr> {
    match exprs.node(expr) {
        Node::Binary(BinaryOp::Or | BinaryOp::Xor, a, b) if possible_bits(exprs, a) & possible_bits(exprs, b) == 0 => {
            Some(exprs.binary(BinaryOp::Add, a, b))
        }
        Node::Binary(BinaryOp::And, x, mask) => {
            let mask = exprs.value(mask).filter(|&mask| mask != 0 && is_small(mask))?;
            let step = 1i128 << mask.trailing_zeros();
            let digits = exprs.terms().of(x) / step;
            match mask / step + 1 {
                0 => Some((digits * step).expr()),
                modulus => is_power_of_two(modulus).then(|| (digits % modulus * step).expr()),
            }
        }
        _ => None,
    }
}

/// Shows the normal form the digits that bitwise operators in the operands stand for.
pub(super) fn bits_as_arithmetic(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let mut has_changed = false;
    let mut expand = |normalizer: &mut Normalizer<'_>, expr: Expr| {
        let mut sum = normalizer.sum(expr);
        for (atom, coefficient) in sum.terms.clone() {
            if let Some(arithmetic) = as_arithmetic(normalizer.exprs, atom) {
                sum.add_term(atom, -coefficient);
                sum.add_term(arithmetic, coefficient);
                has_changed = true;
            }
        }
        if has_changed { sum.build(normalizer.exprs) } else { expr }
    };
    let expanded = match normalizer.exprs.node(expr) {
        Node::Binary(op @ (BinaryOp::Div | BinaryOp::Mod | BinaryOp::Shr | BinaryOp::Lt), a, b) => {
            let a = expand(normalizer, a);
            normalizer.exprs.binary(op, a, b)
        }
        _ => expand(normalizer, expr),
    };
    has_changed.then(|| equals.push(normalizer.normalize(expanded)))
}

/// `x / 4 * 4 == x & -4`, and `x / 4 % 8 * 4 == x & 28`.
pub(super) fn digit_as_mask(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let exprs = &mut *normalizer.exprs;
    let by_power = |op: BinaryOp, expr: Expr| {
        let Node::Binary(found, x, constant) = exprs.node(expr) else { return None };
        Some((x, exprs.value(constant).filter(|&value| found == op && is_power_of_two(value) && is_small(value))?))
    };
    let (digit, scale) = by_power(BinaryOp::Mul, expr)?;
    let (quotient, modulus) = by_power(BinaryOp::Mod, digit).unwrap_or((digit, 0));
    let (x, step) = by_power(BinaryOp::Div, quotient).filter(|&(_, step)| step <= scale)?;
    equals.push(((exprs.terms().of(x) & ((modulus - 1) * step)) * (scale / step)).expr());
    Some(())
}
