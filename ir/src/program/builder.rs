//! Building and rewriting kernels.

use super::{
    Arithmetic, Block, Collective, Comparison, ContractHints, Exchange, Kernel, Mma, Op, OpKind, Path, Program,
    Reduction, Scalar, Scope, Shuffle, Step, TensorMap, Type, Value, View,
};
use crate::{Dim, Expr, IntoExpr};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::{Deref, DerefMut};

/// Appends operations to a kernel or a map. It dereferences to the [`Program`].
pub struct KernelBuilder<'p> {
    program: &'p mut Program,
    /// Its body is the block that is being filled.
    kernel: Kernel,
    loops: Vec<Dim>,
}

impl Deref for KernelBuilder<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        self.program
    }
}

impl DerefMut for KernelBuilder<'_> {
    fn deref_mut(&mut self) -> &mut Program {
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
        let grid: [Expr; 3] = grid.map(|size| size.into_expr(self.exprs_mut()));
        let kernel = Kernel {
            name: name.to_owned(),
            grid,
            block,
            resident: None,
            body: Block::default(),
            origin: self.origin(),
            types: Vec::new(),
        };
        self.build(kernel, body)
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
        let result = self.kernel(name, 1, 1, body);
        if let Some(Step::Kernel(kernel)) = self.steps.pop() {
            self.push(Step::Map(TensorMap(kernel)));
        }
        result
    }

    fn build<R>(&mut self, kernel: Kernel, body: impl FnOnce(&mut KernelBuilder<'_>) -> R) -> R {
        let mut builder = KernelBuilder { program: self, kernel, loops: Vec::new() };
        let result = body(&mut builder);
        builder.program.push(Step::Kernel(builder.kernel));
        result
    }

    /// Offers every operation of every kernel to `rewrite`, inner ones first. It answers `None`
    /// to keep the operation, or builds a replacement and returns the values that stand for its
    /// results. What it adds points at the source of the operation it was given.
    pub fn rewrite_ops<E>(
        &mut self,
        mut rewrite: impl FnMut(&mut KernelBuilder<'_>, &Op) -> Result<Option<Vec<Value>>, E>,
    ) -> Result<(), E> {
        self.rewrite_steps(|program, step| match step {
            Step::Kernel(mut kernel) => {
                let body = std::mem::take(&mut kernel.body);
                program.build(kernel, |builder| {
                    builder.kernel.body = builder.rewrite_block(body, &mut FxHashMap::default(), &mut rewrite)?;
                    Ok(())
                })
            }
            other => {
                program.push(other);
                Ok(())
            }
        })
    }
}

impl KernelBuilder<'_> {
    /// The kernel so far, for its sizes and the types of its values.
    pub fn current(&self) -> &Kernel {
        &self.kernel
    }

    /// Sets [`Kernel::resident`].
    pub fn set_resident(&mut self, workgroups: Option<u32>) {
        self.kernel.resident = workgroups;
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
        let types = self.kernel.result_types(self.program, &kind, operands)?;
        Ok(self.push_typed(kind, operands, types))
    }

    fn push_typed(&mut self, kind: OpKind, operands: &[Value], types: Vec<Type>) -> SmallVec<[Value; 1]> {
        let results: SmallVec<[Value; 1]> = types.into_iter().map(|ty| self.new_value(ty)).collect();
        let op = Op { kind, operands: operands.into(), results: results.clone(), origin: self.origin() };
        self.kernel.body.ops.push(op);
        results
    }

    /// An ill-typed operation gets `results` placeholders, and is left for the verifier to report.
    fn push(&mut self, kind: OpKind, operands: &[Value], results: usize) -> SmallVec<[Value; 1]> {
        let types = self.kernel.result_types(self.program, &kind, operands);
        self.push_typed(kind, operands, types.unwrap_or_else(|_| vec![Scalar::U32.into(); results]))
    }

    fn value(&mut self, kind: OpKind, operands: &[Value]) -> Value {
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

    fn rewrite_block<E>(
        &mut self,
        block: Block,
        renamed: &mut FxHashMap<Value, Value>,
        rewrite: &mut impl FnMut(&mut KernelBuilder<'_>, &Op) -> Result<Option<Vec<Value>>, E>,
    ) -> Result<Block, E> {
        self.block(block.parameters, |builder| {
            for mut op in block.ops {
                for operand in &mut op.operands {
                    *operand = *renamed.get(operand).unwrap_or(operand);
                }
                let depth = builder.loops.len();
                if let OpKind::For(dim, _) = op.kind {
                    builder.loops.push(dim);
                }
                for inner in op.kind.blocks_mut() {
                    *inner = builder.rewrite_block(std::mem::take(inner), renamed, rewrite)?;
                }
                builder.loops.truncate(depth);
                builder.origin_mut().position = op.origin.position;
                match rewrite(builder, &op)? {
                    Some(results) => renamed.extend(op.results.into_iter().zip(results)),
                    None => builder.kernel.body.ops.push(op),
                }
            }
            Ok(block.yields.iter().map(|value| *renamed.get(value).unwrap_or(value)).collect())
        })
    }

    /// Appends any operation without blocks, and returns its result if it has one.
    pub fn op(&mut self, kind: OpKind, operands: &[Value]) -> Option<Value> {
        let results = usize::from(!matches!(
            kind,
            OpKind::Store(_) | OpKind::Barrier | OpKind::GroupBarrier(_) | OpKind::Await(_) | OpKind::Collective(..)
        ));
        self.push(kind, operands, results).first().copied()
    }

    /// See [`OpKind::Collective`].
    pub fn collective_in(&mut self, scope: Scope, collective: Collective) {
        self.op(OpKind::Collective(Box::new(collective), scope), &[]);
    }

    /// See [`OpKind::Complex`].
    pub fn complex(&mut self, [re, im]: [Value; 2]) -> Value {
        self.value(OpKind::Complex, &[re, im])
    }

    /// The real and the imaginary part.
    pub fn parts(&mut self, value: Value) -> [Value; 2] {
        [OpKind::Real, OpKind::Imag].map(|part| self.value(part, &[value]))
    }

    /// The constant that is nearest to `value`.
    pub fn number(&mut self, scalar: Scalar, value: f64) -> Value {
        self.constant(scalar, scalar.bits_of(value))
    }

    /// The constant with these bits. For a float, [`number`](Self::number) takes its value.
    pub fn constant(&mut self, scalar: Scalar, bits: u128) -> Value {
        self.value(OpKind::Constant(scalar, bits), &[])
    }

    /// See [`OpKind::Coordinate`].
    pub fn coordinate(&mut self, scalar: Scalar, path: Path) -> Value {
        self.value(OpKind::Coordinate(scalar, path), &[])
    }

    /// See [`OpKind::Valid`].
    pub fn valid(&mut self, path: Path) -> Value {
        self.value(OpKind::Valid(path), &[])
    }

    /// See [`OpKind::Load`].
    pub fn load(&mut self, view: View) -> Value {
        self.value(OpKind::Load(view), &[])
    }

    /// See [`OpKind::Store`].
    pub fn store(&mut self, view: View, value: Value) {
        self.push(OpKind::Store(view), &[value], 0);
    }

    /// See [`Exchange`].
    pub fn exchange(&mut self, exchange: Exchange, value: Value) -> Value {
        self.value(OpKind::Exchange(exchange), &[value])
    }

    /// Like [`load`](Self::load), with an index for each Data dimension of the view: a gather.
    pub fn load_with(&mut self, view: View, indices: &[Value]) -> Value {
        self.value(OpKind::Load(view), indices)
    }

    /// Like [`store`](Self::store), with an index for each Data dimension of the view: a scatter.
    pub fn store_with(&mut self, view: View, value: Value, indices: &[Value]) {
        self.push(OpKind::Store(view), &[&[value], indices].concat(), 0);
    }

    /// Like [`exchange`](Self::exchange), with an index for each Data dimension of the source.
    pub fn exchange_with(&mut self, exchange: Exchange, value: Value, indices: &[Value]) -> Value {
        self.value(OpKind::Exchange(exchange), &[&[value], indices].concat())
    }

    /// See [`OpKind::Shuffle`].
    pub fn shuffle(&mut self, shuffle: Shuffle, value: Value, operand: Value) -> Value {
        self.value(OpKind::Shuffle(shuffle), &[value, operand])
    }

    /// See [`OpKind::Contract`].
    pub fn contract(&mut self, operands: [Value; 2], over: impl AsRef<[Dim]>, hints: ContractHints) -> Value {
        self.value(OpKind::Contract(over.as_ref().to_vec(), hints), &operands)
    }

    /// See [`Mma`].
    pub fn mma(&mut self, mma: Mma, [a, b, c]: [Value; 3]) -> Value {
        self.value(OpKind::Mma(mma), &[a, b, c])
    }

    /// See [`Reduction`].
    pub fn reduce(&mut self, reduction: Reduction, value: Value) -> Value {
        self.value(OpKind::Reduce(reduction), &[value])
    }

    /// See [`OpKind::GroupBarrier`].
    pub fn group_barrier(&mut self, width: u32) {
        self.push(OpKind::GroupBarrier(width), &[], 0);
    }

    /// See [`OpKind::Barrier`].
    pub fn barrier(&mut self) {
        self.push(OpKind::Barrier, &[], 0);
    }

    /// See [`Arithmetic`].
    pub fn arithmetic(&mut self, op: Arithmetic, operands: impl AsRef<[Value]>) -> Value {
        self.value(OpKind::Arithmetic(op), operands.as_ref())
    }

    /// See [`Comparison`].
    pub fn compare(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        self.value(OpKind::Compare(comparison), &[a, b])
    }

    /// See [`OpKind::Select`].
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.value(OpKind::Select, &[condition, a, b])
    }

    /// See [`OpKind::Convert`].
    pub fn convert(&mut self, scalar: Scalar, value: Value) -> Value {
        self.value(OpKind::Convert(scalar), &[value])
    }

    /// `value` itself if it is of this type, and otherwise its [conversion](Self::convert).
    pub fn converted(&mut self, scalar: Scalar, value: Value) -> Value {
        if self.current().type_of(value).scalar == scalar { value } else { self.convert(scalar, value) }
    }

    /// See [`OpKind::Extract`].
    pub fn extract(&mut self, value: Value, index: usize) -> Value {
        self.value(OpKind::Extract(index), &[value])
    }

    /// See [`OpKind::Pack`].
    pub fn pack(&mut self, values: impl AsRef<[Value]>) -> Value {
        self.value(OpKind::Pack, values.as_ref())
    }

    /// See [`OpKind::For`]. `body` is given the carried values, and returns their next values.
    pub fn for_each(
        &mut self,
        dim: Dim,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let body = |builder: &mut Self, carried: &[Value]| Ok::<_, std::convert::Infallible>(body(builder, carried));
        let Ok(results) = self.try_for_each(dim, initial, body);
        results
    }

    /// Like [`for_each`](Self::for_each), with a body that can fail. Then no loop is added.
    pub fn try_for_each<E>(
        &mut self,
        dim: Dim,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let carried: Vec<Value> = initial.iter().map(|&value| self.new_value(self.kernel.type_of(value))).collect();
        self.loops.push(dim);
        let block = self.block(carried.clone(), |builder| body(builder, &carried));
        self.loops.pop();
        Ok(self.push(OpKind::For(dim, block?), initial, initial.len()).to_vec())
    }

    /// See [`OpKind::If`]. Each closure returns what its block yields.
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
