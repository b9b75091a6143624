//! Collectives from the host, on a symmetric heap.

use super::library::requests::mailbox;
use crate::generate::CollectiveProblem;
use crate::{Error, Target};
use ordinate_ir::{CollectiveKind, Pes, Scalar, Sizes, Team};
use ordinate_runtime::internal::{check_resident, naming_absent_pes, spread};
use ordinate_runtime::{Device, Dispatch, Heap, ModuleId, RuntimeError, Session, Stream, Symmetric};
use ordinate_transforms::LowerCollectives;
use ordinate_transforms::internal::CollectiveFunction;
use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// So many compiled collectives are kept. Then all are dropped.
const MOST_SESSIONS: usize = 256;

/// A team, with the state that its collectives keep in the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Communicator {
    /// Its PEs.
    pub team: Team,
    /// Its semaphores, which are zero between collectives.
    pub sync: Symmetric,
    /// Its room for direct reductions.
    pub work: Symmetric,
    /// Whether it is an active set, whose broadcast does not write the root.
    pub is_active_set: bool,
}

impl Communicator {
    /// The bytes that [`sync`](Self::sync) needs, unless one process has more than 256 PEs. It then needs 4 for each.
    pub const SYNC_BYTES: u64 = 4 * CollectiveFunction::MOST_PES as u64;
    /// The bytes that [`work`](Self::work) needs.
    pub const WORK_BYTES: u64 = 16 * LowerCollectives::PARTIALS;
}

/// One call of a collective. With `u8`, it is the untyped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CollectiveCall {
    /// What it does.
    pub kind: CollectiveKind,
    /// The type of the elements.
    pub scalar: Scalar,
    /// The elements of one block, or of the whole if it has no blocks.
    pub count: u64,
    /// What is written. It is aligned to 16 bytes.
    pub dest: Symmetric,
    /// What is read, likewise. A broadcast's or a reduction's may be `dest`.
    pub source: Symmetric,
}

impl CollectiveCall {
    /// A call from its parts.
    pub fn new(kind: CollectiveKind, scalar: Scalar, count: u64, dest: Symmetric, source: Symmetric) -> Self {
        Self { kind, scalar, count, dest, source }
    }
}

/// Some PEs, their heap and their teams. One host thread drives them all.
///
/// On a rank of an MPI job, it drives that rank's PE. A team's members then make its calls in the same order, and other ranks may too.
///
/// ```
/// use ordinate::ir::{Arithmetic, CollectiveKind, Scalar};
/// use ordinate::{CollectiveCall, Emulator, World};
///
/// let emulator = Emulator::new();
/// let world = World::new(&emulator, 4, 1 << 20)?;
/// let data = world.heap().allocate(4)?;
/// for pe in 0..4 {
///     world.heap().write(pe, data, &(pe + 1).to_le_bytes())?;
/// }
/// let sum = CollectiveCall::new(CollectiveKind::Reduce(Arithmetic::Add), Scalar::I32, 1, data, data);
/// world.run(world.everyone(), sum)?;
/// assert_eq!(world.heap().read(2, data)?, 10i32.to_le_bytes());
/// # Ok::<(), ordinate::Error>(())
/// ```
pub struct World<'d> {
    device: &'d dyn Device,
    target: Target,
    sessions: RefCell<HashMap<CollectiveProblem, Session<'d>>>,
    heap: Heap<'d>,
    everyone: Communicator,
    /// Every team's semaphores, which tell who is missing after a deadlock.
    semaphores: RefCell<Vec<Symmetric>>,
}

fn sync_bytes(heap: &Heap<'_>) -> u64 {
    let semaphores = if heap.own_pe().is_some() { 0 } else { u64::from(heap.pes()) };
    (4 * semaphores).next_multiple_of(16).max(Communicator::SYNC_BYTES)
}

