//! What the vector memory families share: how bytes in memory map to registers.

use crate::DecodeError;
use crate::decode::{Decoder, File, Use};
use crate::machine::Wave;

/// Takes the modifiers that choose a cache level or a scope. Memory here is always coherent.
pub(super) fn take_cache_policy(decoder: &mut Decoder) {
    for flag in ["sc0", "sc1", "nt", "glc"] {
        decoder.flag(flag);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub bytes: u32,
    signed: bool,
    /// For a `d16` form, the first bit of the register half that it uses.
    half: Option<u32>,
}

impl Format {
    /// Parses the end of a mnemonic, such as `dwordx2`, `b64`, `sbyte` or `u8_d16_hi`.
    pub fn parse(name: &str) -> Option<Self> {
        let (name, half) = match (name.strip_suffix("_d16_hi"), name.strip_suffix("_d16")) {
            (Some(name), _) => (name, Some(16)),
            (_, Some(name)) => (name, Some(0)),
            _ => (name, None),
        };
        let (bytes, signed) = match name {
            "byte" | "ubyte" | "b8" | "u8" => (1, false),
            "sbyte" | "i8" => (1, true),
            "short" | "ushort" | "b16" | "u16" => (2, false),
            "sshort" | "i16" => (2, true),
            "dword" | "b32" => (4, false),
            "dwordx2" | "b64" => (8, false),
            "dwordx3" | "b96" => (12, false),
            "dwordx4" | "b128" => (16, false),
            _ => return None,
        };
        Some(Self { bytes, signed, half })
    }

    pub fn dwords(self) -> usize {
        self.bytes.div_ceil(4) as usize
    }
}

/// The registers that a load fills or a store empties.
#[derive(Clone, Copy)]
pub(super) struct Data {
    first: usize,
    format: Format,
    keeps_other_half: bool,
}

impl Data {
    pub fn source(decoder: &mut Decoder, format: Format) -> Result<Self, DecodeError> {
        let first = decoder.registers(File::Vector, format.dwords(), Use::Read)?;
        Ok(Self { first, format, keeps_other_half: false })
    }

    /// A destination with room for `count` values of `format`. This refers to the first.
    pub fn destination(decoder: &mut Decoder, format: Format, count: usize) -> Result<Self, DecodeError> {
        let keeps_other_half = format.half.is_some() && !decoder.target.sram_ecc;
        let usage = if keeps_other_half { Use::Update } else { Use::Write };
        let first = decoder.registers(File::Vector, count * format.dwords(), usage)?;
        Ok(Self { first, format, keeps_other_half })
    }

    /// The registers of the value after this one.
    pub fn following(self) -> Self {
        Self { first: self.first + self.format.dwords(), ..self }
    }

    #[inline]
    pub fn get(self, wave: &Wave, lane: usize) -> u128 {
        wave.lane(self.first, self.format.dwords(), lane) >> self.format.half.unwrap_or(0)
    }

    #[inline]
    pub fn set(self, wave: &mut Wave, lane: usize, mut value: u128) {
        if self.format.signed {
            let unused = 32 - 8 * self.format.bytes;
            value = ((value as i32) << unused >> unused) as u128;
        }
        if let Some(shift) = self.format.half {
            let old = if self.keeps_other_half { wave.vectors[self.first][lane] } else { 0 };
            value = u128::from(old & !(0xffff << shift)) | (value & 0xffff) << shift;
        }
        wave.set_lane(self.first, self.format.dwords(), lane, value);
    }
}
