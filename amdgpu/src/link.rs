//! Linking an object into a code object, with LLD in this process.
#![allow(unsafe_code)]

use ordinate_codegen::CodegenError;
use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;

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

/// Reads up to `end`. A process that the host forks meanwhile holds the pipe open, so its closing is not waited for.
fn read_until(mut pipe: PipeReader, end: &[u8]) -> io::Result<Vec<u8>> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
    while !bytes.ends_with(end) {
        match pipe.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => bytes.extend(&chunk[..count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.truncate(bytes.len() - end.len());
    Ok(bytes)
}

/// LLD writes into a pipe, since for a regular file it would install signal handlers and lengthen a list that never shrinks.
/// It runs on a new thread, since only a thread's end frees what it allocates for sections and symbols.
fn link_file(input: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let (reader, mut writer) = io::pipe()?;
    let output = format!("/proc/self/fd/{}", writer.as_raw_fd());
    let words = ["ld.lld", "-shared", "--no-undefined", "--threads=1", "-o", &output].map(str::as_bytes);
    let arguments = words.into_iter().chain([input.as_os_str().as_encoded_bytes()]).map(CString::new);
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    let end = RandomState::new().hash_one(input).to_le_bytes();
    let linker = thread::Builder::new().name("ordinate-lld".to_owned()).spawn(move || {
        let outcome = run_lld(&arguments);
        writer.write_all(&end).map_err(|error| error.to_string()).and(outcome)
    })?;
    let image = read_until(reader, &end);
    linker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    Ok(image?)
}

pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>, CodegenError> {
    let through_a_file = || -> Result<Vec<u8>, Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        let input = folder.path().join("module.o");
        std::fs::write(&input, object)?;
        link_file(&input)
    };
    through_a_file().map_err(|error| CodegenError::Link(error.to_string()))
}
