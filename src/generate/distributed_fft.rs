//! 3D Fourier transforms whose data are divided among PEs.

use super::{Precision, verified};
use crate::Error;
use ordinate_ir::{
    Buffer, BufferRole, Collective, CollectiveKind, DftDirection, Dim, Pes, Program, Scalar, Team, View,
};

/// A 3D transform from `x` to `y`, in slabs or in pencils.
///
/// The PEs form a grid, in row-major order. Its rows divide the slowest axis, and its columns the middle one. An axis of `n` points
/// that is divided among `p` gives each `ceil(n / p)` places, so the last may have spare ones. Those are ignored in `x`, and zeros in `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DistributedFft {
    /// The lengths, slowest first.
    pub lengths: [u64; 3],
    /// The PEs.
    pub pes: Pes,
    /// The columns of their grid. With 1 each PE has a slab, and otherwise a pencil.
    pub columns: u32,
    /// The type of the data.
    pub precision: Precision,
    /// The sign of the exponent. Neither direction is scaled.
    pub direction: DftDirection,
    /// Whether it is forward from real data, or inverse to real data. The spectrum's last axis then has `n / 2 + 1` bins.
    pub is_real: bool,
    /// Whether the spectrum lies as the last pass has it, which saves half the exchanges. The grid's rows then divide the middle axis
    /// and its columns the last, and a PE's part has the order middle, slowest, last.
    pub is_transposed: bool,
}

/// How the data lie between two steps.
#[derive(Clone, Copy)]
struct Layout {
    /// The points along each axis, over all PEs.
    lengths: [u64; 3],
    /// How many PEs share each axis.
    shares: [u32; 3],
    /// The axes in memory, slowest first.
    order: [usize; 3],
    scalar: Scalar,
}

impl Layout {
    /// What one PE has along each axis.
    fn extents(self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.lengths[axis].div_ceil(self.shares[axis].into()))
    }

    fn buffer(self, program: &mut Program, name: &str, role: BufferRole) -> Part {
        Part {
            layout: self,
            buffer: program.add_buffer(name, role, self.scalar, self.order.map(|axis| self.extents()[axis])),
        }
    }
}

/// One PE's data.
#[derive(Clone, Copy)]
struct Part {
    layout: Layout,
    buffer: Buffer,
}

impl Part {
    /// `dims` has an index for each axis.
    fn view(self, program: &mut Program, dims: [Dim; 3]) -> View {
        program.separate_view(self.buffer, self.layout.order.map(|axis| dims[axis]))
    }
}

#[derive(Clone, Copy)]
enum Pass {
    /// A transform along the axes from the first up to the second.
    Along(usize, usize),
    /// An `alltoall` in teams of this stride and size, which makes one of two axes whole, and divides the other.
    Exchange([u32; 2], [usize; 2]),
}

const AXES: [&str; 3] = ["plane", "row", "column"];

impl Pass {
    /// Appends it. It may go either way between its two layouts.
    fn add(self, program: &mut Program, direction: DftDirection, parts: [Part; 2]) {
        let extents = parts.map(|part| part.layout.extents());
        match self {
            Self::Along(first, last) => {
                let from = [0, 1, 2].map(|axis| program.dim(AXES[axis], extents[0][axis]));
                let to = [0, 1, 2].map(|axis| {
                    if extents[0][axis] == extents[1][axis] {
                        from[axis]
                    } else {
                        program.dim(AXES[axis], extents[1][axis])
                    }
                });
                let (source, destination) = (parts[0].view(program, from), parts[1].view(program, to));
                program.dft(direction, source, destination, (first..=last).map(|axis| [from[axis], to[axis]]));
            }
            Self::Exchange([stride, size], axes) => {
                let peer = program.dim("peer", size);
                let own = [0, 1, 2]
                    .map(|axis| program.dim(&format!("own.{}", AXES[axis]), extents[0][axis].min(extents[1][axis])));
                let views = parts.map(|part| {
                    // The decomposition: a point of the whole axis is a PE, and a place in that PE's part.
                    let whole = axes.into_iter().find(|&axis| part.layout.shares[axis] == 1).unwrap_or(axes[0]);
                    let mut dims = own;
                    dims[whole] = program.dim(AXES[whole], part.layout.lengths[whole]);
                    program.flatten([peer, own[whole]], dims[whole]);
                    let mut view = part.view(program, dims);
                    view.path.from = [peer].into_iter().chain(part.layout.order.map(|axis| own[axis])).collect();
                    view
                });
                let mut exchange =
                    Collective::new(CollectiveKind::Alltoall, Team { start: 0, stride, size }, views, Some(peer));
                exchange.is_repeated = size < program.pe_count();
                program.collective(exchange);
            }
        }
    }
}

