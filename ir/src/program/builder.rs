//! Building maps and kernels.

use super::{Program, Step};
use crate::{
    AccessMode, Arithmetic, AtomicOp, Block, Collective, Comparison, ContractHints, DftDirection, Diagnostic, Dim,
    Exchange, Expr, Extreme, IntoExpr, Kernel, Layout, Loop, Mma, Op, OpKind, Path, Reduction, Scalar, Scope, Shuffle,
    TensorMap, TileKernel, Type, Value, View,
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

    /// See [`OpKind::Collective`].
    #[track_caller]
    pub fn collective_in(&mut self, scope: Scope, collective: Collective) {
        self.op(OpKind::Collective(Box::new(collective), scope), &[]);
    }

    /// See [`OpKind::Complex`].
    #[track_caller]
    pub fn complex(&mut self, [re, im]: [Value; 2]) -> Value {
        self.value(OpKind::Complex, &[re, im])
    }

    /// The real and the imaginary part.
    #[track_caller]
    pub fn parts(&mut self, value: Value) -> [Value; 2] {
        let real = self.value(OpKind::Real, &[value]);
        [real, if self.poisoned.contains(&real) { real } else { self.value(OpKind::Imag, &[value]) }]
    }

    /// The constant that is nearest to `value`.
    #[track_caller]
    pub fn number(&mut self, scalar: Scalar, value: f64) -> Value {
        self.constant(scalar, scalar.bits_of(value))
    }

    /// The constant with these bits. For a float, [`number`](Self::number) takes its value.
    #[track_caller]
    pub fn constant(&mut self, scalar: Scalar, bits: u128) -> Value {
        self.value(OpKind::Constant(scalar, bits), &[])
    }

    /// See [`OpKind::Coordinate`].
    #[track_caller]
    pub fn coordinate(&mut self, scalar: Scalar, path: Path) -> Value {
        self.value(OpKind::Coordinate(scalar, path), &[])
    }

    /// See [`OpKind::Valid`].
    #[track_caller]
    pub fn valid(&mut self, path: Path) -> Value {
        self.value(OpKind::Valid(path), &[])
    }

    /// See [`OpKind::Load`].
    #[track_caller]
    pub fn load(&mut self, view: View) -> Value {
        self.value(OpKind::Load(view), &[])
    }

    /// See [`OpKind::Store`].
    #[track_caller]
    pub fn store(&mut self, view: View, value: Value) {
        self.push(OpKind::Store(view), &[value], 0);
    }

    /// See [`Exchange`].
    #[track_caller]
    pub fn exchange(&mut self, exchange: Exchange, value: Value) -> Value {
        self.value(OpKind::Exchange(exchange), &[value])
    }

    /// Like [`load`](Self::load), with an index for each Data dimension of the view: a gather.
    #[track_caller]
    pub fn load_with(&mut self, view: View, indices: &[Value]) -> Value {
        self.value(OpKind::Load(view), indices)
    }

    /// Like [`store`](Self::store), with an index for each Data dimension of the view: a scatter.
    #[track_caller]
    pub fn store_with(&mut self, view: View, value: Value, indices: &[Value]) {
        self.push(OpKind::Store(view), &[&[value], indices].concat(), 0);
    }

    /// Like [`exchange`](Self::exchange), with an index for each Data dimension of the source.
    #[track_caller]
    pub fn exchange_with(&mut self, exchange: Exchange, value: Value, indices: &[Value]) -> Value {
        self.value(OpKind::Exchange(exchange), &[&[value], indices].concat())
    }

    /// See [`OpKind::Shuffle`].
    #[track_caller]
    pub fn shuffle(&mut self, shuffle: Shuffle, value: Value, operand: Value) -> Value {
        self.value(OpKind::Shuffle(shuffle), &[value, operand])
    }

    /// See [`OpKind::Contract`].
    #[track_caller]
    pub fn contract(&mut self, operands: [Value; 2], over: impl AsRef<[Dim]>, hints: ContractHints) -> Value {
        let operands = self.factors(operands);
        self.value(OpKind::Contract(over.as_ref().to_vec(), hints), &operands)
    }

    /// Like [`contract`](Self::contract), added to `accumulator`. It is for the loop of a tile kernel.
    #[track_caller]
    pub fn contract_onto(&mut self, accumulator: Value, [a, b]: [Value; 2], over: impl AsRef<[Dim]>) -> Value {
        let [a, b] = self.factors([a, b]);
        self.value(OpKind::Contract(over.as_ref().to_vec(), ContractHints::default()), &[a, b, accumulator])
    }

    /// See [`OpKind::ReduceOver`].
    #[track_caller]
    pub fn reduce_over(&mut self, op: Arithmetic, value: Value, over: impl AsRef<[Dim]>) -> Value {
        self.value(OpKind::ReduceOver(op, over.as_ref().to_vec()), &[value])
    }

    /// A formula of the run-time sizes that is never negative, as a value. It is shorthand for a coordinate.
    #[track_caller]
    pub fn size(&mut self, scalar: Scalar, size: Expr) -> Value {
        if let Some(known) = self.exprs().value(size).filter(|_| scalar.part().is_float()) {
            return self.number(scalar, known as f64);
        }
        let program = &mut *self.program;
        let above = (program.exprs_mut().terms().of(size) + 1).expr();
        let (only, count) = (program.only_point(matches!(self.level, Level::Thread)), program.dim("count", above));
        program.join([only], count, [0], size);
        let integer = self.coordinate(Scalar::I64, Path::new([only], count));
        self.converted(scalar, integer)
    }

    /// See [`OpKind::ArgReduce`].
    #[track_caller]
    pub fn arg_reduce(&mut self, extreme: Extreme, value: Value, over: impl AsRef<[Dim]>) -> Value {
        self.value(OpKind::ArgReduce(extreme, over.as_ref().to_vec()), &[value])
    }

    /// See [`OpKind::ScanOver`].
    #[track_caller]
    pub fn scan_over(&mut self, op: Arithmetic, value: Value, over: impl AsRef<[Dim]>) -> Value {
        self.value(OpKind::ScanOver(op, over.as_ref().to_vec()), &[value])
    }

    /// Updates a view atomically by `value`, with an index for each of its Data dimensions.
    #[track_caller]
    pub fn update(&mut self, op: AtomicOp, view: View, value: Value, indices: &[Value]) {
        self.store_with(View { mode: AccessMode::Atomic(op), ..view }, value, indices);
    }

    /// See [`OpKind::Atomic`]. The indices of any Data dimensions are the last of `operands`.
    #[track_caller]
    pub fn atomic(&mut self, op: AtomicOp, view: View, operands: &[Value]) -> Value {
        self.value(OpKind::Atomic(View { mode: AccessMode::Atomic(op), ..view }), operands)
    }

    /// See [`OpKind::Bitcast`].
    #[track_caller]
    pub fn bitcast(&mut self, scalar: Scalar, value: Value) -> Value {
        self.value(OpKind::Bitcast(scalar), &[value])
    }

    /// See [`OpKind::Dft`].
    #[track_caller]
    pub fn dft_over(&mut self, direction: DftDirection, value: Value, axis: Dim) -> Value {
        self.value(OpKind::Dft(direction, axis, Vec::new()), &[value])
    }

    /// See [`OpKind::Layout`].
    #[track_caller]
    pub fn layout(&mut self, layout: Layout, value: Value) -> Value {
        self.value(OpKind::Layout(layout), &[value])
    }

    /// See [`Mma`].
    #[track_caller]
    pub fn mma(&mut self, mma: Mma, [a, b, c]: [Value; 3]) -> Value {
        self.value(OpKind::Mma(mma), &[a, b, c])
    }

    /// The same for an instruction with [scales](crate::MatrixInstruction::scales).
    #[track_caller]
    pub fn scaled_mma(&mut self, mma: Mma, [a, b, c]: [Value; 3], [a_scales, b_scales]: [Value; 2]) -> Value {
        self.value(OpKind::Mma(mma), &[a, b, c, a_scales, b_scales])
    }

    /// See [`OpKind::LdsMma`].
    #[track_caller]
    pub fn lds_mma(&mut self, mma: Mma, matrices: [View; 2], sums: Value) -> Value {
        self.value(OpKind::LdsMma(mma, matrices.into()), &[sums])
    }

    /// See [`OpKind::Finish`].
    #[track_caller]
    pub fn finish_mma(&mut self, sums: Value) -> Value {
        self.value(OpKind::Finish, &[sums])
    }

    /// See [`Reduction`].
    #[track_caller]
    pub fn reduce(&mut self, reduction: Reduction, value: Value) -> Value {
        self.value(OpKind::Reduce(reduction), &[value])
    }

    /// See [`OpKind::GroupBarrier`].
    #[track_caller]
    pub fn group_barrier(&mut self, width: u32) {
        self.push(OpKind::GroupBarrier(width), &[], 0);
    }

    /// See [`OpKind::Arrive`].
    #[track_caller]
    pub fn arrive(&mut self) {
        self.push(OpKind::Arrive, &[], 0);
    }

    /// See [`OpKind::Barrier`].
    #[track_caller]
    pub fn barrier(&mut self) {
        self.push(OpKind::Barrier, &[], 0);
    }

    /// See [`Arithmetic`]. Complex numbers also have `Conj`, `Abs`, `Div` and `Exp`, and mix with reals of their precision in the
    /// four basic operations. Those become operations on the parts, and `c32` is computed in `c64`.
    #[track_caller]
    pub fn arithmetic(&mut self, op: Arithmetic, operands: impl AsRef<[Value]>) -> Value {
        match self.complex_shorthand(op, operands.as_ref()) {
            Some(result) => result,
            None => self.value(OpKind::Arithmetic(op), operands.as_ref()),
        }
    }

    /// `a + b`
    #[track_caller]
    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.arithmetic(Arithmetic::Add, [a, b])
    }

    /// `a - b`
    #[track_caller]
    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        self.arithmetic(Arithmetic::Sub, [a, b])
    }

    /// `a * b`
    #[track_caller]
    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.arithmetic(Arithmetic::Mul, [a, b])
    }

    /// `a / b`
    #[track_caller]
    pub fn div(&mut self, a: Value, b: Value) -> Value {
        self.arithmetic(Arithmetic::Div, [a, b])
    }

    /// See [`Comparison`].
    #[track_caller]
    pub fn compare(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        self.value(OpKind::Compare(comparison), &[a, b])
    }

    /// See [`OpKind::Select`].
    #[track_caller]
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.value(OpKind::Select, &[condition, a, b])
    }

    /// See [`OpKind::Convert`].
    #[track_caller]
    pub fn convert(&mut self, scalar: Scalar, value: Value) -> Value {
        self.value(OpKind::Convert(scalar), &[value])
    }

    /// `value` itself if it is of this type, and otherwise its [conversion](Self::convert).
    #[track_caller]
    pub fn converted(&mut self, scalar: Scalar, value: Value) -> Value {
        if self.kernel.types.get(value.index()).is_some_and(|ty| ty.scalar == scalar) {
            value
        } else {
            self.convert(scalar, value)
        }
    }

    /// See [`OpKind::Extract`].
    #[track_caller]
    pub fn extract(&mut self, value: Value, index: usize) -> Value {
        self.value(OpKind::Extract(index), &[value])
    }

    /// See [`OpKind::Pack`].
    #[track_caller]
    pub fn pack(&mut self, values: impl AsRef<[Value]>) -> Value {
        self.value(OpKind::Pack, values.as_ref())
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
