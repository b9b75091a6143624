//! The questions that a whole program raises.

use super::collisions::{Coordinate, Rivalry};
use super::search::Effort;
use super::walk::Key;
use super::{Counterexample, Finding, Property, Prover, Verdict};
use ordinate_ir::{
    AccessMode, Axis, Block, BufferRole, Collective, Dim, Exchange, Kernel, MapError, Op, OpKind, Origin, Program,
    Role, Sizes, Step, View,
};
use std::ops::RangeInclusive;

/// Every two stores to one buffer are compared, up to this many.
const MOST_STORES: usize = 32;

/// An operation, and where it stands among the kernel's branches, loops and barriers.
struct Site<'p> {
    op: &'p Op,
    is_conditional: bool,
    /// The number of barriers before it in the text.
    epoch: usize,
    /// The enclosing loops that hold a barrier, each with the epochs that it spans.
    loops: Vec<(Dim, RangeInclusive<usize>)>,
}

/// A barrier in a branch may not be reached, so it is not counted as separating anything.
fn collect_sites<'p>(block: &'p Block, is_conditional: bool, epoch: &mut usize, sites: &mut Vec<Site<'p>>) {
    for op in &block.ops {
        let (first_site, first_epoch) = (sites.len(), *epoch);
        sites.push(Site { op, is_conditional, epoch: *epoch, loops: Vec::new() });
        *epoch += usize::from(matches!(op.kind, OpKind::Barrier) && !is_conditional);
        for inner in op.kind.blocks() {
            collect_sites(inner, is_conditional || op.is_steered(), epoch, sites);
        }
        if let OpKind::For(head, _) = op.kind
            && *epoch > first_epoch
        {
            sites[first_site..].iter_mut().for_each(|site| site.loops.push((head.dim, first_epoch..=*epoch)));
        }
    }
}

/// The prover does not follow data, so it cannot tell that a branch is taken at its counterexample.
fn unless_uncertain(verdict: Verdict, is_uncertain: bool) -> Verdict {
    if is_uncertain && verdict != Verdict::Proved { Verdict::Unknown } else { verdict }
}

/// A store that repeats in a loop is most often an attempt to accumulate.
fn with_advice_for_loops(mut verdict: Verdict, repeats: bool) -> Verdict {
    if let Verdict::Refuted(counterexample) = &mut verdict
        && repeats
    {
        counterexample.consequence += "; to accumulate, `carry` the value and store it after the loop";
    }
    verdict
}

struct Audit<'p> {
    prover: Prover<'p>,
    findings: Vec<Finding>,
}

/// Asks every question of a verified program: its claims and custom inverses, and for each path
/// its bounds, its divisors and, if it is written through, its collisions.
pub fn prove(program: &Program) -> Result<Vec<Finding>, MapError> {
    let mut audit = Audit { prover: Prover::new(program)?, findings: Vec::new() };
    if !audit.prover.accepted.is_empty() {
        let verdict = audit.prover.accepts_some_sizes();
        let names: Vec<&str> = program.parameters().iter().map(|parameter| parameter.name.as_str()).collect();
        audit.record(Property::Launchable, names.join(", "), &program.parameters()[0].origin, verdict);
    }
    for claim in program.claims() {
        let verdict = audit.prover.bijection(&claim.from, &claim.to)?;
        audit.record(
            Property::Bijection,
            format!("{} -> {}", program.list(&claim.from), program.list(&claim.to)),
            &claim.origin,
            verdict,
        );
    }
    for id in program.transforms().filter(|&id| program[id].kind.has_claimed_inverse()) {
        let verdict = audit.prover.inverse(id)?;
        audit.record(Property::Inverse, program.describe(id), &program[id].origin, verdict);
    }
    for step in program.steps() {
        match step {
            Step::Kernel(kernel) => audit.kernel(kernel)?,
            Step::Tile(tile) => audit.tile_block(&tile.kernel, &tile.kernel.body, (&[], false), &mut Vec::new())?,
            Step::Copy(_) | Step::Dft(_) | Step::Map(_) | Step::Collective(_) => audit.tensor_operation(step)?,
            other => audit.record(
                Property::Bounds,
                "a step that the prover does not know".to_owned(),
                other.origin(),
                Verdict::Unknown,
            ),
        }
    }
    Ok(audit.findings)
}

