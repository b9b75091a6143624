//! The part of the [cost model](super::cost) for maps that need whole slices on chip: how they are best dealt out to workgroups and
//! workitems, and how long they then take.

use super::cost::{INSTRUCTIONS_FOR_A_BYTE, LAUNCH, SECTOR_BYTES, pointwise_time};
use super::radices;
use crate::Machine;
use ordinate_ir::KernelHint;

/// For each point of 8 bytes, in instructions.
const EXCHANGE: f64 = 10.0;
const TWIDDLE: f64 = 6.0;

/// Those of a pass that only loads and stores, with some room.
const BARE_INSTRUCTIONS: f64 = 12.0;

/// Each break in a contiguous run costs as much as this many bytes more.
const BREAK_BYTES: f64 = 14.0;

/// The time to send a byte to another workgroup of a cluster, and what that grows by with each MiB of the tile. The fewer tiles fit
/// the compute units of a cluster, the less they hide each other's waiting.
const CROSSING: f64 = 0.2;
const CROSSING_FOR_A_MIB: f64 = 1.3;

/// The latency of a crossing, which shows in a short kernel.
const CROSSING_LATENCY: f64 = 4e6;

/// The compute units that the workgroups of a cluster are placed among.
const CLUSTER_UNITS: u64 = 16;

/// Queued in a graph, a launch takes a third of [`LAUNCH`]. That is what a cluster which leaves the GPU idle must beat.
const IDLE_CLUSTER: f64 = 3.0;

/// With larger tiles, a cluster measures slower than two passes.
const MOST_CLUSTER_BYTES: u64 = 512 << 10;

/// What an empty wave would add to the time of its accesses.
const SPARSE_WAVE: f64 = 0.25;

/// A compute unit needs this many lanes to keep its arithmetic busy.
const BUSY_LANES: f64 = 128.0;

/// How many times its share of the memory's speed one compute unit can have.
const UNIT_BANDWIDTH: f64 = 3.0;

/// What a kernel reads from one buffer, or writes to it.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub bytes: f64,
    /// The contiguous bytes at one point.
    pub grain: u64,
    /// The dimensions that continue each other in memory, fastest first: each one's size, and
    /// whether it belongs to the batch, of which a tile holds only a part.
    pub contiguous: Vec<(u64, bool)>,
}

impl Stream {
    fn is_rows(&self) -> bool {
        self.contiguous.first().is_none_or(|fastest| !fastest.1)
    }

    /// The contiguous bytes in a tile of `slices` slices.
    fn run(&self, mut slices: u64) -> u64 {
        let mut run = self.grain;
        for &(size, is_batch) in &self.contiguous {
            if is_batch && slices < size {
                return run * slices;
            }
            (run, slices) = (run.saturating_mul(size), if is_batch { slices / size } else { slices });
        }
        run
    }

    fn time(&self, slices: u64) -> f64 {
        let run = self.run(slices) as f64;
        self.bytes * (1.0 + BREAK_BYTES / run) * (1.15 * SECTOR_BYTES as f64 / run).max(1.0)
    }
}

/// A map, as far as its cost goes. A slice is what must be on chip together, and the batch counts the slices.
#[derive(Clone, Debug)]
pub(crate) struct Workload {
    pub batch: u64,
    pub slice: u64,
    /// The length of each DFT, with the points of the slice that it is applied to.
    pub dfts: Vec<(u64, u64)>,
    /// Exchanges besides those of the DFTs.
    pub exchanges: usize,
    /// Other instructions, for each point.
    pub instructions: f64,
    /// The size of an element on chip.
    pub element_bytes: u64,
    pub streams: Vec<Stream>,
}

#[derive(Clone, Debug)]
pub(crate) struct SliceTiling {
    /// The slices of a workgroup, or of a cluster.
    pub slices: u64,
    pub workitems: u64,
    /// The workgroups that those lie across.
    pub across: u64,
    /// For each DFT, largest first.
    pub radices: Vec<Vec<u64>>,
    pub time: f64,
    /// What comes on top of that where there are too few workgroups or lanes for the GPU.
    idle: f64,
    /// The workgroups that a compute unit should be made to hold.
    pub resident: Option<u32>,
    /// The estimate for each workitem.
    registers: u64,
}

