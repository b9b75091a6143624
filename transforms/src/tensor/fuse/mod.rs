//! Fusion: removing temporaries, by joining the steps that write them with those that read them.

mod collective;
mod inline;
mod legality;
mod price;
mod rules;
mod softmax;
mod steps;
mod streaming;

use crate::analysis::dependence::Dependences;
use crate::analysis::{batch_dims, is_open_ended};
use crate::pass::Options;
use crate::{Machine, Pass, PassError};
use indexmap::IndexMap;
use legality::Legality;
use ordinate_ir::{
    Buffer, BufferRole, Diagnostic, Domains, MapError, OpKind, Position, Program, Step, TensorCopy, TensorMap,
};
use price::{MOST_GROWTH, Price, check_paths};
use rules::{Obstacle, Pair, refuse};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;
use steps::{Steps, only_moves};

/// How two steps were joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FusionRule {
    /// One only moved data, and became part of the other's addresses.
    Relabel,
    /// The first was pointwise, and runs where the second loads.
    Prologue,
    /// The second was pointwise, and runs where the first stores.
    Epilogue,
    /// What passes between them stays on chip.
    OnChip,
    /// A softmax is computed in the same pass as the product that it weighs, and as any that makes its scores.
    Streaming,
}

impl fmt::Display for FusionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relabel => "relabel",
            Self::Prologue => "prologue",
            Self::Epilogue => "epilogue",
            Self::OnChip => "on chip",
            Self::Streaming => "streaming",
        })
    }
}

/// One fusion that was made or declined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fusion {
    /// The temporary between the two steps.
    pub buffer: String,
    /// The step that writes it.
    pub producer: String,
    /// The step that reads it.
    pub consumer: String,
    /// The rule that joined them, or why none did.
    pub outcome: Result<FusionRule, String>,
}

/// Joins copies and maps across the temporaries between them, wherever the cost model finds that faster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fuse {
    is_off: bool,
    kept: Vec<String>,
}

impl Fuse {
    pub(crate) const NAME: &str = "fuse";

    /// Makes no fusion.
    pub fn off() -> Self {
        Self { is_off: true, kept: Vec::new() }
    }

    /// Makes no fusion across the temporary of this name.
    #[must_use]
    pub fn keep(mut self, buffer: &str) -> Self {
        self.kept.push(buffer.to_owned());
        self
    }

    pub(crate) fn from_options(options: &mut Options<'_>) -> Result<Self, PassError> {
        let kept: String = options.take("keep")?.unwrap_or_default();
        Ok(kept.split('+').filter(|name| !name.is_empty()).fold(Self::default(), Self::keep))
    }

    pub(crate) fn apply(&self, program: &mut Program, machine: &Machine) -> Result<Vec<Fusion>, Diagnostic> {
        super::normalize(program)?;
        let temps = program.buffers().filter(|(_, info)| info.role == BufferRole::Temp);
        let mut temps: Vec<(Buffer, String)> = temps.map(|(buffer, info)| (buffer, info.name.clone())).collect();
        if let Some(unknown) = self.kept.iter().find(|&name| temps.iter().all(|temp| temp.1 != *name)) {
            let names: Vec<&str> = temps.iter().map(|temp| temp.1.as_str()).collect();
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Diagnostic::new(
                None,
                format!("there is no temporary `{unknown}` to keep; the program has {known}"),
            ));
        }
        let dependences = Dependences::new(program, program.steps());
        let steps = Steps::new(program.take_steps());
        let shared = program.buffers().filter_map(|(buffer, info)| Some([buffer, info.alias?])).flatten().collect();
        let mut fuser = Fuser {
            program,
            machine,
            settings: self,
            steps,
            dependences,
            shared,
            written: FxHashMap::default(),
            resting: FxHashSet::default(),
            made: Vec::new(),
            declined: IndexMap::new(),
            tried: FxHashSet::default(),
        };
        temps.sort_by_cached_key(|temp| fuser.steps.users(temp.0, true));
        // Pointwise steps go first, so that what is left to weigh for the chip is whole kernels.
        let attempts = [FusionRule::Prologue, FusionRule::Epilogue, FusionRule::OnChip];
        while attempts.into_iter().any(|rule| fuser.sweep(temps.iter().map(|temp| temp.0), rule)) {}
        let Fuser { steps, made, declined, .. } = fuser;
        steps.into_steps().for_each(|step| program.push(step));
        if !made.is_empty() {
            program.prune()?;
        }
        Ok(made.into_iter().chain(declined.into_values()).collect())
    }
}

impl Pass for Fuse {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        self.stream(program)?;
        self.apply(program, machine).map(drop)
    }
}

/// A fusion copies both its maps. So a pointwise map of this many operations grows only once in a sweep, and a chain of
/// thousands merges in halves.
const LONG_MAP: usize = 64;

