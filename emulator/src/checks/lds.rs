//! Finds races on LDS, and reads of LDS that nothing wrote.

use super::granules::{Granules, first_difference};
use super::order::Past;
use crate::lanes::{Lanes, lanes_of};

/// One lane's access. The default stands for none, and lies in every wave's past.
#[derive(Clone, Copy, Default)]
pub(crate) struct LdsStamp {
    /// Counts the LDS instructions of its wave, from one.
    pub tick: u32,
    pub instruction: u32,
    pub wave: u16,
    pub lane: u16,
}

impl LdsStamp {
    #[inline]
    fn is_same_execution(self, other: Self) -> bool {
        (self.tick == other.tick) & (self.wave == other.wave)
    }
}

/// An access that nothing orders with the present one.
pub(crate) struct LdsFinding {
    pub address: usize,
    pub other: LdsStamp,
    pub other_is_write: bool,
}

#[derive(Clone, Copy, Default)]
struct Write {
    stamp: LdsStamp,
    /// The other waves that wrote the same value at the same time. Each may read it back.
    replicas: u32,
}

/// Two accesses of a kind that may overlap. If several waves made some, these are by different waves.
#[derive(Clone, Copy, Default)]
struct Sharers([LdsStamp; 2]);

impl Sharers {
    #[inline]
    fn add(&mut self, stamp: LdsStamp, past: &Past) {
        self.0[usize::from(!past.has_lds(self.0[0]))] = stamp;
    }
}

#[derive(Default)]
pub(crate) struct LdsShadow {
    writes: Granules<Write>,
    reads: Granules<Sharers>,
    /// Stays empty until the workgroup makes one.
    atomics: Granules<Sharers>,
}

/// Finds an access to the same bytes among `sharers` that is not harmless.
#[inline]
fn check_sharers(
    sharers: &mut Granules<Sharers>,
    (address, bytes): (usize, usize),
    other_is_write: bool,
    is_harmless: impl Fn(LdsStamp) -> bool,
) -> Result<(), LdsFinding> {
    if sharers.is_empty() {
        return Ok(());
    }
    let size = sharers.size();
    for (index, cell) in sharers.covering(address, bytes).iter().enumerate() {
        if let Some(&other) = cell.0.iter().find(|&&other| !is_harmless(other)) {
            return Err(LdsFinding { address: address + index * size, other, other_is_write });
        }
    }
    Ok(())
}

impl LdsShadow {
    pub fn clear(&mut self) {
        self.writes.clear();
        self.reads.clear();
        self.atomics.clear();
    }

    /// Comes before the lanes of each instruction. `edges` is the bitwise or of their addresses and
    /// lengths, and all lie below `end`.
    pub fn prepare(&mut self, edges: usize, end: usize, is_atomic: bool) {
        // All three keep one granule size.
        let edges = edges | self.writes.size();
        self.writes.prepare(edges, end);
        self.reads.prepare(edges, end);
        if is_atomic || !self.atomics.is_empty() {
            self.atomics.prepare(edges, end);
        }
    }

    /// Records the reads of the `lanes` for which there is plainly nothing to find, and returns the rest.
    pub fn read_plain(&mut self, stamp: LdsStamp, past: &Past, addresses: &Lanes, lanes: u64, bytes: usize) -> u64 {
        self.each_plain(addresses, lanes, bytes, |lane, write, reads| {
            let is_plain = write.stamp.tick != 0 && past.has_lds(write.stamp);
            if is_plain {
                reads.add(LdsStamp { lane, ..stamp }, past);
            }
            is_plain
        })
    }

    /// The same for writes.
    pub fn write_plain(&mut self, stamp: LdsStamp, past: &Past, addresses: &Lanes, lanes: u64, bytes: usize) -> u64 {
        self.each_plain(addresses, lanes, bytes, |lane, write, reads| {
            let is_plain = !write.stamp.is_same_execution(stamp)
                & past.has_lds(write.stamp)
                & past.has_lds(reads.0[0])
                & past.has_lds(reads.0[1]);
            if is_plain {
                *write = Write { stamp: LdsStamp { lane, ..stamp }, replicas: 0 };
            }
            is_plain
        })
    }

