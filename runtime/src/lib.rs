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

mod device;
mod error;
mod executable;
mod gpu;
mod heap;
pub mod manifest;
mod pes;
mod session;

pub use device::{Device, Dispatch, ModuleId};
pub use error::RuntimeError;
pub use executable::{Executable, write_atomically};
pub use gpu::{Driver, Gpu, GpuGroup};
pub use heap::{Heap, Symmetric};
pub use manifest::Manifest;
pub use ordinate_ir::Sizes;
pub use pes::{Placement, check_resident, spread};
pub use session::Session;
