//! Matrix products, against their definition in plain Rust.

use crate::cli::Shell;
use crate::{amd_targets, any_amd_target, emulators, machine_code, program, run_checked, seeded};
use ordinate::generate::{Activation, Gemm, GemmLayout, Size};
use ordinate::ir::{Contents, MatrixInstruction, Program, Scalar, SumSplit};
use ordinate::runtime::Device;
use ordinate::transforms::{Fuse, FusionRule, GroupSize, Pipeline, Verdict, prove};
use ordinate::{Compiler, Emulator, Inputs, Target};
use proptest::prelude::*;
use std::num::NonZeroU32;

const TYPES: [Scalar; 4] = [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64];

fn layouts() -> [GemmLayout; 4] {
    ["nn", "nt", "tn", "tt"].map(|name| name.parse().unwrap())
}

/// A product, with the values of its batch, `m`, `n` and `k`.
#[derive(Clone, Debug)]
pub struct Case {
    pub gemm: Gemm,
    sizes: [usize; 4],
}

impl Case {
    pub fn new([m, n, k]: [usize; 3], scalar: Scalar) -> Self {
        Self { gemm: Gemm::new([m, n, k].map(|size| size as u64), scalar), sizes: [1, m, n, k] }
    }

    fn scalar_of(&self, buffer: &str) -> Scalar {
        match buffer {
            "a" => self.gemm.scalar,
            "b" => self.gemm.scalar_b.unwrap_or(self.gemm.scalar),
            "a_scale" | "b_scale" => Scalar::E8M0,
            _ => self.gemm.result_type(),
        }
    }

