//! Reshaping without division.
//!
//! A map that stores `x.reshape(6)` for an `x` of 2 by 3 runs along two dimensions, the *digits* of its axis. Its index is `i * 3 + j`, and
//! since that is remembered, taking it apart again gives `i` and `j`.

use crate::{Expr, Exprs};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The shortest runs of axes, one of each shape, that have as many elements. Together they have all axes of other sizes than 1.
pub(super) fn matching_runs(exprs: &mut Exprs, shapes: [&[Expr]; 2]) -> Vec<[Range<usize>; 2]> {
    let (mut starts, mut runs) = ([0; 2], Vec::new());
    loop {
        for (start, shape) in starts.iter_mut().zip(shapes) {
            *start += shape[*start..].iter().take_while(|&&size| exprs.value(size) == Some(1)).count();
        }
        let mut ends =
            (starts[0] + 1..=shapes[0].len()).flat_map(|a| (starts[1] + 1..=shapes[1].len()).map(move |b| [a, b]));
        let Some(ends) = ends.find(|ends| {
            let terms = exprs.terms();
            let [a, b] = [0, 1].map(|side| {
                terms.product(shapes[side][starts[side]..ends[side]].iter().map(|&own| terms.of(own))).expr()
            });
            exprs.same_size(a, b)
        }) else {
            return runs;
        };
        runs.push([starts[0]..ends[0], starts[1]..ends[1]]);
        starts = ends;
    }
}

/// The indices that are known to be `high * size + low`, with `low` below `size`.
#[derive(Default)]
pub(super) struct Digits {
    parts: FxHashMap<Expr, [Expr; 3]>,
    wholes: FxHashMap<[Expr; 3], Expr>,
}

impl Digits {
    /// The index with these digits, each with its size, slowest first. Unless `are_inside`, they may leave their ranges.
    pub fn join(
        &mut self,
        exprs: &mut Exprs,
        digits: impl IntoIterator<Item = (Expr, Expr)>,
        are_inside: bool,
    ) -> Expr {
        let zero = exprs.constant(0);
        digits.into_iter().fold(zero, |high, (low, size)| {
            // Arithmetic would turn the index of an empty dimension into 0, which is outside it.
            if high == zero {
                return low;
            }
            let whole = self
                .wholes
                .get(&[high, size, low])
                .copied()
                .unwrap_or_else(|| (exprs.terms().of(high) * size + low).expr());
            if are_inside && whole != high && whole != low {
                self.parts.insert(whole, [high, size, low]);
            }
            whole
        })
    }

    /// The quotient and the remainder.
    pub fn split(&mut self, exprs: &mut Exprs, whole: Expr, size: Expr) -> [Expr; 2] {
        if let Some(&[high, own, low]) = self.parts.get(&whole) {
            match exprs.value(own).zip(exprs.value(size)) {
                _ if exprs.same_size(own, size) => return [high, low],
                Some((less, more)) if less > 1 && more % less == 0 => {
                    let ratio = exprs.constant(more / less);
                    let [high, middle] = self.split(exprs, high, ratio);
                    return [high, self.join(exprs, [(middle, ratio), (low, own)], true)];
                }
                Some((more, less)) if less > 1 && more % less == 0 => {
                    let (ratio, [middle, low]) = (exprs.constant(more / less), self.split(exprs, low, size));
                    return [self.join(exprs, [(high, own), (middle, ratio)], true), low];
                }
                _ => {}
            }
        }
        // A size that may be 0 has no indices then.
        let divisor = exprs.terms().of(size).max(1);
        let [high, low] = [divisor.sibling(whole) / divisor, divisor.sibling(whole) % divisor].map(|own| own.expr());
        self.wholes.insert([high, size, low], whole);
        [high, low]
    }

    /// What an index was joined from, slowest first.
    pub fn of(&self, index: Expr) -> Vec<Expr> {
        self.parts.get(&index).map_or_else(|| vec![index], |&[high, _, low]| [self.of(high), self.of(low)].concat())
    }
}
