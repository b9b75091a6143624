//! A PE on each rank of an MPI job.
//!
//! A test starts its own binary under `mpirun`, and runs again in each rank. `ORDINATE_MPIRUN` names another launcher, with its flags.

mod command;
mod faults;
mod traffic;
mod transfers;

use super::{FORMS, check, ffts, held, library, operations, problems, programs, random, world};
use crate::{amd_targets, is_sampled, program, run_checked};
use ordinate::ir::{CollectiveKind, Scalar};
use ordinate::runtime::Device;
use ordinate::runtime::mpi::rsmpi::traits::Communicator;
use ordinate::runtime::mpi::{Job, Rank, rsmpi};
use ordinate::{CollectiveCall, Emulator, Inputs, Target, World};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use std::process::{Command, Output};

/// The launcher, which is stopped if its job hangs.
fn mpirun() -> Command {
    let (mut command, launcher) = (Command::new("timeout"), std::env::var("ORDINATE_MPIRUN"));
    command.arg("1200").args(launcher.as_deref().unwrap_or("mpirun").split(' '));
    // Open MPI wants to be told that tests may be run as root, and may have more ranks than there are cores.
    let allowed = [
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "OMPI_MCA_mpi_yield_when_idle",
    ];
    command.envs(allowed.map(|name| (name, "1"))).env("OMPI_MCA_hwloc_base_binding_policy", "none");
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command
}

const IS_RANK: &str = "ORDINATE_TEST_IS_RANK";

/// Runs the test in hand on so many ranks, where it must pass.
fn launch(ranks: u32, variables: &[(&str, &str)]) {
    let mut command = mpirun();
    command
        .args(["-n", &ranks.to_string()])
        .arg(std::env::current_exe().unwrap())
        .env(IS_RANK, "1")
        .envs(variables.iter().copied());
    command.args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    let Output { status, stdout, stderr } = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(status.success() && printed.matches("1 passed").count() == ranks as usize, "on {ranks} ranks:\n{printed}");
}

/// Runs `test` if this is a rank, and says so.
fn as_rank(test: impl FnOnce(&rsmpi::topology::SimpleCommunicator)) -> bool {
    let is_rank = std::env::var_os(IS_RANK).is_some();
    if is_rank {
        test(&rsmpi::initialize_with_threading(rsmpi::Threading::Funneled).unwrap().0.world());
    }
    is_rank
}

fn on_ranks(counts: impl IntoIterator<Item = u32>, test: impl FnOnce(&Job)) {
    if !as_rank(|world| test(&Job::new(world).unwrap())) {
        counts.into_iter().for_each(|ranks| launch(ranks, &[]));
    }
}

/// Has `test` see an emulator of another target and schedule for each `number`.
fn on_emulator(job: &Job, number: usize, test: impl FnOnce(&dyn Device)) {
    let target = amd_targets().nth(number / 3 % 5).unwrap();
    test(&Rank::new(job, &Emulator::with_target(target).with_schedule(number as u64 + u64::from(job.pe()))));
}

fn cases(
    job: &Job,
    one_in: u64,
) -> impl Iterator<Item = (usize, (ordinate::generate::CollectiveProblem, super::Form))> {
    let cases = problems().into_iter().flat_map(|problem| FORMS.map(|form| (problem, form))).enumerate();
    cases.filter(move |(number, case)| case.0.pes.count == job.pes() && is_sampled(*number, one_in))
}

#[test]
fn every_operation_type_and_scope_matches_its_definition() {
    on_ranks(1..=8, |job| {
        cases(job, 120)
            .for_each(|(number, (problem, form))| on_emulator(job, number, |rank| check(problem, form, &[rank])));
    });
}

/// `alone` is a device like the rank's, on which all the PEs run in this process.
fn check_random_programs(job: &Job, [rank, alone]: [&dyn Device; 2], count: u32) {
    let mut runner = TestRunner::new(crate::random::config(count));
    for _ in 0..runner.config().cases {
        let (program, inputs) = random::programs(job.pes()).new_tree(&mut runner).unwrap().current();
        let whole = run_checked(&program, alone, inputs.clone());
        assert!(run_checked(&program, rank, inputs)["y"] == held(rank, &whole["y"]), "{program}");
    }
}

#[test]
fn random_programs_give_the_bits_of_one_process() {
    on_ranks([2, 3, 4, 6], |job| check_random_programs(job, [&Rank::new(job, &Emulator::new()), &Emulator::new()], 12));
}

fn check_several_calls(job: &Job, rank: &dyn Device) {
    match job.pes() {
        4 => programs::check_rounds(rank),
        6 => programs::check_two_teams(rank),
        _ => world::check_queued_calls(rank),
    }
}

#[test]
fn loops_waves_and_queued_calls_of_several_teams_run_unchanged() {
    on_ranks([4, 6, 8], |job| {
        (0..2).for_each(|number| on_emulator(job, 9 * number, |rank| check_several_calls(job, rank)))
    });
}

/// Its workgroups ask at different times, and each has more than one piece.
#[test]
fn requests_in_any_order_and_of_any_length_find_each_other() {
    on_ranks([3], |job| {
        for (groups, count) in [(9, 5), (1, 1 << 21 | 3)] {
            let text = format!(
                "pes 3\ninput x: f32[2, {groups}, {count}]\noutput y: f32[2, {groups}, {count}]\nworkgroup g: {groups}\nworkgroup.y h: 2\ndim i: {count}
                 kernel k grid ({groups}, 2) block (256) {{\ncollective reduce add x[h, g, i] -> y[h, g, i]\n}}"
            );
            on_emulator(job, groups, |rank| _ = run_checked(&program(&text), rank, Inputs::default()));
        }
    });
}

