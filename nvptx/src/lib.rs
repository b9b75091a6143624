//! The NVPTX back end of Ordinate. It emits PTX, which the CUDA driver compiles when it loads it.

use inkwell::targets::{FileType, InitializationConfig, TargetMachine};
use inkwell::values::FunctionValue;
use ordinate_codegen::{CodegenError, Emitter, Image, Resources, Target, target_machine};
use ordinate_ir::Axis;
use ordinate_transforms::{LoweredKernel, Machine};
use std::sync::Once;

/// LLVM's number for the `ptx_kernel` calling convention.
const KERNEL_CONVENTION: u32 = 71;

/// PTX 7.8, of CUDA 11.8, is the first with `sm_90`.
const FEATURES: &str = "+ptx78";

/// An NVIDIA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nvptx {
    processor: &'static str,
}

impl Nvptx {
    /// Every supported processor, oldest first.
    pub const ALL: &[Self] = &[Self { processor: "sm_80" }, Self { processor: "sm_90" }];
}

impl Target for Nvptx {
    fn name(&self) -> &str {
        self.processor
    }

    fn machine(&self) -> Machine {
        Machine::sm_80()
    }

    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| inkwell::targets::Target::initialize_nvptx(&InitializationConfig::default()));
        target_machine("nvptx64-nvidia-cuda", self.processor, FEATURES)
    }

    fn annotate_kernel<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        function: FunctionValue<'c>,
        kernel: &LoweredKernel<'_>,
    ) -> Result<(), CodegenError> {
        function.set_call_conventions(KERNEL_CONVENTION);
        let [x, y, z] = kernel.kernel().block;
        emitter.set_attribute(function, "nvvm.reqntid", &format!("{x},{y},{z}"));
        Ok(())
    }

    fn workgroup_id(&self, axis: Axis) -> &'static str {
        ["llvm.nvvm.read.ptx.sreg.ctaid.x", "llvm.nvvm.read.ptx.sreg.ctaid.y", "llvm.nvvm.read.ptx.sreg.ctaid.z"]
            [axis as usize]
    }

    fn workitem_id(&self, axis: Axis) -> &'static str {
        ["llvm.nvvm.read.ptx.sreg.tid.x", "llvm.nvvm.read.ptx.sreg.tid.y", "llvm.nvvm.read.ptx.sreg.tid.z"]
            [axis as usize]
    }

    fn barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter
            .call("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[emitter.context.i32_type().const_zero().into()])
            .map(drop)
    }

    fn file_type(&self) -> FileType {
        FileType::Assembly
    }

    fn package(&self, ptx: Vec<u8>, kernels: &[LoweredKernel<'_>]) -> Result<Image, CodegenError> {
        let resources = |kernel: &LoweredKernel<'_>| {
            let mut resources = Resources::default();
            resources.lds_bytes = kernel.lds_bytes().try_into().ok();
            resources
        };
        Ok(Image::new("module.ptx", ptx, kernels.iter().map(resources).collect()))
    }
}
