//! Kernels that lie across a cluster, with no GPU: the reference runs the lowered program.

use crate::hopper::check_lowered;
use crate::program;
use ordinate::generate::{Fft, Precision, RowOp, convolution, rows};
use ordinate::ir::{Contents, DftDirection, Program, Scalar, Sizes};
use ordinate::transforms::{Verdict, prove};
use ordinate::{Compiler, Inputs, Target};
use proptest::prelude::*;
use proptest::sample::select;

fn hopper() -> Target {
    "sm_90a".parse().unwrap()
}

pub fn fft(lengths: &[u64], batch: u64, change: impl FnOnce(&mut Fft)) -> Program {
    let mut fft = Fft::new(lengths);
    fft.batch = batch;
    change(&mut fft);
    fft.program().unwrap()
}

/// Each kernel's workgroups, and how often its data cross them.
fn crossings(program: &Program, target: Target) -> Vec<(u32, usize)> {
    let lowered = Compiler::new(target).compile(program).unwrap().program;
    let remote = |kernel: &ordinate::ir::Kernel| {
        kernel.body.all_ops().filter_map(|op| op.kind.view()).filter(|view| view.peer.is_some()).count()
    };
    lowered.kernels().map(|kernel| (kernel.across, remote(kernel))).collect()
}

#[test]
fn large_slices_take_one_pass_and_cross_once() {
    for lengths in [&[32768][..], &[65536], &[256, 256], &[32, 32, 32]] {
        let program = fft(lengths, 1024, |_| {});
        assert!(matches!(crossings(&program, hopper())[..], [(2.., 1)]), "{lengths:?}");
        for other in ["sm_90", "gfx942"] {
            assert_eq!(crossings(&program, other.parse().unwrap()), [(1, 0); 2], "{lengths:?} on {other}");
        }
    }
    let softmax = rows(RowOp::Softmax, [1024u64, 131072], Scalar::Bf16).unwrap();
    assert!(matches!(crossings(&softmax, hopper())[..], [(2.., 2)]));
    // One FFT in one cluster would leave most of the GPU idle.
    assert_eq!(crossings(&fft(&[256, 256], 1, |_| {}), hopper()), [(1, 0); 2]);
}

/// Problems that get a cluster. Their batch `B` is given at launch, so that a small one is planned as a large one.
pub fn problems() -> Vec<Program> {
    let at_launch = |lengths: &[u64], change: fn(&mut Fft)| {
        fft(lengths, 1, |fft| {
            fft.batch_name = Some("B".to_owned());
            change(fft)
        })
    };
    let row = |op: RowOp, columns: u64, scalar: Scalar| {
        rows(op, ["B".parse::<ordinate::generate::Size>().unwrap(), columns.into()], scalar).unwrap()
    };
    vec![
        at_launch(&[32768], |_| {}),
        at_launch(&[32, 32, 32], |fft| (fft.direction, fft.is_in_place) = (DftDirection::Inverse, true)),
        at_launch(&[4096, 16], |fft| fft.axes = Some(vec![0])),
        at_launch(&[128, 128], |fft| fft.precision = Precision::Double),
        row(RowOp::Softmax, 50257, Scalar::F32),
        row(RowOp::LayerNorm, 30000, Scalar::Bf16),
        row(RowOp::RmsNorm, 15000, Scalar::F64),
    ]
}

pub fn with_batch(batch: i128) -> Inputs {
    let mut inputs = Inputs::default();
    inputs.sizes = Sizes::from([("B".to_owned(), batch)]);
    inputs
}

#[test]
fn ffts_and_rows_across_a_cluster_match_their_definitions() {
    for program in problems() {
        let lowered = check_lowered(&program, with_batch(1));
        assert!(lowered.kernels().any(|kernel| kernel.across > 1), "{program}");
    }
}

#[test]
fn a_convolution_turns_back_where_it_stands() {
    let program = convolution(&[32768], 1024, Precision::Single, false).unwrap();
    assert!(matches!(crossings(&program, hopper())[..], [(2.., 2)]));
}

/// Tile kernels of small tiles, with sizes that the cluster divides or does not.
pub fn tile_kernels() -> impl Strategy<Value = Program> {
    let size = || select(vec![4u32, 6, 15, 16, 32, 36, 64]);
    let steps = prop::collection::vec(0..7usize, 1..4);
    (size(), size(), select(vec![2u32, 3, 4, 16]), select(vec![32u32, 64, 96]), steps, any::<[bool; 3]>()).prop_map(
        |(rows, columns, across, each, steps, [is_complex, is_transposed, has_loop])| {
            let scalar = if is_complex { "c64" } else { "i16" };
            let mut body = "%v0 = load x[g, t, i, j]\n".to_owned();
            for (n, step) in steps.iter().enumerate() {
                let (dim, next) = (["i", "j"][step % 2], n + 1);
                body += &match (step / 2, is_complex) {
                    (0 | 1, true) => format!("%v{next} = dft forward %v{n} over {dim}\n"),
                    (0, false) => format!("%v{next} = scan add %v{n} over {dim}\n"),
                    (3, _) => format!("%s{n} = reduce add %v{n} over (i, j)\n%v{next} = sub %v{n}, %s{n}\n"),
                    _ => format!("%s{n} = reduce add %v{n} over {dim}\n%v{next} = sub %v{n}, %s{n}\n"),
                };
            }
            let (shape, order) = if is_transposed { ([columns, rows], "j, i") } else { ([rows, columns], "i, j") };
            body += &format!("store %v{} -> y[g, t, {order}]\n", steps.len());
            let body = if has_loop { format!("for t {{\n{body}}}\n") } else { body.replace(", t,", ", 0,") };
            let turns = 1 + u32::from(has_loop);
            program(&format!(
                "input x: {scalar}[2, {turns}, {rows}, {columns}]\noutput y: {scalar}[2, {turns}, {}, {}]\nworkgroup g: 2\nloop t: {turns}
                 dim i: {rows}\ndim j: {columns}\nkernel k grid (2) workitems {} across {across} {{\n{body}}}",
                shape[0], shape[1], each * across
            ))
        },
    )
}

