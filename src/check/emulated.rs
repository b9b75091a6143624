//! The emulator as a [`Device`].

use crate::Target;
use ordinate_emulator::FaultKind;
use ordinate_emulator::{
    CacheModel, CacheReport, CodeObject, Counters, GlobalAccess, HostAccess, Launch, Memory, Report, RunError, Timing,
    run_devices, run_with_host,
};
use ordinate_runtime::internal::{DEADLOCK, Host, LiveMemory, lock};
use ordinate_runtime::{Device, Dispatch, ModuleId, RuntimeError, Stream};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard};

type ShowProgress = dyn Fn(u64, u64) + Send + Sync;

/// A device that executes AMDGPU machine code on the CPU.
///
/// It is as many devices as there are PEs. Their launches are queued, and run side by side when a result is needed.
///
/// Threads may share one, and then take turns. Launches for several PEs need it to themselves until they have finished.
#[derive(Default)]
pub struct Emulator {
    target: Target,
    progress: Option<Box<ShowProgress>>,
    cache_model: Option<CacheModel>,
    schedule: Option<u64>,
    is_tracing: bool,
    is_timed: bool,
    /// Whether launches are timed in place of being run.
    only_samples: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    memory: Memory,
    modules: HashMap<ModuleId, CodeObject>,
    modules_loaded: usize,
    counters: Counters,
    cache_report: Option<CacheReport>,
    timings: Vec<Timing>,
    /// The launches of each device that have not run yet.
    queues: BTreeMap<u32, Vec<(ModuleId, Launch)>>,
    /// The accesses of each launch, if they are being kept.
    traces: Vec<Vec<GlobalAccess>>,
}

fn not_loaded() -> RuntimeError {
    refusal("the module is not loaded")
}

fn refusal(error: impl Display) -> RuntimeError {
    RuntimeError::Request(format!("emulator: {error}"))
}

fn failure(error: RunError) -> RuntimeError {
    match &error {
        RunError::Fault(fault)
            if matches!(fault.kind, FaultKind::EndlessBarrier { .. } | FaultKind::EndlessSpin { .. }) =>
        {
            RuntimeError::Fault(format!("{DEADLOCK}{error}"))
        }
        _ if error.is_fault() => RuntimeError::Fault(error.to_string()),
        _ => refusal(error),
    }
}

struct Live<'m>(HostAccess<'m>);

