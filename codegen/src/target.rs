//! What a back end supplies, and what it is given to do so.

use crate::LaneRead;
use inkwell::attributes::AttributeLoc;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::support::LLVMString;
use inkwell::targets::{self, CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicMetadataValueEnum, BasicValueEnum, FunctionValue, IntValue, PointerValue, VectorValue};
use inkwell::{AtomicOrdering, AtomicRMWBinOp, OptimizationLevel};
use ordinate_ir::{Axis, Diagnostic, MatrixInstruction};
use ordinate_transforms::{LoweredKernel, Machine};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// Why no code could be generated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CodegenError {
    /// The kernel asks for something that the back end cannot express.
    #[error(transparent)]
    Unsupported(#[from] Diagnostic),
    /// LLVM refused what it was given.
    #[error("LLVM: {0}")]
    Llvm(String),
    /// The object could not be linked or read back.
    #[error("linking: {0}")]
    Link(String),
}

impl From<BuilderError> for CodegenError {
    fn from(error: BuilderError) -> Self {
        Self::Llvm(error.to_string())
    }
}

impl From<LLVMString> for CodegenError {
    fn from(message: LLVMString) -> Self {
        Self::Llvm(message.to_string())
    }
}

/// What one kernel occupies. A field is `None` where only the driver's own compiler knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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

/// A module as a driver loads it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Image {
    /// The usual name of the file.
    pub file_name: &'static str,
    /// Its contents.
    pub bytes: Vec<u8>,
    /// The resources of each kernel, in the order the kernels were given.
    pub resources: Vec<Resources>,
}

impl Image {
    /// An image from its parts.
    pub fn new(file_name: &'static str, bytes: Vec<u8>, resources: Vec<Resources>) -> Self {
        Self { file_name, bytes, resources }
    }
}

/// A GPU that code can be generated for.
pub trait Target: Send + Sync {
    /// The processor's name, such as `gfx942`.
    fn name(&self) -> &str;

    /// What passes need to know of it.
    fn machine(&self) -> Machine;

    /// LLVM's description of it.
    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError>;

    /// Makes `function` an entry point.
    fn annotate_kernel<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        function: FunctionValue<'c>,
        kernel: &LoweredKernel<'_>,
    ) -> Result<(), CodegenError>;

    /// Adds whatever the module as a whole needs.
    fn annotate_module(&self, _module: &Module<'_>) {}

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

    /// Emits a barrier that orders the memory accesses of one wave.
    fn wave_barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError>;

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

    /// Emits a load of four matrices from LDS, as four `i32`, if the machine has those.
    fn load_matrices<'c>(
        &self,
        _emitter: &Emitter<'_, 'c>,
        _row: PointerValue<'c>,
        _is_transposed: bool,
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

    /// Ends the group of copies that stand for one asynchronous store. It may be empty.
    fn end_copies(&self, _emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        Ok(())
    }

    /// Waits until at most `groups` of those are unfinished.
    fn await_copies(&self, _emitter: &Emitter<'_, '_>, _groups: u32) -> Result<(), CodegenError> {
        Ok(())
    }

    /// The LDS that the launch must supply, because the kernel cannot declare it. It is none or all.
    fn dynamic_lds(&self, _kernel: &LoweredKernel<'_>) -> u32 {
        0
    }

    /// Whether LLVM is to be kept from regrouping accesses where that does harm. In LDS, the result can
    /// meet bank conflicts that the planned accesses did not. Elsewhere, it can read past a buffer's end.
    fn pins_accesses(&self) -> bool {
        false
    }

    /// What LLVM is to write for [`package`](Self::package).
    fn file_type(&self) -> FileType;

    /// Whether [`package`](Self::package) takes a file for each kernel. If not, it gets exactly one.
    fn joins_files(&self) -> bool {
        false
    }

    /// Makes LLVM's output loadable.
    fn package(&self, files: Vec<Vec<u8>>, kernels: &[LoweredKernel<'_>]) -> Result<Image, CodegenError>;
}

fn lacks(what: &str) -> CodegenError {
    Diagnostic::new(None, format!("the back end cannot emit `{what}`")).into()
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

/// A place in a module at which instructions are appended.
#[non_exhaustive]
pub struct Emitter<'m, 'c> {
    /// The module's context.
    pub context: &'c Context,
    /// The module.
    pub module: &'m Module<'c>,
    /// The builder, positioned at that place.
    pub builder: Builder<'c>,
    /// The vector that each unpacked element came from, and its place there.
    pub(crate) sources: RefCell<FxHashMap<BasicValueEnum<'c>, (VectorValue<'c>, u32)>>,
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub(crate) fn new(context: &'c Context, module: &'m Module<'c>) -> Self {
        Self { context, module, builder: context.create_builder(), sources: RefCell::default() }
    }

    /// Calls an intrinsic, at the types `overloads`. Returns its result, if it has one.
    pub fn call(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<Option<BasicValueEnum<'c>>, CodegenError> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        let function = function.ok_or_else(|| CodegenError::Llvm(format!("no intrinsic `{name}`")))?;
        let arguments: Vec<BasicMetadataValueEnum<'c>> = arguments.iter().map(|&argument| argument.into()).collect();
        Ok(self.builder.build_call(function, &arguments, "")?.try_as_basic_value().basic())
    }

    /// Calls an intrinsic that has a result.
    pub fn compute(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        self.call(name, overloads, arguments)?.ok_or_else(|| CodegenError::Llvm(format!("`{name}` has no result")))
    }

    /// Gives `function` a string attribute.
    pub fn set_attribute(&self, function: FunctionValue<'c>, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }
}
