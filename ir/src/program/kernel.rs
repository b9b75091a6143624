//! The control graph: kernels as structured blocks of operations on SSA values.

use super::{
    AccessMode, Collective, ContractHints, DftDirection, Exchange, Mma, Path, Reduction, Relabel, Scalar, Scope,
    Shuffle, Type, View,
};
use crate::entity::entity;
use crate::{Dim, Expr, Origin};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

entity!(
    /// An SSA value of a [`Kernel`].
    Value
);

/// An elementwise operation. Integers wrap, and floats follow IEEE 754.
///
/// An operand with one element is repeated to match the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arithmetic {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a * b + c`, rounded once.
    Fma,
    /// The lesser. A NaN loses to a number.
    Min,
    /// The greater. A NaN loses to a number.
    Max,
    /// Bitwise, on integers and booleans.
    And,
    /// Bitwise, on integers and booleans.
    Or,
    /// Bitwise, on integers and booleans.
    Xor,
    /// `-a`
    Neg,
    /// `a / b`, on real floats, correctly rounded.
    Div,
    /// The square root of a real float, correctly rounded.
    Sqrt,
}

impl Arithmetic {
    pub(crate) const KEYWORDS: [(Self, &'static str); 12] = [
        (Self::Add, "add"),
        (Self::Sub, "sub"),
        (Self::Mul, "mul"),
        (Self::Fma, "fma"),
        (Self::Min, "min"),
        (Self::Max, "max"),
        (Self::And, "and"),
        (Self::Or, "or"),
        (Self::Xor, "xor"),
        (Self::Neg, "neg"),
        (Self::Div, "div"),
        (Self::Sqrt, "sqrt"),
    ];
}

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
    /// Writes its operand to a view.
    Store(View),
    /// Moves its operand between the workitems of a workgroup.
    Exchange(Exchange),
    /// Its first operand, from the lane that its second operand names. That is one 32-bit integer, read as unsigned.
    Shuffle(Shuffle),
    /// Combines its operand across workitems.
    Reduce(Reduction),
    /// Waits for the whole workgroup, whose earlier writes are then visible to all of it.
    Barrier,
    /// A barrier that orders only each group of this many consecutive workitems, a power of two.
    /// It costs next to nothing where a group fits a wave.
    GroupBarrier(u32),
    /// Waits until at most this many of the workitem's latest [asynchronous](AccessMode::Async) stores are unfinished.
    Await(u32),
    /// A collective with the workgroups of the same ids on the other PEs. Its views may also start at workgroup and loop dimensions.
    Collective(Box<Collective>, Scope),
    /// Its third operand, plus the matrix product of the first two.
    Mma(Mma),
    /// Combines its operands.
    Arithmetic(Arithmetic),
    /// Compares its two operands.
    Compare(Comparison),
    /// Its second operand where the first holds, else its third.
    Select,
    /// Its operand in another type. Integers wrap, and a float becomes an integer by rounding
    /// towards zero and saturating. To and from a 16-bit float, the way leads through `f32`.
    Convert(Scalar),
    /// The complex number whose real and imaginary parts are its two operands.
    Complex,
    /// The real part of its operand.
    Real,
    /// The imaginary part of its operand.
    Imag,
    /// In a [`TensorMap`](crate::TensorMap): its operand, transformed along a dimension.
    Dft(DftDirection, Dim),
    /// In a [`TensorMap`](crate::TensorMap): its operand at other points.
    Relabel(Relabel),
    /// In a [`TensorMap`](crate::TensorMap): the product of its two operands, summed over these dimensions
    /// in their [`accumulator`](Scalar::accumulator), in any order.
    Contract(Vec<Dim>, ContractHints),
    /// One element of its operand.
    Extract(usize),
    /// The elements of all its operands, in order.
    Pack,
    /// Runs a block for each index of a Loop dimension. The block's parameters start as the
    /// operands and become what it yields; the results are their last values.
    For(Dim, Block),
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
            _ => self.path().map_or(&[], |path| &path.from),
        }
    }

    /// Whether the whole workgroup must reach the operation together.
    pub(crate) fn is_convergent(&self) -> bool {
        match self {
            Self::Exchange(_) | Self::Shuffle(_) | Self::Reduce(_) => true,
            Self::Barrier | Self::GroupBarrier(_) | Self::Await(_) | Self::Collective(..) => true,
            Self::Mma(mma) => mma.instruction.lanes() > 1,
            _ => self.view().is_some_and(|view| view.mode != AccessMode::Plain && !view.mode.synchronises()),
        }
    }

    /// The number of operands that come before the indices of Data dimensions, if it is fixed.
    pub(crate) fn operand_count(&self) -> Option<usize> {
        match self {
            Self::Constant(..) | Self::Coordinate(..) | Self::Valid(_) | Self::Load(_) => Some(0),
            Self::Barrier | Self::GroupBarrier(_) | Self::Await(_) | Self::Collective(..) => Some(0),
            Self::Store(_) | Self::Exchange(_) | Self::Reduce(_) => Some(1),
            Self::Convert(_) | Self::Extract(_) | Self::If(..) => Some(1),
            Self::Arithmetic(Arithmetic::Neg | Arithmetic::Sqrt)
            | Self::Real
            | Self::Imag
            | Self::Dft(..)
            | Self::Relabel(_) => Some(1),
            Self::Arithmetic(Arithmetic::Fma) | Self::Select | Self::Mma(_) => Some(3),
            Self::Arithmetic(_) | Self::Compare(_) | Self::Shuffle(_) | Self::Complex | Self::Contract(..) => Some(2),
            Self::Pack | Self::For(..) => None,
        }
    }

    /// The same, to be changed.
    pub fn path_mut(&mut self) -> Option<&mut Path> {
        match self {
            Self::Coordinate(_, path) | Self::Valid(path) => Some(path),
            Self::Load(view) | Self::Store(view) => Some(&mut view.path),
            _ => None,
        }
    }

    /// The view that the operation reads or writes.
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Load(view) | Self::Store(view) => Some(view),
            _ => None,
        }
    }

    /// Each view that the operation reads or writes, with whether it writes it.
    pub(crate) fn accesses(&self) -> SmallVec<[(&View, bool); 2]> {
        match self {
            Self::Collective(call, _) => [(&call.source, false), (&call.destination, true)].into(),
            _ => self.view().map(|view| (view, matches!(self, Self::Store(_)))).into_iter().collect(),
        }
    }

    /// The blocks inside the operation.
    pub fn blocks(&self) -> SmallVec<[&Block; 2]> {
        match self {
            Self::For(_, body) => [body].into_iter().collect(),
            Self::If(then, otherwise) => [then, otherwise].into(),
            _ => SmallVec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 2]> {
        match self {
            Self::For(_, body) => [body].into_iter().collect(),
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
    /// The operands that give the indices of its Data dimensions, in order.
    pub fn indices(&self) -> &[Value] {
        self.kind.operand_count().and_then(|count| self.operands.get(count..)).unwrap_or(&[])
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

    pub(crate) fn for_each_op_mut(&mut self, visit: &mut impl FnMut(&mut Op)) {
        for op in &mut self.ops {
            visit(op);
            for block in op.kind.blocks_mut() {
                block.for_each_op_mut(visit);
            }
        }
    }
}

/// A block that every workitem of a grid runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// The name, from which the symbol in the code object is made.
    pub name: String,
    /// The number of workgroups along x, y and z.
    pub grid: [Expr; 3],
    /// The number of workitems in a workgroup along x, y and z.
    pub block: [u32; 3],
    /// A hint for the register allocator: how many workgroups one compute unit should have room for.
    pub resident: Option<u32>,
    /// The operations.
    pub body: Block,
    /// Where the kernel came from.
    pub origin: Origin,
    pub(crate) types: Vec<Type>,
}

impl Kernel {
    /// The type of one of the kernel's values.
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    /// One more than the greatest [`Value::index`].
    #[doc(hidden)]
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// The results of the operations that `is_source` picks, and every value computed from one.
    pub(crate) fn dependents(&self, is_source: impl Fn(&Op) -> bool) -> FxHashSet<Value> {
        let mut flows: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        let mut pending = Vec::new();
        for op in self.body.all_ops() {
            if is_source(op) {
                pending.extend(&op.results);
            }
            let mut pairwise = |from: &[Value], to: &[Value]| {
                from.iter().zip(to).for_each(|(&from, &to)| flows.entry(from).or_default().push(to));
            };
            for block in op.kind.blocks() {
                pairwise(&op.operands, &block.parameters);
                pairwise(&block.yields, &block.parameters);
                pairwise(&block.yields, &op.results);
            }
            if !matches!(op.kind, OpKind::For(..)) {
                op.operands.iter().for_each(|&operand| flows.entry(operand).or_default().extend(&op.results));
            }
        }
        let mut found = FxHashSet::default();
        while let Some(value) = pending.pop() {
            if found.insert(value) {
                pending.extend(flows.get(&value).into_iter().flatten());
            }
        }
        found
    }

    /// The number of workitems in a workgroup.
    pub fn workitems(&self) -> usize {
        self.block.iter().fold(1, |product, &size| product.saturating_mul(size as usize))
    }
}
