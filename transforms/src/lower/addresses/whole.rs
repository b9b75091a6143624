//! A shorter way to make an access, for the workitems whose elements are all valid.
//!
//! Elements that may straddle the end of a row have a guard each, and those of an unaligned row lie in no one vector. Both would
//! move one at a time. Away from the edges, one test stands for all the guards, and a load can take the two aligned vectors that a
//! run lies in.

use super::vectorize::{self, Family};
use super::{Element, LoweredKernel, Transfer};
use crate::Machine;
use crate::analysis::tests_of;
use crate::simplify::{Normalizer, Sum};
use indexmap::{IndexMap, IndexSet};
use ordinate_ir::{AccessMode, BinaryOp, Buffer, BufferRole, Expr, Interval, Node, Op, OpKind, Program, View};
use rustc_hash::FxHashSet;

/// A shift that is known only in the kernel must stay within a word.
const WORD_BYTES: usize = 4;

/// The instructions for a whole access.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WholeAccess {
    /// 1 where they may stand for the access's own transfers, else 0.
    pub condition: Expr,
    /// They have no guards.
    pub transfers: Vec<Transfer>,
    /// For each, how many bytes its elements start after its address, unless that is always none, and the load that has the last of them.
    pub shifts: Vec<Option<(Expr, Transfer)>>,
}

/// What is left of `sum` modulo `width`, if that is always the same.
fn residue(sum: &Sum, width: usize, normalizer: &mut Normalizer<'_>) -> Option<i128> {
    let (width, mut rest) = (width as i128, sum.clone());
    loop {
        // `x % 32` and `x` agree modulo 4.
        let remainder = rest.terms.iter().find_map(|&(atom, factor)| {
            let (inner, modulus) = normalizer.by_constant(BinaryOp::Mod, atom)?;
            (factor % width * modulus % width == 0).then_some((atom, factor, inner))
        });
        let Some((atom, factor, inner)) = remainder else { break };
        rest.add_term(atom, -factor);
        rest = rest.plus(factor % width, &inner).split(width).1;
    }
    let is_multiple = |&(atom, factor): &(Expr, i128)| {
        (normalizer.exprs.facts(atom).divisor % width as u128).cast_signed() * (factor % width) % width == 0
    };
    rest.terms.iter().all(is_multiple).then(|| rest.constant.rem_euclid(width))
}

/// That all `guards` hold. Of comparisons that differ only by a constant, the strictest is enough.
fn all_hold(guards: IndexSet<Expr>, normalizer: &mut Normalizer<'_>) -> Expr {
    let mut strictest: IndexMap<Result<Sum, Expr>, (i128, Expr)> = IndexMap::new();
    for test in IndexSet::<Expr>::from_iter(guards.into_iter().flat_map(|guard| tests_of(normalizer.exprs, guard))) {
        let (key, slack) = match normalizer.exprs.node(test) {
            Node::Binary(BinaryOp::Lt, less, more) => {
                let gap = normalizer.sum(more).plus(-1, &normalizer.sum(less));
                (Ok(gap.clone().offset(-gap.constant)), gap.constant)
            }
            _ => (Err(test), 0),
        };
        strictest.entry(key).and_modify(|own| *own = (slack, test).min(*own)).or_insert((slack, test));
    }
    let one = normalizer.exprs.constant(1);
    strictest.into_values().fold(one, |all, (_, test)| normalizer.exprs.binary(BinaryOp::And, all, test))
}

fn transfer_at(index: &Sum, elements: &[usize], bytes: usize, normalizer: &mut Normalizer<'_>) -> Option<Transfer> {
    let offset = i64::try_from(index.constant).ok()?.checked_mul(bytes as i64)?;
    let base = normalizer.build(&index.clone().offset(-index.constant));
    let (base, guard) = (normalizer.exprs.binary(BinaryOp::Mul, base, bytes), normalizer.exprs.constant(1));
    Some(Transfer { elements: elements.to_vec(), base, offset, guard, shared: None, member: None })
}

/// The test that `end` is at most `size`, if a kernel can compute it.
fn ends_within(end: Sum, size: Expr, normalizer: &mut Normalizer<'_>) -> Option<Expr> {
    let end = normalizer.build(&end);
    let test = normalizer.exprs.binary(BinaryOp::Le, end, size);
    [end, size]
        .iter()
        .all(|&own| normalizer.exprs.range(own) != Interval::UNBOUNDED)
        .then(|| normalizer.normalize(test))
}

