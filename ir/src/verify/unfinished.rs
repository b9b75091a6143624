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
    /// A `finish` that lets some go on must be seen to have waited for its own operand.
    fn check_kept(&mut self, block: &Block) {
        let mut started: Vec<Value> = Vec::new();
        for op in &block.ops {
            match op.kind {
                OpKind::LdsMma(..) => started.push(op.results[0]),
                OpKind::Finish(kept @ 1..)
                    if !started.iter().rev().skip(kept as usize).any(|&own| own == op.operands[0]) =>
                {
                    self.report(
                        &op.origin,
                        format!("this takes the sums of an `mma` of its block that {kept} more have followed"),
                    );
                }
                _ => {}
            }
        }
    }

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
        if !unfinished.is_empty() {
            let inner = kernel.body.all_ops().flat_map(|op| op.kind.blocks());
            inner.chain([&kernel.body]).for_each(|block| self.check_kept(block));
        }
        for op in kernel.body.all_ops().filter(|_| !unfinished.is_empty()) {
            let used = match &op.kind {
                OpKind::Finish(_) | OpKind::For(..) => continue,
                OpKind::LdsMma(..) => op.operands[..op.operands.len() - 1].to_vec(),
                OpKind::If(then, otherwise) => [&then.yields[..], &otherwise.yields].concat(),
                _ => op.operands.to_vec(),
            };
            if used.iter().any(|value| unfinished.contains(value)) {
                self.report(&op.origin, "an `mma` from LDS may still be computing this operand; `finish` it first");
            }
        }
    }
}
