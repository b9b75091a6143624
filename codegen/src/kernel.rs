//! A kernel as an LLVM function: its attributes, its arguments and its LDS.

use crate::body::{Body, Region};
use crate::index::{Indices, constant};
use crate::semaphore::{ReleasingBarriers, has_signal};
use crate::{CodegenError, Emitter, Target};
use inkwell::AddressSpace;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicValue, FunctionValue, IntValue, PointerValue};
use ordinate_ir::{Axis, Buffer, BufferRole, Diagnostic, Interval};
use ordinate_transforms::internal::{Argument, Input, LoweredKernel};
use std::collections::HashMap;

/// Both GPU back ends of LLVM number their address spaces alike.
const GLOBAL: u16 = 1;
const LDS: u16 = 3;

impl<'c> Emitter<'_, 'c> {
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

/// What starts a kernel's code.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entry {
    Kernel,
    /// See [`generate_library`](crate::generate_library).
    Function,
}

pub(crate) fn emit<'c>(
    emitter: &Emitter<'_, 'c>,
    lowered: &LoweredKernel<'_>,
    target: &dyn Target,
    entry: Entry,
) -> Result<(), CodegenError> {
    let (context, kernel) = (emitter.context, lowered.kernel());
    let type_of = |argument: &Argument| -> BasicMetadataTypeEnum<'c> {
        match argument {
            Argument::Buffer(buffer) if !lowered.program().buffer(*buffer).is_by_value => {
                context.ptr_type(GLOBAL.into()).into()
            }
            Argument::Array(_) => context.ptr_type(AddressSpace::default()).into(),
            _ => context.i64_type().into(),
        }
    };
    let caller = (entry == Entry::Function).then(|| context.i32_type().into());
    let types: Vec<_> = lowered.arguments().iter().map(type_of).chain(caller).collect();
    let function = emitter.module.add_function(lowered.symbol(), context.void_type().fn_type(&types, false), None);
    emitter.flag(function, AttributeLoc::Function, "nounwind");
    emitter.flag(function, AttributeLoc::Function, "convergent");
    if entry == Entry::Kernel {
        target.annotate_kernel(emitter, function, lowered)?;
    }
    emitter.builder.position_at_end(context.append_basic_block(function, "entry"));

    let mut body = Body {
        emitter,
        lowered,
        target,
        machine: target.machine(),
        // A caller may have a loop around the call.
        is_in_loop: entry == Entry::Function,
        is_multiplying: None,
        releasing_barriers: ReleasingBarriers::new(&kernel.body, target.machine().wave_size, entry == Entry::Function),
        region: Region::default(),
        indices: Indices::new(emitter, lowered),
        buffers: HashMap::new(),
        scalars: HashMap::new(),
        arrays: Vec::new(),
        rings: Vec::new(),
        filling: None,
        has_stored: false,
        cluster: Default::default(),
        values: vec![Vec::new(); kernel.value_count()],
    };
    body.bind_arguments(function, entry)?;
    let barriers = body.declare_lds()?;
    barriers.filter(|_| kernel.producer().is_some()).map_or(Ok(()), |barriers| body.set_up_rings(barriers))?;
    barriers.filter(|_| kernel.across > 1).map_or(Ok(()), |barriers| body.start_cluster(barriers))?;
    if lowered.overlaps() && entry == Entry::Kernel {
        target.await_launch(emitter)?;
    }
    let mut parameters = lowered.arguments().iter().zip(function.get_param_iter());
    let first_pe = parameters.find(|pair| *pair.0 == Argument::FirstPe).map(|pair| pair.1.into_int_value());
    let first_pe =
        first_pe.map_or(Ok(emitter.word(0)), |pe| emitter.builder.build_int_truncate(pe, context.i32_type(), ""))?;
    for (input, variable) in lowered.inputs() {
        let id = |intrinsic: &str| emitter.hardware_id(intrinsic, lowered.exprs().range(variable));
        let value = match (input, entry) {
            (Input::Workgroup(Axis::X), Entry::Kernel) if kernel.across > 1 => body.cluster_ids()?[0],
            (Input::Workgroup(axis), Entry::Kernel) => id(target.workgroup_id(axis))?,
            (Input::Pe, Entry::Kernel) => {
                emitter.builder.build_int_add(id(target.workgroup_id(Axis::Z))?, first_pe, "")?
            }
            (Input::Pe, Entry::Function) => first_pe,
            (Input::Workgroup(Axis::X), Entry::Function) => function.get_params()[types.len() - 1].into_int_value(),
            _ => continue,
        };
        body.indices.bind(variable, value)?;
    }
    kernel.producer().map_or(Ok(()), |producer| body.branch_off(producer))?;
    for (input, variable) in lowered.inputs().filter(|_| entry == Entry::Kernel) {
        let Input::Workitem(axis) = input else { continue };
        if kernel.across > 1 && axis == Axis::X {
            let size = kernel.workgroup_size() as u32;
            let own = emitter.hardware_id(target.workitem_id(axis), Interval::new(0, i128::from(size) - 1))?;
            let first = emitter.builder.build_int_mul(body.cluster_ids()?[1], emitter.word(size), "")?;
            body.indices.bind(variable, emitter.builder.build_int_add(first, own, "")?)?;
            continue;
        }
        let mut id = emitter.hardware_id(target.workitem_id(axis), lowered.exprs().range(variable))?;
        if kernel.producer().is_some() && axis == Axis::X {
            // What depends on the wave alone, such as the place of its panels, can then stay in scalar registers.
            let lane = emitter.builder.build_and(id, emitter.word(body.machine.wave_size - 1), "")?;
            let wave = body.wave()?;
            let first = emitter.builder.build_int_mul(wave, emitter.word(body.machine.wave_size), "")?;
            id = emitter.builder.build_or(first, lane, "")?;
        }
        body.indices.bind(variable, id)?;
    }
    body.block(&kernel.body)?;
    body.end_cluster()?;
    body.end_bulk()?;
    emitter.builder.build_return(None)?;
    Ok(())
}

