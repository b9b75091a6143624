//! Tests of the passes, judged by definitions and the reference evaluator. None needs LLVM.

mod exchanges;
mod files;
mod pipeline;
mod prover;
mod remaps;
mod simplify;
mod tile_copy;
mod xcc;

use ordinate_ir::Program;
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn program(body: &str) -> Program {
    format!("ordinate 1\n{body}").parse().unwrap_or_else(|error| panic!("{error}"))
}
