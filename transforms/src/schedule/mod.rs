//! Schedules: how a map is cut into tiles, as data.
//!
//! A schedule groups the map's dimensions into axes, and gives each an extent. Workgroups share out the tiles of the grid's
//! axes, a loop runs through those of any other, and a dimension on no axis is whole in every tile. For
//! `d[m, n] = sum over k of a[m, k] * b[k, n]` it may say:
//!
//! ```text
//! grid (m by 128, n by 256), loop (k by 64), 256 workitems, mma_16x8x16_f16, waves (2, 4), 3 stages
//! ```
//!
//! Each module here proposes schedules for one kind of map: the fastest, and then some that need fewer registers. None emits
//! an operation: `tile` applies any schedule in the same way.

mod bound;
mod chain;
mod complete;
mod cost;
mod estimate;
mod instruction;
mod matrix;
mod merged;
mod pointwise;
mod product;
mod radices;
mod reduction;
mod repacking;
mod skew;
mod slices;
mod split;
mod streaming;
mod transpose;
mod workload;

pub(crate) use chain::staged_loads;
pub(crate) use complete::complete;
pub(crate) use cost::{LAUNCH, open_ended_time};
pub(crate) use matrix::MatrixTiling;
pub(crate) use merged::{LEAST_MERGED, Merged, plan as plan_merged};
pub(crate) use product::{Operand, Product};
pub(crate) use radices::{crossing, is_direct, prime_factors};
pub(crate) use reduction::{WHOLE_BYTES, WORKGROUPS_FOR_A_UNIT, pieces_of};
pub(crate) use repacking::{LEAST_REPACKED, operands_to_repack, result_to_repack, scales_to_repack};
pub(crate) use skew::Skew;
pub(crate) use slices::{MapAnalysis, check_relabels, dfts};
pub(crate) use split::{SplitPlan, StreamPlan, plan_split};
pub(crate) use streaming::{split_keys, suits_streaming};
pub(crate) use workload::{Stream, Workload};

use crate::Machine;
use crate::analysis::{Streaming, contractions, store_domains};
use ordinate_ir::{ContractHints, Dim, Domains, KernelHint, Layout, MapError, OpKind, Path, Program, TensorMap, Value};
use rustc_hash::FxHashMap;

/// Why a map or a tile kernel cannot become a kernel for the target.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TileError {
    #[error(transparent)]
    Map(#[from] MapError),
    #[error("an FFT of {0} points has too large a prime factor for a map; a `dft` step takes any length")]
    Prime(u64),
    #[error(
        "this needs {0} points on chip together, which is more than a workgroup holds, or the workgroups that the kernel lies `across`"
    )]
    LargeSlice(u64),
    #[error("data that stay on chip after a `dft`, a sum or a `layout` cannot be moved by a run-time size")]
    MovedAtLaunch,
    #[error("the target cannot multiply these operands by `{0}`; it has {1}")]
    Instruction(&'static str, String),
    #[error(
        "`{0}` takes two loads of its types, each perhaps times a load of e8m0 that has an element for each 32 along the sum; the sum must be a multiple of 32, and the rows of a 4-bit or 6-bit input must run along it"
    )]
    NotScaled(&'static str),
    #[error(
        "`{0}` needs one dimension along each axis of the product, whose size is a power of two from 64 up, or along the result's rows in memory any multiple of 64"
    )]
    NoPanels(&'static str),
    #[error(
        "the sides of this tile must be powers of two; only an instruction that reads LDS takes others, along the result's rows in memory"
    )]
    OddTile,
    #[error("the target has no clusters; `sm_90a` has")]
    NoClusters,
    #[error("the tile is too small: each of its {waves} waves needs at least {least:?} for `{name}`")]
    TooSmall { waves: u64, least: [u64; 3], name: &'static str },
    #[error("the tile is too shallow: each of the {0} workitems must have an element of each operand to load")]
    TooShallow(u64),
    #[error("the tile needs {0} {1}, and the target allows {2}")]
    TooLarge(u64, &'static str, u64),
    #[error("a `contract` needs {wanted} waves of {wave_size} workitems, and the kernel has {workitems} workitems")]
    Waves { wanted: String, wave_size: u64, workitems: u64 },
    #[error(
        "in a tile kernel, each dimension of a `contract`'s result belongs to one operand; put `{0}` in the grid or a loop, or use `mul` and `reduce`"
    )]
    Batched(String),
}

