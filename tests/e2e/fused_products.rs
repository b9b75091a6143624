//! The examples of gated and quantised layers, experts and convolutions, at many sizes.

use crate::examples::example;
use crate::hopper::check_lowered;
use crate::{any_amd_target, numbers, program, run_checked, stored};
use ordinate::ir::{Interval, Program, Scalar};
use ordinate::{Emulator, Inputs, Target};
use proptest::prelude::*;
use proptest::sample::select;

/// An example, with its sizes fixed or left to the launch.
fn sized(program: Program, sizes: &[(&str, u64)], is_at_launch: bool) -> (Program, Inputs) {
    let inputs = sizes.iter().fold(Inputs::default(), |inputs, &(name, size)| inputs.size(name, size.into()));
    let mut fixed = program.parameters().to_vec();
    for own in fixed.iter_mut().filter(|_| !is_at_launch) {
        let size = inputs.sizes[&own.name];
        (own.range, own.multiple) = (Interval::new(size, size), size as u64);
    }
    let program = program.narrowed(&fixed).unwrap();
    let mut inputs = inputs;
    inputs.sizes.retain(|name, _| program.parameters().iter().any(|own| own.name == *name));
    (program, inputs)
}

/// Other ways to store weights: the type and the length of their rows, and what makes `%wide` of them.
const WEIGHTS: [(&str, &str, &str); 4] = [
    ("i8", "K", "%code = load w[n, k]\n%wide = convert bf16 %code"),
    ("f4e2m1", "K", "%code = load w[n, k]\n%wide = convert bf16 %code"),
    ("f8e4m3", "K", "%code = load w[n, k]\n%wide = convert bf16 %code"),
    (
        "u32",
        "K / 8",
        "%word = load w[n, k / 8]\n%k = coordinate u32 k[k]\n%place = rem %k, 8\n%shift = mul %place, 4\n%low = shr %word, %shift
         %code = and %low, 15\n%signed = convert i32 %code\n%centred = sub %signed, 8\n%wide = convert bf16 %centred",
    ),
];

fn quantised(((scalar, length, widening), group): ((&str, &str, &str), u64)) -> Program {
    program(&format!(
        "param M: 1..=4096\nparam N: 8..=4096 multiple 8\nparam K: 128..=4096 multiple 128\ndim m: M\ndim n: N\ndim k: K
         input x: bf16[M, K]\ninput w: {scalar}[N, {length}]\ninput scale: bf16[N, K / {group}]\noutput y: bf16[M, N]
         map layer {{\n{widening}\n%scale = load scale[n, k / {group}]\n%weight = mul %wide, %scale\n%x = load x[m, k]
         %sum = contract %x, %weight over k\n%y = convert bf16 %sum\nstore %y -> y[m, n]\n}}"
    ))
}

fn experts([e, c, n, k]: [u64; 4], is_at_launch: bool) -> (Program, Inputs) {
    let (program, inputs) =
        sized(example("experts"), &[("E", e), ("T", 50), ("C", c), ("N", n), ("K", k)], is_at_launch);
    let counts = [c / 3, 0, c + 9, c].into_iter().cycle().skip(c as usize % 4).take(e as usize);
    let rows = (0..e * c).map(|at| (at * 17 % 50) as f64);
    (
        program,
        inputs
            .buffer("count", stored(Scalar::I32, counts.map(|own| own as f64)))
            .buffer("rows", stored(Scalar::I32, rows)),
    )
}

