//! What differs between GPUs, as data.

/// The properties of one GPU that the emulator depends on.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// The processor's name in LLVM.
    pub name: &'static str,
    /// Its value in the `EF_AMDGPU_MACH` field of the ELF header.
    pub elf_machine: u32,
    pub wave_size: u32,
    /// The unit of the kernel descriptor's VGPR count.
    pub vgpr_granule: u32,
    pub addressable_sgprs: u32,
    pub max_workgroup_size: u32,
    pub max_lds_bytes: u32,
    pub banks: BankRules,
}

/// How LDS serves a wave. Each phase is a mask of the lanes that are served together.
#[derive(Debug)]
pub(crate) struct BankRules {
    /// The number of 4-byte banks: a power of two, at most 64.
    pub count: u32,
    pub up_to_4_bytes: &'static [u64],
    pub of_8_bytes: &'static [u64],
    pub wide_reads: &'static [u64],
    pub wide_writes: &'static [u64],
}

const fn consecutive<const PHASES: usize>(lanes: usize) -> [u64; PHASES] {
    let mut phases = [0; PHASES];
    let mut phase = 0;
    while phase < PHASES {
        phases[phase] = ((1 << lanes) - 1) << (phase * lanes);
        phase += 1;
    }
    phases
}

/// The four lanes from `first` with the four from `second`.
const fn quads(first: u32, second: u32) -> u64 {
    0xf << first | 0xf << second
}

pub(crate) static ARCHITECTURES: &[Architecture] = &[Architecture {
    name: "gfx942",
    elf_machine: 0x4c,
    wave_size: 64,
    vgpr_granule: 8,
    addressable_sgprs: 102,
    max_workgroup_size: 1024,
    max_lds_bytes: 64 << 10,
    banks: BankRules {
        count: 32,
        up_to_4_bytes: &consecutive::<2>(32),
        of_8_bytes: &consecutive::<4>(16),
        wide_reads: &[
            quads(0, 20),
            quads(4, 16),
            quads(8, 28),
            quads(12, 24),
            quads(32, 52),
            quads(36, 48),
            quads(40, 60),
            quads(44, 56),
        ],
        wide_writes: &consecutive::<8>(8),
    },
}];

/// The GPU that a code object was built for, with the features that change semantics.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub architecture: &'static Architecture,
    /// With ECC on its registers, a GPU zeroes the half that a `d16` load does not fill.
    pub sram_ecc: bool,
}
