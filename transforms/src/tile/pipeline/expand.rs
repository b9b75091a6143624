//! Expanding one loop into a prologue and a pipelined loop.

use super::panels::{PanelOperand, PanelRings, finish_all, panel_operands, reads_lds, start};
use super::ring::Ring;
use super::{Iteration, exchanges_by_tile, only_accumulates};
use crate::Machine;
use crate::analysis::Definitions;
use crate::schedule::TileError;
use ordinate_ir::{
    AccessMode, Arithmetic, Block, Buffer, Dim, Exchange, Expr, KernelBuilder, Loop, MapError, Op, OpKind, Path,
    Program, Role, Scalar, Value, View,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// What stands for the values of the old body.
pub(super) type Renamed = FxHashMap<Value, Value>;

/// A value that goes through a ring.
struct Staged<'l> {
    value: Value,
    exchange: Exchange,
    ring: Ring,
    /// Its load, if an asynchronous copy can take the place of that.
    copied: Option<&'l Op>,
}

struct Pipeline<'l> {
    counter: Dim,
    stages: u64,
    body: &'l Block,
    definitions: Definitions<'l>,
    staged: Vec<Staged<'l>>,
    /// The runs of exchanges that follow each other, each with the number of its tile in `staged`.
    reads: Vec<Vec<(&'l Op, &'l Exchange, usize)>>,
    /// The loads whose results wait in registers for an iteration: on their way to a ring, and to be used as they are.
    prefetched: Vec<Value>,
    kept: Vec<Value>,
    /// The instructions that read LDS by themselves. Each operand has where they start. With any, there are no `reads`.
    products: Vec<(&'l Op, Vec<(PanelOperand, View)>)>,
    /// 1 if those go on while the next iteration starts. They then hold a stage for that much longer.
    lag: u64,
    /// Whether barriers set each run's accesses apart from its arithmetic.
    is_ping_pong: bool,
    /// Where a back end spreads accesses over the loop, it needs them to start early. So many tiles are written before the last run
    /// is read, and copies refill a stage as soon as a barrier has freed it.
    written_early: usize,
    copies_at_once: bool,
}

/// The values of a body that an earlier iteration could compute: they come only from memory that the kernel never writes.
fn early_values(body: &Block, invariant: &FxHashSet<Buffer>) -> FxHashSet<Value> {
    let (mut early, mut late): (FxHashSet<Value>, FxHashSet<Value>) =
        (FxHashSet::default(), body.parameters.iter().copied().collect());
    for op in &body.ops {
        let is_movable = match &op.kind {
            OpKind::Load(view) => invariant.contains(&view.buffer),
            other => {
                other.is_elementwise()
                    || matches!(other, OpKind::Coordinate(..) | OpKind::Valid(_) | OpKind::Pack | OpKind::Extract(_))
            }
        };
        if is_movable && !op.operands.iter().any(|operand| late.contains(operand)) { &mut early } else { &mut late }
            .extend(&op.results);
    }
    early
}

fn is_load(op: &Op) -> bool {
    matches!(op.kind, OpKind::Load(_))
}

