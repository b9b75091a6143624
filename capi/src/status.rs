//! Errors as codes with messages, and the checks of what C passes.

use ordinate::runtime::internal::panic_message;
use ordinate::{Error, ErrorKind};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a call came to. After any but the first, `ordinate_last_error` has the cause.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrdinateStatus {
    /// It did what was asked.
    Ok = 0,
    /// An argument or a file is missing, malformed or does not suit the program.
    BadArgument = 1,
    /// The program's text is not valid, or does not suit the target.
    InvalidProgram = 2,
    /// The prover found a counterexample.
    Refuted = 3,
    /// There is no such device here.
    NoDevice = 4,
    /// The device failed while it worked.
    Fault = 5,
    /// Ordinate or LLVM failed. The library can still be used.
    Internal = 6,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause of this thread's latest failure, in UTF-8. It stays valid until this thread's next failure, and is never null.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) fn status(work: impl FnOnce() -> Result<(), Error>) -> OrdinateStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return OrdinateStatus::Ok,
        Ok(Err(error)) => {
            let status = match error.kind() {
                ErrorKind::Argument => OrdinateStatus::BadArgument,
                ErrorKind::Program => OrdinateStatus::InvalidProgram,
                ErrorKind::Refuted => OrdinateStatus::Refuted,
                ErrorKind::NoDevice => OrdinateStatus::NoDevice,
                ErrorKind::Fault => OrdinateStatus::Fault,
                ErrorKind::Internal => OrdinateStatus::Internal,
            };
            (status, Vec::from_iter(error.diagnostics().iter().map(ToString::to_string)).join("\n"))
        }
        Err(panic) => (OrdinateStatus::Internal, panic_message(&*panic)),
    };
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message.replace('\0', "\\0")).unwrap_or_default()));
    status
}

pub(crate) fn given<T>(pointer: Option<T>, name: &str) -> Result<T, Error> {
    pointer.ok_or_else(|| Error::Argument(format!("`{name}` is null")))
}

/// # Safety
///
/// `pointer` is null, or is to a C string that outlives the result.
pub(crate) unsafe fn c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr, Error> {
    // SAFETY: as above.
    given((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)
}

/// # Safety
///
/// As for [`c_string`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str, Error> {
    // SAFETY: as above.
    unsafe { c_string(pointer, name) }?.to_str().map_err(|_| Error::Argument(format!("`{name}` is not UTF-8")))
}

/// # Safety
///
/// `first` is null, or is to `count` items that outlive the result.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T], Error> {
    if count == 0 {
        Ok(&[])
    } else {
        // SAFETY: as above.
        given((!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) }), name)
    }
}
