//! Attention, generated and written by hand, against its definition in plain Rust.

use crate::{emulators, numbers, run_checked, seeded};
use ordinate::generate::{Attention, Size};
use ordinate::ir::{Contents, Program, Scalar};
use ordinate::{Emulator, Inputs};
use proptest::prelude::*;
use std::num::NonZeroU32;

/// Each `sharing` heads in a row have the same keys.
fn check(contents: &Contents, scalar: Scalar, [sharing, queries, keys, depth]: [usize; 4], is_causal: bool) {
    let [q, k, v, o] = ["q", "k", "v", "o"].map(|name| numbers(scalar, &contents[name]));
    for (row, (query, found)) in q.chunks(depth).zip(o.chunks(depth)).enumerate() {
        let seen = if is_causal { (row % queries + 1 + keys).saturating_sub(queries) } else { keys };
        let [k, v] = [&k, &v].map(|all| all[row / queries / sharing * keys * depth..][..seen * depth].chunks(depth));
        let score = |key: &[f64]| key.iter().zip(query).map(|(a, b)| a * b).sum::<f64>() / (depth as f64).sqrt();
        let weights = Vec::from_iter(k.map(|key| score(key).exp()));
        for (column, found) in found.iter().enumerate() {
            let sum: f64 = v.clone().zip(&weights).map(|(value, weight)| value[column] * weight).sum();
            let expected = if seen == 0 { 0.0 } else { sum / weights.iter().sum::<f64>() };
            assert!(
                (found - expected).abs() <= 2.0 * scalar.epsilon() + 1e-6,
                "o[{row}, {column}] is {found}, not {expected}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..seeded(12) })]

    #[test]
    fn generated_attention_equals_its_definition(
        (batch, groups, sharing) in (1..=2u64, 1..=2u32, 1..=3u32),
        (queries, keys, depth) in (0..70usize, 0..70usize, 1..40u32),
        scalar in prop::sample::select(vec![Scalar::F16, Scalar::Bf16, Scalar::F32]),
        (is_causal, is_at_launch) in (any::<bool>(), prop::bool::weighted(0.2)),
        target in crate::any_amd_target(),
    ) {
        let count = |count: u32| NonZeroU32::new(count).unwrap();
        let lengths = [Size::Fixed(queries as u64), if is_at_launch { "K".into() } else { Size::Fixed(keys as u64) }];
        let mut attention = Attention::new(batch, count(groups * sharing), lengths, count(depth), scalar);
        (attention.kv_heads, attention.is_causal) = (count(groups), is_causal);
        let inputs = if is_at_launch { Inputs::default().size("K", keys as i128) } else { Inputs::default() };
        let contents = run_checked(&attention.program().unwrap(), &Emulator::with_target(target), inputs);
        check(&contents, scalar, [sharing as usize, queries, keys, depth as usize], is_causal);
    }
}

#[test]
fn the_tile_kernel_is_causal_attention() {
    let text = include_str!("../../graphs/tile_attention.ord");
    assert!(text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).count() <= 50);
    for emulator in emulators() {
        let contents =
            run_checked(&text.parse::<Program>().unwrap(), &emulator, Inputs::default().size("H", 2).size("N", 256));
        check(&contents, Scalar::F16, [1, 256, 256, 64], true);
    }
}

#[test]
fn the_command_takes_numbers_and_names() {
    let (shell, flags) =
        (crate::cli::Shell::new(), "gen attention --batch 2 --queries 5 --keys K --depth 8 --type f16 --heads 4");
    let program = shell.run(&format!("{flags} --kv-heads 2 --causal"), "").stdout;
    assert!(program.contains("input q: f16[2, 4, 5, 8]") && program.contains("input k: f16[2, 2, K, 8]"), "{program}");
    assert!(shell.run(&format!("{flags} --kv-heads 3"), "").stderr.contains("among 3 heads"));
}
