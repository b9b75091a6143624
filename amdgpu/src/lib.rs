//! The AMDGPU back end of Ordinate. It emits linked code objects, and needs no other tool to do so.

mod link;
mod metadata;

use inkwell::AtomicOrdering;
use inkwell::module::{FlagBehavior, Module};
use inkwell::targets::{FileType, InitializationConfig, TargetMachine};
use inkwell::values::FunctionValue;
use ordinate_codegen::{CodegenError, Emitter, Image, Target, target_machine};
use ordinate_ir::Axis;
use ordinate_transforms::{Input, LoweredKernel, Machine};
use std::sync::Once;

/// LLVM's number for the `amdgpu_kernel` calling convention.
const KERNEL_CONVENTION: u32 = 91;

/// Version 5 loads on ROCm 5.3 and later.
const CODE_OBJECT_VERSION: u64 = 500;

/// What the launch would otherwise set up in registers and hidden arguments.
const UNUSED_INPUTS: [&str; 14] = [
    "cluster-id-x",
    "cluster-id-y",
    "cluster-id-z",
    "completion-action",
    "default-queue",
    "dispatch-id",
    "dispatch-ptr",
    "flat-scratch-init",
    "heap-ptr",
    "hostcall-ptr",
    "implicitarg-ptr",
    "lds-kernel-id",
    "multigrid-sync-arg",
    "queue-ptr",
];

/// An AMD GPU.
#[derive(Clone, Copy, Debug)]
pub struct Amdgpu {
    processor: &'static str,
    machine: fn() -> Machine,
}

impl Amdgpu {
    /// Every supported processor.
    pub const ALL: &[Self] = &[Self { processor: "gfx942", machine: Machine::gfx942 }];
}

/// A fence among the workitems of a workgroup. inkwell cannot name that scope.
#[allow(unsafe_code)]
fn workgroup_fence(emitter: &Emitter<'_, '_>, ordering: AtomicOrdering) {
    const SCOPE: &str = "workgroup";
    // SAFETY: the context and the builder are alive and the builder is in a block, and the
    // scope's name is passed with its length.
    unsafe {
        let scope = llvm_sys::core::LLVMGetSyncScopeID(emitter.context.raw(), SCOPE.as_ptr().cast(), SCOPE.len());
        llvm_sys::core::LLVMBuildFenceSyncScope(emitter.builder.as_mut_ptr(), ordering.into(), scope, c"".as_ptr());
    }
}

impl Target for Amdgpu {
    fn name(&self) -> &str {
        self.processor
    }

    fn machine(&self) -> Machine {
        (self.machine)()
    }

    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| inkwell::targets::Target::initialize_amd_gpu(&InitializationConfig::default()));
        target_machine("amdgcn-amd-amdhsa", self.processor, "")
    }

    fn annotate_kernel<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        function: FunctionValue<'c>,
        kernel: &LoweredKernel<'_>,
    ) -> Result<(), CodegenError> {
        function.set_call_conventions(KERNEL_CONVENTION);
        let workitems = kernel.kernel().workitems();
        emitter.set_attribute(function, "amdgpu-flat-work-group-size", &format!("{workitems},{workitems}"));
        emitter.set_attribute(function, "uniform-work-group-size", "true");
        emitter.set_attribute(function, "amdgpu-agpr-alloc", "0");
        for input in UNUSED_INPUTS {
            emitter.set_attribute(function, &format!("amdgpu-no-{input}"), "");
        }
        for (axis, letter) in [(Axis::Y, 'y'), (Axis::Z, 'z')] {
            for (input, kind) in [(Input::Workgroup(axis), "workgroup"), (Input::Workitem(axis), "workitem")] {
                if kernel.inputs().all(|(used, _)| used != input) {
                    emitter.set_attribute(function, &format!("amdgpu-no-{kind}-id-{letter}"), "");
                }
            }
        }
        let sizes = kernel.kernel().block.map(|size| emitter.context.i32_type().const_int(size.into(), false).into());
        function
            .as_global_value()
            .set_metadata(emitter.context.metadata_node(&sizes), emitter.context.get_kind_id("reqd_work_group_size"));
        Ok(())
    }

    fn annotate_module(&self, module: &Module<'_>) {
        let version = module.get_context().i32_type().const_int(CODE_OBJECT_VERSION, false);
        module.add_basic_value_flag("amdhsa_code_object_version", FlagBehavior::Error, version);
    }

    fn workgroup_id(&self, axis: Axis) -> &'static str {
        ["llvm.amdgcn.workgroup.id.x", "llvm.amdgcn.workgroup.id.y", "llvm.amdgcn.workgroup.id.z"][axis as usize]
    }

    fn workitem_id(&self, axis: Axis) -> &'static str {
        ["llvm.amdgcn.workitem.id.x", "llvm.amdgcn.workitem.id.y", "llvm.amdgcn.workitem.id.z"][axis as usize]
    }

    fn barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        workgroup_fence(emitter, AtomicOrdering::Release);
        emitter.call("llvm.amdgcn.s.barrier", &[], &[])?;
        workgroup_fence(emitter, AtomicOrdering::Acquire);
        Ok(())
    }

    fn pins_lds_accesses(&self) -> bool {
        true
    }

    fn file_type(&self) -> FileType {
        FileType::Object
    }

    fn package(&self, object: Vec<u8>, kernels: &[LoweredKernel<'_>]) -> Result<Image, CodegenError> {
        let code_object = link::link(&object)?;
        let resources = metadata::resources(&code_object, kernels.iter().map(LoweredKernel::symbol))?;
        Ok(Image::new("module.hsaco", code_object, resources))
    }
}
