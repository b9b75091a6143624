//! Choosing the tiles and stages of a product that is a whole map.

use super::{MatrixTiling, can_be_async, factors_in_byte, is_interleaved, least_tile, loads_words, usual_waves};
use crate::Machine;
use crate::schedule::{PIECE_BLOCK, Product, TileError, greatest_points};
use ordinate_ir::{Program, SumSplit};

/// The tiles of the result that are tried in turn. The last is the least that a large problem gets.
const TILES: [[u64; 2]; 6] = [[256, 256], [128, 256], [128, 128], [64, 128], [64, 64], [32, 64]];
/// Those that only [an estimate](MatrixTiling::estimate) would choose.
const BULK_TILES: [[u64; 2]; 4] = [[128, 192], [64, 256], [64, 192], [128, 64]];
/// What one compute unit must have on its way from memory to get its share of the bandwidth.
const BYTES_IN_FLIGHT: u64 = 64 << 10;

impl MatrixTiling {
    /// The tiling with about this tile of the result, unless the hints have another.
    fn around(
        wanted: [u64; 2],
        sizes: [u64; 3],
        accumulators: u64,
        product: &Product,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (hints, least) = (product.hints, least_tile(product.instruction, machine));
        let given_waves = hints.waves.map(|waves| waves.map(u64::from));
        let extent = |axis: usize| {
            let wanted = if product.widened.is_some() { [wanted[1].min(128), 32] } else { wanted };
            let needed = least[axis] * given_waves.map_or(1, |waves| waves[axis]);
            hints.tile.map_or(wanted[axis].min(sizes[axis]).max(needed), |tile| tile[axis].into())
        };
        let [rows, columns] = [extent(0), extent(1)];
        let is_in_panels =
            product.instruction.reads_lds && columns.is_multiple_of(least[1] * given_waves.map_or(1, |waves| waves[1]));
        if !rows.is_power_of_two() || !columns.is_power_of_two() && !is_in_panels {
            return Err(TileError::OddTile);
        }
        let waves = given_waves.unwrap_or_else(|| usual_waves(product, [rows, columns], None, accumulators, machine));
        let is_async = can_be_async(product, machine);
        let row_bytes = match (product.instruction.lanes() > 1, is_async) {
            (true, true) => 128,
            (true, false) if is_interleaved(product.instruction, machine) && loads_words(product) => 128,
            (true, false) => 64,
            // FMAs take so long over a tile that a shallow one hides the next's loads, and its loop is shorter.
            (false, true) if rows * columns <= 128 * 128 => 64,
            (false, _) => 32,
        };
        // A narrow tile is deep enough for each workitem to load a whole vector of it.
        let vectors = waves[0] * waves[1] * u64::from(machine.wave_size * machine.vector_bytes) / rows.min(columns);
        let is_narrow = product.instruction.lanes() > 1 && rows.min(columns) == 32;
        let row_bytes = if is_narrow { vectors.max(row_bytes) } else { row_bytes };
        let elements = row_bytes * factors_in_byte(product.instruction) / product.scalar.bytes() as u64;
        // A lane that widens has up to eight vectors on their way. A last tile that is not full would need a mask.
        let elements = product.widened.map_or(elements, |vector| {
            (4 * vector * waves[0] * u64::from(machine.wave_size) * 2 / rows)
                .min(8192 / columns)
                .min(product.depth_divisor.max(128))
                .max(elements)
        });
        let depth = hints.tile.map_or(elements.min(sizes[2]), |tile| tile[2].into());
        let tiling = Self::new(product, [rows, columns, depth], waves, is_async, machine);
        if hints.tile.is_none() || tiling.tile == [rows, columns, depth] {
            Ok(tiling)
        } else if tiling.tile[..2] == [rows, columns] && depth >= least[2] {
            Err(TileError::TooShallow(tiling.workitems()))
        } else {
            Err(TileError::TooSmall { waves: waves[0] * waves[1], least, name: product.instruction.name })
        }
    }

