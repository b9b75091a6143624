//! The state that instructions act on, and the loop that runs them.

mod access;
mod banks;
mod barrier;
mod context;
mod devices;
mod dispatch;
mod global;
mod lds;
mod scheduler;
mod shared;
mod wave;
mod workgroup;

pub(crate) use access::{Access, Addresses, Space};
pub(crate) use context::Context;
pub use devices::run_devices;
pub(crate) use wave::{Lanes, MAX_LANES, Status, Wave, lanes_of};

use crate::code_object::Kernel;
use crate::{CodeObject, FaultKind, Launch, Memory, Report, RunError};
use dispatch::Dispatch;

/// What registers, LDS and scratch memory hold before they are written. Hardware leaves them
/// undefined, and zero would let a kernel that forgets to initialise them pass.
const POISON: u8 = 0xcd;

/// A fault that has not yet been tied to its instruction and wave.
pub(crate) struct Trap {
    lane: Option<usize>,
    kind: FaultKind,
}

impl Trap {
    #[cold]
    pub fn of_wave(kind: FaultKind) -> Box<Self> {
        Box::new(Self { lane: None, kind })
    }

    #[cold]
    pub fn of_lane(lane: usize, kind: FaultKind) -> Box<Self> {
        Box::new(Self { lane: Some(lane), kind })
    }
}

impl CodeObject {
    /// Runs a launch to its end. After a fault, `memory` holds what was written until then.
    pub fn run(&self, launch: &Launch, memory: &mut Memory) -> Result<Report, RunError> {
        self.run_with_progress(launch, memory, &|_, _| {})
    }

    /// Like [`CodeObject::run`], and calls `progress` with the workgroups done and their total after each.
    ///
    /// The calls come from any thread, one at a time and in order. They hold up the launch, so keep them short.
    pub fn run_with_progress(
        &self,
        launch: &Launch,
        memory: &mut Memory,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Report, RunError> {
        scheduler::run(&Dispatch::alone(self, launch, memory)?, progress).map_err(RunError::Fault)
    }

    /// How many of a launch's workgroups the GPU holds at once.
    pub fn resident_workgroups(&self, launch: &Launch) -> Result<u64, RunError> {
        Ok(Dispatch::alone(self, launch, &Memory::new())?.most_resident_workgroups() as u64)
    }

    fn kernel_of(&self, launch: &Launch) -> Result<&Kernel, RunError> {
        self.kernel(&launch.kernel).ok_or_else(|| RunError::UnknownKernel {
            kernel: launch.kernel.clone(),
            available: self.kernels().map(|kernel| kernel.name.clone()).collect(),
        })
    }
}
