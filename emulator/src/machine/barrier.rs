//! A workgroup's barrier. `s_barrier` is a signal and then a wait.

use super::{Status, Wave};
use crate::checks::Order;

/// Masks of waves.
#[derive(Default)]
pub(super) struct Barrier {
    signalled: u64,
    /// Those that have not waited since the barrier last completed.
    may_pass: u64,
}

impl Barrier {
    pub fn signal(&mut self, wave: &mut Wave, order: &mut Order) {
        self.signalled |= 1 << wave.index;
        order.signal(wave.index, &mut wave.pending);
    }

    /// Lets waiting waves go on, if every wave has signalled or ended. Says whether that is new.
    pub fn release(&mut self, waves: &mut [Wave], order: &mut Order) -> bool {
        let completes = waves.iter().all(|wave| wave.status == Status::Ended || self.signalled >> wave.index & 1 == 1);
        // A workgroup of one wave has no barrier to wait for.
        if completes || waves.len() == 1 {
            *self = Self { signalled: 0, may_pass: u64::MAX };
            order.complete_barrier();
        }
        for wave in waves.iter_mut().filter(|wave| wave.status == Status::AtBarrier) {
            if self.may_pass >> wave.index & 1 == 1 {
                self.may_pass &= !(1 << wave.index);
                wave.status = Status::Running;
                order.pass_barrier(wave.index);
            }
        }
        completes
    }
}
