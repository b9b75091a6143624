//! Random steps: copies, maps and Fourier transforms, and the choice among all kinds.

use super::buffers::Draft;
use super::dice::Dice;
use crate::{
    AccessMode, Arithmetic, AtomicOp, Buffer, BufferRole, Comparison, DftDirection, Dim, KernelBuilder, Role, Scalar,
    Value, View,
};

/// `value` as any other type.
pub(super) fn cast(map: &mut KernelBuilder<'_>, value: Value, to: Scalar) -> Value {
    match (map.current().type_of(value).scalar.is_complex(), to.is_complex()) {
        (true, false) => {
            let [re, _] = map.parts(value);
            map.converted(to, re)
        }
        (false, true) => {
            let (re, im) = (map.converted(to.part(), value), map.number(to.part(), 0.5));
            map.complex([re, im])
        }
        _ => map.converted(to, value),
    }
}

/// The type in which to compute what is stored as `scalar`.
pub(super) fn computed_as(scalar: Scalar) -> Scalar {
    if scalar == Scalar::C32 || scalar.is_narrow() { scalar.combined_as() } else { scalar }
}

/// One operation on `a` and perhaps `b`.
pub(super) fn operation(dice: &mut Dice, map: &mut KernelBuilder<'_>, a: Value, b: Value) -> Value {
    use Arithmetic::*;
    let scalar = map.current().type_of(a).scalar;
    if !scalar.is_complex() && dice.chance(10) {
        let condition = map.compare(Comparison::Lt, a, b);
        let other = map.number(scalar, 1.0);
        return map.select(condition, a, other);
    }
    let mut ops = vec![Add, Add, Add, Sub, Mul];
    ops.extend(Arithmetic::ALL.iter().filter(|op| op.accepts(scalar)));
    let op = dice.pick(&ops);
    map.arithmetic(op, &[a, b, a][..op.operand_count()])
}

/// What a map loads besides its first operand.
enum Operand {
    Load(View),
    /// Where the view is not valid, the value so far stands in for it.
    Masked(View),
    /// A table, and the indices into it.
    Gather(View, View),
    Coordinate(View),
}

impl Draft {
    /// A view for a step to start from, of a buffer that `suits`, or else of a new one of `scalar`.
    pub(super) fn source(
        &mut self,
        dice: &mut Dice,
        scalar: Scalar,
        is_constant: bool,
        suits: impl Fn(Scalar) -> bool,
    ) -> View {
        let old =
            self.readable(dice, |buffer| suits(self.scalar(buffer)) && (!is_constant || self.is_constant(buffer)));
        let buffer = old.filter(|_| !dice.chance(8)).unwrap_or_else(|| {
            let shape = self.any_shape(dice, is_constant);
            let dims = self.dims(&shape, &[]);
            self.given(dice, scalar, &self.sizes_of(&dims))
        });
        self.reading(dice, buffer, is_constant)
    }

    /// A view at `dims` of any buffer that `suits`, or of a new one of `scalar`.
    pub(super) fn operand(
        &mut self,
        dice: &mut Dice,
        dims: &[Dim],
        scalar: Scalar,
        suits: impl Fn(&Self, Buffer) -> bool,
    ) -> View {
        let old: Vec<Buffer> = self.filled.iter().rev().copied().filter(|&buffer| suits(self, buffer)).collect();
        let buffer = match old.is_empty() || dice.chance(30) {
            true => self.given(dice, scalar, &self.sizes_of(dims)),
            false => dice.pick(&old),
        };
        self.view(dice, dims, buffer, false)
    }

    pub(super) fn are_apart(&self, a: Buffer, b: Buffer) -> bool {
        self.program.memory_of(a) != self.program.memory_of(b)
    }

    /// `dims`, and now and then one more for the result to be broadcast along.
    fn widened(&mut self, dice: &mut Dice, dims: &[Dim]) -> Vec<Dim> {
        let extra = Vec::from_iter(dice.chance(8).then(|| dice.pick(&self.extents)));
        [self.dims(&extra, dims), dims.to_vec()].concat()
    }

    fn copy(&mut self, dice: &mut Dice, source: View, destination: Option<View>, is_last: bool) {
        let (scalar, dims) = (self.scalar(source.buffer), self.widened(dice, &source.path.from));
        let suits =
            |draft: &Self, buffer: Buffer| draft.scalar(buffer) == scalar && draft.are_apart(buffer, source.buffer);
        let destination = destination.unwrap_or_else(|| self.destination(dice, &dims, (scalar, is_last), suits));
        self.note_written(destination.buffer);
        if suits(self, destination.buffer) {
            return self.program.copy(source, destination);
        }
        self.program.tensor_map("move", |map| {
            let value = map.load(source);
            let value = cast(map, value, map.buffer(destination.buffer).scalar);
            map.store(destination, value);
        });
    }

