//! A builder's method for each operation without blocks.

use super::{KernelBuilder, Level};
use crate::{
    AccessMode, Arithmetic, AtomicOp, Collective, Comparison, ContractHints, DftDirection, Dim, Exchange, Expr,
    Extreme, Layout, Mma, OpKind, Path, Reduction, Scalar, Scope, Shuffle, Value, View,
};

impl KernelBuilder<'_> {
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
}
