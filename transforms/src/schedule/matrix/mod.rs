//! A product's tiles, for a workgroup and for a wave, and what they need of the machine.

mod choice;

use super::{Product, TileError, chain};
use crate::Machine;
use ordinate_ir::{IndexBit, MatrixInstruction, Panel, Scalar, limits};

/// Sizes are powers of two, along the instruction's `m`, `n` and `k`.
#[derive(Clone, Debug)]
pub(crate) struct MatrixTiling {
    pub instruction: &'static MatrixInstruction,
    pub tile: [u64; 3],
    /// For an instruction of several waves, it counts their groups.
    pub waves: [u64; 2],
    /// How many times a wave runs the instruction side by side. It is 1 unless that takes fewer lanes.
    pub units: [u64; 2],
    pub wave_size: u64,
    /// The tiles of each operand that LDS holds.
    pub stages: u64,
    /// Whether tiles go to LDS without passing through registers.
    pub is_async: bool,
    /// Whether a producer is likely to copy them.
    pub is_bulk: bool,
    /// Whether each operand goes straight to the registers of the one wave that needs it.
    pub is_private: [bool; 2],
    /// Whether `a` is [in LDS once](Product::is_stationary), and in no stage.
    is_stationary: bool,
    /// Whether it is one of a [chain](super::chain).
    pub is_chained: bool,
    /// Whether the next of that chain takes its result.
    feeds: bool,
    /// Whether each lane [widens](Product::widened) its own fragments of `a`.
    pub is_widened: bool,
    /// The bytes of LDS in each stage for what those are made from.
    raw_bytes: u64,
    /// Whether its waves take turns, and so read no fragments ahead.
    pub is_ping_pong: bool,
    /// Whether fragments come from LDS as matrices.
    pub loads_matrices: bool,
    /// The instructions along `k` that one read of LDS serves.
    pub steps: u64,
    pub element_bytes: u64,
    /// The most fragments along `m` and `n` whose elements in a lane are neighbours.
    pub neighbours: [u64; 2],
    /// The most elements that one access moves.
    pub widest_vector: u64,
    /// How many products a kernel has of this shape, and how many distinct operands on each side.
    pub(super) accumulators: u64,
    pub(super) operands: [u64; 2],
    /// The workgroups of a cluster along `m` and `n`.
    pub(super) cluster: [u64; 2],
    /// About how long a map takes with it, if it was [chosen](Self::choose) for one.
    pub cycles: u64,
}

const MOST_WAVES: u64 = 8;
const SIMDS: u64 = 4;
/// More waves share a tile until each has this many sums.
const WAVE_SUMS: u64 = 32 * 32;
/// What one compute unit gets from L2.
pub(super) const UNIT_BYTES_A_CYCLE: u64 = 40;
/// Moving its operands costs a tile as much as this many more sums would.
const TILE_OVERHEAD: u64 = 4096;
/// From the start of a workgroup to its first tile's arrival.
const START_CYCLES: u64 = 1500;
/// For addresses and counters.
const OTHER_REGISTERS: u64 = 24;

fn units(instruction: &MatrixInstruction, machine: &Machine) -> [u64; 2] {
    let spare = (u64::from(machine.wave_size) / instruction.lanes() as u64).max(1).ilog2();
    [1 << (spare / 2), 1 << spare.div_ceil(2)]
}

/// The smallest tile of a wave.
fn least_tile(instruction: &MatrixInstruction, machine: &Machine) -> [u64; 3] {
    let ([rows, columns], [m, n, k]) = (units(instruction, machine), instruction.shape().map(|size| size as u64));
    [rows * m, columns * n, if instruction.reads_lds { Panel::of(instruction.input).columns } else { k }]
}

/// Halves the longer side of a wave's tile until there are `count` waves, or without one until it has `points` or there are `most`.
fn split_among_waves(tile: [u64; 2], least: [u64; 3], count: Option<u64>, (points, most): (u64, u64)) -> [u64; 2] {
    let mut waves = [1, 1];
    while waves[0] * waves[1] < count.unwrap_or(most) {
        let own = [0, 1].map(|axis| tile[axis] / waves[axis]);
        let divisible = (0..2).filter(|&axis| own[axis] > least[axis]).max_by_key(|&axis| own[axis]);
        if count.is_none() && (divisible.is_none() || own[0] * own[1] <= points) {
            break;
        }
        waves[divisible.unwrap_or(0)] *= 2;
    }
    waves
}

