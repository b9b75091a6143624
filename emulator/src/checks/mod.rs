//! The checks for faults that hardware hides.
//!
//! [`order`] alone decides whether one access comes before another. The shadows of LDS and of global
//! memory remember who accessed what, and ask it.

mod granules;
mod lds;
mod order;
mod pending;
mod writes;

pub(crate) use lds::{LdsFinding, LdsShadow, LdsStamp};
pub(crate) use order::{Acquires, Order};
pub(crate) use pending::{Pending, Wait};
pub(crate) use writes::{Conflict, PageShadow, Store, WriteShadow, Writer, WriterCache};
