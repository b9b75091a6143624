//! The NVPTX back end of Ordinate. It emits PTX, which the CUDA driver compiles when it loads it.
//!
//! This crate is a part of `ordinate`, and promises no API of its own.

mod bulk;
mod copy;
mod halves;
mod matrix;
mod warpgroup;

use inkwell::module::Module;
use inkwell::targets::{FileType, InitializationConfig, TargetMachine};
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use ordinate_codegen::{
    BulkTarget, CodegenError, Emitter, LaneRead, LdsFactor, PanelStart, Resources, Target, llvm_file, target_machine,
};
use ordinate_ir::{Axis, MatrixInstruction, Shuffle, ShuffleKind};
use ordinate_transforms::Machine;
use ordinate_transforms::internal::LoweredKernel;
use std::sync::Once;

/// LLVM's number for the `ptx_kernel` calling convention.
const KERNEL_CONVENTION: u32 = 71;

const WARP: u32 = 32;

/// The most shared memory that a kernel may declare.
const STATIC_LDS_BYTES: u128 = 48 << 10;

/// An NVIDIA GPU.
#[derive(Clone, Debug)]
pub struct Nvptx {
    processor: &'static str,
    machine: Machine,
}

impl Nvptx {
    /// Every processor that has an entry, oldest first.
    pub fn all() -> Vec<Self> {
        let chips = [
            ("sm_80", Machine::sm_80()),
            ("sm_86", Machine::sm_86()),
            ("sm_90", Machine::sm_90()),
            ("sm_90a", Machine::sm_90a()),
        ];
        chips.map(|(processor, machine)| Self { processor, machine }).into()
    }
}

