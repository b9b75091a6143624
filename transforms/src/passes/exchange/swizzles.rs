//! Finding XOR swizzles that spread each phase over the banks.
//!
//! Where both layouts are linear over the bits of their indices, two lanes collide exactly if the
//! XOR of their positions maps to bank zero. So each bit above the banks' own is given, in turn, a
//! pattern to XOR onto them that keeps every such difference away from zero.

use ordinate_ir::Swizzle;
use std::collections::{BTreeMap, BTreeSet};

/// Layouts that are not linear rarely have a solution, and are given up on after this many tries.
const MOST_TRIES: usize = 2000;

struct Search {
    /// In elements: a word, the least step that keeps vectors whole, and one row of all banks.
    word: u32,
    unit: u32,
    row: u32,
    /// For each bit above the row, the differences whose highest bit it is.
    differences: Vec<Vec<u32>>,
    patterns: Vec<u32>,
    tries: usize,
}

impl Search {
    fn bank_of(&self, difference: u32) -> u32 {
        let chosen = self.patterns.iter().enumerate().filter(|(bit, _)| (difference / self.row) >> bit & 1 == 1);
        chosen.fold(difference % self.row, |bank, (_, pattern)| bank ^ pattern) / self.word
    }

    fn extend(&mut self) -> bool {
        let bit = self.patterns.len();
        if bit == self.differences.len() {
            return true;
        }
        // Nothing is cheapest; then the last bit's shift again, which joins its swizzle.
        let continued = self.patterns.last().map(|last| last * 2);
        let mut choices: Vec<u32> = (0..self.row).step_by(self.unit as usize).collect();
        choices.sort_by_key(|&pattern| (pattern.count_ones(), Some(pattern) != continued));
        for pattern in choices {
            self.tries += 1;
            self.patterns.push(pattern);
            if self.tries <= MOST_TRIES
                && self.differences[bit].iter().all(|&difference| self.bank_of(difference) != 0)
                && self.extend()
            {
                return true;
            }
            self.patterns.pop();
        }
        false
    }
}

/// Swizzles under which no lane of a phase shares a bank with its first lane.
pub(super) fn find<'a>(
    phases: impl Iterator<Item = &'a Vec<u32>>,
    word: u32,
    unit: u32,
    row: u32,
) -> Option<Vec<Swizzle>> {
    let distinct: BTreeSet<u32> = phases
        .flat_map(|phase| phase.iter().map(|position| position ^ phase[0]))
        .filter(|&difference| difference >= row)
        .collect();
    let mut differences = vec![Vec::new(); (distinct.last()? / row).ilog2() as usize + 1];
    distinct.into_iter().for_each(|difference| differences[(difference / row).ilog2() as usize].push(difference));
    let mut search = Search { word, unit, row, differences, patterns: Vec::new(), tries: 0 };
    search.extend().then_some(())?;
    let mut masks: BTreeMap<u32, u64> = BTreeMap::new();
    for (source, pattern) in (row.ilog2()..).zip(search.patterns) {
        for changed in (0..row.ilog2()).filter(|changed| pattern >> changed & 1 == 1) {
            *masks.entry(source - changed).or_default() |= 1 << source;
        }
    }
    Some(masks.into_iter().map(|(shift, mask)| Swizzle { mask, shift }).collect())
}
