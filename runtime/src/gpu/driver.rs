//! What differs between HIP and CUDA: where the library is, and the functions that only one has.

use super::api::{Api, Handle, Status, function};
use crate::RuntimeError;
use crate::loader::{Unusable, chosen_library, find_library};
use libloading::Library;
use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;
use std::path::Path;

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

    /// That of the most LDS for one workgroup: `hipDeviceAttributeMaxSharedMemoryPerBlock`, or
    /// `CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN`.
    pub(super) fn lds_attribute(self) -> c_int {
        match self {
            Self::Hip => 74,
            Self::Cuda => 97,
        }
    }

    pub(super) fn unavailable(self, reason: impl ToString) -> RuntimeError {
        RuntimeError::Unavailable { driver: self.name(), reason: reason.to_string() }
    }

    /// The first of its libraries that has every function and starts.
    pub(super) fn start(self) -> Result<(ManuallyDrop<Library>, Api, OwnApi), Unusable> {
        let (variable, usual, device_file): (_, &[&str], _) = match self {
            Self::Hip => (
                "ORDINATE_HIP_LIBRARY",
                &["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"],
                "/dev/kfd",
            ),
            Self::Cuda => ("ORDINATE_CUDA_LIBRARY", &["libcuda.so.1", "libcuda.so"], "/dev/nvidiactl"),
        };
        let started = find_library(variable, usual, |library| {
            // One that is too old is unloaded here, or the next would get its dependencies.
            let (api, own_api) = (Api::resolve(&library, self)?, OwnApi::resolve(&library, self)?);
            // A driver starts threads of its own, so from here on its library must never be unloaded.
            let library = ManuallyDrop::new(library);
            // SAFETY: it takes no pointer.
            api.check_opening(unsafe { (api.init)(0) }).map(|()| (library, api, own_api))
        });
        // The kernel's driver shows a GPU whose library is missing, or which this user may not open.
        started.map_err(|error| {
            match error.is_absent && chosen_library(variable).is_none() && Path::new(device_file).exists() {
                true => format!("{device_file} exists, but {error}").into(),
                false => error,
            }
        })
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
                let attribute = |which: c_int| api.attribute(device, which);
                Some(format!("sm_{}{}", attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?))
            }
        }
    }

    /// CUDA gives a kernel more than 48 KiB of dynamic LDS only if asked. `function` must be loaded.
    pub unsafe fn allow_dynamic_lds(&self, function: Handle, bytes: u32) -> Status {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
        // SAFETY: the caller vouches for the function.
        unsafe { self.set_attribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes.cast_signed()) }
    }

    /// Likewise for clusters of more than 8 workgroups.
    pub unsafe fn allow_large_clusters(&self, function: Handle) -> Status {
        const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_int = 14;
        // SAFETY: the caller vouches for the function.
        unsafe { self.set_attribute(function, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1) }
    }

    unsafe fn set_attribute(&self, function: Handle, attribute: c_int, value: c_int) -> Status {
        match self {
            Self::Hip { .. } => 0,
            // SAFETY: the caller vouches for the function, and the driver checks the value.
            Self::Cuda { set_function_attribute, .. } => unsafe { set_function_attribute(function, attribute, value) },
        }
    }
}
