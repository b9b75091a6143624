//! One wave's access to one memory, and how its bytes map to registers.

use crate::lanes::{Lanes, MAX_LANES};

/// The memory that an address refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Lds,
    Scratch,
}

/// An address for each lane. Outside global memory, only the low 32 bits count.
pub(crate) type Addresses = [u64; MAX_LANES];

#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub space: Space,
    pub lanes: u64,
    pub addresses: &'a Addresses,
    /// For each lane: 1, 2, 4, 8, 12 or 16.
    pub bytes: u32,
}

/// Calls a function whose first generic parameter is the size of an access, so that its copies have
/// a fixed length.
macro_rules! sized {
    ($bytes:expr, $receiver:ident.$method:ident($($argument:expr),*)) => {
        match $bytes {
            1 => $receiver.$method::<1>($($argument),*),
            2 => $receiver.$method::<2>($($argument),*),
            4 => $receiver.$method::<4>($($argument),*),
            8 => $receiver.$method::<8>($($argument),*),
            12 => $receiver.$method::<12>($($argument),*),
            _ => $receiver.$method::<16>($($argument),*),
        }
    };
}

pub(crate) use sized;

/// The low bytes of one lane of `registers`.
#[inline(always)]
pub(crate) fn lane_bytes<const BYTES: usize>(registers: &[Lanes], lane: usize) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    for dword in 0..BYTES.div_ceil(4) {
        let length = BYTES.min(4);
        bytes[4 * dword..][..length].copy_from_slice(&registers[dword][lane].to_le_bytes()[..length]);
    }
    bytes
}

/// Fills one lane of `registers` from the start of `bytes`, extending with zeros to a whole register.
#[inline(always)]
pub(crate) fn set_lane_bytes<const BYTES: usize>(registers: &mut [Lanes], lane: usize, bytes: &[u8]) {
    let bytes = &bytes[..BYTES];
    for dword in 0..BYTES.div_ceil(4) {
        let (length, mut word) = (BYTES.min(4), [0; 4]);
        word[..length].copy_from_slice(&bytes[4 * dword..][..length]);
        registers[dword][lane] = u32::from_le_bytes(word);
    }
}

/// Replaces a little-endian number of 4 or 8 bytes by `change` of it, and says whether that differs.
pub(crate) fn change_number(bytes: &mut [u8], change: impl FnOnce(u64) -> u64) -> bool {
    let mut old = [0; 8];
    old[..bytes.len()].copy_from_slice(bytes);
    bytes.copy_from_slice(&change(u64::from_le_bytes(old)).to_le_bytes()[..bytes.len()]);
    *bytes != old[..bytes.len()]
}
