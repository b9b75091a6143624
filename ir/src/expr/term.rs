//! Operator syntax for building expressions.

use super::{BinaryOp, Expr, Exprs, Facts, IntoExpr};
use std::cell::Cell;

/// A borrowed pool, from which [`Term`]s are made.
#[derive(Clone, Copy)]
pub struct Terms<'a>(&'a Cell<Exprs>);

/// An expression that knows its pool, so that `a * 4 + b` builds one.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    terms: Terms<'a>,
    expr: Expr,
}

impl Exprs {
    /// Borrows the pool for writing formulas with Rust's operators.
    pub fn terms(&mut self) -> Terms<'_> {
        Terms(Cell::from_mut(self))
    }
}

impl<'a> Terms<'a> {
    /// `work` must not use any term: the pool is away while it runs.
    pub(crate) fn with_pool<R>(self, work: impl FnOnce(&mut Exprs) -> R) -> R {
        let mut exprs = self.0.take();
        let result = work(&mut exprs);
        self.0.set(exprs);
        result
    }

    /// The term for an integer or an expression.
    pub fn of(self, value: impl IntoExpr) -> Term<'a> {
        Term { terms: self, expr: self.with_pool(|exprs| value.into_expr(exprs)) }
    }

    /// The sum, or 0 for none.
    pub fn sum(self, terms: impl IntoIterator<Item = Term<'a>>) -> Term<'a> {
        terms.into_iter().fold(self.of(0), |a, b| a + b)
    }

    /// The product, or 1 for none.
    pub fn product(self, terms: impl IntoIterator<Item = Term<'a>>) -> Term<'a> {
        terms.into_iter().fold(self.of(1), |a, b| a * b)
    }

    /// Whether all of the conditions hold. Each must be 0 or 1.
    pub fn all(self, conditions: impl IntoIterator<Item = Term<'a>>) -> Term<'a> {
        conditions.into_iter().fold(self.of(1), |a, b| a & b)
    }

    /// Whether any of the conditions holds. Each must be 0 or 1.
    pub fn any(self, conditions: impl IntoIterator<Item = Term<'a>>) -> Term<'a> {
        conditions.into_iter().fold(self.of(0), |a, b| a | b)
    }
}

impl IntoExpr for Term<'_> {
    fn into_expr(self, _: &mut Exprs) -> Expr {
        self.expr
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, other: impl IntoExpr) -> Self {
            self.binary(BinaryOp::$op, other)
        }
    )*};
}

impl Term<'_> {
    /// The expression that was built.
    pub fn expr(self) -> Expr {
        self.expr
    }

    /// A term of the same pool, for an integer or an expression.
    pub fn sibling(self, value: impl IntoExpr) -> Self {
        self.terms.of(value)
    }

    /// What is known of the term.
    pub fn facts(self) -> Facts {
        self.terms.with_pool(|exprs| exprs.facts(self.expr))
    }

    /// The value, if the term can have only one.
    pub fn value(self) -> Option<i128> {
        self.facts().range.single()
    }

    /// `self op other`
    pub fn binary(self, op: BinaryOp, other: impl IntoExpr) -> Self {
        let expr = self.terms.with_pool(|exprs| exprs.binary(op, self.expr, other));
        Self { expr, ..self }
    }

    /// `a` where `self` is not zero, else `b`.
    pub fn select(self, a: impl IntoExpr, b: impl IntoExpr) -> Self {
        let expr = self.terms.with_pool(|exprs| exprs.select(self.expr, a, b));
        Self { expr, ..self }
    }

    /// `self / divisor`, rounded up, for a positive divisor.
    pub fn div_ceil(self, divisor: impl IntoExpr) -> Self {
        let divisor = self.terms.of(divisor);
        (self + (divisor - 1)) / divisor
    }

    /// `self >= other`
    pub fn ge(self, other: impl IntoExpr) -> Self {
        self.terms.of(other).le(self)
    }

    methods! {
        /// The lesser of the two.
        min => Min,
        /// The greater of the two.
        max => Max,
        /// `self < other`
        lt => Lt,
        /// `self <= other`
        le => Le,
        /// `self == other`
        equals => Eq,
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident => $op:ident),*) => {$(
        impl<Other: IntoExpr> std::ops::$trait<Other> for Term<'_> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}
operators!(
    Add add => Add, Sub sub => Sub, Mul mul => Mul, Div div => Div, Rem rem => Mod,
    Shl shl => Shl, Shr shr => Shr, BitAnd bitand => And, BitOr bitor => Or, BitXor bitxor => Xor
);
