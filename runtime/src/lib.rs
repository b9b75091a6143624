//! Launching compiled Ordinate programs: the manifest, the [`Device`] trait, and the HIP and CUDA
//! launchers. It needs no LLVM, so an application can ship kernels without the compiler.
//!
//! ```no_run
//! use ordinate_runtime::{Driver, Executable, Gpu, Session, Sizes};
//!
//! let executable = Executable::load("out".as_ref())?;
//! let gpu = Gpu::open(Driver::Cuda)?;
//! let session = Session::new(&gpu, &executable, &Sizes::new())?;
//! session.write("x", &vec![0; 4 * 129 * 67])?;
//! session.launch()?;
//! let y = session.read("y")?;
//! # Ok::<(), ordinate_runtime::RuntimeError>(())
//! ```

mod apart;
mod buffers;
mod device;
mod error;
mod executable;
mod files;
mod folder;
mod gpu;
mod heap;
mod inventory;
mod loader;
pub mod manifest;
mod module;
#[cfg(feature = "mpi")]
pub mod mpi;
mod pes;
mod session;

pub use device::{ArrayShape, Device, Dispatch, ModuleId, Placement, Stream};
pub use error::RuntimeError;
pub use executable::Executable;
pub use gpu::{Driver, Gpu, GpuGroup};
pub use heap::{Heap, Symmetric};
pub use manifest::Manifest;
pub use module::Module;
pub use ordinate_ir::Sizes;
pub use session::Session;

/// Shared with Ordinate's other crates. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::device::peers::{Mailbox, Peers, Transfer};
    pub use crate::device::staging::{Host, LiveMemory, Staging};
    pub use crate::files::{read_at_most, read_file, write_all_atomically, write_all_with, write_atomically};
    pub use crate::folder::{FileId, Folder, checksum, holds};
    pub use crate::loader::{Unusable, find_library};
    pub use crate::pes::{DEADLOCK, check_resident, naming_absent_pes, spread};

    /// What a caught panic says, for an edge that it must not cross.
    pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
        let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        format!("Ordinate has a fault: {}", text.unwrap_or("it panicked"))
    }

    /// The tables behind these locks are whole between statements, so another thread's panic does not spoil them.
    pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
