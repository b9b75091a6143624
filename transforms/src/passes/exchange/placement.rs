//! The search for where a tile lies in LDS.

use super::conflicts::Traffic;
use super::swizzles;
use crate::Machine;
use ordinate_ir::{Layouts, Swizzle};
use std::collections::BTreeSet;

/// How positions are spread over the banks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    Dense,
    /// After every `period` positions, `gap` elements are left out.
    Padded {
        period: u32,
        gap: u32,
    },
    /// Applied in turn, to a whole number of rows of `row` elements.
    Swizzled {
        swizzles: Vec<Swizzle>,
        row: u32,
    },
}

impl Spread {
    fn address(&self, position: u32) -> u32 {
        match self {
            Self::Dense => position,
            Self::Padded { period, gap } => position + position / period * gap,
            Self::Swizzled { swizzles, .. } => {
                swizzles.iter().fold(position, |at, swizzle| at ^ ((at & swizzle.mask as u32) >> swizzle.shift))
            }
        }
    }

    /// The elements of LDS that `points` positions span.
    pub fn elements(&self, points: u32) -> u32 {
        match self {
            Self::Dense | Self::Padded { .. } => self.address(points - 1) + 1,
            Self::Swizzled { row, .. } => points.next_multiple_of(*row),
        }
    }
}

/// Where a tile lies in LDS, and how it is accessed.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    /// The tile's dimensions, slowest first.
    pub order: Vec<usize>,
    pub points: u32,
    pub spread: Spread,
    pub write_width: usize,
    pub read_width: usize,
    /// The bank model's count of extra cycles, over the distinct phases.
    pub conflicts: usize,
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

/// One order and one width for each side, for which a spread is then sought.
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

    /// In elements: a word, the least step that keeps both sides' vectors whole, and one row of banks.
    fn steps(&self) -> (u32, u32, u32) {
        let banks = &self.machine.banks;
        let word = (banks.word_bytes / self.element_bytes).max(1);
        (
            word,
            word.max(self.write.width.max(self.read.width) as u32),
            banks.count * banks.word_bytes / self.element_bytes,
        )
    }

    fn conflicts(&self, spread: &Spread, limit: usize) -> usize {
        let address = |position: u32| spread.address(position) * self.element_bytes;
        match self.write.conflicts(address, limit, self.machine) {
            writes if writes >= limit => writes,
            writes => writes + self.read.conflicts(address, limit - writes, self.machine),
        }
    }

    /// Gaps after rows, planes and their power-of-two multiples, least wasteful first.
    fn paddings(&self) -> Vec<Spread> {
        let ((_, unit, row), points) = (self.steps(), self.points());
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
        let mut paddings: Vec<Spread> =
            gaps.flat_map(|gap| periods.iter().map(move |&period| Spread::Padded { period, gap })).collect();
        let most = (points + points / 4 + row).min(self.machine.lds_bytes / self.element_bytes);
        paddings.retain(|padding| padding.elements(points) <= most);
        paddings.sort_by_key(|padding| padding.elements(points));
        paddings
    }

    fn swizzled(&self) -> Option<Spread> {
        let (word, unit, row) = self.steps();
        swizzles::find(self.write.phases.iter().chain(&self.read.phases), word, unit, row)
            .map(|swizzles| Spread::Swizzled { swizzles, row })
    }

    /// Padding comes before swizzles because it leaves constant offsets, which cost no instruction.
    /// A bad spread is told by its first few phases, so trying many is cheap.
    fn without_conflicts(&self) -> Option<Placement> {
        let spreads = std::iter::once(Spread::Dense).chain(std::iter::once_with(|| self.paddings()).flatten());
        let mut spreads = spreads.chain(std::iter::once_with(|| self.swizzled()).flatten());
        spreads.find(|spread| self.conflicts(spread, 1) == 0).map(|spread| self.placement(spread, 0))
    }

    /// The best of the spreads that waste least.
    fn with_few_conflicts(&self) -> Placement {
        const TRIED: usize = 24;
        let dense = self.placement(Spread::Dense, self.conflicts(&Spread::Dense, usize::MAX));
        self.paddings().into_iter().take(TRIED).chain(self.swizzled()).fold(dense, |best, spread| {
            match self.conflicts(&spread, best.conflicts) {
                conflicts if conflicts < best.conflicts => self.placement(spread, conflicts),
                _ => best,
            }
        })
    }

    fn placement(&self, spread: Spread, conflicts: usize) -> Placement {
        let (write_width, read_width) = (self.write.width, self.read.width);
        Placement { order: self.order.to_vec(), points: self.points(), spread, write_width, read_width, conflicts }
    }
}

impl Placement {
    /// The placement with the fewest instructions and no conflict, or failing that few conflicts.
    pub fn choose(layouts: &Layouts, workitems: usize, element_bytes: usize, machine: &Machine) -> Self {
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
        let compromise =
            || candidates.iter().map(Candidate::with_few_conflicts).min_by_key(|placement| placement.conflicts);
        candidates
            .iter()
            .find_map(Candidate::without_conflicts)
            .or_else(compromise)
            .expect("single elements can always be moved, in any order")
    }

    /// The elements of LDS that the tile spans.
    pub fn elements(&self) -> u32 {
        self.spread.elements(self.points)
    }
}
