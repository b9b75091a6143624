//! The ranks of an MPI communicator, if the package was built with them.
#![allow(unsafe_code)]

use crate::errors::{Failure, Outcome, guarded};
use ordinate::runtime::Device;
use ordinate::runtime::internal::lock;
use pyo3::prelude::*;
use std::sync::Mutex;

#[cfg(feature = "mpi")]
mod link {
    use super::{Device, Failure, Outcome};
    use ordinate::runtime::RuntimeError;
    use ordinate::runtime::mpi::{Job, Rank, rsmpi};

    #[derive(Clone, Copy)]
    pub struct Link(&'static Job);

    impl Link {
        pub fn new(handle: i32, library: &str) -> Outcome<Self> {
            let own = rsmpi::environment::library_version().unwrap_or_default();
            let [own, theirs] = [own.as_str(), library].map(|text| text.split(['\n', '\0']).next().unwrap_or_default());
            if own != theirs {
                return Err(Failure::new(
                    "DeviceError",
                    format!("Ordinate was built with {own}, and mpi4py uses {theirs}"),
                ));
            }
            // SAFETY: the package passes the handle of a live communicator, and the libraries are the same.
            Ok(Self(unsafe { Job::from_fortran(handle) }?.until_finalised()))
        }

        pub fn rank<'d>(self, device: &'d dyn Device) -> Box<dyn Device + 'd> {
            Box::new(Rank::new(self.0, device))
        }

        pub fn fail(self, message: String) {
            self.0.fail(&RuntimeError::Fault(message));
        }
    }
}

#[cfg(not(feature = "mpi"))]
mod link {
    use super::{Device, Failure, Outcome};

    #[derive(Clone, Copy)]
    pub enum Link {}

    impl Link {
        pub fn new(_: i32, _: &str) -> Outcome<Self> {
            Err(Failure::new(
                "DeviceError",
                "this build has no MPI; install it with `pip install . -C build-args='--features mpi'`",
            ))
        }

        pub fn rank<'d>(self, _: &'d dyn Device) -> Box<dyn Device + 'd> {
            match self {}
        }

        pub fn fail(self, _: String) {
            match self {}
        }
    }
}

pub use link::Link;

#[pyclass(frozen)]
pub struct Job {
    pub link: Link,
    /// The rank on each GPU that has been used. It keeps its pinned memory.
    ranks: Mutex<Vec<(&'static dyn Device, &'static dyn Device)>>,
}

impl Job {
    pub fn on_gpu(&self, gpu: &'static dyn Device) -> &'static dyn Device {
        let mut ranks = lock(&self.ranks);
        let known = ranks.iter().find(|own| std::ptr::addr_eq(own.0, gpu)).map(|own| own.1);
        known.unwrap_or_else(|| ranks.push_mut((gpu, Box::leak(self.link.rank(gpu)))).1)
    }
}

#[pymethods]
impl Job {
    /// Every rank makes one, from the communicator's Fortran handle and what its library calls itself.
    #[new]
    fn new(py: Python<'_>, handle: i32, library: &str) -> PyResult<Self> {
        Ok(py.detach(|| guarded(|| Link::new(handle, library).map(|link| Self { link, ranks: Mutex::default() })))?)
    }

    /// Tells the other ranks that this one cannot go on.
    fn fail(&self, message: String) {
        self.link.fail(message);
    }
}
