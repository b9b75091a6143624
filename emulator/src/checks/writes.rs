//! Finds plain writes to global memory that nothing orders.
//!
//! Each granule of a written page has a 4-byte cell: a lane, and the number of a [`Writer`].

use std::ops::Range;
use std::sync::{Mutex, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use super::granules::{Granules, first_difference};
use super::order::Past;
use crate::access::Access;
use crate::memory::PAGE_BYTES;

const LANE_BITS: u32 = 6;
const SHARDS: usize = 32;

/// One store instruction of one wave, between two points at which order can change.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Writer {
    pub workgroup: u64,
    pub acquires: u64,
    pub epoch: u32,
    pub instruction: u32,
    pub wave: u8,
}

/// A write to a byte that the present one changes.
pub(crate) struct Conflict {
    pub address: u64,
    pub writer: Writer,
    pub lane: u32,
}

/// The writers numbered lately, so that a store in a loop is numbered once.
#[derive(Default)]
pub(crate) struct WriterCache([(Writer, u32); 32]);

/// The last writers of all that one launch has written.
#[derive(Default)]
pub(crate) struct WriteShadow {
    /// Numbered from one.
    writers: RwLock<Vec<Writer>>,
    /// By the address of the page.
    pages: [Mutex<FxHashMap<u64, Granules<u32>>>; SHARDS],
}

/// The shadow of one page, as one store sees it.
pub(crate) struct PageShadow<'a> {
    store: &'a Store<'a>,
    start: u64,
    cells: &'a mut Granules<u32>,
    /// A writer that was found to be in the past. Neighbouring cells tend to share one.
    known_past: u32,
}

/// One execution of a store.
pub(crate) struct Store<'a> {
    shadow: &'a WriteShadow,
    access: Access<'a>,
    workgroup: u64,
    number: u32,
    past: &'a Past,
}

impl WriteShadow {
    /// Numbers a store. Once the numbers run out, writes are checked against earlier ones but not remembered.
    pub fn store<'a>(
        &'a self,
        writer: Writer,
        cache: &mut WriterCache,
        access: Access<'a>,
        past: &'a Past,
    ) -> Store<'a> {
        let (cached, number) = &mut cache.0[(writer.instruction as usize + usize::from(writer.wave)) % 32];
        if *cached != writer {
            let mut writers = self.writers.write().unwrap_or_else(PoisonError::into_inner);
            let has_room = writers.len() < (u32::MAX >> LANE_BITS) as usize;
            writers.extend(has_room.then_some(writer));
            (*cached, *number) = (writer, if has_room { writers.len() as u32 } else { 0 });
        }
        Store { shadow: self, access, workgroup: writer.workgroup, number: *number, past }
    }
}

impl Store<'_> {
    /// Lets `write` record accesses to `page`, whose lock the caller holds. `edges` is the bitwise or
    /// of their offsets and lengths.
    pub fn in_page<T>(&self, page: &Range<u64>, edges: usize, write: impl FnOnce(&mut PageShadow) -> T) -> T {
        let shard = &self.shadow.pages[page.start as usize / PAGE_BYTES % SHARDS];
        let mut pages = shard.lock().unwrap_or_else(PoisonError::into_inner);
        let cells = pages.entry(page.start).or_default();
        cells.prepare(edges, (page.end - page.start) as usize);
        write(&mut PageShadow { store: self, start: page.start, cells, known_past: 0 })
    }

    fn writer(&self, number: u32) -> Writer {
        self.shadow.writers.read().unwrap_or_else(PoisonError::into_inner)[number as usize - 1]
    }

    /// Whether `other` has written `address` in this very execution, before `lane`.
    fn has_written(&self, other: usize, lane: usize, address: u64) -> bool {
        let Access { lanes, addresses, bytes, .. } = self.access;
        other < lane && lanes >> other & 1 == 1 && address.wrapping_sub(addresses[other]) < bytes.into()
    }
}

impl PageShadow<'_> {
    /// Records one lane's write of `new` over `old`.
    #[inline(always)]
    pub fn write(&mut self, lane: usize, offset: usize, old: &[u8], new: &[u8]) -> Result<(), Conflict> {
        let cells = self.cells.covering(offset, new.len());
        if cells.iter().any(|&cell| cell != 0) {
            return self.overwrite(lane, offset, old, new);
        }
        cells.fill(self.store.number << LANE_BITS | lane as u32);
        Ok(())
    }

    fn overwrite(&mut self, lane: usize, offset: usize, old: &[u8], new: &[u8]) -> Result<(), Conflict> {
        let (store, size, address) = (self.store, self.cells.size(), self.start + offset as u64);
        for (index, cell) in self.cells.covering(offset, new.len()).iter_mut().enumerate() {
            let (number, other) = (*cell >> LANE_BITS, *cell % (1 << LANE_BITS));
            let is_ordered = if number == 0 || number == self.known_past {
                true
            } else if number == store.number {
                !store.has_written(other as usize, lane, address + (index * size) as u64)
            } else {
                let is_past = store.past.has_write(store.workgroup, &store.writer(number));
                self.known_past = if is_past { number } else { 0 };
                is_past
            };
            if is_ordered {
                *cell = store.number << LANE_BITS | lane as u32;
            } else if let Some(at) = first_difference(old, new, index * size, size) {
                return Err(Conflict { address: address + at as u64, writer: store.writer(number), lane: other });
            }
        }
        Ok(())
    }
}
