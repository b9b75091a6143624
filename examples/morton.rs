//! A pass of your own, which starts workgroups in Morton order: `cargo run --example morton`.
//!
//! The order is written as transforms. So its inverse is derived, and the prover shows that no tile is lost.

use ordinate::ir::{CoordGraph, Diagnostic, Dim, Program, Scalar};
use ordinate::transforms::{Machine, Pass, Pipeline, Property, Verdict, prove, remap_tiles};
use ordinate::{Emulator, Inputs, Target, generate};
use std::error::Error;

/// Follows the Z curve within the largest squares, of a power of two, that the grid of tiles can be cut into.
struct Morton;

/// The digits of `started` are a batch, a square's row and column, and then a bit of the row and a bit of the column by turns.
fn z_curve(graph: &mut CoordGraph, [started, placed]: [Dim; 2], [batch, rows, columns]: [i128; 3]) {
    let (batch, bits) = (vec![graph.dim("batch", batch)], (rows | columns).trailing_zeros());
    let [of_row, of_column] = [("row", rows), ("column", columns)].map(|(name, size)| {
        let sizes = std::iter::once(size >> bits).chain((0..bits).map(|_| 2));
        Vec::from_iter(sizes.map(|size| graph.dim(name, size)))
    });
    let interleaved = of_row.iter().zip(&of_column).flat_map(|(&row, &column)| [row, column]).collect();
    graph.tile(started, [batch.clone(), interleaved].concat());
    graph.flatten([batch, of_row, of_column].concat(), placed);
}

impl Pass for Morton {
    fn name(&self) -> &str {
        "morton"
    }

    fn run(&self, program: &mut Program, _: &Machine) -> Result<(), Diagnostic> {
        remap_tiles(program, |graph, ids, shape| {
            let sizes: Option<Vec<i128>> = shape.iter().map(|&size| graph.exprs().value(size)).collect();
            let Some(&[ref batch @ .., rows, columns]) = sizes.as_deref() else {
                return Err("the grid of tiles must have a constant size".to_owned());
            };
            z_curve(graph, ids, [batch.iter().product(), rows, columns]);
            Ok(())
        })
    }
}

fn is_proved_a_bijection(program: &Program) -> Result<bool, Box<dyn Error>> {
    let mut findings = prove(program)?;
    findings.retain(|finding| finding.property == Property::Bijection);
    Ok(!findings.is_empty() && findings.iter().all(|finding| finding.verdict == Verdict::Proved))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (original, target) = (generate::permute(&[512, 256], &[1, 0], Scalar::F32)?, Target::default());
    let mut remapped = original.clone();
    Pipeline::standard().then(Morton).run(&mut remapped, &target.machine())?;
    if !is_proved_a_bijection(&remapped)? {
        return Err("the order is not proved".into());
    }
    let executable = ordinate::compile(&remapped, target)?;
    if let Some(mismatch) = ordinate::run(&original, &executable, &Emulator::new(), Inputs::default())?.mismatch {
        return Err(mismatch.to_string().into());
    }
    println!("{remapped}\nThe order is proved a bijection, and the transpose is still right.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use ordinate::ir::Sizes;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn the_transpose_survives() {
        main().unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_program_survives(original in ordinate::ir::strategies::programs()) {
            let (mut remapped, target) = (original.clone(), Target::default());
            Pipeline::standard().then(Morton).run(&mut remapped, &target.machine()).unwrap();
            prop_assert!(is_proved_a_bijection(&remapped).unwrap());
            let executable = ordinate::compile(&remapped, target).unwrap();
            prop_assert_eq!(ordinate::run(&original, &executable, &Emulator::new(), Inputs::default()).unwrap().mismatch, None);
        }

        #[test]
        fn workgroups_follow_the_curve(bits in 1..=3u32, down in 1..=3i128, across in prop::sample::select(vec![1i128, 3])) {
            let (rows, columns) = (down << bits, across << bits);
            let text = format!("ordinate 1\nworkgroup w: {}\ndim p: {rows}\ndim q: {columns}\ntile w -> (p, q)", rows * columns);
            let mut program: Program = text.parse().unwrap();
            Pipeline::new().then(Morton).run(&mut program, &Machine::gfx942()).unwrap();
            prop_assert!(is_proved_a_bijection(&program).unwrap());
            let [id, p, q] = ["w.hw", "p", "q"].map(|name| program.find(name).unwrap());
            let map = program.forward(&[id], &[p, q]).unwrap();
            for w in 0..rows * columns {
                let (square, gather) = (w >> (2 * bits), |first: u32| (0..bits).map(|bit| (w >> (2 * bit + first) & 1) << bit).sum::<i128>());
                let tile = vec![((square / across) << bits) + gather(1), ((square % across) << bits) + gather(0)];
                prop_assert_eq!(map.eval(&[w], &Sizes::new()).unwrap(), Some(tile));
            }
        }
    }
}
