//! Sums of products, taken in double precision, with bounds on what a device may get for them.
//!
//! Each addition errs by at most the accumulator's epsilon times its result, even if it truncates as tensor cores do.
//! So the whole error is at most the count of terms, times epsilon, times the greatest partial sum.

use super::element::{Certainty, Element, Number};
use super::memory::Array;
use crate::{MatrixInstruction, Scalar};
use std::ops::Range;

/// A sum of up to this many terms may be taken in any order.
const ANY_ORDER_TERMS: usize = 1024;
/// In a longer one along one dimension, each partial sum is taken to be of consecutive blocks of this many terms, and of
/// any terms of two more blocks. That holds from left to right, in a tree, and in pieces that are then added.
const BLOCK_TERMS: usize = 128;
/// The most products that a matrix unit aligns to the largest exponent among them, and truncates there.
const ALIGNED_TERMS: f64 = 16.0;

/// What is known of a whole row of a factor.
#[derive(Clone, Copy, Default)]
struct Row {
    certainty: Certainty,
    has_radii: bool,
    has_non_finite: bool,
    has_subnormals: bool,
}

/// A matrix with the summed index fastest.
pub(super) struct Factor {
    depth: usize,
    values: Vec<f64>,
    /// How far each element may lie from its value.
    radii: Vec<f64>,
    rows: Vec<Row>,
}

impl Factor {
    pub fn new(elements: &Array, depth: usize) -> Self {
        let (scalar, length) = (elements.scalar, elements.len());
        let mut factor = Self {
            depth,
            values: vec![0.0; length],
            radii: vec![0.0; length],
            rows: vec![Row::default(); length / depth],
        };
        for index in 0..length {
            let [number, _] = elements.get(index);
            let (value, mut radius) = number.value_and_radius(scalar);
            // Some matrix units take a subnormal bf16 as zero.
            if scalar == Scalar::Bf16 && value.abs() - radius < scalar.least_normal() {
                radius = radius.max(value.abs());
            }
            let row = &mut factor.rows[index / depth];
            row.certainty = row.certainty.max(number.certainty);
            row.has_non_finite |= !value.is_finite();
            row.has_subnormals |= value != 0.0 && value.abs() < scalar.least_normal();
            factor.values[index] = value;
            if radius > 0.0 {
                row.has_radii = true;
                factor.radii[index] = radius;
            }
        }
        factor
    }

    /// For factors that a matrix unit may scale by itself. An infinity among them may be an overflow that it does not have.
    pub fn with_doubtful_infinities(mut self) -> Self {
        for (row, values) in self.rows.iter_mut().zip(self.values.chunks(self.depth)) {
            if values.iter().any(|value| value.is_infinite()) {
                row.certainty = row.certainty.max(Certainty::BoundedOrNonFinite);
            }
        }
        self
    }

    fn span(&self, row: usize) -> Range<usize> {
        row * self.depth..(row + 1) * self.depth
    }
}

/// The sum of the products of `a` and `b`, and of their sizes.
fn dot(a: &[f64], b: &[f64]) -> [f64; 2] {
    // Separate sums let the compiler use vector instructions.
    const LANES: usize = 4;
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (mut sums, mut sizes) = ([0.0; LANES], [0.0; LANES]);
    let mut add = |lane: usize, term: f64| {
        sums[lane] += term;
        sizes[lane] += term.abs();
    };
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        (0..LANES).for_each(|lane| add(lane, a[lane] * b[lane]));
    }
    a_rest.iter().zip(b_rest).for_each(|(a, b)| add(0, a * b));
    [sums, sizes].map(|lanes| lanes.iter().sum())
}

/// How a device takes the sums.
#[derive(Clone, Copy)]
pub(super) struct Summation {
    /// The type of the factors.
    pub scalar: Scalar,
    /// Whether the terms lie along one dimension, and so have an order.
    pub is_ordered: bool,
    /// Whether the program names its matrix instruction, which may be one that takes a subnormal f16 as zero.
    pub names_instruction: bool,
    /// Those of an instruction that may take them.
    pub coarse_bits: Option<u32>,
}

impl Summation {
    /// The most additions that one term of a `reduce add` or a scan passes through. Past [`ANY_ORDER_TERMS`], it is taken to have at
    /// least 16 separate partial sums.
    pub fn chain_of_reduction(terms: usize) -> usize {
        terms.min(ANY_ORDER_TERMS + terms / 16)
    }

    pub fn accumulator(self) -> Scalar {
        self.scalar.sum_of_products().unwrap_or(self.scalar)
    }

    /// What flushing subnormal factors loses. That is allowed only while it is no more than rounding the factors would.
    fn flushed(self, a: &[f64], b: &[f64], size: f64) -> f64 {
        if !self.names_instruction || self.scalar != Scalar::F16 {
            return 0.0;
        }
        let least = self.scalar.least_normal();
        let lost = a.iter().zip(b).filter(|(a, b)| a.abs().min(b.abs()) < least).map(|(a, b)| (a * b).abs());
        lost.sum::<f64>().min(self.scalar.epsilon() * size)
    }

    /// What one addition of a matrix unit may lose, beside its greatest operand.
    fn unit_epsilon(self) -> f64 {
        self.coarse_bits.map_or(self.accumulator().epsilon(), |bits| 0.5f64.powi(bits as i32))
    }

