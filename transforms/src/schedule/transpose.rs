//! Choosing a tile that is coalesced both in the view that a pointwise map reads and in the one that it writes.

use super::cost::SECTOR_BYTES;
use super::{Skew, TileOptions};
use crate::Machine;
use ordinate_ir::LayoutAxis::{Abstract, Register, Workitem};
use ordinate_ir::{Deal, Dim, Layout};

/// Indexes the pairs that hold something for each view.
pub(super) const SOURCE: usize = 0;
pub(super) const DESTINATION: usize = 1;
pub(super) const SIDES: [usize; 2] = [SOURCE, DESTINATION];

/// A run this long fills a cache line, so an access to it counts as coalesced.
const COALESCED_BYTES: u64 = 128;

const USUAL_WORKITEMS: u32 = 256;

/// The narrow elements that a workitem takes together from a row that is not aligned.
pub(super) const RUN: u64 = 4;

/// The edges of an axis are slower under a skew or with unaligned runs. That pays if it has this many tiles.
pub(super) const LEAST_TILES: u64 = 3;

/// One of the map's dimensions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strided {
    pub dim: Dim,
    /// A typical size, if the real one is given at launch.
    pub size: u64,
    pub is_given: bool,
    /// In elements. Zero where the view does not move along the dimension.
    pub strides: [i128; 2],
}

impl Strided {
    /// Sorts the dimensions of one view, fastest first.
    pub fn slowness(&self, side: usize) -> u128 {
        self.strides[side].unsigned_abs().wrapping_sub(1)
    }

    /// Whether one step along `self` is, in this view, a step past the whole of `inner`.
    fn continues(&self, inner: &Self, side: usize) -> bool {
        self.strides[side] == inner.strides[side].saturating_mul(inner.size.into())
    }
}

/// The two views.
pub(super) struct ViewPair {
    pub dims: Vec<Strided>,
    pub offsets: [i128; 2],
    pub element_bytes: usize,
    /// Whether the strides hold at every point and are all constant, and the map does little else than move data and may load more
    /// than it needs.
    pub is_regular: bool,
    /// Whether lowering can move a run as a vector where it is whole, though it may straddle an edge.
    pub has_whole_accesses: bool,
}

/// Dimensions that are counted as one, and cut into pieces of `extent`.
#[derive(Clone, Debug)]
pub(super) struct Group {
    /// Fastest first.
    pub members: Vec<Strided>,
    pub extent: u64,
}

impl Group {
    fn new(members: Vec<Strided>) -> Self {
        Self { members, extent: 1 }
    }

    pub fn size(&self) -> u64 {
        self.members.iter().fold(1, |size, member| size.saturating_mul(member.size))
    }

    /// In one view, if it is the same all along the group.
    pub fn stride(&self, side: usize) -> Option<i128> {
        self.members
            .windows(2)
            .all(|pair| pair[1].continues(&pair[0], side))
            .then_some(self.members.first()?.strides[side])
    }

    pub fn slowness(&self, side: usize) -> u128 {
        self.members[0].slowness(side)
    }

    fn continues(&self, inner: &Self, side: usize) -> bool {
        self.members[0].continues(&inner.members[inner.members.len() - 1], side)
    }
}

/// The layout over the groups, by their numbers, in which workitems take `vector` consecutive points at a time. `order` has
/// those that the tile spans, slowest first.
///
/// Each workitem may also take a `block` of neighbours along another group. It can then transpose those in its registers,
/// and write LDS in vectors as well.
pub(super) fn layout(
    groups: &[Group],
    order: &[usize],
    workitems: u32,
    vector: u64,
    block: Option<(usize, u64)>,
) -> Layout {
    let (across, rows) = block.unwrap_or((0, 1));
    let digit = |&group: &usize| {
        let held = if group == across { rows } else { 1 };
        Abstract(group).digit(held, groups[group].extent / held)
    };
    let turns = (points(groups) / rows).div_ceil(u64::from(workitems) * vector);
    let places = [Register.digit(vector * rows, turns), Workitem.digit(1, workitems.into()), Register.digit(1, vector)];
    let block = Deal::new([Register.digit(vector, rows)], [Abstract(across).digit(1, rows)]);
    Layout::new([Deal::new(places, order.iter().map(digit)), block])
}

