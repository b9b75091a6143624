use ordinate_ir::{BinaryOp, Evaluator, Expr, Exprs, Facts, Interval, Sizes, Stage, try_for_each_point};
use ordinate_transforms::internal::lower;
use ordinate_transforms::{Machine, Simplifier, instruction_cost, simplify};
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

fn with_sizes(text: &str) -> (Exprs, Expr) {
    let mut exprs = Exprs::new();
    let range = |name: &str| if "mnk".contains(name) { Interval::new(1, 60) } else { Interval::new(-900, 900) };
    let expr = exprs.parse(text, |exprs, name| Some(exprs.variable(name, range(name)))).unwrap();
    (exprs, expr)
}

#[test]
fn rules_work_together() {
    for (text, expected) in [
        ("x / (m * n) * (m * n) + x / n % m * n + x % n", "x"),
        ("(x / n / m * m + x / n % m) * n + x % n", "x"),
        ("(x / (n + 1) * (n + 1) + x % (n + 1)) * 3 - x * 2", "x"),
        ("(y * n + x % n) % n + x / n * n", "x"),
        ("(x * 26 + y % 10 * 3) % 5", "(x + y * 3) % 5"),
        ("max(min(x, y), x) ^ y ^ x", "y"),
        ("select(x % n < n, x << 3 >> 3, y)", "x"),
    ] {
        let (mut exprs, expr) = with_sizes(text);
        let simple = simplify(&mut exprs, expr);
        assert_eq!(exprs.display(simple).to_string(), expected, "{text}");
    }
}

#[test]
fn a_shared_subexpression_counts_once() {
    let cost = |text: &str| {
        let (exprs, expr) = with_sizes(text);
        instruction_cost(&exprs, expr)
    };
    assert_eq!(cost("x / 7 ^ (x / 7 + y)"), cost("x / 7") + 2);
}

