//! The schedule of a map whose softmax is [streamed](Streaming). A workgroup keeps some rows, and runs through the keys.
//!
//! Each wave has rows of its own. Its scores then need no other wave, and are already where the second product wants them.

use super::{Cut, PIECE_BLOCK, Pieces, TileAxis, TileSchedule, chain, greatest_points};
use crate::Machine;
use crate::analysis::{Addresses, Definitions, Streaming, points_between, summed_dims};
use ordinate_ir::{ContractHints, Dim, Domains, Kernel, MapError, Op, OpKind, Panel, Program, SumSplit, Value};

/// For addresses, the rows' maxima and totals, and fragments on their way from LDS.
const OTHER_REGISTERS: u64 = 40;
/// No piece of the keys is made shorter unasked.
const LEAST_PIECE: u64 = 2 * PIECE_BLOCK;

fn hints_of(streaming: &Streaming<'_>) -> ContractHints {
    match streaming.products().next().map(|sum| (&sum.op.kind, sum.side)) {
        Some((&OpKind::Contract(_, mut hints), side)) => {
            hints.tile.iter_mut().for_each(|tile| tile.swap(0, side));
            hints
        }
        _ => ContractHints::default(),
    }
}

/// Whether the product that is weighted has only hints that the streamed kernel follows.
pub(crate) fn suits_streaming(streaming: &Streaming<'_>) -> bool {
    let (hints, mut followed) = (hints_of(streaming), ContractHints::default());
    (followed.tile, followed.stages, followed.workgroups) = (hints.tile, hints.stages, hints.workgroups);
    followed.split = hints.split.filter(|&split| split != SumSplit::Stream);
    hints == followed
}

/// The sizes of a workgroup's tiles.
#[derive(Clone, Copy)]
struct Tiles {
    /// Of one wave, or of a group that runs an instruction together.
    rows: u64,
    waves: u64,
    keys: u64,
    columns: u64,
}

struct Chooser<'a> {
    program: &'a Program,
    streaming: &'a Streaming<'a>,
    machine: &'a Machine,
    /// Slowest first.
    batch: Vec<Dim>,
    rows: Vec<Dim>,
    keys: Vec<Dim>,
    columns: Vec<Dim>,
    /// What each of the first products sums over.
    depths: Vec<TileAxis>,
    /// Whether the instruction reads LDS, and the lanes that run it together.
    reads_lds: bool,
    lanes: u64,
    /// No side of a tile is shorter than this, which is at least the instruction's.
    least: u64,
    /// Whether the products use matrix instructions. One that sums over nothing does not.
    is_matrix: bool,
    element_bytes: u64,
    /// What is loaded for each score, as a bias is.
    score_bytes: u64,
}

impl<'a> Chooser<'a> {
    fn new(
        program: &'a Program,
        body: &Kernel,
        streaming: &'a Streaming<'a>,
        machine: &'a Machine,
    ) -> Result<Self, MapError> {
        let (domains, definitions, mut addresses) =
            (Domains::new(program, body), Definitions::new(&body.body), Addresses::new(program));
        let mut order = |value: Value, dims: &[Dim]| {
            let loads = definitions
                .upstream([value], |op| op.kind.view().is_none())
                .into_iter()
                .filter_map(|op| op.kind.view());
            let view = loads.max_by_key(|view| dims.iter().filter(|dim| view.path.from.contains(dim)).count());
            view.map_or(Ok(dims.to_vec()), |view| addresses.strides(view).map(|strides| strides.order(dims)))
        };
        let products =
            Vec::from_iter(streaming.products().map(|sum| sum.op).chain(streaming.inner.iter().map(|own| own.0)));
        let scalars = Vec::from_iter(products.iter().map(|op| body.type_of(op.operands[0]).scalar));
        let has = |wanted: &dyn Fn(&ordinate_ir::MatrixInstruction) -> bool| {
            scalars.iter().all(|&own| {
                machine.matrix_instructions.iter().any(|instruction| instruction.input == own && wanted(instruction))
            })
        };
        let reads_lds = has(&|own| own.reads_lds && own.input.bytes() == 2);
        let values = streaming.products().map(|sum| sum.op.operands[1 - sum.side]).next().unwrap_or(streaming.scores());
        let queries = streaming.inner.first().map_or(streaming.scores(), |&(op, side)| op.operands[1 - side]);
        let mut depths: Vec<TileAxis> = Vec::new();
        for &(op, side) in &streaming.inner {
            let members = order(op.operands[side], &summed_dims(program, op))?;
            if members.first().is_some_and(|first| depths.iter().all(|axis| !axis.members.contains(first))) {
                let extent = greatest_points(program, &members).next_power_of_two().max(if reads_lds {
                    Panel::ROWS
                } else {
                    16
                });
                depths.push(TileAxis { members, extent });
            }
        }
        let (mut batch, mut rows) = (order(values, &streaming.batch)?, order(queries, &streaming.rows)?);
        // Few queries fill a tile only with those of the other heads that share their keys.
        if let Some(&fastest) = rows.last().filter(|&&dim| greatest_points(program, &[dim]) >= 128) {
            batch.extend(std::mem::replace(&mut rows, vec![fastest]).into_iter().filter(|&dim| dim != fastest));
        }
        let is_of_score = |op: &&Op| {
            matches!(op.kind, OpKind::Load(_))
                && [&rows, &streaming.keys]
                    .iter()
                    .all(|dims| dims.iter().any(|dim| domains[op.results[0]].contains(dim)))
        };
        let score_bytes =
            body.body.ops.iter().filter(is_of_score).map(|op| body.type_of(op.results[0]).scalar.bytes() as u64).sum();
        let mut keys = order(values, &streaming.keys)?;
        // Along a page table the address does not move, and the pages are the slowest.
        keys.sort_by_key(|dim| {
            definitions.of(values).and_then(|op| op.kind.view()).is_some_and(|view| view.path.from.contains(dim))
        });
        let side = |&scalar| {
            let chosen = super::instruction::choose(scalar, (&ContractHints::default(), false), machine);
            chosen.map_or(1, |own| own.shape()[0].max(own.shape()[1]) as u64)
        };
        Ok(Self {
            least: scalars.iter().map(side).fold(if reads_lds { Panel::ROWS } else { 16 }, u64::max),
            columns: order(values, &streaming.columns)?,
            lanes: u64::from(machine.wave_size) * if reads_lds { 4 } else { 1 },
            is_matrix: has(&|own| !(machine.flushes_f16_factors && own.input == ordinate_ir::Scalar::F16))
                && streaming.inner.iter().all(|own| !summed_dims(program, own.0).is_empty()),
            element_bytes: scalars.iter().map(|own| own.bytes().max(2) as u64).max().unwrap_or(2),
            program,
            streaming,
            machine,
            batch,
            rows,
            keys,
            depths,
            reads_lds,
            score_bytes,
        })
    }

