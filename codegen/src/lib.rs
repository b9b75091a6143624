//! Turns lowered Ordinate kernels into LLVM IR. What differs between GPUs is behind [`Target`].
//!
//! This crate is a part of `ordinate`, and promises no API of its own.

mod atomic;
mod body;
mod bulk_target;
mod carriage;
mod cluster;
mod control;
mod convert;
mod elementwise;
mod embed;
mod emitter;
mod error;
mod fields;
mod generate;
mod guard;
mod halves;
mod index;
mod kernel;
mod math;
mod matrix;
mod memory;
mod rings;
mod semaphore;
mod shuffle;
mod stretch;
mod target;
mod values;
mod vectors;
mod whole;
mod zeros;

pub use bulk_target::{BoxAccess, BulkTarget, Released};
pub use embed::{add_to_module, assemble, check_module, symbols};
pub use emitter::{Emitter, calls};
pub use error::CodegenError;
pub use generate::{Extras, Output, generate, generate_library};
pub use target::{LaneRead, LdsFactor, PanelStart, Resources, Target, llvm_file, target_machine};
