//! Rows that start anywhere in memory: skewed tiles, and accesses that are whole away from the edges.

use crate::random::config;
use crate::{any_amd_target, permute, program, run_checked};
use ordinate::ir::{Program, Scalar, Sizes};
use ordinate::runtime::Device;
use ordinate::transforms::{Pipeline, Verdict, prove};
use ordinate::{Compiler, Emulator, Inputs, Target, generate};
use proptest::prelude::*;
use proptest::sample::select;
use std::cell::Cell;

fn after(passes: &str, program: &Program, target: Target) -> Program {
    let (mut program, mut machine) = (program.clone(), target.machine());
    // Small problems then fill the chip, as large ones do.
    machine.compute_units = 1;
    passes.parse::<Pipeline>().unwrap().run(&mut program, &machine).unwrap();
    program
}

fn is_skewed(program: &Program) -> bool {
    program.to_string().contains(".stored")
}

/// The declaration of a buffer that `(b, rows, columns)` lead to, with gaps between its rows and its matrices, and an offset.
fn strided(name: &str, scalar: &str, order: &str, [batch, rows, columns]: [u64; 3], gaps: [u64; 3]) -> String {
    let pitch = columns + gaps[0];
    let (matrix, role) = (rows * pitch + gaps[1], if name == "y" { "inout" } else { "input" });
    let length = gaps[2] + (batch - 1) * matrix + (rows - 1) * pitch + columns;
    format!(
        "{role} {name}: {scalar}[{length}]\njoin ({order}) -> {name} strides ({matrix}, {pitch}, 1) offset {}\n",
        gaps[2]
    )
}

/// Maps that store `x` transposed, perhaps with something added, and the options to cut them with.
pub fn transposing_maps() -> impl Strategy<Value = (String, String)> {
    let gaps = || prop::array::uniform3(select(vec![0u64, 0, 0, 1, 2, 3, 4, 16]));
    let shapes = (select(vec![1u64, 1, 2, 3]), 384..480u64, prop_oneof![1 => 8..70u64, 3 => 384..420u64]);
    let terms =
        select(vec!["", "", "", "", "along[b, i, j]", "across[b, i, j]", "bias[j]", "y[b, i, j]", "coordinate"]);
    let options = select(vec!["", "", ":bytes=1024", ":bytes=4096", ":workitems=256", ":bytes=2048:workitems=1024"]);
    (shapes, select(vec!["u8", "u8", "i16", "u32", "i64"]), [gaps(), gaps(), gaps()], terms, options).prop_map(
        |((b, i, j), scalar, gaps, term, options)| {
            let mut text = format!("dim b: {b}\ndim i: {i}\ndim j: {j}\ninput bias: {scalar}[{j}]\n");
            for (name, gaps) in [("x", gaps[0]), ("along", gaps[2])] {
                text += &strided(name, scalar, "b, i, j", [b, i, j], gaps);
            }
            for (name, gaps) in [("y", gaps[1]), ("across", gaps[2])] {
                text += &strided(name, scalar, "b, j, i", [b, j, i], gaps);
            }
            let value = match term {
                "" => "%v = load x[b, i, j]".to_owned(),
                "coordinate" => format!("%x = load x[b, i, j]\n%t = coordinate {scalar} i[i]\n%v = add %x, %t"),
                view => format!("%x = load x[b, i, j]\n%t = load {view}\n%v = add %x, %t"),
            };
            (format!("{text}map m {{\n{value}\nstore %v -> y[b, i, j]\n}}"), format!("cut{options}"))
        },
    )
}

/// The map's own reference judges the code of its tile kernel. Says whether that was skewed.
pub fn check_map((text, cut): &(String, String), device: &dyn Device) -> bool {
    let (map, target) = (program(text), Target::for_device(device).unwrap());
    let tiled: Program = after(cut, &map, target).to_string().parse().unwrap();
    let executable = ordinate::compile(&tiled, target).unwrap();
    assert_eq!(ordinate::run(&map, &executable, device, Inputs::default()).unwrap().mismatch, None, "{tiled}");
    is_skewed(&tiled)
}

#[test]
fn skewed_tiles_keep_the_meaning_of_a_map() {
    let (all, skewed) = (Cell::new(0), Cell::new(0));
    proptest!(config(40), |(case in transposing_maps(), target in any_amd_target())| {
        let is_skewed = check_map(&case, &Emulator::with_target(target));
        // The margin of a tile would race with its neighbour's stores.
        prop_assert!(!is_skewed || !case.0.contains("load y"));
        all.set(all.get() + 1);
        skewed.set(skewed.get() + u32::from(is_skewed));
    });
    assert!(2 * skewed.get() >= all.get(), "{skewed:?} of {all:?}");
}

/// Large enough to be skewed with default settings, on any chip.
pub fn large_problems() -> [permute::Problem; 4] {
    [
        (vec![2303, 2433], vec![1, 0], Scalar::U8),
        (vec![9, 515, 1153], vec![0, 2, 1], Scalar::F16),
        (vec![33, 35, 1901], vec![2, 1, 0], Scalar::F32),
        (vec![803, 835], vec![1, 0], Scalar::F64),
    ]
}

