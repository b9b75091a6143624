//! Operations on SSA values, which all three levels share. Each variant of [`OpKind`] says if it belongs to only some.

mod arithmetic;
mod atomic;
mod collective;
mod dims;
pub(crate) mod formula;
mod lanes;
mod matrix;
mod meanings;
mod narrow;
mod panel;
mod types;
mod view;

pub use arithmetic::Arithmetic;
pub(crate) use arithmetic::{COMBINERS, Variation};
pub use atomic::AtomicOp;
pub use collective::{Collective, CollectiveKind, CollectiveStep, Pes, Scope, Team};
pub use dims::{DftDirection, Extreme, Loop, Relabel};
pub use lanes::{Exchange, Extent, Means, Reduction, Shuffle, ShuffleKind};
pub use matrix::{
    ContractHints, Fragment, IndexBit, MatrixInstruction, Mma, SumSplit, UnknownInstruction, UnknownSplit,
};
pub use narrow::{NarrowFormat, Specials};
pub use panel::Panel;
pub use types::{Scalar, Type, UnknownType};
pub use view::{AccessMode, Buffer, Path, View};

use crate::entity::entity;
use crate::{Dim, Layout, LayoutAxis, Origin};
use smallvec::SmallVec;

entity!(
    /// An SSA value of a [`Kernel`](crate::Kernel).
    Value
);

/// An elementwise comparison. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
}

