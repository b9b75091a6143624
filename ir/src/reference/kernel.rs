//! The meaning of a kernel.

use super::collective::Call;
use super::races::Races;
use super::{Access, Memory, ReferenceError, Rounding, arithmetic, fault, in_bounds};
use crate::{
    AccessMode, Block, BoundMap, Buffer, BufferRole, Collective, Dim, Kernel, Op, OpKind, Program, Role, Scalar, Sizes,
    Value, View, try_for_each_point, unflatten,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

pub(super) type Outcome<T = ()> = Result<T, ReferenceError>;

/// An element for some bytes of LDS, by their memory's owner.
type LdsWrite = (Buffer, Range<usize>, u128);

/// What a workgroup holds on one PE.
#[derive(Clone, Default)]
pub(super) struct State {
    /// The bytes that it has written, by their memory's owner; the others are undefined.
    lds: FxHashMap<Buffer, Vec<Option<u8>>>,
    /// The asynchronous stores that no `await` has covered, oldest first.
    unfinished: VecDeque<Vec<LdsWrite>>,
    /// For each value, the elements of each workitem in turn.
    pub values: Vec<Vec<u128>>,
}

/// The workitems that are active on each PE.
type Actives = [Vec<usize>];

pub(super) struct Workgroup<'a> {
    pub program: &'a Program,
    pub kernel: &'a Kernel,
    sizes: &'a Sizes,
    pub wave_size: u32,
    memories: &'a mut [Memory],
    observe: &'a mut dyn FnMut(Access),
    step: usize,
    /// Its sizes along z, y and x.
    grid: &'a [i128],
    races: Races,
    pub ids: [i128; 3],
    pub rounding: &'a mut Rounding,
    loops: FxHashMap<Dim, i128>,
    /// The PE in hand, whose state is `own`. The others' is `parked`.
    pe: usize,
    pub own: State,
    parked: Vec<State>,
    maps: FxHashMap<(&'a [Dim], Dim), BoundMap>,
    /// For each exchange's result, where each of its elements stands in the operand.
    pub exchanges: FxHashMap<Value, Vec<Option<usize>>>,
}

pub(super) fn run(
    program: &Program,
    (step, kernel): (usize, &Kernel),
    (sizes, wave_size): (&Sizes, u32),
    memories: &mut [Memory],
    observe: &mut dyn FnMut(Access),
    rounding: &mut Rounding,
) -> Outcome {
    let grid =
        kernel.grid.iter().rev().map(|&size| program.exprs().eval(size, sizes)).collect::<Result<Vec<_>, _>>()?;
    let everyone = vec![Vec::from_iter(0..kernel.workitems()); memories.len()];
    let values = kernel.types.iter().map(|ty| vec![0; ty.count * kernel.workitems()]).collect();
    let mut parked = vec![State { values, ..State::default() }; memories.len()];
    let mut workgroup = Workgroup {
        program,
        kernel,
        sizes,
        wave_size,
        memories,
        observe,
        step,
        grid: &grid,
        races: Races::new(program, &program.steps()[step]),
        ids: [0; 3],
        rounding,
        loops: FxHashMap::default(),
        pe: 0,
        own: std::mem::take(&mut parked[0]),
        parked,
        maps: FxHashMap::default(),
        exchanges: FxHashMap::default(),
    };
    try_for_each_point(&grid, |ids| {
        workgroup.ids = [ids[2], ids[1], ids[0]];
        workgroup.races.start_workgroup();
        for state in workgroup.parked.iter_mut().chain([&mut workgroup.own]) {
            state.lds.clear();
            state.unfinished.clear();
        }
        workgroup.run_block(&kernel.body, &everyone)
    })
}

impl<'a> Workgroup<'a> {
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

    fn run_block(&mut self, block: &'a Block, actives: &Actives) -> Outcome {
        for op in &block.ops {
            match &op.kind {
                OpKind::For(dim, body) => {
                    self.assign_on_each_pe(&op.operands, &body.parameters, actives)?;
                    for index in 0..self.program.exprs().eval(self.program[*dim].size, self.sizes)? {
                        self.loops.insert(*dim, index);
                        self.run_block(body, actives)?;
                        self.assign_on_each_pe(&body.yields, &body.parameters, actives)?;
                    }
                    self.assign_on_each_pe(&body.parameters, &op.results, actives)?;
                }
                OpKind::If(then, otherwise) => {
                    let (mut taken, mut skipped) = (vec![Vec::new(); actives.len()], vec![Vec::new(); actives.len()]);
                    self.on_each_pe(actives, |this, active| {
                        (taken[this.pe], skipped[this.pe]) =
                            active.iter().partition(|&&workitem| this.held(op.operands[0], workitem)[0] != 0);
                        Ok(())
                    })?;
                    for (block, actives) in [(then, taken), (otherwise, skipped)] {
                        if actives.iter().any(|active| !active.is_empty()) {
                            self.run_block(block, &actives)?;
                            self.assign_on_each_pe(&block.yields, &op.results, &actives)?;
                        }
                    }
                }
                OpKind::Collective(collective, _) => self.collective(op, collective, actives)?,
                _ => self.on_each_pe(actives, |this, active| this.run_op(op, active))?,
            }
        }
        Ok(())
    }

    fn collective(&mut self, op: &Op, collective: &Collective, actives: &Actives) -> Outcome {
        let (program, ids, loops) = (self.program, self.ids, &self.loops);
        let (absent, present): (Vec<u32>, Vec<u32>) =
            collective.team.members().partition(|&pe| actives[pe as usize].is_empty());
        let outer = |dim: Dim| match program[dim].role {
            Role::Workgroup(axis) => ids[axis as usize],
            _ => loops.get(&dim).copied().unwrap_or(0),
        };
        match absent.first() {
            _ if present.is_empty() => Ok(()),
            Some(pe) => Err(fault(&op.origin, format!("PE {pe} never arrives at this collective"))),
            None => {
                Call { program, collective, origin: &op.origin, sizes: self.sizes, outer: &outer }.run(self.memories)
            }
        }
    }

    fn run_op(&mut self, op: &'a Op, active: &[usize]) -> Outcome {
        let kernel = self.kernel;
        let scalar = op.operands.first().map_or(Scalar::Bool, |&value| kernel.type_of(value).scalar);
        match &op.kind {
            OpKind::Coordinate(scalar, path) => {
                for (_, slot, index) in self.follow(op, (&path.from, path.to), active)? {
                    self.own.values[op.results[0].index()][slot] = scalar.truncate(index.unwrap_or(0).cast_unsigned());
                }
            }
            OpKind::Valid(path) => {
                for (_, slot, index) in self.follow(op, (&path.from, path.to), active)? {
                    self.own.values[op.results[0].index()][slot] = index.is_some().into();
                }
            }
            OpKind::Load(view) | OpKind::Store(view) => self.access(op, view, active)?,
            OpKind::Exchange(exchange) => self.exchange(op, exchange)?,
            OpKind::Shuffle(shuffle) => self.shuffle(op, *shuffle)?,
            OpKind::Reduce(reduction) => self.reduce(op, *reduction),
            OpKind::Barrier | OpKind::GroupBarrier(_) => {}
            &OpKind::Await(allowed) => {
                let finished = self.own.unfinished.len().saturating_sub(allowed as usize);
                let writes: Vec<LdsWrite> = self.own.unfinished.drain(..finished).flatten().collect();
                writes.into_iter().for_each(|(owner, bytes, bits)| self.write_lds(owner, bytes, Some(bits)));
            }
            OpKind::Mma(mma) => self.mma(op, *mma, active),
            OpKind::Dft(..) | OpKind::Relabel(_) | OpKind::Contract(..) => {
                return Err(fault(&op.origin, "it belongs in a `map`".to_owned()));
            }
            OpKind::Constant(..)
            | OpKind::Arithmetic(_)
            | OpKind::Compare(_)
            | OpKind::Select
            | OpKind::Convert(_)
            | OpKind::Complex
            | OpKind::Real
            | OpKind::Imag => {
                self.elementwise(op, active, |operands| {
                    arithmetic::elementwise(&op.kind, scalar, operands).unwrap_or(0)
                });
            }
            OpKind::Extract(index) => {
                for &workitem in active {
                    self.own.values[op.results[0].index()][workitem] = self.held(op.operands[0], workitem)[*index];
                }
            }
            OpKind::Pack => self.assign(&op.operands, &op.results, active),
            OpKind::For(..) | OpKind::If(..) | OpKind::Collective(..) => unreachable!("all PEs run these together"),
        }
        Ok(())
    }

    pub fn held(&self, value: Value, workitem: usize) -> &[u128] {
        let count = self.kernel.type_of(value).count;
        &self.own.values[value.index()][workitem * count..][..count]
    }

    /// Deals the elements of `from` out to `to`, reading all before writing any.
    fn assign(&mut self, from: &[Value], to: &[Value], active: &[usize]) {
        for &workitem in active {
            let elements: Vec<u128> = from.iter().flat_map(|&value| self.held(value, workitem)).copied().collect();
            let mut elements = elements.as_slice();
            for &value in to {
                let count = self.kernel.type_of(value).count;
                self.own.values[value.index()][workitem * count..][..count].copy_from_slice(&elements[..count]);
                elements = &elements[count..];
            }
        }
    }

    fn elementwise(&mut self, op: &Op, active: &[usize], compute: impl Fn([u128; 3]) -> u128) {
        let count = self.kernel.type_of(op.results[0]).count;
        for &workitem in active {
            for element in 0..count {
                let mut operands = [0; 3];
                for (bits, &operand) in operands.iter_mut().zip(&op.operands) {
                    let held = self.held(operand, workitem);
                    *bits = held[element % held.len()];
                }
                self.own.values[op.results[0].index()][workitem * count + element] = compute(operands);
            }
        }
    }

    pub fn data_sizes(&self, from: &[Dim]) -> Outcome<Vec<i128>> {
        let size = |dim: Dim| Ok(self.program.exprs().eval(self.program[dim].size, self.sizes)?);
        self.program.data_dims(from).into_iter().map(size).collect()
    }

    /// The index that `value` gives to a slot of an operation on `count` elements, if it is below `size`.
    pub fn data_index(&self, value: Value, slot: usize, count: usize, size: i128) -> Option<i128> {
        let (held, scalar) = (self.held(value, slot / count), self.kernel.type_of(value).scalar);
        let bits = held[slot % held.len()];
        let index = if scalar.is_signed() { scalar.sign_extend(bits) } else { bits.try_into().ok()? };
        (0..size).contains(&index).then_some(index)
    }

    /// For each element of each active workitem: the workitem, the element's place in a value,
    /// and the index at the end of the path.
    fn follow(
        &mut self,
        op: &Op,
        (from, to): (&'a [Dim], Dim),
        active: &[usize],
    ) -> Outcome<Vec<(usize, usize, Option<i128>)>> {
        let program = self.program;
        let mut map = match self.maps.remove(&(from, to)) {
            Some(map) => map,
            None => program.map(&program.route(from, &[to])?)?.bind(self.sizes)?,
        };
        let registers = program.static_shape(&program.registers(from));
        let (count, data_sizes) = (registers.iter().product::<i128>() as usize, self.data_sizes(from)?);
        let (mut found, mut point) = (Vec::new(), Vec::new());
        for &workitem in active {
            let ids = self.kernel.workitem_ids(workitem);
            let mut slot = workitem * count;
            try_for_each_point(&registers, |element| -> Outcome {
                let (mut element, mut data) = (element.iter().copied(), op.indices().iter().zip(&data_sizes));
                point.clear();
                point.extend(from.iter().map_while(|dim| match program[*dim].role {
                    Role::Workgroup(axis) => Some(self.ids[axis as usize]),
                    Role::Workitem(axis) => Some(ids[axis as usize]),
                    Role::Pe => Some(self.pe as i128),
                    Role::Register => element.next(),
                    Role::Data => data.next().and_then(|(&value, &size)| self.data_index(value, slot, count, size)),
                    Role::Loop | Role::Linear | Role::User | Role::Lds => self.loops.get(dim).copied(),
                }));
                let image = if point.len() == from.len() { map.eval(&point)? } else { None };
                found.push((workitem, slot, image.map(|image| image[0])));
                slot += 1;
                Ok(())
            })?;
        }
        self.maps.insert((from, to), map);
        Ok(found)
    }

    /// Without bits, the bytes become undefined.
    fn write_lds(&mut self, owner: Buffer, bytes: Range<usize>, bits: Option<u128>) {
        let lds = self.own.lds.entry(owner).or_default();
        lds.resize(lds.len().max(bytes.end), None);
        lds[bytes].iter_mut().enumerate().for_each(|(place, byte)| *byte = bits.map(|bits| bits.to_le_bytes()[place]));
    }

    /// The ids, z first, of a workgroup that a load, or a store of `bits`, races with.
    fn rival(&mut self, view: &View, pe: usize, element: usize, bits: Option<u128>) -> Option<Vec<i128>> {
        let (scalar, owner) = (self.program.buffer(view.buffer).scalar, self.program.memory_of(view.buffer));
        let memory = &self.memories[pe][owner.index()];
        if view.mode == AccessMode::Plain && bits == Some(scalar.read(memory, element)) {
            return None;
        }
        let bytes = element * scalar.bytes()..(element + 1) * scalar.bytes();
        let place = self.races.record((pe, owner), memory.len(), bytes, bits.is_some())?;
        Some(unflatten(place.into(), self.grid).into_iter().collect())
    }

    fn access(&mut self, op: &Op, view: &'a View, active: &[usize]) -> Outcome {
        let info = self.program.buffer(view.buffer);
        let length = (self.program.part_bytes(view.buffer, self.sizes)? / info.scalar.bytes() as u128) as usize;
        let (kernel, ids) = (&self.kernel.name, self.ids);
        let stored = matches!(op.kind, OpKind::Store(_)).then(|| op.operands[0]);
        let mut deferred = Vec::new();
        let mut peers =
            view.peer.map(|peer| self.follow(op, (&view.path.from, peer), active)).transpose()?.map(Vec::into_iter);
        for (workitem, slot, index) in self.follow(op, (&view.path.from, view.path.to), active)? {
            let pe = peers.as_mut().and_then(Iterator::next).map_or(Some(self.pe as i128), |peer| peer.2);
            let (index, pe) = (index.filter(|_| pe.is_some()), pe.unwrap_or(0));
            let pe =
                in_bounds(pe, self.memories.len()).ok_or_else(|| fault(&op.origin, format!("there is no PE {pe}")))?;
            let complain = |index: i128, what: String| {
                let who = format!("in kernel `{kernel}`, workitem {workitem} of workgroup {ids:?}");
                fault(&op.origin, format!("{who} reaches element {index} of `{}`, which {what}", info.name))
            };
            let element = index
                .map(|index| in_bounds(index, length).ok_or_else(|| complain(index, format!("has {length}"))))
                .transpose()?;
            if let Some(element) = element.filter(|_| info.role != BufferRole::Lds) {
                let (workgroup, is_write) = (ids.map(|id| id as u32), stored.is_some());
                (self.observe)(Access {
                    step: self.step,
                    workgroup,
                    workitem: workitem as u32,
                    buffer: view.buffer,
                    is_write,
                    element: element as u64,
                });
            }
            let owner = self.program.memory_of(view.buffer);
            let Some(element) = element else {
                op.results.iter().for_each(|result| self.own.values[result.index()][slot] = 0);
                continue;
            };
            let bytes = element * info.scalar.bytes()..(element + 1) * info.scalar.bytes();
            let bits = stored.map(|value| self.own.values[value.index()][slot]);
            if info.role != BufferRole::Lds
                && let Some(rival) = self.rival(view, pe, element, bits)
            {
                let (deed, ids) = (if stored.is_some() { "reads" } else { "changes" }, [rival[2], rival[1], rival[0]]);
                return Err(complain(
                    element as i128,
                    format!("workgroup {ids:?} {deed}; workgroups run in any order"),
                ));
            }
            match (bits, info.role == BufferRole::Lds) {
                (Some(bits), true) if view.mode == AccessMode::Async => {
                    self.write_lds(owner, bytes.clone(), None);
                    deferred.push((owner, bytes, bits));
                }
                (Some(bits), true) => self.write_lds(owner, bytes, Some(bits)),
                (Some(bits), false) => {
                    let memory = &mut self.memories[pe][owner.index()];
                    let bits = match view.mode {
                        AccessMode::Signal => Some(info.scalar.truncate(info.scalar.read(memory, element) + bits)),
                        AccessMode::Wait => info.scalar.read(memory, element).checked_sub(bits),
                        _ => Some(bits),
                    };
                    let unsignalled = || complain(element as i128, "no earlier operation has signalled".to_owned());
                    info.scalar.write(memory, element, bits.ok_or_else(unsignalled)?);
                }
                (None, true) => {
                    let bytes = self.own.lds.get(&owner).and_then(|lds| lds.get(bytes));
                    let bits = bytes.and_then(|bytes| {
                        bytes.iter().rev().try_fold(0, |bits: u128, &byte| Some(bits << 8 | u128::from(byte?)))
                    });
                    self.own.values[op.results[0].index()][slot] =
                        bits.ok_or_else(|| complain(element as i128, "nothing has written".to_owned()))?;
                }
                (None, false) => {
                    self.own.values[op.results[0].index()][slot] =
                        info.scalar.read(&self.memories[pe][owner.index()], element);
                }
            }
        }
        match view.mode {
            AccessMode::Plain | AccessMode::Signal | AccessMode::Wait => {}
            AccessMode::Async => self.own.unfinished.push_back(deferred),
            AccessMode::Matrices => self.deal_matrices(op, false),
            AccessMode::TransposedMatrices => self.deal_matrices(op, true),
        }
        Ok(())
    }
}
