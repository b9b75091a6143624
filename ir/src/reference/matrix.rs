//! The meaning of matrix instructions.

use super::kernel::Workgroup;
use super::memory::Array;
use super::products::{Factor, Summation};
use super::{Outcome, element, elementwise};
use crate::{AccessMode, Arithmetic, Fragment, MatrixInstruction, Mma, Op, OpKind, Scalar, View};
use rustc_hash::FxHashMap;

/// The fragments of `a` or `b` that one fragment of the result sums over, as one matrix. Each workitem holds `count` elements.
fn factor((held, count): (&Array, usize), operand: usize, (first_lane, number): (usize, usize), mma: Mma) -> Factor {
    let (fragment, shape) = (mma.instruction.fragments[operand], mma.instruction.shape());
    let depth = shape[2] * mma.steps;
    let mut matrix = Array::zeros(held.scalar, shape[operand] * depth);
    for step in 0..mma.steps {
        for (lane, element, point) in points(fragment) {
            let place = (number * mma.steps + step) * fragment.elements() + element;
            matrix.set(
                point[operand] * depth + step * shape[2] + point[2],
                held.get((first_lane + lane) * count + place),
            );
        }
    }
    Factor::new(&matrix, depth)
}

impl<'a> Workgroup<'a> {
    /// An instruction of one lane is a chain of FMAs, which has one right result.
    fn plain_mma(&mut self, op: &Op, mma: Mma, active: &[usize]) {
        let ty = self.kernel.type_of(op.results[0]);
        let columns = self.kernel.type_of(op.operands[1]).count / mma.steps;
        for &workitem in active {
            for number in 0..ty.count {
                let sum = (0..mma.steps).fold(self.held(op.operands[2], workitem, number), |sum, step| {
                    let a = self.held(op.operands[0], workitem, number / columns * mma.steps + step);
                    let b = self.held(op.operands[1], workitem, number % columns * mma.steps + step);
                    elementwise::arithmetic(Arithmetic::Fma, ty.scalar, [a, b, sum])
                });
                self.own.values[op.results[0].index()].set(workitem * ty.count + number, sum);
            }
        }
    }

    pub(super) fn mma(&mut self, op: &Op, mma: Mma, active: &[usize]) {
        if mma.instruction.lanes() == 1 {
            return self.plain_mma(op, mma, active);
        }
        let factors = [0, 1].map(|side| match mma.instruction.scales {
            Some(scales) => self.scaled(op, mma, (side, scales[side])),
            None => self.own.values[op.operands[side].index()].clone(),
        });
        self.add_product(op, mma, &factors, active);
    }

    /// One operand's factors, unpacked and times their scales. Those products are exact in `f64`.
    fn scaled(&self, op: &Op, Mma { instruction, steps }: Mma, (side, scales): (usize, Fragment)) -> Array {
        let (fragment, input) = (instruction.fragments[side], instruction.inputs()[side]);
        let bits = input.bits() as usize;
        let count = self.kernel.type_of(op.operands[side]).count * 8 / bits;
        let compute = |kind: OpKind, types: [Scalar; 2], x| elementwise::compute(&kind, types, [x; 3]).unwrap_or(x);
        let widened = |from: Scalar, x| compute(OpKind::Convert(Scalar::F64), [from, Scalar::F64], x);
        let block = |point: [usize; 3]| (point[side], point[2] as u64 / MatrixInstruction::BLOCK);
        let holders = FxHashMap::from_iter(points(scales).map(|(lane, _, point)| (block(point), lane)));
        let mut factors = Array::zeros(Scalar::F64, count * self.kernel.workitems());
        for (workitem, place) in (0..factors.len()).map(|slot| (slot / count, slot % count)) {
            let byte = |bit: usize| self.held(op.operands[side], workitem, bit / 8);
            let (first, mut x) = (place * bits, byte(place * bits));
            if instruction.is_packed(side) {
                let shifted = |op: Arithmetic, x, by: usize| {
                    elementwise::combine(op, Scalar::U8, x, element::exact(Scalar::U8, by as u128))
                };
                let high = shifted(Arithmetic::Shl, byte(first + bits - 1), 8 - first % 8);
                x = elementwise::combine(Arithmetic::Or, Scalar::U8, shifted(Arithmetic::Shr, x, first % 8), high);
                x = compute(OpKind::Bitcast(input), [Scalar::U8, input], x);
            }
            let lane = workitem % instruction.lanes();
            let holder = workitem - lane + holders[&block(fragment.point(lane, place % fragment.elements()))];
            let (number, fragments) = (place / fragment.elements(), count / fragment.elements() / steps);
            let scale = widened(
                Scalar::E8M0,
                self.held(op.operands[3 + side], holder, number % steps * fragments + number / steps),
            );
            let product = elementwise::combine(Arithmetic::Mul, Scalar::F64, widened(input, x), scale);
            factors.set(workitem * count + place, product);
        }
        factors
    }

