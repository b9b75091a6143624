//! Loads into scalar registers.

use super::Decoded;
use super::source::Uniform;
use super::value::Value;
use crate::decode::{Decoder, File, Term, Use};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let dwords = match mnemonic {
        "s_load_dword" => 1,
        "s_load_dwordx2" => 2,
        "s_load_dwordx4" => 4,
        "s_load_dwordx8" => 8,
        "s_load_dwordx16" => 16,
        _ => return None,
    };
    Some(load(decoder, dwords))
}

fn load(decoder: &mut Decoder, dwords: usize) -> Decoded {
    let first = decoder.registers(File::Scalar, dwords, Use::Write)?;
    let base = decoder.registers(File::Scalar, 2, Use::Read)?;
    let operand = decoder.operand(Use::Read)?;
    // An immediate offset is signed, and one in a register is not.
    let offset = match operand.term {
        Term::Literal(value) => Uniform::Constant(value as u64),
        _ => Uniform::new(&operand, u32::TYPE)?,
    };
    let immediate = decoder.number("offset");
    super::transfer::take_cache_policy(decoder);
    Ok(Box::new(move |wave, context| {
        let address = wave.scalar(base, 2).wrapping_add(offset.read(wave));
        // The hardware ignores the two low bits.
        let address = address.wrapping_add_signed(immediate) & !3;
        context.load_scalars(address, &mut wave.scalars[first..first + dwords])
    }))
}
