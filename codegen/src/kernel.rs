//! A kernel as an LLVM function: its arguments, its operations and its control flow.

use crate::index::{Indices, constant};
use crate::memory::Access;
use crate::values::Element;
use crate::{CodegenError, Emitter, Target};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicValue, FunctionValue, IntValue, PhiValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};
use ordinate_ir::{Block, Buffer, BufferRole, Diagnostic, Dim, Interval, Op, OpKind, Value, View};
use ordinate_transforms::{Argument, Input, LoweredKernel};
use std::collections::HashMap;

/// Both GPU back ends of LLVM number their address spaces alike.
const GLOBAL: u16 = 1;
const LDS: u16 = 3;

type Elements<'c> = Result<Vec<Element<'c>>, CodegenError>;

impl<'c> Emitter<'_, 'c> {
    pub(crate) fn current_block(&self) -> Result<BasicBlock<'c>, CodegenError> {
        self.builder.get_insert_block().ok_or_else(|| CodegenError::Llvm("the builder is in no block".to_owned()))
    }

    /// New blocks, in order, after the current one.
    pub(crate) fn new_blocks<const N: usize>(&self, names: [&str; N]) -> Result<[BasicBlock<'c>; N], CodegenError> {
        let mut last = self.current_block()?;
        Ok(names.map(|name| {
            last = self.context.insert_basic_block_after(last, name);
            last
        }))
    }

    pub(crate) fn merge(&self, incoming: &[(Element<'c>, BasicBlock<'c>)]) -> Result<PhiValue<'c>, CodegenError> {
        let phi = self.builder.build_phi(incoming[0].0.get_type(), "")?;
        incoming.iter().for_each(|(value, block)| phi.add_incoming(&[(value, *block)]));
        Ok(phi)
    }

    fn flag(&self, function: FunctionValue<'c>, place: AttributeLoc, name: &str) {
        function.add_attribute(place, self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0));
    }

    /// A hardware id, with its range told to LLVM.
    fn hardware_id(&self, intrinsic: &str, range: Interval) -> Result<IntValue<'c>, CodegenError> {
        let id = self.compute(intrinsic, &[], &[])?.into_int_value();
        let bounds = [range.lo, range.hi + 1].map(|bound| constant(id.get_type(), bound.cast_unsigned()).into());
        let told = id
            .as_instruction_value()
            .map(|call| call.set_metadata(self.context.metadata_node(&bounds), self.context.get_kind_id("range")));
        told.transpose().map_err(|error| CodegenError::Llvm(error.to_string()))?;
        Ok(id)
    }
}

pub(crate) fn emit<'c>(
    emitter: &Emitter<'_, 'c>,
    lowered: &LoweredKernel<'_>,
    target: &dyn Target,
) -> Result<(), CodegenError> {
    let (context, kernel) = (emitter.context, lowered.kernel());
    let type_of = |argument: &Argument| -> BasicMetadataTypeEnum<'c> {
        match argument {
            Argument::Buffer(_) => context.ptr_type(GLOBAL.into()).into(),
            _ => context.i64_type().into(),
        }
    };
    let types: Vec<_> = lowered.arguments().iter().map(type_of).collect();
    let function = emitter.module.add_function(lowered.symbol(), context.void_type().fn_type(&types, false), None);
    emitter.flag(function, AttributeLoc::Function, "nounwind");
    emitter.flag(function, AttributeLoc::Function, "convergent");
    target.annotate_kernel(emitter, function, lowered)?;
    emitter.builder.position_at_end(context.append_basic_block(function, "entry"));

    let mut body = Body {
        emitter,
        lowered,
        target,
        indices: Indices::new(emitter, lowered),
        buffers: HashMap::new(),
        values: vec![Vec::new(); kernel.value_count()],
    };
    body.bind_arguments(function)?;
    body.declare_lds();
    for (input, variable) in lowered.inputs() {
        let intrinsic = match input {
            Input::Workgroup(axis) => target.workgroup_id(axis),
            Input::Workitem(axis) => target.workitem_id(axis),
            _ => continue,
        };
        body.indices.bind(variable, emitter.hardware_id(intrinsic, lowered.exprs().range(variable))?)?;
    }
    body.block(&kernel.body)?;
    emitter.builder.build_return(None)?;
    Ok(())
}

