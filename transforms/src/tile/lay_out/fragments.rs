//! The layouts of a contraction: the instruction's own, extended by more bits for its repeats and for the waves.
//!
//! They are over the abstract axes `M`, `N` and `K`. Each is built from what the bits of a workitem's id and of a register's
//! number stand for, lowest first.

use super::grouped::Group;
use crate::schedule::{MatrixTiling, Operand};
use ordinate_ir::LayoutAxis::{Abstract, Register, Workitem};
use ordinate_ir::{Digit, Fragment, IndexBit, Layout, LayoutAxis};
use std::ops::Range;

/// The axis that is summed over. Axes 0 and 1 are `m` and `n`.
pub(super) const K: usize = 2;

/// Numbers the reads of LDS that cover a tile's depth.
pub(super) const READ: LayoutAxis = Abstract(3);

/// `None` is a bit of copies.
type Bits = Vec<Option<Digit>>;

fn bits(axis: usize, shifts: Range<u32>) -> Bits {
    shifts.map(|shift| Some(Abstract(axis).digit(1 << shift, 2))).collect()
}

/// All the digits of an axis from a stride on: bits, and last whatever odd factor its extent has.
fn digits(axis: usize, stride: u64, extent: u64) -> Bits {
    let (count, odd) = (extent.trailing_zeros(), extent >> extent.trailing_zeros());
    let last = (odd > 1).then(|| Some(Abstract(axis).digit(1 << count, odd)));
    bits(axis, stride.ilog2()..count).into_iter().chain(last).collect()
}

fn own_bits(bits: &[IndexBit]) -> impl Iterator<Item = Option<Digit>> {
    bits.iter().map(|bit| bit.digit())
}

/// The bits of `m` or `n` beyond the instruction's that number a unit's fragments, a wave's units, and the waves.
fn outer_bits(tiling: &MatrixTiling, axis: usize) -> [Bits; 3] {
    let mut stride = tiling.instruction.shape()[axis] as u64;
    let mut take = |count: u64| -> Bits {
        let first = stride;
        stride *= count;
        let unit = |digit: Option<Digit>| digit.map(|own| own.axis.digit(own.stride * first, own.size));
        digits(axis, 1, count).into_iter().map(unit).collect()
    };
    // Lanes that are units of their own come above the neighbours. So do an instruction's, in `spread`.
    let neighbours = neighbours(tiling, axis);
    let (near, units) = (take(neighbours), take(tiling.units[axis]));
    [[near, take(tiling.fragments(axis) / neighbours)].concat(), units, take(tiling.waves[axis])]
}

/// How many of the fragments along an axis are neighbours.
fn neighbours(tiling: &MatrixTiling, axis: usize) -> u64 {
    tiling.fragments(axis).min(tiling.neighbours[axis])
}

/// Moves the bits that number neighbouring fragments below the instruction's own.
fn spread(tiling: &MatrixTiling, bits: Bits) -> Bits {
    let moved = |bit: Digit| {
        let Abstract(axis @ ..K) = bit.axis else { return bit };
        let (own, neighbours) = (tiling.instruction.shape()[axis] as u64, neighbours(tiling, axis));
        match bit.stride {
            stride if stride < own => bit.axis.digit(stride * neighbours, bit.size),
            stride if stride < own * neighbours => bit.axis.digit(stride / own, bit.size),
            _ => bit,
        }
    };
    bits.into_iter().map(|bit| bit.map(moved)).collect()
}

/// The bits of a workitem's id above the instruction's lanes. Neighbouring units differ in `n` and `m` by
/// turns, so that they share their reads of both operands.
fn unit_bits(tiling: &MatrixTiling) -> Bits {
    let [[_, row_units, row_waves], [_, column_units, column_waves]] = [0, 1].map(|axis| outer_bits(tiling, axis));
    let by_turns = (0..column_units.len()).flat_map(|bit| column_units.get(bit).into_iter().chain(row_units.get(bit)));
    by_turns.copied().chain(column_waves).chain(row_waves).collect()
}

pub(super) fn accumulator(tiling: &MatrixTiling) -> Layout {
    let fragment = tiling.instruction.fragments[2];
    let [[rows, ..], [columns, ..]] = [0, 1].map(|axis| outer_bits(tiling, axis));
    let workitem: Bits = own_bits(fragment.lanes).chain(unit_bits(tiling)).collect();
    Layout::from_digits([
        (Workitem, spread(tiling, workitem)),
        (Register, spread(tiling, own_bits(fragment.registers).chain(columns).chain(rows).collect())),
    ])
}

/// The fragments of one operand, for each [`READ`].
pub(super) fn operand(tiling: &MatrixTiling, side: usize) -> Layout {
    in_groups(tiling, (side, tiling.instruction.fragments[side]), Group::ONE)
}

/// The same for a `fragment` of which only some elements are held for each `group` along `k`. That axis then counts those.
pub(super) fn in_groups(tiling: &MatrixTiling, of: (usize, Fragment), group: Group) -> Layout {
    Layout::from_digits([Workitem, Register, READ].into_iter().zip(fragment_bits(tiling, of, group)))
}

