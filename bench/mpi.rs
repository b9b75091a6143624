//! `ordinate bench mpi`

use super::collective::{KINDS, expected};
use super::random_data;
use crate::cli::devices::Choice;
use crate::cli::ranks::total;
use crate::cli::report::{Failure, Report};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{CollectiveKind, Pes, Scalar};
use ordinate::runtime::internal::{Peers, Staging};
use ordinate::runtime::mpi::rsmpi::topology::SimpleCommunicator;
use ordinate::runtime::mpi::rsmpi::traits::{Communicator, CommunicatorCollectives, Root};
use ordinate::runtime::mpi::rsmpi::{self, collective::SystemOperation};
use ordinate::runtime::mpi::{Job, Rank};
use ordinate::runtime::{Device, RuntimeError};
use ordinate::{CollectiveCall, World};
use serde::Serialize;
use serde_json::json;
use std::time::Instant;

const WARM_UP: usize = 3;

#[derive(clap::Args)]
pub struct Ranks {
    /// The MiB of f32 that each rank receives
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..=1024))]
    mib: u64,
    /// Where each rank keeps its data
    #[arg(long, default_value = "auto")]
    device: Choice,
    /// How many timed runs each median is taken of
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
}

#[derive(Serialize)]
struct Measurement {
    op: &'static str,
    ms: f64,
    bare_ms: f64,
    over_bare: f64,
    ok: bool,
}

/// MPI's own call, between one copy from the device and one back. Its sum is in any order.
struct Bare<'d> {
    kind: CollectiveKind,
    /// For the source and for the destination, each with its address and its bytes.
    sides: [(Box<dyn Staging + 'd>, u64, usize); 2],
}

impl Bare<'_> {
    fn run(&mut self, world: &SimpleCommunicator) -> Result<(), RuntimeError> {
        let [(sent, source, read), (received, dest, written)] = &mut self.sides;
        match self.kind {
            CollectiveKind::Broadcast { .. } if world.rank() > 0 => {}
            CollectiveKind::Broadcast { .. } => received.fetch(0..*read, *source),
            _ => sent.fetch(0..*read, *source),
        }
        let (from, to) = (&*sent.bytes(), received.bytes());
        match self.kind {
            CollectiveKind::Alltoall => world.all_to_all_into(from, to),
            CollectiveKind::Fcollect => world.all_gather_into(from, to),
            CollectiveKind::Broadcast { .. } => world.process_at_rank(0).broadcast_into(to),
            _ => world.all_reduce_into(
                bytemuck::cast_slice::<u8, f32>(from),
                bytemuck::cast_slice_mut::<u8, f32>(to),
                SystemOperation::sum(),
            ),
        }
        received.deliver(0..*written, *dest);
        sent.finish().and(received.finish())
    }
}

/// The slowest rank's time. A rank that fails tells the others before they wait for it in MPI.
fn time_ms(rank: &Rank<'_>, work: impl FnOnce(&SimpleCommunicator) -> Result<(), Failure>) -> Result<f64, Failure> {
    let (world, mut slowest) = (SimpleCommunicator::world(), 0.0);
    rank.agree(rank.everyone(), "start a timed run")?;
    world.barrier();
    let start = Instant::now();
    work(&world)?;
    let own = start.elapsed().as_secs_f64() * 1e3;
    rank.agree(rank.everyone(), "end a timed run")?;
    world.all_reduce_into(&own, &mut slowest, SystemOperation::max());
    Ok(slowest)
}

impl Ranks {
    fn measure(&self, (rank, device): (&Rank<'_>, &dyn Device), kind: CollectiveKind) -> Result<Measurement, Failure> {
        let (pe, pes, most) = (rank.pe(), rank.everyone().size, self.mib << 20);
        let count = most / 4 / if kind.has_blocks() { pes.into() } else { 1 };
        let [read, written] =
            CollectiveProblem::new(kind, Pes::spread(pes), count, Scalar::F32).lengths().map(|length| 4 * length);
        let world = World::new(rank, pes, 2 * most + (1 << 20))?;
        let (source, dest) = (world.heap().allocate(read)?, world.heap().allocate(written)?);
        let sources = Vec::from_iter((0..pes).map(|pe| random_data(Scalar::F32, read as usize / 4, pe.into())));
        world.heap().write(pe, source, &sources[pe as usize])?;
        let ours = |_: &SimpleCommunicator| {
            Ok(world.run(world.everyone(), CollectiveCall::new(kind, Scalar::F32, count, dest, source))?)
        };
        time_ms(rank, ours)?;
        let is_wrong = world.heap().read_own(dest)?
            != expected(kind, pe as usize, &Vec::from_iter(sources.iter().map(Vec::as_slice)));
        let [sent, received] = [source, dest].map(|own| {
            device.staging(own.bytes() as usize).map(|staging| (staging, own.placement().on(pe), own.bytes() as usize))
        });
        let (mut bare, mut times) = (Bare { kind, sides: [sent?, received?] }, [Vec::new(), Vec::new()]);
        for _ in 0..WARM_UP + usize::from(self.runs) {
            times[0].push(time_ms(rank, ours)?);
            times[1].push(time_ms(rank, |world| Ok(bare.run(world)?))?);
        }
        let [ms, bare_ms] =
            times.map(|mut own| *own[WARM_UP..].select_nth_unstable_by(usize::from(self.runs) / 2, f64::total_cmp).1);
        Ok(Measurement {
            op: kind.name(),
            ms,
            bare_ms,
            over_bare: ms / bare_ms,
            ok: total(rank, is_wrong.into())? == 0,
        })
    }

    pub fn execute(self, job: &Job) -> Result<Report, Failure> {
        let (chosen, _) = self.device.open_in_turn(None, job.local_rank())?;
        let (device, rank) = (chosen.device(), Rank::new(job, chosen.device()));
        let cases = KINDS.into_iter().map(|kind| self.measure((&rank, device), kind)).collect::<Result<Vec<_>, _>>()?;
        let library = rsmpi::environment::library_version().unwrap_or_default();
        let library = library.split([',', '\n']).next().unwrap_or_default();
        let way =
            if rank.has_direct_transfers() { "from the device's own memory" } else { "through the host's memory" };
        let mut text =
            format!("{} ranks on {}, each receiving {} MiB, by {library}, {way}\n", job.pes(), device.name(), self.mib);
        text += "op              ms  bare ms  ratio\n";
        for Measurement { op, ms, bare_ms, over_bare, ok } in &cases {
            text += &format!("{op:<10} {ms:>7.2} {bare_ms:>8.2} {over_bare:>6.2}{}\n", if *ok { "" } else { " WRONG" });
        }
        let json = json!({
            "suite": "mpi", "device": device.name(), "library": library, "direct": rank.has_direct_transfers(),
            "ranks": job.pes(), "mib": self.mib, "cases": cases,
        });
        Ok(Report::of_suite(text, json, cases.iter().all(|case| case.ok)))
    }
}
