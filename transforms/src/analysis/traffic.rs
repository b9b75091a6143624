//! How a map or a tile kernel moves through memory. These measurements steer heuristics, and never decide what is legal.

use super::{Addresses, Strides, typical_points};
use indexmap::IndexMap;
use ordinate_ir::{Buffer, BufferRole, Dim, Domains, Kernel, MapError, Op, Program, View};

/// How one buffer is read, or written.
#[derive(Clone, Debug)]
pub(crate) struct Traffic {
    pub is_write: bool,
    /// The access that reaches most elements, and its strides.
    pub view: View,
    pub strides: Strides,
    pub element_bytes: u64,
    /// The elements at one point: 2 if two accesses take turns, as the parts of a complex number do.
    pub grain: u64,
    pub bytes: f64,
}

impl Traffic {
    /// That of one access.
    pub fn of(addresses: &mut Addresses<'_>, op: &Op, view: &View, domain: &[Dim]) -> Result<Self, MapError> {
        let (program, measured) = (addresses.program, addresses.strides(view)?);
        // A run-time index is taken to stay near the dimension that it is looked up by.
        let data = program.data_dims(&view.path.from);
        let through_data = data.first().map_or(0, |&dim| measured.of(dim));
        let stride = |&dim: &Dim| (dim, Some(measured.of(dim)).filter(|&stride| stride > 0).unwrap_or(through_data));
        let strides = Strides(domain.iter().map(stride).collect());
        let outer = measured.0.iter().filter(|own| !domain.contains(&own.0) && !data.contains(&own.0));
        let reached = typical_points(program, strides.0.iter().chain(outer).filter(|own| own.1 > 0).map(|own| own.0));
        let element_bytes = program.buffer(view.buffer).scalar.bytes() as u64;
        let bytes = reached as f64 * element_bytes as f64;
        Ok(Self { is_write: op.results.is_empty(), view: view.clone(), strides, element_bytes, grain: 1, bytes })
    }

    /// The bytes that stay contiguous along `steps`, each a stride and a count, fastest first.
    pub fn run(&self, steps: impl IntoIterator<Item = (u64, u64)>) -> u64 {
        let mut run = self.grain;
        for (stride, count) in steps.into_iter().filter(|step| step.1 > 1) {
            if stride != run {
                break;
            }
            run = run.saturating_mul(count);
        }
        run.saturating_mul(self.element_bytes)
    }
}

/// The traffic to each buffer, by whether it is written. Constants are left out, since they stay in cache.
pub(crate) struct MemoryTraffic {
    buffers: IndexMap<(Buffer, bool), Traffic>,
    /// That of each access, in order.
    accesses: Vec<Traffic>,
}

impl MemoryTraffic {
    pub fn measure(program: &Program, body: &Kernel, domains: &Domains) -> Result<Self, MapError> {
        let mut addresses = Addresses::new(program);
        let mut accesses = Vec::new();
        for op in body.body.all_ops() {
            if let Some(view) = op.kind.view().filter(|view| program.buffer(view.buffer).role != BufferRole::Constant) {
                accesses.push(Traffic::of(&mut addresses, op, view, &domains.of_op(program, op))?);
            }
        }
        let mut by_buffer: IndexMap<(Buffer, bool), Vec<&Traffic>> = IndexMap::new();
        accesses.iter().for_each(|own| by_buffer.entry((own.view.buffer, own.is_write)).or_default().push(own));
        let summary = |(key, accesses): ((Buffer, bool), Vec<&Traffic>)| {
            let mut lead = heaviest(accesses.iter().copied())?.clone();
            let whole = typical_points(program, [program.buffer(key.0).dim]) as f64 * lead.element_bytes as f64;
            let least = lead.strides.fastest().map_or(1, |dim| lead.strides.of(dim));
            lead.bytes = accesses.iter().map(|own| own.bytes).sum::<f64>().min(whole);
            lead.grain = if least <= accesses.len() as u64 { least } else { 1 };
            Some((key, lead))
        };
        Ok(Self { buffers: by_buffer.into_iter().filter_map(summary).collect(), accesses })
    }

    pub fn of(&self, buffer: Buffer, is_write: bool) -> Option<&Traffic> {
        self.buffers.get(&(buffer, is_write))
    }

    pub fn all(&self) -> impl Iterator<Item = &Traffic> {
        self.buffers.values()
    }

    /// That of the buffers which move enough data to have a say in the tile.
    pub fn heavy(&self) -> impl Iterator<Item = &Traffic> {
        let most = self.all().map(|traffic| traffic.bytes).fold(0.0, f64::max);
        self.all().filter(move |traffic| 4.0 * traffic.bytes >= most)
    }

    /// The other large accesses to the [heavy](Self::heavy) buffers, such as the second in `x + x.T`.
    pub fn other_heavy_views(&self) -> impl Iterator<Item = &Traffic> {
        self.accesses.iter().filter(|own| {
            let lead = self.heavy().find(|lead| lead.view.buffer == own.view.buffer && lead.view != own.view);
            lead.is_some_and(|lead| 4.0 * own.bytes >= lead.bytes)
        })
    }

    pub fn heaviest(&self, is_write: bool) -> Option<&Traffic> {
        heaviest(self.all().filter(|traffic| traffic.is_write == is_write))
    }
}

/// The first of those that move most bytes.
fn heaviest<'t>(all: impl Iterator<Item = &'t Traffic>) -> Option<&'t Traffic> {
    all.min_by(|a, b| b.bytes.total_cmp(&a.bytes))
}
