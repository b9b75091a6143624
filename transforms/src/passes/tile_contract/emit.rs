//! Adding a contraction's kernel: a pipelined loop over the sum, and then the rest of the map.

use super::layouts::K;
use super::product::{Product, contraction};
use super::staging::Staging;
use super::tiling::Tiling;
use crate::passes::remap::group_tiles;
use crate::passes::tensor::{Site, place_pointwise};
use crate::{GroupAxis, Machine, remap_xcc};
use ordinate_ir::{
    AccessMode, Axis, Dim, Exchange, Expr, KernelBuilder, MapError, Means, Mma, Op, OpKind, Program, Role, TensorMap,
    Term, Value,
};
use std::num::NonZeroU32;

/// A tile along the sum: so many beyond the one that a loop is at, or beyond the first.
#[derive(Clone, Copy)]
struct Turn {
    counter: Option<Dim>,
    ahead: u64,
}

impl Turn {
    /// A new dimension that is a function of the tile's number. `anchor` starts its path if no loop does.
    fn index(
        self,
        program: &mut Program,
        name: &str,
        size: Expr,
        anchor: Dim,
        of: impl Fn(Term<'_>) -> Term<'_>,
    ) -> Dim {
        let (from, index) = (self.counter.unwrap_or(anchor), program.dim(name, size));
        let formulas = program.formulas([from], |from| {
            vec![of(if self.counter.is_some() { from[0] + self.ahead } else { from[0].sibling(self.ahead) })]
        });
        program.custom([from], [index], formulas, None);
        index
    }
}

struct Emitter<'a> {
    product: &'a Product,
    tiling: &'a Tiling,
    staging: [Staging; 2],
    workgroup: Dim,
    batch: Dim,
    /// The number of the workgroup's tile along `m` and `n`.
    numbers: [Dim; 2],
    /// The number of tiles along the sum.
    turns: Expr,
}

