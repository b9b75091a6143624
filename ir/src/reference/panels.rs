//! The reads of LDS that go on in the background: those of matrix instructions, and of bulk copies to device memory.

use super::accesses::Target;
use super::kernel::Workgroup;
use super::memory::Array;
use super::races::Deed;
use super::{Outcome, fault};
use crate::{AccessMode, Buffer, MatrixInstruction, Op, Panel, View};
use rustc_hash::FxHashMap;

/// What is being read, by the memory's owner and the element's first byte.
pub(super) type Reads<'a> = FxHashMap<(Buffer, usize), Target<'a>>;

impl<'a> Workgroup<'a> {
    pub(super) fn first_byte(&self, Target { buffer, index, .. }: Target<'_>) -> (Buffer, usize) {
        (self.program.memory_of(buffer), index * self.program.buffer(buffer).scalar.bytes())
    }

    /// Refuses a change to an element that is being read.
    pub(super) fn check_unread(&self, target: Target<'_>) -> Outcome {
        let ((owner, first), bytes) = (self.first_byte(target), self.program.buffer(target.buffer).scalar.bytes());
        let is_among = |reads: &Reads<'_>| (first..first + bytes).any(|byte| reads.contains_key(&(owner, byte)));
        if self.own.multiplying.iter().any(is_among) {
            return self.refuse(target, "an `mma` may still be reading; `await mma` first");
        } else if !self.own.storing.is_empty() && is_among(&self.own.storing) {
            return self.refuse(target, "a `bulk` copy may still be reading; `await bulk` first");
        }
        Ok(())
    }

    /// The element at `index` of the LDS that `start` lies in.
    fn beside(&self, start: Target<'a>, index: u64) -> Outcome<Target<'a>> {
        let length = self.program.static_size(self.program.buffer(start.buffer).dim).unwrap_or(0);
        let target = Target { index: index as usize, ..start };
        if index < length { Ok(target) } else { self.refuse(target, &format!("has {length}")) }
    }

    /// The fragments of one operand of an `mma` from LDS. It goes on reading them until [`finish_products`](Self::finish_products).
    pub(super) fn read_panels(
        &mut self,
        op: &'a Op,
        view: &'a View,
        (instruction, side): (&MatrixInstruction, usize),
        active: &[usize],
    ) -> Outcome<Array> {
        let (fragment, panel) = (instruction.fragments[side], Panel::of(instruction.input));
        let (starts, lanes) = (self.reach(op, view, false, active)?, instruction.lanes());
        let (count, is_transposed) = (starts.len() / active.len(), view.mode == AccessMode::TransposedPanels);
        let mut elements = Array::zeros(instruction.input, starts.len() * fragment.elements());
        for (slot, start) in &starts {
            let first = starts[slot.number - slot.workitem % lanes * count].1.map(|first| first.index);
            let Some(start) = start.filter(|start| Some(start.index) == first) else {
                return Err(fault(
                    &op.origin,
                    "all the lanes of an `mma` must name the same, valid `panels`".to_owned(),
                ));
            };
            let column = start.index as u64 % (Panel::PERIOD * panel.columns);
            if column >= if is_transposed { 1 } else { panel.columns }
                || !column.is_multiple_of(instruction.shape()[2] as u64)
            {
                return self.refuse(start, "no fragment of a panel starts at");
            }
            for element in 0..fragment.elements() {
                let point = fragment.point(slot.workitem % lanes, element).map(|index| index as u64);
                let target =
                    self.beside(start, panel.address(start.index as u64, [point[side], point[2]], is_transposed))?;
                elements.set(slot.number * fragment.elements() + element, self.read(target, view)?);
                let key = self.first_byte(target);
                self.own.multiplying.back_mut().map(|reads| reads.insert(key, target));
            }
        }
        Ok(elements)
    }

    /// Ends the reads of all but the latest `allowed` of those. Only a barrier from now on orders them.
    pub(super) fn finish_products(&mut self, allowed: usize) -> Outcome {
        let finished = self.own.multiplying.len().saturating_sub(allowed);
        let reads: Vec<Target<'a>> = self.own.multiplying.drain(..finished).flat_map(FxHashMap::into_values).collect();
        reads.into_iter().try_for_each(|target| self.check_order(target, Deed::Read))
    }

    /// Each element of a bulk copy's boxes: where it lies in LDS, and in device memory if it is valid there.
    pub(super) fn boxes(&mut self, op: &'a Op, views: &'a [View; 2]) -> Outcome<Vec<(Target<'a>, Option<Target<'a>>)>> {
        let is_store = views[1].mode == AccessMode::Bulk;
        let (far, near) = (&views[usize::from(is_store)], &views[usize::from(!is_store)]);
        let (elements, starts) = (self.reach(op, far, is_store, &[0])?, self.reach(op, near, !is_store, &[0])?);
        let (panel, mut pairs) = (Panel::of(self.program.buffer(far.buffer).scalar), Vec::new());
        for ((_, start), elements) in starts.iter().zip(elements.chunks(elements.len() / starts.len())) {
            let start = start.ok_or_else(|| fault(&op.origin, "the path to `panels` must be valid".to_owned()))?;
            if !(start.index as u64).is_multiple_of(Panel::PERIOD * panel.columns) {
                return self.refuse(start, "no box starts at");
            }
            for (position, (slot, target)) in (start.index as u64..).zip(elements) {
                if !slot.certainty.is_certain() {
                    self.doubt("the index of a copy", slot.certainty, [views[1].buffer])?;
                }
                pairs.push((self.beside(start, panel.swizzled(position))?, *target));
            }
        }
        Ok(pairs)
    }

    /// A bulk copy from LDS, which the first workitem makes. It goes on reading until [`finish_bulk`](Self::finish_bulk).
    pub(super) fn store_boxes(&mut self, op: &'a Op, views: &'a [View; 2]) -> Outcome {
        for (source, target) in self.boxes(op, views)? {
            let Some(target) = target else { continue };
            let element = self.read(source, &views[0])?;
            self.write(target, element)?;
            self.own.storing.insert(self.first_byte(source), source);
        }
        Ok(())
    }

    pub(super) fn finish_bulk(&mut self) -> Outcome {
        std::mem::take(&mut self.own.storing).into_values().try_for_each(|target| self.check_order(target, Deed::Read))
    }
}
