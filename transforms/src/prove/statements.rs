//! Deciding statements about single points: bounds, validity, zero divisors and inverses.

use super::search::{Effort, Searched};
use super::walk::{Crossing, Step, Variable, Walk, named};
use super::{Counterexample, Prover, Verdict, solver};
use ordinate_ir::{Dim, Evaluator, Expr, MapError, Node, Route, Sizes, TransformId};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most run-time sizes whose signs are tried in turn.
const MOST_SIGNS: usize = 4;

/// How many earlier transforms a transform's own condition may lean on. A piecewise map that
/// covers exactly a ragged tile needs one.
const MOST_CONTEXT: usize = 2;

impl Prover<'_> {
    /// Whether the solver shows `statement` for the whole box of `variables`, where `given` holds.
    pub(super) fn solves(&mut self, variables: &[Variable], given: &[Expr], statement: Expr) -> bool {
        let given = self.all(given.iter().copied());
        let terms = self.exprs.terms();
        let inside = terms.all(variables.iter().map(|variable| terms.of(variable.expr).lt(variable.size)));
        // What is given comes last, so that it adds cases only where the statement needs it.
        let whole = inside.select(terms.of(statement).select(1, terms.of(given).select(0, 1)), 1).expr();
        if solver::proves(&self.exprs, whole) {
            return true;
        }
        // A long guard multiplies the cases, and may not be needed.
        if let Node::Select(_, guarded, otherwise) = self.exprs.node(statement)
            && self.exprs.value(otherwise) == Some(1)
            && self.solves(variables, &[], guarded)
        {
            return true;
        }
        // Which end of a view is the lowest depends on the signs of its strides.
        let has_both_signs = |&size: &Expr| self.exprs.range(size).lo < 0 && self.exprs.range(size).hi > 0;
        let mut signed = self.exprs.symbols_in(&[statement]);
        signed.retain(|size| has_both_signs(size) && self.program.parameters().iter().any(|own| own.expr == *size));
        (1..=MOST_SIGNS).contains(&signed.len())
            && (0..1 << signed.len()).all(|signs: u32| {
                let terms = self.exprs.terms();
                let has_sign = |(place, &size): (u32, &Expr)| {
                    if signs >> place & 1 == 0 { terms.of(size).ge(0) } else { terms.of(size).lt(0) }
                };
                let case = terms.all((0..).zip(&signed).map(has_sign)).select(whole, 1).expr();
                solver::proves(&self.exprs, case)
            })
    }

    /// Looks for a point where `statement` is zero. One where it has no value is passed over.
    fn falsify(&self, variables: &[Variable], statement: Expr, effort: Effort) -> Searched<Vec<i128>> {
        let inputs: Vec<Expr> = variables.iter().map(|variable| variable.expr).collect();
        let mut skipped = false;
        let searched = self.search([variables], &[statement], effort, |sizes, [sample]| {
            let mut statement =
                Evaluator::new(&self.exprs, &inputs, &[statement], sizes).inspect_err(|_| skipped = true).ok()?;
            let test = |point: &[i128]| match statement.eval(point).inspect_err(|_| skipped = true) {
                Ok([0]) => Err(point.to_vec()),
                _ => Ok(()),
            };
            sample.try_for_each(test).err()
        });
        if skipped && matches!(searched, Searched::Exhausted) { Searched::Inconclusive } else { searched }
    }

    /// Tries the cheapest means first: ranges, a glance at the corners, the solver, and a search.
    pub(super) fn settle(&mut self, walk: &Walk, statement: Expr, effort: Effort) -> Searched<Vec<i128>> {
        if !self.exprs.range(statement).contains(0) {
            return Searched::Exhausted;
        }
        match self.falsify(&walk.variables, statement, Effort::Glance) {
            Searched::Inconclusive if self.solves(&walk.variables, &walk.given, statement) => Searched::Exhausted,
            Searched::Inconclusive => self.falsify(&walk.variables, statement, effort),
            settled => settled,
        }
    }

    pub(super) fn decide(
        &mut self,
        walk: &Walk,
        statement: Expr,
        consequence: impl FnOnce(&Self, &Sizes, &[i128]) -> String,
    ) -> Verdict {
        match self.settle(walk, statement, Effort::Full) {
            Searched::Exhausted => Verdict::Proved,
            Searched::Inconclusive => Verdict::Unknown,
            Searched::Found(sizes, point) => {
                let consequence = consequence(self, &sizes, &point);
                let points =
                    Some(named(&walk.variables, &point)).filter(|point| !point.is_empty()).into_iter().collect();
                Verdict::Refuted(Counterexample { sizes, points, consequence })
            }
        }
    }

    pub(super) fn value_at(&self, walk: &Walk, expr: Expr, sizes: &Sizes, point: &[i128]) -> Option<i128> {
        let inputs: Vec<Expr> = walk.variables.iter().map(|variable| variable.expr).collect();
        Evaluator::new(&self.exprs, &inputs, &[expr], sizes).ok()?.eval(point).ok().map(|values| values[0])
    }

    /// Whether the last of `steps` meets `condition`, given that the few before it were valid and in
    /// bounds. Proving a route step by step takes linear time, and covers run-time sizes.
    fn holds_at_last(&mut self, steps: &[Step], condition: fn(&mut Self, &Crossing) -> Expr) -> Result<bool, MapError> {
        // Steps of other branches would crowd out those that say something of this one's indices.
        let (mut related, mut dims) = (Vec::new(), FxHashSet::default());
        for step in steps.iter().rev() {
            let near = self.program[step.id].sides(step.direction).0;
            let is_related = related.is_empty() || near.iter().chain(&step.gives).any(|dim| dims.contains(dim));
            if is_related && related.len() <= MOST_CONTEXT {
                dims.extend(near.iter().copied());
                related.insert(0, step.clone());
            }
        }
        let steps = related;
        for context in 0..steps.len() {
            let walk = self.walk(&[], &steps[steps.len() - 1 - context..], 0)?;
            let (earlier, last) = walk.crossings.split_at(context);
            let premise = self.all(earlier.iter().flat_map(|crossing| [crossing.valid, crossing.within]));
            let conclusion = condition(self, &last[0]);
            let statement = self.exprs.select(premise, conclusion, 1);
            if matches!(self.settle(&walk, statement, Effort::AllOrNothing), Searched::Exhausted) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A test of whether a transform of `route` is valid wherever those before it are.
    pub(crate) fn needless_guards(&mut self, route: &Route) -> impl FnMut(TransformId) -> bool {
        let steps = self.steps_of(route);
        let places: FxHashMap<TransformId, usize> = steps.iter().map(|step| step.id).zip(0..).collect();
        move |id| self.holds_at_last(&steps[..=places[&id]], |_, crossing| crossing.valid) == Ok(true)
    }

    /// The whole route as one walk, unless the transforms' own conditions make that needless.
    fn unproved(
        &mut self,
        route: &Route,
        condition: fn(&mut Self, &Crossing) -> Expr,
    ) -> Result<Option<Walk>, MapError> {
        let steps = self.steps_of(route);
        for end in 1..=steps.len() {
            if !self.holds_at_last(&steps[..end], condition)? {
                return self.walk(route.from(), &steps, 0).map(Some);
            }
        }
        Ok(None)
    }

    /// Whether the transforms' own conditions show that `route` stays within its dimensions wherever it is valid.
    pub(crate) fn shows_bounds(&mut self, route: &Route) -> Result<bool, MapError> {
        Ok(self.unproved(route, Self::stays_within)?.is_none())
    }

    fn stays_within(&mut self, crossing: &Crossing) -> Expr {
        self.exprs.select(crossing.valid, crossing.within, 1)
    }

    /// Whether, wherever the path is valid, each index along it lies within its dimension.
    pub fn bounds(&mut self, from: &[Dim], to: &[Dim]) -> Result<Verdict, MapError> {
        let route = self.program.route(from, to)?;
        if let Some(known) = self.bounds.get(&route) {
            return Ok(known.clone());
        }
        let verdict = self.unproved(&route, Self::stays_within)?.map_or(Verdict::Proved, |walk| {
            let (valid, within) =
                (self.validity(&walk), self.all(walk.crossings.iter().map(|crossing| crossing.within)));
            let statement = self.exprs.select(valid, within, 1);
            self.decide(&walk, statement, |this, sizes, point| {
                let mut results = walk.crossings.iter().flat_map(|crossing| &crossing.results);
                let escape = |&(dim, index): &(Dim, Expr)| {
                    let [index, size] =
                        [index, this.program[dim].size].map(|expr| this.value_at(&walk, expr, sizes, point));
                    let (index, size) = index.zip(size).filter(|(index, size)| !(0..*size).contains(index))?;
                    Some(format!("reaches {} = {index}, outside 0..{size}", this.program[dim].name))
                };
                results.find_map(escape).unwrap_or_else(|| "leaves a dimension".to_owned())
            })
        });
        self.bounds.insert(route, verdict.clone());
        Ok(verdict)
    }

    /// Whether the path never divides by zero, nor shifts by a negative amount.
    pub fn no_zero_divisor(&mut self, from: &[Dim], to: &[Dim]) -> Result<Verdict, MapError> {
        fn has_value(this: &mut Prover<'_>, valid: Expr, values: &[Expr]) -> Expr {
            let (test, values) = (this.definedness(&[valid]), this.definedness(values));
            let terms = this.exprs.terms();
            terms.of(test).select(terms.of(valid).select(values, 1), 0).expr()
        }
        fn of_crossing(this: &mut Prover<'_>, crossing: &Crossing) -> Expr {
            has_value(this, crossing.valid, &crossing.results.iter().map(|result| result.1).collect::<Vec<_>>())
        }
        let route = self.program.route(from, to)?;
        // Each transform's own condition speaks only of points within its dimensions.
        let walk = match self.bounds(from, to)? {
            Verdict::Proved => self.unproved(&route, of_crossing)?,
            _ => Some(self.walk(from, &self.steps_of(&route), 0)?),
        };
        let Some(walk) = walk else { return Ok(Verdict::Proved) };
        let valid = self.validity(&walk);
        let statement = has_value(self, valid, &to.iter().map(|dim| walk.indices[dim]).collect::<Vec<_>>());
        Ok(self.decide(&walk, statement, |this, sizes, point| {
            let is_undefined = |expr: Expr| this.value_at(&walk, expr, sizes, point).is_none();
            let culprit = walk.crossings.iter().find(|crossing| {
                is_undefined(crossing.valid) || crossing.results.iter().any(|result| is_undefined(result.1))
            });
            let place = culprit.map(|crossing| format!(" in `{}`", this.program.describe(crossing.id)));
            format!("divides by zero or shifts by a negative amount{}", place.unwrap_or_default())
        }))
    }

    /// Whether the path is valid at every point, given that it stays in bounds.
    pub(super) fn totality(&mut self, route: &Route) -> Result<Verdict, MapError> {
        let Some(walk) = self.unproved(route, |_, crossing| crossing.valid)? else { return Ok(Verdict::Proved) };
        let valid = self.validity(&walk);
        Ok(self.decide(&walk, valid, |_, _, _| "has no image".to_owned()))
    }

    /// Whether crossing a transform as it is stated, and then back, returns to every valid point.
    pub fn inverse(&mut self, id: TransformId) -> Result<Verdict, MapError> {
        let direction = self.program[id].stated_direction();
        let (near, far) = self.program[id].sides(direction);
        let walk = self.walk(near, &[Step { id, direction, gives: far.to_vec() }], 0)?;
        let point: Vec<Expr> = near.iter().map(|dim| walk.indices[dim]).collect();
        let comes_back = self.program.comes_back(id, &point, &mut self.exprs)?;
        let statement = self.exprs.select(walk.crossings[0].within, comes_back, 1);
        Ok(self.decide(&walk, statement, |_, _, _| "does not come back".to_owned()))
    }
}
