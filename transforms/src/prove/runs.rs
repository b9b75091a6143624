//! How many neighbouring points can be moved as one vector.

use super::Prover;
use super::search::{Effort, Searched};
use super::walk::Variable;
use crate::simplify;
use ordinate_ir::{Dim, Interval, MapError, limits};

impl Prover<'_> {
    /// The widest contiguous aligned run of the path along `along`, up to `most`.
    ///
    /// That is the greatest `w` for which this is proved: `along` falls into runs of `w` indices,
    /// and each run is invalid as a whole or reaches consecutive indices from a multiple of `w`.
    pub fn widest_run(&mut self, from: &[Dim], to: Dim, along: Dim, most: u32) -> Result<u32, MapError> {
        let route = self.program.route(from, &[to])?;
        let mut walk = self.walk(from, &self.steps_of(&route), 0)?;
        let Some(place) = walk.variables.iter().position(|variable| variable.key == self.key_of(along)) else {
            return Err(MapError::NoPath { from: self.program.list(from), to: self.program[along].name.clone() });
        };
        let (roots, index) = ([self.validity(&walk), walk.indices[&to]], walk.variables.remove(place));
        let size = self.exprs.facts(index.size);
        for width in (2..=most.min(limits::VALUE_ELEMENTS as u32))
            .rev()
            .filter(|&width| size.divisor.is_multiple_of(width.into()))
        {
            let [run, element] = [("run", size.range.hi / i128::from(width)), ("element", width.into())]
                .map(|(name, count)| self.exprs.variable(name, Interval::new(0, count - 1)));
            let terms = self.exprs.terms();
            let starts = [terms.of(run) * width, terms.of(run) * width + element].map(|start| start.expr());
            let sizes = [terms.of(index.size) / width, terms.of(width)].map(|size| size.expr());
            let [first, later] = starts.map(|start| self.exprs.substitute(&roots, &[(index.expr, start)]));
            // In normal form, the usual cases are plain at sight.
            let [first, later] =
                [first, later].map(|roots| [roots[0], roots[1]].map(|root| simplify(&mut self.exprs, root)));
            let terms = self.exprs.terms();
            let is_run = (terms.of(later[1]) - first[1] - element).equals(0) & (terms.of(first[1]) % width).equals(0);
            let statement = (terms.of(first[0]).equals(later[0]) & terms.of(first[0]).select(is_run, 1)).expr();
            let statement = simplify(&mut self.exprs, statement);
            let mut widened = walk.clone();
            widened.variables.extend([run, element].into_iter().zip(sizes).map(|(expr, size)| Variable {
                expr,
                size,
                ..index.clone()
            }));
            if matches!(self.settle(&widened, statement, Effort::AllOrNothing), Searched::Exhausted) {
                return Ok(width);
            }
        }
        Ok(1)
    }
}