/// The lanes that a tile's `waves` count in.
fn group_lanes(instruction: &MatrixInstruction, machine: &Machine) -> u64 {
    u64::from(machine.wave_size).max(instruction.lanes() as u64)
}

/// How the waves share a tile, unless a hint says. `count` is their number, if that is given.
fn usual_waves(
    product: &Product,
    tile: [u64; 2],
    count: Option<u64>,
    accumulators: u64,
    machine: &Machine,
) -> [u64; 2] {
    let least = least_tile(product.instruction, machine);
    if product.widened.is_some() && count.is_none_or(|count| count * least[0] <= tile[0]) {
        return [count.unwrap_or((tile[0] / least[0]).clamp(1, MOST_WAVES)), 1];
    }
    if let Some(link) = product.link {
        let most = if product.instruction.reads_lds { 2 } else { SIMDS };
        let count = count.unwrap_or((tile[link.side] / least[link.side]).clamp(1, most));
        return [0, 1].map(|side| if side == link.side { count } else { 1 });
    }
    if product.instruction.reads_lds && count.is_none() {
        // Each instruction reads all of its `b`, so a wide one reads least for its work. Two groups keep the unit busy.
        return [(tile[0] / least[0]).clamp(1, 2), 1];
    }
    if product.scalar == Scalar::F64 && machine.has_async_copies && count.is_none() && tile[0] * tile[1] >= 64 * 64 {
        // With more sums than 32 for each workitem, its registers overflow.
        return split_among_waves(tile, least, Some((tile[0] * tile[1] / 1024).min(MOST_WAVES)), (0, 0));
    }
    if is_interleaved(product.instruction, machine) && product.hints.is_ping_pong {
        return split_among_waves(tile, least, count, (WAVE_SUMS, MOST_WAVES));
    }
    if is_interleaved(product.instruction, machine) {
        // Larger tiles read less of LDS for their work.
        let sums = accumulators * tile[0] * tile[1] * product.instruction.input.bytes().div_ceil(4) as u64;
        let most =
            sums.div_ceil(u64::from(machine.wave_size * machine.accumulator_registers).max(1)).clamp(SIMDS, MOST_WAVES);
        return split_among_waves(tile, least, count, (tile[0] * tile[1] / 4, most));
    }
    // Asynchronous copies are issued one by one, so a small tile still needs several waves.
    let points = if can_be_async(product, machine) { tile[0] * tile[1] / 4 } else { u64::MAX };
    split_among_waves(tile, least, count, ((WAVE_SUMS / accumulators).min(points), MOST_WAVES))
}

fn is_interleaved(instruction: &MatrixInstruction, machine: &Machine) -> bool {
    machine.interleaves_accesses && instruction.lanes() > 1
}

/// Otherwise each element in flight takes a load and a register of its own, and the largest tiles do not pay.
fn loads_words(product: &Product) -> bool {
    product.operands.iter().all(|own| own.vector * product.scalar.bytes() as u64 >= 4)
}

fn can_be_async(product: &Product, machine: &Machine) -> bool {
    let is_copyable = product.operands.iter().all(|operand| operand.is_copyable);
    machine.has_async_copies && is_copyable && product.hints.stages != Some(1)
}

/// Whole ones, of the wider type.
fn factors_in_byte(instruction: &MatrixInstruction) -> u64 {
    (8 / instruction.input.bits().max(instruction.second_input.bits())).max(1).into()
}

/// Which row of an operand is which row of a fragment is a free choice. Where lanes run along `n`, neighbouring rows go to one lane's
/// fragments. A lane then stores vectors, a wave whole lines, and the rows that a wave reads together lie far apart in LDS.
fn neighbours(product: &Product, side: usize, machine: &Machine) -> u64 {
    let sums = product.instruction.fragments[2];
    match sums.lanes.first() {
        Some(_) if product.widened.is_some() => 1,
        // In a chain, a lane's results are as many neighbours as the next product takes from one read.
        Some(IndexBit::N(0)) if product.link.is_some_and(|link| link.feeds && link.side != side) => {
            let run = (0..).zip(sums.registers).take_while(|&(shift, bit)| *bit == IndexBit::M(shift)).count();
            (machine.vector_elements(product.instruction.input.bytes()) as u64 >> run).max(1)
        }
        Some(_) if product.link.is_some() => 1,
        None => machine.vector_elements(product.scalar.bytes()) as u64,
        Some(IndexBit::N(0)) if side == 0 && product.operands[0].is_k_contiguous => 8,
        Some(IndexBit::N(0)) if side == 1 && !product.operands[1].is_read_across => {
            machine.vector_elements(product.stored_bytes.max(2) as usize) as u64
        }
        Some(_) => 1,
    }
}

