//! Rewriting collective steps into those that a host can hand to MPI: they only move blocks, which lie end to end.
//!
//! Any other view gets a copy, which fusion can then fold into the kernel beside it. MPI may combine floats in any order, so a
//! reduction becomes an `alltoall` of segments, a kernel that combines each in order of rank, and an `fcollect` of the results.

use super::{DIRECT_ELEMENTS, local};
use crate::Machine;
use crate::analysis::{Addresses, points_between};
use crate::simplify::Normalizer;
use ordinate_ir::{
    Collective, CollectiveKind, CollectiveStep, Diagnostic, Dim, Expr, MapError, Path, Program, Step, View,
};

/// The dimensions of a collective's source and of its destination, with the points in this order.
pub(super) fn dims_of(collective: &Collective, points: &[Dim]) -> [Vec<Dim>; 2] {
    let sent = collective.blocks.filter(|_| collective.kind == CollectiveKind::Alltoall);
    [sent, collective.blocks].map(|blocks| blocks.into_iter().chain(points.iter().copied()).collect())
}

/// The element at which a view starts, if from there on it runs through `dims` in row-major order.
fn start_of(addresses: &mut Addresses<'_>, view: &View, dims: &[Dim]) -> Result<Option<Expr>, MapError> {
    let ((address, valid), program) = (addresses.of(view)?, addresses.program);
    let variables = Vec::from_iter(dims.iter().map(|&dim| addresses.variable(dim)));
    let (address, terms) = (address.build(&mut addresses.exprs), addresses.exprs.terms());
    let position = dims.iter().zip(&variables).fold(terms.of(0), |sum, (&dim, &index)| sum * program[dim].size + index);
    let (position, exprs) = (position.expr(), &mut addresses.exprs);
    let position = Normalizer::new(exprs).normalize(position);
    let start = (exprs.terms().of(address) - position).expr();
    let start = Normalizer::new(exprs).normalize(start);
    let is_fixed = exprs.symbols_in(&[start]).iter().all(|own| !variables.contains(own));
    Ok((is_fixed && exprs.value(valid) == Some(1)).then_some(start))
}

/// The order of the points in which most of the two views are packed, and the start of each that is.
pub(super) fn arrange(
    addresses: &mut Addresses<'_>,
    collective: &Collective,
) -> Result<(Vec<Dim>, [Option<Expr>; 2]), MapError> {
    let (views, points) = ([&collective.source, &collective.destination], collective.points(addresses.program));
    let mut following = |view: &View| {
        let order = addresses.strides(view)?.order(&points);
        let [sent, received] = dims_of(collective, &order);
        Ok::<_, MapError>((order, [start_of(addresses, views[0], &sent)?, start_of(addresses, views[1], &received)?]))
    };
    let [first, second] = [following(views[0])?, following(views[1])?];
    Ok(std::cmp::max_by_key(second, first, |own| own.1.iter().flatten().count()))
}

pub(crate) fn is_packed(program: &Program, collective: &Collective) -> Result<bool, MapError> {
    Ok(!arrange(&mut Addresses::new(program), collective)?.1.contains(&None))
}

/// A new temporary for the points of `dims`, of the type of a collective.
fn temp(program: &mut Program, name: &str, collective: &Collective, dims: &[Dim]) -> View {
    let (scalar, shape) =
        (program.buffer(collective.source.buffer).scalar, Vec::from_iter(dims.iter().map(|&dim| program[dim].size)));
    let buffer = program.temp(name, scalar, shape);
    program.separate_view(buffer, dims)
}

/// `collective` on other views.
pub(super) fn between(
    collective: &Collective,
    kind: CollectiveKind,
    views: [&View; 2],
    blocks: Option<Dim>,
) -> Collective {
    let mut own = collective.clone();
    (own.kind, own.source, own.destination, own.blocks) = (kind, views[0].clone(), views[1].clone(), blocks);
    own
}

