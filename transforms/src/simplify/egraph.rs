//! Index expressions as a language of `egg`, with the analysis of ranges and divisibility.

use egg::{Analysis, DidMerge, Id, Language};
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Expr, Exprs, Facts, Interval, Node};
use rustc_hash::FxHashMap;

/// Around a cycle a range can shrink by one at a time, so each class may learn only this often.
const MOST_REFINEMENTS: u8 = 8;

pub(super) type EGraph = egg::EGraph<ENode, Bounds>;

/// An operator over classes of equal expressions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ENode {
    Const(i128),
    Variable(Expr),
    Binary(BinaryOp, [Id; 2]),
    Select([Id; 3]),
}

impl ENode {
    /// The top of `expr`, over the ids of its operands.
    pub fn of(exprs: &Exprs, expr: Expr, id: impl Fn(Expr) -> Id) -> Self {
        match exprs.node(expr) {
            Node::Const(value) => Self::Const(value),
            Node::Symbol(_) => Self::Variable(expr),
            Node::Binary(op, a, b) => Self::Binary(op, [a, b].map(id)),
            Node::Select(condition, a, b) => Self::Select([condition, a, b].map(id)),
        }
    }

    /// The node as an expression, over one expression for each operand.
    pub fn build(self, exprs: &mut Exprs, operand: impl Fn(Id) -> Expr) -> Expr {
        match self {
            Self::Const(value) => exprs.constant(value),
            Self::Variable(variable) => variable,
            Self::Binary(op, [a, b]) => exprs.binary(op, operand(a), operand(b)),
            Self::Select([condition, a, b]) => exprs.select(operand(condition), operand(a), operand(b)),
        }
    }
}

impl Language for ENode {
    /// The node with its operands blanked.
    type Discriminant = Self;

    fn discriminant(&self) -> Self {
        self.map_children(|_| Id::from(0))
    }

    fn matches(&self, other: &Self) -> bool {
        self.discriminant() == other.discriminant()
    }

    fn children(&self) -> &[Id] {
        match self {
            Self::Const(_) | Self::Variable(_) => &[],
            Self::Binary(_, operands) => operands,
            Self::Select(operands) => operands,
        }
    }

    fn children_mut(&mut self) -> &mut [Id] {
        match self {
            Self::Const(_) | Self::Variable(_) => &mut [],
            Self::Binary(_, operands) => operands,
            Self::Select(operands) => operands,
        }
    }
}

/// Whether `op` has a result for all values of its operands, given the range of its right one and
/// of its result.
fn is_always_defined(op: BinaryOp, right: Interval, result: Interval) -> bool {
    result != Interval::UNBOUNDED
        && match op {
            BinaryOp::Div | BinaryOp::Mod => !right.contains(0),
            BinaryOp::Shl | BinaryOp::Shr => right.lo >= 0,
            _ => true,
        }
}

/// What is known of a class.
#[derive(Clone, Copy, Debug)]
pub(super) struct Known {
    pub facts: Facts,
    /// Whether it has a value at every point. Facts say nothing of the other points, so only such
    /// classes may be equated.
    pub is_total: bool,
    refinements: u8,
}

/// The analysis: a class has the tightest range and the greatest divisor that its members give.
#[derive(Debug, Default)]
pub(super) struct Bounds {
    pub variables: FxHashMap<Expr, Facts>,
}

/// What follows from both. Only a wrong rule makes them contradict, and then the first stands.
fn both(a: Facts, b: Facts) -> Facts {
    let range = Interval::new(a.range.lo.max(b.range.lo), a.range.hi.min(b.range.hi));
    if range.lo > range.hi {
        return a;
    }
    let multiple = a.divisor.checked_div(gcd(a.divisor, b.divisor)).and_then(|part| part.checked_mul(b.divisor));
    Facts::new(range, multiple.unwrap_or(a.divisor), a.stage.min(b.stage))
}

impl Analysis<ENode> for Bounds {
    type Data = Known;

    fn make(graph: &mut EGraph, node: &ENode, _: Id) -> Known {
        let of = |id: Id| graph[id].data.facts;
        let (facts, is_defined) = match *node {
            ENode::Const(value) => (Facts::constant(value), true),
            ENode::Variable(variable) => (graph.analysis.variables[&variable], true),
            ENode::Binary(op, [a, b]) => {
                let folded = of(a).range.single().zip(of(b).range.single()).and_then(|(a, b)| op.apply(a, b));
                let facts = folded.map_or_else(|| Facts::binary(op, of(a), of(b)), Facts::constant);
                (facts, is_always_defined(op, of(b).range, facts.range))
            }
            ENode::Select([condition, a, b]) => (Facts::select(of(condition), of(a), of(b)), true),
        };
        Known { facts, is_total: is_defined && node.all(|id| graph[id].data.is_total), refinements: 0 }
    }

    fn merge(&mut self, known: &mut Known, other: Known) -> DidMerge {
        let (facts, is_total) = (both(known.facts, other.facts), known.is_total || other.is_total);
        let learns = (facts, is_total) != (known.facts, known.is_total) && known.refinements < MOST_REFINEMENTS;
        if learns {
            *known = Known { facts, is_total, refinements: known.refinements + 1 };
        }
        DidMerge(learns, (known.facts, known.is_total) != (other.facts, other.is_total))
    }

    fn modify(graph: &mut EGraph, id: Id) {
        let known = graph[id].data;
        if let Some(value) = known.facts.range.single().filter(|_| known.is_total) {
            let constant = graph.add(ENode::Const(value));
            graph.union(id, constant);
        }
    }
}
