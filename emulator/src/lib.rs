//! Executes AMDGPU code objects on the CPU.
//!
//! The emulator reads a linked ELF file as a driver does and runs its machine code wave by wave.
//! What hardware lets pass, such as an access one byte past a buffer or a race on LDS, is a [`Fault`] here.
//!
//! ```no_run
//! use ordinate_emulator::{CodeObject, Launch, Memory};
//!
//! let code = CodeObject::load(&std::fs::read("module.hsaco")?)?;
//! let mut memory = Memory::new();
//! let ids = memory.allocate(4 * 256)?;
//! let launch = Launch::new("iota", [4, 1, 1], [64, 1, 1]).argument(&ids.to_le_bytes());
//! let report = code.run(&launch, &mut memory)?;
//!
//! let mut bytes = [0; 4 * 256];
//! memory.read(ids, &mut bytes)?;
//! println!("{} wave instructions", report.counters.wave_instructions);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod architecture;
mod cache;
mod checks;
mod decode;
mod error;
mod isa;
mod lanes;
mod launch;
mod load;
mod machine;
mod memory;
mod object;
mod report;
mod timing;

pub use architecture::TARGETS;
pub use cache::{CacheCounts, CacheModel, CacheParameters, CacheReport};
pub use decode::DisassembledInstruction;
pub use error::{CacheModelError, DecodeError, Fault, FaultKind, LoadError, MemoryError, RunError, Site};
pub use launch::Launch;
pub use machine::{CodeObject, Findings, run_devices, run_with_host};
pub use memory::{HostAccess, Memory};
pub use object::{ArgumentInfo, Image, KernelInfo};
pub use report::{Counters, GlobalAccess, Report};
pub use timing::{Span, Stall, StallCause, Timing};