impl Emitter<'_> {
    /// Loads a tile of one factor. Past the last tile it loads that again, which needs no guard.
    fn fetch(&self, builder: &mut KernelBuilder<'_>, side: usize, turn: Turn) -> Result<Value, MapError> {
        let (factor, turns) = (&self.product.factors[side], self.turns);
        let (starts, places) = self.staging[side].fetch.add_to(builder, "fetch", self.tiling.tile, [side, K], 0);
        let number = turn.index(builder, "fetch.turn", turns, starts[0], |turn| turn.min(turn.sibling(turns) - 1));
        let starts = [self.workgroup].into_iter().chain(starts).chain(turn.counter).collect();
        let mut site = Site { starts, ..Site::default() };
        self.product.batch.derive(builder, &[self.batch], &mut site);
        factor.own.derive(builder, &[self.numbers[side], places[0]], &mut site);
        self.product.summed.derive(builder, &[number, places[1]], &mut site);
        let view = site.view(builder, &factor.view)?;
        Ok(builder.load(view))
    }

    /// Stores `value` as a tile in LDS, or without one loads the fragments at `depth` of it.
    fn access(
        &self,
        builder: &mut KernelBuilder<'_>,
        side: usize,
        turn: Turn,
        depth: u64,
        value: Option<Value>,
    ) -> Option<Value> {
        let (staging, stages) = (&self.staging[side], self.tiling.stages);
        let (layout, name) = if value.is_some() { (&staging.fetch, "write") } else { (&staging.read, "read") };
        let (mut starts, places) = layout.add_to(builder, name, self.tiling.tile, [side, K], depth);
        let count = builder.exprs_mut().constant(stages.into());
        let stage = turn.index(builder, "stage", count, starts[0], |turn| turn % stages);
        starts.extend(turn.counter);
        let mut view = staging.view(builder, starts, places, stage, value.is_some());
        view.mode = match value {
            None => staging.read_mode,
            Some(_) if self.tiling.is_async => AccessMode::Async,
            Some(_) => AccessMode::Plain,
        };
        builder.op(if value.is_some() { OpKind::Store(view) } else { OpKind::Load(view) }, value.as_slice())
    }

    fn read(&self, builder: &mut KernelBuilder<'_>, turn: Turn, depth: u64) -> Vec<Value> {
        (0..2).filter_map(|side| self.access(builder, side, turn, depth, None)).collect()
    }

    fn copy(&self, builder: &mut KernelBuilder<'_>, side: usize, turn: Turn) -> Result<(), MapError> {
        let tile = self.fetch(builder, side, turn)?;
        self.access(builder, side, turn, 0, Some(tile));
        Ok(())
    }

    /// Makes the tiles of `turn` ready in LDS. Unless copies bring them, they are `staged` in registers, and the
    /// next ones take their place there.
    fn publish(&self, builder: &mut KernelBuilder<'_>, turn: Turn, staged: &[Value]) -> Result<Vec<Value>, MapError> {
        if self.tiling.is_async {
            builder.op(OpKind::Await(2 * (self.tiling.stages as u32 - 2)), &[]);
        } else if self.tiling.stages == 1 && turn.counter.is_some() {
            builder.barrier();
        }
        for (side, &tile) in staged.iter().enumerate() {
            self.access(builder, side, turn, 0, Some(tile));
        }
        builder.barrier();
        (0..staged.len()).map(|side| self.fetch(builder, side, Turn { ahead: turn.ahead + 1, ..turn })).collect()
    }

    /// One tile of the sum. It carries the sums, both factors' next fragments, and any staged tiles. Each read of LDS
    /// comes a step before its use, so the last step's instructions run after the barrier and hide the next tile's first.
    fn iteration(
        &self,
        builder: &mut KernelBuilder<'_>,
        counter: Dim,
        carried: &[Value],
    ) -> Result<Vec<Value>, MapError> {
        let (tiling, turn) = (self.tiling, |ahead: u64| Turn { counter: Some(counter), ahead });
        let (mut sums, mut fragments, mut staged) = (carried[0], carried[1..3].to_vec(), carried[3..].to_vec());
        let reads = tiling.tile[K] / tiling.read_depth();
        for read in 1..=reads {
            let mut next =
                if read < reads { self.read(builder, turn(0), read * tiling.read_depth()) } else { Vec::new() };
            if tiling.is_async && read == 1 {
                (0..2).try_for_each(|side| self.copy(builder, side, turn(tiling.stages - 1)))?;
            }
            if read == reads {
                staged = self.publish(builder, turn(1), &staged)?;
                next = self.read(builder, turn(1), 0);
            }
            let [a, b] = [fragments[0], fragments[1]].map(|value| builder.converted(tiling.instruction.input, value));
            sums = builder.mma(Mma { instruction: tiling.instruction, steps: tiling.steps as usize }, [a, b, sums]);
            fragments = next;
        }
        Ok([vec![sums], fragments, staged].concat())
    }

    fn sums(&self, builder: &mut KernelBuilder<'_>) -> Result<Value, MapError> {
        let (tiling, first) = (self.tiling, Turn { counter: None, ahead: 0 });
        let mut staged = Vec::new();
        if tiling.is_async {
            let fill = builder.add_dim("fill", Role::Loop, tiling.stages - 1);
            let turn = Turn { counter: Some(fill), ahead: 0 };
            builder.try_for_each(fill, &[], |builder, _| {
                (0..2).try_for_each(|side| self.copy(builder, side, turn)).map(|()| Vec::new())
            })?;
        } else {
            staged = vec![self.fetch(builder, 0, first)?, self.fetch(builder, 1, first)?];
        }
        let staged = self.publish(builder, first, &staged)?;
        let zero = builder.constant(self.product.scalar.accumulator().unwrap_or(self.product.scalar), 0);
        let zeros = builder.pack(vec![zero; tiling.sums().elements()]);
        let initial = [vec![zeros], self.read(builder, first, 0), staged].concat();
        let counter = builder.add_dim("turn", Role::Loop, self.turns);
        let last =
            builder.try_for_each(counter, &initial, |builder, carried| self.iteration(builder, counter, carried))?;
        if tiling.is_async {
            builder.op(OpKind::Await(0), &[]);
        }
        Ok(last[0])
    }

    fn epilogue(&self, builder: &mut KernelBuilder<'_>, map: &TensorMap, mut sums: Value) -> Result<(), MapError> {
        let (layout, tile) = (self.tiling.sums(), self.tiling.tile);
        let (mut starts, mut places) = layout.add_to(builder, "sum", tile, [0, 1], 0);
        // Stores of single words would each fill half a sector.
        let is_narrow = layout.run() > 1 && layout.run() * self.product.stored_bytes as u64 <= 4;
        if let Some(longer) = layout.with_longer_runs(layout.run()).filter(|_| is_narrow) {
            let (target, its_places) = longer.add_to(builder, "store", tile, [0, 1], 0);
            its_places.into_iter().zip(places).for_each(|(own, shared)| _ = builder.pass_through(own, shared));
            let mut exchange = Exchange::new(places, starts, &target);
            exchange.means = Some(Means::Lanes);
            (sums, starts, places) = (builder.exchange(exchange, sums), target, its_places);
        }
        let mut site = Site { starts: [vec![self.workgroup], starts].concat(), ..Site::default() };
        self.product.batch.derive(builder, &[self.batch], &mut site);
        for (side, factor) in self.product.factors.iter().enumerate() {
            factor.own.derive(builder, &[self.numbers[side], places[side]], &mut site);
        }
        let done: Vec<&Value> =
            contraction(map).into_iter().flat_map(|op| op.operands.iter().chain(&op.results)).collect();
        place_pointwise(builder, map, (&site, layout.elements()), |op: &Op| {
            done.contains(&&op.results[0]).then_some(sums)
        })
    }
}

