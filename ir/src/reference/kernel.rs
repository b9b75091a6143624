//! The meaning of a kernel: its workgroups, its control flow and its values.

use super::accesses::Deferred;
use super::collective::{Call, OtherPes, teams};
use super::element::{self, Certainty, Element};
use super::memory::{Array, Memory};
use super::panels::Reads;
use super::races::Races;
use super::rings::Rings;
use super::{Access, Heap, Outcome, check_turns, elementwise, fault, loop_bound};
use crate::{
    Block, BoundMap, Buffer, BufferRole, Collective, Dim, Kernel, Op, OpKind, Program, Role, Scope, Sizes, Value,
    try_for_each_point,
};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

/// What a workgroup holds on one PE.
#[derive(Clone, Default)]
pub(super) struct State<'a> {
    /// By the memory's owner.
    pub lds: FxHashMap<Buffer, Memory>,
    /// The asynchronous stores that no `await` has covered, oldest first.
    pub unfinished: VecDeque<Vec<Deferred<'a>>>,
    /// What each unfinished `mma` reads, oldest first.
    pub multiplying: VecDeque<Reads<'a>>,
    /// What the unfinished bulk copies from LDS read.
    pub storing: Reads<'a>,
    /// For each value, the elements of each workitem in turn.
    pub values: Vec<Array>,
}

/// The workitems that are active on each PE.
type Actives = [Vec<usize>];

pub(super) struct Workgroup<'a> {
    pub program: &'a Program,
    pub kernel: &'a Kernel,
    pub sizes: &'a Sizes,
    pub wave_size: u32,
    pub heaps: &'a mut [Heap],
    /// If it has the heap of only one PE, which then comes first.
    pub others: Option<&'a dyn OtherPes>,
    pub observe: &'a mut dyn FnMut(Access),
    pub step: usize,
    /// Its sizes along z, y and x.
    pub grid: &'a [i128],
    pub races: Races,
    pub rings: Rings<'a>,
    /// The buffers with a store that rounding steers, so that any of their elements may differ.
    pub in_doubt: IndexSet<Buffer>,
    pub ids: [i128; 3],
    /// The workgroups before this one.
    pub place: u32,
    pub loops: FxHashMap<Dim, i128>,
    /// The PE in hand, whose state is `own`. The others' is `parked`.
    pub pe: usize,
    pub own: State<'a>,
    parked: Vec<State<'a>>,
    pub maps: FxHashMap<(&'a [Dim], Dim), BoundMap>,
    /// For each exchange's result, where each of its elements stands in the operand.
    pub exchanges: FxHashMap<Value, Vec<Option<usize>>>,
}

pub(super) fn run(
    program: &Program,
    (step, kernel): (usize, &Kernel),
    (sizes, wave_size): (&Sizes, u32),
    (heaps, others): (&mut [Heap], Option<&dyn OtherPes>),
    observe: &mut dyn FnMut(Access),
) -> Outcome {
    let grid =
        kernel.grid.iter().rev().map(|&size| program.exprs().eval(size, sizes)).collect::<Result<Vec<_>, _>>()?;
    let everyone = vec![Vec::from_iter(0..kernel.workitems()); heaps.len()];
    let values = kernel.types.iter().map(|ty| Array::zeros(ty.scalar, ty.count * kernel.workitems())).collect();
    let mut parked = vec![State { values, ..State::default() }; heaps.len()];
    let mut workgroup = Workgroup {
        program,
        kernel,
        sizes,
        wave_size,
        heaps,
        others,
        observe,
        step,
        grid: &grid,
        races: Races::new(program, &program.steps()[step]),
        rings: Rings::default(),
        in_doubt: IndexSet::new(),
        ids: [0; 3],
        place: 0,
        loops: FxHashMap::default(),
        pe: 0,
        own: std::mem::take(&mut parked[0]),
        parked,
        maps: FxHashMap::default(),
        exchanges: FxHashMap::default(),
    };
    try_for_each_point(&grid, |ids| {
        workgroup.ids = [ids[2], ids[1], ids[0]];
        workgroup.produce()?;
        workgroup.run_block(&kernel.body, &everyone)?;
        workgroup.end_rings()?;
        workgroup.place = workgroup.place.saturating_add(1);
        workgroup.on_each_pe(&everyone, |this, _| {
            this.own.lds.drain().for_each(|(owner, lds)| this.races.forget(this.pe, owner, lds.bytes.len()));
            // That takes any `arrive` that is left.
            this.races.full_barrier(this.pe);
            this.own.unfinished.clear();
            this.own.storing.clear();
            Ok(())
        })
    })?;
    for &buffer in workgroup.in_doubt.iter().filter(|&&buffer| program.buffer(buffer).role != BufferRole::Lds) {
        workgroup.heaps.iter_mut().for_each(|heap| heap.memory(program, buffer).forget(program.buffer(buffer).scalar));
    }
    Ok(())
}

