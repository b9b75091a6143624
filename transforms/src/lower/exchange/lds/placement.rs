//! The search for where a tile lies in LDS.

use super::conflicts::Traffic;
use super::layout::LdsLayout;
use super::swizzles::{self, Family};
use crate::{Machine, Phases};
use ordinate_ir::internal::ExchangeTables;
use ordinate_ir::{CoordGraph, Dim};
use std::collections::BTreeSet;

/// Where a tile lies in LDS, and how it is accessed.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    /// The tile's dimensions, slowest first.
    pub order: Vec<usize>,
    pub points: u32,
    pub layout: LdsLayout,
    /// The elements from one address of the layout to the next. Above 1, each has a word to itself.
    pub stride: u32,
    pub write_width: usize,
    pub read_width: usize,
    /// The bank model's count of extra cycles, over the distinct phases.
    pub conflicts: usize,
    /// The writes and the reads of one workitem.
    instructions: usize,
}

/// The rank of each dimension by how fast a layout runs through it, slowest first. Registers
/// count as faster than lanes if `registers_first`.
fn order_of(positions: &[Option<u64>], shape: &[i128], workitems: usize, registers_first: bool) -> Vec<usize> {
    let count = positions.len() / workitems;
    let nth = |step: usize| {
        if registers_first { positions[step] } else { positions[step % workitems * count + step / workitems] }
    };
    let first_change = |axis: usize| {
        let inner: i128 = shape[axis + 1..].iter().product();
        let mut indices =
            (0..positions.len()).filter_map(nth).map(|position| i128::from(position) / inner % shape[axis]);
        let first = indices.next();
        indices.position(|index| Some(index) != first).unwrap_or(usize::MAX)
    };
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_cached_key(|&axis| std::cmp::Reverse(first_change(axis)));
    order
}

fn reordered(positions: &[Option<u64>], shape: &[i128], order: &[usize]) -> Vec<Option<u32>> {
    let digit = |&axis: &usize| (shape[axis + 1..].iter().product::<i128>() as u32, shape[axis] as u32);
    let digits: Vec<(u32, u32)> = order.iter().map(digit).collect();
    let reorder =
        |position: u64| digits.iter().fold(0, |sum, &(inner, size)| sum * size + position as u32 / inner % size);
    positions.iter().map(|position| position.map(reorder)).collect()
}

/// One order and one width for each side, for which a layout is then sought.
struct Candidate<'a> {
    order: &'a [usize],
    write: &'a Traffic,
    read: &'a Traffic,
    shape: &'a [i128],
    stride: u32,
    /// The most addresses that LDS has room for.
    capacity: u32,
}

