//! A product's random operands, and a check of its result that takes no cubic time.

use crate::cli::bench::random_data;
use crate::cli::report::Failure;
use ordinate::generate::{Gemm, GemmLayout};
use ordinate::ir::{MatrixInstruction, Scalar};
use ordinate::runtime::Session;
use rayon::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    pub sizes: [u64; 3],
    pub scalar: Scalar,
    pub result: Scalar,
    pub layout: GemmLayout,
}

impl Problem {
    pub fn gemm(&self) -> Gemm {
        let mut gemm = Gemm::new(self.sizes, self.scalar);
        (gemm.layout, gemm.result) = (self.layout, Some(self.result));
        gemm
    }

    /// `matrix * vector`, where the matrix may be stored transposed.
    fn apply(scalar: Scalar, matrix: &[u8], is_transposed: bool, vector: &[f64]) -> Vec<f64> {
        const BAND: usize = 64;
        let columns = vector.len();
        let rows = matrix.len() / scalar.bytes() / columns;
        let [row_stride, column_stride] = if is_transposed { [1, rows] } else { [columns, 1] };
        let mut result = vec![0.0; rows];
        result.par_chunks_mut(BAND).enumerate().for_each(|(band, sums)| {
            for (column, factor) in vector.iter().enumerate() {
                for (row, sum) in (band * BAND..).zip(&mut *sums) {
                    *sum += factor * scalar.to_f64(scalar.read(matrix, row * row_stride + column * column_stride));
                }
            }
        });
        result
    }
}

/// Freivalds' test: `d * signs` must be `a * (b * signs)` for random signs, so every element of `d` counts.
pub struct Operands {
    pub problem: Problem,
    a: Vec<u8>,
    b: Vec<u8>,
    signs: Vec<f64>,
    expected: Vec<f64>,
}

impl Operands {
    pub fn new(problem: Problem) -> Self {
        let [m, n, k] = problem.sizes.map(|size| size as usize);
        let (a, b) = (random_data(problem.scalar, m * k, 1), random_data(problem.scalar, k * n, 2));
        let signs: Vec<f64> = random_data(Scalar::F32, n, 3)
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| f32::from_le_bytes(bytes).signum().into())
            .collect();
        let expected = Problem::apply(
            problem.scalar,
            &a,
            problem.layout.0[0],
            &Problem::apply(problem.scalar, &b, problem.layout.0[1], &signs),
        );
        Self { problem, a, b, signs, expected }
    }

    /// Also clears `d`, so that no earlier result can pass for the next.
    pub fn upload(&self, session: &Session<'_>) -> Result<(), Failure> {
        let blank = vec![0; self.expected.len() * self.signs.len() * self.problem.result.bytes()];
        Ok([("a", &self.a), ("b", &self.b), ("d", &blank)]
            .into_iter()
            .try_for_each(|(name, bytes)| session.write(name, bytes))?)
    }

    /// The error of the worst row, as a share of its bound.
    pub fn error(&self, d: &[u8]) -> f64 {
        let Problem { scalar, result, sizes: [_, n, k], .. } = self.problem;
        // Operands are uniform from -1 to 1, so this is the typical norm of a row of `d`.
        let norm = ((n * k) as f64).sqrt() / 3.0;
        let coarse = MatrixInstruction::ALL.iter().filter(|own| own.input == scalar).find_map(|own| own.coarse_bits);
        let summing = k as f64 * scalar.sum_of_products().unwrap_or(scalar).epsilon() / 4.0
            + coarse.map_or(0.0, |bits| 16.0 * 0.5f64.powi(bits as i32));
        let bound = norm * (2.0 * result.epsilon() + summing);
        let found = Problem::apply(result, d, false, &self.signs);
        let errors = found.iter().zip(&self.expected).map(|(found, expected)| (found - expected).abs() / bound);
        errors.max_by(f64::total_cmp).unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_is_noticed_in_every_layout() {
        for layout in ["nn", "nt", "tn", "tt"].map(|name| name.parse::<GemmLayout>().unwrap()) {
            let operands =
                Operands::new(Problem { sizes: [70, 9, 33], scalar: Scalar::F32, result: Scalar::F32, layout });
            let at = |bytes: &[u8], index| Scalar::F32.to_f64(Scalar::F32.read(bytes, index));
            let term = |i: usize, j: usize, k: usize| {
                at(&operands.a, if layout.0[0] { k * 70 + i } else { i * 33 + k })
                    * at(&operands.b, if layout.0[1] { j * 33 + k } else { k * 9 + j })
            };
            let mut d: Vec<f32> =
                (0..630).map(|at| (0..33).map(|k| term(at / 9, at % 9, k)).sum::<f64>() as f32).collect();
            let error = |d: &[f32]| operands.error(&d.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
            assert!(error(&d) < 1.0);
            d[629] += 0.001;
            assert!(error(&d) > 1.0);
            d[629] = f32::NAN;
            assert!(error(&d).is_nan());
        }
    }
}