#[derive(Clone, Debug)]
pub(super) struct CopyTiling {
    /// In the order in which workgroups run through them, slowest first.
    pub groups: Vec<Group>,
    pub workitems: u32,
    pub load: Layout,
    /// `None` if the store keeps the layout of the load, and so needs no exchange.
    pub store: Option<Layout>,
    /// The layout of the load then takes in the margin.
    pub skew: Option<Skew>,
}

/// The indices of `groups`, from the fastest in one view to the slowest.
pub(super) fn fastest_first(groups: &[Group], side: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..groups.len()).collect();
    order.sort_by_key(|&group| groups[group].slowness(side));
    order
}

/// Joins two groups wherever `joins` allows it, the outer onto the inner.
fn merge(groups: &mut Vec<Group>, joins: impl Fn(&Group, &Group) -> bool) {
    let pairs = |count: usize| (0..count).flat_map(move |outer| (0..count).map(move |inner| (outer, inner)));
    while let Some((outer, inner)) =
        pairs(groups.len()).find(|&(outer, inner)| outer != inner && joins(&groups[outer], &groups[inner]))
    {
        let members = groups[outer].members.clone();
        groups[inner].members.extend(members);
        groups.remove(outer);
    }
}

/// The fastest groups of one view that together make a coalesced run.
fn needed(groups: &[Group], side: usize, element_bytes: u64) -> Vec<usize> {
    let mut run = element_bytes;
    let mut order = fastest_first(groups, side);
    order.retain(|&group| {
        let is_short = run < COALESCED_BYTES;
        run = run.saturating_mul(groups[group].size());
        is_short && groups[group].members[0].strides[side] != 0
    });
    order
}

/// Groups the dimensions for an exchange, or returns `None` if the views need none.
///
/// A group that only one view needs is counted together with those that continue it in that view.
/// The tile can then be a power of two across it, whatever the sizes of its members.
pub(super) fn exchange_groups(strides: &ViewPair) -> Option<Vec<Group>> {
    let bytes = strides.element_bytes as u64;
    let mut groups: Vec<Group> = strides.dims.iter().map(|&strided| Group::new(vec![strided])).collect();
    merge(&mut groups, |outer, inner| SIDES.iter().all(|&side| outer.continues(inner, side)));
    let needs = SIDES.map(|side| needed(&groups, side, bytes));
    if needs[SOURCE].iter().zip(&needs[DESTINATION]).all(|(a, b)| a == b) {
        return None;
    }
    let mut owners: Vec<[bool; 2]> =
        (0..groups.len()).map(|group| SIDES.map(|side| needs[side].contains(&group))).collect();
    let is_given = |group: usize| groups[group].members.iter().all(|member| member.is_given);
    // A size that is given at launch may be short, and a short write costs more than a short read.
    let least =
        |side: usize, group: usize| if is_given(group) { 2 + u64::from(side == SOURCE) } else { groups[group].size() };
    let mut sides = SIDES;
    sides.sort_by_key(|&side| needs[side].iter().fold(1, |run: u64, &group| run.saturating_mul(least(side, group))));
    for side in sides {
        // A run that is short and ragged wastes lanes; the next free dimension evens it out.
        let mut run = bytes;
        let order = fastest_first(&groups, side);
        for (place, &group) in order.iter().enumerate() {
            let may_be_short = place == 1 && is_given(order[0]) && groups[order[0]].members.len() == 1;
            let is_aligned = run.is_multiple_of(SECTOR_BYTES);
            let is_even =
                !may_be_short && (run >= 32 * COALESCED_BYTES && is_aligned || run.is_multiple_of(2 * COALESCED_BYTES));
            if !owners[group][side] && (is_even || owners[group][1 - side]) {
                break;
            }
            owners[group][side] = true;
            run = run.saturating_mul(groups[group].size());
        }
    }
    let owned: Vec<_> = groups.iter().zip(&owners).map(|(group, &owners)| (group.members[0].dim, owners)).collect();
    let owners_of =
        |group: &Group| owned.iter().find(|(dim, _)| *dim == group.members[0].dim).map(|&(_, owners)| owners);
    for side in SIDES {
        let exclusive = Some(SIDES.map(|other| other == side));
        merge(&mut groups, |outer, inner| {
            owners_of(outer) == exclusive && owners_of(inner) == exclusive && outer.continues(inner, side)
        });
    }
    Some(groups)
}

