//! Fusion and buffer assignment, as launches, traffic and work memory.

use crate::fft::{bound, numbers, relative_error, transform};
use crate::{emulators, program, run_checked};
use ordinate::generate::{Fft, Precision, convolution};
use ordinate::ir::{DftDirection, Program, Scalar, Strategy};
use ordinate::transforms::{Fuse, FusionRule, Pipeline, Verdict, prove};
use ordinate::{Compilation, Compiler, Emulator, Inputs, Target};

fn compiled(program: &Program, fuse: Fuse) -> Compilation {
    Compiler::new(Target::default()).fusion(fuse).compile(program).unwrap_or_else(|error| panic!("{error}\n{program}"))
}

/// The launches, the global traffic and the result `y`.
fn measured(program: &Program, compilation: &Compilation) -> (usize, u64, Vec<u8>) {
    let emulator = Emulator::new();
    let mut outcome = ordinate::run(program, &compilation.executable, &emulator, Inputs::default()).unwrap();
    assert_eq!(outcome.mismatch, None, "{program}");
    (
        compilation.executable.manifest.launches.len(),
        emulator.counters().global_bytes,
        outcome.contents.remove("y").unwrap(),
    )
}

/// Compares the program with the temporaries `kept` left in memory, and with `also_kept` as well.
fn check_fusion(text: &str, kept: &[&str], also_kept: &[&str], launches: [usize; 2], rule: FusionRule) {
    let program = program(text);
    let keeping = |names: &[&str]| compiled(&program, names.iter().fold(Fuse::default(), |fuse, name| fuse.keep(name)));
    let (unfused, fused) = (keeping(&[kept, also_kept].concat()), keeping(kept));
    let made_across = |compilation: &Compilation| {
        compilation.explanation.fusions.iter().find(|fusion| fusion.buffer == also_kept[0]).unwrap().outcome.clone()
    };
    assert_eq!([made_across(&unfused), made_across(&fused)], [Err("it is switched off".to_owned()), Ok(rule)]);
    let [before, after] = [unfused, fused].map(|compilation| measured(&program, &compilation));
    assert_eq!([before.0, after.0], launches);
    assert!(after.1 < before.1, "{} bytes, and {} before", after.1, before.1);
    let scalar = program.buffer(program.buffer_of(program.find("y").unwrap()).unwrap()).scalar;
    assert!(relative_error(&numbers(scalar, &after.2), &numbers(scalar, &before.2)) <= bound(Precision::Single, 64));
}

const PLANE: &str = "dim i: 48\ndim j: 64\ndim k: 33\n";
const BOX: &str = "dim z: 16\ndim i: 24\ndim j: 64\ninput x: c64[16, 24, 64]\ntemp t: c64[16, 24, 64]\nflatten (z, i, j) -> x\nflatten (z, i, j) -> t\n";

#[test]
fn trans_with_stockham() {
    let text = "input x: c64[64, 48]\ntemp t: c64[48, 64]\noutput y: c64[48, 64]\nflatten (j, i) -> x\nflatten (i, j) -> t\nflatten (i, j) -> y
                copy x[i, j] -> t[i, j]\ndft forward t[i, j] -> y[i, j] over j";
    check_fusion(&format!("{PLANE}{text}"), &[], &["t"], [2, 1], FusionRule::Relabel);
}

#[test]
fn stockham_with_trans() {
    let text = "input x: c64[48, 64]\ntemp t: c64[48, 64]\noutput y: c64[64, 48]\nflatten (i, j) -> x\nflatten (i, j) -> t\nflatten (j, i) -> y
                dft forward x[i, j] -> t[i, j] over j\ncopy t[i, j] -> y[i, j]";
    check_fusion(&format!("{PLANE}{text}"), &[], &["t"], [2, 1], FusionRule::Relabel);
}

fn check_rotation(shape: &str, order: &str) {
    let text = format!(
        "{BOX}output y: c64[{shape}]\nflatten ({order}) -> y\ndft inverse x[z, i, j] -> t[z, i, j] over j\ncopy t[z, i, j] -> y[z, i, j]"
    );
    check_fusion(&text, &[], &["t"], [2, 1], FusionRule::Relabel);
}

#[test]
fn stockham_with_trans_z_xy() {
    check_rotation("64, 16, 24", "j, z, i");
}

#[test]
fn stockham_with_trans_xy_z() {
    check_rotation("24, 64, 16", "i, j, z");
}

const TO_SPECTRUM: &str = "input x: f32[48, 64]\ntemp t: c64[48, 33]\noutput y: c64[33, 48]\nflatten (i, j) -> x\nflatten (i, k) -> t\nflatten (k, i) -> y
                           dft forward x[i, j] -> t[i, k] over j to k\ncopy t[i, k] -> y[i, k]";

#[test]
fn r2c_transpose() {
    check_fusion(&format!("{PLANE}{TO_SPECTRUM}"), &["folded"], &["t"], [3, 2], FusionRule::Relabel);
}