/// The radices of every DFT, for some number of workitems on each slice.
struct Split {
    /// The workgroups that share a slice. The other fields are for one of them.
    across: u64,
    workitems: u64,
    radices: Vec<Vec<u64>>,
    /// For the whole slice, idle workitems included.
    instructions: f64,
    registers: u64,
}

impl Workload {
    /// The time of a map that only moves data, which comes close to the speed of memory.
    pub fn time_as_copy(&self) -> f64 {
        LAUNCH + 1.1 * self.streams.iter().map(|stream| stream.bytes).sum::<f64>()
    }

    pub fn is_poorly_coalesced(run_bytes: u64) -> bool {
        run_bytes < SECTOR_BYTES
    }

    fn words(&self) -> u64 {
        self.element_bytes.div_ceil(4)
    }

    /// What compilers were seen to need for a workitem that holds this many points.
    fn registers(&self, held: u64) -> u64 {
        // A result that is wanted in more layouts is held in each for a while.
        self.words() * held * (23 + 15 * self.exchanges.min(3) as u64) / 20 + 16
    }

    /// Whether every slice is contiguous in itself, and not side by side with the others.
    fn is_rows(&self) -> bool {
        self.streams.iter().all(Stream::is_rows)
    }

    /// The instructions and the registers of one DFT.
    fn stages(&self, radices: &[u64], points: u64, workitems: u64) -> (f64, u64) {
        let (mut instructions, mut registers) = (0.0, 0);
        for (number, &radix) in radices.iter().enumerate() {
            let held = (points / radix).div_ceil(workitems) * radix;
            let between = if number > 0 { EXCHANGE + TWIDDLE } else { 0.0 };
            instructions += (held * workitems) as f64 * (radices::instructions(radix) + between);
            let prime = radices::prime_factors(radix).last().copied().unwrap_or(1);
            registers = registers.max(self.registers(held) + self.words() * prime / 2);
        }
        let is_short =
            |radix: &&u64| self.is_rows() && Self::is_poorly_coalesced(points / **radix * self.element_bytes);
        let detours = radices.first().into_iter().chain(radices.last()).filter(is_short).count();
        (instructions + (detours as u64 * points) as f64 * EXCHANGE, registers)
    }

    /// Whether the workgroups of a cluster can each take whole DFTs of one of [`dfts`](Self::dfts).
    fn is_local((length, points): (u64, u64), across: u64) -> bool {
        (points / length).is_multiple_of(across)
    }

    /// How often a slice crosses a cluster.
    fn crossings(&self, across: u64) -> usize {
        let within = self.dfts.iter().filter(|&&dft| !Self::is_local(dft, across)).count();
        // Columns that become rows cross once more.
        let has_rows = self.streams.iter().any(|stream| stream.bytes >= self.streams[0].bytes && stream.is_rows());
        if across == 1 { 0 } else { within.max(1) + self.exchanges + usize::from(has_rows && !self.is_rows()) }
    }

    /// The slices that a tile needs side by side to read memory well.
    fn least_columns(&self) -> u64 {
        if self.is_rows() { 1 } else { 2 * SECTOR_BYTES / self.element_bytes }
    }

    /// The sizes of cluster that are worth pricing. Any others measure slower than separate passes.
    fn clusters(&self, machine: &Machine) -> impl Iterator<Item = u64> {
        let (bytes, room) = (self.slice.saturating_mul(self.element_bytes), u64::from(machine.lds_bytes));
        let columns = self.least_columns();
        let is_wanted =
            bytes.saturating_mul(columns) > room || bytes > room / 2 && 2 * self.batch < machine.compute_units.into();
        let is_fit = !self.dfts.is_empty() && self.exchanges == 0 && bytes <= MOST_CLUSTER_BYTES;
        let most = if is_wanted && is_fit { machine.cluster_workgroups.into() } else { 1 };
        // Shares that start within a sector take twice as long to send.
        (1..=most).filter(move |&across| {
            bytes / across <= room && (across == 1 || bytes.is_multiple_of(across * 64 * SECTOR_BYTES / columns))
        })
    }