#[test]
fn random_tile_kernels_across_a_cluster_keep_their_meaning() {
    proptest!(crate::random::config(40), |(program in tile_kernels())| {
    check_lowered(&program, Inputs::default());
    });
}

/// Each of 64 workitems reads, in its own LDS, what its counterpart in the other workgroup stores there.
pub fn swap(body: &str) -> String {
    format!(
        "ordinate 1\ninput x: u32[64]\noutput y: u32[64]\nlds s: u32[32]\nworkitem t: 64\ndim own: 2\ndim lane: 32\ndim other: 2
         tile t -> (own, lane)\nflip own -> other\nflatten lane -> s\nflatten t -> x\nflatten t -> y
         kernel k grid (1) block (64) across 2 {{\n%v = load x[t]\n{body}\nstore %w -> y[t]\n}}"
    )
}

pub const SWAPS: [&str; 3] = [
    "store %v -> s[t] at other\nbarrier\n%w = load s[t]",
    "store %v -> s[t]\narrive\nbarrier\n%w = load s[t] at other",
    "store %v -> s[t] at other async\ncollect 32\n%w = load s[t]",
];

fn evaluated(body: &str) -> Result<Vec<u32>, String> {
    let program: Program = swap(body).parse().map_err(|error| format!("{error}"))?;
    program.verify().map_err(|error| error.to_string())?;
    let mut contents = Contents::from([
        ("x".to_owned(), Vec::from_iter((0..64u32).flat_map(u32::to_le_bytes))),
        ("y".to_owned(), vec![0; 256]),
    ]);
    program.evaluate(&Sizes::new(), &mut contents).map_err(|error| error.to_string())?;
    Ok(crate::words(&contents["y"]))
}

#[test]
fn the_reference_reaches_other_workgroups_and_finds_their_races() {
    for body in SWAPS {
        assert_eq!(evaluated(body), Ok(Vec::from_iter((32..64).chain(0..32))), "{body}");
        ordinate::compile(&swap(body).parse().unwrap(), hopper()).unwrap();
    }
    assert_eq!(evaluated("store %v -> s[t]\n%w = load s[t]"), Ok(Vec::from_iter(0..64)));
    for (body, cause) in [
        ("store %v -> s[t] at other\n%w = load s[t]", "workitem 32 changes; that is a race"),
        ("store %v -> s[t] at other\nbarrier width 32\n%w = load s[t]", "that is a race"),
        ("arrive\nstore %v -> s[t] at other\nbarrier\n%w = load s[t]", "that is a race"),
        (
            "store %v -> s[t]\nbarrier\n%w = load s[t] at other\n%u = add %w, %v\nstore %u -> s[t]",
            "reads; that is a race",
        ),
        ("store %v -> s[t] at other async\ncollect 32\n%w = load s[t] at other", "that is a race"),
        ("store %v -> s[t]\n%w = load s[t]\nstore %v -> s[t] at other async\ncollect 32", "that is a race"),
        ("store %v -> s[t] at other async\ncollect 31\n%w = load s[t]", "collects 31 elements, and is sent 32"),
        ("store %v -> s[t] at other async\n%w = load s[t]", "has a `collect` right after it"),
        ("arrive\narrive\n%w = load x[t]", "between two `arrive`s"),
        ("barrier width 64\n%w = load x[t]", "a workgroup's 32"),
        ("%w = load s[t] at lane", "its size must be their number"),
    ] {
        let error = evaluated(body).unwrap_err();
        assert!(error.contains(cause), "{body}\n{error}");
    }
}

#[test]
fn the_prover_tells_the_workgroups_lds_apart() {
    let verdicts = |text: String| {
        let findings = prove(&text.parse().unwrap()).unwrap().into_iter().filter(|own| own.verdict != Verdict::Proved);
        Vec::from_iter(findings.map(|own| matches!(own.verdict, Verdict::Refuted(_))))
    };
    for body in SWAPS {
        assert!(verdicts(swap(body)).is_empty(), "{body}");
    }
    for text in [
        swap("store %v -> s[t]\nstore %v -> s[t] at other\nbarrier\n%w = load s[t]"),
        swap(SWAPS[0]).replace("flip own -> other", "join (own) -> other strides (0)"),
        swap(SWAPS[1]).replace("flatten lane -> s", "join (lane) -> s strides (0)"),
    ] {
        assert_eq!(verdicts(text.clone()), [true], "{text}");
    }
}

#[test]
fn what_a_cluster_cannot_do_is_refused() {
    let refusal = |text: &str, target: Target| match text.parse::<Program>() {
        Ok(program) => ordinate::compile(&program, target).unwrap_err().to_string(),
        Err(error) => error.to_string(),
    };
    let text = swap(SWAPS[0]);
    assert!(refusal(&text, Target::default()).contains("has no clusters"));
    for (head, cause) in [
        ("block (64) across 17", "1 to 16 workgroups"),
        ("block (64) across 0", "1 to 16 workgroups"),
        ("block (64) across 4", "a multiple of 128 workitems"),
        ("block (4096) across 2", "1 to 1024 workitems, not 2048"),
        ("block (64)", "in a kernel `across` workgroups"),
    ] {
        let error = refusal(&text.replace("block (64) across 2", head), hopper());
        assert!(error.contains(cause), "{head}: {error}");
    }
}
