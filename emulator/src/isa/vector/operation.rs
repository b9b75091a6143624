//! A table entry of the vector ALU: what one lane computes, and how its operands are laid out.

use multiversion::multiversion;

use crate::isa::value::{Type, Value};
use crate::lanes::{Lanes, Planes};

pub(super) struct Inputs<'a> {
    pub sources: [[&'a Lanes; 2]; 3],
    pub mask: u64,
    pub wave_size: u32,
}

/// Computes every lane, active or not, and returns the mask of their flags.
pub(super) type Compute = Box<dyn Fn(&Inputs, &mut Planes) -> u64 + Send + Sync>;

/// What an instruction's lanes take besides their sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaskIn {
    None,
    /// The last operand.
    Operand,
    /// VCC, which no operand names.
    Vcc,
}

/// Where the lanes' flags go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaskOut {
    None,
    /// The operand after the vector destination.
    Operand,
    OperandAndExec,
}

/// Where a 16-bit result goes in its register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    /// The low half, with the high half zeroed.
    ZeroExtended,
    /// The half that `op_sel` names, with the other kept.
    Selected,
    /// The high half, with the low half kept.
    High,
}

pub(super) struct Operation {
    pub result: Type,
    pub sources: [Type; 3],
    pub compute: Compute,
    /// What an integer operation computes under `clamp`.
    pub saturating: Option<Compute>,
    pub mask_in: MaskIn,
    pub mask_out: MaskOut,
    pub half: Half,
    /// The destination is also the third source.
    pub accumulates: bool,
    /// Each source is f32 or f16, as `op_sel_hi` says.
    pub mixes_precisions: bool,
    /// The operands whose register number M0 is added to: sources from bit 0, and the destination in bit 3.
    pub indexed: u32,
}

/// What one lane knows besides its sources.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub index: usize,
    /// Its bit of the incoming mask.
    pub flag: bool,
}

/// A closure that a table entry can hold.
pub(super) trait Shared: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shared for T {}

#[inline(always)]
fn element<T: Value>([low, high]: [&Lanes; 2], lane: usize) -> T {
    T::from_words([low[lane], high[lane]])
}

/// The general form: each lane maps three sources to a result and a flag. `()` marks one absent.
pub(super) fn lanewise<A: Value, B: Value, C: Value, R: Value>(
    f: impl Fn(A, B, C, Lane) -> (R, bool) + Shared,
) -> Operation {
    let compute = move |inputs: &Inputs, result: &mut Planes| each_lane(&f, inputs, result);
    Operation::new(R::TYPE, [A::TYPE, B::TYPE, C::TYPE], Box::new(compute))
}

/// Runs of 32 lanes have a fixed length, so that the host's vector instructions can take them.
#[multiversion(targets("x86_64+avx2+fma+f16c+bmi1+bmi2+lzcnt+popcnt"))]
fn each_lane<A: Value, B: Value, C: Value, R: Value, F: Fn(A, B, C, Lane) -> (R, bool)>(
    f: &F,
    inputs: &Inputs,
    result: &mut Planes,
) -> u64 {
    let Inputs { sources: [a, b, c], mask, wave_size } = *inputs;
    let mut all_flags = 0;
    for first in (0..if wave_size == 32 { 1 } else { 2 }).map(|run| 32 * run) {
        let (mask, mut flags) = ((mask >> first) as u32, 0);
        for offset in 0..32 {
            let index = first + offset;
            let lane = Lane { index, flag: mask >> offset & 1 == 1 };
            let (value, flag) = f(element(a, index), element(b, index), element(c, index), lane);
            let [low, high] = value.words();
            result[0][index] = low;
            if const { R::TYPE.bits * R::TYPE.elements > 32 } {
                result[1][index] = high;
            }
            flags |= u32::from(flag) << offset;
        }
        all_flags |= u64::from(flags) << first;
    }
    all_flags
}

pub(super) fn unary<A: Value, R: Value>(f: impl Fn(A) -> R + Shared) -> Operation {
    lanewise(move |a, (), (), _| (f(a), false))
}

pub(super) fn binary<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + Shared) -> Operation {
    lanewise(move |a, b, (), _| (f(a, b), false))
}

pub(super) fn ternary<A: Value, B: Value, C: Value, R: Value>(f: impl Fn(A, B, C) -> R + Shared) -> Operation {
    lanewise(move |a, b, c, _| (f(a, b, c), false))
}

impl Operation {
    fn new(result: Type, sources: [Type; 3], compute: Compute) -> Self {
        Self {
            result,
            sources,
            compute,
            saturating: None,
            mask_in: MaskIn::None,
            mask_out: MaskOut::None,
            half: Half::ZeroExtended,
            accumulates: false,
            mixes_precisions: false,
            indexed: 0,
        }
    }

    pub fn or_clamped(self, saturating: Operation) -> Self {
        Self { saturating: Some(saturating.compute), ..self }
    }

    pub fn mask_in(self, mask_in: MaskIn) -> Self {
        Self { mask_in, ..self }
    }

    pub fn mask_out(self, mask_out: MaskOut) -> Self {
        Self { mask_out, ..self }
    }

    pub fn half(self, half: Half) -> Self {
        Self { half, ..self }
    }

    /// For the 16-bit instructions that exist only in the three-source encoding.
    pub fn selecting_half(self) -> Self {
        self.half(Half::Selected)
    }

    pub fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }

    pub fn indexing(self, indexed: u32) -> Self {
        Self { indexed, ..self }
    }

    pub fn mixing_precisions(self) -> Self {
        Self { mixes_precisions: true, ..self }
    }
}
