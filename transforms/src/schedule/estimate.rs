//! How long a product takes with a tiling, where a producer feeds it or its elements have 32 bits or more.
//!
//! The constants are cycles, fitted to about 2,000 timings of 110 problems on an H200. Their median error is under a tenth. They serve
//! to compare tiles, clusters and splits, and are shown to no one.

use super::{MatrixTiling, Product};
use crate::Machine;
use ordinate_ir::Panel;

/// From one launch's end to the first tile's arrival in the next, and what a second kernel, and a cluster, add.
const START: f64 = 3200.0;
const SECOND_LAUNCH: f64 = 1400.0;
const CLUSTER: f64 = 800.0;
/// What one compute unit gets from memory in a cycle, and the partial sums that it stores and loads again.
const MEMORY_BYTES: f64 = 19.0;
const PARTIAL_BYTES: f64 = 20.0;
/// Operands up to this size stay in L2.
const CACHED_BYTES: f64 = 40e6;

/// What L2 takes for a row of a box, beside one that is a whole line. A row that starts inside a sector takes longest.
fn row_cost(pitch: u64) -> f64 {
    match pitch.trailing_zeros() {
        7.. => 1.0,
        5.. => 2.2,
        _ => 3.2,
    }
}

/// Things that go on together, and hinder each other a little. Unlike `f64::hypot`, it gives the same bits everywhere.
fn overlapped(a: f64, b: f64) -> f64 {
    (a * a + b * b).sqrt()
}

impl MatrixTiling {
    pub(super) fn has_estimate(&self, machine: &Machine) -> bool {
        self.is_bulk || machine.has_async_copies && self.element_bytes >= 4
    }

    /// One tile with a sum of this `depth`, while such a share of the compute units is `busy`.
    pub(super) fn tile_cycles(&self, product: &Product, depth: u64, (busy, stored_bytes): (f64, u64)) -> f64 {
        let [rows, columns] = [0, 1].map(|side| self.tile[side] as f64);
        let (sums, loaded) = (
            self.accumulators as f64 * rows * columns,
            [0, 1].map(|side| (self.operands[side] * self.tile[side]) as f64),
        );
        let stored = rows * columns * stored_bytes as f64;
        if !self.is_bulk {
            let work = match self.instruction.lanes() {
                1 => (sums + 16.0 * (loaded[0] + loaded[1])) * self.element_bytes as f64 / 532.0,
                _ => (sums + 18.0 * (loaded[0] + loaded[1])).max(1.5 * sums) / 194.0,
            };
            return depth as f64 * work + stored / if self.element_bytes == 4 { 13.0 } else { 110.0 };
        }
        let fetched =
            |side: usize| loaded[side] * row_cost(product.operands[side].pitch) / self.cluster[1 - side] as f64;
        let step =
            overlapped(sums / 36.0, 0.9 * loaded[0] + 1.05 * loaded[1] + 0.92 * busy * (fetched(0) + fetched(1)));
        (depth * self.element_bytes).div_ceil(Panel::ROW_BYTES) as f64 * step + stored / 44.0
    }

    /// The second kernel of a split, which adds up so many partial sums.
    pub(super) fn adding_cycles(&self, partial_sums: u64, machine: &Machine) -> f64 {
        let rate = if self.is_bulk { PARTIAL_BYTES } else { PARTIAL_BYTES / 2.0 };
        SECOND_LAUNCH + partial_sums as f64 * self.element_bytes.max(4) as f64 / f64::from(machine.compute_units) / rate
    }

    /// A batch of products of these sizes, each in so many pieces of this depth.
    pub(super) fn estimate(
        &self,
        product: &Product,
        [m, n, depth]: [u64; 3],
        (batches, pieces): (u64, u64),
        machine: &Machine,
    ) -> u64 {
        let tiles = |size: u64, side: usize| size.div_ceil(self.tile[side]).next_multiple_of(self.cluster[side]) as f64;
        let (workgroups, units) =
            ((batches * pieces) as f64 * tiles(m, 0) * tiles(n, 1), f64::from(machine.compute_units));
        let rounds = (workgroups / units).ceil();
        let stored_bytes = if pieces > 1 { self.element_bytes.max(4) } else { product.stored_bytes };
        let work = rounds * self.tile_cycles(product, depth, (workgroups / rounds / units, stored_bytes));
        let bytes = (batches * pieces) as f64 * ((m + n) * depth * self.element_bytes) as f64;
        let main = match (self.is_bulk, self.instruction.lanes()) {
            (true, _) if bytes > CACHED_BYTES => overlapped(work, bytes / units / MEMORY_BYTES),
            (true, _) => work,
            // Nothing hides the latencies of a workgroup that is alone.
            (false, lanes) => work + depth as f64 * if lanes == 1 { 15.0 } else { 5.0 },
        };
        let partial_sums = (batches * pieces * self.accumulators).saturating_mul(m * n);
        let adding = if pieces > 1 { self.adding_cycles(partial_sums, machine) } else { 0.0 };
        (START + if self.cluster == [1, 1] { 0.0 } else { CLUSTER } + main + adding) as u64
    }

    /// The clusters that may pay. Tiles of 128 rows whose own rows are whole lines leave L2 enough time without one.
    pub(super) fn clusters(&self, product: &Product) -> Vec<[u64; 2]> {
        let is_light =
            self.tile[0] >= 128 && product.operands.iter().all(|own| own.pitch.is_multiple_of(Panel::ROW_BYTES));
        match product.hints.cluster {
            Some(given) => vec![given.map(u64::from)],
            None if self.is_bulk && !is_light && product.hints.workgroups.is_none() => {
                let shared = [[1, 2], [2, 1]].into_iter().zip(&product.operands).rev().filter(|own| own.1.is_boxed);
                [[1, 1]].into_iter().chain(shared.map(|own| own.0)).collect()
            }
            None => vec![[1, 1]],
        }
    }
}