impl<'c> Body<'_, 'c> {
    fn bind_arguments(&mut self, function: FunctionValue<'c>, entry: Entry) -> Result<(), CodegenError> {
        let program = self.lowered.program();
        let is_written = |buffer: Buffer| {
            let mut accesses = self.lowered.kernel().body.all_ops().flat_map(|op| op.kind.accesses());
            accesses.any(|(view, writes)| writes && program.memory_of(view.buffer) == program.memory_of(buffer))
        };
        // A peer may write it before a wait, or after a signal.
        let synchronises = self.lowered.waits() || has_signal(&self.lowered.kernel().body);
        // So may the launch before, and a load of what is known not to change could move above the wait for that.
        let is_early = |buffer: Buffer| self.lowered.overlaps() && program.buffer(buffer).role != BufferRole::Constant;
        let may_change = |buffer: Buffer| {
            entry == Entry::Function || is_early(buffer) || (program.is_symmetric(buffer) && synchronises)
        };
        for ((place, &argument), value) in (0..).zip(self.lowered.arguments()).zip(function.get_param_iter()) {
            match argument {
                Argument::Buffer(buffer) if program.buffer(buffer).is_by_value => {
                    let (emitter, scalar) = (self.emitter, program.buffer(buffer).scalar);
                    let bits = emitter.builder.build_int_cast(
                        value.into_int_value(),
                        emitter.integer_type(scalar.bits()),
                        "",
                    )?;
                    self.scalars.insert(buffer, emitter.bitcast(scalar, bits.into())?);
                }
                Argument::Buffer(buffer) if is_written(buffer) || may_change(buffer) => {
                    self.buffers.insert(buffer, value.into_pointer_value());
                }
                // A written buffer is not `noalias`: other workitems change it across barriers.
                Argument::Buffer(buffer) => {
                    self.emitter.flag(function, AttributeLoc::Param(place), "noalias");
                    self.emitter.flag(function, AttributeLoc::Param(place), "readonly");
                    self.buffers.insert(buffer, value.into_pointer_value());
                }
                Argument::Size(expr) => self.indices.bind(expr, value.into_int_value())?,
                Argument::PeStride(buffer) => {
                    let variable = self.lowered.variable_of(Input::PeStride(buffer));
                    variable.map_or(Ok(()), |variable| self.indices.bind(variable, value.into_int_value()))?;
                }
                Argument::Array(_) => {
                    self.bulk()?.declare_array(self.emitter, function, place);
                    self.arrays.push(value.into_pointer_value());
                }
                Argument::FirstPe => {}
                _ => return Err(Diagnostic::new(None, "the back end does not know this kind of argument").into()),
            }
        }
        Ok(())
    }

    /// All of a kernel's LDS is one array. One of no length, declared elsewhere, is the dynamic LDS. Returns the end of its buffers.
    fn declare_lds(&mut self) -> Result<Option<PointerValue<'c>>, CodegenError> {
        let (emitter, lowered) = (self.emitter, self.lowered);
        if lowered.lds_bytes() == 0 {
            return Ok(None);
        }
        let declared = lowered.lds_bytes() as u32 - self.target.dynamic_lds(lowered);
        let ty = emitter.context.i8_type().array_type(declared);
        let global = emitter.module.add_global(ty, Some(AddressSpace::from(LDS)), &format!("lds_{}", lowered.symbol()));
        global.set_alignment(lowered.lds_alignment());
        if declared > 0 {
            global.set_linkage(Linkage::Internal);
            global.set_initializer(&ty.get_undef());
        }
        for buffer in lowered.buffers().filter(|&buffer| lowered.program().buffer(buffer).role == BufferRole::Lds) {
            self.buffers
                .insert(buffer, emitter.advance(global.as_pointer_value(), emitter.word(lowered.lds_offset(buffer)))?);
        }
        emitter.advance(global.as_pointer_value(), emitter.word(lowered.barriers_offset() as u32)).map(Some)
    }
}
