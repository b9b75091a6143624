//! Rotate: a cyclic shift, by a fixed amount or by that amount for each row.

use super::{Demand, Image, Rules, Shape, same_sizes};
use crate::{Expr, Rotate, Term};

fn turned<'a>(shape: &Shape<'a>, point: &[Term<'a>], by: Term<'a>) -> Image<'a> {
    let last = point.len() - 1;
    let size = shape.inputs[last];
    // Reduced first, the sum is never negative, and so needs no signed remainder.
    let step = by % size;
    let mut values = point.to_vec();
    values[last] = (point[last] + if last == 0 { step } else { point[0] * step }) % size;
    Image { values, valid: shape.terms.of(1) }
}

impl Rules for Rotate {
    fn keyword(&self) -> &'static str {
        "rotate"
    }

    fn attributes(&self) -> Vec<Expr> {
        vec![self.by]
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        match (inputs, outputs) {
            (1, 1) | (2, 2) => Ok(()),
            _ => Err("it relates one dimension to one, or a row and a column to a row and a column".to_owned()),
        }
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        vec![same_sizes(shape)]
    }

    fn invertible<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        turned(shape, point, shape.terms.of(self.by))
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        turned(shape, point, shape.terms.of(0) - self.by)
    }
}