fn atomic_domains(program: &Program, map: &TensorMap) -> Vec<Vec<ordinate_ir::Dim>> {
    let atomics: Vec<_> = map.ops().iter().filter(|op| op.kind.atomic().is_some()).collect();
    let domains = (!atomics.is_empty()).then(|| Domains::new(program, map.body()));
    domains.iter().flat_map(|domains| atomics.iter().map(|op| domains.of_op(program, op))).collect()
}

fn as_map(program: &mut Program, step: &Step) -> Result<TensorMap, Obstacle> {
    match step.clone() {
        Step::Map(map) => Ok(map),
        Step::Copy(copy) => Ok(program.build_map("copy", |map| {
            map.program_mut().origin_mut().position = copy.origin.position;
            let value = map.load(copy.source);
            map.store(copy.destination, value);
            Ok::<_, MapError>(())
        })?),
        other => refuse(format!("`{}` is neither a copy nor a map", other.name())),
    }
}

struct Fuser<'a> {
    program: &'a mut Program,
    machine: &'a Machine,
    settings: &'a Fuse,
    steps: Steps,
    dependences: Dependences,
    /// For each step that fusion has made, the operations of the steps that it replaces.
    written: FxHashMap<usize, f64>,
    /// The buffers that are aliases, or have one.
    shared: FxHashSet<Buffer>,
    /// The [long](LONG_MAP) maps that this sweep has made.
    resting: FxHashSet<usize>,
    made: Vec<Fusion>,
    declined: IndexMap<Buffer, Fusion>,
    /// A step's name grows with each fusion, so the same names mean the same outcome.
    tried: FxHashSet<(Buffer, u8, Vec<String>)>,
}

