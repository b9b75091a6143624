//! A DFT on chip: stages of butterflies in registers, as Stockham arranged them, with an exchange between each two.
//!
//! Before a stage, `done` of the `n` points are combined already. Input `j` of butterfly `(rest, bin)` is point
//! `j * n / radix + rest * done + bin`, and output `k` is point `(rest * radix + k) * done + bin`.

use super::butterfly::Butterflies;
use super::layouts::{LayoutId, Layouts, elements, shape, without};
use ordinate_ir::LayoutAxis::{Abstract, Register, Workitem};
use ordinate_ir::{
    Deal, DftDirection, Digit, Dim, Holders, KernelBuilder, Layout, LayoutAxis, MapError, Path, Program, Role, Scalar,
    Table, Value, View,
};

/// From this radix on, a twiddle is the product of powers of two roots. No power is then high enough to lose much precision.
const LEAST_RADIX_WITH_TWO_TABLES: u64 = 8;

struct Stage {
    radix: u64,
    done: u64,
    input: LayoutId,
    output: LayoutId,
    /// Gives each of a workitem's butterflies its bin, as the first abstract axis.
    bins: Layout,
}

/// What each workgroup of a cluster has of a DFT's tile.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// Whole DFTs: those with one value of this digit of another dimension.
    Whole(Digit),
    /// With the axis as a matrix: some columns before the stage of this number, and from there on some rows.
    Crossing { workgroups: u64, stage: usize },
}

pub(super) struct Stockham {
    axis: Dim,
    direction: DftDirection,
    stages: Vec<Stage>,
}

impl Stockham {
    /// `order` has the tile's dimensions for a stage's lanes, slowest first. Each index of `batch` gets workitems of its own.
    pub fn new(
        program: &Program,
        layouts: &mut Layouts<'_>,
        (direction, axis, radices): (DftDirection, Dim, &[u64]),
        (batch, share): (Option<Dim>, Option<Share>),
        order: impl Fn(usize) -> Vec<Dim>,
    ) -> Self {
        let (along, length) = (LayoutAxis::Dim(axis), radices.iter().product::<u64>());
        let (mut done, mut stages) = (1, Vec::new());
        let workgroups = match share {
            Some(Share::Whole(Digit { size: workgroups, .. }) | Share::Crossing { workgroups, .. }) => workgroups,
            None => 1,
        };
        let workitems = layouts.workitems / workgroups;
        for (number, &radix) in radices.iter().enumerate() {
            let mut order = order(number);
            let slices = batch.and_then(|batch| program.static_size(batch)).unwrap_or(1);
            let members = workitems / slices;
            // A slice's workitems are neighbours, unless the slices are columns that lie side by side.
            let strides = if order.last().copied() == batch { [1, slices] } else { [members, 1] };
            let slice = batch.map(|batch| {
                Deal::new([Workitem.digit(strides[0], slices)], [LayoutAxis::Dim(batch).digit(1, slices)])
            });
            order.retain(|&dim| Some(dim) != batch);
            let shape = shape(program, &order);
            let turns = (shape.iter().map(|own| own.1).product::<u64>() / radix / workgroups).div_ceil(members);
            // `rest` starts at `above`, and the bin is along `bins`.
            let member = |above: u64, bins: LayoutAxis| {
                share.map(|share| match share {
                    Share::Whole(digit) => digit,
                    Share::Crossing { stage, .. } => {
                        let rows: u64 = radices[..stage].iter().product();
                        let (axis, end) = if number < stage { (along, above * (length / rows)) } else { (bins, rows) };
                        axis.digit(end / workgroups, workgroups)
                    }
                })
            };
            let with = |butterfly: &[Digit], leg: Option<u64>, member: Option<Digit>| {
                let digits = |&(own, size): &(LayoutAxis, u64)| {
                    if own == along { butterfly.to_vec() } else { vec![own.digit(1, size)] }
                };
                let places = [Register.digit(radix, turns), Workitem.digit(strides[1], members)];
                let leg = leg.map(|stride| Deal::new([Register.digit(1, radix)], [along.digit(stride, radix)]));
                let own = Deal::new(places, without(shape.iter().flat_map(digits), member));
                let member = member.map(|digit| Deal::new([Workitem.digit(workitems, workgroups)], [digit]));
                Layout::new([own].into_iter().chain(leg).chain(slice.clone()).chain(member))
            };
            let rest = along.digit(done * radix, length / radix / done);
            stages.push(Stage {
                radix,
                done,
                input: layouts.add(
                    "butterfly",
                    with(&[along.digit(1, length / radix)], Some(length / radix), member(done, along)),
                ),
                output: layouts
                    .add("butterfly", with(&[rest, along.digit(1, done)], Some(done), member(done * radix, along))),
                bins: with(&[rest, Abstract(0).digit(1, done)], None, member(done * radix, Abstract(0))),
            });
            done *= radix;
        }
        Self { axis, direction, stages }
    }

