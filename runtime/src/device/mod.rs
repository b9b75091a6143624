//! What a launcher needs of a device.

pub(crate) mod peers;
pub(crate) mod staging;

use crate::RuntimeError;
use peers::Peers;
use staging::{Host, Plain, Staging};
use std::ffi::c_void;

/// A module that a device has loaded. The number means something to that device alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub usize);

/// Where a buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// Its address, on PE 0 if there are several.
    pub address: u64,
    /// The bytes from one PE's copy to the next's, as a signed number.
    pub pe_stride: u64,
}

impl Placement {
    /// Memory at `address`, in a program that is not spread.
    pub fn at(address: u64) -> Self {
        Self::new(address, 0)
    }

    /// A placement from its parts.
    pub fn new(address: u64, pe_stride: u64) -> Self {
        Self { address, pe_stride }
    }

    /// The address of a PE's copy.
    pub fn on(self, pe: u32) -> u64 {
        self.address.saturating_add_signed(self.pe_stride.cast_signed().saturating_mul(pe.into()))
    }
}

/// One launch, with every size and address known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatch {
    /// The kernel's symbol.
    pub kernel: String,
    /// The number of workgroups along x, y and z.
    pub grid: [u32; 3],
    /// The number of workitems in a workgroup along x, y and z.
    pub block: [u32; 3],
    /// Bytes of LDS beyond what the kernel declares.
    pub dynamic_lds: u32,
    /// The little-endian bytes of each argument.
    pub arguments: Vec<Vec<u8>>,
    /// Which of [several devices](Device::devices_for) runs it. It is then in order only with that device's launches.
    pub device: Option<u32>,
    /// Whether its stores may collide, so that a device that looks for races is to allow that.
    pub scatters: bool,
    /// Whether it may start before the launch in front of it has ended.
    pub overlaps: bool,
    /// See [`Launch::cluster`](crate::manifest::Launch::cluster).
    pub cluster: Option<u32>,
}

/// A [tensor map](crate::manifest::TensorMap), with every size known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArrayShape {
    /// The size of an element.
    pub element_bytes: u32,
    /// The elements along each axis.
    pub sizes: Vec<u64>,
    /// The bytes of a step along each axis but the first.
    pub strides: Vec<u64>,
    /// The elements of a box along each axis.
    pub box_sizes: Vec<u32>,
}

impl Dispatch {
    /// A launch with no arguments and no dynamic LDS yet.
    pub fn new(kernel: &str, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            kernel: kernel.to_owned(),
            grid,
            block,
            dynamic_lds: 0,
            arguments: Vec::new(),
            device: None,
            scatters: false,
            overlaps: false,
            cluster: None,
        }
    }
}

/// A queue of launches that belongs to the caller: a `CUstream` or a `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// The driver's null stream.
    pub const DEFAULT: Self = Self(0);

    /// Names a stream, and does not take it over.
    ///
    /// # Safety
    ///
    /// Whenever the result is launched on, `stream` must be alive and be of that GPU's context.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }

    /// The driver's handle.
    pub fn as_raw(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// Something that runs modules. Its operations take effect in the order they are called, from whichever thread.
pub trait Device: Send + Sync {
    /// `emulator`, `hip` or `cuda`.
    fn kind(&self) -> &str;

    /// What the device calls itself.
    fn name(&self) -> &str;

    /// The target that suits the device best.
    fn target(&self) -> &str;

    /// Whether the device runs code that was compiled for `target`.
    fn runs(&self, target: &str) -> bool;

    /// The most LDS, which CUDA calls shared memory, that one workgroup can have. `None` if only the target limits it.
    fn lds_bytes(&self) -> Option<u32> {
        None
    }

    /// Loads a code object, or PTX.
    fn load(&self, image: &[u8]) -> Result<ModuleId, RuntimeError>;

    /// Releases a module.
    fn unload(&self, module: ModuleId) -> Result<(), RuntimeError>;

    /// The address of new, zeroed memory, aligned to 256 bytes.
    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError>;

    /// Releases memory.
    fn free(&self, address: u64) -> Result<(), RuntimeError>;

    /// Copies from the host.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError>;

    /// Copies to the host, once earlier launches have finished. Their faults may show only here.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError>;

    /// Starts a kernel. It may return before the kernel has finished.
    fn launch(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError>;

    /// Like [`launch`](Self::launch), in order with the work on `stream` alone. Only a [`Gpu`](crate::Gpu) has any
    /// stream but the default one.
    fn launch_on(&self, stream: Stream, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        match stream {
            Stream::DEFAULT => self.launch(module, dispatch),
            _ => Err(RuntimeError::Request(format!("{} cannot launch on a stream of the caller's", self.name()))),
        }
    }

    /// The argument that describes an array at `address` to bulk copies. It neither allocates nor waits.
    fn tensor_map(&self, _address: u64, _shape: &ArrayShape) -> Result<[u8; 128], RuntimeError> {
        Err(RuntimeError::Request(format!("{} has no tensor maps", self.name())))
    }

    /// Does ahead of time whatever the first launch of a kernel would have to.
    fn prepare(&self, _module: ModuleId, _dispatch: &Dispatch) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Waits for every launch so far, on any stream.
    fn finish(&self) -> Result<(), RuntimeError>;

    /// How many of a launch's workgroups can be resident at once.
    fn resident_workgroups(&self, module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError>;

    /// How many devices, all within reach of each other's memory, it has for `pes` PEs.
    fn devices_for(&self, _pes: u32) -> u32 {
        1
    }

    /// Zeroed memory of at least `bytes` for each PE, which all can reach, at a stride that is a multiple of 256.
    /// It is [freed](Self::free) by its address.
    fn allocate_symmetric(&self, pes: u32, bytes: u64) -> Result<Placement, RuntimeError> {
        let stride = bytes.checked_next_multiple_of(256).unwrap_or(u64::MAX);
        Ok(Placement::new(self.allocate(stride.saturating_mul(pes.into()))?, stride))
    }

    /// The other processes, if it is one PE among those.
    #[doc(hidden)]
    fn peers(&self) -> Option<&dyn Peers> {
        None
    }

    /// Like [`allocate`](Self::allocate), for memory in which the host and a running kernel see each other's writes.
    #[doc(hidden)]
    fn allocate_on_host(&self, bytes: u64) -> Result<u64, RuntimeError> {
        self.allocate(bytes)
    }

    /// So many bytes for copies to and from the device.
    #[doc(hidden)]
    fn staging(&self, bytes: usize) -> Result<Box<dyn Staging + '_>, RuntimeError> {
        Ok(Box::new(Plain { device: self, bytes: vec![0; bytes], failure: None }))
    }

    /// Runs a kernel to its end, and calls `host` while it waits.
    #[doc(hidden)]
    fn launch_served(&self, _: Stream, _: ModuleId, _: &Dispatch, _: Host<'_>) -> Result<(), RuntimeError> {
        Err(RuntimeError::Request(format!("{} cannot run a kernel that waits for the host", self.name())))
    }
}

/// Refuses a kernel that needs more LDS than the device has. A driver would say only that some value is invalid.
pub(crate) fn check_lds(device: &dyn Device, kernel: &str, bytes: u32) -> Result<(), RuntimeError> {
    match device.lds_bytes() {
        Some(most) if bytes > most => Err(RuntimeError::Request(format!(
            "`{kernel}` needs {bytes} bytes of LDS (shared memory), and {} ({}) has {most} for a workgroup; \
             compile the program for a target that has no more",
            device.name(),
            device.target()
        ))),
        _ => Ok(()),
    }
}
