//! A symmetric heap: every allocation has the same offset on every PE.

use crate::internal::lock;
use crate::{Device, Placement, RuntimeError};
use ordinate_ir::limits;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

const ALIGNMENT: u64 = 256;

/// Some bytes of a [`Heap`], on each of its PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symmetric {
    placement: Placement,
    bytes: u64,
}

impl Symmetric {
    /// Its length on one PE.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// Where it lies.
    pub fn placement(self) -> Placement {
        self.placement
    }

    /// A part of it, or `None` if it has no such bytes.
    pub fn slice(self, bytes: Range<u64>) -> Option<Self> {
        let length = bytes.end.checked_sub(bytes.start).filter(|_| bytes.end <= self.bytes)?;
        Some(Self {
            placement: Placement::new(self.placement.address + bytes.start, self.placement.pe_stride),
            bytes: length,
        })
    }
}

/// Memory of one size on each PE. Dropping it frees all that it gave out.
///
/// On a rank of an MPI job, only that PE's copy is here. All ranks allocate and release alike.
pub struct Heap<'d> {
    device: &'d dyn Device,
    pes: u32,
    whole: Symmetric,
    /// The bytes of each allocation, by its address on PE 0.
    taken: Mutex<BTreeMap<u64, u64>>,
}

impl<'d> Heap<'d> {
    /// The size of a [mailbox](Self::mailbox).
    #[doc(hidden)]
    pub const MAILBOX_BYTES: u64 = 2 << 20;

    /// A heap of `bytes` for each of `pes` PEs, on as many devices as `device` has for them.
    pub fn new(device: &'d dyn Device, pes: u32, bytes: u64) -> Result<Self, RuntimeError> {
        if !(1..=limits::PES).contains(&pes) {
            return Err(RuntimeError::Request(format!("a heap has 1 to {} PEs, not {pes}", limits::PES)));
        }
        let whole = Symmetric { placement: device.allocate_symmetric(pes, bytes)?, bytes };
        Ok(Self { device, pes, whole, taken: Mutex::default() })
    }

    /// The number of PEs.
    pub fn pes(&self) -> u32 {
        self.pes
    }

    /// The bytes from one PE's heap to the next's. On a rank, it leads from an address on PE 0 to the own copy, and to no other.
    pub fn pe_stride(&self) -> u64 {
        self.whole.placement.pe_stride
    }

    /// On a rank: where kernels that use the heap ask the host for collectives.
    ///
    /// A kernel knows of its heap only the stride, which there has no other use. So that is minus this address. It also leaves the
    /// other PEs' addresses far from any memory, so that an access to one faults.
    #[doc(hidden)]
    pub fn mailbox(&self) -> u64 {
        self.pe_stride().wrapping_neg()
    }

    /// The PE of this process, if it is a rank of an MPI job.
    pub fn own_pe(&self) -> Option<u32> {
        self.device.peers().map(|peers| peers.pe())
    }

    /// Room that is aligned to 256 bytes. It holds zeros, or what an earlier allocation left there.
    pub fn allocate(&self, bytes: u64) -> Result<Symmetric, RuntimeError> {
        let (mut taken, base, mut start) = (lock(&self.taken), self.whole.placement.address, 0);
        for (&address, &length) in taken.iter() {
            if address - base - start >= bytes.max(1) {
                break;
            }
            start = (address - base + length.max(1)).next_multiple_of(ALIGNMENT);
        }
        let full =
            || RuntimeError::Request(format!("the heap of {} bytes has no room for {bytes} more", self.whole.bytes));
        let room = self.whole.slice(start..start.saturating_add(bytes)).ok_or_else(full)?;
        taken.insert(room.placement.address, bytes);
        Ok(room)
    }

    /// Gives back a whole allocation, once every launch so far has finished.
    pub fn release(&self, allocation: Symmetric) -> Result<(), RuntimeError> {
        if lock(&self.taken).get(&allocation.placement.address) != Some(&allocation.bytes) {
            return Err(RuntimeError::Request("that is not a whole allocation of this heap".to_owned()));
        }
        self.device.finish().map(|()| _ = lock(&self.taken).remove(&allocation.placement.address))
    }

    /// Refuses memory that is not in one of this heap's allocations.
    #[doc(hidden)]
    pub fn check(&self, memory: Symmetric) -> Result<(), RuntimeError> {
        let (taken, start) = (lock(&self.taken), memory.placement.address);
        match taken.range(..=start).next_back() {
            Some((address, length)) if start + memory.bytes <= address + length => Ok(()),
            _ => Err(RuntimeError::Request("the memory was released, or belongs to another heap".to_owned())),
        }
    }

    fn address(&self, pe: u32, memory: Symmetric) -> Result<u64, RuntimeError> {
        if pe >= self.pes {
            return Err(RuntimeError::Request(format!("there is no PE {pe} among {}", self.pes)));
        }
        self.check(memory).map(|()| memory.placement.on(pe))
    }

    /// Fills one PE's copy. On a rank, a call for another PE does nothing: that is for the same call on its own rank.
    pub fn write(&self, pe: u32, memory: Symmetric, contents: &[u8]) -> Result<(), RuntimeError> {
        if contents.len() as u64 != memory.bytes {
            return Err(RuntimeError::Request(format!(
                "the memory holds {} bytes, and {} were given",
                memory.bytes,
                contents.len()
            )));
        }
        let address = self.address(pe, memory)?;
        if self.own_pe().is_none_or(|own| own == pe) { self.device.write(address, contents) } else { Ok(()) }
    }

    /// One PE's copy, once every launch so far has finished. In an MPI job, every rank must call it, each for any PE.
    pub fn read(&self, pe: u32, memory: Symmetric) -> Result<Vec<u8>, RuntimeError> {
        let Some(peers) = self.device.peers() else { return self.read_here(pe, memory) };
        let fetch = || {
            self.address(pe, memory)?;
            let deed = format!(
                "read {} bytes at {} in the heap",
                memory.bytes,
                memory.placement.address - self.whole.placement.address
            );
            let wishes = peers.exchange(
                peers.everyone(),
                &deed,
                (0..self.pes).map(|other| vec![u8::from(other == pe)]).collect(),
            )?;
            let own = if wishes.contains(&vec![1]) { self.read_own(memory)? } else { Vec::new() };
            let copies = wishes.iter().map(|wish| if *wish == [1] { own.clone() } else { Vec::new() });
            Ok(peers.exchange(peers.everyone(), &deed, copies.collect())?.swap_remove(pe as usize))
        };
        fetch().map_err(|error| peers.fail(error))
    }

    /// The copy of [this process's PE](Self::own_pe), for which no other rank is needed.
    pub fn read_own(&self, memory: Symmetric) -> Result<Vec<u8>, RuntimeError> {
        let no_rank = || RuntimeError::Request("all the PEs are in this process, so name the one to read".to_owned());
        self.read_here(self.own_pe().ok_or_else(no_rank)?, memory)
    }

    fn read_here(&self, pe: u32, memory: Symmetric) -> Result<Vec<u8>, RuntimeError> {
        let (address, mut contents) = (self.address(pe, memory)?, vec![0; memory.bytes as usize]);
        self.device.read(address, &mut contents).map(|()| contents)
    }
}

impl Drop for Heap<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        let _ = self.device.finish();
        let _ = self.device.free(self.whole.placement.address);
    }
}
