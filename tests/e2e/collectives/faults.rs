//! What goes wrong between PEs is noticed, and named.

use super::programs::ROUNDS;
use crate::cli::Shell;
use crate::program;
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{CollectiveKind, Pes, Program, Scalar};
use ordinate::transforms::Pipeline;
use ordinate::{Compiler, Emulator, Inputs, Target};

/// How many of some schedules go wrong without the signal and the wait of one synchronisation.
fn failures_without(original: &Program, synchronisation: Option<usize>) -> usize {
    let mut lowered = original.clone();
    Pipeline::standard().run(&mut lowered, &Target::default().machine()).unwrap();
    let (text, mut seen) = (lowered.to_string(), 0);
    let is_kept = |line: &&str| {
        let is_part = line.ends_with(" signal") || line.ends_with(" wait");
        seen += usize::from(is_part);
        !is_part || Some((seen - 1) / 2) != synchronisation
    };
    let changed: Program = text.lines().filter(is_kept).collect::<Vec<_>>().join("\n").parse().unwrap();
    let executable = Compiler::new(Target::default()).compile(&changed).unwrap().executable;
    let fails = |&seed: &u64| match ordinate::run(
        original,
        &executable,
        &Emulator::new().with_schedule(seed),
        Inputs::default(),
    ) {
        Ok(outcome) => outcome.mismatch.is_some(),
        Err(error) => error.is_finding(),
    };
    (0..12).filter(fails).count()
}

#[test]
fn removing_any_synchronisation_is_noticed() {
    let between_steps = |call: &str, count: u32| {
        program(&format!(
            "pes 4 spread\ninput x: i32[{count}]\nscratch t: i32[{count}]\nscratch u: i32[{count}]\noutput y: i32[{count}]\ndim i: {count}
             flatten i -> x\nflatten i -> t\nflatten i -> u\nflatten i -> y\ncopy x[i] -> t[i]\n{call}\ncopy u[i] -> y[i]"
        ))
    };
    let direct_in_a_loop = program(
        "pes 4 spread\ninput x: i32[6, 256]\noutput y: i32[6, 256]\nloop call: 6\ndim i: 256\nflatten (call, i) -> x\nflatten (call, i) -> y
         kernel k grid (1) block (64) {\nfor call {\ncollective reduce add x[call, i] -> y[call, i]\n}\n}",
    );
    for original in [program(ROUNDS), between_steps("collective reduce add t[i] -> u[i]", 5000), direct_in_a_loop] {
        assert_eq!(failures_without(&original, None), 0);
        assert!((0..2).all(|which| failures_without(&original, Some(which)) > 0), "{original}");
    }
}

#[test]
fn a_deadlock_names_the_pe_that_never_arrives() {
    let shell = Shell::new();
    for (pes, target) in
        [("pes 5", "gfx942"), ("pes 5 spread", "gfx942"), ("pes 5 spread", "gfx1100"), ("pes 5", "gfx1201")]
    {
        let text = format!(
            "ordinate 1\n{pes}\ninput x: f32[9]\noutput y: f32[9]\npe me: 5\ndim i: 9\nflatten i -> x\nflatten i -> y
             kernel k grid (1) block (64) {{\n%me = coordinate u32 me[me]\n%three = const u32 3\n%comes = ne %me, %three
             if %comes {{\ncollective broadcast 0 x[i] -> y[i] team (1, 1, 4)\n}}\n}}"
        );
        let finished = shell.run(&format!("run - --device emulator --target {target}"), &text);
        assert!(
            finished.status == 1 && finished.stderr.contains("deadlock: PE 3 never arrived"),
            "{}",
            finished.stderr
        );
        let mut contents = [("x", 180), ("y", 180)].map(|(name, bytes)| (name.to_owned(), vec![0; bytes])).into();
        let fault = text.parse::<Program>().unwrap().evaluate(&Default::default(), &mut contents).unwrap_err();
        assert!(fault.to_string().contains("PE 3 never arrives"), "{fault}");
    }
}

#[test]
fn two_pes_that_write_one_element_are_a_fault() {
    let text = "ordinate 1\npes 2 spread\noutput y: u32[1]\npe me: 2\ndim first: 2\ncustom me -> first {\nforward 0\n}\ncustom me -> y {\nforward 0\n}
                kernel k grid (1) block (1) {\n%me = coordinate u32 me[me]\nstore %me -> y[me] at first\n}";
    let finished = Shell::new().run("run - --device emulator", text);
    assert!(finished.status == 1 && finished.stderr.contains("faulted"), "{}", finished.stderr);
}