impl Candidate<'_> {
    fn points(&self) -> u32 {
        self.shape.iter().product::<i128>() as u32
    }

    fn instructions(&self) -> usize {
        self.write.instructions + self.read.instructions
    }

    /// The least step that keeps words and both sides' vectors whole.
    fn unit(&self) -> u32 {
        self.write.word.max(self.write.width.max(self.read.width) as u32)
    }

    fn conflicts(&self, layout: &LdsLayout, limit: usize) -> usize {
        let address = |position: u32| layout.address(position);
        match self.write.conflicts(address, limit) {
            writes if writes >= limit => writes,
            writes => writes + self.read.conflicts(address, limit - writes),
        }
    }

    /// Gaps after rows, planes and their power-of-two multiples, least wasteful first.
    fn paddings(&self) -> Vec<LdsLayout> {
        let (unit, row, points) = (self.unit(), self.write.row.max(self.read.row), self.points());
        let mut pitches = vec![1];
        for &axis in self.order.iter().rev() {
            pitches.push(pitches[pitches.len() - 1] * self.shape[axis] as u32);
        }
        let multiples = |&pitch: &u32| (0..=(points / pitch).ilog2()).map(move |bits| pitch << bits);
        let periods: BTreeSet<u32> = pitches
            .iter()
            .flat_map(multiples)
            .filter(|&period| period < points && period.is_multiple_of(unit))
            .collect();
        let gaps = (unit..row).step_by(unit as usize);
        let mut paddings: Vec<LdsLayout> =
            gaps.flat_map(|gap| periods.iter().map(move |&period| LdsLayout::Padded { period, gap })).collect();
        let most = (points + points / 4 + row).min(self.capacity);
        paddings.retain(|padding| padding.elements(points) <= most);
        paddings.sort_by_key(|padding| padding.elements(points));
        paddings
    }

    fn swizzled(&self) -> Option<LdsLayout> {
        swizzles::find([self.write, self.read], Family { odd: 1, unit: self.unit(), is_thorough: false })
    }

    /// For layouts that are not linear, such as those with 6 elements in a workitem.
    fn with_any_swizzle(&self) -> Option<Placement> {
        const MOST_DIVISORS: usize = 8;
        let (points, unit) = (self.points(), self.unit());
        let odds = (1..=points >> points.trailing_zeros()).step_by(2).filter(|&odd| points.is_multiple_of(odd));
        let swizzled = odds
            .take(MOST_DIVISORS)
            .filter_map(|odd| swizzles::find([self.write, self.read], Family { odd, unit, is_thorough: true }));
        let is_good = |layout: &LdsLayout| layout.elements(points) <= self.capacity && self.conflicts(layout, 1) == 0;
        swizzled.into_iter().find(is_good).map(|layout| self.placement(layout, 0))
    }

    /// Padding comes before swizzles because it leaves constant offsets, which cost no instruction.
    /// A bad layout is told by its first few phases, so trying many is cheap.
    fn without_conflicts(&self) -> Option<Placement> {
        let layouts = std::iter::once(LdsLayout::Dense).chain(std::iter::once_with(|| self.paddings()).flatten());
        let mut layouts = layouts.chain(std::iter::once_with(|| self.swizzled()).flatten());
        layouts.find(|layout| self.conflicts(layout, 1) == 0).map(|layout| self.placement(layout, 0))
    }

    /// The best of the layouts that waste least.
    fn with_few_conflicts(&self) -> Placement {
        const TRIED: usize = 24;
        let dense = self.placement(LdsLayout::Dense, self.conflicts(&LdsLayout::Dense, usize::MAX));
        self.paddings().into_iter().take(TRIED).chain(self.swizzled()).fold(dense, |best, layout| {
            match self.conflicts(&layout, best.conflicts) {
                conflicts if conflicts < best.conflicts => self.placement(layout, conflicts),
                _ => best,
            }
        })
    }

    fn placement(&self, layout: LdsLayout, conflicts: usize) -> Placement {
        let (write_width, read_width) = (self.write.width, self.read.width);
        Placement {
            order: self.order.to_vec(),
            points: self.points(),
            layout,
            stride: self.stride,
            write_width,
            read_width,
            conflicts,
            instructions: self.instructions(),
        }
    }
}

/// The traffic of both sides in each order of the tile, at each width, widest first.
struct Survey<'a> {
    orders: Vec<(Vec<usize>, [Vec<Traffic>; 2])>,
    shape: &'a [i128],
    stride: u32,
    capacity: u32,
}

impl<'a> Survey<'a> {
    /// Each element takes `stride` times its own bytes, and each side is tried at up to `widths` widths.
    fn new(
        layouts: &'a ExchangeTables,
        workitems: usize,
        (bytes, stride): (usize, u32),
        widths: usize,
        room: u32,
        machine: &Machine,
    ) -> Self {
        let shape = &layouts.shape;
        let mut orders: Vec<Vec<usize>> = Vec::new();
        for (side, registers_first) in
            [(&layouts.target, true), (&layouts.source, true), (&layouts.target, false), (&layouts.source, false)]
        {
            let order = order_of(side, shape, workitems, registers_first);
            if !orders.contains(&order) {
                orders.push(order);
            }
        }
        Self::in_orders(orders, layouts, workitems, (bytes, stride), widths, room, machine)
    }

    fn in_orders(
        orders: Vec<Vec<usize>>,
        layouts: &'a ExchangeTables,
        workitems: usize,
        (bytes, stride): (usize, u32),
        widths: usize,
        room: u32,
        machine: &Machine,
    ) -> Self {
        let (shape, bytes) = (&layouts.shape, bytes * stride as usize);
        let widest = if stride > 1 { 1 } else { machine.vector_elements(bytes) };
        let traffic = |side: &[Option<u64>], order: &[usize], widest: usize, rules: &[Phases; 3]| -> Vec<Traffic> {
            let positions = reordered(side, shape, order);
            let all = (0..=widest.ilog2()).rev().map(|bits| 1 << bits);
            all.filter_map(|width| Traffic::new(&positions, workitems, width, bytes, rules, machine))
                .take(widths)
                .collect()
        };
        let both = |order: Vec<usize>| {
            let widest_write = if layouts.scattered_axes.is_empty() { widest } else { 1 };
            let writes = traffic(&layouts.source, &order, widest_write, &machine.banks.writes);
            let reads = traffic(&layouts.target, &order, widest, &machine.banks.reads);
            (order, [writes, reads])
        };
        Self { orders: orders.into_iter().map(both).collect(), shape, stride, capacity: room / bytes as u32 }
    }

