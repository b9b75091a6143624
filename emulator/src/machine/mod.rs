//! The state that instructions act on, and the loop that runs them.

mod banks;
mod barrier;
mod code_object;
mod context;
mod devices;
mod dispatch;
mod global;
mod lds;
mod program;
mod sampling;
mod scheduler;
mod shared;
mod spin;
mod staging;
mod watched;
mod wave;
mod workgroup;

pub use code_object::{CodeObject, Findings};
pub(crate) use context::Context;
pub use devices::{run_devices, run_with_host};
pub(crate) use program::{Action, Instruction, Program};
pub(crate) use staging::{Item, MatrixStaging, Staging};
pub(crate) use wave::{Status, Wave};

use crate::FaultKind;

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
