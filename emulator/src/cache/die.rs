//! Replays the workgroups of one die against its L2, as if they ran side by side.

use std::collections::BTreeMap;

use super::sets::Sets;
use super::stream::Reader;
use super::{CacheCounts, CacheParameters};

pub(super) struct Die {
    cache: Sets,
    capacity: u64,
    workgroups: u64,
    started: u64,
    /// The waves of each workgroup in flight, oldest workgroup first.
    in_flight: Vec<Vec<Reader>>,
    /// Workgroups that were recorded before their turn, by their position among this die's.
    waiting: BTreeMap<u64, Vec<Reader>>,
}

impl Die {
    /// A die that is dealt `workgroups`, and holds `capacity` at once.
    pub fn new(parameters: CacheParameters, workgroups: u64, capacity: u64) -> Self {
        let cache = Sets::new(parameters);
        Self { cache, capacity, workgroups, started: 0, in_flight: Vec::new(), waiting: BTreeMap::new() }
    }

    /// Takes a workgroup, and replays until one is needed that has not come yet.
    pub fn accept(&mut self, position: u64, waves: Vec<Reader>) {
        self.waiting.insert(position, waves);
        loop {
            while (self.in_flight.len() as u64) < self.capacity && self.started < self.workgroups {
                let Some(mut waves) = self.waiting.remove(&self.started) else { return };
                self.started += 1;
                if reach_instruction(&mut waves) {
                    self.in_flight.push(waves);
                }
            }
            if self.in_flight.is_empty() {
                return;
            }
            self.round();
        }
    }

    /// Each wave that is not at a barrier issues one instruction.
    fn round(&mut self) {
        self.in_flight.retain_mut(|waves| {
            for wave in waves.iter_mut().filter(|wave| wave.is_at_instruction()) {
                wave.instruction(|line| self.cache.request(line));
            }
            reach_instruction(waves)
        });
    }

    pub fn counts(&self) -> CacheCounts {
        self.cache.counts
    }
}

/// Passes barriers until a wave can issue. False if the workgroup has ended.
fn reach_instruction(waves: &mut [Reader]) -> bool {
    while !waves.iter().any(Reader::is_at_instruction) {
        if waves.iter_mut().map(Reader::pass_barrier).filter(|&passed| passed).count() == 0 {
            return false;
        }
    }
    true
}