#[test]
fn transpose_c2r() {
    let text = "input x: c64[33, 48]\ntemp t: c64[48, 33]\noutput y: f32[48, 64]\nflatten (k, i) -> x\nflatten (i, k) -> t\nflatten (i, j) -> y
                copy x[i, k] -> t[i, k]\ndft inverse t[i, k] -> y[i, j] over k to j";
    check_fusion(&format!("{PLANE}{text}"), &["folded"], &["t"], [3, 2], FusionRule::Relabel);
}

#[test]
fn stockham_r2c_transpose() {
    check_fusion(&format!("{PLANE}{TO_SPECTRUM}"), &[], &["folded", "t"], [3, 1], FusionRule::OnChip);
}

#[test]
fn an_authors_padding_and_callbacks_fuse_into_one_kernel() {
    let program: Program = include_str!("../../graphs/spectrum.ord").parse().unwrap();
    assert_eq!([Fuse::off(), Fuse::default()].map(|fuse| measured(&program, &compiled(&program, fuse)).0), [4, 1]);
    let contents = run_checked(&program, &Emulator::new(), Inputs::default());
    let (x, window) = (numbers(Scalar::C64, &contents["x"]), numbers(Scalar::C64, &contents["window"]));
    let sample = |at: usize| if at % 128 < 100 { x[at / 128 * 100 + at % 128] * window[at % 128] } else { 0.0.into() };
    let mut expected: Vec<_> = (0..8 * 128).map(sample).collect();
    transform(&mut expected, &[8, 128], 1, DftDirection::Forward);
    expected.iter_mut().for_each(|bin| *bin = bin.norm_sqr().into());
    assert!(relative_error(&numbers(Scalar::F32, &contents["y"]), &expected) <= bound(Precision::Single, 128));
}

#[test]
fn every_family_is_right_without_any_fusion() {
    for (lengths, is_real, is_in_place) in
        [(vec![6, 20], true, true), (vec![97], false, true), (vec![107], true, false), (vec![40_000], true, false)]
    {
        for direction in [DftDirection::Forward, DftDirection::Inverse] {
            let mut fft = Fft::new(lengths.clone());
            (fft.is_real, fft.is_in_place, fft.direction, fft.batch) = (is_real, is_in_place, direction, 2);
            let program = fft.program().unwrap();
            let [unfused, fused] =
                [Fuse::off(), Fuse::default()].map(|fuse| measured(&program, &compiled(&program, fuse)));
            assert!(fused.0 < unfused.0 && fused.1 < unfused.1, "{fft:?}");
        }
    }
}

#[test]
fn each_pass_leaves_a_program_that_prints_parses_and_means_the_same() {
    for (lengths, is_real) in [(vec![4, 12], true), (vec![37], false), (vec![83], true)] {
        let mut fft = Fft::new(lengths);
        (fft.is_real, fft.batch, fft.strategy) = (is_real, 3, Strategy::MaxFusion);
        let (mut program, mut stages) = (fft.program().unwrap(), Vec::new());
        let executable = ordinate::compile(&program, Target::default()).unwrap();
        let expected = numbers(
            Scalar::C64,
            &ordinate::run(&program, &executable, &Emulator::new(), Inputs::default()).unwrap().contents["y"],
        );
        let passes: Pipeline = "plan-dfts,fuse,assign-buffers,tile-map,lower-exchanges".parse().unwrap();
        passes
            .run_observed(&mut program, &Target::default().machine(), |_, stage| stages.push(stage.to_string()))
            .unwrap();
        for text in stages {
            let stage: Program = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(stage.to_string(), text);
            assert!(
                prove(&stage).unwrap().iter().all(|finding| !matches!(finding.verdict, Verdict::Refuted(_))),
                "{text}"
            );
            let found = numbers(Scalar::C64, &run_checked(&stage, &Emulator::new(), Inputs::default())["y"]);
            assert!(relative_error(&found, &expected) <= bound(Precision::Single, 64));
        }
    }
}

#[test]
fn a_fusion_that_would_race_in_place_is_declined_with_its_reason() {
    let program = program(
        "inout y: c64[96, 96]\ntemp t: c64[96, 96]\nuser turned: 96 * 96\ndim i: 96\ndim j: 96\nflatten (i, j) -> y\nflatten (i, j) -> t
         flatten (j, i) -> turned\ndft forward y[i, j] -> t[i, j] over j\ncopy t[i, j] -> y[i, j] via turned",
    );
    let compilation = compiled(&program, Fuse::default());
    let reason = compilation.explanation.fusions[0].outcome.clone().unwrap_err();
    assert!(reason.contains("could overwrite what another still reads of `y`"), "{reason}");
    assert_eq!(measured(&program, &compilation).0, 2);
}

