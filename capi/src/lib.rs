//! Ordinate's compiler and launcher, as a C library. `docs/c.md` explains it.
//!
//! # Safety
//!
//! For every function: a string ends in a zero byte, a list has its count of items, and a handle is one that this library
//! gave and that has not been freed. Any pointer may be null, which is an error unless the function says otherwise.
#![allow(unsafe_code, clippy::missing_safety_doc, reason = "this is an FFI edge, with one contract for all of it")]

mod status;

pub use status::{OrdinateStatus, ordinate_last_error};

use ordinate::runtime::{Device, Driver, Executable, Gpu, Placement, Session, Stream};
use ordinate::{Emulator, Error, Target};
use status::{c_string, given, list, status, text};
use std::ffi::{CString, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

/// A compiled program: its module, its manifest and its constants.
pub struct OrdinateExecutable {
    executable: Executable,
    manifest: CString,
}

/// A GPU or the emulator.
pub struct OrdinateDevice {
    device: Arc<dyn Device>,
    target: CString,
}

/// An executable that is ready on a device, at some run-time sizes. It is for one thread at a time.
pub struct OrdinateSession {
    /// It borrows the device, and so is dropped first.
    session: Session<'static>,
    _device: Arc<dyn Device>,
}

/// The value of a run-time size.
#[repr(C)]
pub struct OrdinateSize {
    /// As in the program.
    pub name: *const c_char,
    /// Within its declared range.
    pub value: i64,
}

/// Where a buffer lies.
#[repr(C)]
pub struct OrdinateBuffer {
    /// As in the program.
    pub name: *const c_char,
    /// Device memory of the buffer's size, aligned to 16 bytes unless the program says `align`.
    pub address: *mut c_void,
}

/// Sets `*result` to a new handle, or to null after a failure.
fn create<T>(result: Option<&mut MaybeUninit<*mut T>>, make: impl FnOnce() -> Result<T, Error>) -> OrdinateStatus {
    status(|| {
        let result = given(result, "result")?.write(std::ptr::null_mut());
        make().map(|own| *result = Box::into_raw(Box::new(own)))
    })
}

fn executable(executable: Executable) -> OrdinateExecutable {
    // JSON escapes a zero byte.
    OrdinateExecutable { manifest: CString::new(executable.manifest.to_json()).unwrap_or_default(), executable }
}

unsafe fn folder<'a>(path: *const c_char) -> Result<&'a std::path::Path, Error> {
    // SAFETY: by the crate's contract.
    Ok(OsStr::from_bytes(unsafe { c_string(path, "folder") }?.to_bytes()).as_ref())
}

unsafe fn placements<'a>(buffers: *const OrdinateBuffer, count: usize) -> Result<Vec<(&'a str, Placement)>, Error> {
    // SAFETY: by the crate's contract.
    unsafe {
        list(buffers, count, "buffers")?
            .iter()
            .map(|own| Ok((text(own.name, "name")?, Placement::at(own.address as u64))))
            .collect()
    }
}

/// Verifies, proves and compiles a program's text for a target, such as "gfx942" or what `ordinate_device_target` gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_compile(
    program: *const c_char,
    target: *const c_char,
    result: Option<&mut MaybeUninit<*mut OrdinateExecutable>>,
) -> OrdinateStatus {
    create(result, || {
        // SAFETY: by the crate's contract.
        let (program, target) = unsafe { (text(program, "program")?, text(target, "target")?) };
        Ok(executable(ordinate::compile(&program.parse()?, target.parse()?)?))
    })
}

/// Reads a folder with a manifest, as `ordinate compile` or `ordinate_executable_save` writes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_executable_load(
    path: *const c_char,
    result: Option<&mut MaybeUninit<*mut OrdinateExecutable>>,
) -> OrdinateStatus {
    // SAFETY: by the crate's contract.
    create(result, || Ok(executable(Executable::load(unsafe { folder(path) }?)?)))
}

/// Writes such a folder. It replaces only files that were saved there before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_executable_save(
    executable: Option<&OrdinateExecutable>,
    path: *const c_char,
) -> OrdinateStatus {
    // SAFETY: by the crate's contract.
    status(|| Ok(given(executable, "executable")?.executable.save(unsafe { folder(path) }?)?))
}

/// The manifest's JSON, which lives as long as the executable. It is null for a null executable.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_executable_manifest(executable: Option<&OrdinateExecutable>) -> *const c_char {
    executable.map_or(std::ptr::null(), |own| own.manifest.as_ptr())
}

/// Frees an executable, or does nothing for null. Its sessions live on.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_executable_free(executable: Option<Box<OrdinateExecutable>>) {
    drop(executable);
}

