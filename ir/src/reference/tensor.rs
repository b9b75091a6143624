//! The meaning of `dft` steps, maps, and the operations that maps share with tile kernels.

use super::element::{self, Certainty, Element, Number};
use super::fourier::Fourier;
use super::memory::Array;
use super::products::{Factor, Summation};
use super::races::{Deed, Party, Races};
use super::{Heap, Outcome, ReferenceError, data_index, elementwise, fault, in_bounds, reduce, weights};
use crate::{
    AtomicOp, BoundMap, ContractHints, DftDirection, Diagnostic, Dim, Op, OpKind, Origin, Program, Relabel, Role,
    Scalar, Sizes, TensorDft, TensorMap, View, count_points, limits, try_for_each_point,
};
use rustc_hash::FxHashMap;

/// An element at each point of `dims`, in row-major order.
#[derive(Clone)]
pub(super) struct Tensor {
    pub dims: Vec<Dim>,
    pub elements: Array,
}

/// One point of an operation that follows a path.
struct Visit<'a> {
    /// The point's place in row-major order.
    number: usize,
    point: &'a [i128],
    /// The end of the path, if it is valid.
    end: Option<&'a [i128]>,
    /// That of the least certain index of a Data dimension.
    certainty: Certainty,
}

impl Visit<'_> {
    /// Whether rounding steers the place of a store.
    fn is_in_doubt(&self, heap: &Heap, program: &Program) -> Outcome<bool> {
        match self.certainty {
            Certainty::Undefined => Err(heap.undefined(program, "the index of a store")),
            certainty => Ok(!certainty.is_certain()),
        }
    }

    /// The operation's result, given what it has found by the reference's own indices.
    fn result(&self, scalar: Scalar, found: Element) -> Element {
        if self.certainty.is_certain() { found } else { element::steered(scalar, found, self.certainty) }
    }
}

pub(super) struct Evaluation<'a> {
    pub program: &'a Program,
    pub sizes: &'a Sizes,
    pub heap: &'a mut Heap,
    /// In a tile kernel, the index of each workgroup and loop dimension.
    pub outer: FxHashMap<Dim, i128>,
    /// In a tile kernel, the accesses so far, and the workgroup in hand.
    pub races: Option<(Races, Party)>,
    maps: FxHashMap<(Vec<Dim>, Vec<Dim>), BoundMap>,
    /// Those that a contraction may be given.
    instructions: &'a [&'static crate::MatrixInstruction],
}

impl<'a> Evaluation<'a> {
    pub fn new(program: &'a Program, sizes: &'a Sizes, hardware: super::Hardware<'a>, heap: &'a mut Heap) -> Self {
        let (outer, maps, instructions) = (FxHashMap::default(), FxHashMap::default(), hardware.matrix_instructions);
        Self { program, sizes, heap, outer, races: None, maps, instructions }
    }

    /// Every size has been checked to have a value.
    pub fn sizes_of(&self, dims: &[Dim]) -> Vec<i128> {
        dims.iter().map(|&dim| self.program.exprs().eval(self.program[dim].size, self.sizes).unwrap_or(1)).collect()
    }

    /// A tensor of zeros, unless it is past the limit.
    fn zeros(&self, scalar: Scalar, dims: &[Dim], origin: &Origin) -> Outcome<Tensor> {
        let points = count_points(&self.sizes_of(dims));
        if points > limits::REFERENCE_POINTS {
            return Err(ReferenceError::TooLarge(Diagnostic::new(
                origin.position,
                format!("the reference evaluates a `dft` or a `map` of at most {} points", limits::REFERENCE_POINTS),
            )));
        }
        Ok(Tensor { dims: dims.to_vec(), elements: Array::zeros(scalar, points as usize) })
    }

    /// The tensor that has `element` of each point.
    fn tabulate(
        &self,
        scalar: Scalar,
        dims: &[Dim],
        origin: &Origin,
        element: impl Fn(&[i128]) -> Element,
    ) -> Outcome<Tensor> {
        let (mut tensor, mut number) = (self.zeros(scalar, dims, origin)?, 0);
        try_for_each_point(&self.sizes_of(dims), |point| -> Outcome {
            tensor.elements.set(number, element(point));
            number += 1;
            Ok(())
        })?;
        Ok(tensor)
    }

