//! Index expressions as machine integers.
//!
//! Each node gets the narrowest of 32, 64 and 128 bits that holds its whole range, read as signed
//! only if the range has negative values. So an index never wraps.

use crate::{CodegenError, Emitter};
use inkwell::IntPredicate;
use inkwell::types::IntType;
use inkwell::values::IntValue;
use ordinate_ir::{BinaryOp, Diagnostic, Expr, Exprs, Interval, Node, Position};
use ordinate_transforms::internal::LoweredKernel;
use std::collections::HashMap;

type Emitted<'c> = Result<IntValue<'c>, CodegenError>;

fn fits(range: Interval, bits: u32, signed: bool) -> bool {
    match (bits, signed) {
        (128, _) => signed || range.lo >= 0,
        (_, true) => range.lo >= -(1 << (bits - 1)) && range.hi < 1 << (bits - 1),
        (_, false) => range.lo >= 0 && range.hi < 1 << bits,
    }
}

pub(crate) fn constant(ty: IntType<'_>, bits: u128) -> IntValue<'_> {
    ty.const_int_arbitrary_precision(&[bits as u64, (bits >> 64) as u64])
}

/// The expressions that have been computed at the current place. A nested block works on a clone.
#[derive(Clone)]
pub(crate) struct Indices<'a, 'c> {
    emitter: &'a Emitter<'a, 'c>,
    lowered: &'a LoweredKernel<'a>,
    exprs: &'a Exprs,
    values: HashMap<Expr, IntValue<'c>>,
    /// The operation being emitted, for errors.
    pub position: Option<Position>,
}

impl<'a, 'c> Indices<'a, 'c> {
    pub fn new(emitter: &'a Emitter<'a, 'c>, lowered: &'a LoweredKernel<'a>) -> Self {
        Self { emitter, lowered, exprs: lowered.exprs(), values: HashMap::new(), position: None }
    }

    pub fn type_for(&self, range: Interval) -> IntType<'c> {
        let context = self.emitter.context;
        let holds = |ty: &IntType<'c>| fits(range, ty.get_bit_width(), range.lo < 0);
        [context.i32_type(), context.i64_type()].into_iter().find(holds).unwrap_or(context.i128_type())
    }

    fn cast(&self, value: IntValue<'c>, range: Interval, ty: IntType<'c>) -> Emitted<'c> {
        Ok(self.emitter.builder.build_int_cast_sign_flag(value, ty, range.lo < 0, "")?)
    }

    /// Says that `value`, in any width that holds it, is the value of `expr`.
    pub fn bind(&mut self, expr: Expr, value: IntValue<'c>) -> Result<(), CodegenError> {
        let range = self.exprs.range(expr);
        self.values.insert(expr, self.cast(value, range, self.type_for(range))?);
        Ok(())
    }

    /// `expr` in `ty`, wrapped if it does not fit.
    pub fn get(&mut self, expr: Expr, ty: IntType<'c>) -> Emitted<'c> {
        let mut pending = vec![expr];
        while let Some(&part) = pending.last() {
            if self.values.contains_key(&part) {
                pending.pop();
                continue;
            }
            let recipe = self.lowered.recipe(part);
            let operands = self.exprs.node(part).operands().filter(|_| recipe.is_none());
            if let Some(missing) = operands.chain(recipe).filter(|need| !self.values.contains_key(need)).min() {
                pending.push(missing);
                continue;
            }
            let value = match recipe {
                Some(recipe) => self.operand(recipe, self.type_for(self.exprs.range(part)))?,
                None => self.emit(part)?,
            };
            self.bind(part, value)?;
        }
        self.operand(expr, ty)
    }

    /// Whether `expr` is not zero.
    pub fn holds(&mut self, expr: Expr) -> Emitted<'c> {
        self.check_exact(self.exprs.range(expr))?;
        let value = self.get(expr, self.type_for(self.exprs.range(expr)))?;
        self.compare(IntPredicate::NE, value, value.get_type().const_zero())
    }

    /// Of an expression with no known bound only the low 128 bits are computed. That serves an address.
    fn check_exact(&self, range: Interval) -> Result<(), CodegenError> {
        let message = "an index can exceed 128 bits; declare tighter ranges for the run-time sizes";
        if range == Interval::UNBOUNDED { Err(Diagnostic::new(self.position, message).into()) } else { Ok(()) }
    }

    fn operand(&self, expr: Expr, ty: IntType<'c>) -> Emitted<'c> {
        self.cast(self.values[&expr], self.exprs.range(expr), ty)
    }

    fn compare(&self, predicate: IntPredicate, a: IntValue<'c>, b: IntValue<'c>) -> Emitted<'c> {
        Ok(self.emitter.builder.build_int_compare(predicate, a, b, "")?)
    }

    fn select(&self, condition: IntValue<'c>, a: IntValue<'c>, b: IntValue<'c>) -> Emitted<'c> {
        Ok(self.emitter.builder.build_select(condition, a, b, "")?.into_int_value())
    }

    fn emit(&mut self, expr: Expr) -> Emitted<'c> {
        let range = self.exprs.range(expr);
        let ty = self.type_for(range);
        match self.exprs.node(expr) {
            Node::Const(value) => Ok(constant(ty, value.cast_unsigned())),
            Node::Symbol(symbol) => {
                Err(Diagnostic::new(self.position, format!("`{}` has no value here", self.exprs.symbol_name(symbol)))
                    .into())
            }
            Node::Select(condition, a, b) => {
                let condition = self.holds(condition)?;
                self.select(condition, self.operand(a, ty)?, self.operand(b, ty)?)
            }
            Node::Binary(op, a, b) => self.binary(op, a, b, range),
        }
    }

    fn binary(&self, op: BinaryOp, left: Expr, right: Expr, range: Interval) -> Emitted<'c> {
        use BinaryOp::*;
        let builder = &self.emitter.builder;
        let (left_range, right_range) = (self.exprs.range(left), self.exprs.range(right));
        let all = range.hull(left_range).hull(right_range);
        let signed = all.lo < 0;
        // The low bits of these depend only on the low bits of their operands.
        let is_modular = matches!(op, Add | Sub | Mul | And | Or | Xor);
        if !is_modular {
            let needs_left = (op != Shl).then_some(left_range);
            needs_left.into_iter().chain([right_range]).try_for_each(|range| self.check_exact(range))?;
        }
        // A signed division must also have room for the negation of its least dividend.
        let negated =
            Interval::new(0, if signed && matches!(op, Div | Mod) { left_range.lo.saturating_neg().max(0) } else { 0 });
        let ty = self.type_for(if is_modular { range } else { all.hull(negated) });
        let (a, b) = (self.operand(left, ty)?, self.operand(right, ty)?);
        let no_wrap =
            (fits(all, ty.get_bit_width(), false), all != Interval::UNBOUNDED && fits(all, ty.get_bit_width(), true));
        let less = if signed { IntPredicate::SLT } else { IntPredicate::ULT };
        Ok(match (op, no_wrap) {
            (Add, (true, _)) => builder.build_int_nuw_add(a, b, "")?,
            (Add, (_, true)) => builder.build_int_nsw_add(a, b, "")?,
            (Add, _) => builder.build_int_add(a, b, "")?,
            (Sub, _) => builder.build_int_sub(a, b, "")?,
            (Mul, (true, _)) => builder.build_int_nuw_mul(a, b, "")?,
            (Mul, _) => builder.build_int_mul(a, b, "")?,
            (And, _) => builder.build_and(a, b, "")?,
            (Or, _) => builder.build_or(a, b, "")?,
            (Xor, _) => builder.build_xor(a, b, "")?,
            (Div | Mod, _) => self.divide(op, a, b, right_range, signed)?,
            (Shl | Shr, _) => self.shift(op, a, b, right_range, left_range.lo < 0)?,
            (Min, _) => self.select(self.compare(less, a, b)?, a, b)?,
            (Max, _) => self.select(self.compare(less, a, b)?, b, a)?,
            (Lt, _) => self.compare(less, a, b)?,
            (Le, _) => builder.build_not(self.compare(less, b, a)?, "")?,
            (Eq, _) => self.compare(IntPredicate::EQ, a, b)?,
            (Ne, _) => self.compare(IntPredicate::NE, a, b)?,
        })
    }

    /// Floor division or its remainder.
    fn divide(
        &self,
        op: BinaryOp,
        a: IntValue<'c>,
        mut b: IntValue<'c>,
        divisors: Interval,
        signed: bool,
    ) -> Emitted<'c> {
        let (builder, ty) = (&self.emitter.builder, a.get_type());
        let zero = ty.const_zero();
        if divisors.contains(0) {
            // LLVM may assume that no divisor is zero, even in the arm of a select that is not taken.
            let harmless = constant(ty, if divisors.hi > 0 { 1 } else { u128::MAX });
            b = self.select(self.compare(IntPredicate::EQ, b, zero)?, harmless, b)?;
        }
        if !signed {
            return Ok(if op == BinaryOp::Div {
                builder.build_int_unsigned_div(a, b, "")?
            } else {
                builder.build_int_unsigned_rem(a, b, "")?
            });
        }
        let remainder = builder.build_int_signed_rem(a, b, "")?;
        let signs_differ = self.compare(IntPredicate::SLT, builder.build_xor(remainder, b, "")?, zero)?;
        let rounded_up = builder.build_and(self.compare(IntPredicate::NE, remainder, zero)?, signs_differ, "")?;
        if op == BinaryOp::Div {
            Ok(builder.build_int_sub(
                builder.build_int_signed_div(a, b, "")?,
                builder.build_int_z_extend(rounded_up, ty, "")?,
                "",
            )?)
        } else {
            self.select(rounded_up, builder.build_int_add(remainder, b, "")?, remainder)
        }
    }

    fn shift(
        &self,
        op: BinaryOp,
        a: IntValue<'c>,
        amount: IntValue<'c>,
        amounts: Interval,
        signed: bool,
    ) -> Emitted<'c> {
        let (builder, ty) = (&self.emitter.builder, a.get_type());
        let last = ty.get_bit_width() - 1;
        let shift = |amount: IntValue<'c>| match op {
            BinaryOp::Shl => builder.build_left_shift(a, amount, ""),
            _ => builder.build_right_shift(a, amount, signed, ""),
        };
        if amounts.lo >= 0 && amounts.hi <= last.into() {
            return Ok(shift(amount)?);
        }
        // A shift by the width or more is poison in LLVM, and here leaves only the sign.
        let last = constant(ty, last.into());
        let beyond = if signed && op == BinaryOp::Shr { shift(last)? } else { ty.const_zero() };
        self.select(self.compare(IntPredicate::ULE, amount, last)?, shift(amount)?, beyond)
    }
}
