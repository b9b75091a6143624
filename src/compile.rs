//! The compile driver.

use crate::{Error, Target, manifest};
use ordinate_ir::Program;
use ordinate_runtime::Executable;
use ordinate_transforms::{Pipeline, lower};

/// A program's text at three stages of its compilation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listings {
    /// The text form, after the last pass.
    pub ir: String,
    /// The optimised LLVM IR.
    pub llvm: String,
    /// The target's assembly.
    pub assembly: String,
}

/// Verifies a program, runs the standard passes on a copy, and generates its module and manifest.
///
/// To use other passes as well, run them first: the standard ones only handle what is left.
pub fn compile(program: &Program, target: Target) -> Result<Executable, Error> {
    Ok(drive(program, target, false)?.0)
}

/// Like [`compile`], and also returns the listings, which takes about twice as long.
pub fn compile_with_listings(program: &Program, target: Target) -> Result<(Executable, Listings), Error> {
    drive(program, target, true)
}

fn drive(program: &Program, target: Target, listings: bool) -> Result<(Executable, Listings), Error> {
    let (mut program, machine) = (program.clone(), target.machine());
    Pipeline::standard().run(&mut program, &machine)?;
    let kernels = lower(&program, &machine)?;
    let output = ordinate_codegen::generate(&kernels, target.0, listings)?;
    let manifest = manifest::describe(&program, &kernels, target, &output.image)?;
    let listings = Listings {
        ir: if listings { program.to_string() } else { String::new() },
        llvm: output.llvm.unwrap_or_default(),
        assembly: output.assembly.unwrap_or_default(),
    };
    Ok((Executable::new(manifest, output.image.bytes), listings))
}