    /// Small whole numbers, so that every sum is exact in any order, and only the last rounding is left.
    fn inputs(&self) -> Inputs {
        let ([batch, m, n, k], mut inputs) = (self.sizes, Inputs::default());
        let (c, bias) = (if self.gemm.beta == 0.0 { 0 } else { batch * m * n }, if self.gemm.has_bias { n } else { 0 });
        let blocks = self.gemm.scale_block.map_or(0, |block| batch * k / block.get() as usize);
        let counts = [
            ("a", batch * m * k),
            ("b", batch * k * n),
            ("c", c),
            ("bias", bias),
            ("a_scale", m * blocks),
            ("b_scale", n * blocks),
        ];
        for (seed, (name, count)) in (1u64..).zip(counts) {
            let scalar = self.scalar_of(name);
            let mut bytes = vec![0; count * scalar.bytes()];
            for index in 0..count {
                let hash = (index as u64 + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let number = ((hash ^ hash >> 31).wrapping_mul(hash | 1) >> 40) % 9;
                let number =
                    if scalar == Scalar::E8M0 { f64::from(1 << (number % 3)) / 2.0 } else { number as f64 - 4.0 };
                scalar.write(&mut bytes, index, scalar.bits_of(number));
            }
            let bytes = if scalar.bits() < 8 { scalar.pack(&bytes) } else { bytes };
            inputs.contents.extend((count > 0).then(|| (name.to_owned(), bytes)));
        }
        for (size, value) in
            self.gemm.batch.iter().map(|size| (size, batch)).chain(self.gemm.sizes.iter().zip([m, n, k]))
        {
            if let Size::Argument(name) = size {
                inputs = inputs.size(name, value as i128);
            }
        }
        if let Some(GroupSize::Argument(name)) = &self.gemm.group { inputs.size(name, 3) } else { inputs }
    }

    fn check_result(&self, contents: &Contents) {
        let ([batch, m, n, k], gemm, scalar) = (self.sizes, &self.gemm, self.gemm.result_type());
        let numbers = |name: &str| -> Vec<f64> {
            let (bytes, scalar) = (contents.get(name).cloned().unwrap_or_default(), self.scalar_of(name));
            let bytes = if scalar.bits() < 8 { scalar.unpack(&bytes) } else { bytes };
            (0..bytes.len() / scalar.bytes()).map(|index| scalar.to_f64(scalar.read(&bytes, index))).collect()
        };
        let [a, b, c, bias, d, a_scale, b_scale] = ["a", "b", "c", "bias", "d", "a_scale", "b_scale"].map(numbers);
        let scale = |scales: &[f64], row: usize, l: usize| scales.get((row * k + l) / 32).copied().unwrap_or(1.0);
        assert_eq!(d.len(), batch * m * n);
        for (at, &found) in d.iter().enumerate() {
            let (product, i, j) = (at / (m * n), at / n % m, at % n);
            let term = |l: usize| {
                a[product * m * k + if gemm.layout.0[0] { l * m + i } else { i * k + l }]
                    * b[product * k * n + if gemm.layout.0[1] { j * k + l } else { l * n + j }]
                    * scale(&a_scale, product * m + i, l)
                    * scale(&b_scale, product * n + j, l)
            };
            let x = gemm.alpha * (0..k).map(term).sum::<f64>()
                + gemm.beta * c.get(at).unwrap_or(&0.0)
                + bias.get(j).unwrap_or(&0.0);
            let (expected, slack) = match gemm.activation {
                None => (x, 0.0),
                Some(Activation::Relu) => (x.max(0.0), 0.0),
                Some(Activation::Relu6) => (x.clamp(0.0, 6.0), 0.0),
                Some(_) => (x * (x + 3.0).clamp(0.0, 6.0) / 6.0, 2.0 * scalar.epsilon() * x.abs()),
            };
            let expected = scalar.to_f64(scalar.bits_of(expected));
            assert!(
                (found - expected).abs() <= slack,
                "d[{product}, {i}, {j}] is {found}, not {expected}, in {self:?}"
            );
        }
    }

    pub fn check(&self, device: &dyn Device) {
        self.check_result(&run_checked(&self.gemm.program().unwrap(), device, self.inputs()));
    }
}

pub fn cases() -> impl Strategy<Value = Case> {
    let size = || prop_oneof![1..=4usize, 1..=150usize, (1..=20usize).prop_map(|eights| 8 * eights)];
    let problem = ([size(), size(), size()], 0..4usize, 0..4usize, prop::option::weighted(0.3, 1..=3usize), 0..24u32);
    let remaps = (prop::option::of(0..=5u32), prop::option::of(1..=8u32), 0..6u32);
    let activation = prop::sample::select(vec![Activation::Relu, Activation::Relu6, Activation::HardSwish]);
    let epilogue = prop::option::weighted(0.4, (-2..=2i32, -2..=2i32, any::<bool>(), prop::option::of(activation)));
    let tile = prop::option::of(([5..=7u32, 5..=7u32], 4..=5u32, 1..=3u32));
    (problem, remaps, epilogue, tile, [prop::bool::weighted(0.25); 2]).prop_map(
        |((sizes, scalar, layout, batch, run_time), (group, dies, split), epilogue, tile, [is_async, is_ping_pong])| {
            let mut case = Case::new(sizes, TYPES[scalar]);
            let gemm = &mut case.gemm;
            (gemm.layout, gemm.batch, case.sizes[0]) =
                (layouts()[layout], batch.map(|size| (size as u64).into()), batch.unwrap_or(1));
            for axis in (0..3).filter(|axis| run_time < 8 && run_time >> axis & 1 == 1) {
                gemm.sizes[axis] = Size::Argument(["M", "N", "K"][axis].to_owned());
                gemm.multiple = if sizes.iter().all(|size| size % 8 == 0) { 8 } else { 1 };
            }
            gemm.group =
                group.map(|size| NonZeroU32::new(size).map_or(GroupSize::Argument("G".to_owned()), GroupSize::Fixed));
            (gemm.dies, gemm.is_async, gemm.is_ping_pong) = (dies.and_then(NonZeroU32::new), is_async, is_ping_pong);
            gemm.split = [
                None,
                None,
                Some(SumSplit::Stream),
                Some(SumSplit::Stream),
                Some(SumSplit::Count(2)),
                Some(SumSplit::Count(5)),
            ][split as usize];
            if let Some((alpha, beta, has_bias, activation)) = epilogue {
                (gemm.alpha, gemm.beta, gemm.has_bias, gemm.activation) =
                    (f64::from(alpha) + 0.5, beta.into(), has_bias, activation);
            }
            if let Some(([rows, columns], depth, stages)) = tile {
                let depth = if gemm.scalar == Scalar::F64 { 8 } else { 1 << depth };
                let stages = if gemm.scalar.bytes() > 2 { stages.min(2) } else { stages };
                (gemm.tile, gemm.stages) = (Some([1 << rows, 1 << columns, depth]), Some(stages));
            }
            // A piece has at least 128 terms.
            if gemm.split.is_some() {
                case.sizes[3] *= 3;
                if let Size::Fixed(depth) = &mut gemm.sizes[2] {
                    *depth *= 3;
                }
            }
            case
        },
    )
}

/// Factors of 8 bits and fewer, in any mix, and perhaps with scales.
pub fn narrow_cases() -> impl Strategy<Value = Case> {
    let small = || prop::sample::select([&Scalar::NARROW[..7], &[Scalar::I8; 2]].concat());
    let other = prop::option::of(prop_oneof![3 => small(), 1 => prop::sample::select(&TYPES[..3])]);
    let result = prop::option::weighted(0.3, prop::sample::select(vec![Scalar::Bf16, Scalar::F32, Scalar::F6E3M2]));
    (cases(), small(), other, result, prop::bool::weighted(0.4)).prop_map(|(mut case, a, b, result, has_scales)| {
        let gemm = &mut case.gemm;
        (gemm.scalar, gemm.scalar_b, gemm.result, gemm.scale_block) =
            (a, b, result, NonZeroU32::new(32 * u32::from(has_scales)));
        (gemm.tile, gemm.stages, gemm.multiple) =
            (gemm.tile.filter(|tile| tile[2] > 8), gemm.stages.map(|stages| stages.min(2)), 1);
        gemm.activation = gemm.activation.filter(|&own| own != Activation::HardSwish);
        let group = if [Some(a), b, result].into_iter().flatten().any(|own| own.bits() < 8) { 4 } else { 1 };
        for (axis, multiple) in [group, group, if has_scales { 32 } else { group }].into_iter().enumerate() {
            case.sizes[1 + axis] = case.sizes[1 + axis].next_multiple_of(multiple);
            if let Size::Fixed(size) = &mut gemm.sizes[axis] {
                *size = case.sizes[1 + axis] as u64;
            }
        }
        case
    })
}

/// Those that gfx950 has instructions with scales for. The hint fails if one is not used.
fn scaled_cases() -> impl Strategy<Value = Case> {
    let all = Vec::from_iter(MatrixInstruction::ALL.iter().filter(|own| own.scales.is_some()));
    (cases(), prop::sample::select(all), prop::bool::weighted(0.8)).prop_map(|(mut case, instruction, has_scales)| {
        let gemm = &mut case.gemm;
        gemm.scalar_b = Some(instruction.second_input);
        (gemm.scalar, gemm.instruction, gemm.scale_block) =
            (instruction.input, Some(instruction), NonZeroU32::new(32 * u32::from(has_scales)));
        (gemm.tile, gemm.waves, gemm.stages, gemm.multiple) = (None, None, gemm.stages.map(|_| 1), 1);
        gemm.activation = gemm.activation.filter(|&own| own != Activation::HardSwish);
        if instruction.is_packed(0) || instruction.is_packed(1) {
            gemm.layout = "nt".parse().unwrap();
        }
        case.sizes[3] = (3 * case.sizes[3]).next_multiple_of(32);
        if !has_scales || matches!(gemm.sizes[2], Size::Fixed(_)) {
            gemm.sizes[2] = Size::Fixed(case.sizes[3] as u64);
        }
        case
    })
}

pub fn count(sample: u32, full: u32) -> ProptestConfig {
    seeded(if std::env::var_os("ORDINATE_FULL").is_some() { full } else { sample })
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..count(30, 400) })]

    #[test]
    fn narrow_products_equal_their_definition(case in narrow_cases(), target in any_amd_target()) {
        case.check(&Emulator::with_target(target));
    }

    #[test]
    fn instructions_with_scales_serve_ragged_and_split_products(case in scaled_cases()) {
        let emulator = Emulator::with_target("gfx950".parse().unwrap());
        case.check(&emulator);
        // The reference gives the lowered program the same meaning. A split has too many workgroups for it.
        if case.gemm.split.is_none() {
            let compiler = Compiler::new("gfx950".parse().unwrap()).variants(false);
            let text = compiler.compile(&case.gemm.program().unwrap()).unwrap().program.to_string();
            let Inputs { sizes, mut contents, .. } = case.inputs();
            contents.insert("d".to_owned(), vec![0; 4 * case.sizes[..3].iter().product::<usize>()]);
            text.parse::<ordinate::ir::Program>().unwrap().evaluate(&sizes, &mut contents).unwrap();
            case.check_result(&contents);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..count(60, 1000) })]

    #[test]
    fn random_products_equal_their_definition(case in cases(), target in any_amd_target()) {
        case.check(&Emulator::with_target(target));
    }

    /// With few compute units, a span of StreamK covers several tiles, and some rows of tiles are left whole.
    #[test]
    fn split_products_equal_their_definition_on_any_number_of_units(
        case in cases().prop_filter("it is split", |case| case.gemm.split.is_some()),
        target in any_amd_target(),
        units in prop::sample::select(vec![1, 1, 2, 3, 7]),
    ) {
        let mut machine = target.machine();
        machine.compute_units = units;
        let (program, emulator) = (case.gemm.program().unwrap(), Emulator::with_target(target));
        let compilation = ordinate::Compiler::new(Target::describe(target.name(), machine).unwrap()).variants(false).compile(&program).unwrap();
        prop_assert_eq!(compilation.unproved, []);
        let outcome = ordinate::run(&program, &compilation.executable, &emulator, case.inputs()).unwrap();
        prop_assert_eq!(outcome.mismatch, None);
        case.check_result(&outcome.contents);
    }
}

