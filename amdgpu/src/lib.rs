//! The AMDGPU back end of Ordinate. It emits linked code objects, and needs no other tool to do so.
//!
//! This crate is a part of `ordinate`, and promises no API of its own.

mod accumulators;
mod assembler;
mod hazards;
mod interleave;
mod link;
mod loads;
mod matrix;
mod metadata;
mod shuffle;

use inkwell::AtomicOrdering;
use inkwell::module::{FlagBehavior, Module};
use inkwell::targets::{FileType, InitializationConfig, TargetMachine};
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use ordinate_codegen::{CodegenError, Emitter, LaneRead, Resources, Target, llvm_file, target_machine};
use ordinate_ir::{Axis, MatrixInstruction};
use ordinate_transforms::Machine;
use ordinate_transforms::internal::{Input, LoweredKernel};
use shuffle::Reader;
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

/// The families whose instructions differ in what this back end picks by hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Generation {
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna3,
    Rdna4,
}

impl Generation {
    fn is_rdna(self) -> bool {
        matches!(self, Self::Rdna3 | Self::Rdna4)
    }
}

/// An AMD GPU.
#[derive(Clone, Debug)]
pub struct Amdgpu {
    processor: &'static str,
    generation: Generation,
    machine: Machine,
}

impl Amdgpu {
    fn uses_accumulators(&self, kernel: &LoweredKernel<'_>) -> bool {
        self.machine.accumulator_registers > 0 && accumulators::are_used(kernel.kernel())
    }

    /// Every processor that has an entry. On RDNA, a compute unit here is a workgroup processor.
    pub fn all() -> Vec<Self> {
        let with_units = |mut machine: Machine, compute_units: u32| {
            machine.compute_units = compute_units;
            machine
        };
        let chips = [
            ("gfx90a", Generation::Cdna2, Machine::gfx90a()),
            ("gfx942", Generation::Cdna3, Machine::gfx942()),
            ("gfx950", Generation::Cdna4, Machine::gfx950()),
            ("gfx1100", Generation::Rdna3, Machine::gfx1100()),
            // Radeon RX 7800 XT.
            ("gfx1101", Generation::Rdna3, with_units(Machine::gfx1100(), 30)),
            // Radeon 8060S, in Ryzen AI Max.
            ("gfx1151", Generation::Rdna3, with_units(Machine::gfx1100(), 20)),
            // Radeon RX 9060 XT.
            ("gfx1200", Generation::Rdna4, with_units(Machine::gfx1201(), 16)),
            ("gfx1201", Generation::Rdna4, Machine::gfx1201()),
        ];
        chips.map(|(processor, generation, machine)| Self { processor, generation, machine }).into()
    }
}

/// A fence among the workitems of `scope`, which inkwell cannot name.
#[allow(unsafe_code)]
fn fence(emitter: &Emitter<'_, '_>, scope: &str, ordering: AtomicOrdering) {
    // SAFETY: the context and the builder are alive and the builder is in a block, and the
    // scope's name is passed with its length.
    unsafe {
        let scope = llvm_sys::core::LLVMGetSyncScopeID(emitter.context.raw(), scope.as_ptr().cast(), scope.len());
        llvm_sys::core::LLVMBuildFenceSyncScope(emitter.builder.as_mut_ptr(), ordering.into(), scope, c"".as_ptr());
    }
}

/// The barrier intrinsics order no memory by themselves.
fn fenced(emitter: &Emitter<'_, '_>, scope: &str, barrier: &str) -> Result<(), CodegenError> {
    fence(emitter, scope, AtomicOrdering::Release);
    emitter.call(barrier, &[], &[])?;
    fence(emitter, scope, AtomicOrdering::Acquire);
    Ok(())
}

