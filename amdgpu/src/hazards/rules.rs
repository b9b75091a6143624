//! The wait states between an MFMA, or a write of half a register, and the instructions that share its registers.
//!
//! They are those of "Dependency Resolution" in the CDNA ISA guides, and of LLVM's `GCNHazardRecognizer`. Where the two
//! differ, the longer is taken.

use super::listing::{Instruction, Registers};
use crate::Generation;

/// Between any other vector ALU instruction and an MFMA that reads its result.
const AFTER_VALU: u32 = 2;

/// Whether a vector ALU instruction must wait once for a result that was moved to the upper half of its register.
pub(super) fn forwards_halves_late(generation: Generation) -> bool {
    matches!(generation, Generation::Cdna3 | Generation::Cdna4)
}

/// The wait states after an MFMA, by what comes next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Waits {
    /// An MFMA whose C overlaps the result, unless it has the same opcode and exactly those registers.
    accumulate: u32,
    /// Any other read or write of the result.
    touch: u32,
    /// A read of it by a memory instruction.
    store: u32,
    /// A write to the registers of C by anything but an MFMA.
    overwrite_c: u32,
}

impl Waits {
    /// For the MFMAs that Ordinate emits. A host's others are left to LLVM.
    fn of(mnemonic: &str, generation: Generation) -> Option<Self> {
        // gfx90a has no underscore before the factors' type.
        let form = mnemonic.strip_prefix("v_mfma_")?.trim_end_matches("_1k").replace('_', "");
        let (passes, is_xdl) = match form.as_str() {
            "f3232x32x8f16" | "f3232x32x8bf16" | "f3232x32x16f16" | "f3232x32x16bf16" => (8, true),
            "f3216x16x16f16" | "f3216x16x16bf16" | "f3216x16x32f16" | "f3216x16x32bf16" => (4, true),
            "f3216x16x32fp8fp8" | "f3216x16x32bf8bf8" | "i3216x16x16i8" | "i3216x16x32i8" | "i3216x16x64i8" => {
                (4, true)
            }
            // With 4-bit factors they take half as long.
            "f3232x32x64f8f6f4" | "scalef3232x32x64f8f6f4" => (16, true),
            "f3232x32x2f32" => (16, false),
            "f3216x16x4f32" => (8, false),
            "f6416x16x4f64" => {
                let (accumulate, touch) = if generation == Generation::Cdna4 { (17, 19) } else { (9, 11) };
                return Some(Self { accumulate, touch, store: 18, overwrite_c: 0 });
            }
            _ => return None,
        };
        let [accumulate, touch, overwrite_c] = match (generation, is_xdl) {
            (Generation::Cdna2, true) => [2 * passes, 2 * passes + 3, 2 * passes - 1],
            (Generation::Cdna2, false) => [passes, passes + 3, passes - 1],
            (Generation::Cdna3, true) => [passes + 1, passes + 3, passes - 1],
            (_, true) => [passes + 2, passes + 4, passes - 1],
            (_, false) => [passes, passes + 2, 0],
        };
        Some(Self { accumulate, touch, store: touch, overwrite_c })
    }
}

/// A vector ALU instruction that may not have finished.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Producer<'a> {
    mnemonic: &'a str,
    /// The registers of its result that no later MFMA has taken over.
    result: Registers,
    /// If it is an MFMA, its waits and its C.
    mfma: Option<(Waits, Registers)>,
    /// Whether its result reaches the next vector ALU instruction too late.
    is_late: bool,
}

impl<'a> Producer<'a> {
    pub fn new(instruction: &Instruction<'a>, generation: Generation) -> Option<Self> {
        let &Instruction { mnemonic, operands: [result, _, _, c, ..], .. } = instruction;
        let mfma = if instruction.is_mfma() { Some((Waits::of(mnemonic, generation)?, c)) } else { None };
        let is_late = mnemonic == "v_fma_mixhi_f16" && forwards_halves_late(generation);
        mnemonic.starts_with("v_").then_some(Self { mnemonic, result, mfma, is_late })
    }

    pub fn longest_wait(&self) -> u32 {
        self.mfma.map_or(AFTER_VALU, |(waits, _)| waits.touch.max(waits.store))
    }

    pub fn wait_states_before(&self, next: &Instruction<'_>) -> u32 {
        let meets = |operands: &[Registers]| operands.iter().any(|&operand| self.result.meets(operand));
        let Some((waits, c)) = self.mfma else {
            return if next.is_mfma() && meets(&next.operands[1..]) {
                AFTER_VALU
            } else {
                (self.is_late && next.mnemonic.starts_with("v_") && meets(&next.operands)).into()
            };
        };
        if next.is_mfma() {
            let is_forwarded = next.mnemonic == self.mnemonic && next.operands[3] == self.result;
            match (meets(&next.operands[1..3]), meets(&next.operands[3..4]) && !is_forwarded) {
                (true, _) => waits.touch,
                (false, true) => waits.accumulate,
                (false, false) => 0,
            }
        } else if next.jumps_out_of_sight() {
            self.longest_wait()
        } else if meets(&next.operands) {
            let is_alu_or_load =
                next.mnemonic.starts_with("v_") || !meets(&next.operands[1..]) && meets(&[next.destination()]);
            if is_alu_or_load { waits.touch } else { waits.store }
        } else if c.meets(next.destination()) {
            waits.overwrite_c
        } else {
            0
        }
    }

    /// What is left of it to wait for, once `next` has been issued.
    pub fn after(self, next: &Instruction<'_>) -> Self {
        if next.is_mfma() { Self { result: self.result.without(next.destination()), ..self } } else { self }
    }
}