pub(super) fn kernel(
    program: &mut Program,
    map: &TensorMap,
    product: &Product,
    tiling: &Tiling,
    machine: &Machine,
) -> Result<(), MapError> {
    let batch = program.dim("batch", product.batch.size);
    let numbers = [0, 1].map(|side| {
        let tiles = product.factors[side].own.tiles(program, tiling.tile[side]);
        program.dim(if (side == 1) == product.is_swapped { "tile.row" } else { "tile.column" }, tiles)
    });
    let grid = if product.is_swapped { [batch, numbers[1], numbers[0]] } else { [batch, numbers[0], numbers[1]] };
    let workgroups = program.product_of_sizes(&grid);
    let mut workgroup = program.add_dim("workgroup", Role::Workgroup(Axis::X), workgroups);
    program.tile(workgroup, grid);
    if let Some(group) = product.hints.group {
        let shape: Vec<Expr> =
            grid[usize::from(product.batch.members.is_empty())..].iter().map(|&dim| program[dim].size).collect();
        workgroup = group_tiles(program, workgroup, &shape, GroupAxis::P, group);
    }
    if let Some(dies) = product.hints.dies.and_then(NonZeroU32::new) {
        workgroup = remap_xcc(program, workgroup, dies);
    }
    let mut stage =
        |side: usize| Staging::new(program, (side, &product.factors[side]), product.scalar, tiling, machine);
    let staging = [stage(0)?, stage(1)?];
    let turns = product.summed.tiles(program, tiling.tile[K]);
    let emitter = Emitter { product, tiling, staging, workgroup, batch, numbers, turns };
    program.kernel(map.name(), workgroups, tiling.workitems() as u32, |builder| {
        let resident = machine.resident_workgroups(tiling.workitems(), tiling.registers(), tiling.lds_bytes());
        builder.set_resident(Some(resident.clamp(1, 2) as u32));
        let sums = emitter.sums(builder)?;
        emitter.epilogue(builder, map, sums)
    })
}
