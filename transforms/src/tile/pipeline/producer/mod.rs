//! Wave specialisation: the loads of a pipelined loop move to a producer, which copies them to LDS.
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
//! The producer repeats all the loops around, so it fills the ring for the next tile while the others store this one. A tile
//! that is a box is copied in bulk. Any other, such as gathered rows or a convolution's window, takes asynchronous copies.

mod repeat;

use super::expand::Renamed;
use super::panels::{PanelOperand, PanelRings, finish_all, panel_operands, reads_lds, start};
use super::ring::Ring;
use super::{Iteration, exchanges_by_tile, only_accumulates};
use crate::Machine;
use crate::analysis::dependence::invariant_buffers;
use crate::analysis::{Addresses, Definitions};
use crate::schedule::TileError;
use crate::simplify::Normalizer;
use crate::tile::boxes::BoxedTile;
use ordinate_ir::limits::PRODUCER_WORKITEMS;
use ordinate_ir::{
    AccessMode, Axis, Block, Diagnostic, Dim, Exchange, Interval, KernelBuilder, Loop, MapError, Means, Op, OpKind,
    Path, Program, Role, Step, Value, View,
};
use repeat::{Fill, Repeater};
use rustc_hash::{FxHashMap, FxHashSet};

/// A load that a bulk copy can take the place of.
struct Boxed {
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

/// Whether a block's waves compute their factors from what they read in LDS. They should then not also wait to start their copies.
fn widens(block: &Block) -> bool {
    let is_read = |value: &Value| block.ops.iter().any(|op| matches!(op.kind, OpKind::Exchange(_)) && op.results[0] == *value);
    let takes_apart = |op: &Op| matches!(op.kind, OpKind::Extract(_) | OpKind::Bitcast(_)) && is_read(&op.operands[0]);
    let is_product = |op: &Op| matches!(op.kind, OpKind::Mma(mma) if mma.instruction.lanes() > 1 && !mma.instruction.reads_lds);
    block.ops.iter().any(is_product) && block.ops.iter().any(takes_apart)
}

/// Whether an operation is, or holds, a loop that a producer may serve.
fn has_products(op: &Op) -> bool {
    let mut inner = op.kind.blocks().into_iter().flat_map(Block::all_ops).chain([op]).flat_map(|op| op.kind.blocks());
    inner.any(|block| block.ops.iter().any(|op| reads_lds(op).is_some()) || widens(block))
}

impl<'k> Repeater<'k> {
    /// `None` unless a producer could repeat the control flow around the kernel's products.
    fn new(program: &Program, step: &'k Step) -> Option<Self> {
        let Step::Kernel(kernel) = step else { return None };
        let mut around = kernel.body.all_ops().filter(|op| has_products(op)).peekable();
        around.peek()?;
        let (definitions, invariant) = (Definitions::new(&kernel.body), invariant_buffers(program, step));
        let this = Self { kernel, definitions, invariant, fills: FxHashMap::default() };
        let is_repeatable = |op: &Op| {
            matches!(op.kind, OpKind::For(head, _) if !head.is_conditional)
                && this.uniform_paths(program, op.bounds().into_iter().flatten()).is_some()
        };
        let has_room =
            kernel.block[1..] == [1, 1] && kernel.block[0].is_multiple_of(PRODUCER_WORKITEMS) && kernel.block[0] <= 512;
        let is_plain = |op: &Op| !matches!(op.kind, OpKind::Producer(_) | OpKind::If(..));
        (has_room && kernel.body.all_ops().all(is_plain) && around.all(is_repeatable)).then_some(this)
    }

    /// The load that gives a tile, with its view, if the producer could make it.
    fn load_of(&self, tile: Value) -> Option<(&'k Op, &'k View)> {
        let load = self.definitions.of(tile).filter(|op| self.can_compute(op.results.iter().copied()))?;
        if let OpKind::Load(view) = &load.kind { Some((load, view)) } else { None }
    }

    fn boxed(&self, builder: &KernelBuilder<'_>, operand: &PanelOperand) -> Result<Option<Boxed>, MapError> {
        let (Some((load, view)), Some((k_axis, is_transposed))) =
            (self.load_of(operand.tile), operand.orientation(builder)?)
        else {
            return Ok(None);
        };
        let (exchange, along) = (&operand.exchange, if is_transposed { 1 - k_axis } else { k_axis });
        let dims = [exchange.tile[1 - along], exchange.tile[along]];
        let (own, outer): (Vec<Dim>, Vec<Dim>) = view.path.from.iter().partition(|dim| exchange.source.contains(dim));
        let is_boxed = own == exchange.source
            && outer.iter().all(|&dim| !matches!(builder[dim].role, Role::Workitem(_)))
            && builder.static_shape(&builder.registers(&outer)).iter().all(|&size| size == 1)
            && self.uniform_paths(builder, load.operands.iter().copied()).is_some()
            && load.operands.iter().all(|&index| builder.type_of(index).count == 1)
            && Addresses::new(builder).has_boxes((view.buffer, view.path.to), &outer, dims, false);
        let view = View::new(view.buffer, Path::new([outer, dims.to_vec()].concat(), view.path.to));
        Ok(is_boxed.then_some(Boxed { view, dims, is_transposed }))
    }