#[test]
fn the_c_entry_points_run_unchanged() {
    let mut calls = Vec::new();
    for (kind, scalar) in operations() {
        let names = library::stems(kind, scalar)
            .into_iter()
            .flat_map(|stem| ["wg", "wave"].map(|scope| format!("{stem}_{scope}")));
        calls.extend(names.map(|name| (name, kind, scalar)));
    }
    let calls = Vec::from_iter(calls.into_iter().enumerate().filter(|own| is_sampled(own.0, 12)).map(|own| own.1));
    let names = Vec::from_iter(calls.iter().map(|own| own.0.clone()));
    let is_rank = as_rank(|world| {
        let (job, code) = (Job::new(world).unwrap(), std::fs::read(std::env::var("CODE").unwrap()).unwrap());
        let emulator = Emulator::with_target(std::env::var("TARGET").unwrap().parse().unwrap());
        for (which, (_, kind, scalar)) in calls.iter().enumerate() {
            let own = problems().into_iter().filter(|own| own.pes.count == job.pes() && own.scalar == *scalar);
            for mut problem in own
                .filter(|own| own.kind == *kind || [own.kind.name(), kind.name()] == ["broadcast"; 2])
                .skip(which % 3)
                .step_by(3)
            {
                if let CollectiveKind::Broadcast { skips_root, .. } = &mut problem.kind {
                    *skips_root = which % 2 == 0 && problem.team.stride.is_power_of_two();
                }
                let statuses = library::call(&code, &Rank::new(&job, &emulator), which, &problem, false).unwrap();
                assert_eq!(
                    statuses,
                    Vec::from_iter((0..job.pes()).map(|pe| if problem.team.rank_of(pe).is_some() { 0 } else { 2 }))
                );
            }
        }
    });
    for (target, counts) in [("gfx942", [1, 2, 5, 8]), ("gfx1100", [3, 4, 6, 7])].into_iter().filter(|_| !is_rank) {
        let code = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&code, library::compile(&library::caller(&names), "cl", target.parse().unwrap())).unwrap();
        let counts = counts.into_iter().filter(|&ranks| is_sampled(ranks as usize, 1000) || [4, 5].contains(&ranks));
        counts.for_each(|ranks| launch(ranks, &[("CODE", code.path().to_str().unwrap()), ("TARGET", target)]));
    }
}

#[test]
fn slabs_and_pencils_equal_a_whole_transform() {
    on_ranks(1..=6, |job| {
        let all = ffts::problems([50, 42, 36], job.pes()).into_iter().enumerate();
        // A slab and a pencil at least, of another kind for each count of ranks.
        let is_chosen =
            |number: usize| is_sampled(number, 1000) || [job.pes() as usize, 15 - job.pes() as usize].contains(&number);
        all.filter(|own| is_chosen(own.0)).for_each(|(_, fft)| ffts::check(&fft, &Rank::new(job, &Emulator::new())));
    });
}

#[test]
fn a_job_stands_on_the_applications_communicator_and_leaves_its_messages_alone() {
    use rsmpi::traits::{Destination, Source};
    let is_rank = as_rank(|all| {
        let half = all.split_by_color(rsmpi::topology::Color::with_value(all.rank() % 2)).unwrap();
        let (job, emulator, other) = (Job::new(&half).unwrap(), Emulator::new(), half.process_at_rank(1 - half.rank()));
        let (rank, own) = (Rank::new(&job, &emulator), all.rank() as u8);
        rsmpi::request::scope(|scope| {
            let sent = other.immediate_send(scope, &own);
            let world = World::new(&rank, 2, 1 << 16).unwrap();
            let [source, dest] = [1, 2].map(|bytes| world.heap().allocate(bytes).unwrap());
            world.heap().write(job.pe(), source, &[own]).unwrap();
            world
                .run(world.everyone(), CollectiveCall::new(CollectiveKind::Fcollect, Scalar::U8, 1, dest, source))
                .unwrap();
            assert_eq!(
                (world.heap().read_own(dest).unwrap(), other.receive::<u8>().0),
                (vec![own % 2, own % 2 + 2], own ^ 2)
            );
            sent.wait();
        });
        assert_eq!(Target::for_device(&rank).unwrap(), Target::default().for_ranks());
        let refusal = std::thread::scope(|scope| {
            scope.spawn(|| job.fail(&ordinate::runtime::RuntimeError::Fault(String::new()))).join()
        });
        assert!(refusal.unwrap().to_string().contains("for calls from one thread"));
    });
    if !is_rank {
        launch(4, &[]);
    }
}

/// The stand-in for a driver has eight GPUs.
#[test]
fn the_ranks_of_a_machine_take_its_gpus_in_turn() {
    let is_rank = as_rank(|world| {
        let job = Job::new(world).unwrap();
        assert_eq!(job.gpu().unwrap().unwrap().name(), format!("Stand-in {}", job.pe() % 8));
    });
    if !is_rank {
        let shell = crate::cli::Shell::new();
        crate::drivers::install(&shell, "driver.so", "-DHIP -DNUMBERED");
        launch(10, &[("ORDINATE_HIP_LIBRARY", shell.path("driver.so").to_str().unwrap())]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    on_ranks([4], |job| {
        let gpu = job.gpu().unwrap().expect("a GPU");
        let rank = Rank::new(job, &gpu);
        cases(job, 50).for_each(|(_, (problem, form))| check(problem, form, &[&rank]));
        check_several_calls(job, &rank);
        check_random_programs(job, [&rank, &gpu], 16);
        ffts::problems([50, 42, 36], 4).iter().step_by(5).for_each(|fft| ffts::check(fft, &rank));
        transfers::check_large(job, &rank);
    });
}
