//! Tensor operations, which say what to compute and leave the kernels to the passes.

use super::lanes::{UnknownKeyword, spelled};
use super::{Kernel, Op, OpKind, Type, Value, View};
use crate::{CoordGraph, Dim, Origin, Role};
use std::fmt;
use std::str::FromStr;

/// The sign of a transform's exponent. Neither direction scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DftDirection {
    /// `exp(-2 pi i j k / N)`
    Forward,
    /// `exp(+2 pi i j k / N)`
    Inverse,
}

impl DftDirection {
    const KEYWORDS: [(Self, &'static str); 2] = [(Self::Forward, "forward"), (Self::Inverse, "inverse")];

    /// 1 forward and -1 inverse: the power of `exp(-2 pi i / N)` that the transform is in.
    pub fn sign(self) -> i64 {
        if self == Self::Forward { 1 } else { -1 }
    }
}
spelled!(DftDirection);

/// A discrete Fourier transform along some dimensions of a view. The others are its batch.
///
/// If one side is real, the other has only the first `n / 2 + 1` bins along the last of the axes. As
/// in NumPy, a transform to real data ignores what no real signal's spectrum has. The two views may
/// share memory in any way: all is read before anything is written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDft {
    /// The sign of the exponent. From real data it is forward, and to real data inverse.
    pub direction: DftDirection,
    /// What is read.
    pub source: View,
    /// What is written.
    pub destination: View,
    /// Each axis, as a dimension of the source and one of the destination. The two may be the same.
    pub axes: Vec<[Dim; 2]>,
    /// Where the transform came from.
    pub origin: Origin,
}

/// A value of a [`TensorMap`], read at other points: the on-chip form of a store and a load.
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

/// Operations on whole tensors: pointwise ones, contractions, and transforms that are short enough to stay on chip.
///
/// Its paths start at plain dimensions. A value has one element at each point of its domain, which
/// is all the dimensions that it depends on. A store happens at each point of its view's
/// dimensions, after every load.
#[derive(Clone, Debug)]
pub struct TensorMap(pub(crate) Kernel);

impl TensorMap {
    /// The name, which its kernel takes.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The operations, in order. None has blocks.
    pub fn ops(&self) -> &[Op] {
        &self.0.body.ops
    }

    /// The type of one of its values.
    pub fn type_of(&self, value: Value) -> Type {
        self.0.type_of(value)
    }

    /// Where it came from.
    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// Whether each point is computed on its own.
    pub fn is_pointwise(&self) -> bool {
        !self.ops().iter().any(|op| matches!(op.kind, OpKind::Dft(..) | OpKind::Relabel(_) | OpKind::Contract(..)))
    }

    /// For each operation, the dimensions that it runs over, sorted. Those of size 1 are left out.
    pub fn domains(&self, graph: &CoordGraph) -> Vec<Vec<Dim>> {
        let mut of_values: Vec<Vec<Dim>> = vec![Vec::new(); self.0.value_count()];
        let domain_of = |op: &Op| {
            let operands = if op.kind.path().is_some() { op.indices() } else { &op.operands };
            let mut dims: Vec<Dim> = operands.iter().flat_map(|value| &of_values[value.index()]).copied().collect();
            match &op.kind {
                OpKind::Dft(_, axis) => dims.push(*axis),
                OpKind::Relabel(relabel) => {
                    dims.retain(|dim| !relabel.axes.contains(dim));
                    dims.extend(&relabel.from);
                }
                OpKind::Contract(over, _) => dims.retain(|dim| !over.contains(dim)),
                other => dims.extend(other.starts()),
            }
            dims.retain(|&dim| graph[dim].role != Role::Data && graph.static_size(dim) != Some(1));
            dims.sort_unstable();
            dims.dedup();
            op.results.iter().for_each(|value| of_values[value.index()] = dims.clone());
            dims
        };
        self.ops().iter().map(domain_of).collect()
    }
}

/// How work memory is traded for launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// The least work memory.
    MinBuffer,
    /// The fewest launches that need at most one copy of the data.
    #[default]
    Balance,
    /// The fewest launches.
    MaxFusion,
}

impl Strategy {
    const KEYWORDS: [(Self, &'static str); 3] =
        [(Self::MinBuffer, "min-buffer"), (Self::Balance, "balance"), (Self::MaxFusion, "max-fusion")];
}
spelled!(Strategy);
