//! What is known of a value's elements before the kernel runs: which are the same in each workitem, and which are constants.
//!
//! The index of a gathered row is held once for each of its columns. Only by knowing that those agree can the row move in vectors.

use super::LoweredKernel;
use crate::simplify::Normalizer;
use ordinate_ir::internal::{formula, range_of};
use ordinate_ir::{AccessMode, Expr, Op, OpKind, Scalar, Value};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// For each key, the place of the first that equals it.
fn firsts<Key: Hash + Eq>(keys: impl Iterator<Item = Key>) -> Vec<usize> {
    let mut seen = FxHashMap::default();
    keys.enumerate().map(|(place, key)| *seen.entry(key).or_insert(place)).collect()
}

impl LoweredKernel<'_> {
    /// For each element of a value, the first that is known to be the same.
    pub fn repeats(&self, value: Value) -> Vec<usize> {
        self.repeats.get(&value).cloned().unwrap_or_else(|| (0..self.kernel.type_of(value).count).collect())
    }

    /// The bits of each element of a value that is computed from coordinates, if all are constants, as `k % 2` may be.
    pub fn constants(&self, value: Value) -> Option<&[u128]> {
        self.constants.get(&value).map(Vec::as_slice)
    }

    /// `formulas` has those of the earlier values that have any.
    pub(super) fn find_constants(
        &mut self,
        op: &Op,
        formulas: &mut FxHashMap<Value, Vec<Expr>>,
        normalizer: &mut Normalizer<'_>,
    ) -> Option<()> {
        let ty = op
            .results
            .first()
            .map(|&own| self.kernel.type_of(own))
            .filter(|ty| ty.scalar.is_integer() || ty.scalar == Scalar::Bool)?;
        let (room, operands) =
            (range_of(ty.scalar), op.operands.iter().map(|own| formulas.get(own)).collect::<Option<Vec<_>>>()?);
        let is_of_ring = matches!(op.kind, OpKind::Coordinate(..))
            && self.rings().iter().any(|ring| op.kind.starts().contains(&ring.0));
        let element = |place: usize| {
            let own = match op.kind {
                // A run-time index or a ring's stage means something else in each operation.
                OpKind::Coordinate(..) if op.operands.is_empty() && !is_of_ring => {
                    let own = self.elements(op)[place];
                    let index = normalizer.exprs.terms().of(own.index);
                    index
                        .sibling(own.valid)
                        .select(
                            if ty.scalar.is_signed() || ty.scalar.bits() > 64 { index } else { index % (room.hi + 1) },
                            0,
                        )
                        .expr()
                }
                _ => formula(
                    normalizer.exprs,
                    &op.kind,
                    ty.scalar,
                    &Vec::from_iter(operands.iter().map(|own| own[place % own.len()])),
                )?,
            };
            let own = normalizer.normalize(own);
            Some(own).filter(|&own| {
                room.contains(normalizer.exprs.range(own).lo) && room.contains(normalizer.exprs.range(own).hi)
            })
        };
        let elements: Vec<Expr> = (0..ty.count).map(element).collect::<Option<_>>()?;
        let bits = elements.iter().map(|&own| Some(ty.scalar.truncate(normalizer.exprs.value(own)?.cast_unsigned())));
        self.constants.extend(bits.collect::<Option<_>>().filter(|_| ty.count > 1).map(|bits| (op.results[0], bits)));
        formulas.insert(op.results[0], elements).map(drop)
    }

    /// For an operation whose paths have been lowered.
    pub(super) fn find_repeats(&mut self, op: &Op) {
        let Some(ty) = op.results.first().map(|&own| self.kernel.type_of(own)).filter(|ty| ty.count > 1) else {
            return;
        };
        let found = match &op.kind {
            OpKind::Load(view) if view.mode != AccessMode::Plain || view.peer.is_some() => return,
            OpKind::Load(_) | OpKind::Coordinate(..) | OpKind::Valid(_) => {
                firsts(self.elements(op).iter().map(|own| (own.index, own.valid)))
            }
            OpKind::Pack if op.operands.iter().all(|&own| self.kernel.type_of(own).count == 1) => {
                firsts(op.operands.iter())
            }
            other if other.is_elementwise() && op.operands.iter().any(|own| self.repeats.contains_key(own)) => {
                let operands = Vec::from_iter(op.operands.iter().map(|&own| self.repeats(own)));
                firsts((0..ty.count).map(|place| Vec::from_iter(operands.iter().map(|own| own[place % own.len()]))))
            }
            _ => return,
        };
        if !found.iter().copied().eq(0..ty.count) {
            self.repeats.insert(op.results[0], found);
        }
    }
}
