//! The driver functions that the launchers use. HIP's module API mirrors CUDA's driver API, so one
//! table of signatures serves both.

use super::Driver;
use crate::loader::Unusable;
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub(super) type Status = c_int;

/// An opaque pointer of the driver's: a context, module, function, stream or event.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub *mut c_void);

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

// SAFETY: only the driver looks behind a handle, and both drivers take theirs from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

/// Both drivers give these statuses the same numbers.
pub(super) const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
pub(super) const NOT_READY: Status = 600;

/// Both drivers give these the same numbers.
const ON_DEVICE: c_int = 1;
const READ_WRITE: c_int = 3;

/// `CUmemAllocationProp`, and `hipMemAllocationProp`.
#[repr(C)]
pub(super) struct AllocationProperties {
    kind: c_int,
    handle_kinds: c_int,
    location: [c_int; 2],
    unused: [u64; 2],
}

impl AllocationProperties {
    pub fn new(kind: c_int, device: c_int) -> Self {
        Self { kind, handle_kinds: 0, location: [ON_DEVICE, device], unused: [0; 2] }
    }
}

/// `CUmemAccessDesc`, and `hipMemAccessDesc`.
#[repr(C)]
pub(super) struct AccessDescription {
    location: [c_int; 2],
    flags: c_int,
}

impl AccessDescription {
    pub fn read_write(device: c_int) -> Self {
        Self { location: [ON_DEVICE, device], flags: READ_WRITE }
    }
}

/// The function `name`, which the caller says has type `F`.
pub(super) unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get::<F>(name.as_bytes()) }
        .map(|symbol| *symbol)
        .map_err(|_| format!("its library lacks `{name}`"))
}

macro_rules! api {
    ($($field:ident: $cuda:literal | $hip:literal ($($parameter:ty),*);)*) => {
        pub(super) struct Api {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Api {
            /// The table is valid for as long as `library` stays loaded.
            pub fn resolve(library: &Library, driver: Driver) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: each signature is that of `cuda.h` and of `hip_runtime_api.h`.
                    $field: unsafe { function(library, if driver == Driver::Cuda { $cuda } else { $hip }) }?,
                )*})
            }
        }
    };
}

impl Api {
    pub fn describe(&self, status: Status) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver either leaves `text` null or points it at a static C string.
        let text =
            unsafe { ((self.error_string)(status, &mut text) == 0 && !text.is_null()).then(|| CStr::from_ptr(text)) };
        format!("{} (status {status})", text.unwrap_or(c"unknown error").to_string_lossy())
    }

    /// A status met while a device is opened.
    pub fn check_opening(&self, status: Status) -> Result<(), Unusable> {
        match status {
            0 => Ok(()),
            NO_DEVICE => {
                Err(Unusable { reason: "the driver is installed, but finds no device".to_owned(), is_absent: true })
            }
            _ => Err(format!("the driver is installed, but finds no usable device: {}", self.describe(status)).into()),
        }
    }

    /// The attribute of this number, as the driver's header counts them.
    pub fn attribute(&self, device: c_int, which: c_int) -> Option<c_int> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { (self.device_attribute)(&mut value, which, device) } == 0).then_some(value)
    }

    /// Runs `call` with `context` current. A context that the thread had before is current again afterwards.
    ///
    /// `context` must be alive.
    pub unsafe fn within(&self, context: Handle, call: impl FnOnce() -> Status) -> Status {
        let mut before = Handle::NULL;
        // SAFETY: the pointer is to a local, and the caller vouches for the context.
        let status = unsafe {
            match (self.current_context)(&mut before) {
                0 if before != context => (self.set_context)(context),
                status => status,
            }
        };
        if status != 0 {
            return status;
        }
        let status = call();
        if before != context && before != Handle::NULL {
            // SAFETY: the driver has just given this handle out.
            unsafe { (self.set_context)(before) };
        }
        status
    }
}

