//! What the cache model reports. Every figure is modelled, and none is measured.

use std::ops::AddAssign;

use serde::Serialize;

use super::CacheParameters;

/// Modelled traffic of one L2, or of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheCounts {
    /// Requests for a line that the cache held.
    pub hits: u64,
    /// The other requests.
    pub misses: u64,
    /// A line for each miss.
    pub bytes_fetched: u64,
}

impl AddAssign for CacheCounts {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.bytes_fetched += other.bytes_fetched;
    }
}

/// The cache model's figures for one launch or several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheReport {
    /// What was modelled.
    pub parameters: CacheParameters,
    /// The most workgroups that one die had in flight.
    pub workgroups_in_flight: u64,
    /// The traffic of each die's L2.
    pub by_die: Vec<CacheCounts>,
}

impl CacheReport {
    /// The report of no launch.
    pub fn new(parameters: CacheParameters) -> Self {
        Self { parameters, workgroups_in_flight: 0, by_die: vec![CacheCounts::default(); parameters.dies as usize] }
    }

    /// The sum over the dies.
    pub fn total(&self) -> CacheCounts {
        let mut total = CacheCounts::default();
        self.by_die.iter().for_each(|&die| total += die);
        total
    }

    /// Adds a later launch. One with other parameters is not comparable, and starts the figures afresh.
    pub fn add(&mut self, later: Self) {
        if later.parameters != self.parameters {
            return *self = later;
        }
        self.workgroups_in_flight = self.workgroups_in_flight.max(later.workgroups_in_flight);
        self.by_die.iter_mut().zip(later.by_die).for_each(|(total, die)| *total += die);
    }
}
