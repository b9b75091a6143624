//! From a map and its schedule to a tile kernel.
//!
//! Each axis of the schedule becomes `flatten (axis.tile, axis.place)`. The workgroup or a loop gives the tile's number,
//! and the place is a dimension of the kernel's tiles. With `i` in the grid and `j` in a loop, `y[i] = sum of x[i, j]` is:
//!
//! ```text
//! %partial = for j.tile (%sum = %zero) { yield add %sum, (load x[workgroup, j.tile, i.place, j.place]) }
//! store y[workgroup, i.place], (reduce add %partial over (j.place))
//! ```
//!
//! Every operation goes in the outermost block that has indices for all its dimensions.

mod axis;
mod grid;
mod groups;
mod mask;
mod skew;
mod streaming;

use crate::analysis::{
    Definitions, DimSubstitution, ScaledLoads, Streaming, define, neutral, scanned_dims, stand_ins, store_conditions,
    summed_dims,
};
use crate::schedule::{TileAxis, TileSchedule};
use axis::CutAxis;
use grid::{persistent, workgroup};
use ordinate_ir::{
    Arithmetic, Axis, ContractHints, Dim, Domains, KernelBuilder, Layout, LayoutAxis, Loop, MapError, Op, OpKind, Path,
    Program, Role, Scalar, TensorMap, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;

/// What is known inside one block.
#[derive(Clone)]
struct Scope {
    /// For each loop axis, the counter of the innermost loop over it. An axis with only one tile needs no loop.
    counters: Vec<Option<Dim>>,
    values: FxHashMap<Value, Value>,
    /// For each scan that the innermost loop runs, its total so far.
    totals: FxHashMap<Value, Value>,
    /// The paths of the kernel's loads, by their results.
    loads: FxHashMap<Value, Path>,
    /// The numbers of the tile's row and column, if they are [dealt](Cutter::deal) as values.
    numbers: Vec<Value>,
    /// Conditions of the map, which have been computed, and without which it stores nothing of a row.
    stored_where: Vec<Value>,
}

struct Cutter<'a> {
    map: &'a TensorMap,
    schedule: &'a TileSchedule,
    domains: Domains,
    definitions: Definitions<'a>,
    stand_ins: FxHashMap<Dim, Dim>,
    /// What numbers the grid's tiles: the workgroup, and the turn if it loops over them.
    ids: Vec<Dim>,
    /// The workgroup's id along y, if that numbers the first axis.
    piece: Option<Dim>,
    grid: Vec<CutAxis>,
    /// The number of the tile along each of those.
    numbers: Vec<Dim>,
    loops: Vec<CutAxis>,
    /// Whether each of those has only one tile.
    is_single: Vec<bool>,
    streaming: Option<Streaming<'a>>,
}

