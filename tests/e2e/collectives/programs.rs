//! Programs with several collectives, and the transform over slabs.

use super::{SUM, data, define, held};
use crate::cli::Shell;
use crate::{amd_targets, machine_code, program, run_checked, words};
use ordinate::generate::{self, CollectiveProblem, Fft, Precision};
use ordinate::ir::{DftDirection, Pes, Program, Scalar, Sizes};
use ordinate::runtime::{Device, Executable, Session};
use ordinate::transforms::{FusionRule, Pipeline, Verdict, prove};
use ordinate::{Compiler, Emulator, Inputs, Target};

/// Each workgroup writes a row, exchanges it, and uses what came, three times over with the same buffers.
pub const ROUNDS: &str = "pes 4 spread
inout x: u32[2, 4, 64]
scratch sent: u32[2, 4, 64]
scratch received: u32[2, 4, 64]
pe me: 4
workgroup group: 2
workitem lane: 256
loop round: 3
dim block: 4
dim i: 64
user a: 512
user b: 512
flatten (group, lane) -> x
flatten (group, lane) -> a
flatten (group, block, i) -> sent
flatten (group, block, i) -> b
flatten (group, lane) -> received
kernel rounds grid (2) block (256) {
  %first = load x[group, lane]
  %pe = coordinate u32 me[me]
  %last = for round carry %value = %first {
    %square = mul %value, %value
    %next = add %square, %pe
    store %next -> sent[group, lane] via a
    collective alltoall sent[group, block, i] -> received[group, block, i] via b over block
    %came = load received[group, lane]
    yield %came
  }
  store %last -> x[group, lane]
}";

pub fn after_rounds(mut x: Vec<u32>) -> Vec<u32> {
    for _ in 0..3 {
        let sent = |pe: usize, at: usize| x[pe * 512 + at].wrapping_pow(2).wrapping_add(pe as u32);
        x = (0..2048).map(|at| sent(at / 64 % 4, at / 256 % 2 * 256 + at / 512 * 64 + at % 64)).collect();
    }
    x
}

pub fn check_rounds(device: &dyn Device) {
    let x = data(Scalar::U32, 2048, 1);
    let contents = run_checked(&program(ROUNDS), device, Inputs::default().buffer("x", held(device, &x)));
    let expected = Vec::from_iter(after_rounds(words(&x)).into_iter().flat_map(u32::to_le_bytes));
    assert_eq!(contents["x"], held(device, &expected));
}

#[test]
fn calls_follow_each_other_in_a_loop() {
    (0..10)
        .zip(amd_targets().cycle())
        .for_each(|(seed, target)| check_rounds(&Emulator::with_target(target).with_schedule(seed)));
}

/// PEs 0 and 4 are in both teams, with a wave for each.
pub fn check_two_teams(device: &dyn Device) {
    let two = program(
        "pes 6 spread\ninput x: f32[700]\noutput y: f32[700]\noutput z: f32[700]\ndim i: 700\nflatten i -> x\nflatten i -> y\nflatten i -> z
         kernel two grid (1) block (128) {
           collective reduce add x[i] -> y[i] team (0, 2, 3) wave 0
           collective reduce add x[i] -> z[i] team (0, 1, 5) wave 1
         }",
    );
    let sources = Vec::from_iter((0..6).map(|pe| data(Scalar::F32, 700, pe)));
    let contents = run_checked(&two, device, Inputs::default().buffer("x", held(device, &sources.concat())));
    for (name, team) in [("y", "0,2,3"), ("z", "0,1,5")] {
        let (mut problem, mut expected) =
            (CollectiveProblem::new(SUM, Pes::spread(6), 700, Scalar::F32), vec![vec![0xa5; 2800]; 6]);
        problem.team = team.parse().unwrap();
        define(&problem, &sources, &mut expected);
        assert!(contents[name] == held(device, &expected.concat()));
    }
}

#[test]
fn two_teams_work_at_once() {
    (0..5)
        .zip(amd_targets())
        .for_each(|(seed, target)| check_two_teams(&Emulator::with_target(target).with_schedule(seed)));
}

