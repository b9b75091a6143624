//! Which tensors go to memory. Each of those gets a step, which computes all that lies between it and the others.
//!
//! A tensor is stored if it would otherwise be computed twice, and around products, transforms and scatters. These are only temporaries,
//! and fusion removes those that it can.

use super::digits::matching_runs;
use super::trace::{Outside, Source, Trace};
use crate::{Arithmetic, Expr, OpKind};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// A longer chain of operations is cut by a temporary, so that emitting one takes little stack.
const DEEPEST: usize = 64;
/// Up to this many operations on integers are repeated wherever their result is wanted, as a mask's are.
const MOST_REPEATED: usize = 48;

/// The most that views do to the indices on the way from a step's tensor to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Permuted,
    Reshaped,
    Indexed,
}

/// One way in which a step needs a tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    step: usize,
    /// A number for the reshapes and indexings on the way.
    route: usize,
    reach: Reach,
}

#[derive(Default)]
pub(super) struct Step {
    /// The tensors that it stores, which have one shape.
    pub stores: Vec<usize>,
    /// Those that it loads.
    pub loads: BTreeSet<usize>,
    /// Whether its tensor is wanted at several indices or by several steps.
    pub is_reread: bool,
    pub has_sums: bool,
    pub has_maximum: bool,
}

pub(super) struct Plan {
    /// Each by the last tensor that it stores.
    pub steps: BTreeMap<usize, Step>,
    pub is_in_memory: Vec<bool>,
    /// For each axis of each tensor, the sizes of the [digits](super::digits) that it is best computed along.
    pub digits: Vec<Vec<Vec<Expr>>>,
}

impl Trace {
    /// The operand of a view that reads it at indices with formulas, and gives zero elsewhere.
    fn viewed(&self, node: usize) -> Option<usize> {
        match self.nodes[node].source {
            Source::Axes(operand, _) | Source::Reshape(operand) => Some(operand),
            Source::At(operand, _, outside) if outside != Outside::Unused && self.operands(node).len() == 1 => {
                Some(operand)
            }
            _ => None,
        }
    }

    /// Whether each tensor costs less to compute again than to store.
    fn repeatable(&self) -> Vec<bool> {
        let (mut operations, mut all) = (Vec::<usize>::new(), Vec::new());
        for (number, node) in self.nodes.iter().enumerate() {
            let operands = self.operands(number);
            let before = operands.iter().fold(0usize, |sum, &own| sum.saturating_add(operations[own]));
            let (count, is_free) = match &node.source {
                Source::Constant(_) | Source::Size(_) | Source::Range => (0, true),
                Source::Elementwise(kind, _) => {
                    let widens = node.scalar.bits() > self.nodes[operands[0]].scalar.bits();
                    (before.saturating_add(1), matches!(kind, OpKind::Convert(_)) && widens)
                }
                Source::Axes(..) | Source::Reshape(_) | Source::At(..) => (before, operands.len() == 1),
                _ => (if node.scalar.part().is_float() { usize::MAX } else { 1 }, false),
            };
            let count = *operations.push_mut(if node.formula.is_some() { count.min(1) } else { count });
            all.push(is_free || count <= MOST_REPEATED && !matches!(node.source, Source::Along(..)));
        }
        all
    }

    /// Whether a reshape is better stored than its operand: it only reorders a tensor that nothing else needs.
    fn only_reorders(&self, node: usize, users: &[usize]) -> bool {
        let long_axes = |node: usize| self.nodes[node].shape.iter().filter(|&&size| !self.is_one(size)).count();
        let inner = |&node: &usize| match self.nodes[node].source {
            Source::Reshape(operand) => Some(operand),
            Source::Axes(operand, _) if long_axes(operand) == long_axes(node) => Some(operand),
            _ => None,
        };
        let chain = Vec::from_iter(std::iter::successors(Some(node), inner).skip(1));
        matches!(self.nodes[node].source, Source::Reshape(_))
            && chain.iter().all(|own| users[*own] == 1 && !self.outputs.contains_key(own))
            && chain.last().is_some_and(|&own| matches!(self.nodes[own].source, Source::Elementwise(..)))
    }
}

