//! What the tile level gives with no code for its case, and kernels that are written at that level.

use crate::cli::Shell;
use crate::examples::example;
use crate::{emulators, filled, program, run_checked, words};
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::Device;
use ordinate::{Compiler, Emulator, Inputs, KernelSchedule, Target, generate};

const PRODUCT: &str = "dim m: 70\ndim n: 40\ndim k: 72\ninput a: f16[70, 72]\noutput d: f32[70, 40]
    flatten (m, k) -> a\nflatten (m, n) -> d\n";

fn floats(bytes: &[u8]) -> Vec<f64> {
    words(bytes).into_iter().map(|bits| f32::from_bits(bits).into()).collect()
}

/// Small whole numbers, whose sums and products are exact.
fn whole(seed: usize, index: usize) -> f64 {
    ((index * 7 + index / 11 + seed) % 9) as f64 - 4.0
}

fn wholes(scalar: Scalar, seed: usize, count: usize) -> Vec<u8> {
    filled(scalar, count, |index| [whole(seed, index), 0.0])
}

/// `a` is `wholes` of seed 0, and `b` is given by `k` and `n`.
fn product([rows, columns, depth]: [usize; 3], b: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let sum = |at: usize| (0..depth).map(|k| whole(0, at / columns * depth + k) * b(k, at % columns)).sum();
    (0..rows * columns).map(sum).collect()
}

/// Runs a program that must be one kernel with no scratch, and returns one of its f32 buffers.
fn one_kernel(program: &Program, device: &dyn Device, inputs: Inputs, output: &str) -> Vec<f64> {
    let target = Target::for_device(device).unwrap();
    let executable = ordinate::compile(program, target).unwrap();
    assert_eq!(executable.manifest.launches.len(), 1, "on {target}:\n{program}");
    assert!(
        executable.manifest.kernels.iter().all(|own| own.scratch_bytes.unwrap_or(0) == 0),
        "on {target}:\n{program}"
    );
    let outcome = ordinate::run(program, &executable, device, inputs).unwrap();
    assert_eq!(outcome.mismatch, None, "on {target}:\n{program}");
    floats(&outcome.contents[output])
}

fn schedule(program: &Program, target: &str) -> KernelSchedule {
    Compiler::new(target.parse().unwrap()).compile(program).unwrap().schedules.remove(0)
}

fn sum_with_transpose(rows: usize, columns: usize) -> Program {
    program(&format!(
        "input a: f32[{rows}, {columns}]\ninput b: f32[{columns}, {rows}]\noutput y: f32[{rows}, {columns}]
         dim i: {rows}\ndim j: {columns}\nflatten (i, j) -> a\nflatten (j, i) -> b\nflatten (i, j) -> y
         map sum {{\n%a = load a[i, j]\n%b = load b[j, i]\n%y = add %a, %b\nstore %y -> y[i, j]\n}}"
    ))
}

