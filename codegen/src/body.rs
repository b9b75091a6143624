//! A kernel's operations.

use crate::bulk_target::{Cluster, Ring};
use crate::index::Indices;
use crate::memory::Access;
use crate::semaphore::ReleasingBarriers;
use crate::values::Element;
use crate::{CodegenError, Emitter, LaneRead, Target};
use inkwell::IntPredicate;
use inkwell::values::PointerValue;
use ordinate_ir::{AccessMode, AtomicOp, Block, Buffer, BufferRole, Diagnostic, Op, OpKind, Shuffle, Value, View};
use ordinate_transforms::Machine;
use ordinate_transforms::internal::{Input, LoweredKernel};
use std::collections::HashMap;
use std::ops::Range;

/// LLVM's instruction selector compares every pair of accesses that nothing orders, and its scheduler slows with the length
/// of a region. Ending the region after so many keeps their time in proportion to a kernel's length.
const REGION_ACCESSES: usize = 256;
const REGION_ELEMENTS: usize = 8192;

/// What has been emitted since the last barrier.
#[derive(Default)]
pub(crate) struct Region {
    accesses: usize,
    elements: usize,
}

pub(crate) type Elements<'c> = Result<Vec<Element<'c>>, CodegenError>;

pub(crate) struct Body<'a, 'c> {
    pub emitter: &'a Emitter<'a, 'c>,
    pub lowered: &'a LoweredKernel<'a>,
    pub target: &'a dyn Target,
    pub machine: Machine,
    pub is_in_loop: bool,
    /// In a loop whose waves take turns, which turn it is.
    pub is_multiplying: Option<bool>,
    pub releasing_barriers: ReleasingBarriers,
    pub region: Region,
    pub indices: Indices<'a, 'c>,
    pub buffers: HashMap<Buffer, PointerValue<'c>>,
    /// The element of each buffer that is passed by value.
    pub scalars: HashMap<Buffer, Element<'c>>,
    /// The descriptions of the arrays of its bulk copies.
    pub arrays: Vec<PointerValue<'c>>,
    pub rings: Vec<Ring<'c>>,
    /// In a fill: the barrier that its copies count for.
    pub filling: Option<PointerValue<'c>>,
    /// Whether one of that fill's copies has gone through registers.
    pub has_stored: bool,
    pub cluster: Cluster<'c>,
    /// The elements of each value.
    pub values: Vec<Vec<Element<'c>>>,
}

impl<'a, 'c> Body<'a, 'c> {
    /// Gives the variables of an operation's Data dimensions their values.
    fn bind_indices(&mut self, op: &Op) -> Result<(), CodegenError> {
        let (emitter, lowered) = (self.emitter, self.lowered);
        for (dim, &value) in lowered.program().data_dims(op.kind.starts()).into_iter().zip(op.indices()) {
            let (size, scalar) = (lowered.program()[dim].size, lowered.kernel().type_of(value).scalar);
            // Read as unsigned in this type, a negative index is beyond any size.
            let is_small = lowered.exprs().range(size).hi <= i32::MAX.into();
            let ty = emitter.integer_type(scalar.bits().max(if is_small { 32 } else { 64 }));
            let size = self.indices.get(size, ty)?;
            for (element, index) in self.values[value.index()].iter().enumerate() {
                let index =
                    emitter.builder.build_int_cast_sign_flag(index.into_int_value(), ty, scalar.is_signed(), "")?;
                let in_range = emitter.builder.build_int_compare(IntPredicate::ULT, index, size, "")?;
                let index = emitter.builder.build_select(in_range, index, ty.const_zero(), "")?.into_int_value();
                for (input, value) in [(Input::Data(dim, element), index), (Input::DataInRange(dim, element), in_range)]
                {
                    lowered.variable_of(input).map_or(Ok(()), |variable| self.indices.bind(variable, value))?;
                }
            }
        }
        Ok(())
    }

