//! The cheapest instruction that reads a word from another lane.
//!
//! DPP and permlane run in the vector unit. `ds_swizzle` and `ds_bpermute` go through the LDS
//! crossbar and must be waited for, and `ds_bpermute` needs an address besides.

use crate::Generation;
use inkwell::values::{BasicValueEnum, IntValue};
use ordinate_codegen::{CodegenError, Emitter, LaneRead};

/// The lanes in a DPP row, and in each of its four banks.
const ROW: u32 = 16;
const BANK: u32 = 4;

/// The lane that `lane` reads under a DPP control, unless that falls off the row or the wave.
fn dpp_source(control: u32, lane: u32) -> Option<u32> {
    let (row, place, n) = (lane / ROW * ROW, lane % ROW, control % ROW);
    match control {
        0..=0xff => Some(lane / 4 * 4 + (control >> (2 * (lane % 4)) & 3)),
        0x101..=0x10f => (place + n < ROW).then_some(lane + n),
        0x111..=0x11f => (place >= n).then(|| lane - n),
        0x121..=0x12f => Some(row + (place + ROW - n) % ROW),
        0x130 => (lane < 63).then_some(lane + 1),
        0x134 => Some((lane + 1) % 64),
        0x138 => lane.checked_sub(1),
        0x13c => Some((lane + 63) % 64),
        0x140 => Some(lane ^ 15),
        0x141 => Some(lane ^ 7),
        0x150..=0x15f => Some(row + n),
        _ => Some(lane ^ n),
    }
}

/// RDNA has `row_xmask` in place of the shifts of the whole wave.
fn dpp_controls(generation: Generation) -> impl Iterator<Item = u32> {
    let own: Vec<u32> = if generation.is_rdna() { (0x161..=0x16f).collect() } else { vec![0x130, 0x134, 0x138, 0x13c] };
    [0..=0xff, 0x101..=0x10f, 0x111..=0x11f, 0x121..=0x12f, 0x140..=0x141, 0x150..=0x15f]
        .into_iter()
        .flatten()
        .chain(own)
}

pub(crate) struct Reader<'a, 'c> {
    pub emitter: &'a Emitter<'a, 'c>,
    pub generation: Generation,
    pub word: IntValue<'c>,
    pub read: &'a LaneRead<'a, 'c>,
}

/// `None` if the instruction cannot make the pattern.
type Attempt<'c> = Option<Result<BasicValueEnum<'c>, CodegenError>>;

