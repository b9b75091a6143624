//! Our errors and panics as Python's exceptions, and work without the GIL.

use ordinate::ir::Diagnostic;
use ordinate::runtime::internal::{lock, panic_message};
use ordinate::{Error, ErrorKind};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

/// A class of `ordinate.errors`, and the causes.
pub struct Failure(&'static str, Vec<Diagnostic>);

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn new(class: &'static str, cause: impl ToString) -> Self {
        Self(class, vec![Diagnostic::new(None, cause.to_string())])
    }
}

pub fn bad_argument(cause: impl ToString) -> Failure {
    Failure::new("ArgumentError", cause)
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let class = match error.kind() {
            ErrorKind::Argument => "ArgumentError",
            ErrorKind::Program => "ProgramError",
            ErrorKind::Refuted => "RefutedError",
            ErrorKind::NoDevice => "DeviceError",
            ErrorKind::Fault => "FaultError",
            ErrorKind::Internal => "InternalError",
        };
        Self(class, error.diagnostics())
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(class, causes): Failure) -> Self {
        let place = |cause: Diagnostic| {
            (cause.message, cause.position.map(|own| own.line), cause.position.map(|own| own.column))
        };
        let causes = Vec::from_iter(causes.into_iter().map(place));
        let exception =
            |py: Python<'_>| py.import("ordinate.errors")?.getattr(class)?.call1((causes,)).map(Self::from_value);
        Python::attach(exception).unwrap_or_else(|error| error)
    }
}

/// PyO3's own exception for a panic would pass every `except Exception`.
pub fn guarded<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Failure::new("InternalError", panic_message(&*panic))))
}

/// The threads of this process. A child of `fork` has none of its parent's, and would wait for them for ever.
fn pool() -> Outcome<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);
    let (mut known, process) = (lock(&POOL), std::process::id());
    if let Some((_, pool)) = known.filter(|own| own.0 == process) {
        return Ok(pool);
    }
    // As much stack as the command's main thread has.
    let pool =
        ThreadPoolBuilder::new().stack_size(8 << 20).build().map_err(|error| Failure::new("InternalError", error))?;
    Ok(known.insert((process, Box::leak(Box::new(pool)))).1)
}

/// Does long work while other Python threads run.
pub fn working<T: Send>(py: Python<'_>, work: impl FnOnce() -> Outcome<T> + Send) -> PyResult<T> {
    let pool = pool()?;
    Ok(py.detach(|| guarded(|| pool.install(work)))?)
}
