//! A target, as the data that passes decide by.

use ordinate_ir::{Diagnostic, MatrixInstruction, limits};

/// How LDS serves one kind of access.
///
/// One instruction is served in phases. Within a phase, lanes that want different words of one
/// bank conflict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phases {
    /// The number of banks, a power of two.
    pub banks: u32,
    /// Two lanes share a phase if their ids differ by an XOR of some of these.
    pub masks: Vec<u32>,
}

impl Phases {
    fn consecutive(lanes: u32, banks: u32) -> Self {
        Self { banks, masks: (0..lanes.ilog2()).map(|bit| 1 << bit).collect() }
    }
}

/// How LDS serves the lanes of a wave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Banks {
    /// The width of a bank.
    pub word_bytes: u32,
    /// Reads of up to 4 bytes, of 8 and of 16.
    pub reads: [Phases; 3],
    /// The same for writes.
    pub writes: [Phases; 3],
}

impl Banks {
    /// 32 banks of 4 bytes, which serve as many consecutive lanes as fill them.
    fn plain() -> Self {
        let phases = [32, 16, 8].map(|lanes| Phases::consecutive(lanes, 32));
        Self { word_bytes: 4, reads: phases.clone(), writes: phases }
    }
}

/// What passes know of a GPU. Start from a preset, and change what differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The lanes in a wave.
    pub wave_size: u32,
    /// The dies that workgroups are dealt to, round-robin.
    pub dies: u32,
    /// The compute units of all the dies together.
    pub compute_units: u32,
    /// The LDS that one workgroup may declare.
    pub lds_bytes: u32,
    /// The 32-bit vector registers that the workgroups on one compute unit share.
    pub registers: u32,
    /// The most of them for one workitem.
    pub workitem_registers: u32,
    /// The further ones that only hold the sums of matrix instructions.
    pub accumulator_registers: u32,
    /// The rules of LDS.
    pub banks: Banks,
    /// The widest access, to global memory or LDS.
    pub vector_bytes: u32,
    /// The most workgroups along x, y and z.
    pub max_grid: [u32; 3],
    /// The most workitems of the whole grid along one axis.
    pub max_grid_workitems: u64,
    /// The most workitems of a workgroup along x, y and z.
    pub max_block: [u32; 3],
    /// The workitems that a plain copy's workgroup is fastest with, a power of two.
    pub copy_workitems: u32,
    /// The matrix instructions beyond plain FMA, the preferred ones first.
    pub matrix_instructions: Vec<&'static MatrixInstruction>,
    /// Whether those for f16 take a subnormal factor as zero. They are then used only where a hint names one.
    pub flushes_f16_factors: bool,
    /// Whether global memory can be [copied to LDS](ordinate_ir::AccessMode::Async) in the background.
    pub has_async_copies: bool,
    /// Whether it has [bulk copies](ordinate_ir::OpKind::BulkCopy), producers and clusters.
    pub has_bulk_copies: bool,
    /// The most workgroups that a kernel can lie [across](ordinate_ir::Kernel::across).
    pub cluster_workgroups: u32,
    /// The bytes that each die's L2 keeps from one pass of a [merged launch](crate::MergeLaunches) to the next. With 0, none are merged. Any more
    /// also says that workgroups start in the order of their ids, so that one may wait for those before it.
    pub cached_bytes: u32,
    /// Whether a launch can start while the one before it ends, and then wait for that by itself.
    pub overlaps_launches: bool,
    /// Whether LDS can be [read as matrices](ordinate_ir::AccessMode::Matrices).
    pub has_matrix_loads: bool,
    /// Whether LDS can be [read as columns](ordinate_ir::AccessMode::Columns).
    pub has_column_loads: bool,
    /// Whether a wave can load a vector for each lane straight into consecutive places of LDS.
    pub has_direct_loads: bool,
    /// Whether global memory can be loaded through descriptors, whose range check stands in for a guard.
    pub has_buffer_loads: bool,
    /// Whether the back end spreads a loop's accesses among its matrix instructions. One wave on each SIMD then keeps those going.
    pub interleaves_accesses: bool,
    /// Whether each PE is a process of its own, and reaches no other's memory. Hosts then carry out the collectives.
    pub pes_are_apart: bool,
}

/// The instructions whose names start with each of these in turn.
fn instructions(families: &[&str]) -> Vec<&'static MatrixInstruction> {
    families
        .iter()
        .flat_map(|family| MatrixInstruction::ALL.iter().filter(move |own| own.name.starts_with(family)))
        .collect()
}

