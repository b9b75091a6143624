//! Runs the queues of several devices side by side, on one thread, in an order that a seed decides.
//!
//! Each device has its own pace, so some run far ahead of others. A step gives each wave of one workgroup a few
//! instructions. Workgroups that only poll sit out until memory changes.

use std::collections::VecDeque;
use std::sync::Arc;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

use super::dispatch::Dispatch;
use super::shared::Shared;
use super::workgroup::{Turn, Workgroup};
use crate::cache::Caches;
use crate::{CacheReport, CodeObject, Fault, HostAccess, Launch, Memory, Report, RunError};

/// The most instructions of a wave in one step.
const LONGEST_SLICE: u64 = 96;
/// The fastest device takes up to 2 to this power as many steps as the slowest.
const PACES: u64 = 8;
/// A workgroup sits out after so many steps in a row that only polled.
const PATIENCE: u32 = 4;
/// Few of a launch's workgroups are in hand at once, unless they wait for the others.
const IN_HAND: usize = 4;

struct Resident<'a> {
    workgroup: Box<Workgroup<'a>>,
    idle_steps: u32,
}

struct Device<'a> {
    /// The first is running.
    queue: VecDeque<&'a Dispatch<'a>>,
    started: u64,
    residents: Vec<Resident<'a>>,
}

impl<'a> Device<'a> {
    fn awake(&self) -> impl Iterator<Item = usize> {
        (0..self.residents.len()).filter(|&place| self.residents[place].idle_steps < PATIENCE)
    }

    fn fill(&mut self) {
        if self.residents.is_empty() && self.queue.front().is_some_and(|launch| launch.workgroups == self.started) {
            if let (Some(finished), Some(next)) = (self.queue.pop_front(), self.queue.front()) {
                next.follow(finished);
            }
            self.started = 0;
        }
        let Some(&dispatch) = self.queue.front() else { return };
        let has_room = |device: &Self| {
            device.residents.len() < dispatch.most_resident_workgroups() && device.awake().count() < IN_HAND
        };
        while self.started < dispatch.workgroups && has_room(self) {
            let mut workgroup = Workgroup::new(dispatch);
            workgroup.start(self.started);
            self.residents.push(Resident { workgroup, idle_steps: 0 });
            self.started += 1;
        }
    }
}

struct Interleaving<'a> {
    devices: Vec<Device<'a>>,
    random: Xoshiro256PlusPlus,
    /// By a workgroup's device and its id along z, which tells apart PEs that share a device.
    paces: [u64; 64],
    report: Report,
}

