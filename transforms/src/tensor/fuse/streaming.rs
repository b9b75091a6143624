//! The streaming rule: a product, a softmax and a product become one map, whose scores never reach memory.
//!
//! It runs before the other rules, and before `legalize` has parted the sums. From a step that makes scores it follows the temporaries
//! on, up to the steps that have the result of a second product.

use super::inline::inline;
use super::rules::{Obstacle, refuse};
use super::softmax::canonical;
use super::steps::Steps;
use super::{Fuse, Fusion, FusionRule};
use crate::analysis::dependence::{Dependences, Hazard};
use crate::analysis::{NotStreamed, Streaming};
use crate::schedule::suits_streaming;
use indexmap::IndexMap;
use ordinate_ir::{Arithmetic, Buffer, BufferRole, ContractHints, Op, OpKind, Program, Step, TensorMap};
use std::collections::BTreeSet;

/// The most steps that are joined.
const MOST_STEPS: usize = 16;

fn is_product(op: &Op) -> bool {
    matches!(op.kind, OpKind::Contract(..))
}

fn is_top(op: &Op) -> bool {
    matches!(op.kind, OpKind::ReduceOver(Arithmetic::Max | Arithmetic::Maximum, _))
}

/// Some steps, and the temporaries that pass between them.
struct Region {
    members: BTreeSet<usize>,
    temps: Vec<Buffer>,
}

impl Region {
    /// `None` unless a maximum and then a product follow from step `first`.
    fn from(program: &Program, steps: &Steps, first: usize) -> Option<Self> {
        let (mut pending, mut members, mut has_top) = (BTreeSet::from([first]), BTreeSet::new(), false);
        let (mut summed, mut scored) = (Vec::new(), Vec::new());
        while let Some(number) = pending.pop_first().filter(|_| members.len() < MOST_STEPS) {
            let (step, accesses) = (&steps[number], steps[number].accesses());
            let mut ops = step.ops().skip_while(|op| !has_top && !is_top(op));
            let is_summed = ops.any(is_product) || accesses.iter().any(|own| !own.1 && summed.contains(&own.0.buffer));
            has_top |= step.ops().any(is_top);
            if !has_top && number != first && step.ops().any(is_product) {
                return None;
            }
            members.insert(number);
            let stores = Vec::from_iter(accesses.into_iter().filter(|own| own.1));
            for (view, _) in &stores {
                if is_summed { &mut summed } else { &mut scored }.push(view.buffer);
                // A further result, such as a logarithm of the total, may be for any later step.
                let is_followed =
                    !is_summed && (stores.len() == 1 || program.buffer(view.buffer).role == BufferRole::Temp);
                pending
                    .extend(steps.users(view.buffer, false).into_iter().filter(|&user| is_followed && user > number));
            }
        }
        let is_inner = |&temp: &Buffer| {
            let readers = steps.users(temp, false);
            program.buffer(temp).role == BufferRole::Temp
                && !readers.is_empty()
                && readers.iter().all(|own| members.contains(own))
        };
        let temps = scored.iter().chain(&summed).copied().filter(is_inner).collect();
        (!summed.is_empty()).then_some(Self { members, temps })
    }

    /// Refuses unless all the steps can run as one map, at the place of the `last`.
    fn check(&self, program: &Program, steps: &Steps, dependences: &Dependences, last: usize) -> Result<(), Obstacle> {
        let (name, mut written) = (|buffer: Buffer| &program.buffer(buffer).name, Vec::new());
        for &number in &self.members {
            let accesses = steps[number].accesses();
            if let Some((view, _)) = accesses.iter().find(|own| written.contains(&program.memory_of(own.0.buffer))) {
                return refuse(format!("`{}` is wanted in memory", name(view.buffer)));
            }
            let kept = accesses.iter().filter(|own| own.1 && !self.temps.contains(&own.0.buffer));
            written.extend(kept.map(|own| program.memory_of(own.0.buffer)));
            for passed in
                (number + 1..last).filter(|own| !self.members.contains(own)).flat_map(|own| steps.within(own..=own))
            {
                if let Some((_, buffer)) = dependences.between(program, [&steps[number], passed], &Hazard::ALL, None)? {
                    return refuse(format!("the order of their accesses to `{}` would change", name(buffer)));
                }
            }
        }
        for &temp in &self.temps {
            let writers = steps.users(temp, true);
            let stores =
                writers.iter().flat_map(|&own| steps[own].accesses()).filter(|own| own.1 && own.0.buffer == temp);
            let is_shared =
                program.buffers().any(|(own, info)| info.alias.is_some_and(|owner| owner == temp || own == temp));
            let is_updated = steps.users(temp, false).iter().any(|reader| *reader <= writers[0]);
            if stores.count() > 1 || is_shared || is_updated {
                return refuse(format!("`{}` is written more than once, or shares its memory", name(temp)));
            }
        }
        Ok(())
    }
}

