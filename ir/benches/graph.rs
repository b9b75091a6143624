//! How the cost of building and evaluating a graph grows with its size.

use ordinate_ir::{CoordGraph, Sizes};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const MOST_GROWTH: f64 = 15.0;

/// Builds a chain of transposes, flips and rotations, verifies it, and evaluates it both ways.
fn build_and_evaluate(transforms: usize) -> Duration {
    let started = Instant::now();
    let mut graph = CoordGraph::new();
    let first = graph.dim("n", 1008);
    let mut last = first;
    for _ in 0..transforms / 4 {
        let [a, b, turned, flipped, next] = [("a", 36), ("b", 28), ("turned", 1008), ("flipped", 1008), ("n", 1008)]
            .map(|(name, size)| graph.dim(name, size));
        graph.tile(last, [a, b]);
        graph.flatten([b, a], turned);
        graph.flip(turned, flipped);
        graph.rotate([flipped], [next], 5);
        last = next;
    }
    graph.verify().expect("the chain is valid");
    let image = |from, to, point: Vec<i128>| {
        graph.map(&graph.route(&[from], &[to]).ok()?).ok()?.eval(&point, &Sizes::new()).ok()?
    };
    let there = image(first, last, vec![black_box(77)]).expect("the chain is a bijection");
    assert_eq!(image(last, first, there), Some(vec![77]));
    drop(graph);
    started.elapsed()
}

fn main() -> ExitCode {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..21 {
        times
            .iter_mut()
            .zip([1_000, 10_000])
            .for_each(|(times, transforms)| times.push(build_and_evaluate(transforms)));
    }
    let [small, large] = times.map(|mut times| {
        times.sort_unstable();
        times[times.len() / 2].as_secs_f64() * 1000.0
    });
    println!("1,000 transforms: {small:.2} ms\n10,000 transforms: {large:.2} ms, {:.1} times as long", large / small);
    if large / small <= MOST_GROWTH { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
