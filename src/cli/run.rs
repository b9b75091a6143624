//! `ordinate run`

use super::arguments::{CompileArguments, ProgramArguments, SizeArguments, check_distinct, named};
use super::devices::{Choice, Chosen};
use super::figures::{CacheArguments, describe_figures};
use super::kernel_arguments::refusal;
use super::npy::Array;
use super::ranks;
use super::report::{Failure, Report, tell};
use super::source::Source;
use super::timing::{Extent, TimingArguments};
use ordinate::emulator::{CacheReport, CodeObject, Timing};
use ordinate::ir::{Program, Sizes};
use ordinate::runtime::Device;
use ordinate::runtime::internal::{Peers, checksum};
use ordinate::transforms::Pipeline;
use ordinate::{Cache, Compilation, Compiler, Inputs, Target};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ordinate run transpose.ord --target gfx1100 --in x=x.npy --out y=y.npy
  ordinate gen fft --length 4096 | ordinate run - --json")]
pub struct Run {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    sizes: SizeArguments,
    #[command(flatten)]
    settings: CompileArguments,
    /// Where to run
    #[arg(long, default_value = "auto")]
    device: Choice,
    /// Fill a buffer from a file; other inputs get seeded random data
    #[arg(long = "in", value_name = "NAME=FILE.npy", value_parser = named::<PathBuf>)]
    inputs: Vec<(String, PathBuf)>,
    /// Write a buffer to a file, if the run agrees with the reference
    #[arg(long = "out", value_name = "NAME=FILE.npy", value_parser = named::<PathBuf>)]
    outputs: Vec<(String, PathBuf)>,
    /// Also check that each workitem touches the addresses that the graph gives it (on the emulator)
    #[arg(long)]
    check_addresses: bool,
    #[command(flatten)]
    cache: CacheArguments,
    #[command(flatten)]
    timing: TimingArguments,
    /// Interleave all waves a few instructions at a time, in the order that this seed gives (on the emulator)
    #[arg(long, value_name = "SEED")]
    schedule: Option<u64>,
    /// The seed of the random data
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also accept wrong elements whose L2 error, relative to their buffer, is at most this; `inf` accepts anything
    #[arg(long, value_name = "ERROR", default_value_t = 0.0, allow_negative_numbers = true)]
    tolerance: f64,
    /// Compile afresh, and keep nothing in the cache
    #[arg(long)]
    no_cache: bool,
}

/// How a file holds the input or output of this name.
fn array_for(program: &Program, sizes: &Sizes, name: &str) -> Result<Array, Failure> {
    let visible = || program.buffers().filter(|(_, info)| info.role.is_visible());
    let Some((buffer, info)) = visible().find(|(_, info)| info.name == name) else {
        let names: Vec<&str> = visible().map(|(_, info)| info.name.as_str()).collect();
        return Err(Failure::bad_input(format!(
            "the program has no input or output `{name}`; it has {}",
            names.join(", ")
        )));
    };
    Ok(Array::new(name, info.scalar, &program.buffer_shape(buffer, sizes)?))
}

impl Run {
    fn read_inputs(&self, program: &Program, peers: Option<&dyn Peers>) -> Result<Inputs, Failure> {
        let mut inputs = Inputs::default();
        (inputs.sizes, inputs.seed) = (self.sizes.all_for_program(program)?, self.seed);
        inputs.tolerance = self.tolerance;
        program.check_sizes(&inputs.sizes)?;
        check_distinct("--in", &self.inputs)?;
        inputs.contents = self.sizes.scalars(program)?;
        if let Some((name, _)) = self.inputs.iter().find(|given| inputs.contents.contains_key(&given.0)) {
            return Err(Failure::bad_input(format!("--set and --in both give `{name}`")));
        }
        let part = peers.map_or([0, 1], |own| [own.pe(), own.everyone().size]);
        for (name, path) in &self.inputs {
            inputs.contents.insert(name.clone(), array_for(program, &inputs.sizes, name)?.read_part(path, part)?);
        }
        for (_, info) in program.buffers().filter(|own| own.1.is_by_value && !inputs.contents.contains_key(&own.1.name))
        {
            tell(&format!(
                "warning: the scalar `{0}` gets a random value; give it one with --set {0}=VALUE",
                info.name
            ));
        }
        Ok(inputs)
    }

    /// The device to use, given the flags that only the emulator serves.
    fn choice(&self) -> Result<Choice, Failure> {
        let flags = [
            ("--check-addresses", self.check_addresses),
            ("--cache-model", self.cache.cache_model.is_some()),
            ("--timing", self.timing.timing.is_some()),
            ("--schedule", self.schedule.is_some()),
        ];
        match (flags.into_iter().find(|&(_, is_given)| is_given), self.device) {
            (None, choice) => Ok(choice),
            (Some(_), Choice::Auto | Choice::Emulator) => Ok(Choice::Emulator),
            (Some((flag, _)), _) => Err(Failure::bad_input(format!("{flag} needs the emulator"))),
        }
    }