pub fn problems() -> impl Strategy<Value = (Program, Inputs)> {
    let is_at_launch = || prop::bool::weighted(0.2);
    let weights = prop_oneof![1 => Just(example("quantised")), 3 => (select(&WEIGHTS[..]), select(vec![32, 128])).prop_map(quantised)];
    prop_oneof![
        1 => ([1..150u64, 1..20, 1..30], is_at_launch())
            .prop_map(|([m, n, k], at)| sized(example("gated"), &[("M", m), ("N", 8 * n), ("K", 8 * k)], at)),
        3 => (weights, select(vec![1, 5, 16, 16, 33, 70]), [1..20u64, 1..10], is_at_launch())
            .prop_map(|(own, m, [n, k], at)| sized(own, &[("M", m), ("N", 8 * n), ("K", 128 * k)], at)),
        2 => ([1..5u64, 1..200, 1..20, 1..20], is_at_launch()).prop_map(|([e, c, n, k], at)| experts([e, c, 8 * n, 8 * k], at)),
        1 => ([1..3u64, 1..10, 1..12, 1..10], is_at_launch())
            .prop_map(|([b, h, w, c], at)| sized(example("convolution"), &[("B", b), ("H", h), ("W", w), ("C", 8 * c)], at)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..crate::gemm::count(21, 400) })]

    #[test]
    fn fused_products_agree_with_their_steps((program, inputs) in problems(), target in any_amd_target()) {
        run_checked(&program, &Emulator::with_target(target), inputs);
    }

    #[test]
    fn so_do_their_lowerings_for_hopper((program, inputs) in problems()) {
        check_lowered(&program, inputs);
    }
}

#[test]
fn an_expert_works_only_on_its_own_rows() {
    let (program, inputs) = experts([2, 1024, 64, 64], false);
    let run = |counts: [f64; 2]| {
        let inputs = inputs.clone().buffer("count", stored(Scalar::I32, counts)).buffer("y", vec![0; 2 << 17]);
        let emulator = Emulator::new();
        let y = numbers(Scalar::Bf16, &run_checked(&program, &emulator, inputs)["y"]);
        (y.chunks(64).filter(|row| row.iter().any(|&own| own != 0.0)).count(), emulator.counters().matrix_ops)
    };
    let (all, some) = (run([1024.0; 2]), run([250.0, 0.0]));
    assert_eq!((some.0, some.1 * 8), (250, all.1));
}

/// Its counts give empty, whole and partly filled tiles.
pub fn experts_with_whole_tiles(is_at_launch: bool) -> (Program, Inputs) {
    experts([4, 300, 72, 64], is_at_launch)
}

#[test]
fn on_hopper_a_whole_tile_of_an_expert_leaves_by_a_bulk_copy() {
    for (program, inputs) in [false, true].map(experts_with_whole_tiles) {
        let lowered = check_lowered(&program, inputs).to_string();
        let has = |words: [&str; 2]| lowered.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(has(["-> y[", " bulk"]) && has(["-> y[", " scatter"]), "{lowered}");
    }
}

#[test]
fn each_example_is_one_launch_with_no_scratch() {
    let layer = [("M", 4096), ("N", 14336), ("K", 4096)];
    let examples: [(&str, &[(&str, u64)]); 5] = [
        ("gated", &layer),
        ("quantised", &[("M", 16), ("N", 65536), ("K", 4096)]),
        ("experts", &[("E", 8), ("T", 4096), ("C", 4096), layer[1], layer[2]]),
        ("convolution", &[("B", 64), ("H", 56), ("W", 56), ("C", 128)]),
        ("window_attention", &[("B", 4), ("H", 16), ("N", 4096), ("W", 1024)]),
    ];
    for ((name, sizes), target) in examples.into_iter().flat_map(|own| ["gfx942", "gfx950"].map(|target| (own, target)))
    {
        let target: Target = target.parse().unwrap();
        let manifest = ordinate::compile(&sized(example(name), sizes, false).0, target).unwrap().manifest;
        assert_eq!((manifest.launches.len(), manifest.kernels[0].scratch_bytes), (1, Some(0)), "{name} {target}");
    }
}

/// Its scales cannot be copied as words, so its producer loads and stores them.
pub fn with_a_stored_fill() -> (Program, Inputs) {
    sized(example("quantised"), &[("M", 5), ("N", 4096), ("K", 4096)], false)
}

#[test]
fn a_producer_takes_what_no_asynchronous_copy_can() {
    assert!(
        crate::machine_code(&with_a_stored_fill().0, "sm_90a".parse().unwrap()).contains("cp.async.mbarrier.arrive")
    );
}
