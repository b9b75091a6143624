//! A workgroup's barrier.

use super::{Status, Wave};

/// Counts signals, as the hardware does. `s_barrier` is a signal and then a wait.
#[derive(Default)]
pub(crate) struct Barrier {
    signals: usize,
    /// The waves that have not yet waited since the barrier last completed.
    owed: u64,
}

impl Barrier {
    pub fn signal(&mut self) {
        self.signals += 1;
    }

    /// Lets waiting waves go on, if every wave that has not ended has signalled.
    pub(super) fn release(&mut self, waves: &mut [Wave]) {
        let live = waves.iter().filter(|wave| wave.status != Status::Ended).count();
        if self.signals >= live {
            *self = Self { signals: 0, owed: u64::MAX };
        }
        for wave in waves.iter_mut().filter(|wave| wave.status == Status::AtBarrier) {
            if self.owed >> wave.index & 1 == 1 {
                self.owed &= !(1 << wave.index);
                wave.status = Status::Running;
            }
        }
    }
}
