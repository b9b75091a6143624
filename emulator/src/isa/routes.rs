//! Patterns of movement between lanes, and what a lane gets when its source is missing.

use crate::decode::Decoder;
use crate::lanes::{Lanes, MAX_LANES};

const NOWHERE: u8 = MAX_LANES as u8;

/// For each lane, the lane that it reads.
pub(super) struct Route([u8; MAX_LANES]);

impl Route {
    /// `source` answers `None` for a lane that would read beyond its row or wave.
    #[inline]
    pub fn new(source: impl Fn(usize) -> Option<usize>) -> Self {
        Self(std::array::from_fn(|lane| source(lane).map_or(NOWHERE, |source| source as u8)))
    }

    /// Each lane's source value, or zero if that lane is not `readable`.
    pub fn carry(&self, values: &Lanes, readable: u64) -> Lanes {
        self.0.map(|from| if is_among(from, readable) { values[usize::from(from)] } else { 0 })
    }
}

#[inline]
fn is_among(lane: u8, lanes: u64) -> bool {
    lane < NOWHERE && lanes >> lane & 1 == 1
}

/// The `fi` and `bound_ctrl` bits. A source is missing if it is out of range, or inactive without `fi`.
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub reads_inactive: bool,
    /// Otherwise a lane whose source is missing writes nothing.
    pub zero_if_missing: bool,
}

impl Fetch {
    pub const ZERO_IF_MISSING: Self = Self { reads_inactive: false, zero_if_missing: true };
    pub const ANY_LANE: Self = Self { reads_inactive: true, zero_if_missing: true };

    pub fn decode(decoder: &mut Decoder) -> Self {
        Self { reads_inactive: decoder.flag("fi:1"), zero_if_missing: decoder.flag("bound_ctrl:1") }
    }

    pub fn readable(self, exec: u64) -> u64 {
        if self.reads_inactive { u64::MAX } else { exec }
    }

    /// The lanes that write a result.
    pub fn written(self, route: &Route, exec: u64) -> u64 {
        if self.zero_if_missing {
            return exec;
        }
        let readable = self.readable(exec);
        exec & route.0.iter().rfold(0, |found, &from| found << 1 | u64::from(is_among(from, readable)))
    }
}

/// Takes the control of a DPP16 instruction, if there is one. A row is 16 lanes.
pub(super) fn dpp16(decoder: &mut Decoder) -> Option<Route> {
    if let Some(picks) = decoder.list::<4>("quad_perm") {
        return Some(Route::new(|lane| Some(lane & !3 | picks[lane % 4])));
    }
    decoder.modifier(|text| {
        let (name, by) = text.split_once(':').unwrap_or((text, "0"));
        let by: usize = by.parse().ok().filter(|&by| by < 32)?;
        let source: fn(usize, usize) -> Option<usize> = match (name, by) {
            ("row_shl", _) => |lane, by| (lane % 16 + by < 16).then(|| lane + by),
            ("row_shr", _) => |lane, by| (lane % 16 >= by).then(|| lane - by),
            ("row_ror", _) => |lane, by| Some(lane & !15 | lane.wrapping_sub(by) & 15),
            ("wave_shl", _) => |lane, _| (lane < 63).then(|| lane + 1),
            ("wave_shr", _) => |lane, _| lane.checked_sub(1),
            ("wave_rol", _) => |lane, _| Some((lane + 1) % 64),
            ("wave_ror", _) => |lane, _| Some((lane + 63) % 64),
            ("row_mirror", _) => |lane, _| Some(lane ^ 15),
            ("row_half_mirror", _) => |lane, _| Some(lane ^ 7),
            ("row_bcast", 15) => |lane, _| (lane & !15).checked_sub(1),
            ("row_bcast", 31) => |lane, _| (lane >= 32).then_some(31),
            ("row_newbcast" | "row_share", _) => |lane, by| Some(lane & !15 | by),
            ("row_xmask", _) => |lane, by| Some(lane ^ by),
            _ => return None,
        };
        Some(Route::new(|lane| source(lane, by)))
    })
}

/// Takes the selectors of a DPP8 instruction, if there are any.
pub(super) fn dpp8(decoder: &mut Decoder) -> Option<Route> {
    decoder.list::<8>("dpp8").map(|picks| Route::new(|lane| Some(lane & !7 | picks[lane % 8])))
}

/// The route that the 16-bit `pattern` of `ds_swizzle` encodes. It stays within each 32 lanes.
pub(super) fn swizzle(pattern: usize) -> Route {
    let [low, middle, high] = [0, 5, 10].map(|shift| pattern >> shift & 31);
    Route::new(|lane| {
        let source = match pattern {
            // The FFT mode: bit reversal, but for the bits that `low` keeps.
            0xe000.. => usize::from((lane as u8).reverse_bits() >> 3) >> low.count_ones() | lane & low,
            0xc000.. => {
                let rotated = if high & 1 == 0 { lane + middle } else { lane.wrapping_sub(middle) };
                lane & low | rotated & !low
            }
            0x8000.. => lane & !3 | pattern >> (lane % 4 * 2) & 3,
            _ => (lane & low | middle) ^ high,
        };
        Some(lane & 32 | source & 31)
    })
}
