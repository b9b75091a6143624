//! What an instruction can reach beyond its wave's registers. Every memory access passes through
//! here to be checked and counted.

use std::ops::Range;

use super::dispatch::Dispatch;
use super::{Lanes, POISON, Trap, Wave, banks};
use crate::code_object::FloatMode;
use crate::decode::RegisterCounts;
use crate::isa::Staging;
use crate::memory::Region;
use crate::{FaultKind, GlobalAccess, MemoryError, Report};

/// The memory that an address refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Lds,
    Scratch,
}

pub(crate) struct Context<'a> {
    dispatch: &'a Dispatch<'a>,
    lds: Vec<u8>,
    pub(super) workgroup: [u32; 3],
    pub(super) instruction_offset: u64,
    pub allocation: RegisterCounts,
    pub float_mode: FloatMode,
    pub staging: Staging,
    pub report: Report,
}

impl<'a> Context<'a> {
    pub(super) fn new(dispatch: &'a Dispatch<'a>) -> Self {
        Self {
            dispatch,
            lds: vec![0; dispatch.lds_bytes as usize],
            workgroup: [0; 3],
            instruction_offset: 0,
            allocation: dispatch.kernel.descriptor.registers,
            float_mode: dispatch.kernel.descriptor.float_mode,
            staging: Staging::new(),
            report: Report::default(),
        }
    }

    pub(super) fn start_workgroup(&mut self, id: [u32; 3]) {
        self.workgroup = id;
        self.lds.fill(POISON);
    }

    /// One lane's load of up to 16 bytes.
    #[inline]
    pub fn load(
        &mut self,
        wave: &Wave,
        lane: usize,
        (space, address): (Space, u64),
        bytes: u32,
    ) -> Result<u128, Box<Trap>> {
        let source = match space {
            Space::Global => {
                return Ok(self.global(wave, lane, address, bytes, false)?.load(address, bytes));
            }
            Space::Lds => &self.lds[self.lds_range(lane, address as u32, bytes)?],
            Space::Scratch => &wave.scratch[self.scratch_range(lane, address as u32, bytes)?],
        };
        let mut value = [0; 16];
        value[..source.len()].copy_from_slice(source);
        Ok(u128::from_le_bytes(value))
    }

    /// One lane's store of the low `bytes` of `value`.
    #[inline]
    pub fn store(
        &mut self,
        wave: &mut Wave,
        lane: usize,
        (space, address): (Space, u64),
        bytes: u32,
        value: u128,
    ) -> Result<(), Box<Trap>> {
        let destination = match space {
            Space::Global => {
                self.global(wave, lane, address, bytes, true)?.store(address, bytes, value);
                return Ok(());
            }
            Space::Lds => {
                let range = self.lds_range(lane, address as u32, bytes)?;
                &mut self.lds[range]
            }
            Space::Scratch => &mut wave.scratch[self.scratch_range(lane, address as u32, bytes)?],
        };
        destination.copy_from_slice(&value.to_le_bytes()[..bytes as usize]);
        Ok(())
    }

    /// One lane's atomic read-modify-write. Returns the old value.
    pub fn update(
        &mut self,
        wave: &mut Wave,
        lane: usize,
        (space, address): (Space, u64),
        bytes: u32,
        change: impl FnOnce(u64) -> u64,
    ) -> Result<u64, Box<Trap>> {
        if !address.is_multiple_of(bytes.into()) {
            return Err(Trap::of_lane(lane, FaultKind::MisalignedAtomic { address, bytes }));
        }
        if space == Space::Global {
            return Ok(self.global(wave, lane, address, bytes, true)?.update(address, bytes, change));
        }
        let old = self.load(wave, lane, (space, address), bytes)? as u64;
        self.store(wave, lane, (space, address), bytes, change(old).into())?;
        Ok(old)
    }

