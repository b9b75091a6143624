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

mod receive;
mod repeat;

use super::panels::{PanelOperand, PanelRings, panel_operands, reads_lds};
use super::ring::Ring;
use super::{Iteration, exchanges_by_tile, only_accumulates};
use crate::Machine;
use crate::analysis::dependence::invariant_buffers;
use crate::analysis::{Addresses, Definitions};
use crate::schedule::{MatrixTiling, TileError};
use crate::simplify::Normalizer;
use crate::tile::boxes::BoxedTile;
use ordinate_ir::limits::PRODUCER_WORKITEMS;
use ordinate_ir::{
    AccessMode, Axis, Block, BufferRole, Diagnostic, Dim, Exchange, Interval, KernelBuilder, Loop, MapError, Means, Op,
    OpKind, Path, Program, Role, Step, Value, View,
};
use receive::Staged;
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
    let is_read =
        |value: &Value| block.ops.iter().any(|op| matches!(op.kind, OpKind::Exchange(_)) && op.results[0] == *value);
    let takes_apart = |op: &Op| matches!(op.kind, OpKind::Extract(_) | OpKind::Bitcast(_)) && is_read(&op.operands[0]);
    let is_product =
        |op: &Op| matches!(op.kind, OpKind::Mma(mma) if mma.instruction.lanes() > 1 && !mma.instruction.reads_lds);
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
    fn copy_width(
        &self,
        builder: &KernelBuilder<'_>,
        tile: Value,
        machine: &Machine,
    ) -> Result<Option<usize>, MapError> {
        let Some((load, view)) = self.load_of(tile) else { return Ok(None) };
        let (info, ty, mut addresses) = (builder.buffer(view.buffer), builder.type_of(tile), Addresses::new(builder));
        let width = machine.vector_elements(ty.scalar.bytes()).min(ty.count);
        let mut has_runs = |path: &Path, step: i128| match builder.registers(&path.from).last() {
            Some(&own) if builder.static_size(own).is_some_and(|size| size.is_multiple_of(width as u64)) => {
                addresses.has_runs(&View::new(view.buffer, path.clone()), own, width as u64, step)
            }
            own => Ok(step == 0 && own.is_none_or(|&own| builder.static_size(own) == Some(1))),
        };
        let mut paths = self
            .definitions
            .upstream(load.operands.iter().copied(), |_| true)
            .into_iter()
            .filter_map(|op| op.kind.path());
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

    fn name(&self, program: &Program, tile: Value) -> String {
        self.load_of(tile).map_or_else(String::new, |own| program.buffer(own.1.buffer).name.clone())
    }

    /// Makes the rings of a loop's products, and of any other tile that it loads and exchanges, such as a bias. `None` unless the
    /// producer can copy all the operands that change.
    fn stage(
        &self,
        builder: &mut KernelBuilder<'_>,
        (body, stages): (&Block, u32),
        machine: &Machine,
    ) -> Result<Option<Staged>, TileError> {
        let (products, mut operands) = (panel_operands(body), Vec::new());
        let all = || products.iter().flat_map(|product| &product.1);
        for own in all().filter(|own| !own.is_outer) {
            match self.boxed(builder, own)? {
                None if self.copy_width(builder, own.tile, machine)?.is_none() => return Ok(None),
                boxed => operands.push((own, boxed)),
            }
        }
        let mut others = Vec::new();
        for group in exchanges_by_tile(body).into_iter().filter(|group| group[0].1.means == Some(Means::Lds)) {
            if all().all(|own| own.fragments != group[0].0.results[0]) {
                others.push((self.copy_width(builder, group[0].0.operands[0], machine)?, group));
            }
        }
        let is_served =
            !operands.is_empty() || widens(body) && !others.is_empty() && others.iter().all(|own| own.0.is_some());
        if !is_served || products.len() < body.all_ops().filter_map(reads_lds).count() {
            return Ok(None);
        }
        // Where a loop waits for one product before the next, each tile is released on its own, and so refilled sooner.
        let are_apart = products.iter().any(|own| !only_accumulates(body, own.0));
        // The factors of a lone product are released together, and a second ring would only cost waits.
        let are_factors_apart = are_apart && products.len() > 1;
        let (mut staged, mut rings) = (Staged::default(), PanelRings::default());
        for (own, boxed) in operands {
            let (place, is_new) = rings.find(builder, own, &self.name(builder, own.tile), stages.into())?;
            let (fill, ring) =
                (staged.fill(builder, if are_factors_apart { place } else { 0 }, stages), &rings.0[place].1);
            if is_new {
                self.copy(builder, (own.tile, &own.exchange), (ring, boxed), fill)?;
            }
            let view = own.view(builder, ring, fill.serve(own.fragments))?;
            staged.views.insert(own.fragments, view);
        }
        for (width, group) in others.into_iter().filter_map(|own| Some((own.0?, own.1))) {
            let (tile, exchanges) = (group[0].0.operands[0], Vec::from_iter(group.iter().map(|own| own.1)));
            let (name, scalar) = (self.name(builder, tile), builder.type_of(tile).scalar);
            let ring = Ring::new(builder, &exchanges, (&name, scalar), (stages.into(), 0, true), machine)?;
            if ring.writes_vectors(width) {
                let place = if are_apart { staged.fills.len() } else { 0 };
                let fill = staged.fill(builder, place, stages);
                self.copy(builder, (tile, exchanges[0]), (&ring, None), fill)?;
                for (op, exchange) in group {
                    let view = ring.read(builder, exchange, staged.fills[place].serve(op.results[0]))?;
                    staged.views.insert(op.results[0], view);
                }
            }
        }
        if staged.fills.is_empty() {
            return Ok(None);
        }
        all().filter(|own| own.is_outer).try_for_each(|own| self.stage_once(builder, own, &mut staged, machine))?;
        // The producer fills them in the order that they are needed in.
        let first_use =
            |fill: &Fill| body.ops.iter().position(|op| op.results.iter().any(|own| fill.serves.contains(own)));
        staged.fills.sort_by_key(first_use);
        Ok(Some(staged))
    }

    /// Stages an operand that is the same all through its loop: by the producer if it is a box, and otherwise here.
    fn stage_once(
        &self,
        builder: &mut KernelBuilder<'_>,
        operand: &PanelOperand,
        staged: &mut Staged,
        machine: &Machine,
    ) -> Result<(), TileError> {
        let (tile, scalar) = (operand.tile, builder.type_of(operand.tile).scalar);
        let Some(boxed) = self.boxed(builder, operand)? else {
            staged.views.insert(operand.fragments, operand.stage(builder, tile)?);
            return Ok(());
        };
        // A second stage lets the next one arrive early. With a bulk store, nothing else will ask for LDS.
        let views = self.kernel.body.all_ops().flat_map(|op| op.kind.accesses()).map(|access| access.0);
        let buffers = FxHashSet::from_iter(views.chain(staged.views.values()).map(|view| view.buffer));
        let in_lds = buffers.into_iter().map(|own| builder.buffer(own)).filter(|own| own.role == BufferRole::Lds);
        let used: u64 = in_lds.map(|own| builder.static_size(own.dim).unwrap_or(0) * own.scalar.bytes() as u64).sum();
        let bytes =
            builder.static_shape(&operand.exchange.tile).iter().product::<i128>() as u64 * scalar.bytes() as u64;
        let has_room = self.kernel.body.all_ops().any(|op| op.kind.is_bulk())
            && self.kernel.body.all_ops().filter_map(reads_lds).count() <= 2
            && used + 2 * bytes <= MatrixTiling::lds_room(self.kernel.resident.unwrap_or(1), machine);
        let stages = 1 + u32::from(has_room && !builder.enclosing_loops().is_empty());
        let name = self.name(builder, tile);
        let ring = operand.ring(builder, (&name, scalar), stages.into())?;
        let fill = staged.fills.push_mut(Fill::new(builder.program_mut(), stages, true));
        self.copy(builder, (tile, &operand.exchange), (&ring, Some(boxed)), fill)?;
        staged.views.insert(operand.fragments, operand.view(builder, &ring, fill.serve(operand.fragments))?);
        Ok(())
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
        let Some(staged) = self.stage(builder, (body, *stages), machine)? else { return Ok(None) };
        let results = staged.receive(builder, op, (head, body));
        self.fills.insert(first, staged.fills);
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