fn new_communicator(heap: &Heap<'_>, team: Team) -> Result<Communicator, RuntimeError> {
    let (zeros, state) =
        (vec![0; sync_bytes(heap) as usize], heap.allocate(sync_bytes(heap) + Communicator::WORK_BYTES)?);
    let [sync, work] = [0..sync_bytes(heap), sync_bytes(heap)..state.bytes()]
        .map(|bytes| state.slice(bytes).expect("the allocation holds both"));
    (0..heap.pes()).try_for_each(|pe| heap.write(pe, sync, &zeros))?;
    Ok(Communicator { team, sync, work, is_active_set: false })
}

impl<'d> World<'d> {
    /// `pes` PEs with a heap of `bytes` each, of which each team takes 17 KiB.
    pub fn new(device: &'d dyn Device, pes: u32, bytes: u64) -> Result<Self, Error> {
        let (target, heap) = (Target::for_device(device)?, Heap::new(device, pes, bytes)?);
        let everyone = new_communicator(&heap, Team::world(pes))?;
        Ok(Self {
            device,
            target,
            sessions: RefCell::default(),
            heap,
            everyone,
            semaphores: vec![everyone.sync].into(),
        })
    }

    /// The symmetric heap.
    pub fn heap(&self) -> &Heap<'d> {
        &self.heap
    }

    /// The team of all PEs.
    pub fn everyone(&self) -> Communicator {
        self.everyone
    }

    /// A new team of those members of `parent` whose ranks `ranks` names.
    pub fn split(&self, parent: Communicator, ranks: Team) -> Result<Communicator, Error> {
        let misfit = || Error::Argument(format!("the ranks ({ranks}) are not within a team of {}", parent.team.size));
        let new = new_communicator(&self.heap, parent.team.split(ranks).ok_or_else(misfit)?)?;
        self.semaphores.borrow_mut().push(new.sync);
        Ok(new)
    }

    /// The PEs `start + (rank << log_stride)`, with state of the caller's. `sync` must hold zeros, and does again afterwards.
    pub fn active_set(
        &self,
        [start, log_stride, size]: [u32; 3],
        sync: Symmetric,
        work: Symmetric,
    ) -> Result<Communicator, Error> {
        let team =
            1u32.checked_shl(log_stride).and_then(|stride| self.everyone.team.split(Team { start, stride, size }));
        let team = team.ok_or_else(|| {
            Error::Argument(format!("the active set does not lie within the {} PEs", self.heap.pes()))
        })?;
        if sync.bytes() < sync_bytes(&self.heap) || work.bytes() < Communicator::WORK_BYTES {
            let (sync, work) = (sync_bytes(&self.heap), Communicator::WORK_BYTES);
            return Err(Error::Argument(format!("an active set needs {sync} bytes of `sync` and {work} of `work`")));
        }
        let mut known = self.semaphores.borrow_mut();
        if !known.contains(&sync) {
            known.push(sync);
        }
        Ok(Communicator { team, sync, work, is_active_set: true })
    }

    fn problem(&self, communicator: Communicator, call: CollectiveCall) -> Result<CollectiveProblem, Error> {
        let mut problem = CollectiveProblem::new(call.kind, Pes::spread(self.heap.pes()), call.count, call.scalar);
        if let CollectiveKind::Broadcast { skips_root, .. } = &mut problem.kind {
            *skips_root |= communicator.is_active_set;
        }
        problem.team = communicator.team;
        let mut spans = Vec::new();
        for ((name, memory), elements) in
            [("source", call.source), ("dest", call.dest)].into_iter().zip(problem.lengths())
        {
            let (start, needed) = (memory.placement().address, elements.saturating_mul(call.scalar.bytes() as u64));
            if memory.bytes() < needed {
                return Err(Error::Argument(format!(
                    "`{name}` has {} bytes, and the call needs {needed}",
                    memory.bytes()
                )));
            }
            spans.push(start..start + needed);
        }
        problem.in_place = spans[0].start < spans[1].end && spans[1].start < spans[0].end;
        if problem.in_place && spans[0].start != spans[1].start {
            return Err(Error::Argument("`source` and `dest` overlap in part".to_owned()));
        }
        Ok(problem)
    }

    /// The on-stream form: starts a collective on each PE's stream, after what is there already.
    ///
    /// The first call with a kind, a type, a count and a team compiles its kernels.
    pub fn enqueue(&self, communicator: Communicator, call: CollectiveCall) -> Result<(), Error> {
        let problem = self.problem(communicator, call)?;
        let all = [
            ("source", call.source),
            ("dest", call.dest),
            ("sync", communicator.sync),
            ("partials", communicator.work),
        ];
        all.iter().try_for_each(|&(_, memory)| self.heap.check(memory))?;
        if self.heap.own_pe().is_some_and(|pe| problem.team.rank_of(pe).is_none()) {
            return Ok(());
        }
        let placements = |manifest: &ordinate_runtime::Manifest| -> Vec<_> {
            let is_used =
                |name: &str| manifest.buffers.iter().any(|buffer| buffer.name == name && buffer.alias.is_none());
            all.iter().filter(|own| is_used(own.0)).map(|&(name, memory)| (name, memory.placement())).collect()
        };
        let mut sessions = self.sessions.borrow_mut();
        if sessions.len() == MOST_SESSIONS && !sessions.contains_key(&problem) {
            self.finish()?;
            sessions.clear();
        }
        let session = match sessions.entry(problem) {
            Entry::Occupied(known) => {
                let session = known.into_mut();
                session.rebind(&placements(session.manifest())).map(|()| session)?
            }
            Entry::Vacant(new) => {
                let executable = crate::compile(&problem.program()?, self.target)?;
                new.insert(Session::with_buffers(
                    self.device,
                    &executable,
                    &Sizes::new(),
                    &placements(&executable.manifest),
                )?)
            }
        };
        session.set_team(problem.team);
        Ok(session.launch()?)
    }

    /// The blocking form: [`enqueue`](Self::enqueue), and then [`finish`](Self::finish).
    pub fn run(&self, communicator: Communicator, call: CollectiveCall) -> Result<(), Error> {
        self.enqueue(communicator, call).and_then(|()| self.finish())
    }

    /// Starts a kernel of the caller's on every PE, unless its workgroups cannot all be resident.
    ///
    /// The grid along z counts a device's PEs. Three arguments are appended: the heap's stride as an `i64`, and the
    /// device's first PE and the number of PEs as `i32`s.
    pub fn launch(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), Error> {
        if dispatch.grid[2] != 1 {
            return Err(Error::Argument("a grid has at most two axes here: the third counts the PEs".to_owned()));
        }
        let (pes, stride) = (self.heap.pes(), self.heap.pe_stride());
        let with_arguments = |first_pe: u32| {
            let mut own = dispatch.clone();
            own.arguments.extend([
                stride.to_le_bytes().to_vec(),
                first_pe.to_le_bytes().to_vec(),
                pes.to_le_bytes().to_vec(),
            ]);
            Ok(own)
        };
        if let Some(peers) = self.device.peers() {
            let (own, origin) = (with_arguments(peers.pe())?, self.everyone.sync.placement().on(peers.pe()));
            check_resident(self.device, module, &own)?;
            let mailbox = mailbox(&self.heap, origin, &own)?;
            return Ok(peers.serve(Stream::DEFAULT, module, &own, &[mailbox])?);
        }
        let dispatches = spread(self.device, pes, with_arguments)?;
        dispatches.iter().try_for_each(|own| check_resident(self.device, module, own))?;
        Ok(dispatches.iter().try_for_each(|own| self.device.launch(module, own))?)
    }

    /// Waits for all that has been started. On the emulator, a deadlock is an error that names the PE which never arrived.
    pub fn finish(&self) -> Result<(), Error> {
        if self.heap.own_pe().is_some() {
            return Ok(self.device.finish()?);
        }
        let (pes, known) = (self.heap.pes(), self.semaphores.borrow());
        let semaphores = known.iter().map(|sync| (sync.placement(), 4 * u64::from(pes)));
        Ok(self.device.finish().map_err(|error| naming_absent_pes(error, self.device, pes, semaphores))?)
    }
}
