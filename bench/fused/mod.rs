//! `ordinate bench attention` and `ordinate bench fused`. Their peers are PyTorch's, which `benches/torch/fused.py` times.

mod definitions;
mod problems;

use super::{AtLaunch, GRAPH_REPEATS, Method, Row, random_data};
use crate::cli::report::{Failure, Report};
use definitions::Data;
use ordinate::Target;
use ordinate::ir::{BufferRole, MapError, Scalar};
use ordinate::runtime::{Gpu, Session, Stream};
use problems::Problem;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use std::error::Error;
use std::path::PathBuf;

/// The results of each problem that are compared with their definition.
const SAMPLES: usize = 509;
/// A problem that is bound by memory takes turns among copies of its data, until those are this much more than any L2 holds.
const ROTATED_BYTES: usize = 200 << 20;

#[derive(clap::Args)]
pub struct Fused {
    /// A CSV file. For attention it has the columns batch, heads, kv_heads, queries, keys, depth and causal, and perhaps type; otherwise kind and sizes [default: the built-in suite]
    cases: Option<PathBuf>,
    #[command(flatten)]
    at_launch: AtLaunch,
    #[command(flatten)]
    method: Method,
}

#[derive(Serialize)]
struct Measurement {
    kind: &'static str,
    #[serde(rename = "type")]
    scalar: String,
    sizes: Value,
    /// The inputs of integers that are not random.
    counts: Vec<i32>,
    copies: usize,
    launches: usize,
    ms: f64,
    tflops: f64,
    /// As a share of its bound.
    error: f64,
}

impl Fused {
    fn measure(&self, gpu: &Gpu, target: Target, problem: &Problem) -> Result<Measurement, Failure> {
        let (program, sizes) = problem.program(self.at_launch.is_on)?;
        let (executable, mut data, mut result) =
            (ordinate::compile(&program, target)?, Data::new(problem.sizes.clone()), String::new());
        for (seed, (_, info)) in (0..).zip(program.buffers()).filter(|(_, (_, info))| info.role.is_visible()) {
            let elements = program.exprs().eval(program[info.dim].size, &sizes).map_err(MapError::from)? as usize;
            let bytes = match info.scalar {
                Scalar::I32 => problem.indices(&info.name, elements).into_iter().flat_map(i32::to_le_bytes).collect(),
                Scalar::U8 => random_data(Scalar::F64, elements, seed).chunks(8).map(|own| own[2]).collect(),
                scalar => random_data(scalar, elements, seed),
            };
            data.insert(&info.name, info.scalar, bytes);
            if info.role != BufferRole::Input {
                result.clone_from(&info.name);
            }
        }
        let (operations, bytes) = (problem.operations(), data.buffers().map(|own| own.1.len()).sum::<usize>());
        let copies =
            if operations < 100.0 * bytes as f64 { ROTATED_BYTES.div_ceil(bytes).min(GRAPH_REPEATS) } else { 1 };
        let sessions: Vec<Session<'_>> =
            (0..copies).map(|_| Session::new(gpu, &executable, &sizes)).collect::<Result<_, _>>()?;
        for (session, (name, bytes)) in sessions.iter().flat_map(|own| data.buffers().map(move |buffer| (own, buffer)))
        {
            session.write(name, bytes)?;
        }
        let work = |stream: Stream| sessions.iter().try_for_each(|session| session.launch_on(stream));
        let repeats = if operations > 1e11 { 2 } else { GRAPH_REPEATS.div_ceil(copies) };
        let ms = self.method.timer.median_ms_in_graph(gpu, repeats, &work)? / copies as f64;
        let (found, scalar) = (sessions[0].read(&result)?, problem.scalar);
        let last = found.len() / scalar.bytes() - 1;
        let error = |sample: usize| {
            // The ends are among them, and the others follow no period of the tiles.
            let place = if sample == 1 { last } else { sample * sample * 2_654_435_761 % (last + 1) };
            let [expected, spread] = (problem.definition)(&data, place);
            let error = (scalar.to_f64(scalar.read(&found, place)) - expected).abs();
            if error == 0.0 { 0.0 } else { error / (scalar.epsilon().max(1e-5) * (expected.abs() + spread)) }
        };
        Ok(Measurement {
            kind: problem.kind,
            scalar: scalar.to_string(),
            sizes: json!(problem.sizes),
            counts: problem.counts(),
            copies,
            launches: executable.manifest.launches_at(&sizes)?.len(),
            ms,
            tflops: operations / ms / 1e9,
            error: (0..SAMPLES)
                .into_par_iter()
                .map(error)
                .map(|own| if own.is_nan() { f64::INFINITY } else { own })
                .reduce(|| 0.0, f64::max),
        })
    }

    fn execute(
        self,
        suite: [&str; 2],
        read: fn(&Row<'_>) -> Result<Problem, Box<dyn Error>>,
    ) -> Result<Report, Failure> {
        let problems = self.method.read_cases(self.cases.as_deref(), suite[1], read)?;
        let (gpu, target) = self.method.timer.open()?;
        let (mut text, mut measurements) = (self.method.heading(&gpu, target) + self.at_launch.heading(), Vec::new());
        text += "by replaying a graph; error is a share of its bound\nlaunches       ms  TFLOP/s  error  problem\n";
        for problem in &problems {
            let Measurement { launches, ms, tflops, error, .. } =
                measurements.push_mut(self.measure(&gpu, target, problem)?);
            let verdict = if *error <= 1.0 { "" } else { " WRONG" };
            text += &format!("{launches:>8} {ms:>8.4} {tflops:>8.1} {error:>6.3}  {problem}{verdict}\n");
        }
        let mut json = self.method.context(suite[0], &gpu, target);
        (json["at_launch"], json["cases"]) = (self.at_launch.is_on.into(), json!(measurements));
        self.method.save(Report::of_suite(text, json, measurements.iter().all(|own| own.error <= 1.0)))
    }

    pub fn attention(self) -> Result<Report, Failure> {
        self.execute(["attention", include_str!("attention.csv")], Problem::attention)
    }

    pub fn examples(self) -> Result<Report, Failure> {
        self.execute(["fused", include_str!("suite.csv")], Problem::example)
    }
}
