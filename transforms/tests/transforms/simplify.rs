use ordinate_ir::{Evaluator, Expr, Exprs, Facts, Interval, Sizes, Stage, try_for_each_point};
use ordinate_transforms::simplify;
use proptest::prelude::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn parse(exprs: &mut Exprs, variables: [Expr; 3], text: &str) -> Expr {
    exprs.parse(text, |_, name| Some(variables[NAMES.iter().position(|known| *known == name)?])).unwrap()
}

#[test]
fn digits_and_guards_take_their_plain_forms() {
    for (text, expected) in [
        ("(a * 4 + b) / 64", "a / 16"),
        ("(a * 4 + b) % 64", "a % 16 * 4 + b"),
        ("a / 3 / 5", "a / 15"),
        ("a / 7 * 7 + a % 7", "a"),
        ("a / 15 * 15 + a / 3 % 5 * 3 + a % 3", "a"),
        ("a / 3 % 5 * 3 + a % 3", "a % 15"),
        ("a * 4 + b < 100", "a < 25"),
        ("(a * 4 + b) / 3 < 8", "a < 6"),
        ("(c - 64) / 32", "c / 32 - 2"),
    ] {
        let mut exprs = Exprs::new();
        let variables = [("a", 0, 255), ("b", 0, 3), ("c", -99, 99)]
            .map(|(name, lo, hi)| exprs.variable(name, Interval::new(lo, hi)));
        let [found, expected] = [text, expected].map(|text| {
            let expr = parse(&mut exprs, variables, text);
            simplify(&mut exprs, expr)
        });
        assert_eq!(exprs.display(found).to_string(), exprs.display(expected).to_string(), "{text}");
    }
}

fn expressions() -> impl Strategy<Value = String> {
    let numbers = || prop::sample::select(vec![1i64, 2, 3, 4, 5, 6, 8, 12, 16, 24, -1, -2, -4, 1 << 40, 1 << 61]);
    let leaves = prop_oneof![3 => prop::sample::select(&NAMES[..]).prop_map(str::to_owned), 1 => (-9..30).prop_map(|value: i32| value.to_string())];
    leaves.prop_recursive(5, 24, 2, move |inner| {
        let pairs = prop::sample::select(vec!["+", "+", "+", "+", "-", "*", "<", "<=", "==", "^", "&"]);
        prop_oneof![
            4 => (inner.clone(), pairs, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            6 => (inner.clone(), prop::sample::select(vec!["*", "/", "%"]), numbers()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            1 => (inner.clone(), prop::sample::select(vec![">> 2", "<< 1", "& 7", "< 5"])).prop_map(|(a, rest)| format!("({a} {rest})")),
            1 => (inner.clone(), 2..7, 2..5).prop_map(|(x, c, m)| format!("({x} / {c} % {m} * {c} + {x} % {c})")),
            1 => (inner.clone(), inner.clone(), inner).prop_map(|(c, a, b)| format!("select({c}, {a}, min({a}, {b}))")),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn simplifying_keeps_every_value(text in expressions(), starts in [-9..9i128, -2..2i128, -3..3i128], step in 1..5i128) {
        let (shape, steps) = ([14, 3, 4], [1, 1, step]);
        let mut exprs = Exprs::new();
        let variables = [0, 1, 2].map(|index| {
            let range = Interval::new(starts[index] * steps[index], (starts[index] + shape[index] - 1) * steps[index]);
            exprs.symbol(NAMES[index], Facts::new(range, steps[index] as u128, Stage::Execution))
        });
        let Ok(expr) = exprs.parse(&text, |_, name| Some(variables[NAMES.iter().position(|known| *known == name)?])) else { return Ok(()) };
        let simple = simplify(&mut exprs, expr);
        let [mut before, mut after] = [expr, simple].map(|expr| Evaluator::new(&exprs, &variables, &[expr], &Sizes::new()).unwrap());
        try_for_each_point(&shape, |offsets| {
            let point = [0, 1, 2].map(|index| (starts[index] + offsets[index]) * steps[index]);
            if let Ok(expected) = before.eval(&point) {
                prop_assert_eq!(after.eval(&point), Ok(expected), "{} at {:?}", exprs.display(simple), point);
            }
            Ok(())
        })?;
    }
}
