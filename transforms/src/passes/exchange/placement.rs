//! The search for where a tile lies in LDS.

use super::conflicts::Traffic;
use crate::Machine;
use ordinate_ir::Layouts;

/// After every `period` positions, `gap` elements are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Padding {
    period: u32,
    gap: u32,
}

/// One digit of a position, and its stride in LDS.
pub(crate) struct Digit {
    pub size: u32,
    pub stride: u32,
}

/// An order of the tile's dimensions, with paddings whose periods divide one another.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    /// The tile's dimensions, slowest first.
    pub order: Vec<usize>,
    pub points: u32,
    paddings: Vec<Padding>,
    pub write_width: usize,
    pub read_width: usize,
    /// The bank model's count of extra cycles, over the distinct phases.
    pub conflicts: usize,
}

/// More levels of padding than this cost more arithmetic than their conflicts would.
const MOST_PADDINGS: usize = 5;

fn padded(paddings: &[Padding], position: u32) -> u32 {
    paddings.iter().fold(position, |address, padding| address + position / padding.period * padding.gap)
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

/// One order and one width for each side, for which paddings are then sought.
struct Candidate<'a> {
    order: &'a [usize],
    write: &'a Traffic,
    read: &'a Traffic,
    shape: &'a [i128],
    element_bytes: u32,
    machine: &'a Machine,
}

impl Candidate<'_> {
    fn points(&self) -> u32 {
        self.shape.iter().product::<i128>() as u32
    }

    fn conflicts(&self, paddings: &[Padding], limit: usize) -> usize {
        let address = |position: u32| padded(paddings, position) * self.element_bytes;
        match self.write.conflicts(address, limit, self.machine) {
            writes if writes >= limit => writes,
            writes => writes + self.read.conflicts(address, limit - writes, self.machine),
        }
    }

    /// Gaps after rows, planes and their power-of-two multiples, least wasteful first. Every one
    /// keeps both sides' vectors whole and aligned.
    fn paddings(&self) -> Vec<Padding> {
        let banks = &self.machine.banks;
        let unit = (self.write.width.max(self.read.width) as u32).max(banks.word_bytes / self.element_bytes);
        let row_of_banks = banks.count * banks.word_bytes / self.element_bytes;
        let mut pitches = vec![1];
        for &axis in self.order.iter().rev() {
            pitches.push(pitches[pitches.len() - 1] * self.shape[axis] as u32);
        }
        let mut periods: Vec<u32> = pitches
            .iter()
            .flat_map(|&pitch| (0..self.points().ilog2() - pitch.ilog2() + 1).map(move |bits| pitch << bits))
            .collect();
        periods.retain(|&period| period < self.points() && period.is_multiple_of(unit));
        periods.sort_unstable();
        periods.dedup();
        let gaps = (unit..row_of_banks).step_by(unit as usize);
        let mut paddings: Vec<Padding> =
            gaps.flat_map(|gap| periods.iter().map(move |&period| Padding { period, gap })).collect();
        paddings.sort_by_key(|padding| (self.points() - 1) / padding.period * padding.gap);
        paddings
    }

    /// Whether the padded tile is still of a sensible size.
    fn fits(&self, paddings: &[Padding]) -> bool {
        let elements = padded(paddings, self.points() - 1) + 1;
        elements <= self.points() * 3 / 2 + 64 && elements * self.element_bytes <= self.machine.lds_bytes
    }

    fn placement(&self, mut paddings: Vec<Padding>) -> Placement {
        paddings.sort_by_key(|padding| padding.period);
        Placement {
            order: self.order.to_vec(),
            points: self.points(),
            conflicts: self.conflicts(&paddings, usize::MAX),
            paddings,
            write_width: self.write.width,
            read_width: self.read.width,
        }
    }

    /// No padding or one, if that leaves no conflict. A bad one is told by its first few phases.
    fn simple(&self) -> Option<Placement> {
        let mut choices = std::iter::once(Vec::new())
            .chain(self.paddings().into_iter().map(|padding| vec![padding]).filter(|paddings| self.fits(paddings)));
        choices.find(|paddings| self.conflicts(paddings, 1) == 0).map(|paddings| self.placement(paddings))
    }

    /// Adds the padding that removes the most conflicts, until none is left or none helps.
    fn greedy(&self) -> Placement {
        let choices = self.paddings();
        let mut best = (Vec::new(), self.conflicts(&[], usize::MAX));
        for _ in 0..MOST_PADDINGS {
            let kept: Vec<Padding> = best.0.clone();
            let nests = |new: &&Padding| {
                kept.iter().all(|old| {
                    old.period != new.period && old.period.max(new.period).is_multiple_of(old.period.min(new.period))
                })
            };
            for trial in choices
                .iter()
                .filter(nests)
                .map(|&padding| [&kept[..], &[padding]].concat())
                .filter(|trial| self.fits(trial))
            {
                match self.conflicts(&trial, best.1) {
                    0 => return self.placement(trial),
                    conflicts if conflicts < best.1 => best = (trial, conflicts),
                    _ => {}
                }
            }
            if best.0 == kept {
                break;
            }
        }
        self.placement(best.0)
    }
}

impl Placement {
    /// The placement with the fewest instructions and no conflict, or failing that few conflicts.
    pub fn choose(layouts: &Layouts, workitems: usize, element_bytes: usize, machine: &Machine) -> Self {
        /// The greedy search is the slow one, so only the most promising candidates get it.
        const GREEDY_CANDIDATES: usize = 4;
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
        // Only the widest accesses that an order allows: LLVM would join narrower ones again.
        let widest = |side: &[Option<u64>], order: &[usize], phases: &[Vec<u32>; 3]| {
            let positions = reordered(side, shape, order);
            let mut widths = (0..=machine.vector_elements(element_bytes).ilog2()).rev().map(|bits| 1 << bits);
            widths.find_map(|width| Traffic::new(&positions, workitems, width, element_bytes, phases, machine))
        };
        let traffic: Vec<(&Vec<usize>, Traffic, Traffic)> = orders
            .iter()
            .filter_map(|order| {
                Some((
                    order,
                    widest(&layouts.source, order, &machine.banks.write_phases)?,
                    widest(&layouts.target, order, &machine.banks.read_phases)?,
                ))
            })
            .collect();
        let mut candidates: Vec<Candidate<'_>> = traffic
            .iter()
            .map(|(order, write, read)| Candidate {
                order,
                write,
                read,
                shape,
                element_bytes: element_bytes as u32,
                machine,
            })
            .collect();
        candidates.sort_by_key(|candidate| candidate.write.instructions + candidate.read.instructions);
        let greedy = || {
            candidates.iter().take(GREEDY_CANDIDATES).map(Candidate::greedy).min_by_key(|placement| placement.conflicts)
        };
        candidates
            .iter()
            .find_map(Candidate::simple)
            .or_else(greedy)
            .expect("single elements can always be moved, in any order")
    }

    /// The elements of LDS that the tile spans.
    pub fn elements(&self) -> u32 {
        padded(&self.paddings, self.points - 1) + 1
    }

    /// The digits of a position, slowest first.
    pub fn digits(&self) -> Vec<Digit> {
        let mut digits = Vec::new();
        let mut below = 1;
        for period in self.paddings.iter().map(|padding| padding.period).chain([self.points]) {
            digits.push(Digit { size: period.div_ceil(below), stride: padded(&self.paddings, below) });
            below = period;
        }
        digits.reverse();
        digits
    }
}
