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

use crate::{CodeObject, FaultKind, Launch, Memory, Report, RunError};
use dispatch::Dispatch;
use scheduler::Progress;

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

pub(crate) fn run(code: &CodeObject, launch: &Launch, memory: &Memory, progress: Progress) -> Result<Report, RunError> {
    scheduler::run(&Dispatch::alone(code, launch, memory)?, progress).map_err(RunError::Fault)
}

pub(crate) fn resident_workgroups(code: &CodeObject, launch: &Launch) -> Result<u64, RunError> {
    Ok(Dispatch::alone(code, launch, &Memory::new())?.most_resident_workgroups() as u64)
}
