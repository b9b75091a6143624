//! Lowering reductions and scans to shuffles and exchanges.

use super::workitems::Workitems;
use crate::{Machine, Pass};
use ordinate_ir::{
    Diagnostic, Exchange, Extent, KernelBuilder, Means, OpKind, Program, Reduction, Role, Scalar, Shuffle, ShuffleKind,
    Value,
};

/// Turns each reduction and scan into shuffles within each wave, and one exchange of the waves' totals.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LowerReductions;

impl LowerReductions {
    pub(crate) const NAME: &str = "lower-reductions";
}

impl Pass for LowerReductions {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.kernels().any(|kernel| kernel.body.all_ops().any(|op| matches!(op.kind, OpKind::Reduce(_))))
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        program.rewrite_ops(|builder, op| {
            let OpKind::Reduce(reduction) = op.kind else { return Ok(None) };
            let (workitems, size) = (Workitems::new(builder, "member"), builder.current().workgroup_size() as u32);
            let lanes = reduction.width.next_power_of_two().min(machine.wave_size);
            let mut group = Group { builder, reduction, workitems, lanes };
            let is_wide = reduction.extent == Extent::Whole && reduction.width > size && size.is_power_of_two();
            Ok(Some(vec![if is_wide { group.lower_across(op.operands[0], size) } else { group.lower(op.operands[0]) }]))
        })
    }
}

