//! Bulk copies, as the arrays that a host describes and the coordinates that a kernel computes.

use super::{IndexRepeats, LoweredKernel};
use crate::analysis::{BoxedArray, Boxes};
use crate::simplify::Normalizer;
use ordinate_ir::{Dim, Expr, Op, OpKind, View};

/// The boxes that one bulk copy moves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BoxTransfers {
    /// The place of their array among the kernel's [`arrays`](LoweredKernel::arrays).
    pub array: usize,
    /// Those of each box, which fit 32 signed bits.
    pub coordinates: Vec<Vec<Expr>>,
}

impl LoweredKernel<'_> {
    pub(super) fn lower_boxes(
        &mut self,
        key @ (view, repeats): &(View, IndexRepeats),
        is_store: bool,
        normalizer: &mut Normalizer<'_>,
    ) -> Result<(), String> {
        let program = self.program;
        let point: Vec<Expr> = view.path.from.iter().map(|&dim| self.variable(dim, normalizer.exprs)).collect();
        let found = program
            .route_of(&view.path)
            .and_then(|route| Boxes::find(program, (view.buffer, &route), &point, is_store, normalizer));
        let Boxes { array, mut coordinates, valid } = found.map_err(|error| error.to_string())?.ok_or(
            "a `bulk` view must be a base, strides and bounds, in multiples of 16 bytes, of a buffer that is never empty",
        )?;
        coordinates.push(valid);
        let mut boxes = self.for_each_element(&view.path, repeats, &coordinates, normalizer);
        for own in &mut boxes {
            // A box past the last row reads as zeros, and is not written.
            let valid = own.pop().unwrap_or(valid);
            own[1] = normalizer.exprs.select(valid, own[1], array.axes[1][0]);
        }
        let number = self.arrays.iter().position(|known| *known == array).unwrap_or(self.arrays.len());
        self.arrays.extend((number == self.arrays.len()).then_some(array));
        self.boxes.insert(key.clone(), BoxTransfers { array: number, coordinates: boxes });
        Ok(())
    }

    /// The arrays of its bulk copies.
    pub fn arrays(&self) -> &[BoxedArray] {
        &self.arrays
    }

    /// The boxes of one of the kernel's bulk views.
    pub fn boxes(&self, op: &Op, view: &View) -> &BoxTransfers {
        &self.boxes[&(view.clone(), self.index_repeats(op))]
    }

    /// Each ring with its stages, in the order of their barriers.
    pub fn rings(&self) -> Vec<(Dim, u32)> {
        let ring = |op: &Op| if let OpKind::Fill(ring, _) = op.kind { Some(ring) } else { None };
        let rings: std::collections::BTreeSet<Dim> = self.kernel.body.all_ops().filter_map(ring).collect();
        rings.into_iter().map(|ring| (ring, self.program.static_size(ring).unwrap_or(1) as u32)).collect()
    }

    /// The size of the workgroup that is launched.
    pub fn block(&self) -> [u32; 3] {
        let [x, y, z] = self.kernel.block;
        [x / self.kernel.across + self.kernel.producer().map_or(0, |_| ordinate_ir::limits::PRODUCER_WORKITEMS), y, z]
    }
}