impl Fuse {
    /// The steps of a region as one map, or `None` if no softmax weighs a product there.
    fn streamed(&self, program: &mut Program, steps: &Steps, region: &Region) -> Result<Option<TensorMap>, Obstacle> {
        let maps: Vec<TensorMap> =
            region.members.iter().map(|&own| super::as_map(program, &steps[own])).collect::<Result<_, _>>()?;
        let map = inline(program, &maps, &region.temps)?;
        let streaming = match Streaming::find(program, map.body()) {
            Err(NotStreamed::NoTop) => return Ok(None),
            found => found.or_else(|reason| refuse(reason.to_string()))?,
        };
        let has_hints = |op: &Op| !matches!(op.kind, OpKind::Contract(_, hints) if hints == ContractHints::default());
        if self.is_off || region.temps.iter().any(|&temp| self.kept.contains(&program.buffer(temp).name)) {
            return refuse("it is switched off");
        } else if streaming.inner.iter().any(|own| has_hints(own.0)) || !suits_streaming(&streaming) {
            return refuse("a product has hints that only a kernel of its own can follow");
        }
        let map = if streaming.is_canonical { map.clone() } else { canonical(program, &map, &streaming)? };
        Ok(Some(map).filter(|map| Streaming::of(program, map.body()).is_some()))
    }

    /// Applies the rule wherever it can, and says where it did and where it could not.
    pub(crate) fn stream(&self, program: &mut Program) -> Result<Vec<Fusion>, ordinate_ir::Diagnostic> {
        let has = |wanted: fn(&Op) -> bool| program.steps().iter().flat_map(Step::ops).any(wanted);
        if !has(is_top) || !has(is_product) {
            return Ok(Vec::new());
        }
        crate::tensor::normalize(program)?;
        let (dependences, count) = (Dependences::new(program, program.steps()), program.steps().len());
        let (mut steps, mut outcomes) = (Steps::new(program.take_steps()), IndexMap::<usize, Fusion>::new());
        for first in 0..count {
            let is_start =
                |step: &Step| matches!(step, Step::Map(map) if map.ops().iter().any(|op| is_product(op) || is_top(op)));
            let is_done = outcomes.get(&first).is_some_and(|own| own.outcome.is_ok());
            let region = steps.within(first..=first).any(is_start).then(|| Region::from(program, &steps, first));
            let Some(region) = region.flatten().filter(|_| !is_done) else { continue };
            let last = region.members.last().copied().unwrap_or(first);
            program.origin_mut().position = steps[last].origin().position;
            let checked = region.check(program, &steps, &dependences, last);
            let Some(outcome) = checked.and_then(|()| self.streamed(program, &steps, &region)).transpose() else {
                continue;
            };
            let [producer, consumer] = [first, last].map(|number| steps[number].name().to_owned());
            let buffer =
                region.temps.first().map_or_else(|| producer.clone(), |&temp| program.buffer(temp).name.clone());
            let outcome =
                outcome.map_err(|obstacle| format!("the streaming rule does not apply: {obstacle}")).map(|map| {
                    region.members.iter().for_each(|&number| steps.remove(number));
                    steps.set(last, Step::Map(map));
                    FusionRule::Streaming
                });
            if outcome.is_ok() || !outcomes.contains_key(&last) {
                outcomes.insert(last, Fusion { buffer, producer, consumer, outcome });
            }
        }
        steps.into_steps().for_each(|step| program.push(step));
        program.prune()?;
        Ok(outcomes.into_values().collect())
    }
}
