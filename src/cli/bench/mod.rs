//! `ordinate bench`, and the method of timing that its suites share.

mod cub;
mod exchange;
mod permute;

use super::devices::{Choice, Chosen};
use super::report::{Failure, Report};
use ordinate::Target;
use ordinate::runtime::{Device, Gpu, RuntimeError, write_atomically};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Suite {
    /// Transposes, beside a device copy of as many bytes
    Permute(permute::Permute),
    /// rocPRIM's grid of warp exchanges, beside CUB's WarpExchange
    Exchange(exchange::Exchange),
}

impl Suite {
    pub fn execute(self) -> Result<Report, Failure> {
        match self {
            Self::Permute(permute) => permute.execute(),
            Self::Exchange(exchange) => exchange.execute(),
        }
    }
}

#[derive(clap::Args)]
struct Method {
    /// The GPU to time on
    #[arg(long, default_value = "auto")]
    device: Choice,
    /// The processor [default: the GPU's own]
    #[arg(long)]
    target: Option<Target>,
    /// How many timed runs each median is taken of
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// Also write the results to this file, as JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

const WARM_UP_RUNS: usize = 5;

impl Method {
    fn open(&self) -> Result<(Gpu, Target), Failure> {
        match self.device.open(self.target)? {
            (Chosen::Gpu(gpu), target) => Ok((gpu, target)),
            (Chosen::Emulator(_), _) => {
                Err(Failure::bad_input("timing needs a GPU, and the emulator is none; see `ordinate devices`"))
            }
        }
    }

    /// The median time of `work` in milliseconds, after warming up.
    fn median_ms(&self, gpu: &Gpu, work: impl Fn() -> Result<(), RuntimeError>) -> Result<f64, Failure> {
        let mut times = gpu.time(WARM_UP_RUNS + usize::from(self.runs), |_| work())?.split_off(WARM_UP_RUNS);
        times.sort_unstable();
        Ok(times[times.len() / 2].as_secs_f64() * 1000.0)
    }

    fn heading(&self, gpu: &Gpu, target: Target) -> String {
        format!("measured on {} ({}, {target}), medians of {} runs\n", gpu.name(), gpu.kind(), self.runs)
    }

    /// The fields that every suite's JSON has.
    fn context(&self, suite: &str, gpu: &Gpu, target: Target) -> Value {
        json!({ "suite": suite, "device": gpu.kind(), "device_name": gpu.name(), "target": target.name(), "runs": self.runs })
    }

    fn save(&self, report: Report) -> Result<Report, Failure> {
        if let Some(path) = &self.output {
            write_atomically(path, &[format!("{:#}\n", report.json).as_bytes()])?;
        }
        Ok(report)
    }
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