    fn depth(&self) -> u64 {
        self.depths.iter().map(|axis| axis.extent).sum()
    }

    fn stage_bytes(&self, tiles: Tiles) -> u64 {
        tiles.keys * (self.depth() + tiles.columns * self.streaming.products().count() as u64) * self.element_bytes
    }

    fn fits(&self, tiles: Tiles) -> bool {
        let (machine, sum_bytes) = (self.machine, self.element_bytes.max(4));
        // Where lanes hold copies of the factors, or the instruction is for a wider type, those take twice the room.
        let has_copies = !self.is_matrix
            || machine
                .matrix_instructions
                .iter()
                .any(|own| own.fragments[0].lanes.contains(&ordinate_ir::IndexBit::Copy));
        let (held, stationary) = if self.reads_lds { (0, self.depth()) } else { (self.depth(), 0) };
        let factors = (held + tiles.keys) * self.element_bytes * (1 + u64::from(has_copies));
        let sums = (tiles.keys + tiles.columns * self.streaming.products().count() as u64) * sum_bytes;
        let staged = if machine.has_async_copies { 0 } else { self.stage_bytes(tiles) / tiles.waves };
        let registers =
            (tiles.rows * (factors + sums + tiles.keys * self.score_bytes) + staged) / self.lanes / 4 + OTHER_REGISTERS;
        // An FMA has no fragments to keep, so its rows and its weights go through LDS too.
        let staged_scores = if self.reads_lds { tiles.rows * tiles.waves * tiles.keys * self.score_bytes } else { 0 };
        let unkept = if self.is_matrix {
            0
        } else {
            tiles.rows * tiles.waves * (self.depth() + tiles.keys) * self.element_bytes
        };
        let stationary = tiles.rows * tiles.waves * stationary * self.element_bytes;
        let weights = tiles.rows * tiles.waves * tiles.keys * self.element_bytes;
        let exchanged = if self.streaming.inner.is_empty() { chain::exchange_bytes(weights) } else { 0 };
        registers <= u64::from(machine.workitem_registers) - 16 * u64::from(self.reads_lds)
            && 2 * (self.stage_bytes(tiles) + staged_scores + unkept) + stationary + exchanged
                <= machine.lds_bytes.into()
    }

