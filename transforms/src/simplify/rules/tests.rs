//! Each rule on its own: it fires, and everything that it equates has equal values.

use super::{Rule, built_in};
use crate::simplify::Normalizer;
use crate::simplify::search::Search;
use ordinate_ir::{Evaluator, Expr, Exprs, Interval, Sizes, try_for_each_point};

const VARIABLES: [(&str, i128, i128); 10] = [
    ("x", -25, 25),
    ("y", -7, 6),
    ("z", -2, 2),
    ("u", 0, 3),
    ("t", -1, 0),
    ("f", 0, 1),
    ("n", 1, 5),
    ("m", 2, 4),
    ("w", 4, 6),
    ("k", -4, -2),
];

/// A rule, an expression, and what the rule alone makes it equal to.
const CASES: &[(&str, &str, &str)] = &[
    ("normal-form", "(x * 6 + u) / 6 + y - x", "y"),
    ("normal-form", "x / 3 / 7", "x / 21"),
    ("normal-form", "x % 15 % 5", "x % 5"),
    ("normal-form", "x % 15 / 5", "x / 5 % 3"),
    ("normal-form", "(x - 29) / 7", "(x + 6) / 7 - 5"),
    ("normal-form", "(x * 5 + u) % 15", "u + x % 3 * 5"),
    ("normal-form", "x / 7 * 7 + x % 7", "x"),
    ("normal-form", "x / 3 % 5 * 3 + x % 3", "x % 15"),
    ("normal-form", "x / 3 < 2", "x < 6"),
    ("normal-form", "x * 4 + u <= 11", "x < 3"),
    ("factor-coefficients", "x * 7 + y * 14", "(x + y * 2) * 7"),
    ("expand-term", "x / 3 + x % 3", "x - x / 3 * 2"),
    ("expand-term", "(x * 7 + y) / 3 - x * 2", "(x + y) / 3"),
    ("affine-by-enumeration", "u ^ 3", "3 - u"),
    ("affine-by-enumeration", "t * t", "0 - t"),
    ("reduce-coefficients", "(x * 8 + y) % 7", "(x + y) % 7"),
    ("reduce-coefficients", "(x * 8 + y) / 7", "x + (x + y) / 7"),
    ("reduce-coefficients", "(x * 6 + y) % 7", "(y - x) % 7"),
    ("congruence", "(z * 10 + 5) % 11", "5 - z"),
    ("congruence", "(z * 10 + 5) / 11", "z"),
    ("two-valued-term", "(t * 5 + 1) % 7", "1 - t * 2"),
    ("two-quotients", "y / 7", "(6 < y + 7) + -1"),
    ("two-quotients", "y % 7", "select(y + 7 < 7, y + 7, y)"),
    ("divide-in-steps", "(x * 7 + y) / 14", "(x + y / 7) / 2"),
    ("merge-quotients", "(x / 3 + y) / 5", "(x + y * 3) / 15"),
    ("drop-inner-remainder", "(x % 10 + y) % 5", "(x + y) % 5"),
    ("multiply-out", "(x + 1) * y - y * x", "y"),
    ("factor-product", "x * z + y * z", "(x + y) * z"),
    ("pull-out-multiples", "(x * w + u) / w", "x"),
    ("pull-out-multiples", "(x * k + y) % k", "y % k"),
    ("pull-out-multiples", "(x + n + 1) % (n + 1)", "x % (n + 1)"),
    ("pull-out-multiples", "(y * n + x % n) / n", "y"),
    ("cancel-common-factor", "x * k / (n * k)", "x / n"),
    ("cancel-common-factor", "(x * w + u) % (n * w)", "x % n * w + u"),
    ("remainder-of-multiple", "x % (m * k) % k", "x % k"),
    ("recombine-quotient", "x / k * k + x % k", "x"),
    ("recombine-quotient", "x - x / 7 * 7", "x % 7"),
    ("recombine-quotient", "x / (m * n) * m + x / n % m", "x / n"),
    ("recombine-digit", "x / n % m * n + x % n", "x % (n * m)"),
    ("decide-by-difference", "min(x + u, x)", "x"),
    ("decide-by-difference", "max(x, x - u)", "x"),
    ("decide-by-difference", "x % n < n", "1"),
    ("decide-by-difference", "n <= x % n", "0"),
    ("reduce-equation", "x * 3 + y == y - 6", "x == -2"),
    ("reduce-equation", "x * 2 != y * 4 + 1", "1"),
    ("select-as-extreme", "select(x < y + 1, x, y)", "min(x, y)"),
    ("select-as-extreme", "select(x <= y, y, x)", "max(y, x)"),
    ("select-as-extreme", "select(x == y, x, y)", "y"),
    ("pull-out-of-arms", "min(x + y * 3, x + z * 3)", "x + min(y, z) * 3"),
    ("pull-out-of-arms", "select(t, x + y, x + z)", "x + select(t, y, z)"),
    ("push-into-arms", "select(t, -9, 4) / 3", "select(t, -3, 1)"),
    ("flatten-chain", "x ^ y ^ 5 ^ x ^ 6", "y ^ 3"),
    ("flatten-chain", "x & (x | y)", "x"),
    ("flatten-chain", "min(min(x, 4), -3)", "min(x, -3)"),
    ("trim-mask", "x * 4 & -2", "x * 4"),
    ("trim-mask", "u & 13", "u & 1"),
    ("bits-as-arithmetic", "(x & -8) / 8", "x / 8"),
    ("bits-as-arithmetic", "(x & 12) + x % 4", "x % 16"),
    ("bits-as-arithmetic", "(x * 4 | u) - u", "x * 4"),
    ("digit-as-mask", "x / 4 * 4", "x & -4"),
    ("digit-as-mask", "x / 2 % 4 * 8", "(x & 6) * 4"),
    ("nested-division", "x / k / n", "x / (k * n)"),
    ("negative-divisor", "x / -3", "(0 - x) / 3"),
    ("negative-modulus", "x % -3", "0 - (0 - x) % 3"),
    ("negate-factor", "0 - x * 3", "x * -3"),
    ("shift-back", "x << u >> u", "x"),
    ("join-right-shifts", "x >> u >> n", "x >> (u + n)"),
    ("join-left-shifts", "x << u << n", "x << (u + n)"),
    ("divide-by-shift", "x / (1 << u)", "x >> u"),
    ("remainder-by-shift", "x % (1 << u)", "x & ((1 << u) - 1)"),
    ("xor-low-right", "(x ^ u) / 4", "x / 4"),
    ("xor-low-left", "(u ^ x) / 4", "x / 4"),
    ("xor-high-right", "(x ^ y * 4) % 4", "x % 4"),
    ("xor-high-left", "(y * 4 ^ x) % 4", "x % 4"),
    ("or-low-right", "(x | u) / 4", "x / 4"),
    ("or-low-left", "(u | x) / 4", "x / 4"),
    ("or-high-right", "(x | y * 4) % 4", "x % 4"),
    ("or-high-left", "(y * 4 | x) % 4", "x % 4"),
    ("mask-under-quotient", "(x & -11) / 4", "x / 4 & -3"),
    ("mask-under-remainder", "(x & -11) % 8", "x & 5"),
    ("quotient-below", "x / n < y", "x < y * n"),
    ("below-both", "(x < y) & (x < z)", "x < min(y, z)"),
    ("below-either", "(x < y) | (x < z)", "x < max(y, z)"),
    ("select-flag", "select(x < y, 1, 0)", "x < y"),
    ("select-not", "select(x, 0, 1)", "x == 0"),
    ("select-on-zero", "select(z == 0, x, y)", "select(z, y, x)"),
    ("select-on-nonzero", "select(z != 0, x, y)", "select(z, x, y)"),
    ("select-again-taken", "select(z, select(z, x, y), t)", "select(z, x, t)"),
    ("select-again-untaken", "select(z, t, select(z, x, y))", "select(z, t, y)"),
    ("not-less", "(x < y) == 0", "y <= x"),
    ("flag-is-set", "(x < y) != 0", "x < y"),
];