impl<'c> Reader<'_, 'c> {
    pub fn emit(&self) -> Result<IntValue<'c>, CodegenError> {
        let by_pattern = |pattern: &[u32]| {
            (self.dpp(pattern).or_else(|| self.readlane(pattern)))
                .or_else(|| self.permlane16(pattern))
                .or_else(|| self.permlane_swap())
                .or_else(|| self.swizzle(pattern))
        };
        Ok(self.read.pattern.and_then(by_pattern).unwrap_or_else(|| self.bpermute())?.into_int_value())
    }

    fn number(&self, value: u32) -> BasicValueEnum<'c> {
        self.emitter.word(value).into()
    }

    fn flag(&self, value: bool) -> BasicValueEnum<'c> {
        self.emitter.context.bool_type().const_int(value.into(), false).into()
    }

    fn overloaded(&self, name: &str, arguments: &[BasicValueEnum<'c>]) -> Attempt<'c> {
        Some(self.emitter.compute(name, &[self.word.get_type().into()], arguments))
    }

    fn dpp(&self, pattern: &[u32]) -> Attempt<'c> {
        let moved = || (0..).zip(pattern).filter(|&(lane, &source)| lane != source).map(|(lane, _)| lane);
        let narrowest = [
            moved().fold(0, |rows, lane| rows | 1 << (lane / ROW)),
            moved().fold(0, |banks, lane| banks | 1 << (lane % ROW / BANK)),
        ];
        // A lane that is masked off, or whose source is invalid, keeps the old value of the destination.
        let source = |control: u32, [rows, banks]: [u32; 2], lane: u32| {
            dpp_source(control, lane).filter(|_| rows >> (lane / ROW) & banks >> (lane % ROW / BANK) & 1 == 1)
        };
        let mut forms = [[0xf; 2], narrowest]
            .into_iter()
            .flat_map(|masks| dpp_controls(self.generation).map(move |control| (control, masks)));
        let (control, masks) =
            forms.find(|&(control, masks)| self.read.follows(|lane| source(control, masks, lane).unwrap_or(lane)))?;
        // With no old value to keep, LLVM can fold the move into the instruction that uses it. For integers
        // that is unsafe: it picks `v_subrev`, whose DPP the hardware applies to the other operand.
        let may_fold =
            self.read.scalar.is_float() && (0..pattern.len() as u32).all(|lane| source(control, masks, lane).is_some());
        let old = if may_fold { self.word.get_type().get_poison() } else { self.word };
        let [control, rows, banks] = [control, masks[0], masks[1]].map(|field| self.number(field));
        self.overloaded(
            "llvm.amdgcn.update.dpp",
            &[old.into(), self.word.into(), control, rows, banks, self.flag(may_fold)],
        )
    }

    fn readlane(&self, pattern: &[u32]) -> Attempt<'c> {
        self.read.follows(|_| pattern[0]).then_some(())?;
        self.overloaded("llvm.amdgcn.readlane", &[self.word.into(), self.number(pattern[0])])
    }

    /// The places that each row reads in the row `across` lanes away, as fields of four bits, if all rows agree.
    fn selectors(&self, pattern: &[u32], across: u32) -> Option<u64> {
        let place = |lane: u32| pattern.get((lane % ROW) as usize).map_or(0, |source| source % ROW);
        let fits = self.read.follows(|lane| ((lane / ROW * ROW) ^ across) + place(lane));
        (fits && self.generation.is_rdna())
            .then(|| (0..ROW).rev().fold(0, |fields, lane| fields << 4 | u64::from(place(lane))))
    }

    /// This also serves the patterns of DPP8, which LLVM 22 sinks into branches where its source lanes are off.
    fn permlane16(&self, pattern: &[u32]) -> Attempt<'c> {
        let forms = [("llvm.amdgcn.permlane16", 0), ("llvm.amdgcn.permlanex16", ROW)];
        let (name, selectors) =
            forms.into_iter().find_map(|(name, across)| Some((name, self.selectors(pattern, across)?)))?;
        let [low, high] = [selectors, selectors >> 32].map(|half| self.number(half as u32));
        self.overloaded(name, &[self.word.into(), self.word.into(), low, high, self.flag(false), self.flag(false)])
    }

    /// Swapped with a copy of itself, a register has the lower rows or half twice, and the copy the upper.
    fn permlane_swap(&self) -> Attempt<'c> {
        let bit = [16, 32]
            .into_iter()
            .find(|&bit| self.generation == Generation::Cdna4 && self.read.follows(|lane| lane ^ bit))?;
        let (emitter, builder) = (self.emitter, &self.emitter.builder);
        let swap = || {
            let arguments = [self.word.into(), self.word.into(), self.flag(false), self.flag(false)];
            let pair =
                emitter.compute(&format!("llvm.amdgcn.permlane{bit}.swap"), &[], &arguments)?.into_struct_value();
            let side = builder.build_and(self.read.lane, emitter.word(bit), "")?;
            let is_upper = builder.build_int_compare(inkwell::IntPredicate::NE, side, emitter.word(0), "")?;
            Ok(builder.build_select(
                is_upper,
                builder.build_extract_value(pair, 0, "")?,
                builder.build_extract_value(pair, 1, "")?,
                "",
            )?)
        };
        Some(swap())
    }

    /// Within each 32 lanes, the bit-mask mode reads lane `(lane & and) ^ xor`.
    fn swizzle(&self, pattern: &[u32]) -> Attempt<'c> {
        let xor = pattern[0] % 32;
        let follows_lane = |bit: &u32| pattern.get(*bit as usize).is_some_and(|source| (source ^ xor) & bit != 0);
        let and: u32 = (0..5).map(|bit| 1 << bit).filter(follows_lane).sum();
        self.read.follows(|lane| (lane & (32 | and)) ^ xor).then_some(())?;
        Some(self.emitter.compute("llvm.amdgcn.ds.swizzle", &[], &[self.word.into(), self.number(and | xor << 10)]))
    }

    fn bpermute(&self) -> Result<BasicValueEnum<'c>, CodegenError> {
        let address = self.emitter.builder.build_left_shift(self.read.source, self.emitter.word(2), "")?;
        self.emitter.compute("llvm.amdgcn.ds.bpermute", &[], &[address.into(), self.word.into()])
    }
}