impl Fuser<'_> {
    /// Tries one rule on every temporary, and says whether any went.
    fn sweep(&mut self, temps: impl Iterator<Item = Buffer>, rule: FusionRule) -> bool {
        self.resting.clear();
        temps.filter(|&temp| self.attempt(temp, rule)).count() > 0
    }

    /// Tries one rule on one temporary, and records what came of it.
    fn attempt(&mut self, temp: Buffer, rule: FusionRule) -> bool {
        let (producers, consumers) = (self.steps.users(temp, true), self.steps.users(temp, false));
        if producers.iter().chain(&consumers).any(|number| self.resting.contains(number)) {
            return false;
        }
        let (Some(&first), Some(&last)) = (producers.first(), consumers.last()) else { return false };
        let is_pointwise = |number: &usize| match &self.steps[*number] {
            Step::Map(map) => map.is_pointwise(),
            other => matches!(other, Step::Copy(_)),
        };
        let applies = match rule {
            FusionRule::Prologue => producers.iter().all(is_pointwise),
            FusionRule::Epilogue => consumers.iter().all(is_pointwise),
            _ => true,
        };
        let names = self.steps.within(first.min(last)..=last.max(first)).map(|step| step.name().to_owned()).collect();
        if !applies || !self.tried.insert((temp, rule as u8, names)) {
            return false;
        }
        let buffer = self.program.buffer(temp).name.clone();
        let [producer, consumer] = [first, last].map(|number| self.steps[number].name().to_owned());
        let outcome = self.join(temp, rule, &producers, &consumers).map_err(|obstacle| obstacle.to_string());
        let fusion = Fusion { buffer, producer, consumer, outcome };
        if fusion.outcome.is_ok() {
            self.declined.shift_remove(&temp);
            self.made.push(fusion);
            return true;
        }
        if rule != FusionRule::OnChip || !self.declined.contains_key(&temp) || !self.is_open_ended(&[first, last]) {
            self.decline(temp, fusion);
        }
        false
    }

    /// Keeps the reason against each rule that was tried on the same two steps.
    fn decline(&mut self, temp: Buffer, mut fusion: Fusion) {
        if let Some(Fusion { producer, consumer, outcome: Err(earlier), .. }) = self.declined.get(&temp)
            && (producer, consumer) == (&fusion.producer, &fusion.consumer)
            && let Err(reason) = &mut fusion.outcome
        {
            *reason = if earlier.contains(&*reason) { earlier.clone() } else { format!("{earlier}; {reason}") };
        }
        self.declined.insert(temp, fusion);
    }

    /// For such steps, a pointwise rule's reason says more than that nothing stays on chip.
    fn is_open_ended(&self, numbers: &[usize]) -> bool {
        numbers.iter().any(|&number| matches!(&self.steps[number], Step::Map(map) if is_open_ended(self.program, map)))
    }

    /// A map that only moves data is a copy again, which a collective can take in.
    fn as_step(&self, map: TensorMap) -> Step {
        if let [load, store] = map.ops()
            && let (OpKind::Load(source), OpKind::Store(destination)) = (&load.kind, &store.kind)
            && destination.mode.atomic().is_none()
            && self.program.memory_of(source.buffer) != self.program.memory_of(destination.buffer)
            && source.path.from.iter().all(|dim| destination.path.from.contains(dim))
        {
            return Step::Copy(TensorCopy::new(source.clone(), destination.clone(), map.origin().clone()));
        }
        Step::Map(map)
    }

    /// The step's price, and the operations that it stands for.
    fn price(&mut self, number: usize, map: &TensorMap) -> Result<(Price, f64), Obstacle> {
        let price = Price::of(self.program, map, self.machine)?;
        Ok((price, self.written.get(&number).copied().unwrap_or(price.operations)))
    }

    fn merged(&mut self, pair: Pair<'_>, rule: FusionRule, position: Option<Position>) -> Result<TensorMap, Obstacle> {
        self.program.origin_mut().position = position;
        let map = match rule {
            FusionRule::Prologue => pair.prologue(self.program),
            FusionRule::Epilogue => pair.epilogue(self.program),
            _ => pair.on_chip(self.program),
        }?;
        check_paths(self.program, [pair.producer, pair.consumer], &map).map(|()| map)
    }

    fn join(
        &mut self,
        temp: Buffer,
        rule: FusionRule,
        producers: &[usize],
        consumers: &[usize],
    ) -> Result<FusionRule, Obstacle> {
        if self.settings.is_off || self.settings.kept.contains(&self.program.buffer(temp).name) {
            return refuse("it is switched off");
        }
        if self.shared.contains(&temp) {
            return refuse("the temporary shares its memory");
        }
        if producers.iter().any(|&number| self.steps[number].ops().any(|op| op.kind.atomic().is_some())) {
            return refuse("a step that writes it has atomics");
        }
        if producers.last() >= consumers.first() {
            return refuse("the temporary is written again after it is read");
        }
        // The step that goes is merged into each of those that stay.
        let (going, staying) =
            if rule == FusionRule::Epilogue { (consumers, producers) } else { (producers, consumers) };
        let (&[going], true) = (going, rule != FusionRule::OnChip || staying.len() == 1) else {
            return refuse("several steps write it or read it");
        };
        let gone = as_map(self.program, &self.steps[going])?;
        let legality = Legality { program: self.program, steps: &self.steps, dependences: &self.dependences, temp };
        staying.iter().try_for_each(|&stays| legality.check_merge(going, stays))?;
        if rule == FusionRule::Epilogue {
            legality.check_epilogue(staying, &gone)?;
        }
        let (Price { time: mut before, .. }, gone_written) = self.price(going, &gone)?;
        let (mut after, mut fused) = (0.0, Vec::new());
        for &stays in staying {
            if let Step::Collective(step) = &self.steps[stays] {
                // That costs the collective nothing, and saves the copy.
                fused.push((collective::relabel(self.program, step, (temp, rule), &gone, self.machine)?, 0.0));
                continue;
            }
            let stayer = as_map(self.program, &self.steps[stays])?;
            let (producer, consumer) = if going < stays { (&gone, &stayer) } else { (&stayer, &gone) };
            let is_open = [producer, consumer].map(|map| is_open_ended(self.program, map));
            if is_open.contains(&true)
                && rule == FusionRule::OnChip
                && (producer.is_pointwise() || is_open != [true; 2] && !consumer.is_pointwise())
            {
                return refuse("only pointwise steps and other sums fuse with a sum or across a run-time size");
            }
            let atomics = atomic_domains(self.program, consumer);
            let (old, stayer_written) = self.price(stays, &stayer)?;
            let written = stayer_written + gone_written / staying.len() as f64;
            let map = self.merged(Pair { temp, producer, consumer }, rule, stayer.origin().position)?;
            if atomics != atomic_domains(self.program, &map) {
                return refuse(format!("the atomics of `{}` would run over other points", consumer.name()));
            }
            let batch = |map: &TensorMap| batch_dims(self.program, map.body(), &Domains::new(self.program, map.body()));
            if is_open[0] && rule == FusionRule::OnChip && batch(&map) != batch(producer) {
                return refuse(format!("`{}` would be repeated, or spread over fewer workgroups", producer.name()));
            }
            let new = Price::of(self.program, &map, self.machine)?;
            if new.operations > MOST_GROWTH * written {
                return refuse(format!(
                    "it would recompute too much: more than {MOST_GROWTH} times the steps' own operations"
                ));
            }
            (before, after) = (before + old.time, after + new.time);
            fused.push((self.as_step(map), written));
        }
        if after > before {
            return refuse(format!("the cost model makes it {:.2} times as slow", after / before));
        }
        for (&stays, (step, written)) in staying.iter().zip(fused) {
            if matches!(&step, Step::Map(map) if map.ops().len() >= LONG_MAP && map.is_pointwise()) {
                self.resting.insert(stays);
            }
            self.steps.set(stays, step);
            self.written.insert(stays, written);
        }
        self.steps.remove(going);
        Ok(if rule != FusionRule::OnChip && only_moves(&gone) { FusionRule::Relabel } else { rule })
    }
}
