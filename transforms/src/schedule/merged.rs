//! Schedules for passes over memory that are to share a launch, so that what is between them stays in L2.
//!
//! Their batch is cut into pieces, each of which a later pass needs only from the same piece of an earlier one. They get
//! one size of workgroup, and a grid whose y counts the pieces. `merge-launches` then proves that, and joins them.

use super::cost::{LAUNCH, SECTOR_BYTES};
use super::slices::{MapAnalysis, dfts};
use super::workload::SliceTiling;
use crate::Machine;
use crate::analysis::{MemoryTraffic, Traffic, is_open_ended, typical_points};
use ordinate_ir::{Dim, Domains, KernelHint, MapError, Program, Step, TensorMap};

/// L2 holds at most this many pieces. Smaller ones have too few workgroups to be worth a row of the grid.
const MOST_CACHED_PIECES: u32 = 160;

/// Data of less than so many times what L2 keeps stay there anyway, for the most part.
pub(crate) const LEAST_MERGED: u64 = 3;

/// The time of a later pass in a merged launch, over its time alone. It was measured on an NVIDIA H200.
const LATER_PASS: f64 = 0.6;

/// One map's part in a merged launch.
#[derive(Clone, Debug)]
pub(crate) struct Merged {
    /// The dimensions that count the pieces, slowest first.
    pub pieces: Vec<Dim>,
    pub tiling: SliceTiling,
}

struct Pass {
    analysis: MapAnalysis,
    traffic: MemoryTraffic,
    /// In a launch of its own.
    time: f64,
}

/// The dimensions that count the pieces in a writer and in its reader, and the bytes of one.
struct Link {
    dims: Vec<[Dim; 2]>,
    bytes: u64,
    /// Whether every row of a piece starts a sector.
    is_aligned: bool,
}

impl Pass {
    fn of(program: &Program, map: &TensorMap, machine: &Machine) -> Result<Option<Self>, MapError> {
        if map.is_pointwise() || is_open_ended(program, map) || program.kernel_hint(map.name()) != KernelHint::default()
        {
            return Ok(None);
        }
        let analysis = MapAnalysis::new(program, map)?;
        let traffic = MemoryTraffic::measure(program, map.body(), &Domains::new(program, map.body()))?;
        let is_large = traffic.all().any(|own| own.bytes >= (LEAST_MERGED * u64::from(machine.cached_bytes)) as f64);
        // A convolution's two DFTs along one axis are bound by arithmetic, and have no registers to spare.
        let axes = Vec::from_iter(dfts(program, map.body()).into_iter().map(|own| own.1));
        let is_fit = is_large
            && axes.array_windows().all(|[a, b]| a != b)
            && !analysis.workload.dfts.is_empty()
            && analysis.batch.iter().all(|&dim| program.static_size(dim).is_some());
        let tiling = is_fit.then(|| analysis.workload.tiling(machine)).flatten().filter(|own| own.across == 1);
        Ok(tiling.map(|tiling| Self { analysis, traffic, time: tiling.time }))
    }

    /// The slowest dimensions of an access, as far as they are of the batch, each with its size and its stride in bytes.
    fn outer(&self, program: &Program, traffic: &Traffic) -> Vec<(Dim, [u64; 2])> {
        let mut strides = traffic.strides.0.clone();
        strides.sort_by_key(|own| std::cmp::Reverse(own.1));
        let of_batch = strides.into_iter().take_while(|own| self.analysis.batch.contains(&own.0));
        of_batch.map(|(dim, stride)| (dim, [typical_points(program, [dim]), stride * traffic.element_bytes])).collect()
    }