impl WholeAccess {
    /// `None` unless it takes at most two thirds of the `usual` number of instructions. With the `size` of a buffer, it may load
    /// any of that buffer's elements.
    fn new(
        elements: &[Element],
        (bytes, widest): (usize, usize),
        usual: usize,
        size: Option<Expr>,
        normalizer: &mut Normalizer<'_>,
    ) -> Option<Self> {
        if 3 * elements.len().div_ceil(widest) > 2 * usual {
            return None;
        }
        let (one, mut guards) = (normalizer.exprs.constant(1), IndexSet::new());
        let unguarded = |element: &Element| match normalizer.exprs.value(element.valid) {
            Some(0) => *element,
            _ => {
                guards.insert(element.valid);
                Element { valid: one, ..*element }
            }
        };
        let elements = Vec::from_iter(elements.iter().map(unguarded));
        let (mut transfers, mut shifts) = (Vec::new(), Vec::new());
        for Family { base, members, .. } in vectorize::families(&elements, bytes, normalizer) {
            let mut rest = members.as_slice();
            while let Some(&(first, _)) = rest.first() {
                let start = normalizer.sum(base).offset(first.into());
                let suits = |width: usize| match residue(&start, width, normalizer) {
                    Some(0) => Some((width, Sum::constant(0))),
                    Some(shift) if size.is_some() && width * bytes >= WORD_BYTES => Some((width, Sum::constant(shift))),
                    None if size.is_some() && width * bytes == WORD_BYTES => {
                        Some((width, normalizer.remainder(&start, width as i128)))
                    }
                    _ => None,
                };
                let (width, shift) = vectorize::run_widths(rest, widest).find_map(suits)?;
                let elements = Vec::from_iter(rest[..width].iter().map(|member| member.1));
                let aligned = start.clone().plus(-1, &shift);
                transfers.push(transfer_at(&aligned, &elements, bytes, normalizer)?);
                shifts.push(None);
                if let Some(size) = size.filter(|_| shift.value() != Some(0)) {
                    let last = start.offset(width as i128 - 1);
                    let next = match shift.value() {
                        Some(_) => aligned.offset(width as i128),
                        None => last.clone().plus(-1, &normalizer.remainder(&last, width as i128)),
                    };
                    guards.insert(ends_within(next.clone().offset(width as i128), size, normalizer)?);
                    let next = transfer_at(&next, &elements, bytes, normalizer)?;
                    shifts[transfers.len() - 1] = Some((normalizer.build(&shift.times(bytes as i128)), next));
                }
                rest = &rest[width..];
            }
        }
        if 3 * (transfers.len() + shifts.iter().flatten().count()) > 2 * usual {
            return None;
        }
        let condition = all_hold(guards, normalizer);
        (normalizer.exprs.value(condition) != Some(0)).then_some(Self { condition, transfers, shifts })
    }
}

/// Whether a view is of the kind that can have a [`WholeAccess`].
pub(crate) fn may_be_whole(program: &Program, view: &View) -> bool {
    let info = program.buffer(view.buffer);
    let is_own_memory = info.role != BufferRole::Lds && !program.is_symmetric(view.buffer);
    view.mode == AccessMode::Plain
        && is_own_memory
        && !info.is_packed()
        && program.data_dims(&view.path.from).is_empty()
}

impl LoweredKernel<'_> {
    /// Only an `invariant` buffer may be read beside the elements that are wanted, since others might be writing those.
    pub(super) fn find_whole_accesses(
        &mut self,
        invariant: &FxHashSet<Buffer>,
        machine: &Machine,
        normalizer: &mut Normalizer<'_>,
    ) {
        // A branch would cut up the loop of a product.
        if self.kernel.body.all_ops().any(|op| matches!(op.kind, OpKind::Mma(_) | OpKind::LdsMma(..))) {
            return;
        }
        for op in self.kernel.body.all_ops() {
            let (OpKind::Load(view) | OpKind::Store(view)) = &op.kind else { continue };
            let (program, info) = (self.program, self.program.buffer(view.buffer));
            if !may_be_whole(program, view) {
                continue;
            }
            let key = (view.clone(), Vec::new());
            let whole = WholeAccess::new(
                &self.elements[&(view.path.clone(), Vec::new())],
                (info.scalar.bytes(), vectorize::widest(program, view, machine)),
                self.transfers[&key].len(),
                invariant.contains(&view.buffer).then_some(program[info.dim].size),
                normalizer,
            );
            self.wholes.extend(whole.map(|whole| (key, whole)));
        }
    }

    /// The shorter way for one of the kernel's accesses, if it has one.
    pub fn whole(&self, op: &Op, view: &View) -> Option<&WholeAccess> {
        self.wholes.get(&(view.clone(), self.index_repeats(op)))
    }
}
