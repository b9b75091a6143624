//! Which workitem holds which element of a tile, as the instruction's own layouts extended by more bits.

use super::product::Factor;
use super::tiling::Tiling;
use ordinate_ir::{AccessMode, Axis, CoordGraph, Dim, IndexBit, Role};
use std::ops::Range;

/// The axis that is summed over. Axes 0 and 1 are `m` and `n`.
pub(super) const K: usize = 2;

/// An axis, and a bit of its index. `None` stands for copies.
type Bit = Option<(usize, u32)>;

fn bit_of(bit: &IndexBit) -> Bit {
    match *bit {
        IndexBit::M(shift) => Some((0, shift)),
        IndexBit::N(shift) => Some((1, shift)),
        IndexBit::K(shift) => Some((K, shift)),
        IndexBit::Copy => None,
    }
}

fn bits(axis: usize, shifts: Range<u32>) -> Vec<Bit> {
    shifts.map(|shift| Some((axis, shift))).collect()
}

/// What each bit of a workitem's id and of an element's place stands for, lowest first.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    workitem: Vec<Bit>,
    registers: Vec<Bit>,
}

/// Runs of bits that continue each other, each as its first bit and its size, slowest first.
fn digits(bits: &[Bit]) -> Vec<(Bit, u64)> {
    let runs = bits.chunk_by(|low, high| low.map(|(axis, shift)| (axis, shift + 1)) == *high);
    runs.rev().map(|run| (run[0], 1 << run.len())).collect()
}

impl Layout {
    pub fn elements(&self) -> usize {
        1 << self.registers.len()
    }

    /// Adds the layout's transforms. Returns where it starts, and its index along each of `axes` of `tile`,
    /// with `depth` added along the sum.
    pub fn add_to(
        &self,
        graph: &mut CoordGraph,
        name: &str,
        tile: [u64; 3],
        axes: [usize; 2],
        depth: u64,
    ) -> (Vec<Dim>, [Dim; 2]) {
        let lane = graph.add_dim(&format!("{name}.lane"), Role::Workitem(Axis::X), 1u64 << self.workitem.len());
        let [of_lane, registers] =
            [(&self.workitem, Role::Linear, "digit"), (&self.registers, Role::Register, "element")].map(
                |(bits, role, kind)| -> Vec<(Bit, Dim)> {
                    let dim = |(bit, size): (Bit, u64)| (bit, graph.add_dim(&format!("{name}.{kind}"), role, size));
                    digits(bits).into_iter().map(dim).collect()
                },
            );
        graph.tile(lane, of_lane.iter().map(|digit| digit.1).collect::<Vec<_>>());
        let places = axes.map(|axis| {
            let place = graph.dim(&format!("{name}.{}", ["m", "n", "k"][axis]), tile[axis]);
            let term =
                |&(bit, dim): &(Bit, Dim)| bit.filter(|bit| bit.0 == axis).map(|(_, shift)| (dim, 1u64 << shift));
            let mut terms: Vec<(Dim, u64)> = of_lane.iter().chain(&registers).filter_map(term).collect();
            terms.extend(terms.is_empty().then_some((lane, 0)));
            let (parts, strides): (Vec<Dim>, Vec<u64>) = terms.into_iter().unzip();
            graph.join(parts, place, strides, if axis == K { depth } else { 0 });
            place
        });
        ([lane].into_iter().chain(registers.into_iter().map(|digit| digit.1)).collect(), places)
    }

    /// The rows that lanes must name for a load of matrices to give this layout, if LDS runs along `axis`.
    pub fn as_matrix_rows(&self, axis: usize) -> Option<(Self, AccessMode)> {
        let ([l0, l1, l2, l3, l4, waves @ ..], [r0, r1, r2, rest @ ..]) = (&self.workitem[..], &self.registers[..])
        else {
            return None;
        };
        let (columns, rows) = ([*r0, *l0, *l1], [*l2, *l3, *l4]);
        let ways = [(columns, rows, AccessMode::Matrices), (rows, columns, AccessMode::TransposedMatrices)];
        let (along, across, mode) = ways.into_iter().find(|way| way.0[..] == bits(axis, 0..3))?;
        Some((Self { workitem: [&across, &[*r1, *r2][..], waves].concat(), registers: [&along, rest].concat() }, mode))
    }

    /// The layout in which each workitem has twice as many neighbours, if its own are `run` and lanes have the next.
    pub fn with_longer_runs(&self, run: u64) -> Option<Self> {
        let (axis, length) = (self.registers.first().copied()??.0, run.ilog2());
        let find = |bits: &[Bit], shift: u32| bits.iter().position(|&bit| bit == Some((axis, shift)));
        let (lane, register) =
            (find(&self.workitem, length)?, (length..32).find_map(|shift| find(&self.registers, shift))?);
        let mut longer = self.clone();
        std::mem::swap(&mut longer.workitem[lane], &mut longer.registers[register]);
        Some(longer)
    }