impl Target for Amdgpu {
    fn name(&self) -> &str {
        self.processor
    }

    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn relatives(&self) -> &'static [&'static str] {
        match self.generation {
            Generation::Cdna2 => &["gfx90a"],
            Generation::Cdna3 => &["gfx942"],
            Generation::Cdna4 => &["gfx950"],
            Generation::Rdna3 => {
                &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]
            }
            Generation::Rdna4 => &["gfx1200", "gfx1201"],
        }
    }

    fn described(&self, processor: &'static str, machine: Machine) -> Box<dyn Target> {
        Box::new(Self { processor, machine, generation: self.generation })
    }

    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| inkwell::targets::Target::initialize_amd_gpu(&InitializationConfig::default()));
        // With 16-bit register halves, LLVM 22 makes copies between them and whole registers that overwrite a neighbour.
        let features = if self.generation.is_rdna() { "-real-true16" } else { "" };
        target_machine("amdgcn-amd-amdhsa", self.processor, features)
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
        if !self.uses_accumulators(kernel) {
            emitter.set_attribute(function, "amdgpu-agpr-alloc", "0");
        }
        for input in UNUSED_INPUTS {
            emitter.set_attribute(function, &format!("amdgpu-no-{input}"), "");
        }
        for (axis, letter) in [(Axis::Y, 'y'), (Axis::Z, 'z')] {
            for (input, kind) in [(Input::Workgroup(axis), "workgroup"), (Input::Workitem(axis), "workitem")] {
                if kernel
                    .inputs()
                    .all(|(used, _)| input != if used == Input::Pe { Input::Workgroup(Axis::Z) } else { used })
                {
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
        const FLAG: &str = "amdhsa_code_object_version";
        if module.get_flag(FLAG).is_none() {
            let version = module.get_context().i32_type().const_int(CODE_OBJECT_VERSION, false);
            module.add_basic_value_flag(FLAG, FlagBehavior::Error, version);
        }
    }

    fn after_optimiser(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        if self.machine.interleaves_accesses {
            interleave::interleave(emitter)?;
        }
        accumulators::hold_until_used(emitter)?;
        matrix::keep_out_of_branches(emitter)?;
        emitter.hide_added_zeros()
    }

    fn device_scope(&self) -> &'static str {
        "agent"
    }

    fn normal_exp2(&self) -> &'static str {
        "llvm.amdgcn.exp2"
    }

    fn normal_recip(&self) -> &'static str {
        "llvm.amdgcn.rcp"
    }

    fn workgroup_id(&self, axis: Axis) -> &'static str {
        ["llvm.amdgcn.workgroup.id.x", "llvm.amdgcn.workgroup.id.y", "llvm.amdgcn.workgroup.id.z"][axis as usize]
    }

    fn workitem_id(&self, axis: Axis) -> &'static str {
        ["llvm.amdgcn.workitem.id.x", "llvm.amdgcn.workitem.id.y", "llvm.amdgcn.workitem.id.z"][axis as usize]
    }

    fn barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        fenced(emitter, "workgroup", "llvm.amdgcn.s.barrier")
    }

    /// LLVM 22 drops a fence's wait if nothing is outstanding on entry to the loop, and does not put
    /// it back for the accesses that the last iteration left. So the wait is spelled out.
    fn before_barrier_in_loop(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        if self.generation.is_rdna() {
            return self.finish_accesses(emitter);
        }
        // The waves of a workgroup share one queue to memory, so only LDS needs it.
        interleave::wait_for_lds(emitter)
    }

    /// Besides that fault in loops, LLVM 22 does not count `buffer_wbl2` as outstanding, and drops the wait for it.
    fn finish_accesses(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        let waits = match self.generation {
            Generation::Cdna2 | Generation::Cdna3 | Generation::Cdna4 => "s_waitcnt vmcnt(0) lgkmcnt(0)",
            Generation::Rdna3 => "s_waitcnt vmcnt(0) lgkmcnt(0)\ns_waitcnt_vscnt null, 0",
            Generation::Rdna4 => "s_wait_loadcnt_dscnt 0\ns_wait_storecnt 0\ns_wait_kmcnt 0",
        };
        emitter.assembly(waits, &[], &[])
    }

    fn wave_barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        fenced(emitter, "wavefront", "llvm.amdgcn.wave.barrier")
    }

    fn word_register(&self) -> &'static str {
        "v"
    }

    /// The assembly stops the vectoriser of loads, and the intrinsic stops the scheduler.
    fn end_region(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter.assembly_marker()?;
        interleave::fix_order(emitter)
    }

    fn shuffle<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        word: IntValue<'c>,
        read: &LaneRead<'_, 'c>,
    ) -> Result<IntValue<'c>, CodegenError> {
        Reader { emitter, generation: self.generation, word, read }.emit()
    }

    fn mma<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        fragments: [BasicValueEnum<'c>; 3],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        matrix::mma(emitter, self.generation, instruction, fragments)
    }

    fn scaled_mma<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        fragments: [BasicValueEnum<'c>; 3],
        scales: [(IntValue<'c>, u32); 2],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        matrix::f8f6f4(emitter, instruction, fragments, scales)
    }

    /// LLVM 22 sinks a WMMA into the branch that uses its result. The lanes that are off there then supply no operands.
    fn after_mma<'c>(&self, emitter: &Emitter<'_, 'c>, sum: BasicValueEnum<'c>) -> Result<(), CodegenError> {
        if self.generation.is_rdna() { emitter.pin("v", sum) } else { Ok(()) }
    }

    fn before_sums<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        kernel: &LoweredKernel<'_>,
        sums: BasicValueEnum<'c>,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        if self.uses_accumulators(kernel) { accumulators::hold(emitter, sums) } else { Ok(sums) }
    }

    fn load_through_descriptor<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        start: PointerValue<'c>,
        offsets: (IntValue<'c>, u32),
        ty: BasicTypeEnum<'c>,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        loads::through_descriptor(emitter, self.generation, start, offsets, ty)
    }

    fn load_to_lds<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        start: PointerValue<'c>,
        offsets: (IntValue<'c>, u32),
        place: (PointerValue<'c>, u32),
    ) -> Result<(), CodegenError> {
        loads::to_lds(emitter, start, offsets, place)
    }

    fn await_loads(&self, emitter: &Emitter<'_, '_>, count: u32) -> Result<(), CodegenError> {
        emitter.assembly(&format!("s_waitcnt vmcnt({})", count.min(63)), &[], &[])
    }

    fn load_matrices<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        row: PointerValue<'c>,
        _mode: ordinate_ir::AccessMode,
        scalar: ordinate_ir::Scalar,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        loads::columns(emitter, row, scalar)
    }

    fn is_wave_from<'c>(&self, emitter: &Emitter<'_, 'c>, workitem: u32) -> Result<IntValue<'c>, CodegenError> {
        let id = loads::of_first_lane(emitter, emitter.compute(self.workitem_id(Axis::X), &[], &[])?.into_int_value())?;
        Ok(emitter.builder.build_int_compare(inkwell::IntPredicate::UGE, id, emitter.word(workitem), "")?)
    }

    /// The wave that multiplies goes first, and LLVM moves nothing from one turn to another.
    fn change_turns(&self, emitter: &Emitter<'_, '_>, starts: bool) -> Result<(), CodegenError> {
        interleave::fix_order(emitter)?;
        let priority = emitter.context.i16_type().const_int(starts.into(), false);
        emitter.intrinsic_marker(interleave::SET_PRIORITY, &[priority.into()])?;
        self.barrier(emitter)?;
        interleave::fix_order(emitter)
    }

    fn pins_accesses(&self) -> bool {
        true
    }

    fn file_type(&self) -> FileType {
        FileType::Object
    }

    /// Code with MFMAs or f16 goes by way of its assembly, to get the wait states that LLVM leaves out.
    fn emit(&self, machine: &TargetMachine, module: &Module<'_>, kind: FileType) -> Result<Vec<u8>, CodegenError> {
        if !hazards::may_arise(module, self.generation) {
            return llvm_file(machine, module, kind);
        }
        let assembly = llvm_file(machine, module, FileType::Assembly)?;
        let assembly = hazards::add_wait_states(&String::from_utf8_lossy(&assembly), self.generation);
        match kind {
            FileType::Assembly => Ok(assembly.into_bytes()),
            FileType::Object => assembler::assemble(machine, &assembly),
        }
    }

    /// There is one object, so that the code object has the one metadata note that every loader reads.
    fn package(&self, objects: Vec<Vec<u8>>) -> Result<Vec<u8>, CodegenError> {
        link::link(&objects.concat())
    }

    fn file_name(&self) -> &'static str {
        "module.hsaco"
    }

    fn resources(&self, image: &[u8], kernels: &[LoweredKernel<'_>]) -> Result<Vec<Resources>, CodegenError> {
        metadata::resources(image, kernels.iter().map(LoweredKernel::symbol))
    }

    fn workitem_functions(&self) -> Option<&'static str> {
        Some(include_str!("workitems.ll"))
    }
}
