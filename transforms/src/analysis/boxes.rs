//! Whether a view is a base, strides and bounds, so that the hardware can copy whole boxes of it.
//!
//! ```text
//! address (128 * tile + row) * K + 64 * step + column    valid where 128 * tile + row < M
//!     =>    axes (size 64 * steps, stride 1), (size M, stride K)    coordinates (64 * step, 128 * tile)
//! ```
//!
//! A guard on the rows or the columns becomes that axis's size. Whatever else moves the box is dealt to the axes without a guard, or to
//! further ones. All of it is exact: a view that does not have this form is refused.

use super::Addresses;
use crate::simplify::{Normalizer, Sum};
use indexmap::IndexMap;
use ordinate_ir::{BinaryOp, Buffer, Dim, Expr, MapError, Node, Panel, Program, Route, Stage};
use rustc_hash::FxHashMap;

/// Addresses and strides are multiples of this many bytes.
const GRANULE: u128 = 16;
const MOST_AXES: usize = 5;
const MOST_SIZE: i128 = i32::MAX as i128;
/// How deep products with run-time sizes are multiplied out.
const MOST_DEPTH: u32 = 16;

/// An array in device memory, as bulk copies see it. Its expressions are known at launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BoxedArray {
    /// The memory.
    pub buffer: Buffer,
    /// The element of the buffer at which all coordinates are 0. It may lie outside.
    pub offset: Expr,
    /// The size of each axis and its stride in elements: the columns, the rows, and any others.
    pub axes: Vec<[Expr; 2]>,
    /// The rows of a box.
    pub rows: u64,
}

/// A view as boxes of an array.
pub(crate) struct Boxes {
    pub array: BoxedArray,
    /// Those of a box's first element.
    pub coordinates: Vec<Expr>,
    /// 0 where none of the box is valid, whatever its coordinates.
    pub valid: Expr,
}

/// A sum of what varies in a kernel, with factors that are known at launch. The term under `None` does not vary.
#[derive(Clone, Default, PartialEq)]
struct Linear(IndexMap<Option<Expr>, Sum>);

impl Linear {
    fn add(&mut self, atom: Option<Expr>, factor: &Sum) {
        let sum = self.take(atom).plus(1, factor);
        if sum != Sum::default() {
            self.0.insert(atom, sum);
        }
    }

    fn take(&mut self, atom: Option<Expr>) -> Sum {
        self.0.shift_remove(&atom).unwrap_or_default()
    }
}

struct Axis {
    stride: Sum,
    /// Where the box starts.
    start: Linear,
    /// The first position that is valid, and those that the valid ones end before.
    first: Option<Sum>,
    ends: Vec<Expr>,
}

impl Axis {
    fn new(stride: Sum) -> Self {
        Self { stride, start: Linear::default(), first: None, ends: Vec::new() }
    }

    fn is_guarded(&self) -> bool {
        self.first.is_some() || !self.ends.is_empty()
    }

    /// How many steps along it `distance` is.
    fn steps(&self, distance: &Sum) -> Option<i128> {
        let lead = |sum: &Sum| sum.terms.first().map_or(sum.constant, |term| term.1);
        lead(distance).checked_div(lead(&self.stride)).filter(|&steps| self.stride.times(steps) == *distance)
    }
}

struct Finder<'n, 'e> {
    normalizer: &'n mut Normalizer<'e>,
    /// The variables of the column and the row.
    within: [Expr; 2],
    /// The elements of a granule.
    granule: u128,
}

impl Finder<'_, '_> {
    fn product(&mut self, a: &Sum, b: &Sum) -> Option<Sum> {
        let mut product = a.times(b.constant);
        for &(atom, coefficient) in &b.terms {
            product.add_term(atom, coefficient * a.constant);
            for &(other, factor) in &a.terms {
                let both = self.normalizer.exprs.binary(BinaryOp::Mul, atom.min(other), atom.max(other));
                product.add_term(both, coefficient * factor);
            }
        }
        product.is_small().then_some(product)
    }

    fn is_fixed(&self, expr: Expr) -> bool {
        self.normalizer.exprs.facts(expr).stage < Stage::Execution
    }

    fn varies_within(&self, expr: Expr) -> bool {
        self.normalizer.exprs.symbols_in(&[expr]).iter().any(|symbol| self.within.contains(symbol))
    }

