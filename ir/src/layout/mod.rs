//! Layouts: which workitem holds which point of a tile, and in which register.
//!
//! A layout cuts the workitem's id and the register's number into digits, and hands those to the tile's dimensions. Here
//! 128 workitems hold a tile of 8 rows by 128 columns. Each has 4 neighbouring columns, in two rows:
//!
//! ```text
//! register % 4      -> j % 4
//! workitem % 32     -> j / 4 % 32
//! workitem / 32 % 4 -> i % 4
//! register / 4 % 2  -> i / 4 % 2
//! ```
//!
//! Each line is a [`Deal`]. Digits may have any size, since FFTs have odd radices. Where sizes do not divide each other, a
//! deal has several digits on a side, and the numbers past the end of its right side hold nothing:
//!
//! ```text
//! (register % 3, workitem % 64) -> (i % 5, j % 35)      # 192 places for 175 points
//! ```
//!
//! A digit of the workitem's id that no deal mentions makes no difference, so the workitems along it hold copies.
//!
//! A layout says nothing of memory. The XOR swizzles that avoid bank conflicts belong to the tile's placement in LDS.

mod algebra;
mod graph;

pub use graph::{Holders, LayoutStarts};

use crate::{Dim, limits};

/// An index that a [`Layout`] cuts into digits, or builds from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LayoutAxis {
    /// An element's place among those of its workitem.
    Register,
    /// The workitem's id. Its low digits are the lane, and the next the wave. In a kernel that lies [across](crate::Kernel::across)
    /// a cluster, the highest is the workgroup.
    Workitem,
    /// A dimension of the tile.
    Dim(Dim),
    /// An axis that has no dimension yet, such as the row of a matrix instruction.
    Abstract(usize),
}

impl LayoutAxis {
    /// The digit `index / stride % size`.
    pub fn digit(self, stride: u64, size: u64) -> Digit {
        Digit { axis: self, stride, size }
    }
}

/// `index / stride % size`, for the index along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digit {
    /// Whose digit it is.
    pub axis: LayoutAxis,
    /// What a step of the digit adds to the index.
    pub stride: u64,
    /// How many values it has.
    pub size: u64,
}

impl Digit {
    /// The stride of the next higher digit.
    pub fn end(self) -> u64 {
        self.stride.saturating_mul(self.size)
    }
}

/// How many numbers some digits can spell.
fn capacity(digits: &[Digit]) -> u64 {
    digits.iter().fold(1, |product, digit| product.saturating_mul(digit.size))
}

/// One number, spelled by two lists of digits, each with the slowest first. It is valid if `to` can spell it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Deal {
    /// The digits that give the number.
    pub from: Vec<Digit>,
    /// The digits that it is cut into.
    pub to: Vec<Digit>,
}

impl Deal {
    /// The deal between these digits. Those of size 1 are left out.
    pub fn new(from: impl IntoIterator<Item = Digit>, to: impl IntoIterator<Item = Digit>) -> Self {
        let varies = |digit: &Digit| digit.size != 1;
        Self { from: from.into_iter().filter(varies).collect(), to: to.into_iter().filter(varies).collect() }
    }

    /// Whether some of its numbers are not valid.
    pub fn is_ragged(&self) -> bool {
        capacity(&self.from) > capacity(&self.to)
    }
}

/// A map from a workitem and a register to a point of a tile.
///
/// ```
/// use ordinate_ir::Layout;
/// use ordinate_ir::LayoutAxis::{Abstract, Register, Workitem};
///
/// // 4 workitems take turns at a row of 10, two elements at a time.
/// let row = Layout::blocked(&[(Abstract(0), 10)], 4, 2);
/// let table = row.table(&[(Abstract(0), 10)], 4);
/// assert_eq!(row.registers(), 4);
/// assert_eq!(table[..8], [Some(0), Some(1), Some(8), Some(9), Some(2), Some(3), None, None]);
///
/// // Element 7 is in register 1 of workitem 3.
/// let holder = |wanted| row.inverse().apply(|_| 7, |axis| u64::from(axis == wanted));
/// assert_eq!([holder(Workitem), holder(Register)], [Some(3), Some(1)]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    deals: Vec<Deal>,
}

impl Layout {
    /// The layout of these deals. On each axis, a digit's stride must be a multiple of the [end](Digit::end) of the next lower.
    pub fn new(deals: impl IntoIterator<Item = Deal>) -> Self {
        Self { deals: deals.into_iter().filter(|deal| !(deal.from.is_empty() && deal.to.is_empty())).collect() }
    }

    /// The workitems take turns at the points of `shape`, in row-major order, `vector` at a time.
    pub fn blocked(shape: &[(LayoutAxis, u64)], workitems: u64, vector: u64) -> Self {
        let points: Vec<Digit> = shape.iter().map(|&(axis, size)| axis.digit(1, size)).collect();
        let turn = LayoutAxis::Register.digit(vector, capacity(&points).div_ceil(workitems * vector));
        let places = [turn, LayoutAxis::Workitem.digit(1, workitems), LayoutAxis::Register.digit(1, vector)];
        Self::new([Deal::new(places, points)])
    }

    /// The layout in which the digits of each source axis, lowest first, stand for these. `None` is a bit of copies.
    pub fn from_digits<D: IntoIterator<Item = Option<Digit>>>(
        sources: impl IntoIterator<Item = (LayoutAxis, D)>,
    ) -> Self {
        let mut deals = Vec::new();
        for (axis, digits) in sources {
            let mut stride = 1;
            for digit in digits {
                deals.extend(digit.map(|to| Deal::new([axis.digit(stride, to.size)], [to])));
                stride *= digit.map_or(2, |to| to.size);
            }
        }
        Self::new(deals).canonical()
    }

