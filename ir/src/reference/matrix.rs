//! The meaning of contractions and matrix instructions. Their sums are taken in double precision.

use super::kernel::Workgroup;
use crate::{Fragment, Mma, Op, Scalar};

/// How far a device's sums of products may lie from the reference's, since it may add in any order.
/// Both figures are of the L2 norm.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rounding {
    /// What contractions add, as a share of their results.
    pub relative: f64,
    /// What the matrix instructions of kernels add.
    pub absolute: f64,
}

fn squares(numbers: &[f64]) -> f64 {
    numbers.iter().filter(|number| number.is_finite()).map(|number| number * number).sum()
}

/// Adds `a[rows, depth] * b[depth, columns]` to `c`.
fn multiply(a: &[f64], b: &[f64], c: &mut [f64], depth: usize) {
    // A band of `b` stays in the cache while all the rows pass.
    const BAND: usize = 1 << 15;
    let columns = b.len() / depth;
    let band = (BAND / columns).max(1);
    for (first, b) in (0..).step_by(band).zip(b.chunks(band * columns)) {
        for (a, c) in a.chunks(depth).zip(c.chunks_mut(columns)) {
            for (factor, b) in a[first..].iter().zip(b.chunks(columns)) {
                c.iter_mut().zip(b).for_each(|(sum, b)| *sum += factor * b);
            }
        }
    }
}

impl Rounding {
    /// The products of a batch of row-major matrices, which a device sums in `accumulator`.
    pub(super) fn products(
        &mut self,
        [a, b]: [&[f64]; 2],
        batch: usize,
        depth: usize,
        accumulator: Scalar,
    ) -> Vec<f64> {
        let [a_each, b_each] = [a, b].map(|operand| operand.len() / batch);
        let each = a_each / depth * (b_each / depth);
        let (mut c, mut magnitude) = (vec![0.0; batch * each], 0.0);
        for ((a, b), c) in a.chunks(a_each).zip(b.chunks(b_each)).zip(c.chunks_mut(each)) {
            multiply(a, b, c, depth);
            magnitude += squares(a) * squares(b);
        }
        // The error goes with the terms, which are far larger than a sum in which they cancel.
        let cancellation = Some((magnitude / squares(&c)).sqrt()).filter(|ratio| ratio.is_finite()).unwrap_or(1.0);
        self.relative += accumulator.epsilon() * (depth as f64).sqrt() * cancellation;
        c
    }
}

impl Workgroup<'_> {
    /// One fragment of `value` as a row-major matrix along two of `m`, `n` and `k`.
    fn matrix(&self, op: &Op, operand: usize, (first_lane, number): (usize, usize), mma: Mma) -> Vec<f64> {
        let (fragment, shape) = (mma.instruction.fragments[operand], mma.instruction.shape());
        let (value, [slow, fast]) = (op.operands[operand], [[0, 2], [2, 1], [0, 1]][operand]);
        let (scalar, mut matrix) = (self.kernel.type_of(value).scalar, vec![0.0; shape[slow] * shape[fast]]);
        for (lane, element, point) in points(fragment) {
            let bits = self.held(value, first_lane + lane)[number * fragment.elements() + element];
            matrix[point[slow] * shape[fast] + point[fast]] = scalar.to_f64(bits);
        }
        matrix
    }

    pub(super) fn mma(&mut self, op: &Op, mma: Mma, active: &[usize]) {
        let (instruction, ty) = (mma.instruction, self.kernel.type_of(op.results[0]));
        let ([_, width, depth], sums) = (instruction.shape(), instruction.fragments[2]);
        let columns = self.kernel.type_of(op.operands[1]).count / instruction.fragments[1].elements() / mma.steps;
        for &first in active.iter().step_by(instruction.lanes()) {
            for number in 0..ty.count / sums.elements() {
                let mut c = self.matrix(op, 2, (first, number), mma);
                for step in 0..mma.steps {
                    let a = self.matrix(op, 0, (first, number / columns * mma.steps + step), mma);
                    let b = self.matrix(op, 1, (first, number % columns * mma.steps + step), mma);
                    let magnitude = (squares(&c) + squares(&a) * squares(&b)).sqrt();
                    self.rounding.absolute =
                        self.rounding.absolute.hypot(ty.scalar.epsilon() * depth as f64 * magnitude);
                    multiply(&a, &b, &mut c, depth);
                }
                for (lane, element, [m, n, _]) in points(sums) {
                    self.own.values[op.results[0].index()]
                        [(first + lane) * ty.count + number * sums.elements() + element] =
                        ty.scalar.bits_of(c[m * width + n]);
                }
            }
        }
    }

    /// Turns the rows that a load of matrices has fetched into their fragments.
    pub(super) fn deal_matrices(&mut self, op: &Op, is_transposed: bool) {
        let count = self.kernel.type_of(op.results[0]).count;
        let rows = std::mem::take(&mut self.own.values[op.results[0].index()]);
        let element = |slot: usize| {
            let (workitem, place) = (slot / count, slot % count);
            let (lane, matrix) = (workitem % 32, place % 8 / 2);
            let (row, column) = (lane / 4, lane % 4 * 2 + place % 2);
            let (row, column) = if is_transposed { (column, row) } else { (row, column) };
            rows[(workitem - lane + 8 * matrix + row) * count + place / 8 * 8 + column]
        };
        self.own.values[op.results[0].index()] = (0..rows.len()).map(element).collect();
    }
}

/// Each lane and element of a fragment, with its point.
fn points(fragment: Fragment) -> impl Iterator<Item = (usize, usize, [usize; 3])> {
    (0..1 << fragment.lanes.len()).flat_map(move |lane| {
        (0..fragment.elements()).map(move |element| (lane, element, fragment.point(lane, element)))
    })
}
