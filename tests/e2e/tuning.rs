//! The tuner, with the emulator's count of instructions in place of a time.

use crate::cli::Shell;
use crate::{program, run_checked};
use ordinate::generate::{Fft, Gemm, RowOp, permute, rows};
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::Session;
use ordinate::{Compiler, Emulator, Inputs, Target};

fn instructions(emulator: &Emulator, session: &Session<'_>) -> Result<f64, ordinate::Error> {
    let before = emulator.counters().wave_instructions;
    session.launch()?;
    Ok((emulator.counters().wave_instructions - before) as f64)
}

#[test]
fn the_best_schedule_is_written_as_hints() {
    let mut fft = Fft::new([256]);
    fft.batch = 32;
    let (target, emulator) = (Target::default(), Emulator::new());
    for program in [
        Gemm::new([128, 128, 256], Scalar::F16).program(),
        fft.program(),
        rows(RowOp::Softmax, [64, 256], Scalar::F32),
        permute(&[128, 128], &[1, 0], Scalar::F32),
    ] {
        let (program, mut reports) = (program.unwrap(), 0);
        let time = |session: &Session<'_>| instructions(&emulator, session);
        let tuned =
            ordinate::tune(&program, (target, &emulator), Inputs::default(), time, |_, _| reports += 1).unwrap();
        assert!(reports == tuned.trials.len() && tuned.trials.iter().all(|trial| trial.mismatch.is_none()));
        assert!(tuned.time < tuned.trials[0].time.unwrap(), "{:?}", tuned.trials);

        let stored: Program = tuned.program.to_string().parse().unwrap();
        let executable = ordinate::compile(&stored, target).unwrap();
        let session = Session::new(&emulator, &executable, &Default::default()).unwrap();
        assert_eq!(instructions(&emulator, &session).unwrap(), tuned.time);
    }
}

#[test]
fn any_hint_gives_a_right_kernel_as_near_as_can_be() {
    let softmax = include_str!("../../graphs/softmax.ord").replace("ordinate 1", "");
    for (hint, workitems) in [
        ("points 1024 workitems 64", 64),
        ("points 0 workitems 0", 64),
        ("points 4000000000 workitems 4000000000", 1024),
    ] {
        let program = program(&format!("hint softmax {hint}\n{softmax}"));
        run_checked(&program, &Emulator::new(), Inputs::default());
        assert_eq!(
            Compiler::new(Target::default()).compile(&program).unwrap().executable.manifest.launches[0].block[0],
            workitems
        );
    }
}

#[test]
fn a_hint_that_names_no_kernel_is_warned_of() {
    let (shell, text) = (Shell::new(), include_str!("../../graphs/softmax.ord"));
    // The second run would find what the first had put in the cache.
    for command in ["compile - -o out", "run -", "run -"] {
        let warnings = |name: &str| shell.run(command, &format!("{text}hint {name} points 1024")).stderr;
        assert_eq!(warnings("softmax"), "", "{command}");
        assert!(warnings("softmux").contains("the hint for `softmux` names no kernel"), "{command}");
    }
}

#[test]
fn the_command_models_without_a_gpu_and_spares_its_program() {
    let (shell, text) = (Shell::new(), include_str!("../../graphs/softmax.ord"));
    std::fs::write(shell.path("p.ord"), text).unwrap();
    let answer = shell.run("tune p.ord -o t.ord --json", "").json();
    assert!(answer["method"].as_str().unwrap().starts_with("modelled, not measured"), "{answer}");
    assert!(answer["modelled_cycles"].as_f64() <= answer["trials"][0]["modelled_cycles"].as_f64(), "{answer}");
    let again = shell.run("run t.ord --timing=only --json", "").json();
    assert_eq!(again["counters"]["modelled_cycles"].as_f64(), answer["modelled_cycles"].as_f64());
    shell.refuses("tune p.ord -o t.ord --target gfx1100", "", "gfx942");
    assert_eq!(shell.run("tune p.ord -o p.ord", "").status, 2);
    assert_eq!(std::fs::read_to_string(shell.path("p.ord")).unwrap(), text);
}
