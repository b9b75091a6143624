//! Atomic updates, which are relaxed and have the scope of the device.

use crate::values::Element;
use crate::{CodegenError, Emitter, Target};
use inkwell::AtomicOrdering::Monotonic;
use inkwell::values::{AsValueRef, IntValue, PointerValue};
use llvm_sys::LLVMAtomicRMWBinOp::*;
use llvm_sys::core;
use ordinate_ir::{AtomicOp, Scalar};

impl<'c> Emitter<'_, 'c> {
    /// Inkwell cannot name a scope.
    #[allow(unsafe_code)]
    pub(crate) fn narrow_scope(&self, target: &dyn Target, atomic: impl AsValueRef) {
        let name = target.device_scope();
        // SAFETY: the context is alive, the name is passed with its length, and every caller gives an atomic instruction.
        unsafe {
            let scope = core::LLVMGetSyncScopeID(self.context.raw(), name.as_ptr().cast(), name.len());
            core::LLVMSetAtomicSyncScopeID(atomic.as_value_ref(), scope);
        }
    }

    /// The bits that were there, and whether they were `expected`.
    fn compare_and_swap(
        &self,
        target: &dyn Target,
        place: PointerValue<'c>,
        [expected, new]: [Element<'c>; 2],
        scalar: Scalar,
    ) -> Result<(Element<'c>, IntValue<'c>), CodegenError> {
        let bits = |value: Element<'c>| self.builder.build_bit_cast(value, self.integer_type(scalar.bits()), "");
        let pair = self.builder.build_cmpxchg(place, bits(expected)?, bits(new)?, Monotonic, Monotonic)?;
        self.narrow_scope(target, pair);
        let [found, is_swapped] = [0, 1].map(|part| self.builder.build_extract_value(pair, part, ""));
        Ok((self.bitcast(scalar, found?)?, is_swapped?.into_int_value()))
    }

    /// Returns what the element held.
    #[allow(unsafe_code)]
    pub(crate) fn atomic(
        &self,
        target: &dyn Target,
        (op, scalar): (AtomicOp, Scalar),
        place: PointerValue<'c>,
        operands: &[Element<'c>],
    ) -> Result<Element<'c>, CodegenError> {
        let instruction = match (op, op.arithmetic()) {
            (AtomicOp::Add, _) if scalar.is_float() => LLVMAtomicRMWBinOpFAdd,
            // The instructions for the extremes of floats differ among chips in how they treat NaNs and zeros.
            (_, Some(arithmetic)) if scalar.is_float() => {
                let (before, [again, after]) = (self.current_block()?, self.new_blocks(["again", "updated"])?);
                self.builder.build_unconditional_branch(again)?;
                self.builder.position_at_end(again);
                let guess = self.merge(&[(self.literal(scalar, 0)?, before)])?;
                let new = self.arithmetic(arithmetic, scalar, &[guess.as_basic_value(), operands[0]])?;
                let (found, is_swapped) =
                    self.compare_and_swap(target, place, [guess.as_basic_value(), new], scalar)?;
                guess.add_incoming(&[(&found, self.current_block()?)]);
                self.builder.build_conditional_branch(is_swapped, after, again)?;
                self.builder.position_at_end(after);
                return Ok(found);
            }
            (AtomicOp::Add, _) => LLVMAtomicRMWBinOpAdd,
            (AtomicOp::Min, _) if scalar.is_signed() => LLVMAtomicRMWBinOpMin,
            (AtomicOp::Max, _) if scalar.is_signed() => LLVMAtomicRMWBinOpMax,
            (AtomicOp::Min, _) => LLVMAtomicRMWBinOpUMin,
            (AtomicOp::Max, _) => LLVMAtomicRMWBinOpUMax,
            (AtomicOp::Exchange, _) => LLVMAtomicRMWBinOpXchg,
            _ => return Ok(self.compare_and_swap(target, place, [operands[0], operands[1]], scalar)?.0),
        };
        // SAFETY: the builder is in a block, both values are of its context, and the operation suits the operand's type.
        // Inkwell's own method takes only integers.
        let found = unsafe {
            let (builder, operand) = (self.builder.as_mut_ptr(), operands[0].as_value_ref());
            Element::new(core::LLVMBuildAtomicRMW(
                builder,
                instruction,
                place.as_value_ref(),
                operand,
                Monotonic.into(),
                0,
            ))
        };
        self.narrow_scope(target, found);
        Ok(found)
    }
}
