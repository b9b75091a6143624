//! The passes at the thread level, which lower collectives, reductions and exchanges. Then paths become addresses.

pub(crate) mod addresses;
mod collective;
mod exchange;
mod reduce;
mod workitems;

pub use collective::{CollectiveFunction, HostCollective, HostTurn, LowerCollectives, offload};
pub(crate) use collective::{is_packed, pack_collectives};
pub use exchange::LowerExchanges;
pub(crate) use exchange::{Placement, Staging};
pub use reduce::LowerReductions;
pub(crate) use workitems::Workitems;
