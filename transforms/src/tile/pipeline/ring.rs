//! A ring of tiles in LDS: an exchange whose one store and several loads are set apart.

use super::Iteration;
use crate::Machine;
use crate::analysis::Addresses;
use crate::lower::{Placement, Staging};
use ordinate_ir::LayoutAxis::{Abstract, Register, Workitem};
use ordinate_ir::internal::ExchangeTables;
use ordinate_ir::{
    AccessMode, Axis, Dim, Exchange, Holders, KernelBuilder, Layout, MapError, Path, Program, Role, Scalar, View,
};

pub(super) struct Ring {
    pub staging: Staging,
    stages: u64,
    /// The most elements in one write, and in one read.
    widths: [usize; 2],
    /// How it is read.
    mode: AccessMode,
    /// The [rows](matrix_rows) that the lanes name, if they load matrices.
    rows: Option<Layout>,
    /// Whether each write of a wave fills consecutive places, in the order of its lanes.
    /// Only direct loads need that, so it is false on a machine without them.
    pub is_written_in_order: bool,
}

/// For the rows that a load of matrices names: the workitem and the register that get each element, as abstract axes 0 and 1.
fn matrix_rows((mode, length): (AccessMode, u64), workitems: u64, registers: u64) -> Layout {
    let bits = |axis: usize, shifts: std::ops::Range<u32>| {
        Vec::from_iter(shifts.map(|shift| Some(Abstract(axis).digit(1 << shift, 2))))
    };
    if mode == AccessMode::Columns {
        let [groups, rest] = [Abstract(0).digit(16, workitems / 16), Abstract(1).digit(length, registers / length)]
            .map(|digit| vec![Some(digit)]);
        let named = length.ilog2();
        return Layout::from_digits([
            (Workitem, [bits(0, named..4), bits(1, 0..named), groups].concat()),
            (Register, [bits(0, 0..named), rest].concat()),
        ]);
    }
    let (columns, rows) = ([bits(1, 0..1), bits(0, 0..2)].concat(), bits(0, 2..5));
    let (along, across) = if mode == AccessMode::Matrices { (columns, rows) } else { (rows, columns) };
    let [waves, rest] =
        [Abstract(0).digit(32, workitems / 32), Abstract(1).digit(8, registers / 8)].map(|digit| vec![Some(digit)]);
    Layout::from_digits([(Workitem, [across, bits(1, 1..3), waves].concat()), (Register, [along, rest].concat())])
}

/// The step between the positions of a workitem's first elements, and how many of them keep to it.
pub(super) fn first_run(table: &[Option<u64>]) -> (u64, usize) {
    let step = |pair: &[Option<u64>]| pair[1]?.checked_sub(pair[0]?);
    let first = table.get(..2).and_then(step).unwrap_or(0);
    (first, 1 + table.windows(2).take_while(|pair| step(pair) == Some(first)).count())
}

/// The tables with the target read as matrices, in the way whose rows run as the source does.
fn as_matrices(
    tables: &ExchangeTables,
    (modes, scalar): (&[AccessMode], Scalar),
    workitems: u64,
) -> Option<(AccessMode, Layout, ExchangeTables)> {
    let (registers, length) = (tables.target.len() as u64 / workitems, modes.first()?.row_elements(scalar));
    (workitems.is_multiple_of(32) && registers.is_multiple_of(length as u64) && !tables.target.contains(&None))
        .then_some(())?;
    let ways = modes.iter().filter_map(|&mode| {
        let rows = matrix_rows((mode, length as u64), workitems, registers);
        let slots = rows.table(&[(Abstract(0), workitems), (Abstract(1), registers)], workitems);
        let target: Vec<Option<u64>> = slots.into_iter().map(|slot| tables.target[slot? as usize]).collect();
        let step = first_run(&target).0;
        let are_rows = step > 0 && target.chunks(length).all(|row| first_run(row) == (step, length));
        // Columns are half as wide as plain reads, and pay only where those would need a transposed tile.
        let pays = mode != AccessMode::Columns || step == first_run(&tables.source).0;
        (are_rows && pays)
            .then(|| (mode, rows, ExchangeTables::new(tables.shape.clone(), tables.source.clone(), target)))
    });
    ways.min_by_key(|way| first_run(&way.2.target).0 != first_run(&tables.source).0)
}