/// The bits of the workitem, of the register and of the read.
///
/// A sum may be taken in any order, if both operands agree on it. So unless the hardware reads matrices or blocks have scales, the bits of `k`
/// are renumbered to make a lane's elements neighbours.
fn fragment_bits(tiling: &MatrixTiling, (side, fragment): (usize, Fragment), group: Group) -> [Bits; 3] {
    let (first, keeps_order) = (
        tiling.instruction.fragments[0],
        tiling.loads_matrices || tiling.instruction.reads_lds || tiling.instruction.scales.is_some(),
    );
    let steps = bits(K, tiling.instruction.shape()[K].ilog2()..tiling.read_depth().ilog2());
    let is_along = |bit: &Option<Digit>, axis: usize| bit.is_some_and(|bit| bit.axis == Abstract(axis));
    let order = own_bits(first.registers).chain(steps.clone()).chain(own_bits(first.lanes));
    let order: Bits = order.filter(|bit| is_along(bit, K) && !keeps_order).collect();
    let renumbered = |bit: Option<Digit>| {
        order.iter().position(|&own| own == bit).map_or(bit, |shift| Some(Abstract(K).digit(1 << shift, 2)))
    };
    let units = unit_bits(tiling).into_iter().map(|bit| bit.filter(|_| is_along(&bit, side)));
    let [fragments, ..] = outer_bits(tiling, side);
    let grouped = |bit: Option<Digit>| match bit {
        Some(own) if is_along(&bit, K) => match own.stride {
            stride if stride >= group.points => Some(Some(own.axis.digit(group.held_of(stride), 2))),
            1 if group.held > 1 => Some(Some(own.axis.digit(1, group.held))),
            _ => None,
        },
        _ => Some(bit),
    };
    let steps: Bits = own_bits(fragment.registers).chain(steps).map(renumbered).collect();
    let registers = if group == Group::SCALE { [fragments, steps] } else { [steps, fragments] };
    let all: [Bits; 3] = [
        own_bits(fragment.lanes).map(renumbered).chain(units).collect(),
        registers.concat(),
        bits(K, tiling.read_depth().ilog2()..tiling.tile[K].ilog2()),
    ];
    all.map(|bits| spread(tiling, bits).into_iter().filter_map(grouped).collect())
}

/// How a tile of one operand is fetched from memory. A private one comes as its fragments, one read after another.
pub(super) fn fetch(tiling: &MatrixTiling, side: usize, own: &Operand) -> Layout {
    if tiling.is_private[side] {
        let [workitem, registers, reads] =
            fragment_bits(tiling, (side, tiling.instruction.fragments[side]), Group::ONE);
        return Layout::from_digits([(Workitem, workitem), (Register, [registers, reads].concat())]);
    }
    let axes = if own.is_k_contiguous { [K, side] } else { [side, K] };
    // The axis that LDS will run along. `cp.async` transposes only element by element, which pays for FMAs, whose reads are many.
    let loads_matrices = tiling.instruction.reads_lds && tiling.element_bytes == 2
        || own.is_read_across
        || tiling.loads_matrices && operand(tiling, side).registers() >= 8;
    let lds_axis = match (tiling.instruction.lanes(), tiling.is_async) {
        (1, is_async) if !is_async || tiling.element_bytes >= 4 => side,
        (_, false) if !loads_matrices => K,
        _ => axes[0],
    };
    let [mut fast, mut slow] = axes.map(|axis| bits(axis, 0..tiling.tile[axis].trailing_zeros()).into_iter());
    let held = (tiling.tile[side] * tiling.tile[K] / tiling.workitems()).trailing_zeros() as usize;
    let (vector, widest) = (own.vector.ilog2() as usize, tiling.widest_vector.ilog2() as usize);
    // To transpose the tile, each workitem takes a block, and its neighbours complete the block's rows in LDS.
    let (along, across, completed) = match (lds_axis != axes[0], tiling.is_async) {
        (false, _) => (vector.min(held), 0, 0),
        (true, true) => (0, 0, widest),
        (true, false) => {
            let along = vector.min(held.div_ceil(2));
            let across = widest.min(held - along);
            (along, across, widest - across)
        }
    };
    let mut registers: Bits = fast.by_ref().take(along).chain(slow.by_ref().take(across)).collect();
    let mut workitem: Bits = slow.by_ref().take(completed).collect();
    workitem.extend(fast.chain(slow));
    registers.extend(workitem.split_off(tiling.workitems().ilog2() as usize));
    registers.extend(digits(side, 1 << tiling.tile[side].trailing_zeros(), tiling.tile[side]));
    Layout::from_digits([(Workitem, workitem), (Register, registers)])
}

/// How many neighbours a workitem's first registers hold, and the layout in which they are twice as many: a bit of the lane
/// and one of the register change places.
pub(super) fn with_longer_runs(layout: &Layout, wave_size: u64) -> Option<(u64, Layout)> {
    layout.registers().is_power_of_two().then_some(())?;
    let first = layout.inverse().sources_of(Register.digit(1, 2))?[0];
    let holder = |shift: u32| Some(layout.sources_of(first.axis.digit(1 << shift, 2))?[0]);
    let length =
        (0..).find(|&shift| holder(shift) != Some(Register.digit(1 << shift, 2))).filter(|&length| length > 0)?;
    let lane = holder(length).filter(|digit| digit.axis == Workitem && digit.stride < wave_size)?;
    let register = (length..32).filter_map(holder).find(|digit| digit.axis == Register)?;
    let swapped = |digit: Digit| {
        Some(if digit == lane {
            register
        } else if digit == register {
            lane
        } else {
            digit
        })
    };
    let sources = layout.deals().iter().flat_map(|deal| &deal.from);
    let all_bits = |axis: LayoutAxis| {
        let end = sources.clone().filter(|digit| digit.axis == axis).map(|digit| digit.end()).max().unwrap_or(1);
        (axis, Vec::from_iter((0..end.ilog2()).map(|shift| swapped(axis.digit(1 << shift, 2)))))
    };
    Some((1 << length, Layout::from_digits([Workitem, Register].map(all_bits)).then(layout)?))
}