#[test]
fn skewed_transposes_agree_with_their_definition() {
    for (problem, target) in large_problems().iter().zip(crate::amd_targets()) {
        let (emulator, source) = (Emulator::with_target(target), generate::permute(&problem.0, &problem.1, problem.2));
        let schedules = Compiler::new(target).compile(&source.unwrap()).unwrap().schedules;
        assert!(format!("{schedules:?}").contains(".stored"), "{problem:?}: {schedules:?}");
        permute::check(&emulator, problem);
        assert_eq!(emulator.counters().lds_bank_conflicts, 0, "{problem:?} on {target}");
    }
}

#[test]
fn skewed_tiles_are_proved_and_each_of_their_rows_starts_a_sector() {
    for (shape, axes, scalar) in [
        (vec![16383, 16385], vec![1, 0], Scalar::U8),
        (vec![63, 1023, 2049], vec![0, 2, 1], Scalar::F16),
        (vec![255, 257, 259], vec![2, 1, 0], Scalar::F32),
    ] {
        let target = "sm_90a".parse().unwrap();
        let tiled = after("cut", &generate::permute(&shape, &axes, scalar).unwrap(), target);
        for stage in [&tiled, &after("lay-out,lower-exchanges", &tiled, target)] {
            prove(stage).unwrap().iter().for_each(|own| assert_eq!(own.verdict, Verdict::Proved, "{own}\n{stage}"));
        }
        let store = tiled.steps()[0].ops().last().unwrap().kind.view().unwrap();
        let mut map = tiled.forward(&store.path.from, &[store.path.to]).unwrap().bind(&Sizes::new()).unwrap();
        let rows = map.shape()[1];
        let points = (0..200).flat_map(|workgroup| (0..rows).map(move |row| [workgroup, row, 0]));
        let starts = Vec::from_iter(points.filter_map(|point| Some(map.eval(&point).unwrap()?[0])));
        assert!(starts.len() > 100 * rows as usize);
        assert!(starts.iter().all(|start| start * scalar.bytes() as i128 % 32 == 0), "{tiled}");
    }
}

#[test]
fn bytes_in_unaligned_rows_move_as_words() {
    for shape in [[16383, 16385], [16384, 16385], [16383, 16384]] {
        let source = generate::permute(&shape, &[1, 0], Scalar::U8).unwrap();
        let schedules = Compiler::new("sm_90a".parse().unwrap()).compile(&source).unwrap().schedules;
        assert!(schedules[0].accesses.iter().all(|own| own.is_lds || own.bytes[0] >= 4), "{schedules:?}");
    }
}

/// A kernel in which each workitem copies runs of a few rows, and the columns if those are given at launch. Each buffer ends with
/// its last row, so that the emulator sees any read past it.
pub fn copies_of_runs() -> impl Strategy<Value = (String, Option<u64>)> {
    let shapes = (1..12u64, 1..300u64, select(vec![2u64, 4, 8, 16]), select(vec![1u64, 3, 4]));
    let types = (select(vec!["u8", "u8", "f16", "f32", "c64"]), select(vec!["", "", "", " align 8"]));
    (shapes, types, [0..5u64, 0..5u64], any::<bool>(), prop::bool::weighted(0.25)).prop_map(
        |((rows, columns, run, held), (scalar, align), [offset, before], pads_rows, is_given)| {
            let (param, n) = if is_given { ("param N: 1..=4096\n", "N".to_owned()) } else { ("", columns.to_string()) };
            let pitch = if pads_rows { format!("({n} + 15) / 16 * 16") } else { n.clone() };
            let (across, down) = (format!("({n} + {before} + 64 * {run} - 1) / (64 * {run})"), rows.div_ceil(held));
            let text = format!(
                "{param}input x: {scalar}[{offset} + {rows} * {n}]{align}\ninout y: {scalar}[({rows} - 1) * ({pitch}) + {n}]
                 workgroup g: {across}\nworkgroup.y h: {down}\nworkitem lane: 64\nregister r: {held}\nregister e: {run}
                 dim i: {rows}\ndim wide: {n} + {before}\ndim j: {n}\ndim k: {n}
                 flatten (h, r) -> i\nflatten (g, lane, e) -> wide\npad wide -> j offset {before}\nflatten (g, lane, e) -> k
                 join (i, j) -> x strides ({n}, 1) offset {offset}\njoin (i, k) -> y strides ({pitch}, 1)
                 kernel runs grid ({across}, {down}) block (64) {{
                   %v = load x[g, h, lane, r, e]
                   store %v -> y[g, h, lane, r, e]
                 }}"
            );
            (text, is_given.then_some(columns))
        },
    )
}

fn with_columns(columns: Option<u64>) -> Inputs {
    columns.iter().fold(Inputs::default(), |inputs, &columns| inputs.size("N", columns.into()))
}

pub fn check_runs((text, columns): &(String, Option<u64>), device: &dyn Device) {
    run_checked(&program(text), device, with_columns(*columns));
}

