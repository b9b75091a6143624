//! `ordinate bench`, and the method of timing that its suites share.

mod cache;
mod cases;
mod chart;
mod collective;
mod cub;
mod exchange;
mod fft;
mod fused;
mod gemm;
mod library;
#[cfg(feature = "mpi")]
mod mpi;
mod permute;
mod programs;
mod rows;

use super::devices::{Choice, Chosen};
use super::report::{Failure, Report};
use cases::Row;
use ordinate::Target;
use ordinate::generate::Size;
use ordinate::ir::{Scalar, Sizes};
use ordinate::runtime::internal::write_atomically;
use ordinate::runtime::{Device, Gpu, RuntimeError, Stream};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use rayon::prelude::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Suite {
    /// Transposes, beside a device copy of as many bytes
    Permute(permute::Permute),
    /// Softmaxes, normalisations, sums and scans, beside a device copy of as many bytes
    Rows(rows::Rows),
    /// rocPRIM's grid of warp exchanges, beside CUB's WarpExchange
    Exchange(exchange::Exchange),
    /// Fourier transforms, beside cuFFT or rocFFT and a device copy
    Fft(Box<fft::Transforms>),
    /// Matrix products, beside cuBLAS, with workgroup mapping and without
    Gemm(gemm::Products),
    /// Attention, as `gen attention` gives it
    Attention(fused::Fused),
    /// The fused products of graphs/: more attention, gated and quantised layers, experts and a convolution
    Fused(fused::Fused),
    /// The on-stream collectives of several PEs on one GPU, beside a device copy
    Collective(collective::Collectives),
    /// The collectives with a PE on each rank, beside MPI's own between two copies; start it with mpirun
    #[cfg(feature = "mpi")]
    Mpi(mpi::Ranks),
    /// Programs of your own, each beside a device copy of as many bytes
    Programs(programs::Programs),
    /// Modelled L2 misses of a matrix product under each workgroup remap, on the emulator
    Cache(cache::Orders),
    /// Draws the results that a suite saved, as SVG
    Chart(chart::Chart),
}

impl Suite {
    pub fn execute(self) -> Result<Report, Failure> {
        match self {
            Self::Permute(permute) => permute.execute(),
            Self::Rows(rows) => rows.execute(),
            Self::Exchange(exchange) => exchange.execute(),
            Self::Fft(transforms) => transforms.execute(),
            Self::Gemm(products) => products.execute(),
            Self::Attention(suite) => suite.attention(),
            Self::Fused(suite) => suite.examples(),
            Self::Collective(collectives) => collectives.execute(),
            #[cfg(feature = "mpi")]
            Self::Mpi(_) => unreachable!("the command starts a job for it"),
            Self::Programs(programs) => programs.execute(),
            Self::Cache(orders) => orders.execute(),
            Self::Chart(chart) => chart.execute(),
        }
    }
}

#[derive(clap::Args)]
pub struct Timer {
    /// The GPU to time on
    #[arg(long, default_value = "auto")]
    device: Choice,
    /// The processor [default: the GPU's own]
    #[arg(long)]
    target: Option<Target>,
    /// How many timed runs each median is taken of
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
}

/// What every suite takes.
#[derive(clap::Args)]
struct Method {
    #[command(flatten)]
    timer: Timer,
    /// Also write the results to this file, as JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Copy)]
struct AtLaunch {
    /// Compile for any sizes, and give them at launch; of a Fourier transform, the batch
    #[arg(long = "at-launch")]
    is_on: bool,
}

impl AtLaunch {
    /// What to generate a program for, and what to launch it with.
    fn sizes(self, numbers: &[u64]) -> (Vec<Size>, Sizes) {
        let named = (0..).zip(numbers).map(|(axis, &number): (u32, _)| (format!("N{axis}"), number));
        let size = |(name, number): (String, u64)| if self.is_on { Size::Argument(name) } else { Size::Fixed(number) };
        (
            named.clone().map(size).collect(),
            named.filter(|_| self.is_on).map(|(name, number)| (name, number.into())).collect(),
        )
    }

