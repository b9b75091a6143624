//! Operations on two elements at once, mixed-precision multiply-adds and dot products.

use half::{bf16, f16};

use super::float::{max, max_number, maximum, min, min_number, minimum};
use super::integer::{exact, product, saturate};
use super::operation::{Half, Operation, Shared, binary, ternary};
use crate::isa::value::{Float, Value};

pub(super) fn lookup(name: &str) -> Option<Operation> {
    Some(match name {
        "pk_add_u16" => pairs(u16::wrapping_add).or_clamped(pairs(u16::saturating_add)),
        "pk_sub_u16" => pairs(u16::wrapping_sub).or_clamped(pairs(u16::saturating_sub)),
        "pk_add_i16" => pairs(i16::wrapping_add).or_clamped(pairs(i16::saturating_add)),
        "pk_sub_i16" => pairs(i16::wrapping_sub).or_clamped(pairs(i16::saturating_sub)),
        "pk_mul_lo_u16" => pairs(u16::wrapping_mul),
        "pk_mad_u16" => multiply_add::<u16>(),
        "pk_mad_i16" => multiply_add::<i16>(),
        "pk_min_u16" => pairs(u16::min),
        "pk_max_u16" => pairs(u16::max),
        "pk_min_i16" => pairs(i16::min),
        "pk_max_i16" => pairs(i16::max),
        "pk_lshlrev_b16" => pairs(|by: u16, a| a.wrapping_shl(by.into())),
        "pk_lshrrev_b16" => pairs(|by: u16, a| a.wrapping_shr(by.into())),
        "pk_ashrrev_i16" => pairs(|by: i16, a| a.wrapping_shr(by as u32)),

        "pk_add_f16" => pairs(|a: f16, b| a + b),
        "pk_mul_f16" => pairs(|a: f16, b| a * b),
        "pk_min_f16" => pairs(min::<f16>),
        "pk_max_f16" => pairs(max::<f16>),
        "pk_min_num_f16" => pairs(min_number::<f16>),
        "pk_max_num_f16" => pairs(max_number::<f16>),
        "pk_minimum_f16" => pairs(minimum::<f16>),
        "pk_maximum_f16" => pairs(maximum::<f16>),
        "pk_minimum3_f16" => triples(|a: f16, b, c| minimum(minimum(a, b), c)),
        "pk_maximum3_f16" => triples(|a: f16, b, c| maximum(maximum(a, b), c)),
        "pk_fma_f16" => triples(f16::fma),
        "pk_fmac_f16" => triples(f16::fma).accumulating(),
        "pk_add_f32" => pairs(|a: f32, b| a + b),
        "pk_mul_f32" => pairs(|a: f32, b| a * b),
        "pk_fma_f32" => triples(f32::fma),
        // Each source gives the one dword that its `op_sel` bit names.
        "pk_mov_b32" => binary(|a: [u32; 2], b: [u32; 2]| [a[0], b[0]]),
        "pack_b32_f16" => binary(|a: f16, b: f16| [a, b]),

        "fma_mix_f32" => ternary(f32::fma).mixing_precisions(),
        "fma_mixlo_f16" => mixed_to_half().half(Half::Selected),
        "fma_mixhi_f16" => mixed_to_half().half(Half::High),

        "dot2_f32_f16" => ternary(|a: [f16; 2], b: [f16; 2], c: f32| {
            f32::nearest(a[0].widen() * b[0].widen() + a[1].widen() * b[1].widen() + c.widen())
        }),
        "dot2_f32_bf16" => ternary(|a: [bf16; 2], b: [bf16; 2], c: f32| {
            f32::nearest(a[0].to_f64() * b[0].to_f64() + a[1].to_f64() * b[1].to_f64() + c.widen())
        }),
        "dot2_i32_i16" => dot2::<i16, i32>(),
        "dot2_u32_u16" => dot2::<u16, u32>(),
        "dot4_i32_i8" => signed_dot(8, 0b11),
        "dot4_u32_u8" => unsigned_dot(8),
        "dot8_i32_i4" => signed_dot(4, 0b11),
        "dot8_u32_u4" => unsigned_dot(4),
        "dot2c_f32_f16" | "dot2c_f32_bf16" | "dot2c_i32_i16" | "dot4c_i32_i8" | "dot8c_i32_i4" => {
            lookup(&name.replacen("c_", "_", 1))?.accumulating()
        }
        _ => return None,
    })
}

fn pairs<T: Value>(f: impl Fn(T, T) -> T + Shared) -> Operation {
    binary(move |a: [T; 2], b: [T; 2]| [f(a[0], b[0]), f(a[1], b[1])])
}

fn triples<T: Value>(f: impl Fn(T, T, T) -> T + Shared) -> Operation {
    ternary(move |a: [T; 2], b: [T; 2], c: [T; 2]| [f(a[0], b[0], c[0]), f(a[1], b[1], c[1])])
}

fn multiply_add<T: Value + Into<i64>>() -> Operation {
    triples(|a: T, b, c| T::decode((product(a, b) + c.into()) as u64))
        .or_clamped(triples(|a: T, b, c| saturate(product(a, b) + c.into())))
}

fn mixed_to_half() -> Operation {
    ternary(|a: f32, b, c| f16::from_f32(a.fma(b, c))).mixing_precisions()
}

fn dot2<T: Value + Into<i64>, R: Value + Into<i64>>() -> Operation {
    exact(|a: [T; 2], b, c: R| product(a[0], b[0]) + product(a[1], b[1]) + c.into())
}

/// A dot product with a signed sum. The low bits of `signed` say which sources have signed elements.
pub(super) fn signed_dot(bits: u32, signed: u32) -> Operation {
    let element = move |word: i32, index: u32, source: u32| {
        let extended = word << (index * bits) >> (32 - bits);
        if signed >> source & 1 == 1 { extended } else { extended & ((1 << bits) - 1) }
    };
    exact(move |a, b, c: i32| {
        (0..32 / bits).map(|i| product(element(a, i, 0), element(b, i, 1))).sum::<i64>() + i64::from(c)
    })
}

fn unsigned_dot(bits: u32) -> Operation {
    let element = move |word: u32, index: u32| word << (index * bits) >> (32 - bits);
    exact(move |a, b, c: u32| (0..32 / bits).map(|i| product(element(a, i), element(b, i))).sum::<i64>() + i64::from(c))
}
