//! A front end for Rust: tensors with operators and NumPy's broadcasting, which build a [`Program`].

mod emit;
mod operators;
mod shape;
mod tensor;

pub use shape::IntoShape;
pub use tensor::{Operand, Tensor};

use crate::words::commas;
use crate::{Buffer, Diagnostic, Dim, Expr, InvalidProgram, OpKind, Program, Scalar};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::rc::Rc;

/// A longer chain of operations is cut by a temporary, so that emitting one takes little stack.
const DEEPEST: usize = 64;

/// How a tensor's elements come about. Other tensors are named by their places in [`Trace::nodes`].
#[derive(Clone)]
enum Source {
    Buffer(Buffer),
    /// A buffer, seen from this index on along an axis. It may be padded with zeros.
    Window {
        buffer: Buffer,
        axis: usize,
        start: Expr,
        is_padded: bool,
    },
    /// A buffer, whose index along an axis is the element of another tensor. That one's axes take the place of the axis.
    Gather {
        buffer: Buffer,
        axis: usize,
        indices: usize,
    },
    Constant(u128),
    Size(Expr),
    /// The index along its only axis.
    Range,
    Elementwise(OpKind, Vec<usize>),
    /// For each axis of the operand, which of this one's it is, unless its size is 1.
    Axes(usize, Vec<Option<usize>>),
    /// An operation along an axis of the operand, which is given its dimension later.
    Along(OpKind, usize, usize),
    Product([usize; 2]),
}

#[derive(Clone)]
struct Node {
    scalar: Scalar,
    shape: Vec<Expr>,
    source: Source,
    depth: usize,
}

#[derive(Default)]
struct Trace {
    program: Program,
    nodes: Vec<Node>,
    outputs: Vec<(Buffer, usize)>,
    /// The dimensions of each size. All maps share them.
    dims: FxHashMap<Expr, Vec<Dim>>,
    /// The first mistake. Nothing is built after it.
    error: Option<Diagnostic>,
}

impl Trace {
    fn add(&mut self, scalar: Scalar, shape: Vec<Expr>, source: Source) -> usize {
        let operands = match &source {
            Source::Elementwise(_, operands) => &operands[..],
            Source::Product(operands) => operands,
            Source::Axes(only, _) | Source::Along(_, only, _) | Source::Gather { indices: only, .. } => {
                std::slice::from_ref(only)
            }
            _ => &[],
        };
        let depth = operands.iter().map(|&operand| self.nodes[operand].depth + 1).max().unwrap_or(0);
        let is_own_step = depth > DEEPEST || matches!(source, Source::Product(_));
        self.nodes.push(Node { scalar, shape, source, depth });
        if is_own_step {
            self.stored(self.nodes.len() - 1);
        }
        self.nodes.len() - 1
    }

    /// As in `f32[R, 256]`.
    fn describe(&self, node: usize) -> String {
        let Node { scalar, shape, .. } = &self.nodes[node];
        format!("{scalar}[{}]", commas(shape.iter().map(|&size| self.program.exprs().display(size))))
    }

    fn refuse(&mut self, cause: &str, place: &Location<'_>) {
        self.error.get_or_insert_with(|| Diagnostic::new(None, format!("{cause}, in the call at {place}")));
    }
}

/// Builds a program from arithmetic on [`Tensor`]s.
///
/// No call fails. [`finish`](Self::finish) reports the first bad shape or type, with both sides and the place of the call.
///
/// ```
/// use ordinate_ir::{Scalar, Tensors};
///
/// let tensors = Tensors::new();
/// let rows = tensors.size("R", 0..=1 << 20);
/// let x = tensors.input("x", Scalar::F32, (rows, 1000));
/// let e = (&x - x.max(1)).exp();
/// tensors.output("y", &e / e.sum(1));
/// let program = tensors.finish()?;
/// assert_eq!(program.steps().len(), 1);
/// # Ok::<(), ordinate_ir::InvalidProgram>(())
/// ```
#[derive(Default)]
pub struct Tensors(Rc<RefCell<Trace>>);

