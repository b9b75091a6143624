//! A kernel's operations and its control flow.

use crate::index::{Indices, constant};
use crate::memory::Access;
use crate::values::Element;
use crate::{CodegenError, Emitter, LaneRead, Target};
use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::values::PointerValue;
use ordinate_ir::{Block, Buffer, BufferRole, Diagnostic, Dim, Interval, Op, OpKind, Shuffle, Value, View};
use ordinate_transforms::{Input, LoweredKernel};
use std::collections::HashMap;

type Elements<'c> = Result<Vec<Element<'c>>, CodegenError>;

pub(crate) struct Body<'a, 'c> {
    pub emitter: &'a Emitter<'a, 'c>,
    pub lowered: &'a LoweredKernel<'a>,
    pub target: &'a dyn Target,
    pub wave_size: u32,
    pub is_in_loop: bool,
    pub indices: Indices<'a, 'c>,
    pub buffers: HashMap<Buffer, PointerValue<'c>>,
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
            emitter.shuffled_lanes(shuffle, operand, workitem, [self.wave_size, kernel.workitems() as u32])?;
        let read =
            LaneRead { lane, source, pattern: lowered.lane_pattern(op), scalar: kernel.type_of(op.operands[0]).scalar };
        emitter.shuffle(self.target, &read, &self.values[op.operands[0].index()])
    }

    fn elements_of(&self, values: &[Value]) -> Vec<Element<'c>> {
        values.iter().flat_map(|value| &self.values[value.index()]).copied().collect()
    }

    fn define(&mut self, values: &[Value], elements: impl IntoIterator<Item = Element<'c>>) {
        let mut elements = elements.into_iter();
        for &value in values {
            self.values[value.index()] = elements.by_ref().take(self.lowered.kernel().type_of(value).count).collect();
        }
    }

    /// Emits a block, and returns the elements that it yields.
    pub fn block(&mut self, block: &Block) -> Elements<'c> {
        let outer = self.indices.clone();
        for op in &block.ops {
            self.indices.position = op.origin.position;
            // What is computed from one operation's indices does not hold for the next's.
            let before = (!op.indices().is_empty()).then(|| self.indices.clone());
            self.bind_indices(op)?;
            let elements = self.op(op)?;
            if let Some(before) = before {
                self.indices = before;
            }
            self.define(&op.results, elements);
        }
        self.indices = outer;
        Ok(self.elements_of(&block.yields))
    }

    fn access(&self, op: &Op, view: &View) -> Access<'a, 'c> {
        let lowered = self.lowered;
        let info = lowered.program().buffer(view.buffer);
        Access {
            emitter: self.emitter,
            exprs: lowered.exprs(),
            buffer: self.buffers[&view.buffer],
            scalar: info.scalar,
            is_lds: info.role == BufferRole::Lds,
            is_pinned: self.target.pins_accesses(),
            transfers: lowered.transfers(op),
        }
    }

    fn elementwise(
        &self,
        op: &Op,
        compute: impl Fn(&[Element<'c>]) -> Result<Element<'c>, CodegenError>,
    ) -> Elements<'c> {
        let operand =
            |value: &Value, element: usize| self.values[value.index()][element % self.values[value.index()].len()];
        let count = self.lowered.kernel().type_of(op.results[0]).count;
        (0..count)
            .map(|element| compute(&op.operands.iter().map(|value| operand(value, element)).collect::<Vec<_>>()))
            .collect()
    }

    /// Emits an operation, and returns the elements of all its results.
    fn op(&mut self, op: &Op) -> Elements<'c> {
        let (emitter, lowered) = (self.emitter, self.lowered);
        let scalar = || lowered.kernel().type_of(op.operands[0]).scalar;
        let unsupported =
            || CodegenError::from(Diagnostic::new(op.origin.position, "the back end cannot emit this operation"));
        match &op.kind {
            OpKind::Constant(scalar, bits) => Ok(vec![emitter.literal(*scalar, *bits)?]),
            OpKind::Coordinate(scalar, _) => {
                let ty = emitter.integer_type(scalar.bits());
                let mut coordinate = |element: &ordinate_transforms::Element| {
                    let (valid, index) = (self.indices.holds(element.valid)?, self.indices.get(element.index, ty)?);
                    Ok(emitter.builder.build_select(valid, index, ty.const_zero(), "")?)
                };
                lowered.elements(op).iter().map(&mut coordinate).collect()
            }
            OpKind::Valid(_) => {
                lowered.elements(op).iter().map(|element| Ok(self.indices.holds(element.valid)?.into())).collect()
            }
            OpKind::Load(view) => {
                self.access(op, view).load(lowered.kernel().type_of(op.results[0]).count, &mut self.indices)
            }
            OpKind::Store(view) => self
                .access(op, view)
                .store(&self.elements_of(&op.operands[..1]), &mut self.indices)
                .map(|()| Vec::new()),
            OpKind::Shuffle(shuffle) => self.shuffle(op, *shuffle),
            OpKind::GroupBarrier(width) if *width <= self.wave_size => {
                self.target.wave_barrier(emitter).map(|()| Vec::new())
            }
            OpKind::Barrier | OpKind::GroupBarrier(_) => {
                if self.is_in_loop {
                    self.target.before_barrier_in_loop(emitter)?;
                }
                self.target.barrier(emitter).map(|()| Vec::new())
            }
            OpKind::Arithmetic(kind) => {
                self.elementwise(op, |operands| emitter.arithmetic(*kind, scalar(), operands)?.ok_or_else(unsupported))
            }
            OpKind::Compare(kind) => {
                self.elementwise(op, |operands| emitter.compare(*kind, scalar(), operands[0], operands[1]))
            }
            OpKind::Select => self.elementwise(op, |operands| {
                Ok(emitter.builder.build_select(operands[0].into_int_value(), operands[1], operands[2], "")?)
            }),
            OpKind::Convert(to) => self.elementwise(op, |operands| emitter.convert(scalar(), *to, operands[0])),
            OpKind::Complex => self.elementwise(op, |parts| emitter.complex(parts[0], parts[1])),
            OpKind::Real => self.elementwise(op, |operands| emitter.part(operands[0], 0)),
            OpKind::Imag => self.elementwise(op, |operands| emitter.part(operands[0], 1)),
            OpKind::Extract(index) => Ok(vec![self.values[op.operands[0].index()][*index]]),
            OpKind::Pack => Ok(self.elements_of(&op.operands)),
            OpKind::For(dim, body) => self.for_loop(*dim, body, &op.operands),
            OpKind::If(then, otherwise) => self.branch(op.operands[0], [then, otherwise]),
            _ => Err(unsupported()),
        }
    }

    /// Every size is at least 1, so the test comes after the body.
    fn for_loop(&mut self, dim: Dim, body: &Block, initial: &[Value]) -> Elements<'c> {
        let (emitter, builder, size) = (self.emitter, &self.emitter.builder, self.lowered.program()[dim].size);
        let ty = self.indices.type_for(Interval::new(0, self.lowered.exprs().range(size).hi));
        let trips = self.indices.get(size, ty)?;
        let before = emitter.current_block()?;
        let [head, after] = emitter.new_blocks(["loop", "after"])?;
        builder.build_unconditional_branch(head)?;
        builder.position_at_end(head);
        let counter = emitter.merge(&[(ty.const_zero().into(), before)])?;
        let carried = self
            .elements_of(initial)
            .into_iter()
            .map(|element| emitter.merge(&[(element, before)]))
            .collect::<Result<Vec<_>, _>>()?;
        self.define(&body.parameters, carried.iter().map(|phi| phi.as_basic_value()));
        let index = counter.as_basic_value().into_int_value();
        if let Some(variable) = self.lowered.variable_of(Input::Loop(dim)) {
            self.indices.bind(variable, index)?;
        }
        let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
        let yielded = self.block(body)?;
        self.is_in_loop = was_in_loop;
        let next = builder.build_int_nuw_add(index, constant(ty, 1), "")?;
        let tail = emitter.current_block()?;
        counter.add_incoming(&[(&next, tail)]);
        carried.iter().zip(&yielded).for_each(|(phi, element)| phi.add_incoming(&[(element, tail)]));
        builder.build_conditional_branch(
            builder.build_int_compare(IntPredicate::ULT, next, trips, "")?,
            head,
            after,
        )?;
        builder.position_at_end(after);
        Ok(yielded)
    }

    fn branch(&mut self, condition: Value, blocks: [&Block; 2]) -> Elements<'c> {
        let (emitter, builder) = (self.emitter, &self.emitter.builder);
        let [then, otherwise, after] = emitter.new_blocks(["then", "else", "after"])?;
        builder.build_conditional_branch(self.values[condition.index()][0].into_int_value(), then, otherwise)?;
        let mut arm = |block: &Block, start: BasicBlock<'c>| {
            builder.position_at_end(start);
            let yielded = self.block(block)?;
            builder.build_unconditional_branch(after)?;
            Ok::<_, CodegenError>((yielded, emitter.current_block()?))
        };
        let ((first, first_end), (second, second_end)) = (arm(blocks[0], then)?, arm(blocks[1], otherwise)?);
        builder.position_at_end(after);
        first
            .into_iter()
            .zip(second)
            .map(|(a, b)| Ok(emitter.merge(&[(a, first_end), (b, second_end)])?.as_basic_value()))
            .collect()
    }
}