    fn protect(&self, source: &Source) -> Result<(), Failure> {
        self.outputs
            .iter()
            .map(|output| &output.1)
            .chain(&self.timing.timeline)
            .try_for_each(|path| source.input.protect(path))
    }

    /// Checks the flags, and opens the device that they ask for. `turn` is the process's place among those of its machine.
    fn open(&self, source: &Source, turn: u32) -> Result<(Chosen, Target), Failure> {
        self.protect(source)?;
        self.timing.spare(self.inputs.iter().map(|input| &input.1))?;
        if self.timing.timing == Some(Extent::Only) && !self.outputs.is_empty() {
            return Err(Failure::bad_input("--timing=only computes no results, so --out has nothing to save"));
        }
        let (mut chosen, target) = self.choice()?.open_in_turn(self.program.target, turn)?;
        if let (Some(model), Chosen::Emulator(emulator)) = (self.cache.cache_model, &mut chosen) {
            *emulator = std::mem::take(emulator).with_cache_model(model);
        }
        if let (Some(seed), Chosen::Emulator(emulator)) = (self.schedule, &mut chosen) {
            *emulator = std::mem::take(emulator).with_schedule(seed);
        }
        if let (Some(_), Chosen::Emulator(emulator)) = (self.timing.timing, &mut chosen) {
            Timing::median_error_for(target.name()).map_err(refusal)?;
            *emulator = std::mem::take(emulator).with_timing();
        }
        Ok((chosen, target))
    }

    pub fn execute(self) -> Result<Report, Failure> {
        if self.program.mpi {
            return Err(Failure::bad_input(
                "this build has no MPI; install it with `cargo install --path . --features mpi`",
            ));
        }
        let (source, program) = Source::load(&self.program.path)?;
        let (chosen, target) = self.open(&source, 0)?;
        self.run((source, program), (&chosen, chosen.device()), target)
    }

    #[cfg(feature = "mpi")]
    pub fn is_on_ranks(&self) -> bool {
        self.program.mpi
    }

    /// One rank's part.
    #[cfg(feature = "mpi")]
    pub fn execute_in(self, job: &ordinate::runtime::mpi::Job) -> Result<Report, Failure> {
        let (source, program) =
            Source::parse(&self.program.path, super::input::Input::read_in(&self.program.path, job)?)?;
        match (program.pes().map(|own| own.count), job.pes()) {
            (None, ranks) => {
                return Err(Failure::bad_input(format!(
                    "--mpi needs a program with a PE for each rank: `pes {ranks}`"
                )));
            }
            (Some(pes), ranks) if pes != ranks => {
                return Err(Failure::bad_input(format!(
                    "the program has {pes} PEs, and the job {ranks} ranks; start it with `-n {pes}`"
                )));
            }
            _ if self.timing.timing.is_some() || self.check_addresses => {
                return Err(Failure::bad_input(
                    "--timing and --check-addresses are for one process, and not for --mpi",
                ));
            }
            _ => {}
        }
        let (chosen, target) = self.open(&source, job.local_rank())?;
        let rank = ordinate::runtime::mpi::Rank::new(job, chosen.device());
        self.run((source, program), (&chosen, &rank), target.for_ranks())
    }

    /// What all the ranks of a job must have been asked.
    fn deed(&self, program: &Program, inputs: &Inputs) -> String {
        let sizes = inputs.sizes.iter().map(|(name, value)| format!(" --set {name}={value}"));
        let files = [("in", &self.inputs), ("out", &self.outputs)].into_iter();
        let files = files.flat_map(|(flag, all)| all.iter().map(move |own| format!(" --{flag} {}", own.0)));
        let text = checksum(program.to_string().as_bytes());
        format!("run the text {text:08x} with --seed {}{}", self.seed, String::from_iter(sizes.chain(files)))
    }