impl<'l> Pipeline<'l> {
    fn new(
        builder: &mut KernelBuilder<'_>,
        head: Loop,
        body: &'l Block,
        early: &FxHashSet<Value>,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (stages, definitions) = (head.stages.map_or(1, u64::from), Definitions::new(body));
        let mut products = panel_operands(body);
        products.retain(|product| product.1.iter().all(|operand| operand.is_outer || early.contains(&operand.tile)));
        let mut groups = exchanges_by_tile(body);
        groups.retain(|group| {
            early.contains(&group[0].0.operands[0]) && !body.ops.iter().any(|op| reads_lds(op).is_some())
        });
        let bytes = |(op, exchange): (&Op, &Exchange)| {
            builder.static_shape(&exchange.tile).iter().product::<i128>() as u64
                * builder.type_of(op.operands[0]).scalar.bytes() as u64
        };
        let sizes: Vec<u64> = groups.iter().map(|group| bytes(group[0])).collect();
        let (dense, all) = (stages * sizes.iter().sum::<u64>(), u64::from(machine.lds_bytes));
        if dense > all {
            return Err(TileError::TooLarge(dense, "bytes of LDS", all));
        }
        let copied = |value: Value| {
            definitions
                .of(value)
                .filter(|op| head.is_async && is_load(op) && (op.operands.is_empty() || machine.has_async_copies))
        };
        let describe = |builder: &KernelBuilder<'_>, value: Value| {
            let source = definitions.upstream([value], |_| true).into_iter().find_map(|op| op.kind.view());
            let name = source.map_or_else(|| "computed".to_owned(), |view| builder.buffer(view.buffer).name.clone());
            (name, builder.type_of(value).scalar)
        };
        let mut staged = Vec::new();
        for (group, &size) in groups.iter().zip(&sizes) {
            let (value, exchanges) = (group[0].0.operands[0], Vec::from_iter(group.iter().map(|own| own.1)));
            // Padding may take only the LDS that no further workgroup could use.
            let ((name, scalar), budget) = (describe(builder, value), all / (all / dense).min(4) * size / dense);
            let ring =
                Ring::new(builder, &exchanges, (&name, scalar), (stages, budget, copied(value).is_some()), machine)?;
            let copied = copied(value).filter(|_| ring.is_written_in_order || !machine.has_direct_loads);
            staged.push(Staged { value, exchange: exchanges[0].clone(), ring, copied });
        }
        let mut rings = PanelRings::default();
        let mut viewed = |operand: PanelOperand| {
            if operand.is_outer {
                return operand.stage(builder, operand.tile).map(|view| (operand, view));
            }
            let (name, _) = describe(builder, operand.tile);
            let (place, _) = rings.find(builder, &operand, &name, stages)?;
            let view = operand.view(builder, &rings.0[place].1, Iteration { counter: Some(head.dim), ahead: 0 })?;
            Ok((operand, view))
        };
        let products: Vec<_> = products
            .into_iter()
            .map(|(op, operands)| Ok((op, operands.into_iter().map(&mut viewed).collect::<Result<Vec<_>, _>>()?)))
            .collect::<Result<_, TileError>>()?;
        for (PanelOperand { tile: value, exchange, .. }, ring) in rings.0 {
            staged.push(Staged { value, exchange, ring, copied: copied(value) });
        }
        let is_alone = products.len() == body.all_ops().filter_map(reads_lds).count();
        let lag = u64::from(
            stages > 2 && !products.is_empty() && is_alone && products.iter().all(|own| only_accumulates(body, own.0)),
        );
        let read = |op: &'l Op| {
            let find = |(tile, group): (usize, &Vec<(&'l Op, &'l Exchange)>)| {
                group.iter().find(|own| std::ptr::eq(own.0, op)).map(|own| (op, own.1, tile))
            };
            groups.iter().enumerate().find_map(find)
        };
        let later: Vec<_> =
            body.ops.iter().filter(|op| !op.results.first().is_some_and(|own| early.contains(own))).map(read).collect();
        let reads: Vec<_> = later
            .split(Option::is_none)
            .filter(|run| !run.is_empty())
            .map(|run| run.iter().flatten().copied().collect())
            .collect();
        let loads_of = |roots: Vec<Value>| {
            let ops = definitions.upstream(roots, |op| !is_load(op)).into_iter();
            Vec::from_iter(ops.filter(|op| is_load(op)).map(|op| op.results[0]))
        };
        let prefetched = loads_of(staged.iter().filter(|own| own.copied.is_none()).map(|own| own.value).collect());
        let wanted = |op: &'l Op| match op.kind {
            OpKind::Load(_) if staged.is_empty() => &op.results[..],
            OpKind::Mma(_) => &op.operands[..2],
            _ => &[],
        };
        let kept = loads_of(body.ops.iter().flat_map(wanted).copied().filter(|own| early.contains(own)).collect());
        let is_ping_pong = head.is_ping_pong && !groups.is_empty();
        let is_spread = machine.interleaves_accesses && stages > 1;
        let is_half = |&count: &usize| 2 * stages * sizes[..count].iter().sum::<u64>() <= dense;
        let written_early = (1..=sizes.len())
            .take_while(|count| is_spread && reads.len() > 1 && (is_half(count) || *count == 1))
            .count();
        let copies_at_once = is_spread && machine.has_direct_loads && !is_ping_pong;
        Ok(Self {
            counter: head.dim,
            stages,
            body,
            definitions,
            staged,
            reads,
            prefetched,
            kept,
            products,
            lag,
            is_ping_pong,
            written_early,
            copies_at_once,
        })
    }

    /// `path` in another iteration. Past the last it is the last one's again, which needs no guard.
    fn moved(&self, program: &mut Program, path: &Path, at: Iteration) -> Result<Path, MapError> {
        if !path.from.contains(&self.counter) {
            return Ok(path.clone());
        }
        let (mut from, size) =
            (Vec::from_iter(path.from.iter().copied().filter(|&dim| dim != self.counter)), program[self.counter].size);
        let index = at.index(program, "ahead", size, &mut from, |index| index.min(index.sibling(size) - 1));
        let stand_ins: Vec<Dim> = path.from.iter().map(|&dim| if dim == self.counter { index } else { dim }).collect();
        let route = program.route_of(path)?;
        Ok(Path { from, to: program.reroute(&route, &stand_ins)[0] })
    }

    /// Computes early values for an iteration, from those that are `known` for it.
    fn replay(
        &self,
        builder: &mut KernelBuilder<'_>,
        values: &[Value],
        at: Iteration,
        mut known: Renamed,
    ) -> Result<Vec<Value>, MapError> {
        for op in self.definitions.upstream(values.iter().copied(), |op| !known.contains_key(&op.results[0])) {
            if !known.contains_key(&op.results[0]) {
                let mut op = op.clone();
                if let Some(path) = op.kind.path_mut() {
                    *path = self.moved(builder.program_mut(), path, at)?;
                }
                builder.repeat(&op, &mut known);
            }
        }
        Ok(values.iter().map(|value| *known.get(value).unwrap_or(value)).collect())
    }

    fn fetch(&self, builder: &mut KernelBuilder<'_>, at: Iteration) -> Result<Vec<Value>, MapError> {
        self.replay(builder, &self.prefetched, at, Renamed::default())
    }

    /// How many iterations early a copy starts.
    fn distance(&self) -> u64 {
        self.stages - 1 - self.lag
    }

    fn copies(&self) -> u64 {
        self.staged.iter().filter(|own| own.copied.is_some()).count() as u64
    }

    /// Starts the asynchronous copies of an iteration's tiles.
    fn copy(&self, builder: &mut KernelBuilder<'_>, at: Iteration) -> Result<(), MapError> {
        for (own, load, view) in self.staged.iter().filter_map(|own| Some((own, own.copied?, own.copied?.kind.view()?)))
        {
            let indices = self.replay(builder, &load.operands, at, Renamed::default())?;
            let (mut source, mut destination) =
                (view.clone(), own.ring.written(builder.program_mut(), &own.exchange, at));
            (source.path, destination.mode) = (self.moved(builder.program_mut(), &view.path, at)?, AccessMode::Async);
            builder.op(OpKind::AsyncCopy(Box::new([source, destination])), &indices);
        }
        Ok(())
    }

    /// Writes some of an iteration's tiles, unless they are copied.
    fn write(
        &self,
        builder: &mut KernelBuilder<'_>,
        tiles: &[Staged<'_>],
        at: Iteration,
        fetched: &[Value],
    ) -> Result<(), MapError> {
        let computed = Vec::from_iter(tiles.iter().filter(|own| own.copied.is_none()));
        let known = self.prefetched.iter().copied().zip(fetched.iter().copied()).collect();
        let values = self.replay(builder, &Vec::from_iter(computed.iter().map(|own| own.value)), at, known)?;
        for (own, value) in computed.into_iter().zip(values) {
            let view = own.ring.written(builder.program_mut(), &own.exchange, at);
            builder.store(view, value);
        }
        Ok(())
    }

    /// Makes an iteration's tiles ready in LDS, from its `fetched` loads. Returns those of the next iteration.
    fn publish(
        &self,
        builder: &mut KernelBuilder<'_>,
        at: Iteration,
        fetched: &[Value],
    ) -> Result<Vec<Value>, MapError> {
        let is_later = at.counter == Some(self.counter);
        if self.stages == 1 && is_later && !self.is_ping_pong {
            builder.barrier();
        }
        self.write(builder, &self.staged[if is_later { self.written_early } else { 0 }..], at, fetched)?;
        if self.copies() > 0 {
            builder.op(OpKind::Await((self.copies() * (self.distance() - 1)) as u32), &[]);
        }
        let early = self.is_ping_pong.then(|| self.fetch(builder, at.plus(1)));
        builder.barrier();
        if self.copies_at_once {
            self.copy(builder, at.plus(self.distance()))?;
        }
        early.unwrap_or_else(|| self.fetch(builder, at.plus(1)))
    }

    fn read(&self, builder: &mut KernelBuilder<'_>, run: usize, at: Iteration) -> Result<Vec<Value>, MapError> {
        let load = |&(_, exchange, tile): &(&Op, &Exchange, usize)| {
            let view = self.staged[tile].ring.read(builder, exchange, at)?;
            Ok(builder.load(view))
        };
        self.reads.get(run).into_iter().flatten().map(load).collect()
    }

    /// What the first iteration starts with: its first reads, and the loads that wait in registers.
    fn prologue(&self, builder: &mut KernelBuilder<'_>, first: Option<Value>) -> Result<Vec<Value>, MapError> {
        if !self.staged.is_empty() && !builder.enclosing_loops().is_empty() {
            builder.barrier();
        }
        let fill = |builder: &mut KernelBuilder<'_>, size: Expr, bounds: [Option<Value>; 2]| {
            if self.copies() == 0 {
                return Ok(());
            }
            let fill = builder.program_mut().add_dim("fill", Role::Loop, size);
            let at = Iteration { counter: Some(fill), ahead: 0 };
            builder.try_for_range(fill, bounds, &[], |builder, _| self.copy(builder, at).map(|()| Vec::new())).map(drop)
        };
        let Some(first) = first else {
            let distance = builder.program_mut().exprs_mut().constant(self.distance().into());
            return self.start(builder, Iteration::FIRST, |builder| fill(builder, distance, [None; 2]));
        };
        // A loop of one turn gives the first index to a dimension.
        let size = builder[self.counter].size;
        let longer = (builder.program_mut().exprs_mut().terms().of(size) + self.stages).expr();
        let once = builder.program_mut().add_dim("start", Role::Loop, size);
        let scalar = Some(builder.type_of(first).scalar).filter(|own| own.bits() >= 64).unwrap_or(Scalar::I64);
        let (first, greatest) = (builder.converted(scalar, first), builder.exprs().range(size).hi.min(1 << 62));
        let [zero, greatest] = [0, greatest as u128].map(|bits| builder.constant(scalar, bits));
        let first = builder.arithmetic(Arithmetic::Max, [first, zero]);
        let first = builder.arithmetic(Arithmetic::Min, [first, greatest]);
        let first = builder.converted(Scalar::I64, first);
        let [one_turn, filled] = [1, self.distance()].map(|count| {
            let count = builder.constant(Scalar::I64, count.into());
            [Some(first), Some(builder.add(first, count))]
        });
        let reads = self.reads.first().into_iter().flatten().filter(|_| !self.is_ping_pong).map(|own| own.0.results[0]);
        let unset = |own: Value| {
            let ty = builder.type_of(own);
            let zero = builder.constant(ty.scalar, 0);
            builder.pack(vec![zero; ty.count])
        };
        let unset =
            Vec::from_iter(self.kept.iter().copied().chain(reads).chain(self.prefetched.iter().copied()).map(unset));
        builder.try_for_range(once, one_turn, &unset, |builder, _| {
            self.start(builder, Iteration { counter: Some(once), ahead: 0 }, |builder| fill(builder, longer, filled))
        })
    }

    /// The prologue for the iteration `at`. `fill` starts the first copies.
    fn start(
        &self,
        builder: &mut KernelBuilder<'_>,
        at: Iteration,
        fill: impl FnOnce(&mut KernelBuilder<'_>) -> Result<(), MapError>,
    ) -> Result<Vec<Value>, MapError> {
        let (fetched, kept) = (self.fetch(builder, at)?, self.replay(builder, &self.kept, at, Renamed::default())?);
        if self.staged.is_empty() {
            return Ok([kept, fetched].concat());
        }
        fill(builder)?;
        let fetched = self.publish(builder, at, &fetched)?;
        Ok([kept, if self.is_ping_pong { Vec::new() } else { self.read(builder, 0, at)? }, fetched].concat())
    }

    /// Starts one of the `products`. The copies start after the first, which hides the time that they take to issue.
    fn multiply(&self, builder: &mut KernelBuilder<'_>, place: usize, renamed: &Renamed) -> Result<Value, MapError> {
        let (now, operands) = (Iteration { counter: Some(self.counter), ahead: 0 }, &self.products[place].1);
        let views = operands.iter().map(|own| own.1.clone()).collect();
        let sums = start(builder, self.products[place].0, views, |own| *renamed.get(&own).unwrap_or(&own));
        if place == 0 {
            self.copy(builder, now.plus(self.distance()))?;
        }
        if self.lag == 0 {
            return Ok(builder.finish_mma(sums));
        }
        if place + 1 == self.products.len() {
            builder.op(OpKind::AwaitMma(self.products.len() as u32), &[]);
        }
        Ok(sums)
    }

    /// Each read of LDS comes a run before its use. So the last run's work comes after the barrier, and hides the next
    /// iteration's first reads.
    fn iteration(
        &self,
        builder: &mut KernelBuilder<'_>,
        early: &FxHashSet<Value>,
        carried: &[Value],
    ) -> Result<Vec<Value>, MapError> {
        let (own, ahead) = carried.split_at(self.body.parameters.len());
        let (kept, ahead) = ahead.split_at(self.kept.len());
        let (read, fetched) = ahead.split_at(ahead.len() - self.prefetched.len());
        let (mut read, mut fetched, now) =
            (read.to_vec(), fetched.to_vec(), Iteration { counter: Some(self.counter), ahead: 0 });
        let mut renamed: Renamed = self.body.parameters.iter().copied().zip(own.iter().copied()).collect();
        renamed.extend(self.kept.iter().copied().zip(kept.iter().copied()));
        let kept = self.replay(builder, &self.kept, now.plus(1), Renamed::default())?;
        let is_read = |op: &Op| {
            self.reads.iter().flatten().any(|own| std::ptr::eq(own.0, op))
                || self.products.iter().flat_map(|own| &own.1).any(|own| op.results.contains(&own.0.fragments))
        };
        let is_early = |op: &Op| op.results.first().is_some_and(|result| early.contains(result));
        let used = self
            .body
            .ops
            .iter()
            .filter(|op| !is_early(op) && !is_read(op))
            .flat_map(Op::uses)
            .chain(self.body.yields.iter().copied());
        let needed: FxHashSet<Value> = self
            .definitions
            .upstream(used.filter(|value| early.contains(value)), |_| true)
            .into_iter()
            .map(|op| op.results[0])
            .collect();
        for op in &self.body.ops {
            let run = self.reads.iter().position(|run| std::ptr::eq(run[0].0, op));
            if self.is_ping_pong && run > Some(0) {
                builder.barrier();
            }
            if run.is_some_and(|run| run + 2 == self.reads.len()) {
                self.write(builder, &self.staged[..self.written_early], now.plus(1), &fetched)?;
            }
            if let Some(run) = run.filter(|_| self.is_ping_pong) {
                renamed.extend(self.reads[run].iter().map(|own| own.0.results[0]).zip(self.read(builder, run, now)?));
                if run == 0 {
                    self.copy(builder, now.plus(self.distance()))?;
                }
                if run + 1 == self.reads.len() && self.stages > 1 {
                    fetched = self.publish(builder, now.plus(1), &fetched)?;
                } else {
                    builder.barrier();
                }
            } else if let Some(run) = run {
                renamed.extend(self.reads[run].iter().map(|own| own.0.results[0]).zip(read));
                let is_last = run + 1 == self.reads.len();
                read = if is_last { Vec::new() } else { self.read(builder, run + 1, now)? };
                if run == 0 && !self.copies_at_once {
                    self.copy(builder, now.plus(self.distance()))?;
                }
                if is_last {
                    fetched = self.publish(builder, now.plus(1), &fetched)?;
                    read = self.read(builder, 0, now.plus(1))?;
                }
            } else if let Some(place) = self.products.iter().position(|own| std::ptr::eq(own.0, op)) {
                let sums = self.multiply(builder, place, &renamed)?;
                renamed.insert(op.results[0], sums);
                if place + 1 == self.products.len() {
                    fetched = self.publish(builder, now.plus(1), &fetched)?;
                }
            } else if !is_read(op)
                && (!is_early(op) || needed.contains(&op.results[0]) && !renamed.contains_key(&op.results[0]))
            {
                builder.repeat(op, &mut renamed);
            }
        }
        if self.is_ping_pong {
            builder.barrier();
            // The one stage is refilled in a turn of its own.
            if self.stages == 1 {
                fetched = self.publish(builder, now.plus(1), &fetched)?;
                builder.barrier();
            }
        }
        Ok(self
            .body
            .yields
            .iter()
            .map(|value| *renamed.get(value).unwrap_or(value))
            .chain(kept)
            .chain(read)
            .chain(fetched)
            .collect())
    }
}

