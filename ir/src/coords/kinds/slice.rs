//! Slice and Pad: a window of a longer dimension.

use super::{Demand, Image, Rules, Shape, one_to_one};
use crate::{Expr, Slice, Term};

impl Rules for Slice {
    fn keyword(&self) -> &'static str {
        "slice"
    }

    fn inverse_keyword(&self) -> Option<&'static str> {
        Some("pad")
    }

    fn attributes(&self) -> Vec<Expr> {
        vec![self.offset]
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        one_to_one(inputs, outputs)
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let offset = shape.terms.of(self.offset);
        let fits = offset.ge(0) & (offset + shape.inputs[0]).le(shape.outputs[0]);
        vec![(fits, "at that offset, the shorter dimension does not lie within the longer")]
    }

    fn invertible<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        Image { values: vec![point[0] + self.offset], valid: shape.terms.of(1) }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let inner = point[0] - self.offset;
        Image { values: vec![inner], valid: inner.ge(0) & inner.lt(shape.inputs[0]) }
    }
}
