//! From machine code to executable instructions, once per code object.

mod decoder;
mod footprint;
mod llvm;
mod registers;
mod screen;
mod syntax;

use std::collections::BTreeMap;

pub(crate) use decoder::Decoder;
pub(crate) use footprint::{Footprint, RegisterSet, Touch, Traffic, Use};
pub(crate) use registers::{
    EXEC, FIRST_AGPR, File, M0, RegisterCounts, Registers, SCALAR_SLOTS, SCC, TTMP, VCC, VECTOR_SLOTS,
};
pub(crate) use syntax::{Operand, Term};

use crate::architecture::Target;
use crate::isa::{self, Action};
use crate::machine::Trap;
use crate::{DecodeError, FaultKind, LoadError};
use llvm::Disassembler;

/// One instruction of a kernel, in LLVM's syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DisassembledInstruction {
    /// The distance in bytes from the kernel's entry.
    pub offset: u64,
    /// Where its bytes are in the file.
    pub file_offset: usize,
    /// Its length in bytes.
    pub size: usize,
    /// Its mnemonic, operands and modifiers.
    pub text: String,
}

/// The machine code of one kernel or device function.
pub(crate) struct FunctionCode<'a> {
    pub name: &'a str,
    pub address: u64,
    pub file_offset: usize,
    pub bytes: &'a [u8],
}

pub(crate) struct Instruction {
    pub action: Action,
    /// The smallest allocation that holds every register it reads or writes.
    pub needs: RegisterCounts,
    pub footprint: Footprint,
    /// Its position in the program.
    pub index: u32,
    pub address: u64,
    pub listing: DisassembledInstruction,
}

impl Instruction {
    fn function_address(&self) -> u64 {
        self.address - self.listing.offset
    }
}

/// All the functions of a code object.
pub(crate) struct Program {
    /// In order of address.
    instructions: Vec<Instruction>,
    first_address: u64,
    /// For each dword from `first_address`, the index of the instruction that starts there.
    starts: Vec<u32>,
    function_names: BTreeMap<u64, String>,
    pub uses_agprs: bool,
}

const NO_INSTRUCTION: u32 = u32::MAX;

impl Program {
    /// Decodes `functions`, which are in order of address and do not overlap.
    pub fn decode(target: Target, functions: &[FunctionCode]) -> Result<Self, LoadError> {
        let processor = target.architecture.name;
        let mut disassembler = Disassembler::new(target)
            .ok_or_else(|| LoadError::Unsupported(format!("disassembling {processor} with this build of LLVM")))?;
        let mut program = Self {
            instructions: Vec::new(),
            first_address: functions.first().map_or(0, |function| function.address),
            starts: Vec::new(),
            function_names: functions.iter().map(|f| (f.address, f.name.to_owned())).collect(),
            uses_agprs: false,
        };
        for function in functions {
            let mut offset = 0;
            while offset + 4 <= function.bytes.len() {
                let instruction =
                    decode_one(target, &mut disassembler, function, offset, program.instructions.len() as u32);
                offset += instruction.listing.size;
                program.push(instruction);
            }
        }
        Ok(program)
    }

    fn push(&mut self, instruction: Instruction) {
        let dword = (instruction.address - self.first_address) / 4;
        self.starts.resize(dword as usize, NO_INSTRUCTION);
        self.starts.push(self.instructions.len() as u32);
        self.uses_agprs |= instruction.needs.agprs > 0;
        self.instructions.push(instruction);
    }

    /// The instruction that starts at `address`.
    #[inline]
    pub fn at(&self, address: u64) -> Option<&Instruction> {
        let dword = address.wrapping_sub(self.first_address) / 4;
        let index = *self.starts.get(dword as usize)?;
        self.instructions.get(index as usize).filter(|found| found.address == address)
    }

    /// The same, and quicker if that is the one after `previous`.
    #[inline]
    pub fn following(&self, previous: &Instruction, address: u64) -> Option<&Instruction> {
        let next = self.instructions.get(previous.index as usize + 1);
        next.filter(|next| next.address == address).or_else(|| self.at(address))
    }

    pub fn instruction(&self, index: u32) -> &Instruction {
        &self.instructions[index as usize]
    }

    /// The instructions of the function whose entry is `address`.
    pub fn function_at(&self, address: u64) -> impl Iterator<Item = &Instruction> {
        let first = self.instructions.partition_point(|other| other.address < address);
        self.instructions[first..].iter().take_while(move |i| i.function_address() == address)
    }

    pub fn function_name(&self, instruction: &Instruction) -> &str {
        &self.function_names[&instruction.function_address()]
    }
}

fn decode_one(
    target: Target,
    disassembler: &mut Disassembler,
    function: &FunctionCode,
    offset: usize,
    index: u32,
) -> Instruction {
    let code = &function.bytes[offset..];
    let (size, text, decoded) = match disassembler.instruction(code) {
        Some((size, text)) => {
            let decoded = decode_text(target, u16::from_le_bytes([code[0], code[1]]).into(), &text);
            (size, text, decoded)
        }
        None => {
            let word = u32::from_le_bytes(code.as_chunks().0[0]);
            (4, format!(".long {word:#010x}"), Err(DecodeError::Encoding))
        }
    };
    let (action, footprint) = decoded.unwrap_or_else(|error| {
        let refuse: Action = Box::new(move |_, _| Err(Trap::of_wave(FaultKind::Undecodable(error.clone()))));
        (refuse, Footprint::default())
    });
    Instruction {
        action,
        needs: footprint.needs(),
        footprint,
        index,
        address: function.address + offset as u64,
        listing: DisassembledInstruction {
            offset: offset as u64,
            file_offset: function.file_offset + offset,
            size,
            text,
        },
    }
}

fn decode_text(target: Target, low_bits: u32, text: &str) -> Result<(Action, Footprint), DecodeError> {
    // The disassembler prints an illegal operand, such as a misaligned pair, with a comment.
    if text.contains("/*") || text.contains(';') {
        return Err(DecodeError::Encoding);
    }
    let statement = syntax::parse(text);
    let mnemonic = statement.mnemonic;
    let mut decoder = Decoder::new(target, low_bits, statement);
    let action = isa::decode(mnemonic, &mut decoder)?;
    Ok((action, decoder.finish()?))
}
