//! The passes, one module for each.

mod exchange;
mod tile_copy;
mod xcc;

pub use exchange::LowerExchanges;
pub use tile_copy::TileCopy;
pub use xcc::{XccRemap, remap_xcc};