impl Comparison {
    pub(crate) const KEYWORDS: [(Self, &'static str); 4] =
        [(Self::Lt, "lt"), (Self::Le, "le"), (Self::Eq, "eq"), (Self::Ne, "ne")];
}

/// What an operation does.
///
/// One with a path has an element for each point of the path's Register dimensions, in row-major
/// order. The path's other dimensions take their index from the hardware or an enclosing loop,
/// and each Data dimension from one more operand, after those that the operation has anyway.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OpKind {
    /// The value with these bits.
    Constant(Scalar, u128),
    /// The index at the end of the path, wrapped to an integer type; zero where it is not valid.
    Coordinate(Scalar, Path),
    /// Whether the path is valid.
    Valid(Path),
    /// Reads a view.
    Load(View),
    /// Writes its operand to a view, or with an [atomic](AccessMode::Atomic) mode, updates the view by it.
    Store(View),
    /// In a kernel: such an atomic update, whose result is what the element held before. That is zero where the view is not valid.
    Atomic(View),
    /// Moves its operand between the workitems of a workgroup.
    Exchange(Exchange),
    /// Its first operand, from the lane that its second operand names. That is one 32-bit integer, read as unsigned.
    Shuffle(Shuffle),
    /// Combines its operand across workitems.
    Reduce(Reduction),
    /// Waits for the whole workgroup, whose earlier writes are then visible to all of it.
    Barrier,
    /// A barrier that orders only each group of this many consecutive workitems: a power of two, or one workgroup of a cluster.
    /// It costs next to nothing where a group fits a wave.
    GroupBarrier(u32),
    /// [Across](crate::Kernel::across) a cluster: starts the next [`Barrier`](Self::Barrier), which then orders only what came before
    /// this. The work in between hides its latency.
    Arrive,
    /// Follows an [asynchronous](AccessMode::Async) store to the LDS of a [peer](View::peer), and waits for what that sends to this
    /// workgroup, which is so many elements. It orders nothing else.
    Collect(u32),
    /// Starts to copy the first view, in device memory, to the second, in LDS. It is a load and an
    /// [asynchronous](AccessMode::Async) store, and needs no registers where the target has such copies.
    AsyncCopy(Box<[View; 2]>),
    /// Waits until at most this many of the workitem's latest asynchronous stores and copies are unfinished.
    Await(u32),
    /// A collective with the workgroups of the same ids on the other PEs. Its views may also start at workgroup and loop dimensions.
    Collective(Box<Collective>, Scope),
    /// Its third operand, plus the matrix product of the first two.
    Mma(Mma),
    /// Starts to add to its operand the product of two matrices in LDS, which the views name as [panels](AccessMode::Panels). Until a
    /// [`Finish`](Self::Finish), the result can only be carried by loops and added to by another of these.
    ///
    /// With one view, that is `b`, and the fragments of `a` are an operand before the sums.
    LdsMma(Mma, Vec<View>),
    /// Waits until at most this many of the latest [`LdsMma`](Self::LdsMma)s still read their matrices.
    AwaitMma(u32),
    /// Its operand, once all [`LdsMma`](Self::LdsMma)s have finished.
    Finish,
    /// Starts to copy boxes between a [bulk](AccessMode::Bulk) view of device memory and [panels](AccessMode::Panels) of LDS, from the
    /// first view to the second. One to LDS stands in a [`Fill`](Self::Fill). One from LDS is made once for the whole workgroup.
    BulkCopy(Box<[View; 2]>),
    /// Waits until the workgroup's bulk copies from LDS have read it.
    AwaitBulk,
    /// Runs a block in one further workitem, from the kernel's start and beside the rest. It hands them tiles through *rings*. A ring is
    /// named by a Loop dimension that no loop runs over, which counts its stages.
    ///
    /// If it has [asynchronous copies](Self::AsyncCopy), it runs in [128](crate::limits::PRODUCER_WORKITEMS), whose ids count from 0.
    Producer(Block),
    /// In a producer: waits until a ring's next stage is free, and runs the copies of a block with that as the ring's index.
    Fill(Dim, Block),
    /// Waits until a ring's next stage is full, and makes that its index.
    Receive(Dim),
    /// Frees the oldest stage that has been received from a ring, if more than this many are held.
    Release(Dim, u32),
    /// Combines its operands.
    Arithmetic(Arithmetic),
    /// Compares its two operands.
    Compare(Comparison),
    /// Its second operand where the first holds, else its third.
    Select,
    /// Its operand in another type. Integers wrap, and a float becomes an integer by rounding
    /// towards zero and saturating. To and from a 16-bit float, the way leads through `f32`.
    Convert(Scalar),
    /// The bits of its operand, as another type of that width.
    Bitcast(Scalar),
    /// The complex number whose real and imaginary parts are its two operands.
    Complex,
    /// The real part of its operand.
    Real,
    /// The imaginary part of its operand.
    Imag,
    /// On tensors and tiles: its operand's DFT along a dimension. The list has the radices of its stages, if they are chosen.
    Dft(DftDirection, Dim, Vec<u64>),
    /// On tensors and tiles: its operand at other points.
    Relabel(Relabel),
    /// On tensors and tiles: the product of two operands, summed over these dimensions in their
    /// [`accumulator`](Scalar::accumulator), in any order. In a tile kernel, a third operand is added to the sum.
    Contract(Vec<Dim>, ContractHints),
    /// On tensors and tiles: its operand, combined along these dimensions in any order. 16-bit floats are combined in `f32`.
    ReduceOver(Arithmetic, Vec<Dim>),
    /// On tensors and tiles: as an `i64`, the row-major place along these dimensions of its operand's first NaN, or else of its
    /// first extreme.
    ArgReduce(Extreme, Vec<Dim>),
    /// On tensors and tiles: each element of its operand, combined with those before it in row-major order of these dimensions.
    ScanOver(Arithmetic, Vec<Dim>),
    /// On tiles: its operand, held in this layout.
    Layout(Layout),
    /// One element of its operand.
    Extract(usize),
    /// The elements of all its operands, in order.
    Pack,
    /// Runs a block for each index of a Loop dimension. The block's parameters start as the
    /// first operands and become what it yields; the results are their last values. Any bounds are the last operands.
    For(Loop, Block),
    /// Runs the first block if its operand holds, else the second. The results are what it yields.
    If(Block, Block),
}

impl OpKind {
    /// The path whose end the operation needs.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Coordinate(_, path) | Self::Valid(path) => Some(path),
            _ => self.view().map(|view| &view.path),
        }
    }

    /// The dimensions that the operation needs indices for, of which only these can be Data dimensions.
    pub fn starts(&self) -> &[Dim] {
        match self {
            Self::Exchange(exchange) => &exchange.source,
            Self::AsyncCopy(views) | Self::BulkCopy(views) => {
                &views[usize::from(views[1].mode == AccessMode::Bulk)].path.from
            }
            _ => self.path().map_or(&[], |path| &path.from),
        }
    }

    /// The dimensions that its operands may vary along, and that it sums over or replaces.
    pub fn consumed_dims(&self) -> &[Dim] {
        match self {
            Self::Contract(over, _) | Self::ReduceOver(_, over) | Self::ArgReduce(_, over) => over,
            Self::Relabel(relabel) => &relabel.axes,
            _ => &[],
        }
    }

    /// Whether an element of its result comes from other points of its operands than its own.
    pub fn mixes_points(&self) -> bool {
        matches!(self, Self::Dft(..) | Self::Relabel(_) | Self::Contract(..) | Self::ReduceOver(..))
            || matches!(self, Self::ArgReduce(..) | Self::ScanOver(..))
    }

    /// What it does atomically, if anything.
    pub fn atomic(&self) -> Option<AtomicOp> {
        self.view()?.mode.atomic()
    }

    /// Whether each element of its result is a function of the same element of its operands, and of nothing else.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Constant(..) | Self::Arithmetic(_) | Self::Compare(_) | Self::Select | Self::Convert(_))
            || matches!(self, Self::Bitcast(_) | Self::Complex | Self::Real | Self::Imag)
    }

    /// The dimensions that an operation on tensors or tiles names, but for the ends of its paths.
    pub fn named_dims(&self) -> Vec<Dim> {
        match self {
            Self::Dft(_, axis, _) => vec![*axis],
            Self::ScanOver(_, over) => over.clone(),
            Self::Relabel(relabel) => [&relabel.axes[..], &relabel.from].concat(),
            Self::Layout(layout) => layout.dims(),
            Self::Fill(ring, _) | Self::Receive(ring) | Self::Release(ring, _) => vec![*ring],
            other => [other.consumed_dims(), other.starts()].concat(),
        }
    }

    /// Renames those of them that start no path.
    pub fn rename_axes(&mut self, rename: impl Fn(Dim) -> Dim) {
        match self {
            Self::Dft(_, axis, _) => *axis = rename(*axis),
            Self::Contract(dims, _)
            | Self::ReduceOver(_, dims)
            | Self::ArgReduce(_, dims)
            | Self::ScanOver(_, dims)
            | Self::Relabel(Relabel { axes: dims, .. }) => {
                dims.iter_mut().for_each(|dim| *dim = rename(*dim));
            }
            Self::Layout(layout) => {
                *layout = layout.renamed(|axis| match axis {
                    LayoutAxis::Dim(dim) => LayoutAxis::Dim(rename(dim)),
                    other => other,
                });
            }
            _ => {}
        }
    }

    /// Whether it has no result.
    pub(crate) fn is_effect(&self) -> bool {
        matches!(self, Self::Store(_) | Self::AsyncCopy(_) | Self::Await(_) | Self::Collective(..))
            || matches!(
                self,
                Self::Barrier | Self::GroupBarrier(_) | Self::Arrive | Self::Collect(_) | Self::AwaitMma(_)
            )
            || self.is_bulk()
    }

    /// Whether it is a bulk copy, or one of the operations that order those.
    pub fn is_bulk(&self) -> bool {
        matches!(self, Self::BulkCopy(_) | Self::AwaitBulk | Self::Producer(_))
            || matches!(self, Self::Fill(..) | Self::Receive(_) | Self::Release(..))
    }

    /// Whether the whole workgroup must reach the operation together.
    pub(crate) fn is_convergent(&self) -> bool {
        match self {
            Self::Exchange(_) | Self::Shuffle(_) | Self::Reduce(_) | Self::AsyncCopy(_) => true,
            Self::Barrier
            | Self::GroupBarrier(_)
            | Self::Arrive
            | Self::Collect(_)
            | Self::Await(_)
            | Self::Collective(..) => true,
            Self::LdsMma(..) | Self::AwaitMma(_) | Self::Finish => true,
            Self::Mma(mma) => mma.instruction.lanes() > 1,
            _ if self.is_bulk() => true,
            _ => self.view().is_some_and(|view| view.mode == AccessMode::Async || view.mode.loads_matrices()),
        }
    }

    /// The number of operands that come before the indices of Data dimensions, if it is fixed.
    pub(crate) fn operand_count(&self) -> Option<usize> {
        match self {
            Self::Constant(..) | Self::Coordinate(..) | Self::Valid(_) | Self::Load(_) | Self::AsyncCopy(_) => Some(0),
            Self::Barrier
            | Self::GroupBarrier(_)
            | Self::Arrive
            | Self::Collect(_)
            | Self::Await(_)
            | Self::Collective(..) => Some(0),
            Self::Store(_) | Self::Exchange(_) | Self::Reduce(_) | Self::Convert(_) | Self::Extract(_) => Some(1),
            Self::Atomic(view) => Some(1 + usize::from(view.mode.atomic() == Some(AtomicOp::CompareAndSwap))),
            Self::If(..) | Self::Real | Self::Imag | Self::Bitcast(_) | Self::ArgReduce(..) | Self::ScanOver(..) => {
                Some(1)
            }
            Self::Dft(..) | Self::Relabel(_) | Self::ReduceOver(..) | Self::Layout(_) => Some(1),
            Self::Compare(_) | Self::Shuffle(_) | Self::Complex => Some(2),
            Self::AwaitMma(_) | Self::BulkCopy(_) | Self::AwaitBulk => Some(0),
            Self::Producer(_) | Self::Fill(..) | Self::Receive(_) | Self::Release(..) => Some(0),
            Self::LdsMma(_, views) => Some(1 + usize::from(views.len() < 2)),
            Self::Finish => Some(1),
            Self::Mma(mma) if mma.instruction.scales.is_some() => Some(5),
            Self::Select | Self::Mma(_) => Some(3),
            Self::Arithmetic(op) => Some(op.operand_count()),
            Self::Pack | Self::For(..) | Self::Contract(..) => None,
        }
    }

    /// The [`path`](Self::path), to be changed.
    pub fn path_mut(&mut self) -> Option<&mut Path> {
        match self {
            Self::Coordinate(_, path) | Self::Valid(path) => Some(path),
            Self::Load(view) | Self::Store(view) | Self::Atomic(view) => Some(&mut view.path),
            _ => None,
        }
    }

    /// The view that the operation reads or writes.
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Load(view) | Self::Store(view) | Self::Atomic(view) => Some(view),
            _ => None,
        }
    }

    /// Each view that the operation reads or writes, with whether it writes it.
    pub fn accesses(&self) -> SmallVec<[(&View, bool); 2]> {
        match self {
            Self::Collective(call, _) => [(&call.source, false), (&call.destination, true)].into(),
            Self::Store(view) | Self::Atomic(view) if view.mode.atomic().is_some() => {
                [(view, false), (view, true)].into()
            }
            Self::AsyncCopy(views) | Self::BulkCopy(views) => views.iter().zip([false, true]).collect(),
            Self::LdsMma(_, views) => views.iter().zip([false; 2]).collect(),
            _ => self.view().map(|view| (view, matches!(self, Self::Store(_)))).into_iter().collect(),
        }
    }

    /// Those views, to be changed.
    pub fn views_mut(&mut self) -> SmallVec<[&mut View; 2]> {
        match self {
            Self::Load(view) | Self::Store(view) | Self::Atomic(view) => [view].into_iter().collect(),
            Self::Collective(call, _) => [&mut call.source, &mut call.destination].into(),
            Self::AsyncCopy(views) | Self::BulkCopy(views) => views.iter_mut().collect(),
            Self::LdsMma(_, views) => views.iter_mut().collect(),
            _ => SmallVec::new(),
        }
    }

    /// The paths of those views, or its own.
    pub fn paths_mut(&mut self) -> SmallVec<[&mut Path; 2]> {
        match self {
            Self::Coordinate(_, path) | Self::Valid(path) => [path].into_iter().collect(),
            other => other.views_mut().into_iter().map(|view| &mut view.path).collect(),
        }
    }

    /// The blocks inside the operation.
    pub fn blocks(&self) -> SmallVec<[&Block; 2]> {
        match self {
            Self::For(_, body) | Self::Producer(body) | Self::Fill(_, body) => [body].into_iter().collect(),
            Self::If(then, otherwise) => [then, otherwise].into(),
            _ => SmallVec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 2]> {
        match self {
            Self::For(_, body) | Self::Producer(body) | Self::Fill(_, body) => [body].into_iter().collect(),
            Self::If(then, otherwise) => [then, otherwise].into(),
            _ => SmallVec::new(),
        }
    }
}

