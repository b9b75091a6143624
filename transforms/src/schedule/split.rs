//! Choosing how the sum of a product is shared among workgroups.

use super::matrix::{MatrixTiling, UNIT_BYTES_A_CYCLE};
use super::product::Products;
use super::{Cut, Pieces, greatest_points};
use crate::Machine;
use crate::analysis::{points_between, store_domains};
use ordinate_ir::{ContractHints, Dim, Domains, Kernel, Program, SumSplit};

/// No sum is cut into shorter pieces unasked.
const LEAST_PIECE: u64 = 512;
const LAUNCH_CYCLES: u64 = 4000;
/// For each compute unit: what it gets from memory, and the partial sums that it stores and loads again.
const MEMORY_BYTES_A_CYCLE: u64 = UNIT_BYTES_A_CYCLE / 3;
const PARTIAL_BYTES_A_CYCLE: u64 = 8;

/// StreamK for one map. Its lists are in the order of the contraction's operands.
pub(crate) struct StreamPlan {
    /// The rows, the columns and the sum.
    pub dims: [Vec<Dim>; 3],
    pub tile: [u32; 3],
    pub workgroups: u32,
    /// Those of the map for the segments, which keep the tiling that the plan was made for.
    pub hints: ContractHints,
    /// Whether the result's rows are neighbours in memory, as they then are in the partial sums.
    pub are_rows_fastest: bool,
    /// How many rows come first and are left whole, and how many are streamed, unless all are.
    pub rows: Option<[u64; 2]>,
}

pub(crate) enum SplitPlan {
    Pieces(Pieces),
    Stream(StreamPlan),
}

struct Chooser<'a> {
    program: &'a Program,
    machine: &'a Machine,
    products: Products,
}