impl Cutter<'_> {
    /// The substitution for a path that depends on `dims`.
    fn substitution(&self, dims: &[Dim], scope: &Scope, is_guarded: bool) -> DimSubstitution {
        let loops = self.loops.iter().zip(&scope.counters).filter(|(axis, _)| axis.is_in(dims));
        let mut own = DimSubstitution { starts: self.ids.clone(), ..DimSubstitution::default() };
        own.starts.extend(self.piece);
        own.starts.extend(loops.filter_map(|(_, counter)| *counter));
        for (axis, &number) in (1..).zip(&scope.numbers).filter(|own| self.grid[own.0].is_in(dims)) {
            own.starts.push(self.numbers[axis]);
            own.indices.push(number);
        }
        for axis in self.grid.iter().chain(&self.loops).filter(|axis| axis.is_in(dims)) {
            own.starts.extend(axis.place);
            own.dims.extend(axis.members.iter().map(|member| (*member, self.stand_ins[member])));
            own.guarded.extend((is_guarded && axis.is_ragged).then_some(axis.whole));
        }
        own
    }

    fn pinned(&self, builder: &mut KernelBuilder<'_>, value: Value, layout: Option<&Layout>) -> Value {
        let on_tile = |axis: LayoutAxis| match axis {
            LayoutAxis::Abstract(number) => self.grid[number].place.map_or(axis, LayoutAxis::Dim),
            _ => axis,
        };
        layout.map_or(value, |layout| builder.layout(layout.renamed(on_tile), value))
    }

    /// The loop axis that `op` sums over.
    fn summed_axis(&self, op: &Op) -> Option<usize> {
        self.loops.iter().position(|axis| axis.is_in(op.kind.consumed_dims())).filter(|&axis| !self.is_single[axis])
    }

    /// The contraction's operands, with the one that has the grid's rows first.
    fn oriented(&self, op: &Op) -> [Value; 2] {
        let [.., rows, columns] = &self.grid[..] else { unreachable!("a product's grid has rows and columns") };
        let [a, b] = [op.operands[0], op.operands[1]];
        if rows.is_in(&self.domains[b]) || columns.is_in(&self.domains[a]) { [b, a] } else { [a, b] }
    }

    fn contraction(&self, over: Option<Dim>) -> OpKind {
        let mut hints = ContractHints::default();
        (hints.instruction, hints.waves) = (self.schedule.hints.instruction, self.schedule.hints.waves);
        OpKind::Contract(over.into_iter().collect(), hints)
    }

    /// A reduction along an axis that has one tile, or a scan of one tile, which goes on from the total of those before.
    fn combine_in_tile(
        &self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        combine: Arithmetic,
        axis: usize,
        scope: &mut Scope,
    ) -> Value {
        let (scalar, place) = (self.scalar_of(op), Vec::from_iter(self.loops[axis].place));
        let term = builder.converted(scalar.combined_as(), scope.values[&op.operands[0]]);
        let result = if matches!(op.kind, OpKind::ReduceOver(..)) {
            let fill = neutral(builder, combine, scalar.combined_as());
            let term = self.masked(builder, term, fill, axis, scope);
            let total = builder.reduce_over(combine, term, place);
            self.or_identity(builder, combine, total, axis)
        } else if let Some(total) = scope.totals.get_mut(&op.results[0]) {
            let (own, more) = (builder.scan_over(combine, term, &place), builder.reduce_over(combine, term, &place));
            let before = std::mem::replace(total, builder.arithmetic(combine, [*total, more]));
            builder.arithmetic(combine, [before, own])
        } else {
            builder.scan_over(combine, term, place)
        };
        builder.converted(scalar, result)
    }

    /// `total`, but the operation's identity if the axis is empty. That differs from what a tile is filled with only for NaNs.
    fn or_identity(&self, builder: &mut KernelBuilder<'_>, combine: Arithmetic, total: Value, axis: usize) -> Value {
        let (scalar, whole) = (builder.type_of(total).scalar, self.loops[axis].whole);
        let is_extreme = scalar.is_float() && matches!(combine, Arithmetic::Min | Arithmetic::Max);
        if !is_extreme || builder.exprs().range(builder[whole].size).lo > 0 {
            return total;
        }
        let (size, first) = (builder[whole].size, builder.program_mut().dim("first", 1));
        define(builder.program_mut(), &self.ids[..1], first, |id| [id[0].sibling(0), id[0].sibling(size).ge(1)]);
        let has_terms = builder.valid(Path::new(&self.ids[..1], first));
        let identity = builder.constant(scalar, combine.identity(scalar).unwrap_or(0));
        builder.select(has_terms, total, identity)
    }

    /// The scans that a loop's body runs for `roots`, and what their totals start as.
    fn scans(&self, builder: &mut KernelBuilder<'_>, roots: &[Value], scope: &Scope) -> [Vec<Value>; 2] {
        let is_missing = |op: &Op| !scope.values.contains_key(&op.results[0]);
        let start = |op: &Op| {
            let OpKind::ScanOver(combine, _) = op.kind else { return None };
            Some((op.results[0], neutral(builder, combine, self.scalar_of(op).combined_as())))
        };
        let ops = self.definitions.upstream(roots.iter().copied(), is_missing).into_iter();
        <(Vec<Value>, Vec<Value>)>::from_iter(ops.filter(|op| is_missing(op)).filter_map(start)).into()
    }

    /// Appends an operation that needs no loop of its own.
    fn place(&self, builder: &mut KernelBuilder<'_>, op: &Op, scope: &mut Scope) -> Result<Value, MapError> {
        if let OpKind::ReduceOver(combine, over) | OpKind::ScanOver(combine, over) = &op.kind
            && let Some(axis) = self.loops.iter().position(|axis| axis.is_in(over))
        {
            return Ok(self.combine_in_tile(builder, op, *combine, axis, scope));
        }
        let (mut own, mut substitution) = (op.clone(), DimSubstitution::default());
        match &mut own.kind {
            OpKind::Dft(_, _, radices) => {
                *radices = self.schedule.radices.get(&op.results[0]).cloned().unwrap_or_default()
            }
            OpKind::Contract(over, _) if let Some(axis) = self.loops.iter().position(|axis| axis.is_in(over)) => {
                let [a, b] = self.oriented(op).map(|value| self.operand(builder, value, axis, scope));
                own.kind = self.contraction(self.loops[axis].place);
                return Ok(substitution.place(builder, &own, &[a?, b?])?.expect("a contraction has a result"));
            }
            OpKind::Contract(..) => (own.kind, own.operands) = (self.contraction(None), self.oriented(op)[..].into()),
            OpKind::ReduceOver(_, over) => *over = summed_dims(builder, op),
            OpKind::ScanOver(_, over) => *over = scanned_dims(builder, op),
            // A scale that is the same all along a short sum must still be zero past its end.
            OpKind::Load(view) if builder.buffer(view.buffer).scalar == Scalar::E8M0 => {
                substitution = self.substitution(&view.path.from, scope, true)
            }
            other if other.path().is_some() => substitution = self.substitution(other.starts(), scope, false),
            _ => {}
        }
        let operand = |&operand: &Value| match own.kind {
            OpKind::Load(_) => self.if_stored(builder, operand, scope),
            _ => scope.values[&operand],
        };
        let operands: Vec<Value> = own.operands.iter().map(operand).collect();
        let result = substitution.place(builder, &own, &operands)?.expect("only a store has no result");
        let load = builder.current().body.ops.last().and_then(|op| op.kind.view());
        scope.loads.extend(load.map(|view| (result, view.path.clone())));
        Ok(self.pinned(builder, result, self.schedule.layouts.get(&op.results[0])))
    }

    /// Computes all that `roots` need, as far as the open loops allow.
    fn compute(&self, builder: &mut KernelBuilder<'_>, roots: &[Value], scope: &mut Scope) -> Result<(), MapError> {
        let is_missing = |op: &Op| !scope.values.contains_key(&op.results[0]);
        let mut ops = self.definitions.upstream(roots.iter().copied(), is_missing);
        ops.retain(|op| is_missing(op));
        // Sums that have as many loops before them can share one.
        let mut depths: FxHashMap<Value, usize> = FxHashMap::default();
        for op in &ops {
            let before = op.operands.iter().filter_map(|operand| depths.get(operand)).max().copied().unwrap_or(0);
            depths.insert(op.results[0], before + usize::from(self.summed_axis(op).is_some()));
        }
        // What only follows a product would take registers all through its loop. A load of a row or a column is worth those.
        let products =
            ops.iter().filter(|op| matches!(op.kind, OpKind::Contract(..)) && self.summed_axis(op).is_some());
        let feeding = FxHashSet::from_iter(
            self.definitions.upstream(products.map(|op| op.results[0]), |_| true).into_iter().map(|op| op.results[0]),
        );
        for op in ops.iter().filter(|op| !feeding.is_empty() && !feeding.contains(&op.results[0])) {
            let axes = self.grid.iter().filter(|axis| axis.place.is_some() && axis.is_in(&self.domains[op.results[0]]));
            if !matches!(op.kind, OpKind::Load(_)) || !op.operands.is_empty() || axes.count() > 1 {
                depths.entry(op.results[0]).and_modify(|depth| *depth = 1.max(*depth));
            }
        }
        let is_closed = |(axis, counter): (&CutAxis, &Option<Dim>), op: &Op| {
            counter.is_none() && axis.is_in(&self.domains[op.results[0]])
        };
        ops.retain(|op| !self.loops.iter().zip(&scope.counters).any(|axis| is_closed(axis, op)));
        let turn = |op: &Op| (depths[&op.results[0]], self.summed_axis(op).unwrap_or(usize::MAX));
        ops.sort_by_key(|op| turn(op));
        for group in ops.chunk_by(|a, b| turn(a) == turn(b)) {
            if let Some(streaming) = self.streaming.as_ref().filter(|_| self.summed_axis(group[0]).is_some()) {
                if !scope.values.contains_key(&streaming.top.results[0]) {
                    self.stream(builder, streaming, scope)?;
                }
                continue;
            } else if let Some(axis) = self.summed_axis(group[0]) {
                let sums = self.accumulate(builder, group, axis, scope)?;
                scope.values.extend(group.iter().map(|op| op.results[0]).zip(sums));
                continue;
            }
            for op in group {
                let value = self.place(builder, op, scope)?;
                scope.values.insert(op.results[0], value);
            }
        }
        Ok(())
    }

    /// The head of a new loop over an axis, and the scope of its body.
    fn open(&self, builder: &mut KernelBuilder<'_>, axis: usize, outer: &Scope) -> (Loop, Scope) {
        let (counter, mut scope) = (self.loops[axis].number(builder.program_mut(), Role::Loop), outer.clone());
        scope.counters[axis] = Some(counter);
        scope.values.retain(|&value, _| !self.loops[axis].is_in(&self.domains[value]));
        (counter.into(), scope)
    }

    /// `value`, with `fill` past the end of a loop's axis.
    fn masked(&self, builder: &mut KernelBuilder<'_>, value: Value, fill: Value, axis: usize, scope: &Scope) -> Value {
        let own = &self.loops[axis];
        if !own.is_ragged {
            return value;
        }
        let starts: Vec<Dim> = scope.counters[axis].into_iter().chain(own.place).collect();
        let is_inside = builder.valid(Path::new(starts, own.whole));
        builder.select(is_inside, value, fill)
    }

    /// An operand of a contraction, made zero past the end of the sum. A guarded load is zero there already.
    fn operand(
        &self,
        builder: &mut KernelBuilder<'_>,
        value: Value,
        axis: usize,
        scope: &Scope,
    ) -> Result<Value, MapError> {
        let (own, computed) = (&self.loops[axis], scope.values[&value]);
        let loads = ScaledLoads::sources(self.map.body(), &self.definitions, value);
        let mut are_guarded = true;
        for loaded in loads.iter().map(|load| scope.values[load]) {
            let route = scope.loads.get(&loaded).map(|path| builder.route_of(path)).transpose()?;
            are_guarded &= route
                .is_some_and(|route| route.steps().iter().any(|&(id, _)| builder[id].outputs.contains(&own.whole)));
        }
        if are_guarded || !own.is_ragged {
            return Ok(computed);
        }
        let zero = builder.constant(builder.type_of(computed).scalar, 0);
        Ok(self.masked(builder, computed, zero, axis, scope))
    }

    /// One loop for some contractions or reductions over one axis. Returns their results.
    fn accumulate(
        &self,
        builder: &mut KernelBuilder<'_>,
        ops: &[&Op],
        axis: usize,
        outer: &Scope,
    ) -> Result<Vec<Value>, MapError> {
        let (place, (mut head, mut scope)) = (self.loops[axis].place, self.open(builder, axis, outer));
        let hints = self.schedule.hints;
        (head.stages, head.is_async, head.is_ping_pong) =
            (hints.stages, hints.is_async && hints.stages > Some(1), hints.is_ping_pong);
        let outer_position = builder.program_mut().origin_mut().position;
        let combining = |op: &Op| if let OpKind::ReduceOver(combine, _) = op.kind { Some(combine) } else { None };
        let scalars: Vec<Scalar> = ops.iter().map(|op| self.scalar_of(op)).collect();
        let start = |(op, scalar): (&&Op, &Scalar)| {
            neutral(builder, combining(op).unwrap_or(Arithmetic::Add), scalar.combined_as())
        };
        let initial: Vec<Value> = ops.iter().zip(&scalars).map(start).collect();
        let roots: Vec<Value> = ops.iter().flat_map(|op| op.operands.iter().copied()).collect();
        let [scans, totals] = self.scans(builder, &roots, &scope);
        let bound = self
            .schedule
            .bound
            .as_ref()
            .map(|path| self.substitution(&path.from, outer, false).path(builder.program_mut(), path));
        let end = bound.transpose()?.map(|path| builder.coordinate(Scalar::I64, path));
        let last =
            builder.try_for_range(head, [None, end], &[&initial[..], &totals].concat(), |builder, carried| {
                scope.totals = scans.iter().copied().zip(carried[ops.len()..].iter().copied()).collect();
                self.compute(builder, &roots, &mut scope)?;
                let (mut next, mut operands) = (Vec::new(), FxHashMap::default());
                for ((op, &sum), &fill) in ops.iter().zip(carried).zip(&initial) {
                    if let Some(combine) = combining(op) {
                        let term = builder.converted(builder.type_of(sum).scalar, scope.values[&op.operands[0]]);
                        let term = self.masked(builder, term, fill, axis, &scope);
                        next.push(builder.arithmetic(combine, [sum, term]));
                        continue;
                    }
                    let [a, b] = self.oriented(op);
                    for value in [a, b] {
                        if let Entry::Vacant(entry) = operands.entry(value) {
                            entry.insert(self.operand(builder, value, axis, &scope)?);
                        }
                    }
                    builder.program_mut().origin_mut().position = op.origin.position;
                    next.extend(builder.op(self.contraction(place), &[operands[&a], operands[&b], sum]));
                }
                builder.program_mut().origin_mut().position = outer_position;
                next.extend(scans.iter().map(|scan| scope.totals[scan]));
                Ok::<_, MapError>(next)
            })?;
        let finish = |((op, scalar), partial): ((&&Op, Scalar), Value)| {
            builder.program_mut().origin_mut().position = op.origin.position;
            let total = combining(op).map_or(partial, |combine| {
                let total = builder.reduce_over(combine, partial, Vec::from_iter(place));
                self.or_identity(builder, combine, total, axis)
            });
            builder.converted(scalar, total)
        };
        let results = ops.iter().zip(scalars).zip(last).map(finish).collect();
        builder.program_mut().origin_mut().position = outer_position;
        Ok(results)
    }

    fn scalar_of(&self, op: &Op) -> Scalar {
        self.map.type_of(op.results[0]).scalar
    }

    /// The stores, after all that they need, in a loop for each loop axis that they run over.
    fn store(&self, builder: &mut KernelBuilder<'_>, stores: &[&Op], scope: &mut Scope) -> Result<(), MapError> {
        let roots: Vec<Value> = stores.iter().flat_map(|op| op.operands.iter().copied()).collect();
        self.compute(builder, &roots, scope)?;
        let domains: Vec<Vec<Dim>> = stores.iter().map(|op| self.domains.of_op(builder, op)).collect();
        let is_needed = |axis: &usize| scope.counters[*axis].is_none() && self.loops[*axis].is_in(&domains.concat());
        if let Some(axis) = (0..self.loops.len()).find(is_needed) {
            let (head, mut inner) = self.open(builder, axis, scope);
            let [scans, totals] = self.scans(builder, &roots, &inner);
            let body = |builder: &mut KernelBuilder<'_>, carried: &[Value]| {
                inner.totals = scans.iter().copied().zip(carried.iter().copied()).collect();
                self.store(builder, stores, &mut inner)?;
                Ok(scans.iter().map(|scan| inner.totals[scan]).collect())
            };
            return builder.try_for_range(head, [None; 2], &totals, body).map(drop);
        }
        for (number, (op, domain)) in stores.iter().zip(&domains).enumerate() {
            let mut operands: Vec<Value> = op.operands.iter().map(|operand| scope.values[operand]).collect();
            let (layout, mut substitution) =
                (self.schedule.store_layouts.get(number), self.substitution(domain, scope, true));
            operands[0] = match &self.schedule.skew {
                Some(skew) => self.skewed(builder, skew, (operands[0], layout), &mut substitution),
                None => self.pinned(builder, operands[0], layout),
            };
            if let Some((rows, place)) = self.spare_rows() {
                substitution.starts.push(place);
                substitution.guarded.push(rows);
            }
            // What is the same for all the columns of a streamed map is stored with their first tile.
            if self.streaming.is_some()
                && !self.grid[2].is_in(domain)
                && builder.exprs().value(self.grid[2].tiles) != Some(1)
            {
                let first = *substitution.guarded.push_mut(builder.program_mut().dim("first", 1));
                define(builder.program_mut(), &self.numbers[2..], first, |at| [at[0].sibling(0), at[0].lt(1)]);
            }
            substitution.place(builder, op, &operands)?;
        }
        Ok(())
    }
}

