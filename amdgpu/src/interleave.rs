//! Spreads a loop's accesses among its MFMAs, so that the matrix pipe never waits for a wave to issue them.
//!
//! `pipeline-loops` has made each access independent of the MFMAs beside it, but LLVM would still issue them in bunches. Here the MFMAs
//! keep their order, and so do the accesses and barriers. The two sequences are merged, and LLVM is told to move nothing past an access:
//!
//! ```text
//! read read M M M M barrier write write barrier load load read read M M M M
//! read M read M barrier M write M load M write M load barrier M read M read
//! ```
//!
//! A load through a descriptor reads memory that never changes. It goes where the register that it refills has had its last use.

use inkwell::basic_block::BasicBlock;
use inkwell::values::{AnyValue, BasicValue, BasicValueEnum, CallSiteValue, InstructionOpcode, InstructionValue};
use ordinate_codegen::{CodegenError, Emitter};
use std::collections::HashMap;

/// Fewer hide too little to be worth overruling LLVM.
const LEAST_MFMAS: usize = 8;

/// A loop that calls it has waves that take turns, and keeps its order.
pub(crate) const SET_PRIORITY: &str = "llvm.amdgcn.s.setprio";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Phi,
    Mfma,
    Read,
    Write,
    Prefetch,
    Barrier,
    /// Any other that has an effect, such as a fence.
    Effect,
    Pure,
}

impl Kind {
    fn of(instruction: InstructionValue<'_>) -> Self {
        let callee = || CallSiteValue::try_from(instruction).ok()?.get_called_fn_value();
        match instruction.get_opcode() {
            InstructionOpcode::Phi => Self::Phi,
            InstructionOpcode::Load => Self::Read,
            InstructionOpcode::Store => Self::Write,
            InstructionOpcode::Fence | InstructionOpcode::AtomicRMW | InstructionOpcode::AtomicCmpXchg => Self::Effect,
            InstructionOpcode::Call => {
                let name = callee().map(|callee| callee.get_name().to_string_lossy().into_owned()).unwrap_or_default();
                match name.strip_prefix("llvm.amdgcn.") {
                    Some(own) if own.starts_with("mfma.") => Self::Mfma,
                    Some(own) if own.starts_with("raw.ptr.buffer.load.") => Self::Prefetch,
                    Some(own) if own.starts_with("ds.read.") => Self::Read,
                    Some(own) if own.starts_with("make.buffer.") || own.starts_with("cvt.") => Self::Pure,
                    Some("s.barrier") => Self::Barrier,
                    None if name.is_empty()
                        && instruction.get_num_operands() as usize > crate::loads::TO_LDS_OPERANDS.len() =>
                    {
                        Self::Write
                    }
                    Some("readfirstlane.i32" | "readfirstlane.i64") => Self::Pure,
                    None if name.starts_with("llvm.") && !instruction.get_type().is_void_type() => Self::Pure,
                    _ => Self::Effect,
                }
            }
            _ => Self::Pure,
        }
    }

    /// Its share of the loop's time, after it is issued.
    fn weight(self) -> f64 {
        match self {
            Self::Read | Self::Barrier => 1.0,
            Self::Write => 3.0,
            _ => 0.0,
        }
    }
}

/// The share that an LDS access needs to finish, before a barrier or the end of the loop.
const DRAIN: f64 = 4.0;

/// The prefetched vectors that share one wait, which takes a turn to issue like any instruction.
const WAITED_TOGETHER: usize = 3;
/// Instructions that are at most so many apart run at about the same time.
const NEAR: usize = 32;

