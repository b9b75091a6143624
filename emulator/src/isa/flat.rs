//! The `global_`, `scratch_` and `flat_` loads, stores and atomics.

use super::Decoded;
use super::atomic::Atomic;
use super::transfer::{Data, Format, take_cache_policy};
use crate::DecodeError;
use crate::decode::{Decoder, EXEC, File, Registers, Use};
use crate::machine::{Context, MAX_LANES, Space, Trap, Wave, lanes_of};
use crate::memory::{LDS_APERTURE, SCRATCH_APERTURE};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let (segment, rest) = mnemonic.split_once('_')?;
    let space = match segment {
        "global" => Some(Space::Global),
        "scratch" => Some(Space::Scratch),
        "flat" => None,
        _ => return None,
    };
    Some(match rest.split_once('_')? {
        ("load", format) => load(decoder, space, Format::parse(format)?),
        ("store", format) => store(decoder, space, Format::parse(format)?),
        ("atomic", name) => atomic(decoder, space, Atomic::global(name)?),
        _ => return None,
    })
}

fn load(decoder: &mut Decoder, space: Option<Space>, format: Format) -> Decoded {
    let data = Data::destination(decoder, format, 1)?;
    let vector = decoder.registers_or_off(File::Vector)?;
    let access = Access::decode(decoder, space, vector, format.bytes, false)?;
    Ok(Box::new(move |wave, context| {
        access.each_lane(wave, context, |wave, context, lane, place| {
            let value = context.load(wave, lane, place, format.bytes)?;
            data.set(wave, lane, value);
            Ok(())
        })
    }))
}

fn store(decoder: &mut Decoder, space: Option<Space>, format: Format) -> Decoded {
    let vector = decoder.registers_or_off(File::Vector)?;
    let data = Data::source(decoder, format)?;
    let access = Access::decode(decoder, space, vector, format.bytes, true)?;
    Ok(Box::new(move |wave, context| {
        access.each_lane(wave, context, |wave, context, lane, place| {
            let value = data.get(wave, lane);
            context.store(wave, lane, place, format.bytes, value)
        })
    }))
}

fn atomic(decoder: &mut Decoder, space: Option<Space>, atomic: Atomic) -> Decoded {
    let dwords = atomic.dwords();
    // On an atomic, `sc0` asks for the old value.
    let returns = decoder.flag("sc0");
    let result = returns.then(|| decoder.registers(File::Vector, dwords, Use::Write)).transpose()?;
    let vector = decoder.registers_or_off(File::Vector)?;
    let data_dwords = if atomic.compares { 2 * dwords } else { dwords };
    let data = decoder.registers(File::Vector, data_dwords, Use::Read)?;
    let access = Access::decode(decoder, space, vector, atomic.bytes, true)?;
    Ok(Box::new(move |wave, context| {
        access.each_lane(wave, context, |wave, context, lane, place| {
            let value = wave.lane(data, dwords, lane) as u64;
            let expected = wave.lane(data + dwords, data_dwords - dwords, lane) as u64;
            let change = |old| (atomic.apply)(old, value, expected);
            let old = context.update(wave, lane, place, atomic.bytes, change)?;
            if let Some(result) = result {
                wave.set_lane(result, dwords, lane, old.into());
            }
            Ok(())
        })
    }))
}

/// Where each lane's access goes: the sum of a vector part, a scalar part and an offset.
struct Access {
    /// `None` for a flat access, whose address selects the memory.
    space: Option<Space>,
    vector: Option<Registers>,
    scalar: Option<Registers>,
    offset: i64,
    bytes: u32,
    is_write: bool,
}

impl Access {
    /// Takes what follows the data operand.
    fn decode(
        decoder: &mut Decoder,
        space: Option<Space>,
        vector: Option<Registers>,
        bytes: u32,
        is_write: bool,
    ) -> Result<Self, DecodeError> {
        let scalar = if space.is_some() { decoder.registers_or_off(File::Scalar)? } else { None };
        take_cache_policy(decoder);
        decoder.implicit_mask(EXEC, Use::Read);
        Ok(Self { space, vector, scalar, offset: decoder.number("offset"), bytes, is_write })
    }

    #[inline]
    fn each_lane(
        &self,
        wave: &mut Wave,
        context: &mut Context,
        access: impl Fn(&mut Wave, &mut Context, usize, (Space, u64)) -> Result<(), Box<Trap>>,
    ) -> Result<(), Box<Trap>> {
        let scalar = self.scalar.map_or(0, |scalar| wave.scalar(scalar.first, scalar.count));
        let base = scalar.wrapping_add_signed(self.offset);
        let (mut lds_lanes, mut lds_addresses) = (0, [0; MAX_LANES]);
        for lane in lanes_of(wave.exec()) {
            let vector = self.vector.map_or(0, |vector| wave.lane(vector.first, vector.count, lane));
            let address = base.wrapping_add(vector as u64);
            // The aperture is chosen before the offset is added.
            let space = self.space.unwrap_or_else(|| aperture(vector as u64));
            if space == Space::Lds {
                lds_lanes |= 1 << lane;
                lds_addresses[lane] = address as u32;
            }
            access(wave, context, lane, (space, address))?;
        }
        if lds_lanes != 0 {
            context.count_bank_conflicts(&lds_addresses, lds_lanes, self.bytes, self.is_write);
        }
        Ok(())
    }
}

fn aperture(address: u64) -> Space {
    match address & !0xffff_ffff {
        LDS_APERTURE => Space::Lds,
        SCRATCH_APERTURE => Space::Scratch,
        _ => Space::Global,
    }
}
