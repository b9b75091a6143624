//! The vector ALU. Its tables say what one lane computes; operand forms, modifiers and masks are
//! applied here, for all of them alike.

mod compare;
mod convert;
mod division;
mod float;
mod integer;
mod modes;
mod operands;
mod operation;
mod packed;

use super::Decoded;
use super::source::Uniform;
use super::value::{Type, Value};
use crate::FaultKind;
use crate::decode::{Decoder, EXEC, FIRST_AGPR, File, M0, Use, VCC};
use crate::machine::{Context, MAX_LANES, Trap, Wave};
use modes::OutputModifiers;
use operands::{Destination, Location, Selectors, Source};
use operation::{Compute, Inputs, MaskIn, MaskOut, Operation, Planes};

const TABLES: [fn(&str) -> Option<Operation>; 6] =
    [integer::lookup, float::lookup, compare::lookup, convert::lookup, packed::lookup, division::lookup];

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let name = mnemonic.strip_prefix("v_")?;
    let encodings = ["_e32", "_e64", "_sdwa"];
    let name = encodings.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    let operation = TABLES.iter().find_map(|table| table(name))?;
    Some(bind(operation, decoder))
}

/// Room for an instruction's operands and result, so that executing one allocates nothing.
pub(crate) struct Staging {
    sources: [Planes; 3],
    result: Planes,
}

impl Staging {
    pub fn new() -> Self {
        Self { sources: [[[0; MAX_LANES]; 2]; 3], result: [[0; MAX_LANES]; 2] }
    }
}

#[derive(Clone, Copy)]
struct Operands {
    destination: Option<Destination>,
    sources: [Source; 3],
}

/// An operation with its operands.
struct Bound {
    compute: Compute,
    operands: Operands,
    result: Type,
    output: OutputModifiers,
    mask_in: Uniform,
    mask_out: Option<usize>,
    writes_exec: bool,
}

fn bind(mut operation: Operation, decoder: &mut Decoder) -> Decoded {
    let mask_dwords = decoder.mask_dwords();
    let selectors = Selectors::decode(decoder, &operation)?;
    let destination =
        (operation.result.is_present()).then(|| Destination::decode(decoder, &operation, &selectors)).transpose()?;
    let mask_out = (operation.mask_out != MaskOut::None)
        .then(|| decoder.registers(File::Scalar, mask_dwords, Use::Write))
        .transpose()?;

    let mut sources = [Source::plain(Location::Uniform(Uniform::Constant(0)), <()>::TYPE); 3];
    for (index, of) in operation.sources.into_iter().enumerate().filter(|(_, of)| of.is_present()) {
        sources[index] = match destination {
            Some(destination) if index == 2 && operation.accumulates => {
                Source::plain(Location::Vector(destination.first), of)
            }
            _ => Source::decode(decoder, &operation, &selectors, index)?,
        };
    }
    let mask_in = match operation.mask_in {
        MaskIn::None => Uniform::Constant(0),
        MaskIn::Operand => Uniform::decode(decoder, if mask_dwords == 2 { u64::TYPE } else { u32::TYPE })?,
        MaskIn::Vcc => {
            decoder.implicit_mask(VCC, Use::Read);
            Uniform::Registers { first: VCC, dwords: mask_dwords }
        }
    };
    let writes_exec = operation.mask_out == MaskOut::OperandAndExec;
    decoder.implicit_mask(EXEC, if writes_exec { Use::Update } else { Use::Read });

    let saturating = operation.saturating.take_if(|_| decoder.flag("clamp"));
    let bound = Bound {
        compute: saturating.unwrap_or(operation.compute),
        operands: Operands { destination, sources },
        result: operation.result,
        output: OutputModifiers::decode(decoder, operation.result),
        mask_in,
        mask_out,
        writes_exec,
    };
    Ok(Box::new(move |wave, context| {
        if wave.indexes_vgprs {
            let operands = bound.operands.indexed(wave.scalars[M0], context.allocation.vgprs)?;
            bound.execute(&operands, wave, context);
        } else {
            bound.execute(&bound.operands, wave, context);
        }
        Ok(())
    }))
}

impl Bound {
    fn execute(&self, operands: &Operands, wave: &mut Wave, context: &mut Context) {
        let mode = &context.float_mode;
        let Staging { sources: [a, b, c], result } = &mut context.staging;
        let [first, second, third] = &operands.sources;
        let inputs = Inputs {
            sources: [first.fetch(wave, mode, a), second.fetch(wave, mode, b), third.fetch(wave, mode, c)],
            mask: self.mask_in.read(wave),
        };
        let exec = wave.exec();
        let flags = (self.compute)(&inputs, result) & exec;
        if let Some(destination) = &operands.destination {
            self.output.apply(result, self.result, mode);
            destination.write(wave, exec, result);
        }
        if let Some(mask) = self.mask_out {
            wave.set_mask(mask, flags);
        }
        if self.writes_exec {
            wave.set_mask(EXEC, flags);
        }
    }
}

impl Operands {
    /// The operands after `s_set_gpr_idx_on`, which left an index and a choice of them in M0.
    fn indexed(mut self, m0: u32, allocated: u32) -> Result<Self, Box<Trap>> {
        let shift = |first: &mut usize, dwords: usize, position: usize| {
            if m0 >> (12 + position) & 1 == 0 || *first >= FIRST_AGPR {
                return Ok(());
            }
            *first += (m0 & 0xff) as usize;
            let index = (*first + dwords - 1) as u32;
            match index < allocated {
                true => Ok(()),
                false => Err(Trap::of_wave(FaultKind::Register { file: 'v', index, allocated })),
            }
        };
        for (position, source) in self.sources.iter_mut().enumerate() {
            if let Location::Vector(first) = &mut source.location {
                shift(first, source.of.dwords(), position)?;
            }
        }
        if let Some(destination) = &mut self.destination {
            shift(&mut destination.first, destination.dwords, 3)?;
        }
        Ok(self)
    }
}
