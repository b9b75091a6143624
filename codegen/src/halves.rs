//! Floats of 16 bits, two at a time, for targets that have such instructions and whose compilers do not find them.

use crate::CodegenError;
use crate::body::Body;
use crate::values::Element;
use inkwell::types::VectorType;
use inkwell::values::VectorValue;
use ordinate_ir::{Arithmetic, Op, OpKind, Scalar, Value};

impl<'c> Body<'_, 'c> {
    fn two_of(&self, value: Value, first: usize) -> [Element<'c>; 2] {
        [first, first + 1].map(|place| self.values[value.index()][place % self.lowered.kernel().type_of(value).count])
    }

    fn as_floats(&self, bits: VectorValue<'c>, scalar: Scalar) -> Result<VectorValue<'c>, CodegenError> {
        let ty =
            if scalar == Scalar::Bf16 { self.emitter.context.bf16_type() } else { self.emitter.context.f16_type() };
        Ok(self.emitter.builder.build_bit_cast(bits, ty.vec_type(2), "")?.into_vector_value())
    }

    /// The operand and the mask of the `and` that defines `value`, if that leaves less than `bound`.
    fn masked_below(&self, value: Value, bound: u64) -> Option<(Value, u64)> {
        let op = self.lowered.kernel().body.all_ops().find(|op| op.results.contains(&value))?;
        let mask = |side: usize| {
            let [only] = self.values[op.operands[side].index()][..] else { return None };
            only.into_int_value()
                .get_zero_extended_constant()
                .filter(|&mask| mask < bound)
                .map(|mask| (op.operands[1 - side], mask))
        };
        matches!(op.kind, OpKind::Arithmetic(Arithmetic::And)).then(|| (0..2).find_map(mask))?
    }

    /// The elements of `op` from `first` up to `end`, if it can be computed in pairs.
    pub(crate) fn in_pairs(&self, op: &Op, [first, end]: [usize; 2]) -> Result<Option<Vec<Element<'c>>>, CodegenError> {
        let (emitter, builder, ty) =
            (self.emitter, &self.emitter.builder, self.lowered.kernel().type_of(op.results[0]));
        if !self.target.pairs_halves()
            || ![Scalar::F16, Scalar::Bf16].contains(&ty.scalar)
            || !ty.count.is_multiple_of(2)
        {
            return Ok(None);
        }
        // In the low bits of this number, a smaller integer adds its value.
        let offset = if ty.scalar == Scalar::Bf16 { 128 } else { 1024 };
        let code = match op.kind {
            OpKind::Arithmetic(Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul) => None,
            OpKind::Convert(_) if let Some(code) = self.masked_below(op.operands[0], offset) => Some(code),
            _ => return Ok(None),
        };
        let both = |bits: u64| VectorType::const_vector(&[emitter.context.i16_type().const_int(bits, false); 2]);
        let mut elements = Vec::new();
        for first in (first..end).step_by(2) {
            let operand = |place: usize| {
                self.as_floats(emitter.pack(&self.two_of(op.operands[place], first), ty.scalar)?, ty.scalar)
            };
            let pair = match (code, &op.kind) {
                (Some((source, mask)), _) => {
                    let from = self.lowered.kernel().type_of(source).scalar;
                    let [low, high] = self.two_of(source, first).map(|own| emitter.convert(from, Scalar::U16, own));
                    let codes = builder.build_and(emitter.pack(&[low?, high?], Scalar::U16)?, both(mask), "")?;
                    let offset = both(ty.scalar.bits_of(offset as f64) as u64);
                    let [biased, offset] =
                        [builder.build_or(codes, offset, "")?, offset].map(|own| self.as_floats(own, ty.scalar));
                    builder.build_float_sub(biased?, offset?, "")?
                }
                (_, OpKind::Arithmetic(Arithmetic::Add)) => builder.build_float_add(operand(0)?, operand(1)?, "")?,
                (_, OpKind::Arithmetic(Arithmetic::Sub)) => builder.build_float_sub(operand(0)?, operand(1)?, "")?,
                _ => builder.build_float_mul(operand(0)?, operand(1)?, "")?,
            };
            elements.extend(emitter.unpack(pair.into(), ty.scalar, 2)?);
        }
        Ok(Some(elements))
    }
}
