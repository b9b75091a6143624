//! A transfer as MPI's own collectives, in pieces that take the same range of bytes from each block.

use crate::device::peers::Transfer;
use crate::device::staging::Staging;
use mpi::ffi;
use mpi::raw::AsRaw;
use mpi::topology::{Communicator, SimpleCommunicator};
use ordinate_ir::CollectiveKind;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

/// A staged piece has this many bytes over all its blocks, unless each would then have too few to be worth a copy and a message.
const STAGED_BYTES: u64 = 8 << 20;
const LEAST_STAGED_BYTES: u64 = 256 << 10;
/// MPI counts in 31 bits.
const DIRECT_BYTES: u64 = 1 << 30;

impl Transfer {
    /// The blocks of the source and of the destination.
    pub(super) fn blocks(&self) -> [u64; 2] {
        [self.kind == CollectiveKind::Alltoall, self.kind.has_blocks()]
            .map(|has| if has { self.team.size.into() } else { 1 })
    }

    /// The bytes of one block in a staged piece.
    pub(super) fn piece_bytes(&self) -> u64 {
        (STAGED_BYTES / self.blocks()[1]).max(LEAST_STAGED_BYTES).next_multiple_of(16).min(self.bytes)
    }

    fn pieces(&self, length: u64) -> Vec<Range<u64>> {
        (0..self.bytes).step_by(length.max(1) as usize).map(|start| start..self.bytes.min(start + length)).collect()
    }

    /// The copies of a piece of so many blocks: each one's place in the staging, and its distance from the first block's start.
    fn copies(&self, piece: &Range<u64>, blocks: u64) -> impl Iterator<Item = (Range<usize>, u64)> {
        let (length, start, pitch) = (piece.end - piece.start, piece.start, self.bytes);
        let (count, length) = if length == pitch { (1, blocks * length) } else { (blocks, length) };
        (0..count).map(move |block| ((block * length) as usize..((block + 1) * length) as usize, block * pitch + start))
    }
}

/// One MPI call, on `length` bytes of each block. Blocks lie `pitch` apart, and a broadcast works in place on `received`.
///
/// Both pointers must be to as many such blocks as the kind has, in memory that MPI can reach.
unsafe fn call(
    team: &SimpleCommunicator,
    kind: CollectiveKind,
    [sent, received]: [*mut c_void; 2],
    [length, pitch]: [u64; 2],
) {
    // SAFETY: the caller vouches for the buffers, and the types are made and freed here.
    unsafe {
        let (bytes, team, length) = (ffi::RSMPI_UINT8_T, team.as_raw(), length as i32);
        let (mut run, mut block, mut count) = (bytes, bytes, length);
        let has_gaps = kind.has_blocks() && pitch != length as u64;
        if has_gaps {
            ffi::MPI_Type_contiguous(std::mem::replace(&mut count, 1), bytes, &mut run);
            ffi::MPI_Type_create_resized(run, 0, pitch as ffi::MPI_Aint, &mut block);
            ffi::MPI_Type_commit(&mut block);
        }
        match kind {
            CollectiveKind::Alltoall => ffi::MPI_Alltoall(sent, count, block, received, count, block, team),
            CollectiveKind::Broadcast { root, .. } => ffi::MPI_Bcast(received, length, bytes, root.cast_signed(), team),
            _ => ffi::MPI_Allgather(sent, length, bytes, received, count, block, team),
        };
        if has_gaps {
            [run, block].iter_mut().for_each(|own| _ = ffi::MPI_Type_free(own));
        }
    }
}

/// Hands MPI the device's own addresses.
///
/// They must be of enough memory, and MPI must be able to reach it.
pub(super) unsafe fn direct(team: &SimpleCommunicator, transfer: &Transfer) {
    let (Transfer { kind, source, destination, bytes, .. }, rank) = (*transfer, team.rank());
    let is_root = matches!(kind, CollectiveKind::Broadcast { root, .. } if root.cast_signed() == rank);
    for Range { start, end } in transfer.pieces(DIRECT_BYTES) {
        let [sent, received] = [source, destination].map(|own| with_exposed_provenance_mut((own + start) as usize));
        // SAFETY: the caller vouches for the memory, and the piece lies within each block.
        unsafe {
            call(team, kind, [sent, if is_root { sent } else { received }], [end - start, bytes]);
            if is_root && transfer.writes(rank.unsigned_abs()) {
                let (count, of, ignored) = ((end - start) as i32, ffi::RSMPI_UINT8_T, ffi::RSMPI_STATUS_IGNORE);
                ffi::MPI_Sendrecv(sent, count, of, rank, 0, received, count, of, rank, 0, team.as_raw(), ignored);
            }
        }
    }
}

/// While MPI moves one piece, the next is on its way from the device, and the one before on its way back.
///
/// `stagings` has two for each way, each with room for a piece of every block. They keep any failure of a copy: the calls go on
/// regardless, since the other members are in them.
pub(super) fn staged(team: &SimpleCommunicator, transfer: &Transfer, stagings: &mut [Box<dyn Staging + '_>]) {
    let (rank, [read, written], pieces) =
        (team.rank().unsigned_abs(), transfer.blocks(), transfer.pieces(transfer.piece_bytes()));
    let (sends, (outgoing, incoming)) =
        (!matches!(transfer.kind, CollectiveKind::Broadcast { root, .. } if root != rank), stagings.split_at_mut(2));
    for number in 0..=pieces.len() {
        for (place, offset) in
            pieces.get(number).filter(|_| sends).into_iter().flat_map(|own| transfer.copies(own, read))
        {
            outgoing[number % 2].fetch(place, transfer.source + offset);
        }
        let Some(number) = number.checked_sub(1) else { continue };
        let length = pieces[number].end - pieces[number].start;
        let sent = outgoing[number % 2].bytes()[..(read * length) as usize].as_mut_ptr();
        let receiver = if transfer.kind.has_blocks() { &mut incoming[number % 2] } else { &mut outgoing[number % 2] };
        let received = receiver.bytes()[..(written * length) as usize].as_mut_ptr();
        // SAFETY: both were just cut to the lengths of their blocks, and no copy is using them.
        unsafe { call(team, transfer.kind, [sent.cast(), received.cast()], [length; 2]) };
        for (place, offset) in transfer.copies(&pieces[number], written).filter(|_| transfer.writes(rank)) {
            receiver.deliver(place, transfer.destination + offset);
        }
    }
}
