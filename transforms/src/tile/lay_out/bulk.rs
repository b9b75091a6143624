//! Storing a product's result by a bulk copy. The waves only write it to LDS, and go on to their next tile while it leaves.

use super::assign::{Anchor, Assignment};
use super::layouts::{LayoutId, Layouts};
use crate::Machine;
use crate::analysis::{Addresses, DimSubstitution, contractions, typical_points};
use crate::lower::Staging;
use crate::schedule::{MatrixTiling, staged_loads};
use crate::tile::boxes::BoxedTile;
use crate::tile::pipeline::panels;
use ordinate_ir::{
    AccessMode, Dim, Holders, Kernel, KernelBuilder, MapError, Op, OpKind, Panel, Path, Program, Value, View,
};

/// The rows and the columns of the store `op`, if a bulk copy can make it from the layout `id`, and LDS has room beside the rings.
pub(super) fn stored_dims(
    program: &Program,
    (body, plan): (&Kernel, &Assignment<'_>),
    (op, id): (&Op, LayoutId),
    machine: &Machine,
) -> Option<[Dim; 2]> {
    let product =
        |op: &Op| if let Anchor::Contract(own) = plan.anchors.get(&op.results[0])? { Some(own) } else { None };
    let products = contractions(body).map(product).collect::<Option<Vec<_>>>()?;
    let (own, view) = (products.iter().find(|own| own.accumulator == id)?, op.kind.view()?);
    let [&[rows], &[columns], _] = own.product.dims() else { return None };
    let scalar = program.buffer(view.buffer).scalar;
    let stages = |op: &Op| if let OpKind::For(head, _) = op.kind { head.stages } else { None };
    let stages = body.body.all_ops().filter_map(stages).max().unwrap_or(1);
    let rings =
        u64::from(stages) * MatrixTiling::shared_stage_bytes(products.iter().map(|own| (&own.product, &own.tiling)));
    let other = |own: Value| {
        typical_points(program, plan.domains[own].iter().copied()) * body.type_of(own).scalar.bytes() as u64
    };
    let others: u64 = staged_loads(program, (body, plan.domains), machine).ok()?.into_iter().map(other).sum();
    let rings =
        rings + u64::from(stages) * others + products.iter().map(|own| own.tiling.stationary_bytes()).sum::<u64>();
    let bytes = own.tiling.tile[0] * own.tiling.tile[1] * scalar.bytes() as u64;
    let is_whole = |op: &Op| op.indices().iter().all(|&index| plan.domains[index].is_empty());
    let is_scatter = |op: &Op| matches!(op.kind, OpKind::Store(_)) && op.kind.atomic().is_none() && !is_whole(op);
    let mut others = body.body.all_ops().filter(|other| !std::ptr::eq(*other, op) && !is_scatter(other));
    let is_alone = others.all(|other| {
        !matches!(other.kind, OpKind::Store(_) | OpKind::Atomic(_))
            && other.kind.view().is_none_or(|read| program.memory_of(read.buffer) != program.memory_of(view.buffer))
    });
    let is_possible = machine.has_bulk_copies
        && own.tiling.instruction.reads_lds
        && program.pes().is_none()
        && is_alone
        && matches!(op.kind, OpKind::Store(_))
        && view.mode == AccessMode::Plain
        && is_whole(op)
        && [2, 4].contains(&scalar.bytes())
        && rings + bytes <= MatrixTiling::lds_room(body.resident.unwrap_or(1), machine)
        && view.path.from.iter().all(|&dim| !program[dim].role.is_plain() || [rows, columns].contains(&dim))
        && Addresses::new(program).has_boxes((view.buffer, view.path.to), &view.path.from, [rows, columns], true);
    is_possible.then_some([rows, columns])
}

/// Stores `value`, which is in the layout `id`. The `indices` are those of the whole tile.
pub(super) fn store(
    builder: &mut KernelBuilder<'_>,
    layouts: &mut Layouts<'_>,
    (view, dims, indices): (&View, [Dim; 2], &[Value]),
    (value, id): (Value, LayoutId),
) -> Result<(), MapError> {
    let (program, all) = (builder.program_mut(), layouts[id].dims.clone());
    let (info, tile) = (program.buffer(view.buffer).clone(), dims.map(|dim| program.dim_like(dim)));
    let elements = program.static_shape(&tile).iter().product::<i128>() as u64;
    let staging = Staging::new(program, (&format!("{}.tile", info.name), info.scalar), elements, 1);
    panels::lay_out(program, tile, (Panel::of(info.scalar), false), staging.within);
    let mut held = layouts.holding(program, id, &all, Holders::All)?;
    held.dims = tile.into_iter().zip(dims.map(|dim| held.renamed(dim))).collect();
    let written = held.view(program, &View::new(staging.buffer, Path::new(tile, staging.within)))?;
    let far = DimSubstitution { dims: dims.into_iter().zip(tile).collect(), ..DimSubstitution::default() }
        .view(program, view)?;
    let [far, near] =
        BoxedTile { dims: tile, staging: &staging, is_transposed: false }.views(program, &far, None, None)?;
    if !builder.enclosing_loops().is_empty() {
        builder.op(OpKind::AwaitBulk, &[]);
        builder.barrier();
    }
    builder.store(written, value);
    builder.barrier();
    builder.op(OpKind::BulkCopy(Box::new([near, far])), indices);
    Ok(())
}
