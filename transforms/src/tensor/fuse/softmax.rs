//! Bringing a map whose softmax weighs a product into the one form that can be [streamed](crate::analysis::Streaming).
//!
//! ```text
//! %top = reduce max (select %visible, %scores, -inf);    %weights = exp2 (mul (sub %scores, (max %top, least)), rate)
//! ```
//!
//! All masks come last. Whatever else the author's weights depend on, such as their total, multiplies the sums afterwards.

use crate::analysis::{Definitions, DimSubstitution, Streaming, WeightedSum, rebuild, weights};
use crate::tensor::split::stores;
use ordinate_ir::{Arithmetic, Comparison, KernelBuilder, MapError, Op, OpKind, Program, Scalar, TensorMap, Value};
use rustc_hash::FxHashMap;

/// Masks are looked for through so many operations.
const DEEPEST: u32 = 8;

struct Rewriter<'m> {
    map: &'m TensorMap,
    streaming: &'m Streaming<'m>,
    definitions: Definitions<'m>,
    values: FxHashMap<Value, Value>,
    conditions: Vec<Value>,
}

fn scaled(builder: &mut KernelBuilder<'_>, (value, scale): (Value, f64)) -> Value {
    if scale == 1.0 {
        return value;
    }
    let scale = builder.number(builder.type_of(value).scalar, scale);
    builder.mul(value, scale)
}