impl Interleaving<'_> {
    fn choose(&mut self) -> Option<(usize, usize)> {
        let awake = self
            .devices
            .iter()
            .enumerate()
            .flat_map(|(number, device)| device.awake().map(move |place| (number, place)));
        let (mut total, mut chosen) = (0, None);
        for (number, place) in awake {
            let layer = self.devices[number].residents[place].workgroup.ids()[2] as usize;
            let pace = self.paces[(number + layer) % self.paces.len()];
            total += pace;
            chosen = if self.random.next_u64() % total < pace { Some((number, place)) } else { chosen };
        }
        chosen
    }

    fn settle(&mut self, (number, place): (usize, usize), turn: Turn) {
        let device = &mut self.devices[number];
        let resident = &mut device.residents[place];
        let changed_memory = resident.workgroup.changed_memory();
        resident.idle_steps = if turn == Turn::Working { 0 } else { resident.idle_steps.saturating_add(1) };
        if turn == Turn::Finished {
            let mut workgroup = device.residents.swap_remove(place).workgroup;
            workgroup.submit_requests();
            let Report { counters, accesses, .. } = workgroup.take_report();
            self.report.counters += counters;
            self.report.accesses.extend(accesses);
        }
        if changed_memory {
            self.wake_all();
        }
        self.devices[number].fill();
    }

    fn wake_all(&mut self) {
        self.devices.iter_mut().flat_map(|device| &mut device.residents).for_each(|resident| resident.idle_steps = 0);
    }

    /// With everything polling, gives each workgroup a whole turn, which can tell whether it is stuck. If all are, only the host can help.
    fn probe(&mut self, host: &mut dyn FnMut() -> bool) -> Result<(), Box<Fault>> {
        let mut are_all_stuck = true;
        for number in 0..self.devices.len() {
            for place in 0..self.devices[number].residents.len() {
                let workgroup = &mut self.devices[number].residents[place].workgroup;
                let turn = workgroup.take_turn()?;
                if workgroup.changed_memory() || matches!(turn, Turn::Finished | Turn::Working) {
                    self.settle((number, place), turn);
                    return Ok(());
                }
                are_all_stuck &= turn == Turn::Stuck;
            }
        }
        if are_all_stuck && host() {
            self.wake_all();
            return Ok(());
        }
        match self.devices.iter_mut().find(|device| are_all_stuck && !device.residents.is_empty()) {
            Some(device) => Err(device.residents[0].workgroup.deadlock(device.queue[0].workgroups - device.started)),
            None => Ok(()),
        }
    }

    fn run(&mut self, host: &mut dyn FnMut() -> bool) -> Result<(), Box<Fault>> {
        self.devices.iter_mut().for_each(Device::fill);
        while self.devices.iter().any(|device| !device.queue.is_empty()) {
            // A spin of plain loads does not look like polling, and ends at the step limit.
            let Some((number, place)) = self.choose() else {
                self.probe(host)?;
                continue;
            };
            let (workgroup, random) = (&mut self.devices[number].residents[place].workgroup, &mut self.random);
            let turn = workgroup.take_step(|| random.next_u64() % LONGEST_SLICE)?;
            self.settle((number, place), turn);
        }
        Ok(())
    }
}

/// Runs each queue in order on a device of its own, and the devices side by side, on one `memory`.
///
/// Their waves interleave a few instructions at a time, and the same `seed` gives the same order. The checks see the
/// accesses of all devices. It uses one thread. The report is the sum over all launches.
pub fn run_devices(queues: &[Vec<(&CodeObject, Launch)>], memory: &mut Memory, seed: u64) -> Result<Report, RunError> {
    run_with_host(queues, memory, seed, &mut |_| false)
}

/// Like [`run_devices`], for kernels that wait for the host. Whenever all are stuck, `host` may change memory, and says whether it has.
/// The checks do not see its accesses.
pub fn run_with_host(
    queues: &[Vec<(&CodeObject, Launch)>],
    memory: &mut Memory,
    seed: u64,
    host: &mut dyn FnMut(HostAccess<'_>) -> bool,
) -> Result<Report, RunError> {
    let memory = &*memory;
    let launches = || queues.iter().flatten().map(|(code, launch)| (*code, launch));
    let shared = Arc::new(Shared::new(
        queues
            .iter()
            .enumerate()
            .flat_map(|(device, queue)| queue.iter().map(move |(code, launch)| (device, *code, launch))),
    ));
    let dispatch = |(number, (code, launch))| Dispatch::new((code, launch), memory, (shared.clone(), number));
    let dispatches: Vec<Dispatch> = launches().enumerate().map(dispatch).collect::<Result<_, _>>()?;
    let mut rest = dispatches.iter();
    let device =
        |queue: &Vec<_>| Device { queue: rest.by_ref().take(queue.len()).collect(), started: 0, residents: Vec::new() };
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let paces = std::array::from_fn(|_| 1 << (random.next_u64() % PACES));
    let mut interleaving =
        Interleaving { devices: queues.iter().map(device).collect(), random, paces, report: Report::default() };
    interleaving.run(&mut || host(HostAccess(memory))).map_err(RunError::Fault)?;
    let mut report = interleaving.report;
    for cache in dispatches.iter().filter_map(|dispatch| dispatch.caches.as_ref().map(Caches::report)) {
        report.cache.get_or_insert_with(|| CacheReport::new(cache.parameters)).add(cache);
    }
    Ok(report)
}
