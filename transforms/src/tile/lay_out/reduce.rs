//! A reduction along dimensions of a tile: first within each workitem's registers, and then across workitems.
//!
//! It works in any layout whose digits each belong wholly to the reduced dimensions or wholly to the others. Every workitem
//! that held a part of a sum ends with the total, so using it beside the operand again takes no exchange.

use super::coalescing::{memory_order, vector_width};
use super::layouts::{LayoutId, Layouts, elements, shape};
use crate::Machine;
use crate::analysis::{Traffic, neutral, typical_points};
use crate::schedule::prime_factors;
use indexmap::IndexMap;
use ordinate_ir::LayoutAxis::{Register, Workitem};
use ordinate_ir::{
    Arithmetic, Deal, Digit, Dim, Extent, Holders, KernelBuilder, Layout, LayoutAxis, MapError, Path, Program,
    Reduction, Scalar, Shuffle, ShuffleKind, Value,
};

/// An exchange brings together up to this many partial results, unless their number is a greater prime.
const MOST_GATHERED: u64 = 8;

pub(super) struct TileReduction {
    combine: Arithmetic,
    pub input: LayoutId,
    pub output: LayoutId,
    /// The digits of the register and of the workitem that run along the reduced dimensions.
    summed: Vec<Digit>,
    is_ragged: bool,
    wave_size: u64,
}

/// The deals that lead to `over` and those that do not, unless one does both.
pub(super) fn separate(layout: &Layout, over: &[Dim]) -> Option<(Vec<Deal>, Vec<Deal>)> {
    let is_over = |digit: &Digit| matches!(digit.axis, LayoutAxis::Dim(dim) if over.contains(&dim));
    let deals = layout.canonical().deals().to_vec();
    let (reduced, kept): (Vec<Deal>, Vec<Deal>) = deals.into_iter().partition(|deal| deal.to.iter().any(is_over));
    reduced.iter().flat_map(|deal| &deal.to).all(is_over).then_some((reduced, kept))
}

/// A coalesced layout that keeps the reduced dimensions apart from the `kept` ones.
pub(super) fn layout_for(
    program: &Program,
    [over, kept]: [&[Dim]; 2],
    traffic: Option<&Traffic>,
    workitems: u64,
    machine: &Machine,
) -> Result<Layout, MapError> {
    let is_columns = over.is_empty() || traffic.is_some_and(|own| own.strides.least(kept) < own.strides.least(over));
    let [fast, slow] = if is_columns { [kept, over] } else { [over, kept] }.map(|dims| memory_order(dims, traffic));
    let [along, across] = [&fast, &slow].map(|dims| typical_points(program, dims.iter().copied()));
    let vector = vector_width(program, &fast, traffic, along * across / workitems, machine)?;
    let vectors = along.div_ceil(vector);
    let low = if is_columns && across > 1 {
        // Workitems that take columns of their own need not combine their sums.
        vectors.next_power_of_two().min(1 << workitems.trailing_zeros())
    } else {
        lanes_along([vectors, across], workitems, machine)
    };
    Ok(two_part_layout(program, [&fast, &slow], vector, low, workitems))
}

/// The workitems for so many vectors in each of so many rows. The rows take as many as leaves each a wave, which needs no LDS.
pub(super) fn lanes_along([vectors, rows]: [u64; 2], workitems: u64, machine: &Machine) -> u64 {
    let wanted = (workitems / rows.next_power_of_two()).next_power_of_two().max(machine.wave_size.into());
    if rows == 1 { workitems } else { vectors.next_power_of_two().min(wanted).min(1 << workitems.trailing_zeros()) }
}

/// Groups of `low` workitems take turns at the vectors of `fast`, and the groups take turns at the points of `slow`.
pub(super) fn two_part_layout(
    program: &Program,
    [fast, slow]: [&[Dim]; 2],
    vector: u64,
    low: u64,
    workitems: u64,
) -> Layout {
    let [along, across] = [fast, slow].map(|dims| typical_points(program, dims.iter().copied()));
    let turns = along.div_ceil(low * vector);
    let digits =
        |dims: &[Dim]| Vec::from_iter(shape(program, dims).into_iter().map(|(axis, size)| axis.digit(1, size)));
    let outer =
        [Register.digit(vector * turns, across.div_ceil(workitems / low)), Workitem.digit(low, workitems / low)];
    Layout::new([
        Deal::new([Register.digit(vector, turns), Workitem.digit(1, low), Register.digit(1, vector)], digits(fast)),
        Deal::new(outer, digits(slow)),
    ])
}

/// Combines some values in a balanced tree.
fn tree(builder: &mut KernelBuilder<'_>, combine: Arithmetic, values: &[Value]) -> Value {
    if let [only] = values {
        return *only;
    }
    let halves = <[&[Value]; 2]>::from(values.split_at(values.len() / 2)).map(|half| tree(builder, combine, half));
    builder.arithmetic(combine, halves)
}

