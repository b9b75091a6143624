//! The main loop of AMD's products: its instructions, accumulation registers and descriptors.

use crate::gemm::Case;
use crate::{amd_targets, machine_code, numbers, program, stored};
use ordinate::emulator::{CodeObject, Launch, Memory};
use ordinate::generate::Gemm;
use ordinate::ir::{Scalar, SumSplit};
use ordinate::{Compiler, Emulator, Inputs, Target};
use std::num::NonZeroU32;

/// The instructions of the loop that has the most MFMAs.
fn main_loop(assembly: &str) -> Vec<&str> {
    let blocks = assembly.split("\n.LBB").filter_map(|block| Some(block.split_once("s_cbranch_scc1")?.0));
    let block = blocks.max_by_key(|block| block.matches("v_mfma").count()).unwrap();
    block
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next())
        .filter(|word| !word.starts_with(';'))
        .collect()
}

#[test]
fn the_main_loop_on_gfx942_is_nearly_all_mfmas() {
    let mut case = Case::new([8192; 3], Scalar::Bf16);
    case.gemm.layout = "nt".parse().unwrap();
    let compilation = Compiler::new(Target::default()).listings(true).compile(&case.gemm.program().unwrap()).unwrap();
    assert!(compilation.executable.manifest.kernels.iter().all(|kernel| kernel.scratch_bytes == Some(0)));
    let assembly = compilation.listings.unwrap().assembly;
    let all = main_loop(&assembly);
    let count = |start: &str| all.iter().filter(|own| own.starts_with(start)).count();
    // Two of these take 32 cycles.
    let mfmas = count("v_mfma_f32_16x16x16");
    assert!(
        (all.len() + 1 - mfmas) as f64 <= 1.1 * mfmas as f64 / 2.0 && 10 * (count("v_") - mfmas) <= mfmas,
        "{all:?}"
    );
    assert!(all.split(|own| own.starts_with("v_mfma")).all(|run| run.len() <= 8), "{all:?}");
}

/// The store of one row is guarded, and so is the read of its scales.
#[test]
fn an_instruction_with_scales_runs_with_all_its_lanes() {
    for scalar in [Scalar::F8E4M3, Scalar::F4E2M1] {
        let mut case = Case::new([1, 10, 64], scalar);
        (case.gemm.layout, case.gemm.scale_block, case.gemm.split) =
            ("nt".parse().unwrap(), NonZeroU32::new(32), Some(SumSplit::Stream));
        case.check(&Emulator::with_target("gfx950".parse().unwrap()));
    }
}

/// The largest tile, whose sums are in the accumulation registers.
#[test]
fn large_tiles_are_right_and_have_no_bank_conflicts() {
    for (target, scalar) in
        [("gfx90a", Scalar::Bf16), ("gfx942", Scalar::Bf16), ("gfx950", Scalar::F16), ("gfx950", Scalar::F8E4M3)]
    {
        for (layout, sizes) in [("nt", [256, 256, 384]), ("tn", [272, 240, 336])] {
            let (mut case, emulator) = (Case::new(sizes, scalar), Emulator::with_target(target.parse().unwrap()));
            (case.gemm.layout, case.gemm.tile) =
                (layout.parse().unwrap(), Some([256, 256, 128 / scalar.bytes() as u32]));
            case.check(&emulator);
            assert_eq!(emulator.counters().lds_bank_conflicts, 0, "{target} {layout} {scalar}");
        }
    }
}

#[test]
fn each_way_of_moving_operands_is_taken_and_right() {
    type Hints = fn(&mut Gemm);
    let ways: [(&str, &str, Hints, &str); 8] = [
        ("gfx950", "nt", |gemm| gemm.is_async = true, "offen lds"),
        ("gfx950", "nt", |gemm| (gemm.is_async, gemm.is_ping_pong) = (true, true), "s_setprio"),
        (
            "gfx950",
            "nt",
            |gemm| (gemm.is_async, gemm.tile, gemm.stages) = (true, Some([256, 128, 64]), Some(3)),
            "offen lds",
        ),
        ("gfx950", "tn", |_| (), "ds_read_b64_tr_b16"),
        ("gfx950", "nn", |gemm| gemm.scalar = Scalar::F8E4M3, "ds_read_b64_tr_b8"),
        ("gfx950", "tt", |gemm| gemm.is_ping_pong = true, "s_setprio"),
        ("gfx942", "nt", |gemm| gemm.is_ping_pong = true, "s_setprio"),
        ("gfx90a", "nn", |gemm| (gemm.is_ping_pong, gemm.tile) = (true, Some([128, 64, 64])), "s_setprio"),
    ];
    for (target, layout, hints, instruction) in ways {
        let (mut case, target) = (Case::new([264, 240, 336], Scalar::Bf16), target.parse::<Target>().unwrap());
        (case.gemm.layout, case.gemm.tile) = (layout.parse().unwrap(), Some([256, 256, 64]));
        hints(&mut case.gemm);
        assert!(machine_code(&case.gemm.program().unwrap(), target).contains(instruction), "{case:?}");
        case.check(&Emulator::with_target(target));
    }
}

