//! Launching on the caller's memory: on a GPU where it lies, and on the emulator by way of that one's own.
#![allow(unsafe_code)]

use crate::devices::{Place, open};
use crate::errors::{Outcome, bad_argument, guarded, working};
use crate::job::{Job, Link};
use crate::program::Program;
use crate::schedule::{Layout, Schedule};
use crate::tensors::Tensors;
use ordinate::ir::Sizes;
use ordinate::runtime::internal::lock;
use ordinate::runtime::{Device, Module, Session, Stream};
use ordinate::{Emulator, Target};
use pyo3::prelude::*;
use rayon::prelude::*;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex};

fn load<'d>(device: &'d dyn Device, schedule: &Schedule) -> Outcome<Vec<Module<'d>>> {
    Ok(schedule.executables.par_iter().map(|own| Module::load(device, own)).collect::<Result<_, _>>()?)
}

struct Compiled {
    schedule: Schedule,
    /// On a GPU. An emulator is made for each launch, so that threads do not take turns.
    modules: Option<Vec<Module<'static>>>,
    link: Option<Link>,
}

#[pyclass(frozen)]
pub struct Launcher(Arc<Compiled>);

impl Launcher {
    fn new(
        py: Python<'_>,
        place: Place,
        (target, job): (Option<&str>, Option<&Job>),
        compile: impl FnOnce(Target) -> Outcome<Schedule> + Send,
    ) -> PyResult<Self> {
        working(py, || {
            let (gpu, target) = open(place, target)?;
            let (gpu, link) = (gpu.map(|gpu| job.map_or(gpu, |job| job.on_gpu(gpu))), job.map(|job| job.link));
            let schedule = compile(if job.is_some() { target.for_ranks() } else { target })?;
            Ok(Self(Arc::new(Compiled { modules: gpu.map(|gpu| load(gpu, &schedule)).transpose()?, schedule, link })))
        })
    }
}

#[pymethods]
impl Launcher {
    #[staticmethod]
    fn of_program(
        py: Python<'_>,
        program: &Program,
        place: Place,
        target: Option<&str>,
        job: Option<&Job>,
    ) -> PyResult<Self> {
        Self::new(py, place, (target, job), |target| Schedule::of_program(&program.0, target))
    }

    #[staticmethod]
    fn of_tensors(py: Python<'_>, tensors: &Tensors, place: Place, target: Option<&str>) -> PyResult<Self> {
        let tensors = tensors.0.duplicate();
        Self::new(py, place, (target, None), |target| Schedule::of_parts(&tensors.finish_in_parts()?, target))
    }

    /// The buffers whose addresses a launch takes, in order.
    #[getter]
    fn buffers(&self) -> Vec<&str> {
        self.0.schedule.given.iter().map(|own| own.0.as_str()).collect()
    }

    #[getter]
    fn programs(&self) -> Vec<String> {
        self.0.schedule.texts.clone()
    }

    fn prepare(&self, sizes: Sizes) -> PyResult<Prepared> {
        let (compiled, layout) = (self.0.clone(), guarded(|| self.0.schedule.lay_out(sizes))?);
        Ok(Prepared {
            sessions: Mutex::new(compiled.schedule.executables.iter().map(|_| None).collect()),
            compiled,
            layout,
        })
    }
}

/// A launcher at some sizes. It has no memory but constants, so it serves any stream.
#[pyclass(frozen)]
pub struct Prepared {
    compiled: Arc<Compiled>,
    layout: Layout,
    sessions: Mutex<Vec<Option<Session<'static>>>>,
}

impl Prepared {
    /// Returns the counters as JSON.
    fn emulate(&self, addresses: &[u64], scalars: &[(String, Vec<u8>)]) -> Outcome<String> {
        let (schedule, emulator) = (&self.compiled.schedule, Emulator::new());
        let spans =
            Vec::from_iter(addresses.iter().zip(&self.layout.bytes).map(|(&start, &bytes)| start..start + bytes));
        for (place, (name, _)) in schedule.given.iter().enumerate().filter(|own| own.1.1) {
            let overlaps = |&other: &usize| {
                other != place && spans[place].start.max(spans[other].start) < spans[place].end.min(spans[other].end)
            };
            if let Some(other) = (0..spans.len()).find(overlaps) {
                return Err(bad_argument(format!("`{name}` is written, and overlaps `{}`", schedule.given[other].0)));
            }
        }
        let on_host = |place: usize| {
            std::ptr::slice_from_raw_parts_mut(
                with_exposed_provenance_mut::<u8>(addresses[place] as usize),
                self.layout.bytes[place] as usize,
            )
        };
        let own: Vec<u64> =
            spans.iter().map(|span| emulator.allocate(span.end - span.start)).collect::<Result<_, _>>()?;
        let filled = || (0..spans.len()).filter(|&place| !spans[place].is_empty());
        // SAFETY: the caller of `launch` vouches for the memory, and nothing writes it meanwhile.
        filled().try_for_each(|place| emulator.write(own[place], unsafe { &*on_host(place) }))?;
        let rank = self.compiled.link.map(|link| link.rank(&emulator));
        let (modules, work) =
            (load(rank.as_deref().unwrap_or(&emulator), schedule)?, emulator.allocate(self.layout.work_bytes)?);
        let mut sessions = Vec::from_iter(modules.iter().map(|_| None));
        schedule.launch((&modules, &mut sessions), &self.layout, (&own, work), scalars, Stream::DEFAULT)?;
        for place in filled().filter(|&place| schedule.given[place].1) {
            // SAFETY: likewise, and no other buffer overlaps this one.
            emulator.read(own[place], unsafe { &mut *on_host(place) })?;
        }
        Ok(serde_json::json!(emulator.counters()).to_string())
    }
}

#[pymethods]
impl Prepared {
    /// What a launch on a GPU needs beside its buffers, and whether that must be zeroed.
    #[getter]
    fn work(&self) -> (u64, bool) {
        (self.layout.work_bytes, self.compiled.schedule.has_scratch)
    }

    /// The caller vouches that each address is of live memory of its buffer's size, and the stream of that GPU. The emulator gives its counters.
    fn launch(
        &self,
        py: Python<'_>,
        addresses: Vec<u64>,
        work: u64,
        stream: usize,
        scalars: Vec<(String, Vec<u8>)>,
    ) -> PyResult<Option<String>> {
        let Compiled { schedule, modules, link } = &*self.compiled;
        if addresses.len() != schedule.given.len() {
            return Err(bad_argument(format!(
                "there are {} buffers, and {} addresses",
                schedule.given.len(),
                addresses.len()
            ))
            .into());
        }
        let Some(modules) = modules else {
            let emulate = || self.emulate(&addresses, &scalars).map(Some);
            // MPI may have been initialised for the caller's thread alone.
            return if link.is_some() { Ok(py.detach(|| guarded(emulate))?) } else { working(py, emulate) };
        };
        // SAFETY: the caller vouches for it.
        let stream = unsafe { Stream::from_raw(with_exposed_provenance_mut(stream)) };
        let launch = || {
            schedule.launch((modules, &mut lock(&self.sessions)), &self.layout, (&addresses, work), &scalars, stream)
        };
        Ok(py.detach(|| guarded(launch)).map(|()| None)?)
    }
}