/// Opens a device of the kind "cuda", "hip" or "emulator". A GPU is used in its primary context, as by the CUDA runtime and by HIP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_device_open(
    kind: *const c_char,
    number: u32,
    result: Option<&mut MaybeUninit<*mut OrdinateDevice>>,
) -> OrdinateStatus {
    create(result, || {
        // SAFETY: by the crate's contract.
        let device: Arc<dyn Device> = match unsafe { text(kind, "kind") }? {
            "cuda" => Arc::new(Gpu::open_numbered(Driver::Cuda, number)?),
            "hip" => Arc::new(Gpu::open_numbered(Driver::Hip, number)?),
            "emulator" => Arc::new(Emulator::new()),
            other => {
                return Err(Error::Argument(format!("unknown device `{other}`; there are cuda, hip and emulator")));
            }
        };
        Ok(OrdinateDevice { target: CString::new(Target::for_device(&*device)?.name()).unwrap_or_default(), device })
    })
}

/// The target that suits a device best, which lives as long as that does. It is null for a null device.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_device_target(device: Option<&OrdinateDevice>) -> *const c_char {
    device.map_or(std::ptr::null(), |own| own.target.as_ptr())
}

/// Frees a device's handle, or does nothing for null. Its sessions live on.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_device_free(device: Option<Box<OrdinateDevice>>) {
    drop(device);
}

/// Loads an executable, and allocates those of its buffers that are not among `buffers`. A list may be null if its count is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_create(
    device: Option<&OrdinateDevice>,
    executable: Option<&OrdinateExecutable>,
    sizes: *const OrdinateSize,
    size_count: usize,
    buffers: *const OrdinateBuffer,
    buffer_count: usize,
    result: Option<&mut MaybeUninit<*mut OrdinateSession>>,
) -> OrdinateStatus {
    create(result, || {
        let (device, executable) =
            (given(device, "device")?.device.clone(), &given(executable, "executable")?.executable);
        // SAFETY: by the crate's contract. The session is kept beside the `Arc`, and does not outlive it.
        unsafe {
            let size = |own: &OrdinateSize| Ok((text(own.name, "name")?.to_owned(), own.value.into()));
            let sizes = list(sizes, size_count, "sizes")?.iter().map(size).collect::<Result<_, Error>>()?;
            let session =
                Session::with_buffers(&*Arc::as_ptr(&device), executable, &sizes, &placements(buffers, buffer_count)?)?;
            Ok(OrdinateSession { session, _device: device })
        }
    })
}

/// Moves some buffers to other memory of the caller's, for later launches. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_bind(
    session: Option<&mut OrdinateSession>,
    buffers: *const OrdinateBuffer,
    count: usize,
) -> OrdinateStatus {
    // SAFETY: by the crate's contract.
    status(|| Ok(given(session, "session")?.session.rebind(&unsafe { placements(buffers, count) }?)?))
}

/// Gives where a buffer lies, as for another session to use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_address(
    session: Option<&OrdinateSession>,
    name: *const c_char,
    result: Option<&mut MaybeUninit<*mut c_void>>,
) -> OrdinateStatus {
    status(|| {
        // SAFETY: by the crate's contract.
        let address = given(session, "session")?.session.address(unsafe { text(name, "name") }?)?;
        given(result, "result").map(|result| _ = result.write(address as *mut c_void))
    })
}

/// Fills a whole buffer from the host, and waits for that. For a `scalar`, it sets what later launches pass, and does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_write(
    session: Option<&OrdinateSession>,
    name: *const c_char,
    contents: *const c_void,
    bytes: usize,
) -> OrdinateStatus {
    // SAFETY: by the crate's contract.
    status(|| unsafe {
        Ok(given(session, "session")?.session.write(text(name, "name")?, list(contents.cast(), bytes, "contents")?)?)
    })
}

/// Waits for every launch so far, and copies a whole buffer to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_read(
    session: Option<&OrdinateSession>,
    name: *const c_char,
    contents: *mut c_void,
    bytes: usize,
) -> OrdinateStatus {
    status(|| {
        // SAFETY: by the crate's contract.
        let name = unsafe { text(name, "name") }?;
        let found = given(session, "session")?.session.read(name)?;
        if found.len() != bytes {
            return Err(Error::Argument(format!(
                "`{name}` holds {} bytes, and there is room for {bytes}",
                found.len()
            )));
        }
        let contents = given(Some(contents).filter(|own| !own.is_null() || bytes == 0), "contents")?;
        // SAFETY: by the crate's contract, there is room for that many.
        unsafe { contents.cast::<u8>().copy_from_nonoverlapping(found.as_ptr(), bytes) };
        Ok(())
    })
}

/// Starts the program on a `cudaStream_t` or a `hipStream_t`, which may be capturing a graph. Null is the default stream, and the emulator's only one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ordinate_session_launch(
    session: Option<&OrdinateSession>,
    stream: *mut c_void,
) -> OrdinateStatus {
    // SAFETY: the caller vouches for the stream.
    status(|| Ok(given(session, "session")?.session.launch_on(unsafe { Stream::from_raw(stream) })?))
}

/// Waits for the device and frees a session, or does nothing for null.
#[unsafe(no_mangle)]
pub extern "C" fn ordinate_session_free(session: Option<Box<OrdinateSession>>) {
    status(|| {
        drop(session);
        Ok(())
    });
}