    /// The largest tiles that fit, or those that are `rank` places after them.
    fn tiles(&self, rank: usize) -> Tiles {
        let [rows, keys, columns] =
            [&self.rows, &self.keys, &self.columns].map(|dims| greatest_points(self.program, dims).next_power_of_two());
        let (least, most_waves) = (self.least, if self.reads_lds { 2 } else { 4 });
        if let Some([rows, columns, keys]) = hints_of(self.streaming).tile.map(|tile| tile.map(u64::from)) {
            let waves = (rows / least).clamp(1, 2 * most_waves);
            return Tiles { rows: rows / waves, waves, keys, columns };
        }
        let shapes: &[[u64; 3]] = match self.reads_lds {
            true => &[[64, 128, 256], [64, 64, 256], [64, 128, 128], [64, 64, 128], [64, 64, 64]],
            false => &[
                [32, 64, 256],
                [32, 32, 256],
                [16, 64, 256],
                [16, 32, 256],
                [16, 32, 128],
                [16, 16, 128],
                [16, 16, 64],
                [16, 16, 16],
            ],
        };
        let sized = |&[own, most_keys, most_columns]: &[u64; 3]| {
            let own = own.min(rows / most_waves).max(least);
            let waves = (rows / own).clamp(1, most_waves);
            Tiles {
                rows: own,
                waves,
                keys: most_keys.min(keys).max(least),
                columns: most_columns.min(columns).max(least),
            }
        };
        let smallest = Tiles { waves: 1, ..sized(&shapes[shapes.len() - 1]) };
        shapes.iter().map(sized).filter(|&tiles| self.fits(tiles)).nth(rank).unwrap_or(smallest)
    }

    fn workgroups(&self, tiles: Tiles) -> u64 {
        let count = |dims: &[Dim], extent: u64| greatest_points(self.program, dims).div_ceil(extent);
        count(&self.batch, 1) * count(&self.rows, tiles.rows * tiles.waves) * count(&self.columns, tiles.columns)
    }
}

/// How the keys are shared among workgroups, if the rows alone would leave much of the GPU idle.
pub(crate) fn split_keys(
    program: &Program,
    body: &Kernel,
    streaming: &Streaming<'_>,
    machine: &Machine,
) -> Result<Option<Pieces>, MapError> {
    let chooser = Chooser::new(program, body, streaming, machine)?;
    let (tiles, hints) = (chooser.tiles(0), hints_of(streaming));
    let (workgroups, units) = (chooser.workgroups(tiles), u64::from(machine.compute_units));
    // A compute unit needs four waves to be busy.
    let together = units * (4 * u64::from(machine.wave_size) / (tiles.waves * chooser.lanes)).max(1);
    let [least, greatest] = points_between(program, &chooser.keys);
    let length = greatest.min(least.max(16 << 10));
    // Each piece also takes about as long as so many keys to start, and to store its sums and load them again.
    let overhead = 128 + 4 * greatest_points(program, &chooser.rows).min(128);
    let time = |count: u64| {
        (workgroups * count).div_ceil(together) * (length.div_ceil(count * PIECE_BLOCK) * PIECE_BLOCK + overhead)
    };
    let count = match hints.split {
        Some(SumSplit::Count(count)) => count.into(),
        _ if hints.tile.is_some() || hints.workgroups.is_some() || workgroups >= 2 * together => 1,
        _ => (1..=(length / LEAST_PIECE).clamp(1, 256))
            .min_by_key(|&count| time(count) + if count > 1 { 512 } else { 0 })
            .unwrap_or(1),
    };
    Ok((count > 1).then_some(Pieces { over: chooser.keys, cut: Cut::Count(count), is_columns: true }))
}

pub(super) fn schedule(
    program: &Program,
    body: &Kernel,
    streaming: &Streaming<'_>,
    rank: usize,
    machine: &Machine,
) -> Result<TileSchedule, MapError> {
    let chooser = Chooser::new(program, body, streaming, machine)?;
    let (tiles, given, mut hints) = (chooser.tiles(rank), hints_of(streaming), ContractHints::default());
    let has_producer = chooser.reads_lds && machine.has_bulk_copies;
    hints.workgroups = given.workgroups.or(has_producer.then_some(machine.compute_units));
    hints.stages = given.stages;
    // The tiles of one head share its keys, and so should share a cache.
    hints.dies = Some(machine.dies);
    let has_rows = !chooser.rows.is_empty() || chooser.is_matrix && !streaming.inner.is_empty();
    let Chooser { batch, rows, keys, columns, depths, lanes, .. } = chooser;
    let (domains, conditions) = (Domains::new(program, body), streaming.unmasked(&Definitions::new(&body.body)).1);
    let is_folded = conditions.iter().any(|&own| rows.iter().any(|dim| domains[own].contains(dim)))
        && greatest_points(program, &rows) > tiles.rows * tiles.waves;
    let grid = [(batch, 1), (rows, if has_rows { tiles.rows * tiles.waves } else { 1 }), (columns, tiles.columns)];
    let grid = grid.map(|(members, extent)| TileAxis { members, extent }).into();
    let loops = [TileAxis { members: keys, extent: tiles.keys }].into_iter().chain(depths).collect();
    Ok(TileSchedule { loops, hints, is_folded, ..TileSchedule::new(grid, tiles.waves * lanes) })
}
