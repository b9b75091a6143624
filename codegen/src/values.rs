//! Data values as LLVM values, one for each element.

use crate::index::constant;
use crate::{CodegenError, Emitter};
use inkwell::types::{BasicTypeEnum, IntType};
use inkwell::values::BasicValueEnum;
use inkwell::{FloatPredicate, IntPredicate};
use ordinate_ir::{Arithmetic, Comparison, Scalar};

pub(crate) type Element<'c> = BasicValueEnum<'c>;
type Emitted<'c> = Result<Element<'c>, CodegenError>;

impl<'c> Emitter<'_, 'c> {
    pub(crate) fn integer_type(&self, bits: u32) -> IntType<'c> {
        match bits {
            1 => self.context.bool_type(),
            8 => self.context.i8_type(),
            16 => self.context.i16_type(),
            32 => self.context.i32_type(),
            64 => self.context.i64_type(),
            _ => self.context.i128_type(),
        }
    }

    /// bf16 is held as its bits, which a target without the type then has no reason to touch.
    pub(crate) fn element_type(&self, scalar: Scalar) -> BasicTypeEnum<'c> {
        match scalar {
            Scalar::F16 => self.context.f16_type().into(),
            Scalar::F32 => self.context.f32_type().into(),
            Scalar::F64 => self.context.f64_type().into(),
            _ => self.integer_type(scalar.bits()).into(),
        }
    }

    pub(crate) fn literal(&self, scalar: Scalar, bits: u128) -> Emitted<'c> {
        Ok(self.builder.build_bit_cast(
            constant(self.integer_type(scalar.bits()), bits),
            self.element_type(scalar),
            "",
        )?)
    }

    /// `None` for an operation that this back end does not know.
    pub(crate) fn arithmetic(
        &self,
        op: Arithmetic,
        scalar: Scalar,
        operands: &[Element<'c>],
    ) -> Result<Option<Element<'c>>, CodegenError> {
        let builder = &self.builder;
        let intrinsic = |name: &str| self.compute(name, &[self.element_type(scalar)], operands);
        if scalar.is_float() {
            let (a, b) = (operands[0].into_float_value(), operands[1].into_float_value());
            return Ok(Some(match op {
                Arithmetic::Add => builder.build_float_add(a, b, "")?.into(),
                Arithmetic::Sub => builder.build_float_sub(a, b, "")?.into(),
                Arithmetic::Mul => builder.build_float_mul(a, b, "")?.into(),
                Arithmetic::Fma => intrinsic("llvm.fma")?,
                Arithmetic::Min => intrinsic("llvm.minimumnum")?,
                Arithmetic::Max => intrinsic("llvm.maximumnum")?,
                _ => return Ok(None),
            }));
        }
        let (a, b) = (operands[0].into_int_value(), operands[1].into_int_value());
        Ok(Some(match op {
            Arithmetic::Add => builder.build_int_add(a, b, "")?.into(),
            Arithmetic::Sub => builder.build_int_sub(a, b, "")?.into(),
            Arithmetic::Mul => builder.build_int_mul(a, b, "")?.into(),
            Arithmetic::Fma => {
                builder.build_int_add(builder.build_int_mul(a, b, "")?, operands[2].into_int_value(), "")?.into()
            }
            Arithmetic::Min => intrinsic(if scalar.is_signed() { "llvm.smin" } else { "llvm.umin" })?,
            Arithmetic::Max => intrinsic(if scalar.is_signed() { "llvm.smax" } else { "llvm.umax" })?,
            Arithmetic::And => builder.build_and(a, b, "")?.into(),
            Arithmetic::Or => builder.build_or(a, b, "")?.into(),
            Arithmetic::Xor => builder.build_xor(a, b, "")?.into(),
            _ => return Ok(None),
        }))
    }

    pub(crate) fn compare(
        &self,
        comparison: Comparison,
        scalar: Scalar,
        a: Element<'c>,
        b: Element<'c>,
    ) -> Emitted<'c> {
        if scalar == Scalar::Bf16 {
            return self.compare(
                comparison,
                Scalar::F32,
                self.convert(scalar, Scalar::F32, a)?,
                self.convert(scalar, Scalar::F32, b)?,
            );
        }
        let (float, signed, unsigned) = match comparison {
            Comparison::Lt => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            Comparison::Le => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
            Comparison::Eq => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            Comparison::Ne => (FloatPredicate::UNE, IntPredicate::NE, IntPredicate::NE),
        };
        Ok(if scalar.is_float() {
            self.builder.build_float_compare(float, a.into_float_value(), b.into_float_value(), "")?.into()
        } else {
            let predicate = if scalar.is_signed() { signed } else { unsigned };
            self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")?.into()
        })
    }

    pub(crate) fn convert(&self, from: Scalar, to: Scalar, value: Element<'c>) -> Emitted<'c> {
        use Scalar::{Bf16, F16, F32};
        let (builder, ty) = (&self.builder, self.element_type(to));
        Ok(match (from, to) {
            _ if from == to => value,
            (Bf16, F32) => {
                let wide = builder.build_int_z_extend(value.into_int_value(), self.context.i32_type(), "")?;
                builder.build_bit_cast(builder.build_left_shift(wide, constant(wide.get_type(), 16), "")?, ty, "")?
            }
            (F32, Bf16) => builder.build_bit_cast(
                builder.build_float_trunc(value.into_float_value(), self.context.bf16_type(), "")?,
                ty,
                "",
            )?,
            (F16 | Bf16, _) | (_, F16 | Bf16) if from != F32 && to != F32 => {
                self.convert(F32, to, self.convert(from, F32, value)?)?
            }
            _ if from.is_float() && to.is_float() => {
                builder.build_float_cast(value.into_float_value(), ty.into_float_type(), "")?.into()
            }
            _ if from.is_float() => self.saturate(from, to, value)?,
            _ if !to.is_float() => builder
                .build_int_cast_sign_flag(value.into_int_value(), ty.into_int_type(), from.is_signed(), "")?
                .into(),
            _ if from.is_signed() => {
                builder.build_signed_int_to_float(value.into_int_value(), ty.into_float_type(), "")?.into()
            }
            _ => builder.build_unsigned_int_to_float(value.into_int_value(), ty.into_float_type(), "")?.into(),
        })
    }

    /// A float as an integer. LLVM's saturating intrinsics need a library call at 128 bits, which
    /// no GPU has, so the bounds are tested here.
    fn saturate(&self, from: Scalar, to: Scalar, value: Element<'c>) -> Emitted<'c> {
        let (builder, ty, float) = (&self.builder, self.integer_type(to.bits()), value.into_float_value());
        let mut result: Element<'c> = if to.is_signed() {
            builder.build_float_to_signed_int(float, ty, "")?
        } else {
            builder.build_float_to_unsigned_int(float, ty, "")?
        }
        .into();
        let past_greatest = 2f64.powi((to.bits() - u32::from(to.is_signed())).cast_signed());
        let least = if to.is_signed() { -past_greatest } else { 0.0 };
        for (predicate, bound, outcome) in [
            (FloatPredicate::OLE, least, least),
            (FloatPredicate::OGE, past_greatest, f64::INFINITY),
            (FloatPredicate::UNO, 0.0, 0.0),
        ] {
            let bound = self.literal(from, from.bits_of(bound))?.into_float_value();
            result = builder.build_select(
                builder.build_float_compare(predicate, float, bound, "")?,
                self.literal(to, to.bits_of(outcome))?,
                result,
                "",
            )?;
        }
        Ok(result)
    }
}
