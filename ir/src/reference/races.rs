//! Finds device memory that one workgroup of a kernel reads and another changes.
//!
//! The reference runs workgroups in the order of the grid. A device may happen to as well, and then both would agree on
//! a result that nothing promises.

use crate::{AccessMode, Buffer, BufferRole, OpKind, Program, Step};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The workgroups that first read some bytes, and that last changed them. They are counted from 1, and 0 is none.
type Users = [u32; 2];

pub(super) struct Races {
    /// For each memory that the kernel both reads and writes, its bytes in the narrowest access.
    granules: FxHashMap<Buffer, usize>,
    users: FxHashMap<(usize, Buffer), Vec<Users>>,
    workgroup: u32,
}

impl Races {
    pub fn new(program: &Program, step: &Step) -> Self {
        let mut accesses = step.accesses();
        // Semaphores can order workgroups.
        let is_ordered = step.ops().any(|op| matches!(op.kind, OpKind::Collective(..)))
            || accesses.iter().any(|(view, _)| view.mode == AccessMode::Wait);
        accesses.retain(|(view, _)| !is_ordered && program.buffer(view.buffer).role != BufferRole::Lds);
        let uses: FxHashSet<(Buffer, bool)> =
            accesses.iter().map(|&(view, is_write)| (program.memory_of(view.buffer), is_write)).collect();
        let mut granules = FxHashMap::default();
        for (view, _) in accesses {
            let (owner, bytes) = (program.memory_of(view.buffer), program.buffer(view.buffer).scalar.bytes());
            if uses.contains(&(owner, false)) && uses.contains(&(owner, true)) {
                granules.entry(owner).and_modify(|least: &mut usize| *least = bytes.min(*least)).or_insert(bytes);
            }
        }
        Self { granules, users: FxHashMap::default(), workgroup: 0 }
    }

    pub fn start_workgroup(&mut self) {
        self.workgroup = self.workgroup.saturating_add(1);
    }

    /// Records a read or a change of `bytes` in a PE's copy of `owner`, which is `length` long. Returns the place in the
    /// grid of an earlier workgroup that did the opposite.
    pub fn record(
        &mut self,
        memory: (usize, Buffer),
        length: usize,
        bytes: Range<usize>,
        is_change: bool,
    ) -> Option<u32> {
        let granule = *self.granules.get(&memory.1)?;
        let users = self.users.entry(memory).or_insert_with(|| vec![[0; 2]; length / granule]);
        for [reader, changer] in &mut users[bytes.start / granule..bytes.end / granule] {
            let other = if is_change { *reader } else { *changer };
            if other != 0 && other != self.workgroup {
                return Some(other - 1);
            }
            if is_change {
                *changer = self.workgroup;
            } else if *reader == 0 {
                *reader = self.workgroup;
            }
        }
        None
    }
}
