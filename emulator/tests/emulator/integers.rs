//! Integer arithmetic as LLVM compiles it, judged by Rust's 128-bit arithmetic.

use crate::pointwise::{Case, Type, case, check};
use crate::support::Random;

const TOTAL_OPERATIONS: [&str; 10] =
    ["add", "sub", "mul", "and", "or", "xor", "llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax"];
const SHIFTS: [&str; 3] = ["shl", "lshr", "ashr"];
const DIVISIONS: [&str; 4] = ["udiv", "urem", "sdiv", "srem"];
const SATURATING: [&str; 4] = ["llvm.uadd.sat", "llvm.usub.sat", "llvm.sadd.sat", "llvm.ssub.sat"];
const PREDICATES: [&str; 10] = ["eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge"];

/// What LLVM's language reference says that `operation` gives.
fn evaluate(operation: &str, of: Type, a: u128, b: u128) -> Option<u128> {
    let (x, y) = (of.signed(a), of.signed(b));
    let max = (of.mask() / 2) as i128;
    let value = match operation {
        "add" => a.wrapping_add(b),
        "sub" => a.wrapping_sub(b),
        "mul" => a.wrapping_mul(b),
        "and" => a & b,
        "or" => a | b,
        "xor" => a ^ b,
        "shl" | "lshr" | "ashr" if b >= of.bits().into() => return None,
        "shl" => a << b,
        "lshr" => a >> b,
        "ashr" => (x >> b) as u128,
        "udiv" => a.checked_div(b)?,
        "urem" => a.checked_rem(b)?,
        "sdiv" | "srem" if x == !max && y == -1 => return None,
        "sdiv" => x.checked_div(y)? as u128,
        "srem" => x.checked_rem(y)? as u128,
        "llvm.smin" => x.min(y) as u128,
        "llvm.smax" => x.max(y) as u128,
        "llvm.umin" => a.min(b),
        "llvm.umax" => a.max(b),
        "llvm.uadd.sat" => a.saturating_add(b).min(of.mask()),
        "llvm.usub.sat" => a.saturating_sub(b),
        "llvm.sadd.sat" => x.saturating_add(y).clamp(!max, max) as u128,
        "llvm.ssub.sat" => x.saturating_sub(y).clamp(!max, max) as u128,
        _ => panic!("no definition of {operation}"),
    };
    Some(value & of.mask())
}

fn holds(predicate: &str, of: Type, a: u128, b: u128) -> bool {
    let signed = predicate.starts_with('s');
    let order = if signed { of.signed(a).cmp(&of.signed(b)) } else { a.cmp(&b) };
    match predicate.trim_start_matches(['s', 'u']) {
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" => order.is_lt(),
        "le" => order.is_le(),
        "gt" => order.is_gt(),
        _ => order.is_ge(),
    }
}

fn instruction(operation: &str, of: Type, a: &str, b: &str) -> String {
    let of = format!("{{{}}}", of.name());
    match operation.starts_with("llvm.") {
        true => format!("call {of} @{operation}({of} {a}, {of} {b})"),
        false => format!("{operation} {of} {a}, {b}"),
    }
}

fn constant(of: Type, value: u128) -> String {
    format!("{{{} {}}}", of.name(), of.signed(value))
}

fn single_operations(bits: u32) -> Vec<Case> {
    let of = Type::Integer(bits);
    let mut cases = Vec::new();
    for operation in [&TOTAL_OPERATIONS[..], &SHIFTS, &DIVISIONS, &SATURATING].concat() {
        let body = format!("%r = {}", instruction(operation, of, "%a", "%b"));
        cases.push(case(of, of, body, move |[a, b, _]| evaluate(operation, of, a, b)));
        let body = format!("%r = {}", instruction(operation, of, "%a", &constant(of, 7)));
        cases.push(case(of, of, body, move |[a, ..]| evaluate(operation, of, a, 7)));
    }
    for predicate in PREDICATES {
        let body = format!("%p = icmp {predicate} $T %a, %b; %r = select {{i1}} %p, $T %a, $T %c");
        let judge = move |[a, b, c]: [u128; 3]| Some(if holds(predicate, of, a, b) { a } else { c });
        cases.push(case(of, of, body, judge));
    }
    let mut call = |call: &str, judge: fn(u128, Type) -> u128| {
        let body = format!("%r = call $T @llvm.{call}");
        cases.push(case(of, of, body, move |[a, ..]| Some(judge(a, of))));
    };
    call("abs($T %a, i1 0)", |a, of| of.signed(a).unsigned_abs());
    call("ctpop($T %a)", |a, _| a.count_ones().into());
    call("ctlz($T %a, i1 0)", |a, of| (a.leading_zeros() + of.bits() - 128).into());
    call("cttz($T %a, i1 0)", |a, of| a.trailing_zeros().min(of.bits()).into());
    call("bitreverse($T %a)", |a, of| a.reverse_bits() >> (128 - of.bits()));
    cases
}

#[test]
fn operations_on_8_and_16_bits() {
    check(&single_operations(8));
    check(&single_operations(16));
}

#[test]
fn operations_on_32_64_and_128_bits() {
    for bits in [32, 64, 128] {
        check(&single_operations(bits));
    }
}