/// Those of 16 by 16 come first, since they draw less power.
const EVERY_CDNA: [&str; 5] =
    ["mfma_16x16x16_f16", "mfma_16x16x16_bf16", "mfma_32x32x8", "mfma_32x32x2_", "mfma_16x16x4"];

/// CDNA's instructions, after a generation's own.
fn cdna(own: &[&str]) -> Vec<&'static MatrixInstruction> {
    own.iter().flat_map(|name| name.parse()).chain(instructions(&EVERY_CDNA)).collect()
}

impl Machine {
    /// What the reference evaluator needs to know of it.
    pub fn hardware(&self) -> ordinate_ir::Hardware<'_> {
        ordinate_ir::Hardware { wave_size: self.wave_size, matrix_instructions: &self.matrix_instructions }
    }

    /// AMD's MI300X.
    pub fn gfx942() -> Self {
        let mut banks = Banks::plain();
        // Lanes 0-3 read with 20-23, 4-7 with 16-19, and so on.
        banks.reads[2].masks = vec![1, 2, 20];
        Self {
            wave_size: 64,
            dies: 8,
            compute_units: 304,
            lds_bytes: 64 << 10,
            registers: 128 << 10,
            workitem_registers: 256,
            accumulator_registers: 256,
            banks,
            vector_bytes: 16,
            max_grid: [i32::MAX.cast_unsigned(), 65535, 65535],
            max_grid_workitems: u32::MAX.into(),
            max_block: [1024; 3],
            copy_workitems: 256,
            matrix_instructions: cdna(&["mfma_16x16x32_f8e4m3fnuz", "mfma_16x16x32_f8e5m2fnuz", "mfma_16x16x32_i8"]),
            flushes_f16_factors: false,
            has_async_copies: false,
            has_bulk_copies: false,
            cluster_workgroups: 1,
            cached_bytes: 0,
            overlaps_launches: false,
            has_matrix_loads: false,
            has_column_loads: false,
            has_direct_loads: false,
            has_buffer_loads: true,
            interleaves_accesses: true,
            pes_are_apart: false,
        }
    }

    /// One die of AMD's MI200, which is a device of its own.
    pub fn gfx90a() -> Self {
        Self {
            dies: 1,
            compute_units: 110,
            flushes_f16_factors: true,
            matrix_instructions: cdna(&["mfma_16x16x16_i8"]),
            ..Self::gfx942()
        }
    }

    /// AMD's MI350.
    pub fn gfx950() -> Self {
        let mut banks = Banks::plain();
        banks.reads[0] = Phases::consecutive(64, 64);
        banks.reads[1] = Phases::consecutive(32, 64);
        // Lanes 0-3 read with 12-15 and 20-27.
        banks.reads[2] = Phases { banks: 64, masks: vec![1, 2, 12, 20] };
        Self {
            compute_units: 256,
            lds_bytes: 160 << 10,
            banks,
            matrix_instructions: cdna(&[
                "mfma_16x16x32_f16",
                "mfma_16x16x32_bf16",
                "mfma_32x32x16_f16",
                "mfma_32x32x16_bf16",
                "mfma_32x32x64_f8e4m3",
                "mfma_32x32x64_f8e5m2",
                "mfma_16x16x32_f8e4m3",
                "mfma_16x16x32_f8e5m2",
                "mfma_16x16x64_i8",
                "mfma_16x16x32_i8",
            ])
            .into_iter()
            .chain(instructions(&["mfma_scale"]))
            .collect(),
            has_column_loads: true,
            has_direct_loads: true,
            ..Self::gfx942()
        }
    }

    /// AMD's Radeon RX 7900.
    pub fn gfx1100() -> Self {
        Self {
            wave_size: 32,
            dies: 1,
            compute_units: 48,
            matrix_instructions: instructions(&["wmma11"]),
            accumulator_registers: 0,
            interleaves_accesses: false,
            ..Self::gfx942()
        }
    }

    /// AMD's Radeon RX 9070.
    pub fn gfx1201() -> Self {
        Self {
            compute_units: 32,
            banks: Banks::plain(),
            matrix_instructions: instructions(&["wmma12"]),
            ..Self::gfx1100()
        }
    }

    /// NVIDIA's H100 and H200.
    pub fn sm_90() -> Self {
        Self { compute_units: 132, lds_bytes: 227 << 10, matrix_instructions: instructions(&["mma"]), ..Self::sm_80() }
    }

    /// The same, with the instructions that no later chip has.
    pub fn sm_90a() -> Self {
        Self {
            matrix_instructions: instructions(&["wgmma", "mma"]),
            has_bulk_copies: true,
            cluster_workgroups: 16,
            cached_bytes: 10 << 20,
            overlaps_launches: true,
            ..Self::sm_90()
        }
    }

    /// NVIDIA's RTX 3090, which stands for every card with 99 KiB of shared memory.
    pub fn sm_86() -> Self {
        Self { compute_units: 82, lds_bytes: 99 << 10, ..Self::sm_80() }
    }

    /// NVIDIA's A100.
    pub fn sm_80() -> Self {
        Self {
            wave_size: 32,
            dies: 1,
            compute_units: 108,
            lds_bytes: 163 << 10,
            registers: 64 << 10,
            workitem_registers: 255,
            accumulator_registers: 0,
            banks: Banks::plain(),
            vector_bytes: 16,
            max_grid: [i32::MAX.cast_unsigned(), 65535, 65535],
            max_grid_workitems: u64::MAX,
            max_block: [1024, 1024, 64],
            copy_workitems: 512,
            matrix_instructions: instructions(&["mma_16x8x16", "mma_8x8x4"]),
            flushes_f16_factors: false,
            has_async_copies: true,
            has_bulk_copies: false,
            cluster_workgroups: 1,
            cached_bytes: 0,
            overlaps_launches: false,
            has_matrix_loads: true,
            has_column_loads: false,
            has_direct_loads: false,
            has_buffer_loads: false,
            interleaves_accesses: false,
            pes_are_apart: false,
        }
    }

    /// Refuses figures that no pass can work with. A [`Pipeline`](crate::Pipeline) does so before it runs any.
    pub fn check(&self) -> Result<(), Diagnostic> {
        let is_power =
            |value: u32, range: std::ops::RangeInclusive<u32>| value.is_power_of_two() && range.contains(&value);
        let mut phases = self.banks.reads.iter().chain(&self.banks.writes);
        let counts = [self.dies, self.compute_units, self.registers, self.workitem_registers];
        let rules = [
            (is_power(self.wave_size, 16..=limits::WAVE_SIZE as u32), "its `wave_size` must be 16, 32 or 64"),
            (is_power(self.vector_bytes, 4..=16), "its `vector_bytes` must be 4, 8 or 16"),
            (is_power(self.banks.word_bytes, 4..=16), "the `word_bytes` of its banks must be 4, 8 or 16"),
            (
                phases.all(|own| is_power(own.banks, 4..=64) && own.masks.iter().all(|&mask| mask < 64)),
                "its LDS must have a power of two of banks, from 4 to 64, and masks below 64",
            ),
            ((1..=limits::ACROSS).contains(&self.cluster_workgroups), "its `cluster_workgroups` must be from 1 to 16"),
            (is_power(self.copy_workitems, 64..=1024), "its `copy_workitems` must be a power of two from 64 to 1024"),
            (!counts.contains(&0), "it must have a die, a compute unit and registers"),
            (
                !self.max_grid.contains(&0) && !self.max_block.contains(&0) && self.max_grid_workitems > 0,
                "its largest grid and workgroup must not be empty",
            ),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(Diagnostic::new(None, format!("the machine is not valid: {rule}"))))
    }

    /// The most workgroups along axis 0, 1 or 2, if each has `workitems` along it.
    #[doc(hidden)]
    pub fn most_workgroups(&self, axis: usize, workitems: u32) -> u64 {
        (self.max_grid_workitems / u64::from(workitems.max(1))).min(self.max_grid[axis].into())
    }

    /// The workgroups that one compute unit holds at once, by its registers, its LDS and its 2,048 lanes.
    #[doc(hidden)]
    pub fn resident_workgroups(&self, workitems: u64, workitem_registers: u64, lds_bytes: u64) -> u64 {
        let lanes = workitems.max(1).next_multiple_of(self.wave_size.into());
        let by_registers = u64::from(self.registers) / (lanes * workitem_registers.max(1).next_multiple_of(8));
        by_registers.min(u64::from(self.lds_bytes) / lds_bytes.max(1)).min(2048 / lanes).min(32)
    }

    /// The most elements of this size in one access.
    pub(crate) fn vector_elements(&self, element_bytes: usize) -> usize {
        (self.vector_bytes as usize / element_bytes).max(1)
    }
}
