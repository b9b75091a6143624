//! End-to-end tests: from programs to machine code, run on the emulator.
//!
//! The tests in `gpu` repeat the same checks on a GPU, and are ignored unless asked for.

mod addresses;
mod atomics;
mod attention;
mod bounds;
mod bundles;
mod cache;
mod checking;
mod cli;
mod clusters;
mod collectives;
mod dependences;
mod division;
mod drivers;
mod embedding;
mod emulate;
mod examples;
mod exchanges;
mod extending;
mod faults;
mod fft;
mod fft_tables;
mod front_end;
mod functions;
mod fused_products;
mod fusion;
mod gemm;
mod gpu;
mod hazards;
mod hopper;
mod inputs;
mod kernels;
mod launches;
mod layers;
mod limits;
mod main_loop;
mod manifests;
mod manual;
mod merging;
mod narrow;
mod outputs;
mod permute;
mod random;
mod ranges;
mod reductions;
mod rocm;
mod rows;
mod shorthand;
mod shuffles;
mod slips;
mod streaming;
mod threads;
mod tiles;
mod timing;
mod transforms;
mod tuning;
mod unaligned;
mod xcc;

use ordinate::ir::{Contents, Program, Scalar};
use ordinate::runtime::Device;
use ordinate::{Compiler, Emulator, Inputs, Target};
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Whether a case is in a fixed sample of about one in `one_in`. With `ORDINATE_FULL=1`, all are.
fn is_sampled(case: usize, one_in: u64) -> bool {
    let hash = (case as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::env::var_os("ORDINATE_FULL").is_some()
        || ((hash ^ hash >> 29).wrapping_mul(hash | 1) >> 32).is_multiple_of(one_in)
}

/// One chip of each instruction set.
fn amd_targets() -> impl Iterator<Item = Target> + Clone {
    ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"].into_iter().map(|name| name.parse().unwrap())
}

/// An emulator for each AMD target.
fn emulators() -> impl Iterator<Item = Emulator> {
    amd_targets().map(Emulator::with_target)
}

fn any_amd_target() -> impl Strategy<Value = Target> {
    proptest::sample::select(Vec::from_iter(Target::all().filter(|target| target.name().starts_with("gfx"))))
}

fn wave_size(device: &dyn Device) -> u32 {
    Target::for_device(device).unwrap().machine().wave_size
}

fn machine_code(program: &Program, target: Target) -> String {
    Compiler::new(target).listings(true).compile(program).unwrap().listings.unwrap().assembly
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

/// `count` floats, from the real and the imaginary part of each.
fn filled(scalar: Scalar, count: usize, parts: impl Fn(usize) -> [f64; 2]) -> Vec<u8> {
    let mut bytes = vec![0; count * scalar.bytes()];
    (0..count).for_each(|index| scalar.write(&mut bytes, index, scalar.bits_of_parts(parts(index))));
    bytes
}

/// Each integer or real float of a buffer.
fn numbers(scalar: Scalar, bytes: &[u8]) -> Vec<f64> {
    (0..bytes.len() / scalar.bytes()).map(|index| scalar.to_f64(scalar.read(bytes, index))).collect()
}

fn stored(scalar: Scalar, numbers: impl IntoIterator<Item = f64>) -> Vec<u8> {
    numbers
        .into_iter()
        .flat_map(|number| scalar.bits_of(number).to_le_bytes().into_iter().take(scalar.bytes()))
        .collect()
}
