//! Whether joining steps across a temporary keeps the program's meaning.

use super::rules::{Obstacle, refuse};
use super::steps::Steps;
use crate::analysis::dependence::{Dependences, Hazard, covers, may_overlap, points_stay_apart, updates};
use ordinate_ir::{Buffer, OpKind, Program, Step, TensorMap, Value, View};
use rustc_hash::FxHashSet;

pub(super) struct Legality<'a> {
    pub program: &'a Program,
    pub steps: &'a Steps,
    pub dependences: &'a Dependences,
    pub temp: Buffer,
}

/// Whether all that a pointwise map stores is undefined wherever what it reads of `temp` is.
fn is_strict(map: &TensorMap, temp: Buffer) -> bool {
    let mut undefined: FxHashSet<Value> = FxHashSet::default();
    map.ops().iter().all(|op| {
        let operands: Vec<bool> = op.operands.iter().map(|value| undefined.contains(value)).collect();
        let is_undefined = match &op.kind {
            OpKind::Store(_) => return operands[0],
            OpKind::Load(view) if view.buffer == temp => true,
            OpKind::Select => operands[0] || (operands[1] && operands[2]),
            OpKind::Complex => operands[0] && operands[1],
            _ => operands.contains(&true),
        };
        undefined.extend(op.results.iter().filter(|_| is_undefined));
        true
    })
}

impl Legality<'_> {
    fn name(&self, buffer: Buffer) -> &str {
        &self.program.buffer(buffer).name
    }

    /// Refuses unless step `going` can move to step `stays`, and the two become one map.
    pub fn check_merge(&self, going: usize, stays: usize) -> Result<(), Obstacle> {
        let (earlier, later) = (going.min(stays), going.max(stays));
        let between = |steps: [&Step; 2], hazards: &[Hazard]| {
            self.dependences.between(self.program, steps, hazards, Some(self.temp))
        };
        for passed in self.steps.within(earlier + 1..later) {
            let steps = if going < stays { [&self.steps[going], passed] } else { [passed, &self.steps[going]] };
            if let Some((_, buffer)) = between(steps, &Hazard::ALL)? {
                return refuse(format!("the order of their accesses to `{}` would change", self.name(buffer)));
            }
        }
        // In one map all loads come before all stores, and the stores have no order.
        match between([&self.steps[earlier], &self.steps[later]], &[Hazard::ReadAfterWrite, Hazard::WriteAfterWrite])? {
            None => Ok(()),
            Some((Hazard::ReadAfterWrite, buffer)) => {
                refuse(format!("other data pass between them too, in `{}`", self.name(buffer)))
            }
            Some((_, buffer)) => refuse(format!("both may write the same elements of `{}`", self.name(buffer))),
        }
    }

    /// Refuses unless `consumer` can run once at each element that the `producers` store, in place of once at each that it reads.
    pub fn check_epilogue(&self, producers: &[usize], consumer: &TensorMap) -> Result<(), Obstacle> {
        let stores = |&number: &usize| -> Vec<&View> {
            let accesses = self.steps[number].accesses().into_iter();
            accesses.filter(|&(view, is_write)| is_write && view.buffer == self.temp).map(|access| access.0).collect()
        };
        let mut writes: Vec<&View> = Vec::new();
        for own in producers.iter().map(stores) {
            for views in writes.iter().flat_map(|&earlier| own.iter().map(move |&later| [earlier, later])) {
                if may_overlap(self.program, views)? {
                    return refuse("several steps may write the same elements of the temporary");
                }
            }
            writes.extend(own);
        }
        if !is_strict(consumer, self.temp) && !covers(self.program, &writes)? {
            return refuse(format!("`{}` also has work to do where the temporary may not be written", consumer.name()));
        }
        // Its points would no longer all load before any stores.
        for (memory, views) in updates(consumer, |buffer| self.program.memory_of(buffer)) {
            if producers.len() > 1 && !points_stay_apart(self.program, consumer, &views)? {
                return refuse(format!(
                    "one part of `{}` could overwrite what another reads of `{}`",
                    consumer.name(),
                    self.name(memory)
                ));
            }
        }
        Ok(())
    }
}