    fn heading(self) -> &'static str {
        if self.is_on { "sizes are given at launch\n" } else { "" }
    }
}

const WARM_UP_RUNS: usize = 5;
const GRAPH_REPEATS: usize = 20;

type Work<'w> = &'w dyn Fn() -> Result<(), RuntimeError>;

type StreamWork<'w> = &'w dyn Fn(Stream) -> Result<(), RuntimeError>;

fn median_ms(times: &mut [Duration]) -> f64 {
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

impl Timer {
    pub fn choose(&self) -> Result<(Chosen, Target), Failure> {
        self.device.open(self.target)
    }

    fn open(&self) -> Result<(Gpu, Target), Failure> {
        match self.choose()? {
            (Chosen::Gpu(gpu), target) => Ok((gpu, target)),
            (Chosen::Emulator(_), _) => {
                Err(Failure::bad_input("timing needs a GPU, and the emulator is none; see `ordinate devices`"))
            }
        }
    }

    /// The median time of `work` in milliseconds, after warming up.
    fn median_ms(&self, gpu: &Gpu, work: impl Fn() -> Result<(), RuntimeError>) -> Result<f64, Failure> {
        self.median_ms_after(gpu, None, &work)
    }

    /// The same, with `prepare` before each run. Its time is not counted.
    fn median_ms_after(&self, gpu: &Gpu, prepare: Option<Work<'_>>, work: Work<'_>) -> Result<f64, Failure> {
        let calls: Vec<Work<'_>> = prepare.into_iter().chain([work]).collect();
        let times =
            gpu.time((WARM_UP_RUNS + usize::from(self.runs)) * calls.len(), |index| calls[index % calls.len()]())?;
        let mut times: Vec<_> = times.chunks(calls.len()).skip(WARM_UP_RUNS).map(|run| run[run.len() - 1]).collect();
        Ok(median_ms(&mut times))
    }

    /// The median time of `work` in a graph that repeats it, which leaves out the gaps between launches.
    pub fn median_ms_in_graph(&self, gpu: &Gpu, repeats: usize, work: StreamWork<'_>) -> Result<f64, RuntimeError> {
        let repeated = |stream: Stream| (0..repeats).try_for_each(|_| work(stream));
        let mut times = gpu.time_as_graph(WARM_UP_RUNS + usize::from(self.runs), repeated)?;
        Ok(median_ms(&mut times[WARM_UP_RUNS..]) / repeats as f64)
    }
}

impl Method {
    fn heading(&self, gpu: &Gpu, target: Target) -> String {
        format!("measured on {} ({}, {target}), medians of {} runs\n", gpu.name(), gpu.kind(), self.timer.runs)
    }

    /// The fields that every suite's JSON has.
    fn context(&self, suite: &str, gpu: &Gpu, target: Target) -> Value {
        json!({ "suite": suite, "device": gpu.kind(), "device_name": gpu.name(), "target": target.name(), "runs": self.timer.runs })
    }

    fn save(&self, report: Report) -> Result<Report, Failure> {
        save(self.output.as_deref(), report)
    }
}

/// Device memory that is freed when it is dropped.
struct Spare<'g>(&'g Gpu, u64);

impl Drop for Spare<'_> {
    fn drop(&mut self) {
        // This fails only after a fault, which has been reported.
        let _ = self.0.free(self.1);
    }
}

fn save(path: Option<&Path>, report: Report) -> Result<Report, Failure> {
    if let Some(path) = path {
        write_atomically(path, &[format!("{:#}\n", report.json).as_bytes()])?;
    }
    Ok(report)
}

/// Floats that are uniform from -1 to 1, made on all cores.
fn random_data(scalar: Scalar, elements: usize, seed: u64) -> Vec<u8> {
    let (part, mut bytes) = (scalar.part(), vec![0; elements * scalar.bytes()]);
    bytes.par_chunks_mut(1 << 20).enumerate().for_each(|(number, chunk)| {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed << 32 | number as u64);
        for index in 0..chunk.len() / part.bytes() {
            part.write(chunk, index, part.bits_of(generator.next_u64().cast_signed() as f64 / i64::MAX as f64));
        }
    });
    bytes
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
