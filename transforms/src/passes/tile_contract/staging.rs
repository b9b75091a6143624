//! One factor's tiles in LDS: an exchange from the layout that fetches them to that of the fragments, with its
//! stores and its loads set apart.

use super::layouts::{K, Layout};
use super::product::Factor;
use super::tiling::Tiling;
use crate::Machine;
use crate::passes::exchange::Placement;
use ordinate_ir::{AccessMode, Buffer, BufferRole, Dim, Exchange, MapError, Path, Program, Role, Scalar, View};

/// Each stage starts a row of banks.
const STAGE_ALIGNMENT: u64 = 128;

pub(super) struct Staging {
    pub fetch: Layout,
    pub read: Layout,
    pub read_mode: AccessMode,
    placement: Placement,
    buffer: Buffer,
    stage_elements: u64,
}

/// Tries the exchange in a program of its own. `layouts` are its source and target.
fn place(layouts: [&Layout; 2], side: usize, tiling: &Tiling, machine: &Machine) -> Result<Placement, MapError> {
    // Padding may take only the LDS that no further workgroup could use.
    let (dense, all) = (tiling.lds_bytes(), u64::from(machine.lds_bytes));
    let own = tiling.tile[side] * tiling.tile[K] * tiling.element_bytes;
    let padded = (all / (all / dense).min(4) * own / dense / STAGE_ALIGNMENT * STAGE_ALIGNMENT).max(own);
    // Copies of whole vectors are slower into padded rows, which straddle the rows of banks.
    let budget = if tiling.is_async && tiling.instruction.lanes() > 1 { own } else { padded };
    let machine = Machine { lds_bytes: budget as u32, ..machine.clone() };

    let mut trial = Program::new();
    let tile = [side, K].map(|axis| trial.dim("tile", tiling.tile[axis]));
    let [source, target] = layouts.map(|layout| {
        let (starts, places) = layout.add_to(&mut trial, "trial", tiling.tile, [side, K], 0);
        places.into_iter().zip(tile).for_each(|(place, dim)| _ = trial.pass_through(place, dim));
        starts
    });
    let (exchange, workitems) = (Exchange::new(tile, source, target), tiling.workitems());
    let layouts =
        trial.kernel("trial", 1, workitems as u32, |builder| builder.layouts(builder.current(), &exchange))?;
    Ok(Placement::choose_thoroughly(&layouts, workitems as usize, tiling.element_bytes as usize, &machine))
}

impl Staging {
    pub fn new(
        program: &mut Program,
        (side, factor): (usize, &Factor),
        scalar: Scalar,
        tiling: &Tiling,
        machine: &Machine,
    ) -> Result<Self, MapError> {
        let fragments = tiling.factor(side);
        let as_in_memory = if factor.is_along_sum { K } else { side };
        let rows = fragments.as_matrix_rows(as_in_memory).filter(|_| tiling.loads_matrices);
        // A copy turns a tile only element by element, which pays for FMAs, whose reads are many.
        let lds_axis = match (tiling.instruction.lanes(), tiling.is_async) {
            (1, is_async) if !is_async || tiling.element_bytes >= 4 => side,
            (_, false) if rows.is_none() => K,
            _ => as_in_memory,
        };
        let fetch = tiling.fetch(side, factor, lds_axis);
        let as_matrices =
            rows.map(|(rows, mode)| place([&fetch, &rows], side, tiling, machine).map(|placed| (placed, rows, mode)));
        let (placement, read, read_mode) = match as_matrices.transpose()?.filter(|way| way.0.read_width == 8) {
            Some(way) => way,
            None => (place([&fetch, &fragments], side, tiling, machine)?, fragments, AccessMode::Plain),
        };
        let stage_elements = u64::from(placement.elements()).next_multiple_of(STAGE_ALIGNMENT / tiling.element_bytes);
        let name = format!("{}.tiles", program.buffer(factor.view.buffer).name);
        let buffer = program.add_buffer(&name, BufferRole::Lds, scalar, [tiling.stages, stage_elements]);
        Ok(Self { fetch, read, read_mode, placement, buffer, stage_elements })
    }

    /// The view from `starts`, which lead to `places` in the tile and to its `stage`.
    pub fn view(&self, program: &mut Program, starts: Vec<Dim>, places: [Dim; 2], stage: Dim, is_write: bool) -> View {
        let (placement, elements) = (&self.placement, program.buffer(self.buffer).dim);
        let (within, end) = (program.dim("within", placement.elements()), program.dim_like(elements));
        placement.lay_out(program, &places, within);
        program.join([stage, within], end, [self.stage_elements, 1], 0);
        program.set_role(end, Role::Lds);
        let mut view = View::new(self.buffer, Path::new(starts, end));
        view.max_vector = Some(if is_write { placement.write_width } else { placement.read_width } as u32);
        view
    }
}
