//! Schedules for copies and pointwise maps.
//!
//! In `a + b.T`, `b` runs through memory along another dimension than the result. The tile is then chosen to suit both,
//! and `b` is loaded in a layout of its own. The tiler exchanges it where the two layouts meet.

use super::slices::widest_bytes;
use super::transpose::{CopyTiling, DESTINATION, Group, SOURCE, Strided, ViewPair};
use super::{TileAxis, TileOptions, TileSchedule};
use crate::Machine;
use crate::analysis::dependence::updates;
use crate::analysis::{Addresses, MemoryTraffic, Traffic, typical_points};
use crate::lower::Placement;
use crate::lower::addresses::may_be_whole;
use ordinate_ir::internal::ExchangeTables;
use ordinate_ir::{AccessMode, Dim, Domains, KernelHint, LayoutAxis, MapError, Op, OpKind, Program, TensorMap};

/// A tile is not made smaller than this for the sake of registers.
const LEAST_BYTES: u32 = 256;

/// With this many instructions for each point, a map takes about as long to compute as to move.
const HEAVY: u32 = 14;

fn is_heavy(map: &TensorMap) -> bool {
    let instructions = |op: &Op| if let OpKind::Arithmetic(own) = op.kind { own.instructions() } else { 0 };
    map.ops().iter().map(instructions).sum::<u32>() >= HEAVY
}

/// Whether a map has one plain store, which nothing that it loads can see. Its tiles may then overlap in all else.
fn may_load_more(program: &Program, map: &TensorMap) -> bool {
    let mut writes = map.ops().iter().filter(|op| op.kind.accesses().iter().any(|access| access.1));
    let (Some(OpKind::Store(view)), None) = (writes.next().map(|op| &op.kind), writes.next()) else { return false };
    view.mode == AccessMode::Plain && updates(map, |buffer| program.memory_of(buffer)).is_empty()
}

/// Measures the heaviest store, and the heavy load that disagrees with it, or else the heaviest.
fn measure(program: &Program, map: &TensorMap, traffic: &MemoryTraffic, domain: &[Dim]) -> Result<ViewPair, MapError> {
    let written = traffic.heaviest(true);
    let disagrees = |read: &&Traffic| {
        written.is_some_and(|written| !read.is_write && read.strides.fastest() != written.strides.fastest())
    };
    let read =
        traffic.heavy().chain(traffic.other_heavy_views()).find(disagrees).or(traffic.heaviest(false)).or(written);
    let strided = |&dim: &Dim| Strided {
        dim,
        size: typical_points(program, [dim]),
        is_given: program.static_size(dim).is_none(),
        strides: [0; 2],
    };
    let element_bytes = traffic.heavy().map(|own| own.element_bytes as usize).max().unwrap_or(1);
    let dims = Vec::from_iter(domain.iter().map(strided));
    let has_whole_accesses =
        traffic.heavy().all(|own| may_be_whole(program, &own.view) && program.buffer(own.view.buffer).alignment >= 16);
    // Margins and runs give each workitem more elements, which pays only if those are narrow and cheap.
    let is_light = !is_heavy(map) && widest_bytes(map.body()) == element_bytes as u64;
    let is_regular =
        is_light && has_whole_accesses && may_load_more(program, map) && dims.iter().all(|own| !own.is_given);
    let mut strides = ViewPair { dims, offsets: [0; 2], element_bytes, is_regular, has_whole_accesses };
    let mut addresses = Addresses::new(program);
    for (side, traffic) in [(SOURCE, read), (DESTINATION, written)] {
        let Some(traffic) = traffic else { continue };
        strides.is_regular &= traffic.element_bytes as usize == element_bytes && addresses.is_affine(&traffic.view)?;
        let steps;
        (strides.offsets[side], steps) = addresses.offset_and_steps(&traffic.view)?;
        for strided in &mut strides.dims {
            let step = steps.iter().find(|step| step.0 == strided.dim && step.1 != 0);
            strided.strides[side] = step.map_or(traffic.strides.of(strided.dim).into(), |step| step.1);
        }
    }
    Ok(strides)
}

/// The bank model's count for a tiling's exchange.
fn conflicts(tiling: &CopyTiling, element_bytes: usize, machine: &Machine) -> usize {
    let Some(store) = &tiling.store else { return 0 };
    let axes = tiling.groups.iter().enumerate().map(|(axis, group)| (LayoutAxis::Abstract(axis), group.extent));
    let shape: Vec<(LayoutAxis, u64)> = axes.filter(|axis| axis.1 > 1).collect();
    let [source, target] = [&tiling.load, store].map(|layout| layout.table(&shape, tiling.workitems.into()));
    let tables = ExchangeTables::new(shape.iter().map(|axis| axis.1.into()).collect(), source, target);
    let placement = Placement::choose(&tables, tiling.workitems as usize, element_bytes, machine.lds_bytes, machine);
    let fits = placement.elements() as usize * element_bytes <= machine.lds_bytes as usize;
    if fits { placement.conflicts } else { usize::MAX }
}

