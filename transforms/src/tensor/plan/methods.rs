//! Choosing how to compute a transform along one axis, by the cost model.

use crate::Machine;
use crate::schedule::{LAUNCH, Stream, Workload, is_direct, prime_factors};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Butterflies, in one kernel.
    Stockham(u64),
    /// One pass over memory for each factor, with twiddles between them.
    Split(Vec<Method>),
    /// A prime length, as a cyclic convolution of one point less.
    Rader(Box<Method>),
    /// This length, as a convolution of at least twice as many points, less one.
    Bluestein(u64, Box<Method>),
}

impl Method {
    /// Its passes over memory.
    pub fn passes(&self) -> usize {
        match self {
            Self::Stockham(_) => 1,
            Self::Split(factors) => factors.iter().map(Self::passes).sum(),
            Self::Rader(inner) | Self::Bluestein(_, inner) => 2 * inner.passes() - 1,
        }
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::Stockham(length) | Self::Bluestein(length, _) => *length,
            Self::Split(factors) => factors.iter().map(Self::length).product(),
            Self::Rader(inner) => inner.length() + 1,
        }
    }
}

/// The neighbouring columns of a pass that is part of a split. There are enough for any tile.
const MANY_COLUMNS: u64 = 64;
const FEW_COLUMNS: u64 = 16;

/// How much a long convolution is slowed by gathering and scattering single elements of its rows.
const SCATTERED_ROWS: f64 = 2.4;

/// The columns that lie side by side where a pass reads, and where it writes. 1 means that the axis itself is contiguous.
pub(super) type Columns = [u64; 2];

type Priced = Option<(f64, Method)>;

fn cheapest(options: impl IntoIterator<Item = Priced>) -> Priced {
    options.into_iter().flatten().reduce(|best, next| if next.0 < best.0 { next } else { best })
}

fn proper_divisors(number: u64) -> Vec<u64> {
    let small = (2..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut divisors: Vec<u64> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    divisors
}

/// Lengths that Bluestein's convolution may have: the least of each family, where it is no longer than the power of two.
fn convolution_lengths(length: u64) -> impl Iterator<Item = u64> {
    let least = 2 * length - 1;
    let of_family = move |odd: u64| least.div_ceil(odd).next_power_of_two() * odd;
    [1, 3, 5, 7, 9, 15, 25, 27].map(of_family).into_iter().filter(move |&padded| padded <= least.next_power_of_two())
}

pub(super) struct Chooser<'m> {
    machine: &'m Machine,
    /// All the points of the tensor.
    points: u64,
    /// The size of a complex element in memory, and on chip.
    stored_bytes: u64,
    element_bytes: u64,
    kernels: FxHashMap<(u64, Columns), Priced>,
    splits: FxHashMap<(u64, Columns), Priced>,
}

impl<'m> Chooser<'m> {
    pub fn new(machine: &'m Machine, points: u64, stored_bytes: u64) -> Self {
        let (kernels, splits) = Default::default();
        Self { machine, points, stored_bytes, element_bytes: stored_bytes.max(8), kernels, splits }
    }

    /// One kernel that moves `length` points and runs `count` transforms of `on_chip` points on them.
    fn time(&self, length: u64, on_chip: u64, count: usize, columns: Columns) -> Option<f64> {
        // Rader's permutation of a row sends a wave's lanes to as many cache lines as the row has.
        let lines = if on_chip < length && columns == [1, 1] { (length * self.stored_bytes / 128).min(32) } else { 0 };
        is_direct(on_chip, self.element_bytes).then_some(())?;
        let batch = (self.points / length).max(1);
        let stream = |columns: u64| Stream {
            bytes: (batch * length) as f64 * self.stored_bytes as f64,
            grain: self.stored_bytes,
            contiguous: if columns > 1 {
                vec![(columns, true), (length, false)]
            } else {
                vec![(length, false), (batch, true)]
            },
        };
        let workload = Workload {
            batch,
            slice: on_chip,
            dfts: vec![(on_chip, on_chip); count],
            exchanges: 0,
            instructions: 12.0 * count as f64 + 7.0 * lines as f64,
            element_bytes: self.element_bytes,
            streams: columns.map(stream).into(),
        };
        workload.tiling(self.machine).map(|tiling| tiling.time)
    }