#[test]
fn one_kernel_serves_counts_on_both_sides_of_the_direct_limit() {
    for call in [
        "collective reduce max x[i] -> y[i]",
        "kernel k grid (1) block (3, 2) {\ncollective reduce max x[i] -> y[i]\n}",
    ] {
        let text = format!(
            "pes 8\nparam N: 1..=400\ninput x: i16[N]\noutput y: i16[N]\ndim i: N\nflatten i -> x\nflatten i -> y\n{call}"
        );
        for count in [1, 128, 129, 301] {
            let contents =
                run_checked(&program(&text), &Emulator::new().with_schedule(1), Inputs::default().size("N", count));
            let x: Vec<i16> = contents["x"].as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes)).collect();
            let greatest =
                (0..count as usize).flat_map(|i| x.iter().skip(i).step_by(count as usize).max().unwrap().to_le_bytes());
            assert_eq!(contents["y"], greatest.collect::<Vec<u8>>().repeat(8));
        }
    }
}

#[test]
fn the_lowered_program_prints_parses_is_not_refuted_and_means_the_same() {
    let mut reduce = CollectiveProblem::new(SUM, Pes::together(5), 9000, Scalar::F32);
    reduce.team = "1,2,2".parse().unwrap();
    for original in [program(ROUNDS), reduce.program().unwrap()] {
        assert_eq!(original.to_string().parse::<Program>().unwrap().to_string(), original.to_string());
        assert!(prove(&original).unwrap().iter().all(|finding| finding.verdict == Verdict::Proved));
        let mut lowered = original.clone();
        Pipeline::standard().run(&mut lowered, &Target::default().machine()).unwrap();
        let parsed: Program = lowered.to_string().parse().unwrap();
        assert_eq!(parsed.to_string(), lowered.to_string());
        let [first, second] =
            [&original, &parsed].map(|program| run_checked(program, &Emulator::new(), Inputs::default()));
        assert!(first == second);
    }
}

#[test]
fn the_synchronisation_has_system_scope() {
    let rounds = program(ROUNDS);
    for (target, wanted) in [
        ("gfx942", &["buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1", "global_atomic_add"][..]),
        ("gfx1201", &["global_wb scope:SCOPE_SYS", "global_inv scope:SCOPE_SYS"]),
        ("sm_90", &["fence.acq_rel.sys", "red.relaxed.sys", "ld.relaxed.sys"]),
    ] {
        let code = machine_code(&rounds, target.parse().unwrap());
        assert!(wanted.iter().all(|text| code.contains(text)), "{code}");
    }
}

#[test]
fn a_saved_program_runs_from_its_manifest() {
    let shell = Shell::new();
    assert_eq!(shell.run("compile - -o out", &format!("ordinate 1\n{ROUNDS}")).status, 0);
    let (executable, emulator, x) =
        (Executable::load(&shell.path("out")).unwrap(), Emulator::new(), data(Scalar::U32, 2048, 2));
    let session = Session::new(&emulator, &executable, &Sizes::new()).unwrap();
    session.write("x", &x).and_then(|()| session.launch()).unwrap();
    assert_eq!(words(&session.read("x").unwrap()), after_rounds(words(&x)));
}

pub fn check_slabs(lengths: [u64; 3], pes: Pes, precision: Precision, device: &dyn Device) {
    let slabs = generate::slab_fft(lengths, pes, precision, DftDirection::Forward).unwrap();
    let spread = run_checked(&slabs, device, Inputs::default());
    let mut whole = Fft::new(lengths);
    whole.precision = precision;
    let single = run_checked(&whole.program().unwrap(), device, Inputs::default().buffer("x", spread["x"].clone()));
    let [real, complex] = precision.scalars();
    let numbers = |bytes: &[u8]| {
        Vec::from_iter((0..bytes.len() / real.bytes()).map(|index| real.to_f64(real.read(bytes, index))))
    };
    let (found, expected) = (numbers(&spread["y"]), numbers(&single["y"]));
    let error = found.iter().zip(&expected).map(|(a, b)| a - b).fold(0.0, f64::hypot)
        / expected.iter().copied().fold(0.0, f64::hypot);
    assert!(error <= ordinate::dft_error_bound(complex, lengths.iter().product()), "{error} at {lengths:?}");
}

