//! The meaning of a kernel.

use super::{Access, ReferenceError, Rounding, arithmetic, fault, in_bounds};
use crate::{
    AccessMode, Block, BoundMap, Buffer, BufferRole, Dim, Kernel, Op, OpKind, Path, Program, Role, Scalar, Sizes,
    Value, View, try_for_each_point,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

pub(super) type Outcome<T = ()> = Result<T, ReferenceError>;

/// An element for some bytes of LDS, by their memory's owner.
type LdsWrite = (Buffer, Range<usize>, u128);

pub(super) struct Workgroup<'a> {
    pub program: &'a Program,
    pub kernel: &'a Kernel,
    sizes: &'a Sizes,
    pub wave_size: u32,
    memory: &'a mut [Vec<u8>],
    observe: &'a mut dyn FnMut(Access),
    step: usize,
    pub ids: [i128; 3],
    /// The bytes that this workgroup has written, by their memory's owner; the others are undefined.
    lds: FxHashMap<Buffer, Vec<Option<u8>>>,
    /// The asynchronous stores that no `await` has covered, oldest first.
    unfinished: VecDeque<Vec<LdsWrite>>,
    pub rounding: &'a mut Rounding,
    loops: FxHashMap<Dim, i128>,
    /// For each value, the elements of each workitem in turn.
    pub values: Vec<Vec<u128>>,
    maps: FxHashMap<&'a Path, BoundMap>,
    /// For each exchange's result, where each of its elements stands in the operand.
    pub exchanges: FxHashMap<Value, Vec<Option<usize>>>,
}

pub(super) fn run(
    program: &Program,
    (step, kernel): (usize, &Kernel),
    (sizes, wave_size): (&Sizes, u32),
    memory: &mut [Vec<u8>],
    observe: &mut dyn FnMut(Access),
    rounding: &mut Rounding,
) -> Outcome {
    let grid =
        kernel.grid.iter().rev().map(|&size| program.exprs().eval(size, sizes)).collect::<Result<Vec<_>, _>>()?;
    let everyone: Vec<usize> = (0..kernel.workitems()).collect();
    let mut workgroup = Workgroup {
        program,
        kernel,
        sizes,
        wave_size,
        memory,
        observe,
        step,
        ids: [0; 3],
        lds: FxHashMap::default(),
        unfinished: VecDeque::new(),
        rounding,
        loops: FxHashMap::default(),
        values: kernel.types.iter().map(|ty| vec![0; ty.count * everyone.len()]).collect(),
        maps: FxHashMap::default(),
        exchanges: FxHashMap::default(),
    };
    try_for_each_point(&grid, |ids| {
        workgroup.ids = [ids[2], ids[1], ids[0]];
        workgroup.lds.clear();
        workgroup.unfinished.clear();
        workgroup.run_block(&kernel.body, &everyone)
    })
}

impl<'a> Workgroup<'a> {
    fn run_block(&mut self, block: &'a Block, active: &[usize]) -> Outcome {
        block.ops.iter().try_for_each(|op| self.run_op(op, active))
    }

