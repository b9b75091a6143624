//! Measuring how the two views of a copy move through memory.

use crate::passes::tensor::{Addresses, typical_sizes};
use ordinate_ir::{Dim, MapError, Program, TensorCopy};

/// Indexes the pairs that hold something for each view.
pub(super) const SOURCE: usize = 0;
pub(super) const DESTINATION: usize = 1;
pub(super) const SIDES: [usize; 2] = [SOURCE, DESTINATION];

/// One of the copy's dimensions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strided {
    pub dim: Dim,
    /// A typical size, if the real one is given at launch.
    pub size: u64,
    /// In elements. Zero where the view does not move along the dimension.
    pub strides: [i128; 2],
}

impl Strided {
    /// Sorts the dimensions of one view, fastest first.
    pub fn slowness(&self, side: usize) -> u128 {
        self.strides[side].unsigned_abs().wrapping_sub(1)
    }

    /// Whether one step along `self` is, in this view, a step past the whole of `inner`.
    pub fn continues(&self, inner: &Self, side: usize) -> bool {
        self.strides[side] == inner.strides[side].saturating_mul(inner.size.into())
    }
}

pub(super) struct Strides {
    pub dims: Vec<Strided>,
    pub offsets: [i128; 2],
    pub element_bytes: usize,
}

impl Strides {
    pub fn measure(program: &Program, copy: &TensorCopy) -> Result<Self, MapError> {
        let sizes = typical_sizes(program);
        let size_of = |dim: Dim| program.exprs().eval(program[dim].size, &sizes).map_or(1, |size| size.max(1) as u64);
        let mut dims: Vec<Strided> = copy
            .destination
            .path
            .from
            .iter()
            .map(|&dim| Strided { dim, size: size_of(dim), strides: [0; 2] })
            .collect();
        let (mut offsets, mut addresses) = ([0; 2], Addresses::new(program));
        for (side, view) in [(SOURCE, &copy.source), (DESTINATION, &copy.destination)] {
            let steps;
            (offsets[side], steps) = addresses.offset_and_steps(view)?;
            for strided in dims.iter_mut().filter(|strided| strided.size > 1) {
                strided.strides[side] = steps.iter().find(|step| step.0 == strided.dim).map_or(0, |step| step.1);
            }
        }
        Ok(Self { dims, offsets, element_bytes: program.buffer(copy.source.buffer).scalar.bytes() })
    }
}
