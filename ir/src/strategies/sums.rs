//! Random steps that sum: contractions, reductions and scans, with elementwise operations before and after them.

use super::buffers::Draft;
use super::dice::Dice;
use super::steps::{cast, computed_as, operation};
use crate::{Arithmetic, Buffer, ContractHints, Dim, Extreme, Path, Scalar, SumSplit, View};

/// An operation that a reduction of this type can use.
pub(super) fn combiner(dice: &mut Dice, scalar: Scalar) -> Arithmetic {
    let mut ops = vec![Arithmetic::Add; 3];
    ops.extend(Arithmetic::ALL.iter().filter(|op| op.accepts(scalar) && op.identity(scalar).is_some()));
    ops.retain(|&op| op != Arithmetic::Mul || !scalar.is_float());
    dice.pick(&ops)
}

impl Draft {
    /// A map with one or two contractions that share their first operand.
    pub(super) fn contraction(&mut self, dice: &mut Dice, is_last: bool) {
        let scalar = Some(self.scalars[0].part()).filter(|own| own.is_float()).unwrap_or(Scalar::F32);
        let a = self.source(dice, scalar, false, Scalar::is_float);
        let (scalar, mut rows) = (self.scalar(a.buffer), a.path.from.clone());
        let mut summed = vec![rows.remove(rows.len() - 1 - dice.roll(rows.len()))];
        summed.extend(rows.pop_if(|_| dice.chance(15)));
        let batch = Vec::from_iter(rows.first().copied().filter(|_| dice.chance(20)));
        let size = dice.pick(&self.extents);
        let columns = self.dims(&[size], &a.path.from);
        let dims = [batch, summed.clone(), columns.clone()].concat();
        let b = self.operand(dice, &dims, scalar, |draft, buffer| draft.scalar(buffer) == scalar);
        let is_plain = !dice.chance(40);
        let others: Vec<View> = [&dims[..], &columns]
            .into_iter()
            .filter(|_| !is_plain)
            .map(|dims| {
                let scalar = dice.pick(&[scalar, Scalar::I8]);
                self.operand(dice, dims, scalar, |_, _| true)
            })
            .collect();
        let result = if dice.chance(30) { Scalar::F32 } else { scalar };
        let is_real = |draft: &Self, buffer: Buffer| !draft.scalar(buffer).is_complex();
        let destination = self.destination(dice, &[rows, columns].concat(), (result, is_last), is_real);
        self.note_written(destination.buffer);
        let split = dice.chance(30).then(|| if dice.chance(60) { SumSplit::Stream } else { SumSplit::Count(2) });
        let hints = ContractHints { split, workgroups: dice.chance(10).then_some(2), ..Default::default() };
        let Ok([c, scale]) = <[View; 2]>::try_from(others) else {
            return self.program.contract(if dice.chance(30) { [b, a] } else { [a, b] }, destination, hints);
        };
        self.program.tensor_map("products", |map| {
            let [a, mut b, c, scale] = [a, b, c, scale].map(|view| {
                let value = map.load(view);
                cast(map, value, computed_as(scalar))
            });
            if dice.chance(60) {
                let other = dice.pick(&[scale, c]);
                b = operation(dice, map, b, other);
            }
            let [a, b, c] = [a, b, c].map(|value| cast(map, value, scalar));
            let mut value = map.contract([a, b], &summed, hints);
            if dice.chance(50) {
                let second = map.contract(dice.pick(&[[a, c], [c, a]]), &summed, hints);
                value = operation(dice, map, value, second);
            }
            let value = cast(map, value, map.buffer(destination.buffer).scalar);
            map.store(destination, value);
        });
    }

