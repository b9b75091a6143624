//! The streaming rule, on attention as people write it: with masks, biases, pages and several spellings of the softmax.

use crate::hopper::check_lowered;
use crate::{any_amd_target, emulators, numbers, program, run_checked, stored};
use ordinate::ir::{Program, Scalar};
use ordinate::transforms::internal::lower;
use ordinate::transforms::{FusionRule, Pipeline, Simplifier};
use ordinate::{Compiler, Emulator, Inputs, Target};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bias {
    Loaded,
    /// It is minus infinity, or the least `f32`, for a third of the scores.
    Masking(bool),
    /// It is computed from the distance between the query and the key.
    Sloped,
}

#[derive(Clone, Debug)]
pub struct Case {
    /// The sequences, the heads that share their keys, the queries, the keys, and the lengths of a key and of a value.
    sizes: [usize; 6],
    scalar: Scalar,
    is_causal: bool,
    window: Option<usize>,
    has_lengths: bool,
    bias: Option<Bias>,
    /// The keys in each.
    page: Option<usize>,
    /// Without it, the scores are an input.
    has_queries: bool,
    divides_last: bool,
    /// Whether the logarithm of each row's total is a result too.
    has_logarithm: bool,
    is_at_launch: bool,
    hints: &'static str,
}

impl Case {
    fn plain(sizes: [usize; 6], scalar: Scalar) -> Self {
        let (window, bias, page, hints) = Default::default();
        let [is_causal, has_lengths, has_logarithm, is_at_launch] = [false; 4];
        let (has_queries, divides_last) = (true, true);
        Self {
            sizes,
            scalar,
            is_causal,
            window,
            has_lengths,
            bias,
            page,
            has_queries,
            divides_last,
            has_logarithm,
            is_at_launch,
            hints,
        }
    }

    fn text(&self) -> String {
        let ([b, h, queries, keys, d, e], scalar, hints) = (self.sizes, self.scalar, self.hints);
        let (mut head, mut body) = (String::new(), String::new());
        let [i, j] = if self.is_at_launch {
            ["Q".to_owned(), "K".to_owned()]
        } else {
            [queries, keys].map(|own| own.to_string())
        };
        if self.is_at_launch {
            head += "param Q: 1..=300\nparam K: 1..=2000\n";
        }
        head += &format!(
            "dim b: {b}\ndim h: {h}\ndim i: {i}\ndim j: {j}\ndim d: {d}\ndim e: {e}\noutput o: {scalar}[{b}, {h}, {i}, {e}]\n"
        );
        let (rows, row) = match self.page {
            Some(page) => {
                head += &format!("input pages: i32[{b}, ({j} + {page} - 1) / {page}] below 7\n");
                body += &format!("%page = load pages[b, j / {page}]\n");
                (format!("7, {page}"), format!("%page, j % {page}"))
            }
            None => (format!("{b}, {j}"), "b, j".to_owned()),
        };
        head += &format!("input v: {scalar}[{rows}, {e}]\n");
        if self.has_queries {
            head += &format!("input q: {scalar}[{b}, {h}, {i}, {d}]\ninput k: {scalar}[{rows}, {d}]\n");
            body += &format!("%q = load q[b, h, i, d]\n%k = load k[{row}, d]\n%raw = contract %q, %k over d\n");
        } else {
            head += &format!("input x: f32[{b}, {h}, {i}, {j}]\n");
            body += "%raw = load x[b, h, i, j]\n";
        }
        body += &format!(
            "%i = coordinate i32 i[i]\n%j = coordinate i32 j[j]\n%at = add %i, {}\n%age = sub %at, %j\n",
            keys as i64 - queries as i64
        );
        body += match self.bias {
            None => "%s0 = mul %raw, 0.75\n",
            Some(Bias::Sloped) => "%bias = convert f32 %age\n%s0 = fma %bias, -0.03125, %raw\n",
            Some(_) => {
                head += &format!("input bias: f32[{i}, {j}]\n");
                "%bias = load bias[i, j]\n%s0 = add %raw, %bias\n"
            }
        };
        let mut masks = Vec::from_iter(self.is_causal.then(|| "le 0, %age".to_owned()));
        masks.extend(self.window.map(|window| format!("lt %age, {window}")));
        if self.has_lengths {
            head += &format!("input lengths: i32[{b}]\n");
            body += "%length = load lengths[b]\n";
            masks.push("lt %j, %length".to_owned());
        }
        for (number, mask) in masks.iter().enumerate() {
            body += &format!("%m{number} = {mask}\n%s{} = select %m{number}, %s{number}, -inf\n", number + 1);
        }
        body += &format!(
            "%top = reduce max %s{0} over j\n%has_top = lt -inf, %top\n%base = select %has_top, %top, 0.0\n%below = sub %s{0}, %base
             %e = exp %below\n%total = reduce add %e over j\n%divisor = select %has_top, %total, 1.0\n%v = load v[{row}, e]\n",
            masks.len()
        );
        body += &match self.divides_last {
            true => {
                format!("%w = convert {scalar} %e\n%sum = contract %w, %v over j {hints}\n%mean = div %sum, %divisor\n")
            }
            false => {
                format!("%p = div %e, %divisor\n%w = convert {scalar} %p\n%mean = contract %w, %v over j {hints}\n")
            }
        };
        if self.has_logarithm {
            head += &format!("output l: f32[{b}, {h}, {i}]\n");
            body += "%log = log %divisor\n%l = add %log, %base\nstore %l -> l[b, h, i]\n";
        }
        format!("{head}map attention {{\n{body}%o = convert {scalar} %mean\nstore %o -> o[b, h, i, e]\n}}")
    }