    /// The elements in each of the asynchronous copies that can fetch a tile: a whole vector, or all that a workitem has if that is words.
    fn copy_width(&self, builder: &KernelBuilder<'_>, tile: Value, machine: &Machine) -> Result<Option<usize>, MapError> {
        let Some((load, view)) = self.load_of(tile) else { return Ok(None) };
        let (info, ty, mut addresses) = (builder.buffer(view.buffer), builder.type_of(tile), Addresses::new(builder));
        let width = machine.vector_elements(ty.scalar.bytes()).min(ty.count);
        let mut has_runs = |path: &Path, step: i128| match builder.registers(&path.from).last() {
            Some(&own) if builder.static_size(own).is_some_and(|size| size.is_multiple_of(width as u64)) => {
                addresses.has_runs(&View::new(view.buffer, path.clone()), own, width as u64, step)
            }
            own => Ok(step == 0 && own.is_none_or(|&own| builder.static_size(own) == Some(1))),
        };
        let mut paths = self.definitions.upstream(load.operands.iter().copied(), |_| true).into_iter().filter_map(|op| op.kind.path());
        let is_copyable = width.is_power_of_two()
            && width * ty.scalar.bytes() >= 4
            && info.aligned_elements() >= width
            && (view.mode == AccessMode::Bytes) == info.is_packed()
            && view.max_vector.is_none()
            && has_runs(&view.path, (ty.scalar.bits() / info.scalar.bits()).into())?
            && paths.try_fold(true, |all, path| Ok::<_, MapError>(all && has_runs(path, 0)?))?;
        Ok(is_copyable.then_some(width))
    }

    /// Adds the copy of one tile to `fill`.
    fn copy(
        &self,
        builder: &mut KernelBuilder<'_>,
        (tile, exchange): (Value, &Exchange),
        (ring, boxed): (&Ring, Option<Boxed>),
        fill: &mut Fill,
    ) -> Result<(), MapError> {
        let Some((load, view)) = self.load_of(tile) else { return Ok(()) };
        let Some(boxed) = boxed else {
            let mut written =
                ring.written(builder.program_mut(), exchange, Iteration { counter: Some(fill.ring), ahead: 0 });
            written.mode = AccessMode::Async;
            fill.copies.push((OpKind::AsyncCopy(Box::new([view.clone(), written])), load.operands.to_vec()));
            return Ok(());
        };
        let bounds = self.kernel.body.all_ops().filter(|op| has_products(op)).flat_map(Op::bounds).flatten();
        let (cluster, paths) =
            (self.kernel.cluster, self.uniform_paths(builder, bounds.chain(load.operands.iter().copied())));
        let mut paths = paths.into_iter().flatten().chain([&boxed.view.path]);
        let is_shared = [2, 4, 8].contains(&cluster)
            && paths.try_fold(true, |all, path| Ok::<_, MapError>(all && is_shared(builder, path, cluster)?))?;
        let tile = BoxedTile { dims: boxed.dims, staging: &ring.staging, is_transposed: boxed.is_transposed };
        let views = tile.views(
            builder.program_mut(),
            &boxed.view,
            Some(fill.ring),
            is_shared.then_some((cluster, self.kernel.grid[0])),
        )?;
        fill.copies.push((OpKind::BulkCopy(Box::new(views)), load.operands.to_vec()));
        Ok(())
    }