#[test]
fn stream_k_is_proved_with_all_its_sizes_given_at_launch() {
    let mut gemm = Gemm::new(["M", "N", "K"], Scalar::F16);
    (gemm.split, gemm.tile) = (Some(SumSplit::Stream), Some([64, 64, 16]));
    assert_eq!(
        Compiler::new(Target::default()).variants(false).compile(&gemm.program().unwrap()).unwrap().unproved,
        []
    );
}

#[test]
fn the_compiler_splits_streams_and_repacks_where_that_pays() {
    let kernels_on = |target: &str, sizes: [u64; 3]| {
        let compilation =
            ordinate::Compiler::new(target.parse().unwrap()).compile(&Gemm::new(sizes, Scalar::F16).program().unwrap());
        Vec::from_iter(compilation.unwrap().program.kernels().map(|kernel| kernel.name.clone())).join(" ")
    };
    let kernels = |sizes| kernels_on("sm_90a", sizes);
    assert_eq!(kernels([4096; 3]), "contract");
    assert_eq!(kernels([256, 256, 65_536]), "contract.pieces contract");
    assert_eq!(kernels_on("gfx942", [5120, 4096, 8192]), "contract contract.segments contract");
    assert_eq!(kernels([4095; 3]), "a.aligned b.aligned contract d.aligned");

    let mut case = Case::new([513, 515, 517], Scalar::F16);
    (case.gemm.has_bias, case.gemm.layout) = (true, "tn".parse().unwrap());
    case.check(&Emulator::new());
}

