//! Where the buffers of a session lie.

use crate::manifest::Role;
use crate::{Manifest, Placement, RuntimeError, Sizes};
use ordinate_ir::limits;
use std::collections::HashMap;
use std::ops::Range;

/// What every stride of a buffer is a multiple of, and its address unless the manifest says otherwise.
const ALIGNMENT: u64 = 16;

/// The memory of a buffer, which its aliases share.
pub(crate) struct Memory {
    /// The buffer that is no alias.
    pub name: String,
    /// `None` until it is allocated or given.
    pub placement: Option<Placement>,
    /// It has this many parts, each of which holds the largest buffer's.
    pub parts: u32,
    pub part_capacity: u64,
    pub is_on_host: bool,
    alignment: u64,
    is_written: bool,
    is_constant: bool,
}

/// One buffer, as it lies now.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    /// Its place among the [`Buffers::memories`].
    pub memory: usize,
    pub placement: Placement,
    pub parts: u32,
    pub part_bytes: u64,
}

pub(crate) struct Buffers {
    pub memories: Vec<Memory>,
    /// The memory of each buffer, and the buffer's bytes in each part.
    by_name: HashMap<String, (usize, u64)>,
    is_spread: bool,
}

impl Buffers {
    /// The buffers of `manifest`, none of which is placed yet.
    pub fn new(manifest: &Manifest, sizes: &Sizes) -> Result<Self, RuntimeError> {
        let mut all = Self { memories: Vec::new(), by_name: HashMap::new(), is_spread: manifest.spread };
        for buffer in manifest.buffers.iter().filter(|buffer| buffer.role != Role::Scalar) {
            let refuse = |why: String| RuntimeError::Manifest(format!("`{}` {why}", buffer.name));
            let is_constant = buffer.role == Role::Constant;
            let (parts, bytes) =
                (manifest.local_pes().filter(|_| !is_constant).unwrap_or(1), buffer.bytes.resolve::<u64>(sizes)?);
            if !(1..=limits::PES).contains(&parts) || !bytes.is_multiple_of(parts.into()) {
                return Err(refuse(format!("cannot be shared among {parts} PEs")));
            }
            let index = match &buffer.alias {
                Some(alias) => {
                    let owner = all.by_name.get(alias).filter(|owner| all.memories[owner.0].parts == parts);
                    owner
                        .ok_or_else(|| {
                            refuse(format!("is an alias of `{alias}`, which is no earlier buffer of its kind"))
                        })?
                        .0
                }
                None => {
                    let name = buffer.name.clone();
                    all.memories.push(Memory {
                        name,
                        placement: None,
                        parts,
                        part_capacity: 0,
                        alignment: buffer.align.map_or(ALIGNMENT, u64::from),
                        is_on_host: buffer.host,
                        is_written: false,
                        is_constant,
                    });
                    all.memories.len() - 1
                }
            };
            let (memory, part_bytes) = (&mut all.memories[index], bytes / u64::from(parts));
            memory.part_capacity = memory.part_capacity.max(part_bytes);
            memory.is_written |= !matches!(buffer.role, Role::Input | Role::Constant);
            if all.by_name.insert(buffer.name.clone(), (index, part_bytes)).is_some() {
                return Err(RuntimeError::Manifest(format!("two buffers are named `{}`", buffer.name)));
            }
        }
        Ok(all)
    }

    fn entry(&self, name: &str) -> Result<(usize, u64), RuntimeError> {
        self.by_name
            .get(name)
            .copied()
            .ok_or_else(|| RuntimeError::Request(format!("the program has no buffer `{name}`")))
    }

    pub fn get(&self, name: &str) -> Result<Placed, RuntimeError> {
        let (memory, part_bytes) = self.entry(name)?;
        Ok(Placed { memory, placement: self.placement(memory), parts: self.memories[memory].parts, part_bytes })
    }

    pub fn placement(&self, memory: usize) -> Placement {
        self.memories[memory].placement.unwrap_or(Placement::at(0))
    }

    /// Unless the program is spread, the parts lie end to end whatever stride is given.
    fn as_used(&self, memory: &Memory, given: Placement) -> Placement {
        if self.is_spread { given } else { Placement::new(given.address, memory.part_capacity) }
    }

    /// Its addresses, or if the program is spread, those on PE 0.
    fn span(&self, memory: &Memory, address: u64) -> Range<u64> {
        let parts = if self.is_spread { 1 } else { memory.parts };
        address..address.saturating_add(memory.part_capacity.saturating_mul(parts.into()))
    }

    fn check(&self, name: &str, placement: Placement, given: &[(&str, Placement)]) -> Result<(), RuntimeError> {
        let (memory, Placement { address, pe_stride }) = (&self.memories[self.entry(name)?.0], placement);
        let refuse = |why: std::fmt::Arguments<'_>| {
            Err(RuntimeError::Request(format!("`{name}` cannot be placed at {address:#x}: {why}")))
        };
        if memory.name != name {
            return refuse(format_args!("it shares the memory of `{}`, which is the one to place", memory.name));
        } else if memory.is_constant {
            return refuse(format_args!("it is a constant"));
        } else if memory.is_on_host {
            return refuse(format_args!("it must lie in the host's memory"));
        } else if given.iter().filter(|other| other.0 == name).count() > 1 {
            return refuse(format_args!("it is given twice"));
        } else if memory.part_capacity > 0 && (address == 0 || !address.is_multiple_of(memory.alignment)) {
            return refuse(format_args!("an address must be aligned to {} bytes, and not null", memory.alignment));
        } else if self.is_spread
            && memory.parts > 1
            && (!pe_stride.is_multiple_of(ALIGNMENT) || pe_stride < memory.part_capacity || pe_stride.cast_signed() < 0)
        {
            return refuse(format_args!(
                "the stride must be a multiple of {ALIGNMENT}, and at least {}",
                memory.part_capacity
            ));
        }
        let own = self.span(memory, address);
        let overlaps = |other: &&Memory| {
            let placement = given.iter().find(|given| given.0 == other.name).map(|given| given.1).or(other.placement);
            let span = placement.map_or(0..0, |placement| self.span(other, placement.address));
            other.name != name
                && (memory.is_written || other.is_written)
                && own.start.max(span.start) < own.end.min(span.end)
        };
        match self.memories.iter().find(overlaps) {
            Some(other) => refuse(format_args!("it would overlap `{}`, and one of them is written", other.name)),
            None => Ok(()),
        }
    }

    /// Moves all of `given`, or none if one is refused. It allocates only for an error.
    pub fn place(&mut self, given: &[(&str, Placement)]) -> Result<(), RuntimeError> {
        given.iter().try_for_each(|&(name, placement)| self.check(name, placement, given))?;
        for &(name, placement) in given {
            let index = self.entry(name)?.0;
            self.memories[index].placement = Some(self.as_used(&self.memories[index], placement));
        }
        Ok(())
    }
}
