//! Shuffles, against HIP's definitions as this file states them.

use crate::{emulators, machine_code, program, run_checked, wave_size, words};
use ordinate::ir::{Scalar, Shuffle, ShuffleKind};
use ordinate::runtime::Device;
use ordinate::{Compiler, Emulator, Inputs, Target, generate};

/// The thread that `thread` reads.
fn hip(kind: ShuffleKind, width: u32, operand: u32, thread: u32, wave_size: u32) -> usize {
    let (lane, w, operand) = (i64::from(thread % wave_size), i64::from(width), i64::from(operand));
    let (base, r) = (lane - lane % w, lane % w);
    let (source, keeps) = match kind {
        ShuffleKind::Idx => (base + operand % w, false),
        ShuffleKind::Up => (lane - operand, r < operand),
        ShuffleKind::Down => (lane + operand, r + operand >= w),
        ShuffleKind::Xor => (lane ^ operand, lane ^ operand >= base + w),
    };
    (i64::from(thread) + if keeps { 0 } else { source - lane }) as usize
}

fn widths(device: &dyn Device) -> impl Iterator<Item = u32> + use<> {
    (0..=wave_size(device).ilog2()).map(|bits| 1 << bits)
}

/// HIP's own test: 32 lanes hold `i + f`, and add what they get at operands 16, 8, 4, 2 and 1.
pub fn check_hip_sums(device: &dyn Device) {
    let floats = [Scalar::F16, Scalar::F32, Scalar::F64].map(|scalar| (scalar, "2.5", "576"));
    let integers = [
        (Scalar::I32, "101", "3728"),
        (Scalar::U32, "2147483648", "496"),
        (Scalar::I64, "303", "10192"),
        (Scalar::U64, "9223372036854775808", "496"),
    ];
    for (scalar, f, sum) in integers.into_iter().chain(floats) {
        for (kind, lane) in [("up", 31), ("down", 0), ("xor", 0)] {
            let step = |d: u32| {
                format!(
                    "%d{d} = const u32 {d}\n%s{d} = shuffle {kind} %v{}, %d{d} width 32\n%v{d} = add %v{0}, %s{d}\n",
                    2 * d
                )
            };
            let program = program(&format!(
                "output y: {scalar}[32]\nworkitem t: 32\npass t -> y\nkernel sum grid (1) block (32) {{
                 %i = coordinate u32 t[t]\n%a = convert {scalar} %i\n%f = const {scalar} {f}\n%v32 = add %a, %f
                 {}store %v1 -> y[t]\n}}",
                [16, 8, 4, 2, 1].map(step).concat()
            ));
            let y = &run_checked(&program, device, Inputs::default())["y"];
            assert_eq!(Some(scalar.read(y, lane)), scalar.parse_value(sum), "{kind} {scalar}");
        }
    }
}

#[test]
fn hips_own_test_gives_its_sums() {
    emulators().for_each(|emulator| check_hip_sums(&emulator));
}