/// One operation of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// What it does.
    pub kind: OpKind,
    /// The values it uses.
    pub operands: SmallVec<[Value; 3]>,
    /// The values it defines.
    pub results: SmallVec<[Value; 1]>,
    /// Where it came from.
    pub origin: Origin,
}

impl Op {
    /// Its results, and then the values that its loop carries.
    pub fn defined(&self) -> impl Iterator<Item = Value> {
        self.results.iter().chain(self.kind.blocks().into_iter().flat_map(|block| &block.parameters)).copied()
    }

    /// The operands that give the indices of its Data dimensions, in order.
    pub fn indices(&self) -> &[Value] {
        self.kind.operand_count().and_then(|count| self.operands.get(count..)).unwrap_or(&[])
    }

    /// Each value that it reads, in its blocks too.
    pub fn uses(&self) -> impl Iterator<Item = Value> {
        let inner = self.kind.blocks().into_iter().flat_map(Block::all_ops);
        let yields =
            |op: &'_ Op| op.kind.blocks().into_iter().flat_map(|block| block.yields.clone()).collect::<Vec<_>>();
        [self].into_iter().chain(inner).flat_map(move |op| op.operands.iter().copied().chain(yields(op)))
    }

    /// The carried boolean that a `while` tests before each turn, as the value that it starts from and as the block's parameter.
    pub fn condition(&self) -> Option<[Value; 2]> {
        let OpKind::For(head, body) = &self.kind else { return None };
        Some([*self.operands.first()?, *body.parameters.first()?]).filter(|_| head.is_conditional)
    }