pub fn check_single_kernels(device: &dyn Device) {
    let inputs = Inputs::default().buffer("a", wholes(Scalar::F32, 0, 13_000));
    let found =
        one_kernel(&sum_with_transpose(100, 130), device, inputs.buffer("b", wholes(Scalar::F32, 1, 13_000)), "y");
    assert_eq!(found, Vec::from_iter((0..13_000).map(|at| whole(0, at) + whole(1, at % 130 * 100 + at / 130))));

    let with_a = || Inputs::default().buffer("a", wholes(Scalar::F16, 0, 70 * 72));
    let quantised = program(&format!(
        "{PRODUCT}input q: i8[72, 40]\ninput scale: f16[40]\ntemp b: f16[72, 40]
         flatten (k, n) -> q\nflatten n -> scale\nflatten (k, n) -> b
         map dequantise {{\n%q = load q[k, n]\n%wide = convert f16 %q\n%scale = load scale[n]
           %b = mul %wide, %scale\nstore %b -> b[k, n]\n}}
         contract a[m, k], b[k, n] -> d[m, n]"
    ));
    let inputs = with_a().buffer("q", Vec::from_iter((0..72 * 40).map(|at| whole(1, at) as i8 as u8)));
    let found = one_kernel(&quantised, device, inputs.buffer("scale", wholes(Scalar::F16, 2, 40)), "d");
    assert_eq!(found, product([70, 40, 72], |k, n| whole(1, k * 40 + n) * whole(2, n)));

    let gated = program(&format!(
        "{PRODUCT}input b: f16[72, 40]\ninput c: f16[72, 40]\ntemp gate: f32[70, 40]\ntemp up: f32[70, 40]
         flatten (k, n) -> b\nflatten (k, n) -> c\nflatten (m, n) -> gate\nflatten (m, n) -> up
         contract a[m, k], b[k, n] -> gate[m, n]\ncontract a[m, k], c[k, n] -> up[m, n]
         map both {{\n%gate = load gate[m, n]\n%up = load up[m, n]\n%d = mul %gate, %up\nstore %d -> d[m, n]\n}}"
    ));
    let inputs = with_a().buffer("b", wholes(Scalar::F16, 1, 72 * 40)).buffer("c", wholes(Scalar::F16, 2, 72 * 40));
    let [gate, up] = [1, 2].map(|seed| product([70, 40, 72], |k, n| whole(seed, k * 40 + n)));
    assert_eq!(one_kernel(&gated, device, inputs, "d"), Vec::from_iter(gate.iter().zip(up).map(|(a, b)| a * b)));

    let inputs = Inputs::default().buffer("x", wholes(Scalar::F32, 0, 50_000));
    for (row, found) in one_kernel(&example("softmax"), device, inputs, "y").chunks(1000).enumerate() {
        let weight = |column: usize| whole(0, row * 1000 + column).exp();
        let total: f64 = (0..1000).map(weight).sum();
        assert!(found.iter().enumerate().all(|(column, share)| (share * total / weight(column) - 1.0).abs() < 1e-5));
    }
}

#[test]
fn each_of_four_fused_programs_is_one_kernel() {
    let amd = Target::all().filter(|target| target.name().starts_with("gfx"));
    amd.for_each(|target| check_single_kernels(&Emulator::with_target(target)));
}

#[test]
fn a_transposed_operand_moves_in_whole_vectors() {
    for target in ["gfx942", "gfx1201", "sm_90"] {
        let accesses = schedule(&sum_with_transpose(8192, 8192), target).accesses;
        let widths: Vec<_> = accesses.iter().filter(|own| !own.is_lds).map(|own| own.bytes).collect();
        assert_eq!(widths, [[16; 2]; 3], "{accesses:?}");
    }
}

#[test]
fn an_nt_product_reads_no_single_halves_from_lds() {
    for target in ["gfx90a", "gfx942", "gfx950"] {
        let mut gemm = generate::Gemm::new([4096; 3], Scalar::F16);
        (gemm.layout, gemm.instruction) = ("nt".parse().unwrap(), "mfma_16x16x16_f16".parse().ok());
        let code = crate::machine_code(&gemm.program().unwrap(), target.parse().unwrap());
        assert!(code.contains("v_mfma_f32_16x16x16") && code.contains("ds_read"), "{code}");
        assert!(!code.contains("ds_read_u16") && !code.contains("ds_read_i16"), "{code}");
    }
}

pub fn check_tile_product(device: &dyn Device) {
    let inputs = Inputs::default().size("M", 256).size("N", 256).size("K", 192);
    let inputs = inputs.buffer("a", wholes(Scalar::F16, 0, 256 * 192)).buffer("b", wholes(Scalar::F16, 1, 192 * 256));
    let expected = product([256, 256, 192], |k, n| whole(1, k * 256 + n));
    let found = run_checked(&example("tile_product"), device, inputs).remove("d").unwrap();
    assert!(found == filled(Scalar::F16, 256 * 256, |at| [expected[at], 0.0]));
}

#[test]
fn one_tile_kernel_serves_every_target() {
    emulators().for_each(|emulator| check_tile_product(&emulator));
    let generated = generate::Gemm::new([4096; 3], Scalar::F16).program().unwrap();
    let [written, generated] = [example("tile_product"), generated].map(|program| schedule(&program, "sm_90"));
    assert_eq!((written.contractions, written.stages), (generated.contractions, generated.stages));
    assert_eq!(written.accesses, generated.accesses);
    assert!(include_str!("../../graphs/tile_product.ord").lines().count() <= 30);
}

