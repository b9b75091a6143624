//! Layouts in which neighbouring lanes touch neighbouring memory, and accesses that can be made as one.

use super::layouts::{shape, without};
use crate::Machine;
use crate::analysis::{Addresses, Traffic};
use ordinate_ir::{Block, Deal, Dim, Domains, Layout, LayoutAxis, MapError, OpKind, Path, Program, Role, View};
use rustc_hash::FxHashMap;

/// `dims` as they lie in the memory of `traffic`, slowest first.
pub(super) fn memory_order(dims: &[Dim], traffic: Option<&Traffic>) -> Vec<Dim> {
    traffic.map_or_else(|| dims.to_vec(), |traffic| traffic.strides.order(dims))
}

/// How many neighbours along the last of `order` a workitem should take, if it has `each` points in all.
pub(super) fn vector_width(
    program: &Program,
    order: &[Dim],
    traffic: Option<&Traffic>,
    each: u64,
    machine: &Machine,
) -> Result<u64, MapError> {
    let Some((traffic, &fastest)) = traffic.zip(order.last()).filter(|_| each > 1) else { return Ok(1) };
    let widest = machine.vector_elements(traffic.element_bytes as usize) as u64;
    Addresses::new(program).aligned_run(&traffic.view, fastest, widest.min(each))
}

/// The contiguous bytes that neighbouring lanes touch in a layout.
pub(super) fn run_bytes(layout: &Layout, traffic: &Traffic) -> u64 {
    let lane = |deal: &ordinate_ir::Deal| {
        deal.from.iter().filter(|own| own.axis == LayoutAxis::Workitem).map(|own| own.stride).min()
    };
    let mut deals: Vec<_> = layout.deals().iter().filter(|deal| lane(deal).is_some()).collect();
    deals.sort_by_key(|deal| lane(deal));
    let stride = |axis: LayoutAxis| if let LayoutAxis::Dim(dim) = axis { traffic.strides.of(dim) } else { 0 };
    let digits = deals.into_iter().flat_map(|deal| deal.to.iter().rev());
    traffic.run(digits.map(|digit| (stride(digit.axis).saturating_mul(digit.stride), digit.size)))
}

/// The workitems take turns at the points of `order`, `vector` at a time.
pub(super) fn blocked(program: &Program, order: &[Dim], workitems: u64, vector: u64) -> Layout {
    if order.is_empty() { Layout::default() } else { Layout::blocked(&shape(program, order), workitems, vector) }
}

/// The same, one point at a time, where each of so many `workgroups` keeps the points that it has in `like`. `None` unless one digit says which.
pub(super) fn blocked_like(
    program: &Program,
    order: &[Dim],
    like: &Layout,
    [workitems, workgroups]: [u64; 2],
) -> Option<Layout> {
    let size = workitems / workgroups;
    let member = like.deals().iter().find(|deal| deal.from == [LayoutAxis::Workitem.digit(size, workgroups)])?;
    let &[digit @ ordinate_ir::Digit { axis: LayoutAxis::Dim(dim), .. }] = &member.to[..] else { return None };
    let points = without(shape(program, order).into_iter().map(|(axis, size)| axis.digit(1, size)), Some(digit));
    let turns = points.iter().map(|own| own.size).product::<u64>().div_ceil(size);
    let own = Deal::new([LayoutAxis::Register.digit(1, turns), LayoutAxis::Workitem.digit(1, size)], points);
    order.contains(&dim).then(|| Layout::new([own, member.clone()]))
}

/// The accesses of a block that reach the two halves of pairs of reals, by their numbers, the lower first.
///
/// Each two become one access with another register, which lowering can make a vector.
pub(super) fn pairs(program: &Program, block: &Block, domains: &Domains) -> Result<Vec<[usize; 2]>, MapError> {
    let (mut addresses, mut open, mut pairs) = (Addresses::new(program), FxHashMap::default(), Vec::new());
    let mut was_store = false;
    for (number, op) in block.ops.iter().enumerate() {
        // The two are made at one place, which must not move either past another access.
        let is_store = matches!(op.kind, OpKind::Store(_));
        if !op.kind.blocks().is_empty()
            || op.kind.atomic().is_some()
            || op.kind.view().is_some() && std::mem::replace(&mut was_store, is_store) != is_store
        {
            open.clear();
        }
        let is_real = |view: &&View| {
            op.indices().is_empty() && view.mode.atomic().is_none() && program.buffer(view.buffer).scalar.is_float()
        };
        let Some(view) = op.kind.view().filter(is_real) else { continue };
        let ((sum, valid), domain) = (addresses.of(view)?, domains.of_op(program, op));
        let key = |offset: i128| (view.buffer, domain.clone(), sum.clone().offset(offset), valid);
        match open.remove(&key(-1)) {
            Some(lower) if addresses.strides(view)?.0.iter().all(|stride| stride.1 != 1) => pairs.push([lower, number]),
            _ => _ = open.insert(key(0), number),
        }
    }
    Ok(pairs)
}

/// The view of a pair whose lower half is `view`. Its last register runs through the two.
pub(super) fn paired(program: &mut Program, mut view: View) -> View {
    let (part, end) = (program.add_dim("part", Role::Register, 2), program.dim_like(view.path.to));
    program.join([view.path.to, part], end, [1, 1], 0);
    program.set_role(end, Role::User);
    view.path = Path::new([view.path.from, vec![part]].concat(), end);
    view
}
