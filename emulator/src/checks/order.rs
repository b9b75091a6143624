//! What orders two accesses: program order, barriers, and acquires.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{LdsStamp, Pending, Writer};
use crate::architecture::MAX_WORKGROUP_SIZE;

const MAX_WAVES: usize = MAX_WORKGROUP_SIZE as usize / 32;

/// Counts the acquires at device scope or wider, which gives workgroups a common time.
///
/// Machine code does not show which flag an acquire belongs to, so it is taken to order every write
/// that was made before it. That never accuses a kernel that synchronises properly.
#[derive(Default)]
pub(crate) struct Acquires(AtomicU64);

impl Acquires {
    pub fn now(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn add(&self) -> u64 {
        self.0.fetch_add(1, SeqCst) + 1
    }
}

/// The accesses that are known to be over, as of some moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past {
    /// For each wave of the workgroup, the last tick of its LDS accesses.
    lds: [u32; MAX_WAVES],
    /// For each wave of the workgroup, the last epoch of its global writes.
    global: [u32; MAX_WAVES],
    /// Any workgroup's global writes before this count of [`Acquires`].
    acquired: u64,
}

impl Past {
    #[inline]
    pub fn has_lds(&self, stamp: LdsStamp) -> bool {
        stamp.tick <= self.lds[usize::from(stamp.wave) % MAX_WAVES]
    }

    /// `workgroup` is the one whose past this is.
    pub fn has_write(&self, workgroup: u64, writer: &Writer) -> bool {
        let through_barrier = writer.workgroup == workgroup && writer.epoch <= self.global[usize::from(writer.wave)];
        through_barrier || writer.acquires < self.acquired
    }

    fn add_whole_wave(&mut self, wave: u32) {
        self.lds[wave as usize] = u32::MAX;
        self.global[wave as usize] = u32::MAX;
    }
}

/// What each wave of one workgroup knows to be over.
#[derive(Default)]
pub(crate) struct Order {
    waves: Vec<Past>,
    /// What the waves have brought to the barrier so far, and what they had when it last completed.
    signalled: Past,
    completed: Past,
}

impl Order {
    pub fn restart(&mut self, waves: u32, acquired: u64) {
        self.signalled = Past::default();
        self.waves.clear();
        self.waves.resize(waves as usize, Past { acquired, ..Past::default() });
        (0..).zip(&mut self.waves).for_each(|(wave, past)| past.add_whole_wave(wave));
    }

    #[inline]
    pub fn past(&self, wave: u32) -> &Past {
        &self.waves[wave as usize]
    }

    /// A barrier orders only the accesses that the wave has waited for.
    pub fn signal(&mut self, wave: u32, pending: &mut Pending) {
        self.signalled.lds[wave as usize] = pending.finished_lds_tick();
        self.signalled.global[wave as usize] = pending.close_store_epoch();
        self.signalled.acquired = self.signalled.acquired.max(self.past(wave).acquired);
    }

    /// A wave finishes its accesses before it ends, and only then does a barrier stop counting it.
    pub fn end(&mut self, wave: u32) {
        self.signalled.add_whole_wave(wave);
        self.signalled.acquired = self.signalled.acquired.max(self.past(wave).acquired);
    }

    pub fn complete_barrier(&mut self) {
        self.completed = self.signalled;
    }

    pub fn pass_barrier(&mut self, wave: u32) {
        let past = &mut self.waves[wave as usize];
        *past = Past { acquired: past.acquired.max(self.completed.acquired), ..self.completed };
        past.add_whole_wave(wave);
    }

    pub fn acquire(&mut self, wave: u32, acquires: &Acquires) {
        self.waves[wave as usize].acquired = acquires.add();
    }
}