    /// How many neighbours along one axis a workitem's first elements are.
    pub fn run(&self) -> u64 {
        digits(&self.registers).pop().filter(|digit| matches!(digit.0, Some((_, 0)))).map_or(1, |digit| digit.1)
    }
}

impl Tiling {
    /// The bits of `m` or `n` beyond the instruction's that number a unit's fragments, a wave's units, and the waves.
    fn outer_bits(&self, axis: usize) -> [Vec<Bit>; 3] {
        let mut rest = bits(axis, self.instruction.shape()[axis].ilog2()..self.tile[axis].ilog2()).into_iter();
        let mut take = |count: u64| -> Vec<Bit> { rest.by_ref().take(count.ilog2() as usize).collect() };
        // Where a lane is a unit of its own, it takes neighbours, which one access moves.
        let neighbours = if self.instruction.lanes() == 1 { self.fragments(axis).min(self.widest_vector) } else { 1 };
        let (near, units) = (take(neighbours), take(self.units[axis]));
        [[near, take(self.fragments(axis) / neighbours)].concat(), units, take(self.waves[axis])]
    }

    /// The bits of a workitem's id above the instruction's lanes. Neighbouring units differ in `n` and `m` by
    /// turns, so that they share their reads of both factors.
    fn unit_bits(&self) -> Vec<Bit> {
        let [[_, row_units, row_waves], [_, column_units, column_waves]] = [0, 1].map(|axis| self.outer_bits(axis));
        let by_turns =
            (0..column_units.len()).flat_map(|bit| column_units.get(bit).into_iter().chain(row_units.get(bit)));
        by_turns.copied().chain(column_waves).chain(row_waves).collect()
    }

    /// The sums.
    pub fn sums(&self) -> Layout {
        let fragment = self.instruction.fragments[2];
        let [[rows, ..], [columns, ..]] = [0, 1].map(|axis| self.outer_bits(axis));
        Layout {
            workitem: fragment.lanes.iter().map(bit_of).chain(self.unit_bits()).collect(),
            registers: fragment.registers.iter().map(bit_of).chain(columns).chain(rows).collect(),
        }
    }

    /// The fragments of one factor that one read of LDS gives.
    ///
    /// A sum may be taken in any order, if both factors agree on it. So unless matrices are loaded, the bits of `k`
    /// are renumbered to make a lane's elements neighbours.
    pub fn factor(&self, side: usize) -> Layout {
        let (first, fragment) = (self.instruction.fragments[0], self.instruction.fragments[side]);
        let steps = bits(K, self.instruction.shape()[K].ilog2()..self.read_depth().ilog2());
        let order = first.registers.iter().map(bit_of).chain(steps.clone()).chain(first.lanes.iter().map(bit_of));
        let order: Vec<Bit> = order.filter(|bit| matches!(bit, Some((K, _))) && !self.loads_matrices).collect();
        let renumbered =
            |bit: Bit| order.iter().position(|&own| own == bit).map_or(bit, |shift| Some((K, shift as u32)));
        let units = self.unit_bits().into_iter().map(|bit| bit.filter(|bit| bit.0 == side));
        let [fragments, ..] = self.outer_bits(side);
        Layout {
            workitem: fragment.lanes.iter().map(bit_of).map(renumbered).chain(units).collect(),
            registers: fragment.registers.iter().map(bit_of).chain(steps).map(renumbered).chain(fragments).collect(),
        }
    }

    /// How a tile of one factor is fetched, for LDS that is to run along `lds_axis`.
    pub fn fetch(&self, side: usize, factor: &Factor, lds_axis: usize) -> Layout {
        let axes = if factor.is_along_sum { [K, side] } else { [side, K] };
        let [mut fast, mut slow] = axes.map(|axis| bits(axis, 0..self.tile[axis].ilog2()).into_iter());
        let held = (self.tile[side] * self.tile[K] / self.workitems()).ilog2() as usize;
        let (vector, widest) = (factor.vector.ilog2() as usize, self.widest_vector.ilog2() as usize);
        // To turn the tile, each workitem takes a block, and neighbours complete its rows in LDS. A copy cannot turn a block.
        let (along, across, completed) = match (lds_axis != axes[0], self.is_async) {
            (false, _) => (vector.min(held), 0, 0),
            (true, true) => (0, 0, widest),
            (true, false) => {
                let along = vector.min(held.div_ceil(2));
                let across = widest.min(held - along);
                (along, across, widest - across)
            }
        };
        let mut registers: Vec<Bit> = fast.by_ref().take(along).chain(slow.by_ref().take(across)).collect();
        let mut workitem: Vec<Bit> = slow.by_ref().take(completed).collect();
        workitem.extend(fast.chain(slow));
        registers.extend(workitem.split_off(self.workitems().ilog2() as usize));
        Layout { workitem, registers }
    }
}