    fn further_operand(&mut self, dice: &mut Dice, first: &View, dims: &[Dim]) -> Operand {
        let some = if dice.chance(25) { &dims[dice.roll(dims.len())..] } else { dims };
        let scalar = dice.pick(&self.scalars);
        match dice.roll(10) {
            0..4 => Operand::Load(self.operand(dice, some, scalar, |_, _| true)),
            4 | 5 => Operand::Load(self.view(dice, some, first.buffer, false)),
            6 => Operand::Load(first.clone()),
            7 => Operand::Masked(self.operand(dice, some, scalar, |_, _| true)),
            8 => Operand::Coordinate(self.operand(dice, some, scalar, |_, _| true)),
            _ => {
                let row = self.program.add_dim("row", Role::Data, dice.pick(&[200, 7, 64]));
                let indices = self.declare(dice, BufferRole::Input, Scalar::U8, &self.sizes_of(some));
                Operand::Gather(self.operand(dice, &[row], scalar, |_, _| true), self.view(dice, some, indices, false))
            }
        }
    }

    fn map(&mut self, dice: &mut Dice, first: View, is_last: bool) {
        let dims = self.widened(dice, &first.path.from);
        let operands: Vec<Operand> =
            (0..dice.pick(&[0, 1, 1, 1, 2])).map(|_| self.further_operand(dice, &first, &dims)).collect();
        let scalar = if dice.chance(20) { dice.pick(&self.scalars) } else { self.scalar(first.buffer) };
        let mut destinations = vec![self.destination(dice, &dims, (scalar, is_last), |_, _| true)];
        let (written, mut stored) = (destinations[0].clone(), 0);
        if dice.chance(20) {
            let second = self.destination(dice, &dims, (scalar, false), |_, _| true);
            destinations.extend(self.are_apart(second.buffer, written.buffer).then_some(second));
        }
        if dims.len() > 1 && dice.chance(5) {
            let fewer = self.destination(dice, &dims[1..], (scalar, false), |_, _| true);
            let is_apart = destinations.iter().all(|view| self.are_apart(view.buffer, fewer.buffer));
            destinations.extend(is_apart.then_some(fewer));
        }
        let updated = (self.filled.contains(&written.buffer) && dice.chance(60)).then_some(Operand::Load(written));
        destinations.iter().for_each(|view| self.note_written(view.buffer));
        let computed = computed_as(scalar);
        self.program.tensor_map("m", |map| {
            let load = |map: &mut KernelBuilder<'_>, view: View, indices: &[Value]| {
                let value = map.load_with(view, indices);
                cast(map, value, computed)
            };
            let store = |map: &mut KernelBuilder<'_>, view: &View, value: Value| {
                let value = if view.path.from == dims { value } else { map.number(computed, 2.0) };
                let value = cast(map, value, map.buffer(view.buffer).scalar);
                map.store(view.clone(), value);
            };
            let mut value = load(map, first, &[]);
            // A store may stand before a load, which still sees the old contents.
            if destinations.len() > 1 && dice.chance(50) {
                store(map, &destinations[0], value);
                stored += 1;
            }
            for operand in operands.into_iter().chain(updated) {
                value = match operand {
                    Operand::Load(view) => {
                        let other = load(map, view, &[]);
                        operation(dice, map, other, value)
                    }
                    Operand::Masked(view) => {
                        let (is_valid, other) = (map.valid(view.path.clone()), load(map, view, &[]));
                        map.select(is_valid, other, value)
                    }
                    Operand::Gather(table, indices) => {
                        let index = map.load(indices);
                        let other = load(map, table, &[index]);
                        operation(dice, map, value, other)
                    }
                    Operand::Coordinate(view) => {
                        let index = map.coordinate(Scalar::I32, view.path);
                        let other = cast(map, index, computed);
                        operation(dice, map, value, other)
                    }
                };
            }
            if !dice.chance(50) {
                let other = if dice.chance(30) { value } else { map.number(computed, 3.0) };
                value = operation(dice, map, value, other);
            }
            destinations[stored..].iter().for_each(|view| store(map, view, value));
        });
    }

    /// A map that stores or updates the host's buffer at indices that it loads, many of which collide.
    fn scatter(&mut self, dice: &mut Dice, source: View) {
        let scalar = dice.pick(&[Scalar::I32, Scalar::F32, Scalar::U64, Scalar::F64, Scalar::U8]);
        let (dims, length) = (source.path.from.clone(), dice.pick(&[200, 7, 64]));
        let row = self.program.add_dim("row", Role::Data, length);
        let indices = self.declare(dice, BufferRole::Input, Scalar::U8, &self.sizes_of(&dims));
        let bins = self.declare(dice, BufferRole::InOut, scalar, &self.sizes_of(&[row]));
        let (indices, mut destination) =
            (self.view(dice, &dims, indices, false), self.program.separate_view(bins, [row]));
        destination.path.from.extend(dims);
        let update =
            dice.pick(&[Some(AtomicOp::Add), Some(AtomicOp::Min), Some(AtomicOp::Max), Some(AtomicOp::Exchange), None]);
        destination.mode = update.filter(|_| AtomicOp::accepts(scalar)).map_or(AccessMode::Plain, AccessMode::Atomic);
        self.note_written(bins);
        self.program.tensor_map("scatter", |map| {
            let [value, index] = [source, indices].map(|view| map.load(view));
            let value = cast(map, value, scalar);
            map.store_with(destination, value, &[index]);
        });
    }

    fn dft(&mut self, dice: &mut Dice, is_last: bool) {
        let can_transform = |scalar: Scalar| scalar.part().complex().is_some();
        let scalar = Some(self.scalars[0]).filter(|&own| can_transform(own)).unwrap_or(Scalar::C64);
        let mut source = self.source(dice, scalar, true, can_transform);
        let read = self.scalar(source.buffer);
        let written =
            if read.is_complex() && dice.chance(30) { read.part() } else { read.part().complex().unwrap_or(read) };
        let mut dims = source.path.from.clone();
        let last = dims.len() - 1 - dice.roll(dims.len());
        let others: Vec<usize> = (0..dims.len()).filter(|&place| place != last && dice.chance(30)).collect();
        let length = self.program.static_size(dims[last]).unwrap_or(1);
        if read != written || dice.chance(20) {
            let size = match (read.is_complex(), written.is_complex()) {
                (true, true) => length,
                (false, _) => length / 2 + 1,
                (_, false) => (2 * length - 2 + dice.roll(2) as u64).max(1),
            };
            dims[last] = self.program.dim("k", size);
        }
        let is_forward = !read.is_complex() || (written.is_complex() && !dice.chance(50));
        let direction = if is_forward { DftDirection::Forward } else { DftDirection::Inverse };
        let suits = |draft: &Self, buffer: Buffer| draft.scalar(buffer) == written && draft.is_constant(buffer);
        let destination = self.destination(dice, &dims, (written, is_last), suits);
        if read == written && dims == source.path.from && self.filled.contains(&destination.buffer) && dice.chance(50) {
            source = destination.clone();
        }
        let axes: Vec<[Dim; 2]> =
            others.into_iter().chain([last]).map(|place| [source.path.from[place], dims[place]]).collect();
        self.note_written(destination.buffer);
        self.program.dft(direction, source, destination, axes);
    }

    /// Appends one step.
    pub fn step(&mut self, dice: &mut Dice, is_last: bool) {
        if let Some(rest) = self.remainder.take().filter(|_| !is_last && !dice.chance(15)) {
            let source =
                self.operand(dice, &rest.path.from, self.scalar(rest.buffer), |_, buffer| buffer != rest.buffer);
            return self.copy(dice, source, Some(rest), is_last);
        }
        let (main, scalar) = (self.scalars[0], dice.pick(&self.scalars));
        if dice.chance(8) {
            return self.tile_kernel(dice, is_last);
        } else if dice.chance(6) {
            let source = self.source(dice, scalar, false, |_| true);
            return self.scatter(dice, source);
        } else if dice.chance(18) {
            let source = self.source(dice, scalar, false, |_| true);
            return self.reduction(dice, source, is_last);
        }
        match dice.roll(if main.is_integer() { 13 } else { 19 }) {
            0..5 => {
                let source = self.source(dice, scalar, false, |_| true);
                self.copy(dice, source, None, is_last);
            }
            5..13 => {
                let first = self.source(dice, scalar, false, |_| true);
                self.map(dice, first, is_last);
            }
            13..15 => self.dft(dice, is_last),
            15..18 if main.is_complex() => self.dft(dice, is_last),
            _ if dice.chance(25) => self.weighted_mean(dice, is_last),
            _ => self.contraction(dice, is_last),
        }
    }
}
