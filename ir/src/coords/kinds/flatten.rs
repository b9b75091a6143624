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
        let mut rest = point[0];
        let mut digits = Vec::new();
        for &radix in shape.inputs[1..].iter().rev() {
            digits.push(rest % radix);
            rest = rest / radix;
        }
        digits.push(rest);
        digits.reverse();
        Image { values: digits, valid: shape.terms.of(1) }
    }
}
