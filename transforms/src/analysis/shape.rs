//! The dimensions of a map: which ones workgroups can share out, and whether one kernel can compute it.

use super::Definitions;
use ordinate_ir::{ContractHints, Dim, Domains, Kernel, Op, OpKind, Program, TensorMap};

pub(crate) fn contractions(body: &Kernel) -> impl Iterator<Item = &Op> {
    body.body.all_ops().filter(|op| matches!(op.kind, OpKind::Contract(..)))
}

fn is_sum(op: &Op) -> bool {
    matches!(op.kind, OpKind::Contract(..) | OpKind::ReduceOver(..) | OpKind::ArgReduce(..) | OpKind::ScanOver(..))
}

/// Whether the map has a contraction, a reduction or a scan, or a run-time size outside its batch. A workgroup may then see only
/// a piece of any dimension at a time.
pub(crate) fn is_open_ended(program: &Program, map: &TensorMap) -> bool {
    let is_given = |&dim: &Dim| program[dim].role.is_plain() && program.static_size(dim).is_none();
    let mut given = map.ops().iter().flat_map(|op| op.kind.named_dims()).filter(is_given).peekable();
    map.ops().iter().any(is_sum)
        || given.peek().is_some() && {
            let batch = batch_dims(program, map.body(), &Domains::new(program, map.body()));
            given.any(|dim| !batch.contains(&dim))
        }
}

/// The distinct domains of the stores, sorted.
pub(crate) fn store_domains(program: &Program, body: &Kernel, domains: &Domains) -> Vec<Vec<Dim>> {
    let stores = body.body.all_ops().filter(|op| matches!(op.kind, OpKind::Store(_)));
    let mut stored: Vec<Vec<Dim>> = stores.map(|op| domains.of_op(program, op)).collect();
    stored.sort_unstable();
    stored.dedup();
    stored
}

/// The dimensions that every store runs over, and along which no operation mixes points.
pub(crate) fn batch_dims(program: &Program, body: &Kernel, domains: &Domains) -> Vec<Dim> {
    let stored = store_domains(program, body, domains);
    let mixed: Vec<Dim> =
        body.body.all_ops().filter(|op| op.kind.mixes_points()).flat_map(|op| op.kind.named_dims()).collect();
    let is_batch = |dim: &Dim| stored.iter().all(|domain| domain.contains(dim)) && !mixed.contains(dim);
    stored.first().into_iter().flatten().copied().filter(is_batch).collect()
}

/// The dimensions that a contraction, a reduction or a scan combines along, in its own order, without those of size 1.
pub(crate) fn scanned_dims(program: &Program, op: &Op) -> Vec<Dim> {
    op.kind.named_dims().into_iter().filter(|&dim| program.static_size(dim) != Some(1)).collect()
}

/// The same, sorted.
pub(crate) fn summed_dims(program: &Program, op: &Op) -> Vec<Dim> {
    let mut dims = scanned_dims(program, op);
    dims.sort_unstable();
    dims
}

/// For each operand of a contraction, the dimensions of the result that only it has: the rows, and the columns.
pub(crate) fn own_dims(op: &Op, domains: &Domains) -> [Vec<Dim>; 2] {
    [0, 1].map(|side| {
        let is_own =
            |dim: &Dim| !domains[op.operands[1 - side]].contains(dim) && !op.kind.consumed_dims().contains(dim);
        domains[op.operands[side]].iter().copied().filter(is_own).collect()
    })
}

/// Whether one grid and one set of loops suit all the contractions and reductions of a map whose stores share a domain.
pub(crate) fn fits_one_kernel(program: &Program, map: &TensorMap) -> bool {
    let mixing: Vec<&Op> = map.ops().iter().filter(|op| op.kind.mixes_points()).collect();
    let Some(first) = mixing.iter().find(|op| is_sum(op)) else { return true };
    if super::Streaming::of(program, map.body()).is_some() {
        return true;
    }
    let (domains, definitions) = (Domains::new(program, map.body()), Definitions::new(&map.body().body));
    let stored = store_domains(program, map.body(), &domains).concat();
    let summed: Vec<Vec<Dim>> = mixing.iter().map(|op| summed_dims(program, op)).collect();
    let are_apart = |a: &[Dim], b: &[Dim]| a.iter().all(|dim| !b.contains(dim));
    let sides = |op: &Op| {
        let mut own = own_dims(op, &domains);
        own.sort_unstable();
        (own, map.type_of(op.operands[0]).scalar)
    };
    let is_scan = |op: &Op| matches!(op.kind, OpKind::ScanOver(..));
    let suits_first = |(op, over): (&&Op, &Vec<Dim>)| match (&first.kind, &op.kind) {
        (OpKind::ReduceOver(..) | OpKind::ScanOver(..), OpKind::ReduceOver(..) | OpKind::ScanOver(..)) => {
            // A loop carries a scan's total, so no other loop may lie inside it.
            let suits = |scan: &&&Op| {
                summed_dims(program, scan) == *over
                    && (!is_scan(op) || scanned_dims(program, scan) == scanned_dims(program, op))
            };
            (are_apart(over, &stored) || over.iter().all(|dim| stored.contains(dim)))
                && mixing.iter().filter(|own| is_scan(own)).all(|scan| suits(&scan))
        }
        (OpKind::Contract(_, hints), OpKind::Contract(_, own)) => {
            are_apart(over, &stored)
                && sides(op) == sides(first)
                && (own == hints || *own == ContractHints::default())
                && !definitions.upstream(op.operands.iter().copied(), |_| true).into_iter().any(is_sum)
        }
        _ => false,
    };
    mixing.iter().zip(&summed).all(suits_first)
        && summed.iter().all(|a| summed.iter().all(|b| a == b || are_apart(a, b)))
}