impl Chooser<'_> {
    fn units(&self) -> u64 {
        self.machine.compute_units.into()
    }

    fn adding_cycles(&self, partial_sums: u64) -> u64 {
        let bytes = partial_sums * self.products.lead.scalar.bytes().max(4) as u64;
        LAUNCH_CYCLES + bytes / (self.units() * PARTIAL_BYTES_A_CYCLE)
    }

    /// The count of pieces that is expected to be fastest, after its cycles. A split must gain clearly, since it costs work memory.
    fn best_count(&self) -> Option<(u64, u64)> {
        let (program, Products { all, lead, batch }) = (self.program, &self.products);
        let ([rows, columns, depth], batches) = (lead.likely_sizes(program), greatest_points(program, batch));
        // A split must pay, and its work memory be bounded, at every size that the program accepts.
        let [[_, most_rows], [_, most_columns], [least_depth, _]] =
            lead.dims().map(|dims| points_between(program, dims));
        let results =
            [most_rows, most_columns, batches].into_iter().fold(all.len() as u64, u64::saturating_mul).min(1 << 40);
        let bytes = ((rows + columns) * depth * lead.scalar.bytes() as u64).saturating_mul(batches);
        let bytes = lead.widened.map_or(bytes, |vector| bytes / (vector / 8).max(1));
        let is_estimated = self.products.tiling(program, 1, 0, self.machine).ok()?.has_estimate(self.machine);
        let cycles = |pieces: u64| {
            let own = self.products.tiling(program, pieces, 0, self.machine).ok()?.cycles;
            if is_estimated {
                return Some((own, pieces));
            }
            let own = own.max(bytes / (self.units() * MEMORY_BYTES_A_CYCLE));
            Some((if pieces == 1 { own - own / 12 } else { own + self.adding_cycles(results * pieces) }, pieces))
        };
        // After some rounds of the largest tiles, too little is lost in the last.
        let (least, each) = if is_estimated { (LEAST_PIECE / 2, 34) } else { (LEAST_PIECE, 8) };
        let may_pay =
            |&pieces: &u64| pieces == 1 || least_depth / pieces >= least && results * pieces < self.units() << 17;
        (1..=256)
            .take_while(may_pay)
            .filter(|pieces| *pieces < each || pieces.is_power_of_two())
            .filter_map(cycles)
            .min()
    }

    /// The plan, with its cycles if it leaves some rows whole.
    fn stream(&self, tiling: &MatrixTiling) -> (StreamPlan, Option<u64>) {
        let (program, Products { all, lead, batch }) = (self.program, &self.products);
        let ([rows, columns], [height, width]) =
            (lead.unswapped([0, 1].map(|side| lead.dims()[side])), lead.unswapped([tiling.tile[0], tiling.tile[1]]));
        let (dims, resident) =
            ([rows, columns, &lead.summed].map(<[Dim]>::to_vec), u64::from(tiling.resident(self.machine)));
        // One workgroup would have nobody to share with.
        let (workgroups, sizes) =
            ((self.units() * resident).max(2), dims.each_ref().map(|dims| points_between(program, dims)));
        let [m, n, k] = sizes.map(|size| size[0]);
        let (across, down) = (n.div_ceil(width).max(1), m.div_ceil(height));
        let whole = down.saturating_mul(across) / workgroups * workgroups / across;
        let is_constant = batch.is_empty() && sizes.iter().all(|size| size[0] == size[1] && size[0] < 1 << 24);
        let rows = (is_constant && whole > 0 && whole < down).then(|| [whole * height, m - whole * height]);
        let cycles = rows.filter(|_| (down - whole) * across * k / workgroups >= LEAST_PIECE / 2).map(|_| {
            let streamed = (down - whole) * across;
            let partial_sums = (workgroups + streamed) * all.len() as u64 * height * width;
            if tiling.has_estimate(self.machine) {
                let [rows, columns] = lead.unswapped([whole * height, n]);
                let segments =
                    2.0 * resident as f64 * tiling.tile_cycles(lead, streamed * k / workgroups / 2, (1.0, 4));
                // Segments share less in L2 than whole tiles do.
                let rest = 1.5 * (segments + tiling.adding_cycles(partial_sums, self.machine));
                return tiling.estimate(lead, [rows, columns, k], (1, 1), self.machine)
                    + 2 * LAUNCH_CYCLES
                    + rest as u64;
            }
            tiling.cycles_for((whole * across).div_ceil(self.units()), k)
                + LAUNCH_CYCLES
                + tiling.cycles_for(2 * resident, streamed * k / workgroups / 2)
                + self.adding_cycles(partial_sums)
        });
        let tile = [height, width, tiling.tile[2]].map(|extent| extent as u32);
        let (mut hints, workgroups) = (lead.hints_for(tiling), workgroups as u32);
        (hints.tile, hints.stages, hints.split, hints.workgroups) =
            (Some(tile), Some(tiling.stages as u32), Some(SumSplit::NONE), Some(workgroups));
        (hints.is_async, hints.is_ping_pong) = (lead.hints.is_async, lead.hints.is_ping_pong);
        (StreamPlan { dims, tile, workgroups, hints, are_rows_fastest: lead.are_rows_fastest, rows }, cycles)
    }
}

/// How the sums of a map's products are shared out, if they are. They must all run over the same dimensions.
pub(crate) fn plan_split(program: &Program, body: &Kernel, machine: &Machine) -> Option<SplitPlan> {
    let domains = Domains::new(program, body);
    let domain = store_domains(program, body, &domains).into_iter().next()?;
    // Whatever is wrong with the hints is reported when the map is cut.
    let chooser =
        Chooser { program, machine, products: Products::new(program, body, &domains, &domain, machine).ok()? };
    let (products, lead) = (&chooser.products, &chooser.products.lead);
    if lead.summed.is_empty() || products.all.iter().any(|own| own.summed != lead.summed) {
        return None;
    }
    let mut streamed = products.clone();
    streamed.lead.hints.split = Some(SumSplit::Stream);
    let stream = || Some(chooser.stream(&streamed.tiling(program, 1, 0, machine).ok()?));
    let count = match lead.hints.split {
        Some(SumSplit::Count(count)) => count.into(),
        Some(SumSplit::Stream) => return Some(SplitPlan::Stream(stream()?.0)),
        None if lead.hints.tile.is_some() || lead.hints.workgroups.is_some() => return None,
        None => match (chooser.best_count()?, stream()?) {
            ((cycles, _), (plan, Some(streamed))) if streamed < cycles => return Some(SplitPlan::Stream(plan)),
            ((_, count), _) => count,
        },
    };
    (count > 1)
        .then(|| SplitPlan::Pieces(Pieces { over: lead.summed.clone(), cut: Cut::Count(count), is_columns: true }))
}