    /// For a map with so many products and operands: the largest tile that fits the registers and leaves a workgroup for most
    /// compute units, or one that is `rank` places after it. The sum may be cut into `pieces`.
    pub(in crate::schedule) fn choose(
        program: &Program,
        product: &Product,
        (accumulators, operands): (u64, [u64; 2]),
        (batches, pieces): (u64, u64),
        rank: usize,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (bounds, sizes) =
            (product.dims().map(|dims| greatest_points(program, dims)), product.likely_sizes(program));
        let (depth, units) = (sizes[2].div_ceil(pieces), u64::from(machine.compute_units));
        let workgroups =
            |tiling: &Self| batches * pieces * sizes[0].div_ceil(tiling.tile[0]) * sizes[1].div_ceil(tiling.tile[1]);
        let candidate = |wanted: [u64; 2]| {
            let bounds = [bounds[0], bounds[1], bounds[2].div_ceil(pieces)].map(u64::next_power_of_two);
            let tiling =
                Self { accumulators, operands, ..Self::around(wanted, bounds, accumulators, product, machine)? };
            let sharing = workgroups(&tiling).div_ceil(units);
            tiling.fitted(product, (depth, sharing), machine).checked(machine)
        };
        let fits = |tiling: &Self| tiling.registers() <= tiling.register_limit(machine);
        let least = candidate(TILES[TILES.len() - 1]);
        if let Ok(least) = &least
            && least.has_estimate(machine)
        {
            let depth = if pieces > 1 { depth.next_multiple_of(PIECE_BLOCK) } else { depth };
            let (sizes, pieces) = ([sizes[0], sizes[1], depth], sizes[2].div_ceil(depth));
            let tiles = TILES[1..].iter().chain(BULK_TILES.iter().filter(|_| least.is_bulk));
            // Rows that are gathered are slower to fetch, and only a tall tile makes up for few columns.
            let is_tall = least.is_bulk && !product.operands[0].is_boxed && sizes[1] <= 128;
            let tiles = tiles.chain([&[256, 128]].into_iter().filter(|_| is_tall));
            let tilings = tiles.filter_map(|&wanted| candidate(wanted).ok()).filter(fits).chain([least.clone()]);
            let estimated =
                |tiling: Self| Self { cycles: tiling.estimate(product, sizes, (batches, pieces), machine), ..tiling };
            let clustered =
                |own: Self| own.clusters(product).into_iter().map(move |cluster| Self { cluster, ..own.clone() });
            let mut all = Vec::from_iter(tilings.flat_map(clustered).map(estimated));
            all.sort_by_key(|own| own.cycles);
            return Ok(all.swap_remove(rank.min(all.len() - 1)));
        }
        let is_good = |tiling: &Self| fits(tiling) && workgroups(tiling) >= units * 3 / 4;
        let is_interleaved = is_interleaved(product.instruction, machine);
        let tiles = TILES.into_iter().skip(usize::from(!is_interleaved || !loads_words(product)));
        let mut good = Vec::from_iter(tiles.filter_map(|wanted| candidate(wanted).ok()).filter(is_good));
        if is_interleaved && product.hints.split != Some(SumSplit::Stream) {
            // Unless it is streamed, a last round that is half empty costs a whole one.
            let best =
                (0..good.len()).min_by_key(|&at| good[at].cycles_for(workgroups(&good[at]).div_ceil(units), depth));
            good.drain(..best.unwrap_or(0));
        }
        let tiling = good.into_iter().nth(rank).map_or(least, Ok)?;
        Ok(Self { cycles: tiling.cycles_for(workgroups(&tiling).div_ceil(units), depth), ..tiling })
    }

    /// With as much of a sum of this `depth` in flight as hides the latency of memory, if so many workgroups are `sharing` a compute
    /// unit. Hints are kept.
    fn fitted(mut self, product: &Product, (depth, sharing): (u64, u64), machine: &Machine) -> Self {
        if product.hints.stages.is_some() {
            return self;
        } else if self.is_widened {
            let most = if self.is_async { 4 } else { 2 };
            self.stages = (Self::lds_room(sharing.clamp(1, 2) as u32, machine) / self.staged_bytes()).clamp(2, most);
            return self;
        }
        let (room, lag) = (u64::from(machine.lds_bytes), u64::from(self.instruction.reads_lds));
        if is_interleaved(self.instruction, machine) {
            // A second tile waits in registers. So LDS needs one stage, whose addresses are then constants. But a workgroup that is alone
            // on its unit needs all of its loop to issue loads in, and a second stage lets its stores to LDS start at once.
            let hints = product.hints;
            // Swizzled columns would need many addresses to be computed again for each stage.
            let is_alone =
                self.tile[0] * self.tile[1] >= 128 * 256 && product.operands.iter().all(|own| !own.is_read_across);
            self.stages =
                if is_alone || hints.tile.is_some() || hints.is_async && machine.has_direct_loads || hints.is_ping_pong
                {
                    (room / self.staged_bytes()).clamp(1, 2)
                } else {
                    1
                };
            while product.hints.tile.is_none()
                && loads_words(product)
                && 2 * sharing * self.stage_bytes() <= BYTES_IN_FLIGHT.min(room / self.stages)
                && 8 * self.tile[2] <= depth
            {
                self.tile[2] *= 2;
            }
            return self;
        }
        if self.is_bulk {
            // Room for a bulk copy of the result is worth more than a fourth stage.
            let (room, result) = (Self::lds_room(1, machine), self.tile[0] * self.tile[1] * product.stored_bytes);
            let beside = room.saturating_sub(if product.is_scattered { 0 } else { result }) / self.stage_bytes();
            self.stages = if beside >= 3 { beside } else { room / self.stage_bytes() }.clamp(2, 8);
            return self;
        }
        if self.instruction.reads_lds {
            self.stages = self.stages.min(room / self.stage_bytes()).min(depth.div_ceil(self.tile[2]) + 1).max(2);
        }
        // A large tile takes long enough over each step.
        let is_small = self.tile[0].min(self.tile[1]) <= 64;
        while self.is_async && is_small && sharing * (self.stages - 1 - lag) * self.stage_bytes() < BYTES_IN_FLIGHT {
            let may_deepen = product.hints.tile.is_none()
                && self.stage_bytes() <= 16 << 10
                && self.element_bytes < 4
                && self.instruction.lanes() > 1;
            let mut more = self.clone();
            if may_deepen {
                let [rows, columns, depth] = self.tile;
                more.tile = [rows, columns, 2 * depth];
                more.steps = Self::new(product, more.tile, self.waves, true, machine).steps;
            } else {
                more.stages += 1;
            }
            if sharing * more.stages * more.stage_bytes() > room
                || 2 * more.stages * more.tile[2] > depth
                || more.stages > 8
            {
                break;
            }
            self = more;
        }
        self
    }
}
