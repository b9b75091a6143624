//! Accesses to global memory. Neighbouring lanes in one page share a bounds check and a lock.

use std::ops::Range;

use super::dispatch::Dispatch;
use super::{Context, POISON, Trap, Wave};
use crate::access::{Access, change_number, lane_bytes, set_lane_bytes};
use crate::checks::{Conflict, PageShadow, Store, Writer};
use crate::lanes::{Lanes, lanes_of};
use crate::memory::Region;
use crate::{FaultKind, GlobalAccess, MemoryError};

/// Lanes whose accesses lie inside one page, or one lane whose access crosses into the next.
struct Run<'a> {
    region: &'a Region,
    /// `None` for the lane that crosses.
    page: Option<Range<u64>>,
    lanes: u64,
}

impl Context<'_> {
    pub(super) fn load_global<const BYTES: usize>(
        &self,
        registers: &mut [Lanes],
        access: Access,
    ) -> Result<(), Box<Trap>> {
        let registers = &mut registers[..BYTES.div_ceil(4)];
        each_run(self.dispatch, access, false, |Run { region, page, lanes }| {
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

    pub(super) fn store_global<const BYTES: usize>(
        &mut self,
        wave: &Wave,
        access: Access,
        data: &[Lanes],
        is_atomic: bool,
    ) -> Result<(), Box<Trap>> {
        let dispatch = self.dispatch;
        let store = (dispatch.launch.checks && !is_atomic).then(|| {
            let writer = Writer {
                workgroup: dispatch.first_workgroup + self.workgroup_index,
                acquires: dispatch.shared.acquires.now(),
                epoch: wave.pending.store_epoch(),
                instruction: self.instruction,
                wave: wave.index as u8,
            };
            dispatch.shared.write_shadow.store(writer, &mut self.writers, access, self.order.past(wave.index))
        });
        let mut changed = false;
        let outcome = each_run(dispatch, access, true, |Run { region, page, lanes }| {
            let written = match page {
                Some(page) => {
                    let offsets = lanes_of(lanes).map(|lane| (lane, (access.addresses[lane] - page.start) as usize));
                    write_page(region, &page, store.as_ref(), offsets, |lane| lane_bytes::<BYTES>(data, lane))
                }
                None => {
                    let lane = lanes.trailing_zeros() as usize;
                    let bytes = lane_bytes::<BYTES>(data, lane);
                    region.pieces(access.addresses[lane], BYTES).try_fold(false, |changed, (page, offset, part)| {
                        let offsets = std::iter::once((lane, offset));
                        Ok(changed | write_page(region, &page, store.as_ref(), offsets, |_| &bytes[part.clone()])?)
                    })
                }
            };
            changed |= written.map_err(|(lane, Conflict { address, writer, lane: other })| {
                let other = dispatch.shared.site(writer.instruction, writer.workgroup, writer.wave.into(), other);
                Trap::of_lane(lane, FaultKind::ConflictingWrites { address, other: Box::new(other) })
            })?;
            Ok(())
        });
        self.changed_memory |= changed;
        outcome
    }

    pub(super) fn update_global(
        &mut self,
        access: Access,
        mut change: impl FnMut(usize, u64) -> u64,
    ) -> Result<(), Box<Trap>> {
        each_run(self.dispatch, access, true, |Run { region, page, lanes }| {
            let Some(page) = page else {
                // Only a region that is itself misaligned has an aligned value in two pages.
                let lane = lanes.trailing_zeros() as usize;
                let kind = FaultKind::MisalignedAtomic { address: access.addresses[lane], bytes: access.bytes };
                return Err(Trap::of_lane(lane, kind));
            };
            region.change_page(&page, |bytes| {
                for lane in lanes_of(lanes) {
                    let offset = (access.addresses[lane] - page.start) as usize;
                    self.changed_memory |=
                        change_number(&mut bytes[offset..][..access.bytes as usize], |old| change(lane, old));
                }
            });
            Ok(())
        })
    }

    /// A scalar load of up to 64 bytes.
    pub fn load_scalars(&mut self, wave: &Wave, address: u64, loaded: &mut [u8]) -> Result<(), Box<Trap>> {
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
            if let Some(recorder) = &mut self.recorder {
                recorder.access((wave.index, wave.steps), std::iter::once(address), bytes);
            }
        }
        Ok(())
    }

    pub(super) fn record_global(&mut self, wave: &Wave, access: Access, is_write: bool) {
        self.report.counters.global_bytes += u64::from(access.bytes * access.lanes.count_ones());
        if let Some(recorder) = &mut self.recorder {
            recorder.access(
                (wave.index, wave.steps),
                lanes_of(access.lanes).map(|lane| access.addresses[lane]),
                access.bytes.into(),
            );
        }
        if self.dispatch.launch.trace_global_accesses {
            for lane in lanes_of(access.lanes) {
                self.trace(Some(self.dispatch.workitem(wave, lane)), access.addresses[lane], access.bytes, is_write);
            }
        }
    }

    fn trace(&mut self, workitem: Option<[u32; 3]>, address: u64, bytes: u32, is_write: bool) {
        if self.dispatch.launch.trace_global_accesses {
            let (workgroup, instruction_offset) =
                (self.workgroup, self.dispatch.code.program.instruction(self.instruction).listing.offset);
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

/// Checks the lanes of an access in rising order, and visits them a run at a time.
#[inline]
fn each_run<'a>(
    dispatch: &'a Dispatch,
    access: Access,
    is_write: bool,
    mut visit: impl FnMut(Run<'a>) -> Result<(), Box<Trap>>,
) -> Result<(), Box<Trap>> {
    let (mut remaining, bytes) = (access.lanes, u64::from(access.bytes));
    while let Some(lane) = lanes_of(remaining).next() {
        let address = access.addresses[lane];
        let fault = |error| Trap::of_lane(lane, FaultKind::Global { is_write, error });
        let region = dispatch.region_near(address);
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

/// Writes each lane's `value` at its offset in one page, and says whether that changed anything.
#[inline]
fn write_page<Value: AsRef<[u8]>>(
    region: &Region,
    page: &Range<u64>,
    store: Option<&Store>,
    offsets: impl Iterator<Item = (usize, usize)> + Clone,
    value: impl Fn(usize) -> Value,
) -> Result<bool, (usize, Conflict)> {
    region.change_page(page, |bytes| {
        let mut write = |mut shadow: Option<&mut PageShadow>| {
            let mut changed = false;
            for (lane, offset) in offsets.clone() {
                let new = value(lane);
                let (new, old) = (new.as_ref(), &mut bytes[offset..][..new.as_ref().len()]);
                if let Some(shadow) = &mut shadow {
                    shadow.write(lane, offset, old, new).map_err(|conflict| (lane, conflict))?;
                }
                changed |= old != new;
                old.copy_from_slice(new);
            }
            Ok(changed)
        };
        let Some(store) = store else { return write(None) };
        let edges = offsets.clone().fold(0, |edges, (lane, offset)| edges | offset | value(lane).as_ref().len());
        store.in_page(page, edges, |shadow| write(Some(shadow)))
    })
}

/// Whether a scalar load that overruns a buffer is one that LLVM rounded up. It loads a byte or a
/// short as a dword, three aligned dwords as four, and the last aligned 16 bytes of a longer run
/// whole. It never uses the excess.
fn may_be_widened(address: u64, bytes: u64, remaining: u64) -> bool {
    let slack = match bytes {
        32.. if address.is_multiple_of(16) => 12,
        16.. if address.is_multiple_of(8) => 4,
        _ => 3,
    };
    bytes >= 4 && (bytes - slack..bytes).contains(&remaining)
}