    /// `device` is the one that was `chosen`, or a rank on that.
    fn run(
        &self,
        (source, program): (Source, Program),
        (chosen, device): (&Chosen, &dyn Device),
        target: Target,
    ) -> Result<Report, Failure> {
        let parameters = self.cache.cache_model.map(|model| model.parameters(target.name())).transpose();
        let (parameters, peers) = (parameters.map_err(|error| Failure::bad_input(error.to_string()))?, device.peers());
        // A pass may add a run-time size, so the sizes are those of the rewritten program.
        let rewritten = self.program.rewrite(&source, &program, target, Pipeline::new())?;
        let inputs = self.read_inputs(&rewritten, peers)?;
        peers.map_or(Ok(()), |peers| peers.agree(peers.everyone(), &self.deed(&rewritten, &inputs)))?;
        let outputs = self
            .outputs
            .iter()
            .map(|(name, _)| array_for(&program, &inputs.sizes, name))
            .collect::<Result<Vec<_>, _>>()?;
        let (executable, addresses) = if self.check_addresses {
            let mut compiled = self.settings.compile(Compiler::new(target), &source, &rewritten)?;
            // The variant that would run is checked as a program of its own.
            if let Some(place) =
                compiled.executable.manifest.variant_at(&inputs.sizes).map_err(ordinate::Error::from)?
            {
                let narrowed = source.locate(compiled.variants[place].sizes.narrow(&rewritten))?;
                compiled = source
                    .locate(self.settings.applied_to(Compiler::new(target).variants(false)).compile(&narrowed))?;
            }
            let Compilation { program, executable, .. } = compiled;
            let addresses = source.locate(ordinate::check_addresses(&program, &executable, inputs.clone()))?;
            (executable, Some(addresses))
        } else {
            let cache = Cache::of_user().filter(|_| !self.no_cache);
            (self.settings.executable(cache, target, &source, &rewritten)?, None)
        };
        let executable = &executable;
        let launches = executable.manifest.launches_at(&inputs.sizes).map_err(ordinate::Error::from)?.len();
        let mut json = json!({ "device": device.kind(), "device_name": device.name(), "target": target.name(), "launches": launches });
        let report_timing = |timings: &[Timing], json: &mut Value| {
            self.timing.report(timings, &CodeObject::load(&executable.module).map_err(refusal)?, json)
        };
        if self.timing.timing == Some(Extent::Only) {
            let text = report_timing(&source.locate(ordinate::time(&program, executable, inputs))?, &mut json)?;
            return Ok(Report::new(text + "only samples ran, so nothing was checked\n", json));
        }
        let outcome = source.locate(ordinate::run(&program, executable, device, inputs))?;

        let mut text = format!("ran on {} ({}), target {target}, launches: {launches}\n", device.kind(), device.name());
        if let Some(ranks) = peers.map(|own| own.everyone().size) {
            json["ranks"] = ranks.into();
            text += &format!("that is rank 0 of {ranks}, each of which has checked its own part\n");
        }
        if let Chosen::Emulator(emulator) = chosen {
            // A program without steps launches nothing.
            let cache = emulator.cache_report().or(parameters.map(CacheReport::new));
            text += &describe_figures(&emulator.counters(), cache.as_ref(), &mut json);
            if self.timing.timing.is_some() {
                // Those of the setup come first.
                let timings = emulator.take_timings();
                text += &report_timing(&timings[timings.len().saturating_sub(launches)..], &mut json)?;
            }
        }
        match &addresses {
            Some(Some(mismatch)) => {
                json["address_mismatch"] = json!(mismatch);
                text += &format!("address mismatch: {mismatch}\n");
            }
            Some(None) => text += "the addresses are those that the graph gives\n",
            None => {}
        }
        let unbounded = peers.map_or(Ok(outcome.unbounded), |peers| ranks::total(peers, outcome.unbounded))?;
        if unbounded > 0 {
            json["unbounded"] = unbounded.into();
            tell(&format!(
                "warning: {unbounded} elements were not judged, because rounding or the order of atomics could give them any value"
            ));
        }
        if let Some(mismatch) = &outcome.mismatch {
            json["mismatch"] = json!(mismatch);
            text += &format!("mismatch: {mismatch}\n");
        }
        let finding = outcome.mismatch.as_ref().map(|mismatch| format!("mismatch: {mismatch}"));
        let finding = finding.or(addresses.flatten().map(|mismatch| format!("address mismatch: {mismatch}")));
        if finding.is_some() {
            return Ok(Report::new(text, json).with_finding(finding));
        }
        let files = outputs
            .iter()
            .zip(&self.outputs)
            .map(|(array, (name, path))| (array, &**path, &outcome.contents[name][..]));
        // A path may lead through a folder that the dump has made since.
        self.protect(&source)?;
        let files = Vec::from_iter(files);
        peers.map_or_else(|| Array::write_all(&files), |peers| ranks::write_all(peers, &files))?;
        text += &match self.tolerance {
            0.0 => "ok: the results agree with the reference\n".to_owned(),
            error => format!("ok: the results are within a relative error of {error} of the reference\n"),
        };
        Ok(Report::new(text, json))
    }
}