    /// With these `counts` of workitems for a slice, or else those that suit its butterflies.
    fn splits(&self, across: u64, counts: Option<Vec<u64>>, machine: &Machine) -> Vec<Split> {
        let options = |&dft: &(u64, u64)| {
            let mut all = radices::factorisations(dft.0, self.element_bytes);
            all.retain(|radices| Self::is_local(dft, across) || radices::crossing(radices, across, None).is_some());
            all
        };
        let (options, slice) = (Vec::from_iter(self.dfts.iter().map(options)), self.slice / across);
        let mut counts = counts.unwrap_or_else(|| {
            let radices = options
                .iter()
                .zip(&self.dfts)
                .flat_map(|(own, dft)| own.iter().flatten().map(|radix| dft.1 / across / radix));
            let turns = if across > 1 { 2 } else { 4 };
            let counts =
                radices.flat_map(|butterflies| (1..=turns).map(move |turns| butterflies.div_ceil(turns).max(1)));
            let unit = if across > 1 && self.is_rows() { machine.wave_size.into() } else { 1 };
            counts.chain([slice.div_ceil(8)]).map(|count| count.next_multiple_of(unit)).collect()
        });
        counts.sort_unstable();
        counts.dedup();
        let split = |workitems: u64| {
            let registers = self.registers(slice.div_ceil(workitems));
            let rest = self.instructions + (self.exchanges + self.dfts.len().saturating_sub(1)) as f64 * EXCHANGE;
            let mut split =
                Split { across, workitems, radices: Vec::new(), instructions: rest * slice as f64, registers };
            for (own, &(_, points)) in options.iter().zip(&self.dfts) {
                let priced = own.iter().map(|radices| (radices, self.stages(radices, points / across, workitems)));
                // Registers count too, or a split that piles work on few workitems would look free.
                let weight = |&(instructions, registers): &(f64, u64)| instructions * (256 + registers) as f64;
                let (radices, (instructions, registers)) =
                    priced.min_by(|a, b| weight(&a.1).total_cmp(&weight(&b.1)))?;
                split.radices.push(radices.clone());
                (split.instructions, split.registers) =
                    (split.instructions + instructions, split.registers.max(registers));
            }
            Some(split)
        };
        counts.into_iter().filter_map(split).collect()
    }