fn usual_stages(is_async: bool) -> u64 {
    if is_async { 3 } else { 2 }
}

impl MatrixTiling {
    /// A tile that is too small for its waves is padded.
    fn new(product: &Product, tile: [u64; 3], waves: [u64; 2], is_async: bool, machine: &Machine) -> Self {
        let (instruction, wave_size) = (product.instruction, u64::from(machine.wave_size));
        let (least, element_bytes) = (least_tile(instruction, machine), product.scalar.bytes() as u64);
        let [rows, columns] = [0, 1].map(|axis| tile[axis].max(least[axis] * waves[axis]));
        let depth =
            tile[2].max(least[2]).max(waves[0] * waves[1] * group_lanes(instruction, machine) / rows.min(columns));
        let is_matrix = instruction.lanes() > 1;
        let widened = product.widened.filter(|_| waves[1] == 1);
        let loads_matrices = machine.has_matrix_loads && is_matrix && element_bytes == 2 && widened.is_none();
        // `cp.async` cannot transpose, so it leaves a tile in the order that memory has.
        let is_k_contiguous = !is_async || product.operands.iter().all(|operand| operand.is_k_contiguous);
        let fragment_bytes = instruction.fragments[0].elements() as u64 * element_bytes;
        let reads_vectors = is_matrix && is_k_contiguous && !loads_matrices;
        let widest = if reads_vectors { u64::from(machine.vector_bytes) / fragment_bytes } else { 1 };
        // Beside a large tile that is transposed on its way to LDS, a private one leaves too little time for that.
        let may_be_private = rows.min(columns) < 128 || product.operands.iter().all(|own| own.is_k_contiguous);
        let is_private = |side: usize| {
            let own = &product.operands[side];
            let loads_fragments =
                own.is_copyable && own.is_k_contiguous && own.vector * element_bytes >= machine.vector_bytes.into();
            waves[1 - side] == 1
                && may_be_private
                && loads_fragments
                && is_interleaved(instruction, machine)
                && instruction.scales.is_none()
                && !product.hints.is_ping_pong
        };
        Self {
            instruction,
            is_private: [0, 1].map(|side| {
                product.link.map_or_else(
                    || is_private(side) || side == 0 && widened.is_some(),
                    |link| link.side == side && !product.is_stationary,
                )
            }),
            is_stationary: product.is_stationary,
            is_chained: product.link.is_some(),
            feeds: product.link.is_some_and(|link| link.feeds),
            is_widened: widened.is_some(),
            // An eighth more is for scales.
            raw_bytes: widened
                .filter(|_| is_async)
                .map_or(0, |vector| rows * depth * u64::from(machine.vector_bytes) / vector * 9 / 8),
            tile: [rows, columns, depth],
            waves,
            units: units(instruction, machine),
            wave_size,
            stages: product.hints.stages.map_or(usual_stages(is_async) + u64::from(instruction.reads_lds), u64::from),
            is_async,
            is_bulk: is_async && instruction.reads_lds && product.operands.iter().all(|own| own.is_produced),
            is_ping_pong: product.hints.is_ping_pong && is_interleaved(instruction, machine),
            loads_matrices,
            steps: if instruction.reads_lds {
                instruction.coarse_bits.map_or(depth, |_| depth.min(MatrixInstruction::COARSE_TERMS))
                    / instruction.shape()[2] as u64
            } else if let Some(vector) = widened {
                // The bits of `k` that a lane's fragment has of its own.
                let own = instruction.fragments[0].registers.iter().filter(|bit| matches!(bit, IndexBit::K(_))).count();
                (vector >> own).min(depth / least[2]).max(1)
            } else if product.link.is_some() {
                widest.min(depth / least[2]).max(1)
            } else {
                // Fewer reads leave more of the loop's time for its loads.
                widest.max(factors_in_byte(instruction)).min(depth / least[2] / 2).max(1)
            },
            element_bytes,
            neighbours: [0, 1].map(|side| neighbours(product, side, machine)),
            widest_vector: machine.vector_elements(product.scalar.bytes()) as u64,
            accumulators: 1,
            operands: [1, 1],
            cluster: [1, 1],
            cycles: 0,
        }
    }

