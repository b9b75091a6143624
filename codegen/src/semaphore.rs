//! Signalling and waiting, at the scope of the whole system.

use crate::{CodegenError, Emitter, Target};
use inkwell::values::{BasicValue, IntValue, PointerValue};
use inkwell::{AtomicOrdering, IntPredicate};

impl<'c> Emitter<'_, 'c> {
    pub(crate) fn signal(
        &self,
        target: &dyn Target,
        semaphore: PointerValue<'c>,
        amount: IntValue<'c>,
    ) -> Result<(), CodegenError> {
        self.builder.build_fence(AtomicOrdering::Release, false, "")?;
        target.add_atomically(self, semaphore, amount)
    }

    /// With one waiter, what it has seen cannot be gone before it takes it.
    pub(crate) fn wait(
        &self,
        target: &dyn Target,
        semaphore: PointerValue<'c>,
        amount: IntValue<'c>,
    ) -> Result<(), CodegenError> {
        let (builder, [spin, after]) = (&self.builder, self.new_blocks(["spin", "signalled"])?);
        builder.build_unconditional_branch(spin)?;
        builder.position_at_end(spin);
        let seen = builder.build_load(amount.get_type(), semaphore, "")?;
        let made_atomic =
            seen.as_instruction_value().and_then(|load| load.set_atomic_ordering(AtomicOrdering::Monotonic).ok());
        made_atomic.ok_or_else(|| CodegenError::Llvm("a load cannot be atomic".to_owned()))?;
        builder.build_conditional_branch(
            builder.build_int_compare(IntPredicate::ULT, seen.into_int_value(), amount, "")?,
            spin,
            after,
        )?;
        builder.position_at_end(after);
        target.add_atomically(self, semaphore, builder.build_int_neg(amount, "")?)?;
        Ok(builder.build_fence(AtomicOrdering::Acquire, false, "").map(drop)?)
    }
}
