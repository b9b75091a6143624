//! The elementwise arithmetic, as one table.
//!
//! A row says all that the IR knows of an operation. The parser, the printer, the verifier, the reference, the cost model
//! and the random programs read it here, so a new operation is a row, and its lowering in `codegen/src/values.rs`.

use super::Scalar;
use super::meanings::{at, divide, either, extreme, fma, nan_among, power, shift_right, sign_and_size};
use std::cmp::Ordering;
use std::f64::consts::FRAC_1_SQRT_2;
use std::fmt;

/// How a result varies with its operands. The reference needs that to bound it where they are in doubt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variation {
    /// It is monotonic in each operand, on either side of zero.
    Monotonic,
    /// On floats it is so, and on integers it may be anything.
    MonotonicOnFloats,
    /// It changes by no more than its one operand does.
    Gentle,
    /// It is a smooth ramp, with a slope of at most 1.13. Its error follows the operand, and not the result.
    Ramp,
    Irregular,
}

/// One row of the table.
struct Definition {
    name: &'static str,
    operands: usize,
    accepts: fn(Scalar) -> bool,
    /// On the bits of integers and real floats. Operands that it does not have are zero.
    meaning: fn(Scalar, [u128; 3]) -> u128,
    /// How far a float result may be from the correctly rounded one.
    ulps: u32,
    variation: Variation,
    /// About how many instructions it takes on real numbers.
    instructions: u32,
}

/// What a row has unless it says otherwise.
const BINARY: Definition = Definition {
    name: "",
    operands: 2,
    accepts: is_number,
    meaning: |_, [a, ..]| a,
    ulps: 0,
    variation: Variation::Monotonic,
    instructions: 1,
};
const UNARY: Definition = Definition { operands: 1, ..BINARY };
const BITWISE: Definition = Definition { accepts: is_bits, variation: Variation::Irregular, ..BINARY };
const FUNCTION: Definition = Definition { accepts: Scalar::is_float, ulps: 2, instructions: 25, ..UNARY };

