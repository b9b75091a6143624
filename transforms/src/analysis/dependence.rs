//! The dependence analysis: which steps read and write which bytes.
//!
//! Every pass that reorders steps or loads, merges them or lets them share memory asks here. Two accesses are independent only if
//! that is shown, at all run-time sizes and through any aliases. With `x: u32[N]` and `y: u8[4 * N] alias x`, a write of
//! `x[2 * i]` is independent of a read of `y[8 * j + 4]`, and not of one of `y[8 * j + 3]`.

use super::{Addresses, Definitions, batch_dims, contractions, is_open_ended};
use crate::Prover;
use indexmap::IndexMap;
use ordinate_ir::{BinaryOp, Buffer, BufferRole, Domains, MapError, OpKind, Program, Step, TensorMap, View};
use rustc_hash::FxHashSet;

/// How a later access depends on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}

impl Hazard {
    pub const ALL: [Self; 3] = [Self::ReadAfterWrite, Self::WriteAfterRead, Self::WriteAfterWrite];

    fn of(earlier_writes: bool, later_writes: bool) -> Option<Self> {
        match (earlier_writes, later_writes) {
            (false, false) => None,
            (true, false) => Some(Self::ReadAfterWrite),
            (false, true) => Some(Self::WriteAfterRead),
            (true, true) => Some(Self::WriteAfterWrite),
        }
    }
}

/// Whether two views may reach one byte, if they are of one memory.
pub(crate) fn may_overlap(program: &Program, views: [&View; 2]) -> Result<bool, MapError> {
    Ok(!Prover::for_proofs(program).shows_disjoint(views)?)
}

/// Whether `writes`, which do not overlap, are known to reach every element of their buffer.
pub(crate) fn covers(program: &Program, writes: &[&View]) -> Result<bool, MapError> {
    let mut addresses = Addresses::new(program);
    let mut written = addresses.exprs.constant(0);
    for view in writes {
        if addresses.is_total(view)? {
            let terms = addresses.exprs.terms();
            let points = terms.product(view.path.from.iter().map(|&dim| terms.of(program[dim].size))).expr();
            written = addresses.exprs.binary(BinaryOp::Add, written, points);
        }
    }
    Ok(writes.first().is_some_and(|view| addresses.exprs.same_size(written, program[view.path.to].size)))
}

/// Whether one step of a proved program is known to write all of a buffer, before any step reads it.
pub fn overwrites(program: &Program, buffer: Buffer) -> bool {
    let touches = |step: &&Step| step.accesses().iter().any(|own| program.memory_of(own.0.buffer) == buffer);
    let Some(step @ (Step::Copy(_) | Step::Map(_) | Step::Dft(_))) = program.steps().iter().find(touches) else {
        return false;
    };
    let accesses = Vec::from_iter(step.accesses().into_iter().filter(|own| program.memory_of(own.0.buffer) == buffer));
    let is_plain = |view: &View| {
        view.buffer == buffer && view.mode.atomic().is_none() && program.data_dims(&view.path.from).is_empty()
    };
    matches!(accesses[..], [(view, true)] if is_plain(view) && covers(program, &[view]) == Ok(true))
}

/// What is known of a program's steps as a whole.
pub(crate) struct Dependences {
    /// The memories that a kernel reaches on other PEs. Such an access is ordered only by semaphores and collectives.
    remote: FxHashSet<Buffer>,
}

impl Dependences {
    pub fn new(program: &Program, steps: &[Step]) -> Self {
        let views = steps.iter().flat_map(Step::accesses).filter(|access| access.0.peer.is_some());
        Self { remote: views.map(|access| program.memory_of(access.0.buffer)).collect() }
    }

    /// Whether another PE may access the memory of `buffer` while this one is at any step.
    pub fn is_remote(&self, program: &Program, buffer: Buffer) -> bool {
        self.remote.contains(&program.memory_of(buffer))
    }

