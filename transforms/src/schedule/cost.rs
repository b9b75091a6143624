//! The cost model: how long a map takes.
//!
//! Times are in the time of moving one byte at full speed. They steer the planner and the fusion
//! pass, and are never shown as a prediction. The constants were fitted to the times of some 2,000 tilings of the
//! benchmark suite's kernels on an NVIDIA H200.

use crate::analysis::{Definitions, contractions, own_dims, typical_points};
use indexmap::IndexMap;
use ordinate_ir::{Domains, Op, OpKind, Program, TensorMap};

/// A launch takes a few microseconds, in which memory could have moved this much.
pub(crate) const LAUNCH: f64 = 16e6;

/// The instructions that a workitem can run for each byte that memory moves.
pub(super) const INSTRUCTIONS_FOR_A_BYTE: f64 = 8.4;

/// Neighbouring lanes that touch less than this are better served by another layout and an exchange.
pub(crate) const SECTOR_BYTES: u64 = 32;

/// The instructions of an operation for one point, but for those of a DFT or a contraction.
pub(super) fn instructions(map: &TensorMap, op: &Op) -> f64 {
    match op.kind {
        OpKind::Arithmetic(_) if map.type_of(op.results[0]).scalar.is_complex() => 3.0,
        OpKind::Load(_) | OpKind::Store(_) => 4.0,
        OpKind::Arithmetic(op) => op.instructions().into(),
        OpKind::ScanOver(..) => 10.0,
        OpKind::ReduceOver(..) | OpKind::Select | OpKind::Convert(_) => 1.0,
        _ => 0.0,
    }
}

/// A pointwise kernel has enough workgroups for its arithmetic and its accesses to overlap.
pub(super) fn pointwise_time(memory: f64, instructions: f64) -> f64 {
    LAUNCH + (1.05 * memory).max(instructions / INSTRUCTIONS_FOR_A_BYTE)
}

/// The time of a map at typical sizes, if it reads and writes each element once. A contraction's own work is left out.
pub(crate) fn open_ended_time(program: &Program, map: &TensorMap) -> f64 {
    let (mut reached, mut arithmetic) = (IndexMap::new(), 0.0);
    for (op, domain) in map.ops().iter().zip(map.domains(program)) {
        let points = typical_points(program, domain) as f64;
        arithmetic += points * instructions(map, op);
        if let Some(view) = op.kind.view() {
            *reached.entry((view.buffer, op.results.is_empty())).or_insert(0.0) += points;
        }
    }
    let bytes = reached.into_iter().map(|((buffer, _), elements): (_, f64)| {
        let info = program.buffer(buffer);
        elements.min(typical_points(program, [info.dim]) as f64) * info.scalar.bytes() as f64
    });
    pointwise_time(bytes.sum(), arithmetic) + operand_time(program, map)
}

/// The time to fetch and compute the operands of contractions, which is done again for each tile across the other operand.
/// Its constants are estimates, and were not fitted.
fn operand_time(program: &Program, map: &TensorMap) -> f64 {
    const TILE: u64 = 128;
    // A byte from cache, and the trip of a computed element through registers.
    const CACHED_BYTE: f64 = 0.5;
    const STAGING: f64 = 0.2;
    let (domains, definitions) = (Domains::new(program, map.body()), Definitions::new(&map.body().body));
    let time = |(op, side): (&Op, usize)| {
        let (value, mut bytes, mut arithmetic) = (op.operands[side], 0.0, 0.0);
        let points = typical_points(program, domains[value].iter().copied()) as f64;
        for own in definitions.upstream([value], |_| true) {
            let share = typical_points(program, domains[own.results[0]].iter().copied()) as f64 / points;
            match own.kind.view() {
                Some(view) => bytes += share * program.buffer(view.buffer).scalar.bytes() as f64,
                None => arithmetic += instructions(map, own),
            }
        }
        let each = (bytes * CACHED_BYTE).max(arithmetic / INSTRUCTIONS_FOR_A_BYTE)
            + if arithmetic > 0.0 { STAGING } else { 0.0 };
        each * points * typical_points(program, own_dims(op, &domains)[1 - side].clone()).div_ceil(TILE) as f64
    };
    contractions(map.body()).flat_map(|op| [(op, 0), (op, 1)]).map(time).sum()
}
