//! Small integers and 4-bit floats as fields of the vectors that they were loaded in.
//!
//! Quantised weights are taken apart with shifts and masks. LLVM would do that for each by itself. Knowing where their bits lie, we can
//! carry them round a loop as they came, and [widen](crate::halves) two at a time.

use crate::emitter::Field;
use crate::values::Element;
use crate::{CodegenError, Emitter};
use inkwell::values::VectorValue;
use ordinate_ir::{Arithmetic, OpKind, Scalar};

impl<'c> Emitter<'_, 'c> {
    pub(crate) fn field(&self, element: Element<'c>, scalar: Scalar) -> Option<Field<'c>> {
        let whole = |&(vector, place): &(VectorValue<'c>, u32)| {
            let bits = 8 * scalar.bytes() as u32;
            Field { vector, offset: place * bits, bits, is_clean: !scalar.is_signed(), plus: 0, is_float: false }
        };
        // A `bitcast` gives the same element another type.
        let suits = |own: &Field<'c>| match scalar {
            _ if scalar.is_float() && !scalar.is_narrow() => own.is_float,
            _ if scalar.is_signed() => own.bits < scalar.bits() && !own.is_float,
            _ => own.plus == 0 && !own.is_float,
        };
        self.fields
            .borrow()
            .get(&element)
            .copied()
            .filter(suits)
            .or_else(|| self.sources.borrow().get(&element).map(whole))
    }

    fn whole_constant(&self, element: Element<'c>, scalar: Scalar) -> Option<i32> {
        let number = match element {
            Element::FloatValue(own) => own.get_constant()?.0,
            Element::IntValue(own) => scalar.to_f64(own.get_zero_extended_constant()?.into()),
            _ => return None,
        };
        Some(number as i32).filter(|&own| f64::from(own) == number)
    }

    /// Notes where `result` lies, if `kind` has only cut it out of a field.
    pub(crate) fn follow_field(&self, kind: &OpKind, scalar: Scalar, operands: &[Element<'c>], result: Element<'c>) {
        let field = self.field_of(kind, scalar, operands);
        self.fields.borrow_mut().extend(field.map(|field| (result, field)));
    }

    pub(crate) fn field_of(&self, kind: &OpKind, scalar: Scalar, operands: &[Element<'c>]) -> Option<Field<'c>> {
        let is_real = |own: Scalar| own.is_float() && !own.is_narrow();
        let field = operands.first().and_then(|&own| self.field(own, scalar));
        let field = field.filter(|own| scalar.is_integer() || own.is_float)?;
        let constant = operands.get(1).and_then(|&own| self.whole_constant(own, scalar));
        let is_small = field.is_clean && field.bits < 8;
        Some(match (kind, constant) {
            (OpKind::Convert(to), _) if is_real(*to) && is_small => Field { is_float: true, ..field },
            (OpKind::Arithmetic(Arithmetic::Sub), Some(less @ 0..128))
                if is_small && field.plus == 0 && (scalar.is_signed() || field.is_float) =>
            {
                Field { plus: -less, ..field }
            }
            _ if field.is_float => return None,
            (OpKind::Convert(to), _)
                if to.is_integer() && is_small && (field.plus == 0 || to.is_signed() && scalar.is_signed()) =>
            {
                field
            }
            _ if field.plus != 0 => return None,
            (OpKind::Bitcast(to), _) if to.bits() == 4 && field.bits >= 4 => Field { bits: 4, is_clean: true, ..field },
            (OpKind::Convert(to), _) if to.is_integer() && to.bits() > field.bits => field,
            (OpKind::Arithmetic(Arithmetic::Shr), Some(by @ 0..)) if (by as u32) < field.bits => {
                Field { offset: field.offset + by as u32, bits: field.bits - by as u32, ..field }
            }
            (OpKind::Arithmetic(Arithmetic::And), Some(mask @ 1..128))
                if (mask + 1).count_ones() == 1 && mask.count_ones() <= field.bits =>
            {
                Field { bits: mask.count_ones(), is_clean: true, ..field }
            }
            _ => return None,
        })
    }

    /// The lower or the upper half of a byte.
    pub(crate) fn nibble(&self, byte: Element<'c>, shift: u32) -> Result<Element<'c>, CodegenError> {
        let shifted = self.builder.build_right_shift(
            byte.into_int_value(),
            self.context.i8_type().const_int(shift.into(), false),
            false,
            "",
        )?;
        let nibble = self.bitcast(Scalar::F4E2M1, shifted.into())?;
        let field = self.field(byte, Scalar::U8).map(|own| Field { offset: own.offset + shift, bits: 4, ..own });
        self.fields.borrow_mut().extend(field.map(|field| (nibble, field)));
        Ok(nibble)
    }

    /// The byte with these two halves.
    pub(crate) fn byte_of(&self, [low, high]: [Element<'c>; 2]) -> Result<Element<'c>, CodegenError> {
        if let [Some(a), Some(b)] = [low, high].map(|own| self.fields.borrow().get(&own).copied())
            && (a.vector, a.offset + 4, a.offset % 8) == (b.vector, b.offset, 0)
        {
            return self.unpack_one(a.vector, a.offset / 8);
        }
        let high =
            self.builder.build_left_shift(high.into_int_value(), self.context.i8_type().const_int(4, false), "")?;
        Ok(self.builder.build_or(low.into_int_value(), high, "")?.into())
    }
}
