//! Exchanges in a kernel that lies [across](Kernel::across) a cluster.
//!
//! Each workgroup's LDS has a share of the tile. If one digit of a point's position says which workgroup wants it, it is sent there.
//! If a digit says which holds it, it stays, and the others fetch it. Where both agree, nothing crosses the cluster.

use ordinate_ir::internal::ExchangeTables;
use ordinate_ir::{Dim, Kernel, Program};

/// A tile of up to this many bytes is sent whole to every workgroup, as the totals of a reduction are.
const MOST_BROADCAST_BYTES: u64 = 1024;

/// How the data of an exchange cross the cluster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Crossing {
    /// They do not.
    Local,
    /// Each workgroup is sent its share, of this many elements.
    Send(u32),
    /// Each is sent all, which are so many.
    Broadcast(u32),
    /// By plain accesses between barriers, of which the writes, the reads or both are remote.
    Plain([bool; 2]),
}

impl Crossing {
    /// Whether the writes, and the reads, reach other workgroups.
    pub fn is_remote(self) -> [bool; 2] {
        match self {
            Self::Local => [false; 2],
            Self::Send(_) | Self::Broadcast(_) => [true, false],
            Self::Plain(sides) => sides,
        }
    }
}

/// How a tile is shared among the workgroups: point `p` lies in workgroup `p / stride % count`.
pub(super) struct Shares {
    stride: u64,
    count: u64,
    points: u64,
    pub crossing: Crossing,
}

/// The stride by which every entry of `side` lies in the workgroup that it belongs to, if there is one.
fn stride_of(side: &[Option<u64>], count: u64, points: u64) -> Option<u64> {
    let members = || (0..).zip(side.chunks(side.len() / count as usize));
    let entries = || members().flat_map(|(member, held)| held.iter().flatten().map(move |&point| (member, point)));
    let stride = entries().filter(|own| own.0 > 0).map(|own| own.1).min().unwrap_or(points);
    (stride > 0 && entries().all(|(member, point)| point / stride % count == member)).then_some(stride)
}

impl Shares {
    /// With `may_send`, the exchange stands where a `collect` can.
    pub fn new(kernel: &Kernel, layouts: &ExchangeTables, element_bytes: u64, may_send: bool) -> Self {
        let (count, points) = (u64::from(kernel.across), layouts.shape.iter().product::<i128>() as u64);
        let is_fixed = layouts.scattered_axes.is_empty();
        let held = stride_of(&layouts.source, count, points).filter(|_| is_fixed);
        let wanted = stride_of(&layouts.target, count, points);
        let shares = |stride: u64, crossing: Crossing| Self { stride, count, points, crossing };
        if let Some(stride) = held.filter(|_| held == wanted) {
            return shares(stride, Crossing::Local);
        }
        let (may_send, sent) = (may_send && is_fixed && element_bytes >= 4, || layouts.source.iter().flatten());
        // Each workitem holds a copy of its elements for each workgroup.
        let copies = (layouts.source.len() / kernel.workitems()) as u64 * count;
        if may_send && points.max(4 * copies) * element_bytes <= MOST_BROADCAST_BYTES {
            return shares(points, Crossing::Broadcast(sent().count() as u32));
        }
        if let Some(stride) = wanted.filter(|_| may_send) {
            let mut received = vec![0; count as usize];
            sent().for_each(|&point| received[(point / stride % count) as usize] += 1);
            if received.iter().all(|&own| own == received[0]) {
                return shares(stride, Crossing::Send(received[0]));
            }
        }
        // Between barriers, fetching measures faster than sending.
        let stride = held.or(wanted).unwrap_or(points.div_ceil(count));
        shares(stride, Crossing::Plain([held, wanted].map(|own| own != Some(stride))))
    }

    /// The axis that the workgroup's digit lies in, with the sizes of what is above the digit and below it there. `None` if it lies
    /// in several, or does not divide one.
    fn axis(&self, shape: &[i128]) -> Option<(usize, [u64; 2])> {
        (0..shape.len()).find_map(|axis| {
            let (size, inner) = (shape[axis] as u64, shape[axis + 1..].iter().product::<i128>() as u64);
            let low = self.stride / inner;
            (self.stride.is_multiple_of(inner) && size.is_multiple_of(low * self.count))
                .then(|| (axis, [size / low / self.count, low]))
        })
    }

    fn flat(&self) -> [u64; 2] {
        [self.points.div_ceil(self.stride * self.count), self.stride]
    }

    /// The tables of all the workitems, with positions in a share.
    pub fn tables(&self, mut layouts: ExchangeTables) -> ExchangeTables {
        let (place, sizes) = match self.axis(&layouts.shape) {
            Some((axis, sizes)) => (axis..axis + 1, sizes),
            None => (0..layouts.shape.len(), self.flat()),
        };
        layouts.shape.splice(place, sizes.map(i128::from));
        for point in layouts.source.iter_mut().chain(&mut layouts.target).flatten() {
            *point = *point / (self.stride * self.count) * self.stride + *point % self.stride;
        }
        layouts
    }

    /// Adds the transforms from a tile to the dimensions of a share, and to its workgroup.
    pub fn cut(&self, program: &mut Program, tile: &[Dim]) -> (Vec<Dim>, Dim) {
        let mut share = tile.to_vec();
        let (place, whole, [high, low]) = match self.axis(&program.static_shape(tile)) {
            Some((axis, sizes)) => (axis..axis + 1, tile[axis], sizes),
            None => {
                let position = program.dim("position", self.points);
                program.flatten(tile, position);
                (0..tile.len(), position, self.flat())
            }
        };
        let digits = [program.dim("round", high), program.dim("member", self.count), program.dim("share", low)];
        program.tile(whole, digits);
        share.splice(place, [digits[0], digits[2]]);
        (share, digits[1])
    }
}
