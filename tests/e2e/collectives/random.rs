//! Random programs around a collective: any views, teams and scopes, with steps to fuse on either side.

use crate::{any_amd_target, program, run_checked};
use ordinate::ir::{Contents, Program, Sizes};
use ordinate::{Compiler, Emulator, Inputs};
use proptest::prelude::*;
use proptest::sample::select;

/// A buffer's shape and indices for these dimensions: in order, reversed, with gaps, or one point short.
fn layout(dims: &[(&str, String)], how: usize) -> [String; 2] {
    let mut axes = Vec::from_iter(dims.iter().map(|(name, size)| (size.clone(), name.to_string())));
    let last = axes.len() - 1;
    match how {
        0 => {}
        1 => axes.reverse(),
        2 => axes[last] = (format!("2 * {}", axes[last].0), format!("2 * {} + 1", axes[last].1)),
        _ => axes.insert(0, ("3".to_owned(), "2".to_owned())),
    }
    [
        Vec::from_iter(axes.iter().map(|own| own.0.clone())).join(", "),
        Vec::from_iter(axes.into_iter().map(|own| own.1)).join(", "),
    ]
}

pub fn programs(pes: u32) -> impl Strategy<Value = (Program, Inputs)> {
    let kinds =
        vec!["alltoall", "fcollect", "broadcast", "broadcast outward", "reduce add", "reduce add", "reduce max"];
    let teams = (0..pes, 1..4u32, 1..=pes, 0..3).prop_map(move |(start, stride, size, form)| {
        let divisor = |most: u32, of: u32| (1..=most).rfind(|&own| of.is_multiple_of(own)).unwrap();
        let (part, step) = (size.min((pes - start).div_ceil(stride)), divisor(stride, pes));
        match form {
            0 => (String::new(), pes),
            1 => (format!("team ({start}, {stride}, {part})"), part),
            _ => (format!("teams ({step}, {})", divisor(size, pes / step)), divisor(size, pes / step)),
        }
    });
    let shapes = (1..6u32, select(vec![1, 4, 7, 64, 301]), prop::bool::weighted(0.25));
    let scopes = select(vec![None, None, None, Some(""), Some("wave 1")]);
    (select(kinds), teams, shapes, [0..4usize, 0..4], scopes, select(vec!["f32", "f16", "i8", "f64"]), any::<u64>()).prop_map(
        move |(kind, (team, size), (rows, columns, is_at_launch), [reads, writes], scope, scalar, seed)| {
            let dims = [("r", size.to_string()), ("i", rows.to_string()), ("j", if is_at_launch { "N".to_owned() } else { columns.to_string() })];
            let has_blocks = ["alltoall", "fcollect"].contains(&kind);
            let [shape, from] = layout(&dims[usize::from(kind != "alltoall")..], reads);
            let [room, to] = layout(&dims[usize::from(!has_blocks)..], writes);
            let root = if kind.starts_with("broadcast") { (seed % u64::from(size)).to_string() } else { String::new() };
            let call = format!("collective {kind} {root} t[{from}] -> u[{to}] {} {team}", if has_blocks { "over r" } else { "" });
            let call = scope.map_or(call.clone(), |wave| format!("kernel k grid (1) block (128) {{\n{call} {wave}\n}}"));
            let whole = |name: &str, shape: &str| -> [String; 2] {
                let axes = || shape.split(", ").enumerate();
                [String::from_iter(axes().map(|(axis, size)| format!("dim {name}{axis}: {size}\n"))), Vec::from_iter(axes().map(|(axis, _)| format!("{name}{axis}"))).join(", ")]
            };
            let ([before, a], [after, b]) = (whole("a", &shape), whole("b", &room));
            // What the collective leaves alone must have been written, unless it writes all.
            let first = if writes < 2 && !team.starts_with("team ") && kind != "broadcast outward" { String::new() } else { format!("copy y[{b}] -> u[{b}]") };
            let text = format!(
                "pes {pes} spread\n{}input x: {scalar}[{shape}]\ntemp t: {scalar}[{shape}]\ntemp u: {scalar}[{room}]\ninout y: {scalar}[{room}]
                 {}{before}{after}{first}\nmap before {{\n%x = load x[{a}]\n%t = add %x, %x\nstore %t -> t[{a}]\n}}\n{call}
                 map after {{\n%u = load u[{b}]\n%y = neg %u\nstore %y -> y[{b}]\n}}",
                if is_at_launch { "param N: 1..=400\n" } else { "" },
                String::from_iter(dims.iter().map(|(name, size)| format!("dim {name}: {size}\n"))),
            );
            let mut inputs = Inputs::default();
            inputs.sizes.extend(is_at_launch.then(|| ("N".to_owned(), columns.into())));
            inputs.seed = seed;
            (program(&text), inputs)
        },
    )
}

fn evaluated(program: &Program, sizes: &Sizes, mut contents: Contents) -> Vec<u8> {
    program.evaluate(sizes, &mut contents).unwrap_or_else(|error| panic!("{error}\n{program}"));
    contents.remove("y").unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..crate::random::config(60) })]

    #[test]
    fn they_run_in_one_process_and_keep_their_meaning_when_packed((program, inputs) in (1..7u32).prop_flat_map(programs), target in any_amd_target()) {
        let (sizes, contents) = (inputs.sizes.clone(), run_checked(&program, &Emulator::with_target(target), inputs));
        let packed = Compiler::new(target.for_ranks()).compile(&program).unwrap_or_else(|error| panic!("{error}\n{program}"));
        prop_assert!(packed.unproved.is_empty(), "{:?}\n{program}", packed.unproved);
        let packed: Program = packed.program.to_string().parse().unwrap();
        prop_assert!(evaluated(&packed, &sizes, contents.clone()) == evaluated(&program, &sizes, contents), "{program}");
    }
}