    pub(super) fn lds_mma(&mut self, op: &'a Op, mma: Mma, views: &'a [View], active: &[usize]) -> Outcome {
        self.own.multiplying.push_back(Default::default());
        let a = match views {
            [a, _] => self.read_panels(op, a, (mma.instruction, 0), active)?,
            _ => self.own.values[op.operands[0].index()].clone(),
        };
        let b = self.read_panels(op, &views[views.len() - 1], (mma.instruction, 1), active)?;
        self.add_product(op, mma, &[a, b], active);
        Ok(())
    }

    /// The sums are the operation's third operand, or its last.
    fn add_product(&mut self, op: &Op, mma: Mma, factors: &[Array; 2], active: &[usize]) {
        let (instruction, ty) = (mma.instruction, self.kernel.type_of(op.results[0]));
        let summation = Summation {
            scalar: instruction.input,
            is_ordered: false,
            names_instruction: true,
            coarse_bits: instruction.coarse_bits,
        };
        let sums = instruction.fragments[2];
        for &first in active.iter().step_by(instruction.lanes()) {
            let [rows, columns] = [0, 1].map(|operand| {
                let held = factors[operand].len() / self.kernel.workitems();
                let count = held / instruction.fragments[operand].elements() / mma.steps;
                Vec::from_iter(
                    (0..count).map(|number| factor((&factors[operand], held), operand, (first, number), mma)),
                )
            });
            for number in 0..ty.count / sums.elements() {
                let (a, b) = (&rows[number / columns.len()], &columns[number % columns.len()]);
                for (lane, element, [m, n, _]) in points(sums) {
                    let place = number * sums.elements() + element;
                    let sum = summation.sum(
                        self.held(op.operands[op.operands.len().min(3) - 1], first + lane, place)[0],
                        [(a, m), (b, n)],
                    );
                    self.own.values[op.results[0].index()].set((first + lane) * ty.count + place, sum);
                }
            }
        }
    }

    /// Turns the rows that a load of matrices has fetched into their fragments.
    pub(super) fn deal_matrices(&mut self, op: &Op, mode: AccessMode) {
        let count = self.kernel.type_of(op.results[0]).count;
        let rows = &self.own.values[op.results[0].index()];
        let element = |slot: usize| {
            let (workitem, place) = (slot / count, slot % count);
            if mode == AccessMode::Columns {
                let each = mode.row_elements(rows.scalar);
                let within = place % each * 16 + workitem % 16;
                return rows.get((workitem / 16 * 16 + within / each) * count + place / each * each + within % each);
            }
            let (lane, matrix) = (workitem % 32, place % 8 / 2);
            let (row, column) = (lane / 4, lane % 4 * 2 + place % 2);
            let (row, column) = if mode == AccessMode::TransposedMatrices { (column, row) } else { (row, column) };
            rows.get((workitem - lane + 8 * matrix + row) * count + place / 8 * 8 + column)
        };
        self.own.values[op.results[0].index()] = Array::new(rows.scalar, (0..rows.len()).map(element));
    }
}

/// Each lane and element of a fragment, with its point.
fn points(fragment: Fragment) -> impl Iterator<Item = (usize, usize, [usize; 3])> {
    (0..1 << fragment.lanes.len()).flat_map(move |lane| {
        (0..fragment.elements()).map(move |element| (lane, element, fragment.point(lane, element)))
    })
}