impl Plan {
    /// With `joins_outputs`, those of one shape that nothing reads share a step.
    pub fn new(trace: &mut Trace, joins_outputs: bool) -> Self {
        let (count, is_repeatable) = (trace.nodes.len(), trace.repeatable());
        let mut users = vec![0; count];
        for node in (0..count).rev() {
            if users[node] > 0 || trace.outputs.contains_key(&node) {
                trace.operands(node).into_iter().for_each(|own| users[own] += 1);
            }
        }
        let mut plan = Self { steps: BTreeMap::new(), is_in_memory: vec![false; count], digits: Vec::new() };
        // Each use has the length of the chain that leads to it.
        let mut uses = vec![BTreeMap::<Use, usize>::new(); count];
        let (mut is_loaded, mut is_whole) = (vec![false; count], vec![false; count]);
        let (mut routes, mut by_shape) = (FxHashMap::default(), FxHashMap::default());
        for node in (0..count).rev().filter(|node| users[*node] > 0 || trace.outputs.contains_key(node)) {
            let (mut own, source) = (std::mem::take(&mut uses[node]), &trace.nodes[node].source);
            let is_own_step = matches!(source, Source::Product(..) | Source::Scatter { .. } | Source::Dft(..));
            let farthest = match source {
                Source::Along(OpKind::ScanOver(..), ..) => Reach::Permuted,
                Source::Along(..) => Reach::Reshaped,
                _ => Reach::Indexed,
            };
            plan.is_in_memory[node] = is_own_step
                || is_whole[node]
                || trace.buffer_of(node).is_some()
                || is_loaded[node] && (trace.viewed(node).is_none() || trace.only_reorders(node, &users))
                || own.len() > 1 && !is_repeatable[node]
                || own.iter().any(|(own, &depth)| own.reach > farthest || depth > DEEPEST);
            if plan.is_in_memory[node] {
                own.keys().for_each(|own| _ = plan.steps.entry(own.step).or_default().loads.insert(node));
                if matches!(source, Source::Buffer(_)) {
                    continue;
                }
                let is_shared = joins_outputs && users[node] == 0 && !is_own_step;
                let step = if is_shared { *by_shape.entry(&trace.nodes[node].shape).or_insert(node) } else { node };
                let entry = plan.steps.entry(step).or_default();
                entry.stores.insert(0, node);
                entry.is_reread = own.len() > 1;
                own = [(Use { step, route: 0, reach: Reach::Permuted }, 0)].into();
            }
            for (place, operand) in trace.operands(node).into_iter().enumerate() {
                let (reach, must_load) = match source {
                    Source::Reshape(_) => (Reach::Reshaped, false),
                    Source::At(.., outside) if place == 0 => (Reach::Indexed, *outside == Outside::Zero),
                    _ => (Reach::Permuted, matches!(source, Source::Product(..))),
                };
                is_loaded[operand] |= must_load || is_loaded[node] && !plan.is_in_memory[node];
                is_whole[operand] |= matches!(source, Source::Dft(..));
                for (&own, &depth) in &own {
                    let next = routes.len() + 1;
                    let route = if reach == Reach::Permuted {
                        own.route
                    } else {
                        *routes.entry((own.route, node)).or_insert(next)
                    };
                    let known = uses[operand].entry(Use { route, reach: reach.max(own.reach), ..own }).or_default();
                    *known = (depth + 1).max(*known);
                }
            }
            if let Source::Along(kind, ..) = source {
                for own in own.keys() {
                    let step = plan.steps.entry(own.step).or_default();
                    step.has_sums = true;
                    step.has_maximum |= matches!(kind, OpKind::ReduceOver(Arithmetic::Max | Arithmetic::Maximum, _));
                }
            }
        }
        for node in 0..count {
            let digits = plan.digits_for(trace, node);
            plan.digits.push(digits);
        }
        plan
    }

    /// The digits of a tensor as its users see it. One in memory suits any, but a product's may yet be fused with them.
    pub fn seen_digits(&self, trace: &Trace, node: usize) -> Vec<Vec<Expr>> {
        match self.is_in_memory[node] && !matches!(trace.nodes[node].source, Source::Product(..)) {
            true => plain_digits(trace, node),
            false => self.digits[node].clone(),
        }
    }

    fn digits_for(&self, trace: &mut Trace, node: usize) -> Vec<Vec<Expr>> {
        let mut digits = plain_digits(trace, node);
        let mut offer = |axis: usize, own: Vec<Expr>| {
            if !digits[axis].is_empty() && own.len() > digits[axis].len() {
                digits[axis] = own;
            }
        };
        match &trace.nodes[node].source {
            Source::Elementwise(..) | Source::Along(..) | Source::Product(..) => {
                for own in trace.operands(node).into_iter().map(|operand| self.seen_digits(trace, operand)) {
                    (trace.nodes[node].shape.len() - own.len()..).zip(own).for_each(|(axis, own)| offer(axis, own));
                }
            }
            Source::Axes(operand, places) => {
                let own = places.iter().zip(self.seen_digits(trace, *operand));
                own.filter_map(|(place, own)| Some(((*place)?, own))).for_each(|(axis, own)| offer(axis, own));
            }
            &Source::Reshape(operand) if !self.is_in_memory[operand] => {
                let (old, shapes) =
                    (self.seen_digits(trace, operand), [node, operand].map(|own| &trace.nodes[own].shape[..]));
                let merges =
                    matching_runs(trace.program.exprs_mut(), shapes).into_iter().filter(|runs| runs[0].len() == 1);
                merges.for_each(|[new, run]| offer(new.start, old[run].concat()));
            }
            _ => {}
        }
        digits
    }
}

/// One digit for each axis, or none if its size is 1.
pub(super) fn plain_digits(trace: &Trace, node: usize) -> Vec<Vec<Expr>> {
    trace.nodes[node].shape.iter().map(|&size| Vec::from_iter((!trace.is_one(size)).then_some(size))).collect()
}
