//! Flip: a dimension in reverse order.

use super::{Demand, Image, Rules, Shape, one_to_one, same_sizes};
use crate::Term;

pub(super) struct Flip;

impl Rules for Flip {
    fn keyword(&self) -> &'static str {
        "flip"
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        one_to_one(inputs, outputs)
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        vec![same_sizes(shape)]
    }

    fn invertible<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        Image { values: vec![shape.inputs[0] - 1 - point[0]], valid: shape.terms.of(1) }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        self.forward(shape, point)
    }
}
