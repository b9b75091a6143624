//! What the passes over tensor operations share: moving operations to other dimensions, measuring
//! their accesses, and the cost model.

mod addresses;
mod cost;
mod outline;
mod radices;
mod site;

pub(crate) use addresses::{Addresses, Strides};
pub(crate) use cost::{LAUNCH, Stream, Tiling, Workload};
pub(crate) use outline::{Outline, Traffic};
pub(crate) use radices::{is_direct, prime_factors};
pub(crate) use site::{Site, build_map};