    fn link(&self, program: &Program, next: &Self, machine: &Machine) -> Option<Link> {
        let written = self.traffic.heaviest(true)?;
        let (ours, theirs) =
            (self.outer(program, written), next.outer(program, next.traffic.of(written.view.buffer, false)?));
        let common = ours
            .iter()
            .zip(&theirs)
            .take_while(|(a, b)| a.1 == b.1 && a.1[1] >= (machine.cached_bytes / MOST_CACHED_PIECES).into());
        let is_aligned = written
            .strides
            .0
            .iter()
            .map(|own| own.1 * written.element_bytes)
            .all(|step| step < SECTOR_BYTES || step.is_multiple_of(SECTOR_BYTES));
        Some(Link { is_aligned, bytes: common.clone().last()?.0.1[1], dims: common.map(|(a, b)| [a.0, b.0]).collect() })
    }
}

/// The dimensions that count the pieces in each of `passes`, if L2 can hold a piece between each two.
fn pieces(program: &Program, passes: &[&Pass], machine: &Machine) -> Option<Vec<Vec<Dim>>> {
    let links: Vec<Link> = passes.array_windows().map(|[a, b]| a.link(program, b, machine)).collect::<Option<_>>()?;
    let coarsest = links.iter().min_by_key(|link| link.dims.len())?;
    let side = |link: &Link, side: usize| Vec::from_iter(link.dims[..coarsest.dims.len()].iter().map(|own| own[side]));
    let count = typical_points(program, side(coarsest, 0));
    // Long columns that share their sectors need wider tiles than a merged launch has room for.
    let room = u64::from(machine.cached_bytes) / if links.iter().all(|link| link.is_aligned) { 1 } else { 8 };
    let fits = coarsest.bytes * links.len() as u64 <= room && count <= u64::from(machine.max_grid[1]) / 2;
    (fits && links.array_windows().all(|[a, b]| side(a, 1) == side(b, 0)))
        .then(|| [side(&links[0], 0)].into_iter().chain(links.iter().map(|link| side(link, 1))).collect())
}

/// The parts of `passes` in one launch, unless that would be slower.
fn together(program: &Program, passes: &[&Pass], machine: &Machine) -> Option<Vec<Merged>> {
    let pieces = pieces(program, passes, machine)?;
    let count = typical_points(program, pieces[0].iter().copied());
    let all = |(workitems, resident): (u64, u64)| {
        let each = passes.iter().map(|pass| pass.analysis.workload.tiling_merged(workitems, resident, count, machine));
        each.collect::<Option<Vec<SliceTiling>>>()
    };
    let time = |tilings: &Vec<SliceTiling>| {
        let weights = [1.0].into_iter().chain(std::iter::repeat(LATER_PASS));
        LAUNCH + tilings.iter().zip(weights).map(|(own, weight)| (own.time - LAUNCH) * weight).sum::<f64>()
    };
    let options =
        [256, 160, 512].into_iter().flat_map(|workitems| [1, 2, 3, 4, 6].map(|resident| (workitems, resident)));
    let best = options.filter_map(all).min_by(|a, b| time(a).total_cmp(&time(b)))?;
    (time(&best) < passes.iter().map(|pass| pass.time).sum())
        .then(|| pieces.into_iter().zip(best).map(|(pieces, tiling)| Merged { pieces, tiling }).collect())
}

/// For each step, its part in a merged launch if it has one.
pub(crate) fn plan(program: &Program, machine: &Machine) -> Result<Vec<Option<Merged>>, MapError> {
    // Three passes in one launch measure no faster than apart.
    const MOST_PASSES: usize = 2;
    let may_merge = machine.cached_bytes > 0 && program.pes().is_none() && program.steps().len() > 1;
    let pass = |step: &Step| match step {
        Step::Map(map) if may_merge => Pass::of(program, map, machine),
        _ => Ok(None),
    };
    let passes: Vec<Option<Pass>> = program.steps().iter().map(pass).collect::<Result<_, _>>()?;
    let mut parts = Vec::new();
    while parts.len() < passes.len() {
        let run = Vec::from_iter(passes[parts.len()..].iter().take(MOST_PASSES).map_while(Option::as_ref));
        match (2..=run.len()).rev().find_map(|count| together(program, &run[..count], machine)) {
            Some(merged) => parts.extend(merged.into_iter().map(Some)),
            None => parts.push(None),
        }
    }
    Ok(parts)
}