api! {
    init: "cuInit" | "hipInit" (c_uint);
    error_string: "cuGetErrorString" | "hipDrvGetErrorString" (Status, *mut *const c_char);
    device: "cuDeviceGet" | "hipDeviceGet" (*mut c_int, c_int);
    device_count: "cuDeviceGetCount" | "hipGetDeviceCount" (*mut c_int);
    device_name: "cuDeviceGetName" | "hipDeviceGetName" (*mut c_char, c_int, c_int);
    retain_context: "cuDevicePrimaryCtxRetain" | "hipDevicePrimaryCtxRetain" (*mut Handle, c_int);
    release_context: "cuDevicePrimaryCtxRelease_v2" | "hipDevicePrimaryCtxRelease" (c_int);
    current_context: "cuCtxGetCurrent" | "hipCtxGetCurrent" (*mut Handle);
    context_device: "cuCtxGetDevice" | "hipCtxGetDevice" (*mut c_int);
    set_context: "cuCtxSetCurrent" | "hipCtxSetCurrent" (Handle);
    load_module: "cuModuleLoadData" | "hipModuleLoadData" (*mut Handle, *const c_void);
    unload_module: "cuModuleUnload" | "hipModuleUnload" (Handle);
    find_function: "cuModuleGetFunction" | "hipModuleGetFunction" (*mut Handle, Handle, *const c_char);
    launch: "cuLaunchKernel" | "hipModuleLaunchKernel"
        (Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void);
    allocate: "cuMemAlloc_v2" | "hipMalloc" (*mut u64, usize);
    free: "cuMemFree_v2" | "hipFree" (u64);
    fill: "cuMemsetD8_v2" | "hipMemsetD8" (u64, u8, usize);
    upload: "cuMemcpyHtoD_v2" | "hipMemcpyHtoD" (u64, *const c_void, usize);
    download: "cuMemcpyDtoH_v2" | "hipMemcpyDtoH" (*mut c_void, u64, usize);
    copy: "cuMemcpyDtoDAsync_v2" | "hipMemcpyDtoDAsync" (u64, u64, usize, Handle);
    pin: "cuMemHostAlloc" | "hipHostMalloc" (*mut *mut c_void, usize, c_uint);
    unpin: "cuMemFreeHost" | "hipHostFree" (*mut c_void);
    start_upload: "cuMemcpyHtoDAsync_v2" | "hipMemcpyHtoDAsync" (u64, *const c_void, usize, Handle);
    start_download: "cuMemcpyDtoHAsync_v2" | "hipMemcpyDtoHAsync" (*mut c_void, u64, usize, Handle);
    create_event: "cuEventCreate" | "hipEventCreateWithFlags" (*mut Handle, c_uint);
    destroy_event: "cuEventDestroy_v2" | "hipEventDestroy" (Handle);
    record_event: "cuEventRecord" | "hipEventRecord" (Handle, Handle);
    await_event: "cuEventSynchronize" | "hipEventSynchronize" (Handle);
    elapsed_ms: "cuEventElapsedTime" | "hipEventElapsedTime" (*mut f32, Handle, Handle);
    device_attribute: "cuDeviceGetAttribute" | "hipDeviceGetAttribute" (*mut c_int, c_int, c_int);
    occupancy: "cuOccupancyMaxActiveBlocksPerMultiprocessor" | "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        (*mut c_int, Handle, c_int, usize);
    finish: "cuCtxSynchronize" | "hipDeviceSynchronize" ();
    create_stream: "cuStreamCreate" | "hipStreamCreateWithFlags" (*mut Handle, c_uint);
    destroy_stream: "cuStreamDestroy_v2" | "hipStreamDestroy" (Handle);
    await_stream: "cuStreamSynchronize" | "hipStreamSynchronize" (Handle);
    query_stream: "cuStreamQuery" | "hipStreamQuery" (Handle);
    begin_capture: "cuStreamBeginCapture_v2" | "hipStreamBeginCapture" (Handle, c_int);
    end_capture: "cuStreamEndCapture" | "hipStreamEndCapture" (Handle, *mut Handle);
    instantiate_graph: "cuGraphInstantiateWithFlags" | "hipGraphInstantiateWithFlags" (*mut Handle, Handle, u64);
    launch_graph: "cuGraphLaunch" | "hipGraphLaunch" (Handle, Handle);
    destroy_graph: "cuGraphDestroy" | "hipGraphDestroy" (Handle);
    destroy_instance: "cuGraphExecDestroy" | "hipGraphExecDestroy" (Handle);
    can_access_peer: "cuDeviceCanAccessPeer" | "hipDeviceCanAccessPeer" (*mut c_int, c_int, c_int);
    granularity: "cuMemGetAllocationGranularity" | "hipMemGetAllocationGranularity"
        (*mut usize, *const AllocationProperties, c_int);
    reserve: "cuMemAddressReserve" | "hipMemAddressReserve" (*mut u64, usize, usize, u64, u64);
    free_addresses: "cuMemAddressFree" | "hipMemAddressFree" (u64, usize);
    create_memory: "cuMemCreate" | "hipMemCreate" (*mut u64, usize, *const AllocationProperties, u64);
    release_memory: "cuMemRelease" | "hipMemRelease" (u64);
    map: "cuMemMap" | "hipMemMap" (u64, usize, usize, u64, u64);
    unmap: "cuMemUnmap" | "hipMemUnmap" (u64, usize);
    set_access: "cuMemSetAccess" | "hipMemSetAccess" (u64, usize, *const AccessDescription, usize);
}
