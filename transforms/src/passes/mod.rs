//! The passes, one module for each.

mod exchange;
mod reduce;
mod remap;
mod tile_copy;
mod workitems;

pub use exchange::LowerExchanges;
pub use reduce::LowerReductions;
pub use remap::*;
pub use tile_copy::TileCopy;