/// One kernel for each kind and width, with every constant operand up to 66, some far ones, and two that vary.
pub fn check_every_operand(device: &dyn Device) {
    const THREADS: u32 = 128;
    let constants: Vec<u32> = (0..=66).chain([96, 1 << 31, u32::MAX - 1, u32::MAX]).collect();
    let varied: Vec<u32> = (0..THREADS).map(|t| (t * t * 7 + t / 3) % [5, 37, 70, u32::MAX][t as usize % 4]).collect();
    let operands: Vec<Vec<u32>> = (constants.iter().map(|&operand| vec![operand; THREADS as usize]))
        .chain([varied.clone(), (4..THREADS + 4).collect()])
        .collect();
    let definitions: Vec<String> = (constants.iter().map(|operand| format!("const u32 {operand}")))
        .chain(["load operands[t]".to_owned(), "coordinate u32 ahead[t]".to_owned()])
        .collect();
    for (kind, width) in ShuffleKind::ALL.into_iter().flat_map(|kind| widths(device).map(move |width| (kind, width))) {
        let shuffle = |(n, operand): (usize, &String)| {
            format!("%o{n} = {operand}\n%s{n} = shuffle {kind} %x, %o{n} width {width}\n")
        };
        let results: Vec<String> = (0..operands.len()).map(|n| format!("%s{n}")).collect();
        let program = program(&format!(
            "input x: u32[{THREADS}]\ninput operands: u32[{THREADS}]\noutput y: u32[{n}, {THREADS}]
             workitem t: {THREADS}\nregister n: {n}\ndim ahead: {THREADS} + 4\nslice t -> ahead offset 4
             pass t -> x\npass t -> operands\nflatten (n, t) -> y
             kernel all grid (1) block ({THREADS}) {{\n%x = load x[t]\n{}%y = pack {}\nstore %y -> y[t, n]\n}}",
            definitions.iter().enumerate().map(shuffle).collect::<String>(),
            results.join(", "),
            n = operands.len(),
        ));
        let inputs =
            Inputs::default().buffer("operands", varied.iter().flat_map(|operand| operand.to_le_bytes()).collect());
        let contents = run_checked(&program, device, inputs);
        let x = words(&contents["x"]);
        for (y, operands) in words(&contents["y"]).chunks(THREADS as usize).zip(&operands) {
            let expected = (0..).zip(operands).map(|(t, &operand)| x[hip(kind, width, operand, t, wave_size(device))]);
            assert_eq!(y, expected.collect::<Vec<_>>(), "{kind} {} width {width}", operands[0]);
        }
    }
}

#[test]
fn every_kind_width_and_operand_reads_the_lane_that_hip_does() {
    emulators().for_each(|emulator| check_every_operand(&emulator));
}

pub fn check_every_type(device: &dyn Device) {
    for (scalar, kind) in Scalar::storable().zip(ShuffleKind::ALL.into_iter().cycle()) {
        let program = generate::shuffle(Shuffle { kind, width: 16 }, 5, 400, scalar).unwrap();
        let contents = run_checked(&program, device, Inputs::default());
        for thread in 0..400 {
            let source = hip(kind, 16, 5, thread, wave_size(device));
            assert_eq!(scalar.read(&contents["y"], thread as usize), scalar.read(&contents["x"], source), "{scalar}");
        }
    }
}

#[test]
fn every_type_is_shuffled_whole() {
    emulators().for_each(|emulator| check_every_type(&emulator));
}

#[test]
fn a_shuffled_value_can_be_subtracted() {
    for (target, scalar) in
        crate::amd_targets().flat_map(|target| ["u16", "u32", "u64", "f32"].map(|scalar| (target, scalar)))
    {
        let program = program(&format!(
            "input x: {scalar}[64]\noutput y: {scalar}[64, 4]\nworkitem t: 64\nregister r: 4\npass t -> x\nflatten (t, r) -> y
             kernel difference grid (1) block (64) {{\n%x = load x[t]\n{}%y = pack %y1, %y5, %y7, %y8\nstore %y -> y[t, r]\n}}",
            [("xor", 1, 16), ("xor", 5, 16), ("up", 7, 8), ("xor", 8, 16)]
                .map(|(kind, n, width)| format!("%n{n} = const u32 {n}\n%s{n} = shuffle {kind} %x, %n{n} width {width}\n%y{n} = sub %x, %s{n}\n"))
                .concat()
        ));
        run_checked(&program, &Emulator::with_target(target), Inputs::default());
    }
}

#[test]
fn a_shuffle_stays_outside_the_branch_that_uses_it() {
    let forms = [
        ("xor", 1, 32),
        ("down", 4, 8),
        ("down", 3, 8),
        ("down", 9, 16),
        ("xor", 16, 32),
        ("xor", 21, 32),
        ("idx", 9, 32),
        ("down", 7, 32),
    ];
    for (emulator, (kind, operand, width)) in
        forms.into_iter().flat_map(|form| emulators().map(move |emulator| (emulator, form)))
    {
        let program = program(&format!(
            "input x: f32[64]\noutput y: f32[1]\nworkitem t: 64\npass t -> x\npad t -> y
             kernel first grid (1) block (64) {{\n%x = load x[t]\n%n = const u32 {operand}
             %y = shuffle {kind} %x, %n width {width}\nstore %y -> y[t]\n}}"
        ));
        let contents = run_checked(&program, &emulator, Inputs::default());
        assert_eq!(words(&contents["y"]), [words(&contents["x"])[operand]], "{kind} {operand}");
    }
}

