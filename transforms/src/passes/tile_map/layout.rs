//! Layouts: which workitem holds which points of a workgroup's tile.

use crate::passes::tensor::{Outline, Site, Tiling, Traffic};
use ordinate_ir::{Axis, Dim, Exchange, MapError, Program, Role};
use std::cmp::Reverse;

/// One axis of a tile: a dimension of the slice, or `None` for the slice's place in the tile.
pub(super) type TileAxis = Option<Dim>;

#[derive(Clone)]
pub(super) struct Layout {
    /// It starts at the workgroup, the workitem and the registers.
    pub site: Site,
    /// Which of the tile's slices a point is in.
    pub place: Dim,
    /// What neighbouring lanes run through, fastest first, and how far.
    pub lanes: Vec<(TileAxis, u64)>,
}

/// One pass of butterflies, as Stockham arranged them. Of a transform of `n` points, `done` are
/// combined already. Input `j` of butterfly `(rest, bin)` is point `j * n / radix + rest * done + bin`,
/// and output `k` is point `(rest * radix + k) * done + bin`.
pub(super) struct Stage {
    pub input: Layout,
    pub output: Layout,
    /// The workitem, and the register that counts its butterflies.
    pub butterflies: [Dim; 2],
    pub bin: Dim,
}

pub(super) struct Tile<'a> {
    pub outline: &'a Outline,
    pub tiling: &'a Tiling,
    pub workgroup: Dim,
}

fn size(program: &Program, dim: Dim) -> u64 {
    program.static_size(dim).unwrap_or(1)
}