    /// The time on a full GPU, and the [idle](SliceTiling::idle) time. In a merged launch, no tile spans two of its `pieces`, and the
    /// other passes leave room for only `most_resident` workgroups.
    fn time(
        &self,
        split: &Split,
        slices: u64,
        [pieces, most_resident]: [u64; 2],
        machine: &Machine,
    ) -> Option<[f64; 2]> {
        let (workitems, tile_bytes) =
            (split.workitems * slices, self.slice / split.across * slices * self.element_bytes);
        let lanes = workitems.next_multiple_of(machine.wave_size.into());
        let resident = machine.resident_workgroups(workitems, split.registers, tile_bytes).min(most_resident);
        // Registers are dealt to four schedulers, and need some room above the estimate.
        let available = u64::from(machine.registers) / lanes.next_multiple_of(4 * u64::from(machine.wave_size));
        if resident == 0
            || split.across > 1 && slices < self.least_columns()
            || split.across > 1 && (lanes != workitems || tile_bytes * split.across > MOST_CLUSTER_BYTES)
            || split.registers * 9 / 8 > available
            || workitems > machine.max_block[0].into()
            || split.registers * 5 / 4 > machine.workitem_registers.into()
        {
            return None;
        }
        let padded = ((self.batch / pieces).next_multiple_of(slices) * pieces) as f64;
        let mut memory: f64 = self.streams.iter().map(|stream| stream.time(slices)).sum();
        if let Some((&dft @ (length, _), radices)) =
            self.dfts.first().zip(split.radices.first()).filter(|_| self.is_rows())
        {
            // One instruction covers only as much of a row as the first stage has lanes along it.
            let stage = radices::crossing(radices, split.across, None).filter(|_| !Self::is_local(dft, split.across));
            let rows = stage.map(|stage| radices[..stage].iter().product::<u64>());
            let shared = rows.map_or(length, |rows| rows.min(length / rows) / split.across);
            let run = split.workitems.min(length / radices[0]).min(shared) * self.element_bytes;
            memory *= 1.0 + BREAK_BYTES / run.max(SECTOR_BYTES) as f64;
        }
        let width = self.words().max(2) as f64 / 2.0;
        let arithmetic = split.instructions * split.across as f64 * padded * width * (lanes as f64 / workitems as f64)
            / INSTRUCTIONS_FOR_A_BYTE;
        // A workgroup loads, computes and stores in turn, so only other workgroups can overlap with it.
        let unhidden = 0.6 / resident as f64 + 40.0 / (resident * lanes) as f64;
        let pressure = 1.0 + split.registers.saturating_sub(90) as f64 / 1000.0;
        let each = CROSSING + CROSSING_FOR_A_MIB * (tile_bytes * split.across) as f64 / f64::from(1 << 20);
        let crossing = CROSSING_LATENCY + each * padded * (self.slice * self.element_bytes) as f64;
        let places = CLUSTER_UNITS * resident;
        let unused = places as f64 / (places - places % split.across) as f64;
        let time = LAUNCH
            + self.crossings(split.across) as f64 * crossing
            + (memory.max(arithmetic) + unhidden.min(1.0) * memory.min(arithmetic)) * pressure * unused;
        let units = f64::from(machine.compute_units) / (self.batch.div_ceil(slices) * split.across) as f64;
        let slowdowns = [units * (BUSY_LANES / lanes as f64).max(1.0), units / UNIT_BANDWIDTH];
        let [computing, moving] = slowdowns.map(|slowdown| (slowdown - 1.0).max(0.0));
        // A workgroup of less than a wave keeps few loads in flight.
        let sparse = (1.0 - workitems as f64 / f64::from(machine.wave_size)).max(0.0) * SPARSE_WAVE;
        Some([time, arithmetic * computing + memory * (moving + sparse)])
    }

    /// Registers to spare let a compiler start its loads early, but not at the price of the second workgroup.
    fn resident(&self, split: &Split, slices: u64, machine: &Machine) -> u32 {
        let with = |registers: u64| {
            machine.resident_workgroups(
                split.workitems * slices,
                registers,
                self.slice / split.across * slices * self.element_bytes + 1024,
            )
        };
        // A cluster waits for its slowest loads, so it needs more others beside it.
        let spare = if split.across > 1 { 6 } else { 7 };
        let least = if split.registers <= 40 { 3 } else { 2 };
        with(split.registers * spare / 5).max(with(split.registers).min(least)).max(1) as u32
    }

    /// The fastest tiling, unless a slice does not fit on chip.
    pub fn tiling(&self, machine: &Machine) -> Option<SliceTiling> {
        self.tilings(KernelHint::default(), machine).next()
    }

    /// The fastest on just so many workgroups.
    pub fn tiling_across(&self, across: u64, machine: &Machine) -> Option<SliceTiling> {
        self.tiling_within([across].into_iter(), u64::MAX, KernelHint::default(), machine)
    }

