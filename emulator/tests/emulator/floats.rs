//! Floating-point arithmetic and conversions as LLVM compiles them, judged by Rust's.

use crate::pointwise::{Type, case, check};

const FLOATS: [Type; 4] = [Type::Half, Type::Brain, Type::Single, Type::Double];

/// Double precision is wide enough that rounding its result again is exact for each of these.
#[test]
fn arithmetic() {
    type Definition = fn(f64, f64, f64) -> f64;
    let definitions: [(&str, Definition); 17] = [
        ("%r = fadd $T %a, %b", |a, b, _| a + b),
        ("%r = fsub $T %a, %b", |a, b, _| a - b),
        ("%r = fmul $T %a, %b", |a, b, _| a * b),
        ("%r = fdiv $T %a, %b", |a, b, _| a / b),
        ("%r = fmul $T %a, {# -4.0}", |a, _, _| a * -4.0),
        ("%r = fadd $T %a, {# 1.0}", |a, _, _| a + 1.0),
        ("%r = fadd $T %a, {# 42.5}", |a, _, _| a + 42.5),
        ("%r = call $T @llvm.sqrt($T %a)", |a, _, _| a.sqrt()),
        ("%r = call $T @llvm.floor($T %a)", |a, _, _| a.floor()),
        ("%r = call $T @llvm.ceil($T %a)", |a, _, _| a.ceil()),
        ("%r = call $T @llvm.trunc($T %a)", |a, _, _| a.trunc()),
        ("%r = call $T @llvm.rint($T %a)", |a, _, _| a.round_ties_even()),
        ("%r = call $T @llvm.round($T %a)", |a, _, _| a.round()),
        ("%r = call $T @llvm.copysign($T %a, $T %b)", |a, b, _| a.copysign(b)),
        ("%x = call $T @llvm.fabs($T %a); %y = fneg $T %x; %r = fmul $T %y, %b", |a, b, _| -a.abs() * b),
        ("%r = call $T @llvm.minimum($T %a, $T %b)", |a, b, _| match a.is_nan() || b.is_nan() {
            true => f64::NAN,
            false => std::cmp::min_by(a, b, f64::total_cmp),
        }),
        ("%r = call $T @llvm.maximum($T %a, $T %b)", |a, b, _| match a.is_nan() || b.is_nan() {
            true => f64::NAN,
            false => std::cmp::max_by(a, b, f64::total_cmp),
        }),
    ];
    let mut cases = Vec::new();
    for of in FLOATS {
        for (body, definition) in definitions {
            cases.push(case(of, of, body.replace('#', &of.name()), move |inputs| {
                let [a, b, c] = inputs.map(|bits| of.value(bits));
                Some(of.round(definition(a, b, c)))
            }));
        }
    }
    check(&cases);
}

#[test]
fn fused_multiply_add() {
    let fma = "%n = fneg $T %b; %r = call $T @llvm.fma($T %a, $T %n, $T %c)";
    let accumulate = "%r = call $T @llvm.fma($T %a, $T %b, $T %c)";
    let fused = |of: Type, sign: f64, inputs: [u128; 3]| {
        let [a, b, c] = inputs.map(|bits| of.value(bits));
        match of {
            Type::Single => f64::from((a as f32).mul_add((sign * b) as f32, c as f32)),
            _ => a.mul_add(sign * b, c),
        }
    };
    let mut cases = Vec::new();
    for of in [Type::Half, Type::Single, Type::Double] {
        cases.push(case(of, of, fma, move |inputs| Some(of.round(fused(of, -1.0, inputs)))));
        cases.push(case(of, of, accumulate, move |inputs| Some(of.round(fused(of, 1.0, inputs)))));
    }
    let widened = "%x = fpext $T %a to {float}; %y = fpext $T %b to {float}
        %z = fpext $T %c to {float}; %n = fneg {float} %y
        %w = call {float} @llvm.fma({float} %x, {float} %n, {float} %z);";
    for (output, last) in [(Type::Single, "bitcast"), (Type::Half, "fptrunc")] {
        let body = format!("{widened} %r = {last} {{float}} %w to $R");
        cases.push(case(Type::Half, output, body, move |inputs| {
            let [a, b, c] = inputs.map(|bits| Type::Half.value(bits) as f32);
            Some(output.round(a.mul_add(-b, c).into()))
        }));
    }
    check(&cases);
}

#[test]
fn scaling_by_powers_of_two() {
    let power = |exponent: i32| (0..exponent.abs()).fold(1.0, |power, _| power * if exponent < 0 { 0.5 } else { 2.0 });
    // The first factor is exact whenever the result is neither zero nor infinite.
    let cases = [[0, 3], [0, -1022], [0, -1060], [-930, -1070], [1000, 500], [1023, 1023]].map(|[first, second]| {
        let body = format!("%r = call $T @llvm.ldexp($T %a, i32 {})", first + second);
        let [first, second] = [first, second].map(power);
        case(Type::Double, Type::Double, body, move |[a, ..]| {
            Some(Type::Double.round(Type::Double.value(a) * first * second))
        })
    });
    check(&cases);
}