/// The instructions whose results this one takes.
pub(crate) fn sources(instruction: InstructionValue<'_>) -> impl Iterator<Item = InstructionValue<'_>> {
    instruction.get_operands().filter_map(|own| own?.value()?.as_instruction_value())
}

pub(crate) fn phis(block: BasicBlock<'_>) -> impl Iterator<Item = InstructionValue<'_>> {
    block.get_instructions().take_while(|own| own.get_opcode() == InstructionOpcode::Phi)
}

pub(crate) fn is_loop(block: BasicBlock<'_>) -> bool {
    block
        .get_terminator()
        .is_some_and(|branch| branch.get_operands().any(|own| own.and_then(|own| own.block()) == Some(block)))
}

/// Lets LLVM's scheduler move nothing past this place.
pub(crate) fn fix_order(emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
    emitter.intrinsic_marker("llvm.amdgcn.sched.barrier", &[emitter.word(0).into()])
}

/// CDNA's `s_waitcnt lgkmcnt(0)`. LLVM keeps it, and merges its own waits into it.
pub(crate) fn wait_for_lds(emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
    emitter.intrinsic_marker("llvm.amdgcn.s.waitcnt", &[emitter.word(0xc07f).into()])
}

/// The instructions of a block, without its branch. They are named by their places in it.
struct Body<'c> {
    instructions: Vec<InstructionValue<'c>>,
    kinds: Vec<Kind>,
    /// What must come before each: its operands, and its predecessor in its sequence.
    needs: Vec<Vec<usize>>,
    /// The phi that carries each to the next iteration.
    carriers: HashMap<usize, usize>,
}

impl<'c> Body<'c> {
    fn new(block: BasicBlock<'c>) -> Self {
        let mut instructions = Vec::from_iter(block.get_instructions());
        instructions.pop();
        let places = HashMap::<_, _>::from_iter(instructions.iter().copied().zip(0..));
        let kinds = Vec::from_iter(instructions.iter().map(|&own| Kind::of(own)));
        let (mut needs, mut carriers) = (Vec::new(), HashMap::new());
        for (place, instruction) in instructions.iter().enumerate() {
            let mut own: Vec<usize> =
                sources(*instruction).filter_map(|operand| places.get(&operand).copied()).collect();
            if kinds[place] == Kind::Phi {
                carriers.extend(own.drain(..).map(|next| (next, place)));
            }
            needs.push(own);
        }
        Self { instructions, kinds, needs, carriers }
    }

    fn all(&self, is_wanted: impl Fn(Kind) -> bool) -> Vec<usize> {
        (0..self.kinds.len()).filter(|&place| is_wanted(self.kinds[place])).collect()
    }

    /// For each instruction, the first and the last one that is not pure and uses it, directly or through pure ones.
    fn uses(&self, is_counted: impl Fn(Kind) -> bool) -> Vec<Option<[usize; 2]>> {
        let mut uses: Vec<Option<[usize; 2]>> = vec![None; self.kinds.len()];
        for (place, &kind) in self.kinds.iter().enumerate().rev() {
            let own = if kind == Kind::Pure { uses[place] } else { is_counted(kind).then_some([place; 2]) };
            for (&need, [first, last]) in self.needs[place].iter().zip(own.into_iter().cycle()) {
                uses[need] = Some(uses[need].map_or([first, last], |old| [old[0].min(first), old[1].max(last)]));
            }
        }
        uses
    }

    /// The accesses and effects, in the order that they are to have.
    fn accesses(&self) -> Vec<usize> {
        let (mut order, uses) =
            (self.all(|kind| !matches!(kind, Kind::Phi | Kind::Mfma | Kind::Pure)), self.uses(|_| true));
        let refilled = |place: usize| Some(uses[*self.carriers.get(&place)?]?[1]);
        order.sort_by_key(|&place| match refilled(place) {
            Some(last_use) if self.kinds[place] == Kind::Prefetch && uses[place].is_none() => (last_use, 1),
            _ => (place, 0),
        });
        order
    }

    /// A read of one element takes a quarter of a vector's time.
    fn weight(&self, place: usize) -> f64 {
        let is_small = self.kinds[place] == Kind::Read && self.instructions[place].get_type().is_int_type();
        self.kinds[place].weight() / if is_small { 4.0 } else { 1.0 }
    }

    /// How many MFMAs come before each of `accesses`.
    fn positions(&self, accesses: &[usize], mfmas: &[usize]) -> Vec<usize> {
        let (before, uses) =
            (|place: usize| mfmas.partition_point(|&own| own < place), self.uses(|kind| kind == Kind::Mfma));
        let mut weights = Vec::from_iter(accesses.iter().map(|&place| self.weight(place)));
        let mut last = None;
        for number in 0..=accesses.len() {
            match accesses.get(number).map(|&place| self.kinds[place]) {
                None | Some(Kind::Barrier) => last.take().into_iter().for_each(|last: usize| weights[last] += DRAIN),
                Some(Kind::Effect | Kind::Prefetch) => {}
                Some(_) => last = Some(number),
            }
        }
        // An earlier read would hold its registers for longer, and a later one would keep its MFMA waiting.
        let earliest = |place: usize| if self.kinds[place] == Kind::Read { before(place) } else { 0 };
        let deadline = |place: usize| uses[place].map_or(mfmas.len(), |[first, _]| before(first));
        // The branch and the waits already stand between the last MFMA and the first.
        let (mut now, mut positions) = (1f64, Vec::new());
        for (number, &place) in accesses.iter().enumerate() {
            now = now.max(earliest(place) as f64);
            positions.push(now as usize);
            // The pace at which each later access still meets its deadline.
            let (mut pace, mut weight) = (f64::INFINITY, 0.0);
            for (&later, own) in accesses[number..].iter().zip(&weights[number..]) {
                weight += own;
                let margin = if uses[later].is_some() { DRAIN } else { 0.0 };
                pace = pace.min((deadline(later) as f64 - now).max(0.0) / (weight + margin).max(1.0));
            }
            now += pace * weights[number];
        }
        // Only so many lines can be on their way at once, so the loads are spread over all that is left of the loop.
        let is_prefetch = |place: usize| self.kinds[place] == Kind::Prefetch && uses[place].is_none();
        let (mut left, mut now) = (accesses.iter().filter(|&&place| is_prefetch(place)).count(), 0f64);
        let is_free = |place: usize| Some(before(uses[*self.carriers.get(&place)?]?[1]) + 1);
        for (position, &place) in positions.iter_mut().zip(accesses).filter(|own| is_prefetch(*own.1)) {
            now = now.max(is_free(place).unwrap_or(0).max(*position) as f64);
            *position = now as usize;
            now += (mfmas.len() as f64 - now) / left as f64;
            left -= 1;
        }
        positions
    }

    /// Gives the loads before the loop the order of those in it. Otherwise each wait would have to suit both orders.
    fn order_first_loads(&self, emitter: &Emitter<'_, 'c>) -> Result<(), CodegenError> {
        let carriers = self
            .accesses()
            .into_iter()
            .filter(|&place| self.kinds[place] == Kind::Prefetch)
            .filter_map(|place| self.carriers.get(&place));
        for phi in carriers.map(|&place| self.instructions[place]) {
            let is_first = |own: &InstructionValue<'c>| {
                own.get_parent() != phi.get_parent()
                    && Kind::of(*own) == Kind::Prefetch
                    && own.get_first_use().is_some_and(|only| only.get_next_use().is_none())
            };
            let Some((load, end)) =
                sources(phi).find(is_first).and_then(|own| Some((own, own.get_parent()?.get_terminator()?)))
            else {
                continue;
            };
            emitter.builder.position_before(&end);
            load.remove_from_basic_block();
            emitter.builder.insert_instruction(&load, None);
            fix_order(emitter)?;
        }
        Ok(())
    }

    /// For the first use of each group of prefetched vectors, the group's last. Loads return in order, so a wait for that serves all.
    fn waits(&self) -> HashMap<InstructionValue<'c>, InstructionValue<'c>> {
        let (uses, accesses) = (self.uses(|_| true), self.accesses().into_iter());
        let is_wide = |place: usize| self.instructions[place].get_type().is_vector_type();
        let loads = accesses.filter(|&place| self.kinds[place] == Kind::Prefetch && is_wide(place));
        let carriers = Vec::from_iter(loads.filter_map(|place| self.carriers.get(&place).copied()));
        let wait = |group: &[usize]| {
            let first = group.iter().filter_map(|&phi| Some(uses[phi]?[0])).min()?;
            Some((self.instructions[first], self.instructions[*group.last()?]))
        };
        // Those that MFMAs take as they are have had less time, and share a wait only with others that are needed as soon.
        let first = |phi: &usize| uses[*phi].map_or(0, |[first, _]| first);
        let is_direct = |phi: &usize| self.kinds[first(phi)] == Kind::Mfma;
        let are_alike = |a: &usize, b: &usize| {
            is_direct(a) == is_direct(b) && !(is_direct(a) && first(a).abs_diff(first(b)) > NEAR)
        };
        let groups =
            carriers.chunk_by(are_alike).flat_map(|own| own.chunks(if own.len() == 4 { 4 } else { WAITED_TOGETHER }));
        groups.filter_map(wait).collect()
    }

    /// All but the phis, in their new order.
    fn schedule(mut self) -> Vec<(InstructionValue<'c>, Kind)> {
        let (mfmas, accesses) = (self.all(|kind| kind == Kind::Mfma), self.accesses());
        let positions = self.positions(&accesses, &mfmas);
        let mut roots = Vec::from_iter(positions.into_iter().map(|at| (at, 0)).zip(accesses.iter().copied()));
        roots.extend(mfmas.iter().enumerate().map(|(number, &place)| ((number, 1), place)));
        roots.sort_by_key(|root| root.0);
        let ordered = Vec::from_iter(accesses.into_iter().filter(|&place| self.kinds[place] != Kind::Prefetch));
        for pair in mfmas.windows(2).chain(ordered.windows(2)) {
            self.needs[pair[1]].insert(0, pair[0]);
        }
        self.as_needed_by(roots.into_iter().map(|root| root.1).collect())
    }

    /// The `roots` in turn, each after what it needs. Whatever is left comes last.
    fn as_needed_by(&self, roots: Vec<usize>) -> Vec<(InstructionValue<'c>, Kind)> {
        let (mut is_done, mut order) = (Vec::from_iter(self.kinds.iter().map(|&kind| kind == Kind::Phi)), Vec::new());
        let mut pending = Vec::from_iter(roots.into_iter().chain(0..self.kinds.len()).rev());
        while let Some(&place) = pending.last() {
            match self.needs[place].iter().find(|&&need| !is_done[need]) {
                Some(&need) => pending.push(need),
                None if std::mem::replace(&mut is_done[place], true) => _ = pending.pop(),
                None => order.push((self.instructions[place], self.kinds[place])),
            }
        }
        order
    }
}