#[test]
fn the_address_check_allows_only_the_vectors_that_a_run_lies_in() {
    proptest!(config(40), |((text, columns) in copies_of_runs(), target in any_amd_target())| {
        let compiled = Compiler::new(target).compile(&program(&text))?;
        prop_assert_eq!(ordinate::check_addresses(&compiled.program, &compiled.executable, with_columns(columns))?, None);
    });
    let from = |offset: u32| {
        program(&format!(
            "input x: u8[1100]\noutput y: u8[1024]\nworkitem lane: 64\nregister e: 16\nflatten (lane, e) -> y
             join (lane, e) -> x strides (16, 1) offset {offset}
             kernel k grid (1) block (64) {{\n%v = load x[lane, e]\nstore %v -> y[lane, e]\n}}"
        ))
    };
    let executable = ordinate::compile(&from(1), Target::default()).unwrap();
    let stray = |offset: u32| ordinate::check_addresses(&from(offset), &executable, Inputs::default()).unwrap();
    assert_eq!((stray(1), stray(17).map(|own| own.element)), (None, Some(0)));
}

#[test]
fn costly_maps_and_small_workgroups_keep_upright_tiles() {
    let map = |hint: &str, body: &str| {
        let source = program(&format!(
            "input x: f16[4001, 4003]\noutput y: f16[4003, 4001]\ndim i: 4001\ndim j: 4003\n{hint}
             map m {{\n%x = load x[i, j]\n{body}\nstore %y -> y[j, i]\n}}"
        ));
        is_skewed(&after("cut", &source, Target::default()))
    };
    assert!(map("", "%y = neg %x"));
    assert!(!map("hint m workitems 64", "%y = neg %x") && !map("", "%y = sin %x"));
    assert!(!map("", "%wide = convert f32 %x\n%twice = add %wide, %wide\n%y = convert f16 %twice"));
}

#[test]
fn a_buffer_that_is_read_in_both_orders_is_coalesced_in_both() {
    for (first, second) in [("i, j", "j, i"), ("j, i", "i, j")] {
        let source = program(&format!(
            "input x: f32[128, 128]\noutput y: f32[128, 128]\ndim i: 128\ndim j: 128
             map m {{\n%a = load x[{first}]\n%b = load x[{second}]\n%sum = add %a, %b\nstore %sum -> y[i, j]\n}}"
        ));
        let schedules = Compiler::new(Target::default()).compile(&source).unwrap().schedules;
        assert!(schedules[0].accesses.iter().all(|own| own.is_lds || own.bytes == [16; 2]), "{schedules:?}");
        run_checked(&source, &Emulator::new(), Inputs::default());
    }
}

#[test]
fn runs_are_right_at_any_alignment_and_stay_within_their_buffers() {
    let shifted = Cell::new(0);
    proptest!(config(150), |(case in copies_of_runs(), target in any_amd_target())| {
        check_runs(&case, &Emulator::with_target(target));
        shifted.set(shifted.get() + u32::from(crate::machine_code(&program(&case.0), "sm_80".parse()?).contains("shf.")));
    });
    assert!(shifted.get() >= 15, "{shifted:?}");
}

#[test]
fn the_last_run_of_a_buffer_is_not_rounded_up() {
    for (scalar, run) in [("u8", 64), ("f32", 32), ("f64", 16)] {
        let each = |text: &dyn Fn(u64) -> String| String::from_iter((run + 1..2 * run).map(text));
        let buffers = each(&|n| {
            format!(
                "input x{n}: {scalar}[{n}]\noutput y{n}: {scalar}[{n}]\nflatten (lane, e) -> x{n}\nflatten (lane, e) -> y{n}\n"
            )
        });
        let copies = each(&|n| format!("%v{n} = load x{n}[lane, e]\nstore %v{n} -> y{n}[lane, e]\n"));
        let source = program(&format!(
            "workitem lane: 64\nregister e: {run}\n{buffers}kernel k grid (1) block (64) {{\n{copies}}}"
        ));
        for target in ["gfx942", "gfx1201"] {
            run_checked(&source, &Emulator::with_target(target.parse().unwrap()), Inputs::default());
        }
    }
}

#[test]
fn a_flat_map_of_narrow_elements_has_vectors_whatever_its_size() {
    for (scalar, param, n) in [("u8", "", "129"), ("f16", "", "8193"), ("u8", "param N: 1..=100000\n", "N")] {
        let source = program(&format!(
            "{param}input x: {scalar}[7, {n}]\ninout y: {scalar}[7, {n}]\ndim i: 7\ndim j: {n}
             map m {{\n%x = load x[i, j]\n%y = load y[i, j]\n%sum = add %x, %y\nstore %sum -> y[i, j]\n}}"
        ));
        for schedule in Compiler::new(Target::default()).compile(&source).unwrap().schedules {
            assert!(schedule.accesses.iter().all(|own| own.bytes == [16; 2]), "{schedule:?}");
        }
        let inputs = if param.is_empty() { Inputs::default() } else { Inputs::default().size("N", 3001) };
        run_checked(&source, &Emulator::new(), inputs);
    }
}