    /// The fastest with just so many workitems and room for `resident` workgroups, for a batch in so many pieces.
    pub fn tiling_merged(&self, workitems: u64, resident: u64, pieces: u64, machine: &Machine) -> Option<SliceTiling> {
        let slices = (0..=8)
            .map(|bits| 1 << bits)
            .filter(|&slices| workitems.is_multiple_of(slices) && slices <= self.batch / pieces);
        let tiling = |split: Split| {
            let slices = workitems / split.workitems;
            let [time, _] = self.time(&split, slices, [pieces, resident], machine)?;
            // Behind the guards of a ragged stage, the loads of twiddles are all in flight at once.
            let mut stages =
                split.radices.iter().zip(&self.dfts).flat_map(|(own, dft)| own.iter().map(|radix| dft.1 / radix));
            let is_tight = self.instructions > BARE_INSTRUCTIONS
                && stages.any(|butterflies| !butterflies.is_multiple_of(split.workitems));
            let fits = machine.resident_workgroups(
                workitems,
                split.registers * if is_tight { 14 } else { 9 } / 8,
                self.slice * slices * self.element_bytes * 9 / 8,
            ) >= resident;
            let (Split { radices, registers, .. }, resident) = (split, Some(resident as u32));
            fits.then_some(SliceTiling { slices, workitems, across: 1, radices, time, idle: 0.0, resident, registers })
        };
        let splits = self.splits(1, Some(slices.map(|slices| workitems / slices).collect()), machine);
        splits.into_iter().filter_map(tiling).min_by(|a, b| a.time.total_cmp(&b.time))
    }

    /// The fastest tiling, and then each time the fastest that needs clearly fewer registers.
    pub fn tilings(&self, hint: KernelHint, machine: &Machine) -> impl Iterator<Item = SliceTiling> {
        let mut most = u64::MAX;
        std::iter::from_fn(move || {
            self.tiling_within(self.clusters(machine), most, hint, machine)
                .inspect(|found| most = found.registers * 4 / 5)
        })
    }

    fn tiling_within(
        &self,
        clusters: impl Iterator<Item = u64>,
        registers: u64,
        hint: KernelHint,
        machine: &Machine,
    ) -> Option<SliceTiling> {
        if self.slice == 1 && self.dfts.is_empty() {
            let (slices, workitems) = (self.batch.min(1024), self.batch.min(256));
            let memory = self.streams.iter().map(|stream| stream.time(slices)).sum();
            let time = pointwise_time(memory, self.instructions * self.batch as f64);
            return Some(SliceTiling {
                slices,
                workitems,
                across: 1,
                radices: Vec::new(),
                time,
                idle: 0.0,
                resident: None,
                registers: 0,
            });
        }
        // How many doublings a tiling is from the hint counts before its time.
        let rank = |own: &SliceTiling| {
            let off = |count: u64, hinted: Option<u32>| {
                let ratio = |hinted: u32| (count / own.across) as f64 / f64::from(hinted.max(1));
                hinted.map_or(0, |hinted| ratio(hinted).log2().abs().round() as u32)
            };
            (off(own.slices * self.slice, hint.points) + off(own.workitems, hint.workitems), own.time + own.idle)
        };
        let (mut best, mut least) = (None::<SliceTiling>, f64::INFINITY);
        let splits = clusters.flat_map(|across| self.splits(across, None, machine));
        for split in splits.filter(|split| split.registers <= registers) {
            let filling = [128, 256].map(|workitems| (workitems / split.workitems).max(1));
            let counts = (0..=8).map(|bits| 1 << bits).chain(filling.into_iter().filter(|_| self.is_rows()));
            for slices in counts.map(|slices: u64| slices.min(self.batch)) {
                let Some([time, idle]) = self.time(&split, slices, [1, u64::MAX], machine) else { continue };
                let Split { across, registers, .. } = split;
                least = if across == 1 { least.min(time) } else { least };
                let (workitems, radices) = (split.workitems * slices * across, Vec::new());
                let mut own = SliceTiling { slices, workitems, across, radices, time, idle, resident: None, registers };
                if best.as_ref().is_none_or(|best| rank(&own) < rank(best)) {
                    (own.radices, own.resident) = (split.radices.clone(), Some(self.resident(&split, slices, machine)));
                    best = Some(own);
                }
            }
        }
        // A plan for single workgroups does not depend on how well they fill the GPU.
        best.map(|best| SliceTiling {
            time: if best.across > 1 { best.time + IDLE_CLUSTER * best.idle } else { least },
            ..best
        })
    }
}
