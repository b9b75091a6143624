//! Sharing the keys of a [streamed](Streaming) softmax among workgroups, where it has few rows.
//!
//! The piece is one more dimension of the batch. Each stores its own top, and its sums against that. A second map weighs the pieces as
//! the first weighs scores, and adds them in a fixed order.

use super::split::{Split, stores};
use crate::analysis::{DimSubstitution, Streaming, rebuild, weights};
use crate::schedule::Pieces;
use ordinate_ir::{Arithmetic, KernelBuilder, MapError, OpKind, Path, Program, Step, SumSplit, TensorMap, Value, View};
use rustc_hash::FxHashMap;

impl Split<'_> {
    /// The map that stores each piece's results in `partials`.
    fn streamed_pieces(
        &self,
        program: &mut Program,
        streaming: &Streaming<'_>,
        partials: &FxHashMap<Value, View>,
    ) -> Result<TensorMap, MapError> {
        program.build_map(&format!("{}.pieces", self.map.name()), |builder| {
            let inside = builder.valid(Path::new([self.piece, self.place], self.whole));
            let masked = |builder: &mut KernelBuilder<'_>, value: Value, fill: f64| {
                let fill = builder.number(builder.type_of(value).scalar, fill);
                builder.select(inside, value, fill)
            };
            let ops = self.definitions.upstream(streaming.sums.iter().map(|sum| sum.op.results[0]), |_| true);
            DimSubstitution::default()
                .place_ops(builder, ops, |builder, op, operands| {
                    let (mut own, mut operands) = (op.clone(), operands.to_vec());
                    let sum = streaming.sums.iter().find(|sum| sum.op.results == op.results);
                    for (place, operand) in operands.iter_mut().enumerate() {
                        let is_load =
                            self.definitions.of(op.operands[place]).is_some_and(|op| op.kind.view().is_some());
                        if sum.is_some_and(|sum| if place == sum.side { sum.has_factors() } else { !is_load }) {
                            *operand = masked(builder, *operand, 0.0);
                        }
                    }
                    let Some(view) = partials.get(&op.results[0]) else {
                        let result = self.place_one(builder, op, &operands)?;
                        return Ok(Some(result.map(|own| {
                            if op.results[0] == streaming.scores() {
                                masked(builder, own, f64::NEG_INFINITY)
                            } else {
                                own
                            }
                        })));
                    };
                    match &mut own.kind {
                        OpKind::Contract(over, hints) => {
                            (*over, hints.split) = (vec![self.place], Some(SumSplit::NONE))
                        }
                        OpKind::ReduceOver(_, over) => *over = vec![self.place],
                        _ => {}
                    }
                    let result = DimSubstitution::default().place(builder, &own, &operands)?;
                    if let Some(result) = result {
                        let wide = builder.converted(builder.buffer(view.buffer).scalar, result);
                        builder.store(view.clone(), wide);
                    }
                    Ok(Some(result))
                })
                .map(drop)
        })
    }
}

/// Appends the two maps.
pub(super) fn split(
    program: &mut Program,
    map: &TensorMap,
    streaming: &Streaming<'_>,
    pieces: Pieces,
) -> Result<(), MapError> {
    let (split, top) = (Split::new(program, map, pieces), streaming.top.results[0]);
    let ops = streaming.sums.iter().map(|sum| sum.op).chain([streaming.top]);
    let partials = FxHashMap::from_iter(ops.map(|op| (op.results[0], split.temp(program, op, "partial").0)));
    let first = split.streamed_pieces(program, streaming, &partials)?;
    program.push(Step::Map(first));
    let combine = if let OpKind::ReduceOver(combine, _) = streaming.top.kind { combine } else { Arithmetic::Max };
    let total = |builder: &mut KernelBuilder<'_>, value: Value| {
        let tops = builder.load(partials[&top].clone());
        let overall = builder.reduce_over(combine, tops, [split.piece]);
        if value == top {
            return Ok(overall);
        }
        let (sums, factors) = (builder.load(partials[&value].clone()), weights(builder, tops, overall, streaming.rate));
        let factors = builder.converted(builder.type_of(sums).scalar, factors);
        let terms = builder.mul(sums, factors);
        let total = builder.reduce_over(Arithmetic::Add, terms, [split.piece]);
        Ok(builder.converted(map.type_of(value).scalar, total))
    };
    let rest = rebuild(program, map, &stores(map), |value| partials.contains_key(&value), total)?;
    super::legalize::push_legal(program, rest)
}