impl<'a> Workgroup<'a> {
    /// The number of the PE whose heap comes first.
    pub fn first_pe(&self) -> i128 {
        self.others.map_or(0, |others| others.pe().into())
    }

    fn on_each_pe(&mut self, actives: &Actives, mut work: impl FnMut(&mut Self, &[usize]) -> Outcome) -> Outcome {
        for (pe, active) in actives.iter().enumerate().filter(|(_, active)| !active.is_empty()) {
            std::mem::swap(&mut self.own, &mut self.parked[self.pe]);
            std::mem::swap(&mut self.own, &mut self.parked[pe]);
            self.pe = pe;
            work(self, active)?;
        }
        Ok(())
    }

    fn assign_on_each_pe(&mut self, from: &[Value], to: &[Value], actives: &Actives) -> Outcome {
        self.on_each_pe(actives, |this, active| {
            this.assign(from, to, active);
            Ok(())
        })
    }

    /// Notes that `what`, which is not certain, steers stores to `buffers`.
    pub fn doubt(&mut self, what: &str, certainty: Certainty, buffers: impl IntoIterator<Item = Buffer>) -> Outcome {
        for buffer in buffers {
            if certainty == Certainty::Undefined {
                return Err(self.heaps[self.pe].undefined(self.program, what));
            }
            self.in_doubt.insert(buffer);
        }
        Ok(())
    }

    /// Where a branch's condition or a loop's bound is not certain, neither are its results, nor whatever it stores.
    fn doubt_control(&mut self, op: &Op, conditions: &[Value], active: &[usize]) -> Outcome {
        for &workitem in active {
            let certainties = conditions.iter().map(|&condition| self.held(condition, workitem, 0)[0].certainty);
            let certainty = certainties.max().unwrap_or_default();
            if !certainty.is_certain() {
                self.doubt_blocks(op, workitem, certainty)?;
            }
        }
        Ok(())
    }

    fn doubt_blocks(&mut self, op: &Op, workitem: usize, certainty: Certainty) -> Outcome {
        let inner = op.kind.blocks().into_iter().flat_map(Block::all_ops).flat_map(|op| op.kind.accesses());
        self.doubt("a branch or a loop", certainty, inner.filter(|access| access.1).map(|access| access.0.buffer))?;
        op.results.iter().for_each(|&result| self.steer(result, workitem, certainty));
        Ok(())
    }

    /// Makes a workitem's elements of `value` as uncertain as an index or a condition that chose them.
    pub fn steer(&mut self, value: Value, workitem: usize, by: Certainty) {
        let (ty, held) = (self.kernel.type_of(value), &mut self.own.values[value.index()]);
        for slot in workitem * ty.count..(workitem + 1) * ty.count {
            held.set(slot, element::steered(ty.scalar, held.get(slot), by));
        }
    }

    pub fn run_block(&mut self, block: &'a Block, actives: &Actives) -> Outcome {
        for op in &block.ops {
            match &op.kind {
                OpKind::For(head, body) => self.run_loop(op, head.dim, body, actives)?,
                OpKind::If(then, otherwise) => {
                    let (mut taken, mut skipped) = (vec![Vec::new(); actives.len()], vec![Vec::new(); actives.len()]);
                    self.on_each_pe(actives, |this, active| {
                        (taken[this.pe], skipped[this.pe]) =
                            active.iter().partition(|&&workitem| this.held(op.operands[0], workitem, 0)[0].bits != 0);
                        Ok(())
                    })?;
                    for (block, actives) in [(then, taken), (otherwise, skipped)] {
                        if actives.iter().any(|active| !active.is_empty()) {
                            self.run_block(block, &actives)?;
                            self.assign_on_each_pe(&block.yields, &op.results, &actives)?;
                        }
                    }
                    self.on_each_pe(actives, |this, active| this.doubt_control(op, &op.operands, active))?;
                }
                OpKind::Collective(collective, scope) => self.collective(op, collective, *scope, actives)?,
                _ => self.on_each_pe(actives, |this, active| this.run_op(op, active))?,
            }
        }
        Ok(())
    }