#[test]
fn the_strategies_trade_memory_for_launches() {
    let [least, balanced, fastest] = [Strategy::MinBuffer, Strategy::Balance, Strategy::MaxFusion].map(|strategy| {
        let mut fft = Fft::new([2, 32_768]);
        (fft.is_real, fft.direction, fft.batch, fft.strategy) = (true, DftDirection::Inverse, 8, strategy);
        crate::fft::check(&Emulator::new(), &fft);
        let compilation = compiled(&fft.program().unwrap(), Fuse::default());
        (compilation.explanation.work_bytes, compilation.executable.manifest.launches.len())
    });
    assert!(least.0 < balanced.0 && balanced.0 < fastest.0, "{least:?} {balanced:?} {fastest:?}");
    assert!(least.1 > balanced.1 && balanced.1 > fastest.1, "{least:?} {balanced:?} {fastest:?}");
    // The spectra between the passes have one bin more in each row of the split.
    assert!(balanced.0 <= 8 * 2 * 16_385 * 8 * 33 / 32, "{balanced:?}");
}

#[test]
fn convolutions_take_one_launch_or_three() {
    let rows = [256, 384, 512, 1000, 1024, 2048, 4096].map(|length| (vec![length], 1));
    for ((lengths, launches), emulator) in
        rows.into_iter().chain([(vec![256, 256], 3), (vec![65_536], 3)]).zip(emulators().chain(emulators()))
    {
        for is_real in [false, true] {
            let program = convolution(&lengths, 2, Precision::Single, is_real).unwrap();
            for target in Target::all()
                .filter(|target| ["gfx942", "sm_90"].contains(&target.name()) && !(is_real && lengths[0] > 4096))
            {
                assert_eq!(
                    ordinate::compile(&program, target).unwrap().manifest.launches.len(),
                    launches,
                    "{lengths:?} {is_real} {target}"
                );
            }
            let contents = run_checked(&program, &emulator, Inputs::default());
            if !is_real {
                let [mut data, h, y] = ["x", "h", "y"].map(|name| numbers(Scalar::C64, &contents[name]));
                let shape: Vec<usize> = [2].into_iter().chain(lengths.iter().map(|&length| length as usize)).collect();
                (1..shape.len()).for_each(|axis| transform(&mut data, &shape, axis, DftDirection::Forward));
                data.iter_mut().zip(h.iter().cycle()).for_each(|(bin, gain)| *bin *= gain / h.len() as f64);
                (1..shape.len()).for_each(|axis| transform(&mut data, &shape, axis, DftDirection::Inverse));
                assert!(relative_error(&y, &data) <= bound(Precision::Single, h.len()), "{lengths:?}");
            }
        }
    }
}

#[test]
fn a_temporary_that_nothing_reads_stays_out_of_the_output() {
    let program = program(
        "input x: f32[40, 40]\ntemp t: f32[40, 40]\noutput y: f32[40, 40]\ndim i: 40\ndim j: 40\nflatten (i, j) -> x\nflatten (j, i) -> t
         flatten (i, j) -> y\nmap both {\n%x = load x[i, j]\nstore %x -> t[i, j]\nstore %x -> y[i, j]\n}",
    );
    let contents = run_checked(&program, &Emulator::new(), Inputs::default());
    assert!(contents["y"] == contents["x"]);
}

#[test]
fn a_crop_to_one_point_keeps_its_guard_through_two_fusions() {
    let program = program(
        "input x: c64[12]\ntemp t: c64[12]\ntemp u: c64[1]\noutput y: c64[1]\ndim n: 12\ndim k: 1\ndim m: 1\npass n -> x\npass n -> t
         slice k -> t offset 6\npass k -> u\npass m -> u\npass m -> y\ndft forward x[n] -> t[n] over n
         map negate {\n%a = load t[k]\n%b = neg %a\nstore %b -> u[k]\n}\ncopy u[m] -> y[m]",
    );
    let contents = run_checked(&program, &Emulator::new(), Inputs::default());
    let expected = numbers(Scalar::C64, &contents["x"]).chunks(2).map(|pair| pair[1] - pair[0]).sum();
    assert!(relative_error(&numbers(Scalar::C64, &contents["y"]), &[expected]) < 1e-5);
}

#[test]
fn a_temporary_that_nothing_writes_is_refused() {
    let text = "ordinate 1\ntemp t: u8[4]\noutput y: u8[4]\ndim i: 4\npass i -> t\npass i -> y\ncopy t[i] -> y[i]";
    assert!(text.parse::<Program>().unwrap_err().to_string().ends_with("`t` is read before anything writes it"));
}

#[test]
fn a_long_chain_of_maps_becomes_one_kernel() {
    let step = |to: usize| {
        let role = if to == 500 { "output" } else { "temp" };
        format!(
            "{role} t{to}: u32[8]\nflatten i -> t{to}\nmap m {{\n%a = load t{}[i]\n%c = const u32 {to}\n%b = add %a, %c\nstore %b -> t{to}[i]\n}}\n",
            to - 1
        )
    };
    let chain = crate::program(&format!(
        "input t0: u32[8]\ndim i: 8\nflatten i -> t0\n{}",
        String::from_iter((1..=500).map(step))
    ));
    assert_eq!(ordinate::compile(&chain, Default::default()).unwrap().manifest.launches.len(), 1);
    let contents = crate::run_checked(&chain, &Emulator::new(), Inputs::default().buffer("t0", vec![0; 32]));
    assert_eq!(crate::words(&contents["t500"]), [500 * 501 / 2; 8]);
}
