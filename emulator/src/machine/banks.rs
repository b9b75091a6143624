//! Counts LDS bank conflicts.

use super::wave::{Lanes, MAX_LANES, lanes_of};
use crate::architecture::BankRules;

/// A misaligned access of 16 bytes touches five dwords.
const MAX_DWORDS_PER_LANE: usize = 5;

/// The extra cycles that one access of `bytes` by each `active` lane takes.
pub(super) fn conflicts(rules: &BankRules, addresses: &Lanes, active: u64, bytes: u32, is_write: bool) -> u64 {
    let phases = match bytes {
        ..=4 => rules.up_to_4_bytes,
        5..=8 => rules.of_8_bytes,
        _ if is_write => rules.wide_writes,
        _ => rules.wide_reads,
    };
    let mut dwords = [0; MAX_LANES * MAX_DWORDS_PER_LANE];
    let mut extra_cycles = 0;
    for phase in phases {
        let mut count = 0;
        let mut busy_banks = 0u64;
        for lane in lanes_of(phase & active) {
            for dword in addresses[lane] / 4..(addresses[lane] + bytes).div_ceil(4) {
                busy_banks |= 1 << (dword & (rules.count - 1));
                dwords[count] = dword;
                count += 1;
            }
        }
        if (busy_banks.count_ones() as usize) < count {
            extra_cycles += deepest_bank(&mut dwords[..count], rules.count) - 1;
        }
    }
    extra_cycles
}

/// The most distinct dwords that any one bank has to serve.
fn deepest_bank(dwords: &mut [u32], banks: u32) -> u64 {
    dwords.sort_unstable();
    let mut depths = [0u16; 64];
    for same in dwords.chunk_by(|a, b| a == b) {
        depths[(same[0] & (banks - 1)) as usize] += 1;
    }
    depths.into_iter().fold(0, u16::max).into()
}
