//! `ordinate bench cache`

use super::gemm::{Operands, Problem};
use super::save;
use crate::cli::arguments::Numbers;
use crate::cli::figures::describe_cache;
use crate::cli::progress::Progress;
use crate::cli::report::{Failure, Report};
use ordinate::emulator::{CacheModel, CacheReport};
use ordinate::generate::{Gemm, GemmLayout};
use ordinate::ir::{Scalar, Sizes};
use ordinate::runtime::Session;
use ordinate::transforms::GroupSize;
use ordinate::{Emulator, Target};
use serde_json::{Value, json};
use std::num::NonZeroU32;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Orders {
    /// The products' sizes
    #[arg(value_name = "MxNxK", default_values = ["4096x4096x4096", "4352x4352x4096"])]
    sizes: Vec<Numbers<u64>>,
    /// f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE", default_value = "f16")]
    scalar: Scalar,
    /// nn, nt, tn or tt
    #[arg(long, default_value = "nn")]
    layout: GemmLayout,
    /// The group size of workgroup mapping
    #[arg(long, default_value = "8")]
    group: NonZeroU32,
    /// An AMD processor
    #[arg(long, default_value = "gfx942")]
    target: Target,
    /// Any of dies=8,units=38,l2=4MiB,line=128,ways=16,workgroups=2 [default: the target's]
    #[arg(long, value_name = "NAME=VALUE,...")]
    cache_model: Option<CacheModel>,
    /// Also write the results to this file, as JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

struct Run {
    order: &'static str,
    report: CacheReport,
    is_right: bool,
}

impl Orders {
    fn model(
        &self,
        order: &'static str,
        gemm: &Gemm,
        operands: &mut Option<Operands>,
        problem: Problem,
    ) -> Result<Run, Failure> {
        let executable = ordinate::compile(&gemm.program()?, self.target)?;
        let progress = Progress::new();
        let emulator = Emulator::with_target(self.target)
            .with_cache_model(self.cache_model.unwrap_or_default())
            .on_progress(move |done, total| progress.show(done, total));
        let session = Session::new(&emulator, &executable, &Sizes::new())?;
        let operands = operands.get_or_insert_with(|| Operands::new(problem));
        operands.upload(&session)?;
        session.launch()?;
        let report = emulator.cache_report().ok_or_else(|| Failure::bad_input("the product has no launch"))?;
        Ok(Run { order, report, is_right: operands.error(&session.read("d")?) <= 1.0 })
    }

    /// The run with no remap comes first.
    fn compare(&self, problem: Problem) -> Result<Vec<Run>, Failure> {
        let mut operands = None;
        let mut unmapped = problem.gemm();
        unmapped.dies = Some(NonZeroU32::MIN);
        let plain = self.model("no remap", &unmapped, &mut operands, problem)?;
        let (group, dies) = (Some(GroupSize::Fixed(self.group)), NonZeroU32::new(plain.report.parameters.dies as u32));
        let mut runs = vec![plain];
        for (order, remaps) in
            [("workgroup mapping", (group.clone(), None)), ("XCC remap", (None, dies)), ("both", (group, dies))]
        {
            let mut gemm = problem.gemm();
            (gemm.group, gemm.dies) = remaps;
            runs.push(self.model(order, &gemm, &mut operands, problem)?);
        }
        Ok(runs)
    }

    pub fn execute(self) -> Result<Report, Failure> {
        let all: Result<Vec<[u64; 3]>, _> = self.sizes.iter().map(|sizes| sizes.clone().exactly("a size")).collect();
        let (mut text, mut cases) = (String::new(), Vec::<Value>::new());
        for sizes @ [m, n, k] in all.map_err(Failure::bad_input)? {
            let runs =
                self.compare(Problem { sizes, scalar: self.scalar, result: self.scalar, layout: self.layout })?;
            let (size, least) = (format!("{m}x{n}x{k}"), (m * k + k * n + m * n) * self.scalar.bytes() as u64);
            text +=
                &format!("{size} {} {} on {}, in groups of {}\n", self.scalar, self.layout, self.target, self.group);
            text += &describe_cache(&runs[0].report);
            text += "order              modelled misses  of no remap's  hit rate  fetches of each byte\n";
            for Run { order, report, is_right } in &runs {
                let total = report.total();
                let share = total.misses as f64 / runs[0].report.total().misses as f64;
                text += &format!(
                    "{order:<18} {:>15} {share:>14.2} {:>9.3} {:>21.2}{}\n",
                    total.misses,
                    total.hits as f64 / (total.hits + total.misses) as f64,
                    total.bytes_fetched as f64 / least as f64,
                    if *is_right { "" } else { " WRONG" }
                );
                cases.push(json!({ "size": size, "order": order, "share": share, "total": total, "cache_model": report, "ok": is_right }));
            }
        }
        let ok = cases.iter().all(|case| case["ok"] == true);
        let json = json!({
            "suite": "cache", "modelled": true, "target": self.target.name(), "type": self.scalar.to_string(),
            "layout": self.layout.to_string(), "group": self.group, "cases": cases
        });
        save(self.output.as_deref(), Report::of_suite(text, json, ok))
    }
}
