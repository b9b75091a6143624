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
            2..=8 => self.context.i8_type(),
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
            _ if scalar.is_complex() => self.element_type(scalar.part()).into_float_type().vec_type(2).into(),
            _ => self.integer_type(scalar.bits()).into(),
        }
    }

    pub(crate) fn part(&self, complex: Element<'c>, part: u32) -> Emitted<'c> {
        Ok(self.builder.build_extract_element(complex.into_vector_value(), self.word(part), "")?)
    }

    pub(crate) fn complex(&self, re: Element<'c>, im: Element<'c>) -> Emitted<'c> {
        let half = self.builder.build_insert_element(
            re.into_float_value().get_type().vec_type(2).get_poison(),
            re,
            self.word(0),
            "",
        )?;
        Ok(self.builder.build_insert_element(half, im, self.word(1), "")?.into())
    }

    fn complex_arithmetic(&self, op: Arithmetic, part: Scalar, operands: &[Element<'c>]) -> Emitted<'c> {
        let [re, im] = [0, 1]
            .map(|which| operands.iter().map(|&operand| self.part(operand, which)).collect::<Result<Vec<_>, _>>());
        let (re, im) = (re?, im?);
        let real = |op: Arithmetic, operands: &[Element<'c>]| self.arithmetic(op, part, operands);
        let (re, im) = if op == Arithmetic::Mul {
            let lost = real(Arithmetic::Mul, &[real(Arithmetic::Neg, &im[..1])?, im[1]])?;
            let crossed = real(Arithmetic::Mul, &[im[0], re[1]])?;
            (real(Arithmetic::Fma, &[re[0], re[1], lost])?, real(Arithmetic::Fma, &[re[0], im[1], crossed])?)
        } else {
            (real(op, &re)?, real(op, &im)?)
        };
        self.complex(re, im)
    }

    pub(crate) fn bitcast(&self, to: Scalar, value: Element<'c>) -> Emitted<'c> {
        if to.bits() < 8 {
            return self.arithmetic(
                Arithmetic::And,
                Scalar::U8,
                &[value, self.literal(Scalar::U8, to.truncate(u128::MAX))?],
            );
        }
        Ok(self.builder.build_bit_cast(value, self.element_type(to), "")?)
    }

    pub(crate) fn literal(&self, scalar: Scalar, bits: u128) -> Emitted<'c> {
        Ok(self.builder.build_bit_cast(
            constant(self.integer_type(scalar.bits()), bits),
            self.element_type(scalar),
            "",
        )?)
    }

    pub(crate) fn arithmetic(&self, op: Arithmetic, scalar: Scalar, operands: &[Element<'c>]) -> Emitted<'c> {
        use Arithmetic::*;
        if scalar.is_complex() {
            return self.complex_arithmetic(op, scalar.part(), operands);
        } else if scalar == Scalar::Bf16 {
            let wide =
                operands.iter().map(|&own| self.convert(scalar, Scalar::F32, own)).collect::<Result<Vec<_>, _>>()?;
            return self.convert(Scalar::F32, scalar, self.arithmetic(op, Scalar::F32, &wide)?);
        }
        let (builder, is_float) = (&self.builder, scalar.is_float());
        let intrinsic = |name: &str| self.compute(name, &[self.element_type(scalar)], operands);
        let by_sign = |signed: &str, unsigned: &str| intrinsic(if scalar.is_signed() { signed } else { unsigned });
        let (float, int) =
            (|place: usize| operands[place].into_float_value(), |place: usize| operands[place].into_int_value());
        Ok(match (op, is_float) {
            (Neg, true) => builder.build_float_neg(float(0), "")?.into(),
            (Add, true) => builder.build_float_add(float(0), float(1), "")?.into(),
            (Sub, true) => builder.build_float_sub(float(0), float(1), "")?.into(),
            (Mul, true) => builder.build_float_mul(float(0), float(1), "")?.into(),
            (Div, true) => builder.build_float_div(float(0), float(1), "")?.into(),
            (Fma, true) => intrinsic("llvm.fma")?,
            (Min, true) => intrinsic("llvm.minimumnum")?,
            (Max, true) => intrinsic("llvm.maximumnum")?,
            (Minimum, true) => intrinsic("llvm.minimum")?,
            (Maximum, true) => intrinsic("llvm.maximum")?,
            (Abs, true) => intrinsic("llvm.fabs")?,
            (Floor, true) => intrinsic("llvm.floor")?,
            (Ceil, true) => intrinsic("llvm.ceil")?,
            (Round, true) => intrinsic("llvm.roundeven")?,
            (Rem, true) => self.formula(scalar, operands, |a, b| a.float_remainder(b))?,
            (Pow, true) => self.formula(scalar, operands, |a, b| a.pow(b))?,

            (Neg, false) => builder.build_int_neg(int(0), "")?.into(),
            (Add, false) => builder.build_int_add(int(0), int(1), "")?.into(),
            (Sub, false) => builder.build_int_sub(int(0), int(1), "")?.into(),
            (Mul, false) => builder.build_int_mul(int(0), int(1), "")?.into(),
            (Fma, false) => builder.build_int_add(builder.build_int_mul(int(0), int(1), "")?, int(2), "")?.into(),
            (Div | Rem, false) => self.formula(scalar, operands, |a, b| a.divide(b, op == Rem))?,
            (Pow, false) => self.formula(scalar, operands, |a, b| a.integer_pow(b))?,
            (Min | Minimum, false) => by_sign("llvm.smin", "llvm.umin")?,
            (Max | Maximum, false) => by_sign("llvm.smax", "llvm.umax")?,
            (Abs, false) if scalar.is_signed() => {
                self.arithmetic(Max, scalar, &[operands[0], self.arithmetic(Neg, scalar, operands)?])?
            }
            (Abs | Floor | Ceil | Round, false) | (Conj, _) => operands[0],

            (And, _) => builder.build_and(int(0), int(1), "")?.into(),
            (Or, _) => builder.build_or(int(0), int(1), "")?.into(),
            (Xor, _) => builder.build_xor(int(0), int(1), "")?.into(),
            (Shl | Shr, _) => self.formula(scalar, operands, |a, b| a.shift(b, op == Shl))?,
            (Sqrt, _) => intrinsic("llvm.sqrt")?,
            (Rsqrt, _) => self.formula(scalar, operands, |x, _| x.rsqrt())?,
            (Exp, _) => self.formula(scalar, operands, |x, _| x.exp())?,
            (Exp2, _) => self.formula(scalar, operands, |x, _| x.exp2())?,
            (NormalExp2, _) => self.formula(scalar, operands, |x, _| x.normal_exp2())?,
            (NormalRecip, _) => self.formula(scalar, operands, |x, _| x.normal_recip())?,
            (Log, _) => self.formula(scalar, operands, |x, _| x.log())?,
            (Log2, _) => self.formula(scalar, operands, |x, _| x.log2())?,
            (Sin, _) => self.formula(scalar, operands, |x, _| x.sin())?,
            (Cos, _) => self.formula(scalar, operands, |x, _| x.cos())?,
            (Tanh, _) => self.formula(scalar, operands, |x, _| x.tanh())?,
            (Erf, _) => self.formula(scalar, operands, |x, _| x.erf())?,
            (Gelu, _) => self.formula(scalar, operands, |x, _| x.gelu())?,
            // The enum is open to other crates. A test compiles every row of its table.
            _ => return Err(CodegenError::Llvm(format!("`{op}` has no lowering"))),
        })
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
}
