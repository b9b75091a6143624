//! `ordinate bench gemm`

mod cublas;
mod problem;

pub use problem::{Operands, Problem};

use super::{AtLaunch, GRAPH_REPEATS, Method, Row, StreamWork, geometric_mean};
use crate::cli::arguments::Numbers;
use crate::cli::report::{Failure, Report};
use cublas::Cublas;
use ordinate::generate::Gemm;
use ordinate::ir::Scalar;
use ordinate::runtime::{Device, Gpu, RuntimeError, Session, Stream};
use serde::Serialize;
use serde_json::json;
use std::error::Error;
use std::path::PathBuf;

const SUITE: &str = include_str!("suite.csv");

#[derive(clap::Args)]
pub struct Products {
    /// A CSV file with the columns type and size, and perhaps layout, result, tile, waves, stages, instruction, split, group and cluster [default: the built-in suite]
    cases: Option<PathBuf>,
    #[command(flatten)]
    at_launch: AtLaunch,
    #[command(flatten)]
    method: Method,
}

#[derive(Clone, Serialize)]
struct Case {
    #[serde(rename = "type")]
    scalar: String,
    size: String,
    layout: String,
    /// The other cells of its row.
    settings: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
struct Timing {
    ms: f64,
    tflops: f64,
    /// As a share of its bound.
    error: f64,
}

#[derive(Serialize)]
struct Measurement {
    #[serde(flatten)]
    case: Case,
    ours: Timing,
    peer: Option<Timing>,
    speedup: Option<f64>,
}

fn with_gemm(row: &Row<'_>) -> Result<(Case, Problem, Gemm), Box<dyn Error>> {
    let layout = row.optional("layout")?.unwrap_or_default();
    let sizes = row.get::<Numbers<u64>>("size")?.exactly("a size")?;
    if sizes.contains(&0) {
        return Err("an empty product is not timed".into());
    }
    let scalar: Scalar = row.get("type")?;
    if !Cublas::TYPES.iter().any(|own| own.0 == scalar) {
        return Err(format!("products of {scalar} are not timed: cuBLAS has none").into());
    }
    let result = row.optional("result")?.unwrap_or(if scalar.is_narrow() { Scalar::Bf16 } else { scalar });
    let problem = Problem { sizes, scalar, result, layout };
    let mut gemm = problem.gemm();
    gemm.tile = row.optional::<Numbers<u32>>("tile")?.map(|tile| tile.exactly("a tile")).transpose()?;
    gemm.waves = row.optional::<Numbers<u32>>("waves")?.map(|waves| waves.exactly("`waves`")).transpose()?;
    (gemm.stages, gemm.instruction, gemm.group) =
        (row.optional("stages")?, row.optional("instruction")?, row.optional("group")?);
    gemm.cluster = row.optional::<Numbers<u32>>("cluster")?.map(|sizes| sizes.exactly("a cluster")).transpose()?;
    gemm.split = row.optional("split")?;
    let setting = |column: &str| Some(format!("{column} {}", row.text(column)?));
    let settings = ["result", "tile", "waves", "stages", "instruction", "split", "group", "cluster"]
        .into_iter()
        .filter_map(setting)
        .collect();
    let case = Case { scalar: row.get("type")?, size: row.get("size")?, layout: layout.to_string(), settings };
    gemm.program()?;
    Ok((case, problem, gemm))
}

impl Measurement {
    fn is_right(&self) -> bool {
        [self.ours].iter().chain(&self.peer).all(|timing| timing.error <= 1.0)
    }

    fn line(&self) -> String {
        let Self { case: Case { scalar, size, layout, settings }, ours: Timing { ms, tflops, error }, peer, speedup } =
            self;
        let peer = peer.zip(*speedup).map_or(format!("{:>22}", "no peer"), |(peer, speedup)| {
            format!("{:>8.1} {:>6.3} {speedup:>6.3}", peer.tflops, peer.error)
        });
        let (settings, verdict) = (settings.join(", "), if self.is_right() { "" } else { " WRONG" });
        format!("{scalar:<6} {size:<18} {layout:<6} {ms:>8.4} {tflops:>8.1} {error:>6.3} {peer} {settings}{verdict}\n")
    }
}

impl Products {
    /// Times `work`, and checks the result that it leaves in `session`.
    fn time(
        &self,
        gpu: &Gpu,
        session: &Session<'_>,
        operands: &Operands,
        work: StreamWork<'_>,
    ) -> Result<Timing, Failure> {
        operands.upload(session)?;
        let operations = 2.0 * operands.problem.sizes.iter().map(|&size| size as f64).product::<f64>();
        // A long product hides its own launch, and would only heat the GPU by running more often.
        let ms = self.method.timer.median_ms_in_graph(gpu, if operations > 1e11 { 2 } else { GRAPH_REPEATS }, work)?;
        Ok(Timing { ms, tflops: operations / ms / 1e9, error: operands.error(&session.read("d")?) })
    }

    pub fn execute(self) -> Result<Report, Failure> {
        let cases = self.method.read_cases(self.cases.as_deref(), SUITE, with_gemm)?;
        let (gpu, target) = self.method.timer.open()?;
        let cublas = (gpu.kind() == "cuda").then(|| Cublas::open(&gpu)).transpose()?;
        let (mut measurements, mut known) = (Vec::new(), None::<(Operands, Option<Timing>)>);
        for (case, problem, mut gemm) in cases {
            let (shape, sizes) = self.at_launch.sizes(&problem.sizes);
            gemm.sizes.clone_from_slice(&shape);
            // The device goes first: it refuses what is too large before the host has spent anything on it.
            let session = Session::new(&gpu, &ordinate::compile(&gemm.program()?, target)?, &sizes)?;
            known.take_if(|known| known.0.problem != problem);
            let (operands, peer) = known.get_or_insert_with(|| (Operands::new(problem), None));
            let ours = self.time(&gpu, &session, operands, &|stream| session.launch_on(stream))?;
            if let (Some(cublas), None) = (&cublas, &peer) {
                let buffers = [session.address("a")?, session.address("b")?, session.address("d")?];
                let launch = |stream: Stream| cublas.launch(stream, &problem, buffers).map_err(RuntimeError::Request);
                // Its first call loads kernels, which no graph can capture.
                launch(Stream::DEFAULT)?;
                *peer = Some(self.time(&gpu, &session, operands, &launch)?);
            }
            measurements.push(Measurement { case, ours, peer: *peer, speedup: peer.map(|peer| peer.ms / ours.ms) });
        }
        let mut text = self.method.heading(&gpu, target) + self.at_launch.heading();
        text += "TFLOP/s of ours and of cuBLAS, by replaying a graph; error is a share of its bound\n";
        text += "type   size               layout       ms     ours  error   cuBLAS  error  ratio\n";
        text.extend(measurements.iter().map(Measurement::line));
        let mut json = self.method.context("gemm", &gpu, target);
        let speedups: Vec<f64> = measurements.iter().filter_map(|own| own.speedup).collect();
        if let Some(least) = speedups.iter().copied().reduce(f64::min) {
            let mean = geometric_mean(&speedups);
            text += &format!("speed over cuBLAS's: geometric mean {mean:.3}, least {least:.3}\n");
            json["summary"] = json!({ "geometric_mean": mean, "least": least });
        }
        json["at_launch"] = self.at_launch.is_on.into();
        (json["peer"], json["cases"]) = (json!(cublas.map(|_| "cuBLAS")), json!(measurements));
        self.method.save(Report::of_suite(text, json, measurements.iter().all(Measurement::is_right)))
    }
}
