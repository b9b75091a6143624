//! The loop of a [streamed](Streaming) softmax.
//!
//! ```text
//! for keys.tile from %first to %end (%top = -inf, %sum = 0) {
//!     %scores = for edge to %is_edge (%whole = ...) { yield select %visible, %whole, -inf }
//!     %new = max %top, (reduce max %scores)
//!     yield %new, contract (weights %scores, %new), %values, (mul %sum, (weights %top, %new))
//! }
//! ```
//!
//! The bounds leave out the tiles that are wholly masked. The inner loop runs once or not at all, so the whole tiles need no mask.

use super::mask::TileMask;
use super::{Cutter, Scope};
use crate::analysis::{Streaming, weights};
use ordinate_ir::{Arithmetic, Dim, Expr, KernelBuilder, MapError, OpKind, Path, Role, Scalar, Value};

/// The keys are the first of the schedule's loops.
const KEYS: usize = 0;

/// The scores without their masks, and the conditions under which one is visible.
struct Scores {
    unmasked: Value,
    /// Each with its formula, if it has one.
    conditions: Vec<(Value, Option<Expr>)>,
    mask: TileMask,
}

impl Cutter<'_> {
    /// A lone query is the first row of a tile, so that a matrix instruction can take it. This is that axis, and the place in it.
    pub(super) fn spare_rows(&self) -> Option<(Dim, Dim)> {
        let rows = self.grid.get(1).filter(|rows| self.streaming.is_some() && rows.members.is_empty())?;
        Some((rows.whole, rows.place?))
    }

    /// The first tile of keys that may be visible, and the one after the last, unless they are the axis's own.
    fn visible_tiles(
        &self,
        builder: &mut KernelBuilder<'_>,
        scores: &mut Scores,
        scope: &mut Scope,
    ) -> Result<[Option<Value>; 2], MapError> {
        let (keys, mask) = (&self.loops[KEYS], &mut scores.mask);
        let (index, spans) = (mask.variable(builder, keys.whole), mask.spans(builder, self));
        let [mut before, mut after] = [Vec::new(), Vec::new()];
        for formula in scores.conditions.iter().filter_map(|own| own.1) {
            let [firsts, ends] = mask.conditions.limits(formula, index, &spans);
            let is_of_rows = !mask.conditions.exprs.symbols_in(&[formula]).contains(&index);
            let may_hold = is_of_rows.then(|| mask.conditions.bounds(formula, &spans)[1]);
            let terms = mask.conditions.exprs.terms();
            before.extend(firsts.into_iter().map(|first| (terms.of(first) / keys.extent).expr()));
            after.extend(
                ends.into_iter().map(|end| (terms.of(keys.tiles) - terms.of(end).div_ceil(keys.extent)).expr()),
            );
            after.extend(may_hold.map(|own| terms.of(own).select(0, keys.tiles).expr()));
        }
        let mut skipped = |counts: Vec<Expr>| {
            let terms = mask.conditions.exprs.terms();
            let count = counts.into_iter().fold(terms.of(0), |most, own| most.max(own)).min(keys.tiles);
            let count = Some(count).filter(|own| own.facts().range.hi > 0).map(|own| own.expr());
            count.map(|count| mask.count(builder, (self, scope), None, count)).transpose()
        };
        let (first, after) = (skipped(before)?, skipped(after)?);
        let end = after.map(|after| {
            let tiles = mask.conditions.exprs.terms().of(keys.tiles).expr();
            mask.count(builder, (self, scope), None, tiles).map(|tiles| builder.sub(tiles, after))
        });
        Ok([first, end.transpose()?])
    }

    /// The scores of one tile, with minus infinity where they are not visible.
    fn masked_scores(
        &self,
        builder: &mut KernelBuilder<'_>,
        scores: &mut Scores,
        counter: Dim,
        scope: &mut Scope,
    ) -> Result<Value, MapError> {
        let (keys, mask) = (&self.loops[KEYS], &mut scores.mask);
        let hide = |builder: &mut KernelBuilder<'_>, value: Value, condition: Value| {
            let lowest = builder.number(builder.type_of(value).scalar, f64::NEG_INFINITY);
            builder.select(condition, value, lowest)
        };
        let opaque = Vec::from_iter(scores.conditions.iter().filter(|own| own.1.is_none()).map(|own| own.0));
        self.compute(builder, &[&opaque[..], &[scores.unmasked]].concat(), scope)?;
        let whole =
            opaque.iter().fold(scope.values[&scores.unmasked], |value, own| hide(builder, value, scope.values[own]));
        let known = Vec::from_iter(scores.conditions.iter().filter_map(|own| Some((own.0, own.1?))));
        if known.is_empty() && !keys.is_ragged {
            return Ok(whole);
        }
        let (given, exact): (Vec<(Value, Expr)>, Vec<_>) = known.iter().partition(|own| mask.is_given(own.1));
        let (span, mut spans) = (mask.span(builder, keys, counter), mask.spans(builder, self));
        spans.push(span);
        let terms = mask.conditions.exprs.terms();
        let is_inside = if keys.is_ragged { terms.of(span.1[1]).lt(builder[keys.whole].size) } else { terms.of(1) };
        let [exact, all] = [&exact, &known].map(|tests| terms.all(tests.iter().map(|own| terms.of(own.1))).expr());
        let is_inside = is_inside.expr();
        let [is_visible, _] = mask.conditions.bounds(all, &spans);
        let is_whole = (mask.conditions.exprs.terms().of(is_visible) & is_inside).expr();
        let [is_whole, one] =
            [mask.count(builder, (self, scope), Some(counter), is_whole)?, builder.constant(Scalar::I64, 1)];
        let (is_edge, edge) = (builder.sub(one, is_whole), builder.program_mut().add_dim("edge", Role::Loop, 1));
        let results = builder.try_for_range(edge, [None, Some(is_edge)], &[whole], |builder, carried| {
            let (mut inner, given) = (scope.clone(), Vec::from_iter(given.iter().map(|own| own.0)));
            self.compute(builder, &given, &mut inner)?;
            let conditions =
                given.iter().map(|own| inner.values[own]).chain([mask.holds(builder, self, (keys, counter), exact)]);
            Ok::<_, MapError>(vec![conditions.fold(carried[0], |value, condition| hide(builder, value, condition))])
        })?;
        Ok(results[0])
    }

    /// Gives `outer` the top and all the sums.
    pub(super) fn stream(
        &self,
        builder: &mut KernelBuilder<'_>,
        streaming: &Streaming<'_>,
        outer: &mut Scope,
    ) -> Result<(), MapError> {
        if let Some((rows, place)) = self.spare_rows() {
            let is_first = builder.valid(Path::new([self.ids.clone(), vec![place]].concat(), rows));
            for query in streaming.inner.iter().map(|&(op, side)| op.operands[1 - side]) {
                self.compute(builder, &[query], outer)?;
                let zero = builder.constant(self.map.type_of(query).scalar, 0);
                outer.values.insert(query, builder.select(is_first, outer.values[&query], zero));
            }
        }
        let (unmasked, conditions) = streaming.unmasked(&self.definitions);
        let mut mask = TileMask::new(builder, self, &conditions, &self.loops[..=KEYS])?;
        let mut scores =
            Scores { unmasked, conditions: conditions.into_iter().map(|own| (own, mask.formula(own))).collect(), mask };
        let bounds = self.visible_tiles(builder, &mut scores, outer)?;
        let (place, (mut head, mut scope)) = (self.loops[KEYS].place, self.open(builder, KEYS, outer));
        head.stages = self.schedule.hints.stages;
        let combine = if let OpKind::ReduceOver(combine, _) = streaming.top.kind { combine } else { Arithmetic::Max };
        let mut initial = vec![builder.number(self.scalar_of(streaming.top), f64::NEG_INFINITY)];
        initial.extend(streaming.sums.iter().map(|sum| builder.number(self.scalar_of(sum.op).combined_as(), 0.0)));
        let results = builder.try_for_range(head, bounds, &initial, |builder, carried| {
            let visible = self.masked_scores(builder, &mut scores, head.dim, &mut scope)?;
            let own_top = builder.reduce_over(combine, visible, Vec::from_iter(place));
            let top = builder.arithmetic(combine, [carried[0], own_top]);
            scope.values.extend([(streaming.scores(), visible), (streaming.top.results[0], top)]);
            let (factor, mut next) = (weights(builder, carried[0], top, streaming.rate), vec![top]);
            self.compute(
                builder,
                &Vec::from_iter(streaming.sums.iter().flat_map(|sum| sum.op.operands.clone())),
                &mut scope,
            )?;
            for (sum, &before) in streaming.sums.iter().zip(&carried[1..]) {
                let (scalar, mut term) = (builder.type_of(before).scalar, scope.values[&sum.op.operands[sum.side]]);
                if sum.has_factors() {
                    let zero = builder.constant(builder.type_of(term).scalar, 0);
                    term = self.masked(builder, term, zero, KEYS, &scope);
                }
                let factor = builder.converted(scalar, factor);
                next.push(if matches!(sum.op.kind, OpKind::Contract(..)) {
                    let (values, rescaled) = (
                        self.operand(builder, sum.op.operands[1 - sum.side], KEYS, &scope)?,
                        builder.mul(before, factor),
                    );
                    builder.op(self.contraction(place), &[term, values, rescaled]).unwrap_or(rescaled)
                } else {
                    let term = builder.converted(scalar, term);
                    let total = builder.reduce_over(Arithmetic::Add, term, Vec::from_iter(place));
                    builder.arithmetic(Arithmetic::Fma, [before, factor, total])
                });
            }
            Ok::<_, MapError>(next)
        })?;
        for (op, result) in [streaming.top].into_iter().chain(streaming.sums.iter().map(|sum| sum.op)).zip(results) {
            outer.values.insert(op.results[0], builder.converted(self.scalar_of(op), result));
        }
        Ok(())
    }
}