impl TileReduction {
    /// `input` must [`separate`] `over`.
    pub fn new(
        layouts: &mut Layouts<'_>,
        combine: Arithmetic,
        over: &[Dim],
        input: LayoutId,
        machine: &Machine,
    ) -> Self {
        let (reduced, mut kept) = separate(&layouts[input].layout, over).expect("the layout was chosen to separate");
        let mut summed: Vec<Digit> = reduced.iter().flat_map(|deal| deal.from.clone()).collect();
        summed.sort_unstable();
        // The registers that are left close up.
        for digit in kept.iter_mut().flat_map(|deal| &mut deal.from).filter(|digit| digit.axis == Register) {
            let below = summed.iter().filter(|own| own.axis == Register && own.stride < digit.stride);
            digit.stride /= below.map(|own| own.size).product::<u64>();
        }
        let output = layouts.add("reduced", Layout::new(kept));
        Self {
            combine,
            input,
            output,
            summed,
            is_ragged: reduced.iter().any(Deal::is_ragged),
            wave_size: machine.wave_size.into(),
        }
    }

    /// Combines the workitems that differ in the first of `digits`, by an exchange that gives each all their values. The other
    /// digits are still to be combined.
    fn gather(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        value: Value,
        digits: &[Digit],
    ) -> Result<Value, MapError> {
        let (output, program) = (layouts[self.output].layout.clone(), builder.program_mut());
        let parts: Vec<Digit> =
            digits.iter().map(|own| LayoutAxis::Dim(program.dim("partial", own.size)).digit(1, own.size)).collect();
        let ids = [digits[0], Register.digit(output.registers(), digits[0].size)].map(|first| {
            let sources = [first].into_iter().chain(digits[1..].iter().copied());
            let partial = sources.zip(&parts).map(|(from, &to)| Deal::new([from], [to]));
            layouts.add("partial", Layout::new(output.deals().iter().cloned().chain(partial)))
        });
        let dims = layouts[ids[0]].dims.clone();
        let exchange = layouts.exchange(program, ids, &dims)?;
        let gathered = builder.exchange(exchange, value);
        let all = elements(builder, gathered);
        let each: Vec<Value> = all.chunks(output.registers() as usize).map(|part| builder.pack(part)).collect();
        Ok(tree(builder, self.combine, &each))
    }

    pub fn emit(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        operand: Value,
    ) -> Result<Value, MapError> {
        let scalar = builder.type_of(operand).scalar;
        let mut value = builder.converted(scalar.combined_as(), operand);
        if self.is_ragged {
            let held = layouts.holding(builder.program_mut(), self.input, &[], Holders::All)?;
            let fill = neutral(builder, self.combine, scalar.combined_as());
            for guard in held.guarded {
                let is_held = builder.valid(Path::new(&held.starts, guard));
                value = builder.select(is_held, value, fill);
            }
        }
        let (registers, workitems): (Vec<Digit>, Vec<Digit>) =
            self.summed.iter().partition(|digit| digit.axis == Register);
        let mut terms: IndexMap<u64, Vec<Value>> = IndexMap::new();
        for (register, element) in (0..).zip(elements(builder, value)) {
            let along: u64 = registers.iter().map(|digit| register / digit.stride % digit.size * digit.stride).sum();
            terms.entry(register - along).or_default().push(element);
        }
        let sums: Vec<Value> = terms.values().map(|terms| tree(builder, self.combine, terms)).collect();
        value = builder.pack(sums);

        // Consecutive workitems have an operation of their own.
        let (mut width, mut rest) = (1, Vec::<Digit>::new());
        for digit in workitems {
            if digit.stride == width && (digit.size.is_power_of_two() || digit.end() == layouts.workitems) {
                width = digit.end();
                continue;
            }
            if digit.end().is_power_of_two() && digit.end() <= self.wave_size {
                for bit in digit.stride.ilog2()..digit.end().ilog2() {
                    let (mask, width) = (builder.constant(Scalar::U32, 1 << bit), digit.end() as u32);
                    let other = builder.shuffle(Shuffle { kind: ShuffleKind::Xor, width }, value, mask);
                    value = builder.arithmetic(self.combine, [other, value]);
                }
                continue;
            }
            let mut stride = digit.stride;
            for prime in prime_factors(digit.size) {
                match rest.last_mut().filter(|last| last.end() == stride && last.size * prime <= MOST_GATHERED) {
                    Some(last) => last.size *= prime,
                    None => rest.push(Workitem.digit(stride, prime)),
                }
                stride *= prime;
            }
        }
        if width > 1 {
            value = builder.reduce(Reduction { op: self.combine, extent: Extent::Whole, width: width as u32 }, value);
        }
        for first in 0..rest.len() {
            value = self.gather(builder, layouts, value, &rest[first..])?;
        }
        Ok(builder.converted(scalar, value))
    }
}
