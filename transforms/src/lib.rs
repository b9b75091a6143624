//! How Ordinate programs are rewritten: passes, and the lowering of paths to addresses.
//!
//! ```
//! use ordinate_transforms::{Machine, Pipeline};
//!
//! let mut program = "ordinate 1
//!     input x: f32[64, 64]
//!     output y: f32[64, 64]
//!     dim i: 64
//!     dim j: 64
//!     flatten (i, j) -> x
//!     flatten (j, i) -> y
//!     copy x[i, j] -> y[j, i]"
//!     .parse()?;
//! Pipeline::standard().run(&mut program, &Machine::gfx942())?;
//! assert_eq!(program.kernels().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate needs no LLVM, does no I/O and holds no global state.

mod analysis;
mod lower;
mod machine;
mod pass;
mod pipeline;
mod prove;
mod remap;
mod schedule;
mod simplify;
mod tensor;
mod tile;

pub use lower::{LowerCollectives, LowerExchanges, LowerReductions};
pub use machine::{Banks, Machine, Phases};
pub use pass::{Pass, PassError};
pub use pipeline::Pipeline;
pub use prove::{Counterexample, Finding, Point, Property, Prover, Verdict, prove};
pub use remap::*;
pub use simplify::{Simplifier, instruction_cost, simplify};
pub use tensor::*;
pub use tile::{Cut, LayOut, MergeLaunches, PipelineLoops, StepKind};

/// Shared with Ordinate's back ends. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::analysis::BoxedArray;
    pub use crate::analysis::dependence::overwrites;
    pub use crate::lower::addresses::{
        Argument, BoxTransfers, Element, Field, Input, LoweredKernel, Transfer, WholeAccess, lower, lower_function,
        pe_bytes,
    };
    pub use crate::lower::{CollectiveFunction, HostCollective, HostTurn, offload};
    pub use crate::prove::proves;
}