#[test]
fn an_access_to_another_process_is_refused_before_anything_runs() {
    let text =
        "ordinate 1\npes 2\noutput y: u32[2]\npe me: 2\ndim first: 2\ncustom me -> first {\nforward 0\n}\npass me -> y
                kernel k grid (1) block (1) {\n%me = coordinate u32 me[me]\nstore %me -> y[me] at first\n}";
    let (alone, finished) =
        (Shell::new().run("run - --device emulator", text), Shell::new().run("compile - --mpi -o out", text));
    assert_eq!((alone.status, finished.status), (0, 2), "{}", alone.stderr);
    assert!(finished.stderr.contains("<stdin>:12:1: `at` names the memory of another PE"), "{}", finished.stderr);
}

#[test]
fn waiting_workgroups_must_all_be_resident() {
    // One of gfx1201's 32 units holds two workgroups of 1,024.
    let run = |pes: &str, groups: u32| {
        let text = format!(
            "ordinate 1\n{pes}\ninput x: u8[{groups}]\noutput y: u8[{groups}]\nworkgroup g: {groups}\nflatten g -> x\nflatten g -> y
             kernel k grid ({groups}) block (1024) {{\ncollective broadcast 1 x[g] -> y[g]\n}}"
        );
        Shell::new().run("run - --device emulator --target gfx1201", &text)
    };
    assert_eq!([run("pes 2", 32).status, run("pes 2 spread", 33).status], [0, 0]);
    for (finished, needed) in [(run("pes 2", 33), 66), (run("pes 2 spread", 65), 65)] {
        let cause = format!("the {needed} workgroups of `ord_k` wait for each other, and only 64 can be resident");
        assert!(finished.status == 2 && finished.stderr.contains(&cause), "{}", finished.stderr);
    }
}

#[test]
fn bad_collectives_are_refused_with_the_cause() {
    let shell = Shell::new();
    let refused = |arguments: &str, stdin: &str, cause: &str| {
        let finished = shell.run(arguments, stdin);
        assert!(finished.status == 2 && finished.stderr.contains(cause), "{arguments} {stdin}: {}", finished.stderr);
    };
    for (flags, cause) in [
        ("--op reduce --pes 0 --type f32", "1 to 16384 PEs"),
        ("--op reduce --pes 4000000000 --type f32", "1 to 16384 PEs"),
        ("--op reduce --pes 4 --type f32 --team 1,2,3", "does not lie within the 4 PEs"),
        ("--op reduce --pes 4 --type f32 --team 0,0,2", "does not lie within"),
        ("--op reduce --pes 4 --type f32 --reduce xor", "`xor` is not defined on f32"),
        ("--op broadcast --pes 4 --type f32 --team 0,2,2 --root 2", "ranks end at 1"),
        ("--op alltoall --pes 4 --type f32 --in-place", "cannot work in place"),
        ("--op alltoall --pes 4 --type f32 --root 1", "--root is for"),
    ] {
        [0, 7].iter().for_each(|count| refused(&format!("gen collective --count {count} {flags}"), "", cause));
    }
    refused("gen slab-fft --length 8x0x4 --pes 4", "", "at least 1");
    refused("gen pencil-fft --length 8x6x4 --pes 4 --columns 3", "", "4 PEs cannot have 3 columns");
    refused("header -o out --target sm_90", "", "for AMD targets");
    let good = CollectiveProblem::new(CollectiveKind::Alltoall, Pes::together(4), 8, Scalar::F32)
        .program()
        .unwrap()
        .to_string();
    refused("run -", &good.replace("pes 4", ""), "declare them with `pes`");
    refused("run -", &good.replace("over block", "over i"), "of the team's size");
    refused("run -", &good.replace("team (0, 1, 4)", "teams (2, 4)"), "must lie within the 4 PEs");
    refused(
        "run -",
        &good.replace("pes 4", "pes 6").replace("team (0, 1, 4)", "teams (1, 4)"),
        "cannot be divided into teams",
    );
    refused("run - --check-addresses", &good, "several PEs");
    let rounds = format!("ordinate 1\n{ROUNDS}");
    refused("run -", &rounds.replace("over block", "over block wave 4"), "have no wave 4");
    refused("run -", &rounds.replace("grid (2)", "grid (2, 1, 2)"), "the third counts the PEs");
    refused("run -", &rounds.replace("pe me: 4", "pe me: 3"), "the number that `pes` declares");
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_says_how_to_get_it() {
    let finished = crate::cli::Shell::new().run("run - --mpi", include_str!("../../../graphs/slabs.ord"));
    assert!(finished.status == 2 && finished.stderr.contains("--features mpi"), "{}", finished.stderr);
}
