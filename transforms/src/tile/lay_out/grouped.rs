//! What an instruction with scales takes once for several points of `k`: a block's scale, or the bytes of packed elements.
//!
//! Such a tile has no value of its own in the tile kernel. It gets a shorter dimension in place of `k`, and is loaded along that.

use super::layouts::{LayoutId, Layouts, shape};
use crate::analysis::{Addresses, typical_points};
use ordinate_ir::{Dim, KernelBuilder, Layout, LayoutAxis, MapError, MatrixInstruction, Value, View};

/// A tile of one operand, in the layout that it was loaded in.
pub(super) struct Loaded {
    pub value: Value,
    pub layout: LayoutId,
    /// The operand's own dimensions, and those along the sum.
    pub dims: [Vec<Dim>; 2],
}

/// So many points along `k`, and the elements that hold them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Group {
    pub points: u64,
    pub held: u64,
}

impl Group {
    pub const ONE: Self = Self { points: 1, held: 1 };
    pub const SCALE: Self = Self { points: MatrixInstruction::BLOCK, held: 1 };

    /// A lane takes a whole block of 6-bit factors, so that where each starts in its byte is a constant.
    pub fn of_factors(instruction: &MatrixInstruction, side: usize) -> Self {
        let points = match instruction.inputs()[side].bits() {
            4 => 2,
            6 => MatrixInstruction::BLOCK,
            _ => 1,
        };
        Self { points, held: instruction.carrier(side, points as usize).1 as u64 }
    }

    pub fn held_of(self, points: u64) -> u64 {
        points / self.points * self.held
    }
}

/// Loads `view` at the first point of `k` that starts in each element of each `group`, for all of `own`.
pub(super) fn load(
    builder: &mut KernelBuilder<'_>,
    layouts: &mut Layouts<'_>,
    view: &View,
    (own, k): (&[Dim], Dim),
    (group, widest): (Group, u64),
) -> Result<Loaded, MapError> {
    let program = builder.program_mut();
    let (count, mut addresses) =
        (group.held_of(program.static_size(k).unwrap_or(group.points)), Addresses::new(program));
    // A step along `k` may stay in its group, so the rows tell which axis is the faster.
    let strides = addresses.strides(view)?;
    let are_rows_fastest = strides.fastest().is_some_and(|dim| dim != k && strides.of(dim) == 1);
    let mut bits = Vec::new();
    if let (&[rows], Group::SCALE) = (own, group) {
        for (dim, size, unit) in [(rows, typical_points(program, [rows]), 1), (k, count, group.points)] {
            for shift in 0..size.ilog2() * u32::from(size.is_power_of_two()) {
                bits.push((addresses.distance(view, dim, unit << shift)?, dim, 1 << shift));
            }
        }
    }
    let (groups, first) = (program.dim("k.group", count), program.dim_like(k));
    let formulas = program.formulas([groups], |at| {
        vec![at[0] / group.held * group.points + (at[0] % group.held * group.points).div_ceil(group.held)]
    });
    program.custom([groups], [first], formulas, None);

    let order = if are_rows_fastest { [&[groups], own].concat() } else { [own, &[groups]].concat() };
    let shape = shape(program, &order);
    let each = typical_points(program, order.iter().copied()) / layouts.workitems;
    let vector = 1 << shape[shape.len() - 1].1.trailing_zeros().min(each.clamp(1, widest).ilog2());
    let layout = if each > 0 && 1 << bits.len() == each * layouts.workitems {
        // Scales are often swizzled, so their bits are dealt out in the order that memory has them.
        bits.sort_unstable();
        let digit = |&(_, dim, stride): &(u128, Dim, u64)| {
            Some(LayoutAxis::Dim(if dim == k { groups } else { dim }).digit(stride, 2))
        };
        let mut registers = Vec::from_iter(bits.iter().map(digit));
        let near = each.min(widest).ilog2() as usize;
        let workitem = Vec::from_iter(registers.drain(near..near + layouts.workitems.ilog2() as usize));
        Layout::from_digits([(LayoutAxis::Workitem, workitem), (LayoutAxis::Register, registers)])
    } else {
        Layout::blocked(&shape, layouts.workitems, if group.held > 1 { group.held } else { vector })
    };
    let layout = layouts.add_fixed("fetch", layout);

    let mut substitution = layouts.reading(program, layout)?;
    substitution.dims.insert(k, first);
    let view = substitution.view(program, view)?;
    Ok(Loaded { value: builder.load(view), layout, dims: [own.to_vec(), vec![groups]] })
}