/// Appends a collective that combines nothing, with the steps that pack and unpack its blocks.
fn transfer(program: &mut Program, collective: &Collective, machine: &Machine) -> Result<(), MapError> {
    let (points, starts) = arrange(&mut Addresses::new(program), collective)?;
    let ([sent, received], mut packed) = (dims_of(collective, &points), collective.clone());
    if starts[0].is_none() {
        packed.source = temp(program, "sent", collective, &sent);
        program.copy(collective.source.clone(), packed.source.clone());
    }
    if starts[1].is_some() {
        program.collective(packed);
        return Ok(());
    }
    packed.destination = temp(program, "received", collective, &received);
    let received = packed.destination.clone();
    program.collective(packed);
    if collective.writes_all(program.pe_count()) {
        program.copy(received, collective.destination.clone());
        return Ok(());
    }
    let unpacking = between(collective, collective.kind, [&received, &collective.destination], collective.blocks);
    local::finish(program, "unpack", &unpacking, machine)
}

/// `view`, with its points dealt out in runs to the ranks.
fn in_segments(program: &mut Program, view: &View, points: &[Dim], segments: [Dim; 2]) -> Result<View, MapError> {
    let count = program.product_of_sizes(points);
    let (whole, digits) =
        (program.dim("point", count), Vec::from_iter(points.iter().map(|&dim| program.dim_like(dim))));
    program.flatten(segments, whole);
    program.tile(whole, &digits);
    let digit = |dim: &Dim| points.iter().position(|own| own == dim).map_or(*dim, |axis| digits[axis]);
    let (route, stand_ins) = (program.route_of(&view.path)?, Vec::from_iter(view.path.from.iter().map(digit)));
    Ok(View::new(view.buffer, Path::new(segments, program.splice(&route, &stand_ins)[0])))
}

fn reduce(program: &mut Program, collective: &Collective, machine: &Machine) -> Result<(), MapError> {
    use CollectiveKind::{Alltoall, Fcollect};
    let (Collective { kind, source, destination, .. }, size) = (collective, u64::from(collective.team.size));
    let (points, rank) = (arrange(&mut Addresses::new(program), collective)?.0, program.dim("rank", size));
    // Segments would send each rank two elements anyway.
    if points_between(program, &points)[1] <= (DIRECT_ELEMENTS / size).max(2) {
        let parts = temp(program, "parts", collective, &[&[rank], &points[..]].concat());
        transfer(program, &between(collective, Fcollect, [source, &parts], Some(rank)), machine)?;
        return local::finish(
            program,
            "combine",
            &between(collective, *kind, [&parts, destination], Some(rank)),
            machine,
        );
    }
    let count = program.product_of_sizes(&points);
    let length = program.exprs_mut().terms().of(count).div_ceil(size).expr();
    let segments = [rank, program.dim("in_segment", length)];
    let [source, destination] = [source, destination].map(|view| in_segments(program, view, &points, segments));
    let (parts, own) =
        (temp(program, "parts", collective, &segments), temp(program, "segment", collective, &segments[1..]));
    transfer(program, &between(collective, Alltoall, [&source?, &parts], Some(rank)), machine)?;
    local::finish(program, "combine", &between(collective, *kind, [&parts, &own], Some(rank)), machine)?;
    transfer(program, &between(collective, Fcollect, [&own, &destination?], Some(rank)), machine)
}

/// Does nothing unless the PEs are [apart](Machine::pes_are_apart).
pub(crate) fn pack_collectives(program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
    program.rewrite_steps(|program, step| match step {
        Step::Collective(CollectiveStep { collective, origin, .. }) if machine.pes_are_apart => {
            let rewrite = if matches!(collective.kind, CollectiveKind::Reduce(_)) { reduce } else { transfer };
            rewrite(program, &collective, machine).map_err(|error| Diagnostic::new(origin.position, error.to_string()))
        }
        other => {
            program.push(other);
            Ok(())
        }
    })
}
