//! Bulk copies, and the producer and the rings that they go through.
//!
//! Each stage of a ring has two barriers: one that ends a phase when it is full, and one when every wave has released it. Whoever
//! uses a ring keeps its own place in it, and the parity of the lap that it is on.

use crate::body::Body;
use crate::bulk_target::Ring;
use crate::target::lacks;
use crate::{BoxAccess, BulkTarget, CodegenError};
use inkwell::IntPredicate;
use inkwell::values::{IntValue, PointerValue};
use ordinate_ir::limits::PRODUCER_WORKITEMS;
use ordinate_ir::{AccessMode, Axis, Block, Dim, Op, OpKind, Panel, View};
use ordinate_transforms::internal::Input;

type Emitted<T = ()> = Result<T, CodegenError>;

impl<'a, 'c> Body<'a, 'c> {
    pub(crate) fn bulk(&self) -> Emitted<&'a dyn BulkTarget> {
        self.target.bulk().ok_or_else(|| lacks("bulk"))
    }

    fn get(&self, variable: PointerValue<'c>) -> Emitted<IntValue<'c>> {
        Ok(self.emitter.builder.build_load(self.emitter.context.i32_type(), variable, "")?.into_int_value())
    }

    fn set(&self, variable: PointerValue<'c>, value: IntValue<'c>) -> Emitted {
        Ok(self.emitter.builder.build_store(variable, value).map(drop)?)
    }

    fn is(&self, value: IntValue<'c>, predicate: IntPredicate, constant: u32) -> Emitted<IntValue<'c>> {
        Ok(self.emitter.builder.build_int_compare(predicate, value, self.emitter.word(constant), "")?)
    }

    fn when(&mut self, condition: IntValue<'c>, body: impl FnOnce(&mut Self) -> Emitted) -> Emitted {
        let ([inside, after], builder) = (self.emitter.new_blocks(["when", "after"])?, &self.emitter.builder);
        builder.build_conditional_branch(condition, inside, after)?;
        builder.position_at_end(inside);
        let outer = self.indices.clone();
        body(self)?;
        self.indices = outer;
        builder.build_unconditional_branch(after)?;
        builder.position_at_end(after);
        Ok(())
    }

    /// The number of the wave among all that are launched.
    pub(crate) fn wave(&self) -> Emitted<IntValue<'c>> {
        let id = self.emitter.compute(self.target.workitem_id(Axis::X), &[], &[])?.into_int_value();
        let wave = self.emitter.builder.build_int_unsigned_div(id, self.emitter.word(self.machine.wave_size), "")?;
        self.bulk()?.first_lane(self.emitter, wave)
    }

    /// Runs `body` in one lane of a wave, which is the same each time.
    pub(crate) fn in_one_lane(&mut self, wave: u32, body: impl FnOnce(&mut Self) -> Emitted) -> Emitted {
        let is_wave = self.is(self.wave()?, IntPredicate::EQ, wave)?;
        self.when(is_wave, |this| this.when(this.bulk()?.elect(this.emitter)?, body))
    }

    fn barrier_of(&self, ring: Ring<'c>, stage: IntValue<'c>, is_free: bool) -> Emitted<PointerValue<'c>> {
        let (emitter, builder) = (self.emitter, &self.emitter.builder);
        let place = builder.build_int_add(stage, emitter.word(ring.stages * u32::from(is_free)), "")?;
        emitter.advance(ring.barriers, builder.build_int_mul(place, emitter.word(8), "")?)
    }

    /// Waits for the whole cluster, which can then use the barriers that have been set up.
    fn meet_sharers(&self) -> Emitted {
        self.bulk()?.arrive_in_cluster(self.emitter, None)?;
        self.bulk()?.await_cluster(self.emitter)
    }

    /// Sets up the rings, whose barriers start at `barriers`. It touches no buffer.
    pub(crate) fn set_up_rings(&mut self, mut barriers: PointerValue<'c>) -> Emitted {
        let (emitter, kernel, bulk) = (self.emitter, self.lowered.kernel(), self.bulk()?);
        let (waves, mut counts) = (kernel.block[0] / self.machine.wave_size, Vec::new());
        for (dim, stages) in self.lowered.rings() {
            // Each starts at the end of a lap before the first.
            let [index, lap, released, held] = [stages - 1, 1, stages - 1, 0].map(|first| {
                let variable = emitter.builder.build_alloca(emitter.context.i32_type(), "")?;
                self.set(variable, emitter.word(first)).map(|()| variable)
            });
            let ring = Ring {
                dim,
                stages,
                is_wide: kernel.has_wide_producer(),
                barriers,
                index: index?,
                lap: lap?,
                released: released?,
                held: held?,
            };
            for (stage, is_free) in (0..stages).flat_map(|stage| [(stage, false), (stage, true)]) {
                let arrivals =
                    if is_free { waves * kernel.sharers() } else { 1 + PRODUCER_WORKITEMS * u32::from(ring.is_wide) };
                counts.push((self.barrier_of(ring, emitter.word(stage), is_free)?, arrivals));
            }
            self.rings.push(ring);
            barriers = emitter.advance(barriers, emitter.word(16 * stages))?;
        }
        self.in_one_lane(waves, |this| this.arrays.iter().try_for_each(|&array| bulk.prefetch_array(emitter, array)))?;
        self.in_one_lane(0, |_| bulk.set_up(emitter, &counts))?;
        if kernel.sharers() > 1 { self.meet_sharers() } else { self.target.barrier(emitter) }
    }

    /// Sends the producer's waves through its block and out of the kernel.
    pub(crate) fn branch_off(&mut self, producer: &Block) -> Emitted {
        let (emitter, bulk) = (self.emitter, self.bulk()?);
        let waves = self.lowered.kernel().block[0] / self.machine.wave_size;
        let [own, others] = emitter.new_blocks(["producer", "consumers"])?;
        emitter.builder.build_conditional_branch(self.is(self.wave()?, IntPredicate::UGE, waves)?, own, others)?;
        emitter.builder.position_at_end(own);
        bulk.share_registers(emitter, self.lowered, true)?;
        if self.lowered.kernel().has_wide_producer() {
            let (outer, id) = (self.indices.clone(), emitter.compute(self.target.workitem_id(Axis::X), &[], &[])?);
            let id = emitter.builder.build_and(id.into_int_value(), emitter.word(PRODUCER_WORKITEMS - 1), "")?;
            self.lowered.variable_of(Input::Workitem(Axis::X)).map_or(Ok(()), |own| self.indices.bind(own, id))?;
            self.block(producer)?;
            self.indices = outer;
            self.target.end_copies(emitter).and(self.target.await_copies(emitter, 0))?;
        } else {
            self.in_one_lane(waves, |this| this.block(producer).map(drop))?;
        }
        emitter.builder.build_return(None)?;
        emitter.builder.position_at_end(others);
        bulk.share_registers(emitter, self.lowered, false)
    }

    /// A workgroup's LDS must outlast the copies from it, and the arrivals of the others in its cluster.
    pub(crate) fn end_bulk(&mut self) -> Emitted {
        let kernel = self.lowered.kernel();
        if kernel
            .body
            .all_ops()
            .any(|op| matches!(&op.kind, OpKind::BulkCopy(views) if views[1].mode == AccessMode::Bulk))
        {
            self.bulk()?.await_boxes(self.emitter)?;
        }
        if kernel.sharers() > 1 { self.meet_sharers() } else { Ok(()) }
    }

    /// The rings at which the views of `op` start.
    pub(crate) fn rings_of(&self, op: &Op) -> Vec<Ring<'c>> {
        let starts = |ring: &Ring<'c>| {
            op.kind.starts().contains(&ring.dim)
                || op.kind.accesses().iter().any(|own| own.0.path.from.contains(&ring.dim))
        };
        self.rings.iter().copied().filter(starts).collect()
    }

    pub(crate) fn bind_ring(&mut self, ring: Ring<'c>) -> Emitted {
        let (variable, index) = (self.lowered.variable_of(Input::Loop(ring.dim)), self.get(ring.index)?);
        variable.map_or(Ok(()), |variable| self.indices.bind(variable, index))
    }

    fn ring(&self, dim: Dim) -> Emitted<Ring<'c>> {
        self.rings.iter().copied().find(|ring| ring.dim == dim).ok_or_else(|| lacks("ring"))
    }

    /// The stage after `stage`, and whether that starts a lap.
    fn next(&self, ring: Ring<'c>, stage: IntValue<'c>) -> Emitted<[IntValue<'c>; 2]> {
        let (emitter, wraps) = (self.emitter, self.is(stage, IntPredicate::EQ, ring.stages - 1)?);
        let next = emitter.builder.build_int_add(stage, emitter.word(1), "")?;
        Ok([emitter.builder.build_select(wraps, emitter.word(0), next, "")?.into_int_value(), wraps])
    }

    /// Moves on to the next stage, and waits until it is full, or for the producer until the lap before has freed it.
    fn take(&self, ring: Ring<'c>, is_producer: bool) -> Emitted {
        let (emitter, builder, [stage, wraps]) =
            (self.emitter, &self.emitter.builder, self.next(ring, self.get(ring.index)?)?);
        let lap =
            builder.build_xor(self.get(ring.lap)?, builder.build_int_z_extend(wraps, stage.get_type(), "")?, "")?;
        self.set(ring.index, stage).and(self.set(ring.lap, lap))?;
        let parity = builder.build_xor(lap, emitter.word(is_producer.into()), "")?;
        self.bulk()?.wait(emitter, self.barrier_of(ring, stage, is_producer)?, parity)
    }

    /// The first lanes of each wave arrive, each at one member of the cluster.
    fn release(&self, ring: Ring<'c>, kept: u32) -> Emitted {
        let (emitter, builder, sharers) = (self.emitter, &self.emitter.builder, self.lowered.kernel().sharers());
        let (held, released) = (self.get(ring.held)?, self.get(ring.released)?);
        let (frees, [stage, _]) = (self.is(held, IntPredicate::UGT, kept)?, self.next(ring, released)?);
        self.set(ring.held, builder.build_int_sub(held, builder.build_int_z_extend(frees, held.get_type(), "")?, "")?)?;
        self.set(ring.released, builder.build_select(frees, stage, released, "")?.into_int_value())?;
        let id = emitter.compute(self.target.workitem_id(Axis::X), &[], &[])?.into_int_value();
        let lane = builder.build_and(id, emitter.word(self.machine.wave_size - 1), "")?;
        let arrives = builder.build_and(frees, self.is(lane, IntPredicate::ULT, sharers)?, "")?;
        self.target.wave_barrier(emitter)?;
        self.bulk()?.arrive(emitter, self.barrier_of(ring, stage, true)?, arrives, (sharers > 1).then_some(lane))
    }

    fn boxes(&mut self, op: &Op, [far, near]: [&View; 2]) -> Emitted<Vec<BoxAccess<'c>>> {
        let (boxes, lds, word) = (self.lowered.boxes(op, far), self.access(op, near), self.emitter.context.i32_type());
        let access = |(coordinates, start): (&Vec<_>, _)| {
            let coordinates = coordinates.iter().map(|&own| self.indices.get(own, word)).collect::<Result<_, _>>()?;
            Ok(BoxAccess {
                array: self.arrays[boxes.array],
                coordinates,
                panels: lds.address(start, &mut self.indices)?,
            })
        };
        boxes.coordinates.iter().zip(lds.transfers).map(access).collect()
    }

    fn workgroups_reached(&self, view: &View) -> u32 {
        if view.mode == AccessMode::Multicast { self.lowered.kernel().cluster } else { 1 }
    }

    fn fill(&mut self, ring: Ring<'c>, copies: &Block) -> Emitted {
        let bytes = |op: &Op| {
            let OpKind::BulkCopy(views) = &op.kind else { return 0 };
            let boxes = self.lowered.boxes(op, &views[0]);
            let rows = boxes.coordinates.len() as u64 * self.lowered.arrays()[boxes.array].rows;
            (rows * Panel::ROW_BYTES) as u32 * self.workgroups_reached(&views[1])
        };
        self.take(ring, true)?;
        let full = self.barrier_of(ring, self.get(ring.index)?, false)?;
        let (bytes, places) = (copies.ops.iter().map(bytes).sum(), 0..copies.ops.len());
        let start = |this: &mut Self, is_bulk: bool| {
            places
                .clone()
                .filter(|&place| copies.ops[place].kind.is_bulk() == is_bulk)
                .try_for_each(|place| this.ops(copies, place..place + 1))
        };
        let start_boxes =
            |this: &mut Self| this.bulk()?.expect(this.emitter, full, bytes).and_then(|()| start(this, true));
        self.filling = Some(full);
        if ring.is_wide {
            self.in_one_lane(self.lowered.kernel().block[0] / self.machine.wave_size, start_boxes)?;
            self.has_stored = false;
            start(self, false)?;
            if self.has_stored && self.lowered.has_panels() {
                self.target.publish_panels(self.emitter)?;
            }
            self.bulk()?.arrive_after_copies(self.emitter, full, self.has_stored)?;
        } else {
            start_boxes(self)?;
        }
        self.filling = None;
        Ok(())
    }

    /// Emits an operation that [is bulk](OpKind::is_bulk).
    pub(crate) fn bulk_op(&mut self, op: &Op) -> Emitted {
        let (emitter, bulk) = (self.emitter, self.bulk()?);
        match (&op.kind, self.filling) {
            (OpKind::BulkCopy(views), Some(full)) => {
                let workgroups = self.workgroups_reached(&views[1]);
                self.boxes(op, views.each_ref())?
                    .iter()
                    .try_for_each(|own| bulk.load_box(emitter, own, full, workgroups))
            }
            (OpKind::BulkCopy(views), None) => {
                self.in_one_lane(0, |this| bulk.store_boxes(emitter, &this.boxes(op, [&views[1], &views[0]])?))
            }
            (OpKind::AwaitBulk, _) => bulk.await_boxes(emitter),
            (OpKind::Fill(ring, copies), _) => self.fill(self.ring(*ring)?, copies),
            (OpKind::Receive(ring), _) => {
                let ring = self.ring(*ring)?;
                self.set(ring.held, emitter.builder.build_int_add(self.get(ring.held)?, emitter.word(1), "")?)?;
                self.take(ring, false)?;
                if ring.is_wide && self.lowered.has_panels() { self.target.publish_panels(emitter) } else { Ok(()) }
            }
            (OpKind::Release(ring, kept), _) => self.release(self.ring(*ring)?, *kept),
            // It has branched off at the start.
            (OpKind::Producer(_), _) => Ok(()),
            _ => Err(lacks("bulk")),
        }
    }
}
