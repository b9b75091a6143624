//! The native part of the Python package. `ordinate/_native.pyi` lists it, and the modules beside that make the public API of it.

mod devices;
mod dlpack;
mod errors;
mod job;
mod launcher;
mod maps;
mod program;
mod schedule;
mod tensors;

use pyo3::prelude::*;

/// Runs a command line, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, words: Vec<std::ffi::OsString>) -> PyResult<u8> {
    errors::working(py, || Ok(ordinate::cli::main(words)))
}

#[pyfunction]
fn targets() -> Vec<&'static str> {
    ordinate::Target::all().map(ordinate::Target::name).collect()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        command,
        dlpack::describe,
        job::Job,
        launcher::{Launcher, Prepared},
        maps::{IndexMap, evaluate, instruction_svg, simplify},
        program::Program,
        targets,
        tensors::{Tensor, Tensors},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
