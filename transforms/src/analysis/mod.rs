//! What passes ask about maps and tile kernels: addresses, memory traffic, dependences and shapes. And how they move
//! operations to other dimensions.

mod addresses;
mod boxes;
mod conditions;
mod definitions;
pub(crate) mod dependence;
mod memory;
mod scaled;
mod shape;
mod streaming;
mod substitution;
mod traffic;

pub(crate) use addresses::{Addresses, Strides, follow_routes, points_between, typical_points};
pub use boxes::BoxedArray;
pub(crate) use boxes::Boxes;
pub(crate) use conditions::{Conditions, MOST_GIVEN, conjuncts, store_conditions, tests_of, unmasked_starts};
pub(crate) use definitions::Definitions;
pub(crate) use memory::{bytes_of, work_bytes};
pub(crate) use scaled::ScaledLoads;
pub(crate) use shape::{
    batch_dims, contractions, fits_one_kernel, is_open_ended, own_dims, scanned_dims, store_domains, summed_dims,
};
pub(crate) use streaming::{NotStreamed, Streaming, WeightedSum, weights};
pub(crate) use substitution::{
    DimSubstitution, all_paths_lead_forward, counted_as_one, define, neutral, rebuild, stand_ins, through_bytes,
};
pub(crate) use traffic::{MemoryTraffic, Traffic};