impl DistributedFft {
    /// A complex forward transform in slabs.
    pub fn new(lengths: [u64; 3], pes: Pes) -> Self {
        let (precision, direction) = (Precision::default(), DftDirection::Forward);
        Self { lengths, pes, columns: 1, precision, direction, is_real: false, is_transposed: false }
    }

    /// The columns of the grid of these PEs that is nearest to a square, and has no more columns than rows.
    pub fn squarest_columns(pes: u32) -> u32 {
        (1..=pes.isqrt()).rfind(|&columns| pes.is_multiple_of(columns)).unwrap_or(1)
    }

    /// The layout of the signal, and the passes of the forward transform, each with the layout that it leaves.
    fn passes(&self) -> (Layout, Vec<(Pass, Layout)>) {
        let ([real, complex], [planes, rows, columns]) = (self.precision.scalars(), self.lengths);
        let (across, down) = (self.columns, self.pes.count / self.columns);
        let signal = Layout {
            lengths: self.lengths,
            shares: [down, across, 1],
            order: [0, 1, 2],
            scalar: if self.is_real { real } else { complex },
        };
        let natural = Layout {
            lengths: [planes, rows, if self.is_real { columns / 2 + 1 } else { columns }],
            scalar: complex,
            ..signal
        };
        let whole_rows = Layout { shares: [down, 1, across], ..natural };
        let transposed = Layout { shares: [1, down, across], order: [1, 0, 2], ..natural };
        let (in_row, in_column) = (Pass::Exchange([1, across], [1, 2]), Pass::Exchange([across, down], [0, 1]));
        let mut passes = match across {
            1 => vec![(Pass::Along(1, 2), natural)],
            _ => vec![(Pass::Along(2, 2), natural), (in_row, whole_rows), (Pass::Along(1, 1), whole_rows)],
        };
        passes.extend([(in_column, transposed), (Pass::Along(0, 0), transposed)]);
        let back = [(in_column, whole_rows), (in_row, natural)].into_iter().take(1 + usize::from(across > 1));
        passes.extend(back.filter(|_| !self.is_transposed));
        (signal, passes)
    }

    /// The program.
    pub fn program(&self) -> Result<Program, Error> {
        let mut program = Program::new();
        program.set_pes(self.pes);
        program.verify()?;
        if !self.pes.count.is_multiple_of(self.columns) {
            return Err(Error::Argument(format!(
                "a grid of {} PEs cannot have {} columns",
                self.pes.count, self.columns
            )));
        } else if self.lengths.contains(&0) {
            return Err(Error::Argument("each length must be at least 1".to_owned()));
        }
        let (signal, passes) = self.passes();
        let (mut passes, layouts): (Vec<Pass>, Vec<Layout>) = passes.into_iter().unzip();
        let mut layouts = [vec![signal], layouts].concat();
        if self.direction == DftDirection::Inverse {
            passes.reverse();
            layouts.reverse();
        }
        let mut from = layouts[0].buffer(&mut program, "x", BufferRole::Input);
        let y = layouts[passes.len()].buffer(&mut program, "y", BufferRole::Output);
        program.verify()?;
        for (number, pass) in (1..).zip(&passes) {
            let name = if let Pass::Along(..) = pass { "transformed" } else { "exchanged" };
            let to =
                if number == passes.len() { y } else { layouts[number].buffer(&mut program, name, BufferRole::Temp) };
            pass.add(&mut program, self.direction, [std::mem::replace(&mut from, to), to]);
        }
        verified(program)
    }
}

/// The complex [`DistributedFft`] in slabs.
pub fn slab_fft(lengths: [u64; 3], pes: Pes, precision: Precision, direction: DftDirection) -> Result<Program, Error> {
    DistributedFft { precision, direction, ..DistributedFft::new(lengths, pes) }.program()
}
