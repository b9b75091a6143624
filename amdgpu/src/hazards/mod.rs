//! Adds the wait states that LLVM 22 leaves out. The hardware has no interlock for them.
//!
//! LLVM lets an MFMA take its accumulator at once from one of another opcode. Where branches join, it measures one way
//! round and not the shortest. And it does not see that `v_fma_mixhi_f16` writes the upper half of a register. All depend on the
//! registers and the order that it chose, so they are mended in its assembly.

mod listing;
mod rules;

use crate::Generation;
use inkwell::module::Module;
use inkwell::types::AnyTypeEnum;
use listing::Listing;
use rules::Producer;
use std::collections::HashSet;

/// `s_nop N` is N + 1 wait states, and CDNA reads at least three bits of N.
const LONGEST_NOP: u32 = 8;

/// The two gaps beside an instruction. That after it comes before any label, so only a path that falls through has it.
const BEFORE: usize = 0;
const AFTER: usize = 1;

/// Whether a module's code may lack a wait state.
pub(crate) fn may_arise(module: &Module<'_>, generation: Generation) -> bool {
    let half = module.get_context().f16_type();
    let is_half = |ty: AnyTypeEnum<'_>| match ty {
        AnyTypeEnum::VectorType(vector) => vector.get_element_type() == half.into(),
        other => other == half.into(),
    };
    let blocks = module.get_functions().flat_map(|function| function.get_basic_block_iter());
    module.get_functions().any(|function| function.get_name().to_bytes().starts_with(b"llvm.amdgcn.mfma."))
        || rules::forwards_halves_late(generation)
            && blocks.flat_map(|block| block.get_instructions()).any(|own| is_half(own.get_type()))
}

/// `assembly`, with `s_nop` on each path that reaches an instruction too early.
pub(crate) fn add_wait_states(assembly: &str, generation: Generation) -> String {
    let listing = Listing::parse(assembly);
    let mut added = vec![[0; 2]; listing.instructions.len()];
    for (place, instruction) in listing.instructions.iter().enumerate() {
        if let Some(producer) = Producer::new(instruction, generation) {
            separate(&listing, Path { place, elapsed: 0, producer, entrance: None }, &mut added);
        }
    }
    let mut gaps = listing.instructions.iter().map(|instruction| instruction.line).zip(added).peekable();
    let mut text = String::with_capacity(assembly.len());
    for (number, line) in assembly.split_inclusive('\n').enumerate() {
        let [before, after] = gaps.next_if(|&(line, _)| line == number).map_or([0; 2], |(_, states)| states);
        text.extend(nops(before));
        text += line;
        text.extend(nops(after));
    }
    text
}

fn nops(states: u32) -> impl Iterator<Item = String> {
    (0..states)
        .step_by(LONGEST_NOP as usize)
        .map(move |done| format!("\ts_nop {}\n", (states - done).min(LONGEST_NOP) - 1))
}

/// A way from a producer to the instruction at `place`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path<'a> {
    place: usize,
    /// The wait states on it, but for those at its entrance.
    elapsed: u32,
    producer: Producer<'a>,
    /// The gap by which it entered a loop. A wait there is made once, and not in every iteration.
    entrance: Option<(usize, usize)>,
}

impl Path<'_> {
    fn onward(self, listing: &Listing<'_>) -> impl Iterator<Item = Self> {
        listing.successors(self.place).map(move |place| {
            let gap = (self.place, if listing.target(self.place) == Some(place) { BEFORE } else { AFTER });
            Self { place, entrance: self.entrance.or(listing.enters_loop(self.place, place).then_some(gap)), ..self }
        })
    }
}

/// Follows every path from a producer, and raises the wait states `added` before the instructions that depend on it.
fn separate<'a>(listing: &Listing<'a>, start: Path<'a>, added: &mut [[u32; 2]]) {
    let (mut paths, mut seen) = (Vec::from_iter(start.onward(listing)), HashSet::new());
    while let Some(path @ Path { place, mut elapsed, producer, entrance }) = paths.pop() {
        let instruction = &listing.instructions[place];
        let (at, side) = entrance.unwrap_or((place, BEFORE));
        added[at][side] = added[at][side].max(producer.wait_states_before(instruction).saturating_sub(elapsed));
        // The gap before a branch may yet be this path's entrance.
        elapsed += instruction.wait_states() + if instruction.is_branch() { 0 } else { added[place][BEFORE] };
        if elapsed < producer.longest_wait() {
            let path = Path { elapsed, producer: producer.after(instruction), ..path };
            paths.extend(path.onward(listing).filter(|&path| seen.insert(path)));
        }
    }
}
