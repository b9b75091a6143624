//! One axis of a schedule, cut into tiles.

use crate::analysis::counted_as_one;
use crate::schedule::TileAxis;
use ordinate_ir::{Dim, Expr, Program, Role};
use rustc_hash::FxHashMap;

/// An axis of the schedule, in the graph.
pub(super) struct CutAxis {
    pub name: String,
    pub members: Vec<Dim>,
    /// The members, counted as one.
    pub whole: Dim,
    /// The index within a tile, unless that is one point across.
    pub place: Option<Dim>,
    pub extent: u64,
    pub tiles: Expr,
    /// Whether the last tile may reach past the end.
    pub is_ragged: bool,
}

impl CutAxis {
    /// With `is_padded`, even an axis with no members has its extent. A skewed one has a `margin`, and rows that start up to so `early`.
    pub fn new(
        program: &mut Program,
        axis: &TileAxis,
        stand_ins: &FxHashMap<Dim, Dim>,
        is_padded: bool,
        [margin, early]: [u64; 2],
    ) -> Self {
        let names: Vec<&str> = axis.members.iter().map(|&member| program[member].name.as_str()).collect();
        let name = if names.is_empty() { "point".to_owned() } else { names.join("_") };
        let members: Vec<Dim> = axis.members.iter().map(|member| stand_ins[member]).collect();
        let (size, whole) = (program.product_of_sizes(&members), counted_as_one(program, &name, &members));
        let extent = if members.is_empty() && !is_padded { 1 } else { axis.extent };
        let place = (extent > 1).then(|| program.dim(&format!("{name}.place"), extent + margin));
        let size = (program.exprs_mut().terms().of(size) + early).expr();
        // An empty axis has one tile, with nothing in it.
        let (facts, tiles) = (program.exprs().facts(size), program.exprs_mut().terms().of(size).div_ceil(extent));
        let tiles = if facts.range.lo < 1 { tiles.max(1) } else { tiles }.expr();
        let is_ragged = early > 0 || facts.range.lo < 1 || !facts.divisor.is_multiple_of(extent.into());
        Self { name, members: axis.members.clone(), whole, place, extent, tiles, is_ragged }
    }

    /// A new dimension that numbers the tiles.
    pub fn number(&self, program: &mut Program, role: Role) -> Dim {
        let number = program.add_dim(&format!("{}.tile", self.name), role, self.tiles);
        match self.place {
            None if !self.is_ragged => program.pass_through(number, self.whole),
            place => program.flatten(Vec::from_iter([number].into_iter().chain(place)), self.whole),
        };
        number
    }

    pub fn is_in(&self, dims: &[Dim]) -> bool {
        self.members.iter().any(|member| dims.contains(member))
    }
}
