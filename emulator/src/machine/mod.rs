//! The state that instructions act on, and the loop that runs them.

mod access;
mod banks;
mod barrier;
mod context;
mod dispatch;
mod global;
mod lds;
mod scheduler;
mod wave;
mod workgroup;

pub(crate) use access::{Access, Addresses, Space};
pub(crate) use context::Context;
pub(crate) use wave::{Lanes, MAX_LANES, Status, Wave, lanes_of};

use crate::code_object::Kernel;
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

pub(crate) fn run(
    code: &CodeObject,
    kernel: &Kernel,
    launch: &Launch,
    memory: &Memory,
    progress: Progress,
) -> Result<Report, RunError> {
    scheduler::run(&Dispatch::new(code, kernel, launch, memory)?, progress).map_err(RunError::Fault)
}
