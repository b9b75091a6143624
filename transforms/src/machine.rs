//! A target, as the data that passes decide by.

/// How LDS serves the lanes of a wave.
///
/// One instruction is served in phases. Within a phase, lanes that want different words of one
/// bank conflict. A phase is given by masks: two lanes share it if their ids differ by an XOR of
/// some of the masks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Banks {
    /// The number of banks.
    pub count: u32,
    /// The width of a bank.
    pub word_bytes: u32,
    /// The masks for reads of up to 4 bytes, of 8 and of 16.
    pub read_phases: [Vec<u32>; 3],
    /// The same for writes.
    pub write_phases: [Vec<u32>; 3],
}

/// The masks of phases of `lanes` consecutive lanes.
fn consecutive(lanes: u32) -> Vec<u32> {
    (0..lanes.ilog2()).map(|bit| 1 << bit).collect()
}

impl Banks {
    /// 32 banks of 4 bytes, which serve as many consecutive lanes as fill them.
    fn plain() -> Self {
        let phases = [32, 16, 8].map(consecutive);
        Self { count: 32, word_bytes: 4, read_phases: phases.clone(), write_phases: phases }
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
    /// The LDS that one workgroup may declare.
    pub lds_bytes: u32,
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
}

impl Machine {
    /// AMD's MI300X.
    pub fn gfx942() -> Self {
        let mut banks = Banks::plain();
        // Lanes 0-3 read with 20-23, 4-7 with 16-19, and so on.
        banks.read_phases[2] = vec![1, 2, 20];
        Self {
            wave_size: 64,
            dies: 8,
            lds_bytes: 64 << 10,
            banks,
            vector_bytes: 16,
            max_grid: [i32::MAX.cast_unsigned(), 65535, 65535],
            max_grid_workitems: u32::MAX.into(),
            max_block: [1024; 3],
        }
    }

    /// NVIDIA's A100, H100 and H200.
    pub fn sm_80() -> Self {
        Self {
            wave_size: 32,
            dies: 1,
            lds_bytes: 48 << 10,
            banks: Banks::plain(),
            vector_bytes: 16,
            max_grid: [i32::MAX.cast_unsigned(), 65535, 65535],
            max_grid_workitems: u64::MAX,
            max_block: [1024, 1024, 64],
        }
    }

    /// The most workgroups along axis 0, 1 or 2, if each has `workitems` along it.
    pub fn most_workgroups(&self, axis: usize, workitems: u32) -> u64 {
        (self.max_grid_workitems / u64::from(workitems.max(1))).min(self.max_grid[axis].into())
    }

    /// The most elements of this size in one access.
    pub(crate) fn vector_elements(&self, element_bytes: usize) -> usize {
        (self.vector_bytes as usize / element_bytes).max(1)
    }
}