impl<'p> Audit<'p> {
    fn record(&mut self, property: Property, subject: String, origin: &Origin, verdict: Verdict) {
        self.findings.push(Finding { property, subject, position: origin.position, verdict });
    }

    fn path(
        &mut self,
        subject: String,
        from: &[Dim],
        to: &[Dim],
        origin: &Origin,
        is_conditional: bool,
    ) -> Result<(), MapError> {
        let verdicts = [
            (Property::NoZeroDivisor, self.prover.no_zero_divisor(from, to)?),
            (Property::Bounds, self.prover.bounds(from, to)?),
        ];
        for (property, verdict) in verdicts {
            self.record(property, subject.clone(), origin, unless_uncertain(verdict, is_conditional));
        }
        Ok(())
    }

    /// The path of an operation on tensors or tiles that has no view.
    fn own_path(&mut self, op: &Op, is_conditional: bool) -> Result<(), MapError> {
        let (from, to): (&[Dim], &[Dim]) = match &op.kind {
            OpKind::Relabel(relabel) => (&relabel.from, &relabel.to),
            OpKind::Coordinate(_, path) | OpKind::Valid(path) => (&path.from, &[path.to]),
            _ => return Ok(()),
        };
        let program = self.prover.program;
        self.path(format!("{} -> {}", program.list(from), program.list(to)), from, to, &op.origin, is_conditional)
    }

    /// Stores to tensors or tiles have no order among themselves, so `view` must share no element with an `earlier` one.
    fn apart_from(&mut self, earlier: &[&View], view: &View, mut verdict: Verdict) -> Result<Verdict, MapError> {
        let program = self.prover.program;
        for earlier in
            earlier.iter().filter(|earlier| program.memory_of(earlier.buffer) == program.memory_of(view.buffer))
        {
            let has_data = [earlier, view].iter().any(|view| !program.data_dims(&view.path.from).is_empty());
            verdict = verdict.and(|| {
                self.prover.disjoint([earlier, view], Effort::Full).map(|own| unless_uncertain(own, has_data))
            })?;
        }
        Ok(verdict)
    }

    /// A block of a tile kernel inside `loops`. Workgroups, iterations and the points of a tile are all rivals.
    fn tile_block(
        &mut self,
        kernel: &Kernel,
        block: &'p Block,
        (loops, is_conditional): (&[Dim], bool),
        stores: &mut Vec<&'p View>,
    ) -> Result<(), MapError> {
        let program = self.prover.program;
        for op in &block.ops {
            self.own_path(op, is_conditional)?;
            if let OpKind::For(head, body) = &op.kind {
                self.tile_block(
                    kernel,
                    body,
                    (&[loops, &[head.dim]].concat(), is_conditional || op.is_steered()),
                    stores,
                )?;
            }
            let Some(view) = op.kind.view() else { continue };
            self.path(program.view_text(view), &view.path.from, &[view.path.to], &op.origin, is_conditional)?;
            if op.results.is_empty() && view.mode.atomic().is_none() && op.indices().is_empty() {
                let ([mut apart, _], route) = (self.hardware(kernel), program.route_of(&view.path)?);
                let points = view.path.from.iter().filter(|&&dim| program[dim].role.is_plain());
                apart.extend(loops.iter().chain(points).map(|&dim| self.prover.coordinate(dim)));
                let own = self.prover.no_collision([&route, &route], &Rivalry::new(&apart, &[]))?;
                let own = with_advice_for_loops(own, loops.iter().any(|dim| !view.path.from.contains(dim)));
                let is_bounded = kernel.body.all_ops().any(Op::is_steered);
                let verdict = unless_uncertain(own, is_conditional).and(|| {
                    self.apart_from(stores, view, Verdict::Proved).map(|own| unless_uncertain(own, is_bounded))
                })?;
                stores.push(view);
                self.record(Property::NoCollision, program.view_text(view), &op.origin, verdict);
            }
        }
        Ok(())
    }

