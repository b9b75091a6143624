//! Moves, integer arithmetic and bit manipulation.

use super::operation::{MaskIn, MaskOut, Operation, Shared, binary, lanewise, ternary, unary};
use crate::isa::value::{Class, Value};

pub(super) fn lookup(name: &str) -> Option<Operation> {
    let tables = [moves_and_logic, shifts_and_fields, sums, products, extremes];
    tables.iter().find_map(|table| table(name))
}

fn moves_and_logic(name: &str) -> Option<Operation> {
    Some(match name {
        "nop" => unary(|()| ()),
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => unary(|a: u32| a),
        "movrels_b32" => unary(|a: u32| a).indexing(0b0001),
        "movreld_b32" => unary(|a: u32| a).indexing(0b1000),
        "movrelsd_b32" => unary(|a: u32| a).indexing(0b1001),
        "mov_b16" => unary(|a: u16| a),
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b16" => choose::<u16>(),
        "cndmask_b32" => choose::<u32>(),
        "not_b16" => unary(|a: u16| !a),
        "and_b16" => binary(|a: u16, b: u16| a & b),
        "or_b16" => binary(|a: u16, b: u16| a | b),
        "xor_b16" => binary(|a: u16, b: u16| a ^ b),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "not_b32" => unary(|a: u32| !a),
        "and_b32" => binary(|a: u32, b: u32| a & b),
        "or_b32" => binary(|a: u32, b: u32| a | b),
        "xor_b32" => binary(|a: u32, b: u32| a ^ b),
        "xnor_b32" => binary(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => ternary(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "bfrev_b32" => unary(u32::reverse_bits),
        "bcnt_u32_b32" => binary(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "ffbh_u32" => unary(|a: u32| position(a.leading_zeros())),
        "ffbh_i32" => unary(|a: i32| position(a.leading_zeros().max(a.leading_ones()))),
        "ffbl_b32" => unary(|a: u32| position(a.trailing_zeros())),
        "mbcnt_lo_u32_b32" => count_below_lane(0),
        "mbcnt_hi_u32_b32" => count_below_lane(32),
        _ => return None,
    })
}

fn shifts_and_fields(name: &str) -> Option<Operation> {
    Some(match name {
        "lshlrev_b16" => binary(|by: u16, a: u16| a.wrapping_shl(by.into())),
        "lshrrev_b16" => binary(|by: u16, a: u16| a.wrapping_shr(by.into())),
        "ashrrev_i16" => binary(|by: u16, a: i16| a.wrapping_shr(by.into())),
        "lshlrev_b32" => binary(|by: u32, a: u32| a.wrapping_shl(by)),
        "lshrrev_b32" => binary(|by: u32, a: u32| a.wrapping_shr(by)),
        "ashrrev_i32" => binary(|by: u32, a: i32| a.wrapping_shr(by)),
        "lshlrev_b64" => binary(|by: u32, a: u64| a.wrapping_shl(by)),
        "lshrrev_b64" => binary(|by: u32, a: u64| a.wrapping_shr(by)),
        "ashrrev_i64" => binary(|by: u32, a: i64| a.wrapping_shr(by)),
        "ashr_pk_i8_i32" => shift_and_pack(i8::MIN.into(), i8::MAX.into()),
        "ashr_pk_u8_i32" => shift_and_pack(0, u8::MAX.into()),
        "lshl_or_b32" => ternary(|a: u32, by: u32, c: u32| a.wrapping_shl(by) | c),
        "lshl_add_u32" => ternary(|a: u32, by: u32, c: u32| a.wrapping_shl(by).wrapping_add(c)),
        "lshl_add_u64" => ternary(|a: u64, by: u32, c: u64| (a << (by & 7)).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b: u32, by: u32| a.wrapping_add(b).wrapping_shl(by)),
        "bfm_b32" => binary(|width: u32, at: u32| low_bits(width).wrapping_shl(at)),
        "bfe_u32" => ternary(|a: u32, at: u32, width: u32| a.wrapping_shr(at) & low_bits(width)),
        "bfe_i32" => ternary(|a: i32, at: u32, width: u32| match width % 32 {
            0 => 0,
            width => a.wrapping_shr(at) << (32 - width) >> (32 - width),
        }),
        "alignbit_b32" => ternary(|a, b, by: u32| (joined(a, b) >> (by % 32)) as u32),
        "alignbyte_b32" => ternary(|a, b, by: u32| (joined(a, b) >> (by % 4 * 8)) as u32),
        "perm_b32" => ternary(|a, b, selectors: u32| {
            u32::from_le_bytes(selectors.to_le_bytes().map(|s| permuted_byte(joined(a, b), s)))
        }),
        _ => return None,
    })
}

fn sums(name: &str) -> Option<Operation> {
    Some(match name {
        "add_u16" => binary(u16::wrapping_add).or_clamped(binary(u16::saturating_add)),
        "sub_u16" => binary(u16::wrapping_sub).or_clamped(binary(u16::saturating_sub)),
        "subrev_u16" => reversed(u16::wrapping_sub).or_clamped(reversed(u16::saturating_sub)),
        "add_i16" => binary(i16::wrapping_add).or_clamped(binary(i16::saturating_add)).selecting_half(),
        "sub_i16" => binary(i16::wrapping_sub).or_clamped(binary(i16::saturating_sub)).selecting_half(),
        "add_u32" => binary(u32::wrapping_add).or_clamped(binary(u32::saturating_add)),
        "sub_u32" => binary(u32::wrapping_sub).or_clamped(binary(u32::saturating_sub)),
        "subrev_u32" => reversed(u32::wrapping_sub).or_clamped(reversed(u32::saturating_sub)),
        "add_i32" => binary(i32::wrapping_add).or_clamped(binary(i32::saturating_add)),
        "sub_i32" => binary(i32::wrapping_sub).or_clamped(binary(i32::saturating_sub)),
        "add_co_u32" => carrying(u32::carrying_add, u32::MAX),
        "sub_co_u32" => carrying(u32::borrowing_sub, 0),
        "subrev_co_u32" => carrying(|a, b, borrow| b.borrowing_sub(a, borrow), 0),
        "addc_co_u32" => sums("add_co_u32")?.mask_in(MaskIn::Operand),
        "subb_co_u32" => sums("sub_co_u32")?.mask_in(MaskIn::Operand),
        "subbrev_co_u32" => sums("subrev_co_u32")?.mask_in(MaskIn::Operand),
        "add3_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "sad_u32" => ternary(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "sad_u16" => ternary(|a: u32, b: u32, c: u32| {
            let difference = |shift: u32| (a >> shift & 0xffff).abs_diff(b >> shift & 0xffff);
            c.wrapping_add(difference(0) + difference(16))
        }),
        "sad_u8" => ternary(|a: u32, b: u32, c: u32| {
            let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            pairs.fold(c, |sum, (a, b)| sum.wrapping_add(a.abs_diff(b).into()))
        }),
        _ => return None,
    })
}

fn products(name: &str) -> Option<Operation> {
    Some(match name {
        "mul_lo_u16" => binary(u16::wrapping_mul),
        "mul_lo_u32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => binary(|a, b| product_u24(a, b) as u32),
        "mul_i32_i24" => binary(|a, b| product_i24(a, b) as i32),
        "mul_hi_u32_u24" => binary(|a, b| (product_u24(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => binary(|a, b| (product_i24(a, b) >> 32) as i32),
        "mad_u32_u24" => multiply_add::<u32, u32>(product_u24),
        "mad_i32_i24" => multiply_add::<i32, i32>(product_i24),
        "mad_u32_u16" => multiply_add::<u16, u32>(product),
        "mad_i32_i16" => multiply_add::<i16, i32>(product),
        "mad_legacy_u16" => multiply_add::<u16, u16>(product),
        "mad_legacy_i16" => multiply_add::<i16, i16>(product),
        "mad_u16" => products("mad_legacy_u16")?.selecting_half(),
        "mad_i16" => products("mad_legacy_i16")?.selecting_half(),
        "mad_u64_u32" => lanewise(|a: u32, b: u32, c: u64, _| c.overflowing_add(u64::from(a) * u64::from(b)))
            .mask_out(MaskOut::Operand),
        // The flag is bit 64 of the 65-bit signed sum.
        "mad_i64_i32" => lanewise(|a: i32, b: i32, c: i64, _| {
            let sum = i128::from(product(a, b)) + i128::from(c);
            (sum as i64, sum < 0)
        })
        .mask_out(MaskOut::Operand),
        _ => return None,
    })
}

fn extremes(name: &str) -> Option<Operation> {
    fn of<T: Value + Ord>(stem: &str) -> Option<Operation> {
        let operation = match stem {
            "min" => return Some(binary(T::min)),
            "max" => return Some(binary(T::max)),
            "min3" => ternary(|a: T, b: T, c: T| a.min(b).min(c)),
            "max3" => ternary(|a: T, b: T, c: T| a.max(b).max(c)),
            "minmax" => ternary(|a: T, b: T, c: T| a.min(b).max(c)),
            "maxmin" => ternary(|a: T, b: T, c: T| a.max(b).min(c)),
            "med3" => ternary(|a: T, b: T, c: T| c.clamp(a.min(b), a.max(b))),
            _ => return None,
        };
        Some(if T::TYPE.bits == 16 { operation.selecting_half() } else { operation })
    }
    match name.split_once('_')? {
        (stem, "u16") => of::<u16>(stem),
        (stem, "i16") => of::<i16>(stem),
        (stem, "u32") => of::<u32>(stem),
        (stem, "i32") => of::<i32>(stem),
        _ => None,
    }
}

fn choose<T: Value>() -> Operation {
    lanewise(|a: T, b: T, (), lane| (if lane.flag { b } else { a }, false)).mask_in(MaskIn::Operand)
}

/// `v_bitop3`: each bit of the result is the entry of `table` that the three sources' bits number.
pub(super) fn truth_table<T: Value>(table: u8) -> Operation {
    let entries: [u32; 8] = std::array::from_fn(|entry| if table >> entry & 1 == 1 { u32::MAX } else { 0 });
    ternary(move |a: T, b: T, c: T| {
        let pick = |by: T, clear: u32, set: u32| by.encode() as u32 & (clear ^ set) ^ clear;
        let row = |first: usize| pick(c, entries[first], entries[first + 1]);
        T::decode(pick(a, pick(b, row(0), row(2)), pick(b, row(4), row(6))).into())
    })
}

fn shift_and_pack(min: i32, max: i32) -> Operation {
    ternary(move |a: i32, b: i32, by: u32| u16::from_le_bytes([a, b].map(|x| x.wrapping_shr(by).clamp(min, max) as u8)))
        .selecting_half()
}

fn reversed<T: Value>(f: impl Fn(T, T) -> T + Shared) -> Operation {
    binary(move |a, b| f(b, a))
}

/// An operation with a carry out, which under `clamp` gives `limit` when it carries.
fn carrying(f: impl Fn(u32, u32, bool) -> (u32, bool) + Copy + Shared, limit: u32) -> Operation {
    let saturating = lanewise(move |a, b, (), lane| match f(a, b, lane.flag) {
        (_, true) => (limit, true),
        exact => exact,
    });
    lanewise(move |a, b, (), lane| f(a, b, lane.flag)).or_clamped(saturating).mask_out(MaskOut::Operand)
}

fn multiply_add<T: Value, R: Value + Into<i64>>(multiply: impl Fn(T, T) -> i64 + Copy + Shared) -> Operation {
    exact(move |a, b, c: R| multiply(a, b) + c.into())
}

/// An operation whose exact result wraps to `R`, or saturates under `clamp`.
pub(super) fn exact<T: Value, R: Value>(f: impl Fn(T, T, R) -> i64 + Copy + Shared) -> Operation {
    ternary(move |a, b, c| R::decode(f(a, b, c) as u64)).or_clamped(ternary(move |a, b, c| saturate::<R>(f(a, b, c))))
}

/// The nearest value of an integer type of at most 32 bits.
pub(super) fn saturate<R: Value>(value: i64) -> R {
    let span = 1 << R::TYPE.bits;
    let min = if R::TYPE.class == Class::Signed { -span / 2 } else { 0 };
    R::decode(value.clamp(min, min + span - 1) as u64)
}

pub(super) fn product<T: Into<i64>>(a: T, b: T) -> i64 {
    a.into() * b.into()
}

fn product_u24(a: u32, b: u32) -> i64 {
    product(a & 0xff_ffff, b & 0xff_ffff)
}

fn product_i24(a: i32, b: i32) -> i64 {
    product(a << 8 >> 8, b << 8 >> 8)
}

/// A search that passes all 32 bits has found nothing.
fn position(count: u32) -> u32 {
    if count == 32 { u32::MAX } else { count }
}

fn low_bits(width: u32) -> u32 {
    1u32.wrapping_shl(width) - 1
}

fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn permuted_byte(bytes: u64, selector: u8) -> u8 {
    match selector {
        0..=7 => (bytes >> (8 * selector)) as u8,
        // The sign of one of the four words, in every bit.
        8..=11 => (bytes >> (16 * (selector - 8) + 15) & 1) as u8 * 0xff,
        12 => 0,
        _ => 0xff,
    }
}

/// Adds the bits of a mask that stand for lower lanes. The mask's bit 0 is lane `first_lane`.
fn count_below_lane(first_lane: u32) -> Operation {
    lanewise(move |mask: u32, sum: u32, (), lane| {
        let below = u64::from(mask) << first_lane & ((1 << lane.index) - 1);
        (sum.wrapping_add(below.count_ones()), false)
    })
}