    /// Visits the lanes' cells in order, and returns the lanes from the first whose cell is not plain.
    #[inline(always)]
    fn each_plain(
        &mut self,
        addresses: &Lanes,
        lanes: u64,
        bytes: usize,
        visit: impl Fn(u16, &mut Write, &mut Sharers) -> bool,
    ) -> u64 {
        if !self.atomics.is_empty() {
            return lanes;
        }
        let shift = self.writes.size().trailing_zeros();
        let (writes, reads, count) = (self.writes.cells(), self.reads.cells(), bytes >> shift);
        let reads = &mut reads[..writes.len()];
        for lane in lanes_of(lanes) {
            let first = (addresses[lane] >> shift) as usize;
            if !(first..first + count).all(|cell| visit(lane as u16, &mut writes[cell], &mut reads[cell])) {
                return lanes & u64::MAX << lane;
            }
        }
        0
    }

    /// Records a read, and returns how many of its bytes nothing has written.
    pub fn read(&mut self, stamp: LdsStamp, past: &Past, address: usize, bytes: usize) -> Result<usize, LdsFinding> {
        let unwritten = self.check_writes(stamp, past, address, bytes)?;
        check_sharers(&mut self.atomics, (address, bytes), true, |other| past.has_lds(other))?;
        self.reads.covering(address, bytes).iter_mut().for_each(|cell| cell.add(stamp, past));
        Ok(unwritten)
    }

    /// Records an atomic, and returns how many of its bytes nothing has written.
    pub fn update(&mut self, stamp: LdsStamp, past: &Past, address: usize, bytes: usize) -> Result<usize, LdsFinding> {
        let unwritten = self.check_writes(stamp, past, address, bytes)?;
        check_sharers(&mut self.reads, (address, bytes), false, |other| past.has_lds(other))?;
        self.atomics.covering(address, bytes).iter_mut().for_each(|cell| cell.add(stamp, past));
        Ok(unwritten)
    }

    #[inline]
    fn check_writes(
        &mut self,
        stamp: LdsStamp,
        past: &Past,
        address: usize,
        bytes: usize,
    ) -> Result<usize, LdsFinding> {
        let (size, mut unwritten) = (self.writes.size(), 0);
        for (index, write) in self.writes.covering(address, bytes).iter().enumerate() {
            let address = address + index * size;
            if write.stamp.tick == 0 {
                let updated = !self.atomics.is_empty() && self.atomics.covering(address, size)[0].0[0].tick != 0;
                unwritten += if updated { 0 } else { size };
            } else if !past.has_lds(write.stamp) && write.replicas >> stamp.wave & 1 == 0 {
                return Err(LdsFinding { address, other: write.stamp, other_is_write: true });
            }
        }
        Ok(unwritten)
    }

    /// Records a write of `new` over `old`.
    #[inline]
    pub fn write(
        &mut self,
        stamp: LdsStamp,
        past: &Past,
        address: usize,
        old: &[u8],
        new: &[u8],
    ) -> Result<(), LdsFinding> {
        let size = self.writes.size();
        for (index, write) in self.writes.covering(address, new.len()).iter_mut().enumerate() {
            let (other, offset) = (write.stamp, index * size);
            let is_another_lane = other.is_same_execution(stamp) && other.lane != stamp.lane;
            if past.has_lds(other) && !is_another_lane {
                *write = Write { stamp, replicas: 0 };
            } else if let Some(at) = first_difference(old, new, offset, size) {
                return Err(LdsFinding { address: address + at, other, other_is_write: true });
            } else {
                write.replicas |= u32::from(!is_another_lane) << stamp.wave;
            }
            let Write { stamp: first, replicas } = *write;
            // A wave that has written this very value reads it, whichever write lands last.
            let reads_own_copy =
                |read: LdsStamp| replicas >> read.wave & 1 == 1 || (read.wave == first.wave && read.tick > first.tick);
            let is_harmless = |read| past.has_lds(read) || reads_own_copy(read);
            check_sharers(&mut self.reads, (address + offset, size), false, is_harmless)?;
        }
        check_sharers(&mut self.atomics, (address, new.len()), true, |other| past.has_lds(other))
    }
}
