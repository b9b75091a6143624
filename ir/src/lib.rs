//! What an Ordinate program is: index expressions, the coordinate graph, the control graph, and
//! their verifier, text form, pictures and reference evaluator.
//!
//! Every movement of data on a GPU is a map between coordinates. A [`CoordGraph`] holds such maps
//! and derives index expressions from them in both directions. A [`Program`] adds buffers and the
//! steps that move data along the graph's paths.
//!
//! This crate needs no LLVM, does no I/O and holds no global state.

mod coords;
mod diagnostic;
mod dot;
mod entity;
mod expr;
pub mod limits;
mod points;
mod program;
mod reference;
#[cfg(feature = "proptest")]
pub mod strategies;
mod svg;
mod text;
mod verify;

pub use coords::*;
pub use diagnostic::{Diagnostic, InvalidProgram, Origin, Position};
pub use dot::Picture;
pub use expr::*;
pub use points::{count_points, try_for_each_point, unflatten};
pub use program::*;
pub use reference::{Access, Contents, ReferenceError, Rounding};
pub use text::TEXT_VERSION;