impl LiveMemory for Live<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        self.0.read(address, bytes).map_err(refusal)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.0.write(address, bytes).map_err(refusal)
    }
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
    /// It must not use the emulator.
    #[must_use]
    pub fn on_progress(self, show: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Box::new(show)), ..self }
    }

    /// Models the L2 caches during every launch. A launch is refused if the parameters do not suit its target.
    #[must_use]
    pub fn with_cache_model(self, model: CacheModel) -> Self {
        Self { cache_model: Some(model), ..self }
    }

    /// Models the cycles of every launch, for [`take_timings`](Self::take_timings). Launches for several devices are then refused.
    #[must_use]
    pub fn with_timing(self) -> Self {
        Self { is_timed: true, ..self }
    }

    pub(crate) fn sampling() -> Self {
        Self { only_samples: true, ..Self::default() }.with_timing()
    }

    /// What the timing model made of each launch since the last call.
    pub fn take_timings(&self) -> Vec<Timing> {
        std::mem::take(&mut lock(&self.state).timings)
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
            .scatters(dispatch.scatters)
            .cache_model(self.cache_model)
            .trace_global_accesses(self.is_tracing);
        dispatch.arguments.iter().fold(launch, |launch, bytes| launch.argument(bytes))
    }

    fn record(&self, state: &mut State, outcome: Result<Report, RunError>) -> Result<(), RuntimeError> {
        let report = outcome.map_err(failure)?;
        state.counters += report.counters;
        if let Some(cache) = report.cache {
            state.cache_report.get_or_insert_with(|| CacheReport::new(cache.parameters)).add(cache);
        }
        state.traces.extend(self.is_tracing.then_some(report.accesses));
        Ok(())
    }

    /// The state, once every queued launch has run.
    fn finished(&self) -> Result<MutexGuard<'_, State>, RuntimeError> {
        let mut state = lock(&self.state);
        let State { queues, modules, memory, .. } = &mut *state;
        if !queues.is_empty() {
            // Unloading finishes first, so every module is there.
            let with_code = |queue: Vec<(ModuleId, Launch)>| {
                queue.into_iter().map(|(module, launch)| (&modules[&module], launch)).collect()
            };
            let queues: Vec<Vec<_>> = std::mem::take(queues).into_values().map(with_code).collect();
            let outcome = run_devices(&queues, memory, self.schedule.unwrap_or(0));
            self.record(&mut state, outcome)?;
        }
        Ok(state)
    }

    pub(crate) fn tracing() -> Self {
        Self { is_tracing: true, ..Self::default() }
    }

    pub(crate) fn take_traces(&self) -> Vec<Vec<GlobalAccess>> {
        std::mem::take(&mut lock(&self.state).traces)
    }

    /// The totals over every launch so far.
    pub fn counters(&self) -> Counters {
        lock(&self.state).counters
    }

    /// The cache model's totals, once it has seen a launch. They start afresh when a launch for another target
    /// changes the parameters.
    pub fn cache_report(&self) -> Option<CacheReport> {
        lock(&self.state).cache_report.clone()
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
        let (code, mut state) = (CodeObject::load(image).map_err(refusal)?, lock(&self.state));
        let id = ModuleId(state.modules_loaded);
        state.modules_loaded += 1;
        state.modules.insert(id, code);
        Ok(id)
    }

    fn unload(&self, module: ModuleId) -> Result<(), RuntimeError> {
        self.finished()?.modules.remove(&module).map(drop).ok_or_else(not_loaded)
    }

    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        lock(&self.state).memory.allocate(bytes).map_err(refusal)
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        self.finished()?.memory.free(address).map_err(refusal)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.finished()?.memory.write(address, bytes).map_err(refusal)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        self.finished()?.memory.read(address, bytes).map_err(refusal)
    }

    fn launch(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        let mut state = if dispatch.device.is_some() { lock(&self.state) } else { self.finished()? };
        let State { queues, modules, memory, timings, .. } = &mut *state;
        let (code, launch) = (modules.get(&module).ok_or_else(not_loaded)?, self.launch_of(dispatch));
        if self.is_timed {
            if dispatch.device.is_some() {
                return Err(refusal("the timing model is of one device, and this program has several"));
            }
            timings.push(code.time(&launch, memory).map_err(failure)?);
        }
        let outcome = match (dispatch.device, self.schedule) {
            _ if self.only_samples => return Ok(()),
            (Some(device), _) => {
                queues.entry(device).or_default().push((module, launch));
                return Ok(());
            }
            (None, Some(seed)) => run_devices(&[vec![(code, launch)]], memory, seed),
            (None, None) => code.run_with_progress(&launch, memory, self.progress.as_deref().unwrap_or(&|_, _| {})),
        };
        self.record(&mut state, outcome)
    }

    fn launch_served(
        &self,
        _: Stream,
        module: ModuleId,
        dispatch: &Dispatch,
        host: Host<'_>,
    ) -> Result<(), RuntimeError> {
        let mut state = self.finished()?;
        let State { modules, memory, .. } = &mut *state;
        let queue = vec![(modules.get(&module).ok_or_else(not_loaded)?, self.launch_of(dispatch))];
        let outcome = run_with_host(&[queue], memory, self.schedule.unwrap_or(0), &mut |own| host(&mut Live(own)));
        self.record(&mut state, outcome)
    }

    fn finish(&self) -> Result<(), RuntimeError> {
        self.finished().map(drop)
    }

    fn resident_workgroups(&self, module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError> {
        let state = lock(&self.state);
        state
            .modules
            .get(&module)
            .ok_or_else(not_loaded)?
            .resident_workgroups(&self.launch_of(dispatch))
            .map_err(refusal)
    }

    fn devices_for(&self, pes: u32) -> u32 {
        pes
    }
}
