//! Flatten and Tile: a number and its mixed-radix digits.

use super::{Demand, Image, Rules, Shape, many_to_one, same_size};
use crate::Term;

pub(super) struct Flatten;

/// How many numbers the digits can spell, unless that is plainly the size of the whole.
fn ragged_capacity<'a>(shape: &Shape<'a>) -> Option<Term<'a>> {
    let capacity = shape.terms.product(shape.inputs.iter().copied());
    (same_size(shape.terms, capacity, shape.outputs[0]).value() != Some(1)).then_some(capacity)
}

impl Rules for Flatten {
    fn keyword(&self) -> &'static str {
        "flatten"
    }

    fn inverse_keyword(&self) -> Option<&'static str> {
        Some("tile")
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        many_to_one(inputs, outputs)
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let covers = ragged_capacity(shape).map(|capacity| shape.outputs[0].le(capacity));
        let fault = "the product of the parts' sizes is less than the size of the whole";
        covers.map(|covers| (covers, fault)).into_iter().collect()
    }

    fn invertible<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    fn forward<'a>(&self, shape: &Shape<'a>, digits: &[Term<'a>]) -> Image<'a> {
        let places = digits.iter().zip(&shape.inputs);
        let sum = places.fold(shape.terms.of(0), |sum, (&digit, &radix)| sum * radix + digit);
        let valid = match ragged_capacity(shape) {
            Some(_) => sum.lt(shape.outputs[0]),
            None => shape.terms.of(1),
        };
        Image { values: vec![sum], valid }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        // The point is less than the capacity, so leading digits with one value are zero, and the
        // first of the others needs no remainder.
        let top = shape.inputs.iter().position(|radix| radix.value() != Some(1)).unwrap_or(shape.inputs.len());
        let mut digits = vec![shape.terms.of(0); shape.inputs.len()];
        let mut rest = point[0];
        for place in (top..digits.len()).rev() {
            digits[place] = if place == top { rest } else { rest % shape.inputs[place] };
            rest = rest / shape.inputs[place];
        }
        Image { values: digits, valid: shape.terms.of(1) }
    }
}
