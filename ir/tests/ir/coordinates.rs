use crate::program;
use ordinate_ir::{CoordGraph, Dim, Interval, MapError, Sizes};

fn dims(graph: &CoordGraph, names: &str) -> Vec<Dim> {
    names.split(' ').map(|name| graph.find(name).unwrap()).collect()
}

/// The image of `point`, by whichever route there is.
fn image(graph: &CoordGraph, from: &str, to: &str, point: &[i128]) -> Result<Option<Vec<i128>>, MapError> {
    graph.map(&graph.route(&dims(graph, from), &dims(graph, to))?)?.eval(point, &Sizes::new())
}

#[test]
fn tile_and_flatten_are_mixed_radix() {
    let graph =
        program("dim n: 24\ndim a: 2\ndim b: 3\ndim c: 4\ndim m: 24\ntile n -> (a, b, c)\nflatten (c, b, a) -> m");
    assert_eq!(image(&graph, "n", "a b c", &[23]), Ok(Some(vec![1, 2, 3])));
    assert_eq!(image(&graph, "a b c", "n", &[1, 0, 2]), Ok(Some(vec![14])));
    assert_eq!(image(&graph, "n", "m", &[14]), Ok(Some(vec![13])));
    assert_eq!(image(&graph, "m", "n", &[13]), Ok(Some(vec![14])));
}

#[test]
fn a_ragged_tile_keeps_the_whole_tensor() {
    let graph = program("dim n: 12\ndim t: 2\ndim p: 8\ntile n -> (t, p)");
    let reached: Vec<_> = (0..16).map(|at| image(&graph, "t p", "n", &[at / 8, at % 8]).unwrap()).collect();
    assert_eq!(reached, (0..16).map(|at| (at < 12).then(|| vec![at])).collect::<Vec<_>>());
}

#[test]
fn join_has_a_true_inverse_with_gaps_and_negative_strides() {
    let graph = program("dim i: 3\ndim j: 4\ndim u: 1\ndim at: 50\njoin (i, u, j) -> at strides (2, 0, -10) offset 33");
    for at in 0..50 {
        let mut points = (0..3).flat_map(|i| (0..4).map(move |j| vec![i, 0, j]));
        let expected = points.find(|point| 33 + 2 * point[0] - 10 * point[2] == at);
        assert_eq!(image(&graph, "at", "i u j", &[at]), Ok(expected));
    }
}

#[test]
fn a_missing_inverse_names_its_transform() {
    let graph = program(
        "dim i: 3\ndim j: 4\ndim at: 50\ndim k: 2\njoin (i, j) -> at strides (2, 1)\nsplit at -> k strides (0)",
    );
    assert_eq!(image(&graph, "i j", "at", &[2, 3]), Ok(Some(vec![7])));
    assert!(image(&graph, "at", "i", &[2]).unwrap_err().to_string().starts_with("`join (i, j) -> at` has no inverse"));
    assert!(image(&graph, "at", "k", &[0]).unwrap_err().to_string().starts_with("`split at -> k` has no inverse"));
}

#[test]
fn pieces_whose_values_overlap_have_no_inverse() {
    let graph =
        program("dim i: 4\ndim at: 4\npiecewise i -> at {\n(0..2) strides (1)\n(2..3) strides (1) offset -1\n}");
    let images: Vec<_> = (0..4).map(|i| image(&graph, "i", "at", &[i]).unwrap()).collect();
    assert_eq!(images, [Some(vec![0]), Some(vec![1]), Some(vec![1]), None]);
    assert!(matches!(image(&graph, "at", "i", &[1]), Err(MapError::NoInverse { .. })));
}

#[test]
fn a_swizzle_is_its_formula_both_ways() {
    let graph = program("dim a: 512\ndim b: 512\nswizzle a -> b mask 0x140 shift 4");
    for x in 0..512 {
        let swizzled = x ^ ((x & 0x140) >> 4);
        assert_eq!(image(&graph, "a", "b", &[x]), Ok(Some(vec![swizzled])));
        assert_eq!(image(&graph, "b", "a", &[swizzled]), Ok(Some(vec![x])));
    }
}

#[test]
fn routes_may_turn_but_never_guess() {
    let graph = program(
        "dim i: 6\ndim a: 2\ndim b: 3\ndim at: 12\ndim lost: 2\ndim twice: 6
         tile i -> (a, b)\njoin i -> at strides (2)\nflatten (a, b) -> twice\nflatten (b, a) -> twice",
    );
    assert_eq!(image(&graph, "a b", "at", &[1, 2]), Ok(Some(vec![10])));
    assert!(matches!(graph.forward(&dims(&graph, "a b"), &dims(&graph, "at")), Err(MapError::NoPath { .. })));
    assert_eq!(image(&graph, "a", "lost", &[0]).unwrap_err().to_string(), "no path leads from a to `lost`");
    assert!(matches!(image(&graph, "i", "twice", &[0]), Err(MapError::Ambiguous { .. })));
    assert_eq!(image(&graph, "i", "at", &[6]).unwrap_err().to_string(), "`i` is 6, but must be in 0..6");
}

#[test]
fn maps_take_symbols_and_run_time_sizes() {
    let graph = program(
        "param N: 1..=100\nparam S: 1..=100\ndim i: 4\ndim j: N\ndim at: 1000\njoin (i, j) -> at strides (S, 1)",
    );
    let mut forward = graph.forward(&dims(&graph, "i j"), &dims(&graph, "at")).unwrap();
    let exprs = forward.exprs_mut();
    let point = [exprs.constant(3), exprs.variable("lane", Interval::new(0, 7))];
    let mapped = forward.apply(&point).unwrap();
    assert_eq!(forward.exprs().display(mapped.values[0]).to_string(), "S * 3 + lane");

    let reverse = graph.reverse(&dims(&graph, "at"), &dims(&graph, "i j")).unwrap();
    let sizes = |n, s| Sizes::from([("N".to_owned(), n), ("S".to_owned(), s)]);
    assert_eq!(reverse.eval(&[23], &sizes(7, 10)), Ok(Some(vec![2, 3])));
    assert!(matches!(reverse.eval(&[23], &sizes(11, 10)), Err(MapError::Unmet(_))));
    assert!(matches!(reverse.eval(&[23], &sizes(7, 101)), Err(MapError::OutOfRange { .. })));
}
