//! The passes, one module for each.

mod assign_buffers;
mod exchange;
mod fuse;
mod plan;
mod schedule;
mod tensor;
mod tile_map;
mod reduce;
mod remap;
mod tile_copy;
mod workitems;

pub use assign_buffers::AssignBuffers;
pub use fuse::{Fuse, Fusion, FusionRule};
pub use plan::{Plan, PlanDfts};
pub use schedule::{Explanation, Schedule};
pub use tile_map::TileMap;
pub use exchange::LowerExchanges;
pub use reduce::LowerReductions;
pub use remap::*;
pub use tile_copy::TileCopy;
