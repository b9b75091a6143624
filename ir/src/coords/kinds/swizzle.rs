//! Swizzle: some bits of an index, XORed onto lower ones.

use super::{Demand, Image, Rules, Shape, one_to_one, same_sizes};
use crate::{Swizzle, Term};

impl Swizzle {
    /// The bits that change.
    fn changed(&self) -> u64 {
        self.mask.checked_shr(self.shift).unwrap_or(0)
    }

    /// The length of the aligned blocks within which indices move.
    fn block(&self) -> i128 {
        1 << (u64::BITS - self.changed().leading_zeros())
    }
}

impl Rules for Swizzle {
    fn keyword(&self) -> &'static str {
        "swizzle"
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        if self.mask == 0 || self.mask.trailing_zeros() < self.shift || self.mask & self.changed() != 0 {
            return Err("the mask must have a bit, and its shifted bits must all land outside it".to_owned());
        }
        one_to_one(inputs, outputs)
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let size = shape.inputs[0];
        vec![
            same_sizes(shape),
            ((size % self.block()).equals(0), "the size is not a whole number of the blocks that it shuffles"),
        ]
    }

    fn invertible<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    /// Written by digits, so that the bits which do not change stay plain terms of a sum.
    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let (index, block) = (point[0], self.block());
        let (unit, source_unit) = (1i128 << self.changed().trailing_zeros(), 1i128 << self.mask.trailing_zeros());
        let key = (index / source_unit) & (i128::from(self.mask) / source_unit);
        let swizzled = index / block * block + ((index % block / unit) ^ key) * unit + index % unit;
        Image { values: vec![swizzled], valid: shape.terms.of(1) }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        self.forward(shape, point)
    }
}
