//! Reductions and scans, over waves and workgroups.

use crate::{emulators, program, run_checked, words};
use ordinate::Inputs;
use ordinate::ir::{Contents, Scalar};
use ordinate::runtime::Device;

/// The three extents of `op`, on two elements of each workitem.
fn run(device: &dyn Device, op: &str, scalar: Scalar, workitems: usize, width: usize) -> Contents {
    let extents = ["reduce", "scan", "exclusive_scan"];
    let output = |name: &str| format!("output {name}: {scalar}[{workitems}, 2]\nflatten (t, r) -> {name}\n");
    let compute = |name: &str| format!("%{name} = {name} {op} %x width {width}\nstore %{name} -> {name}[t, r]\n");
    let program = program(&format!(
        "input x: {scalar}[{workitems}, 2]\nworkitem t: {workitems}\nregister r: 2\nflatten (t, r) -> x\n{}
         kernel all grid (1) block ({workitems}) {{\n%x = load x[t, r]\n{}}}",
        extents.map(output).concat(),
        extents.map(compute).concat(),
    ));
    run_checked(&program, device, Inputs::default())
}

pub fn check_integers(device: &dyn Device) {
    type Operation = (&'static str, u32, fn(u32, u32) -> u32);
    let operations: [Operation; 7] = [
        ("add", 0, u32::wrapping_add),
        ("max", 0, u32::max),
        ("xor", 0, |a, b| a ^ b),
        ("min", u32::MAX, u32::min),
        ("mul", 1, u32::wrapping_mul),
        ("and", u32::MAX, |a, b| a & b),
        ("or", 0, |a, b| a | b),
    ];
    let large = [(1024, 1024), (256, 128), (192, 192), (100, 100), (65, 65), (128, 64)];
    let small = [(96, 32), (24, 24), (64, 8), (6, 2), (4, 1), (5, 5), (3, 3)];
    // Products and bitwise totals of many random words are all zeros or all ones, which would hide a fault.
    let cases = large.into_iter().zip(operations[..4].iter().cycle()).chain(small.into_iter().zip(&operations));
    for ((workitems, width), &(op, identity, combine)) in cases {
        let contents = run(device, op, Scalar::U32, workitems, width);
        let x = words(&contents["x"]);
        let total = |at: usize, members: usize| {
            x[at / (2 * width) * 2 * width + at % 2..].iter().step_by(2).take(members).copied().fold(identity, combine)
        };
        let expected = |members: &dyn Fn(usize) -> usize| {
            (0..x.len()).map(|at| total(at, members(at / 2 % width))).collect::<Vec<_>>()
        };
        assert_eq!(words(&contents["reduce"]), expected(&|_| width), "{op} {workitems} {width}");
        assert_eq!(words(&contents["scan"]), expected(&|place| place + 1), "{op} {workitems} {width}");
        assert_eq!(words(&contents["exclusive_scan"]), expected(&|place| place), "{op} {workitems} {width}");
    }
    for scalar in [Scalar::I8, Scalar::I16, Scalar::I64, Scalar::I128] {
        let contents = run(device, "min", scalar, 128, 128);
        let least = (0..128).map(|t| scalar.sign_extend(scalar.read(&contents["x"], 2 * t))).min();
        assert_eq!(Some(scalar.sign_extend(scalar.read(&contents["reduce"], 0))), least);
    }
}

#[test]
fn integer_results_are_those_of_a_plain_loop() {
    emulators().for_each(|emulator| {
        check_integers(&emulator);
        assert_eq!(emulator.counters().lds_bank_conflicts, 0, "{}", emulator.target());
    });
}

/// The first part is the largest power of two that leaves a second.
fn tree_sum(values: &[f32]) -> f32 {
    let (first, second) = values.split_at(values.len().next_power_of_two() / 2);
    if first.is_empty() { second[0] } else { tree_sum(first) + tree_sum(second) }
}

pub fn check_float_order(device: &dyn Device) {
    for workitems in [256, 300] {
        let contents = run(device, "add", Scalar::F32, workitems, workitems);
        let [x, scan, total] = ["x", "scan", "reduce"]
            .map(|name| words(&contents[name]).into_iter().step_by(2).map(f32::from_bits).collect::<Vec<_>>());
        assert_eq!(scan, (1..=workitems).map(|count| tree_sum(&x[..count])).collect::<Vec<_>>());
        assert_eq!(total, vec![tree_sum(&x); workitems]);
    }
}

#[test]
fn float_sums_have_the_same_bits_at_any_wave_size() {
    emulators().for_each(|emulator| check_float_order(&emulator));
}
