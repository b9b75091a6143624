//! What an expression costs on a GPU.

use ordinate_ir::{BinaryOp, Expr, Exprs, Facts, Interval, Node, Stage};

/// The cost of one simple 32-bit instruction. Smaller amounts only break ties.
const INSTRUCTION: u64 = 1 << 10;

pub(crate) fn is_power_of_two(value: i128) -> bool {
    value > 0 && value.count_ones() == 1
}

/// The instructions that a multiplication by `factor` takes.
pub(super) fn scaling(factor: i128) -> u64 {
    match factor {
        1 => 0,
        _ if is_power_of_two(factor) => 1,
        _ => 2,
    }
}

/// The 32-bit registers that a value in `range` takes.
fn words(range: Interval) -> u64 {
    let fits = |bits: u32| match range.lo {
        0.. => range.hi < 1 << bits,
        _ => range.lo >= -(1 << (bits - 1)) && range.hi < 1 << (bits - 1),
    };
    [(32, 1), (64, 2)].into_iter().find(|&(bits, _)| fits(bits)).map_or(4, |(_, words)| words)
}

/// The host computes what is known at launch, so there the count only breaks ties.
fn at_stage(instructions: u64, stage: Stage) -> u64 {
    if stage == Stage::Execution { instructions * INSTRUCTION } else { instructions }
}

/// The cost of the operator of `a op b`, whose value lies in `range`.
pub(super) fn binary_cost(op: BinaryOp, a: Facts, b: Facts, range: Interval) -> u64 {
    let (instructions, range) = match (op, b.range.single()) {
        (BinaryOp::Mul, factor) => (factor.or(a.range.single()).map_or(2, scaling).max(1), range),
        (BinaryOp::Div | BinaryOp::Mod, divisor) => {
            let instructions = match divisor {
                Some(divisor) if is_power_of_two(divisor) => 1,
                Some(1..) => 5,
                _ if b.stage < Stage::Execution => 8,
                _ => 20,
            };
            (instructions, a.range)
        }
        _ if op.is_comparison() || op == BinaryOp::Shr => (1, a.range.hull(b.range)),
        _ => (1, range),
    };
    let is_signed_division = instructions > 2 && range.lo < 0;
    at_stage(instructions * words(range), a.stage.max(b.stage)) + u64::from(is_signed_division)
}

/// The cost of a select whose value has these facts.
pub(super) fn select_cost(value: Facts) -> u64 {
    at_stage(words(value.range), value.stage)
}

/// The cost of computing all of `roots`, with each shared subexpression counted once.
pub(super) fn total_cost(exprs: &Exprs, roots: &[Expr]) -> u64 {
    let own = |part: Expr| match exprs.node(part) {
        Node::Const(_) | Node::Symbol(_) => 0,
        Node::Binary(op, a, b) => binary_cost(op, exprs.facts(a), exprs.facts(b), exprs.range(part)),
        Node::Select(..) => select_cost(exprs.facts(part)),
    };
    exprs.subexpressions(roots).into_iter().map(own).sum()
}

/// About how many GPU instructions a workitem needs for `expr`: the measure that the simplifier
/// lowers. A shared subexpression counts once.
pub fn instruction_cost(exprs: &Exprs, expr: Expr) -> u64 {
    total_cost(exprs, &[expr]) / INSTRUCTION
}
