//! PassThrough: the identity.

use super::{Demand, Image, Rules, Shape, one_to_one, same_sizes};
use crate::Term;

pub(super) struct PassThrough;

impl Rules for PassThrough {
    fn keyword(&self) -> &'static str {
        "pass"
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
        Image { values: point.to_vec(), valid: shape.terms.of(1) }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        self.forward(shape, point)
    }
}
