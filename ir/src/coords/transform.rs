//! Transforms: the hyperedges of the coordinate graph.

use super::Dim;
use crate::entity::entity;
use crate::{Expr, Origin};
use smallvec::SmallVec;

entity!(
    /// A transform of a [`CoordGraph`](crate::CoordGraph).
    TransformId
);

/// Which way a transform is crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From inputs to outputs.
    Forward,
    /// From outputs to inputs.
    Reverse,
}

impl Direction {
    /// The other way.
    pub fn opposite(self) -> Self {
        match self {
            Self::Forward => Self::Reverse,
            Self::Reverse => Self::Forward,
        }
    }
}

/// `offset + sum(index * stride)`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affine {
    /// One stride for each index.
    pub strides: Vec<Expr>,
    /// The value where every index is zero.
    pub offset: Expr,
}

/// An affine map on a box of points.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// For each index, the half-open range that the piece covers.
    pub ranges: Vec<std::ops::Range<Expr>>,
    /// The map on that box.
    pub map: Affine,
}

/// `x ^ ((x & mask) >> shift)`, which is its own inverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Swizzle {
    /// The bits that are XORed onto others, and do not change themselves.
    pub mask: u64,
    /// How far below them those others lie.
    pub shift: u32,
}

/// `whole = window + offset`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// Where the window starts.
    pub offset: Expr,
}

/// On one dimension, `(index + by) % size`. On a row and a column, the row is kept and the column
/// becomes `(column + row * by) % size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotate {
    /// The amount, of either sign.
    pub by: Expr,
}

/// Expressions over the indices of some dimensions and the run-time sizes.
/// [`CoordGraph::formulas`](crate::CoordGraph::formulas) makes them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Formulas {
    /// The variable that stands for each dimension.
    pub variables: Vec<Expr>,
    /// One expression for each dimension on the far side.
    pub values: Vec<Expr>,
    /// Not zero where the point has an image.
    pub valid: Expr,
}

/// A map that is given by expressions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Custom {
    /// From the inputs to the outputs.
    pub forward: Formulas,
    /// What is claimed to lead back. It is never trusted.
    pub inverse: Option<Formulas>,
}

/// What a transform computes. The last dimension of a list varies fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransformKind {
    /// The identity between two dimensions of one size.
    PassThrough,
    /// The mixed-radix sum of the inputs. A sum past the output's size is invalid, which makes a
    /// ragged tile. Inverted, this is Tile.
    Flatten,
    /// The strided sum of the inputs. Inverted, this is Split.
    Join(Affine),
    /// The strided sum given by the piece that holds the inputs. A point in no piece is invalid.
    PiecewiseAffineJoin(Vec<Piece>),
    /// An XOR swizzle between two dimensions of one size.
    Swizzle(Swizzle),
    /// A window of a longer dimension. Inverted, this is Pad, which is valid within the window.
    Slice(Slice),
    /// Keeps the leading inputs, one for each output, and ignores the rest.
    Broadcast,
    /// A dimension in reverse order.
    Flip,
    /// A cyclic shift.
    Rotate(Rotate),
    /// A map that is given by expressions.
    Custom(Box<Custom>),
}

impl TransformKind {
    /// Whether its inverse is only the author's claim. Any other is right under the transform's conditions.
    pub fn has_claimed_inverse(&self) -> bool {
        match self {
            Self::Custom(custom) => custom.inverse.is_some(),
            Self::PassThrough
            | Self::Flatten
            | Self::Join(_)
            | Self::PiecewiseAffineJoin(_)
            | Self::Swizzle(_)
            | Self::Slice(_)
            | Self::Broadcast
            | Self::Flip
            | Self::Rotate(_) => false,
        }
    }
}

/// A relation between two lists of dimensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transform {
    /// What the transform computes.
    pub kind: TransformKind,
    /// Whether `kind` maps the outputs to the inputs, instead of the inputs to the outputs.
    pub inverted: bool,
    /// The upstream dimensions.
    pub inputs: SmallVec<[Dim; 4]>,
    /// The downstream dimensions.
    pub outputs: SmallVec<[Dim; 4]>,
    /// Where the transform came from.
    pub origin: Origin,
}

impl Transform {
    /// A transform of `kind` from `inputs` to `outputs`.
    pub fn new(kind: TransformKind, inputs: &[Dim], outputs: &[Dim]) -> Self {
        Self { kind, inverted: false, inputs: inputs.into(), outputs: outputs.into(), origin: Origin::default() }
    }

    /// The same relation, with upstream and downstream exchanged.
    #[must_use]
    pub fn inverse(self) -> Self {
        Self { inverted: !self.inverted, inputs: self.outputs, outputs: self.inputs, ..self }
    }

    /// The dimensions that a crossing in `direction` starts from, and those it arrives at.
    pub fn sides(&self, direction: Direction) -> (&[Dim], &[Dim]) {
        match direction {
            Direction::Forward => (&self.inputs, &self.outputs),
            Direction::Reverse => (&self.outputs, &self.inputs),
        }
    }

    /// The direction in which `kind` applies as it is stated.
    pub fn stated_direction(&self) -> Direction {
        if self.inverted { Direction::Reverse } else { Direction::Forward }
    }

    /// The transform's name in the text form.
    pub fn keyword(&self) -> String {
        let stated = self.kind.rules().keyword();
        match (self.inverted, self.kind.rules().inverse_keyword()) {
            (false, _) => stated.to_owned(),
            (true, Some(keyword)) => keyword.to_owned(),
            (true, None) => format!("inverse {stated}"),
        }
    }
}
