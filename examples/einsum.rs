//! A small einsum compiler: `cargo run --example einsum -- "ij,jk->ik" i=100 j=50 k=70`.
//!
//! Each label is a dimension, and each operand a view from its labels. One operand makes a copy, and two a contraction.

use ordinate::ir::{BufferRole, ContractHints, Dim, Program, Scalar, View};
use ordinate::{Emulator, Inputs, Target};
use std::collections::BTreeMap;
use std::error::Error;

type Sizes = BTreeMap<char, u64>;

/// A row-major buffer with an axis for each label. A label that stands twice adds its strides, which takes a diagonal.
fn operand(
    program: &mut Program,
    (name, role): (&str, BufferRole),
    labels: &str,
    dims: &BTreeMap<char, (Dim, u64)>,
) -> View {
    let (mut strides, mut stride) = (BTreeMap::<Dim, u64>::new(), 1u64);
    for (dim, size) in labels.chars().rev().map(|label| dims[&label]) {
        *strides.entry(dim).or_default() += stride;
        stride = stride.saturating_mul(size);
    }
    if strides.is_empty() {
        strides.insert(program.dim("scalar", 1), 1);
    }
    let buffer = program.add_buffer(name, role, Scalar::F32, labels.chars().map(|label| dims[&label].1));
    let view = program.view(buffer, Vec::from_iter(strides.keys().copied()));
    program.join(&view.path.from, view.path.to, strides.into_values(), 0);
    view
}

/// The inputs are `in0` and `in1`, and the result is `out`.
fn einsum(equation: &str, sizes: &Sizes) -> Result<Program, Box<dyn Error>> {
    let (inputs, output) = equation.split_once("->").ok_or("an equation has an arrow, as in ij,jk->ik")?;
    let (mut program, mut dims) = (Program::new(), BTreeMap::new());
    for label in inputs.chars().filter(|&label| label != ',') {
        let size = *sizes.get(&label).ok_or_else(|| format!("`{label}` has no size"))?;
        dims.entry(label).or_insert_with(|| (program.dim(&label.to_string(), size), size));
    }
    if let Some(label) = output.chars().find(|label| !dims.contains_key(label) || output.matches(*label).count() > 1) {
        return Err(format!("`{label}` must stand once in the result, and in an input").into());
    }
    let view = |(number, labels)| operand(&mut program, (&format!("in{number}"), BufferRole::Input), labels, &dims);
    let inputs: Vec<View> = inputs.split(',').enumerate().map(view).collect();
    let result = operand(&mut program, ("out", BufferRole::Output), output, &dims);
    match &inputs[..] {
        [only] => program.copy(only.clone(), result),
        [a, b] => program.contract([a.clone(), b.clone()], result, ContractHints::default()),
        _ => return Err("an equation has one input or two".into()),
    }
    program.verify()?;
    Ok(program)
}

/// Compiles the program, runs it on the emulator, and returns `out` if it agrees with the reference.
fn evaluate(program: &Program, inputs: Inputs) -> Result<Vec<f32>, Box<dyn Error>> {
    let executable = ordinate::compile(program, Target::default())?;
    let outcome = ordinate::run(program, &executable, &Emulator::new(), inputs)?;
    match outcome.mismatch {
        Some(mismatch) => Err(mismatch.to_string().into()),
        None => Ok(outcome.contents["out"].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let equation = arguments.next().ok_or("usage: einsum EQUATION LABEL=SIZE...")?;
    let size = |argument: String| -> Result<(char, u64), Box<dyn Error>> {
        let (label, size) = argument.split_once('=').ok_or("a size is LABEL=SIZE")?;
        Ok((label.parse()?, size.parse()?))
    };
    let program = einsum(&equation, &arguments.map(size).collect::<Result<_, _>>()?)?;
    let result = evaluate(&program, Inputs::default())?;
    println!("{program}\nIts {} results agree with the reference.", result.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(equation: &str, operands: &[&[f32]]) -> Result<Vec<f32>, Box<dyn Error>> {
        let program = einsum(equation, &[('i', 2), ('j', 3), ('k', 2)].into())?;
        let give = |inputs: Inputs, (number, values): (usize, &&[f32])| {
            inputs.buffer(&format!("in{number}"), values.iter().flat_map(|value| value.to_le_bytes()).collect())
        };
        evaluate(&program, operands.iter().enumerate().fold(Inputs::default(), give))
    }

    #[test]
    fn equations_give_what_is_worked_out_on_paper() {
        let (six, twelve) = ([1., 2., 3., 4., 5., 6.], Vec::from_iter((0..12u8).map(f32::from)));
        assert_eq!(run("ij,jk->ik", &[&six, &six]).unwrap(), [22., 28., 49., 64.]);
        assert_eq!(run("ij,ij->", &[&six, &six]).unwrap(), [91.]);
        assert_eq!(run("ij,ij->i", &[&six, &six]).unwrap(), [14., 77.]);
        assert_eq!(run("i,j->ji", &[&[1., 10.], &six[..3]]).unwrap(), [1., 10., 2., 20., 3., 30.]);
        assert_eq!(run("ijk->kij", &[&twelve]).unwrap(), [0., 2., 4., 6., 8., 10., 1., 3., 5., 7., 9., 11.]);
        assert_eq!(run("ii->i", &[&six[..4]]).unwrap(), [1., 4.]);
    }

    #[test]
    fn bad_equations_are_refused() {
        for (equation, cause) in [("ij", "arrow"), ("ix->i", "no size"), ("ij->ik", "`k` must"), ("ij->i", "does not")]
        {
            assert!(run(equation, &[]).unwrap_err().to_string().contains(cause), "{equation}");
        }
    }
}