/// Moves each pure instruction of `block` down to the first access that needs it.
pub(crate) fn compute_late<'c>(emitter: &Emitter<'_, 'c>, block: BasicBlock<'c>) {
    let (Some(branch), body) = (block.get_terminator(), Body::new(block)) else { return };
    emitter.builder.position_before(&branch);
    for (instruction, _) in body.as_needed_by(body.all(|kind| kind != Kind::Pure)) {
        instruction.remove_from_basic_block();
        emitter.builder.insert_instruction(&instruction, None);
    }
}

/// Reorders each loop of the module that has one block, with MFMAs and a barrier.
pub(crate) fn interleave(emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
    for block in emitter.module.get_functions().flat_map(|function| function.get_basic_blocks()) {
        let Some(branch) = block.get_terminator().filter(|_| is_loop(block)) else { continue };
        let body = Body::new(block);
        let has_turns = body.instructions.iter().any(|&own| ordinate_codegen::calls(own, SET_PRIORITY));
        if has_turns || body.all(|kind| kind == Kind::Mfma).len() < LEAST_MFMAS || !body.kinds.contains(&Kind::Barrier)
        {
            continue;
        }
        body.order_first_loads(emitter)?;
        emitter.builder.position_before(&branch);
        let (waits, mut is_beside_access) = (body.waits(), false);
        // The reads that the last iteration began have had their time, and one wait serves them all.
        wait_for_lds(emitter)?;
        fix_order(emitter)?;
        for (instruction, kind) in body.schedule() {
            let is_access = !matches!(kind, Kind::Mfma | Kind::Pure);
            if is_access != std::mem::replace(&mut is_beside_access, is_access) {
                fix_order(emitter)?;
            }
            if let Some(Ok(last)) = waits.get(&instruction).map(|own| BasicValueEnum::try_from(own.as_any_value_enum()))
            {
                emitter.pin("v", last)?;
            }
            instruction.remove_from_basic_block();
            emitter.builder.insert_instruction(&instruction, None);
        }
    }
    Ok(())
}
