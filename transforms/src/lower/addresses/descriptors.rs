//! Loads through buffer descriptors. What the lanes share of an address goes into the descriptor, where scalar instructions advance it:
//!
//! ```text
//! (256 * tile + lane / 8) * K + 64 * k + lane % 8    =>    shared: 256 * tile * K + 64 * k    own: lane / 8 * K + lane % 8
//! ```
//!
//! The shared part has 64 bits, so a buffer may have any size. Only a lane's own part must be small.

use super::{Input, LoweredKernel, Transfer};
use crate::Machine;
use crate::simplify::Normalizer;
use ordinate_ir::{AccessMode, Axis, BinaryOp, Buffer, BufferRole, Expr, Exprs, Interval, Node, Op, OpKind, Stage};
use rustc_hash::{FxHashMap, FxHashSet};

/// The bound on a lane's own part, and on a constant offset. Their sum is below [`Transfer::DESCRIPTOR_BYTES`].
const MOST_OFFSET: i128 = (Transfer::DESCRIPTOR_BYTES / 2 - 16) as i128;

/// `min(k + 2, 127)`, as a pipelined loop has it, is `min(k, 125)` and 2. LLVM would find that too, and add the 2 in every iteration.
fn without_distance(exprs: &mut Exprs, expr: Expr) -> Option<[Expr; 2]> {
    let Node::Binary(BinaryOp::Min, sum, last) = exprs.node(expr) else { return None };
    let Node::Binary(BinaryOp::Add, index, distance) = exprs.node(sum) else { return None };
    let last = exprs.value(last)?.checked_sub(exprs.value(distance)?)?;
    Some([exprs.binary(BinaryOp::Min, index, last), distance])
}

/// Two terms whose sum is `address`. The first does not depend on `lanes`, and the second on as little else as can be.
fn split(exprs: &mut Exprs, address: Expr, lanes: &FxHashSet<Expr>) -> [Expr; 2] {
    let (zero, mut parts) = (exprs.constant(0), FxHashMap::<Expr, [Expr; 2]>::default());
    let mut varies = lanes.clone();
    for expr in exprs.subexpressions(&[address]) {
        if exprs.node(expr).operands().any(|operand| varies.contains(&operand)) {
            varies.insert(expr);
        }
        let is_fixed = |exprs: &Exprs, part: Expr| exprs.facts(part).stage < Stage::Execution;
        let own = match exprs.node(expr) {
            _ if !is_fixed(exprs, expr)
                && !varies.contains(&expr)
                && let Some(both) = without_distance(exprs, expr) =>
            {
                varies.insert(expr);
                both
            }
            _ if is_fixed(exprs, expr) => [zero, expr],
            _ if !varies.contains(&expr) => [expr, zero],
            Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                [0, 1].map(|side| exprs.binary(op, parts[&a][side], parts[&b][side]))
            }
            Node::Binary(BinaryOp::Mul, a, b) if is_fixed(exprs, a) || is_fixed(exprs, b) => {
                let (sum, factor) = if is_fixed(exprs, b) { (a, b) } else { (b, a) };
                parts[&sum].map(|part| exprs.binary(BinaryOp::Mul, part, factor))
            }
            _ => [zero, expr],
        };
        parts.insert(expr, own);
    }
    parts[&address]
}

