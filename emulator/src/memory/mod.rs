//! Device memory, and the layout of the address space.
//!
//! The address space is cut into 16 GiB windows that each hold at most one allocation, so finding
//! an allocation is a shift, and the gaps between allocations are several GiB wide. Windows are not
//! reused, which makes a use after free fault. Window 0 is empty, so a truncated pointer does too.

mod journal;
mod region;

pub(crate) use journal::Journal;
pub(crate) use region::{PAGE_BYTES, Region};

use crate::MemoryError;

pub(crate) const WINDOW_BITS: u32 = 34;
/// Allocations start just below a multiple of 2^32, so that a dropped carry in an address faults.
pub(crate) const START_IN_WINDOW: u64 = (1 << 32) - 256;
const FIRST_ALLOCATION_WINDOW: u64 = 4;

pub(crate) const IMAGE_BASE: u64 = 1 << WINDOW_BITS;
pub(crate) const KERNARG_BASE: u64 = 2 << WINDOW_BITS;
pub(crate) const PACKET_BASE: u64 = 3 << WINDOW_BITS;
/// The base address in the buffer resource through which gfx90a reaches scratch memory.
pub(crate) const SCRATCH_BUFFER: u64 = 1 << 33;
/// The 4 GiB through which flat instructions reach LDS.
pub(crate) const LDS_APERTURE: u64 = 0x7001 << 48;
/// The 4 GiB through which flat instructions reach scratch memory.
pub(crate) const SCRATCH_APERTURE: u64 = 0x7002 << 48;

pub(crate) fn same_window(a: u64, b: u64) -> bool {
    a >> WINDOW_BITS == b >> WINDOW_BITS
}

/// The global memory of one emulated device.
///
/// Allocations have exact byte bounds. Host memory backs only the pages that have been written.
#[derive(Debug, Default)]
pub struct Memory {
    allocations: Vec<Option<Region>>,
    in_use: u64,
}

/// A memory as the host sees it during a launch.
#[derive(Clone, Copy, Debug)]
pub struct HostAccess<'m>(pub(crate) &'m Memory);

impl HostAccess<'_> {
    /// As [`Memory::write`].
    pub fn write(self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        self.0.holding(address, bytes.len() as u64).map(|region| region.write(address, bytes))
    }

    /// As [`Memory::read`].
    pub fn read(self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.0.read(address, bytes)
    }
}

impl Memory {
    /// The most bytes that may be allocated at once: 8 GiB.
    pub const LIMIT: u64 = 8 << 30;

    /// A memory with nothing allocated.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allocates `bytes` zeroed bytes, which may be none, and returns their 256-aligned address.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, MemoryError> {
        if bytes > Self::LIMIT - self.in_use {
            return Err(MemoryError::LimitExceeded { requested: bytes, in_use: self.in_use, limit: Self::LIMIT });
        }
        let window = FIRST_ALLOCATION_WINDOW + self.allocations.len() as u64;
        let base = (window << WINDOW_BITS) + START_IN_WINDOW;
        self.allocations.push(Some(Region::new(base, bytes, true)));
        self.in_use += bytes;
        Ok(base)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<(), MemoryError> {
        let freed = self
            .allocations
            .get_mut(Self::slot(address))
            .and_then(|slot| slot.take_if(|region| region.base() == address))
            .ok_or(MemoryError::NotAllocated { address })?;
        self.in_use -= freed.size();
        Ok(())
    }

    /// Copies `bytes` to `address`. They must fit inside one allocation.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        HostAccess(self).write(address, bytes)
    }

    /// Fills `bytes` from `address`. They must lie inside one allocation.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.holding(address, bytes.len() as u64)?.read(address, bytes);
        Ok(())
    }

    /// The live allocation in the same window as `address`.
    #[inline]
    pub(crate) fn near(&self, address: u64) -> Option<&Region> {
        self.allocations.get(Self::slot(address))?.as_ref()
    }

    fn holding(&self, address: u64, bytes: u64) -> Result<&Region, MemoryError> {
        let region = self.near(address).ok_or(MemoryError::Unmapped { address, bytes })?;
        region.check(address, bytes, false)?;
        Ok(region)
    }

    #[inline]
    fn slot(address: u64) -> usize {
        (address >> WINDOW_BITS).wrapping_sub(FIRST_ALLOCATION_WINDOW) as usize
    }
}
