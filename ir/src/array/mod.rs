//! A front end for Rust: tensors with operators and NumPy's broadcasting, which build a [`Program`].
//!
//! Calls only record a [`Trace`]. At the end, `plan` decides which tensors go to memory, and `emit` writes a step for each of those.

mod along;
mod digits;
mod emit;
mod operators;
mod parts;
mod plan;
mod shape;
mod tensor;
mod trace;
mod views;

pub use parts::{Part, Parts};
pub use shape::IntoShape;
pub use tensor::{Operand, Tensor};

use crate::{Buffer, Diagnostic, Expr, IntoExpr, InvalidProgram, Program, Scalar};
use plan::Plan;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use trace::{Source, Trace};

/// Builds a program from arithmetic on [`Tensor`]s. They may move to another thread, and are for one at a time.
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
pub struct Tensors(Arc<Mutex<Trace>>);

impl From<Program> for Tensors {
    /// Adds to a program that has been begun.
    fn from(program: Program) -> Self {
        Self(Arc::new(Trace { program, ..Trace::default() }.into()))
    }
}

/// Booleans lie in memory as bytes.
fn stored_as(scalar: Scalar) -> Scalar {
    if scalar == Scalar::Bool { Scalar::U8 } else { scalar }
}

impl Tensors {
    /// No tensors yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn trace(&self) -> MutexGuard<'_, Trace> {
        match self.0.try_lock() {
            Ok(trace) => trace,
            Err(TryLockError::Poisoned(trace)) => trace.into_inner(),
            Err(TryLockError::WouldBlock) => panic!("a tensor is used within `edit`, or by two threads at once"),
        }
    }

    /// Declares a size that is given at launch.
    pub fn size(&self, name: &str, range: RangeInclusive<i64>) -> Expr {
        self.edit(|program| program.parameter(name, range))
    }

    /// Lends the program, for formulas of sizes, requirements and other declarations. Steps that it adds come before the tensors'.
    ///
    /// # Panics
    ///
    /// If `edit` uses a tensor.
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Program) -> R) -> R {
        edit(&mut self.trace().program)
    }

    fn leaf(&self, add: impl FnOnce(&mut Trace) -> usize) -> Tensor {
        Tensor { node: add(&mut self.trace()), owner: Self(self.0.clone()) }
    }

    /// The contents of a buffer that was declared through [`edit`](Self::edit).
    pub fn load(&self, buffer: Buffer) -> Tensor {
        let info = self.edit(|program| program.buffer(buffer).clone());
        self.leaf(|trace| trace.add(info.scalar, info.shape, Source::Buffer(buffer)))
    }

    /// Declares a row-major input. One of booleans is a buffer of `u8`, in which any byte but 0 is true.
    pub fn input(&self, name: &str, scalar: Scalar, shape: impl IntoShape) -> Tensor {
        self.leaf(|trace| {
            let shape = shape.into_shape(trace.program.exprs_mut());
            let buffer = trace.program.input(name, stored_as(scalar), shape.clone());
            trace.add(scalar, shape, Source::Buffer(buffer))
        })
    }

    /// Declares an input of rank 0 that is passed by value.
    pub fn scalar(&self, name: &str, scalar: Scalar) -> Tensor {
        self.load(self.edit(|program| program.scalar(name, scalar)))
    }

    /// The numbers from 0 up to `size`, as `i64`.
    pub fn range(&self, size: impl IntoExpr) -> Tensor {
        let size = self.edit(|program| size.into_expr(program.exprs_mut()));
        self.leaf(|trace| trace.add(Scalar::I64, vec![size], Source::Range))
    }

    /// A size, as an `i64` of rank 0.
    pub fn number(&self, size: impl IntoExpr) -> Tensor {
        let size = self.edit(|program| size.into_expr(program.exprs_mut()));
        self.leaf(|trace| trace.number(size))
    }

    /// A number of this type, of rank 0.
    #[track_caller]
    pub fn constant(&self, scalar: Scalar, number: impl Into<Operand>) -> Tensor {
        let (zero, number) = (self.leaf(|trace| trace.add(scalar, Vec::new(), Source::Constant(0))), number.into());
        zero.derive(|trace| zero.operand(trace, &number, zero.node))
    }

    /// Declares a row-major output that holds `value`.
    #[track_caller]
    pub fn output(&self, name: &str, value: impl std::borrow::Borrow<Tensor>) -> Buffer {
        let (value, trace) = (value.borrow(), &mut *self.trace());
        let mut node = value.node_in(self).unwrap_or_else(|cause| {
            trace.error.get_or_insert((cause, Location::caller()));
            trace.add(Scalar::F32, Vec::new(), Source::Constant(0))
        });
        let (scalar, shape) = (trace.nodes[node].scalar, trace.nodes[node].shape.clone());
        if trace.outputs.contains_key(&node) || matches!(trace.nodes[node].source, Source::Buffer(_)) {
            node = trace.add(scalar, shape.clone(), Source::Axes(node, (0..shape.len()).map(Some).collect()));
        }
        let buffer = trace.program.output(name, stored_as(scalar), shape);
        trace.outputs.insert(node, buffer);
        buffer
    }

    /// The cause of the first mistake so far, which is then forgotten. Tensors that were made since mean nothing.
    pub fn take_mistake(&self) -> Option<String> {
        self.trace().error.take().map(|own| own.0)
    }

    /// Other tensors that start out the same.
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self(Arc::new(self.trace().clone().into()))
    }

    fn checked(&self) -> Result<Trace, InvalidProgram> {
        let trace = self.trace().clone();
        match &trace.error {
            Some((cause, place)) => Err(Diagnostic::new(None, format!("{cause}, in the call at {place}")).into()),
            None => Ok(trace),
        }
    }

    /// The verified program. Outputs of one shape are computed in one map, unless something else reads them.
    pub fn finish(self) -> Result<Program, InvalidProgram> {
        let mut trace = self.checked()?;
        let (plan, mut program) = (Plan::new(&mut trace, true), trace.program.clone());
        let given = (0..trace.nodes.len()).filter_map(|node| Some((node, trace.buffer_of(node)?)));
        emit::steps(&mut program, (&trace, &plan), plan.steps.keys().copied(), given.collect());
        program.verify().map(|()| program)
    }

    /// The same as several small programs, which suits a whole model: its layers' are equal, and need compiling only once.
    /// Steps that were added through [`edit`](Self::edit) are refused.
    pub fn finish_in_parts(self) -> Result<Parts, InvalidProgram> {
        Parts::new(self.checked()?)
    }
}
