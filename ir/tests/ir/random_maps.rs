//! Properties of random graphs of every kind of transform.

use ordinate_ir::strategies::{RandomMap, maps};
use ordinate_ir::{IndexMap, MapError, Program, Scalar, Sizes, try_for_each_point};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use std::collections::{BTreeSet, HashMap};

fn check_forward(map: &IndexMap, random: &RandomMap) {
    let mut map = map.bind(&Sizes::new()).unwrap();
    for (point, image) in &random.table {
        assert_eq!(map.eval(point).unwrap(), image.as_deref(), "at {point:?}");
    }
}

/// Every point at the far end leads back to the point that reaches it, or is invalid if none does.
fn check_reverse(map: &IndexMap, random: &RandomMap) {
    let sources: HashMap<&[i128], &[i128]> =
        random.table.iter().filter_map(|(point, image)| Some((image.as_deref()?, &point[..]))).collect();
    let mut map = map.bind(&Sizes::new()).unwrap();
    try_for_each_point(&random.graph.static_shape(&random.to), |image| {
        map.eval(image).map(|point| assert_eq!(point, sources.get(image).copied(), "at {image:?}"))
    })
    .unwrap();
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn maps_follow_their_definitions_and_invert_or_name_the_obstacle(random in maps()) {
        let RandomMap { graph, from, to, one_way, .. } = &random;
        graph.verify().unwrap();
        let forward = graph.forward(from, to).unwrap();
        check_forward(&forward, &random);
        for reverse in [graph.reverse(to, from), forward.inverse()] {
            match reverse {
                Ok(reverse) => {
                    prop_assert!(one_way.is_empty());
                    check_reverse(&reverse, &random);
                    check_forward(&reverse.inverse().unwrap(), &random);
                    let mut there_and_back = forward.then(&reverse).unwrap().bind(&Sizes::new()).unwrap();
                    for (point, image) in &random.table {
                        prop_assert_eq!(there_and_back.eval(point).unwrap(), image.as_ref().map(|_| &point[..]));
                    }
                }
                Err(MapError::NoInverse { transform, .. }) => prop_assert!(one_way.iter().any(|&id| graph.describe(id) == transform)),
                Err(other) => panic!("{other}"),
            }
        }
    }

    #[test]
    fn text_round_trips_with_its_meaning(random in maps()) {
        let text = random.gather(Scalar::U8).to_string();
        let parsed: Program = text.parse().unwrap();
        prop_assert_eq!(parsed.to_string(), text);
        let [from, to] = [&random.from, &random.to].map(|dims| dims.iter().map(|&dim| parsed.find(&random.graph[dim].name).unwrap()).collect::<Vec<_>>());
        check_forward(&parsed.forward(&from, &to).unwrap(), &random);
    }
}

#[test]
fn the_strategy_makes_every_kind_and_every_class_of_map() {
    let mut runner = proptest::test_runner::TestRunner::new(crate::seeded(1));
    let (mut kinds, mut classes) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..300 {
        let random = maps().new_tree(&mut runner).unwrap().current();
        kinds.extend(random.graph.transforms().map(|id| random.graph[id].keyword()));
        classes.insert((random.one_way.is_empty(), random.table.iter().all(|(_, image)| image.is_some())));
    }
    let kinds: Vec<String> = kinds.into_iter().collect();
    assert_eq!(
        kinds.join(" "),
        "broadcast custom flatten flip join pad pass piecewise rotate slice split swizzle tile"
    );
    assert_eq!(classes.len(), 4);
}
