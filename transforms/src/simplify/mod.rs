//! Simplification of index expressions.

mod normal_form;
mod sum;

pub(crate) use normal_form::Normalizer;

use ordinate_ir::{Expr, Exprs};

/// An expression that equals `expr` wherever that is defined, and is seldom costlier.
pub fn simplify(exprs: &mut Exprs, expr: Expr) -> Expr {
    Normalizer::new(exprs).normalize(expr)
}
