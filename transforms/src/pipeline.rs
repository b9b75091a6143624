//! The pass manager.

use crate::pass::Options;
use crate::tile::Tile;
use crate::{
    AssignBuffers, Cut, Fuse, LayOut, LowerCollectives, LowerExchanges, LowerReductions, Machine, MergeLaunches, Pass,
    PassError, PipelineLoops, PlanDfts, Schedule, SplitReductions, StepKind, WorkgroupMap, XccRemap,
};
use ordinate_ir::Program;
use std::str::FromStr;

/// Passes that run in order, with the verifier before the first and after each.
#[derive(Default)]
pub struct Pipeline {
    passes: Vec<Box<dyn Pass>>,
}

impl Pipeline {
    /// No passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The passes that leave only what a back end accepts.
    pub fn standard() -> Self {
        let tiled = Self::new().then(Schedule::default()).then(Cut::default()).then(LayOut).then(PipelineLoops);
        tiled.then(MergeLaunches).then(LowerCollectives).then(LowerReductions).then(LowerExchanges)
    }

    /// Appends a pass.
    #[must_use]
    pub fn then(mut self, pass: impl Pass + 'static) -> Self {
        self.passes.push(Box::new(pass));
        self
    }

    /// Runs every pass. After an error, the program is as the last good pass left it.
    pub fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), PassError> {
        self.run_observed(program, machine, |_, _| {})
    }

    /// Like [`run`](Self::run), and shows `observe` each pass's name and result.
    pub fn run_observed(
        &self,
        program: &mut Program,
        machine: &Machine,
        mut observe: impl FnMut(&str, &Program),
    ) -> Result<(), PassError> {
        machine.check().map_err(PassError::Machine)?;
        program.verify().map_err(PassError::Invalid)?;
        for pass in &self.passes {
            let name = pass.name();
            if !pass.applies_to(program) {
                observe(name, program);
                continue;
            }
            let mut next = program.clone();
            next.origin_mut().pass = Some(name.into());
            pass.run(&mut next, machine).map_err(|cause| PassError::Refused { pass: name.to_owned(), cause })?;
            next.verify().map_err(|cause| PassError::Broke { pass: name.to_owned(), cause })?;
            *next.origin_mut() = program.origin_mut().clone();
            *program = next;
            observe(name, program);
        }
        Ok(())
    }
}

type Constructor = fn(&mut Options<'_>) -> Result<Box<dyn Pass>, PassError>;

fn tile(name: &'static str, only: StepKind, options: &mut Options<'_>) -> Result<Box<dyn Pass>, PassError> {
    Ok(Box::new(Tile { name, cut: Cut::from_options(Some(only), options)? }))
}

const PASSES: [(&str, Constructor); 17] = [
    (Schedule::NAME, |options| Ok(Box::new(Schedule::from_options(options)?))),
    (PlanDfts::NAME, |_| Ok(Box::new(PlanDfts))),
    (Fuse::NAME, |options| Ok(Box::new(Fuse::from_options(options)?))),
    (SplitReductions::NAME, |options| Ok(Box::new(SplitReductions::from_options(options)?))),
    (AssignBuffers::NAME, |_| Ok(Box::new(AssignBuffers))),
    (Cut::NAME, |options| Ok(Box::new(Cut::from_options(None, options)?))),
    (LayOut::NAME, |_| Ok(Box::new(LayOut))),
    (PipelineLoops::NAME, |_| Ok(Box::new(PipelineLoops))),
    (MergeLaunches::NAME, |_| Ok(Box::new(MergeLaunches))),
    ("tile-contract", |options| tile("tile-contract", StepKind::Contract, options)),
    ("tile-map", |options| tile("tile-map", StepKind::Map, options)),
    ("tile-copy", |options| tile("tile-copy", StepKind::Copy, options)),
    (WorkgroupMap::NAME, |options| Ok(Box::new(WorkgroupMap::from_options(options)?))),
    (XccRemap::NAME, |options| Ok(Box::new(XccRemap::from_options(options)?))),
    (LowerCollectives::NAME, |_| Ok(Box::new(LowerCollectives))),
    (LowerReductions::NAME, |_| Ok(Box::new(LowerReductions))),
    (LowerExchanges::NAME, |_| Ok(Box::new(LowerExchanges))),
];

impl FromStr for Pipeline {
    type Err = PassError;

    /// Reads a list such as `tile-copy,xcc-remap:dies=4`.
    fn from_str(list: &str) -> Result<Self, PassError> {
        let mut pipeline = Self::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let mut parts = entry.split(':');
            let pass = parts.next().unwrap_or_default();
            if pass.contains('=') {
                let rule = "each option follows its pass after a colon, as in `xcc-remap:dies=4:chunk=2`";
                return Err(PassError::Specification(format!("`{pass}` is no pass; {rule}")));
            }
            let Some((_, construct)) = PASSES.iter().find(|(name, _)| *name == pass) else {
                let names = PASSES.map(|(name, _)| name).join(", ");
                return Err(PassError::Specification(format!("unknown pass `{pass}`; the passes are {names}")));
            };
            let mut options = Options::new(pass, parts);
            pipeline.passes.push(construct(&mut options)?);
            options.finish()?;
        }
        Ok(pipeline)
    }
}