impl Ring {
    /// For exchanges of one value that differ only in their targets. Padding may bring a stage up to `budget` bytes.
    pub fn new(
        builder: &mut KernelBuilder<'_>,
        exchanges: &[&Exchange],
        (name, scalar): (&str, Scalar),
        (stages, budget, is_async): (u64, u64, bool),
        machine: &Machine,
    ) -> Result<Self, MapError> {
        let (tables, workitems) =
            (builder.exchange_tables(builder.current(), exchanges[0])?, builder.current().workitems());
        let dense = tables.shape.iter().product::<i128>() as u64 * scalar.bytes() as u64;
        // Copies of whole vectors are slower into padded rows, which straddle the rows of banks.
        let (step, run) = first_run(&tables.source[..tables.source.len() / workitems]);
        let is_pitch =
            (1..=tables.shape.len()).any(|axis| tables.shape[axis..].iter().product::<i128>() == step.into());
        let copies_vectors = is_async && !machine.has_direct_loads && is_pitch && run > 1;
        let budget = if copies_vectors { dense } else { (budget - budget % Staging::STAGE_ALIGNMENT).max(dense) };
        let place = |tables: &ExchangeTables| {
            Placement::choose_thoroughly(tables, workitems, scalar.bytes(), budget as u32, machine)
        };

        let modes: &[AccessMode] = match scalar.bits() {
            16 if machine.has_matrix_loads => &[AccessMode::Matrices, AccessMode::TransposedMatrices],
            8 | 16 if machine.has_column_loads && workitems.is_multiple_of(64) => &[AccessMode::Columns],
            _ => &[],
        };
        let mut may_load_matrices = builder.current().block[1..] == [1, 1];
        let mut addresses = Addresses::new(builder);
        for exchange in exchanges.iter().filter(|_| !modes.is_empty()) {
            let valid = addresses.follow(&[&builder.route(&exchange.target, &exchange.tile)?])?.1;
            may_load_matrices &= addresses.exprs.value(valid) == Some(1)
                && builder.static_shape(&exchange.target) == builder.static_shape(&exchanges[0].target);
        }
        let way = may_load_matrices.then(|| as_matrices(&tables, (modes, scalar), workitems as u64)).flatten();
        let placed = way.map(|(mode, rows, tables)| (place(&tables), Some((mode, rows))));
        let (placement, matrices) = placed
            .filter(|way| {
                way.0.read_width == modes[0].row_elements(scalar) && (!copies_vectors || way.0.write_width > 1)
            })
            .unwrap_or_else(|| (place(&tables), None));

        let name = format!("{name}.tiles");
        let staging = Staging::placed(builder.program_mut(), (&name, scalar), &exchanges[0].tile, &placement, stages);
        let (mode, rows) = matrices.unzip();
        Ok(Self {
            staging,
            stages,
            widths: [placement.write_width, placement.read_width],
            mode: mode.unwrap_or_default(),
            rows,
            is_written_in_order: machine.has_direct_loads
                && placement.write_width == machine.vector_elements(scalar.bytes())
                && placement.is_written_in_order(&tables, workitems, machine.wave_size as usize),
        })
    }

    pub fn writes_vectors(&self, elements: usize) -> bool {
        self.widths[0] >= elements
    }

    pub fn of_panels(staging: Staging, stages: u64, mode: AccessMode) -> Self {
        Self { staging, stages, widths: [16, 1], mode, rows: None, is_written_in_order: false }
    }

    fn view(&self, program: &mut Program, mut starts: Vec<Dim>, within: Dim, at: Iteration, width: usize) -> View {
        let count = program.exprs_mut().constant(self.stages.into());
        let stage =
            (self.stages > 1).then(|| at.index(program, "stage", count, &mut starts, |index| index % self.stages));
        self.staging.view(program, Path::new(starts, within), stage, width)
    }

    /// The view that writes the tile of an iteration.
    pub fn written(&self, program: &mut Program, exchange: &Exchange, at: Iteration) -> View {
        self.view(program, exchange.source.clone(), self.staging.within, at, self.widths[0])
    }

    /// The view that reads the result of `exchange` from it.
    pub fn read(&self, builder: &mut KernelBuilder<'_>, exchange: &Exchange, at: Iteration) -> Result<View, MapError> {
        let (workitems, program) = (builder.current().workitems() as u64, builder.program_mut());
        let Some(rows) = &self.rows else {
            return Ok(self.view(program, exchange.target.clone(), self.staging.within, at, self.widths[1]));
        };
        let (workitem, register) = (program.dim("lane", workitems), program.dim("element", rows.registers()));
        let starts = rows
            .add_to(program, "row", workitems, &[(Abstract(0), workitem), (Abstract(1), register)], Holders::All)
            .starts;
        self.read_as(program, exchange, starts, [workitem, register], at)
    }

    /// The view from `starts` of what the exchange gives to the workitem and the register that they lead to.
    pub fn read_as(
        &self,
        program: &mut Program,
        exchange: &Exchange,
        starts: Vec<Dim>,
        [workitem, register]: [Dim; 2],
        at: Iteration,
    ) -> Result<View, MapError> {
        let stand_in =
            |&dim: &Dim| if program[dim].role == Role::Workitem(Axis::X) { workitem } else { program.dim_like(dim) };
        let stand_ins: Vec<Dim> = exchange.target.iter().map(stand_in).collect();
        program.tile(register, Vec::from_iter(stand_ins.iter().copied().filter(|&dim| dim != workitem)));
        let route = program.route(&exchange.target, &[self.staging.within])?;
        let within = program.splice(&route, &stand_ins)[0];
        let mut view = self.view(program, starts, within, at, self.widths[1]);
        view.mode = self.mode;
        Ok(view)
    }
}
