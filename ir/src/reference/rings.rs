//! The meaning of a producer and its rings.
//!
//! A producer reads nothing that its kernel writes, so it can run first, and leave a queue of fills. Each lands as late as it may, when
//! it is received, and its tiles are gone as early as they may be, when it is released. So a read outside that span finds nothing.

use super::accesses::{Deferred, Target};
use super::kernel::Workgroup;
use super::{Outcome, fault};
use crate::{AccessMode, Block, Buffer, Dim, Op, OpKind, View};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

struct Fill<'a> {
    op: &'a Op,
    ring: Dim,
    stage: u64,
    /// Those for its own workgroup, and those for the whole cluster.
    elements: [Vec<Deferred<'a>>; 2],
}

#[derive(Default)]
pub(super) struct Rings<'a> {
    /// What the producer has yet to start, in its order.
    waiting: VecDeque<Fill<'a>>,
    /// How many fills it has for each ring.
    counts: FxHashMap<Dim, u64>,
    /// For each ring, the fills that have started, and then those that have been received and not released.
    stages: FxHashMap<Dim, [VecDeque<Fill<'a>>; 2]>,
    /// The ring and the stage that each byte of LDS belongs to.
    owners: FxHashMap<(Buffer, usize), (Dim, u64)>,
}

impl<'a> Workgroup<'a> {
    fn producing(&self) -> Vec<usize> {
        (0..if self.kernel.has_wide_producer() { crate::limits::PRODUCER_WORKITEMS as usize } else { 1 }).collect()
    }

    fn fills_of(&mut self, producer: &'a Block, workgroup: i128) -> Outcome<VecDeque<Fill<'a>>> {
        let own = std::mem::replace(&mut self.ids[0], workgroup);
        self.run_block(producer, &[self.producing()])?;
        self.ids[0] = own;
        Ok(std::mem::take(&mut self.rings).waiting)
    }

    /// Runs the producer, and those of the cluster's other workgroups for what they send to this one.
    pub(super) fn produce(&mut self) -> Outcome {
        let Some(producer) = self.kernel.producer() else { return Ok(()) };
        let (own, size) = (self.ids[0], i128::from(self.kernel.sharers()));
        let mut fills = self.fills_of(producer, own)?;
        for member in (own - own % size..).take(size as usize).filter(|&member| member != own) {
            let others = self.fills_of(producer, member)?;
            let shape = |fill: &Fill<'_>| std::ptr::from_ref(fill.op);
            if !fills.iter().map(shape).eq(others.iter().map(shape)) {
                let message = format!("workgroups {own} and {member} are of one cluster, and make different fills");
                return Err(fault(&self.kernel.origin, message));
            }
            for (fill, Fill { elements: [_, shared], .. }) in fills.iter_mut().zip(others) {
                fill.elements[1].extend(shared);
            }
        }
        self.rings.waiting = fills;
        Ok(())
    }

    fn stage_count(&self, ring: Dim) -> u64 {
        self.program.static_size(ring).unwrap_or(1)
    }

    /// Each element of an asynchronous copy: where it goes in LDS, and where it comes from if it is valid there.
    fn copied(&mut self, op: &'a Op, views: &'a [View; 2]) -> Outcome<Vec<(Target<'a>, Option<Target<'a>>)>> {
        let (active, mut pairs) = (self.producing(), Vec::new());
        let (sources, targets) =
            (self.reach(op, &views[0], false, &active)?, self.reach(op, &views[1], true, &active)?);
        for ((slot, source), (_, target)) in sources.into_iter().zip(targets) {
            if !slot.certainty.is_certain() {
                self.doubt("the index of a copy", slot.certainty, [views[1].buffer])?;
            }
            pairs.extend(target.map(|target| (target, source)));
        }
        Ok(pairs)
    }

    pub(super) fn fill(&mut self, op: &'a Op, ring: Dim, copies: &'a Block) -> Outcome {
        let stages = self.stage_count(ring);
        let count = self.rings.counts.entry(ring).or_default();
        let mut fill = Fill { op, ring, stage: *count % stages, elements: Default::default() };
        *count += 1;
        self.loops.insert(ring, fill.stage.into());
        for copy in &copies.ops {
            let (OpKind::BulkCopy(views) | OpKind::AsyncCopy(views)) = &copy.kind else { continue };
            let pairs = if copy.kind.is_bulk() { self.boxes(copy, views)? } else { self.copied(copy, views)? };
            for (target, source) in pairs {
                let element = source.map(|source| self.fetch(source, &views[0])).transpose()?.unwrap_or_default();
                fill.elements[usize::from(views[1].mode == AccessMode::Multicast)].push((target, element));
            }
        }
        self.rings.waiting.push_back(fill);
        Ok(())
    }

    /// Lets the producer go on, if the stage that it is waiting for is free.
    fn start_fill(&mut self, op: &Op) -> Outcome {
        let never = |cause: &str| Err(fault(&op.origin, format!("this would wait for ever: the `producer` {cause}")));
        let Some(fill) = self.rings.waiting.pop_front() else { return never("fills no more") };
        let (most, name) = (self.stage_count(fill.ring), &self.program[fill.ring].name);
        let [started, held] = self.rings.stages.entry(fill.ring).or_default();
        if (started.len() + held.len()) as u64 == most {
            return never(&format!("waits for a `release` of `{name}`"));
        }
        started.push_back(fill);
        Ok(())
    }

    pub(super) fn receive(&mut self, op: &Op, ring: Dim) -> Outcome {
        let fill = loop {
            match self.rings.stages.entry(ring).or_default()[0].pop_front() {
                Some(fill) => break fill,
                None => self.start_fill(op)?,
            }
        };
        for &(target, element) in fill.elements.iter().flatten() {
            let (scalar, byte) = (self.program.buffer(target.buffer).scalar, self.first_byte(target));
            let owner = *self.rings.owners.entry(byte).or_insert((ring, fill.stage));
            if owner != (ring, fill.stage) || self.memory(target).is_written(scalar, target.index) {
                return self.refuse(target, "another copy, or another stage, writes too");
            }
            self.memory(target).set(scalar, target.index, element);
        }
        self.loops.insert(ring, fill.stage.into());
        self.rings.stages.entry(ring).or_default()[1].push_back(fill);
        Ok(())
    }

    pub(super) fn release(&mut self, ring: Dim, kept: u32) -> Outcome {
        let held = &mut self.rings.stages.entry(ring).or_default()[1];
        let freed = if held.len() > kept as usize { held.pop_front() } else { None };
        for (target, _) in freed.into_iter().flat_map(|fill| fill.elements).flatten() {
            self.check_unread(target)?;
            let scalar = self.program.buffer(target.buffer).scalar;
            self.memory(target).erase(scalar, target.index);
        }
        Ok(())
    }

    /// A copy must not outlive its workgroup's LDS.
    pub(super) fn end_rings(&mut self) -> Outcome {
        let Rings { waiting, stages, .. } = std::mem::take(&mut self.rings);
        let left = stages.values().flat_map(|own| &own[0]).chain(&waiting).min_by_key(|fill| fill.ring);
        left.map_or(Ok(()), |fill| Err(fault(&fill.op.origin, "nothing receives what this fills".to_owned())))
    }
}
