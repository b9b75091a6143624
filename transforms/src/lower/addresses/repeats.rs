//! Which elements of a value are the same in each workitem.
//!
//! The index of a gathered row is held once for each of its columns. Only by knowing that those agree can the row move in vectors.

use super::LoweredKernel;
use ordinate_ir::{AccessMode, Op, OpKind, Value};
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
