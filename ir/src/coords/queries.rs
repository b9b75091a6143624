//! New maps from old: composition, inversion, and the effect of one step.

use super::index_map::{End, IndexMap};
use super::{Condition, MapError, Mapped};
use crate::{BinaryOp, EvalError, Expr, Exprs};

impl Mapped {
    /// Every expression passed through `rewrite`, which takes and returns them all at once.
    pub(super) fn rewritten(&self, rewrite: impl FnOnce(&[Expr]) -> Vec<Expr>) -> Self {
        let holds = self.conditions.iter().map(|condition| condition.holds);
        let mut values = rewrite(&self.values.iter().copied().chain([self.valid]).chain(holds).collect::<Vec<_>>());
        let rest = values.split_off(self.values.len());
        let conditions = self.conditions.iter().zip(&rest[1..]);
        Self {
            values,
            valid: rest[0],
            conditions: conditions.map(|(condition, &holds)| Condition { holds, ..condition.clone() }).collect(),
        }
    }

    /// This map, whose variables are those of `start`, at `point`.
    pub(super) fn at(&self, start: &End, point: &[Expr], exprs: &mut Exprs) -> Self {
        let replacements: Vec<(Expr, Expr)> = start.variables.iter().copied().zip(point.iter().copied()).collect();
        self.rewritten(|roots| exprs.substitute(roots, &replacements))
    }

    /// This map, which arrives at `end`, and then `next`, which leaves from `start`.
    fn followed_by(&self, end: &End, start: &End, next: &Self, exprs: &mut Exprs) -> Self {
        let mut composed = next.at(start, &self.values, exprs);
        let terms = exprs.terms();
        let narrower =
            self.values.iter().zip(end.sizes.iter().zip(&start.sizes)).filter(|(_, (own, next))| own != next);
        let within = terms.all(narrower.map(|(&index, (_, &size))| terms.of(index).lt(size)));
        composed.valid = (terms.of(self.valid) & within & composed.valid).expr();
        composed.conditions.extend(self.conditions.iter().cloned());
        composed
    }
}

impl IndexMap {
    /// The map back from the outputs to the inputs, valid on this map's image. Where there is
    /// none, the error names the transform that loses information.
    pub fn inverse(&self) -> Result<Self, MapError> {
        Ok(Self {
            from: self.to.clone(),
            to: self.from.clone(),
            image: self.preimage.clone()?,
            preimage: Ok(self.image.clone()),
            ..self.clone()
        })
    }

    /// This map, and then `next`, which may come from another graph. Outputs are matched to its
    /// inputs by place, and a point that falls outside those is not valid. Run-time sizes are
    /// matched by name.
    pub fn then(&self, next: &Self) -> Result<Self, MapError> {
        if self.outputs().len() != next.inputs().len() {
            return Err(EvalError::Arity { expected: next.inputs().len(), found: self.outputs().len() }.into());
        }
        let (mut exprs, mut parameters) = (self.exprs.clone(), self.parameters.clone());
        for parameter in &next.parameters {
            let mut parameter = parameter.clone();
            parameter.expr = exprs.import(&next.exprs, &[parameter.expr])[0];
            match self.parameters.iter().find(|own| own.name == parameter.name) {
                Some(own) if own.expr != parameter.expr => return Err(MapError::Conflicting(parameter.name)),
                Some(_) => {}
                None => parameters.push(parameter),
            }
        }
        let mut import = |roots: &[Expr]| exprs.import(&next.exprs, roots);
        let [middle, to] =
            [&next.from, &next.to].map(|end| End { variables: import(&end.variables), sizes: import(&end.sizes) });
        let onward = next.image.rewritten(&mut import);
        let back = next.preimage.as_ref().map(|back| back.rewritten(&mut import));
        let image = self.image.followed_by(&self.to, &middle, &onward, &mut exprs);
        let preimage = match (back, &self.preimage) {
            (Ok(back), Ok(own)) => Ok(back.followed_by(&middle, &self.to, own, &mut exprs)),
            (Err(error), _) | (_, Err(error)) => Err(error.clone()),
        };
        Ok(Self { exprs, from: self.from.clone(), to, image, preimage, parameters })
    }

    /// The map from a point to the change in each output when input number `input` grows by `by`.
    /// Carries are included. It is valid where both points are.
    ///
    /// ```
    /// use ordinate_ir::{CoordGraph, Sizes};
    ///
    /// let mut graph = CoordGraph::new();
    /// let [n, outer, inner] = [("n", 8), ("outer", 2), ("inner", 4)].map(|(name, size)| graph.dim(name, size));
    /// graph.tile(n, [outer, inner]);
    /// let step = graph.forward(&[n], &[outer, inner])?.step(0, 1)?;
    /// assert_eq!(step.eval(&[2], &Sizes::new())?, Some(vec![0, 1]));
    /// assert_eq!(step.eval(&[3], &Sizes::new())?, Some(vec![1, -3]));
    /// # Ok::<(), ordinate_ir::MapError>(())
    /// ```
    pub fn step(&self, input: usize, by: i64) -> Result<Self, MapError> {
        let (mut exprs, mut point) = (self.exprs.clone(), self.from.variables.clone());
        let index = point
            .get_mut(input)
            .ok_or(EvalError::Arity { expected: self.inputs().len(), found: input.saturating_add(1) })?;
        *index = exprs.binary(BinaryOp::Add, *index, by);
        let moved = self.image.at(&self.from, &point, &mut exprs);
        let terms = exprs.terms();
        let index = terms.of(point[input]);
        let image = Mapped {
            values: moved
                .values
                .iter()
                .zip(self.outputs())
                .map(|(&after, &before)| (terms.of(after) - before).expr())
                .collect(),
            valid: (index.ge(0) & index.lt(self.from.sizes[input]) & self.valid() & moved.valid).expr(),
            conditions: moved.conditions,
        };
        let preimage = Err(MapError::NoInverse {
            transform: "step".to_owned(),
            reason: "it gives differences, not indices".to_owned(),
        });
        Ok(Self { exprs, image, preimage, ..self.clone() })
    }
}
