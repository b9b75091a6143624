//! Dense matrix instructions: MFMA on CDNA, and WMMA on RDNA. They ignore EXEC.

mod form;
mod layout;
mod numbers;
mod product;

use half::f16;

use super::Decoded;
use super::source::Uniform;
use super::value::Value;
use crate::DecodeError;
use crate::decode::{Decoder, File, Term, Use};
use crate::lanes::MAX_LANES;
use form::{Form, Format};
use layout::{Broadcast, Layout};
use product::{Addend, Factor, Product};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    Form::named(mnemonic).map(|form| bind(form, decoder))
}

fn bind(form: Form, decoder: &mut Decoder) -> Decoded {
    let one_block = Layout { form, blocks: 1, target: decoder.target };
    let skips_halves = one_block.skips_halves();
    let operand = decoder.operand(if skips_halves { Use::Update } else { Use::Write })?;
    let Term::Registers(destination) = operand.term else { return Err(operand.unsupported()) };
    let blocks = match decoder.target.is_rdna() {
        true => 1,
        false => destination.count * 32 * MAX_LANES / (form.side * form.side * form.output.bits()),
    };
    let layout = Layout { blocks, ..one_block };
    if destination.file != File::Vector || destination.count != layout.output_registers() {
        return Err(operand.unsupported());
    }

    let signed = if form.input == Format::U8 { bits_among(decoder, "neg_lo", 0b011)? } else { 0 };
    let mut factor = |index: u32| {
        let format = if signed >> index & 1 != 0 { Format::I8 } else { form.input };
        decoder.registers(File::Vector, layout.input_registers(), Use::Read).map(|first| Factor { first, format })
    };
    let factors = [factor(0)?, factor(1)?];
    let addend = addend(decoder, layout)?;
    let in_high_halves = skips_halves && bits_among(decoder, "op_sel", 0b100)? != 0;
    let kept_bits = match (skips_halves, in_high_halves) {
        (false, _) => 0,
        (true, false) => 0xffff_0000,
        (true, true) => 0xffff,
    };
    let tiles = layout.tiles(broadcast(decoder, layout)?, in_high_halves);
    let product = Product { layout, tiles, factors, addend, destination: destination.first, kept_bits };
    Ok(Box::new(move |wave, context| {
        context.report.counters.matrix_ops += 1;
        product.execute(wave, &mut context.matrix_staging)
    }))
}

/// Takes a list of bits, of which only the `allowed` ones may be set.
fn bits_among(decoder: &mut Decoder, name: &str, allowed: u32) -> Result<u32, DecodeError> {
    let bits = decoder.bit_list(name).unwrap_or(0);
    if bits & !allowed == 0 { Ok(bits) } else { Err(DecodeError::Modifier(name.to_owned())) }
}

fn addend(decoder: &mut Decoder, layout: Layout) -> Result<Addend, DecodeError> {
    let (operand, count) = (decoder.operand(Use::Read)?, layout.output_registers());
    let of = match (operand.term, layout.form.output) {
        (Term::Registers(found), _) if found.file == File::Vector && found.count == count => {
            return Ok(Addend::Registers(found.first));
        }
        (Term::Integer(_) | Term::Float(_), Format::F64) => f64::TYPE,
        (Term::Integer(_) | Term::Float(_), Format::F32 | Format::I32) => f32::TYPE,
        (Term::Float(_), Format::F16) | (Term::Integer(0), _) => f16::TYPE,
        _ => return Err(operand.unsupported()),
    };
    let Uniform::Constant(bits) = Uniform::new(&operand, of)? else { return Err(operand.unsupported()) };
    let words = match of.bits {
        16 => [bits as u32 * 0x1_0001; 2],
        32 => [bits as u32; 2],
        _ => bits.words(),
    };
    Ok(Addend::Constant((0..count).map(|register| [words[register % 2]; MAX_LANES]).collect()))
}

/// Other forms give these bits other meanings or none, so there they are left over, and refused.
fn broadcast(decoder: &mut Decoder, layout: Layout) -> Result<Broadcast, DecodeError> {
    if layout.blocks == 1 || layout.form.input == Format::F64 {
        return Ok(Broadcast::default());
    }
    let [group_bits, source_block, lane_pattern] = ["cbsz", "abid", "blgp"].map(|name| decoder.number(name) as usize);
    if group_bits > layout.blocks.ilog2() as usize {
        return Err(DecodeError::Modifier(format!("cbsz:{group_bits}")));
    }
    if source_block >> group_bits != 0 {
        return Err(DecodeError::Modifier(format!("abid:{source_block}")));
    }
    Ok(Broadcast { group_bits, source_block, lane_pattern })
}
