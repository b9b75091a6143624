//! Signalling and waiting: at the scope of the whole system, or of the device for a semaphore that nothing else can reach.

use crate::{CodegenError, Emitter, Target};
use inkwell::values::{BasicValue, IntValue, PointerValue};
use inkwell::{AtomicOrdering, IntPredicate};
use ordinate_ir::{AccessMode, Block, Op, OpKind};
use rustc_hash::FxHashSet;

fn is_signal(op: &Op) -> bool {
    op.kind.view().is_some_and(|view| view.mode == AccessMode::Signal)
}

pub(crate) fn has_signal(block: &Block) -> bool {
    block.all_ops().any(is_signal)
}

/// The barriers that can be the last before a signal. It releases the accesses of all the waves, but can wait only for
/// those of its own, so the others finish theirs at the barrier.
pub(crate) struct ReleasingBarriers {
    wave_size: u32,
    barriers: FxHashSet<*const Op>,
}

impl ReleasingBarriers {
    /// A function's caller may signal after it.
    pub fn new(body: &Block, wave_size: u32, is_function: bool) -> Self {
        let mut found = Self { wave_size, barriers: FxHashSet::default() };
        found.search(body, is_function);
        found
    }

    pub fn contains(&self, barrier: &Op) -> bool {
        self.barriers.contains(&std::ptr::from_ref(barrier))
    }

    /// From whether a signal can come before any barrier at the end of `block`, to the same at its start.
    fn search(&mut self, block: &Block, is_ahead: bool) -> bool {
        block.ops.iter().rfold(is_ahead, |is_ahead, op| match &op.kind {
            OpKind::GroupBarrier(width) if *width <= self.wave_size => is_ahead,
            OpKind::Barrier | OpKind::GroupBarrier(_) => {
                self.barriers.extend(is_ahead.then_some(std::ptr::from_ref(op)));
                false
            }
            OpKind::For(_, body) => {
                // A loop with bounds may not run at all.
                self.search(body, is_ahead || has_signal(body)) || is_ahead && op.is_steered()
            }
            OpKind::If(then, otherwise) => self.search(then, is_ahead) | self.search(otherwise, is_ahead),
            _ => is_ahead || is_signal(op),
        })
    }
}

impl<'c> Emitter<'_, 'c> {
    /// The fence writes the cache back. The stores must have reached it by then, and the signal must not overtake it.
    pub(crate) fn signal(
        &self,
        target: &dyn Target,
        semaphore: PointerValue<'c>,
        (amount, is_private): (IntValue<'c>, bool),
    ) -> Result<(), CodegenError> {
        target.finish_accesses(self)?;
        let fence = self.builder.build_fence(AtomicOrdering::Release, false, "")?;
        if is_private {
            self.narrow_scope(target, fence);
        }
        target.finish_accesses(self)?;
        target.add_atomically(self, semaphore, amount)
    }

    /// With one waiter, what it has seen cannot be gone before it takes it.
    pub(crate) fn wait(
        &self,
        target: &dyn Target,
        semaphore: PointerValue<'c>,
        (amount, is_private): (IntValue<'c>, bool),
    ) -> Result<(), CodegenError> {
        let (builder, [spin, after]) = (&self.builder, self.new_blocks(["spin", "signalled"])?);
        builder.build_unconditional_branch(spin)?;
        builder.position_at_end(spin);
        let seen = builder.build_load(amount.get_type(), semaphore, "")?;
        // Within a device, a load that acquires is much cheaper than a fence.
        let ordering = if is_private { AtomicOrdering::Acquire } else { AtomicOrdering::Monotonic };
        let made_atomic = seen.as_instruction_value().and_then(|load| load.set_atomic_ordering(ordering).ok());
        made_atomic.ok_or_else(|| CodegenError::Llvm("a load cannot be atomic".to_owned()))?;
        if is_private {
            self.narrow_scope(target, seen);
        }
        builder.build_conditional_branch(
            builder.build_int_compare(IntPredicate::ULT, seen.into_int_value(), amount, "")?,
            spin,
            after,
        )?;
        builder.position_at_end(after);
        target.add_atomically(self, semaphore, builder.build_int_neg(amount, "")?)?;
        if !is_private {
            builder.build_fence(AtomicOrdering::Acquire, false, "")?;
        }
        // After a barrier, other waves rely on the fence's invalidation too.
        target.finish_accesses(self)
    }
}
