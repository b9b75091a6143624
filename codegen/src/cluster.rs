//! Kernels whose workitems lie [across](ordinate_ir::Kernel::across) a cluster.
//!
//! A workgroup's LDS exists only while it runs. The IR promises it for as long as any of the cluster does, so a kernel that has
//! no barrier before its first remote access, or none after its last plain one, gets one.

use crate::body::Body;
use crate::{CodegenError, Released};
use inkwell::values::{IntValue, PointerValue};
use ordinate_ir::{AccessMode, Axis, BufferRole, Op, OpKind, View};

type Emitted = Result<(), CodegenError>;

impl<'c> Body<'_, 'c> {
    /// The id of the cluster, and that of the workgroup within it.
    pub(crate) fn cluster_ids(&self) -> Result<[IntValue<'c>; 2], CodegenError> {
        let (builder, count) = (&self.emitter.builder, self.emitter.word(self.lowered.kernel().across));
        let id = self.emitter.compute(self.target.workgroup_id(Axis::X), &[], &[])?.into_int_value();
        Ok([builder.build_int_unsigned_div(id, count, "")?, builder.build_int_unsigned_rem(id, count, "")?])
    }

    pub(crate) fn is_remote(&self, view: &View) -> bool {
        view.peer.is_some() && self.lowered.program().buffer(view.buffer).role == BufferRole::Lds
    }

    /// The modes of the remote accesses of `op`, and of those in its blocks.
    fn remote_modes(&self, op: &Op) -> impl Iterator<Item = AccessMode> {
        let all = op.kind.blocks().into_iter().flat_map(|block| block.all_ops()).chain([op]);
        all.filter_map(|op| op.kind.view()).filter(|view| self.is_remote(view)).map(|view| view.mode)
    }

    /// Whether a barrier can come after a store to device memory.
    fn orders_stores(&self) -> bool {
        let program = self.lowered.program();
        let has = |op: &Op, wanted: &dyn Fn(&OpKind) -> bool| {
            op.kind.blocks().into_iter().flat_map(|block| block.all_ops()).chain([op]).any(|own| wanted(&own.kind))
        };
        let stores = |kind: &OpKind| {
            kind.accesses().iter().any(|own| own.1 && program.buffer(own.0.buffer).role != BufferRole::Lds)
        };
        let mut later = self.lowered.kernel().body.ops.iter().skip_while(|op| !has(op, &stores));
        later.any(|op| has(op, &|kind| matches!(kind, OpKind::Barrier | OpKind::Arrive)))
    }

    /// The least that the kernel's barriers can do with.
    fn released(&self) -> Released {
        let (program, body) = (self.lowered.program(), &self.lowered.kernel().body);
        let memories = |is_write: bool| {
            let accesses = body.all_ops().flat_map(|op| op.kind.accesses()).filter(move |own| own.1 == is_write);
            accesses
                .map(|own| program.memory_of(own.0.buffer))
                .filter(|&own| program.buffer(own).role != BufferRole::Lds)
        };
        if self.orders_stores()
            || body.ops.iter().flat_map(|op| self.remote_modes(op)).any(|mode| mode != AccessMode::Async)
        {
            Released::All
        } else if memories(true).any(|written| memories(false).any(|read| read == written)) {
            Released::Loads
        } else {
            Released::Lds
        }
    }

    /// The barriers of the `collect`s start at `counters`.
    pub(crate) fn start_cluster(&mut self, mut counters: PointerValue<'c>) -> Emitted {
        let (emitter, program, body, bulk) =
            (self.emitter, self.lowered.program(), &self.lowered.kernel().body, self.bulk()?);
        let mut expected = Vec::new();
        for [send, collect] in body.ops.array_windows() {
            let (Some(view), OpKind::Collect(elements)) = (send.kind.view(), &collect.kind) else { continue };
            expected.push((counters, elements * program.buffer(view.buffer).scalar.bytes() as u32));
            counters = emitter.advance(counters, emitter.word(8))?;
        }
        if !expected.is_empty() {
            self.in_one_lane(0, |_| {
                bulk.set_up(emitter, &Vec::from_iter(expected.iter().map(|own| (own.0, 1))))?;
                expected.iter().try_for_each(|&(counter, bytes)| bulk.expect(emitter, counter, bytes))
            })?;
        }
        self.cluster.counters = expected.into_iter().map(|own| own.0).collect();
        self.cluster.released = Some(self.released());
        let mut early = body.ops.iter().take_while(|op| !matches!(op.kind, OpKind::Barrier));
        if early.any(|op| self.remote_modes(op).next().is_some()) {
            bulk.arrive_in_cluster(emitter, None)?;
            (self.cluster.has_arrived, self.cluster.is_starting) = (true, true);
        }
        Ok(())
    }

    /// Ends the starting barrier before the first operation that needs the other workgroups, or the barrier itself.
    pub(crate) fn await_start(&mut self, op: &Op) -> Emitted {
        let is_barrier = |op: &Op| matches!(op.kind, OpKind::Barrier | OpKind::Arrive);
        let has_barrier = || op.kind.blocks().into_iter().flat_map(|block| block.all_ops()).chain([op]).any(is_barrier);
        if self.cluster.is_starting && (self.remote_modes(op).next().is_some() || has_barrier()) {
            self.cluster.is_starting = false;
            self.await_cluster()?;
        }
        Ok(())
    }

    pub(crate) fn arrive_in_cluster(&mut self) -> Emitted {
        self.cluster.has_arrived = true;
        self.bulk()?.arrive_in_cluster(self.emitter, self.cluster.released.or(Some(Released::All)))
    }

    pub(crate) fn await_cluster(&mut self) -> Emitted {
        if !self.cluster.has_arrived {
            self.arrive_in_cluster()?;
        }
        self.cluster.has_arrived = false;
        self.bulk()?.await_cluster(self.emitter)
    }

    fn counter(&self) -> Result<PointerValue<'c>, CodegenError> {
        self.cluster.counters.front().copied().ok_or_else(|| CodegenError::Llvm("a send has no `collect`".to_owned()))
    }

    pub(crate) fn send(&mut self, op: &Op, view: &View) -> Emitted {
        let counter = self.counter()?;
        self.access(op, view).send((self.bulk()?, counter), &self.values[op.operands[0].index()], &mut self.indices)
    }

    pub(crate) fn collect(&mut self) -> Emitted {
        self.bulk()?.wait(self.emitter, self.counter()?, self.emitter.word(0))?;
        self.cluster.counters.pop_front();
        Ok(())
    }

    pub(crate) fn end_cluster(&mut self) -> Emitted {
        let ops = &self.lowered.kernel().body.ops;
        // A barrier covers only what came before its `arrive`.
        let (mut covered, mut arrival) = (0, None);
        for (place, op) in ops.iter().enumerate() {
            match op.kind {
                OpKind::Arrive => (covered, arrival) = (place, Some(place)),
                OpKind::Barrier => covered = arrival.take().unwrap_or(place),
                _ => {}
            }
        }
        if self.cluster.has_arrived {
            self.await_cluster()?;
        }
        let is_needed =
            ops[covered..].iter().flat_map(|op| self.remote_modes(op)).any(|mode| mode != AccessMode::Async);
        if is_needed { self.await_cluster() } else { Ok(()) }
    }
}
