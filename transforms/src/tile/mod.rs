//! The passes into and out of the tile level. Every copy, map and tile kernel takes this one way:
//!
//! ```text
//! copy or map  --cut-->  tile kernel  --lay-out-->  kernel with exchanges  --pipeline-loops-->  kernel with tiles in LDS
//! ```

mod boxes;
mod cut;
mod lay_out;
mod merge;
mod pipeline;

pub use lay_out::LayOut;
pub use merge::MergeLaunches;
pub use pipeline::PipelineLoops;

use crate::analysis::{all_paths_lead_forward, contractions};
use crate::pass::Options;
use crate::schedule::{Merged, TileError, TileOptions, TileSchedule, complete, plan_merged};
use crate::tensor::{legalize, normalize};
use crate::{Machine, Pass, PassError};
use ordinate_ir::{Diagnostic, Program, Step, TensorCopy, TensorMap, limits};

/// The steps that a [`Cut`] applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// Copies.
    Copy,
    /// Maps without a contraction.
    Map,
    /// Maps with one.
    Contract,
}

impl StepKind {
    fn of(step: &Step) -> Option<Self> {
        match step {
            Step::Copy(_) => Some(Self::Copy),
            Step::Map(map) => Some(contractions(map.body()).next().map_or(Self::Map, |_| Self::Contract)),
            _ => None,
        }
    }
}

/// Chooses a schedule for each copy and map, and turns it into a tile kernel. In the tile kernels that an author wrote, it
/// fills in the choices that they leave open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cut {
    /// The only kind of step to cut, if not all.
    pub only: Option<StepKind>,
    /// About how much data a workgroup of a copy or a pointwise map moves. A tile may be up to twice as large.
    pub tile_bytes: u32,
    /// The most workitems in such a workgroup, if the pass is not to choose.
    pub workitems: Option<u32>,
    /// For each launch in order, how many of its best schedules to pass over. Later ones need fewer registers.
    pub ranks: Vec<usize>,
}

impl Default for Cut {
    fn default() -> Self {
        Self { only: None, tile_bytes: 16 << 10, workitems: None, ranks: Vec::new() }
    }
}

fn as_map(program: &mut Program, TensorCopy { source, destination, .. }: TensorCopy) -> TensorMap {
    let name = format!("copy_{}_to_{}", program.buffer(source.buffer).name, program.buffer(destination.buffer).name);
    let Ok(map) = program.build_map(&name, |map| {
        let value = map.load(source);
        map.store(destination, value);
        Ok::<_, std::convert::Infallible>(())
    });
    map
}

impl Cut {
    pub(crate) const NAME: &str = "cut";

    pub(crate) fn from_options(only: Option<StepKind>, options: &mut Options<'_>) -> Result<Self, PassError> {
        let mut pass = Self { only, ..Self::default() };
        if only != Some(StepKind::Contract) {
            (pass.tile_bytes, pass.workitems) =
                (options.take("bytes")?.unwrap_or(pass.tile_bytes), options.take("workitems")?);
        }
        Ok(pass)
    }

    fn takes(&self, step: &Step) -> bool {
        StepKind::of(step).is_some_and(|kind| self.only.is_none_or(|only| only == kind))
    }

    fn check(&self, machine: &Machine) -> Result<(), Diagnostic> {
        let (least, most) = (machine.wave_size, limits::WORKITEMS as u32);
        if self.workitems.is_some_and(|count| !count.is_power_of_two() || !(least..=most).contains(&count)) {
            return Err(Diagnostic::new(None, format!("`workitems` must be a power of two from {least} to {most}")));
        }
        let most = machine.lds_bytes / 2;
        if !(256..=most).contains(&self.tile_bytes) {
            return Err(Diagnostic::new(None, format!("`bytes` must be from 256 to {most}, half the size of LDS")));
        }
        Ok(())
    }

    fn cut(
        &self,
        program: &mut Program,
        (step, merged): (Step, Option<Merged>),
        may_share: bool,
        machine: &Machine,
    ) -> Result<(), TileError> {
        let map = match (self.takes(&step), step) {
            (true, Step::Copy(copy)) => as_map(program, copy),
            (true, Step::Map(map)) => map,
            (_, other) => {
                program.push(other);
                return Ok(());
            }
        };
        let rank = self.ranks.get(program.steps().len()).copied().unwrap_or(0);
        let options = TileOptions {
            bytes: self.tile_bytes,
            workitems: self.workitems,
            rank,
            is_copy: map.ops().len() == 2,
            hint: program.kernel_hint(map.name()),
        };
        let schedule = match merged.filter(|_| rank == 0) {
            Some(merged) => TileSchedule::merged(program, &map, merged)?,
            None => TileSchedule::choose(program, &map, &options, machine)?,
        };
        Ok(cut::cut(program, &map, &schedule, may_share)?)
    }
}

/// An error about a step. Hints are at its contraction, if it has one.
fn located(step: &Step) -> impl Fn(TileError) -> Diagnostic + use<> {
    let contraction = step.body().and_then(|body| contractions(body).next()?.origin.position);
    let position = contraction.or(step.origin().position);
    move |error| Diagnostic::new(position, error.to_string())
}

impl Pass for Cut {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        self.check(machine)?;
        normalize(program)?;
        if program.steps().iter().any(|step| self.takes(step) && matches!(step, Step::Map(_))) {
            legalize(program)?;
            // What planning and fusion left behind would keep the tiles from leading into the maps' own dimensions.
            program.prune()?;
        }
        let may_share = program.steps().iter().any(|step| self.takes(step)) && all_paths_lead_forward(program);
        let mut merged = plan_merged(program, machine)?.into_iter();
        program.rewrite_steps(|program, step| {
            let locate = located(&step);
            self.cut(program, (step, merged.next().flatten()), may_share, machine).map_err(locate)
        })?;
        program.rewrite_steps(|program, mut step| {
            let locate = located(&step);
            if let Step::Tile(tile) = &mut step {
                complete(program, tile, machine).map_err(locate)?;
            }
            program.push(step);
            Ok(())
        })
    }
}

/// [`Cut`], [`LayOut`] and [`PipelineLoops`] as one pass, for one kind of step.
pub(crate) struct Tile {
    pub name: &'static str,
    pub cut: Cut,
}

impl Pass for Tile {
    fn name(&self) -> &str {
        self.name
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        // What follows may remap the workgroups, so each keeps to one tile and to its own loads.
        let machine = &Machine { has_bulk_copies: false, cached_bytes: 0, ..machine.clone() };
        let passes: [&dyn Pass; 3] = [&self.cut, &LayOut, &PipelineLoops];
        passes
            .into_iter()
            .try_for_each(|pass| if pass.applies_to(program) { pass.run(program, machine) } else { Ok(()) })
    }
}