#[test]
fn a_persistent_kernel_takes_its_tiles_in_turns() {
    let product = crate::program(
        "param M: 0..=999\ninput a: f16[M, 40]\ninput b: f16[40, 70]\noutput d: f32[M, 70]\ndim m: M\ndim n: 70\ndim k: 40
         contract a[m, k], b[k, n] -> d[m, n] tile (32, 32, 16) workgroups 4",
    );
    assert_eq!(ordinate::compile(&product, Target::default()).unwrap().manifest.launches[0].grid[0].to_string(), "4");
    for rows in [0, 1, 100, 128] {
        run_checked(&product, &Emulator::new(), Inputs::default().size("M", rows));
    }
}

/// Ragged tiles of 16-bit elements load one half of a register and clear the other.
#[test]
fn halves_of_registers_do_not_overwrite_each_other() {
    for (sizes, tile) in [([5, 5, 5], None), ([2, 16, 5], Some([32, 16, 16]))] {
        let mut case = Case::new(sizes, Scalar::F16);
        (case.gemm.waves, case.gemm.tile) = (Some([2, 2]), tile);
        for target in ["gfx1100", "gfx1201"].map(|name| name.parse().unwrap()) {
            case.check(&Emulator::with_target(target));
            assert!(machine_code(&case.gemm.program().unwrap(), target).contains("s_endpgm"));
        }
    }
}