    /// Makes the rings of a loop's products, and of any other tile that it loads and exchanges, such as a bias. Returns their fill, and
    /// the view that stands for each exchange's result. `None` unless the producer can copy all the products' operands.
    fn stage(
        &self,
        builder: &mut KernelBuilder<'_>,
        (body, stages): (&Block, u32),
        machine: &Machine,
    ) -> Result<Option<(Fill, FxHashMap<Value, View>)>, TileError> {
        let (products, mut operands) = (panel_operands(body), Vec::new());
        for own in products.iter().flat_map(|product| &product.1) {
            match self.boxed(builder, own)? {
                None if self.copy_width(builder, own.tile, machine)?.is_none() => return Ok(None),
                boxed => operands.push((own, boxed)),
            }
        }
        let mut others = Vec::new();
        for group in exchanges_by_tile(body).into_iter().filter(|group| group[0].1.means == Some(Means::Lds)) {
            if operands.iter().all(|own| own.0.fragments != group[0].0.results[0]) {
                others.push((self.copy_width(builder, group[0].0.operands[0], machine)?, group));
            }
        }
        let is_served = !operands.is_empty() || widens(body) && !others.is_empty() && others.iter().all(|own| own.0.is_some());
        if !is_served || products.len() < body.all_ops().filter_map(reads_lds).count() {
            return Ok(None);
        }
        let mut fill = Fill { ring: builder.program_mut().add_dim("ring", Role::Loop, stages), copies: Vec::new() };
        let (now, mut views, mut rings) =
            (Iteration { counter: Some(fill.ring), ahead: 0 }, FxHashMap::default(), PanelRings::default());
        let name = |builder: &KernelBuilder<'_>, tile: Value| {
            self.load_of(tile).map_or_else(String::new, |own| builder.buffer(own.1.buffer).name.clone())
        };
        for (own, boxed) in operands {
            let (place, is_new) = rings.find(builder, own, &name(builder, own.tile), stages.into())?;
            if is_new {
                self.copy(builder, (own.tile, &own.exchange), (&rings.0[place].1, boxed), &mut fill)?;
            }
            views.insert(own.fragments, own.view(builder, &rings.0[place].1, now)?);
        }
        for (width, group) in others.into_iter().filter_map(|own| Some((own.0?, own.1))) {
            let (tile, exchanges) = (group[0].0.operands[0], Vec::from_iter(group.iter().map(|own| own.1)));
            let (name, scalar) = (name(builder, tile), builder.type_of(tile).scalar);
            let ring = Ring::new(builder, &exchanges, (&name, scalar), (stages.into(), 0, true), machine)?;
            if ring.writes_vectors(width) {
                self.copy(builder, (tile, exchanges[0]), (&ring, None), &mut fill)?;
                for (op, exchange) in group {
                    views.insert(op.results[0], ring.read(builder, exchange, now)?);
                }
            }
        }
        Ok(Some((fill, views)).filter(|own| !own.0.copies.is_empty()))
    }

    /// Appends the loop that receives what `op` loads, if the producer can take that on.
    fn consume(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        machine: &Machine,
    ) -> Result<Option<Vec<Value>>, TileError> {
        let (OpKind::For(head @ Loop { stages: Some(stages @ 2..), is_async: true, .. }, body), Some(&first)) =
            (&op.kind, op.results.first())
        else {
            return Ok(None);
        };
        let Some((fill, views)) = self.stage(builder, (body, *stages), machine)? else { return Ok(None) };
        let (ring, products) = (fill.ring, panel_operands(body));
        self.fills.insert(first, fill);
        let is_exchange = |op: &Op| op.results.first().is_some_and(|own| views.contains_key(own));
        let is_panels = |op: &Op| is_exchange(op) && views[&op.results[0]].mode.names_panels();
        let users =
            Vec::from_iter(body.ops.iter().filter(|op| reads_lds(op).is_some() || is_exchange(op) && !is_panels(op)));
        let is_last = |op: &Op| users.last().is_some_and(|&own| std::ptr::eq(own, op));
        // Products that only accumulate go on while the next iteration starts, and hold their stage for that much longer.
        let lags = *stages > 2 && users.iter().all(|op| reads_lds(op).is_some() && only_accumulates(body, op));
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
                if std::ptr::eq(users[0], op) {
                    builder.op(OpKind::Receive(ring), &[]);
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
                if is_last(op) {
                    if lags {
                        builder.op(OpKind::AwaitMma(products.len() as u32), &[]);
                    }
                    builder.op(OpKind::Release(ring, lags.into()), &[]);
                }
            }
            body.yields.iter().map(|value| *renamed.get(value).unwrap_or(value)).collect()
        };
        let mut results = builder.for_range(head.dim, op.bounds(), &op.operands[..body.parameters.len()], iteration);
        if lags {
            finish_all(builder, &mut results, body);
            builder.op(OpKind::Release(ring, 0), &[]);
        }
        Ok(Some(results))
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
    let mut all = Vec::from_iter(steps.iter().map(|step| Repeater::new(program, step)));
    program.rewrite_ops(|builder, op| {
        let Some(own) = &mut all[builder.steps().len()] else { return Ok(None) };
        own.consume(builder, op, machine).map_err(|error| Diagnostic::new(op.origin.position, error.to_string()))
    })?;
    program.rewrite_ops(|builder, _| {
        let is_outermost = builder.enclosing_loops().is_empty();
        if let Some(own) = all[builder.steps().len()].take_if(|own| is_outermost && !own.fills.is_empty()) {
            own.produce(builder)?;
        }
        Ok(None)
    })
}
