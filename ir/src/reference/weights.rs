//! The weights of a softmax that a product sums.
//!
//! A kernel may take those against the maximum so far, and rescale its sums as that grows. It then rounds other numbers than the program
//! names, each as accurately. It may also pass over keys that are masked, and with them any NaN that they would have brought.

use super::element::Number;
use crate::{Arithmetic, Op, OpKind, Program, Scalar, Step, Value};
use rustc_hash::FxHashSet;

/// A value of a step, or a memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Value(usize, Value),
    Memory(crate::Buffer),
}

/// An operation of a map or a copy, with what it reads and what it makes.
struct Flow<'p> {
    kind: Option<&'p OpKind>,
    from: Vec<Place>,
    to: Place,
}

fn flows(program: &Program) -> Vec<Flow<'_>> {
    let (memory, mut flows) = (|view: &crate::View| Place::Memory(program.memory_of(view.buffer)), Vec::new());
    for (number, step) in program.steps().iter().enumerate() {
        match step {
            Step::Copy(copy) => {
                flows.push(Flow { kind: None, from: vec![memory(&copy.source)], to: memory(&copy.destination) })
            }
            Step::Map(map) => flows.extend(map.ops().iter().filter_map(|op: &Op| {
                let (mut from, view) =
                    (Vec::from_iter(op.operands.iter().map(|&own| Place::Value(number, own))), op.kind.view());
                let result = op.results.first().map(|&own| Place::Value(number, own));
                from.extend(view.filter(|_| result.is_some()).map(memory));
                Some(Flow { kind: Some(&op.kind), from, to: result.or(view.map(memory))? })
            })),
            _ => {}
        }
    }
    flows
}

/// The results, each with the number of its step, of the exponentials between a maximum and a product, and of the conversions after those.
pub(super) fn find(program: &Program) -> FxHashSet<(usize, Value)> {
    let flows = flows(program);
    let is_product = |flow: &Flow<'_>| matches!(flow.kind, Some(OpKind::Contract(..)));
    let is_power = |flow: &Flow<'_>| {
        matches!(flow.kind, Some(OpKind::Arithmetic(Arithmetic::Exp | Arithmetic::Exp2 | Arithmetic::NormalExp2)))
    };
    let [mut after_top, mut after_power, mut before_product]: [FxHashSet<Place>; 3] = Default::default();
    for flow in flows.iter().filter(|flow| !is_product(flow)) {
        let follows = |places: &FxHashSet<Place>| flow.from.iter().any(|place| places.contains(place));
        if follows(&after_power) || is_power(flow) && follows(&after_top) {
            after_power.insert(flow.to);
        }
        if follows(&after_top)
            || matches!(flow.kind, Some(OpKind::ReduceOver(Arithmetic::Max | Arithmetic::Maximum, _)))
        {
            after_top.insert(flow.to);
        }
    }
    for flow in flows.iter().rev() {
        if is_product(flow) || before_product.contains(&flow.to) {
            before_product.extend(&flow.from);
        }
    }
    let weight = |flow: &Flow<'_>| {
        let Place::Value(step, value) = flow.to else { return None };
        let is_rounded = is_power(flow) || matches!(flow.kind, Some(OpKind::Convert(_)));
        (is_rounded && after_power.contains(&flow.to) && before_product.contains(&flow.to)).then_some((step, value))
    };
    flows.iter().filter_map(weight).collect()
}

/// What a right kernel may have in place of `number`, the result of one of those.
pub(super) fn loosened(kind: &OpKind, scalar: Scalar, number: Number) -> Number {
    if !scalar.is_float() {
        return number;
    } else if matches!(kind, OpKind::Convert(_)) {
        return number.widened(scalar, 1);
    } else if scalar.to_f64(number.bits).is_nan() {
        return number.joined(scalar, Number::anything(scalar, number.bits));
    }
    if scalar.bits() < 32 {
        return number;
    }
    // The exponent is rounded twice more, and is at most the logarithm of the type's range. A subnormal weight may be lost.
    let wide = number.widened(scalar, 2 * scalar.greatest().ln() as u32);
    let is_tiny = wide.interval(scalar).is_some_and(|[low, _]| low < scalar.least_normal());
    if is_tiny { wide.including(scalar, 0) } else { wide }
}
