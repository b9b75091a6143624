//! Linking an object into a code object, with LLD in this process.
#![allow(unsafe_code)]

use ordinate_codegen::CodegenError;
use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

unsafe extern "C" {
    fn ordinate_lld_link(arguments: *const *const c_char, count: usize, log: *mut c_char, log_capacity: usize)
    -> c_int;
}

/// LLD keeps global state, so one link runs at a time. The flag says whether it can run again.
static LLD_IS_USABLE: Mutex<bool> = Mutex::new(true);

fn run_lld(arguments: &[CString]) -> Result<(), String> {
    let pointers: Vec<*const c_char> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    let mut log = [0u8; 4096];
    let mut is_usable = LLD_IS_USABLE.lock().unwrap_or_else(PoisonError::into_inner);
    if !*is_usable {
        return Err("LLD failed earlier in this process, and cannot run again".to_owned());
    }
    // SAFETY: the pointers are to C strings that outlive the call, the log's capacity is given
    // with it, and the lock keeps other threads out of LLD.
    let status = unsafe { ordinate_lld_link(pointers.as_ptr(), pointers.len(), log.as_mut_ptr().cast(), log.len()) };
    *is_usable = status != 2;
    match status {
        0 => Ok(()),
        _ => Err(CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim().to_owned()),
    }
}

pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>, CodegenError> {
    // LLD reads and writes files only.
    let through_files = || -> Result<Vec<u8>, Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        let (input, output) = (folder.path().join("module.o"), folder.path().join("module.hsaco"));
        std::fs::write(&input, object)?;
        let flags = ["ld.lld", "-shared", "--no-undefined", "--threads=1", "-o"].map(str::as_bytes);
        let paths = [&output, &input].map(|path| path.as_os_str().as_encoded_bytes());
        run_lld(&flags.into_iter().chain(paths).map(CString::new).collect::<Result<Vec<_>, _>>()?)?;
        Ok(std::fs::read(&output)?)
    };
    through_files().map_err(|error| CodegenError::Link(error.to_string()))
}
