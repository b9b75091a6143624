//! Accesses to global memory. Neighbouring lanes in one page share a bounds check and a lock.

use std::ops::Range;

use super::access::{change_number, lane_bytes, set_lane_bytes};
use super::{Access, Context, Lanes, POISON, Trap, Wave, lanes_of};
use crate::memory::Region;
use crate::{FaultKind, GlobalAccess, MemoryError};

/// Lanes whose accesses lie inside one page, or one lane whose access crosses into the next.
struct Run<'a> {
    region: &'a Region,
    /// `None` for the lane that crosses.
    page: Option<Range<u64>>,
    lanes: u64,
}

impl<'a> Context<'a> {
    pub(super) fn load_global<const BYTES: usize>(
        &self,
        registers: &mut [Lanes],
        access: Access,
    ) -> Result<(), Box<Trap>> {
        let registers = &mut registers[..BYTES.div_ceil(4)];
        self.each_run(access, false, |Run { region, page, lanes }| {
            match page {
                Some(page) => region.view_page(&page, |bytes| {
                    for lane in lanes_of(lanes) {
                        let offset = (access.addresses[lane] - page.start) as usize;
                        set_lane_bytes::<BYTES>(registers, lane, &bytes[offset..]);
                    }
                }),
                None => {
                    let lane = lanes.trailing_zeros() as usize;
                    set_lane_bytes::<BYTES>(registers, lane, &region.load::<BYTES>(access.addresses[lane]));
                }
            }
            Ok(())
        })
    }

    pub(super) fn store_global<const BYTES: usize>(&self, access: Access, data: &[Lanes]) -> Result<(), Box<Trap>> {
        self.each_run(access, true, |Run { region, page, lanes }| {
            match page {
                Some(page) => region.change_page(&page, |bytes| {
                    for lane in lanes_of(lanes) {
                        let offset = (access.addresses[lane] - page.start) as usize;
                        bytes[offset..][..BYTES].copy_from_slice(&lane_bytes::<BYTES>(data, lane));
                    }
                }),
                None => {
                    let lane = lanes.trailing_zeros() as usize;
                    region.write(access.addresses[lane], &lane_bytes::<BYTES>(data, lane));
                }
            }
            Ok(())
        })
    }

    pub(super) fn update_global(
        &self,
        access: Access,
        mut change: impl FnMut(usize, u64) -> u64,
    ) -> Result<(), Box<Trap>> {
        self.each_run(access, true, |Run { region, page, lanes }| {
            let Some(page) = page else {
                // Only a region that is itself misaligned has an aligned value in two pages.
                let lane = lanes.trailing_zeros() as usize;
                let kind = FaultKind::MisalignedAtomic { address: access.addresses[lane], bytes: access.bytes };
                return Err(Trap::of_lane(lane, kind));
            };
            region.change_page(&page, |bytes| {
                for lane in lanes_of(lanes) {
                    let offset = (access.addresses[lane] - page.start) as usize;
                    change_number(&mut bytes[offset..][..access.bytes as usize], |old| change(lane, old));
                }
            });
            Ok(())
        })
    }

    /// Checks the lanes of an access in rising order, and visits them a run at a time.
    #[inline]
    fn each_run(
        &self,
        access: Access,
        is_write: bool,
        mut visit: impl FnMut(Run<'a>) -> Result<(), Box<Trap>>,
    ) -> Result<(), Box<Trap>> {
        let (mut remaining, bytes) = (access.lanes, u64::from(access.bytes));
        while let Some(lane) = lanes_of(remaining).next() {
            let address = access.addresses[lane];
            let fault = |error| Trap::of_lane(lane, FaultKind::Global { is_write, error });
            let region = self.dispatch.region_near(address);
            let region = region.ok_or_else(|| fault(MemoryError::Unmapped { address, bytes }))?;
            region.check(address, bytes, is_write).map_err(fault)?;

            let page = region.page_around(address);
            let starts = page.start..(page.end - bytes + 1);
            let run = match lanes_of(remaining).find(|&other| !starts.contains(&access.addresses[other])) {
                Some(outside) if outside == lane => Run { region, page: None, lanes: 1 << lane },
                Some(outside) => Run { region, page: Some(page), lanes: remaining & ((1 << outside) - 1) },
                None => Run { region, page: Some(page), lanes: remaining },
            };
            remaining &= !run.lanes;
            visit(run)?;
        }
        Ok(())
    }

    /// A scalar load of up to 64 bytes.
    pub fn load_scalars(&mut self, address: u64, loaded: &mut [u8]) -> Result<(), Box<Trap>> {
        let fault = |error| Trap::of_wave(FaultKind::Global { is_write: false, error });
        let bytes = loaded.len() as u64;
        let region = self.dispatch.region_near(address);
        let region = region.ok_or_else(|| fault(MemoryError::Unmapped { address, bytes }))?;
        let remaining = (region.base() + region.size()).saturating_sub(address);
        let bytes = if may_be_widened(address, bytes, remaining) { remaining } else { bytes };
        region.check(address, bytes, false).map_err(fault)?;
        let (present, excess) = loaded.split_at_mut(bytes as usize);
        region.read(address, present);
        excess.fill(POISON);
        if self.dispatch.memory.near(address).is_some() {
            self.report.counters.global_bytes += bytes;
            self.trace(None, address, bytes as u32, false);
        }
        Ok(())
    }

    pub(super) fn record_global(&mut self, wave: &Wave, access: Access, is_write: bool) {
        self.report.counters.global_bytes += u64::from(access.bytes * access.lanes.count_ones());
        if self.dispatch.launch.trace_global_accesses {
            for lane in lanes_of(access.lanes) {
                self.trace(Some(self.dispatch.workitem(wave, lane)), access.addresses[lane], access.bytes, is_write);
            }
        }
    }

    fn trace(&mut self, workitem: Option<[u32; 3]>, address: u64, bytes: u32, is_write: bool) {
        if self.dispatch.launch.trace_global_accesses {
            let (workgroup, instruction_offset) = (self.workgroup, self.instruction_offset);
            self.report.accesses.push(GlobalAccess {
                workgroup,
                workitem,
                address,
                bytes,
                is_write,
                instruction_offset,
            });
        }
    }
}

/// Whether a scalar load that overruns a buffer is one that LLVM rounded up. It loads a byte or a
/// short as a dword, and three aligned dwords as four, and never uses the excess.
fn may_be_widened(address: u64, bytes: u64, remaining: u64) -> bool {
    let slack = if bytes == 16 && address.is_multiple_of(8) { 4 } else { 3 };
    bytes >= 4 && (bytes - slack..bytes).contains(&remaining)
}
