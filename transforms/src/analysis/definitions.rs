//! Which operation defines each value, and what it is computed from.

use ordinate_ir::{Arithmetic, Block, Op, OpKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) struct Definitions<'k>(FxHashMap<Value, &'k Op>);

impl<'k> Definitions<'k> {
    /// Those of a block, and of the blocks inside it.
    pub fn new(block: &'k Block) -> Self {
        Self(block.all_ops().flat_map(|op| op.results.iter().map(move |&value| (value, op))).collect())
    }

    /// `None` for a loop's parameter, and for a value from outside the block.
    pub fn of(&self, value: Value) -> Option<&'k Op> {
        self.0.get(&value).copied()
    }

    /// The value of a real constant.
    pub fn number(&self, value: Value) -> Option<f64> {
        let OpKind::Constant(scalar, bits) = self.of(value)?.kind else { return None };
        scalar.is_float().then(|| scalar.to_f64(bits))
    }

    /// The operand that `op` multiplies or divides by a positive constant, and the factor.
    pub fn scaling(&self, op: &Op) -> Option<(Value, f64)> {
        let positive = |place: usize| self.number(op.operands[place]).filter(|number| (1e-15..1e15).contains(number));
        match op.kind {
            OpKind::Arithmetic(Arithmetic::Mul) => {
                (0..2).find_map(|place| Some((op.operands[1 - place], positive(place)?)))
            }
            OpKind::Arithmetic(Arithmetic::Div) => Some((op.operands[0], positive(1)?.recip())),
            _ => None,
        }
    }

    /// The operations that `roots` are computed from, each just before its first user. The search goes on to the operands
    /// of those for which `descends` holds.
    pub fn upstream(&self, roots: impl IntoIterator<Item = Value>, descends: impl Fn(&Op) -> bool) -> Vec<&'k Op> {
        // A map may be a chain of thousands of operations, too deep for recursion.
        let mut pending: Vec<(Value, bool)> = roots.into_iter().map(|root| (root, false)).collect();
        pending.reverse();
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some((value, has_operands)) = pending.pop() {
            let Some(op) = self.of(value) else { continue };
            if has_operands {
                found.push(op);
            } else if seen.insert(op.results[0]) {
                pending.push((value, true));
                pending.extend(op.operands.iter().rev().filter(|_| descends(op)).map(|&operand| (operand, false)));
            }
        }
        found
    }
}