    fn run_loop(&mut self, op: &Op, dim: Dim, body: &'a Block, actives: &Actives) -> Outcome {
        let size = self.program.exprs().eval(self.program[dim].size, self.sizes)?;
        let (initial, bounds) = op.operands.split_at(body.parameters.len());
        let mut ranges = vec![Vec::new(); actives.len()];
        self.on_each_pe(actives, |this, active| {
            let [first, end] = op.bounds();
            let index = |bound: Option<Value>, workitem: usize| {
                bound.map(|bound| loop_bound(this.kernel.type_of(bound).scalar, this.held(bound, workitem, 0)[0], size))
            };
            let range = |&workitem: &usize| {
                (workitem, index(first, workitem).unwrap_or(0)..index(end, workitem).unwrap_or(size))
            };
            ranges[this.pe] = active.iter().map(range).collect();
            Ok(())
        })?;
        self.assign_on_each_pe(initial, &body.parameters, actives)?;
        let mut steered = vec![indexmap::IndexSet::new(); actives.len()];
        let all = || ranges.iter().flatten().map(|own| &own.1);
        for index in all().map(|range| range.start).min().unwrap_or(0)..all().map(|range| range.end).max().unwrap_or(0)
        {
            let within = |own: &Vec<(usize, Range<i128>)>| -> Vec<usize> {
                own.iter().filter(|own| own.1.contains(&index)).map(|own| own.0).collect()
            };
            let mut running: Vec<Vec<usize>> = ranges.iter().map(within).collect();
            if let Some([_, condition]) = op.condition() {
                self.on_each_pe(&running.clone(), |this, active| {
                    let is_in_doubt = |&workitem: &usize| !this.held(condition, workitem, 0)[0].certainty.is_certain();
                    steered[this.pe].extend(active.iter().copied().filter(is_in_doubt));
                    running[this.pe].retain(|&workitem| this.held(condition, workitem, 0)[0].bits != 0);
                    Ok(())
                })?;
                if running.iter().all(Vec::is_empty) && all().all(|range| range.start <= index) {
                    break;
                }
                check_turns(op, index - all().map(|range| range.start).min().unwrap_or(0))?;
            }
            self.loops.insert(dim, index);
            self.run_block(body, &running)?;
            self.assign_on_each_pe(&body.yields, &body.parameters, &running)?;
        }
        self.assign_on_each_pe(&body.parameters, &op.results, actives)?;
        self.on_each_pe(actives, |this, active| {
            steered[this.pe].iter().try_for_each(|&workitem| this.doubt_blocks(op, workitem, Certainty::Bounded))?;
            this.doubt_control(op, bounds, active)
        })
    }

    fn collective(&mut self, op: &Op, collective: &Collective, scope: Scope, actives: &Actives) -> Outcome {
        let (program, ids, loops) = (self.program, self.ids, &self.loops);
        let outer = |dim: Dim| match program[dim].role {
            Role::Workgroup(axis) => ids[axis as usize],
            _ => loops.get(&dim).copied().unwrap_or(0),
        };
        // It is a barrier for those who carry it out.
        let width = if scope == Scope::Workgroup { self.kernel.workitems() } else { self.wave_size as usize };
        let call = Call { program, collective, origin: &op.origin, sizes: self.sizes, outer: &outer };
        if let Some(others) = self.others {
            collective.team_of(others.pe()).into_iter().for_each(|_| self.races.barrier(0, width));
            let number = self.kernel.body.all_ops().position(|own| std::ptr::eq(own, op)).unwrap_or(0);
            let place = format!("at operation {number} of `{}`, in workgroup {ids:?}", self.kernel.name);
            return call.run_apart(others, &place, &mut self.heaps[0]);
        }
        let mut present = Vec::new();
        for team in teams(collective, program.pe_count()) {
            let (absent, here): (Vec<u32>, Vec<u32>) = team.members().partition(|&pe| actives[pe as usize].is_empty());
            here.iter().for_each(|&pe| self.races.barrier(pe as usize, width));
            match absent.first() {
                _ if here.is_empty() => {}
                Some(pe) => return Err(fault(&op.origin, format!("PE {pe} never arrives at this collective"))),
                None => present.push(team),
            }
        }
        call.run(present, self.heaps)
    }

