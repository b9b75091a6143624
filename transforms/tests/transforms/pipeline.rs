use crate::program;
use ordinate_ir::{Diagnostic, Program};
use ordinate_transforms::internal::lower;
use ordinate_transforms::{Machine, Pass, PassError, Pipeline};

const COPY: &str = "input x: u8[4, 64]\noutput y: u8[64, 4]\ndim i: 4\ndim j: 64\nflatten (i, j) -> x\nflatten (j, i) -> y\ncopy x[i, j] -> y[i, j]";

struct AddsANegativeSize;

impl Pass for AddsANegativeSize {
    fn name(&self) -> &str {
        "careless"
    }

    fn run(&self, program: &mut Program, _: &Machine) -> Result<(), Diagnostic> {
        program.dim("negative", -1);
        Ok(())
    }
}

#[test]
fn each_pass_is_observed_and_verified() {
    let (mut program, mut seen) = (program(COPY), Vec::new());
    let pipeline = Pipeline::standard().then(AddsANegativeSize);
    let error =
        pipeline.run_observed(&mut program, &Machine::gfx942(), |name, _| seen.push(name.to_owned())).unwrap_err();
    assert_eq!(
        seen,
        [
            "schedule",
            "cut",
            "lay-out",
            "pipeline-loops",
            "merge-launches",
            "lower-collectives",
            "lower-reductions",
            "lower-exchanges"
        ]
    );
    assert!(matches!(error, PassError::Broke { pass, .. } if pass == "careless"));
    assert!(program.find("negative").is_none());
}

#[test]
fn what_a_pass_adds_points_at_the_source() {
    let mut program = program(COPY);
    let i = program.find("i").unwrap();
    Pipeline::standard().run(&mut program, &Machine::gfx942()).unwrap();
    assert_eq!((program[i].name.as_str(), &program[i].origin.pass), ("i", &None));
    let staging = &program[program.find("staging").unwrap()].origin;
    assert_eq!((staging.position.unwrap().line, staging.pass.as_deref()), (8, Some("lower-exchanges")));
}

#[test]
fn bad_pass_lists_and_options_are_refused() {
    for (list, expected) in [
        ("tile", "unknown pass `tile`; the passes are schedule"),
        ("xcc-remap:dies=0", "bad value `0` for `dies`"),
        ("xcc-remap:xccs=2", "no option `xccs`; it has dies"),
        ("xcc-remap", "no workgroup dimension to remap"),
        ("tile-copy:workitems=100", "power of two from 64 to 1024"),
        ("tile-copy:bytes=1", "`bytes` must be from 256"),
    ] {
        let error = list
            .parse::<Pipeline>()
            .and_then(|pipeline| pipeline.run(&mut program(COPY), &Machine::gfx942()))
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn lowering_refuses_what_the_machine_cannot_launch() {
    for (text, expected) in [
        ("kernel k grid (65536 * 65536) block (1) {}", "needs 4294967296 workgroups along x"),
        ("kernel k grid (1 << 24) block (256) {}", "allows 16777215"),
        (
            "lds l: u8[70000]\nworkitem a: 1\njoin a -> l strides (1)\nkernel k grid (1) block (1) {\n%v = load l[a]\n}",
            "70000 bytes of LDS",
        ),
        (COPY, "run the standard passes"),
    ] {
        let error = lower(&program(text), &Machine::gfx942(), &Default::default(), &[]).unwrap_err();
        assert!(error.message.contains(expected) && error.position.is_some(), "{error}");
    }
}

#[test]
fn a_machine_that_makes_no_sense_is_refused() {
    type Change = fn(&mut Machine);
    let changes: [(Change, &str); 5] = [
        (|machine| machine.wave_size = 0, "wave_size"),
        (|machine| machine.wave_size = 512, "wave_size"),
        (|machine| machine.vector_bytes = 12, "vector_bytes"),
        (|machine| machine.banks.reads[1].banks = 0, "banks"),
        (|machine| machine.dies = 0, "a die"),
    ];
    for (change, named) in changes {
        let mut machine = Machine::gfx942();
        change(&mut machine);
        let error = Pipeline::standard().run(&mut program(""), &machine).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn thousands_of_temporaries_need_no_deep_stack() {
    let step = |to: usize| format!("temp t{to}: u8[4]\nflatten i -> t{to}\ncopy t{}[i] -> t{to}[i]\n", to - 1);
    let mut chain =
        program(&format!("input t0: u8[4]\ndim i: 4\nflatten i -> t0\n{}", String::from_iter((1..1500).map(step))));
    let assign = || "assign-buffers".parse::<Pipeline>().unwrap().run(&mut chain, &Machine::gfx942()).unwrap();
    std::thread::scope(|scope| {
        _ = std::thread::Builder::new().stack_size(96 << 10).spawn_scoped(scope, assign).unwrap()
    });
    let owners = chain.buffers().filter(|(_, info)| info.name.starts_with("work"));
    assert!(owners.count() <= 2);
}
