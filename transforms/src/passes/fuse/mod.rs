//! Fusion: removing temporaries, by joining the steps that write them with those that read them.

mod collective;
mod rules;
mod steps;

use super::tensor::{LAUNCH, Outline, build_map, common_domain, is_open_ended};
use super::tile_contract::Shape;
use crate::pass::Options;
use crate::{Machine, Pass, PassError};
use indexmap::IndexMap;
use ordinate_ir::{Buffer, BufferRole, Diagnostic, OpKind, Program, Step, TensorMap};
use rules::{Obstacle, Pair, refuse};
use rustc_hash::FxHashSet;
use std::fmt;
use steps::Steps;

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
}

impl fmt::Display for FusionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relabel => "relabel",
            Self::Prologue => "prologue",
            Self::Epilogue => "epilogue",
            Self::OnChip => "on chip",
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
        let steps = Steps::new(program.take_steps());
        let shared = program.buffers().filter_map(|(buffer, info)| Some([buffer, info.alias?])).flatten().collect();
        let mut fuser = Fuser {
            program,
            machine,
            settings: self,
            steps,
            shared,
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
        self.apply(program, machine).map(drop)
    }
}

/// A fusion copies both its maps. So a pointwise map of this many operations grows only once in a sweep, and a chain of
/// thousands merges in halves.
const LONG_MAP: usize = 64;

struct Fuser<'a> {
    program: &'a mut Program,
    machine: &'a Machine,
    settings: &'a Fuse,
    steps: Steps,
    /// The buffers that are aliases, or have one.
    shared: FxHashSet<Buffer>,
    /// The [long](LONG_MAP) maps that this sweep has made.
    resting: FxHashSet<usize>,
    made: Vec<Fusion>,
    declined: IndexMap<Buffer, Fusion>,
    /// A step's name grows with each fusion, so the same names mean the same outcome.
    tried: FxHashSet<(Buffer, u8, Vec<String>)>,
}