    fn tensor_operation(&mut self, step: &Step) -> Result<(), MapError> {
        let (program, origin) = (self.prover.program, step.origin());
        step.ops().try_for_each(|op| self.own_path(op, false))?;
        let mut stores: Vec<&View> = Vec::new();
        for (view, is_write) in step.accesses() {
            let is_atomic = view.mode.atomic().is_some();
            if is_write || !is_atomic {
                let own = step.ops().find(|op| op.kind.view() == Some(view)).map_or(origin, |op| &op.origin);
                self.path(program.view_text(view), &view.path.from, &[view.path.to], own, false)?;
            }
            // The points of an atomic or a scatter may meet. Those of two stores may not, unless both are atomic.
            let may_collide = is_atomic || !program.data_dims(&view.path.from).is_empty();
            let is_rival = |other: &&View| {
                program.memory_of(other.buffer) == program.memory_of(view.buffer)
                    && !(is_atomic && other.mode.atomic().is_some())
            };
            let rivals: Vec<&View> = stores.iter().copied().filter(is_rival).collect();
            stores.extend(is_write.then_some(view));
            if !is_write || may_collide && rivals.is_empty() {
                continue;
            }
            let own =
                if may_collide { Verdict::Unknown } else { self.prover.injection(&view.path.from, &[view.path.to])? };
            let verdict = self.apart_from(&rivals, view, own)?;
            self.record(Property::NoCollision, program.view_text(view), origin, verdict);
        }
        Ok(())
    }

