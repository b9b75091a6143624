//! Adding a tiling's transforms and kernel to a program.

use super::tiling::{Group, Layout, Tiling};
use ordinate_ir::{Axis, CoordGraph, Dim, Exchange, Program, Role, TensorCopy, View};

/// `whole` as the digits `parts`, or as itself if there is one part of the same size.
fn spread(graph: &mut CoordGraph, whole: Dim, parts: &[Dim]) {
    match *parts {
        [part] if graph[part].size == graph[whole].size => graph.pass_through(whole, part),
        _ => graph.tile(whole, parts),
    };
}

fn group_name(graph: &CoordGraph, group: &Group) -> String {
    group.members.iter().rev().map(|member| graph[member.dim].name.as_str()).collect::<Vec<_>>().join("_")
}

/// Relates a workitem and its registers to `places`, and returns the dimensions it starts from.
fn layout(graph: &mut CoordGraph, name: &str, tiling: &Tiling, layout: &Layout, places: &[Option<Dim>]) -> Vec<Dim> {
    let register = |graph: &mut CoordGraph, part: &str, size: u64| {
        (size > 1).then(|| graph.add_dim(&format!("{name}.{part}"), Role::Register, size))
    };
    let rows = layout.block.map_or(1, |(_, rows)| rows);
    let points = tiling.groups.iter().map(|group| group.extent).product::<u64>() / rows;
    let lane = graph.add_dim(&format!("{name}.lane"), Role::Workitem(Axis::X), tiling.workitems);
    let turn = register(graph, "turn", points.div_ceil(u64::from(tiling.workitems) * layout.vector));
    let row = register(graph, "row", rows);
    let element = register(graph, "element", layout.vector);
    let mut digits = Vec::new();
    for (group, place) in layout.order.iter().filter_map(|&group| Some((group, places[group]?))) {
        match row.filter(|_| layout.block.is_some_and(|(across, _)| across == group)) {
            Some(row) => {
                let block = graph.dim(&format!("{name}.block"), tiling.groups[group].extent / rows);
                graph.flatten([block, row], place);
                digits.push(block);
            }
            None => digits.push(place),
        }
    }
    let dealt: Vec<Dim> = [turn, Some(lane), element].into_iter().flatten().collect();
    if let [only] = digits[..] {
        graph.flatten(dealt, only);
    } else {
        let position = graph.dim(&format!("{name}.position"), points);
        graph.flatten(dealt, position);
        graph.tile(position, digits);
    }
    [Some(lane), turn, row, element].into_iter().flatten().collect()
}

/// The tile's dimensions, and the layout that loads it.
pub(super) struct Tile {
    /// For each group, its index within the tile, unless the tile is one point across it.
    places: Vec<Option<Dim>>,
    load: Vec<Dim>,
}

/// Adds the tile's dimensions and both layouts, which do not yet touch the copy's own dimensions.
/// `name_of` names the dimension that indexes a group within the tile.
pub(super) fn layouts(
    graph: &mut CoordGraph,
    name_of: impl Fn(&CoordGraph, &Group) -> String,
    tiling: &Tiling,
) -> (Tile, Option<Exchange>) {
    let place = |(index, group): (usize, &Group)| {
        tiling.load.order.contains(&index).then(|| graph.dim(&name_of(graph, group), group.extent))
    };
    let places: Vec<Option<Dim>> = tiling.groups.iter().enumerate().map(place).collect();
    let load = layout(graph, "load", tiling, &tiling.load, &places);
    let exchange = tiling.store.as_ref().map(|store| {
        let tile: Vec<Dim> = places.iter().flatten().copied().collect();
        Exchange::new(tile, &load, layout(graph, "store", tiling, store, &places))
    });
    (Tile { places, load }, exchange)
}

/// Relates a group to its members and to `place`. Returns the dimension that numbers its tiles.
fn cut(graph: &mut CoordGraph, group: &Group, place: Option<Dim>) -> Dim {
    let name = group_name(graph, group);
    let members: Vec<Dim> = group.members.iter().rev().map(|member| member.dim).collect();
    let size = graph.product_of_sizes(&members);
    let whole = match members[..] {
        [only] => only,
        _ => {
            let whole = graph.dim(&name, size);
            graph.tile(whole, members);
            whole
        }
    };
    let Some(place) = place else { return whole };
    let tiles = graph.exprs_mut().terms().of(size).div_ceil(group.extent).expr();
    let number = graph.dim(&format!("{name}.tile"), tiles);
    graph.flatten([number, place], whole);
    number
}

pub(super) fn kernel(program: &mut Program, copy: &TensorCopy, tiling: &Tiling) {
    let (tile, exchange) = layouts(program, |graph, group| format!("{}.place", group_name(graph, group)), tiling);
    let numbers: Vec<Dim> =
        tiling.groups.iter().zip(tile.places).map(|(group, place)| cut(program, group, place)).collect();
    let workgroups = program.product_of_sizes(&numbers);
    let workgroup = program.add_dim("workgroup", Role::Workgroup(Axis::X), workgroups);
    spread(program, workgroup, &numbers);

    let from = |view: &View, layout: &[Dim]| {
        let mut view = view.clone();
        view.path.from = [&[workgroup], layout].concat();
        view
    };
    let source = from(&copy.source, &tile.load);
    let destination = from(&copy.destination, exchange.as_ref().map_or(&tile.load, |exchange| &exchange.target));
    let name = format!("copy_{}_to_{}", program.buffer(source.buffer).name, program.buffer(destination.buffer).name);
    program.kernel(&name, workgroups, tiling.workitems, |kernel| {
        let loaded = kernel.load(source);
        let moved = exchange.map_or(loaded, |exchange| kernel.exchange(exchange, loaded));
        kernel.store(destination, moved);
    });
}