/// The group that ends one view's run within the tile, and the length of that run.
fn run_end(groups: &[Group], side: usize) -> Option<(usize, u64)> {
    let mut run = 1;
    fastest_first(groups, side).into_iter().find_map(|group| {
        run *= groups[group].extent;
        (groups[group].extent < groups[group].size()).then_some((group, run))
    })
}

pub(super) fn points(groups: &[Group]) -> u64 {
    groups.iter().map(|group| group.extent).product()
}

/// Doubles the shorter of the two runs for as long as the tile is about the size of `budget`.
/// Once the source's run is coalesced, it counts `write_bias` times as long as it is.
fn grow(groups: &mut [Group], element_bytes: u64, budget: u64, write_bias: u64) {
    loop {
        let is_coalesced = |run: u64| run * element_bytes >= COALESCED_BYTES;
        // On a tie the destination grows, as a short write costs more than a short read.
        let ends = [(DESTINATION, 1), (SOURCE, write_bias)].map(|(side, bias)| Some((run_end(groups, side)?, bias)));
        let shorter =
            ends.into_iter().flatten().min_by_key(|&((_, run), bias)| if is_coalesced(run) { run * bias } else { run });
        let Some(((group, run), _)) = shorter else { return };
        let (size, extent) = (groups[group].size(), groups[group].extent);
        let most_bytes = match (is_coalesced(run), size % extent == 0 && size % (2 * extent) != 0) {
            (false, _) => budget * 2,
            // Memory is fastest from two lines on.
            (true, false) if write_bias == 1 && run * element_bytes < 2 * COALESCED_BYTES => budget * 2,
            // Going over the budget is not worth making a tile ragged.
            (true, true) => budget,
            (true, false) => budget * 3 / 2,
        };
        let most = most_bytes / (points(groups) / extent * element_bytes);
        // A second tile that would be mostly empty is better made part of the first.
        groups[group].extent = match (size <= (3 * extent).min(most), 2 * extent <= most) {
            (true, _) => size,
            (false, true) => 2 * extent,
            (false, false) => return,
        };
    }
}

/// Whether each run of a view starts a sector of memory. Otherwise it shares one with another workgroup's.
fn is_aligned(strides: &ViewPair, groups: &[Group], side: usize) -> bool {
    let row = needed(groups, side, strides.element_bytes as u64);
    let others = (0..groups.len()).filter(|group| !row.contains(group)).flat_map(|group| &groups[group].members);
    let mut starts = others.map(|member| member.strides[side]).chain([strides.offsets[side]]);
    starts.all(|start| start.wrapping_mul(strides.element_bytes as i128) % i128::from(SECTOR_BYTES) == 0)
}

/// The widest vector that is contiguous, aligned, and wholly inside or outside the tensor.
fn vector_width(strides: &ViewPair, groups: &[Group], order: &[usize], side: usize, machine: &Machine) -> u64 {
    let (mut run, mut run_in_tile, mut contiguous) = (1i128, 1u64, Vec::new());
    for group in order.iter().rev().map(|&group| &groups[group]) {
        let mut longer = run;
        let continuing = |member: &&Strided| {
            let continues = member.size == 1 || member.strides[side] == longer;
            longer = longer.saturating_mul(if continues { member.size.into() } else { 1 });
            continues
        };
        let members: Vec<&Strided> = group.members.iter().take_while(continuing).collect();
        let is_whole = members.len() == group.members.len();
        if is_whole || contiguous.is_empty() {
            contiguous.extend(members.iter().map(|member| member.dim));
            (run, run_in_tile) = (longer, run_in_tile * group.extent);
        }
        if !is_whole || group.extent != group.size() {
            break;
        }
    }
    let others =
        strides.dims.iter().filter(|strided| !contiguous.contains(&strided.dim)).map(|strided| strided.strides[side]);
    let widest = machine.vector_elements(strides.element_bytes) as i128;
    let all = others.fold(run | i128::from(run_in_tile) | strides.offsets[side] | widest, |bits, stride| bits | stride);
    1 << all.trailing_zeros()
}