impl Tile<'_> {
    /// The dimensions of a domain that lie within a slice.
    pub fn space(&self, domain: &[Dim]) -> Vec<Dim> {
        domain.iter().copied().filter(|dim| !self.outline.batch.contains(dim)).collect()
    }

    fn stride(&self, traffic: &Traffic, axis: TileAxis) -> u64 {
        axis.or(self.outline.batch.last().copied()).map_or(0, |dim| traffic.strides.of(dim))
    }

    /// The tile's axes as they lie in memory, slowest first.
    pub fn order(&self, space: &[Dim], traffic: Option<&Traffic>) -> Vec<TileAxis> {
        let mut order: Vec<TileAxis> = [None].into_iter().chain(space.iter().copied().map(Some)).collect();
        if let Some(traffic) = traffic {
            let stride =
                |axis: TileAxis| if axis.is_none() && self.tiling.slices == 1 { 0 } else { self.stride(traffic, axis) };
            order.sort_by_key(|&axis| Reverse(stride(axis).wrapping_sub(1)));
        }
        order
    }

    /// The contiguous bytes that neighbouring lanes touch.
    pub fn run(&self, lanes: &[(TileAxis, u64)], traffic: &Traffic) -> u64 {
        traffic.run(lanes.iter().map(|&(axis, count)| (self.stride(traffic, axis), count)))
    }

    pub fn lanes(&self, program: &Program, order: &[TileAxis]) -> Vec<(TileAxis, u64)> {
        order.iter().rev().map(|&axis| (axis, axis.map_or(self.tiling.slices, |dim| size(program, dim)))).collect()
    }

    fn site(&self, program: &mut Program, own: &[Dim], place: Dim) -> Site {
        let mut site = Site { starts: [&[self.workgroup], own].concat(), ..Site::default() };
        let batch: Vec<Dim> = self.outline.batch.iter().map(|&dim| program.dim_like(dim)).collect();
        if !batch.is_empty() {
            let slice = program.dim("slice", self.outline.workload.batch);
            program.flatten([self.workgroup, place], slice);
            program.tile(slice, &batch);
        }
        site.dims.extend(self.outline.batch.iter().copied().zip(batch));
        site
    }

    /// Deals `digits` out to `lanes` in turns. Returns the register that counts the turns.
    fn deal(program: &mut Program, lanes: Dim, digits: &[Dim]) -> Dim {
        let points: u64 = digits.iter().map(|&dim| size(program, dim)).product();
        let turns = points.div_ceil(size(program, lanes));
        let turn = program.add_dim("turn", Role::Register, turns);
        let position = program.dim("position", points);
        program.flatten([turn, lanes], position);
        program.tile(position, digits);
        turn
    }

    /// The workitems take the tile's points in turns, in this order.
    pub fn flat(&self, program: &mut Program, order: &[TileAxis]) -> Layout {
        let (workitem, place) = (
            program.add_dim("workitem", Role::Workitem(Axis::X), self.tiling.workitems),
            program.dim("place", self.tiling.slices),
        );
        let digits: Vec<Dim> = order.iter().map(|axis| axis.map_or(place, |dim| program.dim_like(dim))).collect();
        let turn = Self::deal(program, workitem, &digits);
        let mut site = self.site(program, &[workitem, turn], place);
        site.guarded.extend((order.len() == 1 && self.outline.batch.is_empty()).then_some(place));
        site.dims.extend(order.iter().zip(digits).filter_map(|(&axis, digit)| Some((axis?, digit))));
        Layout { site, place, lanes: self.lanes(program, order) }
    }

    /// Each slice has workitems of its own. They are neighbours, unless the slices are columns that lie side by side.
    pub fn stage(&self, program: &mut Program, order: &[TileAxis], axis: Dim, radix: u64, done: u64) -> Stage {
        let (slices, length) = (self.tiling.slices, size(program, axis));
        let workitem = program.add_dim("workitem", Role::Workitem(Axis::X), self.tiling.workitems);
        let (place, member) = (program.dim("place", slices), program.dim("member", self.tiling.workitems / slices));
        let is_columns = order.last() == Some(&None);
        program.tile(workitem, if is_columns { [member, place] } else { [place, member] });
        let butterfly = program.dim("butterfly", length / radix);
        let space: Vec<Dim> = order.iter().flatten().copied().collect();
        let digits: Vec<Dim> =
            space.iter().map(|&dim| if dim == axis { butterfly } else { program.dim_like(dim) }).collect();
        let (turn, leg) = (Self::deal(program, member, &digits), program.add_dim("leg", Role::Register, radix));
        let (rest, bin) = (program.dim("rest", length / radix / done), program.dim("bin", done));
        let [read, written] = [(); 2].map(|()| program.dim_like(axis));
        program.tile(butterfly, [rest, bin]);
        program.flatten([leg, butterfly], read);
        program.flatten([rest, leg, bin], written);

        let mut site = self.site(program, &[workitem, turn, leg], place);
        site.dims.extend(space.iter().copied().zip(digits.iter().copied()));
        let mut lanes: Vec<(TileAxis, u64)> =
            space.iter().zip(digits).rev().map(|(&dim, digit)| (Some(dim), size(program, digit))).collect();
        lanes.insert(if is_columns { 0 } else { lanes.len() }, (None, slices));
        let [input, output] = [read, written].map(|point| {
            let mut site = site.clone();
            site.dims.insert(axis, point);
            Layout { site, place, lanes: lanes.clone() }
        });
        Stage { input, output, butterflies: [workitem, turn], bin }
    }

    /// The exchange of a value that varies over `space`. `cut` names an axis, and a length after
    /// which the source's writes jump, so that padding there is among what is tried.
    pub fn exchange(
        &self,
        program: &mut Program,
        layouts: [&Layout; 2],
        space: &[Dim],
        cut: Option<(Dim, u64)>,
    ) -> Result<Exchange, MapError> {
        let [mut source, mut target] = layouts.map(|layout| {
            let ends: Vec<Dim> =
                [layout.place].into_iter().chain(space.iter().map(|&dim| layout.site.renamed(dim))).collect();
            (layout.site.starts[1..].to_vec(), ends)
        });
        // From the same starts, both ways would lead to the tile.
        if source.0[0] == target.0[0] {
            let route = program.route(&target.0, &target.1)?;
            for start in &mut target.0 {
                let role = program[*start].role;
                *start = program.dim_like(*start);
                program.set_role(*start, role);
            }
            target.1 = program.splice(&route, &target.0);
        }
        let mut tile = Vec::new();
        let axes = [None].into_iter().chain(space.iter().copied().map(Some));
        for ((axis, held), wanted) in axes.zip(std::mem::take(&mut source.1)).zip(target.1) {
            let length = size(program, held);
            let digits = match cut.filter(|&(cut, run)| axis == Some(cut) && run < length) {
                Some((_, run)) => vec![program.dim("rest", length / run), program.dim("run", run)],
                None => vec![program.dim_like(held)],
            };
            program.tile(held, &digits);
            program.tile(wanted, &digits);
            tile.extend(digits);
        }
        Ok(Exchange::new(tile, source.0, target.0))
    }
}