fn only_moves(map: &TensorMap) -> bool {
    matches!(map.ops(), [load, store] if matches!((&load.kind, &store.kind), (OpKind::Load(_), OpKind::Store(_))))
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
        let (is_made, fusion) = (outcome.is_ok(), Fusion { buffer, producer, consumer, outcome });
        if is_made {
            self.declined.shift_remove(&temp);
            self.made.push(fusion);
        } else if rule != FusionRule::OnChip
            || !self.declined.contains_key(&temp)
            || !self.is_open_ended(&[first, last])
        {
            self.declined.insert(temp, fusion);
        }
        is_made
    }

    /// For such steps, a pointwise rule's reason says more than that nothing stays on chip.
    fn is_open_ended(&self, numbers: &[usize]) -> bool {
        numbers.iter().any(|&number| matches!(&self.steps[number], Step::Map(map) if is_open_ended(self.program, map)))
    }

    fn as_map(&mut self, number: usize) -> Result<TensorMap, Obstacle> {
        let program = &mut *self.program;
        match self.steps[number].clone() {
            Step::Map(map) => Ok(map),
            Step::Copy(copy) => Ok(build_map(program, "copy", |map| {
                map.origin_mut().position = copy.origin.position;
                let value = map.load(copy.source);
                map.store(copy.destination, value);
                Ok(())
            })?),
            other => refuse(format!("`{}` is neither a copy nor a map", other.name())),
        }
    }

    /// A map that only moves data is a copy again, for which there is a better tiling.
    fn as_step(&mut self, map: TensorMap) -> Step {
        if let [load, store] = map.ops()
            && let (OpKind::Load(source), OpKind::Store(destination)) = (&load.kind, &store.kind)
            && self.program.memory_of(source.buffer) != self.program.memory_of(destination.buffer)
            && source.path.from.iter().all(|dim| destination.path.from.contains(dim))
        {
            self.program.copy(source.clone(), destination.clone());
            return self.program.pop().unwrap_or(Step::Map(map));
        }
        Step::Map(map)
    }

    fn time(&mut self, map: &TensorMap) -> Result<f64, Obstacle> {
        // Such a map fuses only with pointwise steps, which always saves a launch and their traffic.
        if is_open_ended(self.program, map) {
            let fits = if map.is_pointwise() {
                common_domain(self.program, map, &[]).map(drop)
            } else {
                Shape::of(self.program, map).map(drop)
            };
            return fits.map(|()| LAUNCH).or_else(|misfit| refuse(misfit.to_string()));
        }
        let outline = Outline::new(self.program, map)?;
        if let Some(memory) = outline.hazard(self.program)? {
            return refuse(format!(
                "one workgroup could overwrite what another still reads of `{}`",
                self.program.buffer(memory).name
            ));
        }
        let workload = &outline.workload;
        match workload.tiling(self.machine) {
            _ if only_moves(map) => Ok(workload.time_as_copy()),
            Some(tiling) => Ok(tiling.time),
            None => refuse(format!(
                "a slice of {} bytes does not fit a workgroup",
                workload.slice.saturating_mul(workload.element_bytes)
            )),
        }
    }

    /// Refuses unless step `moved` can pass the steps `passed`, as far as memory other than `temp` goes.
    fn check_order(&self, moved: usize, passed: std::ops::Range<usize>, temp: Buffer) -> Result<(), Obstacle> {
        let memories = |step: &Step| -> Vec<(Buffer, bool)> {
            let accesses = step.accesses().into_iter().filter(|access| access.0.buffer != temp);
            accesses.map(|(view, is_write)| (self.program.memory_of(view.buffer), is_write)).collect()
        };
        let own = memories(&self.steps[moved]);
        for (memory, is_written) in self.steps.within(passed).flat_map(memories) {
            if own.iter().any(|&(own, is_write)| own == memory && (is_write || is_written)) {
                return refuse(format!(
                    "the order of their accesses to `{}` would change",
                    self.program.buffer(memory).name
                ));
            }
        }
        Ok(())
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
        if producers.last() >= consumers.first() {
            return refuse("the temporary is written again after it is read");
        }
        // The step that goes is merged into each of those that stay.
        let (going, staying) =
            if rule == FusionRule::Epilogue { (consumers, producers) } else { (producers, consumers) };
        let (&[going], true) = (going, rule != FusionRule::OnChip || staying.len() == 1) else {
            return refuse("several steps write it or read it");
        };
        let gone = self.as_map(going)?;
        let (mut before, mut after, mut fused, mut is_relabel) =
            (self.time(&gone)?, 0.0, Vec::new(), only_moves(&gone));
        for &stays in staying {
            let (earlier, later) = (going.min(stays), going.max(stays));
            self.check_order(going, (earlier + 1).min(later)..later, temp)?;
            if let Step::Collective(step) = &self.steps[stays] {
                // That costs the collective nothing, and saves the copy.
                fused.push(collective::relabel(self.program, step, (temp, rule), &gone)?);
                continue;
            }
            let stayer = self.as_map(stays)?;
            // In one map all loads come before all stores, so the later step must not read what the earlier wrote.
            let others = |number: usize, is_write: bool| -> Vec<Buffer> {
                let accesses = self.steps[number]
                    .accesses()
                    .into_iter()
                    .filter(|access| access.1 == is_write && access.0.buffer != temp);
                accesses.map(|access| self.program.memory_of(access.0.buffer)).collect()
            };
            if others(later, false).iter().any(|memory| others(earlier, true).contains(memory)) {
                return refuse("other data pass between them too");
            }
            let (producer, consumer) = if going < stays { (&gone, &stayer) } else { (&stayer, &gone) };
            let is_open = [producer, consumer].map(|map| is_open_ended(self.program, map));
            if is_open.contains(&true)
                && (rule == FusionRule::OnChip || !stayer.is_pointwise() && !is_open[usize::from(going < stays)])
            {
                return refuse("only pointwise steps fuse with a `contract` or across a run-time size");
            }
            let pair = Pair { temp, producer, consumer };
            self.program.origin_mut().position = stayer.origin().position;
            let map = match rule {
                FusionRule::Prologue => pair.prologue(self.program),
                FusionRule::Epilogue => pair.epilogue(self.program),
                _ => pair.on_chip(self.program),
            }?;
            (before, after) = (before + self.time(&stayer)?, after + self.time(&map)?);
            is_relabel &= rule != FusionRule::OnChip;
            fused.push(self.as_step(map));
        }
        if after > before {
            return refuse(format!("the cost model makes it {:.2} times as slow", after / before));
        }
        for (&stays, step) in staying.iter().zip(fused) {
            if matches!(&step, Step::Map(map) if map.ops().len() >= LONG_MAP && map.is_pointwise()) {
                self.resting.insert(stays);
            }
            self.steps.set(stays, step);
        }
        self.steps.remove(going);
        Ok(if is_relabel { FusionRule::Relabel } else { rule })
    }
}
