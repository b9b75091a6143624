//! Counts LDS bank conflicts.

use super::Access;
use super::wave::{MAX_LANES, lanes_of};
use crate::architecture::BankRules;

/// A misaligned access of 16 bytes touches five dwords.
const MAX_DWORDS_PER_LANE: usize = 5;

/// The extra cycles that an access takes. It must lie inside LDS.
pub(super) fn conflicts(rules: &BankRules, access: Access, is_write: bool) -> u64 {
    let phases = (if is_write { &rules.writes } else { &rules.reads })[access.bytes.div_ceil(4) as usize - 1];
    let dwords = |lane: usize| {
        let address = access.addresses[lane] as u32;
        address / 4..(address + access.bytes).div_ceil(4)
    };
    let mut extra_cycles = 0;
    for lanes in phases.lanes.iter().map(|phase| phase & access.lanes) {
        // With 32 banks, both halves of the mask hold a copy, so that rotating it wraps correctly.
        let copies = if phases.banks == 32 { 1 << 32 | 1 } else { 1u64 };
        let (mut busy, mut shared) = (0u64, 0);
        for span in lanes_of(lanes).map(dwords) {
            let banks = ((copies << (span.end - span.start)) - copies).rotate_left(span.start);
            shared |= busy & banks;
            busy |= banks;
        }
        if shared != 0 {
            extra_cycles += deepest_bank(lanes_of(lanes).flat_map(dwords), phases.banks) - 1;
        }
    }
    extra_cycles
}

/// The most distinct dwords that any one bank has to serve.
fn deepest_bank(dwords: impl Iterator<Item = u32>, banks: u32) -> u64 {
    // Each bank has a chain of the dwords seen in it. Entry 0 ends a chain.
    let mut entries = [(0u16, 0u16); 1 + MAX_LANES * MAX_DWORDS_PER_LANE];
    let (mut heads, mut used, mut deepest) = ([0u16; 64], 0, 1);
    for dword in dwords {
        let head = &mut heads[(dword & (banks - 1)) as usize];
        let (mut entry, mut depth) = (*head, 1);
        while entry != 0 && entries[usize::from(entry)].0 != dword as u16 {
            entry = entries[usize::from(entry)].1;
            depth += 1;
        }
        if entry == 0 {
            used += 1;
            entries[usize::from(used)] = (dword as u16, std::mem::replace(head, used));
            deepest = deepest.max(depth);
        }
    }
    deepest
}