    fn best(&self) -> Placement {
        let candidates = self.candidates();
        let compromise =
            || candidates.iter().map(Candidate::with_few_conflicts).min_by_key(|placement| placement.conflicts);
        candidates
            .iter()
            .find_map(Candidate::without_conflicts)
            .or_else(compromise)
            .expect("single elements can always be moved, in any order")
    }

    /// Those with the fewest instructions come first.
    fn candidates(&self) -> Vec<Candidate<'_>> {
        let Self { shape, stride, capacity, .. } = *self;
        let mut candidates = Vec::new();
        for (order, [writes, reads]) in &self.orders {
            for write in writes {
                candidates.extend(reads.iter().map(|read| Candidate { order, write, read, shape, stride, capacity }));
            }
        }
        candidates.sort_by_key(Candidate::instructions);
        candidates
    }
}

impl Placement {
    /// A placement at the widest accesses that has no conflict, or failing that few conflicts. Padding keeps within
    /// `room` bytes.
    pub fn choose(
        layouts: &ExchangeTables,
        workitems: usize,
        element_bytes: usize,
        room: u32,
        machine: &Machine,
    ) -> Self {
        Survey::new(layouts, workitems, (element_bytes, 1), 1, room, machine).best()
    }

    /// Like [`choose`](Self::choose). While conflicts are left, it goes on to more swizzles, to narrower
    /// accesses, and to a word for each narrow element.
    pub fn choose_thoroughly(
        layouts: &ExchangeTables,
        workitems: usize,
        element_bytes: usize,
        room: u32,
        machine: &Machine,
    ) -> Self {
        let widest = Survey::new(layouts, workitems, (element_bytes, 1), 1, room, machine);
        let quick = widest.best();
        // An order that moves single elements may be free of conflicts, where half the widest accesses would be too.
        let is_narrow = widest.candidates().first().is_some_and(|own| quick.instructions > 2 * own.instructions());
        let in_word = machine.banks.word_bytes / element_bytes as u32;
        let in_words = Some(in_word).filter(|&stride| stride > 1 && quick.conflicts > 0);
        let mut strides = (quick.conflicts > 0 || is_narrow).then_some(1).into_iter().chain(in_words);
        let free_of_conflicts = |stride: u32| {
            let survey = Survey::new(layouts, workitems, (element_bytes, stride), usize::MAX, room, machine);
            let mut candidates =
                survey.candidates().into_iter().filter(|candidate| candidate.points() <= survey.capacity);
            candidates.find_map(|candidate| candidate.without_conflicts().or_else(|| candidate.with_any_swizzle()))
        };
        strides.find_map(free_of_conflicts).unwrap_or(quick)
    }

    /// For an exchange of which one side reaches other workgroups. Those accesses travel in packets, as if to device memory, so
    /// the tile lies in the order of that side's lanes.
    pub fn choose_remote(
        layouts: &ExchangeTables,
        workitems: usize,
        element_bytes: usize,
        is_write_remote: bool,
        machine: &Machine,
    ) -> Self {
        let side = if is_write_remote { &layouts.source } else { &layouts.target };
        let orders = vec![order_of(side, &layouts.shape, workitems, false)];
        Survey::in_orders(orders, layouts, workitems, (element_bytes, 1), 1, machine.lds_bytes, machine).best()
    }

    /// Whether each lane writes right after the one before it in its wave.
    pub fn is_written_in_order(&self, layouts: &ExchangeTables, workitems: usize, wave_size: usize) -> bool {
        let positions = reordered(&layouts.source, &layouts.shape, &self.order);
        let (count, address) =
            (positions.len() / workitems, |slot: usize| positions[slot].map(|own| self.layout.address(own)));
        let follows = |slot: usize| {
            address(slot).zip(address(slot - count)).is_some_and(|(own, last)| own == last + self.write_width as u32)
        };
        self.stride == 1 && (0..positions.len()).filter(|slot| !(slot / count).is_multiple_of(wave_size)).all(follows)
    }

    /// Adds the transforms from the tile's dimensions to their address.
    pub fn lay_out(&self, graph: &mut CoordGraph, tile: &[Dim], mut address: Dim) {
        if self.stride > 1 {
            let word = graph.dim(&format!("{}.word", graph[address].name), self.elements() / self.stride);
            graph.join([word], address, [self.stride], 0);
            address = word;
        }
        let ordered: Vec<Dim> = self.order.iter().map(|&axis| tile[axis]).collect();
        self.layout.lay_out(graph, &ordered, self.points, address);
    }

    /// The elements of LDS that the tile spans.
    pub fn elements(&self) -> u32 {
        self.layout.elements(self.points) * self.stride
    }
}
