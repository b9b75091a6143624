//! What a back end supplies.

use crate::{BulkTarget, CodegenError, Emitter};
use inkwell::module::Module;
use inkwell::targets::{self, CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use inkwell::{AtomicOrdering, AtomicRMWBinOp, OptimizationLevel};
use ordinate_ir::{Axis, Diagnostic, MatrixInstruction, Scalar};
use ordinate_transforms::Machine;
use ordinate_transforms::internal::LoweredKernel;

/// What one kernel occupies. A field is `None` where only the driver's own compiler knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Vector registers for each workitem.
    pub vgprs: Option<u32>,
    /// Scalar registers for each wave.
    pub sgprs: Option<u32>,
    /// LDS for each workgroup.
    pub lds_bytes: Option<u32>,
    /// Spill memory for each workitem.
    pub scratch_bytes: Option<u32>,
}

/// Which lane each lane reads. The whole wave takes part.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LaneRead<'a, 'c> {
    /// This lane's number, as an `i32`.
    pub lane: IntValue<'c>,
    /// The lane that it reads, which exists.
    pub source: IntValue<'c>,
    /// `source` for every lane that exists, if that is known.
    pub pattern: Option<&'a [u32]>,
    /// The type whose bits are read.
    pub scalar: Scalar,
}

impl LaneRead<'_, '_> {
    /// Whether the pattern is known, and is that of `source`.
    pub fn follows(&self, source: impl Fn(u32) -> u32) -> bool {
        self.pattern.is_some_and(|pattern| (0..).zip(pattern).all(|(lane, &wanted)| source(lane) == wanted))
    }
}

/// Where an operand's panels start in LDS.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PanelStart<'c> {
    /// The part that neighbouring instructions share.
    pub base: PointerValue<'c>,
    /// The bytes after that.
    pub offset: u32,
    /// Whether their columns run along `k`.
    pub is_transposed: bool,
}

