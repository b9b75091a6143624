//! Conversions between element types.

use crate::index::constant;
use crate::values::Element;
use crate::{CodegenError, Emitter};
use inkwell::values::{FloatValue, IntValue};
use inkwell::{FloatPredicate, IntPredicate};
use ordinate_ir::Scalar;

type Emitted<'c> = Result<Element<'c>, CodegenError>;

const TWO_TO_THE_64: f64 = (1u128 << 64) as f64;

impl<'c> Emitter<'_, 'c> {
    pub(crate) fn convert(&self, from: Scalar, to: Scalar, value: Element<'c>) -> Emitted<'c> {
        use Scalar::{Bf16, F16, F32};
        let (builder, ty) = (&self.builder, self.element_type(to));
        Ok(match (from, to) {
            _ if from == to => value,
            _ if from.is_complex() => {
                let [re, im] = [0, 1].map(|part| self.convert(from.part(), to.part(), self.part(value, part)?));
                self.complex(re?, im?)?
            }
            (F32, other) | (other, F32) if let Some(format) = other.narrow() => {
                self.convert_narrow(format, to == F32, value)?
            }
            _ if from.is_narrow() && to == Bf16 => self.exact_bf16(self.convert(from, F32, value)?)?,
            _ if from.is_narrow() || to.is_narrow() => self.convert(F32, to, self.convert(from, F32, value)?)?,
            (Bf16, F32) => {
                let wide = builder.build_int_z_extend(value.into_int_value(), self.context.i32_type(), "")?;
                builder.build_bit_cast(builder.build_left_shift(wide, constant(wide.get_type(), 16), "")?, ty, "")?
            }
            (F32, Bf16) => builder.build_bit_cast(
                builder.build_float_trunc(value.into_float_value(), self.context.bf16_type(), "")?,
                ty,
                "",
            )?,
            // Conversions run at a fraction of the rate of other arithmetic. A byte in the low bits of 1024.0 adds its value.
            (Scalar::I8 | Scalar::U8, F16) => {
                let zero = F16.bits_of(1024.0) | if from.is_signed() { 0x80 } else { 0 };
                let wide = builder.build_int_z_extend(value.into_int_value(), self.context.i16_type(), "")?;
                let biased =
                    builder.build_bit_cast(builder.build_xor(wide, constant(wide.get_type(), zero), "")?, ty, "")?;
                builder
                    .build_float_sub(biased.into_float_value(), self.literal(F16, zero)?.into_float_value(), "")?
                    .into()
            }
            (Scalar::I8 | Scalar::U8, Bf16) => {
                let zero = F32.bits_of(f64::from(1 << 23)) | if from.is_signed() { 0x80 } else { 0 };
                let wide = builder.build_int_z_extend(value.into_int_value(), self.context.i32_type(), "")?;
                let biased = self.bitcast(F32, builder.build_xor(wide, constant(wide.get_type(), zero), "")?.into())?;
                self.exact_bf16(self.arithmetic(
                    ordinate_ir::Arithmetic::Sub,
                    F32,
                    &[biased, self.literal(F32, zero)?],
                )?)?
            }
            (F16 | Bf16, _) | (_, F16 | Bf16) if from != F32 && to != F32 => {
                self.convert(F32, to, self.convert(from, F32, value)?)?
            }
            _ if from.is_float() && to.is_float() => {
                builder.build_float_cast(value.into_float_value(), ty.into_float_type(), "")?.into()
            }
            _ if from.is_float() => self.saturate(from, to, value.into_float_value())?,
            _ if !to.is_float() => builder
                .build_int_cast_sign_flag(value.into_int_value(), ty.into_int_type(), from.is_signed(), "")?
                .into(),
            _ if from.bits() == 128 => self.wide_to_float(from, to, value.into_int_value())?,
            _ if from.is_signed() => {
                builder.build_signed_int_to_float(value.into_int_value(), ty.into_float_type(), "")?.into()
            }
            _ => builder.build_unsigned_int_to_float(value.into_int_value(), ty.into_float_type(), "")?.into(),
        })
    }

    /// An `f32` that a bf16 holds exactly is its upper half, with no rounding.
    fn exact_bf16(&self, value: Element<'c>) -> Emitted<'c> {
        let bits = self.bitcast(Scalar::U32, value)?.into_int_value();
        self.convert(Scalar::U32, Scalar::U16, self.builder.build_right_shift(bits, self.word(16), false, "")?.into())
    }

    /// A float as an integer, with the bounds tested here so that 128 bits work like the rest.
    fn saturate(&self, from: Scalar, to: Scalar, float: FloatValue<'c>) -> Emitted<'c> {
        let (builder, ty) = (&self.builder, self.integer_type(to.bits()));
        let mut result: Element<'c> = match (to.bits(), to.is_signed()) {
            (128, _) => self.float_to_wide(float)?,
            (_, true) => builder.build_float_to_signed_int(float, ty, "")?.into(),
            (_, false) => builder.build_float_to_unsigned_int(float, ty, "")?.into(),
        };
        let past_greatest = 2.0 * (1u128 << (to.bits() - 1 - u32::from(to.is_signed()))) as f64;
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

    /// Truncates to 128 bits, one word at a time. LLVM would call a library that no GPU has, and
    /// abort the process for want of it.
    fn float_to_wide(&self, float: FloatValue<'c>) -> Emitted<'c> {
        let (builder, double, word, wide) =
            (&self.builder, self.context.f64_type(), self.context.i64_type(), self.context.i128_type());
        let float = builder.build_float_cast(float, double, "")?;
        let size = self.compute("llvm.fabs", &[double.into()], &[float.into()])?.into_float_value();
        let words = builder.build_float_mul(size, double.const_float(1.0 / TWO_TO_THE_64), "")?;
        let high = self.compute("llvm.trunc", &[double.into()], &[words.into()])?.into_float_value();
        let low =
            builder.build_float_sub(size, builder.build_float_mul(high, double.const_float(TWO_TO_THE_64), "")?, "")?;
        let widen = |part: FloatValue<'c>| {
            builder.build_int_z_extend(builder.build_float_to_unsigned_int(part, word, "")?, wide, "")
        };
        let size =
            builder.build_or(builder.build_left_shift(widen(high)?, constant(wide, 64), "")?, widen(low)?, "")?;
        let is_negative = builder.build_float_compare(FloatPredicate::OLT, float, double.const_zero(), "")?;
        Ok(builder.build_select(is_negative, builder.build_int_neg(size, "")?, size, "")?)
    }

    /// Converts the top 64 bits and scales. The lowest of them records whether any below is set,
    /// which is all that rounding needs of those.
    fn wide_to_float(&self, from: Scalar, to: Scalar, value: IntValue<'c>) -> Emitted<'c> {
        let (builder, word, wide) = (&self.builder, self.context.i64_type(), value.get_type());
        let is_negative = match from.is_signed() {
            true => builder.build_int_compare(IntPredicate::SLT, value, wide.const_zero(), "")?,
            false => self.context.bool_type().const_zero(),
        };
        let size = builder.build_select(is_negative, builder.build_int_neg(value, "")?, value, "")?.into_int_value();
        let high =
            builder.build_int_truncate(builder.build_right_shift(size, constant(wide, 64), false, "")?, word, "")?;
        let zeros =
            self.compute("llvm.ctlz", &[word.into()], &[high.into(), self.context.bool_type().const_zero().into()])?;
        let dropped = builder.build_int_z_extend(
            builder.build_int_sub(constant(word, 64), zeros.into_int_value(), "")?,
            wide,
            "",
        )?;
        let top = builder.build_right_shift(size, dropped, false, "")?;
        let is_inexact =
            builder.build_int_compare(IntPredicate::NE, builder.build_left_shift(top, dropped, "")?, size, "")?;
        let top = builder.build_or(
            builder.build_int_truncate(top, word, "")?,
            builder.build_int_z_extend(is_inexact, word, "")?,
            "",
        )?;

        let (bits, ty) = (self.integer_type(to.bits()), self.element_type(to).into_float_type());
        let exponent = builder.build_int_mul(
            builder.build_int_truncate(dropped, bits, "")?,
            constant(bits, to.bits_of(2.0) - to.bits_of(1.0)),
            "",
        )?;
        let scale =
            builder.build_bit_cast(builder.build_int_add(exponent, constant(bits, to.bits_of(1.0)), "")?, ty, "")?;
        let size =
            builder.build_float_mul(builder.build_unsigned_int_to_float(top, ty, "")?, scale.into_float_value(), "")?;
        Ok(builder.build_select(is_negative, builder.build_float_neg(size, "")?, size, "")?)
    }
}
