//! Applying a [`Skew`].
//!
//! A row starts early by two amounts. One follows from the numbers of its tile, and moves the whole tile. The other follows from
//! its place in the tile. For that, the tile is computed with a margin, and the store takes a window of each row:
//!
//! ```text
//! %v = load x[workgroup, j.place, i.place]
//! %w = relabel %v over i.place at i.window[i.stored, j.place]
//! store %w -> y[workgroup, j.place, i.stored]
//! ```

use super::Cutter;
use super::axis::CutAxis;
use crate::analysis::{DimSubstitution, counted_as_one, define};
use crate::schedule::{Skew, TileAxis};
use ordinate_ir::{Dim, KernelBuilder, Layout, LayoutAxis, OpKind, Program, Relabel, Term, Value};

impl Skew {
    /// Whether the tiles of `extent` along another axis start at different places in a sector.
    fn moves_tiles(&self, axis: usize, extent: u64) -> bool {
        !(extent * self.steps[axis]).is_multiple_of(self.period)
    }

    /// How much earlier than in upright tiles a row may start.
    pub(super) fn most_early(&self, grid: &[TileAxis]) -> u64 {
        let moves_tiles = (0..grid.len()).any(|axis| self.moves_tiles(axis, grid[axis].extent));
        (self.period - 1) * (1 + u64::from(moves_tiles))
    }

    /// The axes along which the rows' starts differ, by their numbers.
    fn moving(&self) -> Vec<usize> {
        (0..self.steps.len()).filter(|&axis| self.steps[axis] != 0).collect()
    }

    /// `first`, plus each moving axis's step times an amount, modulo the period.
    fn early<'a>(&self, first: Term<'a>, amounts: impl IntoIterator<Item = (usize, Term<'a>)>) -> Term<'a> {
        amounts.into_iter().fold(first, |sum, (axis, amount)| sum + amount * self.steps[axis]) % self.period
    }

    /// Leads the tiles' `numbers` and the place along the skewed axis, which counts from the start of the margin, to that axis.
    pub(super) fn lead_in(&self, program: &mut Program, grid: &[CutAxis], numbers: &[Dim]) {
        let (own, mut moving) = (&grid[self.axis], self.moving());
        moving.retain(|&axis| self.moves_tiles(axis, grid[axis].extent));
        let from = [numbers[self.axis]].into_iter().chain(own.place).chain(moving.iter().map(|&axis| numbers[axis]));
        let size = program[own.whole].size;
        define(program, &Vec::from_iter(from), own.whole, |at| {
            let firsts = moving.iter().zip(&at[2..]).map(|(&axis, &number)| (axis, number * grid[axis].extent));
            let index = at[0] * own.extent + at[1] - self.period - self.early(at[0].sibling(0), firsts);
            [index, index.ge(0) & index.lt(size)]
        });
    }
}

impl Cutter<'_> {
    /// Makes `substitution` lead from the place `stored` in each window. The rows are sheared as whole axes, which the prover can undo.
    fn shear(&self, program: &mut Program, skew: &Skew, stored: Dim, substitution: &mut DimSubstitution) {
        let (own, moving) = (&self.grid[skew.axis], skew.moving());
        let points = (program.exprs_mut().terms().of(own.tiles) * own.extent).expr();
        let upright = program.dim(&format!("{}.upright", own.name), points);
        program.flatten([self.numbers[skew.axis], stored], upright);
        let from = Vec::from_iter([upright].into_iter().chain(moving.iter().map(|&axis| self.grid[axis].whole)));
        let size = program[own.whole].size;
        let sheared = |axis: usize| {
            let CutAxis { name, members, .. } = &self.grid[axis];
            let fresh = Vec::from_iter(members.iter().map(|&member| program.dim_like(member)));
            substitution.dims.extend(members.iter().copied().zip(fresh.iter().copied()));
            counted_as_one(program, name, &fresh)
        };
        let to = Vec::from_iter([skew.axis].into_iter().chain(moving.iter().copied()).map(sheared));
        let [mut forward, inverse] = [(&from, true), (&to, false)].map(|(dims, is_forward)| {
            program.formulas(dims, |at| {
                let rows = || moving.iter().zip(&at[1..]).map(|(&axis, &row)| (axis, row, self.grid[axis].extent));
                let places = rows().map(|(axis, row, extent)| (axis, row % extent));
                let firsts = rows().map(|(axis, row, extent)| (axis, row / extent * extent));
                let early = skew.early(at[0].sibling(skew.offset), places) + skew.early(at[0].sibling(0), firsts);
                [&[if is_forward { at[0] - early } else { at[0] + early }], &at[1..]].concat()
            })
        });
        let index = program.exprs_mut().terms().of(forward.values[0]);
        forward.valid = (index.ge(0) & index.lt(size)).expr();
        program.custom(from, to, forward, Some(inverse));
        substitution.starts.iter_mut().filter(|start| Some(**start) == own.place).for_each(|start| *start = stored);
        substitution.guarded.retain(|&guard| guard != own.whole);
    }

    /// The windows of `value`, in `layout`. `substitution` is made to lead to those.
    pub(super) fn skewed(
        &self,
        builder: &mut KernelBuilder<'_>,
        skew: &Skew,
        (value, layout): (Value, Option<&Layout>),
        substitution: &mut DimSubstitution,
    ) -> Value {
        let (own, program) = (&self.grid[skew.axis], builder.program_mut());
        let stored = program.dim(&format!("{}.stored", own.name), own.extent);
        self.shear(program, skew, stored, substitution);
        let (axes, places): (Vec<usize>, Vec<Dim>) =
            skew.moving().into_iter().filter_map(|axis| Some((axis, self.grid[axis].place?))).unzip();
        let (from, window) =
            ([&[stored], &places[..]].concat(), program.dim(&format!("{}.window", own.name), own.extent + skew.period));
        define(program, &from, window, |at| {
            let early = skew.early(at[0].sibling(skew.offset), axes.into_iter().zip(at[1..].iter().copied()));
            [at[0] + skew.period - early, at[0].sibling(1)]
        });
        let relabel = Relabel { axes: Vec::from_iter(own.place), from, to: vec![window] };
        let value = builder.op(OpKind::Relabel(relabel), &[value]).expect("a relabel has a result");
        let in_window = |axis| if axis == LayoutAxis::Abstract(skew.axis) { LayoutAxis::Dim(stored) } else { axis };
        self.pinned(builder, value, layout.map(|layout| layout.renamed(in_window)).as_ref())
    }
}
