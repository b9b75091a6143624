//! Ordinate is a compiler IR for GPU kernels, built on coordinate transforms.
//!
//! This crate ties the parts together: it compiles a [`Program`] for a [`Target`], runs it on a
//! device, and compares the results with the program's reference semantics.
//!
//! ```
//! use ordinate::ir::{Program, Scalar};
//! use ordinate::{Emulator, Inputs, Target};
//!
//! let mut program = Program::new();
//! let x = program.input("x", Scalar::F32, [129, 67]);
//! let y = program.output("y", Scalar::F32, [67, 129]);
//! let (i, j) = (program.dim("i", 129), program.dim("j", 67));
//! let (source, destination) = (program.row_major(x, [i, j]), program.row_major(y, [j, i]));
//! program.copy(source, destination);
//!
//! let executable = ordinate::compile(&program, Target::default())?;
//! let outcome = ordinate::run(&program, &executable, &Emulator::new(), Inputs::default())?;
//! assert_eq!(outcome.mismatch, None);
//! # Ok::<(), ordinate::Error>(())
//! ```
//!
//! [`Program`]: ir::Program

mod addresses;
mod cache;
mod compare;
mod compile;
mod data;
mod emulated;
mod error;
pub mod generate;
pub mod library;
mod manifest;
mod run;
mod target;
mod world;

pub use ordinate_emulator as emulator;
pub use ordinate_ir as ir;
pub use ordinate_runtime as runtime;
pub use ordinate_transforms as transforms;

pub use addresses::{AddressMismatch, check_addresses};
pub use cache::{Cache, Cached};
pub use compare::{Mismatch, dft_error_bound};
pub use compile::{Compilation, Compiler, Listings, compile};
pub use data::Inputs;
pub use emulated::Emulator;
pub use error::Error;
pub use ordinate_emulator::{CacheCounts, CacheModel, CacheModelError, CacheParameters, CacheReport};
pub use run::{Expectation, Outcome, run};
pub use target::Target;
pub use world::{CollectiveCall, Communicator, World};

/// The manual's Rust examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/collectives.md")]
#[doc = include_str!("../docs/coordinates.md")]
#[doc = include_str!("../docs/passes.md")]
#[doc = include_str!("../docs/prover.md")]
#[doc = include_str!("../docs/simplifier.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
