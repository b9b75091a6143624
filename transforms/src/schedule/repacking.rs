//! Which of a product's operands, scales and results are worth a copy into a better layout.

use super::product::{Operand, Product, Products};
use crate::Machine;
use crate::analysis::{Addresses, Definitions, points_between, store_domains};
use ordinate_ir::{AccessMode, Dim, Domains, Kernel, MatrixInstruction, Program, Value, View};

/// A smaller product loses less to narrow loads than a copy of its operands would cost.
pub(crate) const LEAST_REPACKED: u64 = 512;

fn products_of(program: &Program, body: &Kernel, machine: &Machine) -> Vec<Product> {
    let domains = Domains::new(program, body);
    let domain = store_domains(program, body, &domains).concat();
    Products::new(program, body, &domains, &domain, machine).map_or(Vec::new(), |own| own.all)
}

/// The operands of a map's products that are worth copying into aligned rows, each with the dimension that those run along.
pub(crate) fn operands_to_repack(program: &Program, body: &Kernel, machine: &Machine) -> Vec<(Value, Dim)> {
    let (domains, definitions) = (Domains::new(program, body), Definitions::new(&body.body));
    let products = products_of(program, body, machine);
    // Only a load is zero in the padding.
    let is_load =
        |own: &Operand| definitions.of(own.value).is_some_and(|op| op.kind.view().is_some() && op.operands.is_empty());
    let is_plain = |own: &Product| {
        own.operands
            .iter()
            .all(|operand| is_load(operand) && own.summed.iter().all(|dim| domains[operand.value].contains(dim)))
    };
    let mut found = Vec::new();
    for product in products.iter().filter(|_| products.iter().all(is_plain)) {
        let least = product.dims().map(|dims| points_between(program, dims)[0]);
        for operand in &product.operands {
            let is_slow = product.scalar.bytes() == 2
                && operand.vector < (if machine.has_bulk_copies { 8 } else { 4 })
                && product.instruction.lanes() > 1;
            // With several dimensions along an axis, as in a convolution, the copy could be far larger than its buffer.
            if let (&[own], &[summed]) = (&operand.own[..], &product.summed[..])
                && is_slow
                && least.iter().all(|&size| size >= LEAST_REPACKED)
            {
                found.push((operand.value, if operand.is_k_contiguous { summed } else { own }));
            }
        }
    }
    found
}

/// The one store of a large product, with its rows and its columns, if only single halves could be stored. That takes three times as long as
/// a bulk copy to aligned rows and then a copy from there.
pub(crate) fn result_to_repack<'k>(
    program: &Program,
    body: &'k Kernel,
    machine: &Machine,
) -> Option<(&'k View, [Dim; 2])> {
    let [store] = Vec::from_iter(body.body.ops.iter().filter(|op| op.results.is_empty()))[..] else { return None };
    let (view, mut addresses) = (store.kind.view()?, Addresses::new(program));
    let domain = Domains::new(program, body).of_op(program, store);
    let [rows, columns] = addresses.strides(view).ok()?.order(&domain)[..] else { return None };
    let is_slow = machine.has_bulk_copies
        && program.buffer(view.buffer).scalar.bytes() == 2
        && view.mode == AccessMode::Plain
        && store.indices().is_empty()
        && points_between(program, &domain)[0] >= (8 * LEAST_REPACKED).pow(2) / 2
        && addresses.distance(view, columns, 1) == Ok(1)
        && addresses.distance(view, rows, 1).is_ok_and(|pitch| pitch % 2 == 1);
    (is_slow && products_of(program, body, machine).first()?.instruction.reads_lds).then_some((view, [rows, columns]))
}

/// The scales of a map's large products of which a tile would use a few bytes of each line, with the dimensions of their rows and of the sum.
pub(crate) fn scales_to_repack(program: &Program, body: &Kernel, machine: &Machine) -> Vec<(View, [Dim; 2])> {
    let mut found = Vec::new();
    for product in products_of(program, body, machine) {
        let [m, n, _] = product.dims().map(|dims| points_between(program, dims)[0]);
        let is_large = m.saturating_mul(n) >= u64::from(machine.compute_units) * 128 * 128;
        for operand in product.operands.iter().filter(|_| is_large) {
            if let (Some(view), &[rows], &[k]) = (&operand.scales, &operand.own[..], &product.summed[..])
                && view.path.from.iter().all(|dim| [rows, k].contains(dim))
                && points_between(program, &[k])[0] >= 64 * MatrixInstruction::BLOCK
                && Addresses::new(program).distance(view, rows, 1).is_ok_and(|pitch| pitch >= 64)
            {
                found.push((view.clone(), [rows, k]));
            }
        }
    }
    found
}
