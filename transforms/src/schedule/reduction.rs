//! Schedules for maps with reductions and scans.
//!
//! A row that fits in a workgroup's registers stays there, so a softmax reads it once. A longer one gets a loop for each pass
//! over it. Where there are too few rows to fill the GPU, they are first cut into pieces.

use super::{Cut, Pieces, TileAxis, TileOptions, TileSchedule, greatest_points, usual_workitems};
use crate::Machine;
use crate::analysis::{MemoryTraffic, Strides, batch_dims, points_between, scanned_dims};
use ordinate_ir::{Dim, Domains, Kernel, MapError, Op, OpKind, Program};
use std::num::NonZeroU32;

/// The most that a tile holds of whole rows, in the type that they are computed in.
pub(crate) const WHOLE_BYTES: u64 = 64 << 10;

/// What a workgroup loads at a time, unless a row is longer.
const LOADED_BYTES: u64 = 16 << 10;

/// A sum down columns takes this much of each row.
const STRIP_BYTES: u64 = 256;

/// What a workgroup reduces of a row that is cut, and of columns.
const PIECE_POINTS: u64 = 8192;
const COLUMN_PIECE_BYTES: u64 = 128 << 10;

/// With fewer workgroups than this for each compute unit, too few loads are in flight.
pub(crate) const WORKGROUPS_FOR_A_UNIT: u64 = 4;

/// A loop keeps at least this many partial sums apart. The reference's error bound counts on it.
const PARTIAL_SUMS: u64 = 16;

fn covering(program: &Program, dims: &[Dim]) -> u64 {
    greatest_points(program, dims).next_power_of_two()
}

/// The size of the widest value along `over`, or of a register.
fn held_bytes(body: &Kernel, domains: &Domains, over: &[Dim]) -> u64 {
    let values = body.body.all_ops().flat_map(|op| &op.results);
    let along_rows = values.filter(|&&value| domains[value].iter().any(|dim| over.contains(dim)));
    along_rows.map(|&value| body.type_of(value).scalar.bytes() as u64).fold(4, u64::max)
}

/// Whether a map's rows are too long for a workgroup and fit a cluster, which then saves it from reading them again for its stores.
fn suits_cluster(program: &Program, body: &Kernel, domains: &Domains, over: &[Dim], machine: &Machine) -> bool {
    let whole = WHOLE_BYTES / held_bytes(body, domains, over);
    let is_constant = over.iter().all(|&dim| program.static_size(dim).is_some());
    let is_along = |op: &Op| op.results.is_empty() && domains.of_op(program, op).iter().any(|dim| over.contains(dim));
    is_constant
        && (whole + 1..=whole * u64::from(machine.cluster_workgroups)).contains(&greatest_points(program, over))
        && body.body.all_ops().any(is_along)
        && !body.body.all_ops().any(|op| matches!(op.kind, OpKind::ScanOver(..)))
}

/// How the heaviest load of a map lies beside the dimensions that the map combines along.
struct Rows {
    strides: Strides,
    /// The other dimensions, slowest first.
    kept: Vec<Dim>,
    element_bytes: u64,
    /// How many of those a tile must take side by side for its loads to be coalesced. It is 1 unless they are the fastest.
    columns: u64,
}

impl Rows {
    fn new(program: &Program, body: &Kernel, domains: &Domains, [over, kept]: [&[Dim]; 2]) -> Result<Self, MapError> {
        let traffic = MemoryTraffic::measure(program, body, domains)?;
        let lead = traffic.heaviest(false);
        let (strides, element_bytes) =
            lead.map_or((Strides::default(), 4), |lead| (lead.strides.clone(), lead.element_bytes));
        let is_columns = strides.least(kept) < strides.least(over);
        let columns = if is_columns { (STRIP_BYTES / element_bytes.max(2)).min(covering(program, kept)) } else { 1 };
        Ok(Self { kept: strides.order(kept), strides, element_bytes, columns })
    }

