//! Workgroup remaps: permutations of the order in which the hardware starts workgroups.
//!
//! A remap puts new Workgroup dimensions behind the old ones, which become Linear. So of two
//! remaps, the one applied second is the first to act on the hardware's id.

mod grouping;
mod xcc;

pub(crate) use grouping::group_tiles;
pub use grouping::{GroupAxis, GroupSize, WorkgroupMap, map_workgroups, remap_tiles};
pub use xcc::{XccRemap, remap_xcc, remap_xcc_chunked};

use indexmap::IndexMap;
use ordinate_ir::{
    Affine, Axis, CoordGraph, Diagnostic, Dim, Direction, Expr, Path, Piece, Program, Role, Term, Transform,
    TransformKind,
};
use std::ops::Range;

fn piece<'a, const N: usize>(ranges: [Range<Term<'a>>; N], strides: [Term<'a>; N], offset: Term<'a>) -> Piece {
    let map = Affine { strides: strides.map(Term::expr).into(), offset: offset.expr() };
    Piece { ranges: ranges.map(|range| range.start.expr()..range.end.expr()).into(), map }
}

fn flatten(parts: &[Dim], whole: Dim) -> Transform {
    Transform::new(TransformKind::Flatten, parts, &[whole])
}

/// Puts new dimensions behind `old`, slowest first, and returns them. `permute` is given the flat
/// index of the new ones and that of the old, and returns the transforms from the first to the second.
///
/// If the old dimensions were at the downstream end of the graph, the new ones are too.
fn permute_workgroups(
    graph: &mut CoordGraph,
    old: &[Dim],
    permute: impl FnOnce(&mut CoordGraph, Dim, Dim) -> Vec<Transform>,
) -> Vec<Dim> {
    let has_any = |direction: Direction| old.iter().any(|&dim| graph.leaving(dim, direction).next().is_some());
    let is_downstream = has_any(Direction::Reverse) && !has_any(Direction::Forward);
    let successor = |&dim: &Dim| {
        let (name, role, size) = (format!("{}.hw", graph[dim].name), graph[dim].role, graph[dim].size);
        graph.set_role(dim, Role::Linear);
        graph.add_dim(&name, role, size)
    };
    let new: Vec<Dim> = old.iter().map(successor).collect();
    let transforms = match (&new[..], old) {
        (&[new], &[old]) => permute(graph, new, old),
        _ => {
            let size = graph.product_of_sizes(old);
            let [started, placed] = ["started", "placed"].map(|name| graph.dim(name, size));
            [vec![flatten(&new, started)], permute(graph, started, placed), vec![flatten(old, placed).inverse()]]
                .concat()
        }
    };
    for transform in transforms {
        graph.add_transform(if is_downstream { transform.inverse() } else { transform });
    }
    graph.claim_bijection(&new, old);
    new
}

/// The grid of a kernel, and a path's Workgroup dimension along each axis, if it has one.
type Ids = ([Expr; 3], [Option<Dim>; 3]);

/// The Workgroup dimensions of a path, in as few sets as have one dimension for each axis.
fn ids_of(path: &Path, grid: [Expr; 3], axes: &IndexMap<Dim, Axis>) -> Vec<Ids> {
    let mut sets: Vec<Ids> = Vec::new();
    for (dim, axis) in path.from.iter().filter_map(|dim| Some((*dim, *axes.get(dim)? as usize))) {
        let free = sets.iter().position(|(_, ids)| ids[axis].is_none()).unwrap_or(sets.len());
        sets.resize(sets.len().max(free + 1), (grid, [None; 3]));
        sets[free].1[axis] = Some(dim);
    }
    sets
}

/// Applies `remap` to the Workgroup dimensions of every path, so that loads and stores agree. It
/// is given those along the axes that are longer than 1, slowest first. In a program without
/// kernels, it is given each dimension along x.
fn remap_program(
    program: &mut Program,
    mut remap: impl FnMut(&mut CoordGraph, &[Dim]) -> Result<Vec<Dim>, String>,
) -> Result<(), Diagnostic> {
    if let Some(kernel) = program.kernels().find(|kernel| kernel.sharers() > 1) {
        let message = "the workgroups of this kernel's clusters share their loads; remap it before `pipeline-loops`";
        return Err(Diagnostic::new(kernel.origin.position, message));
    }
    let waits = |op: &ordinate_ir::Op| op.kind.view().is_some_and(|view| view.mode == ordinate_ir::AccessMode::Wait);
    if let Some(kernel) = program.kernels().find(|kernel| program.pes().is_none() && kernel.body.all_ops().any(waits)) {
        let message = "the workgroups of this kernel wait for those before them; remap it before `merge-launches`";
        return Err(Diagnostic::new(kernel.origin.position, message));
    }
    let axis_of = |dim: Dim| if let Role::Workgroup(axis) = program[dim].role { Some((dim, axis)) } else { None };
    let axes: IndexMap<Dim, Axis> = program.dims().filter_map(axis_of).collect();
    let mut replacements: IndexMap<Ids, (Vec<Dim>, Vec<Dim>)> = IndexMap::new();
    program.edit_paths(|grid, path| {
        replacements.extend(ids_of(path, grid, &axes).into_iter().map(|ids| (ids, Default::default())))
    });
    if program.steps().iter().all(|step| step.launch().is_none()) {
        let one = program.exprs_mut().constant(1);
        let along_x = axes.iter().filter(|(_, axis)| **axis == Axis::X);
        replacements.extend(
            along_x.map(|(&dim, _)| (([program[dim].size, one, one], [Some(dim), None, None]), Default::default())),
        );
    }
    if replacements.is_empty() {
        return Err(Diagnostic::new(
            None,
            "the program has no workgroup dimension to remap; first run the pass that makes its kernels, such as `tile-copy`",
        ));
    }
    for (&(grid, ids), (old, new)) in &mut replacements {
        let position = ids.iter().flatten().next().and_then(|&dim| program[dim].origin.position);
        program.origin_mut().position = position;
        let mut long: Vec<Axis> =
            Axis::ALL.into_iter().rev().filter(|&axis| program.exprs().value(grid[axis as usize]) != Some(1)).collect();
        long.extend(long.is_empty().then_some(Axis::X));
        for axis in long {
            let dim = ids[axis as usize].unwrap_or_else(|| program.dim("unused", grid[axis as usize]));
            // An earlier set may have shared this dimension, and made it Linear.
            program.set_role(dim, Role::Workgroup(axis));
            old.push(dim);
        }
        *new = remap(program, old).map_err(|message| Diagnostic::new(position, message))?;
    }
    program.edit_paths(|grid, path| {
        for (old, new) in ids_of(path, grid, &axes).iter().map(|ids| &replacements[ids]) {
            path.from.retain(|dim| !old.contains(dim));
            path.from.splice(..0, new.iter().copied());
        }
    });
    Ok(())
}
