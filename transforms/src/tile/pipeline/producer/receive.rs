//! The loop of those who receive a producer's tiles.

use super::repeat::Fill;
use crate::tile::pipeline::expand::Renamed;
use crate::tile::pipeline::only_accumulates;
use crate::tile::pipeline::panels::{finish_all, panel_operands, reads_lds, start};
use ordinate_ir::{Block, KernelBuilder, Loop, Op, OpKind, Value, View};
use rustc_hash::{FxHashMap, FxHashSet};

/// The rings of one loop.
#[derive(Default)]
pub(super) struct Staged {
    pub fills: Vec<Fill>,
    /// What stands for each exchange's result.
    pub views: FxHashMap<Value, View>,
}

impl Staged {
    /// The fill at `place`, which may be the next.
    pub fn fill(&mut self, builder: &mut KernelBuilder<'_>, place: usize, stages: u32) -> &mut Fill {
        if place == self.fills.len() {
            self.fills.push(Fill::new(builder.program_mut(), stages, false));
        }
        &mut self.fills[place]
    }

    /// Appends what stands for the loop `op`, and returns its results.
    pub fn receive(&self, builder: &mut KernelBuilder<'_>, op: &Op, (head, body): (&Loop, &Block)) -> Vec<Value> {
        let (views, products) = (&self.views, panel_operands(body));
        let is_exchange = |op: &Op| op.results.first().is_some_and(|own| views.contains_key(own));
        let is_panels = |op: &Op| is_exchange(op) && views[&op.results[0]].mode.names_panels();
        let reads = |op: &Op, fill: &Fill| match reads_lds(op) {
            Some(_) => op.operands.iter().any(|own| fill.serves.contains(own) && views[own].mode.names_panels()),
            None => is_exchange(op) && !is_panels(op) && fill.serves.contains(&op.results[0]),
        };
        let (before, each): (Vec<&Fill>, Vec<&Fill>) = self.fills.iter().partition(|fill| fill.is_before);
        let users = |fill: &Fill| Vec::from_iter(body.ops.iter().filter(|op| reads(op, fill)));
        let rings = Vec::from_iter(each.iter().map(|fill| (fill.ring, users(fill))));
        // Products that only accumulate go on while the next iteration starts, and hold their stage for that much longer.
        let lags = head.stages > Some(2)
            && matches!(&rings[..], [(_, users)] if users.iter().all(|op| reads_lds(op).is_some() && only_accumulates(body, op)));
        let (mut used, mut kept) = (FxHashSet::from_iter(body.yields.iter().copied()), Vec::new());
        for op in body.ops.iter().rev() {
            let is_pure = op.kind.is_elementwise() || matches!(op.kind, OpKind::Load(_) | OpKind::Coordinate(..));
            if !is_panels(op) && (!is_pure || used.contains(&op.results[0])) {
                used.extend(op.uses().filter(|_| !is_exchange(op)));
                kept.push(op);
            }
        }
        let iteration = |builder: &mut KernelBuilder<'_>, carried: &[Value]| {
            let mut renamed: Renamed = body.parameters.iter().copied().zip(carried.iter().copied()).collect();
            for &op in kept.iter().rev() {
                let is_own = |user: Option<&&Op>| user.is_some_and(|&own| std::ptr::eq(own, op));
                for (ring, _) in rings.iter().filter(|own| is_own(own.1.first())) {
                    builder.op(OpKind::Receive(*ring), &[]);
                }
                if let Some((_, operands)) = products.iter().find(|own| std::ptr::eq(own.0, op)) {
                    let matrices = operands.iter().map(|own| views[&own.fragments].clone()).collect();
                    let sums = start(builder, op, matrices, |own| *renamed.get(&own).unwrap_or(&own));
                    renamed.insert(op.results[0], if lags { sums } else { builder.finish_mma(sums) });
                } else if is_exchange(op) {
                    renamed.insert(op.results[0], builder.load(views[&op.results[0]].clone()));
                } else {
                    builder.repeat(op, &mut renamed);
                }
                for (ring, _) in rings.iter().filter(|own| is_own(own.1.last())) {
                    if lags {
                        builder.op(OpKind::AwaitMma(products.len() as u32), &[]);
                    }
                    builder.op(OpKind::Release(*ring, lags.into()), &[]);
                }
            }
            body.yields.iter().map(|value| *renamed.get(value).unwrap_or(value)).collect()
        };
        before.iter().for_each(|fill| _ = builder.op(OpKind::Receive(fill.ring), &[]));
        let mut results = builder.for_range(head.dim, op.bounds(), &op.operands[..body.parameters.len()], iteration);
        if lags {
            finish_all(builder, &mut results, body);
        }
        let held = before.iter().chain(each.iter().filter(|_| lags));
        held.for_each(|fill| _ = builder.op(OpKind::Release(fill.ring, 0), &[]));
        results
    }
}