/// The reference evaluator runs the kernel itself here, with the copies landing only when they are awaited.
#[test]
fn nvidia_kernels_equal_the_definition_on_the_reference_evaluator() {
    let target: Target = "sm_90".parse().unwrap();
    for (scalar, layout) in
        layouts().map(|layout| (Scalar::F16, layout)).into_iter().chain(TYPES.into_iter().zip(layouts()).skip(1))
    {
        let mut case = Case::new([40, 72, 104], scalar);
        (case.gemm.layout, case.gemm.tile) = (layout, Some([64, 64, 32]));
        let mut tiled = case.gemm.program().unwrap();
        Pipeline::standard().run(&mut tiled, &target.machine()).unwrap();
        let (text, inputs) = (tiled.to_string(), case.inputs());
        assert!(text.contains(" async") && text.contains(" matrices") == (scalar.bytes() == 2), "{text}");
        let mut contents = inputs.contents;
        contents.insert("d".to_owned(), vec![0; 40 * 72 * scalar.bytes()]);
        let hasty: Program = text.replace("await 2", "await 3").parse().unwrap();
        let fault = hasty.expect(&inputs.sizes, 32, contents.clone()).unwrap_err();
        assert!(fault.to_string().contains("nothing has written"), "{fault}");
        let buffers = text.parse::<Program>().unwrap().expect(&inputs.sizes, 32, contents).unwrap();
        case.check_result(&buffers.iter().map(|buffer| (buffer.name().to_owned(), buffer.bytes())).collect());
    }
    let ptx = machine_code(&Gemm::new([4096; 3], Scalar::F16).program().unwrap(), target);
    assert!(["mma.sync.aligned.m16n8k16", "ldmatrix", "cp.async.cg"].iter().all(|name| ptx.contains(name)));
    assert!(!ptx.contains("ld.global"), "{ptx}");
}

#[test]
fn every_instruction_of_every_target_is_used_and_right() {
    for emulator in emulators() {
        let machine = Target::for_device(&emulator).unwrap().machine();
        for instruction in machine.matrix_instructions.into_iter().chain(["fma_f32".parse().unwrap()]) {
            let (mut case, before) = (Case::new([64, 64, 64], instruction.input), emulator.counters().matrix_ops);
            (case.gemm.instruction, case.gemm.tile) =
                (Some(instruction), Some([64, 64, instruction.shape()[2].max(32) as u32]));
            if instruction.scales.is_some() {
                (case.gemm.layout, case.gemm.scale_block) = ("nt".parse().unwrap(), NonZeroU32::new(32));
                case.gemm.scalar_b = Some(instruction.second_input);
            }
            case.check(&emulator);
            let expected =
                if instruction.lanes() == 1 { 0 } else { 64 * 64 * 64 / instruction.shape().iter().product::<usize>() };
            assert_eq!(emulator.counters().matrix_ops - before, expected as u64, "{instruction:?}");
        }
    }
}

#[test]
fn each_fragment_holds_each_point() {
    for instruction in MatrixInstruction::ALL {
        let [m, n, k] = instruction.shape();
        assert!(instruction.lanes() == 1 || instruction.name.contains(&format!("_{m}x{n}x{k}_")));
        for (fragment, points) in instruction.fragments.iter().zip([m * k, n * k, m * n]) {
            let all = (0..instruction.lanes())
                .flat_map(|lane| (0..fragment.elements()).map(move |place| fragment.point(lane, place)));
            assert_eq!(all.collect::<std::collections::HashSet<_>>().len(), points, "{instruction:?}");
        }
    }
}

fn open_product() -> Gemm {
    let mut gemm = Gemm::new(["M", "N", "K"].map(|name| name.parse::<Size>().unwrap()), Scalar::F16);
    (gemm.batch, gemm.group, gemm.dies, gemm.has_bias) = ("B".parse().ok(), "G".parse().ok(), NonZeroU32::new(8), true);
    gemm
}

pub fn check_run_time_sizes(device: &dyn Device) {
    let gemm = open_product();
    let program = gemm.program().unwrap();
    let executable = ordinate::compile(&program, Target::for_device(device).unwrap()).unwrap();
    assert_eq!(executable.manifest.launches.len(), 1);
    for sizes in [[1, 1, 1, 1], [2, 129, 257, 33], [1, 520, 7, 64], [3, 16, 300, 5]] {
        let case = Case { gemm: gemm.clone(), sizes };
        let outcome = ordinate::run(&program, &executable, device, case.inputs()).unwrap();
        assert_eq!(outcome.mismatch, None);
        case.check_result(&outcome.contents);
    }
}

