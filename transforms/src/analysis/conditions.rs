//! The conditions of masks as index expressions, and what can be said of those for a whole tile.
//!
//! `le %key, (add %query, %length)` is `key <= query + length`. The first two are coordinates. The last is *given*: it is any integer that is
//! the same all over a tile, and becomes the index of a Data dimension. One that is too large for that dimension leaves every path from it
//! invalid, so no arithmetic on it needs to be shown not to wrap.

use super::{Addresses, Definitions};
use crate::simplify::Normalizer;
use ordinate_ir::internal::{formula, range_of};
use ordinate_ir::{
    Arithmetic, BinaryOp, Dim, Domains, Expr, Exprs, Interval, Kernel, MapError, Node, Op, OpKind, Program, Scalar,
    Value,
};
use rustc_hash::FxHashMap;

/// A given value is followed from minus this up to this.
pub(crate) const MOST_GIVEN: i128 = 1 << 28;

/// Conditions of a map, in a pool of their own.
pub(crate) struct Conditions {
    pub exprs: Exprs,
    /// Each given value, and the variable that is greater by [`MOST_GIVEN`].
    pub given: Vec<(Value, Expr)>,
    formulas: FxHashMap<Value, Expr>,
}

/// The values that must all hold for `condition` to.
pub(crate) fn conjuncts(definitions: &Definitions<'_>, condition: Value) -> Vec<Value> {
    let is_and = |op: &Op| matches!(op.kind, OpKind::Arithmetic(Arithmetic::And));
    definitions.upstream([condition], is_and).into_iter().filter(|op| !is_and(op)).map(|op| op.results[0]).collect()
}

/// The same for an expression.
pub(crate) fn tests_of(exprs: &Exprs, condition: Expr) -> Vec<Expr> {
    let (mut pending, mut tests) = (vec![condition], Vec::new());
    let is_test = |part: Expr| exprs.range(part).lo >= 0 && exprs.range(part).hi <= 1;
    while let Some(test) = pending.pop() {
        match exprs.node(test) {
            Node::Binary(BinaryOp::And, a, b) if is_test(a) && is_test(b) => pending.extend([a, b]),
            _ => tests.push(test),
        }
    }
    tests
}

impl Conditions {
    /// Follows `roots` back to coordinates, and to values that vary along none of `tiled`.
    pub fn new(
        program: &Program,
        (body, domains): (&Kernel, &Domains),
        roots: &[Value],
        tiled: &[Dim],
    ) -> Result<Self, MapError> {
        let (mut addresses, mut given, mut formulas) = (Addresses::new(program), Vec::new(), FxHashMap::default());
        for op in Definitions::new(&body.body).upstream(roots.iter().copied(), |op| op.kind.is_elementwise()) {
            let (value, scalar) = (op.results[0], body.type_of(op.results[0]).scalar);
            if !scalar.is_integer() && scalar != Scalar::Bool {
                continue;
            }
            let own = match &op.kind {
                OpKind::Coordinate(_, path) | OpKind::Valid(path) if op.operands.is_empty() => {
                    let (ends, valid) = addresses.follow(&[&program.route_of(path)?])?;
                    Some(if scalar == Scalar::Bool { valid } else { addresses.exprs.select(valid, ends[0], 0) })
                }
                kind => {
                    let operands: Option<Vec<Expr>> =
                        op.operands.iter().map(|own| formulas.get(own).copied()).collect();
                    operands.and_then(|operands| formula(&mut addresses.exprs, kind, scalar, &operands))
                }
            };
            let (exprs, room) = (&mut addresses.exprs, range_of(scalar));
            let own = own.filter(|&own| room.contains(exprs.range(own).lo) && room.contains(exprs.range(own).hi));
            let is_given =
                scalar.is_integer() && scalar.bits() <= 64 && domains[value].iter().all(|dim| !tiled.contains(dim));
            let own = own.or_else(|| {
                let variable =
                    is_given.then(|| exprs.variable(&format!("given {value:?}"), Interval::new(0, 2 * MOST_GIVEN)))?;
                given.push((value, variable));
                Some(
                    (exprs.terms().of(variable) - MOST_GIVEN)
                        .max(room.lo.max(-MOST_GIVEN))
                        .min(room.hi.min(MOST_GIVEN))
                        .expr(),
                )
            });
            formulas.extend(own.map(|own| (value, own)));
        }
        Ok(Self { exprs: addresses.exprs, given, formulas })
    }

