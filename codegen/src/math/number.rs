//! Numbers with operators, so that a function reads as its formula.

use crate::values::Element;
use crate::{CodegenError, Emitter};
use ordinate_ir::{Arithmetic, Comparison, Scalar};
use std::cell::Cell;

/// The emitter, and its first error, which the operators cannot return.
pub(super) struct Formula<'f, 'c> {
    emitter: &'f Emitter<'f, 'c>,
    error: Cell<Option<CodegenError>>,
}

impl<'f, 'c> Formula<'f, 'c> {
    pub fn new(emitter: &'f Emitter<'f, 'c>) -> Self {
        Self { emitter, error: Cell::new(None) }
    }

    fn checked<T>(&self, outcome: Result<T, impl Into<CodegenError>>) -> Option<T> {
        outcome.map_err(|error| self.error.set(self.error.take().or(Some(error.into())))).ok()
    }

    pub fn number(&'f self, scalar: Scalar, value: Result<Element<'c>, CodegenError>) -> Number<'f, 'c> {
        let value = self.checked(value).unwrap_or_else(|| self.emitter.element_type(scalar).const_zero());
        Number { formula: self, scalar, value }
    }

    pub fn finish(&self) -> Result<(), CodegenError> {
        self.error.take().map_or(Ok(()), Err)
    }
}

/// An integer, a real float or a boolean in a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Number<'f, 'c> {
    formula: &'f Formula<'f, 'c>,
    pub(super) scalar: Scalar,
    pub(super) value: Element<'c>,
}

/// A number, or a literal that takes the type of the number beside it.
pub(crate) trait Operand<'f, 'c>: Copy {
    fn beside(self, other: Number<'f, 'c>) -> Number<'f, 'c>;
}

impl<'f, 'c> Operand<'f, 'c> for Number<'f, 'c> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'f, 'c> Operand<'f, 'c> for f64 {
    fn beside(self, other: Number<'f, 'c>) -> Number<'f, 'c> {
        other.with_bits(other.scalar.bits_of(self))
    }
}

impl<'f, 'c> Operand<'f, 'c> for u128 {
    fn beside(self, other: Number<'f, 'c>) -> Number<'f, 'c> {
        other.with_bits(self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'f, 'c, T: Operand<'f, 'c>> std::ops::$trait<T> for Number<'f, 'c> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Arithmetic::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl Shl, Shr shr Shr);

impl std::ops::Neg for Number<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Arithmetic::Neg)
    }
}

impl<'f, 'c> Number<'f, 'c> {
    /// The result, of type `scalar`, of what `emit` appends.
    pub(super) fn emit(
        self,
        scalar: Scalar,
        emit: impl FnOnce(&Emitter<'f, 'c>) -> Result<Element<'c>, CodegenError>,
    ) -> Self {
        self.formula.number(scalar, emit(self.formula.emitter))
    }

    fn with_bits(self, bits: u128) -> Self {
        self.emit(self.scalar, |emitter| emitter.literal(self.scalar, bits))
    }

    /// A constant of its type.
    pub(super) fn like(self, value: impl Operand<'f, 'c>) -> Self {
        value.beside(self)
    }

    pub(super) fn unary(self, op: Arithmetic) -> Self {
        self.emit(self.scalar, |emitter| emitter.arithmetic(op, self.scalar, &[self.value]))
    }

    pub(super) fn binary(self, op: Arithmetic, other: impl Operand<'f, 'c>) -> Self {
        self.emit(self.scalar, |emitter| emitter.arithmetic(op, self.scalar, &[self.value, self.like(other).value]))
    }

    pub(super) fn abs(self) -> Self {
        self.unary(Arithmetic::Abs)
    }

