//! What differs between HIP and CUDA: where the library is, and the functions that only one has.

use super::api::{Api, Handle, Status, function};
use libloading::Library;
use std::ffi::{CStr, OsString, c_int};

/// A vendor's driver library, which is loaded at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// AMD's HIP runtime, of ROCm 6 or later. This launcher has not been run on real hardware.
    Hip,
    /// NVIDIA's CUDA driver.
    Cuda,
}

impl Driver {
    /// `hip` or `cuda`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hip => "hip",
            Self::Cuda => "cuda",
        }
    }

    /// The number of the device's attribute that counts its compute units.
    pub(super) fn compute_units_attribute(self) -> c_int {
        match self {
            Self::Hip => 63,
            Self::Cuda => 16,
        }
    }

    pub(super) fn load_library(self) -> Result<Library, String> {
        let (variable, usual): (&str, &[&str]) = match self {
            Self::Hip => (
                "ORDINATE_HIP_LIBRARY",
                &["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"],
            ),
            Self::Cuda => ("ORDINATE_CUDA_LIBRARY", &["libcuda.so.1", "libcuda.so"]),
        };
        // SAFETY: loading runs the library's initialisers, and the vendors' are sound to run.
        let load = |name: OsString| unsafe { Library::new(name) };
        match std::env::var_os(variable) {
            Some(chosen) => {
                load(chosen).map_err(|error| format!("{variable} names a library that does not load: {error}"))
            }
            None => usual
                .iter()
                .find_map(|name| load(name.into()).ok())
                .ok_or_else(|| format!("no driver was found (looked for {}; {variable} can name it)", usual[0])),
        }
    }
}

/// `hipDeviceProp_tR0600`, whose layout the suffix freezes.
#[repr(C, align(8))]
pub(super) struct HipProperties {
    before: [u8; 1160],
    gcn_arch_name: [u8; 256],
    after: [u8; 56],
}

/// The functions that have no counterpart in the other driver.
pub(super) enum OwnApi {
    Hip { properties: unsafe extern "C" fn(*mut HipProperties, c_int) -> Status },
    Cuda { set_function_attribute: unsafe extern "C" fn(Handle, c_int, c_int) -> Status },
}

impl OwnApi {
    /// The table is valid for as long as `library` stays loaded.
    pub fn resolve(library: &Library, driver: Driver) -> Result<Self, String> {
        // SAFETY: the signatures are those of `hip_runtime_api.h` and `cuda.h`.
        unsafe {
            Ok(match driver {
                Driver::Hip => Self::Hip { properties: function(library, "hipGetDevicePropertiesR0600")? },
                Driver::Cuda => Self::Cuda { set_function_attribute: function(library, "cuFuncSetAttribute")? },
            })
        }
    }

    /// The processor of `device`, such as `gfx942` or `sm_90`.
    pub fn processor(&self, api: &Api, device: c_int) -> Option<String> {
        const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
        const COMPUTE_CAPABILITY_MINOR: c_int = 76;
        match self {
            Self::Hip { properties: get } => {
                let mut properties = HipProperties { before: [0; _], gcn_arch_name: [0; _], after: [0; _] };
                // SAFETY: the structure has the size and the alignment of the driver's.
                let status = unsafe { get(&mut properties, device) };
                let name = CStr::from_bytes_until_nul(&properties.gcn_arch_name).ok().filter(|_| status == 0)?;
                // Features follow the name, as in `gfx942:sramecc+:xnack-`.
                name.to_str().ok()?.split(':').next().map(str::to_owned)
            }
            Self::Cuda { .. } => {
                let attribute = |which: c_int| {
                    let mut value = 0;
                    // SAFETY: the pointer is to an integer that outlives the call.
                    (unsafe { (api.device_attribute)(&mut value, which, device) } == 0).then_some(value)
                };
                Some(format!("sm_{}{}", attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?))
            }
        }
    }

    /// CUDA gives a kernel more than 48 KiB of dynamic LDS only if asked. `function` must be loaded.
    pub unsafe fn allow_dynamic_lds(&self, function: Handle, bytes: u32) -> Status {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
        match self {
            Self::Hip { .. } => 0,
            // SAFETY: the caller vouches for the function, and the driver checks the size.
            Self::Cuda { set_function_attribute, .. } => unsafe {
                set_function_attribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes.cast_signed())
            },
        }
    }
}
