//! Broadcast: the leading indices are kept, and the rest make no difference.

use super::{Demand, Image, Rules, Shape, same_sizes};
use crate::Term;

pub(super) struct Broadcast;

impl Rules for Broadcast {
    fn keyword(&self) -> &'static str {
        "broadcast"
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        if (1..inputs).contains(&outputs) {
            Ok(())
        } else {
            Err("it keeps at least one dimension, and drops at least one".to_owned())
        }
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        vec![same_sizes(shape)]
    }

    fn invertible<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let dropped = &shape.inputs[shape.outputs.len()..];
        vec![(shape.terms.all(dropped.iter().map(|size| size.equals(1))), "it drops a dimension")]
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        Image { values: point[..shape.outputs.len()].to_vec(), valid: shape.terms.of(1) }
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let mut values = point.to_vec();
        values.resize(shape.inputs.len(), shape.terms.of(0));
        Image { values, valid: shape.terms.of(1) }
    }
}