    fn kernel(&mut self, kernel: &Kernel) -> Result<(), MapError> {
        let program = self.prover.program;
        let mut sites = Vec::new();
        collect_sites(&kernel.body, false, &mut 0, &mut sites);
        let has_uncounted_barrier = sites.iter().any(|site| match site.op.kind {
            OpKind::Barrier => site.is_conditional,
            OpKind::GroupBarrier(_) | OpKind::Collect(_) => true,
            _ => false,
        });
        let is_filled =
            |op: &Op| kernel.producer().is_some_and(|block| block.all_ops().any(|own| std::ptr::eq(own, op)));
        let mut stores: Vec<(&Site<'_>, &View)> = Vec::new();
        for site in &sites {
            let (kind, origin) = (&site.op.kind, &site.op.origin);
            let mut path = |from: &[Dim], to: &[Dim]| {
                let subject = kind.view().map_or_else(
                    || format!("{} -> {}", program.list(from), program.list(to)),
                    |view| program.view_text(view),
                );
                self.path(subject, from, to, origin, site.is_conditional)
            };
            kind.path().map_or(Ok(()), |ends| path(&ends.from, &[ends.to]))?;
            kind.view().and_then(|view| Some(path(&view.path.from, &[view.peer?]))).transpose()?;
            if let OpKind::Collective(call, _) = kind {
                self.collective(kernel, call, site)?;
            } else if let OpKind::Exchange(exchange) = kind {
                path(&exchange.source, &exchange.tile).and_then(|()| path(&exchange.target, &exchange.tile))?;
                self.exchange(kernel, exchange, origin)?;
            }
            let view = match kind {
                OpKind::Store(view) => view,
                OpKind::AsyncCopy(_) | OpKind::BulkCopy(_) | OpKind::LdsMma(..) => {
                    let views = kind.accesses();
                    for (view, _) in &views {
                        self.path(
                            program.view_text(view),
                            &view.path.from,
                            &[view.path.to],
                            origin,
                            site.is_conditional,
                        )?;
                    }
                    // A view of panels names only where they start. The reference checks that a fill writes nothing twice.
                    match views.last() {
                        Some(&(view, _)) if !view.mode.names_panels() && !is_filled(site.op) => view,
                        _ => continue,
                    }
                }
                _ => continue,
            };
            if view.mode.synchronises() || view.mode.atomic().is_some() || view.mode == AccessMode::Scatter {
                continue;
            }
            stores.push((site, view));
            let rivals: Vec<_> = stores
                .iter()
                .rev()
                .filter(|(_, other)| program.memory_of(other.buffer) == program.memory_of(view.buffer))
                .take(MOST_STORES + 1)
                .collect();
            let mut verdict = if rivals.len() > MOST_STORES { Verdict::Unknown } else { Verdict::Proved };
            for &&earlier in rivals.iter().take(MOST_STORES) {
                verdict = verdict.and(|| self.stores(kernel, earlier, (site, view), has_uncounted_barrier))?;
            }
            self.record(Property::NoCollision, program.view_text(view), origin, verdict);
        }
        Ok(())
    }

    /// Each iteration of a loop is a call of its own, so only workgroups and points are rivals.
    fn collective(&mut self, kernel: &Kernel, call: &Collective, site: &Site<'_>) -> Result<(), MapError> {
        let (program, origin, written) = (self.prover.program, &site.op.origin, &call.destination);
        for view in [&call.source, written] {
            self.path(program.view_text(view), &view.path.from, &[view.path.to], origin, site.is_conditional)?;
        }
        let [mut apart, _] = self.hardware(kernel);
        apart.extend(call.points(program).into_iter().chain(call.blocks).map(|dim| self.prover.coordinate(dim)));
        let loops = written.path.from.iter().filter(|&&dim| program[dim].role == Role::Loop);
        let shared: Vec<Coordinate> = loops.map(|&dim| self.prover.coordinate(dim)).collect();
        let route = program.route_of(&written.path)?;
        let verdict = self.prover.no_collision([&route, &route], &Rivalry::new(&apart, &shared))?;
        self.record(
            Property::NoCollision,
            program.view_text(written),
            origin,
            unless_uncertain(verdict, site.is_conditional),
        );
        Ok(())
    }

    fn exchange(&mut self, kernel: &Kernel, exchange: &Exchange, origin: &Origin) -> Result<(), MapError> {
        let program = self.prover.program;
        let subject = format!("{} -> {}", program.list(&exchange.source), program.list(&exchange.tile));
        if !program.data_dims(&exchange.source).is_empty() {
            self.record(Property::NoCollision, subject, origin, Verdict::Unknown);
            return Ok(());
        }
        let [_, mut holders] = self.hardware(kernel);
        holders.extend(program.registers(&exchange.source).into_iter().map(|dim| self.prover.coordinate(dim)));
        let route = program.route(&exchange.source, &exchange.tile)?;
        let verdict = self.prover.no_collision([&route, &route], &Rivalry::new(&holders, &[]))?;
        self.record(Property::NoCollision, subject.clone(), origin, verdict);
        let verdict = match program.exchange_tables(kernel, exchange) {
            Ok(_) => Verdict::Proved,
            Err(MapError::NotHeld { point, .. }) => Verdict::Refuted(Counterexample {
                sizes: Sizes::new(),
                points: vec![exchange.tile.iter().map(|&dim| program[dim].name.clone()).zip(point).collect()],
                consequence: "is asked for, and no workitem holds it".to_owned(),
            }),
            Err(_) => Verdict::Unknown,
        };
        self.record(Property::Coverage, subject, origin, verdict);
        Ok(())
    }

    fn hardware(&mut self, kernel: &Kernel) -> [Vec<Coordinate>; 2] {
        let coordinate = |role: Role, kind: &str, axis: Axis, size| Coordinate {
            key: Key::Hardware(role),
            name: format!("{kind}.{}", ["x", "y", "z"][axis as usize]),
            size,
        };
        let exprs = &mut self.prover.exprs;
        let workgroups =
            Axis::ALL.map(|axis| coordinate(Role::Workgroup(axis), "workgroup", axis, kernel.grid[axis as usize]));
        let workitems = Axis::ALL.map(|axis| {
            coordinate(Role::Workitem(axis), "workitem", axis, exprs.constant(kernel.block[axis as usize].into()))
        });
        [workgroups, workitems].map(|axes| axes.into_iter().filter(|axis| exprs.value(axis.size) != Some(1)).collect())
    }

    /// Whether two workitems can write one element through these stores, with no barrier between.
    fn stores(
        &mut self,
        kernel: &Kernel,
        earlier: (&Site<'_>, &View),
        later: (&Site<'_>, &View),
        has_uncounted_barrier: bool,
    ) -> Result<Verdict, MapError> {
        let program = self.prover.program;
        // A barrier that was started early does not separate all that stands on its two sides.
        let is_early =
            earlier.0.epoch != later.0.epoch && kernel.body.ops.iter().any(|op| matches!(op.kind, OpKind::Arrive));
        let is_lds = program.buffer(later.1.buffer).role == BufferRole::Lds;
        if !is_lds && (earlier.1.peer.is_some() || later.1.peer.is_some()) || is_early {
            return Ok(Verdict::Unknown);
        }
        let starts = earlier.1.path.from.iter().chain(&later.1.path.from);
        let pe = Vec::from_iter(
            starts.copied().find(|&dim| program[dim].role == Role::Pe).map(|dim| self.prover.coordinate(dim)),
        );
        let [workgroups, workitems] = self.hardware(kernel);
        let route =
            |view: &View| program.route(&view.path.from, &Vec::from_iter([view.path.to].into_iter().chain(view.peer)));
        let (first, second) = (route(earlier.1)?, route(later.1)?);
        let is_conditional =
            [earlier.0, later.0].iter().any(|site| site.is_conditional || !site.op.indices().is_empty());
        let views = [earlier.1, later.1];
        let mut verdict = Verdict::Proved;
        if !is_lds {
            verdict = unless_uncertain(
                self.prover
                    .no_collision([&first, &second], &Rivalry::new(&workgroups, &pe).of_views(program, views))?,
                is_conditional,
            );
        }
        if later.1.mode == AccessMode::Bulk {
            // Nothing orders the copies of one workgroup either.
            let is_own = |&&dim: &&Dim| !matches!(program[dim].role, Role::Workgroup(_));
            let points =
                Vec::from_iter(later.1.path.from.iter().filter(is_own).map(|&dim| self.prover.coordinate(dim)));
            let own = match std::ptr::eq(earlier.1, later.1) {
                true => self.prover.no_collision([&first, &second], &Rivalry::new(&points, &workgroups))?,
                false => self.prover.disjoint(views, Effort::Full)?,
            };
            return verdict.and(|| Ok(unless_uncertain(own, is_conditional)));
        }
        let common: Vec<_> = earlier.0.loops.iter().filter(|enclosing| later.0.loops.contains(enclosing)).collect();
        // Of a loop that holds only one of the stores, just the first or the last iteration meets the other.
        let is_uncertain =
            is_conditional || has_uncounted_barrier || earlier.0.loops.len().max(later.0.loops.len()) > common.len();
        let iterations = common.iter().map(|&&(dim, _)| self.prover.coordinate(dim));
        let shared: Vec<Coordinate> = workgroups.iter().cloned().chain(pe).chain(iterations).collect();
        let mut within = |shared: &[Coordinate], ahead: Option<Key>, is_uncertain: bool| {
            let workgroup_size = (is_lds && kernel.across > 1).then(|| kernel.workgroup_size() as u32);
            let rivalry =
                Rivalry { ahead, workgroup_size, ..Rivalry::new(&workitems, shared).of_views(program, views) };
            let verdict = self.prover.no_collision([&first, &second], &rivalry);
            verdict.map(|verdict| unless_uncertain(verdict, is_uncertain))
        };
        if earlier.0.epoch == later.0.epoch {
            return verdict.and(|| within(&shared, None, is_uncertain));
        }
        // The end of one iteration runs together with the start of the next. Inner loops come first.
        let mut wrapping = common.iter().filter(|(_, epochs)| (earlier.0.epoch..=later.0.epoch) == *epochs);
        if let Some(&&(dim, _)) = wrapping.next() {
            verdict = verdict.and(|| within(&shared, Some(Key::Dim(dim)), is_uncertain))?;
        }
        if wrapping.next().is_some() {
            verdict = verdict.and(|| within(&workgroups, None, true))?;
        }
        Ok(verdict)
    }
}
