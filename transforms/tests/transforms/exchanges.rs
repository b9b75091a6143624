//! Exchanges between arbitrary layouts, which are given as tables.

use ordinate_ir::{Contents, OpKind, Program, Sizes};
use ordinate_transforms::{Machine, Pipeline};
use proptest::prelude::*;

/// Two groups of `width` lanes, each of which holds `held` elements. `wanted` has, for each element
/// of a group's result, its place among the group's elements, or `None` for a zero.
#[derive(Clone, Debug)]
struct Table {
    width: usize,
    held: usize,
    wanted: Vec<Option<usize>>,
}

impl Table {
    fn program(&self, via: &str) -> Program {
        let Self { width, held, wanted } = self;
        let (workitems, results) = (2 * width, wanted.len() / width);
        let terms = |term: &dyn Fn(usize, usize) -> String| {
            let terms = wanted.iter().enumerate().filter_map(|(slot, place)| Some(term(slot, (*place)?)));
            terms.chain(["0".to_owned()]).collect::<Vec<_>>().join(" + ")
        };
        let (place, is_valid) = (
            terms(&|slot, place| format!("(slot == {slot}) * {place}")),
            terms(&|slot, _| format!("(slot == {slot})")),
        );
        let text = format!(
            "ordinate 1\ninput x: u8[{workitems}, {held}]\noutput y: u8[{workitems}, {results}]
             workitem a: {workitems}\nworkitem b: {workitems}\nregister r: {held}\nregister s: {results}
             dim group: 2\ndim place: {width} * {held}\ndim slot: {width} * {results}\ndim own: {workitems} * {held}\ndim all: {workitems} * {results}
             flatten (a, r) -> own\ntile own -> (group, place)\nflatten (b, s) -> all\ntile all -> (group, slot)
             custom slot -> place {{\nforward {place} where {is_valid}\n}}
             flatten (a, r) -> x\nflatten (b, s) -> y
             kernel move grid (1) block ({workitems}) {{
               %x = load x[a, r]\n%y = exchange %x over (group, place) from [a, r] to [b, s] {via}\nstore %y -> y[b, s]\n}}"
        );
        text.parse().unwrap()
    }

    /// Lowers the exchange, checks what it gives, and returns the result's shuffled elements.
    fn check(&self, via: &str) -> usize {
        let mut program = self.program(via);
        Pipeline::standard().run(&mut program, &Machine::gfx942()).unwrap();
        let program: Program = program.to_string().parse().unwrap();
        let points = self.width * self.held;
        let x: Vec<u8> = (1..=2 * points as u8).collect();
        let mut contents =
            Contents::from([("x".to_owned(), x.clone()), ("y".to_owned(), vec![255; 2 * self.wanted.len()])]);
        program.evaluate(&Sizes::new(), &mut contents).unwrap();
        let expected =
            x.chunks(points).flat_map(|group| self.wanted.iter().map(|place| place.map_or(0, |place| group[place])));
        assert_eq!(contents["y"], expected.collect::<Vec<_>>(), "{via}");
        let kernel = program.kernels().next().unwrap();
        let shuffles = kernel.body.all_ops().filter(|op| matches!(op.kind, OpKind::Shuffle(_)));
        shuffles.map(|op| kernel.type_of(op.results[0]).count).sum()
    }
}

fn shapes() -> impl Strategy<Value = (usize, usize)> {
    (prop::sample::select(vec![1usize, 2, 4, 8, 16]), 1..=5usize)
}

fn permutations() -> impl Strategy<Value = Table> {
    shapes().prop_flat_map(|(width, held)| {
        Just((0..width * held).map(Some).collect::<Vec<_>>()).prop_shuffle().prop_map(move |wanted| Table {
            width,
            held,
            wanted,
        })
    })
}

/// With repeats, gaps, and another number of elements in the result.
fn gathers() -> impl Strategy<Value = Table> {
    (shapes(), 1..=4usize).prop_flat_map(|((width, held), results)| {
        let wanted = prop::collection::vec(prop::option::weighted(0.8, 0..width * held), width * results);
        wanted.prop_map(move |wanted| Table { width, held, wanted })
    })
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn any_permutation_takes_at_most_one_shuffle_for_each_element(table in permutations()) {
        prop_assert!(table.check("via lanes") <= table.held);
        prop_assert_eq!(table.check("via lds"), 0);
    }

    #[test]
    fn every_means_serves_any_layouts(table in gathers()) {
        for via in ["", "via lanes", "via lds"] {
            table.check(via);
        }
    }
}

#[test]
fn the_cheapest_means_is_taken() {
    let lowered = |held: usize, place: fn(usize) -> usize| {
        let mut program =
            Table { width: 16, held, wanted: (0..16 * held).map(|slot| Some(place(slot))).collect() }.program("");
        Pipeline::standard().run(&mut program, &Machine::gfx942()).unwrap();
        ["select", "shuffle", "staging"].map(|word| program.to_string().contains(word))
    };
    assert_eq!(lowered(4, |slot| slot ^ 1), [false, false, false]);
    assert_eq!(lowered(4, |slot| slot ^ 9), [false, true, false]);
    assert_eq!(lowered(4, |slot| slot % 4 * 16 + slot / 4), [false, false, true]);
}