    /// A map in which a softmax, perhaps of a product and perhaps masked, weighs the terms of a product.
    pub(super) fn weighted_mean(&mut self, dice: &mut Dice, is_last: bool) {
        let scalar = dice.pick(&[Scalar::F32, Scalar::F16, Scalar::Bf16]);
        let first = self.source(dice, scalar, false, |own| own.is_float() && !own.is_narrow());
        let mut rows = first.path.from.clone();
        let summed = rows.remove(dice.roll(rows.len()));
        let sizes = [dice.pick(&self.extents), dice.pick(&self.extents)];
        let (others, has_product) = (self.dims(&sizes, &first.path.from), dice.chance(60));
        let (key, column) = (if has_product { others[0] } else { summed }, others[1]);
        let mut operand =
            |dims: &[Dim]| self.operand(dice, dims, scalar, |draft, buffer| draft.scalar(buffer) == scalar);
        let (keys, values) = (has_product.then(|| operand(&[key, summed])), operand(&[key, column]));
        let is_real = |draft: &Self, buffer: Buffer| !draft.scalar(buffer).is_complex();
        let destination = self.destination(dice, &[&rows[..], &[column]].concat(), (scalar, is_last), is_real);
        self.note_written(destination.buffer);
        let hints = ContractHints { split: dice.chance(25).then_some(SumSplit::Count(2)), ..Default::default() };
        self.program.tensor_map("mean", |map| {
            let mut scores = map.load(first);
            if let Some(keys) = keys {
                let (queries, keys) = (cast(map, scores, scalar), map.load(keys));
                scores = map.contract([queries, keys], [summed], ContractHints::default());
            }
            scores = cast(map, scores, Scalar::F32);
            if let Some(&row) = rows.last().filter(|_| dice.chance(50)) {
                let [key, row] = [key, row].map(|dim| map.coordinate(Scalar::I32, Path::new([dim], dim)));
                let (is_visible, lowest) =
                    (map.compare(crate::Comparison::Le, key, row), map.number(Scalar::F32, f64::NEG_INFINITY));
                scores = map.select(is_visible, scores, lowest);
            }
            let top = map.reduce_over(Arithmetic::Max, scores, [key]);
            let below = map.sub(scores, top);
            let weights = map.arithmetic(Arithmetic::Exp, [below]);
            let total = map.reduce_over(Arithmetic::Add, weights, [key]);
            let (weights, values) = (cast(map, weights, scalar), map.load(values));
            let sum = map.contract([weights, values], [key], hints);
            let mean = map.arithmetic(Arithmetic::Div, [sum, total]);
            let mean = cast(map, mean, map.buffer(destination.buffer).scalar);
            map.store(destination, mean);
        });
    }

    /// A map that reduces or scans some dimensions, and perhaps uses the result beside the operand, as a softmax does.
    pub(super) fn reduction(&mut self, dice: &mut Dice, source: View, is_last: bool) {
        let (dims, scalar) = (source.path.from.clone(), computed_as(self.scalar(source.buffer)).part());
        let first = dice.roll(dims.len());
        let is_over = |&(place, _): &(usize, Dim)| place == first || dice.chance(25);
        let over: Vec<Dim> = dims.iter().copied().enumerate().filter(is_over).map(|own| own.1).collect();
        let mut kept: Vec<Dim> = dims.iter().copied().filter(|dim| !over.contains(dim)).collect();
        if kept.is_empty() {
            kept.push(self.program.dim("i", 1));
        }
        let (passes, is_broadcast) = (dice.pick(&[1, 1, 2]), dice.chance(55));
        let destination =
            self.destination(dice, if is_broadcast { &dims } else { &kept }, (scalar, is_last), |_, _| true);
        self.note_written(destination.buffer);
        self.program.tensor_map("sums", |map| {
            let loaded = map.load(source);
            let mut value = cast(map, loaded, scalar);
            let mut total = value;
            for _ in 0..passes {
                total = match dice.roll(10) {
                    7 => {
                        let place = map.arg_reduce(dice.pick(&[Extreme::Max, Extreme::Min]), value, &over);
                        cast(map, place, scalar)
                    }
                    4..7 if is_broadcast => map.scan_over(combiner(dice, scalar), value, &over),
                    _ => map.reduce_over(combiner(dice, scalar), value, &over),
                };
                value = operation(dice, map, value, total);
            }
            let result = cast(map, if is_broadcast { value } else { total }, map.buffer(destination.buffer).scalar);
            map.store(destination, result);
        });
    }
}
