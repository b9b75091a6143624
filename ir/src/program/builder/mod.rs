//! Building maps and kernels.

mod ops;

use super::{Program, Step};
use crate::{
    Block, Diagnostic, Dim, Expr, IntoExpr, Kernel, Loop, Op, OpKind, Scalar, TensorMap, TileKernel, Type, Value,
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::ops::Deref;
use std::panic::Location;

/// What a builder makes.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Tensor,
    /// With its workitems.
    Tile(Option<u32>),
    Thread,
}

/// Appends operations to a map or a kernel. It dereferences to the [`Program`], for looking things up.
///
/// No call fails. One that is ill typed is reported by [`Program::verify`], with its place in your source, and whatever is
/// computed from its result is not reported again.
pub struct KernelBuilder<'p> {
    program: &'p mut Program,
    level: Level,
    /// Its body is the block that is being filled.
    pub(crate) kernel: Kernel,
    pub(super) loops: Vec<Dim>,
    /// The results of ill-typed operations, and all that is computed from them.
    poisoned: FxHashSet<Value>,
}

impl Deref for KernelBuilder<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        self.program
    }
}

impl Program {
    /// Appends a one-dimensional kernel of `workgroups` workgroups of `workitems` workitems.
    ///
    /// ```
    /// use ordinate_ir::{Arithmetic, Axis, Program, Role, Scalar};
    ///
    /// let mut program = Program::new();
    /// let x = program.input("x", Scalar::F32, [1000]);
    /// let y = program.output("y", Scalar::F32, [1000]);
    /// let group = program.add_dim("group", Role::Workgroup(Axis::X), 4);
    /// let lane = program.add_dim("lane", Role::Workitem(Axis::X), 256);
    /// let (x, y) = (program.row_major(x, [group, lane]), program.row_major(y, [group, lane]));
    /// program.kernel("square", 4, 256, |kernel| {
    ///     let value = kernel.load(x);
    ///     let square = kernel.arithmetic(Arithmetic::Mul, [value, value]);
    ///     kernel.store(y, square);
    /// });
    /// program.verify()?;
    /// # Ok::<(), ordinate_ir::InvalidProgram>(())
    /// ```
    pub fn kernel<R>(
        &mut self,
        name: &str,
        workgroups: impl IntoExpr,
        workitems: u32,
        body: impl FnOnce(&mut KernelBuilder<'_>) -> R,
    ) -> R {
        let (workgroups, one) = (workgroups.into_expr(self.exprs_mut()), self.exprs_mut().constant(1));
        self.kernel_3d(name, [workgroups, one, one], [workitems, 1, 1], body)
    }

    /// Appends a kernel, with its grid and its workgroup's size given along x, y and z.
    pub fn kernel_3d<R>(
        &mut self,
        name: &str,
        grid: [impl IntoExpr; 3],
        block: [u32; 3],
        body: impl FnOnce(&mut KernelBuilder<'_>) -> R,
    ) -> R {
        let kernel = self.empty_kernel(name, grid, block);
        self.append(Level::Thread, kernel, body)
    }

    /// Appends a [`TileKernel`], with its grid given along x, y and z.
    pub fn tile_kernel<R>(
        &mut self,
        name: &str,
        grid: [impl IntoExpr; 3],
        body: impl FnOnce(&mut KernelBuilder<'_>) -> R,
    ) -> R {
        let kernel = self.empty_kernel(name, grid, [1; 3]);
        self.append(Level::Tile(None), kernel, body)
    }

    /// Appends a [`TensorMap`].
    ///
    /// ```
    /// use ordinate_ir::{Arithmetic, Program, Scalar};
    ///
    /// let mut program = Program::new();
    /// let (x, y) = (program.input("x", Scalar::C64, [1000]), program.output("y", Scalar::C64, [1000]));
    /// let i = program.dim("i", 1000);
    /// let (x, y) = (program.row_major(x, [i]), program.row_major(y, [i]));
    /// program.tensor_map("square", |map| {
    ///     let value = map.load(x);
    ///     let square = map.arithmetic(Arithmetic::Mul, [value, value]);
    ///     map.store(y, square);
    /// });
    /// program.verify()?;
    /// # Ok::<(), ordinate_ir::InvalidProgram>(())
    /// ```
    pub fn tensor_map<R>(&mut self, name: &str, body: impl FnOnce(&mut KernelBuilder<'_>) -> R) -> R {
        let kernel = self.empty_kernel(name, [1; 3], [1; 3]);
        self.append(Level::Tensor, kernel, body)
    }

    /// Builds a map that is not yet a step, for a pass to look at. `body` may fail.
    pub fn build_map<E>(
        &mut self,
        name: &str,
        body: impl FnOnce(&mut KernelBuilder<'_>) -> Result<(), E>,
    ) -> Result<TensorMap, E> {
        let kernel = self.empty_kernel(name, [1; 3], [1; 3]);
        let mut builder = KernelBuilder::new(self, Level::Tensor, kernel);
        body(&mut builder).map(|()| TensorMap(builder.kernel))
    }

    fn empty_kernel(&mut self, name: &str, grid: [impl IntoExpr; 3], block: [u32; 3]) -> Kernel {
        let grid: [Expr; 3] = grid.map(|size| size.into_expr(self.exprs_mut()));
        let (name, origin) = (name.to_owned(), self.origin());
        Kernel {
            name,
            grid,
            block,
            resident: None,
            cluster: 1,
            across: 1,
            body: Block::default(),
            origin,
            types: Vec::new(),
            names: Vec::new(),
        }
    }

    pub(super) fn append<R>(
        &mut self,
        level: Level,
        kernel: Kernel,
        body: impl FnOnce(&mut KernelBuilder<'_>) -> R,
    ) -> R {
        let mut builder = KernelBuilder::new(self, level, kernel);
        let result = body(&mut builder);
        let KernelBuilder { level, kernel, .. } = builder;
        self.push(match level {
            Level::Tensor => Step::Map(TensorMap(kernel)),
            Level::Tile(workitems) => Step::Tile(TileKernel { kernel, workitems }),
            Level::Thread => Step::Kernel(kernel),
        });
        result
    }
}

impl<'p> KernelBuilder<'p> {
    fn new(program: &'p mut Program, level: Level, kernel: Kernel) -> Self {
        Self { program, level, kernel, loops: Vec::new(), poisoned: FxHashSet::default() }
    }

    /// The program, for declaring the dimensions, transforms and buffers that the next operations need.
    pub fn program_mut(&mut self) -> &mut Program {
        self.program
    }

    /// The kernel so far, for its sizes.
    pub fn current(&self) -> &Kernel {
        &self.kernel
    }

    /// The type of a value.
    pub fn type_of(&self, value: Value) -> Type {
        self.kernel.type_of(value)
    }

    /// Sets [`TileKernel::workitems`]. Other bodies ignore it.
    pub fn set_workitems(&mut self, workitems: Option<u32>) {
        if let Level::Tile(own) = &mut self.level {
            *own = workitems;
        }
    }

    /// Sets [`Kernel::resident`].
    pub fn set_resident(&mut self, workgroups: Option<u32>) {
        self.kernel.resident = workgroups;
    }

    /// Sets [`Kernel::cluster`].
    pub fn set_cluster(&mut self, workgroups: u32) {
        self.kernel.cluster = workgroups;
    }

    /// Sets [`Kernel::across`].
    pub fn set_across(&mut self, workgroups: u32) {
        self.kernel.across = workgroups;
    }

    /// The dimensions of the loops around the next operation, outermost first.
    #[doc(hidden)]
    pub fn enclosing_loops(&self) -> &[Dim] {
        &self.loops
    }

    pub(crate) fn new_value(&mut self, ty: Type) -> Value {
        self.kernel.types.push(ty);
        Value::new(self.kernel.types.len() - 1)
    }

    /// Appends any operation, or says why it is ill typed.
    pub(crate) fn try_push(&mut self, kind: OpKind, operands: &[Value]) -> Result<SmallVec<[Value; 1]>, String> {
        if let OpKind::Arithmetic(op) = kind
            && let Some(result) = self.complex_shorthand(op, operands)
        {
            return Ok([result].into());
        }
        let types = self.kernel.result_types(self.program, &kind, operands)?;
        Ok(self.push_typed(kind, operands, types))
    }

    fn push_typed(&mut self, kind: OpKind, operands: &[Value], types: Vec<Type>) -> SmallVec<[Value; 1]> {
        let results: SmallVec<[Value; 1]> = types.into_iter().map(|ty| self.new_value(ty)).collect();
        let op = Op { kind, operands: operands.into(), results: results.clone(), origin: self.origin() };
        self.kernel.body.ops.push(op);
        results
    }

    /// An ill-typed operation gets `results` placeholders.
    #[track_caller]
    fn push(&mut self, kind: OpKind, operands: &[Value], results: usize) -> SmallVec<[Value; 1]> {
        let yields = kind.blocks().into_iter().flat_map(|block| &block.yields);
        if !operands.iter().chain(yields).any(|value| self.poisoned.contains(value)) {
            match self.kernel.result_types(self.program, &kind, operands) {
                Ok(types) => return self.push_typed(kind, operands, types),
                Err(cause) => {
                    let (step, name) = (self.steps().len(), &self.kernel.name);
                    // What the text form makes has a position, and no call of the author's.
                    let call = self.program.origin().position.is_none().then_some(Location::caller());
                    let call = call.map_or(String::new(), |call| format!(", in the call at {call}"));
                    let message = format!("step {step} (`{name}`): {cause}{call}");
                    self.program.misuses.push(Diagnostic::new(self.program.origin().position, message));
                }
            }
        }
        let results = self.push_typed(kind, operands, vec![Scalar::U32.into(); results]);
        self.poisoned.extend(&results);
        results
    }

    #[track_caller]
    pub(crate) fn value(&mut self, kind: OpKind, operands: &[Value]) -> Value {
        self.push(kind, operands, 1)[0]
    }

    /// Fills a nested block. `body` returns what it yields.
    pub(crate) fn block<E>(
        &mut self,
        parameters: Vec<Value>,
        body: impl FnOnce(&mut Self) -> Result<Vec<Value>, E>,
    ) -> Result<Block, E> {
        let outer = std::mem::take(&mut self.kernel.body);
        let yields = body(self);
        let ops = std::mem::replace(&mut self.kernel.body, outer).ops;
        Ok(Block { parameters, ops, yields: yields? })
    }

    fn infallible_block(&mut self, parameters: Vec<Value>, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Block {
        let Ok(block) = self.block(parameters, |builder| Ok::<_, std::convert::Infallible>(body(builder)));
        block
    }

    /// Appends any operation without blocks, and returns its result if it has one.
    #[track_caller]
    pub fn op(&mut self, kind: OpKind, operands: &[Value]) -> Option<Value> {
        let results = usize::from(!kind.is_effect());
        self.push(kind, operands, results).first().copied()
    }

    /// See [`OpKind::For`]. `body` is given the carried values, and returns their next values.
    #[track_caller]
    pub fn for_each(
        &mut self,
        head: impl Into<Loop>,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.for_range(head, [None; 2], initial, body)
    }

    /// Like [`for_each`](Self::for_each), from the first of `bounds` up to the second, where those are given.
    #[track_caller]
    pub fn for_range(
        &mut self,
        head: impl Into<Loop>,
        bounds: [Option<Value>; 2],
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let body = |builder: &mut Self, carried: &[Value]| Ok::<_, std::convert::Infallible>(body(builder, carried));
        let Ok(results) = self.try_for_range(head, bounds, initial, body);
        results
    }

    /// Like [`for_range`](Self::for_range), with a body that can fail. Then no loop is added.
    #[track_caller]
    pub fn try_for_range<E>(
        &mut self,
        head: impl Into<Loop>,
        bounds: [Option<Value>; 2],
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let head = Loop { has_bounds: bounds.map(|bound| bound.is_some()), ..head.into() };
        let mut carried = Vec::new();
        for first in initial {
            let value = self.new_value(self.kernel.types.get(first.index()).copied().unwrap_or(Scalar::U32.into()));
            self.poisoned.extend(self.poisoned.contains(first).then_some(value));
            carried.push(value);
        }
        self.loops.push(head.dim);
        let block = self.block(carried.clone(), |builder| body(builder, &carried));
        self.loops.pop();
        let operands: Vec<Value> = initial.iter().copied().chain(bounds.into_iter().flatten()).collect();
        Ok(self.push(OpKind::For(head, block?), &operands, initial.len()).to_vec())
    }

    /// Appends an operation whose block yields nothing, such as a [producer](OpKind::Producer).
    #[track_caller]
    pub fn region(&mut self, kind: impl FnOnce(Block) -> OpKind, body: impl FnOnce(&mut Self)) {
        let block = self.infallible_block(Vec::new(), |builder| {
            body(builder);
            Vec::new()
        });
        self.push(kind(block), &[], 0);
    }

    /// See [`OpKind::If`]. Each closure returns what its block yields.
    #[track_caller]
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let then = self.infallible_block(Vec::new(), then);
        let otherwise = self.infallible_block(Vec::new(), otherwise);
        let results = then.yields.len();
        self.push(OpKind::If(then, otherwise), &[condition], results).to_vec()
    }
}