/// Expressions that nearly match a rule, and that it would get wrong without its guard.
const NEAR_MISSES: &[&str] = &[
    "x / n / k",
    "(x ^ u) / 2",
    "(x | z) / 4",
    "(x ^ u) / 6",
    "(x ^ y * 2) % 4",
    "(y * 6 | x) % 6",
    "select(z, 1, 0)",
    "z != 0",
    "x / k < y",
    "(x & 13) / 3",
    "(x & 13) % 6",
    "(x * n + u) / n",
    "(x * w + u) / (k * w) + (x * w + z) % (n * w)",
    "x % (m + n) % n",
    "x / (k * n) * k + x / n % k",
    "x / n % k * n + x % n",
    "k < x % k",
    "select(x < y + 2, x, y)",
    "(x % 10 + y) % 4",
    "x / 4 * 2",
    "(x * 2 | u) - u",
    "select(z == 0, 7, x * z / z)",
];

fn parse(texts: &[&str]) -> (Exprs, Vec<Expr>) {
    let mut exprs = Exprs::new();
    let variables = VARIABLES.map(|(name, lo, hi)| exprs.variable(name, Interval::new(lo, hi)));
    let find = |_: &mut Exprs, name: &str| Some(variables[VARIABLES.iter().position(|known| known.0 == name)?]);
    let parsed = texts.iter().map(|text| exprs.parse(text, find).unwrap()).collect();
    (exprs, parsed)
}

