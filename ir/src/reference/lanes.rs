//! The meaning of the operations between workitems. The whole workgroup runs each of them.

use super::kernel::{Outcome, Workgroup};
use super::{arithmetic, fault};
use crate::{Exchange, Extent, MapError, Op, Reduction, Shuffle, unflatten};
use rustc_hash::FxHashSet;

impl Workgroup<'_> {
    pub(super) fn exchange(&mut self, op: &Op, exchange: &Exchange) -> Outcome {
        let result = op.results[0];
        let is_scatter = op.operands.len() > 1;
        if is_scatter || !self.exchanges.contains_key(&result) {
            let holders = self.holders(op, exchange)?;
            self.exchanges.insert(result, holders);
        }
        let operand = &self.own.values[op.operands[0].index()];
        self.own.values[result.index()] =
            self.exchanges[&result].iter().map(|slot| slot.map_or(0, |slot| operand[slot])).collect();
        Ok(())
    }

    /// Where each element of the result stands in the operand.
    fn holders(&self, op: &Op, exchange: &Exchange) -> Outcome<Vec<Option<usize>>> {
        let (program, kernel) = (self.program, self.kernel);
        let (count, sizes) = (kernel.type_of(op.operands[0]).count, self.data_sizes(&exchange.source)?);
        let data = |number: usize, slot: usize| self.data_index(op.indices()[number], slot, count, sizes[number]);
        let source = program.layout(kernel, &exchange.source, &exchange.tile, data)?;
        let target = program.layout(kernel, &exchange.target, &exchange.tile, |_, _| None)?;
        let complain = |what: String| {
            fault(&op.origin, format!("in kernel `{}` and workgroup {:?}, {what}", kernel.name, self.ids))
        };
        let mut held = FxHashSet::default();
        if let Some(&position) = source.iter().flatten().find(|&&position| !held.insert(position)) {
            let point = unflatten(position.into(), &program.static_shape(&exchange.tile));
            return Err(complain(format!("two elements go to point {point:?} of {}", program.list(&exchange.tile))));
        }
        program.holders(exchange, &source, &target).map_err(|error: MapError| complain(error.to_string()))
    }

    pub(super) fn shuffle(&mut self, op: &Op, shuffle: Shuffle) -> Outcome {
        if shuffle.width > self.wave_size {
            let message = format!("a shuffle of width {} does not fit a wave of {}", shuffle.width, self.wave_size);
            return Err(fault(&op.origin, message));
        }
        let workitems = self.kernel.workitems();
        let read = |workitem: usize| {
            let operand = self.held(op.operands[1], workitem)[0] as u32;
            self.held(op.operands[0], shuffle.source_workitem(workitem, operand, self.wave_size, workitems))
        };
        self.own.values[op.results[0].index()] = (0..workitems).flat_map(read).copied().collect();
        Ok(())
    }

    pub(super) fn reduce(&mut self, op: &Op, Reduction { op: combine, extent, width }: Reduction) {
        let (ty, width) = (self.kernel.type_of(op.operands[0]), width as usize);
        let mut values = self.own.values[op.operands[0].index()].clone();
        for group in values.chunks_mut(width * ty.count) {
            for element in 0..ty.count {
                let mut prefixes: Vec<u128> = group[element..].iter().step_by(ty.count).copied().collect();
                for bit in (0..width.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
                    for place in (0..width).filter(|place| place & bit != 0) {
                        let skipped = prefixes[place / bit * bit - 1];
                        prefixes[place] = arithmetic::apply(combine, ty.scalar, [skipped, prefixes[place], 0]);
                    }
                }
                for place in 0..width {
                    group[place * ty.count + element] = match extent {
                        Extent::Whole => prefixes[width - 1],
                        Extent::Inclusive => prefixes[place],
                        Extent::Exclusive if place == 0 => combine.identity(ty.scalar).unwrap_or(0),
                        Extent::Exclusive => prefixes[place - 1],
                    };
                }
            }
        }
        self.own.values[op.results[0].index()] = values;
    }
}