/// Dimensions that are counted as one, and cut into tiles.
#[derive(Clone, Debug)]
pub(crate) struct TileAxis {
    /// Slowest first.
    pub members: Vec<Dim>,
    /// The points of one tile.
    pub extent: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TileSchedule {
    /// In the order in which workgroups run through them, slowest first.
    pub grid: Vec<TileAxis>,
    pub loops: Vec<TileAxis>,
    /// Leads from the grid's dimensions to the number of tiles that the one loop must run through, if that may be less than all.
    pub bound: Option<Path>,
    /// Whether the tiles along the grid's rows may take ever longer, as under a causal mask. Each is then paired with its mirror image.
    pub is_folded: bool,
    /// Whether the grid's first axis counts the pieces of a [merged launch](merged), along y.
    pub is_merged: bool,
    /// For a pointwise map with one store.
    pub skew: Option<Skew>,
    pub workitems: u32,
    /// The workgroups of a cluster that those lie across, if several.
    pub across: Option<u32>,
    /// The workgroups that a compute unit should be made to hold.
    pub resident: Option<u32>,
    /// For each DFT, by its result.
    pub radices: FxHashMap<Value, Vec<u64>>,
    /// The layouts that some values are to have. Their abstract axes are the grid's.
    pub layouts: FxHashMap<Value, Layout>,
    /// The same for the stores, in order, if they have any.
    pub store_layouts: Vec<Layout>,
    /// For every contraction. The grid's last two axes are its rows and its columns.
    pub hints: ContractHints,
}

/// A piece of a product's sum is whole blocks of this many terms, as its tiles and the reference's error bound are.
pub(crate) const PIECE_BLOCK: u64 = 128;

/// How the dimensions of a sum or a scan are shared among workgroups.
pub(crate) struct Pieces {
    /// Slowest first.
    pub over: Vec<Dim>,
    pub cut: Cut,
    /// Whether other dimensions are faster in memory.
    pub is_columns: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Cut {
    /// Into pieces of this length.
    Length(u64),
    /// Into at most this many pieces.
    Count(u64),
}

/// What a user or a retry asks of a map's schedule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileOptions {
    /// About how much data a pointwise workgroup moves.
    pub bytes: u32,
    /// The most workitems of such a workgroup.
    pub workitems: Option<u32>,
    /// How many candidates to pass over. Each needs fewer registers than the one before.
    pub rank: usize,
    pub hint: KernelHint,
    /// Whether the map only moves data.
    pub is_copy: bool,
}

impl TileOptions {
    /// The hint's points, as a power of two up to `most`.
    fn hinted_points(&self, most: u64) -> Option<u64> {
        self.hint.points.map(|points| (u64::from(points).next_power_of_two().min(most) >> self.rank.min(4)).max(64))
    }

    fn hinted_workitems(&self, machine: &Machine) -> Option<u64> {
        let allowed = |count: u32| {
            u64::from(count)
                .next_power_of_two()
                .min(machine.max_block[0].min(1024).into())
                .max(machine.wave_size.into())
        };
        self.hint.workitems.map(allowed)
    }
}

impl TileSchedule {
    fn new(grid: Vec<TileAxis>, workitems: u64) -> Self {
        Self { grid, workitems: workitems as u32, ..Self::default() }
    }

    /// That of a map which is to share a launch.
    pub fn merged(program: &Program, map: &TensorMap, merged: Merged) -> Result<Self, TileError> {
        slices::merged(program, map, merged)
    }

    /// The schedule of a map that `legalize` has passed.
    pub fn choose(
        program: &mut Program,
        map: &TensorMap,
        options: &TileOptions,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let domains = Domains::new(program, map.body());
        let stored = store_domains(program, map.body(), &domains);
        let domain: &[Dim] = stored.first().map_or(&[], Vec::as_slice);
        if let Some(streaming) = Streaming::of(program, map.body()) {
            Ok(streaming::schedule(program, map.body(), &streaming, options.rank, machine)?)
        } else if contractions(map.body()).next().is_some() {
            product::schedule(program, map.body(), &domains, domain, options.rank, machine)
        } else if map.ops().iter().any(|op| matches!(op.kind, OpKind::ReduceOver(..) | OpKind::ScanOver(..))) {
            Ok(reduction::schedule(program, map.body(), &domains, options, machine)?)
        } else if map.is_pointwise() && stored.len() <= 1 {
            Ok(pointwise::schedule(program, map, &domains, domain, options, machine)?)
        } else {
            slices::schedule(program, map, options, machine)
        }
    }
}

/// The most points that `dims` can have, if that is not huge.
fn greatest_points(program: &Program, dims: &[Dim]) -> u64 {
    const HUGE: u64 = 1 << 20;
    let greatest = |&dim: &Dim| program.exprs().range(program[dim].size).hi.clamp(1, HUGE.into()) as u64;
    dims.iter().map(greatest).fold(1, |points, size| (points * size).min(HUGE))
}

/// The workitems for a tile of this many points, where nothing else decides.
fn usual_workitems(points: u64, machine: &Machine) -> u64 {
    let with = |each: u64| points.div_ceil(each).next_power_of_two();
    with(8).min(256).max(with(32)).min(machine.max_block[0].into()).max(machine.wave_size.into())
}
