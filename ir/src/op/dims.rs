//! What the operations along dimensions need to know: DFTs, arg-reductions, relabellings and loops.

use crate::Dim;
use crate::words::spelled;

/// The sign of a DFT's exponent. Neither direction scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DftDirection {
    /// `exp(-2 pi i j k / N)`
    Forward,
    /// `exp(+2 pi i j k / N)`
    Inverse,
}

impl DftDirection {
    const KEYWORDS: [(Self, &'static str); 2] = [(Self::Forward, "forward"), (Self::Inverse, "inverse")];

    /// 1 forward and -1 inverse: the power of `exp(-2 pi i / N)` that the DFT is in.
    pub fn sign(self) -> i64 {
        if self == Self::Forward { 1 } else { -1 }
    }
}
spelled!(DftDirection);

/// What an [arg-reduction](crate::OpKind::ArgReduce) looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extreme {
    /// The least element.
    Min,
    /// The greatest element.
    Max,
}

impl Extreme {
    pub(crate) const KEYWORDS: [(Self, &'static str); 2] = [(Self::Min, "argmin"), (Self::Max, "argmax")];
}
spelled!(Extreme);

/// A tensor or a tile, read at other points: the on-chip form of a store and a load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relabel {
    /// The operand's dimensions that are replaced.
    pub axes: Vec<Dim>,
    /// The result's dimensions that replace them.
    pub from: Vec<Dim>,
    /// For each of `axes`, a dimension of its size whose index the path from `from` gives. Where the
    /// path is not valid, the result is zero.
    pub to: Vec<Dim>,
}

/// The head of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loop {
    /// The Loop dimension that it runs over.
    pub dim: Dim,
    /// Whether an operand gives its first index, and whether one gives the index that it stops before. Each is one integer,
    /// and the loop keeps within its dimension whatever they are.
    pub has_bounds: [bool; 2],
    /// Whether it is a `while`: its first carried value is one boolean, and it ends as soon as that is false.
    pub is_conditional: bool,
    /// Asks for software pipelining, with this many iterations' tiles in LDS at once.
    pub stages: Option<u32>,
    /// Whether the pipeline is to fill LDS by asynchronous copies.
    pub is_async: bool,
    /// Whether the two halves of the waves are to take turns, so that one moves data while the other multiplies. Pipelining sets the
    /// two apart with barriers, and CDNA then runs one half a barrier behind the other. It changes no result.
    pub is_ping_pong: bool,
}

impl From<Dim> for Loop {
    /// The loop over all of a dimension.
    fn from(dim: Dim) -> Self {
        Self { dim, has_bounds: [false; 2], is_conditional: false, stages: None, is_async: false, is_ping_pong: false }
    }
}
