//! What a finished launch reports.

use std::ops::AddAssign;

use serde::Serialize;

use crate::CacheReport;

/// What was observed during a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Totals over all waves.
    pub counters: Counters,
    /// Every global access, if the launch asked for a trace: by workgroup, then in execution order.
    pub accesses: Vec<GlobalAccess>,
    /// The cache model's figures, if the launch asked for them.
    pub cache: Option<CacheReport>,
}

/// Event counts, summed over waves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Instructions executed, each counted once for its whole wave.
    pub wave_instructions: u64,
    /// Those that move data between lanes, or between one lane and a scalar register.
    pub cross_lane_ops: u64,
    /// Those that multiply matrices: MFMA and WMMA.
    pub matrix_ops: u64,
    /// Extra cycles that LDS accesses spend on bank conflicts.
    pub lds_bank_conflicts: u64,
    /// The bytes of all the accesses that a trace would list.
    pub global_bytes: u64,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.wave_instructions += other.wave_instructions;
        self.cross_lane_ops += other.cross_lane_ops;
        self.matrix_ops += other.matrix_ops;
        self.lds_bank_conflicts += other.lds_bank_conflicts;
        self.global_bytes += other.global_bytes;
    }
}

/// One lane's access to global memory, or one wave's scalar load from an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobalAccess {
    /// The workgroup's position in the grid.
    pub workgroup: [u32; 3],
    /// The workitem's position in the workgroup; `None` for a scalar load.
    pub workitem: Option<[u32; 3]>,
    /// The first byte accessed.
    pub address: u64,
    /// The length of the access.
    pub bytes: u32,
    /// Whether it is a store or an atomic.
    pub is_write: bool,
    /// The instruction's distance from the entry of the kernel, or of a function it called.
    pub instruction_offset: u64,
}
