//! The form in which matrix instructions and bulk copies expect tiles in LDS.

use super::Scalar;

/// Rows of 128 bytes in LDS, as bulk copies move them and as an instruction that [reads LDS](crate::MatrixInstruction::reads_lds)
/// expects them. In each, the pieces of 16 bytes are swizzled by the row's number.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Panel {
    /// The elements of a row.
    pub columns: u64,
}

impl Panel {
    /// The bytes of a row.
    pub const ROW_BYTES: u64 = 128;
    /// The rows of one panel of an instruction's operand.
    pub const ROWS: u64 = 64;
    /// The rows after which the swizzle repeats. A box, or a fragment, starts at a multiple of these.
    pub const PERIOD: u64 = 8;
    /// The most rows of a box.
    pub const BOX_ROWS: u64 = 256;
    /// How much lower the bits are that the [mask](Self::swizzle_mask) is XORed onto.
    pub const SWIZZLE_SHIFT: u32 = 3;

    /// That of these elements.
    pub fn of(scalar: Scalar) -> Self {
        Self { columns: Self::ROW_BYTES / scalar.bytes() as u64 }
    }

    /// These bits of an element's row-major position are XORed onto lower ones.
    pub fn swizzle_mask(self) -> u64 {
        (Self::PERIOD - 1) * self.columns
    }

    pub(crate) fn swizzled(self, position: u64) -> u64 {
        position ^ (position & self.swizzle_mask()) >> Self::SWIZZLE_SHIFT
    }

    /// The address of an operand's element, from that of its first. Along the operand's own axis, panels follow each other.
    pub(crate) fn address(self, start: u64, [own, k]: [u64; 2], is_transposed: bool) -> u64 {
        let [row, column] = if is_transposed { [k, own % Self::ROWS] } else { [own % Self::ROWS, k] };
        self.swizzled(start + (own - own % Self::ROWS + row) * self.columns + column)
    }
}
