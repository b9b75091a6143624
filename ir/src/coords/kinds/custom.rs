//! Custom: a map that its author gives as expressions.

use super::{Demand, Image, Rules, Shape};
use crate::{BinaryOp, Custom, Expr, Formulas, Term, Terms};

impl Formulas {
    fn at<'a>(&self, terms: Terms<'a>, point: &[Term<'a>]) -> Image<'a> {
        let replacements: Vec<(Expr, Expr)> =
            self.variables.iter().zip(point).map(|(&variable, index)| (variable, index.expr())).collect();
        let roots = [&[self.valid], &self.values[..]].concat();
        let results = terms.with_pool(|exprs| exprs.substitute(&roots, &replacements));
        let valid = terms.of(results[0]);
        let is_truth = valid.facts().range.lo >= 0 && valid.facts().range.hi <= 1;
        Image {
            values: results[1..].iter().map(|&value| terms.of(value)).collect(),
            valid: if is_truth { valid } else { valid.binary(BinaryOp::Ne, 0) },
        }
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        if inputs == 0 || outputs == 0 || self.variables.len() != inputs {
            Err("it needs dimensions on both sides, and a variable for each that it starts from".to_owned())
        } else if self.values.len() != outputs {
            Err(format!("it has {} expressions for {outputs} dimensions", self.values.len()))
        } else {
            Ok(())
        }
    }
}

impl Rules for Custom {
    fn keyword(&self) -> &'static str {
        "custom"
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        self.forward.check_arity(inputs, outputs)?;
        self.inverse.as_ref().map_or(Ok(()), |inverse| inverse.check_arity(outputs, inputs))
    }

    fn well_formed<'a>(&self, _: &Shape<'a>) -> Vec<Demand<'a>> {
        Vec::new()
    }

    fn invertible<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        vec![(shape.terms.of(i32::from(self.inverse.is_some())), "none was given")]
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        self.forward.at(shape.terms, point)
    }

    /// The claimed inverse, valid only where going forward again gives the same point. So even an
    /// unproved claim never gives a wrong answer.
    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let terms = shape.terms;
        let Some(inverse) = &self.inverse else {
            return Image { values: vec![terms.of(0); shape.inputs.len()], valid: terms.of(0) };
        };
        let claimed = inverse.at(terms, point);
        let within =
            terms.all(claimed.values.iter().zip(&shape.inputs).map(|(index, &size)| index.ge(0) & index.lt(size)));
        let again = self.forward.at(terms, &claimed.values);
        let returns = terms.all(again.values.iter().zip(point).map(|(found, &wanted)| found.equals(wanted)));
        Image { valid: claimed.valid & within & again.valid & returns, values: claimed.values }
    }
}