    /// What a subnormal factor costs its neighbours: its product is aligned as if it had the least normal exponent.
    fn misaligned(self, a: &[f64], b: &[f64]) -> f64 {
        let least = self.scalar.least_normal();
        let pairs = a.iter().zip(b).map(|(a, b)| (a.abs(), b.abs())).filter(|&(a, b)| a * b > 0.0 && a.min(b) < least);
        let terms = ALIGNED_TERMS * if self.coarse_bits.is_some() { 2.0 } else { 1.0 };
        terms * self.unit_epsilon() * pairs.map(|(a, b)| a.max(least) * b.max(least)).sum::<f64>()
    }

    /// `start`, plus the sum of the products of a row of each factor.
    pub fn sum(self, start: Number, [(a, row), (b, column)]: [(&Factor, usize); 2]) -> Element {
        let (accumulator, rows) = (self.accumulator(), [a.rows[row], b.rows[column]]);
        let [(a_values, a_radii), (b_values, b_radii)] =
            [(a, row), (b, column)].map(|(own, row)| (&own.values[own.span(row)], &own.radii[own.span(row)]));
        let (first, mut inherited) = start.value_and_radius(accumulator);
        let (mut sum, mut size) = (first, first.abs());
        let (mut least, mut greatest, mut largest_block) = (first.min(0.0), first.max(0.0), 0.0f64);
        let mut block_partials = 0.0;
        for (a, b) in a_values.chunks(BLOCK_TERMS).zip(b_values.chunks(BLOCK_TERMS)) {
            let [block_sum, block_size] = dot(a, b);
            sum += block_sum;
            size += block_size;
            (least, greatest) = (least.min(sum), greatest.max(sum));
            largest_block = largest_block.max(block_size);
            block_partials += (block_size + block_sum.abs()) / 2.0;
        }
        let bits = accumulator.bits_of(sum);
        let certainty = start.certainty.max(rows[0].certainty).max(rows[1].certainty);
        if certainty == Certainty::Undefined {
            return [Number::undefined(bits), Number::default()];
        }
        if accumulator.is_integer() {
            let total = a_values
                .iter()
                .zip(b_values)
                .fold(start.bits, |total, (&a, &b)| total.wrapping_add((a as i128 * b as i128).cast_unsigned()));
            let number = if certainty.is_certain() { Number::computed } else { Number::anything };
            return [number(accumulator, accumulator.truncate(total)), Number::default()];
        }
        let has_radii = rows.iter().any(|row| row.has_radii);
        if has_radii {
            inherited += dot(a_radii, b_values)[1] + dot(a_values, b_radii)[1] + dot(a_radii, b_radii)[1];
        }
        let number = if rows.iter().any(|row| row.has_non_finite) || !first.is_finite() {
            // NaNs and infinities give the same sum in any order, unless the finite terms overflow too.
            let terms = a_values.iter().zip(b_values).map(|(a, b)| a * b).chain([first]);
            let finite: f64 = terms.filter(|term| term.is_finite()).map(f64::abs).sum();
            match certainty.is_certain() {
                true if sum.is_nan() || (finite < accumulator.greatest() && !has_radii) => {
                    Number::computed(accumulator, bits)
                }
                true => Number::non_finite(accumulator, bits),
                false => Number::anything(accumulator, bits),
            }
        } else {
            // No partial sum is larger than that of all the terms of one sign.
            let mut partial = (size + sum.abs()) / 2.0;
            if self.is_ordered && a.depth > ANY_ORDER_TERMS {
                partial = partial.min(greatest - least + 2.0 * largest_block);
            }
            let terms = a.depth as f64;
            let rounding = accumulator.epsilon() * (terms * (partial + inherited) + size);
            // Some matrix units flush subnormal products and sums.
            let underflow = if size + inherited > 0.0 { 2.0 * terms * accumulator.least_normal() } else { 0.0 };
            let mut radius = inherited + rounding + underflow;
            if self.coarse_bits.is_some() {
                // Each coarse sum is of one block, and starts from zero unless it is a single instruction's.
                let partials = if self.is_ordered { block_partials } else { size };
                let additions = terms.min(MatrixInstruction::COARSE_TERMS as f64) * (1.0 + 1.0 / ALIGNED_TERMS) + 2.0;
                radius += self.unit_epsilon() * additions * (partials + inherited);
            }
            if rows.iter().any(|row| row.has_subnormals) {
                radius += self.flushed(a_values, b_values, size) + self.misaligned(a_values, b_values);
            }
            let number = Number::around(accumulator, bits, sum, radius);
            match size + radius >= accumulator.greatest() || certainty > Certainty::Bounded {
                true => number.at_most(Certainty::BoundedOrNonFinite),
                false => number,
            }
        };
        [number, Number::default()]
    }

    /// The products of a batch of matrices `a[rows, depth]` and `b[columns, depth]`, each in row-major order.
    /// They are added to any `starts`.
    pub fn products(self, [a, b]: [&Factor; 2], batch: usize, starts: Option<&Array>) -> Array {
        // A band of `b` stays in the cache while all the rows pass.
        const BAND_ELEMENTS: usize = 1 << 15;
        let [rows, columns] = [a, b].map(|factor| factor.rows.len() / batch);
        let band = (BAND_ELEMENTS / b.depth).max(1);
        let mut results = Array::zeros(self.accumulator(), batch * rows * columns);
        for matrix in 0..batch {
            for first in (0..columns).step_by(band) {
                for row in matrix * rows..(matrix + 1) * rows {
                    for column in first..columns.min(first + band) {
                        let place = row * columns + column;
                        let start = starts.map_or_else(Number::default, |starts| starts.get(place)[0]);
                        results.set(place, self.sum(start, [(a, row), (b, matrix * columns + column)]));
                    }
                }
            }
        }
        results
    }
}
