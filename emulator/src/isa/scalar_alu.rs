//! Scalar arithmetic, logic and comparisons.

use std::cmp::Ordering;

use super::source::Uniform;
use super::value::{Class, Type, Value};
use super::{Decoded, on_wave};
use crate::decode::{Decoder, File, SCC, Use};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let name = mnemonic.strip_prefix("s_")?;
    let operation = arithmetic(name).or_else(|| bits(name)).or_else(|| compare(name))?;
    Some(operation.decode(decoder))
}

fn arithmetic(name: &str) -> Option<Operation> {
    Some(match name {
        "mov_b32" => plain(|a: u32, ()| a),
        "mov_b64" => plain(|a: u64, ()| a),
        "movk_i32" => plain(|a: i32, ()| a).with_short_immediate(),
        "cmov_b32" => select::<u32>(false).updating(),
        "cmov_b64" => select::<u64>(false).updating(),
        "cmovk_i32" => select::<i32>(false).updating().with_short_immediate(),
        "cselect_b32" => select::<u32>(true),
        "cselect_b64" => select::<u64>(true),
        "add_u32" => flagged(u32::overflowing_add),
        "sub_u32" => flagged(u32::overflowing_sub),
        "add_i32" => flagged(i32::overflowing_add),
        "sub_i32" => flagged(i32::overflowing_sub),
        "addk_i32" => flagged(i32::overflowing_add).updating().with_short_immediate(),
        "addc_u32" => Operation::new(Some(Use::Update), u32::carrying_add),
        "subb_u32" => Operation::new(Some(Use::Update), u32::borrowing_sub),
        "add_u64" => plain(u64::wrapping_add),
        "sub_u64" => plain(u64::wrapping_sub),
        "mul_u64" => plain(u64::wrapping_mul),
        "mul_i32" => plain(i32::wrapping_mul),
        "mulk_i32" => plain(i32::wrapping_mul).updating().with_short_immediate(),
        "mul_hi_u32" => plain(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => plain(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "min_i32" => flagged(|a: i32, b: i32| (a.min(b), a < b)),
        "min_u32" => flagged(|a: u32, b: u32| (a.min(b), a < b)),
        "max_i32" => flagged(|a: i32, b: i32| (a.max(b), a > b)),
        "max_u32" => flagged(|a: u32, b: u32| (a.max(b), a > b)),
        "abs_i32" => tested(|a: i32, ()| a.wrapping_abs()),
        "absdiff_i32" => tested(|a: i32, b: i32| a.wrapping_sub(b).wrapping_abs()),
        "lshl1_add_u32" => shift_add(1),
        "lshl2_add_u32" => shift_add(2),
        "lshl3_add_u32" => shift_add(3),
        "lshl4_add_u32" => shift_add(4),
        "sext_i32_i8" => plain(|a: u32, ()| i32::from(a as i8)),
        "sext_i32_i16" => plain(|a: u32, ()| i32::from(a as i16)),
        "pack_ll_b32_b16" => plain(|a: u32, b: u32| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => plain(|a: u32, b: u32| a & 0xffff | b & 0xffff_0000),
        "pack_hl_b32_b16" => plain(|a: u32, b: u32| a >> 16 | b << 16),
        "pack_hh_b32_b16" => plain(|a: u32, b: u32| a >> 16 | b & 0xffff_0000),
        _ => return None,
    })
}

/// The operations that exist for both 32 and 64 bits.
macro_rules! bit_table {
    ($name:expr, $unsigned:ty, $signed:ty) => {{
        type U = $unsigned;
        let bit = |index: u32| (1 as U).wrapping_shl(index);
        let position = |count: u32| if count == U::BITS { u32::MAX } else { count };
        Some(match $name {
            "and_b" => tested(|a: U, b: U| a & b),
            "or_b" => tested(|a: U, b: U| a | b),
            "xor_b" => tested(|a: U, b: U| a ^ b),
            "andn2_b" => tested(|a: U, b: U| a & !b),
            "orn2_b" => tested(|a: U, b: U| a | !b),
            "nand_b" => tested(|a: U, b: U| !(a & b)),
            "nor_b" => tested(|a: U, b: U| !(a | b)),
            "xnor_b" => tested(|a: U, b: U| !(a ^ b)),
            "not_b" => tested(|a: U, ()| !a),
            "lshl_b" => tested(U::wrapping_shl),
            "lshr_b" => tested(U::wrapping_shr),
            "ashr_i" => tested(<$signed>::wrapping_shr),
            "bfe_u" => tested(|a: U, field| extract(a.into(), field, U::BITS, false) as U),
            "bfe_i" => tested(|a: $signed, field| extract(a.into(), field, U::BITS, true) as U),
            "bfm_b" => plain(move |width: u32, at: u32| (bit(width) - 1).wrapping_shl(at)),
            "brev_b" => plain(|a: U, ()| a.reverse_bits()),
            "bcnt0_i32_b" => tested(|a: U, ()| a.count_zeros()),
            "bcnt1_i32_b" => tested(|a: U, ()| a.count_ones()),
            "ff0_i32_b" => plain(move |a: U, ()| position(a.trailing_ones())),
            "ff1_i32_b" => plain(move |a: U, ()| position(a.trailing_zeros())),
            "flbit_i32_b" => plain(move |a: U, ()| position(a.leading_zeros())),
            "flbit_i32_i" => plain(move |a: $signed, ()| position(a.leading_zeros().max(a.leading_ones()))),
            "bitset0_b" => plain(move |a: U, index: u32| a & !bit(index)).updating(),
            "bitset1_b" => plain(move |a: U, index: u32| a | bit(index)).updating(),
            "bitcmp0_b" => flagged(move |a: U, index: u32| ((), a & bit(index) == 0)),
            "bitcmp1_b" => flagged(move |a: U, index: u32| ((), a & bit(index) != 0)),
            _ => return None,
        })
    }};
}

fn bits(name: &str) -> Option<Operation> {
    let name = if name == "flbit_i32" { "flbit_i32_i32" } else { name };
    match name.strip_suffix("64") {
        Some(stem) => bit_table!(stem, u64, i64),
        None => bit_table!(name.strip_suffix("32")?, u32, i32),
    }
}

/// The bit field whose offset is in the low bits of `field` and whose width is in bits 16 to 22.
fn extract(value: i128, field: u32, bits: u32, signed: bool) -> i128 {
    let width = (field >> 16 & 0x7f).min(bits);
    let extracted = value >> (field % bits) & ((1 << width) - 1);
    let is_negative = signed && width > 0 && extracted >> (width - 1) == 1;
    if is_negative { extracted - (1 << width) } else { extracted }
}

fn compare(name: &str) -> Option<Operation> {
    fn of<T: Value + Ord>(holds: fn(Ordering) -> bool) -> Operation {
        flagged(move |a: T, b: T| ((), holds(a.cmp(&b))))
    }
    let (kind, rest) = name.split_once('_')?;
    let (predicate, of_type) = rest.split_once('_')?;
    let holds = match predicate {
        "eq" => Ordering::is_eq,
        "lg" => Ordering::is_ne,
        "lt" => Ordering::is_lt,
        "le" => Ordering::is_le,
        "gt" => Ordering::is_gt,
        "ge" => Ordering::is_ge,
        _ => return None,
    };
    let operation = match of_type {
        "i32" => of::<i32>(holds),
        "u32" => of::<u32>(holds),
        "u64" => of::<u64>(holds),
        _ => return None,
    };
    match kind {
        "cmp" => Some(operation),
        "cmpk" => Some(operation.with_short_immediate()),
        _ => None,
    }
}

fn select<T: Value>(first_if_set: bool) -> Operation {
    let choose = move |a: T, b: T, scc| (if scc == first_if_set { a } else { b }, scc);
    Operation::new(Some(Use::Read), choose)
}

fn shift_add(shift: u32) -> Operation {
    flagged(move |a: u32, b: u32| {
        let sum = (u64::from(a) << shift) + u64::from(b);
        (sum as u32, sum >> 32 != 0)
    })
}

/// Leaves SCC alone.
fn plain<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + Send + Sync + 'static) -> Operation {
    Operation::new(None, move |a, b, scc| (f(a, b), scc))
}

/// Sets SCC when the result is not zero.
fn tested<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + Send + Sync + 'static) -> Operation {
    flagged(move |a, b| {
        let result = f(a, b);
        (result, result.encode() != 0)
    })
}

/// Computes SCC along with the result.
fn flagged<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> (R, bool) + Send + Sync + 'static) -> Operation {
    Operation::new(Some(Use::Write), move |a, b, _| f(a, b))
}

