//! The compile driver.

use super::{Hook, KernelSchedule, Target, Variant, manifest, variants};
use crate::Error;
use inkwell::module::Module;
use ordinate_codegen::Extras;
use ordinate_ir::{BufferRole, Program, Step};
use ordinate_runtime::Executable;
use ordinate_transforms::internal::{lower, offload};
use ordinate_transforms::{
    Cut, Explanation, Finding, Fuse, LayOut, LowerCollectives, LowerExchanges, LowerReductions, Machine, MergeLaunches,
    Pass, Pipeline, PipelineLoops, Schedule, Simplifier, SizeClass, Verdict, prove,
};
use rayon::prelude::*;
use std::sync::Arc;

/// How many more schedules a kernel that spills is tried with.
const MOST_RETRIES: usize = 2;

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
    /// The schedule of each kernel, in order.
    pub schedules: Vec<KernelSchedule>,
    /// The listings, if they were asked for.
    pub listings: Option<Listings>,
    /// The faster forms for some run-time sizes, in the manifest's order. The fields above are of the form for all sizes.
    pub variants: Vec<Variant>,
}

impl Compilation {
    /// The names in hints that no kernel has. That is no error, since the names depend on the target's plans and fusions.
    pub fn idle_hints(&self) -> Vec<String> {
        let forms = || [&self.program].into_iter().chain(self.variants.iter().map(|own| &own.program));
        let is_idle = |name: &&String| forms().flat_map(Program::kernels).all(|kernel| kernel.name != **name);
        self.program.kernel_hints().map(|hint| hint.0).filter(is_idle).cloned().collect()
    }
}

/// The settings of a compilation. [`compile`] is the shorthand for the default ones.
#[derive(Clone)]
pub struct Compiler {
    target: Target,
    proves: bool,
    listings: bool,
    has_variants: bool,
    simplifier: Simplifier,
    schedule: Schedule,
    passes: Vec<(Hook, Arc<dyn Pass>)>,
}

/// Verifies and proves a program, runs the standard passes on a copy, and generates its module and
/// manifest. [`Compiler::pass_at`] adds passes of your own.
pub fn compile(program: &Program, target: Target) -> Result<Executable, Error> {
    Ok(Compiler::new(target).compile(program)?.executable)
}

/// A compilation for one choice of schedules, with its bitcode if it is for a host's module.
struct Attempt {
    compilation: Compilation,
    bitcode: Option<Vec<u8>>,
}

impl Attempt {
    /// What each kernel spills.
    fn scratch_bytes(&self) -> Vec<u32> {
        self.compilation.executable.manifest.kernels.iter().map(|kernel| kernel.scratch_bytes.unwrap_or(0)).collect()
    }
}

/// A program on its way through the passes.
#[derive(Clone)]
struct Progress {
    /// Those of a variant. For the general form it is empty.
    sizes: SizeClass,
    program: Program,
    unproved: Vec<Finding>,
    explanation: Explanation,
}

impl Progress {
    /// What was unknown of a step is unknown of what was made of it too, and is said once.
    fn add_unproved(&mut self, mut findings: Vec<Finding>) {
        findings
            .retain(|new| self.unproved.iter().all(|old| (old.property, old.position) != (new.property, new.position)));
        self.unproved.extend(findings);
    }
}

