//! The tuner: it tries other schedules on a device, one choice at a time, and keeps the fastest as hints.

use crate::check::{sample, upload};
use crate::{Compilation, Compiler, Emulator, Error, Expectation, Inputs, Mismatch, Target};
use ordinate_ir::{ContractHints, KernelHint, Op, OpKind, Program, Sizes, Step, SumSplit};
use ordinate_runtime::{Device, Session};
use std::collections::HashSet;

/// A candidate must take at most this share of the best time so far, or noise would choose.
const CLEAR_GAIN: f64 = 0.98;
/// The most wave instructions of a program that is run whole on the emulator, to check it. They take about a second.
const MOST_EMULATED: u64 = 1 << 20;

/// One candidate, after it has been tried.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// How it differs from the best before it, in the words of the text form.
    pub change: String,
    /// Its time. It has none if the target cannot follow its hints, or if its code is that of an earlier one.
    pub time: Option<f64>,
    /// Its first wrong element, which is a fault of the compiler.
    pub mismatch: Option<Mismatch>,
    /// Whether it is the best so far.
    pub is_kept: bool,
}

/// What [`tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The program, with the best hints.
    pub program: Program,
    /// Its time.
    pub time: f64,
    /// Whether its result was checked against the reference.
    pub is_checked: bool,
    /// All that was tried. The first is the program as it was given.
    pub trials: Vec<Trial>,
}

/// One other value of one hint.
#[derive(Clone)]
enum Change {
    /// For the contractions of the step with this number.
    Product(usize, ProductHint),
    Points(String, u32),
    Workitems(String, u32),
}

#[derive(Clone, Copy)]
enum ProductHint {
    Split(SumSplit),
    Tile([u32; 3]),
    Stages(u32),
    Group(u32),
    Cluster([u32; 2]),
    Async,
    PingPong,
}

impl ProductHint {
    /// Returns its text.
    fn set(self, hints: &mut ContractHints, program: &mut Program, target: Target) -> String {
        match self {
            Self::Split(split) => format!("split {}", hints.split.insert(split)),
            Self::Tile(tile) => format!("tile {:?}", <(u32, u32, u32)>::from(*hints.tile.insert(tile))),
            Self::Stages(stages) => format!("stages {}", hints.stages.insert(stages)),
            Self::Cluster(sizes) => format!("cluster {:?}", <(u32, u32)>::from(*hints.cluster.insert(sizes))),
            Self::Async => {
                hints.is_async = true;
                "async".to_owned()
            }
            Self::PingPong => {
                hints.is_ping_pong = true;
                "pingpong".to_owned()
            }
            Self::Group(group) => {
                hints.group = Some(program.exprs_mut().constant(group.into()));
                format!("group {group} dies {}", hints.dies.get_or_insert(target.machine().dies))
            }
        }
    }
}

impl Change {
    /// Returns its text.
    fn apply(&self, program: &mut Program, target: Target) -> Result<String, Error> {
        let mut edit = |kernel: &str, edit: &dyn Fn(&mut KernelHint)| {
            let mut hint = program.kernel_hint(kernel);
            edit(&mut hint);
            program.set_kernel_hint(kernel, hint);
            Ok(format!("{kernel}:{hint}"))
        };
        let (step, hint) = match *self {
            Self::Points(ref kernel, points) => return edit(kernel, &|hint| hint.points = Some(points)),
            Self::Workitems(ref kernel, workitems) => return edit(kernel, &|hint| hint.workitems = Some(workitems)),
            Self::Product(step, hint) => (step, hint),
        };
        let mut text = String::new();
        program.rewrite_ops(|builder, op| {
            let (OpKind::Contract(over, hints), true) = (&op.kind, builder.steps().len() == step) else {
                return Ok(None);
            };
            let mut hints = *hints;
            text = hint.set(&mut hints, builder.program_mut(), target);
            Ok::<_, Error>(Some(vec![builder.contract([op.operands[0], op.operands[1]], over, hints)]))
        })?;
        Ok(format!("step {step}: {text}"))
    }
}

fn product_hints(element_bytes: u32) -> Vec<ProductHint> {
    let splits = [1, 2, 3, 4, 6, 8, 16, 32, 64].map(SumSplit::Count).into_iter().chain([SumSplit::Stream]);
    let faces = [
        [128, 256],
        [256, 128],
        [128, 192],
        [64, 192],
        [128, 128],
        [64, 256],
        [64, 128],
        [128, 64],
        [64, 64],
        [32, 64],
        [16, 128],
    ];
    let depths = if element_bytes == 2 { [32, 64, 128] } else { [8, 16, 32] };
    let tiles =
        faces.into_iter().flat_map(|[rows, columns]| depths.map(|depth| ProductHint::Tile([rows, columns, depth])));
    let rest = [2, 3, 4, 6, 8].map(ProductHint::Stages).into_iter().chain([1, 4, 8, 16].map(ProductHint::Group));
    splits
        .map(ProductHint::Split)
        .chain(tiles)
        .chain([[1, 1], [2, 1], [1, 2]].map(ProductHint::Cluster))
        .chain(rest)
        .chain([ProductHint::Async, ProductHint::PingPong])
        .collect()
}

