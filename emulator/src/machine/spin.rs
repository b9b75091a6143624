//! Proves that a wave will loop for as long as memory stays as it is.
//!
//! The wave must come back to an instruction with the same values in every register that can steer
//! it or reach memory. Other registers, such as a count of attempts, may change.

use super::{Instruction, Wave};
use crate::decode::{File, Registers, SCALAR_SLOTS, Use, VECTOR_SLOTS};
use crate::lanes::Lanes;

/// Slots of both files: the scalar ones, then the vector ones.
const SLOTS: usize = SCALAR_SLOTS + VECTOR_SLOTS;

fn slots(registers: Registers) -> std::ops::Range<usize> {
    let first = registers.first + if registers.file == File::Vector { SCALAR_SLOTS } else { 0 };
    first..first + registers.count
}

/// Watches one wave from some moment on.
pub(crate) struct Probe<'a> {
    pc: u64,
    scalars: [u32; SCALAR_SLOTS],
    vectors: Vec<Lanes>,
    scratch: Vec<u8>,
    trace: Vec<&'a Instruction>,
    /// Whether an instruction chose its registers at run time, so that any of them may matter.
    is_opaque: bool,
    /// A register that matters and has changed. It matters to a longer trace too.
    witness: Option<usize>,
    is_proven: bool,
}

impl<'a> Probe<'a> {
    pub fn new(wave: &Wave) -> Self {
        Self {
            pc: wave.pc,
            scalars: wave.scalars,
            vectors: wave.vectors.clone(),
            scratch: wave.scratch.clone(),
            trace: Vec::new(),
            is_opaque: wave.indexes_vgprs,
            witness: None,
            is_proven: false,
        }
    }

    /// Follows each instruction that the wave executes.
    pub fn observe(&mut self, instruction: &'a Instruction, wave: &Wave) {
        if self.is_proven {
            return;
        }
        self.trace.push(instruction);
        self.is_opaque |= wave.indexes_vgprs || instruction.footprint.is_indexed;
        if wave.pc == self.pc
            && !self.witness.is_some_and(|slot| self.differs(wave, slot))
            && wave.scratch == self.scratch
        {
            let matters = if self.is_opaque { [true; SLOTS] } else { self.steering_slots() };
            self.witness = (0..SLOTS).find(|&slot| matters[slot] && self.differs(wave, slot));
            self.is_proven = self.witness.is_none();
        }
    }

    pub fn has_moved(&self) -> bool {
        !self.trace.is_empty()
    }

    /// If the wave loops, the instruction that best names the loop: its poll, or else its first.
    pub fn endless_loop(&self) -> Option<&'a Instruction> {
        let rank = |instruction: &&Instruction| {
            let footprint = &instruction.footprint;
            let loads = footprint.traffic.is_some() && footprint.touches.iter().any(|touch| touch.usage != Use::Read);
            (!loads, !footprint.polls, instruction.address)
        };
        self.trace.iter().copied().filter(|_| self.is_proven).min_by_key(rank)
    }

    fn differs(&self, wave: &Wave, slot: usize) -> bool {
        match slot.checked_sub(SCALAR_SLOTS) {
            None => wave.scalars[slot] != self.scalars[slot],
            Some(slot) => wave.vectors.get(slot) != self.vectors.get(slot),
        }
    }

    /// The slots whose values at the start of the trace can reach a branch or an access, in this
    /// repetition of it or a later one.
    fn steering_slots(&self) -> [bool; SLOTS] {
        let mut at_start = [false; SLOTS];
        loop {
            let mut live = at_start;
            for footprint in self.trace.iter().rev().map(|instruction| &instruction.footprint) {
                let written = || footprint.touches.iter().filter(|touch| touch.usage != Use::Read);
                let has_effect = footprint.traffic.is_some() || footprint.jumps || written().next().is_none();
                if !has_effect && !written().any(|touch| live[slots(touch.registers)].contains(&true)) {
                    continue;
                }
                // A vector write may leave lanes as they were, so it does not end a value's life.
                for touch in written().filter(|touch| touch.registers.file == File::Scalar) {
                    live[slots(touch.registers)].fill(false);
                }
                for touch in footprint.touches.iter().filter(|touch| touch.usage != Use::Write) {
                    live[slots(touch.registers)].fill(true);
                }
            }
            let grown = std::array::from_fn(|slot| at_start[slot] || live[slot]);
            if grown == at_start {
                return at_start;
            }
            at_start = grown;
        }
    }
}
