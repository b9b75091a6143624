//! What differs between HIP and CUDA: where the library is, and how a device names its processor.

use super::api::{Status, function};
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

    /// The processor of `device`, such as `gfx942` or `sm_90`.
    pub(super) fn processor(self, library: &Library, device: c_int) -> Result<String, String> {
        let processor = match self {
            Self::Hip => hip_processor(library, device)?,
            Self::Cuda => cuda_processor(library, device)?,
        };
        processor.ok_or_else(|| "the device does not tell its architecture".to_owned())
    }
}

fn cuda_processor(library: &Library, device: c_int) -> Result<Option<String>, String> {
    const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    const COMPUTE_CAPABILITY_MINOR: c_int = 76;
    // SAFETY: this is the signature in `cuda.h`.
    let get: unsafe extern "C" fn(*mut c_int, c_int, c_int) -> Status =
        unsafe { function(library, "cuDeviceGetAttribute") }?;
    let attribute = |which: c_int| {
        let mut value = 0;
        // SAFETY: the pointer is to an integer that outlives the call.
        (unsafe { get(&mut value, which, device) } == 0).then_some(value)
    };
    Ok(attribute(COMPUTE_CAPABILITY_MAJOR)
        .zip(attribute(COMPUTE_CAPABILITY_MINOR))
        .map(|(major, minor)| format!("sm_{major}{minor}")))
}

fn hip_processor(library: &Library, device: c_int) -> Result<Option<String>, String> {
    /// `hipDeviceProp_tR0600`, whose layout the suffix freezes.
    #[repr(C, align(8))]
    struct Properties {
        before: [u8; 1160],
        gcn_arch_name: [u8; 256],
        after: [u8; 56],
    }
    // SAFETY: this is the signature in `hip_runtime_api.h`.
    let get: unsafe extern "C" fn(*mut Properties, c_int) -> Status =
        unsafe { function(library, "hipGetDevicePropertiesR0600") }?;
    let mut properties = Properties { before: [0; _], gcn_arch_name: [0; _], after: [0; _] };
    // SAFETY: the structure has the size and the alignment of the driver's.
    let status = unsafe { get(&mut properties, device) };
    let name = CStr::from_bytes_until_nul(&properties.gcn_arch_name).ok().filter(|_| status == 0);
    // Features follow the name, as in `gfx942:sramecc+:xnack-`.
    Ok(name.and_then(|name| name.to_str().ok()?.split(':').next()).map(str::to_owned))
}