    /// The layout that it takes its operand in.
    pub fn input(&self) -> LayoutId {
        self.stages[0].input
    }

    /// The layout of its result.
    pub fn output(&self) -> LayoutId {
        self.stages[self.stages.len() - 1].output
    }

    /// The twiddles of a stage, as one or two tables. For each butterfly of a workitem, each has some powers of a root, from the first on.
    /// Only that one is loaded, since the load unit is busier than the arithmetic.
    fn twiddles(
        &self,
        builder: &mut KernelBuilder<'_>,
        stage: &Stage,
        scalar: Scalar,
        low_rows: u64,
        workitems: u64,
    ) -> Vec<Vec<Vec<Value>>> {
        let bin = builder.program_mut().dim("bin", stage.done);
        let starts =
            stage.bins.add_to(builder.program_mut(), "twiddle", workitems, &[(Abstract(0), bin)], Holders::All).starts;
        let load = |(rows, step): (u64, u64)| {
            let (program, step) = (builder.program_mut(), self.direction.sign() * step as i64);
            let table = program.table(
                "twiddles",
                scalar,
                &[stage.done],
                Table::Roots { order: stage.done * stage.radix, step },
            );
            let end = program.add_dim("twiddle", Role::User, stage.done);
            program.pass_through(bin, end);
            let loaded = builder.load(View::new(table, Path::new(&starts, end)));
            let roots = elements(builder, loaded);
            let with_powers = |root: Value| {
                let mut powers = vec![root];
                for power in 2..rows as usize {
                    powers.push(builder.mul(powers[power / 2 - 1], powers[power.div_ceil(2) - 1]));
                }
                powers
            };
            roots.into_iter().map(with_powers).collect()
        };
        [(low_rows, 1), (stage.radix.div_ceil(low_rows), low_rows)]
            .into_iter()
            .filter(|table| table.0 > 1)
            .map(load)
            .collect()
    }

    /// The DFT of `value`, which varies along `dims`.
    pub fn emit(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        mut value: Value,
        dims: &[Dim],
    ) -> Result<Value, MapError> {
        let (scalar, mut previous): (Scalar, Option<&Stage>) = (builder.type_of(value).scalar, None);
        for stage @ &Stage { radix, done, .. } in &self.stages {
            let low_rows = if radix < LEAST_RADIX_WITH_TWO_TABLES { radix } else { (radix - 1).isqrt() + 1 };
            let mut tables = Vec::new();
            if let Some(previous) = previous {
                // The loads come before the exchange, whose barrier they could not otherwise pass.
                tables = self.twiddles(builder, stage, scalar, low_rows, layouts.workitems);
                let program = builder.program_mut();
                let mut exchange = layouts.exchange(program, [previous.output, stage.input], dims)?;
                // The writes jump after each `done` points. With the axis cut there, padding there is among what is tried.
                if let Some(place) = dims.iter().position(|&dim| dim == self.axis) {
                    let length = program.static_size(self.axis).unwrap_or(done);
                    let digits = [program.dim("rest", length / done), program.dim("run", done)];
                    program.tile(exchange.tile[place], digits);
                    exchange.tile.splice(place..=place, digits);
                }
                value = builder.exchange(exchange, value);
            }
            let mut outputs = Vec::new();
            for (turn, legs) in elements(builder, value).chunks(radix as usize).enumerate() {
                let twiddled = |(leg, &input): (usize, &Value)| {
                    let rows =
                        tables.iter().zip([leg % low_rows as usize, leg / low_rows as usize]).filter(|own| own.1 > 0);
                    rows.fold(input, |product, (table, row)| builder.mul(product, table[turn][row - 1]))
                };
                let inputs: Vec<Value> = legs.iter().enumerate().map(twiddled).collect();
                outputs.extend(Butterflies::new(builder, scalar, self.direction).emit(&inputs));
            }
            (value, previous) = (builder.pack(outputs), Some(stage));
        }
        Ok(value)
    }
}