    pub fn of(&self, value: Value) -> Option<Expr> {
        self.formulas.get(&value).copied()
    }

    /// Bounds on `expr`, while each of some variables stays between two expressions.
    pub fn bounds(&mut self, expr: Expr, variables: &[(Expr, [Expr; 2])]) -> [Expr; 2] {
        let (exprs, mut known) = (&mut self.exprs, FxHashMap::from_iter(variables.iter().copied()));
        for part in exprs.subexpressions(&[expr]) {
            let (node, range) = (exprs.node(part), exprs.range(part));
            if !node.operands().any(|own| known.contains_key(&own)) {
                continue;
            }
            let terms = exprs.terms();
            let ends = |own: Expr| known.get(&own).copied().unwrap_or([own; 2]).map(|end| terms.of(end));
            let widest = [range.lo, range.hi].map(|end| terms.of(end));
            let own = match node {
                Node::Binary(op, a, b) => {
                    let ([a_low, a_high], [b_low, b_high], is_fixed) = (ends(a), ends(b), !known.contains_key(&b));
                    let [a_least, b_least] = [a, b].map(|own| terms.of(own).facts().range.lo);
                    let are_truths =
                        [a, b].iter().all(|&own| terms.of(own).facts().range.hi <= 1) && a_least.min(b_least) >= 0;
                    let rising = || [a_low.binary(op, b_low), a_high.binary(op, b_high)];
                    match op {
                        BinaryOp::Add | BinaryOp::Min | BinaryOp::Max => rising(),
                        BinaryOp::And | BinaryOp::Or if are_truths => rising(),
                        BinaryOp::Mul | BinaryOp::Div | BinaryOp::Shl | BinaryOp::Shr
                            if is_fixed && b_least >= i128::from(op == BinaryOp::Div) =>
                        {
                            rising()
                        }
                        BinaryOp::Mul if !known.contains_key(&a) && a_least >= 0 => rising(),
                        BinaryOp::Mul if is_fixed && b_low.facts().range.hi <= 0 => [a_high * b_low, a_low * b_low],
                        BinaryOp::Sub => [a_low - b_high, a_high - b_low],
                        BinaryOp::Lt | BinaryOp::Le => [a_high.binary(op, b_low), a_low.binary(op, b_high)],
                        BinaryOp::Mod if is_fixed && b_least > 0 => {
                            let is_within = (a_low / b_low).equals(a_high / b_low);
                            [is_within.select(a_low % b_low, 0), is_within.select(a_high % b_low, b_low - 1)]
                        }
                        _ => widest,
                    }
                }
                Node::Select(condition, a, b) if !known.contains_key(&condition) => {
                    [0, 1].map(|end| terms.of(condition).select(ends(a)[end], ends(b)[end]))
                }
                _ => widest,
            };
            let own = own.map(|end| end.expr());
            known.insert(part, own);
        }
        known.get(&expr).copied().unwrap_or([expr; 2]).map(|end| Normalizer::new(exprs).normalize(end))
    }