/// The program, with another name for any dimension that earlier maps happened to call `name`.
fn cleared<'p>(program: &'p mut Program, name: &str) -> &'p mut Program {
    if let Some(dim) = program.find(name).filter(|&dim| program.buffers().all(|own| own.1.dim != dim)) {
        program.rename(dim, name);
    }
    program
}

impl From<Program> for Tensors {
    /// Adds to a program that has been begun.
    fn from(program: Program) -> Self {
        Self(Rc::new(Trace { program, ..Trace::default() }.into()))
    }
}

impl Tensors {
    /// No tensors yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a size that is given at launch.
    pub fn size(&self, name: &str, range: RangeInclusive<i64>) -> Expr {
        self.edit(|program| cleared(program, name).parameter(name, range))
    }

    /// Lends the program, for formulas of sizes, requirements and other declarations. `edit` must use no tensor.
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Program) -> R) -> R {
        edit(&mut self.0.borrow_mut().program)
    }

    fn leaf(&self, scalar: Scalar, shape: Vec<Expr>, source: Source) -> Tensor {
        Tensor { node: self.0.borrow_mut().add(scalar, shape, source), trace: self.0.clone() }
    }

    /// The contents of a buffer that was declared through [`edit`](Self::edit).
    pub fn load(&self, buffer: Buffer) -> Tensor {
        let info = self.edit(|program| program.buffer(buffer).clone());
        self.leaf(info.scalar, info.shape, Source::Buffer(buffer))
    }

    /// Declares a row-major input.
    pub fn input(&self, name: &str, scalar: Scalar, shape: impl IntoShape) -> Tensor {
        self.load(self.edit(|program| {
            let shape = shape.into_shape(program.exprs_mut());
            cleared(program, name).input(name, scalar, shape)
        }))
    }

    /// Declares an input of rank 0 that is passed by value.
    pub fn scalar(&self, name: &str, scalar: Scalar) -> Tensor {
        self.load(self.edit(|program| cleared(program, name).scalar(name, scalar)))
    }

    /// The numbers from 0 up to `size`, as `i64`.
    pub fn range(&self, size: impl crate::IntoExpr) -> Tensor {
        let size = self.edit(|program| size.into_expr(program.exprs_mut()));
        self.leaf(Scalar::I64, vec![size], Source::Range)
    }

    /// A size, as an `i64` of rank 0.
    pub fn number(&self, size: impl crate::IntoExpr) -> Tensor {
        let size = self.edit(|program| size.into_expr(program.exprs_mut()));
        self.leaf(Scalar::I64, Vec::new(), Source::Size(size))
    }

    /// Declares a row-major output that holds `value`. Outputs of one shape are computed in one map.
    #[track_caller]
    pub fn output(&self, name: &str, value: impl std::borrow::Borrow<Tensor>) -> Buffer {
        let (value, trace) = (value.borrow(), &mut *self.0.borrow_mut());
        let node = value.place_in(&self.0, trace, Location::caller());
        let (scalar, shape) = (trace.nodes[node].scalar, trace.nodes[node].shape.clone());
        trace.outputs.push_mut((cleared(&mut trace.program, name).output(name, scalar, shape), node)).0
    }

    /// The verified program.
    pub fn finish(self) -> Result<Program, InvalidProgram> {
        let trace = &mut *self.0.borrow_mut();
        trace.error.clone().map_or(Ok(()), Err)?;
        let mut by_shape = indexmap::IndexMap::<Vec<Expr>, Vec<(Buffer, usize)>>::new();
        for &output in &trace.outputs {
            by_shape.entry(trace.nodes[output.1].shape.clone()).or_default().push(output);
        }
        by_shape.values().for_each(|outputs| trace.store(outputs));
        trace.program.verify().map(|()| trace.program.clone())
    }
}