    /// Adds `expr * factor` to `total`, if that is linear in the row and the column.
    fn expand(&mut self, expr: Expr, factor: &Sum, depth: u32, total: &mut Linear) -> Option<()> {
        let sum = self.normalizer.sum(expr);
        let (fixed, varying) = sum.terms.iter().copied().partition(|term| self.is_fixed(term.0));
        total.add(None, &self.product(factor, &Sum { terms: fixed, constant: sum.constant })?);
        for (atom, coefficient) in varying {
            let factor = Some(factor.times(coefficient)).filter(Sum::is_small)?;
            match self.normalizer.exprs.node(atom) {
                Node::Binary(BinaryOp::Mul, a, b) if depth < MOST_DEPTH && (self.is_fixed(a) || self.is_fixed(b)) => {
                    let (inner, size) = if self.is_fixed(b) { (a, b) } else { (b, a) };
                    let size = self.normalizer.sum(size);
                    let factor = self.product(&factor, &size)?;
                    self.expand(inner, &factor, depth + 1, total)?;
                }
                _ if self.varies_within(atom) && !self.within.contains(&atom) => return None,
                _ => total.add(Some(atom), &factor),
            }
        }
        Some(())
    }

    fn linear(&mut self, expr: Expr) -> Option<Linear> {
        let mut total = Linear::default();
        self.expand(expr, &Sum::constant(1), 0, &mut total).map(|()| total)
    }

    fn build(&mut self, linear: &Linear) -> Expr {
        let mut total = self.normalizer.exprs.constant(0);
        for (atom, factor) in &linear.0 {
            let factor = self.normalizer.build(factor);
            let terms = self.normalizer.exprs.terms();
            total = (atom.map_or(terms.of(1), |atom| terms.of(atom)) * factor + total).expr();
        }
        self.normalizer.normalize(total)
    }

    fn is_aligned(&self, expr: Expr) -> bool {
        self.normalizer.exprs.facts(expr).divisor.is_multiple_of(self.granule)
    }

    /// Makes a test of the row or of the column a bound of its axis.
    fn bound(&mut self, test: Expr, axes: &mut [Axis]) -> Option<()> {
        let Node::Binary(BinaryOp::Lt, a, b) = self.normalizer.exprs.node(test) else { return None };
        let excess = self.normalizer.exprs.binary(BinaryOp::Sub, a, b);
        let mut excess = self.linear(excess)?;
        let (number, sign) = match self.within.map(|variable| excess.take(Some(variable)).value()) {
            [Some(sign @ (1 | -1)), Some(0)] => (0, sign),
            [Some(0), Some(sign @ (1 | -1))] => (1, sign),
            _ => return None,
        };
        let (fixed, axis) = (excess.take(None), &mut axes[number]);
        excess.0.values_mut().for_each(|factor| *factor = factor.times(sign));
        if axis.is_guarded() && axis.start != excess {
            return None;
        }
        axis.start = excess;
        if sign == 1 {
            axis.ends.push(self.normalizer.build(&fixed.times(-1)));
        } else if axis.first.replace(fixed.offset(1)).is_some() {
            return None;
        }
        Some(())
    }

    /// Deals out what is left of an address, the least strides first.
    fn deal(&mut self, rest: Linear, axes: &mut Vec<Axis>) {
        let mut terms = Vec::from_iter(rest.0);
        terms.sort_by_key(|term| term.1.range(self.normalizer.exprs).hi);
        for (atom, distance) in terms {
            let mut free = axes.iter_mut().rev().filter(|axis| !axis.is_guarded());
            match free.find_map(|axis| Some((axis.steps(&distance)?, axis))) {
                Some((steps, axis)) => axis.start.add(atom, &Sum::constant(steps)),
                None => axes.push_mut(Axis::new(distance)).start.add(atom, &Sum::constant(1)),
            }
        }
    }