/// The changes to try, in order. The kernels are those that run at these sizes.
fn changes(program: &Program, compilation: &Compilation, sizes: &Sizes) -> Result<Vec<Change>, Error> {
    let mut changes = Vec::new();
    for (number, step) in program.steps().iter().enumerate() {
        let is_product = |op: &&Op| matches!(op.kind, OpKind::Contract(..));
        if let Step::Map(map) = step
            && let Some(op) = map.ops().iter().find(is_product)
        {
            let bytes = map.type_of(op.operands[0]).scalar.bytes() as u32;
            changes.extend(product_hints(bytes).into_iter().map(|hint| Change::Product(number, hint)));
        }
    }
    let variant = compilation.executable.manifest.variant_at(sizes)?.map(|place| &compilation.variants[place]);
    let (lowered, schedules) =
        variant.map_or((&compilation.program, &compilation.schedules), |own| (&own.program, &own.schedules));
    let mut seen = HashSet::from_iter(program.steps().iter().filter_map(Step::launch).map(|kernel| &kernel.name));
    for (kernel, _) in lowered.kernels().zip(schedules).filter(|own| own.1.contractions.is_empty()) {
        if HashSet::<&String>::insert(&mut seen, &kernel.name) {
            changes.extend((9..=14).map(|bits| Change::Points(kernel.name.clone(), 1 << bits)));
            changes.extend((6..=10).map(|bits| Change::Workitems(kernel.name.clone(), 1 << bits)));
        }
    }
    Ok(changes)
}

/// Tries other schedules for the products, FFTs, reductions and copies of `program`, at the sizes of `inputs`. Kernels that are
/// written by hand stay as they are.
///
/// `time` measures a session in any unit. Each result is checked against the reference. `report` is told of each trial, with how many
/// there are in all.
pub fn tune(
    program: &Program,
    (target, device): (Target, &dyn Device),
    inputs: Inputs,
    mut time: impl FnMut(&Session<'_>) -> Result<f64, Error>,
    report: impl FnMut(&Trial, usize),
) -> Result<Tuned, Error> {
    let (sizes, first) = (inputs.sizes.clone(), Compiler::new(target).compile(program)?);
    // The device goes first: it refuses what is too large before the host has spent anything on it.
    drop(Session::new(device, &first.executable, &sizes)?);
    let expectation = Expectation::new(program, target, inputs)?;
    let judge = |session: &Session<'_>| {
        expectation.prepare(session)?;
        session.launch()?;
        let mismatch = expectation.check(session)?.mismatch;
        Ok((time(session)?, mismatch))
    };
    search((program, &first), (target, device), &sizes, judge, report).map(|tuned| Tuned { is_checked: true, ..tuned })
}

/// The same without a GPU, for gfx942 and gfx950: its times are the cycles of the [timing model](crate::time). Only the best
/// schedule is checked, and only if the emulator can run it in about a second.
pub fn tune_modelled(
    program: &Program,
    target: Target,
    inputs: Inputs,
    report: impl FnMut(&Trial, usize),
) -> Result<Tuned, Error> {
    let (emulator, first) = (Emulator::sampling(), Compiler::new(target).compile(program)?);
    drop(Session::new(&emulator, &first.executable, &inputs.sizes)?);
    let (contents, mut fewest) = (inputs.clone().complete(program)?, u64::MAX);
    let judge = |session: &Session<'_>| {
        upload(&contents, session)?;
        let timings = sample(&emulator, session)?;
        fewest = fewest.min(timings.iter().map(|timing| timing.wave_instructions).sum());
        Ok((timings.iter().map(|timing| timing.cycles as f64).sum(), None))
    };
    let mut tuned = search((program, &first), (target, &emulator), &inputs.sizes, judge, report)?;
    tuned.is_checked = fewest <= MOST_EMULATED;
    if let Some(best) = tuned.trials.iter_mut().rfind(|trial| trial.is_kept && tuned.is_checked) {
        best.mismatch =
            crate::run(program, &crate::compile(&tuned.program, target)?, &Emulator::new(), inputs)?.mismatch;
    }
    Ok(tuned)
}

/// `judge` gives a session's time, and its first wrong element.
fn search(
    (program, first): (&Program, &Compilation),
    (target, device): (Target, &dyn Device),
    sizes: &Sizes,
    mut judge: impl FnMut(&Session<'_>) -> Result<(f64, Option<Mismatch>), Error>,
    mut report: impl FnMut(&Trial, usize),
) -> Result<Tuned, Error> {
    let (compiler, changes) = (Compiler::new(target), changes(program, first, sizes)?);
    let (mut best, mut seen) = (
        Tuned { program: program.clone(), time: f64::INFINITY, is_checked: false, trials: Vec::new() },
        HashSet::new(),
    );
    for change in [None].into_iter().chain(changes.iter().map(Some)) {
        let mut candidate = best.program.clone();
        let change = change.map_or(Ok("as written".to_owned()), |change| change.apply(&mut candidate, target))?;
        let mut trial = Trial { change, time: None, mismatch: None, is_kept: false };
        let compiled =
            compiler.compile(&candidate).ok().filter(|own| seen.insert(blake3::hash(&own.executable.module)));
        if let Some(session) = compiled.and_then(|own| Session::new(device, &own.executable, sizes).ok()) {
            let (time, mismatch) = judge(&session)?;
            (trial.time, trial.mismatch) = (Some(time), mismatch);
            trial.is_kept = trial.mismatch.is_none() && time < best.time * CLEAR_GAIN;
            if trial.is_kept {
                (best.program, best.time) = (candidate, time);
            }
        }
        report(best.trials.push_mut(trial), changes.len() + 1);
    }
    Ok(best)
}
