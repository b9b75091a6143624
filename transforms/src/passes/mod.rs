//! The passes, one module for each.

mod exchange;
mod remap;
mod tile_copy;

pub use exchange::LowerExchanges;
pub use remap::*;
pub use tile_copy::TileCopy;
