//! `ordinate bench collective`

use super::{Method, random_data};
use crate::cli::report::{Failure, Report};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{Arithmetic, CollectiveKind, Pes, Scalar};
use ordinate::runtime::{Gpu, RuntimeError};
use ordinate::{CollectiveCall, World};
use serde::Serialize;
use serde_json::json;

pub const KINDS: [CollectiveKind; 4] = [
    CollectiveKind::Alltoall,
    CollectiveKind::Fcollect,
    CollectiveKind::Broadcast { root: 0, skips_root: false },
    CollectiveKind::Reduce(Arithmetic::Add),
];

#[derive(clap::Args)]
pub struct Collectives {
    /// The number of PEs, which share one GPU
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=256))]
    pes: u32,
    /// The MiB of f32 that each PE receives
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..=1 << 16))]
    mib: u64,
    #[command(flatten)]
    method: Method,
}

#[derive(Serialize)]
struct Measurement {
    op: &'static str,
    /// Read and written, over all PEs. A byte that several receive is read once.
    bytes: u64,
    ms: f64,
    copy_ms: f64,
    over_copy: f64,
    ok: bool,
}

/// What `rank` must receive, by the definitions.
pub fn expected(kind: CollectiveKind, rank: usize, sources: &[&[u8]]) -> Vec<u8> {
    let block = sources[0].len() / sources.len();
    match kind {
        CollectiveKind::Alltoall => {
            sources.iter().map(|source| &source[rank * block..][..block]).collect::<Vec<_>>().concat()
        }
        CollectiveKind::Fcollect => sources.concat(),
        CollectiveKind::Reduce(_) => {
            let sum =
                |at: usize| sources.iter().map(|source| f32::from_le_bytes(source.as_chunks().0[at])).sum::<f32>();
            (0..sources[0].len() / 4).flat_map(|at| sum(at).to_le_bytes()).collect()
        }
        _ => sources[0].to_vec(),
    }
}

impl Collectives {
    fn measure(&self, gpu: &Gpu, kind: CollectiveKind, data: &[Vec<u8>]) -> Result<Measurement, Failure> {
        let (pes, most) = (u64::from(self.pes), self.mib << 20);
        let count = most / 4 / if kind.has_blocks() { pes } else { 1 };
        let [read, written] =
            CollectiveProblem::new(kind, Pes::spread(self.pes), count, Scalar::F32).lengths().map(|length| 4 * length);
        let world = World::new(gpu, self.pes, 2 * most + (1 << 20))?;
        let (source, dest) = (world.heap().allocate(read)?, world.heap().allocate(written)?);
        let sources: Vec<&[u8]> = data.iter().map(|all| &all[..read as usize]).collect();
        (0..).zip(&sources).try_for_each(|(pe, bytes)| world.heap().write(pe, source, bytes))?;
        let call = CollectiveCall::new(kind, Scalar::F32, count, dest, source);
        let enqueue =
            || world.enqueue(world.everyone(), call).map_err(|error| RuntimeError::Request(error.to_string()));
        let (ms, mut ok, mut wanted) = (self.method.timer.median_ms(gpu, enqueue)?, true, expected(kind, 0, &sources));
        for pe in 0..self.pes {
            if kind == CollectiveKind::Alltoall {
                wanted = expected(kind, pe as usize, &sources);
            }
            ok &= world.heap().read(pe, dest)? == wanted;
        }
        let bytes = read * if let CollectiveKind::Broadcast { .. } = kind { 1 } else { pes } + written * pes;
        // The heaps lie end to end, and hold more than that.
        let (from, half) = (source.placement().address, (bytes / 2).next_multiple_of(256));
        let copy_ms = self.method.timer.median_ms(gpu, || gpu.copy(from, from + half, bytes as usize / 2))?;
        Ok(Measurement { op: kind.name(), bytes, ms, copy_ms, over_copy: ms / copy_ms, ok })
    }

    pub fn execute(self) -> Result<Report, Failure> {
        let (gpu, target) = self.method.timer.open()?;
        // The device goes first: it refuses what is too large before the host has spent anything on it.
        World::new(&gpu, self.pes, self.mib << 21)?;
        let data: Vec<Vec<u8>> =
            (0..self.pes).map(|pe| random_data(Scalar::F32, (self.mib << 18) as usize, pe.into())).collect();
        let cases = KINDS.into_iter().map(|kind| self.measure(&gpu, kind, &data)).collect::<Result<Vec<_>, _>>()?;
        let mut text = self.method.heading(&gpu, target);
        text += &format!(
            "{} PEs on one GPU, each receiving {} MiB; the copy reads and writes as many bytes\n",
            self.pes, self.mib
        );
        text += "op         MiB moved       ms  copy ms  ratio\n";
        for Measurement { op, bytes, ms, copy_ms, over_copy, ok } in &cases {
            text += &format!(
                "{op:<10} {:>9} {ms:>8.4} {copy_ms:>8.4} {over_copy:>6.2}{}\n",
                bytes >> 20,
                if *ok { "" } else { " WRONG" }
            );
        }
        let mut json = self.method.context("collective", &gpu, target);
        (json["pes"], json["mib"], json["cases"]) = (json!(self.pes), json!(self.mib), json!(cases));
        self.method.save(Report::of_suite(text, json, cases.iter().all(|case| case.ok)))
    }
}
