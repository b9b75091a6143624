//! A trace as several programs. They are cut where no fusion would join the steps, so a model's layers give equal ones.

use super::plan::Plan;
use super::trace::{Source, Trace};
use super::{emit, stored_as};
use crate::{Buffer, BufferRole, Diagnostic, InvalidProgram, Program};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// One of some [`Parts`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Part {
    /// It has the run-time sizes of the whole, and writes all of its one output.
    pub program: Program,
    /// The name of each of its inputs and then its output, with the buffer of the whole that this stands for.
    pub buffers: Vec<(String, Buffer)>,
}

/// Programs that compute some [`Tensors`](super::Tensors) if they run in turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parts {
    /// It has no steps. It declares the sizes, the inputs and the outputs, and a temporary for all else that passes between the parts.
    pub whole: Program,
    /// In order.
    pub parts: Vec<Part>,
}

/// The steps of each part, by its last.
fn group(trace: &Trace, plan: &Plan) -> BTreeMap<usize, Vec<usize>> {
    let mut readers = FxHashMap::<usize, Vec<usize>>::default();
    for (&step, own) in &plan.steps {
        own.loads.iter().for_each(|&node| readers.entry(node).or_default().push(step));
    }
    let is_product = |node: usize| matches!(trace.nodes[node].source, Source::Product(..));
    let only_reader = |node: usize| match readers.get(&node).map(|own| &own[..]) {
        Some(&[only]) if trace.buffer_of(node).is_none() => Some(only),
        _ => None,
    };
    let (mut lasts, mut groups) = (FxHashMap::default(), BTreeMap::<usize, Vec<usize>>::new());
    for (&step, own) in plan.steps.iter().rev() {
        // A product takes in the step that makes its operand only if that is a softmax, or is pointwise and has no other to join.
        let suits_product =
            own.has_maximum || !own.has_sums && own.loads.iter().all(|&node| only_reader(node).is_none());
        // What is read at several indices is better computed once, as the epilogue of what comes before it.
        let may_join = |&reader: &usize| is_product(step) || !own.is_reread && (suits_product || !is_product(reader));
        let reader = only_reader(step).filter(may_join);
        let last = reader.map_or(step, |reader| lasts[&reader]);
        lasts.insert(step, last);
        groups.entry(last).or_default().insert(0, step);
    }
    groups
}

/// A program with only the sizes of `whole`, and with its expressions.
fn sizes_of(whole: &Program) -> Program {
    let mut program = Program::new();
    *program.exprs_mut() = whole.exprs().clone();
    for own in whole.parameters() {
        program.parameter_multiple_of(&own.name, own.range.lo as i64..=own.range.hi as i64, own.multiple);
    }
    whole.requirements().iter().for_each(|own| program.require_sizes(own.0));
    program
}

impl Parts {
    pub(super) fn new(mut trace: Trace) -> Result<Self, InvalidProgram> {
        if !trace.program.steps().is_empty() {
            return Err(Diagnostic::new(None, "a program with steps of its own cannot be cut into parts").into());
        }
        trace.program.verify()?;
        let (plan, mut whole) = (Plan::new(&mut trace, false), trace.program.clone());
        let (blank, mut passed, mut parts) = (sizes_of(&whole), FxHashMap::default(), Vec::new());
        for (last, steps) in group(&trace, &plan) {
            let loads = steps.iter().flat_map(|step| &plan.steps[step].loads).filter(|node| !steps.contains(node));
            let (mut part, mut buffers) = (Part { program: blank.clone(), buffers: Vec::new() }, FxHashMap::default());
            for (place, &node) in indexmap::IndexSet::<&usize>::from_iter(loads).into_iter().chain([&last]).enumerate()
            {
                let own = &trace.nodes[node];
                let mut temp = || {
                    *passed.entry(node).or_insert_with(|| whole.temp("temp", stored_as(own.scalar), own.shape.clone()))
                };
                let outer = trace.buffer_of(node).unwrap_or_else(&mut temp);
                let (mut name, role) = if node == last {
                    ("y".to_owned(), BufferRole::Output)
                } else {
                    (format!("x{place}"), BufferRole::Input)
                };
                while whole.parameters().iter().any(|own| own.name == name) {
                    name.push('_');
                }
                let info = whole.buffer(outer);
                let buffer = match info.is_by_value {
                    true => part.program.scalar(&name, info.scalar),
                    false => part.program.add_buffer(&name, role, info.scalar, info.shape.clone()),
                };
                part.program.align(buffer, info.alignment);
                buffers.insert(node, buffer);
                part.buffers.push((name, outer));
            }
            emit::steps(&mut part.program, (&trace, &plan), steps, buffers);
            parts.push(part);
        }
        Ok(Self { whole, parts })
    }
}