    /// Its deals.
    pub fn deals(&self) -> &[Deal] {
        &self.deals
    }

    fn sources(&self) -> impl Iterator<Item = Digit> {
        self.deals.iter().flat_map(|deal| &deal.from).copied()
    }

    fn targets(&self) -> impl Iterator<Item = Digit> {
        self.deals.iter().flat_map(|deal| &deal.to).copied()
    }

    /// The digits of one axis that it reads, lowest first.
    fn digits_of(&self, axis: LayoutAxis) -> Vec<Digit> {
        let mut digits: Vec<Digit> = self.sources().filter(|digit| digit.axis == axis).collect();
        digits.sort_unstable();
        digits
    }

    /// How many elements each workitem holds.
    pub fn registers(&self) -> u64 {
        capacity(&self.digits_of(LayoutAxis::Register))
    }

    /// The axes that it gives indices for, sorted.
    pub fn target_axes(&self) -> Vec<LayoutAxis> {
        let mut axes: Vec<LayoutAxis> = self.targets().map(|digit| digit.axis).collect();
        axes.sort_unstable();
        axes.dedup();
        axes
    }

    /// The dimensions among those.
    pub fn dims(&self) -> Vec<Dim> {
        let dim = |axis: LayoutAxis| if let LayoutAxis::Dim(dim) = axis { Some(dim) } else { None };
        self.target_axes().into_iter().filter_map(dim).collect()
    }

    /// Whether some register of some workitem holds nothing.
    pub fn is_ragged(&self) -> bool {
        self.deals.iter().any(Deal::is_ragged)
    }

    /// The same, with other names for the axes.
    #[must_use]
    pub fn renamed(&self, rename: impl Fn(LayoutAxis) -> LayoutAxis) -> Self {
        let side = |digits: &[Digit]| digits.iter().map(|&digit| Digit { axis: rename(digit.axis), ..digit }).collect();
        Self::new(self.deals.iter().map(|deal| Deal { from: side(&deal.from), to: side(&deal.to) }))
    }

    /// At these indices of the source axes, the sum of each target axis's index times its `pitch`. `None` if it is not valid there.
    pub fn apply(&self, index: impl Fn(LayoutAxis) -> u64, pitch: impl Fn(LayoutAxis) -> u64) -> Option<u64> {
        let mut position = 0;
        for Deal { from, to } in &self.deals {
            let mut number = from.iter().fold(0, |sum, own| sum * own.size + index(own.axis) / own.stride % own.size);
            for digit in to.iter().rev() {
                position += number % digit.size * digit.stride * pitch(digit.axis);
                number /= digit.size;
            }
            if number > 0 {
                return None;
            }
        }
        Some(position)
    }

    /// For each register of each workitem in turn, its row-major position in `shape`. Any other axis is ignored.
    pub fn table(&self, shape: &[(LayoutAxis, u64)], workitems: u64) -> Vec<Option<u64>> {
        let pitch = |axis: LayoutAxis| {
            let place = shape.iter().position(|own| own.0 == axis);
            place.map_or(0, |place| shape[place + 1..].iter().map(|inner| inner.1).product())
        };
        let registers = self.registers();
        let position = |slot: u64| {
            let index = |axis: LayoutAxis| match axis {
                LayoutAxis::Register => slot % registers,
                LayoutAxis::Workitem => slot / registers,
                LayoutAxis::Dim(_) | LayoutAxis::Abstract(_) => 0,
            };
            self.apply(index, pitch)
        };
        (0..workitems * registers).map(position).collect()
    }

    /// Why it cannot deal whole dimensions of these sizes to `workitems`, if it cannot.
    pub(crate) fn flaw(&self, workitems: u64, size_of: impl Fn(Dim) -> Option<u64>) -> Option<&'static str> {
        let is_hardware = |digit: Digit| matches!(digit.axis, LayoutAxis::Register | LayoutAxis::Workitem);
        if !self.sources().all(is_hardware) || self.dims().len() < self.target_axes().len() {
            return Some("leads from `register` and `workitem` to dimensions of the tile");
        }
        if self.sources().chain(self.targets()).any(|digit| digit.end() == 0) {
            return Some("has no digit with a stride or a size of 0");
        }
        // The end of the highest digit, if each continues the one below, or with `has_gaps` a multiple of it.
        let span = |digits: Vec<Digit>, has_gaps: bool| {
            digits.into_iter().try_fold(1, |end, digit| {
                (digit.stride == end || has_gaps && digit.stride.is_multiple_of(end)).then(|| digit.end())
            })
        };
        let inverse = self.inverse();
        let is_whole = |dim: Dim| {
            span(inverse.digits_of(LayoutAxis::Dim(dim)), false).is_some_and(|end| Some(end) == size_of(dim))
        };
        if span(self.digits_of(LayoutAxis::Register), false).is_none_or(|end| end > limits::VALUE_ELEMENTS as u64) {
            Some("uses each digit of `register` once, for at most 1024 registers")
        } else if span(self.digits_of(LayoutAxis::Workitem), true).is_none_or(|end| !workitems.is_multiple_of(end)) {
            Some("uses no digit of `workitem` twice, and only those that divide the kernel's `workitems`")
        } else if !self.dims().into_iter().all(is_whole) {
            Some("gives each digit of each of its dimensions once")
        } else if inverse.is_ragged() {
            Some("has as many places on the left of each arrow as there are points on its right")
        } else {
            None
        }
    }
}