#[test]
fn one_kernel_serves_several_sizes() {
    for target in ["gfx950", "gfx1100", "sm_80", "sm_90"] {
        ordinate::compile(&open_product().program().unwrap(), target.parse().unwrap()).unwrap();
    }
    check_run_time_sizes(&Emulator::new());
}

/// Sums that are rounded, and a result in which they cancel.
pub fn check_random_data(device: &dyn Device) {
    for (scalar, sizes) in TYPES.into_iter().flat_map(|scalar| [(scalar, [48, 40, 1000]), (scalar, [1, 1, 3000])]) {
        let contents = run_checked(&Gemm::new(sizes, scalar).program().unwrap(), device, Inputs::default());
        assert!(contents["d"].iter().any(|&byte| byte != 0));
    }
}

#[test]
fn rounded_sums_meet_the_bound_and_a_lost_term_does_not() {
    check_random_data(&Emulator::new());
    for scalar in [Scalar::F16, Scalar::F32] {
        let whole = Gemm::new([32, 32, 1000], scalar).program().unwrap();
        let text = whole.to_string().replace(
            "flatten (m, k) -> a",
            "dim short: 999\npad k -> short offset 0\njoin (m, short) -> a strides (1000, 1)",
        );
        let executable = ordinate::compile(&text.parse().unwrap(), Target::default()).unwrap();
        assert!(ordinate::run(&whole, &executable, &Emulator::new(), Inputs::default()).unwrap().mismatch.is_some());
    }
}

#[test]
fn the_default_kernels_have_no_scratch_and_no_bank_conflicts() {
    let others = amd_targets()
        .flat_map(|target| TYPES.into_iter().zip(layouts()).map(move |(scalar, layout)| (target, scalar, layout)));
    let headline = layouts().map(|layout| (Target::default(), Scalar::F16, layout));
    for (index, (target, scalar, layout)) in
        headline.into_iter().chain(others).enumerate().filter(|case| case.0 < 4 || crate::is_sampled(case.0, 3))
    {
        // With one compute unit, a small problem gets the tile of a large one, and can be run.
        let (mut case, mut machine) = (Case::new([256, 256, 128], scalar), target.machine());
        (case.gemm.layout, machine.compute_units) = (layout, 1);
        let mut large = Gemm::new([4096; 3], scalar);
        large.layout = layout;
        let [small, large] = [(&case.gemm, Target::describe(target.name(), machine).unwrap()), (&large, target)]
            .map(|(gemm, target)| ordinate::compile(&gemm.program().unwrap(), target).unwrap());
        let [small_kernel, large_kernel] = [&small, &large].map(|executable| &executable.manifest.kernels[0]);
        assert_eq!([small_kernel.scratch_bytes, large_kernel.scratch_bytes], [Some(0); 2], "{case:?} on {target}");
        assert!(index >= 4 || small_kernel.lds_bytes == large_kernel.lds_bytes, "{case:?} has another tile");
        let emulator = Emulator::with_target(target);
        case.check_result(
            &ordinate::run(&case.gemm.program().unwrap(), &small, &emulator, case.inputs()).unwrap().contents,
        );
        assert_eq!(emulator.counters().lds_bank_conflicts, 0, "{case:?} on {target}");
    }
}

#[test]
fn the_epilogue_is_fused_by_the_fusion_pass() {
    for m in ["70", "M"] {
        let mut case = Case::new([70, 90, 40], Scalar::Bf16);
        (case.gemm.sizes[0], case.gemm.beta, case.gemm.has_bias) = (m.parse().unwrap(), 2.0, true);
        let program = case.gemm.program().unwrap();
        let [apart, fused] = [Fuse::off(), Fuse::default()].map(|fuse| {
            let (compilation, emulator) =
                (Compiler::new(Target::default()).fusion(fuse).compile(&program).unwrap(), Emulator::new());
            case.check_result(
                &ordinate::run(&program, &compilation.executable, &emulator, case.inputs()).unwrap().contents,
            );
            let outcome = compilation.explanation.fusions[0].outcome.clone().ok();
            (compilation.executable.manifest.launches.len(), outcome, emulator.counters().global_bytes)
        });
        assert_eq!([(apart.0, apart.1), (fused.0, fused.1)], [(2, None), (1, Some(FusionRule::Epilogue))]);
        assert!(fused.2 < apart.2);
    }
}

