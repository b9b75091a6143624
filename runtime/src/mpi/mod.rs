//! A PE on each rank of an MPI communicator.
//!
//! A [`Job`] stands on a communicator of the application's, which initialises and finalises MPI itself. A [`Rank`] joins that with a
//! device, and is then used as any other [`Device`](crate::Device).
#![allow(unsafe_code)]

mod job;
mod post;
mod rank;
mod service;
mod transfer;

pub use ::mpi as rsmpi;
pub use job::Job;
pub use rank::Rank;
