//! The meaning of a kernel's paths, loads and stores.

use super::element::{self, Certainty, Element, Number};
use super::kernel::Workgroup;
use super::memory::{Array, Memory};
use super::races::{Deed, Party};
use super::{Access, Outcome, ReferenceError, data_index, fault, in_bounds};
use crate::{
    AccessMode, Buffer, BufferRole, Dim, Op, Path, Role, Scalar, Value, View, count_points, limits, try_for_each_point,
    unflatten,
};

/// One element of an operation with a path.
pub(super) struct Slot {
    pub workitem: usize,
    /// Its place in a value.
    pub number: usize,
    /// The end of the path, if it is valid.
    index: Option<i128>,
    /// That of the least certain index of a Data dimension.
    pub certainty: Certainty,
}

/// One element that one workitem accesses.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub op: &'a Op,
    pub buffer: Buffer,
    pub workitem: usize,
    pub pe: usize,
    pub index: usize,
}

/// An element of an asynchronous store.
pub(super) type Deferred<'a> = (Target<'a>, Element);

impl<'a> Workgroup<'a> {
    pub(super) fn data_sizes(&self, from: &[Dim]) -> Outcome<Vec<i128>> {
        let size = |dim: Dim| Ok(self.program.exprs().eval(self.program[dim].size, self.sizes)?);
        self.program.data_dims(from).into_iter().map(size).collect()
    }

    /// The index that `value` gives to a slot of an operation on `count` elements if it is below `size`, and its certainty.
    pub(super) fn data_index(&self, value: Value, slot: usize, count: usize, size: i128) -> (Option<i128>, Certainty) {
        let [number, _] = self.held(value, slot / count, slot % count);
        (data_index(self.kernel.type_of(value).scalar, number, size), number.certainty)
    }