    /// A scalar load of up to 16 dwords.
    pub fn load_scalars(&mut self, address: u64, dwords: &mut [u32]) -> Result<(), Box<Trap>> {
        let fault = |error| Trap::of_wave(FaultKind::Global { is_write: false, error });
        let bytes = 4 * dwords.len() as u64;
        let region = self.dispatch.region_near(address);
        let region = region.ok_or_else(|| fault(MemoryError::Unmapped { address, bytes }))?;
        let remaining = (region.base() + region.size()).saturating_sub(address);
        let bytes = if may_be_widened(address, bytes, remaining) { remaining } else { bytes };
        region.check(address, bytes, false).map_err(fault)?;
        let mut loaded = [POISON; 64];
        region.read(address, &mut loaded[..bytes as usize]);
        for (dword, bytes) in dwords.iter_mut().zip(loaded.as_chunks().0) {
            *dword = u32::from_le_bytes(*bytes);
        }
        if self.dispatch.memory.near(address).is_some() {
            self.record(|| None, address, bytes as u32, false);
        }
        Ok(())
    }

    /// Counts the conflicts of an LDS access that the `active` lanes have made.
    pub fn count_bank_conflicts(&mut self, addresses: &Lanes, active: u64, bytes: u32, is_write: bool) {
        let rules = &self.dispatch.code.target.architecture.banks;
        self.report.counters.lds_bank_conflicts += banks::conflicts(rules, addresses, active, bytes, is_write);
    }

    /// Checks and records one lane's global access, and returns the region that it is in.
    #[inline]
    fn global(
        &mut self,
        wave: &Wave,
        lane: usize,
        address: u64,
        bytes: u32,
        is_write: bool,
    ) -> Result<&'a Region, Box<Trap>> {
        let dispatch = self.dispatch;
        let fault = |error| Trap::of_lane(lane, FaultKind::Global { is_write, error });
        let region = dispatch
            .region_near(address)
            .ok_or_else(|| fault(MemoryError::Unmapped { address, bytes: bytes.into() }))?;
        region.check(address, bytes.into(), is_write).map_err(fault)?;
        self.record(|| Some(dispatch.workitem(wave, lane)), address, bytes, is_write);
        Ok(region)
    }

    #[inline]
    fn record(&mut self, workitem: impl FnOnce() -> Option<[u32; 3]>, address: u64, bytes: u32, is_write: bool) {
        self.report.counters.global_bytes += u64::from(bytes);
        if self.dispatch.launch.trace_global_accesses {
            self.report.accesses.push(GlobalAccess {
                workgroup: self.workgroup,
                workitem: workitem(),
                address,
                bytes,
                is_write,
                instruction_offset: self.instruction_offset,
            });
        }
    }

    #[inline]
    fn lds_range(&self, lane: usize, address: u32, bytes: u32) -> Result<Range<usize>, Box<Trap>> {
        let size = self.dispatch.lds_bytes;
        if address.saturating_add(bytes) > size {
            return Err(Trap::of_lane(lane, FaultKind::Lds { address, bytes, size }));
        }
        Ok(address as usize..(address + bytes) as usize)
    }

    fn scratch_range(&self, lane: usize, address: u32, bytes: u32) -> Result<Range<usize>, Box<Trap>> {
        let size = self.dispatch.scratch_bytes;
        if address.saturating_add(bytes) > size {
            return Err(Trap::of_lane(lane, FaultKind::Scratch { address, bytes, size }));
        }
        let start = lane * size as usize + address as usize;
        Ok(start..start + bytes as usize)
    }
}

/// Whether a scalar load that overruns a buffer is one that LLVM rounded up. It loads a byte or a
/// short as a dword, and three aligned dwords as four, and never uses the excess.
fn may_be_widened(address: u64, bytes: u64, remaining: u64) -> bool {
    let slack = if bytes == 16 && address.is_multiple_of(8) { 4 } else { 3 };
    (bytes - slack..bytes).contains(&remaining)
}
