//! Paths, and buffers seen through them.

use crate::entity::entity;
use crate::{AtomicOp, CoordGraph, Dim, MapError, Route};

entity!(
    /// A buffer of a [`Program`](crate::Program).
    Buffer
);

/// A path in the coordinate graph, named by its ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The dimensions whose indices are known.
    pub from: Vec<Dim>,
    /// The dimension whose index is wanted.
    pub to: Dim,
}

impl Path {
    /// The path from `from` to `to`.
    pub fn new(from: impl AsRef<[Dim]>, to: Dim) -> Self {
        Self { from: from.as_ref().to_vec(), to }
    }
}

/// How a kernel's access is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AccessMode {
    /// An ordinary load or store.
    #[default]
    Plain,
    /// A store whose elements are undefined until an [`Await`](crate::OpKind::Await) covers it. One to another
    /// workgroup's LDS is followed by a [`Collect`](crate::OpKind::Collect).
    Async,
    /// A load of 16-bit elements, eight at a time, that each 32 lanes share out as four 8 by 8 matrices.
    /// Lane `8 j + r` names row `r` of matrix `j`. Its columns `2 c` and `2 c + 1` become elements
    /// `2 j` and `2 j + 1` of lane `4 r + c`.
    Matrices,
    /// The same, with each matrix transposed.
    TransposedMatrices,
    /// A load of elements of 8 or 16 bits, 8 bytes at a time. Those of each 16 lanes, end to end, are a matrix with rows of 16
    /// elements, and lane `c` gets its column `c`.
    Columns,
    /// A load from an input of packed elements. It gives the `u8` in which each starts.
    Bytes,
    /// Where each fragment of an [`LdsMma`](crate::OpKind::LdsMma)'s operand starts, in [`Panel`](crate::Panel)s whose rows run along
    /// `k`. All the instruction's lanes name the same element. Its row is a multiple of 8, and its column of the instruction's depth.
    ///
    /// For a [`BulkCopy`](crate::OpKind::BulkCopy), it is where each box starts: at the first element of such a row.
    Panels,
    /// The same, where columns run along `k`. The element is the first of such a row.
    TransposedPanels,
    /// Where each box of a bulk copy starts, in every workgroup of the [cluster](crate::Kernel::cluster).
    Multicast,
    /// The boxes of a bulk copy, in device memory. There is one for each point of the path's Register dimensions. Its last two starts
    /// are plain dimensions, which count a box's rows and its columns.
    Bulk,
    /// A store that adds its operand to a semaphore, atomically. It releases the workitem's earlier accesses, and those
    /// that a barrier has ordered before it, to every device.
    Signal,
    /// A store that waits until a semaphore holds its operand, and takes that away. It acquires what the signals released.
    /// A semaphore has one waiter at a time.
    Wait,
    /// A store of which any number may reach one element, which then holds one of their values.
    Scatter,
    /// An atomic update. Any number of them may reach one element, in any order.
    Atomic(AtomicOp),
}

impl AccessMode {
    pub(crate) const KEYWORDS: [(Self, &'static str); 12] = [
        (Self::Scatter, "scatter"),
        (Self::Async, "async"),
        (Self::Matrices, "matrices"),
        (Self::TransposedMatrices, "matrices.transposed"),
        (Self::Columns, "columns"),
        (Self::Bytes, "bytes"),
        (Self::Panels, "panels"),
        (Self::TransposedPanels, "panels.transposed"),
        (Self::Multicast, "multicast"),
        (Self::Bulk, "bulk"),
        (Self::Signal, "signal"),
        (Self::Wait, "wait"),
    ];

    /// What it does atomically, unless it is another kind of access.
    pub fn atomic(self) -> Option<AtomicOp> {
        if let Self::Atomic(op) = self { Some(op) } else { None }
    }

    /// Whether it signals or waits.
    pub fn synchronises(self) -> bool {
        matches!(self, Self::Signal | Self::Wait)
    }

    /// Whether it names panels, in any way.
    pub fn names_panels(self) -> bool {
        matches!(self, Self::Panels | Self::TransposedPanels | Self::Multicast)
    }

    /// Whether it loads matrices, which lanes then share out.
    pub fn loads_matrices(self) -> bool {
        matches!(self, Self::Matrices | Self::TransposedMatrices | Self::Columns)
    }

    /// For such a load, the neighbours that each lane names at a time.
    pub fn row_elements(self, scalar: crate::Scalar) -> usize {
        if self == Self::Columns { (8 / scalar.bytes()).max(1) } else { 8 }
    }
}

/// A buffer, seen through a path to the index of an element.
///
/// Where the path is not valid, a read gives zero and a write does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct View {
    /// The buffer.
    pub buffer: Buffer,
    /// The path.
    pub path: Path,
    /// The most elements that one instruction may move, if not as many as possible.
    pub max_vector: Option<u32>,
    /// How the access is made.
    pub mode: AccessMode,
    /// In a kernel: the PE whose copy is meant, or for LDS the workgroup of the cluster, if not its own. The path's starts lead there too.
    pub peer: Option<Dim>,
}

impl View {
    /// `buffer`, seen through `path`.
    pub fn new(buffer: Buffer, path: Path) -> Self {
        Self { buffer, path, max_vector: None, mode: AccessMode::Plain, peer: None }
    }
}

impl CoordGraph {
    /// The [`route`](Self::route) between the ends of `path`.
    pub fn route_of(&self, path: &Path) -> Result<Route, MapError> {
        self.route(&path.from, &[path.to])
    }
}