#[test]
fn long_and_deep_expressions_fit_a_small_stack() {
    let work = || {
        use BinaryOp::*;
        for ops in [[Add, Mul, Mod], [Add, Add, Add], [Xor, Add, Div], [Max, Sub, Min], [Mul, Div, Add]] {
            let mut exprs = Exprs::new();
            let variables: Vec<Expr> =
                (0..99).map(|at| exprs.variable(&format!("v{at}"), Interval::new(0, 999))).collect();
            let chain = (0..5000).fold(variables[0], |chain, at| {
                let chain = exprs.binary(ops[0], chain, variables[at % 99]);
                let chain = exprs.binary(ops[1], chain, 1000 + at % 7);
                exprs.binary(ops[2], chain, 3 + at % 911)
            });
            let simple = simplify(&mut exprs, chain);
            let mut evaluator = Evaluator::new(&exprs, &variables, &[chain, simple], &Sizes::new()).unwrap();
            let values = evaluator.eval(&(400..499).collect::<Vec<_>>()).unwrap();
            assert_eq!(values[0], values[1]);
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}

#[test]
fn malformed_rules_are_refused_by_name() {
    for (pattern, replacement, expected) in [
        ("a /", "a", "expected an expression"),
        ("a", "a + 0", "has no operator"),
        ("a / 3", "b", "does not bind `b`"),
        ("a / 3", "a / 0", "division by zero"),
        (&["a"; 40].join(" + "), "a", "at most 32"),
    ] {
        let message = Simplifier::default().with_rule("mine", pattern, replacement).unwrap_err().message;
        assert!(message.starts_with("rule `mine`: ") && message.contains(expected), "{message}");
    }
}

#[test]
fn lowering_trusts_an_added_rule() {
    let program = crate::program(
        "output y: u32[12]\nworkitem lane: 12\ndim high: 4\ndim low: 3\ntile lane -> (high, low)\npass lane -> y
         kernel digits grid (1) block (12) {\n%v = coordinate u32 high[lane]\nstore %v -> y[lane]\n}",
    );
    let last = |simplifier: &Simplifier| {
        let lowered = lower(&program, &Machine::gfx942(), simplifier, &[]).unwrap().remove(0);
        let index = lowered.elements(&lowered.kernel().body.ops[0])[0].index;
        let lane = lowered.inputs().next().unwrap().1;
        Evaluator::new(lowered.exprs(), &[lane], &[index], &Sizes::new()).unwrap().eval(&[11]).unwrap()[0]
    };
    assert_eq!(last(&Simplifier::default()), 11 / 3);
    assert_eq!(last(&Simplifier::default().with_rule("wrong", "a / 3", "a / 4").unwrap()), 11 / 4);
}

#[test]
fn multipliers_leave_the_arguments_within_4_kib() {
    let (mut head, mut body) = ("param D: 1..=9\nworkitem lane: 1024\n".to_owned(), String::new());
    for at in 0..600 {
        head += &format!("dim high{at}: 1024\ndim low{at}: D + {at}\ntile lane -> (high{at}, low{at})\n");
        body += &format!("%v{at} = coordinate u32 high{at}[lane]\n");
    }
    let program = crate::program(&format!("{head}kernel many grid (1) block (1024) {{\n{body}}}"));
    let lowered = lower(&program, &Machine::gfx942(), &Simplifier::default(), &[]).unwrap();
    assert!((400..=4096 / 8).contains(&lowered[0].arguments().len()));
}

#[test]
fn a_simplifier_can_be_shared_between_threads() {
    let simplifier = Simplifier::default().with_rule("extremes", "min(a, b) + max(a, b)", "a + b").unwrap();
    let (mut exprs, expr) = with_sizes("min(x, y) + max(x, y)");
    let simple = std::thread::scope(|scope| scope.spawn(|| simplifier.simplify(&mut exprs, expr)).join().unwrap());
    assert_eq!(exprs.display(simple).to_string(), "x + y");
}

fn expressions() -> impl Strategy<Value = String> {
    let numbers =
        || prop::sample::select(vec![1i64, 2, 3, 4, 5, 6, 8, 7, 12, 13, 16, 24, -1, -2, -4, 1 << 40, 1 << 61]);
    let leaves = prop_oneof![3 => prop::sample::select(&NAMES[..]).prop_map(str::to_owned), 1 => (-9..30).prop_map(|value: i32| value.to_string())];
    leaves.prop_recursive(5, 24, 2, move |inner| {
        let pairs = prop::sample::select(vec!["+", "+", "+", "+", "-", "*", "<", "<=", "==", "!=", "^", "&", "|", "/", "%", ">>"]);
        prop_oneof![
            4 => (inner.clone(), pairs, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            6 => (inner.clone(), prop::sample::select(vec!["*", "/", "%"]), numbers()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            1 => (inner.clone(), prop::sample::select(vec![">> 2", "<< 1", "& 7", "& -4", "& 12", "< 5"])).prop_map(|(a, rest)| format!("({a} {rest})")),
            1 => (inner.clone(), 2..7, 2..5).prop_map(|(x, c, m)| format!("({x} / {c} % {m} * {c} + {x} % {c})")),
            1 => (inner.clone(), inner.clone(), inner.clone(), prop::sample::select(vec!["/", "%"])).prop_map(|(x, y, n, op)| format!("(({x} * max({n}, 1) + {y}) {op} max({n}, 1))")),
            1 => (inner.clone(), inner.clone()).prop_map(|(x, n)| format!("({x} / {n} * {n} + {x} % {n})")),
            1 => (inner.clone(), inner.clone(), inner).prop_map(|(c, a, b)| format!("select({c}, {a}, min({a}, {b}))")),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn simplifying_keeps_every_value_and_never_costs_more(text in expressions(), starts in [-9..9i128, -2..2i128, -3..3i128], step in 1..5i128) {
        let (shape, steps) = ([14, 3, 4], [1, 1, step]);
        let mut exprs = Exprs::new();
        let variables = [0, 1, 2].map(|index| {
            let range = Interval::new(starts[index] * steps[index], (starts[index] + shape[index] - 1) * steps[index]);
            exprs.symbol(NAMES[index], Facts::new(range, steps[index] as u128, Stage::Execution))
        });
        let Ok(expr) = exprs.parse(&text, |_, name| Some(variables[NAMES.iter().position(|known| *known == name)?])) else { return Ok(()) };
        let mut copy = exprs.clone();
        let simple = simplify(&mut exprs, expr);
        prop_assert!(instruction_cost(&exprs, simple) <= instruction_cost(&exprs, expr));
        let again = simplify(&mut copy, expr);
        prop_assert_eq!(copy.display(again).to_string(), exprs.display(simple).to_string());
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

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn wrong_rules_neither_panic_nor_hang(text in expressions(), first in 0..6usize) {
        let rules = [
            ("a + b", "a + b + 1"),
            ("a / b", "a / (b - 1)"),
            ("a % b", "-7"),
            ("a * b", "a * b * a"),
            ("a < b", "a"),
            ("a - b", "b - (a - b)"),
        ];
        let add = |simplifier: Simplifier, rule: &(&str, &str)| simplifier.with_rule("wrong", rule.0, rule.1).unwrap();
        let simplifier = rules.iter().skip(first).take(3).fold(Simplifier::default(), add);
        let mut exprs = Exprs::new();
        let variables = [("a", 0, 1 << 50), ("b", -3, 3), ("c", 1, 2)].map(|(name, lo, hi)| exprs.variable(name, Interval::new(lo, hi)));
        let Ok(expr) = exprs.parse(&text, |_, name| Some(variables[NAMES.iter().position(|known| *known == name)?])) else { return Ok(()) };
        let simple = simplifier.simplify(&mut exprs, expr);
        prop_assert!(instruction_cost(&exprs, simple) <= instruction_cost(&exprs, expr));
    }
}