/// Appends the tile kernel. `may_share` is as for [`stand_ins`].
pub(super) fn cut(
    program: &mut Program,
    map: &TensorMap,
    schedule: &TileSchedule,
    may_share: bool,
) -> Result<(), MapError> {
    let members: Vec<Dim> = schedule.grid.iter().chain(&schedule.loops).flat_map(|axis| axis.members.clone()).collect();
    let stand_ins = stand_ins(program, &members, may_share);
    let streaming = Streaming::of(program, map.body());
    let skew_of = |place: usize| schedule.skew.as_ref().filter(|skew| skew.axis == place);
    let of_grid = |(place, axis): (usize, &TileAxis)| {
        let skew = skew_of(place).map_or([0; 2], |skew| [skew.period, skew.most_early(&schedule.grid)]);
        CutAxis::new(program, axis, &stand_ins, place == 1 && streaming.is_some(), skew)
    };
    let grid = Vec::from_iter(schedule.grid.iter().enumerate().map(of_grid));
    let loops =
        Vec::from_iter(schedule.loops.iter().map(|axis| CutAxis::new(program, axis, &stand_ins, false, [0; 2])));
    let along = |sizes: [u32; 2]| {
        (0..2).map(|side| (side + 1, sizes[side])).find(|own| own.1 > 1 && grid[own.0].place.is_some())
    };
    let along = schedule.hints.cluster.and_then(along);
    let (cluster, member) =
        (along.map_or(1, |own| own.1), along.map(|(axis, size)| (axis, program.dim("member", size))));
    let conditions = if cluster == 1 { store_conditions(map.body()) } else { Vec::new() };
    let most = schedule.hints.workgroups.map(|most| (most / cluster).max(1));
    let is_dealt = most.is_some()
        && !conditions.is_empty()
        && schedule.hints.instruction.is_some()
        && grid[1..].iter().all(|axis| axis.place.is_some());
    let number = |(place, axis): (usize, &CutAxis)| match is_dealt {
        true => axis.number(program, if place == 0 { Role::Loop } else { Role::Data }),
        false if skew_of(place).is_some() => program.dim(&format!("{}.tile", axis.name), axis.tiles),
        false if axis.place.is_some() || axis.is_ragged => axis.number(program, Role::Linear),
        false => axis.whole,
    };
    let numbers: Vec<Dim> = grid.iter().enumerate().map(number).collect();
    schedule.skew.iter().for_each(|skew| skew.lead_in(program, &grid, &numbers));
    let piece = schedule.is_merged.then(|| {
        let piece = program.add_dim("piece", Role::Workgroup(Axis::Y), grid[0].tiles);
        program.pass_through(piece, numbers[0]);
        piece
    });
    let (mut ids, mut own_turns) = match most.filter(|_| is_dealt) {
        Some(most) => (vec![program.add_dim("workgroup", Role::Workgroup(Axis::X), most), numbers[0]], None),
        None => {
            let workgroup = workgroup(program, (&grid, &numbers[usize::from(piece.is_some())..]), schedule, member);
            let most = most.filter(|&most| program.exprs().range(program[workgroup].size).hi > most.into());
            let turns = most.map(|most| persistent(program, workgroup, most, 1 + u32::from(schedule.is_folded)));
            turns.map_or((vec![workgroup], None), |(ids, own_turns)| (ids.into(), own_turns))
        }
    };
    if let Some((_, member)) = member {
        let size = program.product_of_sizes(&[ids[0], member]);
        let id = program.add_dim("workgroup", Role::Workgroup(Axis::X), size);
        program.set_role(ids[0], Role::Linear);
        program.tile(id, [std::mem::replace(&mut ids[0], id), member]);
        own_turns.iter_mut().for_each(|path| path.from = vec![id]);
    }
    let (domains, definitions) = (Domains::new(program, map.body()), Definitions::new(&map.body().body));
    let is_single =
        |axis: &CutAxis| schedule.hints.instruction.is_none() && program.exprs().value(axis.tiles) == Some(1);
    let is_single =
        Vec::from_iter((0..).zip(&loops).map(|(number, axis)| is_single(axis) && (streaming.is_none() || number > 0)));
    let only_tile = |(axis, &is_single): (&CutAxis, &bool)| is_single.then(|| axis.number(program, Role::Linear));
    let (counters, (values, totals, loads)) =
        (loops.iter().zip(&is_single).map(only_tile).collect(), Default::default());
    let mut scope = Scope { counters, values, totals, loads, numbers: Vec::new(), stored_where: Vec::new() };
    let cutter = Cutter {
        map,
        schedule,
        domains,
        definitions,
        stand_ins,
        ids,
        piece,
        grid,
        numbers,
        loops,
        is_single,
        streaming,
    };
    let stores: Vec<&Op> = map.ops().iter().filter(|op| op.results.is_empty()).collect();
    let one = program.exprs_mut().constant(1);
    program.tile_kernel(
        map.name(),
        [program[cutter.ids[0]].size, piece.map_or(one, |piece| program[piece].size), one],
        |builder| {
            builder.set_workitems(Some(schedule.workitems));
            builder.set_resident(schedule.resident);
            builder.set_cluster(cluster);
            builder.set_across(schedule.across.unwrap_or(1));
            if is_dealt {
                return cutter.deal(builder, (&stores, &conditions), &mut scope);
            }
            let Some(&turn) = cutter.ids.get(1) else {
                return cutter.store_if_visible(builder, (&stores, &conditions), &mut scope);
            };
            let end = own_turns.map(|path| builder.coordinate(Scalar::I64, path));
            builder
                .try_for_range(turn, [None, end], &[], |builder, _| {
                    cutter.store_if_visible(builder, (&stores, &conditions), &mut scope).map(|()| Vec::new())
                })
                .map(drop)
        },
    )
}