struct Body<'a, 'c> {
    emitter: &'a Emitter<'a, 'c>,
    lowered: &'a LoweredKernel<'a>,
    target: &'a dyn Target,
    indices: Indices<'a, 'c>,
    buffers: HashMap<Buffer, PointerValue<'c>>,
    /// The elements of each value.
    values: Vec<Vec<Element<'c>>>,
}

impl<'a, 'c> Body<'a, 'c> {
    fn bind_arguments(&mut self, function: FunctionValue<'c>) -> Result<(), CodegenError> {
        let is_written = |buffer: Buffer| {
            self.lowered
                .kernel()
                .body
                .all_ops()
                .any(|op| matches!(&op.kind, OpKind::Store(view) if view.buffer == buffer))
        };
        for ((place, &argument), value) in (0..).zip(self.lowered.arguments()).zip(function.get_param_iter()) {
            match argument {
                Argument::Buffer(buffer) if is_written(buffer) => {
                    self.buffers.insert(buffer, value.into_pointer_value());
                }
                // A written buffer is not `noalias`: other workitems change it across barriers.
                Argument::Buffer(buffer) => {
                    self.emitter.flag(function, AttributeLoc::Param(place), "noalias");
                    self.emitter.flag(function, AttributeLoc::Param(place), "readonly");
                    self.buffers.insert(buffer, value.into_pointer_value());
                }
                Argument::Size(expr) => self.indices.bind(expr, value.into_int_value())?,
                _ => return Err(Diagnostic::new(None, "the back end does not know this kind of argument").into()),
            }
        }
        Ok(())
    }

    fn declare_lds(&mut self) {
        let program = self.lowered.program();
        for buffer in self.lowered.buffers().filter(|&buffer| program.buffer(buffer).role == BufferRole::Lds) {
            let info = program.buffer(buffer);
            let bytes = program.static_size(info.dim).unwrap_or(0) as usize * info.scalar.bytes();
            let ty = self.emitter.context.i8_type().array_type(bytes.next_multiple_of(16) as u32);
            let name = format!("{}_lds{}", self.lowered.symbol(), buffer.index());
            let global = self.emitter.module.add_global(ty, Some(AddressSpace::from(LDS)), &name);
            global.set_linkage(Linkage::Internal);
            global.set_initializer(&ty.get_undef());
            global.set_alignment(16);
            self.buffers.insert(buffer, global.as_pointer_value());
        }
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
    fn block(&mut self, block: &Block) -> Elements<'c> {
        let outer = self.indices.clone();
        for op in &block.ops {
            self.indices.position = op.origin.position;
            let elements = self.op(op)?;
            self.define(&op.results, elements);
        }
        self.indices = outer;
        Ok(self.elements_of(&block.yields))
    }

    fn access(&self, view: &View) -> Access<'a, 'c> {
        let lowered = self.lowered;
        let info = lowered.program().buffer(view.buffer);
        Access {
            emitter: self.emitter,
            exprs: lowered.exprs(),
            buffer: self.buffers[&view.buffer],
            scalar: info.scalar,
            is_pinned: info.role == BufferRole::Lds && self.target.pins_lds_accesses(),
            transfers: lowered.transfers(view),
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
            OpKind::Coordinate(scalar, path) => {
                let ty = emitter.integer_type(scalar.bits());
                let mut coordinate = |element: &ordinate_transforms::Element| {
                    let (valid, index) = (self.indices.holds(element.valid)?, self.indices.get(element.index, ty)?);
                    Ok(emitter.builder.build_select(valid, index, ty.const_zero(), "")?)
                };
                lowered.elements(path).iter().map(&mut coordinate).collect()
            }
            OpKind::Valid(path) => {
                lowered.elements(path).iter().map(|element| Ok(self.indices.holds(element.valid)?.into())).collect()
            }
            OpKind::Load(view) => {
                self.access(view).load(lowered.kernel().type_of(op.results[0]).count, &mut self.indices)
            }
            OpKind::Store(view) => {
                self.access(view).store(&self.elements_of(&op.operands), &mut self.indices).map(|()| Vec::new())
            }
            OpKind::Barrier => self.target.barrier(emitter).map(|()| Vec::new()),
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
        if let Some((_, variable)) = self.lowered.inputs().find(|&(input, _)| input == Input::Loop(dim)) {
            self.indices.bind(variable, index)?;
        }
        let yielded = self.block(body)?;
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