    fn find(&mut self, buffer: Buffer, [address, valid]: [Expr; 2], is_store: bool) -> Option<Boxes> {
        let mut address = self.linear(address)?;
        let mut axes = Vec::from(self.within.map(|variable| Axis::new(address.take(Some(variable)))));
        (axes[0].stride.value() == Some(1)).then_some(())?;
        let valid = self.normalizer.normalize(valid);
        let (tests, mut valid) = (super::tests_of(self.normalizer.exprs, valid), self.normalizer.exprs.constant(1));
        for test in tests {
            if self.varies_within(test) {
                self.bound(test, &mut axes)?;
            } else {
                valid = self.normalizer.exprs.terms().of(test).select(valid, 0).expr();
            }
        }
        for axis in &axes {
            for (&atom, steps) in &axis.start.0 {
                address.add(atom, &self.product(&axis.stride, steps)?.times(-1));
            }
        }
        let mut offset = address.take(None);
        self.deal(address, &mut axes);

        let extents = self.within.map(|variable| self.normalizer.exprs.range(variable).hi + 1);
        let (mut shape, mut coordinates) = (Vec::new(), Vec::new());
        for (number, axis) in axes.iter().enumerate() {
            let start = self.build(&axis.start);
            let least = Sum::constant(self.normalizer.exprs.range(start).lo.clamp(-2 * MOST_SIZE, 0));
            let first = axis.first.clone().unwrap_or(least);
            offset = offset.plus(1, &self.product(&axis.stride, &first)?);
            let [first, stride] = [&first, &axis.stride].map(|sum| self.normalizer.build(sum));
            let terms = self.normalizer.exprs.terms();
            let coordinate = terms.of(start) - first;
            let reach = coordinate.facts().range.hi.saturating_add(extents.get(number).copied().unwrap_or(1));
            let end = axis.ends.iter().map(|&end| terms.of(end) - first).reduce(|a, b| a.min(b));
            let size = end.unwrap_or(terms.of(reach));
            valid = size.ge(1).select(valid, 0).expr();
            let fits = size.facts().range.hi <= MOST_SIZE;
            // Past either end, any coordinate is as good as another.
            let (size, limit) = (size.max(1), MOST_SIZE + 1 - Panel::BOX_ROWS as i128);
            let coordinate = if coordinate.facts().range.hi > MOST_SIZE { coordinate.min(size) } else { coordinate };
            let [size, coordinate] = [size, coordinate.max(-limit)].map(|term| term.expr());
            let exprs = &*self.normalizer.exprs;
            // A store is cut off by whole granules, and cannot start before its array.
            let suits_store = exprs.range(coordinate).lo >= 0 && (number > 0 || self.is_aligned(size));
            let is_aligned = self.is_aligned(if number == 0 { coordinate } else { stride });
            (fits && is_aligned && exprs.range(stride).lo > 0 && (suits_store || !is_store)).then_some(())?;
            shape.push([size, stride]);
            coordinates.push(coordinate);
        }
        let offset = self.normalizer.build(&offset);
        let is_whole = self.is_aligned(offset) && shape.len() <= MOST_AXES;
        let array = BoxedArray { buffer, offset, axes: shape, rows: extents[1] as u64 };
        is_whole.then_some(Boxes { array, coordinates, valid })
    }

    /// The end of a route, and its guard. While that holds, each index lies within its dimension, which may bound it better.
    fn follow(&mut self, program: &Program, route: &Route, point: &[Expr]) -> Result<[Expr; 2], MapError> {
        let mut indices: FxHashMap<Dim, Expr> = route.from().iter().copied().zip(point.iter().copied()).collect();
        let mut valid = self.normalizer.exprs.constant(1);
        for &(id, direction) in route.steps() {
            let (near, far) = program[id].sides(direction);
            let point: Vec<Expr> = near.iter().map(|dim| indices[dim]).collect();
            let step = program.cross(id, direction, &point, self.normalizer.exprs)?;
            for (&dim, mut index) in far.iter().zip(step.values) {
                let (range, last) = (self.normalizer.exprs.range(index), program.index_range(dim).hi);
                if (range.lo < 0 || range.hi > last) && !self.varies_within(index) {
                    index = self.normalizer.exprs.terms().of(index).min(last).max(0).expr();
                }
                indices.entry(dim).or_insert(index);
            }
            valid = self.normalizer.exprs.binary(BinaryOp::And, valid, step.valid);
        }
        Ok([indices[&route.to()[0]], valid])
    }
}

impl Boxes {
    /// Those of a route into a buffer, if it has any. `point` has a variable for each start, and ends with the row and the column.
    pub fn find(
        program: &Program,
        (buffer, route): (Buffer, &Route),
        point: &[Expr],
        is_store: bool,
        normalizer: &mut Normalizer<'_>,
    ) -> Result<Option<Self>, MapError> {
        let (info, Some(&[row, column])) = (program.buffer(buffer), point.last_chunk()) else { return Ok(None) };
        // A host may pass any pointer for an empty buffer.
        let is_addressed =
            !info.is_by_value && !info.is_packed() && program.exprs().range(program[info.dim].size).lo > 0;
        if !is_addressed || u128::from(info.alignment) < GRANULE || info.scalar.bytes() > 8 {
            return Ok(None);
        }
        let mut finder = Finder { normalizer, within: [column, row], granule: GRANULE / info.scalar.bytes() as u128 };
        let ends = finder.follow(program, route, point)?;
        Ok(finder.find(buffer, ends, is_store))
    }
}

impl Addresses<'_> {
    /// Whether the path from `outer` and these rows and columns to `end` is [boxes](Boxes) of `buffer`.
    pub fn has_boxes(&mut self, (buffer, end): (Buffer, Dim), outer: &[Dim], within: [Dim; 2], is_store: bool) -> bool {
        let from = Vec::from_iter(outer.iter().copied().filter(|dim| !within.contains(dim)).chain(within));
        let (program, point) = (self.program, Vec::from_iter(from.iter().map(|&dim| self.variable(dim))));
        let mut normalizer = Normalizer::new(&mut self.exprs);
        let found = program
            .route(&from, &[end])
            .and_then(|route| Boxes::find(program, (buffer, &route), &point, is_store, &mut normalizer));
        matches!(found, Ok(Some(_)))
    }
}
