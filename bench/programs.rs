//! `ordinate bench programs`

use super::{Method, Spare, random_data};
use crate::cli::arguments::{check_distinct, named};
use crate::cli::report::{Failure, Report};
use crate::cli::source::Source;
use ordinate::ir::{BufferRole, MapError, Program, Sizes};
use ordinate::runtime::{Device, Gpu, Session};
use ordinate::{Expectation, Inputs, Mismatch, Target};
use serde::Serialize;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Programs {
    /// The .ord files
    #[arg(required = true, value_name = "PROGRAM")]
    paths: Vec<PathBuf>,
    /// Give a run-time size its value, in each program that has it
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = named::<i128>)]
    sizes: Vec<(String, i128)>,
    /// Do not compare the results with the reference, which takes minutes for a large product
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    method: Method,
}

#[derive(Serialize)]
struct Measurement {
    program: String,
    launches: usize,
    ms: f64,
    /// Of the inputs and the outputs together. An `inout` counts twice.
    bytes: u64,
    /// A device copy that reads half of those and writes half.
    copy_ms: f64,
    is_checked: bool,
    mismatch: Option<Mismatch>,
}

impl Programs {
    fn sizes_of(&self, program: &Program) -> Sizes {
        let is_own = |size: &(String, i128)| program.parameters().iter().any(|parameter| parameter.name == size.0);
        self.sizes.iter().filter(|size| is_own(size)).cloned().collect()
    }

    fn measure(&self, gpu: &Gpu, target: Target, name: String, program: &Program) -> Result<Measurement, Failure> {
        let (executable, sizes) = (ordinate::compile(program, target)?, self.sizes_of(program));
        let session = Session::new(gpu, &executable, &sizes)?;
        let mut bytes = 0;
        for (seed, (buffer, info)) in (0..).zip(program.buffers()).filter(|(_, (_, info))| info.role.is_visible()) {
            let elements = program.exprs().eval(program[info.dim].size, &sizes).map_err(MapError::from)? as usize;
            bytes += program.buffer_bytes(buffer, &sizes)? as u64 * if info.role == BufferRole::InOut { 2 } else { 1 };
            if info.role != BufferRole::Output {
                let data = random_data(info.scalar, elements, seed);
                session.write(&info.name, &if info.is_packed() { info.scalar.pack(&data) } else { data })?;
            }
        }
        let ms = self.method.timer.median_ms(gpu, || session.launch())?;
        let mut mismatch = None;
        if !self.no_check {
            let inputs = Inputs { sizes: sizes.clone(), ..Inputs::default() };
            let expectation = Expectation::new(program, target, inputs)?;
            expectation.prepare(&session)?;
            session.launch()?;
            mismatch = expectation.check(&session)?.mismatch;
        }
        let (from, to) = (Spare(gpu, gpu.allocate(bytes / 2)?), Spare(gpu, gpu.allocate(bytes / 2)?));
        let copy_ms = self.method.timer.median_ms(gpu, || gpu.copy(from.1, to.1, bytes as usize / 2))?;
        let launches = executable.manifest.launches_at(&sizes)?.len();
        Ok(Measurement { program: name, launches, ms, bytes, copy_ms, is_checked: !self.no_check, mismatch })
    }

    pub fn execute(self) -> Result<Report, Failure> {
        check_distinct("--set", &self.sizes)?;
        let programs = self.paths.iter().map(|path| Ok(Source::load(path)?.1)).collect::<Result<Vec<_>, Failure>>()?;
        let known: Sizes = programs.iter().flat_map(|program| self.sizes_of(program)).collect();
        if let Some((name, _)) = self.sizes.iter().find(|size| !known.contains_key(&size.0)) {
            return Err(Failure::bad_input(format!("no program has a run-time size `{name}`")));
        }
        programs.iter().try_for_each(|program| program.check_sizes(&self.sizes_of(program)))?;
        let (gpu, target) = self.method.timer.open()?;
        let mut text = self.method.heading(&gpu, target);
        text += &format!("{:>8} {:>9} {:>9} {:>8}  program\n", "launches", "ms", "copy ms", "of copy");
        let mut measurements = Vec::new();
        for (path, program) in self.paths.iter().zip(&programs) {
            let own = self.measure(&gpu, target, path.display().to_string(), program)?;
            let passed = if own.is_checked { "ok" } else { "not checked" };
            let check = own.mismatch.as_ref().map_or_else(|| passed.to_owned(), Mismatch::to_string);
            let Measurement { launches, ms, copy_ms, program, .. } = measurements.push_mut(own);
            text += &format!("{launches:>8} {ms:>9.4} {copy_ms:>9.4} {:>8.3}  {program}: {check}\n", *copy_ms / *ms);
        }
        let mut json = self.method.context("programs", &gpu, target);
        json["cases"] = json!(measurements);
        self.method.save(Report::of_suite(text, json, measurements.iter().all(|own| own.mismatch.is_none())))
    }
}