    /// Each element of each active workitem.
    fn follow(&mut self, op: &Op, (from, to): (&'a [Dim], Dim), active: &[usize]) -> Outcome<Vec<Slot>> {
        let program = self.program;
        let mut map = match self.maps.remove(&(from, to)) {
            Some(map) => map,
            None => program.map(&program.route(from, &[to])?)?.bind(self.sizes)?,
        };
        // Only a bulk view has plain dimensions, which run through a box.
        let plain = Vec::from_iter(from.iter().copied().filter(|&dim| program[dim].role.is_plain()));
        let in_box = count_points(&program.static_shape(&plain)) as usize;
        let registers = program.static_shape(&[program.registers(from), plain].concat());
        let (count, data_sizes) = (registers.iter().product::<i128>() as usize, self.data_sizes(from)?);
        let (mut found, mut point) = (Vec::new(), Vec::new());
        for &workitem in active {
            let ids = self.kernel.workitem_ids(workitem);
            let mut number = workitem * count;
            try_for_each_point(&registers, |element| -> Outcome {
                let (mut element, mut data) = (element.iter().copied(), op.indices().iter().zip(&data_sizes));
                let mut certainty = Certainty::Exact;
                point.clear();
                point.extend(from.iter().filter_map(|dim| match program[*dim].role {
                    Role::Workgroup(axis) => Some(self.ids[axis as usize]),
                    Role::Workitem(axis) => Some(ids[axis as usize]),
                    Role::Pe => Some(self.first_pe() + self.pe as i128),
                    Role::Register | Role::Linear | Role::User => element.next(),
                    Role::Data => data.next().and_then(|(&value, &size)| {
                        let (index, own) = self.data_index(value, number / in_box, count / in_box, size);
                        certainty = certainty.max(own);
                        index
                    }),
                    Role::Loop | Role::Lds => self.loops.get(dim).copied(),
                }));
                let image = if point.len() == from.len() { map.eval(&point)? } else { None };
                found.push(Slot { workitem, number, index: image.map(|image| image[0]), certainty });
                number += 1;
                Ok(())
            })?;
        }
        self.maps.insert((from, to), map);
        Ok(found)
    }

    fn give(&mut self, op: &Op, slot: &Slot, found: Element) {
        let result = &mut self.own.values[op.results[0].index()];
        let is_certain = slot.certainty.is_certain();
        result
            .set(slot.number, if is_certain { found } else { element::steered(result.scalar, found, slot.certainty) });
    }

    /// Runs a `coordinate` or a `valid`.
    pub(super) fn locate(&mut self, op: &Op, path: &'a Path, active: &[usize]) -> Outcome {
        let scalar = self.kernel.type_of(op.results[0]).scalar;
        for slot in self.follow(op, (&path.from, path.to), active)? {
            let index = if scalar == Scalar::Bool { slot.index.is_some().into() } else { slot.index.unwrap_or(0) };
            self.give(op, &slot, element::exact(scalar, scalar.truncate(index.cast_unsigned())));
        }
        Ok(())
    }

    fn complaint(&self, op: &Op, buffer: Buffer, (workitem, index): (usize, i128), what: &str) -> ReferenceError {
        let who = format!("in kernel `{}`, workitem {workitem} of workgroup {:?}", self.kernel.name, self.ids);
        let name = &self.program.buffer(buffer).name;
        fault(&op.origin, format!("{who} reaches element {index} of `{name}`, which {what}"))
    }

    pub(super) fn refuse<T>(&self, target: Target<'_>, what: &str) -> Outcome<T> {
        let index = target.index % self.member_stride(target.buffer).unwrap_or(usize::MAX);
        Err(self.complaint(target.op, target.buffer, (target.workitem, index as i128), what))
    }

    /// The copies that a cluster has of some LDS are kept as one memory, so many elements apart.
    fn member_stride(&self, buffer: Buffer) -> Option<usize> {
        let program = self.program;
        (self.kernel.across > 1 && self.is_lds(buffer)).then(|| {
            let aliases = program.buffers().filter(|own| program.memory_of(own.0) == program.memory_of(buffer));
            let bytes =
                aliases.map(|(_, info)| program.static_size(info.dim).unwrap_or(0) as usize * info.scalar.bytes());
            bytes.fold(1, usize::max).next_multiple_of(16) / program.buffer(buffer).scalar.bytes()
        })
    }

    fn is_lds(&self, buffer: Buffer) -> bool {
        self.program.buffer(buffer).role == BufferRole::Lds
    }

    pub(super) fn memory(&mut self, Target { buffer, pe, index, .. }: Target<'_>) -> &mut Memory {
        if !self.is_lds(buffer) {
            return self.heaps[pe].memory(self.program, buffer);
        }
        let lds = self.own.lds.entry(self.program.memory_of(buffer)).or_default();
        lds.grow((index + 1) * self.program.buffer(buffer).scalar.bytes());
        lds
    }

    pub(super) fn check_order(&mut self, target: Target<'_>, deed: Deed) -> Outcome {
        let Target { buffer, workitem, pe, index, .. } = target;
        let size = self.kernel.workgroup_size();
        let id = if self.kernel.across > 1 { workitem / size * limits::WORKITEMS + workitem % size } else { workitem };
        let party = Party { workgroup: self.place, pe: self.pe as u16, workitem: id as u16 };
        let (owner, bytes) = (self.program.memory_of(buffer), self.program.buffer(buffer).scalar.bytes());
        if deed != Deed::Read {
            self.check_unread(target)?;
        }
        let Some((rival, its_deed)) = self.races.record(party, deed, (pe, owner), index * bytes..(index + 1) * bytes)
        else {
            return Ok(());
        };
        let verb = if its_deed == Deed::Read { "reads" } else { "changes" };
        let mut ids = unflatten(rival.workgroup.into(), self.grid);
        ids.reverse();
        let what = match rival {
            Party { pe, .. } if pe != party.pe => {
                format!("PE {pe} {verb}; that is a race, since nothing orders the PEs")
            }
            Party { workgroup, .. } if workgroup != party.workgroup => {
                format!("workgroup {ids:?} {verb}; workgroups run in any order, so that is a race")
            }
            Party { workitem: id, .. } => {
                let workitem = usize::from(id) / limits::WORKITEMS * size + usize::from(id) % limits::WORKITEMS;
                format!("workitem {workitem} {verb}; that is a race, since no barrier orders the two")
            }
        };
        self.refuse(target, &what)
    }

    pub(super) fn read(&mut self, target: Target<'_>, view: &View) -> Outcome<Element> {
        self.check_order(target, Deed::Read)?;
        let scalar = self.program.buffer(target.buffer).scalar;
        let element = if self.is_lds(target.buffer) {
            let lds = self.memory(target);
            if !lds.is_written(scalar, target.index) {
                return self.refuse(target, "nothing has written");
            }
            lds.get(scalar, target.index)
        } else {
            self.heaps[target.pe].read(self.program, view, Some(target.index), &target.op.origin)
        };
        let is_in_doubt =
            self.in_doubt.iter().any(|&own| self.program.memory_of(own) == self.program.memory_of(view.buffer));
        Ok(if is_in_doubt { element::steered(scalar, element, Certainty::Bounded) } else { element })
    }

    pub(super) fn write(&mut self, target: Target<'_>, element: Element) -> Outcome {
        let scalar = self.program.buffer(target.buffer).scalar;
        let memory = self.memory(target);
        let is_same = memory.is_written(scalar, target.index)
            && element::bits_of(scalar, memory.get(scalar, target.index)) == element::bits_of(scalar, element);
        memory.set(scalar, target.index, element);
        self.heaps[target.pe].updates.restart((self.program.memory_of(target.buffer), target.index * scalar.bytes()));
        self.check_order(target, if is_same { Deed::Rewrite } else { Deed::Change })
    }

    /// Adds to a semaphore, or takes from it.
    fn synchronise(&mut self, target: Target<'_>, mode: AccessMode, [amount, _]: Element) -> Outcome {
        let scalar = self.program.buffer(target.buffer).scalar;
        let [held, _] = self.memory(target).get(scalar, target.index);
        let left = if mode == AccessMode::Signal {
            self.races.signal(self.pe);
            Some(scalar.truncate(held.bits + amount.bits))
        } else {
            self.races.wait(self.pe);
            held.bits.checked_sub(amount.bits)
        };
        let Some(left) = left else { return self.refuse(target, "no earlier operation has signalled") };
        self.memory(target).set(scalar, target.index, [Number::exact(left), Number::default()]);
        Ok(())
    }

    /// Finishes all but the latest `allowed` asynchronous stores.
    pub(super) fn finish_stores(&mut self, allowed: usize) -> Outcome {
        let finished = self.own.unfinished.len().saturating_sub(allowed);
        let stores: Vec<Deferred<'a>> = self.own.unfinished.drain(..finished).flatten().collect();
        stores.into_iter().try_for_each(|(target, element)| self.write(target, element))
    }

    /// Finishes the latest asynchronous store, which sends each workgroup so many `elements`.
    pub(super) fn collect(&mut self, op: &Op, elements: usize) -> Outcome {
        let mut received = vec![0; self.kernel.across as usize];
        for (target, element) in self.own.unfinished.pop_back().unwrap_or_default() {
            let (scalar, member) = (
                self.program.buffer(target.buffer).scalar,
                target.index / self.member_stride(target.buffer).unwrap_or(usize::MAX),
            );
            received[member] += 1;
            self.memory(target).set(scalar, target.index, element);
            let party =
                Party { workgroup: self.place, pe: self.pe as u16, workitem: (member * limits::WORKITEMS) as u16 };
            let bytes = target.index * scalar.bytes()..(target.index + 1) * scalar.bytes();
            self.races.collect(party, self.program.memory_of(target.buffer), bytes);
        }
        let Some(member) = received.iter().position(|&own| own != elements) else { return Ok(()) };
        Err(fault(
            &op.origin,
            format!("workgroup {member} of the cluster collects {elements} elements, and is sent {}", received[member]),
        ))
    }

    /// Each element of an access, with what it reaches if it is valid.
    pub(super) fn reach(
        &mut self,
        op: &'a Op,
        view: &'a View,
        is_write: bool,
        active: &[usize],
    ) -> Outcome<Vec<(Slot, Option<Target<'a>>)>> {
        let (buffer, scalar) = (view.buffer, self.program.buffer(view.buffer).scalar);
        let length = (self.program.part_bytes(buffer, self.sizes)? / scalar.bytes() as u128) as usize;
        let mut peers =
            view.peer.map(|peer| self.follow(op, (&view.path.from, peer), active)).transpose()?.map(Vec::into_iter);
        let (mut reached, stride) = (Vec::new(), self.member_stride(buffer));
        let (own_pe, size) = (self.first_pe() + self.pe as i128, self.kernel.workgroup_size());
        for slot in self.follow(op, (&view.path.from, view.path.to), active)? {
            let own = if stride.is_some() { (slot.workitem / size) as i128 } else { own_pe };
            let peer = peers.as_mut().and_then(Iterator::next).map_or(Some(own), |peer| peer.index);
            let Some((peer, index)) = peer.zip(slot.index) else {
                reached.push((slot, None));
                continue;
            };
            let (pe, member) = if stride.is_some() { (own_pe, peer) } else { (peer, 0) };
            let member = in_bounds(member, self.kernel.across as usize)
                .ok_or_else(|| fault(&op.origin, format!("the cluster has no workgroup {member}")))?;
            let pe = in_bounds(pe - self.first_pe(), self.heaps.len())
                .ok_or_else(|| fault(&op.origin, format!("there is no PE {pe} within reach")))?;
            let outside = || self.complaint(op, buffer, (slot.workitem, index), &format!("has {length}"));
            let index = in_bounds(index, length).ok_or_else(outside)? + member * stride.unwrap_or(0);
            if !self.is_lds(buffer) {
                (self.observe)(Access {
                    step: self.step,
                    workgroup: self.ids.map(|id| id as u32),
                    workitem: slot.workitem as u32,
                    buffer,
                    is_write,
                    element: index as u64,
                });
            }
            let target = Target { op, buffer, workitem: slot.workitem, pe, index };
            reached.push((slot, Some(target)));
        }
        Ok(reached)
    }

    /// What each workitem reads through a view that has no run-time index.
    pub(super) fn gather(&mut self, op: &'a Op, view: &'a View, active: &[usize]) -> Outcome<Array> {
        let count: i128 = self.program.static_shape(&self.program.registers(&view.path.from)).iter().product();
        let mut elements = Array::zeros(self.program.scalar_of(view), count as usize * self.kernel.workitems());
        for (slot, target) in self.reach(op, view, false, active)? {
            elements.set(slot.number, target.map(|target| self.fetch(target, view)).transpose()?.unwrap_or_default());
        }
        Ok(elements)
    }

    /// An element, or the byte that it starts in if the view asks for that.
    pub(super) fn fetch(&mut self, target: Target<'a>, view: &View) -> Outcome<Element> {
        if view.mode != AccessMode::Bytes {
            return self.read(target, view);
        }
        let bits = self.program.buffer(view.buffer).scalar.bits() as usize;
        let start = target.index * bits / 8 * 8;
        let [low, high] = [0, 1].map(|next| self.read(Target { index: start / bits + next, ..target }, view));
        let both = low?[0].bits | high?[0].bits << bits;
        Ok(super::element::exact(crate::Scalar::U8, both >> (start % bits) & 0xff))
    }

    pub(super) fn load(&mut self, op: &'a Op, view: &'a View, active: &[usize]) -> Outcome {
        for (slot, target) in self.reach(op, view, false, active)? {
            let element = target.map(|target| self.fetch(target, view)).transpose()?;
            self.give(op, &slot, element.unwrap_or_default());
        }
        if view.mode.loads_matrices() {
            self.deal_matrices(op, view.mode);
        }
        Ok(())
    }

    /// An atomic. What it finds depends on the order, so its result is in doubt.
    pub(super) fn update(&mut self, op: &'a Op, view: &'a View, active: &[usize]) -> Outcome {
        let (scalar, Some(kind)) = (self.program.buffer(view.buffer).scalar, view.mode.atomic()) else { return Ok(()) };
        let (values, count) =
            (&op.operands[..op.operands.len() - op.indices().len()], self.kernel.type_of(op.operands[0]).count);
        for (slot, target) in self.reach(op, view, true, active)? {
            if !slot.certainty.is_certain() {
                self.doubt("the index of a store", slot.certainty, [view.buffer])?;
            }
            let mut found = Element::default();
            if let Some(target) = target {
                self.check_order(target, Deed::Update)?;
                if self.is_lds(view.buffer) && !self.memory(target).is_written(scalar, target.index) {
                    return self.refuse(target, "nothing has written");
                }
                let operands: Vec<Element> =
                    values.iter().map(|&value| self.held(value, slot.workitem, slot.number % count)).collect();
                let (old, place) = (
                    self.memory(target).get(scalar, target.index),
                    (self.program.memory_of(view.buffer), target.index * scalar.bytes()),
                );
                let new = self.heaps[target.pe].updates.apply(place, kind, scalar, old, &operands);
                self.memory(target).set(scalar, target.index, new);
                found = element::steered(scalar, old, Certainty::Bounded);
            }
            if !op.results.is_empty() {
                self.give(op, &slot, found);
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, op: &'a Op, view: &'a View, elements: &Array, active: &[usize]) -> Outcome {
        let mut deferred = Vec::new();
        for (slot, target) in self.reach(op, view, true, active)? {
            if !slot.certainty.is_certain() {
                self.doubt("the index of a store", slot.certainty, [view.buffer])?;
            }
            let (Some(target), element) = (target, elements.get(slot.number)) else { continue };
            match view.mode {
                AccessMode::Signal | AccessMode::Wait => self.synchronise(target, view.mode, element)?,
                AccessMode::Scatter => {
                    let (scalar, memory) = (elements.scalar, self.program.memory_of(view.buffer));
                    let old = self.memory(target).get(scalar, target.index);
                    let new = self.heaps[target.pe].updates.scatter(
                        (memory, target.index * scalar.bytes()),
                        scalar,
                        old,
                        element,
                    );
                    self.memory(target).set(scalar, target.index, new);
                    self.check_order(target, Deed::Update)?;
                }
                AccessMode::Async => {
                    self.memory(target).erase(elements.scalar, target.index);
                    self.check_order(target, Deed::Change)?;
                    deferred.push((target, element));
                }
                AccessMode::Plain
                | AccessMode::Atomic(_)
                | AccessMode::Matrices
                | AccessMode::TransposedMatrices
                | AccessMode::Columns
                | AccessMode::Bytes
                | AccessMode::Bulk
                | AccessMode::Multicast
                | AccessMode::Panels
                | AccessMode::TransposedPanels => self.write(target, element)?,
            }
        }
        if view.mode == AccessMode::Async {
            self.own.unfinished.push_back(deferred);
        }
        Ok(())
    }
}