impl Rewriter<'_> {
    /// Adds the conditions under which `hidden` does not hold.
    fn add_opposite(&mut self, builder: &mut KernelBuilder<'_>, hidden: Value) {
        let is_or = |op: &Op| matches!(op.kind, OpKind::Arithmetic(Arithmetic::Or));
        for op in self.definitions.upstream([hidden], is_or).into_iter().filter(|op| !is_or(op)) {
            let opposite = match op.kind {
                OpKind::Compare(order @ (Comparison::Lt | Comparison::Le))
                    if self.map.type_of(op.operands[0]).scalar.is_integer() =>
                {
                    let order = if order == Comparison::Lt { Comparison::Le } else { Comparison::Lt };
                    builder.compare(order, self.values[&op.operands[1]], self.values[&op.operands[0]])
                }
                _ => {
                    let truth = builder.constant(Scalar::Bool, 1);
                    builder.arithmetic(Arithmetic::Xor, [self.values[&op.results[0]], truth])
                }
            };
            self.conditions.push(opposite);
        }
    }

    /// `value` where it is not masked, as another value and a scale. A product keeps its scale apart, to save a multiplication.
    fn unmasked(&mut self, builder: &mut KernelBuilder<'_>, value: Value, depth: u32) -> (Value, f64) {
        let Some(op) = self.definitions.of(value).filter(|_| depth < DEEPEST) else {
            return (self.values[&value], 1.0);
        };
        let is_number =
            |this: &Self, place: usize, number: f64| this.definitions.number(op.operands[place]) == Some(number);
        if let Some((inner, factor)) = self.definitions.scaling(op) {
            let (own, scale) = self.unmasked(builder, inner, depth + 1);
            if builder
                .current()
                .body
                .ops
                .iter()
                .any(|op| matches!(op.kind, OpKind::Contract(..)) && op.results[0] == own)
            {
                return (own, scale * factor);
            }
            let operands =
                Vec::from_iter(op.operands.iter().map(|old| if *old == inner { own } else { self.values[old] }));
            return (builder.op(op.kind.clone(), &operands).unwrap_or(own), 1.0);
        }
        let followed = match op.kind {
            OpKind::Select if is_number(self, 2, f64::NEG_INFINITY) => {
                self.conditions.push(self.values[&op.operands[0]]);
                return self.unmasked(builder, op.operands[1], depth + 1);
            }
            OpKind::Select if is_number(self, 1, f64::NEG_INFINITY) => {
                self.add_opposite(builder, op.operands[0]);
                return self.unmasked(builder, op.operands[2], depth + 1);
            }
            OpKind::Arithmetic(Arithmetic::Add) => 2,
            OpKind::Arithmetic(Arithmetic::Sub) => 1,
            OpKind::Convert(to)
                if [to, self.map.type_of(op.operands[0]).scalar]
                    .iter()
                    .all(|own| own.is_float() && !own.is_narrow()) =>
            {
                1
            }
            _ => return (self.values[&value], 1.0),
        };
        let mut parts = Vec::from_iter(op.operands.iter().map(|own| (self.values[own], 1.0)));
        (0..followed).for_each(|place| parts[place] = self.unmasked(builder, op.operands[place], depth + 1));
        // A mask that is added leaves a zero.
        let is_zero = |part: &(Value, f64)| Definitions::new(&builder.current().body).number(part.0) == Some(0.0);
        if let Some(place) = parts.iter().position(is_zero).filter(|_| followed == 2) {
            return parts[1 - place];
        }
        let operands = Vec::from_iter(parts.into_iter().map(|part| scaled(builder, part)));
        (builder.op(op.kind.clone(), &operands).unwrap_or(value), 1.0)
    }

    /// The author's top, and the new weights.
    fn top(&mut self, builder: &mut KernelBuilder<'_>) -> [Value; 2] {
        let (mut scores, scale) = self.unmasked(builder, self.streaming.scores(), 0);
        let lowest = builder.number(builder.type_of(scores).scalar, f64::NEG_INFINITY);
        for &condition in &self.conditions {
            scores = builder.select(condition, scores, lowest);
        }
        let top = builder.op(self.streaming.top.kind.clone(), &[scores]).unwrap_or(scores);
        [scaled(builder, (top, scale)), weights(builder, scores, top, self.streaming.rate * scale)]
    }

    /// `op`, with `value` as the operand at `place`.
    fn repeat(&self, builder: &mut KernelBuilder<'_>, op: &Op, place: usize, value: Value) -> Result<Value, MapError> {
        let mut operands = Vec::from_iter(op.operands.iter().map(|own| self.values[own]));
        operands[place] = value;
        Ok(DimSubstitution::default().place(builder, op, &operands)?.unwrap_or(value))
    }

    fn sum(&self, builder: &mut KernelBuilder<'_>, sum: &WeightedSum<'_>, weights: Value) -> Result<Value, MapError> {
        let is_late = |&&(op, side): &&(&Op, usize)| {
            op.operands.iter().enumerate().any(|(place, &own)| place != side && self.streaming.follows_top(own))
        };
        let (later, kept): (Vec<_>, Vec<_>) = sum.links.iter().partition(is_late);
        let term = kept.iter().try_fold(weights, |term, &&(op, place)| self.repeat(builder, op, place, term))?;
        let own = self.repeat(builder, sum.op, sum.side, term)?;
        // The author's weight for the top score, which is 1 here.
        let mut factor = self.values[&self.streaming.top.results[0]];
        for op in &sum.power {
            factor =
                self.repeat(builder, op, usize::from(self.definitions.number(op.operands[0]).is_some()), factor)?;
        }
        let scalar = builder.type_of(own).scalar;
        let own = builder.converted(scalar.combined_as(), own);
        let (zero, mut guards) = (builder.number(scalar.combined_as(), 0.0), Vec::new());
        for &(op, place) in later {
            if matches!(op.kind, OpKind::Select) {
                guards.push((self.values[&op.operands[0]], place));
            } else {
                let widened = builder.converted(self.map.type_of(op.results[0]).scalar, factor);
                factor = self.repeat(builder, op, place, widened)?;
            }
        }
        // A factor that is a NaN reaches no sum whose terms are all masked, or that has none.
        if kept.iter().any(|link| matches!(link.0.kind, OpKind::Select)) {
            guards.push((builder.compare(Comparison::Ne, own, zero), 1));
        }
        let count = builder.program_mut().product_of_sizes(&self.streaming.keys);
        if builder.exprs().range(count).lo < 1 {
            let [count, none] = [builder.size(Scalar::I64, count), builder.constant(Scalar::I64, 0)];
            guards.push((builder.compare(Comparison::Ne, count, none), 1));
        }
        let factor = builder.converted(scalar.combined_as(), factor);
        let mut result = builder.mul(own, factor);
        for (condition, place) in guards {
            result = if place == 1 {
                builder.select(condition, result, zero)
            } else {
                builder.select(condition, zero, result)
            };
        }
        Ok(builder.converted(scalar, result))
    }
}

pub(super) fn canonical(
    program: &mut Program,
    map: &TensorMap,
    streaming: &Streaming<'_>,
) -> Result<TensorMap, MapError> {
    let (definitions, (values, conditions)) = (Definitions::new(&map.body().body), Default::default());
    let (mut rewriter, mut weights) = (Rewriter { map, streaming, definitions, values, conditions }, None);
    let both = program.build_map(map.name(), |builder| {
        for op in map.ops() {
            builder.program_mut().origin_mut().position = op.origin.position;
            let result = if op.results == streaming.top.results {
                let [top, own] = rewriter.top(builder);
                weights = Some(own);
                Some(top)
            } else if let Some((sum, weights)) =
                streaming.sums.iter().find(|sum| sum.op.results == op.results).zip(weights)
            {
                Some(rewriter.sum(builder, sum, weights)?)
            } else {
                let operands = Vec::from_iter(op.operands.iter().map(|own| rewriter.values[own]));
                DimSubstitution::default().place(builder, op, &operands)?
            };
            rewriter.values.extend(op.results.iter().copied().zip(result));
        }
        Ok::<_, MapError>(())
    })?;
    rebuild(program, &both, &stores(&both), |_| false, |_, value| Ok(value))
}