/// Whether narrow elements are best loaded in [runs](RUN) along the group `across`, aligned or not. Lowering then takes the vectors
/// that a run lies in. It can shift by any amount within a word, and otherwise only by a constant.
pub(super) fn loads_runs(strides: &ViewPair, groups: &[Group], across: usize) -> bool {
    let is_aligned = |member: &Strided| member.strides[SOURCE] % i128::from(RUN) == 0;
    let others = Vec::from_iter((0..groups.len()).filter(|&own| own != across).map(|own| &groups[own]));
    let is_constant = matches!(others[..], [rows] if rows.stride(SOURCE).is_some())
        || others.iter().flat_map(|group| &group.members).all(is_aligned);
    let is_long = groups[across].stride(SOURCE) == Some(1) && groups[across].size() >= LEAST_TILES * COALESCED_BYTES;
    strides.is_regular && is_long && (strides.element_bytes == 1 || strides.element_bytes == 2 && is_constant)
}

impl CopyTiling {
    /// The tilings worth trying, best first. Later ones leave lanes idle or vectors narrow, for
    /// the sake of an exchange without bank conflicts.
    /// There are none if the views need no exchange.
    pub fn transposing(strides: &ViewPair, options: &TileOptions, machine: &Machine) -> Vec<Self> {
        let Some(mut groups) = exchange_groups(strides) else { return Vec::new() };
        let are_aligned = SIDES.map(|side| is_aligned(strides, &groups, side));
        // Neighbouring workgroups finish each other's partly used lines while those are in cache.
        let ragged = if are_aligned == [false, true] { SOURCE } else { DESTINATION };
        groups.sort_by_key(|group| std::cmp::Reverse(group.slowness(ragged)));
        // A partial sector costs a write far more than a read, so runs that may have one are made few and long.
        let bias = if are_aligned == [true; 2] { 1 } else { 4 };
        grow(&mut groups, strides.element_bytes as u64, options.bytes.into(), bias);
        let mut shapes = vec![groups.clone()];
        let mut rounded = groups;
        let mut ragged: Vec<usize> =
            (0..rounded.len()).filter(|&group| !rounded[group].extent.is_power_of_two()).collect();
        ragged.sort_by_key(|&group| rounded[group].extent.next_power_of_two() * 1024 / rounded[group].extent);
        for group in ragged {
            rounded[group].extent = rounded[group].extent.next_power_of_two();
            // Rounding up must not outgrow the budget, so the longest power of two gives way.
            while points(&rounded) * strides.element_bytes as u64 > 2 * u64::from(options.bytes)
                && let Some(longest) =
                    rounded.iter_mut().filter(|group| group.extent.is_power_of_two()).max_by_key(|group| group.extent)
                && longest.extent > 1
            {
                longest.extent /= 2;
            }
            shapes.push(rounded.clone());
        }
        let mut candidates = Vec::new();
        for vectors in [true, false] {
            candidates
                .extend(shapes.iter().flat_map(|groups| Self::exchanged(strides, groups, vectors, options, machine)));
        }
        candidates
    }

