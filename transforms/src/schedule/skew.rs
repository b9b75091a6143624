//! Transposes into rows that start anywhere in a sector of memory.
//!
//! Upright tiles cut each such row in mid-sector, and a store of part of a sector costs the cache several times a whole one. So each
//! row of a tile is moved back to the sector boundary before it. The tiles still cover every point once:
//!
//! ```text
//! row 0   |aaaaaaaa|bbbbbbbb|cccc
//! row 1   |aaaaa|bbbbbbbb|ccccccc
//! row 2   |aaaaaaa|bbbbbbbb|ccccc
//! ```

use super::TileOptions;
use super::cost::SECTOR_BYTES;
use super::transpose::{
    CopyTiling, DESTINATION, Group, LEAST_TILES, RUN, SIDES, ViewPair, exchange_groups, fastest_first, layout,
    loads_runs, points,
};
use crate::Machine;

/// How far the rows of each tile start early along one axis of the grid. The tile is computed with a margin of one `period`.
#[derive(Clone, Debug)]
pub(crate) struct Skew {
    pub axis: usize,
    /// The elements in a sector.
    pub period: u64,
    /// The element at the first point, modulo the period.
    pub offset: u64,
    /// For each other axis, the same for its stride. That of `axis` is 0.
    pub steps: Vec<u64>,
}

impl Skew {
    /// `None` if all rows start at a boundary, or if no strides say where they do.
    fn new(views: &ViewPair, groups: &[Group], axis: usize) -> Option<Self> {
        let period = Some(SECTOR_BYTES / views.element_bytes as u64).filter(|&period| period > 2)?;
        let within = |elements: i128| elements.rem_euclid(period.into()) as u64;
        let strides = groups.iter().map(|group| group.stride(DESTINATION)).collect::<Option<Vec<_>>>()?;
        let steps =
            Vec::from_iter((0..).zip(&strides).map(|(own, &stride)| if own == axis { 0 } else { within(stride) }));
        let offset = within(views.offsets[DESTINATION]);
        let is_needed = strides[axis] == 1 && (offset > 0 || steps.iter().any(|&step| step > 0));
        is_needed.then_some(Self { axis, period, offset, steps })
    }
}

impl CopyTiling {
    /// The tiling with skewed rows, if the destination needs one, and is large enough to gain by it.
    pub fn skewed(views: &ViewPair, options: &TileOptions, machine: &Machine) -> Option<Self> {
        let mut groups = exchange_groups(views).filter(|_| views.is_regular)?;
        groups.sort_by_key(|group| std::cmp::Reverse(group.slowness(DESTINATION)));
        let [across, axis] = SIDES.map(|side| fastest_first(&groups, side)[0]);
        let (skew, bytes) = (Skew::new(views, &groups, axis)?, views.element_bytes as u64);
        // The sectors of a row, and the points that a workitem stores. These measure fastest.
        let has_runs = loads_runs(views, &groups, across);
        let (sectors, each) = match bytes {
            ..4 if has_runs => (4, 64),
            ..4 => (8, 32),
            _ => (8, 8),
        };
        groups[axis].extent = sectors * skew.period;
        groups[across].extent = 1 << (u64::from(options.bytes) / (sectors * SECTOR_BYTES)).max(RUN).ilog2();
        let tiles = groups.iter().fold(1, |tiles: u64, group| tiles.saturating_mul(group.size() / group.extent));
        let is_large =
            groups[axis].size() >= LEAST_TILES * groups[axis].extent && tiles >= 2 * u64::from(machine.compute_units);
        let workitems = (points(&groups) / each).clamp(machine.wave_size.into(), machine.max_block[0].into()) as u32;
        // Bytes that are loaded one at a time gain nothing.
        if across == axis
            || !is_large
            || bytes == 1 && !has_runs
            || options.workitems.is_some_and(|most| most < workitems)
        {
            return None;
        }
        let store = layout(&groups, &[across, axis], workitems, (4 / bytes).max(1), None);
        let (mut loaded, vector) = (groups.clone(), if has_runs { RUN } else { 1 });
        loaded[axis].extent += skew.period;
        let turns = points(&loaded).div_ceil(u64::from(workitems) * vector);
        let rows = 1 << turns.trailing_zeros().min(skew.period.ilog2());
        let load = layout(&loaded, &[axis, across], workitems, vector, Some((axis, rows)));
        Some(Self { groups, workitems, load, store: Some(store), skew: Some(skew) })
    }
}