#[test]
fn an_operand_that_no_waves_share_passes_lds_by() {
    let mut case = Case::new([16, 250, 520], Scalar::Bf16);
    (case.gemm.layout, case.gemm.tile, case.gemm.waves) = ("nt".parse().unwrap(), Some([16, 128, 128]), Some([1, 4]));
    let lowered = Compiler::new(Target::default()).compile(&case.gemm.program().unwrap()).unwrap().program.to_string();
    assert!(lowered.contains("a.tiles") && !lowered.contains("b.tiles"), "{lowered}");
    case.check(&Emulator::new());
}

/// With one compute unit, these products count as large.
#[test]
fn scales_are_loaded_as_vectors_from_any_layout() {
    let gfx950: Target = "gfx950".parse().unwrap();
    let mut machine = gfx950.machine();
    machine.compute_units = 1;
    let (target, emulator) = (Target::describe("gfx950", machine).unwrap(), Emulator::with_target(gfx950));
    let aiters = "R / 32, k / 256, k / 32 % 4, R % 16, k / 128 % 2, R / 16 % 2";
    for (shape, index, launches) in
        [("256, 64", "R, k / 32", 3), ("64, 256", "k / 32, R", 1), ("8, 8, 4, 16, 2, 2", aiters, 1)]
    {
        let factor = |name: &str, row: &str| {
            let index = index.replace('R', row);
            format!(
                "%{name}0 = load {name}[{row}, k]\n%{name}1 = load {name}s[{index}]\n%{name}2 = convert f32 %{name}0
                %{name}3 = convert f32 %{name}1\n%{name} = mul %{name}2, %{name}3\n"
            )
        };
        let program = program(&format!(
            "input a: f4e2m1[256, 2048]\ninput b: f4e2m1[256, 2048]\ninput as: e8m0[{shape}]\ninput bs: e8m0[{shape}]
            output d: f32[256, 256]\ndim m: 256\ndim n: 256\ndim k: 2048
            map p {{\n{}{}%d = contract %a, %b over k tile (256, 256, 256)\nstore %d -> d[m, n]\n}}",
            factor("a", "m"),
            factor("b", "n")
        ));
        let compilation = Compiler::new(target).listings(true).compile(&program).unwrap();
        assert_eq!(compilation.executable.manifest.launches.len(), launches, "{index}");
        assert!(!compilation.listings.unwrap().assembly.contains("buffer_load_ubyte"), "{index}");
        let mut inputs = Inputs::default();
        for (name, step) in [("as", 5), ("bs", 7)] {
            inputs
                .contents
                .insert(name.to_owned(), (0..256 * 64usize).map(|at| 125 + (at * at / step % 5) as u8).collect());
        }
        assert_eq!(ordinate::run(&program, &compilation.executable, &emulator, inputs).unwrap().mismatch, None);
    }
}

/// The matrices of `a` lie 2 GiB apart, so the last starts past what a descriptor's offset can reach.
#[test]
fn descriptors_reach_past_4_gib() {
    let program = program(
        "input a: f16[3, 1073741824]\ninput b: f16[64, 64]\noutput d: f16[3, 64, 64]\ndim z: 3\ndim m: 64\ndim n: 64\ndim k: 64
        contract a[z, m * 64 + k], b[n, k] -> d[z, m, n] tile (64, 64, 32) waves (2, 2)",
    );
    for target in amd_targets() {
        assert!(machine_code(&program, target).contains("buffer_load"), "{target}");
        let (executable, mut memory) = (ordinate::compile(&program, target).unwrap(), Memory::new());
        let [a, b, d] = [3 << 31, 2 * 4096, 6 * 4096].map(|bytes| memory.allocate(bytes).unwrap());
        for (address, value) in [(a, 1.0), (a + (1 << 31), 2.0), (a + (2 << 31), 3.0), (b, 1.0)] {
            memory.write(address, &stored(Scalar::F16, [value; 4096])).unwrap();
        }
        let launch =
            Launch::new(&executable.manifest.launches[0].kernel, [3, 1, 1], [4 * target.machine().wave_size, 1, 1]);
        let launch = [a, b, d].iter().fold(launch, |launch, address| launch.argument(&address.to_le_bytes()));
        CodeObject::load(&executable.module).unwrap().run(&launch, &mut memory).unwrap();
        let mut sums = vec![0; 6 * 4096];
        memory.read(d, &mut sums).unwrap();
        assert_eq!(
            numbers(Scalar::F16, &sums),
            [[64.0; 4096], [128.0; 4096], [192.0; 4096]].as_flattened(),
            "{target}"
        );
    }
}
