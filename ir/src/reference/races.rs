//! Finds two accesses of a kernel to one byte, of which one changes it, that nothing orders.
//!
//! The reference runs workgroups one by one and workitems in lockstep. A device may happen to as well, and then both would
//! agree on a result that nothing promises. Only barriers order workitems here, so the verdict holds for every wave size.

use crate::{AccessMode, Buffer, OpKind, Program, Step, limits};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Who made an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Party {
    /// The place in the grid.
    pub workgroup: u32,
    pub pe: u16,
    /// Each workgroup of a cluster starts at a multiple of the most workitems, so that it is a group of its own.
    pub workitem: u16,
}

impl Party {
    /// The base-2 logarithm of the smallest group of workitems that holds both. Past any group, for two workgroups.
    fn distance(self, other: Self) -> usize {
        match (self.workgroup, self.pe) == (other.workgroup, other.pe) {
            true => (u16::BITS - (self.workitem ^ other.workitem).leading_zeros()) as usize,
            false => WIDTHS,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Event {
    party: Party,
    time: u64,
    /// Whether it is a send that the party's workgroup has collected.
    is_collected: bool,
}

/// The accesses to some bytes that a later one could race with.
#[derive(Clone, Copy, Default)]
struct History {
    change: Option<Event>,
    /// The latest read, and the farthest from it of those that are not ordered before it. Groups nest, so whatever is
    /// ordered after both is ordered after all.
    reads: [Option<Event>; 2],
    /// The same for atomics.
    updates: [Option<Event>; 2],
}

/// What an access does to its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deed {
    Read,
    /// A write of the value that is there already.
    Rewrite,
    Change,
    /// An atomic, which races only with other kinds.
    Update,
}

/// A group has 1, 2, 4 and so on to all the workitems.
const WIDTHS: usize = (limits::WORKITEMS * limits::ACROSS as usize).ilog2() as usize + 1;
const PAGE: usize = 256;

/// The barriers that one PE's workgroup has passed.
#[derive(Clone, Copy, Default)]
struct Clock {
    /// For each width, the time of the latest barrier that is at least as wide.
    barriers: [u64; WIDTHS],
    /// The time of the latest signal.
    signal: u64,
    /// That of an `arrive` whose barrier is still to come.
    arrival: Option<u64>,
}

/// A PE's copy of a memory, and the number of a granule or a page in it.
type Place = (usize, Buffer, usize);

pub(super) struct Races {
    /// For each memory that the kernel both reads and writes, its bytes in the narrowest access.
    granules: FxHashMap<Buffer, usize>,
    /// Whether semaphores may order the workgroups, in which case only the workitems of each are compared.
    has_waits: bool,
    pages: FxHashMap<Place, Box<[History; PAGE]>>,
    /// Those who wrote the same value as a change, and so may read it back.
    seconders: FxHashSet<(Place, Event, Party)>,
    clocks: Vec<Clock>,
    time: u64,
}

impl Races {
    pub fn new(program: &Program, step: &Step) -> Self {
        let accesses = step.accesses();
        let has_waits = step.ops().any(|op| matches!(op.kind, OpKind::Collective(..)))
            || accesses.iter().any(|(view, _)| view.mode == AccessMode::Wait);
        let uses: FxHashSet<(Buffer, bool)> =
            accesses.iter().map(|&(view, is_write)| (program.memory_of(view.buffer), is_write)).collect();
        let mut granules = FxHashMap::default();
        for (view, _) in accesses {
            let (owner, bytes) = (program.memory_of(view.buffer), program.buffer(view.buffer).scalar.bytes());
            if uses.contains(&(owner, false)) && uses.contains(&(owner, true)) {
                granules.entry(owner).and_modify(|least: &mut usize| *least = bytes.min(*least)).or_insert(bytes);
            }
        }
        let clocks = vec![Clock::default(); program.pe_count() as usize];
        Self { granules, has_waits, pages: FxHashMap::default(), seconders: FxHashSet::default(), clocks, time: 0 }
    }

    /// Forgets the accesses to a memory, as a new workgroup does those to LDS.
    pub fn forget(&mut self, pe: usize, owner: Buffer, length: usize) {
        let Some(granule) = self.granules.get(&owner) else { return };
        (0..length.div_ceil(granule * PAGE)).for_each(|page| _ = self.pages.remove(&(pe, owner, page)));
    }

    /// Orders each group of `width` workitems.
    pub fn barrier(&mut self, pe: usize, width: usize) {
        self.time += 1;
        self.clocks[pe].barriers[..=width.next_power_of_two().ilog2() as usize].fill(self.time);
    }

    pub fn arrive(&mut self, pe: usize) {
        self.time += 1;
        self.clocks[pe].arrival = Some(self.time);
    }

    /// Orders all the workitems, up to their latest arrival if they have made one.
    pub fn full_barrier(&mut self, pe: usize) {
        self.time += 1;
        let Clock { barriers, arrival, .. } = &mut self.clocks[pe];
        let ordered = arrival.take().unwrap_or(self.time);
        barriers.iter_mut().for_each(|time| *time = ordered.max(*time));
    }

    pub fn signal(&mut self, pe: usize) {
        self.time += 1;
        self.clocks[pe].signal = self.time;
    }

    /// A wait may acquire all that came before the workgroup's latest signal.
    pub fn wait(&mut self, pe: usize) {
        let Clock { barriers, signal, .. } = &mut self.clocks[pe];
        barriers.iter_mut().for_each(|time| *time = (*time).max(*signal));
    }

    /// Makes a change to some bytes of LDS one that all the workgroup of `party` has waited for.
    pub fn collect(&mut self, party: Party, owner: Buffer, bytes: Range<usize>) {
        let Some(&granule) = self.granules.get(&owner) else { return };
        for number in bytes.start / granule..bytes.end / granule {
            if let Some(page) = self.pages.get_mut(&(party.pe.into(), owner, number / PAGE)) {
                page[number % PAGE].change = Some(Event { party, time: self.time, is_collected: true });
            }
        }
    }

    /// Records an access to `bytes` of a PE's copy of `owner`. Returns an earlier one that it races with.
    pub fn record(
        &mut self,
        party: Party,
        deed: Deed,
        (pe, owner): (usize, Buffer),
        bytes: Range<usize>,
    ) -> Option<(Party, Deed)> {
        let granule = *self.granules.get(&owner)?;
        let (now, barriers) =
            (Event { party, time: self.time, is_collected: false }, &self.clocks[usize::from(party.pe)].barriers);
        let is_unordered = |earlier: &Event| match party.distance(earlier.party) {
            0 => false,
            WIDTHS => !self.has_waits,
            distance if earlier.is_collected && 1 << distance <= limits::WORKITEMS => false,
            distance => barriers[distance] <= earlier.time,
        };
        for number in bytes.start / granule..bytes.end / granule {
            let page = self.pages.entry((pe, owner, number / PAGE));
            let history = &mut page.or_insert_with(|| Box::new([History::default(); PAGE]))[number % PAGE];
            let reads = history.reads.into_iter().flatten().filter(is_unordered);
            if let Some(change) = history.change.filter(is_unordered) {
                let seconder = ((pe, owner, number), change, party);
                match deed {
                    Deed::Rewrite => _ = self.seconders.insert(seconder),
                    Deed::Read if self.seconders.contains(&seconder) => {}
                    Deed::Read | Deed::Change | Deed::Update => return Some((change.party, Deed::Change)),
                }
            }
            let updates = history.updates.into_iter().flatten().filter(is_unordered);
            let distance = |earlier: &Event| party.distance(earlier.party);
            match (deed, reads.max_by_key(distance), updates.max_by_key(distance)) {
                (Deed::Change | Deed::Update, Some(read), _) => return Some((read.party, Deed::Read)),
                (Deed::Update, None, farthest) => history.updates = [Some(now), farthest],
                (_, _, Some(update)) => return Some((update.party, Deed::Change)),
                (Deed::Change, None, None) => *history = History { change: Some(now), ..History::default() },
                (Deed::Read | Deed::Rewrite, farthest, None) => history.reads = [Some(now), farthest],
            }
        }
        None
    }
}
