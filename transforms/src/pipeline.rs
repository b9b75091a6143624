//! The pass manager.

use crate::{
    AssignBuffers, Fuse, LowerCollectives, LowerExchanges, LowerReductions, Machine, PlanDfts, Schedule, TileContract,
    TileCopy, TileMap, WorkgroupMap, XccRemap,
};
use ordinate_ir::{Diagnostic, InvalidProgram, Program};
use std::collections::BTreeMap;
use std::str::FromStr;

/// A rewrite of a verified program.
pub trait Pass: Send + Sync {
    /// The name in dumps, pictures and errors.
    fn name(&self) -> &str;

    /// Rewrites `program`. After an error, the program is unspecified.
    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic>;
}

/// Why a pipeline could not be built, or stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PassError {
    /// A list of passes names an unknown pass or option, or has a bad value.
    #[error("{0}")]
    Specification(String),
    /// The program was not valid to begin with.
    #[error(transparent)]
    Invalid(InvalidProgram),
    /// A pass cannot handle the program.
    #[error("pass `{pass}`: {cause}")]
    Refused {
        /// The pass.
        pass: String,
        /// Why not.
        cause: Diagnostic,
    },
    /// A pass left a program that the verifier rejects.
    #[error("pass `{pass}` left an invalid program: {cause}")]
    Broke {
        /// The pass.
        pass: String,
        /// What the verifier found.
        cause: InvalidProgram,
    },
}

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
        Self::new()
            .then(Schedule::default())
            .then(TileContract)
            .then(TileMap)
            .then(TileCopy::default())
            .then(LowerCollectives)
            .then(LowerReductions)
            .then(LowerExchanges)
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
        program.verify().map_err(PassError::Invalid)?;
        for pass in &self.passes {
            let name = pass.name();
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

/// The `key=value` options that follow a pass's name.
pub(crate) struct Options<'s> {
    pass: &'s str,
    given: BTreeMap<&'s str, &'s str>,
    known: Vec<&'static str>,
}

impl Options<'_> {
    pub fn take<T: FromStr<Err: std::fmt::Display>>(&mut self, key: &'static str) -> Result<Option<T>, PassError> {
        self.known.push(key);
        let parse = |text: &str| {
            text.parse().map_err(|error| {
                PassError::Specification(format!("pass `{}`: bad value `{text}` for `{key}`: {error}", self.pass))
            })
        };
        self.given.remove(key).map(parse).transpose()
    }

    fn finish(self) -> Result<(), PassError> {
        let Some(key) = self.given.keys().next() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(PassError::Specification(format!("pass `{}` has no option `{key}`; it has {known}", self.pass)))
    }
}

type Constructor = fn(&mut Options<'_>) -> Result<Box<dyn Pass>, PassError>;

const PASSES: [(&str, Constructor); 12] = [
    (Schedule::NAME, |options| Ok(Box::new(Schedule::from_options(options)?))),
    (PlanDfts::NAME, |_| Ok(Box::new(PlanDfts))),
    (Fuse::NAME, |options| Ok(Box::new(Fuse::from_options(options)?))),
    (AssignBuffers::NAME, |_| Ok(Box::new(AssignBuffers))),
    (TileContract::NAME, |_| Ok(Box::new(TileContract))),
    (TileMap::NAME, |_| Ok(Box::new(TileMap))),
    (TileCopy::NAME, |options| Ok(Box::new(TileCopy::from_options(options)?))),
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
            let Some((_, construct)) = PASSES.iter().find(|(name, _)| *name == pass) else {
                let names = PASSES.map(|(name, _)| name).join(", ");
                return Err(PassError::Specification(format!("unknown pass `{pass}`; the passes are {names}")));
            };
            let given = parts.map(|option| option.split_once('=').unwrap_or((option, ""))).collect();
            let mut options = Options { pass, given, known: Vec::new() };
            pipeline.passes.push(construct(&mut options)?);
            options.finish()?;
        }
        Ok(pipeline)
    }
}
