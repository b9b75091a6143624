//! The emulator as a [`Device`].

use crate::Target;
use ordinate_emulator::{
    CacheModel, CacheReport, CodeObject, Counters, GlobalAccess, Launch, Memory, Report, RunError, run_devices,
};
use ordinate_runtime::{Device, Dispatch, ModuleId, RuntimeError};
use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

type ShowProgress = dyn Fn(u64, u64) + Send + Sync;

/// A device that executes AMDGPU machine code on the CPU.
///
/// It is as many devices as there are PEs. Their launches are queued, and run side by side when a result is needed.
#[derive(Default)]
pub struct Emulator {
    target: Target,
    memory: RefCell<Memory>,
    modules: RefCell<HashMap<ModuleId, CodeObject>>,
    progress: Option<Box<ShowProgress>>,
    modules_loaded: Cell<usize>,
    counters: Cell<Counters>,
    cache_model: Option<CacheModel>,
    cache_report: RefCell<Option<CacheReport>>,
    schedule: Option<u64>,
    /// The launches of each device that have not run yet.
    queues: RefCell<BTreeMap<u32, Vec<(ModuleId, Launch)>>>,
    /// The accesses of each launch, if they are being kept.
    traces: Option<RefCell<Vec<Vec<GlobalAccess>>>>,
}

fn refusal(error: impl Display) -> RuntimeError {
    RuntimeError::Request(format!("emulator: {error}"))
}

impl Emulator {
    /// An emulator with empty memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// An emulator that calls `target` its own. Any emulator runs code for every AMD target.
    pub fn with_target(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    /// Has `show` called, from any thread, with the finished and the total workgroups of the launch in hand.
    #[must_use]
    pub fn on_progress(self, show: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Box::new(show)), ..self }
    }

    /// Models the L2 caches during every launch. A launch is refused if the parameters do not suit its target.
    #[must_use]
    pub fn with_cache_model(self, model: CacheModel) -> Self {
        Self { cache_model: Some(model), ..self }
    }

    /// Interleaves the waves of every launch a few instructions at a time, in the order that `seed` gives, on one thread.
    /// The launches of several devices always run so, by default with the seed 0.
    #[must_use]
    pub fn with_schedule(self, seed: u64) -> Self {
        Self { schedule: Some(seed), ..self }
    }

    fn launch_of(&self, dispatch: &Dispatch) -> Launch {
        let launch = Launch::new(&dispatch.kernel, dispatch.grid, dispatch.block)
            .dynamic_lds(dispatch.dynamic_lds)
            .cache_model(self.cache_model)
            .trace_global_accesses(self.traces.is_some());
        dispatch.arguments.iter().fold(launch, |launch, bytes| launch.argument(bytes))
    }

    fn code(&self, module: ModuleId) -> Result<Ref<'_, CodeObject>, RuntimeError> {
        Ref::filter_map(self.modules.borrow(), |modules| modules.get(&module))
            .map_err(|_| refusal("the module is not loaded"))
    }

    fn record(&self, outcome: Result<Report, RunError>) -> Result<(), RuntimeError> {
        let report = outcome
            .map_err(|error| if error.is_fault() { RuntimeError::Fault(error.to_string()) } else { refusal(error) })?;
        let mut counters = self.counters.get();
        counters += report.counters;
        self.counters.set(counters);
        if let Some(cache) = report.cache {
            self.cache_report.borrow_mut().get_or_insert_with(|| CacheReport::new(cache.parameters)).add(cache);
        }
        if let Some(traces) = &self.traces {
            traces.borrow_mut().push(report.accesses);
        }
        Ok(())
    }

    pub(crate) fn tracing() -> Self {
        Self { traces: Some(RefCell::default()), ..Self::default() }
    }

    pub(crate) fn take_traces(&self) -> Vec<Vec<GlobalAccess>> {
        self.traces.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// The totals over every launch so far.
    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    /// The cache model's totals, once it has seen a launch. They start afresh when a launch for another target
    /// changes the parameters.
    pub fn cache_report(&self) -> Option<CacheReport> {
        self.cache_report.borrow().clone()
    }
}

impl Device for Emulator {
    fn kind(&self) -> &str {
        "emulator"
    }

    fn name(&self) -> &str {
        "AMDGPU emulator"
    }

    fn target(&self) -> &str {
        self.target.name()
    }

    fn runs(&self, target: &str) -> bool {
        ordinate_emulator::TARGETS.contains(&target)
    }

    fn load(&self, image: &[u8]) -> Result<ModuleId, RuntimeError> {
        let id = ModuleId(self.modules_loaded.replace(self.modules_loaded.get() + 1));
        self.modules.borrow_mut().insert(id, CodeObject::load(image).map_err(refusal)?);
        Ok(id)
    }

    fn unload(&self, module: ModuleId) -> Result<(), RuntimeError> {
        self.finish()?;
        self.modules.borrow_mut().remove(&module).map(drop).ok_or_else(|| refusal("the module is not loaded"))
    }

    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        self.memory.borrow_mut().allocate(bytes).map_err(refusal)
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        self.finish()?;
        self.memory.borrow_mut().free(address).map_err(refusal)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.finish()?;
        self.memory.borrow_mut().write(address, bytes).map_err(refusal)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        self.finish()?;
        self.memory.borrow().read(address, bytes).map_err(refusal)
    }

    fn launch(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        let (code, launch) = (self.code(module)?, self.launch_of(dispatch));
        if let Some(device) = dispatch.device {
            self.queues.borrow_mut().entry(device).or_default().push((module, launch));
            return Ok(());
        }
        self.finish()?;
        let (memory, progress) = (&mut self.memory.borrow_mut(), self.progress.as_deref().unwrap_or(&|_, _| {}));
        self.record(match self.schedule {
            Some(seed) => run_devices(&[vec![(&*code, launch)]], memory, seed),
            None => code.run_with_progress(&launch, memory, progress),
        })
    }

    fn finish(&self) -> Result<(), RuntimeError> {
        let (queued, modules) = (self.queues.take(), self.modules.borrow());
        if queued.is_empty() {
            return Ok(());
        }
        // Unloading finishes first, so every module is there.
        let with_code = |queue: Vec<(ModuleId, Launch)>| {
            queue.into_iter().map(|(module, launch)| (&modules[&module], launch)).collect()
        };
        let queues: Vec<Vec<_>> = queued.into_values().map(with_code).collect();
        self.record(run_devices(&queues, &mut self.memory.borrow_mut(), self.schedule.unwrap_or(0)))
    }

    fn resident_workgroups(&self, module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError> {
        self.code(module)?.resident_workgroups(&self.launch_of(dispatch)).map_err(refusal)
    }

    fn devices_for(&self, pes: u32) -> u32 {
        pes
    }
}