    /// `self * factor + addend`, rounded once.
    pub(super) fn fma(self, factor: impl Operand<'f, 'c>, addend: impl Operand<'f, 'c>) -> Self {
        let operands = [self, self.like(factor), self.like(addend)].map(|operand| operand.value);
        self.emit(self.scalar, |emitter| emitter.arithmetic(Arithmetic::Fma, self.scalar, &operands))
    }

    pub(super) fn intrinsic(self, name: &str, others: &[Self]) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|operand| operand.value).collect();
        self.emit(self.scalar, |emitter| emitter.compute(name, &[self.value.get_type()], &operands))
    }

    /// `exp2` in f32, where a result that would be subnormal may be zero. That takes one instruction.
    pub(crate) fn normal_exp2(self) -> Self {
        self.intrinsic(self.formula.emitter.normal_exp2, &[])
    }

    pub(crate) fn normal_recip(self) -> Self {
        self.intrinsic(self.formula.emitter.normal_recip, &[])
    }

    pub(super) fn with_sign_of(self, other: Self) -> Self {
        self.intrinsic("llvm.copysign", &[other])
    }

    fn compare(self, comparison: Comparison, other: Self) -> Self {
        self.emit(Scalar::Bool, |emitter| emitter.compare(comparison, self.scalar, self.value, other.value))
    }

    pub(super) fn lt(self, other: impl Operand<'f, 'c>) -> Self {
        self.compare(Comparison::Lt, self.like(other))
    }

    pub(super) fn gt(self, other: impl Operand<'f, 'c>) -> Self {
        self.like(other).lt(self)
    }

    pub(super) fn ge(self, other: impl Operand<'f, 'c>) -> Self {
        self.like(other).compare(Comparison::Le, self)
    }

    pub(super) fn eq(self, other: impl Operand<'f, 'c>) -> Self {
        self.compare(Comparison::Eq, self.like(other))
    }

    pub(super) fn ne(self, other: impl Operand<'f, 'c>) -> Self {
        self.compare(Comparison::Ne, self.like(other))
    }

    /// This number, but `other` where `condition` holds.
    pub(super) fn unless(self, condition: Self, other: impl Operand<'f, 'c>) -> Self {
        let (condition, other) = (condition.value.into_int_value(), self.like(other).value);
        self.emit(self.scalar, |emitter| Ok(emitter.builder.build_select(condition, other, self.value, "")?))
    }

    /// Unlike `min` and `max`, it keeps a NaN.
    pub(super) fn clamp(self, least: f64, greatest: f64) -> Self {
        self.unless(self.lt(least), least).unless(self.gt(greatest), greatest)
    }

    pub(super) fn to(self, scalar: Scalar) -> Self {
        self.emit(scalar, |emitter| emitter.convert(self.scalar, scalar, self.value))
    }

    pub(super) fn bitcast(self, scalar: Scalar) -> Self {
        self.emit(scalar, |emitter| emitter.bitcast(scalar, self.value))
    }

    /// The polynomial with these coefficients, lowest first.
    pub(super) fn polynomial(self, coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let terms = coefficients.rev().map(|coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum.fma(self, coefficient)).unwrap_or_else(|| self.like(0.0))
    }

    /// The first of two things for f32, and the second for f64.
    pub(super) fn by_precision<T>(self, single: T, double: T) -> T {
        if self.scalar.bits() == 32 { single } else { double }
    }

    pub(super) fn fraction_bits(self) -> u128 {
        self.by_precision(23, 52)
    }

    pub(super) fn bias(self) -> u128 {
        self.by_precision(127, 1023)
    }

    /// A float's bits, as a signed integer.
    pub(super) fn bits(self) -> Self {
        self.bitcast(self.by_precision(Scalar::I32, Scalar::I64))
    }

    /// `constant`, as the nearest number of this type and what that leaves out. `rest` is what the f64 itself leaves out.
    pub(super) fn split(self, constant: f64, rest: f64) -> [f64; 2] {
        let high = self.scalar.to_f64(self.scalar.bits_of(constant));
        [high, constant - high + rest]
    }

    /// The whole number nearest to `self * factor`, as a float and as an integer. It must be below 2^22.
    pub(super) fn nearest_multiple(self, factor: f64) -> [Self; 2] {
        // Adding this leaves the integer in the low bits.
        let rounder = 1.5 * (1u64 << self.fraction_bits()) as f64;
        let shifted = self.fma(factor, rounder);
        [shifted - rounder, shifted.bits() - self.scalar.bits_of(rounder)]
    }

    /// 2 to the power of an integer, in this type, where that is a normal number.
    pub(super) fn power_of_two(self, exponent: Self) -> Self {
        ((exponent + self.bias()) << self.fraction_bits()).bitcast(self.scalar)
    }

    /// `self * 2^exponent`. The power may be out of range where the result is not, so it is applied in halves.
    pub(super) fn scaled(self, exponent: Self) -> Self {
        let half = exponent >> 1;
        self * self.power_of_two(half) * self.power_of_two(exponent - half)
    }

    /// A positive number as `m * 2^e`, with `m` between the square roots of 1/2 and 2.
    pub(super) fn mantissa_and_exponent(self) -> [Self; 2] {
        let is_subnormal = self.bits().lt(1 << self.fraction_bits());
        let bits = self.unless(is_subnormal, self * 2f64.powi(64)).bits();
        let exponent = (bits - self.scalar.bits_of(std::f64::consts::FRAC_1_SQRT_2)) >> self.fraction_bits();
        [(bits - (exponent << self.fraction_bits())).bitcast(self.scalar), exponent.unless(is_subnormal, exponent - 64)]
    }

    /// Replaces `state` by its `next` for as long as `continues` holds of it. With `is_once`, it does so at most once.
    fn control<const N: usize>(
        state: [Self; N],
        continues: impl Fn([Self; N]) -> Self,
        next: impl FnOnce([Self; N]) -> [Self; N],
        is_once: bool,
    ) -> [Self; N] {
        let (formula, emitter) = (state[0].formula, state[0].formula.emitter);
        let emit = || {
            let (builder, before) = (&emitter.builder, emitter.current_block()?);
            let [body, after] = emitter.new_blocks(["rare", "after"])?;
            builder.build_conditional_branch(continues(state).value.into_int_value(), body, after)?;
            builder.position_at_end(body);
            let phis = state.iter().map(|own| emitter.merge(&[(own.value, before)])).collect::<Result<Vec<_>, _>>()?;
            let last = next(std::array::from_fn(|place| Self { value: phis[place].as_basic_value(), ..state[place] }));
            let again = (!is_once).then(|| continues(last).value.into_int_value());
            let tail = emitter.current_block()?;
            if let Some(again) = again {
                phis.iter().zip(last).for_each(|(phi, own)| phi.add_incoming(&[(&own.value, tail)]));
                builder.build_conditional_branch(again, body, after)?;
            } else {
                builder.build_unconditional_branch(after)?;
            }
            builder.position_at_end(after);
            let merged = |place: usize| emitter.merge(&[(state[place].value, before), (last[place].value, tail)]);
            Ok::<_, CodegenError>(std::array::from_fn(|place| {
                formula.number(state[place].scalar, merged(place).map(|phi| phi.as_basic_value()))
            }))
        };
        formula.checked(emit()).unwrap_or(state)
    }

    /// A loop, which tests before each turn.
    pub(super) fn repeat<const N: usize>(
        state: [Self; N],
        continues: impl Fn([Self; N]) -> Self,
        next: impl FnOnce([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        Self::control(state, continues, next, false)
    }

    /// `usual`, but where this boolean holds, what `rare` computes behind a branch.
    pub(super) fn branch<const N: usize>(self, usual: [Self; N], rare: impl FnOnce() -> [Self; N]) -> [Self; N] {
        Self::control(usual, |_| self, |_| rare(), true)
    }
}
