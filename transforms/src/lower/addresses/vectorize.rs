//! Grouping the elements of an access into the widest aligned instructions.

use super::{Element, Transfer};
use crate::simplify::Normalizer;
use indexmap::IndexMap;
use ordinate_ir::{BinaryOp, Expr};
use rustc_hash::FxHashMap;

/// Elements share an instruction if their indices differ only by consecutive constants, they
/// have one guard, and the first is provably aligned.
pub(super) fn transfers(
    elements: &[Element],
    bytes: usize,
    widest: usize,
    normalizer: &mut Normalizer<'_>,
) -> Vec<Transfer> {
    let mut families: IndexMap<(Expr, Expr, usize), Vec<(i64, usize)>> = IndexMap::new();
    // Elements that repeat an address, as a bias does for each row, make runs of their own.
    let mut repeats: FxHashMap<(Expr, Expr), usize> = FxHashMap::default();
    for (number, element) in elements.iter().enumerate() {
        if normalizer.exprs.value(element.valid) == Some(0) {
            continue;
        }
        let sum = normalizer.sum(element.index);
        let constant = i64::try_from(sum.constant)
            .ok()
            .filter(|constant| constant.checked_mul(bytes as i64).is_some())
            .unwrap_or(0);
        let base = normalizer.build(&sum.offset((-constant).into()));
        let repeat = repeats.entry((element.index, element.valid)).and_modify(|count| *count += 1).or_default();
        families.entry((base, element.valid, *repeat)).or_default().push((constant, number));
    }
    let mut transfers = Vec::new();
    for ((base, guard, _), mut members) in families {
        let base_divisor = normalizer.exprs.facts(base).divisor;
        let base = normalizer.exprs.binary(BinaryOp::Mul, base, bytes);
        members.sort_unstable();
        let mut rest = members.as_slice();
        while let Some(&(first, _)) = rest.first() {
            let fits = |width: &usize| {
                let is_run = rest
                    .get(..*width)
                    .is_some_and(|run| run.iter().zip(first..).all(|(member, next)| member.0 == next));
                is_run && first % *width as i64 == 0 && base_divisor.is_multiple_of(*width as u128)
            };
            let width = (0..=widest.ilog2()).rev().map(|bits| 1 << bits).find(fits).unwrap_or(1);
            let elements = rest[..width].iter().map(|member| member.1).collect();
            transfers.push(Transfer {
                elements,
                base,
                offset: first * bytes as i64,
                guard,
                shared: None,
                member: None,
            });
            rest = &rest[width..];
        }
    }
    transfers.sort_by_key(|transfer| transfer.elements[0]);
    transfers
}

/// The same for LDS in a cluster, where each element has the workgroup that it lies in.
pub(super) fn remote_transfers(
    (elements, members): (&[Element], &[Element]),
    bytes: usize,
    widest: usize,
    normalizer: &mut Normalizer<'_>,
) -> Vec<Transfer> {
    let mut all = Vec::new();
    for member in indexmap::IndexSet::<Expr>::from_iter(members.iter().map(|own| own.index)) {
        let there = |(element, its): (&Element, &Element)| {
            let is_there = if its.index == member { its.valid } else { normalizer.exprs.constant(0) };
            let valid = normalizer.exprs.binary(BinaryOp::And, element.valid, is_there);
            Element { valid: normalizer.normalize(valid), ..*element }
        };
        let own = Vec::from_iter(elements.iter().zip(members).map(there));
        all.extend(
            transfers(&own, bytes, widest, normalizer).into_iter().map(|own| Transfer { member: Some(member), ..own }),
        );
    }
    all.sort_by_key(|transfer| transfer.elements[0]);
    all
}
