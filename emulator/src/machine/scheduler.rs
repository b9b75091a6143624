//! Shares the workgroups of a launch among threads.
//!
//! Workgroups start in the order of the grid, and each keeps its thread until it ends or waits for
//! another. One that waits is parked, and still counts as resident. No thread ever blocks: it leaves
//! when it finds nothing to run, and whoever finds spare work recruits another.
//!
//! The threads are not a pool's. A caller that waited in a pool could be handed its own host's next job, under a lock it holds.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

use super::dispatch::Dispatch;
use super::workgroup::{Turn, Workgroup};
use crate::cache::Caches;
use crate::{Counters, Fault, GlobalAccess, Report};

/// A launch stays on the caller's thread until it has executed this many wave instructions.
const WORTH_SHARING: u64 = 20_000;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

pub(crate) type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

struct Scheduler<'a> {
    dispatch: &'a Dispatch<'a>,
    progress: Progress<'a>,
    most_resident: usize,
    state: Mutex<State<'a>>,
}

#[derive(Default)]
struct State<'a> {
    started: u64,
    finished: u64,
    running: usize,
    /// The threads at work, and those asked to come.
    workers: usize,
    steps: u64,
    /// Counts the turns that changed memory.
    changes: u64,
    /// Each with the count of changes at which it is known to be stuck.
    parked: VecDeque<(Box<Workgroup<'a>>, Option<u64>)>,
    /// That of the earliest workgroup in the grid, so that the choice does not depend on timing.
    fault: Option<(u64, Box<Fault>)>,
    counters: Counters,
    traces: Vec<(u64, Vec<GlobalAccess>)>,
}

enum Job<'a> {
    Start(u64),
    Resume(Box<Workgroup<'a>>),
}

pub(super) fn run<'a>(dispatch: &'a Dispatch<'a>, progress: Progress<'a>) -> Result<Report, Box<Fault>> {
    let most_resident = dispatch.most_resident_workgroups();
    let scheduler =
        Scheduler { dispatch, progress, most_resident, state: Mutex::new(State { workers: 1, ..State::default() }) };
    if dispatch.workgroups == 1 || dispatch.launch.threads == 1 {
        scheduler.work(None);
    } else {
        thread::scope(|scope| scheduler.work(Some(scope)));
    }

    let mut state = scheduler.state.into_inner().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, fault)) = state.fault {
        return Err(fault);
    }
    if let Some((stuck, _)) = state.parked.iter_mut().min_by_key(|(workgroup, _)| workgroup.index()) {
        return Err(stuck.deadlock(dispatch.workgroups - state.started));
    }
    state.traces.sort_unstable_by_key(|&(index, _)| index);
    Ok(Report {
        counters: state.counters,
        accesses: state.traces.into_iter().flat_map(|(_, trace)| trace).collect(),
        cache: dispatch.caches.as_ref().map(Caches::report),
    })
}

impl<'a> Scheduler<'a> {
    fn lock(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs turns until there is none to run.
    fn work<'scope>(&'scope self, scope: Option<&'scope Scope<'scope, '_>>) {
        let (mut kept, mut spare) = (None, None);
        let mut state = self.lock();
        while let Some(job) = kept.take().map(Job::Resume).or_else(|| self.next_job(&mut state)) {
            state.running += 1;
            if let Some(scope) = scope.filter(|_| self.wants_help(&state)) {
                let helper = thread::Builder::new().spawn_scoped(scope, move || self.work(Some(scope)));
                state.workers += usize::from(helper.is_ok());
            }
            let changes_before = state.changes;
            drop(state);

            let mut workgroup = match job {
                Job::Resume(workgroup) => workgroup,
                Job::Start(index) => {
                    let mut workgroup = spare.take().unwrap_or_else(|| Workgroup::new(self.dispatch));
                    workgroup.start(index);
                    workgroup
                }
            };
            let steps_before = workgroup.steps();
            let turn = workgroup.take_turn();
            if matches!(turn, Ok(Turn::Finished)) {
                workgroup.submit_requests();
            }

            state = self.lock();
            state.running -= 1;
            state.steps += workgroup.steps() - steps_before;
            let was_undisturbed = state.changes == changes_before;
            state.changes += u64::from(workgroup.changed_memory());
            let (index, changes) = (workgroup.index(), state.changes);
            match turn {
                _ if state.fault.as_ref().is_some_and(|&(earlier, _)| earlier < index) => {}
                Err(fault) => {
                    state.parked.retain(|(other, _)| other.index() < index);
                    state.fault = Some((index, fault));
                }
                Ok(Turn::Working) => kept = Some(workgroup),
                Ok(Turn::Polling) => state.parked.push_back((workgroup, None)),
                Ok(Turn::Stuck) => state.parked.push_back((workgroup, was_undisturbed.then_some(changes))),
                Ok(Turn::Finished) => {
                    self.finish(&mut state, &mut workgroup);
                    spare = Some(workgroup);
                }
            }
        }
        state.workers -= 1;
    }

    fn finish(&self, state: &mut State, workgroup: &mut Workgroup) {
        let report = workgroup.take_report();
        state.counters += report.counters;
        if !report.accesses.is_empty() {
            state.traces.push((workgroup.index(), report.accesses));
        }
        state.finished += 1;
        (self.progress)(state.finished, self.dispatch.workgroups);
    }

    /// A new workgroup comes first: it may be the one that the parked ones wait for.
    fn next_job(&self, state: &mut State<'a>) -> Option<Job<'a>> {
        if self.can_start(state) {
            state.started += 1;
            return Some(Job::Start(state.started - 1));
        }
        let (workgroup, _) = state.parked.remove(state.first_resumable()?)?;
        Some(Job::Resume(workgroup))
    }

    fn can_start(&self, state: &State) -> bool {
        let has_room = state.running + state.parked.len() < self.most_resident;
        has_room && state.fault.is_none() && state.started < self.dispatch.workgroups
    }

    fn threads(&self) -> usize {
        if self.dispatch.launch.threads == 0 { *CORES } else { self.dispatch.launch.threads }
    }

    fn wants_help(&self, state: &State) -> bool {
        state.steps >= WORTH_SHARING
            && state.workers < self.threads()
            && (self.can_start(state) || state.first_resumable().is_some())
    }
}

impl State<'_> {
    fn first_resumable(&self) -> Option<usize> {
        self.parked.iter().position(|&(_, stuck_at)| stuck_at != Some(self.changes))
    }
}