    /// All dimensions counted as one, in the destination's order.
    pub fn direct(strides: &ViewPair, options: &TileOptions, machine: &Machine) -> Self {
        let mut members = strides.dims.clone();
        members.sort_by_key(|member| member.slowness(DESTINATION));
        let mut groups = vec![Group::new(members)];
        let budget = (u64::from(options.bytes) / strides.element_bytes as u64).max(1);
        groups[0].extent = (1 << budget.ilog2()).min(groups[0].size().min(budget).next_power_of_two());
        let vector = |side: usize| match groups[0].stride(side) {
            // Only the last workitem meets the end of a flat view. Wider elements are as fast one at a time.
            Some(1) if strides.has_whole_accesses && strides.element_bytes < 4 && strides.offsets[side] == 0 => {
                groups[0].extent.min(machine.vector_elements(strides.element_bytes) as u64)
            }
            _ => vector_width(strides, &groups, &[0], side, machine),
        };
        let vector = vector(SOURCE).max(vector(DESTINATION));
        let workitems = workitems_for(
            groups[0].extent / vector,
            if options.is_copy { machine.copy_workitems } else { USUAL_WORKITEMS },
            options,
            machine,
        );
        Self { load: layout(&groups, &[0], workitems, vector, None), groups, workitems, store: None, skew: None }
    }

    /// The tiling with a block in each workitem, where one fits, and that without.
    fn exchanged(
        strides: &ViewPair,
        groups: &[Group],
        vectors: bool,
        options: &TileOptions,
        machine: &Machine,
    ) -> Vec<Self> {
        let orders = SIDES.map(|side| {
            Vec::from_iter(fastest_first(groups, side).into_iter().rev().filter(|&group| groups[group].extent > 1))
        });
        let [mut loaded, stored] =
            SIDES.map(|side| if vectors { vector_width(strides, groups, &orders[side], side, machine) } else { 1 });
        let has_runs = |&own: &usize| groups[own].extent.is_multiple_of(RUN) && loads_runs(strides, groups, own);
        if stored >= RUN && orders[SOURCE].last().is_some_and(has_runs) {
            loaded = loaded.max(RUN);
        }
        // Stores of single words keep more in flight, and measure faster, with twice the workitems.
        let is_small = points(groups) * strides.element_bytes as u64 <= options.bytes.into();
        let usual = match stored {
            1 if strides.element_bytes >= 4 => 2 * USUAL_WORKITEMS,
            2.. if is_small && options.is_copy => machine.copy_workitems,
            _ => USUAL_WORKITEMS,
        };
        let workitems = workitems_for(points(groups) / loaded.min(stored), usual, options, machine);
        let store = (orders[SOURCE] != orders[DESTINATION])
            .then(|| layout(groups, &orders[DESTINATION], workitems, stored, None));
        let across = orders[DESTINATION].last().filter(|&group| orders[SOURCE].last() != Some(group));
        let block = across.and_then(|&across| {
            let (extent, widest) = (groups[across].extent, machine.vector_elements(strides.element_bytes) as u64);
            let accesses = points(groups).div_ceil(u64::from(workitems) * loaded);
            let rows = if extent <= accesses.max(4) && extent < 8 {
                extent
            } else {
                (1 << extent.trailing_zeros().min(accesses.ilog2())).min(widest)
            };
            // The source's run must not pass through the block, or its vectors would be torn.
            let inner = orders[SOURCE].iter().rev().take_while(|&&group| group != across);
            let inner: u64 = inner.map(|&group| groups[group].extent).product();
            let keeps_runs = inner.is_multiple_of(loaded) && inner * strides.element_bytes as u64 >= COALESCED_BYTES;
            (rows > 1 && keeps_runs).then_some((across, rows))
        });
        let with = |block: Option<(usize, u64)>| {
            let load = layout(groups, &orders[SOURCE], workitems, loaded, block);
            Self { groups: groups.to_vec(), workitems, load, store: store.clone(), skew: None }
        };
        block.map(Some).into_iter().chain([None]).map(with).collect()
    }
}

/// Enough workitems for `accesses`, up to the `usual` number or the one that the options set.
fn workitems_for(accesses: u64, usual: u32, options: &TileOptions, machine: &Machine) -> u32 {
    accesses.next_power_of_two().clamp(machine.wave_size.into(), options.workitems.unwrap_or(usual).into()) as u32
}
