//! Wave specialisation: the loads of a pipelined loop move to a producer, which copies them in bulk.
//!
//! ```text
//! for turn {                            producer { for turn { for k { fill ring { copy a[turn, k] -> tiles[ring] } } } }
//!     for k stages 4 async {            for turn {
//!         %a = load a[turn, k]     =>       for k { receive ring;  mma tiles[ring], ...;  await mma 1;  release ring keep 1 }
//!         mma (exchange %a), ...            finish;  release ring
//!     }                                 }
//! }
//! ```
//!
//! The producer repeats all the loops around, so it fills the ring for the next tile while the others store this one.

use super::expand::Renamed;
use super::panels::{PanelOperand, panel_operands, reads_lds, start};
use super::ring::Ring;
use super::{Iteration, only_accumulates};
use crate::Machine;
use crate::analysis::dependence::invariant_buffers;
use crate::analysis::{Addresses, Definitions};
use crate::lower::addresses::LoweredKernel;
use crate::schedule::TileError;
use crate::simplify::Normalizer;
use crate::tile::boxes::BoxedTile;
use ordinate_ir::{
    AccessMode, Axis, Block, Buffer, Diagnostic, Dim, Interval, Kernel, KernelBuilder, Loop, MapError, Op, OpKind,
    Path, Program, Role, Step, Value, View,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a producer does in each iteration of one loop.
struct Fill {
    ring: Dim,
    /// Each with the indices of its Data dimensions.
    copies: Vec<([View; 2], Vec<Value>)>,
}

/// One kernel as it was, and what its producer has taken on so far.
struct Specialiser<'k> {
    kernel: &'k Kernel,
    definitions: Definitions<'k>,
    invariant: FxHashSet<Buffer>,
    /// By the first result of their loops.
    fills: FxHashMap<Value, Fill>,
}

/// A load that a bulk copy can take the place of.
struct Boxed<'k> {
    operand: PanelOperand,
    load: &'k Op,
    /// Its view from the tile's dimensions, of which these are the rows and the columns in memory.
    view: View,
    dims: [Dim; 2],
    is_transposed: bool,
}

/// Whether the path leads to the same for all of `count` neighbouring workgroups.
fn is_shared(program: &Program, path: &Path, count: u32) -> Result<bool, MapError> {
    let mut addresses = Addresses::new(program);
    let (ends, valid) = addresses.follow(&[&program.route_of(path)?])?;
    let ids = path.from.iter().filter(|&&dim| program[dim].role == Role::Workgroup(Axis::X));
    let (ids, exprs) = (Vec::from_iter(ids.map(|&dim| addresses.variable(dim))), &mut addresses.exprs);
    let last = ids.first().map_or(0, |&id| exprs.range(id).hi);
    let [cluster, member] = [("cluster id", last / i128::from(count)), ("member id", i128::from(count) - 1)]
        .map(|(name, last)| exprs.variable(name, Interval::new(0, last)));
    let id = (exprs.terms().of(cluster) * count + member).expr();
    let there = exprs.substitute(&[ends[0], valid], &Vec::from_iter(ids.into_iter().map(|own| (own, id))));
    let there = Vec::from_iter(there.into_iter().map(|expr| Normalizer::new(exprs).normalize(expr)));
    Ok(!exprs.symbols_in(&there).contains(&member))
}

fn has_products(op: &Op) -> bool {
    op.kind.blocks().into_iter().flat_map(Block::all_ops).any(|op| reads_lds(op).is_some())
}

impl<'k> Specialiser<'k> {
    /// `None` unless a producer could repeat the control flow around the kernel's products.
    fn new(program: &Program, step: &'k Step) -> Option<Self> {
        let Step::Kernel(kernel) = step else { return None };
        let mut around = kernel.body.all_ops().filter(|op| has_products(op)).peekable();
        around.peek()?;
        let (definitions, invariant) = (Definitions::new(&kernel.body), invariant_buffers(program, step));
        let this = Self { kernel, definitions, invariant, fills: FxHashMap::default() };
        let is_repeatable = |op: &Op| {
            matches!(op.kind, OpKind::For(head, _) if !head.is_conditional)
                && this.can_compute(program, op.bounds().into_iter().flatten())
        };
        let has_room = kernel.block[1..] == [1, 1]
            && kernel.block[0].is_multiple_of(LoweredKernel::PRODUCER_WORKITEMS)
            && kernel.block[0] <= 512;
        let is_plain = |op: &Op| !matches!(op.kind, OpKind::Producer(_) | OpKind::If(..));
        (has_room && kernel.body.all_ops().all(is_plain) && around.all(is_repeatable)).then_some(this)
    }

    fn can_compute(&self, program: &Program, values: impl IntoIterator<Item = Value>) -> bool {
        let values = Vec::from_iter(values);
        let is_fit = |op: &&Op| {
            let is_pure = match &op.kind {
                OpKind::Load(view) => view.mode == AccessMode::Plain && self.invariant.contains(&view.buffer),
                other => other.is_elementwise() || matches!(other, OpKind::Coordinate(..) | OpKind::Valid(_)),
            };
            is_pure && op.kind.starts().iter().all(|&dim| !matches!(program[dim].role, Role::Workitem(_)))
        };
        let ops = self.definitions.upstream(values.iter().copied(), |_| true);
        let mut used = ops.iter().flat_map(|op| &op.operands).chain(&values);
        ops.iter().all(is_fit) && used.all(|&value| self.definitions.of(value).is_some())
    }

