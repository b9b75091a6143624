use crate::{program, run_checked};
use ordinate::emulator::CodeObject;
use ordinate::ir::Scalar;
use ordinate::runtime::Device;
use ordinate::{Emulator, Inputs, Target, generate};
use proptest::prelude::*;

pub type Problem = (Vec<u64>, Vec<usize>, Scalar);

/// NumPy's definition: axis `k` of the result is axis `axes[k]` of `x`.
pub fn transposed(x: &[u8], (shape, axes, scalar): &Problem) -> Vec<u8> {
    let source_of = |mut position: u64| {
        axes.iter().rev().fold(0, |source, &axis| {
            let index = position % shape[axis];
            position /= shape[axis];
            source + index * shape[axis + 1..].iter().product::<u64>()
        })
    };
    (0..shape.iter().product())
        .flat_map(|position| &x[source_of(position) as usize * scalar.bytes()..][..scalar.bytes()])
        .copied()
        .collect()
}

pub fn check(device: &dyn Device, problem: &Problem) {
    let contents =
        run_checked(&generate::permute(&problem.0, &problem.1, problem.2).unwrap(), device, Inputs::default());
    assert!(contents["y"] == transposed(&contents["x"], problem), "{problem:?}");
}

pub fn problems() -> impl Strategy<Value = Problem> {
    let sizes = prop::sample::select(vec![1u64, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 48, 64, 67, 100, 129, 256]);
    let shapes = (1..=6usize).prop_flat_map(move |rank| {
        let sizes = prop::collection::vec(sizes.clone(), rank);
        // Halving the largest axis keeps high ranks as likely as low ones.
        let shrunk = sizes.prop_map(|mut shape| {
            while shape.iter().product::<u64>() > 100_000 {
                *shape.iter_mut().max().unwrap() /= 2;
            }
            shape
        });
        (shrunk, Just((0..rank).collect::<Vec<_>>()).prop_shuffle())
    });
    (shapes, prop::sample::select(Scalar::storable().collect::<Vec<_>>()))
        .prop_map(|((shape, axes), scalar)| (shape, axes, scalar))
}

fn check_on_the_emulator(problem: &Problem, target: Target) {
    let emulator = Emulator::with_target(target);
    check(&emulator, problem);
    let counters = emulator.counters();
    assert_eq!(counters.lds_bank_conflicts, 0, "{problem:?} on {target}");
    assert!(counters.global_bytes <= 2 * problem.0.iter().product::<u64>() * problem.2.bytes() as u64, "{problem:?}");
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn random_permutations_are_right_and_free_of_bank_conflicts(problem in problems(), target in crate::any_amd_target()) {
        check_on_the_emulator(&problem, target);
    }
}

#[test]
fn awkward_tiles_are_free_of_bank_conflicts_too() {
    for (shape, axes, scalar) in [
        (vec![3, 300], vec![1, 0], Scalar::F32),
        (vec![4, 12, 128], vec![1, 2, 0], Scalar::F16),
        (vec![5, 3, 33, 100], vec![2, 1, 3, 0], Scalar::F32),
        (vec![2, 3, 12, 7, 8, 33], vec![0, 5, 2, 4, 3, 1], Scalar::U8),
        (vec![31, 67, 7], vec![2, 1, 0], Scalar::F16),
        (vec![2; 14], (0..14).rev().collect(), Scalar::F32),
    ] {
        let problem = (shape, axes, scalar);
        crate::amd_targets().for_each(|target| check_on_the_emulator(&problem, target));
    }
}

#[test]
fn the_large_transpose_has_wide_accesses_no_scratch_and_no_conflicts() {
    let program = generate::permute(&[8192, 8192], &[1, 0], Scalar::F32).unwrap();
    let executable = ordinate::compile(&program, Target::default()).unwrap();
    let kernel = &executable.manifest.kernels[0];
    assert_eq!(kernel.scratch_bytes, Some(0));
    let code = CodeObject::load(&executable.module).unwrap().disassemble(&kernel.name).unwrap();
    let mut global: Vec<&str> = code
        .iter()
        .filter_map(|line| line.text.split_whitespace().next())
        .filter(|name| name.starts_with("global_"))
        .collect();
    global.dedup();
    assert_eq!(global, ["global_load_dwordx4", "global_store_dwordx4"]);
    assert!(
        code.iter().any(|line| line.text.contains("ds_read")) && !code.iter().any(|line| line.text.contains("exec"))
    );

    let emulator = Emulator::new();
    assert_eq!(ordinate::run(&program, &executable, &emulator, Inputs::default()).unwrap().mismatch, None);
    assert_eq!((emulator.counters().lds_bank_conflicts, emulator.counters().global_bytes), (0, 2 * 4 * 8192 * 8192));
}

#[test]
fn one_kernel_serves_every_run_time_size() {
    let program = program(
        "param M: 1..=1000000\nparam N: 1..=1000000\ninput x: f16[M, 3, N]\noutput y: f16[N, 3, M]\ndim i: M\ndim c: 3\ndim j: N
         flatten (i, c, j) -> x\nflatten (j, c, i) -> y\ncopy x[i, c, j] -> y[i, c, j]",
    );
    let executable = ordinate::compile(&program, Target::default()).unwrap();
    for (m, n) in [(1, 1), (129, 67), (5, 700)] {
        let inputs = Inputs::default().size("M", m.into()).size("N", n.into());
        let contents = ordinate::run(&program, &executable, &Emulator::new(), inputs).unwrap().contents;
        assert!(contents["y"] == transposed(&contents["x"], &(vec![m, 3, n], vec![2, 1, 0], Scalar::F16)));
    }
}

#[test]
fn compiling_twice_gives_the_same_bytes() {
    let program = generate::permute(&[40, 41, 42], &[2, 0, 1], Scalar::F32).unwrap();
    for target in Target::all() {
        assert_eq!(ordinate::compile(&program, target).unwrap(), ordinate::compile(&program, target).unwrap());
    }
}
