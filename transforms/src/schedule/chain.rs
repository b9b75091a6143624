//! Products of a tile kernel that are chained: one's result, or a softmax, is a factor of the next.
//!
//! If each wave has rows of its own, and all of the other dimensions, that factor is in the right lanes already. So is a first product's
//! factor with the same rows, which is loaded straight to registers, unless the instruction reads LDS.

use crate::Machine;
use crate::analysis::{Addresses, Definitions, contractions, own_dims, summed_dims};
use ordinate_ir::{Domains, Kernel, MapError, Op, OpKind, Program, Value};

/// A product's place in a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    /// The operand that has the rows, and stays in registers.
    pub side: usize,
    /// Whether another product sums over the other operand's own dimensions.
    pub feeds: bool,
}

pub(super) fn link(program: &Program, (body, domains): (&Kernel, &Domains), op: &Op) -> Option<Link> {
    let definitions = Definitions::new(&body.body);
    let sources = |op: &Op, side: usize| {
        let (summed, mut found) = (
            summed_dims(program, op),
            definitions.upstream([op.operands[side]], |own| !matches!(own.kind, OpKind::Contract(..))),
        );
        found.retain(|own| match own.kind {
            OpKind::Contract(..) => own_dims(own, domains).contains(&summed),
            OpKind::ReduceOver(..) => summed_dims(program, own) == summed,
            _ => false,
        });
        found.into_iter().filter(move |_| !summed.is_empty()).map(|own| own.results[0])
    };
    for next in contractions(body) {
        if (0..2).any(|side| sources(next, side).any(|own| own == op.results[0])) {
            let side = own_dims(op, domains).iter().position(|own| *own == summed_dims(program, next))?;
            return Some(Link { side: 1 - side, feeds: true });
        }
    }
    (0..2).find(|&side| sources(op, side).next().is_some()).map(|side| Link { side, feeds: false })
}

/// The LDS that a factor of so many bytes needs if no matrix instruction feeds it. It then does not lie as fragments, and is exchanged, with padding.
pub(super) fn exchange_bytes(factor_bytes: u64) -> u64 {
    factor_bytes * 9 / 8
}

/// The loads of an element for each score, as of a bias, that a producer is to bring through LDS. Loaded as the scores lie, each row would
/// give a wave only a few bytes.
pub(crate) fn staged_loads(
    program: &Program,
    (body, domains): (&Kernel, &Domains),
    machine: &Machine,
) -> Result<Vec<Value>, MapError> {
    let mut staged = Vec::new();
    for op in body.body.all_ops().filter(|_| machine.has_bulk_copies) {
        let OpKind::For(head, block) = &op.kind else { continue };
        let is_first = |op: &&Op| {
            matches!(op.kind, OpKind::Contract(..))
                && body.type_of(op.operands[0]).scalar.bytes() == 2
                && link(program, (body, domains), op).is_some_and(|own| own.feeds)
        };
        let Some(scores) =
            block.ops.iter().find(is_first).map(|op| &domains[op.results[0]]).filter(|own| own.len() == 2)
        else {
            continue;
        };
        for load in block.ops.iter().filter(|op| op.operands.is_empty() && op.kind.starts().contains(&head.dim)) {
            let OpKind::Load(view) = &load.kind else { continue };
            let (mut addresses, vector) =
                (Addresses::new(program), machine.vector_elements(program.buffer(view.buffer).scalar.bytes()) as u64);
            let mut has_vectors = |dim| addresses.aligned_run(view, dim, vector).map(|run| run == vector);
            if domains[load.results[0]] == *scores && (has_vectors(scores[0])? || has_vectors(scores[1])?) {
                staged.push(load.results[0]);
            }
        }
    }
    Ok(staged)
}