/// From two sources and SCC to a result and SCC.
type Compute = Box<dyn Fn(u64, u64, bool) -> (u64, bool) + Send + Sync>;

struct Operation {
    result: Type,
    sources: [Type; 2],
    scc: Option<Use>,
    updates_destination: bool,
    has_short_immediate: bool,
    compute: Compute,
}

impl Operation {
    fn new<A: Value, B: Value, R: Value>(
        scc: Option<Use>,
        f: impl Fn(A, B, bool) -> (R, bool) + Send + Sync + 'static,
    ) -> Self {
        Self {
            result: R::TYPE,
            sources: [A::TYPE, B::TYPE],
            scc,
            updates_destination: false,
            has_short_immediate: false,
            compute: Box::new(move |a, b, scc| {
                let (result, scc) = f(A::decode(a), B::decode(b), scc);
                (result.encode(), scc)
            }),
        }
    }

    /// The destination is also the first source.
    fn updating(self) -> Self {
        Self { updates_destination: true, ..self }
    }

    /// The constant source has 16 bits, which are extended as its type says.
    fn with_short_immediate(self) -> Self {
        Self { has_short_immediate: true, ..self }
    }

    fn decode(self, decoder: &mut Decoder) -> Decoded {
        let dwords = self.result.dwords();
        let usage = if self.updates_destination { Use::Update } else { Use::Write };
        let destination = (dwords > 0).then(|| decoder.registers(File::Scalar, dwords, usage)).transpose()?;

        let mut sources = [Uniform::Constant(0); 2];
        for (index, of) in self.sources.into_iter().enumerate().filter(|(_, of)| of.is_present()) {
            sources[index] = match destination {
                Some(first) if index == 0 && self.updates_destination => Uniform::Registers { first, dwords },
                _ => match Uniform::decode(decoder, of)? {
                    Uniform::Constant(bits) if self.has_short_immediate => {
                        let signed = of.class == Class::Signed;
                        Uniform::Constant(if signed { bits as i16 as u64 } else { bits & 0xffff })
                    }
                    source => source,
                },
            };
        }
        if let Some(usage) = self.scc {
            decoder.implicit(File::Scalar, SCC, 1, usage);
        }

        let compute = self.compute;
        on_wave(move |wave| {
            let (result, scc) = compute(sources[0].read(wave), sources[1].read(wave), wave.scc());
            if let Some(first) = destination {
                wave.set_scalar(first, dwords, result);
            }
            wave.set_scc(scc);
        })
    }
}
