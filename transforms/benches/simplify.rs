//! The time to simplify typical index expressions, and how it grows with their length.

use ordinate_ir::{BinaryOp, Expr, Exprs, Interval};
use ordinate_transforms::{instruction_cost, simplify};
use std::hint::black_box;
use std::time::{Duration, Instant};

const VARIABLES: [(&str, i128, i128); 6] =
    [("group", 0, 65_535), ("lane", 0, 255), ("item", 0, 3), ("N", 1, 65_536), ("P", 1, 512), ("G", 1, 16)];

const TYPICAL: [(&str, &str); 8] = [
    ("tile address", "(group / 64 * 64 + lane / 16 * 4 + item) * 4096 + group % 64 * 64 + lane % 16 * 4"),
    ("ragged tile", "(group / 47 * 60 + (lane * 4 + item) / 60) * 3000 + group % 47 * 60 + (lane * 4 + item) % 60"),
    ("LDS swizzle", "(lane * 4 + item) / 32 * 32 + ((lane * 4 + item) % 32 ^ (lane * 4 + item) / 32 % 8 * 4)"),
    ("guard", "((group * 1024 + lane * 4 + item) / 3 < 1000000) & (lane * 4 + item < 1000)"),
    ("three digits", "(group * 256 + lane) / 35 * 35 + (group * 256 + lane) / 7 % 5 * 7 + (group * 256 + lane) % 7"),
    ("XCC remap", "group % 8 * (N / 8) + min(group % 8, N % 8) + group / 8"),
    ("workgroup mapping", "group / (G * N) * G + group % (G * N) % max(min(G, P - group / (G * N) * G), 1)"),
    ("run-time digits", "(group / (P * G) * P + group / G % P) * G + group % G"),
];

/// Prints the median time, each run starting from a fresh copy of the pool.
fn report(name: &str, exprs: &Exprs, expr: Expr, runs: usize) {
    let run = |_| {
        let mut exprs = exprs.clone();
        let start = Instant::now();
        let simple = black_box(simplify(&mut exprs, expr));
        (start.elapsed(), instruction_cost(&exprs, simple))
    };
    let mut results: Vec<(Duration, u64)> = (0..runs).map(run).collect();
    results.sort_unstable();
    let (time, after) = results[runs / 2];
    println!("{name:<20}{:>12}{after:>12}{:>12.3}", instruction_cost(exprs, expr), time.as_secs_f64() * 1e3);
}

fn main() {
    let mut exprs = Exprs::new();
    let variables = VARIABLES.map(|(name, lo, hi)| exprs.variable(name, Interval::new(lo, hi)));
    let find = |_: &mut Exprs, name: &str| Some(variables[VARIABLES.iter().position(|known| known.0 == name)?]);
    println!("{:<20}{:>12}{:>12}{:>12}", "expression", "cost before", "cost after", "median ms");
    for (name, text) in TYPICAL {
        let mut exprs = exprs.clone();
        let expr = exprs.parse(text, find).expect("the expressions are well formed");
        report(name, &exprs, expr, 101);
    }
    for links in [1000, 10_000] {
        let mut exprs = exprs.clone();
        let chain = (0..links).fold(variables[0], |chain, link| {
            let mixed = (exprs.terms().of(chain) * 3 + variables[1]).expr();
            exprs.binary(BinaryOp::Mod, mixed, 1001 + link % 97)
        });
        report(&format!("chain of {links}"), &exprs, chain, 5);
    }
}
