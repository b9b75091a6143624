//! Loading a module as a library of CUDA 12. Threads can then compile PTX side by side, where `cuModuleLoadData` makes them take turns.
//!
//! So can the driver's linker, but that leaves out `setmaxnreg`.

use super::api::{Handle, Status, function};
use libloading::Library;
use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

type Options = *mut c_void;

pub(super) struct LibraryApi {
    load:
        unsafe extern "C" fn(*mut Handle, *const c_void, Options, Options, c_uint, Options, Options, c_uint) -> Status,
    module: unsafe extern "C" fn(*mut Handle, Handle) -> Status,
    pub unload: unsafe extern "C" fn(Handle) -> Status,
}

impl LibraryApi {
    /// The table is valid for as long as `library` stays loaded.
    pub fn resolve(library: &Library) -> Option<Self> {
        // SAFETY: the signatures are those of `cuda.h`.
        unsafe {
            Some(Self {
                load: function(library, "cuLibraryLoadData").ok()?,
                module: function(library, "cuLibraryGetModule").ok()?,
                unload: function(library, "cuLibraryUnload").ok()?,
            })
        }
    }

    /// Gives a library, and its module in the current context. `image` is as for `cuModuleLoadData`.
    pub unsafe fn load(&self, image: *const c_void, library: &mut Handle, module: &mut Handle) -> Status {
        // SAFETY: there are no options, the library is used only if it was loaded, and the caller vouches for the image.
        unsafe {
            match (self.load)(library, image, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0) {
                0 => Some((self.module)(module, *library))
                    .filter(|&status| status != 0)
                    .inspect(|_| _ = (self.unload)(*library))
                    .unwrap_or(0),
                status => status,
            }
        }
    }
}
