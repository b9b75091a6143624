use ordinate_ir::{BinaryOp, EvalError, Expr, Exprs, Facts, Interval, Sizes, Stage};
use proptest::prelude::*;

fn value_of(text: &str) -> Result<i128, String> {
    let mut exprs = Exprs::new();
    let expr = exprs.parse(text, |_, _| None).map_err(|error| error.to_string())?;
    Ok(exprs.value(expr).unwrap())
}

#[test]
fn constants_follow_rusts_precedence_and_floor_division() {
    for (text, expected) in [
        ("-63 / 32", -2),
        ("-63 % 32", 1),
        ("63 / -32", -2),
        ("63 % -32", -1),
        ("-5 >> 1", -3),
        ("319 * 7_864_320", 2_508_718_080),
        ("1 + 2 * 3 << 1", 14),
        ("6 & 3 ^ 1 | 8", 11),
        ("1 | 2 == 3", 1),
        ("7 - 2 - 1", 4),
        ("select(2 > 3, 1, min(4, max(-1, 0x10)))", 4),
    ] {
        assert_eq!(value_of(text), Ok(expected), "{text}");
    }
}

#[test]
fn bad_expressions_are_refused_where_they_go_wrong() {
    let deep = format!("{}1{}", "(".repeat(20_000), ")".repeat(20_000));
    for (text, expected) in [
        ("4 / (2 - 2)", "column 3: division by zero"),
        ("1 << -1", "column 3: shift by a negative amount"),
        ("1 << 200", "exceeds 128 bits"),
        ("1 < 2 < 3", "column 7: comparisons do not chain"),
        ("2 * n", "column 5: unknown variable `n`"),
        ("min(1)", "the functions are"),
        ("12ab", "`12ab` is not a whole number"),
        ("1 2", "column 3: expected an operator"),
        (&deep, "nest at most 500 deep"),
        (&"-".repeat(20_000), "nest at most 500 deep"),
    ] {
        let error = value_of(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_zero_divisor_matters_only_where_it_is_used() {
    let mut exprs = Exprs::new();
    let n = exprs.variable("n", Interval::new(0, 9));
    let [guarded, bare] =
        ["select(n == 0, 7, 18 / n)", "18 / n"].map(|text| exprs.parse(text, |_, _| Some(n)).unwrap());
    let zero = Sizes::from([("n".to_owned(), 0)]);
    assert_eq!(exprs.eval(guarded, &zero), Ok(7));
    assert_eq!(exprs.eval(bare, &zero), Err(EvalError::Undefined));
}

#[test]
fn a_long_chain_needs_no_stack() {
    let mut exprs = Exprs::new();
    let n = exprs.variable("n", Interval::new(0, 9));
    let text = vec!["n"; 100_000].join(" + ");
    let sum = exprs.parse(&text, |_, _| Some(n)).unwrap();
    assert_eq!(exprs.eval(sum, &Sizes::from([("n".to_owned(), 3)])), Ok(300_000));
    assert_eq!(exprs.display(sum).to_string(), text);
}

#[derive(Clone, Debug)]
enum Tree {
    Const(i64),
    Variable(usize),
    Binary(BinaryOp, Box<Tree>, Box<Tree>),
    Select(Box<[Tree; 3]>),
}

impl Tree {
    /// By the definitions, apart from the library's own arithmetic.
    fn value(&self, point: &[i64]) -> Option<i64> {
        use BinaryOp::*;
        let (op, a, b) = match self {
            Tree::Const(value) => return Some(*value),
            Tree::Variable(index) => return Some(point[*index]),
            Tree::Select(parts) => return parts[if parts[0].value(point)? != 0 { 1 } else { 2 }].value(point),
            Tree::Binary(op, a, b) => (op, a.value(point)?, b.value(point)?),
        };
        let floor = |b: i64| (b != 0).then(|| (a as f64 / b as f64).floor() as i64);
        let power = || (0..20).contains(&b).then(|| 2i64.pow(b as u32));
        let value = match op {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => floor(b)?,
            Mod => a - b * floor(b)?,
            Shl => a * power()?,
            Shr => floor(power()?)?,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Min => a.min(b),
            Max => a.max(b),
            Lt => (a < b).into(),
            Le => (a <= b).into(),
            Eq => (a == b).into(),
            Ne => (a != b).into(),
        };
        (value.abs() < 1 << 30).then_some(value)
    }

    fn build(&self, exprs: &mut Exprs, variables: &[Expr]) -> Expr {
        match self {
            Tree::Const(value) => exprs.constant((*value).into()),
            Tree::Variable(index) => variables[*index],
            Tree::Binary(op, a, b) => {
                let [a, b] = [a, b].map(|tree| tree.build(exprs, variables));
                exprs.binary(*op, a, b)
            }
            Tree::Select(parts) => {
                let [condition, a, b] = parts.each_ref().map(|tree| tree.build(exprs, variables));
                exprs.select(condition, a, b)
            }
        }
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    use BinaryOp::*;
    let ops = prop::sample::select(vec![Add, Sub, Mul, Div, Mod, Shl, Shr, And, Or, Xor, Min, Max, Lt, Le, Eq, Ne]);
    prop_oneof![(-9..17i64).prop_map(Tree::Const), (0..2usize).prop_map(Tree::Variable)].prop_recursive(4, 16, 2, move |inner| {
        prop_oneof![
            8 => (ops.clone(), inner.clone(), inner.clone()).prop_map(|(op, a, b)| Tree::Binary(op, a.into(), b.into())),
            1 => [inner.clone(), inner.clone(), inner].prop_map(|parts| Tree::Select(parts.into())),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn values_facts_and_text_agree_with_the_definitions(tree in trees(), starts in [-6..6i64, -6..6i64], step in 1..5i64) {
        let mut exprs = Exprs::new();
        let values = [(starts[0]..starts[0] + 7).collect::<Vec<_>>(), (starts[1]..starts[1] + 4).map(|count| count * step).collect()];
        let variables = [("a", 0, 1), ("b", 1, step)].map(|(name, index, divisor)| {
            let range = Interval::new(values[index][0].into(), (*values[index].last().unwrap()).into());
            exprs.symbol(name, Facts::new(range, divisor as u128, Stage::Execution))
        });
        let expr = tree.build(&mut exprs, &variables);
        let text = exprs.display(expr).to_string();
        let parsed = exprs.parse(&text, |_, name| Some(variables[usize::from(name == "b")]));
        for (&a, &b) in values[0].iter().flat_map(|a| values[1].iter().map(move |b| (a, b))) {
            let Some(expected) = tree.value(&[a, b]).map(i128::from) else { continue };
            let point = Sizes::from([("a".to_owned(), a.into()), ("b".to_owned(), b.into())]);
            prop_assert_eq!(exprs.eval(expr, &point), Ok(expected), "{}", &text);
            prop_assert!(exprs.range(expr).contains(expected), "{}", &text);
            prop_assert!(expected.unsigned_abs().is_multiple_of(exprs.facts(expr).divisor), "{}", &text);
        }
        // The parser refuses what can never have a value, even in an arm that is not taken.
        prop_assert!(parsed.as_ref().map_or_else(|error| !error.message.contains("expected"), |&parsed| parsed == expr), "{}", text);
    }
}