    pub fn workitems(&self) -> u64 {
        self.waves[0] * self.waves[1] * self.wave_size.max(self.instruction.lanes() as u64)
    }

    /// The fragments that a unit has along `m` or `n`.
    pub fn fragments(&self, axis: usize) -> u64 {
        self.tile[axis] / (self.waves[axis] * self.units[axis] * self.instruction.shape()[axis] as u64)
    }

    /// The part of `k` that one read of LDS covers.
    pub fn read_depth(&self) -> u64 {
        self.steps * self.instruction.shape()[2] as u64
    }

    fn tile_bytes(&self, side: usize) -> u64 {
        let scales = if self.instruction.scales.is_some() { self.tile[2] / MatrixInstruction::BLOCK } else { 0 };
        self.operands[side] * self.tile[side] * (self.row_bytes(side) + scales)
    }

    /// What one step along `k` loads.
    fn stage_bytes(&self) -> u64 {
        self.tile_bytes(0) + self.tile_bytes(1)
    }

    fn staged_sides(&self) -> impl Iterator<Item = usize> {
        (usize::from(self.is_stationary)..2).filter(|&side| !self.is_private[side])
    }

    pub fn stationary_bytes(&self) -> u64 {
        if self.is_stationary { self.tile_bytes(0) } else { 0 }
    }

    /// The LDS that one stage takes without padding.
    fn staged_bytes(&self) -> u64 {
        self.staged_sides().map(|side| self.tile_bytes(side)).sum::<u64>().max(1) + self.operands[0] * self.raw_bytes
    }