/// Each workgroup sums the rows of `x` from its own number up to one that it reads.
pub fn check_computed_bounds(device: &dyn Device) {
    let ends = [3, 9, -2, 7, 100];
    for head in ["from %first to %end", "to %end", "to %end stages 2", "from %first to %end stages 3"] {
        let program = program(&format!(
            "input x: f32[9, 100]\ninput ends: i32[5]\noutput y: f32[5, 100]\nworkgroup group: 5\nloop row: 9\ndim j: 100
             flatten (row, j) -> x\nflatten group -> ends\nflatten (group, j) -> y
             kernel sums grid (5) {{\n%first = coordinate i32 group[group]\n%end = load ends[group]\n%zero = const f32 0
               %total = for row {head} carry %sum = %zero {{\n%x = load x[row, j]\n%next = add %sum, %x\nyield %next\n}}
               store %total -> y[group, j]\n}}"
        ));
        let inputs = Inputs::default().buffer("x", wholes(Scalar::F32, 0, 900));
        let found = one_kernel(&program, device, inputs.buffer("ends", ends.map(i32::to_le_bytes).concat()), "y");
        let sum = |at: usize| {
            let first = if head.starts_with("from") { at / 100 } else { 0 };
            (first..ends[at / 100].clamp(0, 9) as usize).map(|row| whole(0, row * 100 + at % 100)).sum::<f64>()
        };
        assert_eq!(found, Vec::from_iter((0..500).map(sum)), "{head}");
    }
}

#[test]
fn loops_take_bounds_from_ids_and_data() {
    emulators().for_each(|emulator| check_computed_bounds(&emulator));
}

/// The longest row decides how far every row is summed.
#[test]
fn a_bound_may_be_a_reduction_or_be_carried() {
    for (length, emulator) in [8, 8, 300, 8, 300].into_iter().zip(emulators()) {
        let program = program(&format!(
            "input ends: i32[{length}]\noutput y: f32[2]\nloop outer: 2\nloop inner: 9\ndim j: {length}
             flatten j -> ends\nflatten outer -> y
             kernel count grid (1) {{\n%ends = load ends[j]\n%top = reduce max %ends over j
               %zero = const f32 0\n%one = const f32 1\n%step = const i32 1
               %last = for outer carry %end = %top {{
                 %total = for inner to %end carry %sum = %zero {{\n%next = add %sum, %one\nyield %next\n}}
                 store %total -> y[outer]\n%later = add %end, %step\nyield %later\n}}\n}}"
        ));
        let ends = Vec::from_iter((0..length).flat_map(|at: i32| (at % 6).to_le_bytes()));
        assert_eq!(one_kernel(&program, &emulator, Inputs::default().buffer("ends", ends), "y"), [5.0, 6.0]);
    }
}

/// The result is used only under a guard, into which a matrix instruction must not move.
#[test]
fn a_product_with_one_step_runs_in_every_lane() {
    for (emulator, sizes) in [[17, 16, 1], [33, 20, 12]].into_iter().flat_map(|sizes| emulators().zip([sizes; 5])) {
        let [m, n, k] = sizes;
        let program = program(&format!(
            "dim m: {m}\ndim n: {n}\ndim k: {k}\ninput a: f16[{m}, {k}]\ninput b: f16[{k}, {n}]\noutput d: f32[{m}, {n}]
             flatten (m, k) -> a\nflatten (k, n) -> b\nflatten (m, n) -> d\ncontract a[m, k], b[k, n] -> d[m, n]"
        ));
        let inputs = Inputs::default().buffer("a", wholes(Scalar::F16, 0, m * k));
        let found = one_kernel(&program, &emulator, inputs.buffer("b", wholes(Scalar::F16, 1, k * n)), "d");
        assert_eq!(found, product(sizes, |k, column| whole(1, k * n + column)));
        let generated = generate::Gemm::new(sizes.map(|size| size as u64), Scalar::F16).program().unwrap();
        run_checked(&generated, &emulator, Inputs::default());
    }
}

#[test]
fn a_tile_kernel_that_transposes_is_coalesced_on_both_sides() {
    let transposing = program(
        "input x: f32[64, 64]\noutput y: f32[64, 64]\ndim i: 64\ndim j: 64\nflatten (i, j) -> x\nflatten (j, i) -> y
         kernel turn grid (1) {\n%x = load x[i, j]\nstore %x -> y[j, i]\n}",
    );
    let accesses = schedule(&transposing, "gfx942").accesses;
    assert!(accesses.iter().all(|own| own.is_lds || own.bytes == [16; 2]), "{accesses:?}");
    run_checked(&transposing, &Emulator::with_target(Target::default()), Inputs::default());
}

