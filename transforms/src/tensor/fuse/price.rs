//! What a map costs, in time and in code.

use super::rules::{Obstacle, refuse};
use super::steps::only_moves;
use crate::Machine;
use crate::analysis::dependence::race_within;
use crate::analysis::{Streaming, fits_one_kernel, is_open_ended, store_domains};
use crate::schedule::{MapAnalysis, check_relabels, open_ended_time};
use ordinate_ir::{Domains, MapError, OpKind, Program, TensorMap};

/// A fused map may have this many times the operations of the steps that it replaces. Where a step reads its input twice,
/// each fusion doubles what came before, so without a limit a chain's code would grow exponentially.
pub(super) const MOST_GROWTH: f64 = 2.0;
/// Each fusion through a view makes the paths longer, and simplifying a path takes more than linear time.
const MOST_TRANSFORMS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Price {
    /// By the cost model.
    pub time: f64,
    /// Those that its kernel has for each point. One that is wanted in several layouts counts for each.
    pub operations: f64,
}

impl Price {
    /// Refuses a map that no kernel can compute.
    pub fn of(program: &Program, map: &TensorMap, machine: &Machine) -> Result<Self, Obstacle> {
        if let Some(memory) = race_within(program, map, Program::memory_of)? {
            let name = &program.buffer(memory).name;
            return refuse(format!("one workgroup could overwrite what another still reads of `{name}`"));
        }
        if is_open_ended(program, map) {
            if map.ops().iter().any(|op| matches!(op.kind, OpKind::Dft(..) | OpKind::Relabel(_))) {
                return refuse("beside a sum or a run-time size, no data can be transformed or moved on chip");
            }
            let is_streamed = || Streaming::of(program, map.body()).is_some();
            if store_domains(program, map.body(), &Domains::new(program, map.body())).len() > 1 && !is_streamed() {
                return refuse("with a sum or a run-time size, each store of a map must run over all its points");
            }
            if !fits_one_kernel(program, map) {
                return refuse("no one grid suits all the sums");
            }
            return Ok(Self { time: open_ended_time(program, map), operations: map.ops().len() as f64 });
        }
        check_relabels(program, map.body())?;
        let MapAnalysis { workload, operations, .. } = MapAnalysis::new(program, map)?;
        let time = match workload.tiling(machine) {
            _ if only_moves(map) => workload.time_as_copy(),
            Some(tiling) => tiling.time,
            None => {
                let bytes = workload.slice.saturating_mul(workload.element_bytes);
                return refuse(format!("a slice of {bytes} bytes does not fit a workgroup"));
            }
        };
        Ok(Self { time, operations })
    }
}

/// The transforms on a map's longest path. A `relabel` lengthens the paths before it.
fn longest_path(program: &Program, map: &TensorMap) -> Result<usize, MapError> {
    let mut paths = map.ops().iter().filter_map(|op| op.kind.path());
    let longest =
        paths.try_fold(0, |longest, path| program.route_of(path).map(|route| route.steps().len().max(longest)))?;
    Ok(longest + map.ops().iter().filter(|op| matches!(op.kind, OpKind::Relabel(_))).count())
}

/// Refuses a fusion that would make addresses too long to work out.
pub(super) fn check_paths(program: &Program, parts: [&TensorMap; 2], fused: &TensorMap) -> Result<(), Obstacle> {
    let longest = longest_path(program, fused)?;
    if longest > MOST_TRANSFORMS && longest > longest_path(program, parts[0])?.max(longest_path(program, parts[1])?) {
        return refuse(format!("an address would pass through more than {MOST_TRANSFORMS} transforms"));
    }
    Ok(())
}
