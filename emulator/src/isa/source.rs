//! Source operands that are the same in every lane: scalar registers and constants.

use half::{bf16, f16};

use super::value::{Class, Float, Type, Value};
use crate::DecodeError;
use crate::decode::{Decoder, File, Operand, SCC, Term, Use};
use crate::machine::Wave;

#[derive(Clone, Copy)]
pub(super) enum Uniform {
    Registers { first: usize, dwords: usize },
    Constant(u64),
}

impl Uniform {
    /// Takes the next operand.
    pub fn decode(decoder: &mut Decoder, of: Type) -> Result<Self, DecodeError> {
        Self::new(&decoder.operand(Use::Read)?, of)
    }

    pub fn new(operand: &Operand, of: Type) -> Result<Self, DecodeError> {
        let bits = match operand.term {
            Term::Registers(registers)
                if registers.file == File::Scalar && (registers.count == of.dwords() || registers.first == SCC) =>
            {
                return Ok(Self::Registers { first: registers.first, dwords: registers.count });
            }
            Term::Null => 0,
            Term::Integer(value) => value as u64,
            Term::Literal(value) => literal(value as u64, of),
            Term::Float(value) => match (of.class, of.bits) {
                (_, 64) => value.encode(),
                (Class::Float, 16) => f16::nearest(value).encode(),
                (Class::Brain, _) => bf16::from_f64(value).encode(),
                _ => f32::nearest(value).encode(),
            },
            Term::Aperture(base) if of.bits == 64 => base,
            _ => return Err(operand.unsupported()),
        };
        Ok(Self::Constant(if of.dwords() == 1 { bits & 0xffff_ffff } else { bits }))
    }

    #[inline]
    pub fn read(self, wave: &Wave) -> u64 {
        match self {
            Self::Registers { first, dwords } => wave.scalar(first, dwords),
            Self::Constant(bits) => bits,
        }
    }
}

/// A literal has 32 bits. A 64-bit operand extends it, except that a float takes it as its top half.
fn literal(bits: u64, of: Type) -> u64 {
    match (of.class, of.bits) {
        (Class::Float, 64) if bits >> 32 == 0 => bits << 32,
        (Class::Signed, 64) => bits as i32 as u64,
        _ => bits,
    }
}
