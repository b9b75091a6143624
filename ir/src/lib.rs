//! What an Ordinate program is: index expressions, the coordinate graph, the control graph, and
//! their verifier, text form, pictures and reference evaluator.
//!
//! Every movement of data on a GPU is a map between coordinates. A [`CoordGraph`] holds such maps
//! and derives index expressions from them in both directions. A [`Program`] adds buffers and the
//! steps that move data along the graph's paths.
//!
//! This crate needs no LLVM, does no I/O and holds no global state.

mod array;
mod coords;
mod diagnostic;
mod draw;
mod entity;
mod expr;
mod kernel;
mod layout;
pub mod limits;
mod op;
mod points;
mod program;
mod reference;
#[cfg(feature = "proptest")]
pub mod strategies;
mod tensor;
mod text;
mod tile;
mod verify;
mod words;

pub use array::{IntoShape, Operand, Part, Parts, Tensor, Tensors};
pub use coords::*;
pub use diagnostic::{Diagnostic, InvalidProgram, Origin, Position};
pub use draw::{Focus, Picture};
pub use expr::*;
pub use kernel::Kernel;
pub use layout::{Deal, Digit, Holders, Layout, LayoutAxis, LayoutStarts};
pub use op::*;
pub use points::{count_points, try_for_each_point, unflatten};
pub use program::*;
pub use reference::{Contents, Difference, Expected, Hardware, ReferenceError, dft_error_bound};
pub use tensor::{Domains, Strategy, TensorCopy, TensorDft, TensorMap};
pub use text::TEXT_VERSION;
pub use tile::TileKernel;
pub use words::UnknownKeyword;

/// Shared with Ordinate's other crates. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::expr::facts::gcd;
    pub use crate::kernel::ExchangeTables;
    pub use crate::op::formula::{formula, range_of};
    pub use crate::program::constants::root_of_unity;
    pub use crate::reference::{Access, OtherPes};
    pub use crate::words::quoted;
}
