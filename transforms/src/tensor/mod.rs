//! The passes at the tensor level: planning FFTs, fusing steps, splitting reductions and assigning buffers.

mod arg_reduce;
mod assign_buffers;
mod empty;
mod fuse;
mod legalize;
mod pack;
mod plan;
mod repack;
mod schedule;
mod split;
mod split_keys;
mod split_products;
mod stream;
mod variants;

pub use assign_buffers::AssignBuffers;
pub use fuse::{Fuse, Fusion, FusionRule};
pub(crate) use legalize::{legalize, normalize};
pub use plan::{Plan, PlanDfts};
pub use schedule::{Explanation, Schedule};
pub use split::SplitReductions;
pub use variants::{SizeClass, variants};
