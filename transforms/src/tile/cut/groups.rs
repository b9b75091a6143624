//! Products that store only some of their rows, as experts do with a count each.
//!
//! A tile whose stores are all masked is left out. Workgroups that loop over tiles deal out just the others, so that none gets more than
//! its share: each carries on through the batch from where the last of its turns overshot.
//!
//! A tile on the edge takes as long as the others, though its waves could stop early. Workgroups that fall out of step no longer share
//! their operands in L2, which measures worse than the arithmetic that it saves.

use super::mask::TileMask;
use super::{Cutter, Scope};
use crate::analysis::{contractions, unmasked_starts};
use ordinate_ir::{Arithmetic, Dim, KernelBuilder, MapError, Op, OpKind, Path, Role, Scalar, Value, View};

/// About so many rows of tiles go through all the columns together, and share those in the cache.
const BAND: u128 = 16;

impl Cutter<'_> {
    /// The index of a gather, made negative at the points that the tile will not store. They then load nothing, and multiply zeros.
    pub(super) fn if_stored(&self, builder: &mut KernelBuilder<'_>, index: Value, scope: &Scope) -> Value {
        let (scalar, dims) = (self.map.type_of(index).scalar, &self.domains[index]);
        let applies = |own: &&Value| scalar.is_signed() && self.domains[**own].iter().all(|dim| dims.contains(dim));
        scope.stored_where.iter().filter(applies).fold(scope.values[&index], |index, condition| {
            let none = builder.constant(scalar, scalar.truncate(u128::MAX));
            builder.select(scope.values[condition], index, none)
        })
    }

    /// Like [`store`](Self::store). Where instructions read LDS, a tile that meets the `conditions` everywhere is stored without
    /// them, which a bulk copy can do.
    fn store_tile(
        &self,
        builder: &mut KernelBuilder<'_>,
        (stores, conditions): (&[&Op], &[Value]),
        scope: &mut Scope,
    ) -> Result<(), MapError> {
        let reads_lds = self.schedule.hints.instruction.is_some_and(|own| own.reads_lds);
        if !reads_lds || self.streaming.is_some() || self.loops.len() > 1 {
            return self.store(builder, stores, scope);
        }
        let is_of_rows =
            |own: &Value| !self.grid[2].is_in(&self.domains[*own]) && !self.loops[0].is_in(&self.domains[*own]);
        let of_rows = Vec::from_iter(conditions.iter().copied().filter(is_of_rows));
        self.compute(builder, &of_rows, scope)?;
        scope.stored_where = of_rows;
        let mut mask = TileMask::new(builder, self, conditions, &[])?;
        let starts = unmasked_starts(builder, self.map.body())
            .filter(|_| conditions.iter().all(|&own| mask.formula(own).is_some()));
        let (Some(starts), OpKind::Store(view)) = (starts, &stores[0].kind) else {
            return self.store(builder, stores, scope);
        };
        let (mut plain, route) = (stores[0].clone(), builder.route_of(&view.path)?);
        let end = builder.program_mut().splice(&route, &starts)[0];
        plain.kind = OpKind::Store(View::new(view.buffer, Path::new(starts, end)));
        plain.operands.truncate(1);
        let (all, spans) = (mask.all(conditions), mask.spans(builder, self));
        let [must_hold, _] = mask.conditions.bounds(all, &spans);
        let [is_whole, one] = [mask.count(builder, (self, scope), None, must_hold)?, builder.constant(Scalar::I64, 1)];
        let products = Vec::from_iter(contractions(self.map.body()).map(|op| op.results[0]));
        self.compute(builder, &products, scope)?;
        // The sums are carried into each case and end there, so that only it pays for changing their layout, and has their registers.
        let mut sums = Vec::from_iter(products.iter().map(|own| scope.values[own]));
        for (name, turns, store) in [("whole", is_whole, &plain), ("edge", builder.sub(one, is_whole), stores[0])] {
            let (once, mut inner) = (builder.program_mut().add_dim(name, Role::Loop, 1), scope.clone());
            sums = builder.try_for_range(once, [None, Some(turns)], &sums, |builder, sums| {
                inner.values.extend(products.iter().copied().zip(sums.iter().copied()));
                self.store(builder, &[store], &mut inner)?;
                Ok::<_, MapError>(
                    products.iter().map(|&own| builder.constant(self.map.type_of(own).scalar, 0)).collect(),
                )
            })?;
        }
        Ok(())
    }

    /// Like [`store`](Self::store), unless no point of the tile can meet all the `conditions`.
    pub(super) fn store_if_visible(
        &self,
        builder: &mut KernelBuilder<'_>,
        (stores, conditions): (&[&Op], &[Value]),
        scope: &mut Scope,
    ) -> Result<(), MapError> {
        if conditions.is_empty() {
            return self.store(builder, stores, scope);
        }
        let mut mask = TileMask::new(builder, self, conditions, &[])?;
        let (all, spans) = (mask.all(conditions), mask.spans(builder, self));
        let [_, may_hold] = mask.conditions.bounds(all, &spans);
        let is_hidden = mask.conditions.exprs.terms().of(may_hold).lt(1).expr();
        let [is_hidden, one] = [mask.count(builder, (self, scope), None, is_hidden)?, builder.constant(Scalar::I64, 1)];
        let (turns, once) = (builder.sub(one, is_hidden), builder.program_mut().add_dim("visible", Role::Loop, 1));
        builder
            .try_for_range(once, [None, Some(turns)], &[], |builder, _| {
                self.store_tile(builder, (stores, conditions), scope).map(|()| Vec::new())
            })
            .map(drop)
    }

    /// How many rows of tiles may meet the `conditions`, at one point of the batch.
    fn visible_rows(
        &self,
        builder: &mut KernelBuilder<'_>,
        conditions: &[Value],
        scope: &mut Scope,
    ) -> Result<Value, MapError> {
        let (mut mask, rows) = (TileMask::new(builder, self, conditions, &[])?, &self.grid[1]);
        let (all, [row, column]) =
            (mask.all(conditions), [1, 2].map(|axis| mask.variable(builder, self.grid[axis].whole)));
        let any_column = [0, mask.conditions.exprs.range(column).hi].map(|end| mask.conditions.exprs.constant(end));
        let [_, ends] = mask.conditions.limits(all, row, &[(column, any_column)]);
        let terms = mask.conditions.exprs.terms();
        let hidden = ends
            .into_iter()
            .fold(terms.of(0), |most, end| most.max(terms.of(rows.tiles) - terms.of(end).div_ceil(rows.extent)));
        let hidden = hidden.min(rows.tiles).expr();
        let [tiles, hidden] = [rows.tiles, hidden].map(|count| mask.count(builder, (self, scope), None, count));
        Ok(builder.sub(tiles?, hidden?))
    }

    /// All the tiles of one workgroup. Its ids are its own and the batch's counter, and the other axes' numbers are Data dimensions.
    pub(super) fn deal(
        &self,
        builder: &mut KernelBuilder<'_>,
        (stores, conditions): (&[&Op], &[Value]),
        scope: &mut Scope,
    ) -> Result<(), MapError> {
        let (workgroups, [rows, columns]) = (builder[self.ids[0]].size, [1, 2].map(|axis| self.grid[axis].tiles));
        let most = (builder.program_mut().exprs_mut().terms().of(rows) * columns).div_ceil(workgroups).expr();
        // Each tile waits for these divisions, which are far shorter in 32 bits.
        let is_small = builder.exprs().range(most).hi.saturating_mul(builder.exprs().range(workgroups).hi) < 1 << 26;
        let scalar = if is_small { Scalar::U32 } else { Scalar::U64 };
        let index = |builder: &mut KernelBuilder<'_>, dim: Dim| builder.coordinate(scalar, Path::new([dim], dim));
        let (turn, id) = (builder.program_mut().add_dim("turn", Role::Loop, most), index(builder, self.ids[0]));
        let [workgroups, columns] = [workgroups, columns].map(|count| builder.size(scalar, count));
        let [one, half, usual] = [1, BAND / 2, BAND].map(|count| builder.constant(scalar, count));
        let each_batch = |builder: &mut KernelBuilder<'_>, carried: &[Value]| {
            let rows = self.visible_rows(builder, conditions, scope)?;
            let rows = builder.converted(scalar, rows);
            let (tiles, nearest) = (builder.mul(rows, columns), builder.add(rows, half));
            let bands = builder.div(nearest, usual);
            let bands = builder.arithmetic(Arithmetic::Max, [bands, one]);
            let band = builder.div(rows, bands);
            let band = builder.add(band, one);
            let (left, spare) = (builder.sub(tiles, carried[0]), builder.sub(workgroups, one));
            let rounded = builder.add(left, spare);
            let turns = builder.div(rounded, workgroups);
            builder.try_for_range(turn, [None, Some(turns)], &[], |builder, _| {
                let (turn, in_band) = (index(builder, turn), builder.mul(band, columns));
                let tile = builder.arithmetic(Arithmetic::Fma, [turn, workgroups, carried[0]]);
                let [number, place] =
                    [Arithmetic::Div, Arithmetic::Rem].map(|op| builder.arithmetic(op, [tile, in_band]));
                let first = builder.mul(number, band);
                let below = builder.sub(rows, first);
                let height = builder.arithmetic(Arithmetic::Min, [below, band]);
                let [column, row] =
                    [Arithmetic::Div, Arithmetic::Rem].map(|op| builder.arithmetic(op, [place, height]));
                scope.numbers = vec![builder.add(first, row), column];
                self.store_tile(builder, (stores, conditions), scope).map(|()| Vec::new())
            })?;
            let passed = builder.mul(turns, workgroups);
            Ok::<_, MapError>(vec![builder.sub(passed, left)])
        };
        builder.try_for_range(self.ids[1], [None; 2], &[id], each_batch).map(drop)
    }
}
