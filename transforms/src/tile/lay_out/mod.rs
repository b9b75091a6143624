//! The tiler: from a tile kernel to a kernel for one workitem.
//!
//! It gives each value a [layout](ordinate_ir::Layout). A DFT, a contraction, a reduction and a scan are anchors, whose algorithms fix
//! theirs, and so are a `layout` and a value that a loop carries. A store takes the layout of an anchor before it, or else
//! one that is coalesced. Loads and elementwise operations are computed in whatever layouts their users need, unless all
//! their operands are pinned to one. Where a value is wanted in another layout than it has, an exchange moves it.
//!
//! In `store y, (mul (dft (load x)), (load h))`, `x` is loaded as the first butterflies need it. `h` and the product are in
//! the layout of the last butterflies, and so is the store.

mod assign;
mod bulk;
mod butterfly;
mod coalescing;
mod contract;
mod dft;
mod emit;
mod fragments;
mod grouped;
mod layouts;
mod raw;
mod reduce;
mod scan;

use crate::analysis::{MemoryTraffic, all_paths_lead_forward, stand_ins};
use crate::schedule::{TileError, complete};
use crate::{Machine, Pass};
use assign::Assignment;
use emit::Emitter;
use layouts::Layouts;
use ordinate_ir::{Diagnostic, Dim, Domains, Layout, Program, Step, TileKernel, Value, limits};

/// Turns each tile kernel into a kernel for one workitem, by giving each value a layout.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LayOut;

impl LayOut {
    pub(crate) const NAME: &str = "lay-out";

    /// The layouts that the pass would hold `value` in, for a tile kernel that `cut` has passed. Those that it is computed
    /// in come first. One that is the same in every workitem has none.
    pub fn layouts_of(
        program: &Program,
        tile: &TileKernel,
        value: Value,
        machine: &Machine,
    ) -> Result<Vec<Layout>, Diagnostic> {
        let (body, domains) = (&tile.kernel, Domains::new(program, &tile.kernel));
        let traffic = MemoryTraffic::measure(program, body, &domains)?;
        let layouts = Layouts::new(tile.workitems.unwrap_or(machine.wave_size).into(), Default::default());
        let plan = Assignment::new(program, (body, &domains, &traffic), layouts, machine)
            .map_err(|error| Diagnostic::new(body.origin.position, error.to_string()))?;
        let converted = plan.conversions.get(&value).into_iter().flatten().map(|ids| &ids[1]);
        let converted = converted.filter(|&&id| plan.layouts[id].dims == domains[value]);
        let ids = plan.computed.get(&value).into_iter().flatten().chain(converted);
        Ok(ids.filter(|_| !domains[value].is_empty()).map(|&id| plan.layouts[id].layout.clone()).collect())
    }
}

fn lay_out(program: &mut Program, mut tile: TileKernel, may_share: bool, machine: &Machine) -> Result<(), TileError> {
    complete(program, &mut tile, machine)?;
    let (body, workitems) = (&tile.kernel, tile.workitems.unwrap_or(machine.wave_size));
    let domains = Domains::new(program, body);
    let traffic = MemoryTraffic::measure(program, body, &domains)?;
    let mut dims: Vec<Dim> = body.body.all_ops().flat_map(|op| op.kind.named_dims()).collect();
    dims.retain(|&dim| program[dim].role.is_plain() && program.static_size(dim) != Some(1));
    dims.sort_unstable();
    dims.dedup();
    let layouts = Layouts::new(workitems.into(), stand_ins(program, &dims, may_share));
    let assignment = Assignment::new(program, (body, &domains, &traffic), layouts, machine)?;
    let (held, most) = (assignment.layouts.most_registers(), limits::VALUE_ELEMENTS as u64);
    if held > most {
        return Err(TileError::TooLarge(held, "elements in each workitem", most));
    }
    Ok(program.kernel_3d(&body.name, body.grid, [workitems, 1, 1], |builder| {
        builder.set_resident(body.resident);
        builder.set_cluster(body.cluster);
        builder.set_across(body.across);
        Emitter::new(assignment).emit(builder, &body.body)
    })?)
}

impl Pass for LayOut {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.steps().iter().any(|step| matches!(step, Step::Tile(_)))
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        crate::tensor::normalize(program)?;
        let may_share = all_paths_lead_forward(program);
        program.rewrite_steps(|program, step| {
            let position = step.origin().position;
            match step {
                Step::Tile(tile) => lay_out(program, tile, may_share, machine)
                    .map_err(|error| Diagnostic::new(position, error.to_string())),
                other => {
                    program.push(other);
                    Ok(())
                }
            }
        })
    }
}