    fn shuffle(&mut self, op: &Op, shuffle: Shuffle) -> Elements<'c> {
        let (emitter, lowered, kernel) = (self.emitter, self.lowered, self.lowered.kernel());
        let workitem = lowered.workitem().ok_or_else(|| CodegenError::Llvm("a shuffle was not lowered".to_owned()))?;
        let workitem = self.indices.get(workitem, emitter.context.i32_type())?;
        let operand = self.values[op.operands[1].index()][0].into_int_value();
        let [lane, source] =
            emitter.shuffled_lanes(shuffle, operand, workitem, [self.machine.wave_size, kernel.workitems() as u32])?;
        let read =
            LaneRead { lane, source, pattern: lowered.lane_pattern(op), scalar: kernel.type_of(op.operands[0]).scalar };
        emitter.shuffle(self.target, &read, &self.values[op.operands[0].index()])
    }

    fn elements_of(&self, values: &[Value]) -> Vec<Element<'c>> {
        values.iter().flat_map(|value| &self.values[value.index()]).copied().collect()
    }

    pub fn define(&mut self, values: &[Value], elements: impl IntoIterator<Item = Element<'c>>) {
        let mut elements = elements.into_iter();
        for &value in values {
            self.values[value.index()] = elements.by_ref().take(self.lowered.kernel().type_of(value).count).collect();
        }
    }

    /// Emits a block, and returns the elements that it yields.
    pub fn block(&mut self, block: &Block) -> Elements<'c> {
        let outer = self.indices.clone();
        self.stretches(block)?;
        self.indices = outer;
        Ok(self.elements_of(&block.yields))
    }

    /// Emits the operations at `places` of a block.
    pub fn ops(&mut self, block: &Block, places: Range<usize>) -> Result<(), CodegenError> {
        for run in block.ops[places].chunk_by(|a, b| a.kind.is_elementwise() && b.kind.is_elementwise()) {
            let op = &run[0];
            if op.kind.is_elementwise() {
                self.elementwise(run)?;
                continue;
            }
            self.indices.position = op.origin.position;
            self.await_start(op)?;
            // What is computed from one operation's indices does not hold for the next's.
            let rings = self.rings_of(op);
            let before = (!op.indices().is_empty() || !rings.is_empty()).then(|| self.indices.clone());
            rings.into_iter().try_for_each(|ring| self.bind_ring(ring))?;
            self.bind_indices(op)?;
            let elements = self.op(op)?;
            if let Some(before) = before {
                self.indices = before;
            }
            self.add_to_region(op, elements.len())?;
            self.define(&op.results, elements);
        }
        Ok(())
    }

    pub fn add_to_region(&mut self, op: &Op, elements: usize) -> Result<(), CodegenError> {
        self.region.accesses +=
            op.kind.accesses().iter().map(|own| self.lowered.transfers(op, own.0).len()).sum::<usize>();
        match op.kind {
            OpKind::Barrier | OpKind::GroupBarrier(_) => self.region = Region::default(),
            OpKind::Arithmetic(_) | OpKind::Compare(_) | OpKind::Select | OpKind::Convert(_) | OpKind::Shuffle(_) => {
                self.region.elements += elements;
            }
            _ => {}
        }
        if self.region.accesses > REGION_ACCESSES || self.region.elements > REGION_ELEMENTS {
            self.region = Region::default();
            self.target.end_region(self.emitter)?;
        }
        Ok(())
    }

    pub fn access(&self, op: &Op, view: &View) -> Access<'a, 'c> {
        let lowered = self.lowered;
        let info = lowered.program().buffer(view.buffer);
        Access {
            emitter: self.emitter,
            exprs: lowered.exprs(),
            buffer: self.buffers[&view.buffer],
            scalar: if view.mode == AccessMode::Bytes { ordinate_ir::Scalar::U8 } else { info.scalar },
            is_lds: info.role == BufferRole::Lds,
            target: self.target,
            transfers: lowered.transfers(op, view),
        }
    }

    fn load(&mut self, op: &Op, view: &View, count: usize) -> Elements<'c> {
        let access = self.access(op, view);
        match (self.lowered.fields(op, view), self.lowered.whole(op, view)) {
            (Some(fields), _) => access.load_fields(fields, &mut self.indices),
            (None, Some(whole)) => access.load_whole(whole, count, &mut self.indices),
            (None, None) => access.load(count, &mut self.indices),
        }
    }

    fn store(&mut self, op: &Op, view: &View) -> Result<(), CodegenError> {
        let (access, elements) = (self.access(op, view), self.elements_of(&op.operands[..1]));
        if view.mode.synchronises() {
            let is_private = self.lowered.is_private(view.buffer);
            return access.synchronise((view.mode, is_private), &elements, &mut self.indices);
        }
        match self.lowered.whole(op, view) {
            Some(whole) => access.store_whole(whole, &elements, &mut self.indices)?,
            None => access.store(&elements, &mut self.indices)?,
        }
        if view.mode == AccessMode::Async { self.target.end_copies(self.emitter) } else { Ok(()) }
    }

    fn atomic(&mut self, op: &Op, view: &View, kind: AtomicOp) -> Elements<'c> {
        let (access, values) = (self.access(op, view), &op.operands[..op.operands.len() - op.indices().len()]);
        let operands: Vec<&[Element<'c>]> = values.iter().map(|value| &self.values[value.index()][..]).collect();
        access.update(operands[0].len(), &mut self.indices, |place, element| {
            let own: Vec<_> = operands.iter().map(|elements| elements[element % elements.len()]).collect();
            self.emitter.atomic(self.target, (kind, access.scalar), place, &own)
        })
    }

    fn load_by_value(&mut self, op: &Op, view: &View, value: Element<'c>) -> Elements<'c> {
        let (ty, lowered) = (self.lowered.kernel().type_of(op.results[0]), self.lowered);
        let mut elements = vec![self.emitter.literal(ty.scalar, 0)?; ty.count];
        for transfer in lowered.transfers(op, view) {
            let element = &mut elements[transfer.elements[0]];
            *element = self.emitter.builder.build_select(self.indices.holds(transfer.guard)?, value, *element, "")?;
        }
        Ok(elements)
    }

    /// Where the target has no copy for these accesses, the elements go through registers.
    fn copy(&mut self, op: &Op, views: &[View; 2]) -> Result<(), CodegenError> {
        let ([source, destination], program) =
            (views.each_ref().map(|view| self.access(op, view)), self.lowered.program());
        if self.lowered.is_direct(op) {
            destination.load_directly(&source, &mut self.indices)?;
        } else if self.machine.has_async_copies
            && self.lowered.fields(op, &views[0]).is_none()
            && destination.can_copy(&source)
        {
            destination.copy(&source, &mut self.indices)?;
        } else {
            let count: i128 = program.static_shape(&program.registers(&views[0].path.from)).iter().product();
            self.has_stored = true;
            destination.store(&self.load(op, &views[0], count as usize)?, &mut self.indices)?;
        }
        if self.filling.is_some() { Ok(()) } else { self.target.end_copies(self.emitter) }
    }

    /// Emits an operation, and returns the elements of all its results.
    fn op(&mut self, op: &Op) -> Elements<'c> {
        let (emitter, lowered) = (self.emitter, self.lowered);
        let unsupported =
            || CodegenError::from(Diagnostic::new(op.origin.position, "the back end cannot emit this operation"));
        match &op.kind {
            OpKind::Coordinate(scalar, _) => {
                let ty = emitter.integer_type(scalar.bits());
                let mut coordinate = |element: &ordinate_transforms::internal::Element| {
                    let (valid, index) = (self.indices.holds(element.valid)?, self.indices.get(element.index, ty)?);
                    Ok(emitter.builder.build_select(valid, index, ty.const_zero(), "")?)
                };
                lowered.elements(op).iter().map(&mut coordinate).collect()
            }
            OpKind::Valid(_) => {
                lowered.elements(op).iter().map(|element| Ok(self.indices.holds(element.valid)?.into())).collect()
            }
            OpKind::Store(view) | OpKind::Atomic(view) if let Some(kind) = view.mode.atomic() => {
                self.atomic(op, view, kind)
            }
            OpKind::Load(view) if let Some(&value) = self.scalars.get(&view.buffer) => {
                self.load_by_value(op, view, value)
            }
            OpKind::Load(view) if view.mode.loads_matrices() => {
                self.access(op, view).load_matrices(view.mode, &mut self.indices)
            }
            OpKind::Load(view) => {
                let elements = self.load(op, view, lowered.kernel().type_of(op.results[0]).count)?;
                Ok(lowered.repeats(op.results[0]).into_iter().map(|first| elements[first]).collect())
            }
            OpKind::Store(view) if view.mode == AccessMode::Async && self.is_remote(view) => {
                self.send(op, view).map(|()| Vec::new())
            }
            OpKind::Collect(_) => self.collect().map(|()| Vec::new()),
            OpKind::Store(view) => self.store(op, view).map(|()| Vec::new()),
            OpKind::AsyncCopy(views) => self.copy(op, views).map(|()| Vec::new()),
            OpKind::Await(groups) => match lowered.least_direct_loads() {
                Some(each) => self.target.await_loads(emitter, groups.saturating_mul(each)),
                None => self.target.await_copies(emitter, *groups),
            }
            .map(|()| Vec::new()),
            OpKind::Mma(mma) => self.mma(op, *mma),
            OpKind::LdsMma(mma, views) => self.lds_mma(op, *mma, views),
            OpKind::AwaitMma(unfinished) => self.target.await_lds_mmas(emitter, *unfinished, &[]),
            OpKind::Finish => self.target.await_lds_mmas(emitter, 0, &self.elements_of(&op.operands)),
            OpKind::Shuffle(shuffle) => self.shuffle(op, *shuffle),
            OpKind::GroupBarrier(width) if *width <= self.machine.wave_size => {
                self.target.wave_barrier(emitter).map(|()| Vec::new())
            }
            OpKind::Arrive => self.arrive_in_cluster().map(|()| Vec::new()),
            OpKind::Barrier if lowered.kernel().across > 1 => self.await_cluster().map(|()| Vec::new()),
            OpKind::Barrier | OpKind::GroupBarrier(_) => {
                if lowered.has_panels() {
                    self.target.publish_panels(emitter)?;
                }
                if self.releasing_barriers.contains(op) {
                    self.target.finish_accesses(emitter)?;
                } else if self.is_in_loop {
                    self.target.before_barrier_in_loop(emitter)?;
                }
                match (lowered.kernel().producer(), &mut self.is_multiplying) {
                    (Some(_), _) => self.bulk()?.partial_barrier(emitter, lowered.kernel().block[0])?,
                    (None, Some(is_multiplying)) => {
                        *is_multiplying = !*is_multiplying;
                        self.target.change_turns(emitter, *is_multiplying)?;
                    }
                    (None, None) => self.target.barrier(emitter)?,
                }
                Ok(Vec::new())
            }
            other if other.is_bulk() => self.bulk_op(op).map(|()| Vec::new()),
            OpKind::Extract(index) => Ok(vec![self.values[op.operands[0].index()][*index]]),
            OpKind::Pack => Ok(self.elements_of(&op.operands)),
            OpKind::For(head, body) => self.for_loop(op, *head, body),
            OpKind::If(then, otherwise) => self.branch(op.operands[0], [then, otherwise]),
            _ => Err(unsupported()),
        }
    }
}