    fn run_op(&mut self, op: &'a Op, active: &[usize]) -> Outcome {
        match &op.kind {
            OpKind::Coordinate(_, path) | OpKind::Valid(path) => self.locate(op, path, active)?,
            OpKind::Load(view) => self.load(op, view, active)?,
            OpKind::Atomic(view) => self.update(op, view, active)?,
            OpKind::Store(view) if view.mode.atomic().is_some() => self.update(op, view, active)?,
            OpKind::Store(view) => {
                let elements = self.own.values[op.operands[0].index()].clone();
                self.store(op, view, &elements, active)?;
            }
            OpKind::AsyncCopy(views) => {
                let elements = self.gather(op, &views[0], active)?;
                self.store(op, &views[1], &elements, active)?;
            }
            OpKind::BulkCopy(views) => self.store_boxes(op, views)?,
            OpKind::AwaitBulk => self.finish_bulk()?,
            // It ran when the workgroup started.
            OpKind::Producer(_) => {}
            OpKind::Fill(ring, copies) => self.fill(op, *ring, copies)?,
            OpKind::Receive(ring) => self.receive(op, *ring)?,
            OpKind::Release(ring, kept) => self.release(*ring, *kept)?,
            OpKind::Exchange(exchange) => self.exchange(op, exchange)?,
            OpKind::Shuffle(shuffle) => self.shuffle(op, *shuffle)?,
            OpKind::Reduce(reduction) => self.reduce(op, *reduction),
            OpKind::Barrier => self.races.full_barrier(self.pe),
            OpKind::Collect(elements) => self.collect(op, *elements as usize)?,
            OpKind::Arrive => self.races.arrive(self.pe),
            OpKind::GroupBarrier(width) => self.races.barrier(self.pe, *width as usize),
            OpKind::Await(allowed) => self.finish_stores(*allowed as usize)?,
            OpKind::Mma(mma) => self.mma(op, *mma, active),
            OpKind::LdsMma(mma, views) => self.lds_mma(op, *mma, views, active)?,
            OpKind::AwaitMma(allowed) => self.finish_products(*allowed as usize)?,
            OpKind::Finish => self.finish_products(0).map(|()| self.assign(&op.operands, &op.results, active))?,
            OpKind::Dft(..)
            | OpKind::Relabel(_)
            | OpKind::Contract(..)
            | OpKind::ReduceOver(..)
            | OpKind::ArgReduce(..)
            | OpKind::ScanOver(..)
            | OpKind::Layout(_) => {
                return Err(fault(&op.origin, "it works on tensors or tiles".to_owned()));
            }
            OpKind::Constant(..)
            | OpKind::Arithmetic(_)
            | OpKind::Compare(_)
            | OpKind::Select
            | OpKind::Convert(_)
            | OpKind::Bitcast(_)
            | OpKind::Complex
            | OpKind::Real
            | OpKind::Imag => self.elementwise(op, active),
            OpKind::Extract(index) => {
                for &workitem in active {
                    let element = self.held(op.operands[0], workitem, *index);
                    self.own.values[op.results[0].index()].set(workitem, element);
                }
            }
            OpKind::Pack => self.assign(&op.operands, &op.results, active),
            OpKind::For(..) | OpKind::If(..) | OpKind::Collective(..) => unreachable!("all PEs run these together"),
        }
        Ok(())
    }

    /// One of a workitem's elements of `value`. If it has only one, that is repeated.
    pub fn held(&self, value: Value, workitem: usize, place: usize) -> Element {
        let count = self.kernel.type_of(value).count;
        self.own.values[value.index()].get(workitem * count + place % count)
    }

    /// Deals the elements of `from` out to `to`, reading all before writing any.
    fn assign(&mut self, from: &[Value], to: &[Value], active: &[usize]) {
        let kernel = self.kernel;
        let slots = |values: &[Value]| -> Vec<(Value, usize)> {
            values.iter().flat_map(|&value| (0..kernel.type_of(value).count).map(move |place| (value, place))).collect()
        };
        let (from, to, mut elements) = (slots(from), slots(to), Vec::new());
        for &workitem in active {
            elements.extend(from.iter().map(|&(value, place)| self.held(value, workitem, place)));
            for (&(value, place), element) in to.iter().zip(elements.drain(..)) {
                self.own.values[value.index()].set(workitem * kernel.type_of(value).count + place, element);
            }
        }
    }

    fn elementwise(&mut self, op: &Op, active: &[usize]) {
        let ty = self.kernel.type_of(op.results[0]);
        let types = [op.operands.first().map_or(ty.scalar, |&value| self.kernel.type_of(value).scalar), ty.scalar];
        for &workitem in active {
            for place in 0..ty.count {
                let operand = |number: usize| {
                    op.operands.get(number).map_or_else(Element::default, |&value| self.held(value, workitem, place))
                };
                let result = elementwise::compute(&op.kind, types, std::array::from_fn(operand));
                self.own.values[op.results[0].index()].set(workitem * ty.count + place, result.unwrap_or_default());
            }
        }
    }
}