impl Target for Nvptx {
    fn name(&self) -> &str {
        self.processor
    }

    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn relatives(&self) -> &'static [&'static str] {
        match self.processor {
            "sm_90a" => &["sm_90a"],
            "sm_90" => &["sm_90"],
            _ => &["sm_80", "sm_86", "sm_87", "sm_89"],
        }
    }

    fn described(&self, processor: &'static str, machine: Machine) -> Box<dyn Target> {
        Box::new(Self { processor, machine })
    }

    fn llvm_machine(&self) -> Result<TargetMachine, CodegenError> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| inkwell::targets::Target::initialize_nvptx(&InitializationConfig::default()));
        // PTX 7.8, of CUDA 11.8, is the first with `sm_90`, and 8.1, of CUDA 12.1, with all that `sm_90a` uses.
        target_machine(
            "nvptx64-nvidia-cuda",
            self.processor,
            if self.processor == "sm_90a" { "+ptx81" } else { "+ptx78" },
        )
    }

    fn annotate_kernel<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        function: FunctionValue<'c>,
        kernel: &LoweredKernel<'_>,
    ) -> Result<(), CodegenError> {
        function.set_call_conventions(KERNEL_CONVENTION);
        let [x, y, z] = kernel.block();
        emitter.set_attribute(function, "nvvm.reqntid", &format!("{x},{y},{z}"));
        if let workgroups @ 2.. = kernel.kernel().cluster * kernel.kernel().across {
            emitter.set_attribute(function, "nvvm.cluster_dim", &format!("{workgroups},1,1"));
        }
        // `setmaxnreg` needs to know what the launch gives.
        if let Some(workgroups) = bulk::resident(kernel) {
            emitter.set_attribute(function, "nvvm.minctasm", &workgroups.to_string());
        }
        Ok(())
    }

    fn device_scope(&self) -> &'static str {
        "device"
    }

    fn permutation(&self) -> Option<&'static str> {
        Some("llvm.nvvm.prmt")
    }

    fn normal_exp2(&self) -> &'static str {
        "llvm.nvvm.ex2.approx.ftz"
    }

    fn normal_recip(&self) -> &'static str {
        "llvm.nvvm.rcp.approx.ftz.f"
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

    fn wave_barrier(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter.call("llvm.nvvm.bar.warp.sync", &[], &[emitter.word(u32::MAX).into()]).map(drop)
    }

    /// LLVM 22 gives an `atomicrmw` the scope of one GPU, whatever it asks for.
    fn add_atomically<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        amount: IntValue<'c>,
    ) -> Result<(), CodegenError> {
        emitter.assembly("red.relaxed.sys.global.add.u32 [$0], $1;", &["l", "r"], &[place.into(), amount.into()])
    }

    /// Only a constant that is in range reaches the instruction, which keeps five bits of its operand.
    fn shuffle<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        word: IntValue<'c>,
        read: &LaneRead<'_, 'c>,
    ) -> Result<IntValue<'c>, CodegenError> {
        let (Shuffle { kind, width }, operand) = (0..=WARP.ilog2())
            .rev()
            .find_map(|bits| Shuffle::find(1 << bits, WARP, |source| read.follows(source)))
            .map_or((Shuffle { kind: ShuffleKind::Idx, width: WARP }, read.source), |(shuffle, operand)| {
                (shuffle, emitter.word(operand))
            });
        let (mode, bound) = match kind {
            ShuffleKind::Idx => ("idx", WARP - 1),
            ShuffleKind::Up => ("up", 0),
            ShuffleKind::Down => ("down", WARP - 1),
            ShuffleKind::Xor => ("bfly", WARP - 1),
        };
        let arguments = [emitter.word(u32::MAX), word, operand, emitter.word((WARP - width) << 8 | bound)];
        Ok(emitter
            .compute(&format!("llvm.nvvm.shfl.sync.{mode}.i32"), &[], &arguments.map(Into::into))?
            .into_int_value())
    }

    fn mma<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        fragments: [BasicValueEnum<'c>; 3],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        matrix::mma(emitter, instruction, fragments)
    }

    fn lds_mma<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        instruction: &MatrixInstruction,
        operands: (LdsFactor<'c>, PanelStart<'c>),
        sums: &[BasicValueEnum<'c>],
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        warpgroup::multiply(emitter, instruction, operands, sums)
    }

    fn group_lds_mmas(&self, emitter: &Emitter<'_, '_>, is_end: bool) -> Result<(), CodegenError> {
        emitter.assembly(
            if is_end { "wgmma.commit_group.sync.aligned;" } else { "wgmma.fence.sync.aligned;" },
            &[],
            &[],
        )
    }

    fn await_lds_mmas<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        unfinished: u32,
        sums: &[BasicValueEnum<'c>],
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        warpgroup::wait(emitter, unfinished, sums)
    }

    fn publish_panels(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter.assembly("fence.proxy.async.shared::cta;", &[], &[])
    }

    fn load_matrices<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        row: PointerValue<'c>,
        mode: ordinate_ir::AccessMode,
        _scalar: ordinate_ir::Scalar,
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        matrix::load(emitter, row, mode == ordinate_ir::AccessMode::TransposedMatrices)
    }

    fn start_copy<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        to_and_from: [PointerValue<'c>; 2],
        bytes: u32,
        guard: Option<IntValue<'c>>,
    ) -> Result<(), CodegenError> {
        copy::start(emitter, to_and_from, bytes, guard)
    }

    fn end_copies(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        emitter.call("llvm.nvvm.cp.async.commit.group", &[], &[]).map(drop)
    }

    fn await_copies(&self, emitter: &Emitter<'_, '_>, groups: u32) -> Result<(), CodegenError> {
        emitter.call("llvm.nvvm.cp.async.wait.group", &[], &[emitter.word(groups).into()]).map(drop)
    }

    fn bulk(&self) -> Option<&dyn BulkTarget> {
        Some(self)
    }

    fn await_launch(&self, emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
        // The next launch starts as this one's workgroups end. Let in earlier, its own would be placed unevenly.
        emitter.assembly("griddepcontrol.wait;", &[], &[])
    }

    fn dynamic_lds(&self, kernel: &LoweredKernel<'_>) -> u32 {
        if kernel.lds_bytes() > STATIC_LDS_BYTES { kernel.lds_bytes() as u32 } else { 0 }
    }

    fn file_type(&self) -> FileType {
        FileType::Assembly
    }

    fn emit(&self, machine: &TargetMachine, module: &Module<'_>, kind: FileType) -> Result<Vec<u8>, CodegenError> {
        Ok(halves::take_by_shifts(&String::from_utf8_lossy(&llvm_file(machine, module, kind)?)).into_bytes())
    }

    fn joins_files(&self) -> bool {
        true
    }

    fn package(&self, files: Vec<Vec<u8>>) -> Result<Vec<u8>, CodegenError> {
        // Every file has the same header, and its other names are its kernel's own.
        const END_OF_HEADER: &[u8] = b".address_size 64\n";
        let mut ptx = Vec::new();
        for file in &files {
            let header = file.windows(END_OF_HEADER.len()).position(|window| window == END_OF_HEADER);
            let header =
                header.ok_or_else(|| CodegenError::Link("the PTX has no header".to_owned()))? + END_OF_HEADER.len();
            ptx.extend_from_slice(&file[if ptx.is_empty() { 0 } else { header }..]);
        }
        Ok(ptx)
    }

    fn file_name(&self) -> &'static str {
        "module.ptx"
    }

    fn resources(&self, _image: &[u8], kernels: &[LoweredKernel<'_>]) -> Result<Vec<Resources>, CodegenError> {
        let of = |kernel: &LoweredKernel<'_>| Resources {
            lds_bytes: kernel.lds_bytes().try_into().ok(),
            ..Resources::default()
        };
        Ok(kernels.iter().map(of).collect())
    }
}
