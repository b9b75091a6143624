//! The meaning of transforms and maps. Transforms are computed by rustfft, in double precision.

use super::kernel::Outcome;
use super::{Rounding, arithmetic, fault, in_bounds};
use crate::{
    DftDirection, Dim, Op, OpKind, Origin, Program, Role, Scalar, Sizes, TensorDft, TensorMap, View, count_points,
    limits, try_for_each_point,
};
use rustfft::num_complex::Complex64;
use rustfft::{FftDirection, FftPlanner};

/// Transforms every line along one axis of a row-major array.
fn transform(data: &mut [Complex64], shape: &[i128], axis: usize, direction: DftDirection) {
    let (length, inner) = (shape[axis] as usize, count_points(&shape[axis + 1..]) as usize);
    let direction = if direction == DftDirection::Forward { FftDirection::Forward } else { FftDirection::Inverse };
    let fft = FftPlanner::new().plan_fft(length, direction);
    let (mut line, mut scratch) = (Vec::new(), vec![Complex64::ZERO; fft.get_inplace_scratch_len()]);
    for block in data.chunks_mut(length * inner) {
        for column in 0..inner {
            line.clear();
            line.extend(block[column..].iter().step_by(inner));
            fft.process_with_scratch(&mut line, &mut scratch);
            block[column..].iter_mut().step_by(inner).zip(&line).for_each(|(element, &bin)| *element = bin);
        }
    }
}

fn complex(scalar: Scalar, bits: u128) -> Complex64 {
    let [re, im] = scalar.parts(bits);
    Complex64::new(re, im)
}

/// An element at each point of `dims`, in row-major order.
#[derive(Clone, Default)]
struct Tensor {
    dims: Vec<Dim>,
    elements: Vec<u128>,
}

pub(super) struct Evaluation<'a> {
    pub program: &'a Program,
    pub sizes: &'a Sizes,
    pub memory: &'a mut [Vec<u8>],
    pub rounding: &'a mut Rounding,
}

