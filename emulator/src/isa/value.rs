//! The types that ALU instructions compute on. A table entry states its operand types through the
//! signature of a Rust closure.

use std::ops::{Add, Mul, Neg, Sub};

use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Unsigned,
    Signed,
    Float,
    /// `bf16`, which is never flushed, scaled or clamped.
    Brain,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Type {
    pub class: Class,
    /// The width of one element.
    pub bits: u32,
    /// Two for a packed operand, and none for one that is absent.
    pub elements: u32,
}

impl Type {
    const fn single(class: Class, bits: u32) -> Self {
        Self { class, bits, elements: 1 }
    }

    pub fn dwords(self) -> usize {
        (self.bits * self.elements).div_ceil(32) as usize
    }

    pub fn is_present(self) -> bool {
        self.elements > 0
    }

    pub fn is_packed(self) -> bool {
        self.elements == 2
    }

    /// The sign bit of the first element.
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits - 1)
    }
}

pub(super) trait Value: Copy + 'static {
    const TYPE: Type;
    /// Reads the low bits, and ignores the rest.
    fn decode(bits: u64) -> Self;
    /// The value's bits, zero-extended.
    fn encode(self) -> u64;

    /// Decodes two registers, low one first.
    #[inline(always)]
    fn from_words([low, high]: [u32; 2]) -> Self {
        Self::decode(u64::from(low) | u64::from(high) << 32)
    }

    #[inline(always)]
    fn words(self) -> [u32; 2] {
        [self.encode() as u32, (self.encode() >> 32) as u32]
    }
}

impl Value for () {
    const TYPE: Type = Type { class: Class::Unsigned, bits: 32, elements: 0 };

    #[inline(always)]
    fn decode(_: u64) {}

    #[inline(always)]
    fn encode(self) -> u64 {
        0
    }
}

macro_rules! values {
    ($($type:ty: $class:ident, $bits:ty, $decode:expr, $encode:expr;)*) => {$(
        impl Value for $type {
            const TYPE: Type = Type::single(Class::$class, <$bits>::BITS);

            #[inline(always)]
            fn decode(bits: u64) -> Self {
                $decode(bits as $bits)
            }

            #[inline(always)]
            fn encode(self) -> u64 {
                u64::from($encode(self))
            }
        }
    )*};
}

values! {
    u16: Unsigned, u16, u16::from, u16::from;
    u32: Unsigned, u32, u32::from, u32::from;
    u64: Unsigned, u64, u64::from, u64::from;
    i16: Signed, u16, u16::cast_signed, i16::cast_unsigned;
    i32: Signed, u32, u32::cast_signed, i32::cast_unsigned;
    i64: Signed, u64, u64::cast_signed, i64::cast_unsigned;
    f16: Float, u16, f16::from_bits, f16::to_bits;
    bf16: Brain, u16, bf16::from_bits, bf16::to_bits;
    f32: Float, u32, f32::from_bits, f32::to_bits;
    f64: Float, u64, f64::from_bits, f64::to_bits;
}

/// A packed operand, low element first.
impl<T: Value> Value for [T; 2] {
    const TYPE: Type = Type { elements: 2, ..T::TYPE };

    #[inline(always)]
    fn decode(bits: u64) -> Self {
        [T::decode(bits), T::decode(bits >> T::TYPE.bits)]
    }

    #[inline(always)]
    fn encode(self) -> u64 {
        self[0].encode() | self[1].encode() << T::TYPE.bits
    }
}

/// What the three float formats share, so that one table serves them all.
pub(super) trait Float:
    Value + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    const FRACTION_BITS: u32;
    const MIN_NORMAL: f64;
    const QUIET_BIT: u64 = 1 << (Self::FRACTION_BITS - 1);

    fn widen(self) -> f64;
    /// The nearest value, with ties to even.
    fn nearest(value: f64) -> Self;
    /// `self * b + c`, rounded once.
    fn fma(self, b: Self, c: Self) -> Self;

    fn is_signalling(self) -> bool {
        self.widen().is_nan() && self.encode() & Self::QUIET_BIT == 0
    }

    fn quieted(self) -> Self {
        Self::decode(self.encode() | Self::QUIET_BIT)
    }

    fn biased_exponent(self) -> i32 {
        ((self.encode() & !Self::TYPE.sign_bit()) >> Self::FRACTION_BITS) as i32
    }
}

impl Float for f16 {
    const FRACTION_BITS: u32 = 10;
    const MIN_NORMAL: f64 = f16::MIN_POSITIVE.to_f64_const();

    fn widen(self) -> f64 {
        self.to_f64()
    }

    /// `f16::from_f64` can round twice. Rounding to odd on the way through f32 cannot.
    fn nearest(value: f64) -> Self {
        let single = value as f32;
        if !single.is_finite() || f64::from(single) == value {
            return f16::from_f32(single);
        }
        let truncated = single.to_bits() - u32::from(f64::from(single).abs() > value.abs());
        f16::from_f32(f32::from_bits(truncated | 1))
    }

    fn fma(self, b: Self, c: Self) -> Self {
        Self::nearest(self.widen() * b.widen() + c.widen())
    }
}

macro_rules! native_floats {
    ($($type:ty),*) => {$(
        impl Float for $type {
            const FRACTION_BITS: u32 = <$type>::MANTISSA_DIGITS - 1;
            const MIN_NORMAL: f64 = <$type>::MIN_POSITIVE as f64;

            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as $type
            }

            #[inline(always)]
            fn fma(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }
        }
    )*};
}

native_floats!(f32, f64);