    /// A buffer through which `later` may depend on `earlier` by one of `hazards`. Accesses to `except` are not counted.
    pub fn between(
        &self,
        program: &Program,
        [earlier, later]: [&Step; 2],
        hazards: &[Hazard],
        except: Option<Buffer>,
    ) -> Result<Option<(Hazard, Buffer)>, MapError> {
        let [first, second] = [earlier, later].map(Step::accesses);
        for (fence, other) in [(earlier, &second), (later, &first)] {
            let remote = other.iter().find(|access| self.is_remote(program, access.0.buffer));
            if let Some(access) = remote.filter(|_| synchronises(fence)) {
                return Ok(Some((Hazard::WriteAfterRead, access.0.buffer)).filter(|found| hazards.contains(&found.0)));
            }
        }
        for &(a, a_writes) in first.iter().filter(|access| Some(access.0.buffer) != except) {
            let memory = program.memory_of(a.buffer);
            for &(b, b_writes) in second.iter().filter(|access| program.memory_of(access.0.buffer) == memory) {
                let Some(hazard) = Hazard::of(a_writes, b_writes).filter(|hazard| hazards.contains(hazard)) else {
                    continue;
                };
                // A valid program writes some of a temporary before it reads any.
                let may_be_first = hazard == Hazard::ReadAfterWrite && program.buffer(memory).role == BufferRole::Temp;
                if may_be_first || may_overlap(program, [a, b])? {
                    return Ok(Some((hazard, a.buffer)));
                }
            }
        }
        Ok(None)
    }
}

/// The buffers whose bytes stay the same all through a kernel, so that their loads can move anywhere in it.
pub(crate) fn invariant_buffers(program: &Program, step: &Step) -> FxHashSet<Buffer> {
    let accesses = step.accesses();
    let written: FxHashSet<Buffer> =
        accesses.iter().filter(|access| access.1).map(|access| program.memory_of(access.0.buffer)).collect();
    // Another PE may write a symmetric buffer at any time.
    let is_invariant =
        |&buffer: &Buffer| !written.contains(&program.memory_of(buffer)) && !program.is_symmetric(buffer);
    accesses.iter().map(|access| access.0.buffer).filter(is_invariant).collect()
}

fn synchronises(step: &Step) -> bool {
    matches!(step, Step::Collective(_))
        || step.ops().any(|op| matches!(op.kind, OpKind::Collective(..)))
        || step.accesses().iter().any(|access| access.0.mode.synchronises())
}

/// Each memory that a map both reads and writes, with those views. `memory_of` says which buffers share one.
pub(crate) fn updates(map: &TensorMap, memory_of: impl Fn(Buffer) -> Buffer) -> Vec<(Buffer, [Vec<&View>; 2])> {
    let mut views: IndexMap<Buffer, [Vec<&View>; 2]> = IndexMap::new();
    for (op, view) in map.ops().iter().filter_map(|op| Some((op, op.kind.view()?))) {
        views.entry(memory_of(view.buffer)).or_default()[usize::from(op.results.is_empty())].push(view);
    }
    views.into_iter().filter(|(_, views)| views.iter().all(|views| !views.is_empty())).collect()
}

/// Whether each point of a map writes nothing that another reads through these views of one memory.
pub(crate) fn points_stay_apart(
    program: &Program,
    map: &TensorMap,
    [reads, writes]: &[Vec<&View>; 2],
) -> Result<bool, MapError> {
    // Every element of a contraction's operand is read by many points.
    let operands = contractions(map.body()).flat_map(|op| op.operands.iter().copied());
    let upstream = Definitions::new(&map.body().body).upstream(operands, |_| true);
    let shared: Vec<&View> = upstream.into_iter().filter_map(|op| op.kind.view()).collect();
    let mut addresses = Addresses::new(program);
    for (read, write) in reads.iter().flat_map(|read| writes.iter().map(move |write| (read, write))) {
        if (shared.contains(read) || write.mode.atomic().is_some() || !addresses.are_same(read, write)?)
            && may_overlap(program, [read, write])?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A memory in which one workgroup of a map's kernel might overwrite what another has yet to read.
pub(crate) fn race_within(
    program: &Program,
    map: &TensorMap,
    memory_of: impl Fn(&Program, Buffer) -> Buffer,
) -> Result<Option<Buffer>, MapError> {
    for (memory, views) in updates(map, |buffer| memory_of(program, buffer)) {
        let batch = || batch_dims(program, map.body(), &Domains::new(program, map.body()));
        if !points_stay_apart(program, map, &views)?
            && (is_open_ended(program, map) || !Addresses::new(program).stay_apart(&views[0], &views[1], &batch())?)
        {
            return Ok(Some(memory));
        }
    }
    Ok(None)
}