    /// The elements of `tensor` at each point of `dims`, which include its own.
    fn spread<'t>(&self, tensor: &'t Tensor, dims: &[Dim]) -> impl Fn(&[i128]) -> Element + use<'t> {
        let shape = self.sizes_of(&tensor.dims);
        let stride = |dim: &Dim| {
            tensor.dims.iter().position(|own| own == dim).map_or(0, |axis| count_points(&shape[axis + 1..]) as usize)
        };
        let strides: Vec<usize> = dims.iter().map(stride).collect();
        move |point| {
            tensor.elements.get(point.iter().zip(&strides).map(|(&index, stride)| index as usize * stride).sum())
        }
    }

    /// `tensor` over `dims`, which include its own.
    pub fn arranged(&self, tensor: &Tensor, dims: &[Dim], origin: &Origin) -> Outcome<Tensor> {
        self.tabulate(tensor.elements.scalar, dims, origin, self.spread(tensor, dims))
    }

    /// Visits each point of `dims`, with the end of the path from there. `indices` serve its Data dimensions.
    fn follow(
        &mut self,
        (from, to): (&[Dim], &[Dim]),
        dims: &[Dim],
        indices: &[&Tensor],
        mut visit: impl FnMut(&mut Heap, Visit<'_>) -> Outcome,
    ) -> Outcome {
        let program = self.program;
        let mut map = match self.maps.remove(&(from.to_vec(), to.to_vec())) {
            Some(map) => map,
            None => program.map(&program.route(from, to)?)?.bind(self.sizes)?,
        };
        let places: Vec<Option<usize>> = from.iter().map(|dim| dims.iter().position(|own| own == dim)).collect();
        let data = (0..from.len()).filter(|&start| program[from[start]].role == Role::Data);
        let data: Vec<_> =
            data.zip(indices).map(|(start, index)| (start, index.elements.scalar, self.spread(index, dims))).collect();
        let mut start: Vec<i128> = from.iter().map(|dim| self.outer.get(dim).copied().unwrap_or(0)).collect();
        let mut number = 0;
        try_for_each_point(&self.sizes_of(dims), |point| {
            start
                .iter_mut()
                .zip(&places)
                .for_each(|(index, place)| *index = place.map_or(*index, |place| point[place]));
            let (mut is_in_range, mut certainty) = (true, Certainty::Exact);
            for (place, scalar, index) in &data {
                let [index, _] = index(point);
                let checked = data_index(*scalar, index, map.shape()[*place]);
                start[*place] = checked.unwrap_or(0);
                is_in_range &= checked.is_some();
                certainty = certainty.max(index.certainty);
            }
            let end = if is_in_range { map.eval(&start)? } else { None };
            number += 1;
            visit(self.heap, Visit { number: number - 1, point, end, certainty })
        })?;
        self.maps.insert((from.to_vec(), to.to_vec()), map);
        Ok(())
    }

    /// Like [`follow`](Self::follow), with the element that `view` reaches.
    fn reach(
        &mut self,
        (view, deed, origin): (&View, Deed, &Origin),
        dims: &[Dim],
        indices: &[&Tensor],
        mut visit: impl FnMut(&mut Heap, &Visit<'_>, Option<usize>) -> Outcome,
    ) -> Outcome {
        let info = self.program.buffer(view.buffer);
        let length = self.sizes_of(&[info.dim])[0] as usize;
        let (owner, bytes, mut races) = (self.program.memory_of(view.buffer), info.scalar.bytes(), self.races.take());
        let outcome = self.follow((&view.path.from, &[view.path.to]), dims, indices, |heap, at| {
            let outside = |index: i128| {
                let (point, name) = (at.point, &info.name);
                fault(origin, format!("at {point:?} it reaches element {index} of `{name}`, which has {length}"))
            };
            let index = at.end.map(|end| in_bounds(end[0], length).ok_or_else(|| outside(end[0]))).transpose()?;
            if let Some(((races, party), index)) = races.as_mut().zip(index)
                && let Some((rival, _)) = races.record(*party, deed, (0, owner), index * bytes..(index + 1) * bytes)
            {
                let who = format!("workgroups {} and {}", rival.workgroup, party.workgroup);
                let what = format!("element {index} of `{}`, and one changes it", info.name);
                return Err(fault(origin, format!("{who} reach {what}; they run in any order, so that is a race")));
            }
            visit(heap, &at, index)
        });
        self.races = races;
        outcome
    }

    fn load(&mut self, view: &View, dims: &[Dim], indices: &[&Tensor], origin: &Origin) -> Outcome<Tensor> {
        let (program, scalar) = (self.program, self.program.buffer(view.buffer).scalar);
        let mut tensor = self.zeros(scalar, dims, origin)?;
        self.reach((view, Deed::Read, origin), dims, indices, |heap, at, index| {
            tensor.elements.set(at.number, at.result(scalar, heap.read(program, view, index, origin)));
            Ok(())
        })?;
        Ok(tensor)
    }

    /// Returns whether the place of some element is in doubt.
    pub fn store(&mut self, view: &View, tensor: &Tensor, indices: &[&Tensor], origin: &Origin) -> Outcome<bool> {
        if view.mode.atomic().is_some() {
            return Ok(self.update(view, &tensor.dims, &[&[tensor], indices].concat(), origin)?.1);
        }
        let (program, scalar, mut is_in_doubt) = (self.program, tensor.elements.scalar, false);
        let deed = if indices.is_empty() { Deed::Change } else { Deed::Update };
        self.reach((view, deed, origin), &tensor.dims, indices, |heap, at, index| {
            is_in_doubt |= at.is_in_doubt(heap, program)?;
            let mut element = tensor.elements.get(at.number);
            match index.map(|index| (program.memory_of(view.buffer), index * scalar.bytes())) {
                Some(place) if deed == Deed::Update => {
                    let old = heap.memory(program, view.buffer).get(scalar, place.1 / scalar.bytes());
                    element = heap.updates.scatter(place, scalar, old, element);
                }
                place => place.into_iter().for_each(|place| heap.updates.restart(place)),
            }
            heap.write(program, view, index, element);
            Ok(())
        })?;
        Ok(is_in_doubt)
    }

    /// An atomic. Returns what the elements held, which depends on the order, and whether the place of some is in doubt.
    pub fn update(
        &mut self,
        view: &View,
        dims: &[Dim],
        operands: &[&Tensor],
        origin: &Origin,
    ) -> Outcome<(Tensor, bool)> {
        let (program, scalar, op) =
            (self.program, operands[0].elements.scalar, view.mode.atomic().unwrap_or(AtomicOp::Exchange));
        let (values, indices) = operands.split_at(1 + usize::from(op == AtomicOp::CompareAndSwap));
        let values: Vec<_> = values.iter().map(|value| self.spread(value, dims)).collect();
        let (mut held, mut is_in_doubt) = (self.zeros(scalar, dims, origin)?, false);
        self.reach((view, Deed::Update, origin), dims, indices, |heap, at, index| {
            is_in_doubt |= at.is_in_doubt(heap, program)?;
            let Some(element) = index else { return Ok(()) };
            let (old, place) =
                (heap.read(program, view, index, origin), (program.memory_of(view.buffer), element * scalar.bytes()));
            let new =
                heap.updates.apply(place, op, scalar, old, &Vec::from_iter(values.iter().map(|value| value(at.point))));
            heap.write(program, view, index, new);
            held.elements.set(at.number, element::steered(scalar, old, Certainty::Bounded));
            Ok(())
        })?;
        Ok((held, is_in_doubt))
    }

    fn fourier(&self, direction: DftDirection, axes: [&[Dim]; 2], result: Scalar) -> Fourier {
        let shape = |dims: &[Dim]| self.sizes_of(dims).into_iter().map(|size| size as usize).collect();
        Fourier::new(direction, axes.map(shape), result)
    }

    pub fn dft(&mut self, dft: &TensorDft) -> Outcome {
        let [from, to] = [0, 1].map(|side| Vec::from_iter(dft.axes.iter().map(|axis| axis[side])));
        let batch: Vec<Dim> = dft.source.path.from.iter().copied().filter(|dim| !from.contains(dim)).collect();
        let scalar = self.program.buffer(dft.destination.buffer).scalar;
        let mut result = self.zeros(scalar, &[&batch[..], &to].concat(), &dft.origin)?;
        if result.elements.len() == 0 {
            return Ok(());
        }
        let input = self.load(&dft.source, &[&batch[..], &from].concat(), &[], &dft.origin)?;
        result.elements = self.fourier(dft.direction, [&from, &to], scalar).batch(&input.elements);
        self.store(&dft.destination, &result, &[], &dft.origin).map(drop)
    }

    fn contract(
        &self,
        operands: &[&Tensor],
        (over, hints): (&[Dim], &ContractHints),
        dims: &[Dim],
        origin: &Origin,
    ) -> Outcome<Tensor> {
        let (a, b) = (operands[0], operands[1]);
        let having = |wanted: &[[bool; 2]]| -> Vec<Dim> {
            let has = |dim: &Dim| [a, b].map(|operand| operand.dims.contains(dim));
            dims.iter().copied().filter(|dim| wanted.contains(&has(dim))).collect()
        };
        let [batch, rows, columns] = [&[[true; 2], [false; 2]][..], &[[true, false]], &[[false, true]]].map(having);
        let summation = Summation {
            scalar: a.elements.scalar,
            is_ordered: self.sizes_of(over).into_iter().filter(|&size| size > 1).count() <= 1,
            names_instruction: hints.instruction.is_some(),
            coarse_bits: (hints.instruction.as_ref().map_or(self.instructions, std::slice::from_ref).iter())
                .filter(|own| own.input == a.elements.scalar)
                .find_map(|own| own.coarse_bits),
        };
        let mut result = self.zeros(summation.accumulator(), &[&batch[..], &rows, &columns].concat(), origin)?;
        let [count, depth] = [&batch, over].map(|dims| count_points(&self.sizes_of(dims)) as usize);
        if depth == 0 || result.elements.len() == 0 {
            return self.arranged(&result, dims, origin);
        }
        let factor = |operand: &Tensor, own: &[Dim]| -> Outcome<Factor> {
            let factor = Factor::new(&self.arranged(operand, &[&batch, own, over].concat(), origin)?.elements, depth);
            let has_scales = self.program.buffers().any(|(_, info)| info.scalar == crate::Scalar::E8M0);
            Ok(if has_scales { factor.with_doubtful_infinities() } else { factor })
        };
        let starts = operands.get(2).map(|starts| self.arranged(starts, &result.dims, origin)).transpose()?;
        let starts = starts.as_ref().map(|starts| &starts.elements);
        result.elements = summation.products([&factor(a, &rows)?, &factor(b, &columns)?], count, starts);
        self.arranged(&result, dims, origin)
    }

    fn relabel(&mut self, relabel: &Relabel, operand: &Tensor, dims: &[Dim], origin: &Origin) -> Outcome<Tensor> {
        let kept = |dim: &Dim| if relabel.axes.contains(dim) { relabel.to[0] } else { *dim };
        let element = self.spread(operand, &Vec::from_iter(dims.iter().map(kept).chain(relabel.axes.iter().copied())));
        let ends = self.program.static_shape(&relabel.to);
        let mut result = self.zeros(operand.elements.scalar, dims, origin)?;
        self.follow((&relabel.from, &relabel.to), dims, &[], |_, Visit { number, point, end, .. }| {
            let Some(end) = end else { return Ok(()) };
            if end.iter().zip(&ends).any(|(index, &size)| !(0..size).contains(index)) {
                return Err(fault(origin, format!("at {point:?} the `relabel` reaches outside its operand")));
            }
            result.elements.set(number, element(&[point, end].concat()));
            Ok(())
        })?;
        Ok(result)
    }

    /// The result, of type `scalar` and over `dims`, of any operation but a store.
    pub fn operation(&mut self, op: &Op, scalar: Scalar, dims: &[Dim], operands: &[&Tensor]) -> Outcome<Tensor> {
        let origin = &op.origin;
        match &op.kind {
            OpKind::Load(view) => self.load(view, dims, operands, origin),
            OpKind::Coordinate(_, path) | OpKind::Valid(path) => {
                let mut result = self.zeros(scalar, dims, origin)?;
                self.follow((&path.from, &[path.to]), dims, operands, |_, at| {
                    let index =
                        if scalar == Scalar::Bool { at.end.is_some().into() } else { at.end.map_or(0, |end| end[0]) };
                    let found = [Number::exact(scalar.truncate(index.cast_unsigned())), Number::default()];
                    result.elements.set(at.number, at.result(scalar, found));
                    Ok(())
                })?;
                Ok(result)
            }
            OpKind::Contract(over, hints) => self.contract(operands, (over, hints), dims, origin),
            OpKind::ReduceOver(_, over) | OpKind::ArgReduce(_, over) | OpKind::ScanOver(_, over) => {
                let kept: Vec<Dim> = dims.iter().copied().filter(|dim| !over.contains(dim)).collect();
                let rows = self.arranged(operands[0], &[&kept[..], over].concat(), origin)?;
                let counts = [&kept, over].map(|dims| count_points(&self.sizes_of(dims)) as usize);
                let result = match op.kind {
                    OpKind::ArgReduce(extreme, _) => {
                        Tensor { dims: kept, elements: reduce::places(extreme, &rows.elements, counts) }
                    }
                    OpKind::ScanOver(op, _) => {
                        Tensor { elements: reduce::rows(op, &rows.elements, counts, true), ..rows }
                    }
                    OpKind::ReduceOver(op, _) => {
                        Tensor { dims: kept, elements: reduce::rows(op, &rows.elements, counts, false) }
                    }
                    _ => rows,
                };
                self.arranged(&result, dims, origin)
            }
            OpKind::Layout(_) => self.arranged(operands[0], dims, origin),
            OpKind::Relabel(relabel) => self.relabel(relabel, operands[0], dims, origin),
            &OpKind::Dft(direction, axis, _) => {
                let order = Vec::from_iter(dims.iter().copied().filter(|&dim| dim != axis).chain([axis]));
                let mut lines = self.arranged(operands[0], &order, origin)?;
                lines.elements = self.fourier(direction, [&[axis]; 2], scalar).batch(&lines.elements);
                self.arranged(&lines, dims, origin)
            }
            kind => {
                let types = [operands.first().map_or(scalar, |first| first.elements.scalar), scalar];
                let operands: Vec<_> = operands.iter().map(|operand| self.spread(operand, dims)).collect();
                self.tabulate(scalar, dims, origin, |point| {
                    let operand = |place: usize| operands.get(place).map_or_else(Element::default, |own| own(point));
                    elementwise::compute(kind, types, std::array::from_fn(operand))
                        .expect("a map has no other operation")
                })
            }
        }
    }

    /// `is_weight` tells the results that [`weights::find`] has found.
    pub fn map(&mut self, map: &TensorMap, is_weight: impl Fn(crate::Value) -> bool) -> Outcome {
        // All loads come before all stores.
        let mut ops: Vec<(&Op, Vec<Dim>)> = map.ops().iter().zip(map.domains(self.program)).collect();
        ops.sort_by_key(|(op, _)| op.results.is_empty());
        let last_uses: FxHashMap<_, usize> = (0..)
            .zip(&ops)
            .flat_map(|(number, (op, _))| op.operands.iter().map(move |&value| (value, number)))
            .collect();
        let (mut values, mut in_doubt) = (FxHashMap::default(), Vec::new());
        for (number, (op, dims)) in ops.iter().enumerate() {
            let operands: Vec<&Tensor> = op.operands.iter().map(|value| &values[value]).collect();
            if let OpKind::Store(view) = &op.kind {
                let stored = self.arranged(operands[0], dims, &op.origin)?;
                in_doubt.extend(self.store(view, &stored, &operands[1..], &op.origin)?.then_some(view.buffer));
            } else {
                let scalar = map.type_of(op.results[0]).scalar;
                let mut result = self.operation(op, scalar, dims, &operands)?;
                for place in (0..result.elements.len()).take_while(|_| is_weight(op.results[0])) {
                    let [number, rest] = result.elements.get(place);
                    result.elements.set(place, [weights::loosened(&op.kind, scalar, number), rest]);
                }
                values.insert(op.results[0], result);
            }
            op.operands.iter().filter(|value| last_uses[value] == number).for_each(|value| _ = values.remove(value));
        }
        for buffer in in_doubt {
            self.heap.memory(self.program, buffer).forget(self.program.buffer(buffer).scalar);
        }
        Ok(())
    }
}
