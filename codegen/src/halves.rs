//! Floats of 16 bits, two at a time, for targets that have such instructions and whose compilers do not find them.

use crate::body::Body;
use crate::emitter::Field;
use crate::values::Element;
use crate::{CodegenError, Emitter};
use inkwell::types::VectorType;
use inkwell::values::{BasicValue, IntValue, VectorValue};
use ordinate_ir::{Arithmetic, Op, OpKind, Scalar};

type Pair<'c> = Result<VectorValue<'c>, CodegenError>;

impl<'c> Emitter<'_, 'c> {
    fn as_halves(&self, bits: impl BasicValue<'c>, scalar: Scalar) -> Pair<'c> {
        let ty = if scalar == Scalar::Bf16 { self.context.bf16_type() } else { self.context.f16_type() };
        Ok(self.builder.build_bit_cast(bits, ty.vec_type(2), "")?.into_vector_value())
    }

    fn halves_of(&self, numbers: [f64; 2], scalar: Scalar) -> Pair<'c> {
        let [low, high] = numbers.map(|own| scalar.bits_of(own) as u32);
        self.as_halves(self.word(high << 16 | low), scalar)
    }

    /// A constant that ptxas cannot see. Its one instruction for a mask and an `or` has room for one constant, and it would sooner make
    /// that two than keep the other in a register.
    fn hidden(&self, bits: u32) -> Result<IntValue<'c>, CodegenError> {
        let here = self.current_block()?;
        let entry = here.get_parent().and_then(|own| own.get_first_basic_block()).unwrap_or(here);
        if let Some(&known) = self.hidden.borrow().get(&(entry, bits)) {
            return Ok(known);
        }
        entry.get_first_instruction().into_iter().for_each(|first| self.builder.position_before(&first));
        let value = self.wave_assembly(&format!("mov.u32 $0, %nsmid; shr.u32 $0, $0, 31; add.u32 $0, $0, {bits};"))?;
        self.builder.position_at_end(here);
        Ok(*self.hidden.borrow_mut().entry((entry, bits)).or_insert(value))
    }

    /// A word whose halves start with two fields. It takes one permutation of bytes, and shifts that neighbouring fields share.
    /// With a `mask` for each byte, which leaves its top bit clear, all else is zero.
    fn side_by_side(&self, fields: [Field<'c>; 2], mask: Option<u8>) -> Result<IntValue<'c>, CodegenError> {
        let (builder, word) = (&self.builder, self.context.i32_type());
        let [low, high] = fields.map(|Field { vector, offset, .. }| {
            let words = builder.build_bit_cast(vector, word.vec_type(bits_in(vector) / 32), "")?.into_vector_value();
            let own = builder.build_extract_element(words, self.word(offset / 32), "")?.into_int_value();
            let own = builder.build_right_shift(own, self.word(offset % 8), false, "")?;
            Ok::<_, CodegenError>(
                builder.build_and(own, self.word(u32::from_le_bytes([mask.unwrap_or(u8::MAX); 4])), "")?.into(),
            )
        });
        let [first, second] = fields.map(|own| own.offset % 32 / 8);
        // A digit of 8 repeats the first byte's top bit.
        let choice = self.word(0x8080 | (4 + second) << 8 | first);
        Ok(self.compute(self.permutation.unwrap_or_default(), &[], &[low?, high?, choice.into()])?.into_int_value())
    }

    /// Two fields of type `from` as floats, unless they are too long for this way.
    fn widened(&self, fields: [Field<'c>; 2], [from, to]: [Scalar; 2]) -> Option<Pair<'c>> {
        let (fraction, bias) = if to == Scalar::Bf16 { (7, 127) } else { (10, 15) };
        let fits = |own: &Field<'c>| {
            own.is_clean
                && own.bits <= fraction
                && own.offset % 8 + own.bits <= 8
                && bits_in(own.vector).is_multiple_of(32)
        };
        let (builder, both) = (&self.builder, |bits: u32| self.word(bits << 16 | bits));
        (fields.iter().all(fits) && (fields.iter().all(|own| own.is_float) || from == Scalar::F4E2M1)).then(|| {
            let is_spread = (from, to) == (Scalar::F4E2M1, Scalar::Bf16);
            let codes = self.side_by_side(fields, is_spread.then_some(15))?;
            if from == Scalar::F4E2M1 {
                // The multiplication corrects the bias, and makes a subnormal number normal.
                let moved = |by: u32, mask: u32| {
                    builder.build_and(builder.build_left_shift(codes, self.word(by), "")?, both(mask << by), "")
                };
                let bits = if is_spread {
                    // The two copies of each code do not meet, so one multiplication makes both.
                    builder.build_and(
                        builder.build_int_mul(codes, self.word(1 << 12 | 1 << 6), "")?,
                        both(8 << 12 | 7 << 6),
                        "",
                    )?
                } else {
                    builder.build_or(moved(fraction - 1, 7)?, moved(12, 8)?, "")?
                };
                return Ok(builder.build_float_mul(
                    self.as_halves(bits, to)?,
                    self.halves_of([2f64.powi(bias - 1); 2], to)?,
                    "",
                )?);
            }
            // In the low bits of this number, a smaller integer adds its value.
            let (offset, [low, high]) = (f64::from(1 << fraction), fields.map(|own| (1 << own.bits) - 1));
            let codes = builder.build_and(codes, self.word(high << 16 | low), "")?;
            let biased = builder.build_or(codes, self.hidden(to.bits_of(offset) as u32 * 0x10001)?, "")?;
            Ok(builder.build_float_sub(
                self.as_halves(biased, to)?,
                self.halves_of(fields.map(|own| offset - f64::from(own.plus)), to)?,
                "",
            )?)
        })
    }
}

fn bits_in(vector: VectorValue<'_>) -> u32 {
    let ty: VectorType<'_> = vector.get_type();
    ty.get_size() * ty.get_element_type().into_int_type().get_bit_width()
}

impl<'c> Body<'_, 'c> {
    /// The elements `first` and `first + 1` of `op`, if they can be computed together.
    pub(crate) fn pair(&self, op: &Op, first: usize) -> Result<Option<Vec<Element<'c>>>, CodegenError> {
        let (emitter, builder, kernel) = (self.emitter, &self.emitter.builder, self.lowered.kernel());
        let ty = kernel.type_of(op.results[0]);
        if emitter.permutation.is_none()
            || ![Scalar::F16, Scalar::Bf16].contains(&ty.scalar)
            || first % 2 == 1
            || first + 2 > ty.count
        {
            return Ok(None);
        }
        let two = |place: usize| {
            let all = &self.values[op.operands[place].index()];
            [first, first + 1].map(|own| all[own % kernel.type_of(op.operands[place]).count])
        };
        let operand = |place: usize| emitter.as_halves(emitter.pack(&two(place), ty.scalar)?, ty.scalar);
        let (Some(&source), 1..=2) = (op.operands.first(), op.operands.len()) else { return Ok(None) };
        let (from, all) = (kernel.type_of(source).scalar, Vec::from_iter((0..op.operands.len()).map(two)));
        let fields = [0, 1].map(|half| match op.kind {
            OpKind::Convert(_) => emitter
                .field(all[0][half], from)
                .map(|own| Field { is_float: own.is_float || from.is_integer(), ..own }),
            _ => emitter
                .field_of(&op.kind, from, &Vec::from_iter(all.iter().map(|own| own[half])))
                .filter(|own| own.is_float),
        });
        let widened = fields[0].zip(fields[1]).and_then(|fields| emitter.widened(fields.into(), [from, ty.scalar]));
        let pair = match op.kind {
            _ if let Some(pair) = widened => pair?,
            OpKind::Arithmetic(Arithmetic::Add) => builder.build_float_add(operand(0)?, operand(1)?, "")?,
            OpKind::Arithmetic(Arithmetic::Sub) => builder.build_float_sub(operand(0)?, operand(1)?, "")?,
            OpKind::Arithmetic(Arithmetic::Mul) => builder.build_float_mul(operand(0)?, operand(1)?, "")?,
            _ => return Ok(None),
        };
        let elements = emitter.unpack(pair.into(), ty.scalar, 2)?;
        for (half, &element) in elements.iter().enumerate() {
            emitter.follow_field(&op.kind, from, &Vec::from_iter(all.iter().map(|own| own[half])), element);
        }
        Ok(Some(elements))
    }
}