fn powers_below(bound: u32) -> impl Iterator<Item = u32> {
    (0..bound.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

struct Group<'b, 'p> {
    builder: &'b mut KernelBuilder<'p>,
    reduction: Reduction,
    workitems: Workitems,
    /// The members that one shuffle spans. The last wave of a workgroup may have fewer.
    lanes: u32,
}

impl Group<'_, '_> {
    fn combine(&mut self, earlier: Value, later: Value) -> Value {
        self.builder.arithmetic(self.reduction.op, [earlier, later])
    }

    fn shuffle(&mut self, kind: ShuffleKind, width: u32, value: Value, operand: u32) -> Value {
        let operand = self.builder.constant(Scalar::U32, operand.into());
        self.builder.shuffle(Shuffle { kind, width }, value, operand)
    }

    /// `value`, with `skipped` combined into it in the members whose place has `bit`.
    fn step(&mut self, bit: u32, skipped: Value, value: Value) -> Value {
        let has_bit = self.workitems.condition(self.builder, |id| id & bit);
        let combined = self.combine(skipped, value);
        self.builder.select(has_bit, combined, value)
    }

    /// A total over workgroups of `size`, of which each sends the others only its own.
    fn lower_across(&mut self, value: Value, size: u32) -> Value {
        let width = std::mem::replace(&mut self.reduction.width, size);
        let own = self.lower(value);
        (self.reduction.width, self.lanes) = (width, size);
        self.across_waves(own)
    }

    fn lower(&mut self, mut value: Value) -> Value {
        let Reduction { extent, width, .. } = self.reduction;
        let (lanes, waves) = (self.lanes, width.div_ceil(self.lanes));
        // A butterfly leaves the total in every lane, but needs every lane to exist.
        let is_butterfly = extent == Extent::Whole && width.is_multiple_of(lanes);
        for bit in powers_below(lanes) {
            value = if is_butterfly {
                let other = self.shuffle(ShuffleKind::Xor, lanes, value, bit);
                self.combine(other, value)
            } else {
                let skipped = self.shuffle(ShuffleKind::Idx, 2 * bit, value, bit - 1);
                self.step(bit, skipped, value)
            };
        }
        if waves == 1 {
            return match extent {
                Extent::Whole if !is_butterfly => self.shuffle(ShuffleKind::Idx, lanes, value, width - 1),
                Extent::Whole | Extent::Inclusive => value,
                Extent::Exclusive => self.exclusive(value, &[]),
            };
        }
        self.across_waves(value)
    }

    /// Goes on from what each wave has found of its own lanes.
    fn across_waves(&mut self, mut value: Value) -> Value {
        let (Reduction { extent, width, .. }, lanes) = (self.reduction, self.lanes);
        let waves = width.div_ceil(lanes);
        let mut prefixes = self.totals_of_waves(value, waves);
        for bit in powers_below(waves) {
            let blocks = (bit..waves).step_by(2 * bit as usize);
            if extent != Extent::Whole {
                let skipped = self.by_wave(blocks.map(|first| (first, prefixes[first as usize - 1])));
                value = self.step(bit * lanes, skipped, value);
            }
            for wave in (0..waves).filter(|wave| wave & bit != 0) {
                prefixes[wave as usize] =
                    self.combine(prefixes[(wave / bit * bit - 1) as usize], prefixes[wave as usize]);
            }
        }
        match extent {
            Extent::Whole => prefixes[waves as usize - 1],
            Extent::Inclusive => value,
            Extent::Exclusive => self.exclusive(value, &prefixes[..waves as usize - 1]),
        }
    }

    /// Each wave takes the last of `choices` whose first wave it has reached, or else the first.
    fn by_wave(&mut self, mut choices: impl Iterator<Item = (u32, Value)>) -> Value {
        let (width, lanes) = (self.reduction.width, self.lanes);
        let (_, usual) = choices.next().expect("there is a choice for the first wave that needs one");
        choices.fold(usual, |earlier, (first, later)| {
            let is_reached = self.workitems.condition(self.builder, |id| (id % width).ge(first * lanes));
            self.builder.select(is_reached, later, earlier)
        })
    }

    /// Moves an inclusive scan on by one member. `prefixes` has its value at the end of each wave but the last.
    fn exclusive(&mut self, inclusive: Value, prefixes: &[Value]) -> Value {
        let (scalar, lanes) = (self.builder.current().type_of(inclusive).scalar, self.lanes);
        let identity = self.builder.constant(scalar, self.reduction.op.identity(scalar).unwrap_or(0));
        let before_wave = self.by_wave((0..).zip([identity].into_iter().chain(prefixes.iter().copied())));
        let previous = self.shuffle(ShuffleKind::Up, lanes, inclusive, 1);
        let has_previous = self.workitems.condition(self.builder, |id| id % lanes);
        self.builder.select(has_previous, previous, before_wave)
    }

    /// Gives every member the value of the last lane of each of its group's waves.
    fn totals_of_waves(&mut self, value: Value, waves: u32) -> Vec<Value> {
        let (builder, width, lanes) = (&mut *self.builder, self.reduction.width, self.lanes);
        let (count, groups) = (builder.current().type_of(value).count, builder.current().workitems() as u32 / width);
        let (sender, reader) = (Workitems::new(builder, "sender"), Workitems::new(builder, "reader"));
        let [wave, element] = [("wave", waves), ("element", count as u32)]
            .map(|(name, size)| builder.program_mut().add_dim(name, Role::Register, size));
        let (total, group) =
            (builder.program_mut().dim("total", groups * waves), builder.program_mut().dim("group", groups));
        sender.derive(builder.program_mut(), total, |id| {
            [id / lanes, (id % lanes).equals(lanes - 1) | (id % width).equals(width - 1)]
        });
        reader.derive(builder.program_mut(), group, |id| [id / width, id.sibling(1)]);
        builder.program_mut().flatten([group, wave], total);
        let mut exchange = Exchange::new(
            [total, element],
            [sender.starts, vec![element]].concat(),
            [reader.starts, vec![wave, element]].concat(),
        );
        exchange.means = Some(Means::Lds);
        let totals = builder.exchange(exchange, value);
        let of_wave = |wave: usize| {
            let elements: Vec<Value> =
                (0..count).map(|element| builder.extract(totals, wave * count + element)).collect();
            builder.pack(elements)
        };
        (0..waves as usize).map(of_wave).collect()
    }
}