macro_rules! operations {
    ($($(#[$doc:meta])* $variant:ident => $definition:expr,)*) => {
        /// An elementwise operation. Integers wrap, and floats follow IEEE 754.
        ///
        /// An operand with one element is repeated to match the others.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Arithmetic {
            $($(#[$doc])* $variant,)*
        }

        impl Arithmetic {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        const TABLE: &[Definition] = &[$($definition),*];
    };
}

operations! {
    /// `a + b`
    Add => Definition {
        name: "add",
        meaning: |ty, [a, b, _]| either(ty, |x| x(a) + x(b), a.wrapping_add(b)),
        ..BINARY
    },
    /// `a - b`
    Sub => Definition {
        name: "sub",
        meaning: |ty, [a, b, _]| either(ty, |x| x(a) - x(b), a.wrapping_sub(b)),
        ..BINARY
    },
    /// `a * b`
    Mul => Definition {
        name: "mul",
        meaning: |ty, [a, b, _]| either(ty, |x| x(a) * x(b), a.wrapping_mul(b)),
        ..BINARY
    },
    /// `a * b + c`, rounded once. In bf16 it is that of f32, rounded again.
    Fma => Definition { name: "fma", operands: 3, accepts: is_real, meaning: fma, ..BINARY },
    /// The lesser. A NaN loses to a number.
    Min => Definition {
        name: "min",
        accepts: is_real,
        meaning: |ty, [a, b, _]| extreme(ty, a, b, Ordering::Less),
        ..BINARY
    },
    /// The greater. A NaN loses to a number.
    Max => Definition {
        name: "max",
        accepts: is_real,
        meaning: |ty, [a, b, _]| extreme(ty, a, b, Ordering::Greater),
        ..BINARY
    },
    /// Bitwise, on integers and booleans.
    And => Definition { name: "and", meaning: |_, [a, b, _]| a & b, ..BITWISE },
    /// Bitwise, on integers and booleans.
    Or => Definition { name: "or", meaning: |_, [a, b, _]| a | b, ..BITWISE },
    /// Bitwise, on integers and booleans.
    Xor => Definition { name: "xor", meaning: |_, [a, b, _]| a ^ b, ..BITWISE },
    /// `-a`
    Neg => Definition { name: "neg", meaning: |ty, [a, ..]| either(ty, |x| -x(a), a.wrapping_neg()), ..UNARY },
    /// `a / b`. On floats it is correctly rounded. On integers it rounds towards zero, and a divisor of zero gives zero.
    Div => Definition {
        name: "div",
        accepts: is_real,
        meaning: |ty, [a, b, _]| either(ty, |x| x(a) / x(b), divide(ty, a, b)[0]),
        variation: Variation::MonotonicOnFloats,
        ..BINARY
    },
    /// The square root, correctly rounded.
    Sqrt => Definition { name: "sqrt", meaning: |ty, x| at(ty, x, f64::sqrt), ulps: 0, instructions: 1, ..FUNCTION },
    /// `e` to a power.
    Exp => Definition { name: "exp", meaning: |ty, x| at(ty, x, libm::exp), ulps: 4, instructions: 11, ..FUNCTION },
    /// 2 to a power.
    Exp2 => Definition { name: "exp2", meaning: |ty, x| at(ty, x, libm::exp2), instructions: 4, ..FUNCTION },
    /// The same in f32, and zero where that is subnormal. It is one instruction on every GPU.
    NormalExp2 => Definition {
        name: "exp2.normal",
        accepts: |ty| ty == Scalar::F32,
        meaning: |ty, x| at(ty, x, |x| if x < -126.0 { 0.0 } else { libm::exp2(x) }),
        instructions: 1,
        ..FUNCTION
    },
    /// `1 / a` in f32, where a subnormal operand or result counts as zero. It is one instruction on every GPU.
    NormalRecip => Definition {
        name: "recip.normal",
        accepts: |ty| ty == Scalar::F32,
        meaning: |ty, x| at(ty, x, |x| flushed(1.0 / flushed(x))),
        instructions: 1,
        ..FUNCTION
    },
    /// The natural logarithm.
    Log => Definition { name: "log", meaning: |ty, x| at(ty, x, libm::log), ..FUNCTION },
    /// The logarithm to base 2.
    Log2 => Definition { name: "log2", meaning: |ty, x| at(ty, x, libm::log2), ..FUNCTION },
    /// The sine, of radians.
    Sin => Definition { name: "sin", meaning: |ty, x| at(ty, x, libm::sin), variation: Variation::Gentle, ..FUNCTION },
    /// The cosine, of radians.
    Cos => Definition { name: "cos", meaning: |ty, x| at(ty, x, libm::cos), variation: Variation::Gentle, ..FUNCTION },
    /// The hyperbolic tangent.
    Tanh => Definition { name: "tanh", meaning: |ty, x| at(ty, x, libm::tanh), ulps: 3, ..FUNCTION },
    /// The error function.
    Erf => Definition { name: "erf", meaning: |ty, x| at(ty, x, libm::erf), ..FUNCTION },
    /// `a * (1 + erf(a / sqrt(2))) / 2`, and 0 at minus infinity. As with that formula, the error is small beside `a`, and not beside a
    /// result that is far smaller.
    Gelu => Definition {
        name: "gelu",
        meaning: |ty, x| at(ty, x, |x| if x == f64::NEG_INFINITY { 0.0 } else { x / 2.0 * libm::erfc(-x * FRAC_1_SQRT_2) }),
        ulps: 4,
        variation: Variation::Ramp,
        instructions: 10,
        ..FUNCTION
    },
    /// One over the square root.
    Rsqrt => Definition { name: "rsqrt", meaning: |ty, x| at(ty, x, |x| 1.0 / x.sqrt()), ..FUNCTION },
    /// `a` to the power `b`, as C's `pow`. On integers a negative power rounds towards zero.
    Pow => Definition {
        name: "pow",
        operands: 2,
        accepts: is_real,
        meaning: |ty, [a, b, _]| if ty.is_float() { at(ty, [a; 3], |a| libm::pow(a, ty.to_f64(b))) } else { power(ty, a, b) },
        variation: Variation::MonotonicOnFloats,
        instructions: 80,
        ..FUNCTION
    },
    /// What division towards zero leaves, exactly, with the sign of `a`. An integer divisor of zero gives zero.
    Rem => Definition {
        name: "rem",
        accepts: is_real,
        meaning: |ty, [a, b, _]| either(ty, |x| libm::fmod(x(a), x(b)), divide(ty, a, b)[1]),
        variation: Variation::Irregular,
        instructions: 30,
        ..BINARY
    },
    /// The absolute value.
    Abs => Definition {
        name: "abs",
        accepts: is_real,
        meaning: |ty, [a, ..]| either(ty, |x| x(a).abs(), sign_and_size(ty, a).1),
        ..UNARY
    },
    /// The greatest whole number that is no greater.
    Floor => Definition { name: "floor", accepts: is_real, meaning: |ty, x| at(ty, x, f64::floor), ..UNARY },
    /// The least whole number that is no less.
    Ceil => Definition { name: "ceil", accepts: is_real, meaning: |ty, x| at(ty, x, f64::ceil), ..UNARY },
    /// The nearest whole number, and of two the even one.
    Round => Definition { name: "round", accepts: is_real, meaning: |ty, x| at(ty, x, f64::round_ties_even), ..UNARY },
    /// The complex conjugate. A real number is its own.
    Conj => Definition { name: "conj", accepts: is_real, ..UNARY },
    /// `a << b`. An amount that is negative, or not below the width, moves every bit out.
    Shl => Definition {
        name: "shl",
        accepts: Scalar::is_integer,
        meaning: |ty, [a, b, _]| if b < ty.bits().into() { ty.truncate(a << b) } else { 0 },
        ..BITWISE
    },
    /// `a >> b`, which keeps the sign of a signed type. Amounts are as for `Shl`.
    Shr => Definition { name: "shr", accepts: Scalar::is_integer, meaning: shift_right, ..BITWISE },
    /// The lesser, or a NaN if either is one.
    Minimum => Definition {
        name: "minimum",
        accepts: is_real,
        meaning: |ty, [a, b, _]| nan_among(ty, [a, b]).unwrap_or_else(|| extreme(ty, a, b, Ordering::Less)),
        ..BINARY
    },
    /// The greater, or a NaN if either is one.
    Maximum => Definition {
        name: "maximum",
        accepts: is_real,
        meaning: |ty, [a, b, _]| nan_among(ty, [a, b]).unwrap_or_else(|| extreme(ty, a, b, Ordering::Greater)),
        ..BINARY
    },
}

fn flushed(x: f64) -> f64 {
    if x.abs() < f32::MIN_POSITIVE.into() { 0f64.copysign(x) } else { x }
}

/// The builder computes `c32` in `c64`.
fn is_number(scalar: Scalar) -> bool {
    !matches!(scalar, Scalar::Bool | Scalar::C32)
}

fn is_real(scalar: Scalar) -> bool {
    is_number(scalar) && !scalar.is_complex()
}

fn is_bits(scalar: Scalar) -> bool {
    !scalar.part().is_float()
}

impl Arithmetic {
    fn definition(self) -> &'static Definition {
        &TABLE[self as usize]
    }

    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|op| op.definition().name == name)
    }

    /// How many operands it takes.
    pub fn operand_count(self) -> usize {
        self.definition().operands
    }

    /// Whether it is an operation of the IR on this type. The builder also takes [more](crate::KernelBuilder::arithmetic).
    pub fn accepts(self, scalar: Scalar) -> bool {
        !scalar.is_narrow() && (self.definition().accepts)(scalar)
    }

    /// How many units in the last place a result of this type may be from the correctly rounded one. For
    /// [`Gelu`](Self::Gelu) in f32 and f64 they are epsilons of the operand.
    pub fn ulps(self, scalar: Scalar) -> u32 {
        match scalar.bits() {
            _ if !scalar.is_float() => 0,
            16 => self.definition().ulps.min(1),
            32 => self.definition().ulps,
            // This leaves room for the error of the library that such results are compared with.
            _ => 2 * self.definition().ulps,
        }
    }

    /// About how many instructions it takes on real numbers.
    pub fn instructions(self) -> u32 {
        self.definition().instructions
    }

    pub(crate) fn variation(self) -> Variation {
        self.definition().variation
    }

    /// The correctly rounded result, on the bits of integers and real floats.
    #[doc(hidden)]
    pub fn apply(self, scalar: Scalar, operands: [u128; 3]) -> u128 {
        (self.definition().meaning)(scalar, operands)
    }

    /// The bits that leave any number of type `scalar` unchanged, if a reduction can use the operation.
    pub fn identity(self, scalar: Scalar) -> Option<u128> {
        let identities = [
            (Self::Add, 0),
            (Self::Or, 0),
            (Self::Xor, 0),
            (Self::And, scalar.truncate(u128::MAX)),
            (Self::Mul, scalar.bits_of(1.0)),
            (Self::Min, scalar.bits_of(f64::INFINITY)),
            (Self::Max, scalar.bits_of(f64::NEG_INFINITY)),
            (Self::Minimum, scalar.bits_of(f64::INFINITY)),
            (Self::Maximum, scalar.bits_of(f64::NEG_INFINITY)),
        ];
        identities.into_iter().find(|row| row.0 == self).map(|row| row.1)
    }
}

/// What a message says of an operation that has no identity.
pub(crate) const COMBINERS: &str = "a reduction or a scan is by add, mul, min, max, minimum, maximum, and, or or xor";

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.definition().name)
    }
}
