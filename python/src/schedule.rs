//! Compiled programs that run in turn, and where the data between them lie.

use crate::errors::{Outcome, bad_argument};
use indexmap::IndexSet;
use ordinate::ir::{BufferRole, Parts, Program, Sizes};
use ordinate::runtime::manifest::Role;
use ordinate::runtime::{Executable, Module, Placement, Session, Stream};
use ordinate::{Cache, Target};
use rayon::prelude::*;
use std::ops::Range;

/// Work memory is dealt out in multiples of this, as a driver would allocate it.
const ALIGNMENT: u64 = 256;

/// How long semaphores keep their place. They must be zero at each launch, so nothing else may have it before or after.
const FOR_EVER: usize = usize::MAX;

/// One launch of an executable.
struct Call {
    executable: usize,
    /// Its names for some buffers, and their slots. The caller's buffers have the first slots, and the temporaries the rest.
    buffers: Vec<(String, usize)>,
}

pub struct Schedule {
    /// No two are of equal programs.
    pub executables: Vec<Executable>,
    pub texts: Vec<String>,
    /// The names of the caller's buffers, each with whether it is written.
    pub given: Vec<(String, bool)>,
    /// Whether work memory must start zeroed.
    pub has_scratch: bool,
    calls: Vec<Call>,
}

/// A schedule at some sizes.
pub struct Layout {
    sizes: Sizes,
    /// Those of each slot.
    pub bytes: Vec<u64>,
    pub work_bytes: u64,
    /// For each call, where its buffers lie: in one of the caller's, or else so far into work memory.
    places: Vec<Vec<(String, Result<usize, u64>)>>,
}

fn is_given(info: &ordinate::ir::BufferInfo) -> bool {
    info.role.is_visible() && !info.is_by_value && info.alias.is_none()
}

impl Schedule {
    fn new(
        whole: &Program,
        programs: &[&Program],
        texts: Vec<String>,
        calls: Vec<Call>,
        target: Target,
    ) -> Outcome<Self> {
        let cache = Cache::of_user();
        let compile = |program: &&Program| match &cache {
            Some(cache) => cache.compile(program, target).map(|own| own.executable),
            None => ordinate::compile(program, target),
        };
        let executables: Vec<Executable> = programs.par_iter().map(compile).collect::<Result<_, _>>()?;
        let is_written = |buffer| {
            whole.buffers().any(|(own, info)| whole.memory_of(own) == buffer && info.role != BufferRole::Input)
        };
        let given =
            whole.buffers().filter(|own| is_given(own.1)).map(|(buffer, info)| (info.name.clone(), is_written(buffer)));
        let has_semaphores = executables.iter().flat_map(|own| &own.manifest.buffers).any(|own| own.semaphores);
        Ok(Self {
            executables,
            texts,
            given: given.collect(),
            has_scratch: has_semaphores
                || whole.pes().is_some()
                || whole.buffers().any(|own| own.1.role == BufferRole::Scratch),
            calls,
        })
    }

    pub fn of_program(program: &Program, target: Target) -> Outcome<Self> {
        match (program.pes(), target.machine().pes_are_apart) {
            (Some(pes), false) if pes.is_spread => {
                return Err(bad_argument(
                    "a program whose PEs are spread over devices cannot be called on one's arrays; use `run`, or give `comm`",
                ));
            }
            (None, true) => {
                return Err(bad_argument("`comm` needs a program with a PE for each rank; declare them with `pes`"));
            }
            _ => {}
        }
        let buffers = program.buffers().filter(|own| is_given(own.1)).map(|own| own.1.name.clone()).zip(0..).collect();
        Self::new(program, &[program], vec![program.to_string()], vec![Call { executable: 0, buffers }], target)
    }

    pub fn of_parts(Parts { whole, parts, .. }: &Parts, target: Target) -> Outcome<Self> {
        let mut slots = IndexSet::<_>::from_iter(whole.buffers().filter(|own| is_given(own.1)).map(|own| own.0));
        let (mut texts, mut calls) = (IndexSet::new(), Vec::new());
        for part in parts {
            let buffers =
                part.buffers.iter().map(|(name, buffer)| (name.clone(), slots.insert_full(*buffer).0)).collect();
            calls.push(Call { executable: texts.insert_full(part.program.to_string()).0, buffers });
        }
        // A part has the expressions of the whole. Its text has only its own, and gives errors their lines.
        let programs: Vec<Program> = texts.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        Self::new(whole, &Vec::from_iter(&programs), texts.into_iter().collect(), calls, target)
    }

