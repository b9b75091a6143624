use ordinate_ir::{Axis, CoordGraph, Dim, IndexMap, IntoExpr, Role, Sizes};
use ordinate_transforms::remap_xcc;

/// rocRoller's graph, Workgroup -> Linear -> Workgroup, with both ends remapped. The pairs are
/// (new, old), upstream and then downstream.
fn both_ends(mut graph: CoordGraph, size: impl IntoExpr + Copy, dies: u32) -> (CoordGraph, [(Dim, Dim); 2]) {
    let [up, down] = ["up", "down"].map(|name| graph.add_dim(name, Role::Workgroup(Axis::X), size));
    let middle = graph.dim("middle", size);
    graph.pass_through(up, middle);
    graph.pass_through(middle, down);
    let ends = [up, down].map(|old| (remap_xcc(&mut graph, old, dies.try_into().unwrap()), old));
    graph.verify().unwrap();
    (graph, ends)
}

fn table(map: Result<IndexMap, ordinate_ir::MapError>, sizes: &Sizes) -> Vec<i128> {
    let mut map = map.unwrap().bind(sizes).unwrap();
    (0..map.shape()[0]).map(|index| map.eval(&[index]).unwrap().expect("every workgroup has a tile")[0]).collect()
}

/// By definition: the workgroups of die 0 in order, then those of die 1, and so on, get 0, 1, 2...
fn by_definition(size: u32, dies: u32) -> Vec<i128> {
    let mut ids = vec![0; size as usize];
    let dealt = (0..dies).flat_map(|die| (die..size).step_by(dies as usize));
    dealt.zip(0..).for_each(|(workgroup, tile)| ids[workgroup as usize] = tile);
    ids
}

fn check(graph: &CoordGraph, [(new_up, up), (new_down, down)]: [(Dim, Dim); 2], sizes: &Sizes, expected: &[i128]) {
    assert_eq!(table(graph.forward(&[new_up], &[up]), sizes), expected);
    assert_eq!(table(graph.reverse(&[new_down], &[down]), sizes), expected);
    let inverse: Vec<i128> =
        (0..expected.len()).map(|tile| expected.iter().position(|&id| id == tile as i128).unwrap() as i128).collect();
    assert_eq!(table(graph.reverse(&[up], &[new_up]), sizes), inverse);
    assert_eq!(table(graph.forward(&[down], &[new_down]), sizes), inverse);
    assert_eq!(table(graph.forward(&[new_up], &[new_down]), sizes), (0..expected.len() as i128).collect::<Vec<_>>());
}

#[test]
fn known_vectors_hold_forward_and_in_reverse() {
    for (size, dies, expected) in [
        (10, 8, vec![0, 2, 4, 5, 6, 7, 8, 9, 1, 3]),
        (10, 4, vec![0, 3, 6, 8, 1, 4, 7, 9, 2, 5]),
        (16, 8, vec![0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15]),
        (443, 8, by_definition(443, 8)),
    ] {
        let (graph, ends) = both_ends(CoordGraph::new(), size, dies);
        check(&graph, ends, &Sizes::new(), &expected);
    }
}

#[test]
fn every_small_size_holds_at_compile_time_and_at_launch() {
    for dies in 1..=9 {
        let mut graph = CoordGraph::new();
        let size = graph.parameter("N", 1..=40);
        let (general, general_ends) = both_ends(graph, size, dies);
        for size in 1..=40 {
            let (graph, ends) = both_ends(CoordGraph::new(), size, dies);
            check(&graph, ends, &Sizes::new(), &by_definition(size, dies));
            check(&general, general_ends, &Sizes::from([("N".to_owned(), size.into())]), &by_definition(size, dies));
        }
    }
}