#[test]
fn comparisons_and_extremes() {
    type Predicate = fn(&f64, &f64) -> bool;
    // Each ordered predicate, with the unordered one that is its negation.
    let predicates: [(&str, &str, Predicate); 7] = [
        ("oeq", "une", f64::eq),
        ("olt", "uge", f64::lt),
        ("ole", "ugt", f64::le),
        ("ogt", "ule", f64::gt),
        ("oge", "ult", f64::ge),
        ("one", "ueq", |a, b| a.partial_cmp(b).is_some_and(|order| order.is_ne())),
        ("ord", "uno", |a, b| a.partial_cmp(b).is_some()),
    ];
    let mut cases = Vec::new();
    for of in FLOATS {
        for (ordered, unordered, holds) in predicates {
            for (name, wanted) in [(ordered, true), (unordered, false)] {
                let body = format!("%p = fcmp {name} $T %a, %b; %r = zext {{i1}} %p to $R");
                cases.push(case(of, Type::Integer(8), body, move |[a, b, _]| {
                    Some((holds(&of.value(a), &of.value(b)) == wanted).into())
                }));
            }
        }
        let mut nested = |inner: &str, outer: &str, definition: fn([f64; 3]) -> f64| {
            let body = format!("%x = call $T @llvm.{inner}; %r = call $T @llvm.{outer}");
            cases.push(case(of, of, body.replace('#', &of.name()), move |inputs| {
                let expected = definition(inputs.map(|bits| of.value(bits)));
                // Either zero may win against the other.
                (expected != 0.0).then(|| of.round(expected))
            }));
        };
        nested("minnum($T %a, $T %b)", "minnum($T %x, $T %c)", |[a, b, c]| a.min(b).min(c));
        nested("maxnum($T %a, $T %b)", "maxnum($T %x, $T %c)", |[a, b, c]| a.max(b).max(c));
        nested("maxnum($T %a, $T {# 0.0})", "minnum($T %x, $T {# 1.0})", |[a, ..]| {
            if a.is_nan() { 0.0 } else { a.clamp(0.0, 1.0) }
        });
        nested("maxnum($T %a, $T {# 2.0})", "minnum($T %x, $T {# 4.0})", |[a, ..]| {
            if a.is_nan() { 2.0 } else { a.clamp(2.0, 4.0) }
        });
    }
    check(&cases);
}

#[test]
fn conversions() {
    let mut cases = Vec::new();
    for float in FLOATS {
        for other in FLOATS.into_iter().filter(|other| other.bits() != float.bits()) {
            let cast = if other.bits() > float.bits() { "fpext" } else { "fptrunc" };
            let body = format!("%r = {cast} $T %a to $R");
            cases.push(case(float, other, body, move |[a, ..]| Some(other.round(float.value(a)))));
        }
        for integer in [8, 16, 32, 64].map(Type::Integer) {
            let max = (integer.mask() / 2) as i128;
            let body = "%r = call $R @llvm.fptosi.sat($T %a)";
            cases.push(case(float, integer, body, move |[a, ..]| {
                Some((float.value(a) as i128).clamp(!max, max) as u128)
            }));
            let body = "%r = call $R @llvm.fptoui.sat($T %a)";
            cases.push(case(float, integer, body, move |[a, ..]| Some((float.value(a) as u128).min(integer.mask()))));
            // LLVM reaches the 16-bit formats through f32.
            let nearest = move |value: i128| match float {
                Type::Double => Some(float.round(value as f64)),
                _ => Some(float.round((value as f32).into())),
            };
            let body = "%r = sitofp $T %a to $R";
            cases.push(case(integer, float, body, move |[a, ..]| nearest(integer.signed(a))));
            let body = "%r = uitofp $T %a to $R";
            cases.push(case(integer, float, body, move |[a, ..]| nearest(a as i128)));
        }
    }
    let wide = Type::Integer(128);
    cases.push(case(wide, Type::Single, "%r = uitofp $T %a to $R", |[a, ..]| Some((a as f32).to_bits().into())));
    cases
        .push(case(wide, Type::Double, "%r = sitofp $T %a to $R", |[a, ..]| Some((a as i128 as f64).to_bits().into())));
    cases.push(case(Type::Double, wide, "%r = fptosi $T %a to $R", |[a, ..]| {
        let value = Type::Double.value(a);
        (value.abs() < 2f64.powi(127)).then_some(value as i128 as u128)
    }));
    check(&cases);
}
