//! A map between dimensions, derived once and then used on numbers or symbols.

use super::{CoordGraph, Dim, Direction, MapError, Mapped, Parameter, Route};
use crate::{EvalError, Evaluator, Expr, Exprs, Node, Sizes};

/// The dimensions at one end of a map.
#[derive(Clone, Debug)]
pub(super) struct End {
    pub variables: Vec<Expr>,
    pub sizes: Vec<Expr>,
}

/// The expressions that lead from some dimensions to others. It does not borrow its graph.
#[derive(Clone, Debug)]
pub struct IndexMap {
    pub(super) exprs: Exprs,
    pub(super) from: End,
    pub(super) to: End,
    pub(super) image: Mapped,
    /// The way back, over the variables of `to`, or why there is none.
    pub(super) preimage: Result<Mapped, MapError>,
    pub(super) parameters: Vec<Parameter>,
}

impl CoordGraph {
    /// The map from `from` downstream to `to`.
    pub fn forward(&self, from: &[Dim], to: &[Dim]) -> Result<IndexMap, MapError> {
        self.map(&self.route_in(Direction::Forward, from, to)?)
    }

    /// The map from `from` upstream to `to`: the true inverse of [`forward`](Self::forward).
    pub fn reverse(&self, from: &[Dim], to: &[Dim]) -> Result<IndexMap, MapError> {
        self.map(&self.route_in(Direction::Reverse, from, to)?)
    }

    /// The map along `route`.
    pub fn map(&self, route: &Route) -> Result<IndexMap, MapError> {
        let mut exprs = self.exprs.clone();
        let [from, to] = [&route.from, &route.to].map(|dims| End {
            variables: dims.iter().map(|&dim| self.index_variable(dim, &mut exprs)).collect(),
            sizes: dims.iter().map(|&dim| self[dim].size).collect(),
        });
        let image = self.follow(route, &from.variables, &mut exprs)?;
        for &(id, _) in route.steps.iter().filter(|&&(id, direction)| direction != self[id].stated_direction()) {
            self.test_claimed_inverse(id, &mut exprs)?;
        }
        let preimage = self.undo(route, &to.variables, &mut exprs);
        Ok(IndexMap { exprs, from, to, image, preimage, parameters: self.parameters.clone() })
    }
}

impl Parameter {
    /// The allowed values, each divided by [`multiple`](Self::multiple).
    #[doc(hidden)]
    pub fn counts(&self) -> std::ops::RangeInclusive<i128> {
        let step = i128::from(self.multiple.max(1));
        -(-self.range.lo).div_euclid(step)..=self.range.hi.div_euclid(step)
    }

    /// Checks a value against the declaration.
    pub fn check(&self, value: i128) -> Result<(), MapError> {
        let allowed = if !self.range.contains(value) {
            format!("in {}..={}", self.range.lo, self.range.hi)
        } else if !value.unsigned_abs().is_multiple_of(self.multiple.into()) {
            format!("a multiple of {}", self.multiple)
        } else {
            return Ok(());
        };
        Err(MapError::OutOfRange { name: self.name.clone(), value, allowed })
    }
}

impl IndexMap {
    /// The pool that holds the map's expressions.
    pub fn exprs(&self) -> &Exprs {
        &self.exprs
    }

    /// The pool, for building a point to [`apply`](Self::apply) the map to.
    pub fn exprs_mut(&mut self) -> &mut Exprs {
        &mut self.exprs
    }

    /// One variable for each starting dimension, with its name.
    pub fn inputs(&self) -> &[Expr] {
        &self.from.variables
    }

    /// The target indices, as expressions over [`inputs`](Self::inputs).
    pub fn outputs(&self) -> &[Expr] {
        &self.image.values
    }

    /// 1 where the inputs have an image, and 0 where they have none.
    pub fn valid(&self) -> Expr {
        self.image.valid
    }

    pub(crate) fn output_variables(&self) -> &[Expr] {
        &self.to.variables
    }

    /// The image of a symbolic point, which must lie within the starting dimensions.
    pub fn apply(&mut self, point: &[Expr]) -> Result<Mapped, MapError> {
        if point.len() != self.inputs().len() {
            return Err(EvalError::Arity { expected: self.inputs().len(), found: point.len() }.into());
        }
        Ok(self.image.at(&self.from, point, &mut self.exprs))
    }

    /// The image of a point, or `None` if the point is not valid.
    pub fn eval(&self, point: &[i128], sizes: &Sizes) -> Result<Option<Vec<i128>>, MapError> {
        let mut bound = self.bind(sizes)?;
        for ((&input, &size), &value) in self.inputs().iter().zip(&bound.shape).zip(point) {
            if let Node::Symbol(symbol) = self.exprs.node(input)
                && !(0..size).contains(&value)
            {
                let name = self.exprs.symbol_name(symbol).to_owned();
                return Err(MapError::OutOfRange { name, value, allowed: format!("in 0..{size}") });
            }
        }
        Ok(bound.eval(point)?.map(<[i128]>::to_vec))
    }

    /// Checks the run-time sizes, and prepares the map for evaluation at many points.
    pub fn bind(&self, sizes: &Sizes) -> Result<BoundMap, MapError> {
        for parameter in &self.parameters {
            if let Some(&value) = sizes.get(&parameter.name) {
                parameter.check(value)?;
            }
        }
        for condition in &self.image.conditions {
            condition.check(&self.exprs, sizes)?;
        }
        let shape = self.from.sizes.iter().map(|&size| self.exprs.eval(size, sizes));
        Ok(BoundMap {
            shape: shape.collect::<Result<_, _>>()?,
            validity: Evaluator::new(&self.exprs, self.inputs(), &[self.valid()], sizes)?,
            values: Evaluator::new(&self.exprs, self.inputs(), self.outputs(), sizes)?,
        })
    }
}

/// An [`IndexMap`] at particular run-time sizes.
#[derive(Clone, Debug)]
pub struct BoundMap {
    shape: Vec<i128>,
    validity: Evaluator,
    values: Evaluator,
}

impl BoundMap {
    /// The sizes of the starting dimensions.
    pub fn shape(&self) -> &[i128] {
        &self.shape
    }

    /// The image of a point within [`shape`](Self::shape), or `None` if it is not valid.
    pub fn eval(&mut self, point: &[i128]) -> Result<Option<&[i128]>, EvalError> {
        if self.validity.eval(point)?[0] == 0 {
            return Ok(None);
        }
        self.values.eval(point).map(Some)
    }
}
