//! Signalling and waiting, at the scope of the whole system.

use crate::{CodegenError, Emitter};
use inkwell::values::{BasicValue, IntValue, PointerValue};
use inkwell::{AtomicOrdering, AtomicRMWBinOp, IntPredicate};

impl<'c> Emitter<'_, 'c> {
    fn add_atomically(&self, semaphore: PointerValue<'c>, amount: IntValue<'c>) -> Result<(), CodegenError> {
        Ok(self.builder.build_atomicrmw(AtomicRMWBinOp::Add, semaphore, amount, AtomicOrdering::Monotonic).map(drop)?)
    }

    pub(crate) fn signal(&self, semaphore: PointerValue<'c>, amount: IntValue<'c>) -> Result<(), CodegenError> {
        self.builder.build_fence(AtomicOrdering::Release, false, "")?;
        self.add_atomically(semaphore, amount)
    }

    /// With one waiter, what it has seen cannot be gone before it takes it.
    pub(crate) fn wait(&self, semaphore: PointerValue<'c>, amount: IntValue<'c>) -> Result<(), CodegenError> {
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
        self.add_atomically(semaphore, builder.build_int_neg(amount, "")?)?;
        Ok(builder.build_fence(AtomicOrdering::Acquire, false, "").map(drop)?)
    }
}
