//! The compile driver.

use crate::{Error, Target, manifest};
use ordinate_ir::{BufferRole, OpKind, Program, Step};
use ordinate_runtime::Executable;
use ordinate_transforms::{
    Explanation, Finding, Fuse, LowerCollectives, LowerExchanges, LowerReductions, Machine, Pipeline, Schedule,
    Simplifier, TileContract, TileCopy, TileMap, Verdict, lower_with, prove,
};

/// A module's code as text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listings {
    /// The optimised LLVM IR.
    pub llvm: String,
    /// The target's assembly.
    pub assembly: String,
}

/// All that compiling gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compilation {
    /// The module and its manifest.
    pub executable: Executable,
    /// The program after the last pass.
    pub program: Program,
    /// What the prover could neither prove nor refute.
    pub unproved: Vec<Finding>,
    /// The plans, the fusions and the work memory.
    pub explanation: Explanation,
    /// The listings, if they were asked for.
    pub listings: Option<Listings>,
}

/// The settings of a compilation. [`compile`] is the shorthand for the default ones.
#[derive(Clone)]
pub struct Compiler {
    target: Target,
    proves: bool,
    listings: bool,
    simplifier: Simplifier,
    schedule: Schedule,
}

/// Verifies and proves a program, runs the standard passes on a copy, and generates its module and
/// manifest. To use other passes as well, run them first: the standard ones handle what is left.
pub fn compile(program: &Program, target: Target) -> Result<Executable, Error> {
    Ok(Compiler::new(target).compile(program)?.executable)
}

fn scratch_bytes(compilation: &Compilation) -> u32 {
    compilation.executable.manifest.kernels.iter().filter_map(|kernel| kernel.scratch_bytes).sum()
}

impl Compiler {
    /// The default settings for `target`.
    pub fn new(target: Target) -> Self {
        Self { target, proves: true, listings: false, simplifier: Simplifier::default(), schedule: Schedule::default() }
    }

    /// Whether to run the prover, and refuse what it refutes. It is on by default.
    #[must_use]
    pub fn prove(self, proves: bool) -> Self {
        Self { proves, ..self }
    }

    /// Whether to keep the listings, which takes about twice as long.
    #[must_use]
    pub fn listings(self, listings: bool) -> Self {
        Self { listings, ..self }
    }

    /// The simplifier for addresses and guards, if it is to have rules of your own.
    #[must_use]
    pub fn simplifier(self, simplifier: Simplifier) -> Self {
        Self { simplifier, ..self }
    }

    /// The settings of fusion, if it is to be switched off wholly or in part.
    #[must_use]
    pub fn fusion(self, fuse: Fuse) -> Self {
        Self { schedule: Schedule::new(fuse), ..self }
    }

    /// The findings that are unknown, or an error with those that are refuted.
    fn unproved(&self, program: &Program) -> Result<Vec<Finding>, Error> {
        let mut findings = if self.proves { prove(program)? } else { Vec::new() };
        findings.retain(|finding| finding.verdict != Verdict::Proved);
        let (unknown, refuted): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| finding.verdict == Verdict::Unknown);
        if refuted.is_empty() { Ok(unknown) } else { Err(Error::Refuted(refuted)) }
    }

    /// Compiles `program`.
    pub fn compile(&self, program: &Program) -> Result<Compilation, Error> {
        program.verify()?;
        // As written, so that a counterexample is in the author's own dimensions.
        let unproved = self.unproved(program)?;
        let mut best = self.attempt(program, unproved.clone(), &self.target.machine())?;
        // Spills show only after LLVM. The passes then choose again, for a machine with fewer registers.
        let has_choices = program.steps().iter().any(|step| matches!(step, Step::Dft(_) | Step::Map(_)));
        for quarters in [3, 2] {
            if scratch_bytes(&best) == 0 || !has_choices {
                break;
            }
            let mut smaller = self.target.machine();
            smaller.registers = smaller.registers / 4 * quarters;
            smaller.workitem_registers = smaller.workitem_registers / 4 * quarters;
            let other = self.attempt(program, unproved.clone(), &smaller).ok();
            best = other.filter(|other| scratch_bytes(other) < scratch_bytes(&best)).unwrap_or(best);
        }
        Ok(best)
    }

    fn attempt(&self, program: &Program, mut unproved: Vec<Finding>, machine: &Machine) -> Result<Compilation, Error> {
        let mut program = program.clone();
        let is_plain = program.buffers().all(|(_, info)| info.role != BufferRole::Temp)
            && program.steps().iter().all(|step| matches!(step, Step::Copy(_) | Step::Kernel(_)));
        let explanation = self.schedule.apply(&mut program, machine)?;
        if !is_plain {
            // These kernels' paths are the proved ones, after tilings that are bijections by their form.
            Pipeline::new().then(TileContract).then(TileMap).then(TileCopy::default()).run(&mut program, machine)?;
        } else if program.kernels().count() < program.steps().len() {
            Pipeline::new().then(TileCopy::default()).run(&mut program, machine)?;
            // What was unknown of a copy is unknown of its kernel too, and is said once.
            let mut of_kernels = self.unproved(&program)?;
            of_kernels
                .retain(|new| unproved.iter().all(|old| (old.property, old.position) != (new.property, new.position)));
            unproved.extend(of_kernels);
        }
        if program.pes().is_some() {
            Pipeline::new().then(LowerCollectives).run(&mut program, machine)?;
        }
        // Placements in LDS are checked point by point as they are chosen, so they need no proof.
        let has_reductions =
            program.kernels().any(|kernel| kernel.body.all_ops().any(|op| matches!(op.kind, OpKind::Reduce(_))));
        let reductions = if has_reductions { Pipeline::new().then(LowerReductions) } else { Pipeline::new() };
        reductions.then(LowerExchanges).run(&mut program, machine)?;
        let kernels = lower_with(&program, machine, &self.simplifier)?;
        let output = ordinate_codegen::generate(&kernels, self.target.0, self.listings)?;
        let manifest = manifest::describe(&program, &kernels, self.target, &output.image)?;
        let listings = output.llvm.zip(output.assembly).map(|(llvm, assembly)| Listings { llvm, assembly });
        let mut executable = Executable::new(manifest, output.image.bytes);
        executable.constants = manifest::constants(&program);
        Ok(Compilation { executable, program, unproved, explanation, listings })
    }
}