    /// In the order of a scan, or else of memory.
    fn members(&self, program: &Program, op: &Op) -> Vec<Dim> {
        let dims = scanned_dims(program, op);
        if matches!(op.kind, OpKind::ScanOver(..)) { dims } else { self.strides.order(&dims) }
    }
}

/// The pieces of `op`, if cutting it pays at every size. It does for any softmax that is too long to stay on chip, which is then
/// read twice and not three times.
pub(crate) fn pieces_of(
    program: &Program,
    body: &Kernel,
    op: &Op,
    is_softmax: bool,
    forced: Option<NonZeroU32>,
    machine: &Machine,
) -> Result<Option<Pieces>, MapError> {
    let (domains, over) = (Domains::new(program, body), scanned_dims(program, op));
    let kept: Vec<Dim> = domains[op.results[0]].iter().copied().filter(|dim| !over.contains(dim)).collect();
    let (rows, [least, greatest]) =
        (Rows::new(program, body, &domains, [&over, &kept])?, points_between(program, &over));
    let is_columns = rows.columns > 1;
    let workgroups = points_between(program, &kept)[1].div_ceil(rows.columns);
    let is_few = workgroups < WORKGROUPS_FOR_A_UNIT * u64::from(machine.compute_units);
    let (length, pays) = match forced.map(|length| u64::from(length.get())) {
        Some(length) => (length, greatest > length && least > 0),
        None if is_columns => {
            // A single strip has long rows of results to combine, so its pieces are longer.
            let bytes = COLUMN_PIECE_BYTES * if workgroups == 1 { 2 } else { 1 };
            let length = bytes / (rows.columns * rows.element_bytes);
            (length, is_few && least >= 4 * length)
        }
        None if suits_cluster(program, body, &domains, &over, machine) => return Ok(None),
        None => (PIECE_POINTS, least > WHOLE_BYTES / 4 && (is_few || is_softmax)),
    };
    Ok(pays.then(|| Pieces { over: rows.members(program, op), cut: Cut::Length(length), is_columns }))
}

/// A cluster for each row of so many points.
fn across_cluster(kept: Vec<Dim>, points: u64, bytes: u64, options: &TileOptions, machine: &Machine) -> TileSchedule {
    // A row that is only a little too long is faster in one workgroup.
    let usual = if 2 * points * bytes <= 3 * WHOLE_BYTES { points } else { WHOLE_BYTES / 2 / bytes };
    let each = options.hinted_points(2 * WHOLE_BYTES / bytes).unwrap_or(usual);
    let across = points.div_ceil(each).next_power_of_two().min(machine.cluster_workgroups.into());
    // Few waves, with some 64 registers of data in each lane, wait least for each other.
    let least = (points.div_ceil(across) * bytes).div_ceil(4 * 96).next_power_of_two().max(machine.wave_size.into());
    let workitems = options.hinted_workitems(machine).map_or(least, |hinted| hinted.max(least));
    let schedule = TileSchedule::new(vec![TileAxis { members: kept, extent: 1 }], workitems * across);
    TileSchedule { across: Some(across as u32), ..schedule }
}