    /// Each temporary gets the first gap that holds it, from the call that writes it to the last that reads it.
    pub fn lay_out(&self, sizes: Sizes) -> Outcome<Layout> {
        self.executables.iter().try_for_each(|own| own.manifest.check_sizes(&sizes))?;
        let slots =
            self.calls.iter().flat_map(|call| &call.buffers).map(|own| own.1 + 1).fold(self.given.len(), usize::max);
        let (mut last_calls, mut offsets) = (vec![0; slots], vec![None; slots]);
        for (number, call) in self.calls.iter().enumerate() {
            call.buffers.iter().for_each(|own| last_calls[own.1] = number);
        }
        let mut layout = Layout { sizes, bytes: vec![0; slots], work_bytes: 0, places: Vec::new() };
        let mut live: Vec<(Range<u64>, usize)> = Vec::new();
        for (number, call) in self.calls.iter().enumerate() {
            live.retain(|own| own.1 >= number);
            let mut reserve = |bytes: u64, until: usize| {
                let bytes = bytes.next_multiple_of(ALIGNMENT);
                let start =
                    live.iter().fold(if until == FOR_EVER { layout.work_bytes } else { 0 }, |start, (taken, _)| {
                        if start + bytes <= taken.start { start } else { taken.end.max(start) }
                    });
                live.insert(live.partition_point(|own| own.0.start < start), (start..start + bytes, until));
                layout.work_bytes = layout.work_bytes.max(start + bytes);
                start
            };
            let (all, mut places) = (&self.executables[call.executable].manifest.buffers, Vec::new());
            for buffer in all.iter().filter(|own| own.alias.is_none()) {
                let mut sharers = all.iter().filter(|own| own.alias.as_ref().unwrap_or(&own.name) == &buffer.name);
                let bytes =
                    sharers.try_fold(0, |most: u64, own| own.bytes.resolve(&layout.sizes).map(|own| most.max(own)))?;
                let place = match call.buffers.iter().find(|own| own.0 == buffer.name) {
                    Some(&(_, slot)) => {
                        layout.bytes[slot] = bytes;
                        let offset = || *offsets[slot].get_or_insert_with(|| reserve(bytes, last_calls[slot]));
                        Some(slot).filter(|&slot| slot < self.given.len()).ok_or_else(offset)
                    }
                    None if buffer.role == Role::Scratch && !buffer.host => {
                        Err(reserve(bytes, if buffer.semaphores { FOR_EVER } else { number }))
                    }
                    None => continue,
                };
                places.push((buffer.name.clone(), place));
            }
            layout.places.push(places);
        }
        Ok(layout)
    }

    /// Starts every call. `sessions` has one for each executable, and gets those that it lacks.
    pub fn launch<'d>(
        &self,
        (modules, sessions): (&[Module<'d>], &mut [Option<Session<'d>>]),
        layout: &Layout,
        (addresses, work): (&[u64], u64),
        scalars: &[(String, Vec<u8>)],
        stream: Stream,
    ) -> Outcome<()> {
        let mut given = Vec::new();
        for (&Call { executable, .. }, places) in self.calls.iter().zip(&layout.places) {
            let address = |place: Result<usize, u64>| {
                Placement::at(place.map_or_else(|offset| work + offset, |slot| addresses[slot]))
            };
            given.splice(.., places.iter().map(|(name, place)| (name.as_str(), address(*place))));
            let session = match &mut sessions[executable] {
                Some(session) => session.rebind(&given).map(|()| session)?,
                none => none.insert(Session::of_module(
                    modules[executable].clone(),
                    &self.executables[executable],
                    &layout.sizes,
                    &given,
                )?),
            };
            scalars.iter().try_for_each(|(name, bytes)| session.write(name, bytes))?;
            session.launch_on(stream)?;
        }
        Ok(())
    }
}
