//! What can be set in the cache model, and what a target makes of the rest.

use std::str::FromStr;

use serde::Serialize;

use crate::CacheModelError;
use crate::architecture::ARCHITECTURES;

const MAX_DIES: u64 = 256;
const MAX_UNITS: u64 = 4096;
const MAX_WAYS: u64 = 4096;
const MAX_WORKGROUPS_PER_UNIT: u64 = 4096;
const LINE_BYTES: [u64; 2] = [4, 4096];
/// Over all dies. Each takes 8 bytes of the host's memory.
const MAX_LINES: u64 = 1 << 24;

/// A request to model the L2 caches. What is `None` takes the target's value.
///
/// It parses from text such as `dies=4,units=16,l2=1MiB,line=64,ways=8,workgroups=2`, or any part of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheModel {
    /// The dies, each with an L2 of its own.
    pub dies: Option<u64>,
    /// The compute units of a die, or on RDNA its workgroup processors.
    pub units: Option<u64>,
    /// The size of one die's L2.
    pub l2_bytes: Option<u64>,
    /// The size of a line: a power of two.
    pub line_bytes: Option<u64>,
    /// The lines of a set.
    pub ways: Option<u64>,
    /// The workgroups in flight on a unit, in place of the kernel's occupancy.
    pub workgroups_per_unit: Option<u64>,
}

/// A [`CacheModel`] that is complete and valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheParameters {
    /// The dies, each with an L2 of its own.
    pub dies: u64,
    /// The compute units of a die, or on RDNA its workgroup processors.
    pub units: u64,
    /// The size of one die's L2.
    pub l2_bytes: u64,
    /// The size of a line.
    pub line_bytes: u64,
    /// The lines of a set.
    pub ways: u64,
    /// The workgroups in flight on a unit; `None` if each kernel's occupancy decides.
    pub workgroups_per_unit: Option<u64>,
}

impl CacheModel {
    /// Fills in the defaults of one of [`TARGETS`](crate::TARGETS), and checks the result.
    pub fn parameters(&self, target: &str) -> Result<CacheParameters, CacheModelError> {
        let architecture = ARCHITECTURES.iter().find(|architecture| architecture.name == target);
        let architecture = architecture.ok_or_else(|| CacheModelError::Target(target.to_owned()))?;
        let defaults = &architecture.caches;
        let units_of_die = architecture.capacity.units / defaults.dies;
        let within = |name, value: u64, [least, most]: [u64; 2]| match (least..=most).contains(&value) {
            true => Ok(value),
            false => Err(CacheModelError::Range { name, value, least, most }),
        };
        let dies = within("dies", self.dies.unwrap_or(defaults.dies.into()), [1, MAX_DIES])?;
        let units = within("units", self.units.unwrap_or(units_of_die.into()), [1, MAX_UNITS])?;
        let ways = within("ways", self.ways.unwrap_or(defaults.ways), [1, MAX_WAYS])?;
        let line_bytes = within("line", self.line_bytes.unwrap_or(defaults.line_bytes), LINE_BYTES)?;
        if !line_bytes.is_power_of_two() {
            return Err(CacheModelError::Line(line_bytes));
        }
        let l2_bytes = self.l2_bytes.unwrap_or(defaults.l2_bytes);
        if l2_bytes == 0 || !l2_bytes.is_multiple_of(line_bytes * ways) {
            return Err(CacheModelError::Sets { l2_bytes, line_bytes, ways });
        }
        within("l2", l2_bytes, [line_bytes * ways, MAX_LINES / dies * line_bytes])?;
        let workgroups_per_unit =
            self.workgroups_per_unit.map(|count| within("workgroups", count, [1, MAX_WORKGROUPS_PER_UNIT]));
        let workgroups_per_unit = workgroups_per_unit.transpose()?;
        Ok(CacheParameters { dies, units, l2_bytes, line_bytes, ways, workgroups_per_unit })
    }
}

impl FromStr for CacheModel {
    type Err = CacheModelError;

    fn from_str(text: &str) -> Result<Self, CacheModelError> {
        let mut model = Self::default();
        for setting in text.split_terminator(',') {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let field = match name {
                "dies" => &mut model.dies,
                "units" => &mut model.units,
                "l2" => &mut model.l2_bytes,
                "line" => &mut model.line_bytes,
                "ways" => &mut model.ways,
                "workgroups" => &mut model.workgroups_per_unit,
                _ => return Err(CacheModelError::Unknown(name.to_owned())),
            };
            let number = if matches!(name, "l2" | "line") { bytes(value) } else { value.parse().ok() };
            if field.replace(number.ok_or_else(|| CacheModelError::Number(setting.to_owned()))?).is_some() {
                return Err(CacheModelError::Repeated(name.to_owned()));
            }
        }
        Ok(model)
    }
}

fn bytes(text: &str) -> Option<u64> {
    let suffixes = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("", 0)];
    let (digits, shift) = suffixes.into_iter().find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}