/// Narrow elements gathered from two vectors, which takes permutes, packs and sub-dword selects.
#[test]
fn shuffles_of_narrow_elements() {
    let mut random = Random(7);
    let cases = (0..60).map(|index| {
        let (of, bits) = (Type::Integer(64), [8, 16][index % 2]);
        let count = 64 / bits;
        let picks = Vec::from_iter((0..count).map(|_| random.below(2 * count)));
        let mask = Vec::from_iter(picks.iter().map(|pick| format!("i32 {pick}"))).join(", ");
        let vector = format!("<{count} x i{bits}>");
        let body = format!(
            "%x = bitcast $T %a to {vector}; %y = bitcast $T %b to {vector}
            %s = shufflevector {vector} %x, {vector} %y, <{count} x i32> <{mask}>
            %r = bitcast {vector} %s to $R"
        );
        case(of, of, body, move |[a, b, _]| {
            let element = |pick: &u32| (b << 64 | a) >> (pick * bits) & ((1 << bits) - 1);
            Some(picks.iter().rfold(0, |packed, pick| packed << bits | element(pick)))
        })
    });
    check(&cases.collect::<Vec<_>>());
}

enum Expression {
    Input(usize),
    Constant(u128),
    Binary(&'static str, Box<[Expression; 2]>),
    Select(&'static str, Box<[Expression; 4]>),
    Cast { from: Type, signed: bool, value: Box<Expression> },
}

impl Expression {
    fn random(random: &mut Random, of: Type, input: Type, depth: u32) -> Self {
        let operand = |random: &mut Random| Self::random(random, of, input, depth - 1);
        let with =
            |operation, a, constant: u128| Self::Binary(operation, Box::new([a, Self::Constant(constant & of.mask())]));
        let cast = |random: &mut Random, from, value| Self::Cast {
            from,
            signed: random.below(2) == 0,
            value: Box::new(value),
        };
        if depth == 0 {
            let leaf = Self::Input(random.below(3) as usize);
            return cast(random, input, leaf);
        }
        match random.below(12) {
            0..=3 => {
                let operation = random.pick(&TOTAL_OPERATIONS);
                Self::Binary(operation, Box::new([operand(random), operand(random)]))
            }
            4 => with(random.pick(&TOTAL_OPERATIONS), operand(random), of.sample(random)),
            5 => with("and", operand(random), random.pick(&[0xff, 0xff00, 0xffff, 0xff_ffff, 31])),
            6 => with(random.pick(&SHIFTS), operand(random), random.below(of.bits()).into()),
            7 => with(random.pick(&SHIFTS), operand(random), (8 * random.below(of.bits() / 8)).into()),
            8 => with(random.pick(&DIVISIONS), operand(random), (2 + random.below(120)).into()),
            9 => Self::Select(random.pick(&PREDICATES), Box::new([(); 4].map(|()| operand(random)))),
            _ => {
                let from = Type::Integer(random.pick(&[8, 16, 32, 64]));
                let value = Self::random(random, from, input, depth - 1);
                cast(random, from, value)
            }
        }
    }

    fn evaluate(&self, of: Type, inputs: [u128; 3]) -> u128 {
        match self {
            Self::Input(index) => inputs[*index],
            Self::Constant(value) => *value,
            Self::Binary(operation, operands) => {
                let [a, b] = operands.each_ref().map(|operand| operand.evaluate(of, inputs));
                evaluate(operation, of, a, b).unwrap()
            }
            Self::Select(predicate, operands) => {
                let [a, b, c, d] = operands.each_ref().map(|operand| operand.evaluate(of, inputs));
                if holds(predicate, of, a, b) { c } else { d }
            }
            Self::Cast { from, signed, value } => {
                let value = value.evaluate(*from, inputs);
                (if *signed { from.signed(value) as u128 } else { value }) & of.mask()
            }
        }
    }

    /// Appends the instructions to `body`, and returns the name of their result.
    fn emit(&self, of: Type, body: &mut String) -> String {
        let name = format!("{{{}}}", of.name());
        let computation = match self {
            Self::Input(index) => return ["%a", "%b", "%c"][*index].to_owned(),
            Self::Constant(value) => return constant(of, *value),
            Self::Binary(operation, operands) => {
                let [a, b] = operands.each_ref().map(|operand| operand.emit(of, body));
                instruction(operation, of, &a, &b)
            }
            Self::Select(predicate, operands) => {
                let [a, b, c, d] = operands.each_ref().map(|operand| operand.emit(of, body));
                let test = format!("%t{}", body.len());
                *body += &format!("{test} = icmp {predicate} {name} {a}, {b};");
                format!("select {{i1}} {test}, {name} {c}, {name} {d}")
            }
            Self::Cast { from, value, .. } if *from == of => return value.emit(of, body),
            Self::Cast { from, signed, value } => {
                let extend = if *signed { "sext" } else { "zext" };
                let cast = if from.bits() > of.bits() { "trunc" } else { extend };
                format!("{cast} {{{}}} {} to {name}", from.name(), value.emit(*from, body))
            }
        };
        let result = format!("%t{}", body.len());
        *body += &format!("{result} = {computation};");
        result
    }
}

/// Combinations are what bring out the fused, narrowed and sub-dword instructions.
#[test]
fn random_expressions() {
    let mut random = Random(2);
    let cases = (0..200).map(|_| {
        let [input, output] = [(); 2].map(|()| Type::Integer(random.pick(&[8, 16, 32, 32, 64])));
        let expression = Expression::random(&mut random, output, input, 3);
        let mut body = String::new();
        let result = expression.emit(output, &mut body);
        body += &format!("%r = bitcast $R {result} to $R");
        case(input, output, body, move |inputs| Some(expression.evaluate(output, inputs)))
    });
    check(&cases.collect::<Vec<_>>());
}