    pub fn problem(&self) -> (Program, Inputs) {
        let ([b, _, queries, keys, ..], mut inputs) = (self.sizes, Inputs::default());
        if self.is_at_launch {
            inputs = inputs.size("Q", queries as i128).size("K", keys as i128);
        }
        if self.has_lengths {
            let lengths = [keys as f64 * 0.7, 0.0, 1e9, -3.0].into_iter().cycle().skip(keys % 4).take(b);
            inputs = inputs.buffer("lengths", stored(Scalar::I32, lengths.map(f64::floor)));
        }
        if let Some(Bias::Masking(is_finite)) = self.bias {
            let lowest = if is_finite { f32::MIN.into() } else { f64::NEG_INFINITY };
            let bias =
                |at: usize| if (at / keys + at % keys / 37).is_multiple_of(3) { lowest } else { (at % 5) as f64 };
            inputs = inputs.buffer("bias", stored(Scalar::F32, (0..queries * keys).map(bias)));
        }
        (program(&self.text()), inputs)
    }
}

/// `scale` makes the sequences longer.
pub fn cases(scalars: &[Scalar], scale: usize) -> impl Strategy<Value = Case> + use<> {
    let depth = || select(vec![1, 8, 20, 32, 64, 64, 72, 128]);
    let lengths = |most: usize| prop_oneof![1 => Just(1), 4 => 2..most, 1 => Just(64), 1 => Just(128)];
    let sizes = (1..=2usize, select(vec![1, 1, 3]), lengths(75 * scale), lengths(150 * scale), depth(), depth());
    let biases = select(vec![Bias::Loaded, Bias::Masking(false), Bias::Masking(true), Bias::Sloped]);
    let options = (weighted(0.3, 1..100usize), weighted(0.4, biases), weighted(0.2, select(vec![1, 16, 24, 128])));
    let flags = [0.5, 0.3, 0.85, 0.5, 0.25, 0.2].map(prop::bool::weighted);
    let hints = select(vec!["", "", "", "split 3", "workgroups 2", "stages 1"]);
    (sizes, select(scalars.to_vec()), options, flags, hints).prop_map(
        |(sizes, scalar, (window, bias, page), flags, hints)| {
            let ([is_causal, has_lengths, has_queries, divides_last, has_logarithm, is_at_launch], sizes) =
                (flags, sizes.into());
            Case {
                sizes,
                scalar,
                is_causal,
                window,
                has_lengths,
                bias,
                page,
                has_queries,
                divides_last,
                has_logarithm,
                is_at_launch,
                hints,
            }
        },
    )
}

