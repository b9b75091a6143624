//! The address check catches faults that leave every value right.

use crate::program;
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::Executable;
use ordinate::transforms::{Pipeline, Simplifier};
use ordinate::{AddressMismatch, Compiler, Emulator, Inputs, Target, check_addresses, generate};

fn after(passes: &str, original: &Program) -> Program {
    let mut program = original.clone();
    passes.parse::<Pipeline>().unwrap().run(&mut program, &Target::default().machine()).unwrap();
    program
}

/// The address check's finding on code whose values are right.
fn finding(graph: &Program, executable: &Executable) -> Option<AddressMismatch> {
    assert_eq!(ordinate::run(graph, executable, &Emulator::new(), Inputs::default()).unwrap().mismatch, None);
    check_addresses(graph, executable, Inputs::default()).unwrap()
}

#[test]
fn a_dropped_or_wrong_remap_is_caught() {
    let original = generate::permute(&[192, 256], &[1, 0], Scalar::F32).unwrap();
    let graph = after("tile-copy,xcc-remap,lower-exchanges", &original);
    let compiled = |passes: &str| ordinate::compile(&after(passes, &original), Target::default()).unwrap();
    assert_eq!(finding(&graph, &compiled("tile-copy,xcc-remap")), None);
    // Workgroup 0 gets tile 0 under any of them, and workgroup 1 is the first to differ.
    for passes in ["tile-copy", "tile-copy,xcc-remap:dies=4"] {
        let mismatch = finding(&graph, &compiled(passes)).unwrap();
        assert_eq!((mismatch.workgroup, mismatch.buffer.as_str(), mismatch.is_write), ([1, 0, 0], "x", false));
    }
}

#[test]
fn scalar_loads_and_missing_writes_are_checked_too() {
    let copy = |workgroups: &str, body: &str| {
        program(&format!(
            "input x: u32[64]\ninout y: u32[64]\nworkgroup g: 64\ndim at: 64\n{workgroups}\npass at -> x\npass at -> y
             kernel k grid (64) block (1) {{\n{body}\n}}"
        ))
    };
    let (moved, kept) = ("%v = load x[g]\nstore %v -> y[g]", "%v = load y[g]");
    let compiled = |program: &Program| Compiler::new(Target::default()).compile(program).unwrap().executable;
    let graph = copy("pass g -> at", moved);
    assert_eq!(finding(&graph, &compiled(&graph)), None);
    let stray = finding(&graph, &compiled(&copy("flip g -> at", moved))).unwrap();
    assert_eq!((stray.workitem, stray.element), (None, 63));

    let idle = compiled(&copy("pass g -> at", kept));
    let missing = check_addresses(&graph, &idle, Inputs::default()).unwrap().unwrap();
    assert!(missing.to_string().contains("workitem 0 of workgroup [0, 0, 0] does not write element 0 of `y`"));
}

#[test]
fn a_wrong_rewrite_rule_is_caught() {
    let graph = program(
        "input x: u32[16, 64]\noutput y: u32[16, 64]\nworkgroup w: 16\nworkitem lane: 64\ndim row: 16
         swizzle w -> row mask 0xc shift 2\nflatten (row, lane) -> x\nflatten (row, lane) -> y
         kernel k grid (16) block (64) {\n%v = load x[w, lane]\nstore %v -> y[w, lane]\n}",
    );
    let compiled = |simplifier: Simplifier| {
        Compiler::new(Target::default()).simplifier(simplifier).compile(&graph).unwrap().executable
    };
    assert_eq!(finding(&graph, &compiled(Simplifier::default())), None);
    // Without the XOR every row is still copied, but rows 4 to 15 by the wrong workgroups.
    let planted = Simplifier::default().with_rule("planted", "a % 4 ^ a / 4", "a % 4").unwrap();
    let planted = planted.with_rule("planted-mirror", "a / 4 ^ a % 4", "a % 4").unwrap();
    let mismatch = finding(&graph, &compiled(planted)).unwrap();
    assert_eq!((mismatch.workgroup, mismatch.element), ([4, 0, 0], 4 * 64));
}

#[test]
fn buffers_that_share_memory_are_checked_together() {
    let shell = crate::cli::Shell::new();
    for flags in ["--length 64 --batch 2 --real --in-place", "--length 16x20x24 --real --inverse", "--length 20011"] {
        let finished = shell.run("run - --check-addresses", &shell.generate(&format!("fft {flags}")));
        assert!(finished.stdout.contains("the addresses are those"), "{flags}: {}{}", finished.stdout, finished.stderr);
    }
    let narrowing = |transform: &str| {
        program(&format!(
            "inout x: u32[64]\noutput y: u8[256] alias x\nworkitem lane: 64\ndim at: 64\n{transform} lane -> at
             pass at -> x\njoin at -> y strides (4) offset 1
             kernel k grid (1) block (64) {{\n%v = load x[lane]\n%w = mul %v, %v\n%b = convert u8 %w\nstore %b -> y[lane]\n}}"
        ))
    };
    let (graph, compiled) = (narrowing("pass"), |own: &Program| ordinate::compile(own, Target::default()).unwrap());
    assert_eq!(finding(&graph, &compiled(&graph)), None);
    let stray = finding(&graph, &compiled(&narrowing("flip"))).unwrap();
    assert_eq!((stray.workitem, stray.buffer.as_str(), stray.element), (Some(0), "y", 63 * 4));
}