    /// Inequalities that `condition` needs, each as an expression that must be negative.
    fn excesses(&mut self, condition: Expr) -> Vec<Expr> {
        let mut found = Vec::new();
        for test in tests_of(&self.exprs, condition) {
            let Node::Binary(op @ (BinaryOp::Lt | BinaryOp::Le), a, b) = self.exprs.node(test) else { continue };
            // A distance, as in `abs(i - j) < w`, is the greater of two.
            let parts = if let Node::Binary(BinaryOp::Max, x, y) = self.exprs.node(a) { vec![x, y] } else { vec![a] };
            let terms = self.exprs.terms();
            found.extend(parts.into_iter().map(|part| (terms.of(part) - b - i32::from(op == BinaryOp::Le)).expr()));
        }
        found
    }

    /// The least `index` at which `condition` may hold, and one from which on it does not, as far as it limits those.
    pub fn limits(&mut self, condition: Expr, index: Expr, others: &[(Expr, [Expr; 2])]) -> [Vec<Expr>; 2] {
        let [mut firsts, mut ends] = [Vec::new(), Vec::new()];
        for excess in self.excesses(condition) {
            let mut sum = Normalizer::new(&mut self.exprs).sum(excess);
            let slope = sum.coefficient(index);
            sum.add_term(index, -slope);
            let rest = sum.build(&mut self.exprs);
            if slope == 0 || self.exprs.symbols_in(&[rest]).contains(&index) {
                continue;
            }
            let [least, _] = self.bounds(rest, others);
            let least = self.exprs.terms().of(least);
            if slope > 0 {
                ends.push((least.sibling(0) - least).div_ceil(slope).expr());
            } else {
                firsts.push((least / -slope + 1).expr());
            }
        }
        [firsts, ends]
    }
}

/// The `select` that gives `index`, if that is otherwise a negative constant.
fn mask_of<'k>(definitions: &Definitions<'k>, index: Value) -> Option<&'k Op> {
    let is_negative = |op: &Op| matches!(op.kind, OpKind::Constant(scalar, bits) if scalar.is_signed() && scalar.sign_extend(bits) < 0);
    definitions
        .of(index)
        .filter(|op| matches!(op.kind, OpKind::Select) && definitions.of(op.operands[2]).is_some_and(is_negative))
}

/// If a map's one store is a scatter only in order to mask its points: the starts of its path where the mask holds.
pub(crate) fn unmasked_starts(program: &Program, body: &Kernel) -> Option<Vec<Dim>> {
    let &[store] = &Vec::from_iter(body.body.ops.iter().filter(|op| op.results.is_empty()))[..] else { return None };
    let (definitions, view) =
        (Definitions::new(&body.body), store.kind.view().filter(|view| view.mode.atomic().is_none())?);
    let (&[index], &[data]) = (store.indices(), &program.data_dims(&view.path.from)[..]) else { return None };
    let OpKind::Coordinate(scalar, path) = &definitions.of(mask_of(&definitions, index)?.operands[1])?.kind else {
        return None;
    };
    let (own, size) = (path.to, program[path.to].size);
    let starts = Vec::from_iter(view.path.from.iter().map(|&dim| if dim == data { own } else { dim }));
    let is_own_place = path.from == [own]
        && !view.path.from.contains(&own)
        && program.exprs().same_size(size, program[data].size)
        && range_of(*scalar).contains(program.exprs().range(size).hi - 1)
        && Domains::new(program, body).of_op(program, store).iter().all(|dim| starts.contains(dim));
    is_own_place.then_some(starts)
}

/// The conditions without which a map of products stores nothing, since an index of each of its scatters is then negative.
pub(crate) fn store_conditions(body: &Kernel) -> Vec<Value> {
    let definitions = Definitions::new(&body.body);
    let conditions = |store: &Op| {
        let masks = store.indices().iter().filter_map(|&index| mask_of(&definitions, index));
        Vec::from_iter(masks.flat_map(|op| conjuncts(&definitions, op.operands[0])))
    };
    let stores = body.body.ops.iter().filter(|op| op.results.is_empty() && super::contractions(body).next().is_some());
    stores
        .map(conditions)
        .reduce(|all, own| all.into_iter().filter(|value| own.contains(value)).collect())
        .unwrap_or_default()
}