fn fusions(program: &Program, target: Target) -> Vec<Result<FusionRule, String>> {
    let compilation =
        Compiler::new(target).variants(false).compile(program).unwrap_or_else(|error| panic!("{error}\n{program}"));
    compilation.explanation.fusions.into_iter().map(|fusion| fusion.outcome).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..crate::gemm::count(40, 600) })]

    #[test]
    fn streamed_attention_agrees_with_its_steps(case in cases(&[Scalar::F16, Scalar::Bf16, Scalar::F32], 1), target in any_amd_target()) {
        let (program, inputs) = case.problem();
        run_checked(&program, &Emulator::with_target(target), inputs);
        // With one key, there is no sum to stream.
        prop_assert!(case.sizes[3] == 1 || fusions(&program, target).contains(&Ok(FusionRule::Streaming)), "{program}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..crate::gemm::count(12, 300) })]

    #[test]
    fn so_does_its_lowering_for_hopper(case in cases(&[Scalar::F16, Scalar::Bf16], 2)) {
        let (program, inputs) = case.problem();
        check_lowered(&program, inputs);
    }
}

/// The matrix operations of a run.
fn work(case: &Case) -> u64 {
    let ((program, inputs), emulator) = (case.problem(), Emulator::new());
    run_checked(&program, &emulator, inputs);
    emulator.counters().matrix_ops
}

#[test]
fn tiles_that_are_wholly_masked_are_left_out() {
    let plain = Case { hints: "tile (64, 16, 64)", ..Case::plain([1, 1, 512, 512, 16, 16], Scalar::F16) };
    let causal = Case { is_causal: true, ..plain.clone() };
    let tile = work(&plain) / 64;
    assert_eq!(work(&causal), 36 * tile);
    assert_eq!(work(&Case { window: Some(64), ..causal }), 15 * tile);
    assert_eq!(work(&Case { has_lengths: true, ..plain }), 8 * (512.0 * 0.7f64 / 64.0).ceil() as u64 * tile);
}

#[test]
fn a_nan_reaches_just_the_queries_that_see_it() {
    let (program, inputs) = Case { is_causal: true, ..Case::plain([1, 1, 100, 100, 16, 16], Scalar::F16) }.problem();
    let keys = stored(Scalar::F16, (0..1600).map(|at| if at == 70 * 16 { f64::NAN } else { 0.5 }));
    for emulator in emulators() {
        let found =
            numbers(Scalar::F16, &run_checked(&program, &emulator, inputs.clone().buffer("k", keys.clone()))["o"]);
        assert!(found.iter().enumerate().all(|(at, own)| own.is_nan() == (at / 16 >= 70)));
    }
}

#[test]
fn a_few_queries_share_their_keys_among_workgroups() {
    let (program, inputs) = Case::plain([1, 2, 1, 4000, 16, 16], Scalar::Bf16).problem();
    let manifest = ordinate::compile(&program, Target::default()).unwrap().manifest;
    assert!(manifest.launches_at(&inputs.sizes).unwrap()[0].grid[0].resolve::<u32>(&inputs.sizes).unwrap() > 2);
    run_checked(&program, &Emulator::new(), inputs);
}

#[test]
fn each_refusal_has_its_reason() {
    let text = Case::plain([1, 1, 20, 40, 16, 16], Scalar::F16).text();
    let edits = [
        ("%w = convert f16 %e", "%root = sqrt %e\n%w = convert f16 %root", "more than factors, masks and a conversion"),
        ("%w = convert f16 %e", "%large = mul %e, 1e6\n%w = convert f16 %large", "could make them overflow"),
        ("%total = reduce add %e", "%total = reduce add %s0", "a sum is neither"),
        ("%v over j", "%v over j waves (2, 2)", "hints that only a kernel of its own can follow"),
    ];
    let deep = Case::plain([1, 1, 20, 40, 600, 16], Scalar::F16).text();
    let edited = edits.map(|(from, to, reason)| (text.replace(from, to), reason));
    for (text, reason) in edited.into_iter().chain([(deep, "more than 1024 bytes")]) {
        let found = fusions(&program(&text), Target::default());
        assert!(found.iter().any(|own| own.as_ref().is_err_and(|own| own.contains(reason))), "{found:?}\n{text}");
        run_checked(&program(&text), &Emulator::new(), Inputs::default());
    }
}

#[test]
fn explain_names_the_rule_or_what_stops_it() {
    let shell = crate::cli::Shell::new();
    let text = shell.run("gen attention --batch 1 --heads 2 --queries 40 --keys 40 --depth 16 --type f16", "").stdout;
    assert!(shell.run("explain -", &text).stdout.contains("streaming"));
    let wanted = include_str!("../../graphs/window_attention.ord").replace("temp weights", "output weights");
    assert!(shell.run("explain -", &wanted).stdout.contains("does not apply: `weights` is wanted in memory"));
}

#[test]
fn attention_needs_no_scratch_on_cdna() {
    for (target, depth) in ["gfx942", "gfx950"].into_iter().flat_map(|name| [64, 128, 256].map(|depth| (name, depth))) {
        let plain = Case::plain([16, 4, 4096, 4096, depth, depth], Scalar::Bf16);
        let causal = Case { is_causal: true, ..plain.clone() };
        let biased = Case { window: Some(1024), bias: Some(Bias::Loaded), ..causal.clone() };
        let paged = Case { sizes: [16, 4, 1, 4096, depth, depth], page: Some(16), has_lengths: true, ..plain.clone() };
        for case in [plain, causal, biased, paged] {
            let kernels = ordinate::compile(&program(&case.text()), target.parse().unwrap()).unwrap().manifest.kernels;
            assert!(kernels.iter().all(|kernel| kernel.scratch_bytes == Some(0)), "{target} {case:?}");
        }
    }
}

/// Shapes that take several turns of every loop. The assembler of CUDA 13.0 miscompiled the first while its queries were in registers.
pub fn long_cases() -> Vec<Case> {
    let causal = |sizes| Case { is_causal: true, hints: "workgroups 132", ..Case::plain(sizes, Scalar::Bf16) };
    vec![
        causal([1, 1, 256, 256, 128, 128]),
        Case { hints: "workgroups 1", ..causal([1, 1, 300, 300, 256, 256]) },
        Case { hints: "workgroups 1", bias: Some(Bias::Loaded), window: Some(130), ..causal([1, 1, 384, 384, 64, 64]) },
        Case { hints: "workgroups 1", ..Case::plain([3, 1, 1, 400, 128, 128], Scalar::F16) },
    ]
}

#[test]
fn hopper_keeps_no_unchanging_factor_in_registers() {
    for (program, inputs) in long_cases().iter().map(Case::problem) {
        let text = check_lowered(&program, inputs).to_string();
        let first = text.lines().find(|line| line.contains("= mma ")).unwrap();
        assert_eq!(first.matches("panels").count(), 2, "{first}");
    }
}

#[test]
fn keys_of_one_element_leave_room_in_lds() {
    let plain = Case::plain([2, 1, 61, 64, 1, 72], Scalar::F32);
    let (program, inputs) = Case { has_lengths: true, divides_last: false, is_at_launch: true, ..plain }.problem();
    run_checked(&program, &Emulator::with_target("gfx90a".parse().unwrap()), inputs);
}

#[test]
fn loaded_scores_leave_room_in_lds() {
    let plain = Case::plain([1, 3, 22, 64, 72, 128], Scalar::F32);
    let (program, inputs) = Case { is_causal: true, has_queries: false, divides_last: false, ..plain }.problem();
    emulators().for_each(|emulator| drop(run_checked(&program, &emulator, inputs.clone())));
}

/// Takes a case through the passes and lowering, which refuses a kernel that needs too much LDS.
fn check_fits(case: &Case, target: Target) {
    let (mut program, machine) = (program(&case.text()), target.machine());
    Pipeline::standard().run(&mut program, &machine).unwrap();
    assert_eq!(lower(&program, &machine, &Simplifier::default(), &[]).err(), None, "{target} {case:?}");
}

#[test]
fn a_third_stage_leaves_room_for_weights_that_are_exchanged() {
    let plain = Case::plain([1, 1, 64, 128, 1, 256], Scalar::F16);
    for has_queries in [false, true] {
        check_fits(&Case { has_queries, ..plain.clone() }, "sm_86".parse().unwrap());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..crate::gemm::count(40, 8000) })]

    /// Nothing is run, so this reaches more and larger problems.
    #[test]
    fn the_chosen_tiles_fit_lds(
        mut case in cases(&[Scalar::F16, Scalar::Bf16, Scalar::F32], 4),
        depths in prop::array::uniform2(select(vec![1, 20, 64, 128, 256])),
        has_queries: bool,
        target in select(Vec::from_iter(Target::all())),
    ) {
        case.sizes[4..].copy_from_slice(&depths);
        check_fits(&Case { has_queries, ..case }, target);
    }
}