/// Appends what stands for the loop `op`, and returns its results. Only loads of `invariant` buffers move.
pub(super) fn expand(
    builder: &mut KernelBuilder<'_>,
    op: &Op,
    invariant: &FxHashSet<Buffer>,
    machine: &Machine,
) -> Result<Vec<Value>, TileError> {
    let OpKind::For(head, body) = &op.kind else { return Ok(op.results.to_vec()) };
    // An `await` of the author's would count the copies too.
    let cannot_move = body.all_ops().any(|op| matches!(op.kind, OpKind::Await(_)));
    let early = if cannot_move { FxHashSet::default() } else { early_values(body, invariant) };
    let pipeline = Pipeline::new(builder, *head, body, &early, machine)?;
    let initial = [op.operands[..body.parameters.len()].to_vec(), pipeline.prologue(builder, op.bounds()[0])?].concat();
    let mut plain = Loop::from(head.dim);
    plain.is_ping_pong = pipeline.is_ping_pong;
    let mut results = builder
        .try_for_range(plain, op.bounds(), &initial, |builder, carried| pipeline.iteration(builder, &early, carried))?;
    if pipeline.copies() > 0 {
        builder.op(OpKind::Await(0), &[]);
    }
    results.truncate(op.results.len());
    if pipeline.lag > 0 {
        finish_all(builder, &mut results, body);
    }
    Ok(results)
}
