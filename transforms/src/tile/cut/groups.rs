//! Products that store only some of their rows, as experts do with a count each.
//!
//! A tile whose stores are all masked is left out. Workgroups that loop over tiles deal out just the others, so that none gets more than
//! its share: each carries on through the batch from where the last of its turns overshot.

use super::mask::TileMask;
use super::{Cutter, Scope};
use ordinate_ir::{Arithmetic, Dim, KernelBuilder, MapError, Op, Path, Role, Scalar, Value};

/// So many rows of tiles go through all the columns together, and share those in the cache.
const BAND: u128 = 16;

impl Cutter<'_> {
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
                self.store(builder, stores, scope).map(|()| Vec::new())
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
        let index = |builder: &mut KernelBuilder<'_>, dim: Dim| builder.coordinate(Scalar::I64, Path::new([dim], dim));
        let (turn, id) = (builder.program_mut().add_dim("turn", Role::Loop, most), index(builder, self.ids[0]));
        let [workgroups, columns] = [workgroups, columns].map(|count| builder.size(Scalar::I64, count));
        let [one, band] = [1, BAND].map(|count| builder.constant(Scalar::I64, count));
        let each_batch = |builder: &mut KernelBuilder<'_>, carried: &[Value]| {
            let rows = self.visible_rows(builder, conditions, scope)?;
            let tiles = builder.mul(rows, columns);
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
                self.store(builder, stores, scope).map(|()| Vec::new())
            })?;
            let passed = builder.mul(turns, workgroups);
            Ok::<_, MapError>(vec![builder.sub(passed, left)])
        };
        builder.try_for_range(self.ids[1], [None; 2], &[id], each_batch).map(drop)
    }
}
