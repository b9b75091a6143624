//! Passes that share a launch, so that what is between them stays in L2.

use crate::clusters::fft;
use crate::program;
use ordinate::emulator::CacheModel;
use ordinate::ir::{DftDirection, Program};
use ordinate::transforms::{Fuse, Machine, Pipeline, XccRemap};
use ordinate::{Compiler, Emulator, Hook, Inputs, Target};
use proptest::prelude::*;
use proptest::sample::select;

/// A chip whose L2 keeps so little that small problems are merged.
fn small(processor: &str, change: impl FnOnce(&mut Machine)) -> Target {
    let mut machine = processor.parse::<Target>().unwrap().machine();
    (machine.cached_bytes, machine.lds_bytes) = (1 << 20, 32 << 10);
    change(&mut machine);
    Target::describe(processor, machine).unwrap()
}

/// Runs the program with all checks on, and returns its launches.
fn check(program: &Program, target: Target, emulator: &Emulator) -> usize {
    let executable = ordinate::compile(program, target).unwrap();
    assert_eq!(ordinate::run(program, &executable, emulator, Inputs::default()).unwrap().mismatch, None);
    executable.manifest.launches.len()
}

/// Problems that an H100 runs in one launch of two passes.
pub fn problems() -> Vec<ordinate::generate::Fft> {
    let problem = |lengths: &[u64], batch: u64, is_real: bool, direction: DftDirection| {
        let mut fft = ordinate::generate::Fft::new(lengths);
        (fft.batch, fft.is_real, fft.direction) = (batch, is_real, direction);
        fft
    };
    vec![
        problem(&[100000], 45, false, DftDirection::Inverse),
        problem(&[64, 64, 64], 17, false, DftDirection::Forward),
        problem(&[1024, 1024], 5, false, DftDirection::Forward),
        problem(&[65536], 131, true, DftDirection::Forward),
    ]
}

#[test]
fn large_batches_share_a_launch_on_hopper_and_nowhere_else() {
    for problem in problems() {
        for (target, launches) in [("sm_90a", 1), ("sm_90", 2), ("gfx942", 2)] {
            let manifest = ordinate::compile(&problem.program().unwrap(), target.parse().unwrap()).unwrap().manifest;
            assert_eq!(manifest.launches.len(), launches, "{problem:?} on {target}");
            assert!(manifest.launches.iter().all(|launch| !launch.waits));
        }
    }
    // All of this stays in L2 anyway.
    let small = ordinate::compile(&fft(&[64, 64, 64], 2, |_| {}), "sm_90a".parse().unwrap()).unwrap();
    assert_eq!(small.manifest.launches.len(), 2);
}

#[test]
fn merged_launches_are_right_and_free_of_races() {
    for (processor, program) in [
        ("gfx942", fft(&[128, 128], 27, |_| {})),
        ("gfx1100", fft(&[12000], 35, |fft| fft.direction = DftDirection::Inverse)),
        ("gfx1201", fft(&[96, 160], 29, |fft| fft.is_in_place = true)),
        ("gfx950", fft(&[16384], 50, |fft| fft.is_real = true)),
    ] {
        let emulator = Emulator::with_target(processor.parse().unwrap());
        assert_eq!(check(&program, small(processor, |_| {}), &emulator), 1, "{program}");
    }
}

#[test]
fn the_semaphores_are_zero_again_after_each_launch() {
    let executable = ordinate::compile(&fft(&[128, 128], 24, |_| {}), small("gfx942", |_| {})).unwrap();
    let (emulator, semaphores) = (Emulator::new(), executable.manifest.buffers.iter().find(|own| own.semaphores));
    let session = ordinate::runtime::Session::new(&emulator, &executable, &Default::default()).unwrap();
    session.launch().unwrap();
    let left = session.read(&semaphores.unwrap().name).unwrap();
    assert!(!left.is_empty() && left.iter().all(|&byte| byte == 0));
}

/// The figures of docs/cache-model.md. The least is 2, for `x` and `y`, and a second launch fetches `y` again.
#[test]
fn a_piece_that_stays_on_one_die_is_fetched_once() {
    let (program, bytes) = (fft(&[128, 128], 64, |_| {}), f64::from(64 << 17));
    let fetched = |target: Target| {
        let emulator = Emulator::new().with_cache_model(CacheModel::default());
        check(&program, target, &emulator);
        let lines = emulator.cache_report().unwrap().total().misses;
        format!("{:.1}", lines as f64 * 128.0 / bytes)
    };
    let apart = small("gfx942", |machine| machine.cached_bytes = 0);
    let targets = [apart, small("gfx942", |machine| machine.dies = 1), small("gfx942", |_| {})];
    assert_eq!(targets.map(fetched), ["3.0", "3.9", "2.0"]);
}

#[test]
fn pieces_that_reach_into_each_other_stay_in_launches_of_their_own() {
    let text = |row: &str| {
        format!(
            "input x: c64[32, 128, 128]\ntemp t: c64[32, 128, 128]\noutput y: c64[32, 128, 128]\ndim b: 32\ndim i: 128\ndim j: 128
             map rows {{\n%x = load x[b, i, j]\n%t = dft forward %x over j\nstore %t -> t[b, i, j]\n}}
             map columns {{\n%t = load t[{row}, i, j]\n%y = dft forward %t over i\nstore %y -> y[b, i, j]\n}}"
        )
    };
    for (row, launches) in [("b", 1), ("(b + 1) % 32", 2), ("31 - b", 2)] {
        assert_eq!(check(&program(&text(row)), small("gfx942", |_| {}), &Emulator::new()), launches, "{row}");
    }
}

#[test]
fn workgroups_that_wait_for_earlier_ones_are_not_reordered() {
    let (mut program, target) = (fft(&[128, 128], 24, |_| {}), small("gfx942", |_| {}));
    let late = Compiler::new(target).pass_at(Hook::Lowered, XccRemap::default()).compile(&program).unwrap_err();
    assert!(late.to_string().contains("remap it before `merge-launches`"), "{late}");
    Pipeline::standard().run(&mut program, &target.machine()).unwrap();
    assert_eq!(program.kernels().count(), 1);
}

#[test]
fn random_transforms_keep_their_meaning_in_merged_launches() {
    let merged = std::cell::Cell::new(0);
    let lengths = prop::collection::vec(select(vec![6u64, 10, 16, 21, 32]), 2..=3);
    proptest!(crate::random::config(24), |(lengths in lengths, batch in 2..9u64, flags: [bool; 3], dies in select(vec![1, 8]))| {
        let program = fft(&lengths, batch * 2000 / lengths.iter().product::<u64>() + 1, |fft| {
            (fft.is_real, fft.is_in_place) = (flags[0], flags[1]);
            fft.direction = if flags[2] { DftDirection::Inverse } else { DftDirection::Forward };
        });
        let target = small("gfx942", |machine| (machine.cached_bytes, machine.dies) = (8 << 10, dies));
        let compiler = Compiler::new(target).fusion(Fuse::off());
        let executable = compiler.compile(&program).unwrap().executable;
        merged.set(merged.get() + executable.manifest.buffers.iter().filter(|own| own.semaphores).count());
        prop_assert_eq!(ordinate::run(&program, &executable, &Emulator::new(), Inputs::default()).unwrap().mismatch, None);
    });
    assert!(merged.get() >= 4, "{merged:?}");
}