/// The first factor of an instruction that reads LDS.
#[derive(Clone, Copy)]
pub enum LdsFactor<'c> {
    /// It lies there too.
    Panels(PanelStart<'c>),
    /// The lane's own elements.
    Fragment(inkwell::values::VectorValue<'c>),
}

/// A GPU that code can be generated for.
pub trait Target: Send + Sync {
    /// The processor's name, such as `gfx942`.
    fn name(&self) -> &str;

    /// What passes need to know of it.
    fn machine(&self) -> Machine;

    /// LLVM's names for the processors that have its instruction set.
    fn relatives(&self) -> &'static [&'static str];

    /// The back end for one of those, with these figures.
    fn described(&self, processor: &'static str, machine: Machine) -> Box<dyn Target>;

    /// LLVM's description of it.
    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError>;

    /// Makes `function` an entry point.
    fn annotate_kernel<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        function: FunctionValue<'c>,
        kernel: &LoweredKernel<'_>,
    ) -> Result<(), CodegenError>;

    /// Adds whatever the module as a whole needs, unless it has that already.
    fn annotate_module(&self, _module: &Module<'_>) {}

    /// Steers optimised kernels round the faults of LLVM's code generator.
    fn after_optimiser(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// The intrinsic for the hardware's own `exp2`, which gives zero in place of a subnormal.
    fn normal_exp2(&self) -> &'static str;

    /// The same for its reciprocal.
    fn normal_recip(&self) -> &'static str;

    /// The intrinsic that gives the workgroup's id.
    fn workgroup_id(&self, axis: Axis) -> &'static str;

    /// The intrinsic that gives the workitem's id.
    fn workitem_id(&self, axis: Axis) -> &'static str;

    /// Emits a barrier that also orders the workgroup's memory accesses.
    fn barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError>;

    /// Emits whatever a barrier needs before it if it lies in a loop.
    fn before_barrier_in_loop(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Emits a wait for all the wave's accesses and cache operations, if LLVM's fences cannot be trusted to have one.
    fn finish_accesses(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Emits a barrier that orders the memory accesses of one wave.
    fn wave_barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError>;

    /// Emits something that costs no instruction, and that bounds how much of a block LLVM weighs at once.
    fn end_region(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter.assembly_marker()
    }

    /// LLVM's name for the scope of one whole device.
    fn device_scope(&self) -> &'static str;

    /// Emits a relaxed addition to an `i32` in global memory, which is atomic for the whole system.
    fn add_atomically<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        amount: IntValue<'c>,
    ) -> Result<(), CodegenError> {
        Ok(emitter.builder.build_atomicrmw(AtomicRMWBinOp::Add, place, amount, AtomicOrdering::Monotonic).map(drop)?)
    }

    /// Emits the read of an `i32` from another lane.
    fn shuffle<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        word: IntValue<'c>,
        read: &LaneRead<'_, 'c>,
    ) -> Result<IntValue<'c>, CodegenError>;

    /// Emits one of the machine's matrix instructions. A fragment of several elements is a vector, of `i16` for bf16.
    fn mma<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        _fragments: [BasicValueEnum<'c>; 3],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        Err(lacks(instruction.name))
    }

    /// The same for an instruction with scales. Each scale is a word, and the number of one of its bytes.
    fn scaled_mma<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        _fragments: [BasicValueEnum<'c>; 3],
        _scales: [(IntValue<'c>, u32); 2],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        Err(lacks(instruction.name))
    }

    /// If 16-bit floats are to be computed two at a time: the intrinsic that picks four bytes from two words, by a hexadecimal digit each.
    fn permutation(&self) -> Option<&'static str> {
        None
    }

    /// Starts an instruction that reads LDS, or up to four side by side along `n`, whose panels follow each other.
    fn lds_mma<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        _operands: (LdsFactor<'c>, PanelStart<'c>),
        _sums: &[BasicValueEnum<'c>],
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        Err(lacks(instruction.name))
    }

    /// Begins the group of those that stand for one operation, or with `is_end` ends it.
    fn group_lds_mmas(&self, _emitter: &Emitter<'_, '_>, _is_end: bool) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Waits until at most so many of those groups are unfinished, and returns `sums` as they are then.
    fn await_lds_mmas<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _unfinished: u32,
        sums: &[BasicValueEnum<'c>],
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        Ok(sums.to_vec())
    }

    /// Emits what those instructions need, before a barrier, to see the workitem's writes to LDS.
    fn publish_panels(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// What a loop is to start with, in place of one fragment of the `sums` that its matrix instructions add to.
    fn before_sums<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _kernel: &LoweredKernel<'_>,
        sums: BasicValueEnum<'c>,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        Ok(sums)
    }

    /// Emits whatever keeps the last of a chain of matrix instructions from moving to where only some lanes run.
    fn after_mma<'c>(&self, _emitter: &Emitter<'_, 'c>, _sum: BasicValueEnum<'c>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Emits a load of `ty` through a descriptor that starts at `start`, if the machine has those. The offsets are a lane's and a constant.
    fn load_through_descriptor<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _start: PointerValue<'c>,
        _offsets: (IntValue<'c>, u32),
        _ty: BasicTypeEnum<'c>,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        Err(lacks("descriptors"))
    }

    /// Emits a load from LDS that the lanes share out in this mode, as `i32`s, if the machine has those.
    fn load_matrices<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _row: PointerValue<'c>,
        _mode: ordinate_ir::AccessMode,
        _scalar: ordinate_ir::Scalar,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        Err(lacks("matrices"))
    }

    /// Starts a copy of 4, 8 or 16 bytes to LDS from global memory, if the machine has those. Where a guard
    /// does not hold, it writes zeros.
    fn start_copy<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _to_and_from: [PointerValue<'c>; 2],
        _bytes: u32,
        _guard: Option<IntValue<'c>>,
    ) -> Result<(), CodegenError> {
        Err(lacks("async"))
    }

    /// Starts a load of a vector for each lane, as [through a descriptor](Self::load_through_descriptor), into consecutive places of LDS.
    /// Those start so many bytes after the first lane's address.
    fn load_to_lds<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _start: PointerValue<'c>,
        _offsets: (IntValue<'c>, u32),
        _place: (PointerValue<'c>, u32),
    ) -> Result<(), CodegenError> {
        Err(lacks("async"))
    }

    /// Waits until at most so many of those are unfinished.
    fn await_loads(&self, _emitter: &Emitter<'_, '_>, _count: u32) -> Result<(), CodegenError> {
        Err(lacks("async"))
    }

    /// Whether the wave starts at this workitem or a later one, as a value that is known to be the same in all its lanes.
    fn is_wave_from<'c>(&self, _emitter: &Emitter<'_, 'c>, _workitem: u32) -> Result<IntValue<'c>, CodegenError> {
        Err(lacks("pingpong"))
    }

    /// Emits the barrier at which a wave starts or ends its turn at multiplying.
    fn change_turns(&self, emitter: &Emitter<'_, '_>, _starts: bool) -> Result<(), CodegenError> {
        self.barrier(emitter)
    }

    /// Ends the group of copies that stand for one asynchronous store. It may be empty.
    fn end_copies(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Waits until at most `groups` of those are unfinished.
    fn await_copies(&self, _emitter: &Emitter<'_, '_>, _groups: u32) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Its bulk copies, if the machine has those.
    fn bulk(&self) -> Option<&dyn BulkTarget> {
        None
    }

    /// In a kernel that [overlaps](LoweredKernel::overlaps): waits for the launch before it.
    fn await_launch(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Err(lacks("overlaps"))
    }

    /// The LDS that the launch must supply, because the kernel cannot declare it. It is none or all.
    fn dynamic_lds(&self, _kernel: &LoweredKernel<'_>) -> u32 {
        0
    }

    /// The constraint, in inline assembly, for a register with a word for each lane.
    fn word_register(&self) -> &'static str {
        "r"
    }

    /// Whether LLVM is to be kept from regrouping accesses where that does harm. In LDS, the result can
    /// meet bank conflicts that the planned accesses did not. Elsewhere, it can read past a buffer's end.
    fn pins_accesses(&self) -> bool {
        false
    }

    /// What LLVM is to write for [`package`](Self::package).
    fn file_type(&self) -> FileType;

    /// Runs LLVM's code generator, which consumes `module`.
    fn emit(&self, machine: &TargetMachine, module: &Module<'_>, kind: FileType) -> Result<Vec<u8>, CodegenError> {
        llvm_file(machine, module, kind)
    }

    /// Whether [`package`](Self::package) takes a file for each kernel. If not, it gets exactly one.
    fn joins_files(&self) -> bool {
        false
    }

    /// Makes LLVM's output loadable.
    fn package(&self, files: Vec<Vec<u8>>) -> Result<Vec<u8>, CodegenError>;

    /// The usual name of that image's file.
    fn file_name(&self) -> &'static str;

    /// What each of `kernels` occupies in an image.
    fn resources(&self, image: &[u8], kernels: &[LoweredKernel<'_>]) -> Result<Vec<Resources>, CodegenError>;

    /// If it has a library of device functions: LLVM IR that defines `<3 x i32> @block_size()` and `<3 x i32> @workitem_id()`.
    fn workitem_functions(&self) -> Option<&'static str> {
        None
    }
}

pub(crate) fn lacks(what: &str) -> CodegenError {
    Diagnostic::new(None, format!("the back end cannot emit `{what}`")).into()
}

/// The file that LLVM's code generator makes of `module`.
pub fn llvm_file(machine: &TargetMachine, module: &Module<'_>, file_type: FileType) -> Result<Vec<u8>, CodegenError> {
    Ok(machine.write_to_memory_buffer(module, file_type)?.as_slice().to_vec())
}

/// LLVM's machine for a processor, whose target must have been initialised.
pub fn target_machine(triple: &str, processor: &str, features: &str) -> Result<TargetMachine, CodegenError> {
    let triple = TargetTriple::create(triple);
    targets::Target::from_triple(&triple)?
        .create_target_machine(
            &triple,
            processor,
            features,
            OptimizationLevel::Default,
            RelocMode::PIC,
            CodeModel::Default,
        )
        .ok_or_else(|| CodegenError::Llvm(format!("no machine for {processor}")))
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub(crate) fn new(context: &'c inkwell::context::Context, module: &'m Module<'c>, target: &dyn Target) -> Self {
        Self::with_intrinsics(context, module, [target.normal_exp2(), target.normal_recip()], target.permutation())
    }
}
