//! Folding a copy into the addresses of a collective beside it.

use super::FusionRule;
use super::rules::{Obstacle, Pair, refuse};
use super::steps::only_moves;
use crate::Machine;
use crate::lower::is_packed;
use ordinate_ir::{Buffer, CollectiveStep, Program, Step, TensorMap, View};

/// On one PE a collective's addresses are those of a copy between its views, so the rules for copies serve.
pub(super) fn relabel(
    program: &mut Program,
    step: &CollectiveStep,
    (temp, rule): (Buffer, FusionRule),
    copy: &TensorMap,
    machine: &Machine,
) -> Result<Step, Obstacle> {
    let (old, is_before) = (&step.collective, rule == FusionRule::Prologue);
    if rule == FusionRule::OnChip || !only_moves(copy) {
        return refuse("only a copy fuses with a collective");
    }
    if !is_before && !old.writes_all(program.pe_count()) {
        return refuse("the copy runs on PEs that the collective does not write");
    }
    let local = program.build_map(old.kind.name(), |map| {
        let value = map.load(old.source.clone());
        map.store(old.destination.clone(), value);
        Ok::<_, ordinate_ir::MapError>(())
    })?;
    let fused = match is_before {
        true => Pair { temp, producer: copy, consumer: &local }.prologue(program),
        false => Pair { temp, producer: &local, consumer: copy }.epilogue(program),
    }?;
    let views: Vec<&View> = fused.ops().iter().filter_map(|op| op.kind.view()).collect();
    let ([source, destination], true) = (&views[..], only_moves(&fused)) else {
        return refuse("the copy pads the data");
    };
    let keeps_blocks = |view: &View, old_view: &View| {
        old.blocks.is_none_or(|dim| view.path.from.contains(&dim) == old_view.path.from.contains(&dim))
    };
    if !keeps_blocks(source, &old.source)
        || !keeps_blocks(destination, &old.destination)
        || source.path.from.iter().any(|dim| !destination.path.from.contains(dim))
    {
        return refuse("the copy does not keep the collective's dimensions");
    }
    if program.memory_of(source.buffer) == program.memory_of(destination.buffer) || !program.is_symmetric(source.buffer)
    {
        return refuse("the collective would read a constant, or the memory that it writes");
    }
    let mut step = step.clone();
    (step.collective.source, step.collective.destination) = ((*source).clone(), (*destination).clone());
    if machine.pes_are_apart && !is_packed(program, &step.collective)? {
        return refuse("between processes, a collective takes its blocks end to end");
    }
    Ok(Step::Collective(step))
}
