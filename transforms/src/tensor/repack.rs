//! Copying the operands of a large product into aligned rows.
//!
//! A row of 4,095 halves can only be loaded two bytes at a time, and a product loads it for each tile of the other side. One copy into
//! rows of 4,096 costs less. The product then runs over the padding too, which is zero in the operands and is not stored.
//!
//! Block scales are copied too, so that those of one tile lie together. A result with such rows goes by way of aligned ones.

use crate::Machine;
use crate::analysis::{Addresses, DimSubstitution};
use crate::schedule::{operands_to_repack, result_to_repack, scales_to_repack};
use indexmap::IndexMap;
use ordinate_ir::{Dim, Domains, MapError, MatrixInstruction, Op, OpKind, Program, Strategy, TensorMap, View};
use rustc_hash::FxHashMap;

/// Rows are padded to a multiple of this many elements.
const ROW: u64 = 64;

/// Appends the copies, and returns the map that reads them.
pub(super) fn repacked(program: &mut Program, map: TensorMap, machine: &Machine) -> Result<TensorMap, MapError> {
    if program.strategy() == Strategy::MinBuffer {
        return Ok(map);
    }
    let map = with_gathered_scales(program, map, machine)?;
    with_aligned_rows(program, map, machine)
}

/// If that pays: the map with a store to aligned rows, and the copy from there.
pub(super) fn by_aligned_result(
    program: &mut Program,
    map: &TensorMap,
    machine: &Machine,
) -> Result<Option<[TensorMap; 2]>, MapError> {
    let found = result_to_repack(program, map.body(), machine).filter(|_| program.strategy() != Strategy::MinBuffer);
    let Some((view, dims)) = found else { return Ok(None) };
    let (info, [rows, columns]) = (program.buffer(view.buffer).clone(), dims.map(|dim| program[dim].size));
    let (name, pitch) =
        (format!("{}.aligned", info.name), (program.exprs_mut().terms().of(columns).div_ceil(ROW) * ROW).expr());
    let (temp, indices) = (program.temp(&name, info.scalar, [rows, pitch]), dims.map(|dim| program.index(dim)));
    let aligned = program.indexed(temp, &dims, &indices, false);
    let mut product = map.clone();
    product.edit_ops(|op| {
        if let OpKind::Store(own) = &mut op.kind {
            own.clone_from(&aligned);
        }
    });
    let copy = program.build_map(&name, |builder| {
        let elements = builder.load(aligned.clone());
        builder.store(view.clone(), elements);
        Ok::<_, MapError>(())
    })?;
    Ok(Some([product, copy]))
}

fn with_gathered_scales(program: &mut Program, map: TensorMap, machine: &Machine) -> Result<TensorMap, MapError> {
    let (mut copies, mut moves) = (FxHashMap::<View, View>::default(), Vec::new());
    for (view, [rows, k]) in scales_to_repack(program, map.body(), machine) {
        let (depth, [row, point]) = (program[k].size, [rows, k].map(|dim| program.index(dim)));
        let [count, block] =
            [depth, point].map(|own| (program.exprs_mut().terms().of(own) / MatrixInstruction::BLOCK).expr());
        let (blocks, first, info) =
            (program.dim("block", count), program.dim_like(k), program.buffer(view.buffer).clone());
        program.join([blocks], first, [MatrixInstruction::BLOCK], 0);
        let shape = [count, program[rows].size];
        let temp = program.temp(&format!("{}.gathered", info.name), info.scalar, shape);
        let at_firsts =
            DimSubstitution { dims: [(k, first)].into_iter().collect(), starts: vec![blocks], ..Default::default() };
        moves.push((info.name, at_firsts.view(program, &view)?, program.separate_view(temp, [blocks, rows])));
        copies.insert(view, program.indexed(temp, &[rows, k], &[block, row], false));
    }
    if moves.is_empty() {
        return Ok(map);
    }
    for (name, from, to) in moves {
        program.tensor_map(&format!("{name}.gathered"), |builder| {
            let scales = builder.load(from);
            builder.store(to, scales);
        });
    }
    program.build_map(map.name(), |builder| {
        DimSubstitution::default().place_all(builder, &map, |builder, op, _| {
            let copy = op.kind.view().and_then(|view| copies.get(view)).filter(|_| !op.results.is_empty());
            Ok(copy.map(|copy| Some(builder.load(copy.clone()))))
        })
    })
}

fn with_aligned_rows(program: &mut Program, map: TensorMap, machine: &Machine) -> Result<TensorMap, MapError> {
    let operands = operands_to_repack(program, map.body(), machine);
    if operands.is_empty() {
        return Ok(map);
    }
    // For each dimension that is padded, the longer one and what it leads to.
    let mut padded: IndexMap<Dim, [Dim; 2]> = IndexMap::new();
    for &(_, dim) in &operands {
        padded.entry(dim).or_insert_with(|| {
            let size = program[dim].size;
            let size = (program.exprs_mut().terms().of(size).div_ceil(ROW) * ROW).expr();
            let name = format!("{}.padded", program[dim].name);
            let dims = [program.dim(&name, size), program.dim_like(dim)];
            program.flatten([dims[0]], dims[1]);
            dims
        });
    }
    let substitution = |dims: &[Dim]| {
        let own = || padded.iter().filter(|own| dims.contains(own.0));
        let (starts, guarded) = own().map(|own| (own.1[0], own.1[1])).unzip();
        DimSubstitution { dims: own().map(|own| (*own.0, own.1[1])).collect(), starts, guarded, ..Default::default() }
    };
    let longer = |dim: Dim| padded.get(&dim).map_or(dim, |own| own[0]);
    let (domains, mut copies) = (Domains::new(program, map.body()), FxHashMap::default());
    let is_repacked = |op: &&Op| operands.iter().any(|own| op.results.contains(&own.0));
    for (op, view) in map.ops().iter().filter(is_repacked).filter_map(|op| Some((op, op.kind.view()?))) {
        let order = Addresses::new(program).strides(view)?.order(&domains[op.results[0]]);
        let (dims, info) = (Vec::from_iter(order.into_iter().map(longer)), program.buffer(view.buffer).clone());
        let temp = program.temp(
            &format!("{}.aligned", info.name),
            info.scalar,
            Vec::from_iter(dims.iter().map(|&dim| program[dim].size)),
        );
        let (source, copy) = (substitution(&view.path.from).view(program, view)?, program.separate_view(temp, &dims));
        program.tensor_map(&format!("{}.aligned", info.name), |builder| {
            let elements = builder.load(source);
            builder.store(copy.clone(), elements);
        });
        copies.insert(op.results[0], copy);
    }
    program.build_map(map.name(), |builder| {
        DimSubstitution::default().place_all(builder, &map, |builder, op, operands| {
            if let Some(copy) = op.results.first().and_then(|result| copies.get(result)) {
                return Ok(Some(Some(builder.load(copy.clone()))));
            }
            let (mut op, dims) = (op.clone(), domains.of_op(builder, op));
            op.kind.rename_axes(longer);
            let own = if op.kind.path().is_some() { substitution(&dims) } else { DimSubstitution::default() };
            own.place(builder, &op, operands).map(Some)
        })
    })
}
