//! Rust's operators and the elementwise functions, on tensors.

use super::{Operand, Tensor};
use crate::{Arithmetic, Comparison, OpKind};
use std::ops;

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        operators!(@left $trait $method $op: Tensor, &Tensor);
        operators!(@right $trait $method $op: f64 Tensor, f64 &Tensor, i64 Tensor, i64 &Tensor);
    )*};
    (@left $trait:ident $method:ident $op:ident: $($left:ty),*) => {$(
        impl<T: Into<Operand>> ops::$trait<T> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                self.clone().apply(OpKind::Arithmetic(Arithmetic::$op), [self.into(), other.into()])
            }
        }
    )*};
    (@right $trait:ident $method:ident $op:ident: $($left:ident $right:ty),*) => {$(
        impl ops::$trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                other.clone().apply(OpKind::Arithmetic(Arithmetic::$op), [self.into(), other.into()])
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

impl ops::Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        self.apply(OpKind::Arithmetic(Arithmetic::Neg), [self.into()])
    }
}

impl ops::Neg for Tensor {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        -&self
    }
}

macro_rules! methods {
    ($($kind:ident($family:ident): $($name:ident $op:ident($($other:ident),*)),*;)*) => {$($(
        #[doc = concat!("See [`", stringify!($family), "::", stringify!($op), "`].")]
        #[track_caller]
        #[must_use]
        pub fn $name(&self $(, $other: impl Into<Operand>)*) -> Self {
            self.apply(OpKind::$kind($family::$op), [self.into() $(, $other.into())*])
        }
    )*)*};
}

impl Tensor {
    /// The elementwise operation that has this name in the text form, such as `fma` or `select`. This tensor only says which program is meant.
    #[track_caller]
    #[must_use]
    pub fn named(&self, name: &str, operands: impl IntoIterator<Item = Operand>) -> Self {
        let others =
            [("select", OpKind::Select), ("complex", OpKind::Complex), ("real", OpKind::Real), ("imag", OpKind::Imag)];
        let comparisons = Comparison::KEYWORDS.map(|(comparison, name)| (name, OpKind::Compare(comparison)));
        let other = others.into_iter().chain(comparisons).find(|own| own.0 == name).map(|own| own.1);
        match Arithmetic::named(name).map(OpKind::Arithmetic).or(other) {
            Some(kind) => self.apply(kind, operands),
            None => self.derive(|_| Err(format!("there is no elementwise operation `{name}`"))),
        }
    }

    methods! {
        Arithmetic(Arithmetic): exp Exp(), exp2 Exp2(), log Log(), log2 Log2(), sin Sin(), cos Cos(), tanh Tanh(), erf Erf(), gelu Gelu(),
            sqrt Sqrt(), rsqrt Rsqrt(), abs Abs(), floor Floor(), ceil Ceil(), round Round(), conj Conj(),
            pow Pow(power), minimum Minimum(other), maximum Maximum(other), fma Fma(factor, addend);
        Compare(Comparison): lt Lt(other), le Le(other), eq Eq(other), ne Ne(other);
    }

    /// Where it is greater.
    #[track_caller]
    #[must_use]
    pub fn gt(&self, other: impl Into<Operand>) -> Self {
        self.apply(OpKind::Compare(Comparison::Lt), [other.into(), self.into()])
    }

    /// Where it is greater or equal.
    #[track_caller]
    #[must_use]
    pub fn ge(&self, other: impl Into<Operand>) -> Self {
        self.apply(OpKind::Compare(Comparison::Le), [other.into(), self.into()])
    }

    /// `then` where this boolean tensor holds, and elsewhere `otherwise`.
    #[track_caller]
    #[must_use]
    pub fn select(&self, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Self {
        self.apply(OpKind::Select, [self.into(), then.into(), otherwise.into()])
    }
}
