//! Schedules for maps that need whole slices on chip, as a DFT does.
//!
//! In a batch of FFTs of length 1,024, a slice is one FFT. A workgroup takes some slices, and the cost model says how many.

use super::cost::instructions;
use super::workload::{SliceTiling, Stream, Workload};
use super::{Merged, TileAxis, TileError, TileOptions, TileSchedule, is_direct};
use crate::Machine;
use crate::analysis::{Addresses, MemoryTraffic, Traffic, batch_dims, typical_points};
use ordinate_ir::{Dim, Domains, Kernel, KernelHint, MapError, Op, OpKind, Program, Stage, TensorMap, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The layouts of one operation are counted up to this many.
const MOST_LAYOUTS: usize = 64;

/// A map of constant sizes, as the cost model sees it.
pub(crate) struct MapAnalysis {
    /// The dimensions along which points do not meet, slowest first.
    pub(super) batch: Vec<Dim>,
    pub workload: Workload,
    /// The operations of its kernel. One that is wanted in several layouts is computed in each.
    pub operations: f64,
}

/// The layouts that each operation is wanted in, each as the `relabel`s that lead to it from a store or a DFT.
fn layouts_needed(map: &TensorMap) -> Vec<BTreeSet<Vec<usize>>> {
    let results = map.ops().iter().enumerate().filter_map(|(number, op)| Some((*op.results.first()?, number)));
    let definitions: FxHashMap<Value, usize> = results.collect();
    let mut wanted: Vec<BTreeSet<Vec<usize>>> = vec![BTreeSet::new(); map.ops().len()];
    for (number, op) in map.ops().iter().enumerate().rev() {
        let own = wanted[number].iter().take(MOST_LAYOUTS).cloned();
        let passed_on: Vec<Vec<usize>> = match op.kind {
            OpKind::Store(_) | OpKind::Dft(..) => vec![Vec::new()],
            OpKind::Relabel(_) => own.map(|way| [way, vec![number]].concat()).collect(),
            _ => own.collect(),
        };
        op.operands.iter().for_each(|operand| wanted[definitions[operand]].extend(passed_on.iter().cloned()));
    }
    wanted
}

/// A value that has a layout of its own is relabelled by an exchange, whose layouts are fixed at compile time.
pub(crate) fn check_relabels(program: &Program, body: &Kernel) -> Result<(), TileError> {
    let is_free =
        |op: &&Op| op.kind.is_elementwise() || op.kind.path().is_some() || matches!(op.kind, OpKind::Relabel(_));
    for op in body.body.all_ops().skip_while(is_free) {
        let OpKind::Relabel(relabel) = &op.kind else { continue };
        let mut addresses = Addresses::new(program);
        let (ends, valid) = addresses.follow(&[&program.route(&relabel.from, &relabel.to)?])?;
        let symbols = addresses.exprs.symbols_in(&[ends, vec![valid]].concat());
        if symbols.into_iter().any(|symbol| addresses.exprs.facts(symbol).stage == Stage::Launch) {
            return Err(TileError::MovedAtLaunch);
        }
    }
    Ok(())
}

/// Each DFT of more than one point, as its result and its axis.
pub(crate) fn dfts(program: &Program, body: &Kernel) -> Vec<(Value, Dim)> {
    let dft = |op: &Op| match op.kind {
        OpKind::Dft(_, axis, _) if program.static_size(axis) != Some(1) => Some((op.results[0], axis)),
        _ => None,
    };
    body.body.all_ops().filter_map(dft).collect()
}

/// The size of the widest type that a body computes in.
pub(super) fn widest_bytes(body: &Kernel) -> u64 {
    let values = body.body.all_ops().flat_map(|op| &op.results);
    values.map(|&value| body.type_of(value).scalar.bytes() as u64).max().unwrap_or(1)
}

impl MapAnalysis {
    pub fn new(program: &Program, map: &TensorMap) -> Result<Self, MapError> {
        let (body, domains) = (map.body(), Domains::new(program, map.body()));
        let (mut batch, traffic) =
            (batch_dims(program, body, &domains), MemoryTraffic::measure(program, body, &domains)?);
        // The batch follows the buffer that has least else to be contiguous along.
        let run_without_batch = |traffic: &&Traffic| {
            let mut steps: Vec<_> =
                traffic.strides.0.iter().filter(|stride| stride.1 > 0 && !batch.contains(&stride.0)).collect();
            steps.sort_by_key(|stride| stride.1);
            let steps = steps.into_iter().map(|&(dim, stride)| (stride, typical_points(program, [dim])));
            (traffic.run(steps), !traffic.is_write)
        };
        if let Some(lead) = traffic.heavy().min_by_key(run_without_batch) {
            batch = lead.strides.order(&batch);
        }
        let slice_of =
            |domain: &[Dim]| typical_points(program, domain.iter().copied().filter(|dim| !batch.contains(dim)));
        let length_and_slice =
            |(value, axis): (Value, Dim)| (typical_points(program, [axis]), slice_of(&domains[value]));
        let layouts = layouts_needed(map);
        let repeats = || map.ops().iter().zip(&layouts);
        let slice = map.ops().iter().map(|op| slice_of(&domains.of_op(program, op))).max().unwrap_or(1);
        // A pointwise kernel picks its tile to suit both its loads and its stores.
        let ordered: &[Dim] = if slice > 1 { &batch } else { &[] };
        let workload = Workload {
            batch: typical_points(program, batch.iter().copied()),
            slice,
            dfts: dfts(program, body).into_iter().map(length_and_slice).collect(),
            exchanges: repeats()
                .filter(|(op, _)| matches!(op.kind, OpKind::Dft(..)))
                .map(|(_, layouts)| layouts.iter().filter(|way| !way.is_empty()).count())
                .sum(),
            instructions: repeats().map(|(op, layouts)| instructions(map, op) * layouts.len().max(1) as f64).sum(),
            element_bytes: widest_bytes(body),
            streams: traffic.all().map(|traffic| stream(program, traffic, ordered)).collect(),
        };
        let count = |own: &BTreeSet<_>| if own.len() < MOST_LAYOUTS { own.len().max(1) as f64 } else { f64::INFINITY };
        Ok(Self { batch, workload, operations: layouts.iter().map(count).sum() })
    }
}

fn stream(program: &Program, traffic: &Traffic, batch: &[Dim]) -> Stream {
    let mut moving: Vec<(Dim, u64)> = traffic.strides.0.iter().copied().filter(|stride| stride.1 > 0).collect();
    moving.sort_by_key(|stride| stride.1);
    // A tile runs through the batch from its fastest dimension on.
    let (mut next_stride, mut next_in_batch) = (traffic.grain, batch.iter().rev());
    let continues = |(dim, stride): (Dim, u64)| {
        let (size, is_batch) = (typical_points(program, [dim]), batch.contains(&dim));
        let follows = stride == next_stride && (!is_batch || next_in_batch.next() == Some(&dim));
        next_stride = next_stride.saturating_mul(size);
        follows.then_some((size, is_batch))
    };
    let contiguous = moving.into_iter().map_while(continues).collect();
    Stream { bytes: traffic.bytes, grain: traffic.grain * traffic.element_bytes, contiguous }
}

/// The tiling of this rank, or the last if there are fewer, with the radices of each of `dfts`.
///
/// Every other DFT along one axis takes its radices in reverse, and so starts in the layout that the one before ended in.
fn tiling(
    workload: &Workload,
    dfts: &[(Value, Dim)],
    (rank, hint): (usize, KernelHint),
    machine: &Machine,
) -> Result<(SliceTiling, FxHashMap<Value, Vec<u64>>), TileError> {
    with_radices(workload, dfts, || workload.tilings(hint, machine).take(rank + 1).last())
}

/// The same for a tile kernel, whose head says how many workgroups it lies across.
pub(super) fn tiling_across(
    workload: &Workload,
    dfts: &[(Value, Dim)],
    across: u32,
    machine: &Machine,
) -> Result<(SliceTiling, FxHashMap<Value, Vec<u64>>), TileError> {
    if across > machine.cluster_workgroups {
        return Err(TileError::NoClusters);
    }
    // Where the workgroups divide nothing, any radices will do that fit their LDS and registers together.
    let together = Machine {
        lds_bytes: machine.lds_bytes * across,
        registers: machine.registers * across,
        max_block: [machine.max_block[0] * across; 3],
        ..machine.clone()
    };
    with_radices(workload, dfts, || {
        workload.tiling_across(across.into(), machine).or_else(|| workload.tiling_across(1, &together))
    })
}

fn with_radices(
    workload: &Workload,
    dfts: &[(Value, Dim)],
    tiling: impl FnOnce() -> Option<SliceTiling>,
) -> Result<(SliceTiling, FxHashMap<Value, Vec<u64>>), TileError> {
    if let Some(&(length, _)) = workload.dfts.iter().find(|dft| !is_direct(dft.0, workload.element_bytes)) {
        return Err(TileError::Prime(length));
    }
    let tiling = tiling().ok_or(TileError::LargeSlice(workload.slice))?;
    let mut previous = None;
    let in_order = |(&(value, axis), radices): (&(Value, Dim), &Vec<u64>)| {
        let is_reversed = previous == Some((axis, false));
        previous = Some((axis, is_reversed));
        (value, if is_reversed { radices.iter().rev().copied().collect() } else { radices.clone() })
    };
    let radices = dfts.iter().zip(&tiling.radices).map(in_order).collect();
    Ok((tiling, radices))
}

pub(super) fn schedule(
    program: &Program,
    map: &TensorMap,
    options: &TileOptions,
    machine: &Machine,
) -> Result<TileSchedule, TileError> {
    check_relabels(program, map.body())?;
    let MapAnalysis { batch, workload, .. } = MapAnalysis::new(program, map)?;
    let (tiling, radices) = tiling(&workload, &dfts(program, map.body()), (options.rank, options.hint), machine)?;
    let grid = vec![TileAxis { members: batch, extent: tiling.slices }];
    Ok(TileSchedule {
        resident: tiling.resident,
        across: Some(tiling.across as u32),
        radices,
        ..TileSchedule::new(grid, tiling.workitems)
    })
}

pub(super) fn merged(
    program: &Program,
    map: &TensorMap,
    Merged { pieces, tiling }: Merged,
) -> Result<TileSchedule, TileError> {
    check_relabels(program, map.body())?;
    let MapAnalysis { mut batch, workload, .. } = MapAnalysis::new(program, map)?;
    let (tiling, radices) = with_radices(&workload, &dfts(program, map.body()), || Some(tiling))?;
    batch.retain(|dim| !pieces.contains(dim));
    let grid = vec![TileAxis { members: pieces, extent: 1 }, TileAxis { members: batch, extent: tiling.slices }];
    Ok(TileSchedule {
        is_merged: true,
        resident: tiling.resident,
        radices,
        ..TileSchedule::new(grid, tiling.workitems)
    })
}