/// Three narrow elements, in a workgroup of 10 by 5 that ends in the middle of a group.
pub fn check_ragged_workgroup(device: &dyn Device) {
    let program = program(
        "input x: u8[50, 3]\noutput y: u8[50, 3]\nworkitem tx: 10\nworkitem.y ty: 5\nregister r: 3
         flatten (ty, tx, r) -> x\nflatten (ty, tx, r) -> y
         kernel down grid (1) block (10, 5) {
           %x = load x[tx, ty, r]\n%d = const i32 1\n%y = shuffle down %x, %d width 16\nstore %y -> y[tx, ty, r]\n}",
    );
    let contents = run_checked(&program, device, Inputs::default());
    let source = |thread: usize| if thread % 16 == 15 || thread == 49 { thread } else { thread + 1 };
    assert_eq!(contents["y"], (0..150).map(|at| contents["x"][source(at / 3) * 3 + at % 3]).collect::<Vec<_>>());
}

#[test]
fn a_lane_past_the_workgroup_is_never_read() {
    emulators().for_each(|emulator| check_ragged_workgroup(&emulator));
}

#[test]
fn each_pattern_gets_the_cheapest_instruction() {
    use ShuffleKind::{Down, Idx, Up, Xor};
    for (target, kind, operand, width, instruction) in [
        ("gfx942", Xor, 1, 64, "quad_perm:[1,0,3,2]"),
        ("gfx942", Up, 3, 16, "row_shr:3"),
        ("gfx942", Down, 4, 8, "row_shl:4"),
        ("gfx942", Up, 1, 64, "wave_shr:1"),
        ("gfx942", Xor, 8, 16, "row_ror:8"),
        ("gfx90a", Idx, 5, 16, "row_newbcast:5"),
        ("gfx942", Idx, 37, 64, "v_readlane_b32"),
        ("gfx942", Xor, 16, 32, "ds_swizzle_b32"),
        ("gfx942", Idx, 9, 32, "ds_swizzle_b32"),
        ("gfx942", Xor, 32, 64, "ds_bpermute_b32"),
        ("gfx942", Down, 3, 64, "ds_bpermute_b32"),
        ("gfx950", Xor, 16, 64, "v_permlane16_swap"),
        ("gfx950", Xor, 32, 64, "v_permlane32_swap"),
        ("gfx1100", Xor, 5, 32, "row_xmask:5"),
        ("gfx1100", Up, 3, 8, "v_permlane16_b32"),
        ("gfx1201", Xor, 21, 32, "v_permlanex16_b32"),
        ("gfx1201", Up, 1, 32, "ds_bpermute_b32"),
        ("sm_90", Xor, 3, 32, "shfl.sync.bfly"),
        ("sm_80", Up, 3, 8, "shfl.sync.up"),
    ] {
        let program = generate::shuffle(Shuffle { kind, width }, operand, 256, Scalar::F32).unwrap();
        let code = machine_code(&program, target.parse().unwrap());
        assert_eq!(code.matches(instruction).count(), 1, "{target} {kind} {operand} {width}\n{code}");
    }
}

#[test]
fn a_width_beyond_the_wave_is_refused() {
    let program = generate::shuffle(Shuffle { kind: ShuffleKind::Up, width: 64 }, 1, 64, Scalar::F32).unwrap();
    for target in Target::all() {
        let refusal = Compiler::new(target).compile(&program).err().map(|error| error.to_string());
        let expected = "a shuffle of width 64 does not fit the target's waves of 32";
        assert_eq!(refusal.as_deref(), (target.machine().wave_size == 32).then_some(expected));
    }
}