#[test]
fn the_transform_over_slabs_equals_that_on_one_device() {
    let cases = [
        ([32, 32, 48], Pes::spread(4), Precision::Single),
        ([12, 9, 7], Pes::together(3), Precision::Double),
        ([8, 16, 10], Pes::spread(8), Precision::Single),
        ([4, 6, 1], Pes::spread(2), Precision::Single),
        ([5, 6, 17], Pes::together(1), Precision::Single),
    ];
    for ((lengths, pes, precision), target) in cases.into_iter().zip(amd_targets()) {
        check_slabs(lengths, pes, precision, &Emulator::with_target(target).with_schedule(7));
    }
}

#[test]
fn packing_and_unpacking_are_folded_into_their_neighbours() {
    let slabs = crate::examples::example("slabs");
    let compilation = Compiler::new(Target::default()).compile(&slabs).unwrap();
    let relabels = compilation.explanation.fusions.iter().filter(|fusion| fusion.outcome == Ok(FusionRule::Relabel));
    assert_eq!((relabels.count(), compilation.executable.manifest.launches.len()), (4, 4));
    let apart =
        Compiler::new(Target::default()).fusion(ordinate::transforms::Fuse::off()).compile(&slabs).unwrap().executable;
    assert!(apart.manifest.launches.len() >= 8);
    assert_eq!(ordinate::run(&slabs, &apart, &Emulator::new(), Inputs::default()).unwrap().mismatch, None);
}

#[test]
fn a_temporary_is_reduced_in_place_wherever_it_is_put() {
    for call in ["reduce add", "broadcast 1"] {
        let text = format!(
            "pes 2\ninput x: i32[8]\ntemp t: i32[8]\noutput y: i32[8]\ndim i: 8\nflatten i -> x\nflatten i -> t\nflatten i -> y\ncopy x[i] -> t[i]
             collective {call} t[i] -> t[i]\nmap m {{\n%a = load t[i]\n%b = neg %a\nstore %b -> y[i]\n}}"
        );
        let contents = run_checked(&program(&text), &Emulator::new(), Inputs::default());
        let x = words(&contents["x"]);
        let expected = (0..16)
            .map(|at| x[8 + at % 8].wrapping_add(if call == "reduce add" { x[at % 8] } else { 0 }).wrapping_neg());
        assert_eq!(words(&contents["y"]), Vec::from_iter(expected));
    }
}

#[test]
fn copies_beside_each_kind_keep_their_meaning() {
    let head = "pes 3\ndim r: 3\ndim i: 4\ndim j: 5\ndim k: 6\ninput x: i32[3, 4, 5]\ntemp t: i32[3, 5, 4]\ntemp u: i32[3, 5, 4]\noutput y: i32[4, 3, 5]
                flatten (r, i, j) -> x\nflatten (r, j, i) -> t\nflatten (r, j, i) -> u\nflatten (i, r, j) -> y\ncopy x[r, i, j] -> t[r, i, j]\n";
    let first = "dim first: 20\nuser at: 60\nflatten (j, i) -> first\nslice first -> at offset 0\n";
    for (call, launches) in [
        ("collective alltoall t[r, i, j] -> u[r, i, j] over r".to_owned(), 1),
        (format!("{first}collective fcollect t[i, j] via at -> u[r, i, j] over r"), 1),
        ("collective broadcast 2 t[r, i, j] -> u[r, i, j]".to_owned(), 1),
        ("collective reduce xor t[r, i, j] -> u[r, i, j]".to_owned(), 1),
    ] {
        let program = program(&format!("{head}{call}\ncopy u[r, i, j] -> y[r, i, j]"));
        assert_eq!(ordinate::compile(&program, Target::default()).unwrap().manifest.launches.len(), launches, "{call}");
        run_checked(&program, &Emulator::new(), Inputs::default());
    }
}
