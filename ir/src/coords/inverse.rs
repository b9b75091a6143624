//! Undoing a route, and testing the inverses that custom transforms claim.

use super::{CoordGraph, Dim, Direction, MapError, Mapped, Route, TransformId};
use crate::{Evaluator, Expr, Exprs, Sizes, count_points, try_for_each_point};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// A claimed inverse is tried at every point if there are no more than this. Larger and run-time
/// domains are left to the prover.
const MOST_TRIED: i128 = 1 << 16;

impl CoordGraph {
    /// The map from `point`, at the end of `route`, back to its start.
    pub(super) fn undo(&self, route: &Route, point: &[Expr], exprs: &mut Exprs) -> Result<Mapped, MapError> {
        let mut undone = Mapped { values: Vec::new(), valid: exprs.constant(1), conditions: Vec::new() };
        let mut indices: FxHashMap<Dim, Expr> = FxHashMap::default();
        // A dimension that the route used twice is found twice, and both answers must agree.
        let learn =
            |indices: &mut FxHashMap<Dim, Expr>, dims: &[Dim], values: &[Expr], valid: Expr, exprs: &mut Exprs| {
                let terms = exprs.terms();
                let agreements = dims.iter().zip(values).map(|(&dim, &value)| match indices.entry(dim) {
                    Entry::Occupied(known) => terms.of(*known.get()).equals(value),
                    Entry::Vacant(unknown) => terms.of(*unknown.insert(value)).equals(value),
                });
                (terms.of(valid) & terms.all(agreements)).expr()
            };
        let index_of = |indices: &FxHashMap<Dim, Expr>, dim: Dim, exprs: &mut Exprs| {
            indices.get(&dim).copied().or_else(|| (self.static_size(dim) == Some(1)).then(|| exprs.constant(0)))
        };
        undone.valid = learn(&mut indices, &route.to, point, undone.valid, exprs);
        for &(id, direction) in route.steps.iter().rev() {
            let (near, far) = self[id].sides(direction);
            let lost = |dim: Dim| MapError::NoInverse {
                transform: self.describe(id),
                reason: format!("the map drops `{}`", self[dim].name),
            };
            let point = far
                .iter()
                .map(|&dim| index_of(&indices, dim, exprs).ok_or_else(|| lost(dim)))
                .collect::<Result<Vec<_>, _>>()?;
            let step = self.cross(id, direction.opposite(), &point, exprs)?;
            self.test_claimed_inverse(id, exprs)?;
            let valid = (exprs.terms().of(undone.valid) & step.valid).expr();
            undone.valid = learn(&mut indices, near, &step.values, valid, exprs);
            undone.conditions.extend(step.conditions);
        }
        for &dim in &route.from {
            let unused = || MapError::NoPath { from: self.list(&route.to), to: self[dim].name.clone() };
            undone.values.push(index_of(&indices, dim, exprs).ok_or_else(unused)?);
        }
        Ok(undone)
    }

    /// Refuses a small custom transform whose claimed inverse fails to bring some point back.
    pub(super) fn test_claimed_inverse(&self, id: TransformId, exprs: &mut Exprs) -> Result<(), MapError> {
        let stated: Direction = self[id].stated_direction();
        let inputs = self[id].sides(stated).0;
        let is_claim = self[id].kind.has_claimed_inverse();
        let shape: Option<Vec<i128>> = inputs.iter().map(|&dim| self.static_size(dim).map(i128::from)).collect();
        let Some(shape) = shape.filter(|shape| is_claim && count_points(shape) <= MOST_TRIED) else {
            return Ok(());
        };
        let variables: Vec<Expr> = inputs.iter().map(|&dim| self.index_variable(dim, exprs)).collect();
        let comes_back = self.comes_back(id, &variables, exprs)?;
        let Ok(mut comes_back) = Evaluator::new(exprs, &variables, &[comes_back], &Sizes::new()) else { return Ok(()) };
        try_for_each_point(&shape, |point| match comes_back.eval(point) {
            Ok([1]) => Ok(()),
            _ => Err(MapError::NoInverse {
                transform: self.describe(id),
                reason: format!("the claimed one does not bring {point:?} back"),
            }),
        })
    }

    /// 1 where crossing a transform as it is stated, and then back, returns to `point`, and where
    /// `point` has no image. `exprs` is as for [`follow`](Self::follow).
    #[doc(hidden)]
    pub fn comes_back(&self, id: TransformId, point: &[Expr], exprs: &mut Exprs) -> Result<Expr, MapError> {
        let stated = self[id].stated_direction();
        let there = self.cross(id, stated, point, exprs)?;
        let back = self.cross(id, stated.opposite(), &there.values, exprs)?;
        let terms = exprs.terms();
        let same = terms.all(back.values.iter().zip(point).map(|(&found, &wanted)| terms.of(found).equals(wanted)));
        Ok(terms.of(there.valid).select(same & back.valid, 1).expr())
    }
}