    fn is_rader_length(&self, length: u64) -> bool {
        prime_factors(length).len() == 1 && is_direct(length - 1, self.element_bytes)
    }

    fn one_kernel(&mut self, length: u64, columns: Columns) -> Priced {
        if let Some(known) = self.kernels.get(&(length, columns)) {
            return known.clone();
        }
        let inner = |on_chip: u64| Box::new(Method::Stockham(on_chip));
        let priced = if is_direct(length, self.element_bytes) {
            self.time(length, length, 1, columns).map(|time| (time, Method::Stockham(length)))
        } else {
            // A row that needs a cluster does not stay in the cache that serves its permutation.
            let rader = (self.is_rader_length(length)
                && (length - 1) * self.element_bytes <= self.machine.lds_bytes.into())
            .then(|| Some((self.time(length, length - 1, 2, columns)?, Method::Rader(inner(length - 1)))));
            let bluestein =
                |padded: u64| Some((self.time(length, padded, 2, columns)?, Method::Bluestein(length, inner(padded))));
            cheapest(rader.into_iter().chain(convolution_lengths(length).map(bluestein)))
        };
        self.kernels.entry((length, columns)).or_insert(priced).clone()
    }

    /// One kernel, or a split into several. The first pass of a split reorders, and the rest then have columns.
    fn passes(&mut self, length: u64, columns: Columns) -> Priced {
        if let Some(known) = self.splits.get(&(length, columns)) {
            return known.clone();
        }
        let wide = columns.map(|columns| if columns > 1 { columns } else { MANY_COLUMNS });
        let mut best = self.one_kernel(length, columns);
        // No split can beat a kernel that costs less than two perfect passes.
        let two_passes = 2.0 * (LAUNCH + 2.0 * self.points as f64 * self.stored_bytes as f64);
        if best.as_ref().is_none_or(|best| best.0 > two_passes) {
            for first in proper_divisors(length) {
                let later = if columns[1] > 1 { columns[1] } else { first };
                let split = self.one_kernel(first, [wide[0].min(columns[0] * (length / first)), columns[1]]).and_then(
                    |(time, method)| {
                        let (more, rest) = self.passes(length / first, [later.min(MANY_COLUMNS); 2])?;
                        // A few columns continue into the next factor's points, but not into those after it.
                        (later >= FEW_COLUMNS || !matches!(rest, Method::Split(_)) || columns[1] > 1).then_some(())?;
                        let rest = if let Method::Split(factors) = rest { factors } else { vec![rest] };
                        Some((time + more, Method::Split([vec![method], rest].concat())))
                    },
                );
                best = cheapest([best, split]);
            }
        }
        self.splits.entry((length, columns)).or_insert(best).clone()
    }

    /// A convolution whose transforms are split. The last pass of the first fuses with the first of the second.
    fn long_convolution(&self, length: u64, padded: u64, columns: Columns) -> Priced {
        let mut chooser = Self::new(self.machine, (self.points / length).saturating_mul(padded), self.element_bytes);
        let (time, method) = chooser.passes(padded, columns)?;
        let Method::Split(factors) = &method else { return None };
        Some((time * (2.0 - 0.6 / factors.len() as f64), method))
    }

    pub fn choose(&mut self, length: u64, columns: Columns) -> Option<Method> {
        let columns = columns.map(|columns| columns.min(MANY_COLUMNS));
        let mut options = vec![self.passes(length, columns)];
        if !is_direct(length, self.element_bytes) && self.one_kernel(length, columns).is_none() {
            let rader = self.is_rader_length(length).then(|| self.long_convolution(length, length - 1, columns));
            let slowdown = if columns == [1, 1] { SCATTERED_ROWS } else { 1.0 };
            options.push(rader.flatten().map(|(time, inner)| (time * slowdown, Method::Rader(Box::new(inner)))));
            options.extend(convolution_lengths(length).map(|padded| {
                self.long_convolution(length, padded, columns)
                    .map(|(time, inner)| (time, Method::Bluestein(length, Box::new(inner))))
            }));
        }
        cheapest(options).map(|(_, method)| method)
    }
}
