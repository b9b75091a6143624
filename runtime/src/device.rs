//! What a launcher needs of a device.

use crate::{Placement, RuntimeError};

/// A module that a device has loaded. The number means something to that device alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub usize);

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
}

impl Dispatch {
    /// A launch with no arguments and no dynamic LDS yet.
    pub fn new(kernel: &str, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { kernel: kernel.to_owned(), grid, block, dynamic_lds: 0, arguments: Vec::new(), device: None }
    }
}

/// Something that runs modules. Its operations take effect in the order they are called.
pub trait Device {
    /// `emulator`, `hip` or `cuda`.
    fn kind(&self) -> &str;

    /// What the device calls itself.
    fn name(&self) -> &str;

    /// The target that suits the device best.
    fn target(&self) -> &str;

    /// Whether the device runs code that was compiled for `target`.
    fn runs(&self, target: &str) -> bool;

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

    /// Waits for every launch so far.
    fn finish(&self) -> Result<(), RuntimeError>;

    /// How many of a launch's workgroups can be resident at once.
    fn resident_workgroups(&self, module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError>;

    /// How many devices, all within reach of each other's memory, it has for `pes` PEs.
    fn devices_for(&self, _pes: u32) -> u32 {
        1
    }

    /// Zeroed memory of at least `bytes` for each PE, on that PE's device, at a stride that is a multiple of 256.
    /// It is [freed](Self::free) by its address.
    fn allocate_symmetric(&self, pes: u32, bytes: u64) -> Result<Placement, RuntimeError> {
        let stride = bytes.checked_next_multiple_of(256).unwrap_or(u64::MAX);
        Ok(Placement::new(self.allocate(stride.saturating_mul(pes.into()))?, stride))
    }
}