/// The first tiling whose exchange is free of bank conflicts, or else the one with fewest.
fn tiling(map: &TensorMap, strides: &ViewPair, options: &TileOptions, machine: &Machine) -> CopyTiling {
    let scaled = |numerator: u64, denominator: u64| {
        let bytes = (u64::from(options.bytes) * numerator / denominator.max(numerator)) >> options.rank.min(16);
        TileOptions { bytes: (bytes as u32).max(LEAST_BYTES), ..*options }
    };
    // Whichever value is exchanged must fit LDS.
    let transposing = scaled(strides.element_bytes as u64, widest_bytes(map.body()));
    if let Some(tiling) = CopyTiling::skewed(strides, &transposing, machine) {
        return tiling;
    }
    let mut best: Option<(usize, CopyTiling)> = None;
    for tiling in CopyTiling::transposing(strides, &transposing, machine) {
        let conflicts = conflicts(&tiling, strides.element_bytes, machine);
        if best.as_ref().is_none_or(|(fewest, _)| conflicts < *fewest) {
            best = Some((conflicts, tiling));
        }
        if conflicts == 0 {
            break;
        }
    }
    // More accesses keep as much in flight with a smaller tile.
    let accesses = map.ops().iter().filter(|op| op.kind.view().is_some()).count().min(8) as u64;
    let mut direct = scaled(2, accesses);
    if is_heavy(map) && options.hint == KernelHint::default() && options.workitems.is_none() {
        // Many small workgroups are at different points, so that some always load while the others compute.
        (direct.bytes, direct.workitems) =
            (direct.bytes.min(1024 * strides.element_bytes as u32), Some(machine.wave_size.max(128)));
    }
    best.map_or_else(|| CopyTiling::direct(strides, &direct, machine), |best| best.1)
}

/// Gives each store a layout, and the tiling's load layout to the loads that run through memory in its order.
fn pin_accesses(
    program: &Program,
    map: &TensorMap,
    domains: &Domains,
    tiling: &CopyTiling,
    schedule: &mut TileSchedule,
) -> Result<(), MapError> {
    let spanned: Vec<&Group> = tiling.groups.iter().filter(|group| group.extent > 1).collect();
    let order = |slowness: &dyn Fn(&Strided) -> u128| {
        let mut fastest: Vec<&Strided> = spanned.iter().filter_map(|group| group.members.first()).collect();
        fastest.sort_by_key(|member| slowness(member));
        Vec::from_iter(fastest.into_iter().map(|member| member.dim))
    };
    let source_order = order(&|member| member.slowness(SOURCE));
    let mut addresses = Addresses::new(program);
    for (op, view) in map.ops().iter().filter_map(|op| Some((op, op.kind.view()?))) {
        let mut layout = &tiling.load;
        if let Some(stored) = &tiling.store {
            let strides = Traffic::of(&mut addresses, op, view, &domains.of_op(program, op))?.strides;
            let moves = source_order.iter().take(2).all(|&dim| strides.of(dim) > 0);
            if moves && order(&|member| strides.slowness(member.dim).into()) == source_order {
                schedule.layouts.extend(op.results.iter().map(|&result| (result, layout.clone())));
            } else {
                layout = stored;
            }
        }
        schedule.store_layouts.extend(op.results.is_empty().then(|| layout.clone()));
    }
    Ok(())
}

/// `domain` is that of all the map's stores.
pub(super) fn schedule(
    program: &Program,
    map: &TensorMap,
    domains: &Domains,
    domain: &[Dim],
    options: &TileOptions,
    machine: &Machine,
) -> Result<TileSchedule, MapError> {
    let strides = measure(program, map, &MemoryTraffic::measure(program, map.body(), domains)?, domain)?;
    let (element_bytes, most_bytes) =
        (strides.element_bytes as u64, 1 << (machine.lds_bytes / 2).clamp(LEAST_BYTES, 64 << 10).ilog2());
    let bytes = options
        .hinted_points(most_bytes / element_bytes)
        .map_or(options.bytes, |points| (points * element_bytes) as u32);
    let workitems = options.hinted_workitems(machine).map(|count| count as u32).or(options.workitems);
    let tiling = tiling(map, &strides, &TileOptions { bytes, workitems, ..*options }, machine);
    let axis = |group: &Group| TileAxis {
        members: group.members.iter().rev().map(|member| member.dim).collect(),
        extent: group.extent,
    };
    let mut schedule = TileSchedule::new(tiling.groups.iter().map(axis).collect(), tiling.workitems.into());
    pin_accesses(program, map, domains, &tiling, &mut schedule)?;
    schedule.skew = tiling.skew;
    Ok(schedule)
}
