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
//! # Features
//!
//! | feature | adds | needs LLVM |
//! |---|---|---|
//! | none | `ir`: expressions, the coordinate graph, programs and their reference | no |
//! | `transforms` | `transforms`: the prover, the simplifier and the passes | no |
//! | `runtime` | `runtime`: manifests, and the HIP and CUDA launchers | no |
//! | `compiler` | both, and all else in this crate | yes |
//! | `cli`, the default | the compiler, and the `ordinate` command | yes |
//! | `mpi` | `runtime::mpi`: a PE on each rank of an MPI job | no |
//! | `proptest` | `ir::strategies`: random graphs and programs | no |
//!
//! [`Program`]: ir::Program

// The command names the library as any other client does.
#[cfg(feature = "cli")]
extern crate self as ordinate;

pub use ordinate_ir as ir;
#[cfg(feature = "runtime")]
pub use ordinate_runtime as runtime;
#[cfg(feature = "transforms")]
pub use ordinate_transforms as transforms;

#[cfg(feature = "compiler")]
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "compiler")]
mod collectives;
#[cfg(feature = "compiler")]
mod driver;
#[cfg(feature = "compiler")]
mod error;
#[cfg(feature = "compiler")]
pub mod generate;
#[cfg(feature = "compiler")]
mod tune;

#[cfg(feature = "compiler")]
pub use {
    check::{AddressMismatch, Emulator, Expectation, Inputs, Mismatch, Outcome, check_addresses, run, time},
    collectives::{CollectiveCall, Communicator, World, library},
    driver::{
        AccessWidth, Cache, Cached, Compilation, Compiler, Hook, KernelSchedule, Listings, Target, Variant, compile,
    },
    error::{Error, ErrorKind},
    inkwell, ordinate_emulator as emulator,
    ordinate_ir::dft_error_bound,
    tune::{Trial, Tuned, tune, tune_modelled},
};

/// The manual's Rust examples run as tests.
#[cfg(all(doctest, feature = "compiler"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/collectives.md")]
#[doc = include_str!("../docs/coordinates.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/emulator.md")]
#[doc = include_str!("../docs/passes.md")]
#[doc = include_str!("../docs/prover.md")]
#[doc = include_str!("../docs/rocroller.md")]
#[doc = include_str!("../docs/simplifier.md")]
#[doc = include_str!("../docs/tensors.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
