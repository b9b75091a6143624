//! Random programs of several steps, through the passes and on to machine code.
//!
//! `ORDINATE_PROGRAMS=100000` runs that many of each test, and `ORDINATE_SEED` chooses others.

use crate::{any_amd_target, seeded};
use ordinate::ir::strategies::{RandomProgram, multi_step_programs};
use ordinate::ir::{BufferRole, Program, Scalar};
use ordinate::runtime::Device;
use ordinate::transforms::{Machine, Pipeline, PlanDfts, Verdict, prove};
use ordinate::{Emulator, Inputs, Target};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseError};

pub fn config(cases: u32) -> Config {
    let number = |name: &str| std::env::var(name).ok().map(|value| value.parse::<u32>().unwrap());
    let rng_seed = RngSeed::Fixed(number("ORDINATE_SEED").unwrap_or(1).into());
    Config {
        rng_seed,
        max_shrink_iters: number("PROPTEST_MAX_SHRINK_ITERS").unwrap_or(3000),
        ..seeded(number("ORDINATE_PROGRAMS").unwrap_or(cases))
    }
}

/// With `is_cramped`, the steps are planned, if they can be, for so little LDS that short transforms take several passes,
/// which may share a launch, and short reductions are cut into pieces.
pub fn check_passes(case: &RandomProgram, target: Target, is_cramped: bool) -> Result<(), TestCaseError> {
    let (mut machine, mut planned_for) = (target.machine(), target.machine());
    machine.cached_bytes = if is_cramped { 512 } else { machine.cached_bytes };
    planned_for.lds_bytes = 256;
    if !is_cramped || Pipeline::new().then(PlanDfts::default()).run(&mut case.program.clone(), &planned_for).is_err() {
        planned_for = target.machine();
    }
    let (mut stages, mut program) = (Vec::new(), case.program.clone());
    let mut run = |passes: &str, machine: &Machine| {
        let note = |pass: &str, stage: &Program| stages.push((pass.to_owned(), stage.to_string(), stage.clone()));
        passes.parse::<Pipeline>()?.run_observed(&mut program, machine, note)
    };
    let length = if is_cramped { ":length=4" } else { "" };
    let outcome = run(&format!("plan-dfts,fuse,split-reductions{length},assign-buffers"), &planned_for)
        .and_then(|()| run("cut,lay-out,pipeline-loops,merge-launches,lower-reductions,lower-exchanges", &machine));
    stages.dedup_by(|a, b| a.1 == b.1);
    for (pass, _, stage) in stages {
        let mut flaw = case.flaw_of(&stage, machine.wave_size);
        if flaw.is_none() && stage.kernels().count() == 0 {
            let refuted =
                prove(&stage).unwrap().into_iter().find(|finding| matches!(finding.verdict, Verdict::Refuted(_)));
            flaw = refuted.map(|finding| finding.to_string());
        }
        prop_assert!(flaw.is_none(), "after {pass}: {}\n{stage}", flaw.unwrap());
    }
    Ok(outcome?)
}

pub fn check_machine_code(case: &RandomProgram, device: &dyn Device) -> Result<(), TestCaseError> {
    let executable = ordinate::compile(&case.program, Target::for_device(device)?)?;
    let mut inputs = Inputs::default();
    (inputs.sizes, inputs.contents) = (case.sizes.clone(), case.contents.clone());
    prop_assert_eq!(ordinate::run(&case.program, &executable, device, inputs)?.mismatch, None);
    Ok(())
}

#[test]
fn each_pass_keeps_the_meaning() {
    let targets = prop::sample::select(Target::all().collect::<Vec<_>>());
    proptest!(config(400), |(case in multi_step_programs(), target in targets, is_cramped in prop::bool::weighted(0.2))| {
        check_passes(&case, target, is_cramped)?;
    });
}

#[test]
fn a_pass_may_add_scratch() {
    proptest!(seeded(3), |(case in multi_step_programs())| {
        let mut rewritten = case.program.clone();
        rewritten.add_buffer("arrivals", BufferRole::Scratch, Scalar::U32, [4]);
        prop_assert_eq!(case.flaw_of(&rewritten, 64), None);
    });
}

#[test]
fn the_machine_code_agrees() {
    proptest!(config(100), |(case in multi_step_programs(), target in any_amd_target())| {
        check_machine_code(&case, &Emulator::with_target(target))?;
    });
}