    fn run_op(&mut self, op: &'a Op, active: &[usize]) -> Outcome {
        let kernel = self.kernel;
        let scalar = op.operands.first().map_or(Scalar::Bool, |&value| kernel.type_of(value).scalar);
        match &op.kind {
            OpKind::Coordinate(scalar, path) => {
                for (_, slot, index) in self.follow(op, path, active)? {
                    self.values[op.results[0].index()][slot] = scalar.truncate(index.unwrap_or(0).cast_unsigned());
                }
            }
            OpKind::Valid(path) => {
                for (_, slot, index) in self.follow(op, path, active)? {
                    self.values[op.results[0].index()][slot] = index.is_some().into();
                }
            }
            OpKind::Load(view) | OpKind::Store(view) => self.access(op, view, active)?,
            OpKind::Exchange(exchange) => self.exchange(op, exchange)?,
            OpKind::Shuffle(shuffle) => self.shuffle(op, *shuffle)?,
            OpKind::Reduce(reduction) => self.reduce(op, *reduction),
            OpKind::Barrier | OpKind::GroupBarrier(_) => {}
            &OpKind::Await(allowed) => {
                let finished = self.unfinished.len().saturating_sub(allowed as usize);
                let writes: Vec<LdsWrite> = self.unfinished.drain(..finished).flatten().collect();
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
                    self.values[op.results[0].index()][workitem] = self.held(op.operands[0], workitem)[*index];
                }
            }
            OpKind::Pack => self.assign(&op.operands, &op.results, active),
            OpKind::For(dim, body) => {
                self.assign(&op.operands, &body.parameters, active);
                for index in 0..self.program.exprs().eval(self.program[*dim].size, self.sizes)? {
                    self.loops.insert(*dim, index);
                    self.run_block(body, active)?;
                    self.assign(&body.yields, &body.parameters, active);
                }
                self.assign(&body.parameters, &op.results, active);
            }
            OpKind::If(then, otherwise) => {
                let (taken, skipped): (Vec<usize>, Vec<usize>) =
                    active.iter().partition(|&&workitem| self.held(op.operands[0], workitem)[0] != 0);
                for (block, active) in [(then, taken), (otherwise, skipped)] {
                    if !active.is_empty() {
                        self.run_block(block, &active)?;
                        self.assign(&block.yields, &op.results, &active);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn held(&self, value: Value, workitem: usize) -> &[u128] {
        let count = self.kernel.type_of(value).count;
        &self.values[value.index()][workitem * count..][..count]
    }

    /// Deals the elements of `from` out to `to`, reading all before writing any.
    fn assign(&mut self, from: &[Value], to: &[Value], active: &[usize]) {
        for &workitem in active {
            let elements: Vec<u128> = from.iter().flat_map(|&value| self.held(value, workitem)).copied().collect();
            let mut elements = elements.as_slice();
            for &value in to {
                let count = self.kernel.type_of(value).count;
                self.values[value.index()][workitem * count..][..count].copy_from_slice(&elements[..count]);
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
                self.values[op.results[0].index()][workitem * count + element] = compute(operands);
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
    fn follow(&mut self, op: &Op, path: &'a Path, active: &[usize]) -> Outcome<Vec<(usize, usize, Option<i128>)>> {
        let program = self.program;
        let mut map = match self.maps.remove(path) {
            Some(map) => map,
            None => program.map(&program.route(&path.from, &[path.to])?)?.bind(self.sizes)?,
        };
        let registers = program.static_shape(&program.registers(&path.from));
        let (count, data_sizes) = (registers.iter().product::<i128>() as usize, self.data_sizes(&path.from)?);
        let (mut found, mut point) = (Vec::new(), Vec::new());
        for &workitem in active {
            let ids = self.kernel.workitem_ids(workitem);
            let mut slot = workitem * count;
            try_for_each_point(&registers, |element| -> Outcome {
                let (mut element, mut data) = (element.iter().copied(), op.indices().iter().zip(&data_sizes));
                point.clear();
                point.extend(path.from.iter().map_while(|dim| match program[*dim].role {
                    Role::Workgroup(axis) => Some(self.ids[axis as usize]),
                    Role::Workitem(axis) => Some(ids[axis as usize]),
                    Role::Register => element.next(),
                    Role::Data => data.next().and_then(|(&value, &size)| self.data_index(value, slot, count, size)),
                    Role::Loop | Role::Linear | Role::User | Role::Lds => self.loops.get(dim).copied(),
                }));
                let image = if point.len() == path.from.len() { map.eval(&point)? } else { None };
                found.push((workitem, slot, image.map(|image| image[0])));
                slot += 1;
                Ok(())
            })?;
        }
        self.maps.insert(path, map);
        Ok(found)
    }

    /// Without bits, the bytes become undefined.
    fn write_lds(&mut self, owner: Buffer, bytes: Range<usize>, bits: Option<u128>) {
        let lds = self.lds.entry(owner).or_default();
        lds.resize(lds.len().max(bytes.end), None);
        lds[bytes].iter_mut().enumerate().for_each(|(place, byte)| *byte = bits.map(|bits| bits.to_le_bytes()[place]));
    }

    fn access(&mut self, op: &Op, view: &'a View, active: &[usize]) -> Outcome {
        let info = self.program.buffer(view.buffer);
        let length = (self.program.buffer_bytes(view.buffer, self.sizes)? / info.scalar.bytes() as u128) as usize;
        let (kernel, ids) = (&self.kernel.name, self.ids);
        let stored = matches!(op.kind, OpKind::Store(_)).then(|| op.operands[0]);
        let mut deferred = Vec::new();
        for (workitem, slot, index) in self.follow(op, &view.path, active)? {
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
                op.results.iter().for_each(|result| self.values[result.index()][slot] = 0);
                continue;
            };
            let bytes = element * info.scalar.bytes()..(element + 1) * info.scalar.bytes();
            match (stored.map(|value| self.values[value.index()][slot]), info.role == BufferRole::Lds) {
                (Some(bits), true) if view.mode == AccessMode::Async => {
                    self.write_lds(owner, bytes.clone(), None);
                    deferred.push((owner, bytes, bits));
                }
                (Some(bits), true) => self.write_lds(owner, bytes, Some(bits)),
                (Some(bits), false) => info.scalar.write(&mut self.memory[owner.index()], element, bits),
                (None, true) => {
                    let bytes = self.lds.get(&owner).and_then(|lds| lds.get(bytes));
                    let bits = bytes.and_then(|bytes| {
                        bytes.iter().rev().try_fold(0, |bits: u128, &byte| Some(bits << 8 | u128::from(byte?)))
                    });
                    self.values[op.results[0].index()][slot] =
                        bits.ok_or_else(|| complain(element as i128, "nothing has written".to_owned()))?;
                }
                (None, false) => {
                    self.values[op.results[0].index()][slot] = info.scalar.read(&self.memory[owner.index()], element);
                }
            }
        }
        match view.mode {
            AccessMode::Plain => {}
            AccessMode::Async => self.unfinished.push_back(deferred),
            AccessMode::Matrices => self.deal_matrices(op, false),
            AccessMode::TransposedMatrices => self.deal_matrices(op, true),
        }
        Ok(())
    }
}