impl Compiler {
    /// The default settings for `target`.
    pub fn new(target: Target) -> Self {
        let (simplifier, schedule) = Default::default();
        Self { target, proves: true, listings: false, has_variants: true, simplifier, schedule, passes: Vec::new() }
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

    /// Whether to compile a program with run-time sizes again for the classes of sizes that allow faster code. It is on by
    /// default. Compiling then takes as long as for that many programs.
    #[must_use]
    pub fn variants(self, has_variants: bool) -> Self {
        Self { has_variants, ..self }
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

    /// Runs a pass of your own at a place in the pipeline, after any that you added there before. Its result is verified
    /// and proved. It may run more than once, since a kernel that spills is compiled again.
    ///
    /// ```
    /// use ordinate::transforms::XccRemap;
    /// use ordinate::{Compiler, Hook, Target};
    ///
    /// let program = std::fs::read_to_string("graphs/transpose.ord")?.parse()?;
    /// let compiler = Compiler::new(Target::default()).pass_at(Hook::Tile, XccRemap::default());
    /// assert!(compiler.compile(&program)?.program.to_string().contains("workgroup.hw"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn pass_at(mut self, hook: Hook, pass: impl Pass + 'static) -> Self {
        self.passes.push((hook, Arc::new(pass)));
        self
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
        Ok(self.best_attempt(program, None)?.compilation)
    }

    /// Compiles `program`, and also adds its optimised kernels to an LLVM module of the caller's.
    ///
    /// The manifest has their symbols, none of which the module had, and says how to launch them. No pass runs on the module.
    /// It gets the target's triple and data layout, and is refused and left alone if it has others.
    /// [`Target::assemble`] makes a code object or PTX of it.
    pub fn compile_into(&self, program: &Program, module: &Module<'_>) -> Result<Compilation, Error> {
        ordinate_codegen::check_module(module, self.target.0)?;
        let Attempt { compilation, bitcode } = self.best_attempt(program, Some(&ordinate_codegen::symbols(module)))?;
        ordinate_codegen::add_to_module(module, &bitcode.unwrap_or_default(), self.target.0)?;
        Ok(compilation)
    }

    fn best_attempt(&self, program: &Program, host_symbols: Option<&[String]>) -> Result<Attempt, Error> {
        let best = self.best_tiling(program, &self.schedule, host_symbols)?;
        // Where no tiling helps, the plan itself keeps too much on chip.
        let spilling = best.compilation.executable.manifest.kernels.iter().filter(|own| own.scratch_bytes > Some(0));
        let Explanation { plans, fusions, .. } = &best.compilation.explanation;
        let held = spilling.filter_map(|own| own.lds_bytes).max().filter(|_| plans.len() + fusions.len() > 0);
        let Some(held @ 1..) = held else { return Ok(best) };
        let other = self.best_tiling(program, &self.schedule.clone().within(held / 4 * 3), host_symbols).ok();
        let total = |attempt: &Attempt| attempt.scratch_bytes().into_iter().sum::<u32>();
        Ok(other.filter(|other| total(other) < total(&best)).unwrap_or(best))
    }

    fn best_tiling(
        &self,
        program: &Program,
        schedule: &Schedule,
        host_symbols: Option<&[String]>,
    ) -> Result<Attempt, Error> {
        let machine = self.target.machine();
        let forms = self.forms(program, schedule, &machine)?;
        let attempt = |ranks: &[usize]| self.attempt(&forms, ranks, &machine, host_symbols);
        let mut best = attempt(&[])?;
        // Spills show only after LLVM. Each kernel that has any takes its next schedule, and keeps the one that spills least.
        let mut least: Vec<(u32, usize)> = best.scratch_bytes().into_iter().map(|bytes| (bytes, 0)).collect();
        let has_choices = forms[0].program.steps().iter().any(|step| matches!(step, Step::Copy(_) | Step::Map(_)));
        let mut current = vec![0; least.len()];
        for rank in 1..=MOST_RETRIES {
            if !has_choices || least.iter().all(|own| own.0 == 0) {
                break;
            }
            let ranks: Vec<usize> = least.iter().map(|&(bytes, own)| if bytes > 0 { rank } else { own }).collect();
            let Ok(other) = attempt(&ranks) else { break };
            least.iter_mut().zip(other.scratch_bytes()).for_each(|(own, bytes)| *own = (bytes, rank).min(*own));
            if least.iter().map(|own| own.1).eq(ranks.iter().copied()) {
                (best, current) = (other, ranks);
            }
        }
        let ranks: Vec<usize> = least.into_iter().map(|own| own.1).collect();
        if ranks == current { Ok(best) } else { attempt(&ranks) }
    }

    fn run_hook(&self, hook: Hook, progress: &mut Progress, machine: &Machine) -> Result<(), Error> {
        let mut passes = self.passes.iter().filter(|own| own.0 == hook).peekable();
        if passes.peek().is_some() {
            passes
                .fold(Pipeline::new(), |pipeline, own| pipeline.then(own.1.clone()))
                .run(&mut progress.program, machine)?;
            progress.add_unproved(self.unproved(&progress.program)?);
        }
        Ok(())
    }

    /// The program and then its variants, up to [`Hook::Tensor`].
    ///
    /// The prover sees it as written, so that a counterexample is in the author's own dimensions. That holds for the variants too.
    fn forms(&self, program: &Program, schedule: &Schedule, machine: &Machine) -> Result<Vec<Progress>, Error> {
        program.verify()?;
        let (unproved, (sizes, explanation)) = (self.unproved(program)?, Default::default());
        let mut source = Progress { sizes, program: program.clone(), unproved, explanation };
        self.run_hook(Hook::Source, &mut source, machine)?;
        let general = self.scheduled(source.clone(), schedule, machine)?;
        let classes =
            if self.has_variants { ordinate_transforms::variants(&source.program, machine)? } else { Vec::new() };
        // The program may be invalid or refuted for a whole class, which then holds no size that it accepts.
        let variant = |sizes: SizeClass| {
            let program = sizes.narrow(&source.program).ok()?;
            self.scheduled(Progress { sizes, program, ..source.clone() }, schedule, machine).ok()
        };
        let variants: Vec<Progress> = classes.into_par_iter().filter_map(variant).collect();
        Ok([general].into_iter().chain(variants).collect())
    }

    /// Plans, fuses and assigns buffers, and has the prover see the result.
    fn scheduled(&self, mut progress: Progress, schedule: &Schedule, machine: &Machine) -> Result<Progress, Error> {
        let has_temps = progress.program.buffers().any(|(_, info)| info.role == BufferRole::Temp);
        let dfts = progress.program.steps().iter().filter(|step| matches!(step, Step::Dft(_)));
        let planned: Vec<_> = dfts.map(|dft| dft.origin().position).collect();
        machine.check()?;
        progress.explanation = schedule.apply(&mut progress.program, machine)?;
        if has_temps || !planned.is_empty() {
            let mut findings = self.unproved(&progress.program)?;
            // A plan may scatter by a table, which the prover does not read. That is nothing for the author to mend.
            findings.retain(|finding| !planned.contains(&finding.position));
            progress.add_unproved(findings);
        }
        self.run_hook(Hook::Tensor, &mut progress, machine)?;
        Ok(progress)
    }

    /// Runs the other passes, and returns the schedules that they chose.
    ///
    /// The prover also sees the kernels of plain copies. Others need no further proof. Their paths are the proved ones, after
    /// tilings that are bijections by their form, and placements in LDS are checked point by point as they are chosen.
    fn tiled(&self, progress: &mut Progress, ranks: &[usize], machine: &Machine) -> Result<Vec<KernelSchedule>, Error> {
        let steps = progress.program.steps();
        let has_plain_copies = steps.iter().all(|step| matches!(step, Step::Copy(_) | Step::Kernel(_)))
            && progress.program.kernels().count() < steps.len()
            && progress.explanation == Explanation::default();
        let (mut cut, steps_of_kernels) =
            (Cut::default(), LowerCollectives::steps_of_kernels(&progress.program, machine));
        cut.ranks = vec![0; steps.len()];
        steps_of_kernels.iter().zip(ranks).for_each(|(&step, &rank)| cut.ranks[step] = rank);
        Pipeline::new().then(cut).run(&mut progress.program, machine)?;
        self.run_hook(Hook::Tile, progress, machine)?;
        let (program, steps) = (&progress.program, LowerCollectives::steps_of_kernels(&progress.program, machine));
        let schedules: Vec<KernelSchedule> =
            steps.into_iter().map(|step| KernelSchedule::of_tile(program, &program.steps()[step])).collect();
        Pipeline::new().then(LayOut::default()).then(PipelineLoops::default()).run(&mut progress.program, machine)?;
        if has_plain_copies {
            // Only a refutation is news. What the author can mend has been said of the copy itself.
            self.unproved(&progress.program)?;
        }
        self.run_hook(Hook::Thread, progress, machine)?;
        let schedules = KernelSchedule::merged(schedules, &MergeLaunches::apply(&mut progress.program, machine)?);
        Pipeline::new()
            .then(LowerCollectives::default())
            .then(LowerReductions::default())
            .then(LowerExchanges::default())
            .run(&mut progress.program, machine)?;
        self.run_hook(Hook::Lowered, progress, machine)?;
        Ok(schedules)
    }

    /// `ranks` has an entry for each kernel of each form, or none.
    fn attempt(
        &self,
        forms: &[Progress],
        ranks: &[usize],
        machine: &Machine,
        host_symbols: Option<&[String]>,
    ) -> Result<Attempt, Error> {
        let mut ranks = ranks.iter().copied();
        let ranked = |form: &Progress| {
            (
                form.clone(),
                ranks.by_ref().take(LowerCollectives::steps_of_kernels(&form.program, machine).len()).collect(),
            )
        };
        let tiled = |(mut form, ranks): (Progress, Vec<usize>)| {
            let schedules = self.tiled(&mut form, &ranks, machine)?;
            let Progress { sizes, program, unproved, explanation } = form;
            Ok::<_, Error>((Variant { sizes, program, explanation, schedules }, unproved))
        };
        let tiled: Vec<_> = Vec::from_iter(forms.iter().map(ranked)).into_par_iter().map(tiled).collect();
        let (mut forms, mut unproved): (Vec<Variant>, Vec<Vec<Finding>>) =
            tiled.into_iter().collect::<Result<_, _>>()?;

        let (mut symbols, mut kernels) = (host_symbols.unwrap_or_default().to_vec(), Vec::new());
        // A program with PEs has no variants.
        let is_apart = machine.pes_are_apart && forms[0].program.pes().is_some();
        let (on_device, on_host) = is_apart.then(|| offload(&forms[0].program, machine)).transpose()?.unzip();
        let mut spans = Vec::new();
        for Variant { program, schedules, .. } in &mut forms {
            let program = on_device.as_ref().unwrap_or(program);
            let own = lower(program, machine, &self.simplifier, &symbols)?;
            schedules.resize(own.len(), KernelSchedule::default());
            schedules.iter_mut().zip(&own).for_each(|(schedule, kernel)| schedule.add_accesses(kernel));
            symbols.extend(own.iter().map(|kernel| kernel.symbol().to_owned()));
            spans.push((program, kernels.len()..kernels.len() + own.len()));
            kernels.extend(own);
        }
        let extras = Extras { listings: self.listings, bitcode: host_symbols.is_some() };
        let output = ordinate_codegen::generate(&kernels, self.target.0, extras)?;
        let mut described = Vec::new();
        for (program, span) in spans {
            let mut manifest =
                manifest::describe(program, &kernels[span.clone()], self.target, &output.resources[span])?;
            on_host.iter().flatten().for_each(|own| manifest::add_collective(&mut manifest, program, own));
            let mut alone = Executable::new(manifest, Vec::new());
            alone.constants = manifest::constants(program);
            described.push(alone);
        }

        let (Variant { program, explanation, schedules, .. }, mut executable) = (forms.remove(0), described.remove(0));
        executable.module = output.image;
        forms.iter().zip(described).for_each(|(variant, alone)| variants::add(&mut executable, variant, alone));
        let listings = output.llvm.zip(output.assembly).map(|(llvm, assembly)| Listings { llvm, assembly });
        let unproved = unproved.swap_remove(0);
        let compilation =
            Compilation { executable, program, unproved, explanation, schedules, listings, variants: forms };
        Ok(Attempt { compilation, bitcode: output.bitcode })
    }
}
