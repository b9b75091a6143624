//! `ordinate bench permute`

use super::{AtLaunch, Method, Row, geometric_mean};
use crate::cli::arguments::Numbers;
use crate::cli::report::{Failure, Report};
use ordinate::ir::{Program, Sizes};
use ordinate::runtime::{Gpu, Session};
use ordinate::transforms::Pipeline;
use ordinate::{Expectation, Inputs, Mismatch, Target};
use serde::Serialize;
use serde_json::json;
use std::error::Error;
use std::path::PathBuf;

const SUITE: &str = include_str!("permute-suite.csv");

#[derive(clap::Args)]
pub struct Permute {
    /// A CSV file with the columns shape, axes and type [default: the built-in suite]
    cases: Option<PathBuf>,
    /// Passes to run first; give it several times to compare settings
    #[arg(long, value_name = "A,B")]
    passes: Vec<String>,
    #[command(flatten)]
    at_launch: AtLaunch,
    #[command(flatten)]
    method: Method,
}

#[derive(Clone, Serialize)]
struct Case {
    shape: String,
    axes: String,
    #[serde(rename = "type")]
    scalar: String,
}

#[derive(Serialize)]
struct Measurement {
    #[serde(flatten)]
    case: Case,
    passes: String,
    ms: f64,
    copy_ms: f64,
    over_copy: f64,
    mismatch: Option<Mismatch>,
}

fn with_program(row: &Row<'_>, at_launch: AtLaunch) -> Result<(Case, Program, Sizes), Box<dyn Error>> {
    let ((shape, sizes), axes): (_, Numbers<usize>) =
        (at_launch.sizes(&row.get::<Numbers<u64>>("shape")?.0), row.get("axes")?);
    let program = ordinate::generate::permute(&shape, &axes.0, row.get("type")?)?;
    Ok((Case { shape: row.get("shape")?, axes: row.get("axes")?, scalar: row.get("type")? }, program, sizes))
}

impl Permute {
    pub fn execute(mut self) -> Result<Report, Failure> {
        let cases = self.method.read_cases(self.cases.as_deref(), SUITE, |row| with_program(row, self.at_launch))?;
        if self.passes.is_empty() {
            self.passes.push(String::new());
        }
        let pipelines = self.passes.iter().map(|passes| passes.parse()).collect::<Result<Vec<Pipeline>, _>>()?;
        let (gpu, target) = self.method.timer.open()?;
        let mut measurements = Vec::new();
        for (case, program, sizes) in &cases {
            let inputs = Inputs { sizes: sizes.clone(), ..Inputs::default() };
            let expectation = Expectation::new(program, target, inputs)?;
            for (passes, pipeline) in self.passes.iter().zip(&pipelines) {
                let mut program = program.clone();
                pipeline.run(&mut program, &target.machine())?;
                let (ms, copy_ms, mismatch) = self.measure(&gpu, target, (&program, sizes), &expectation)?;
                measurements.push(Measurement {
                    case: case.clone(),
                    passes: passes.clone(),
                    ms,
                    copy_ms,
                    over_copy: ms / copy_ms,
                    mismatch,
                });
            }
        }
        self.method.save(self.report(&gpu, target, &measurements))
    }

    /// Our time, the copy's, and what the check of the timed runs found.
    fn measure(
        &self,
        gpu: &Gpu,
        target: Target,
        (program, sizes): (&Program, &Sizes),
        expectation: &Expectation,
    ) -> Result<(f64, f64, Option<Mismatch>), Failure> {
        let executable = ordinate::compile(program, target)?;
        let session = Session::new(gpu, &executable, sizes)?;
        expectation.prepare(&session)?;
        let ms = self.method.timer.median_ms(gpu, || session.launch())?;
        let mismatch = expectation.check(&session)?.mismatch;
        let (x, y, bytes) =
            (session.address("x")?, session.address("y")?, executable.manifest.buffers[0].bytes.resolve(sizes)?);
        Ok((ms, self.method.timer.median_ms(gpu, || gpu.copy(x, y, bytes))?, mismatch))
    }

    fn report(&self, gpu: &Gpu, target: Target, measurements: &[Measurement]) -> Report {
        let mut text = self.method.heading(gpu, target) + self.at_launch.heading();
        let mut summaries = Vec::new();
        for passes in &self.passes {
            if !passes.is_empty() {
                text += &format!("\npasses: {passes}\n");
            }
            text += &format!(
                "{:<20} {:<12} {:<5} {:>8} {:>8} {:>6}  check\n",
                "shape", "axes", "type", "ms", "copy ms", "ratio"
            );
            let mut ratios = Vec::new();
            for Measurement { case, ms, copy_ms, over_copy, mismatch, .. } in
                measurements.iter().filter(|measurement| measurement.passes == *passes)
            {
                let check = mismatch.as_ref().map_or_else(|| "ok".to_owned(), Mismatch::to_string);
                text += &format!(
                    "{:<20} {:<12} {:<5} {ms:>8.4} {copy_ms:>8.4} {over_copy:>6.3}  {check}\n",
                    case.shape, case.axes, case.scalar
                );
                ratios.push(*over_copy);
            }
            let (mean, worst) = (geometric_mean(&ratios), ratios.iter().copied().fold(0.0, f64::max));
            text += &format!("time over a device copy's: geometric mean {mean:.3}, worst {worst:.3}\n");
            summaries.push(json!({ "passes": passes, "geometric_mean": mean, "worst": worst }));
        }
        let mut json = self.method.context("permute", gpu, target);
        json["at_launch"] = self.at_launch.is_on.into();
        (json["cases"], json["summaries"]) = (json!(measurements), json!(summaries));
        Report::of_suite(text, json, measurements.iter().all(|measurement| measurement.mismatch.is_none()))
    }
}
