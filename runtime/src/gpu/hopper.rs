//! The functions of CUDA 12.1 that code for `sm_90a` uses.

use super::api::{Handle, Status, function};
use crate::{ArrayShape, Dispatch};
use libloading::Library;
use std::ffi::{c_int, c_uint, c_void};

/// `CUtensorMap`
#[repr(C, align(128))]
pub(super) struct TensorMap(pub [u8; 128]);

/// `CUlaunchAttribute`
#[repr(C, align(8))]
struct LaunchAttribute {
    id: [c_uint; 2],
    value: [c_int; 16],
}

/// `CUlaunchConfig`
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    dynamic_lds: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    count: c_uint,
}

type Arguments = *mut *mut c_void;
#[rustfmt::skip]
type Encode = unsafe extern "C" fn(
    *mut TensorMap, c_int, c_uint, u64, *const u64, *const u64, *const c_uint, *const c_uint, c_int, c_int, c_int, c_int,
) -> Status;

pub(super) struct HopperApi {
    encode: Encode,
    launch: unsafe extern "C" fn(*const LaunchConfig, Handle, Arguments, Arguments) -> Status,
}

impl HopperApi {
    /// The table is valid for as long as `library` stays loaded.
    pub fn resolve(library: &Library) -> Option<Self> {
        const FIRST_WITH_PTX_8_1: c_int = 12010;
        // SAFETY: the signatures are those of `cuda.h`, and the pointer is to a local.
        unsafe {
            let mut version = 0;
            function::<unsafe extern "C" fn(*mut c_int) -> Status>(library, "cuDriverGetVersion").ok()?(&mut version);
            (version >= FIRST_WITH_PTX_8_1).then_some(())?;
            Some(Self {
                encode: function(library, "cuTensorMapEncodeTiled").ok()?,
                launch: function(library, "cuLaunchKernelEx").ok()?,
            })
        }
    }

    pub fn encode(&self, map: &mut TensorMap, address: u64, shape: &ArrayShape) -> Status {
        const INVALID_VALUE: Status = 1;
        const NONE: c_int = 0;
        const SWIZZLE_128_BYTES: c_int = 3;
        let (rank, steps) = (shape.sizes.len(), [1; 5]);
        // Copies only move bits, so the unsigned types serve all.
        let kind = [(1, 0), (2, 1), (4, 2), (8, 4)].into_iter().find(|own| own.0 == shape.element_bytes);
        let is_whole = rank <= steps.len() && shape.box_sizes.len() == rank && shape.strides.len() + 1 == rank;
        let Some((_, kind)) = kind.filter(|_| is_whole) else { return INVALID_VALUE };
        let (sizes, strides, box_sizes) = (shape.sizes.as_ptr(), shape.strides.as_ptr(), shape.box_sizes.as_ptr());
        // It has no interleaving, no promotion to larger fetches in L2, which measures slower, and zeros for a fill.
        // SAFETY: each list has the length that the rank implies, and the driver only records the address.
        unsafe {
            (self.encode)(
                map,
                kind,
                rank as c_uint,
                address,
                sizes,
                strides,
                box_sizes,
                steps.as_ptr(),
                NONE,
                SWIZZLE_128_BYTES,
                NONE,
                NONE,
            )
        }
    }

    /// Launches a kernel that waits by itself for the one before it. The arguments are as for `cuLaunchKernel`.
    pub unsafe fn launch_early(
        &self,
        function: Handle,
        dispatch: &Dispatch,
        stream: Handle,
        arguments: Arguments,
    ) -> Status {
        const PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;
        let mut attribute = LaunchAttribute { id: [PROGRAMMATIC_STREAM_SERIALIZATION, 0], value: [0; _] };
        attribute.value[0] = 1;
        let &Dispatch { grid, block, dynamic_lds, .. } = dispatch;
        let config = LaunchConfig { grid, block, dynamic_lds, stream, attributes: &attribute, count: 1 };
        // SAFETY: the structures are the driver's and outlive the call, and the caller vouches for the rest.
        unsafe { (self.launch)(&config, function, arguments, std::ptr::null_mut()) }
    }
}
