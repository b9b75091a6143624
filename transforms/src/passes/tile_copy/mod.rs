//! Tiling a copy into a kernel.
//!
//! `strides` measures the two views, `tiling` picks the tile from those measurements, and `emit`
//! adds the transforms and the kernel. The measurements only steer: every address still comes
//! from the views' own paths, so a view that is not strided is copied correctly too.

mod emit;
mod strides;
mod tiling;

use super::exchange::Placement;
use crate::pass::Options;
use crate::{Machine, Pass, PassError};
use ordinate_ir::{Diagnostic, Dim, MapError, Path, Program, Step, TensorCopy, limits};
use rustc_hash::{FxHashMap, FxHashSet};
use strides::Strides;
use tiling::Tiling;

/// Turns each copy into a kernel whose loads and stores are both coalesced.
///
/// Where the two views run fastest along different axes, the kernel exchanges a tile between the
/// layout that suits the source and the one that suits the destination.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TileCopy {
    /// About how much data a workgroup moves. A tile may be up to twice as large.
    pub tile_bytes: u32,
    /// The most workitems in a workgroup, if the pass is not to choose.
    pub workitems: Option<u32>,
}

impl Default for TileCopy {
    fn default() -> Self {
        Self { tile_bytes: 16 << 10, workitems: None }
    }
}

impl TileCopy {
    pub(crate) const NAME: &str = "tile-copy";

    pub(crate) fn from_options(options: &mut Options<'_>) -> Result<Self, PassError> {
        let default = Self::default();
        Ok(Self {
            tile_bytes: options.take("bytes")?.unwrap_or(default.tile_bytes),
            workitems: options.take("workitems")?,
        })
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

    /// The first candidate whose exchange is free of bank conflicts, or else the one with fewest.
    fn choose(&self, program: &Program, copy: &TensorCopy, machine: &Machine) -> Result<Tiling, MapError> {
        let strides = Strides::measure(program, copy)?;
        let mut best: Option<(usize, Tiling)> = None;
        for tiling in Tiling::candidates(&strides, self, machine) {
            let conflicts = conflicts_of(&tiling, strides.element_bytes, machine)?;
            if best.as_ref().is_none_or(|(fewest, _)| conflicts < *fewest) {
                best = Some((conflicts, tiling));
            }
            if conflicts == 0 {
                break;
            }
        }
        Ok(best.expect("there is always a candidate").1)
    }
}

/// Tries the tiling's exchange in a program of its own, and asks the bank model about it.
fn conflicts_of(tiling: &Tiling, element_bytes: usize, machine: &Machine) -> Result<usize, MapError> {
    let mut trial = Program::new();
    let (_, Some(exchange)) = emit::layouts(&mut trial, |_, _| "place".to_owned(), tiling) else { return Ok(0) };
    let layouts =
        trial.kernel("trial", 1, tiling.workitems, |builder| builder.layouts(builder.current(), &exchange))?;
    let placement = Placement::choose(&layouts, tiling.workitems as usize, element_bytes, machine);
    let fits = placement.elements() as usize * element_bytes <= machine.lds_bytes as usize;
    Ok(if fits { placement.conflicts } else { usize::MAX })
}

/// Only one kernel leads into a dimension. With many, the search for each one's paths would meet all the others'.
fn move_to_new_dims(program: &mut Program, copy: &mut TensorCopy) -> Result<(), MapError> {
    let new: FxHashMap<Dim, Dim> = copy.destination.path.from.iter().map(|&dim| (dim, program.dim_like(dim))).collect();
    for path in [&mut copy.source.path, &mut copy.destination.path] {
        let (route, starts) = (program.route_of(path)?, Vec::from_iter(path.from.iter().map(|dim| new[dim])));
        *path = Path::new(&starts, program.splice(&route, &starts)[0]);
    }
    Ok(())
}

impl Pass for TileCopy {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        self.check(machine)?;
        let mut tiled_dims = FxHashSet::default();
        program.rewrite_steps(|program, step| {
            match step {
                Step::Copy(mut copy) => {
                    let position = copy.origin.position;
                    let fail = |error: MapError| Diagnostic::new(position, error.to_string());
                    if copy.destination.path.from.iter().any(|dim| tiled_dims.contains(dim)) {
                        move_to_new_dims(program, &mut copy).map_err(fail)?;
                    }
                    tiled_dims.extend(copy.destination.path.from.iter().copied());
                    let tiling = self.choose(program, &copy, machine).map_err(fail)?;
                    emit::kernel(program, &copy, &tiling);
                }
                other => program.push(other),
            }
            Ok(())
        })
    }
}