    /// That of several products together. An operand that they share is there once.
    pub fn shared_stage_bytes<'p>(all: impl Iterator<Item = (&'p Product, &'p Self)>) -> u64 {
        let tiles = all.flat_map(|(product, own)| {
            own.staged_sides().map(|side| (product.operands[side].value, own.tile[side] * own.row_bytes(side)))
        });
        indexmap::IndexSet::<_>::from_iter(tiles).iter().map(|tile| tile.1).sum()
    }

    /// What each of so many workgroups on a compute unit has for its tiles.
    pub fn lds_room(resident: u32, machine: &Machine) -> u64 {
        u64::from(machine.lds_bytes / resident).saturating_sub(1024)
    }

    fn row_bytes(&self, side: usize) -> u64 {
        self.element_bytes * self.instruction.carrier(side, self.tile[2] as usize).1 as u64
    }

    fn accumulator_registers(&self) -> u64 {
        let sets = self.accumulators + u64::from(self.instruction.coarse_bits.is_some());
        sets * self.tile[0] * self.tile[1] * self.element_bytes.div_ceil(4) / self.workitems()
    }

    /// The accumulators, two sets of fragments, and a tile on its way to LDS.
    fn registers(&self) -> u64 {
        let read = |axis: usize| self.fragments(axis) * self.steps * self.instruction.fragments[axis].elements() as u64;
        let narrower = if self.is_widened { self.tile_bytes(0) / 2 } else { 0 };
        let staged = (if self.is_async { 0 } else { self.stage_bytes() - 2 * narrower } + narrower) / self.workitems();
        let fragments = if self.instruction.reads_lds {
            0
        } else {
            (0..2)
                .map(|side| {
                    (2 - u64::from(self.is_ping_pong)) * read(side) * u64::from(self.instruction.inputs()[side].bits())
                        / 8
                })
                .sum()
        };
        self.accumulator_registers() + (fragments + staged) / 4 + OTHER_REGISTERS * (1 + 2 * u64::from(self.is_bulk))
    }

    fn register_limit(&self, machine: &Machine) -> u64 {
        let for_sums = if self.instruction.lanes() > 1 { machine.accumulator_registers } else { 0 };
        (u64::from(machine.workitem_registers) + self.accumulator_registers().min(for_sums.into()))
            .min(u64::from(machine.registers) / self.workitems())
    }

    /// The workgroups that a compute unit should be made to hold.
    pub(super) fn resident(&self, machine: &Machine) -> u32 {
        if self.is_bulk || self.is_chained || self.is_widened {
            // The last two need all their registers. A producer does what a second would: it loads while the others store.
            return 1;
        }
        machine.resident_workgroups(self.workitems(), self.registers(), self.stages * self.stage_bytes()).clamp(1, 2)
            as u32
    }

    fn checked(self, machine: &Machine) -> Result<Self, TileError> {
        let ([rows, columns, depth], workitems) = (self.tile, self.workitems());
        let most_held = limits::VALUE_ELEMENTS as u64;
        let needs = [
            (workitems, "workitems", limits::WORKITEMS as u64),
            (self.stages * self.staged_bytes() + self.stationary_bytes(), "bytes of LDS", machine.lds_bytes.into()),
            (self.accumulator_registers(), "registers for each workitem's accumulator", self.register_limit(machine)),
            (
                rows.max(columns) * depth / factors_in_byte(self.instruction) / workitems,
                "elements of an operand in each workitem",
                most_held,
            ),
        ];
        let excess = needs.into_iter().find(|(needed, _, most)| needed > most);
        excess.map_or(Ok(self), |(needed, what, most)| Err(TileError::TooLarge(needed, what, most)))
    }

    /// A rough count for one compute unit that takes so many `tiles`, each of a sum of this `depth`. It is only fit to compare splits.
    pub(super) fn cycles_for(&self, tiles: u64, depth: u64) -> u64 {
        let [rows, columns, _] = self.tile;
        if self.is_widened {
            // Fewer than four waves leave some of a compute unit idle, and four leave it little to do while one waits.
            return tiles * ((self.accumulators * rows.max(64) + columns + 32) * depth / 46 + START_CYCLES);
        }
        let rate = match (self.element_bytes, self.instruction.lanes()) {
            (..=2, 2..) => 1280 + 768 * u64::from(self.instruction.reads_lds),
            _ => 128,
        };
        let work = (self.accumulators * (rows * columns + TILE_OVERHEAD) * depth / rate)
            .max(self.stage_bytes() * depth / self.tile[2] / UNIT_BYTES_A_CYCLE);
        tiles * (work + START_CYCLES + rows * columns * 4 / UNIT_BYTES_A_CYCLE)
    }

    /// For a contraction of a tile kernel, which may say how many workitems it has. The loop around it sets the stages.
    pub fn in_tile(
        product: &Product,
        workitems: Option<u32>,
        may_be_async: bool,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (tile, wave_size) =
            (product.hints.tile.unwrap_or([1; 3]).map(u64::from), group_lanes(product.instruction, machine));
        let count = workitems.map(|workitems| u64::from(workitems) / wave_size);
        let split = || usual_waves(product, [tile[0], tile[1]], count, 1, machine);
        let waves = product.hints.waves.map_or_else(split, |waves| waves.map(u64::from));
        let is_async = may_be_async && can_be_async(product, machine);
        let tiling = Self { stages: 1, ..Self::new(product, tile, waves, is_async, machine) };
        match workitems.map(u64::from).filter(|&workitems| workitems != tiling.workitems()) {
            None => tiling.checked(machine),
            Some(workitems) => {
                let wanted = product.hints.waves.map_or("a power of two of".to_owned(), |[a, b]| (a * b).to_string());
                Err(TileError::Waves { wanted, wave_size, workitems })
            }
        }
    }

    /// The stages of a loop that has these contractions: the usual number, if LDS has room for them and for so
    /// many other bytes in each.
    pub(super) fn stages_for(all: &[Self], other_bytes: u64, machine: &Machine) -> u64 {
        let stage_bytes: u64 = all
            .iter()
            .map(|own| if own.is_chained || own.is_widened { own.staged_bytes() } else { own.stage_bytes() })
            .sum();
        let lag = u64::from(all.iter().any(|tiling| tiling.instruction.reads_lds));
        let stationary: u64 = all.iter().map(Self::stationary_bytes).sum();
        let is_fed = all.iter().any(|own| own.feeds && own.instruction.lanes() > 1);
        let unfed = all.iter().filter(|own| own.is_chained && !own.feeds && !is_fed);
        let factors =
            unfed.flat_map(|own| (0..2).filter(|&side| own.is_private[side]).map(|side| own.tile_bytes(side)));
        let room = u64::from(machine.lds_bytes).saturating_sub(factors.max().map_or(0, chain::exchange_bytes));
        let beside = |bytes: u64| room.saturating_sub(bytes) / (stage_bytes + other_bytes);
        // Room for the next stationary tile, and for a result of its size, is worth more than a third stage.
        let most = beside(3 * stationary).max(2).min(beside(stationary));
        (usual_stages(all.iter().all(|tiling| tiling.is_async)) + lag).min(most).max(1)
    }
}
