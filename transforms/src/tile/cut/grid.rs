//! Which tiles each workgroup takes.

use super::CutAxis;
use crate::analysis::define;
use crate::remap::{GroupAxis, group_tiles, remap_xcc};
use crate::schedule::TileSchedule;
use ordinate_ir::{Axis, Dim, Expr, Path, Program, Role};
use std::num::NonZeroU32;

/// The workgroup, whose digits number the tiles of the grid's axes, in the order that the hints ask for. With a `member` of a cluster
/// along one of the axes, it is the cluster.
pub(super) fn workgroup(
    program: &mut Program,
    (grid, numbers): (&[CutAxis], &[Dim]),
    schedule: &TileSchedule,
    member: Option<(usize, Dim)>,
) -> Dim {
    let (hints, mut numbers) = (&schedule.hints, numbers.to_vec());
    if schedule.is_folded {
        let (turn, tiles) = (program.dim_like(numbers[1]), grid[1].tiles);
        define(program, &[turn], std::mem::replace(&mut numbers[1], turn), |at| {
            [(at[0] % 2).select(at[0] / 2, at[0].sibling(tiles) - 1 - at[0] / 2), at[0].sibling(1)]
        });
    }
    if let Some((axis, member)) = member {
        let size = program[member].size;
        let count = program.exprs_mut().terms().of(grid[axis].tiles).div_ceil(size).expr();
        let cluster = program.dim(&format!("{}.cluster", grid[axis].name), count);
        program.flatten([cluster, member], std::mem::replace(&mut numbers[axis], cluster));
    }
    let workgroups = program.product_of_sizes(&numbers);
    let mut workgroup = program.add_dim("workgroup", Role::Workgroup(Axis::X), workgroups);
    match numbers[..] {
        [only] if program[only].size == workgroups => program.pass_through(workgroup, only),
        _ => program.tile(workgroup, &numbers),
    };
    if let Some(group) = hints.group.filter(|&group| program.exprs().value(group) != Some(1)) {
        let without_empty_batch = &numbers[usize::from(grid[0].members.is_empty())..];
        let shape: Vec<Expr> = without_empty_batch.iter().map(|&dim| program[dim].size).collect();
        workgroup = group_tiles(program, workgroup, &shape, GroupAxis::P, group);
    }
    hints
        .dies
        .filter(|&dies| dies > 1)
        .and_then(NonZeroU32::new)
        .map_or(workgroup, |dies| remap_xcc(program, workgroup, dies))
}

/// Deals the tiles that `workgroup` numbers to fewer workgroups in turns, `run` neighbours at a time. Returns those workgroups and the
/// turn, and the path to how many turns each has, unless all have as many.
pub(super) fn persistent(program: &mut Program, workgroup: Dim, most: u32, run: u32) -> ([Dim; 2], Option<Path>) {
    let tiles = program[workgroup].size;
    let rounds = program.exprs_mut().terms().of(tiles).div_ceil(most * run);
    let [rounds, turns, counts] = [rounds, rounds * run, rounds * run + 1].map(|own| own.expr());
    let ids =
        [program.add_dim("workgroup", Role::Workgroup(Axis::X), most), program.add_dim("turn", Role::Loop, turns)];
    program.set_role(workgroup, Role::Linear);
    if run == 1 {
        program.flatten([ids[1], ids[0]], workgroup);
    } else {
        let [round, place] = [program.dim("round", rounds), program.dim("in_run", run)];
        program.tile(ids[1], [round, place]);
        program.flatten([round, ids[0], place], workgroup);
    }
    let own_turns = (!program.exprs().facts(tiles).divisor.is_multiple_of((most * run).into())).then(|| {
        let count = program.dim("turns", counts);
        define(program, &ids[..1], count, |id| {
            [(id[0].sibling(tiles).div_ceil(run) - id[0]).max(0).div_ceil(most) * run, id[0].sibling(1)]
        });
        Path::new(&ids[..1], count)
    });
    (ids, own_turns)
}