impl LoweredKernel<'_> {
    /// Gives descriptors to a product's loads of `invariant` buffers. Other kernels have no loop that a guard's branch would cut up.
    pub(super) fn use_descriptors(&mut self, invariant: &FxHashSet<Buffer>, normalizer: &mut Normalizer<'_>) {
        if !self.kernel.body.all_ops().any(|op| matches!(op.kind, OpKind::Mma(_))) {
            return;
        }
        let is_of_lane = |input: Input| matches!(input, Input::Workitem(_) | Input::Data(..) | Input::DataInRange(..));
        let lanes = self.inputs().filter(|own| is_of_lane(own.0)).map(|own| own.1).collect();
        for key in self.kernel.body.all_ops().flat_map(|op| self.view_keys(op)).collect::<Vec<_>>() {
            if !invariant.contains(&key.0.buffer) || self.program.buffer(key.0.buffer).role == BufferRole::Lds {
                continue;
            }
            for transfer in self.transfers.get_mut(&key).into_iter().flatten().filter(|own| own.shared.is_none()) {
                let [shared, own] =
                    split(normalizer.exprs, transfer.base, &lanes).map(|part| normalizer.normalize(part));
                let (range, offset) = (normalizer.exprs.range(own), i128::from(transfer.offset));
                if range.hi.saturating_sub(range.lo) > MOST_OFFSET {
                    continue;
                }
                let least = if range.lo < 0 || range.hi > MOST_OFFSET { range.lo } else { 0 };
                let kept = if (0..=MOST_OFFSET).contains(&offset) { offset } else { 0 };
                let terms = normalizer.exprs.terms();
                transfer.shared = Some((terms.of(shared) + (least + offset - kept)).expr());
                (transfer.base, transfer.offset) = ((terms.of(own) - least).expr(), kept as i64);
            }
        }
    }

    /// A wave loads straight to LDS through a descriptor, and names only the place of its first lane's vector.
    pub(super) fn find_direct_copies(&mut self, machine: &Machine, normalizer: &mut Normalizer<'_>) {
        let (Some(id), size) = (self.variable_of(Input::Workitem(Axis::X)), machine.wave_size) else { return };
        let (kernel, waves) = (self.kernel, self.kernel.block[0] / size);
        if kernel.workitems() != (waves * size) as usize {
            return;
        }
        let [wave, lane] = [("wave id", waves), ("lane id", size)]
            .map(|(name, count)| normalizer.exprs.variable(name, Interval::new(0, i128::from(count) - 1)));
        for op in kernel.body.all_ops() {
            let OpKind::AsyncCopy(views) = &op.kind else { continue };
            let ([from, to], bytes) = (
                views.each_ref().map(|view| self.transfers(op, view)),
                self.program.buffer(views[1].buffer).scalar.bytes(),
            );
            let is_direct = |(from, to): (&Transfer, &Transfer)| {
                let first = normalizer.exprs.terms().of(wave) * size;
                let [first, own] = [first.expr(), (first + lane).expr()]
                    .map(|at| normalizer.exprs.substitute(&[to.base], &[(id, at)])[0]);
                let terms = normalizer.exprs.terms();
                let gap = (terms.of(own) - first - terms.of(lane) * machine.vector_bytes).expr();
                let gap = normalizer.normalize(gap);
                from.shared.is_some()
                    && from.elements == to.elements
                    && to.elements.len() * bytes == machine.vector_bytes as usize
                    && [gap, to.guard].map(|expr| normalizer.exprs.value(expr)) == [Some(0), Some(1)]
            };
            if from.len() == to.len() && self.fields(op, &views[0]).is_none() && from.iter().zip(to).all(is_direct) {
                self.direct_copies.push(op);
            }
        }
    }

    /// Whether an asynchronous copy is made of loads straight to LDS.
    pub fn is_direct(&self, op: &Op) -> bool {
        self.direct_copies.iter().any(|&own| std::ptr::eq(own, op))
    }

    /// How many of those loads any one copy has at least, if there are any.
    pub fn least_direct_loads(&self) -> Option<u32> {
        let loads = |op: &Op| match &op.kind {
            OpKind::AsyncCopy(views) => {
                Some(if self.is_direct(op) { self.transfers(op, &views[1]).len() as u32 } else { 0 })
            }
            other => other.view().filter(|view| view.mode == AccessMode::Async).map(|_| 0),
        };
        self.kernel.body.all_ops().filter_map(loads).min().filter(|_| !self.direct_copies.is_empty())
    }
}
