//! A result in the upper half of a register, which the next instruction cannot yet use.

use crate::{machine_code, program, run_checked};
use ordinate::{Emulator, Inputs, Target};

#[test]
fn a_pair_that_is_rounded_to_f16_has_its_wait_state() {
    let source = program(
        "input x: f16[64, 2]\noutput y: c32[63, 3]\ndim i: 63\ndim j: 2\ndim k: 2\ndim row: 64\ndim column: 3
         slice i -> row offset 0\nflatten (row, j) -> x\nslice k -> column offset 1\nflatten (i, column) -> y
         dft forward x[i, j] -> y[i, k] over (i, j) to (i, k)",
    );
    for target in ["gfx942", "gfx950"].map(|name| name.parse::<Target>().unwrap()) {
        run_checked(&source, &Emulator::with_target(target), Inputs::default());
    }
    let code = machine_code(&source, Target::default());
    let lines = Vec::from_iter(code.lines().map(str::trim));
    assert!(lines.windows(2).any(|pair| pair[0].starts_with("v_fma_mixhi_f16") && pair[1] == "s_nop 0"), "{code}");
}
