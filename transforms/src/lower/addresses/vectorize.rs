//! Grouping the elements of an access into the widest aligned instructions.

use super::{Element, Transfer};
use crate::Machine;
use crate::simplify::Normalizer;
use indexmap::IndexMap;
use ordinate_ir::{BinaryOp, Expr, Program, View};
use rustc_hash::FxHashMap;

/// The most elements that one instruction may move.
pub(super) fn widest(program: &Program, view: &View, machine: &Machine) -> usize {
    if view.mode.synchronises() || view.mode.atomic().is_some() || view.mode.names_panels() {
        return 1;
    }
    let (info, most) = (program.buffer(view.buffer), view.max_vector.map_or(usize::MAX, |most| most as usize));
    machine.vector_elements(info.scalar.bytes()).min(most).min(info.aligned_elements())
}

/// Elements that have one guard, and whose indices differ only by constants.
pub(super) struct Family {
    pub base: Expr,
    pub guard: Expr,
    /// Each constant with its element, in order.
    pub members: Vec<(i64, usize)>,
}

pub(super) fn families(elements: &[Element], bytes: usize, normalizer: &mut Normalizer<'_>) -> Vec<Family> {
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
    families.values_mut().for_each(|members| members.sort_unstable());
    families.into_iter().map(|((base, guard, _), members)| Family { base, guard, members }).collect()
}

/// The powers of two, from `widest` down, such that so many of the first `members` are adjacent.
pub(super) fn run_widths(members: &[(i64, usize)], widest: usize) -> impl Iterator<Item = usize> {
    let adjacent = members.iter().zip(members[0].0..).take(widest).take_while(|(member, next)| member.0 == *next);
    (0..=adjacent.count().ilog2()).rev().map(|bits| 1 << bits)
}

/// Elements of a family share an instruction if they are adjacent, and the first is provably aligned.
pub(super) fn transfers(
    elements: &[Element],
    bytes: usize,
    widest: usize,
    normalizer: &mut Normalizer<'_>,
) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    for Family { base, guard, members } in families(elements, bytes, normalizer) {
        let base_divisor = normalizer.exprs.facts(base).divisor;
        let base = normalizer.exprs.binary(BinaryOp::Mul, base, bytes);
        let mut rest = members.as_slice();
        while let Some(&(first, _)) = rest.first() {
            let fits = |width: &usize| first % *width as i64 == 0 && base_divisor.is_multiple_of(*width as u128);
            let width = run_widths(rest, widest).find(fits).unwrap_or(1);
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
