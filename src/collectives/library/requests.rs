//! What the library's functions ask of the host, where each PE is a process.
//!
//! Each wave of a launch has a slot in the heap's mailbox. After its two flags, a slot has the numbers of
//! [`CollectiveFunction::REQUEST`]. `operation` is the function's place in [`functions`](super::table::functions), with the root and the
//! active set's flag above it, and `team` has the start, the stride and the size, in 16 bits each.

use super::table::functions;
use ordinate_ir::{CollectiveKind, Scalar, Team};
use ordinate_runtime::internal::{Mailbox, Transfer};
use ordinate_runtime::{Dispatch, Heap, RuntimeError};
use ordinate_transforms::internal::CollectiveFunction;

pub(super) const SLOT_BYTES: u64 = 64;
/// From a slot's start to its numbers.
pub(super) const NUMBERS_OFFSET: u64 = 16;

/// The host does not know a module's wave size, and so watches the slots that the shortest waves would need.
const SHORTEST_WAVE: u64 = 32;

/// The slots of a launch. `origin` is an address in this PE's heap that has the same offset on all.
pub(crate) fn mailbox<'a>(heap: &'a Heap<'_>, origin: u64, dispatch: &Dispatch) -> Result<Mailbox<'a>, RuntimeError> {
    let [workgroups, workitems] =
        [dispatch.grid, dispatch.block].map(|sizes| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul));
    let (slots, most, functions) =
        (workgroups.saturating_mul(workitems.div_ceil(SHORTEST_WAVE)), Heap::MAILBOX_BYTES / SLOT_BYTES, functions());
    if slots > most {
        return Err(RuntimeError::Request(format!(
            "`{}` has {slots} groups of {SHORTEST_WAVE} workitems, and a rank serves up to {most}",
            dispatch.kernel
        )));
    }
    let decode = move |_, slot: &[u8]| {
        let numbers: [u64; CollectiveFunction::REQUEST.len()] =
            std::array::from_fn(|place| u64::from_le_bytes(slot[NUMBERS_OFFSET as usize..].as_chunks().0[place]));
        let ([operation, team, count, source, destination, sync], field) =
            (numbers, |of: u64, place: u32| u32::from((of >> (16 * place)) as u16));
        let team = Team::world(heap.pes()).split(Team {
            start: field(team, 0),
            stride: field(team, 1),
            size: field(team, 2),
        })?;
        // A bare synchronisation moves nothing.
        let (kind, scalar, count) = match functions.get(field(operation, 0) as usize)?.operation {
            None => (CollectiveKind::Fcollect, Scalar::U8, 0),
            Some((CollectiveKind::Broadcast { .. }, scalar)) => (
                CollectiveKind::Broadcast { root: field(operation, 1), skips_root: field(operation, 2) != 0 },
                scalar,
                count,
            ),
            Some((kind, scalar)) => (kind, scalar, count),
        };
        let transfer =
            Transfer { kind, scalar, team, bytes: count.checked_mul(scalar.bytes() as u64)?, source, destination };
        // One wave or workgroup uses a team's state at a time, so its place tells the requests apart.
        Some((sync.checked_sub(origin)?, transfer))
    };
    Ok(Mailbox { address: heap.mailbox(), slots, slot_bytes: SLOT_BYTES, decode: Box::new(decode) })
}
