//! Products of a tile kernel that are chained: one's result, or a softmax, is a factor of the next.
//!
//! If each wave has rows of its own, and all of the other dimensions, that factor is in the right lanes already. So is a first product's
//! factor with the same rows, which is loaded straight to registers.

use crate::analysis::{Definitions, contractions, own_dims, summed_dims};
use ordinate_ir::{Domains, Kernel, Op, OpKind, Program};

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
