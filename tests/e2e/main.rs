//! End-to-end tests: from programs to machine code, run on the emulator.
//!
//! The tests in `gpu` repeat the same checks on an NVIDIA GPU, and are skipped unless asked for.

mod addresses;
mod checking;
mod cli;
mod division;
mod examples;
mod faults;
mod gpu;
mod kernels;
mod manifests;
mod permute;
mod transforms;
mod xcc;

use ordinate::ir::{Contents, Program};
use ordinate::runtime::Device;
use ordinate::{Inputs, Target};
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn program(body: &str) -> Program {
    format!("ordinate 1\n{body}").parse().unwrap_or_else(|error| panic!("{error}\n{body}"))
}

/// Compiles and runs a program, which must agree with its reference.
fn run_checked(program: &Program, device: &dyn Device, inputs: Inputs) -> Contents {
    let executable = ordinate::compile(program, Target::for_device(device).unwrap())
        .unwrap_or_else(|error| panic!("{error}\n{program}"));
    let outcome =
        ordinate::run(program, &executable, device, inputs).unwrap_or_else(|error| panic!("{error}\n{program}"));
    assert_eq!(outcome.mismatch, None, "{program}");
    outcome.contents
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