    /// Whether the members of a cluster all have the same `values`.
    fn agree(&self, program: &Program, values: impl IntoIterator<Item = Value>) -> Result<bool, MapError> {
        let mut paths = self.definitions.upstream(values, |_| true).into_iter().filter_map(|op| op.kind.path());
        paths.try_fold(true, |all, path| Ok(all && is_shared(program, path, self.kernel.cluster)?))
    }

    fn boxed(&self, builder: &KernelBuilder<'_>, operand: &PanelOperand) -> Result<Option<Boxed<'k>>, MapError> {
        let load = self.definitions.of(operand.tile).filter(|op| matches!(op.kind, OpKind::Load(_)));
        let (Some(load), Some((k_axis, is_transposed))) = (load, operand.orientation(builder)?) else {
            return Ok(None);
        };
        let (Some(view), exchange) = (load.kind.view(), &operand.exchange) else { return Ok(None) };
        let along = if is_transposed { 1 - k_axis } else { k_axis };
        let dims = [exchange.tile[1 - along], exchange.tile[along]];
        let (own, outer): (Vec<Dim>, Vec<Dim>) = view.path.from.iter().partition(|dim| exchange.source.contains(dim));
        let is_tile =
            own == exchange.source && outer.iter().all(|&dim| !matches!(builder[dim].role, Role::Workitem(_)));
        let is_boxed = is_tile
            && view.mode == AccessMode::Plain
            && self.invariant.contains(&view.buffer)
            && builder.static_shape(&builder.registers(&outer)).iter().all(|&size| size == 1)
            && self.can_compute(builder, load.operands.iter().copied())
            && load.operands.iter().all(|&index| builder.type_of(index).count == 1)
            && Addresses::new(builder).has_boxes((view.buffer, view.path.to), &outer, dims, false);
        let view = View::new(view.buffer, Path::new([outer, dims.to_vec()].concat(), view.path.to));
        Ok(is_boxed.then(|| Boxed { operand: operand.clone(), load, view, dims, is_transposed }))
    }

    /// Makes the ring of one operand, and adds its copy to `fill`.
    fn stage(&self, builder: &mut KernelBuilder<'_>, own: &Boxed<'_>, fill: &mut Fill) -> Result<Ring, TileError> {
        let (info, stages) = (builder.buffer(own.view.buffer).clone(), builder.static_size(fill.ring).unwrap_or(1));
        let ring = own.operand.ring(builder, (&info.name, info.scalar), stages)?;
        let bounds = self.kernel.body.all_ops().filter(|op| has_products(op)).flat_map(Op::bounds).flatten();
        let cluster = self.kernel.cluster;
        let is_shared = [2, 4, 8].contains(&cluster)
            && self.agree(builder, bounds.chain(own.load.operands.iter().copied()))?
            && is_shared(builder, &own.view.path, cluster)?;
        let tile = BoxedTile { dims: own.dims, staging: &ring.staging, is_transposed: own.is_transposed };
        let sharers = is_shared.then_some((cluster, self.kernel.grid[0]));
        let views = tile.views(builder.program_mut(), &own.view, Some(fill.ring), sharers)?;
        fill.copies.push((views, own.load.operands.to_vec()));
        Ok(ring)
    }

    /// Appends the loop that receives what `op` loads, if all the operands of its products can be copied in bulk.
    fn consume(&mut self, builder: &mut KernelBuilder<'_>, op: &Op) -> Result<Option<Vec<Value>>, TileError> {
        let OpKind::For(head @ Loop { stages: Some(stages @ 2..), is_async: true, .. }, body) = &op.kind else {
            return Ok(None);
        };
        let products = panel_operands(body);
        let operands = products.iter().flat_map(|product| &product.1);
        let boxed: Option<Vec<Boxed<'_>>> = operands.map(|own| self.boxed(builder, own)).collect::<Result<_, _>>()?;
        let is_all = !op.results.is_empty() && products.len() == body.all_ops().filter_map(reads_lds).count();
        let Some(boxed) = boxed.filter(|all| is_all && !all.is_empty()) else { return Ok(None) };
        let ring = builder.program_mut().add_dim("ring", Role::Loop, *stages);
        let (mut fill, mut rings, mut views) =
            (Fill { ring, copies: Vec::new() }, Vec::<(&Boxed<'_>, Ring)>::new(), FxHashMap::default());
        for own in &boxed {
            let mut place = 0;
            while place < rings.len() && !rings[place].0.operand.shares_with(&own.operand, builder)? {
                place += 1;
            }
            if place == rings.len() {
                rings.push((own, self.stage(builder, own, &mut fill)?));
            }
            views.insert(
                own.operand.fragments,
                own.operand.view(builder, &rings[place].1, Iteration { counter: Some(ring), ahead: 0 })?,
            );
        }
        self.fills.insert(op.results[0], fill);

        // Products that only accumulate go on while the next iteration starts, and hold their stage for that much longer.
        let lags = *stages > 2 && products.iter().all(|own| only_accumulates(body, own.0));
        let is_exchange = |op: &Op| op.results.first().is_some_and(|own| views.contains_key(own));
        let others =
            body.ops.iter().filter(|op| !is_exchange(op)).flat_map(Op::uses).chain(body.yields.iter().copied());
        let used: FxHashSet<Value> = others.collect();
        let is_gone = |op: &Op| {
            is_exchange(op)
                || boxed.iter().any(|own| op.results[..] == [own.operand.tile] && !used.contains(&own.operand.tile))
        };
        let mut results = builder.try_for_range(
            head.dim,
            op.bounds(),
            &op.operands[..body.parameters.len()],
            |builder, carried| {
                let mut renamed: Renamed = body.parameters.iter().copied().zip(carried.iter().copied()).collect();
                for op in body.ops.iter().filter(|op| !is_gone(op)) {
                    let Some(place) = products.iter().position(|own| std::ptr::eq(own.0, op)) else {
                        builder.repeat(op, &mut renamed);
                        continue;
                    };
                    if place == 0 {
                        builder.op(OpKind::Receive(ring), &[]);
                    }
                    let matrices = products[place].1.iter().map(|own| views[&own.fragments].clone()).collect();
                    let sums = start(builder, op, matrices, |own| *renamed.get(&own).unwrap_or(&own));
                    renamed.insert(op.results[0], if lags { sums } else { builder.finish_mma(sums) });
                    if place + 1 == products.len() {
                        if lags {
                            builder.op(OpKind::AwaitMma(products.len() as u32), &[]);
                        }
                        builder.op(OpKind::Release(ring, lags.into()), &[]);
                    }
                }
                Ok::<_, TileError>(body.yields.iter().map(|value| *renamed.get(value).unwrap_or(value)).collect())
            },
        )?;
        if lags {
            for (result, next) in results.iter_mut().zip(&body.yields) {
                if products.iter().any(|own| own.0.results.contains(next)) {
                    *result = builder.finish_mma(*result);
                }
            }
            builder.op(OpKind::Release(ring, 0), &[]);
        }
        Ok(Some(results))
    }

    /// `values`, computed again in the producer unless they are `known` there.
    fn recompute(&self, builder: &mut KernelBuilder<'_>, values: &[Value], known: &mut Renamed) -> Vec<Value> {
        for op in self.definitions.upstream(values.iter().copied(), |_| true) {
            if !known.contains_key(&op.results[0]) {
                builder.repeat(op, known);
            }
        }
        values.iter().map(|value| known[value]).collect()
    }

    fn fill_of(&self, op: &Op) -> Option<&Fill> {
        self.fills.get(op.results.first()?)
    }

    /// Appends the producer's part of a block.
    fn produce(&self, builder: &mut KernelBuilder<'_>, block: &Block, known: &mut Renamed) {
        for op in &block.ops {
            let OpKind::For(head, body) = &op.kind else { continue };
            if body.all_ops().chain([op]).all(|op| self.fill_of(op).is_none()) {
                continue;
            }
            let bounds = op.bounds().map(|bound| bound.map(|bound| self.recompute(builder, &[bound], known)[0]));
            builder.for_range(head.dim, bounds, &[], |builder, _| {
                let known = &mut known.clone();
                self.produce(builder, body, known);
                if let Some(Fill { ring, copies }) = self.fill_of(op) {
                    let indices = Vec::from_iter(copies.iter().map(|copy| self.recompute(builder, &copy.1, known)));
                    builder.region(
                        |block| OpKind::Fill(*ring, block),
                        |builder| {
                            for ((views, _), indices) in copies.iter().zip(indices) {
                                builder.op(OpKind::BulkCopy(Box::new(views.clone())), &indices);
                            }
                        },
                    );
                }
                Vec::new()
            });
        }
    }
}

/// Gives a producer to each kernel with loops that can use one.
pub(super) fn specialise(program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
    if !machine.has_bulk_copies
        || program.pes().is_some()
        || !program.steps().iter().flat_map(Step::ops).any(has_products)
    {
        return Ok(());
    }
    let steps = program.steps().to_vec();
    let mut all = Vec::from_iter(steps.iter().map(|step| Specialiser::new(program, step)));
    program.rewrite_ops(|builder, op| {
        let Some(own) = &mut all[builder.steps().len()] else { return Ok(None) };
        own.consume(builder, op).map_err(|error| Diagnostic::new(op.origin.position, error.to_string()))
    })?;
    program.rewrite_ops(|builder, _| {
        let is_outermost = builder.enclosing_loops().is_empty();
        if let Some(own) = all[builder.steps().len()].take_if(|own| is_outermost && !own.fills.is_empty()) {
            builder.region(OpKind::Producer, |builder| own.produce(builder, &own.kernel.body, &mut Renamed::default()));
        }
        Ok(None)
    })
}