    /// Whether data decide if its blocks run, or how often.
    pub fn is_steered(&self) -> bool {
        matches!(self.kind, OpKind::If(..)) || self.bounds() != [None; 2] || self.condition().is_some()
    }

    /// A loop's first index and the one that it stops before, where it has those.
    pub fn bounds(&self) -> [Option<Value>; 2] {
        let OpKind::For(head, body) = &self.kind else { return [None; 2] };
        let mut bounds = self.operands.iter().copied().skip(body.parameters.len());
        head.has_bounds.map(|has_bound| has_bound.then(|| bounds.next()).flatten())
    }
}

/// Operations that run in order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Block {
    /// The values that the enclosing operation defines on entry.
    pub parameters: Vec<Value>,
    /// The operations.
    pub ops: Vec<Op>,
    /// The values handed back to the enclosing operation.
    pub yields: Vec<Value>,
}

impl Block {
    /// Every operation, nested ones too, in the order of the text form.
    pub fn all_ops(&self) -> impl Iterator<Item = &Op> {
        let mut pending: Vec<&Op> = self.ops.iter().rev().collect();
        std::iter::from_fn(move || {
            let op = pending.pop()?;
            pending.extend(op.kind.blocks().into_iter().rev().flat_map(|block| block.ops.iter().rev()));
            Some(op)
        })
    }

    /// Lets `edit` change each of those. It must keep their types.
    pub fn edit_ops(&mut self, edit: &mut impl FnMut(&mut Op)) {
        for op in &mut self.ops {
            edit(op);
            op.kind.blocks_mut().into_iter().for_each(|block| block.edit_ops(edit));
        }
    }
}