impl Evaluation<'_> {
    /// Every size has been checked to have a value.
    fn sizes_of(&self, dims: &[Dim]) -> Vec<i128> {
        dims.iter().map(|&dim| self.program.exprs().eval(self.program[dim].size, self.sizes).unwrap_or(1)).collect()
    }

    fn shape(&self, dims: &[Dim], origin: &Origin) -> Outcome<Vec<i128>> {
        let shape = self.sizes_of(dims);
        if count_points(&shape) > limits::REFERENCE_POINTS {
            return Err(super::ReferenceError::TooLarge(crate::Diagnostic::new(
                origin.position,
                format!("the reference evaluates a `dft` or a `map` of at most {} points", limits::REFERENCE_POINTS),
            )));
        }
        Ok(shape)
    }

    /// The elements of `tensor` at each point of `dims`, which include its own.
    fn spread<'t>(&self, tensor: &'t Tensor, dims: &[Dim]) -> impl Fn(&[i128]) -> u128 + use<'t> {
        let shape = self.sizes_of(&tensor.dims);
        let stride = |dim: &Dim| {
            tensor.dims.iter().position(|own| own == dim).map_or(0, |axis| count_points(&shape[axis + 1..]))
        };
        let strides: Vec<i128> = dims.iter().map(stride).collect();
        move |point| {
            tensor.elements[point.iter().zip(&strides).map(|(index, stride)| index * stride).sum::<i128>() as usize]
        }
    }

    /// Visits each point of `dims`, with the end of the path from there. `indices` serve its Data dimensions.
    fn follow(
        &self,
        (from, to): (&[Dim], &[Dim]),
        dims: &[Dim],
        indices: &[(Scalar, &Tensor)],
        mut visit: impl FnMut(&[i128], Option<&[i128]>) -> Outcome,
    ) -> Outcome {
        let program = self.program;
        let mut map = program.map(&program.route(from, to)?)?.bind(self.sizes)?;
        let places: Vec<Option<usize>> = from.iter().map(|dim| dims.iter().position(|own| own == dim)).collect();
        let data = (0..from.len()).filter(|&start| program[from[start]].role == Role::Data);
        let data: Vec<_> =
            data.zip(indices).map(|(start, &(scalar, index))| (start, scalar, self.spread(index, dims))).collect();
        let mut start = vec![0; from.len()];
        try_for_each_point(&self.sizes_of(dims), |point| {
            start.iter_mut().zip(&places).for_each(|(index, place)| *index = place.map_or(0, |place| point[place]));
            for (place, scalar, index) in &data {
                start[*place] =
                    if scalar.is_signed() { scalar.sign_extend(index(point)) } else { index(point).cast_signed() };
            }
            let in_range = data.iter().all(|&(place, ..)| (0..map.shape()[place]).contains(&start[place]));
            visit(point, if in_range { map.eval(&start)? } else { None })
        })
    }

    /// The element that `view` reaches at each point of `dims`.
    fn reach(
        &self,
        view: &View,
        dims: &[Dim],
        indices: &[(Scalar, &Tensor)],
        origin: &Origin,
    ) -> Outcome<Vec<Option<usize>>> {
        let (info, mut elements) = (self.program.buffer(view.buffer), Vec::new());
        let length = self.sizes_of(&[info.dim])[0] as usize;
        self.follow((&view.path.from, &[view.path.to]), dims, indices, |point, end| {
            let outside = |index: i128| {
                fault(origin, format!("at {point:?} it reaches element {index} of `{}`, which has {length}", info.name))
            };
            elements.push(end.map(|end| in_bounds(end[0], length).ok_or_else(|| outside(end[0]))).transpose()?);
            Ok(())
        })?;
        Ok(elements)
    }

    fn read(&self, view: &View, element: Option<usize>) -> u128 {
        let bytes = &self.memory[self.program.memory_of(view.buffer).index()];
        element.map_or(0, |element| self.program.buffer(view.buffer).scalar.read(bytes, element))
    }

    fn write(&mut self, view: &View, element: Option<usize>, bits: u128) {
        let bytes = &mut self.memory[self.program.memory_of(view.buffer).index()];
        element.into_iter().for_each(|element| self.program.buffer(view.buffer).scalar.write(bytes, element, bits));
    }

    pub fn dft(&mut self, dft: &TensorDft) -> Outcome {
        let is_axis = |dim: &Dim| dft.axes.iter().any(|axis| axis[0] == *dim);
        let batch: Vec<Dim> = dft.source.path.from.iter().copied().filter(|dim| !is_axis(dim)).collect();
        let [from, to] =
            [0, 1].map(|side| batch.iter().copied().chain(dft.axes.iter().map(|axis| axis[side])).collect::<Vec<_>>());
        let [read, written] = [&dft.source, &dft.destination].map(|view| self.program.buffer(view.buffer).scalar);
        let (mut shape, result_shape) = (self.shape(&from, &dft.origin)?, self.shape(&to, &dft.origin)?);
        let elements = self.reach(&dft.source, &from, &[], &dft.origin)?.into_iter();
        let mut data: Vec<Complex64> = elements.map(|element| complex(read, self.read(&dft.source, element))).collect();
        let last = shape.len() - 1;
        (batch.len()..last).for_each(|axis| transform(&mut data, &shape, axis, dft.direction));
        let (bins, kept) = (shape[last] as usize, result_shape[last] as usize);
        if kept > bins {
            let mirrored = |row: &[Complex64]| {
                [row, &(1..=kept - bins).rev().map(|bin| row[bin].conj()).collect::<Vec<_>>()].concat()
            };
            (data, shape) = (data.chunks(bins).flat_map(mirrored).collect(), result_shape);
        }
        transform(&mut data, &shape, last, dft.direction);
        let results = data.chunks(shape[last] as usize).flat_map(|row| &row[..kept]);
        for (element, z) in self.reach(&dft.destination, &to, &[], &dft.origin)?.into_iter().zip(results) {
            self.write(&dft.destination, element, written.bits_of_parts([z.re, z.im]));
        }
        Ok(())
    }

    /// The elements of `tensor` at each point of `dims`, in row-major order.
    fn gather(&self, tensor: &Tensor, dims: &[Dim], origin: &Origin) -> Outcome<Vec<u128>> {
        let (element, mut elements) = (self.spread(tensor, dims), Vec::new());
        try_for_each_point(&self.shape(dims, origin)?, |point| -> Outcome {
            elements.push(element(point));
            Ok(())
        })?;
        Ok(elements)
    }

    fn contract(
        &mut self,
        [a, b]: [&Tensor; 2],
        scalar: Scalar,
        over: &[Dim],
        dims: &[Dim],
        origin: &Origin,
    ) -> Outcome<Vec<u128>> {
        let [batch, rows, columns] = [[true, true], [true, false], [false, true]].map(|wanted| -> Vec<Dim> {
            dims.iter().copied().filter(|dim| [a, b].map(|operand| operand.dims.contains(dim)) == wanted).collect()
        });
        let numbers = |operand: &Tensor, dims: [&[Dim]; 3]| -> Outcome<Vec<f64>> {
            Ok(self.gather(operand, &dims.concat(), origin)?.into_iter().map(|bits| scalar.to_f64(bits)).collect())
        };
        let (a, b) = (numbers(a, [&batch, &rows, over])?, numbers(b, [&batch, over, &columns])?);
        let [count, depth] = [&batch, over].map(|dims| count_points(&self.sizes_of(dims)) as usize);
        let accumulator = scalar.accumulator().unwrap_or(scalar);
        let sums = self.rounding.products([&a, &b], count, depth, accumulator).into_iter();
        let elements = sums.map(|sum| accumulator.bits_of(sum)).collect();
        self.gather(&Tensor { dims: [batch, rows, columns].concat(), elements }, dims, origin)
    }

    fn operation(&mut self, map: &TensorMap, op: &Op, dims: &[Dim], values: &[Tensor]) -> Outcome<Vec<u128>> {
        let (shape, mut elements) = (self.shape(dims, &op.origin)?, Vec::new());
        let indices: Vec<_> =
            op.indices().iter().map(|&value| (map.type_of(value).scalar, &values[value.index()])).collect();
        let scalar = op.operands.first().map_or(Scalar::Bool, |&value| map.type_of(value).scalar);
        match &op.kind {
            OpKind::Load(view) => {
                elements.extend(
                    self.reach(view, dims, &indices, &op.origin)?.into_iter().map(|element| self.read(view, element)),
                );
            }
            OpKind::Coordinate(_, path) | OpKind::Valid(path) => {
                self.follow((&path.from, &[path.to]), dims, &indices, |_, end| {
                    elements.push(match op.kind {
                        OpKind::Coordinate(scalar, _) => scalar.truncate(end.map_or(0, |end| end[0].cast_unsigned())),
                        _ => end.is_some().into(),
                    });
                    Ok(())
                })?
            }
            OpKind::Contract(over, _) => {
                let operands = [0, 1].map(|place| &values[op.operands[place].index()]);
                elements = self.contract(operands, scalar, over, dims, &op.origin)?;
            }
            OpKind::Relabel(relabel) => {
                let operand = &values[op.operands[0].index()];
                let kept = |dim: &Dim| if relabel.axes.contains(dim) { relabel.to[0] } else { *dim };
                let element = self
                    .spread(operand, &dims.iter().map(kept).chain(relabel.axes.iter().copied()).collect::<Vec<_>>());
                let ends = self.program.static_shape(&relabel.to);
                self.follow((&relabel.from, &relabel.to), dims, &[], |point, end| {
                    if end.is_some_and(|end| end.iter().zip(&ends).any(|(index, &size)| !(0..size).contains(index))) {
                        return Err(fault(
                            &op.origin,
                            format!("at {point:?} the `relabel` reaches outside its operand"),
                        ));
                    }
                    elements.push(end.map_or(0, |end| element(&[point, end].concat())));
                    Ok(())
                })?;
            }
            _ => {
                // A store's first operand is spread like any other, and its indices are not needed here.
                let operands = &op.operands[..op.operands.len() - op.indices().len()];
                let operands: Vec<_> = operands.iter().map(|value| self.spread(&values[value.index()], dims)).collect();
                let Ok(()) = try_for_each_point(&shape, |point| {
                    let bits = std::array::from_fn(|place| operands.get(place).map_or(0, |operand| operand(point)));
                    elements.push(arithmetic::elementwise(&op.kind, scalar, bits).unwrap_or(bits[0]));
                    Ok::<_, std::convert::Infallible>(())
                });
            }
        }
        if let OpKind::Dft(direction, axis) = op.kind
            && let Some(axis) = dims.iter().position(|&dim| dim == axis)
        {
            let mut data: Vec<Complex64> = elements.iter().map(|&bits| complex(scalar, bits)).collect();
            transform(&mut data, &shape, axis, direction);
            elements = data.into_iter().map(|z| scalar.bits_of_parts([z.re, z.im])).collect();
        }
        Ok(elements)
    }

    pub fn map(&mut self, map: &TensorMap) -> Outcome {
        let (mut values, mut stores) = (vec![Tensor::default(); map.0.value_count()], Vec::new());
        for (op, dims) in map.ops().iter().zip(map.domains(self.program)) {
            let elements = self.operation(map, op, &dims, &values)?;
            if let OpKind::Store(view) = &op.kind {
                let indices: Vec<_> =
                    op.indices().iter().map(|&value| (map.type_of(value).scalar, &values[value.index()])).collect();
                stores.push((view, self.reach(view, &dims, &indices, &op.origin)?, elements));
            } else {
                values[op.results[0].index()] = Tensor { dims, elements };
            }
        }
        for (view, places, elements) in stores {
            places.into_iter().zip(elements).for_each(|(element, bits)| self.write(view, element, bits));
        }
        Ok(())
    }
}