pub(super) fn schedule(
    program: &Program,
    body: &Kernel,
    domains: &Domains,
    options: &TileOptions,
    machine: &Machine,
) -> Result<TileSchedule, MapError> {
    let mut ops: Vec<&Op> = body.body.all_ops().filter(|op| op.kind.mixes_points()).collect();
    let all: indexmap::IndexSet<Dim> = ops.iter().flat_map(|op| scanned_dims(program, op)).collect();
    let all: Vec<Dim> = all.into_iter().collect();
    let mut rows = Rows::new(program, body, domains, [&all, &batch_dims(program, body, domains)])?;
    // A scan's order of its dimensions holds for the reductions beside it.
    let scan = ops.iter().copied().find(|op| matches!(op.kind, OpKind::ScanOver(..)));
    ops = scan.map_or(ops, |scan| vec![scan]);
    let mut reduced: Vec<Vec<Dim>> =
        ops.iter().map(|op| rows.members(program, op)).filter(|own| !own.is_empty()).collect();
    reduced.sort_by_key(|members| (rows.strides.least(members), members.clone()));
    reduced.dedup();

    let bytes = held_bytes(body, domains, &all);
    if rows.columns == 1 && options.rank == 0 && suits_cluster(program, body, domains, &all, machine) {
        return Ok(across_cluster(rows.kept, greatest_points(program, &all), bytes, options, machine));
    }
    let kept = covering(program, &rows.kept);
    let whole = (WHOLE_BYTES / bytes) >> options.rank.min(4);
    let mut loaded = (LOADED_BYTES / rows.element_bytes).min(WHOLE_BYTES / 2 / bytes) >> options.rank.min(4);
    let is_constant = all.iter().all(|&dim| program.static_size(dim).is_some());
    let mut held = if is_constant {
        greatest_points(program, &all)
    } else {
        reduced.iter().map(|own| covering(program, own).max(2)).fold(1, u64::saturating_mul)
    };
    let is_whole = held.saturating_mul(rows.columns) <= whole;
    if !is_whole {
        // A loop has only one turn's loads in flight, and few workgroups must each keep still more.
        let is_few = kept.div_ceil(rows.columns) < machine.compute_units.into();
        // Where more than a plain total is kept for each point, or columns are, the loop's registers would leave room for few waves.
        let is_heavy = rows.columns > 1 || scan.is_some() || ops.len() > 1 || bytes > 4;
        loaded = if is_few && rows.columns == 1 {
            whole
        } else if is_heavy {
            loaded.min(LOADED_BYTES / bytes)
        } else {
            2 * loaded
        };
    }
    loaded = options.hinted_points(WHOLE_BYTES / bytes).unwrap_or(loaded);
    rows.columns = rows.columns.min((loaded / PARTIAL_SUMS).max(1));
    let mut loops = Vec::new();
    if !is_whole || !is_constant {
        held = 1;
        // The axis that is fastest in memory comes last, and takes the room that is left.
        for (number, members) in reduced.into_iter().enumerate().rev() {
            let left = (loaded / rows.columns / held).max(1);
            let room = if number == 0 { left.max(PARTIAL_SUMS) } else { left.min(PARTIAL_SUMS) };
            let extent = covering(program, &members).max(2).min(if is_whole { whole } else { room });
            held *= extent;
            loops.push(TileAxis { members, extent });
        }
    }
    let extent = (loaded / held.next_power_of_two()).max(rows.columns).min(kept);
    let workitems = usual_workitems(held * extent, machine).max((held * extent / 32).next_power_of_two().min(1024));
    // Each workitem adds up a vector of short columns by itself.
    let workitems = if rows.columns > 1 && held <= PARTIAL_SUMS {
        workitems.min((extent / 4).max(machine.wave_size.into()))
    } else {
        workitems
    };
    let workitems = options
        .hinted_workitems(machine)
        .map_or(workitems, |hinted| hinted.max((held * extent / 128).next_power_of_two()));
    // One workgroup alone would load nothing while it combines and stores. But a limit on registers that makes it spill costs more.
    let registers = (held * extent).div_ceil(workitems) * bytes / 4;
    let resident = match scan {
        Some(_) if is_whole && registers >= 16 => machine.resident_workgroups(workitems, 4 * registers, 0) as u32,
        None if workitems == 512 && registers <= 24 => 2,
        _ => 1,
    };
    let mut schedule = TileSchedule::new(vec![TileAxis { members: rows.kept, extent }], workitems);
    (schedule.loops, schedule.resident) = (loops, (resident > 1 && options.rank == 0).then_some(resident));
    // A sum down columns has few loads in each turn, and a loop with guards is not unrolled.
    schedule.hints.stages = (!is_whole && rows.columns > 1).then_some(2);
    Ok(schedule)
}
