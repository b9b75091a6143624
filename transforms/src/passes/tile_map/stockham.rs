//! A transform on chip: stages of butterflies in registers, with an exchange between each two.

use super::butterfly::Butterflies;
use super::layout::{Stage, Tile};
use ordinate_ir::{Arithmetic, DftDirection, Dim, KernelBuilder, MapError, Path, Role, Scalar, Table, Value, View};

/// From this radix on, a twiddle is the product of two entries of small tables, which saves most of the loads.
const LEAST_RADIX_WITH_TWO_TABLES: u64 = 8;

pub(super) fn elements(builder: &mut KernelBuilder<'_>, value: Value) -> Vec<Value> {
    (0..builder.current().type_of(value).count).map(|index| builder.extract(value, index)).collect()
}

pub(super) struct Stockham<'a> {
    pub axis: Dim,
    pub direction: DftDirection,
    pub scalar: Scalar,
    pub space: &'a [Dim],
    pub radices: &'a [u64],
    pub stages: &'a [Stage],
}

impl Stockham<'_> {
    /// For each butterfly of a workitem, the root of this order to the powers `row * step * bin`.
    fn powers(
        &self,
        builder: &mut KernelBuilder<'_>,
        stage: &Stage,
        order: u64,
        rows: u64,
        step: u64,
    ) -> Vec<Vec<Value>> {
        let (bins, step) = (builder.static_size(stage.bin).unwrap_or(1), self.direction.sign() * step as i64);
        let table = builder.table("twiddles", self.scalar, &[rows, bins], Table::Roots { order, step });
        let (row, end) =
            (builder.add_dim("row", Role::Register, rows), builder.add_dim("twiddle", Role::User, rows * bins));
        builder.flatten([row, stage.bin], end);
        let loaded = builder.load(View::new(table, Path::new([&stage.butterflies[..], &[row]].concat(), end)));
        elements(builder, loaded).chunks(rows as usize).map(<[Value]>::to_vec).collect()
    }

    /// Takes the operand in the first stage's input layout, and gives the result in the last one's output layout.
    pub fn emit(&self, builder: &mut KernelBuilder<'_>, tile: &Tile<'_>, mut value: Value) -> Result<Value, MapError> {
        let (mut done, mut previous): (u64, Option<&Stage>) = (1, None);
        for (stage, &radix) in self.stages.iter().zip(self.radices) {
            let low_rows = if radix < LEAST_RADIX_WITH_TWO_TABLES { radix } else { (radix - 1).isqrt() + 1 };
            // The loads come before the exchange, whose barrier they could not otherwise pass.
            let tables = [(low_rows, 1), (radix.div_ceil(low_rows), low_rows)].map(|(rows, step)| {
                if done > 1 && rows > 1 { self.powers(builder, stage, done * radix, rows, step) } else { Vec::new() }
            });
            if let Some(previous) = previous {
                let exchange =
                    tile.exchange(builder, [&previous.output, &stage.input], self.space, Some((self.axis, done)))?;
                value = builder.exchange(exchange, value);
            }
            let mut outputs = Vec::new();
            for (turn, legs) in elements(builder, value).chunks(radix as usize).enumerate() {
                let twiddled = |(leg, &input): (usize, &Value)| {
                    let rows = [leg % low_rows as usize, leg / low_rows as usize];
                    let factors = tables
                        .iter()
                        .zip(rows)
                        .filter(|(table, row)| !table.is_empty() && *row > 0)
                        .map(|(table, row)| table[turn][row]);
                    factors.fold(input, |product, factor| builder.arithmetic(Arithmetic::Mul, [product, factor]))
                };
                let inputs: Vec<Value> = legs.iter().enumerate().map(twiddled).collect();
                outputs.extend(Butterflies::new(builder, self.scalar, self.direction).emit(&inputs));
            }
            (value, done, previous) = (builder.pack(outputs), done * radix, Some(stage));
        }
        Ok(value)
    }
}