#[test]
fn slips_in_a_tile_kernel_are_named() {
    for (body, cause) in [
        ("%c = convert f32 %a\n%d = contract %a, %a, %c over k", "the accumulator varies along `k`"),
        ("%b = load a[m]", "it also needs k"),
        ("%b = reduce add %a", "as in `over j`"),
        ("%z = const f32 0\nfor turn {\nstore %z -> d[m, n]\n}", "`carry` the value"),
    ] {
        let text = format!("ordinate 1\n{PRODUCT}loop turn: 2\nkernel k grid (1) {{\n%a = load a[m, k]\n{body}\n}}");
        let finished = Shell::new().run("run -", &text);
        assert!(finished.status != 0 && finished.stderr.contains(cause), "{body}: {}", finished.stderr);
    }
}

#[test]
fn long_rows_columns_and_run_time_sizes_are_reduced() {
    for ((rows, columns), emulator) in [(3, 40_000), (700, 5), (33, 1)].into_iter().zip(emulators()) {
        for (over, kept, size) in [("j", "i", "R"), ("i", "j", "C")] {
            let program = program(&format!(
                "param R: 1..=1000\nparam C: 1..=50000\ninput x: f32[R, C]\noutput y: f32[{size}]\ndim i: R\ndim j: C
                 flatten (i, j) -> x\nflatten {kept} -> y
                 map m {{\n%x = load x[i, j]\n%y = reduce add %x over {over}\nstore %y -> y[{kept}]\n}}"
            ));
            let inputs = Inputs::default().size("R", rows as i128).size("C", columns as i128);
            let mut sums = vec![0.0; if over == "j" { rows } else { columns }];
            (0..rows * columns)
                .for_each(|at| sums[if over == "j" { at / columns } else { at % columns }] += whole(0, at));
            assert_eq!(
                one_kernel(&program, &emulator, inputs.buffer("x", wholes(Scalar::F32, 0, rows * columns)), "y"),
                sums
            );
        }
    }
}

#[test]
fn schedules_and_parts_are_explained_and_drawn() {
    let (shell, text) = (Shell::new(), include_str!("../../graphs/tile_product.ord"));
    let explained = shell.run("explain - --target sm_90", text).stdout;
    let line = "tile (m: 128, n: 256, k: 64), 8 waves, mma_16x8x16_f16 on 2 by 4 waves, stages 3 async";
    assert!(explained.contains(line) && explained.contains("16 from a"), "{explained}");

    let nodes =
        |flags: &str| shell.run(&format!("dot - --passes lay-out{flags}"), text).stdout.matches("fillcolor").count();
    assert!(0 < nodes(" --access a") && 3 * nodes(" --access a") < nodes(" --kernel product"));
    assert_eq!(nodes(" --kernel product"), nodes(" --kernel 0"));

    let cells = |arguments: &str, stdin: &str| shell.run(arguments, stdin).stdout.matches("stroke=").count();
    assert_eq!(cells("svg - --value sum", text), 128 * 256);
    assert_eq!(cells("svg - --value %top", include_str!("../../graphs/softmax.ord")), 4);
    assert_eq!(cells("svg --instruction mma_16x8x16_f16", ""), 16 * 16 + 2 * 16 * 8);
    // In the PTX manual, row 9 and column 3 of the accumulator is element 3 of lane 5.
    let picture = shell.run("svg --instruction mma_16x8x16_f16", "").stdout;
    let of_c = picture.rsplit("<g ").next().unwrap().split("stroke=").nth(1 + 9 * 8 + 3).unwrap();
    assert!(of_c.contains(">5,3<"), "{of_c}");

    for (arguments, cause) in [
        ("dot - --kernel other", "0 `product`"),
        ("dot - --access e", "a, b, d"),
        ("dot - --access a --nth 2", "at most 1"),
        ("svg - --value other", "no value"),
        ("svg - --value zero", "the same in every workitem"),
        ("svg --instruction other", "mfma_16x16x16_f16"),
        ("svg --value sum", "<PROGRAM>"),
    ] {
        let finished = shell.run(arguments, text);
        assert!(finished.status == 2 && finished.stderr.contains(cause), "{arguments}: {}", finished.stderr);
    }
}
