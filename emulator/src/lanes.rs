//! A value, or a bit, for each lane of a wave.

pub(crate) const MAX_LANES: usize = 64;

/// One vector register.
pub(crate) type Lanes = [u32; MAX_LANES];

/// A value of up to 64 bits in every lane, low dwords first.
pub(crate) type Planes = [Lanes; 2];

/// The positions of the set bits of `mask`, in rising order.
#[inline]
pub(crate) fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % MAX_LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
