//! The sums of a matrix instruction that reads LDS are not there until a `finish` has waited for them.

use super::Findings;
use crate::{Block, Kernel, OpKind, Value};
use rustc_hash::FxHashSet;

/// Adds the values of `block` that may be unfinished.
fn spread(block: &Block, unfinished: &mut FxHashSet<Value>) {
    for op in block.all_ops() {
        match &op.kind {
            OpKind::LdsMma(..) => unfinished.extend(&op.results),
            OpKind::For(_, body) => {
                for (place, &parameter) in body.parameters.iter().enumerate() {
                    if [op.operands[place], body.yields[place]].iter().any(|value| unfinished.contains(value)) {
                        unfinished.extend([parameter, op.results[place]]);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Findings {
    /// For a kernel whose types are right.
    pub(super) fn check_unfinished(&mut self, kernel: &Kernel) {
        let mut unfinished = FxHashSet::default();
        loop {
            let before = unfinished.len();
            spread(&kernel.body, &mut unfinished);
            if unfinished.len() == before {
                break;
            }
        }
        for op in kernel.body.all_ops().filter(|_| !unfinished.is_empty()) {
            let used = match &op.kind {
                OpKind::Finish | OpKind::For(..) => continue,
                OpKind::LdsMma(..) => op.operands[..op.operands.len() - 1].to_vec(),
                OpKind::If(then, otherwise) => [&then.yields[..], &otherwise.yields].concat(),
                _ => op.operands.to_vec(),
            };
            if used.iter().any(|value| unfinished.contains(value)) {
                self.report(&op.origin, "an `mma` from LDS may still be computing this operand; `finish` it first");
            }
            // The assembler of CUDA 13.0 gives such registers to other values while the loop still needs them.
            if matches!(&op.kind, OpKind::LdsMma(_, views) if views.len() == 1) && kernel.is_invariant_at(op, used[0]) {
                self.report(&op.origin, "an `a` in registers must change in each turn of its loop; put it in `panels`");
            }
        }
    }
}