/// What `rule` alone makes equal to `expr`, after checking the values of those at every point.
fn checked_equals(exprs: &mut Exprs, rule: &Rule, expr: Expr) -> Vec<Expr> {
    let equals = Search::new(&mut Normalizer::new(exprs), &[expr]).equals_of_root(rule);
    let variables = exprs.symbols_in(&[expr]);
    let ranges: Vec<Interval> = variables.iter().map(|&variable| exprs.range(variable)).collect();
    let shape: Vec<i128> = ranges.iter().map(|range| range.hi - range.lo + 1).collect();
    for &equal in &equals {
        let mut evaluator = Evaluator::new(exprs, &variables, &[expr, equal], &Sizes::new()).unwrap();
        let differs = try_for_each_point(&shape, |offsets| {
            let point: Vec<i128> = ranges.iter().zip(offsets).map(|(range, offset)| range.lo + offset).collect();
            if evaluator.eval(&point).is_ok_and(|values| values[0] == values[1]) { Ok(()) } else { Err(point) }
        });
        assert_eq!(differs, Ok(()), "{rule:?} turns {} into {}", exprs.display(expr), exprs.display(equal));
    }
    equals
}

#[test]
fn every_rule_fires_alone_and_keeps_every_value() {
    for rule in built_in() {
        let cases: Vec<_> = CASES.iter().filter(|case| case.0 == rule.name).collect();
        assert!(!cases.is_empty(), "{rule:?} has no case");
        for &(_, text, expected) in cases {
            let (mut exprs, parsed) = parse(&[text, expected]);
            assert_ne!(parsed[0], parsed[1], "{text} needs no rule");
            let equals = checked_equals(&mut exprs, rule, parsed[0]);
            let found: Vec<String> = equals.iter().map(|&equal| exprs.display(equal).to_string()).collect();
            assert!(equals.contains(&parsed[1]), "{rule:?} turns {text} into {found:?}, not {expected}");
        }
    }
    assert!(CASES.iter().all(|case| built_in().iter().any(|rule| rule.name == case.0)));
}

#[test]
fn no_rule_spoils_the_cases_of_another_or_a_near_miss() {
    for text in CASES.iter().map(|case| case.1).chain(NEAR_MISSES.iter().copied()) {
        for rule in built_in() {
            let (mut exprs, parsed) = parse(&[text]);
            checked_equals(&mut exprs, rule, parsed[0]);
        }
    }
}