const SQUARE: &str = "dim m: 48\ndim n: 48\ndim k: 48\ninput a: f32[48, 48]\ninput b: f32[48, 48]\nflatten (m, k) -> a\nflatten (k, n) -> b\n";

#[test]
fn contractions_of_other_shapes_and_their_neighbours() {
    let cases = [
        // Several dimensions in each role, and a transposed result.
        (1, "dim h: 3\ndim i: 5\ndim j: 7\ndim p: 4\ndim q: 6\ndim n: 9\ninput a: f16[5, 4, 3, 7, 6]\ninput b: f16[6, 9, 3, 4]\noutput d: f32[9, 7, 3, 5]
             flatten (i, p, h, j, q) -> a\nflatten (q, n, h, p) -> b\nflatten (n, j, h, i) -> d\ncontract a[i, p, h, j, q], b[q, n, h, p] -> d[n, j, h, i]".to_owned()),
        // A dot product, and an outer one.
        (1, "dim k: 77\ninput a: f64[77]\noutput d: f64[1]\ndim one: 1\nflatten k -> a\nflatten one -> d\ncontract a[k], a[k] -> d[one]".to_owned()),
        (1, "dim m: 33\ndim n: 5\ninput a: f32[33]\ninput b: f32[5]\noutput d: f32[33, 5]\nflatten m -> a\nflatten n -> b\nflatten (m, n) -> d\ncontract a[m], b[n] -> d[m, n]".to_owned()),
        // A padded convolution, as a product with a sliding window.
        (1, "dim x: 50\ndim tap: 3\ndim i: 8\ndim o: 20\ndim padded: 52\ndim inner: 50\ninput a: f16[50, 8]\ninput w: f16[3, 8, 20]\noutput d: f16[50, 20]
             join (x, tap) -> padded strides (1, 1)\npad padded -> inner offset 1\nflatten (inner, i) -> a\nflatten (tap, i, o) -> w\nflatten (x, o) -> d
             contract a[x, tap, i], w[tap, i, o] -> d[x, o]".to_owned()),
        // A sum into its own output.
        (1, format!("{SQUARE}inout d: f32[48, 48]\nflatten (m, n) -> d\nmap add {{\n%a = load a[m, k]\n%b = load b[k, n]\n%d = load d[m, n]\n%p = contract %a, %b over k\n%s = add %p, %d\nstore %s -> d[m, n]\n}}")),
        // A copy on each side.
        (1, format!("{SQUARE}temp t: f32[48, 48]\ntemp u: f32[48, 48]\noutput d: f32[48, 48]\nflatten (k, m) -> t\nflatten (m, n) -> u\nflatten (n, m) -> d
                     copy a[m, k] -> t[m, k]\ncontract t[m, k], b[k, n] -> u[m, n]\ncopy u[m, n] -> d[m, n]")),
        // A computed factor joins its product. A second product stays apart.
        (2, format!("{SQUARE}temp t: f32[48, 48]\ntemp u: f32[48, 48]\noutput d: f32[48, 48]\nflatten (m, k) -> t\nflatten (m, n) -> u\nflatten (m, k) -> d
                     map square {{\n%a = load a[m, k]\n%s = mul %a, %a\nstore %s -> t[m, k]\n}}\ncontract t[m, k], b[k, n] -> u[m, n]\ncontract u[m, n], b[k, n] -> d[m, k]")),
    ];
    for ((launches, text), target) in cases.into_iter().zip(amd_targets().cycle()) {
        let program = program(&text);
        assert_eq!(ordinate::compile(&program, target).unwrap().manifest.launches.len(), launches, "{text}");
        run_checked(&program, &Emulator::with_target(target), Inputs::default());
    }
}

#[test]
fn the_tiled_kernel_prints_parses_is_proved_and_runs() {
    let mut case = Case::new([100, 70, 50], Scalar::F16);
    (case.gemm.group, case.gemm.dies) = ("2".parse().ok(), NonZeroU32::new(8));
    let mut tiled = case.gemm.program().unwrap();
    Pipeline::standard().run(&mut tiled, &Target::default().machine()).unwrap();
    let parsed: Program = tiled.to_string().parse().unwrap();
    assert_eq!(parsed.to_string(), tiled.to_string());
    let findings = prove(&parsed).unwrap();
    assert_eq!(
        findings.iter().filter(|finding| finding.verdict != Verdict::Proved).collect::<Vec<_>>(),
        [&findings[0]; 0]
    );
    case.check_result(&run_checked(&parsed, &Emulator::new(), case.inputs()));
    run_checked(&parsed, &Emulator::new(), Inputs::default());
    assert_eq!(
        ordinate::check_addresses(&parsed, &ordinate::compile(&parsed, Target::default()).unwrap(), Inputs::default())
            .unwrap(),
        None
    );
}

#[test]
fn bad_products_are_refused_with_the_cause() {
    let shell = Shell::new();
    let refused = |arguments: &str, stdin: &str, cause: &str| {
        let finished = shell.run(arguments, stdin);
        assert!(finished.status == 2 && finished.stderr.contains(cause), "{arguments}: {}", finished.stderr);
    };
    let sizes = "gemm --m 512 --n 512 --k 512";
    refused(&format!("gen {sizes} --type i32"), "", "not of i32");
    refused(&format!("gen {sizes} --type f16 --layout nx"), "", "not one of nn");
    refused(&format!("gen {sizes} --type f16 --tile 96x64x32"), "", "powers of two");
    refused(
        &format!("gen {sizes} --type f16 --tile 64x64"),
        "",
        "--tile needs 3 numbers, separated by `x` or commas, and has 2",
    );
    refused("gen gemm --m 1.5 --n 1 --k 1 --type f16", "", "a whole number");
    refused("gen gemm --m a --n 1 --k 1 --type f16", "", "names a buffer");
    for (flags, cause) in [
        ("--tile 256x256x128", "131072 bytes of LDS"),
        ("--tile 4x4x4", "too small"),
        ("--tile 256x256x16 --waves 1x1", "registers"),
        ("--waves 8x8", "workitems"),
        ("--instruction mma_16x8x16_f16", "it has mfma_16x16x16_f16"),
    ] {
        refused("run -", &shell.generate(&format!("{sizes} --type f16 {flags}")), cause);
    }
}

#[test]
fn a_product_may_overwrite_its_factor() {
    let in_place = SQUARE.replace("input a", "inout a")
        + "user at: 2304\nflatten (m, n) -> at\ncontract a[m, k], b[k, n] -> a[m, n] via at";
    run_checked(&program(&in_place), &Emulator::new(), Inputs::default());
}

/// With a cache that holds everything, a die fetches each panel that its tiles touch once, and each line of `d`.
#[test]
fn the_remaps_give_the_misses_that_their_footprints_predict() {
    let finished = Shell::new().run("bench cache 256x1024x64 --group 4 --cache-model dies=4 --json", "");
    let report: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!((finished.status, &report["modelled"]), (0, &true.into()));
    let misses: Vec<u64> = (0..4).map(|order| report["cases"][order]["total"]["misses"].as_u64().unwrap()).collect();
    // There are 8 by 16 tiles of 32 by 64. A row of them reads 32 lines of `a`, and a column 64 of `b`.
    let lines = |rows: u64, columns: u64| 4 * (32 * rows + 64 * columns) + 4096;
    assert_eq!(misses, [lines(8, 4), lines(2, 16), lines(2, 16), lines(4, 8)]);
}

#[test]
fn products_are_right_for_a_machine_with_narrow_vectors() {
    for (index, (scalar, layout)) in TYPES.into_iter().flat_map(|scalar| layouts().map(|own| (scalar, own))).enumerate()
    {
        let target = amd_targets().cycle().nth(index).unwrap();
        let (mut case, mut machine) = (Case::new([64, 72, 40], scalar), target.machine());
        (case.gemm.layout, machine.vector_bytes) = (layout, [4, 8][index % 2]);
        let mut program = case.gemm.program().unwrap();
        Pipeline::standard().run(&mut program, &machine).unwrap();
        case.check_result(&run_checked(&program, &Emulator::with_target(target), case.inputs()));
    }
}
