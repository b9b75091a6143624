//! A loaded code object and its kernels.

mod descriptor;
mod elf;
mod metadata;

use std::fmt;

pub(crate) use descriptor::{Descriptor, FloatMode, Flush, UserSgpr};
pub(crate) use metadata::KernelMetadata;

use crate::architecture::{Architecture, Target};
use crate::decode::Program;
use crate::memory::Region;
use crate::{DisassembledInstruction, LoadError, Site};
use elf::Elf;

/// A linked AMDGPU code object, decoded and ready to run.
///
/// Like a module on a device, it keeps its writable variables from one launch to the next.
pub struct CodeObject {
    pub(crate) target: Target,
    pub(crate) segments: Vec<Region>,
    pub(crate) program: Program,
    kernels: Vec<Kernel>,
}

/// A kernel's name and resources, as its metadata states them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The name to launch it by.
    pub name: String,
    /// Vector registers of each lane, accumulation registers included.
    pub vgprs: u32,
    /// Scalar registers of each wave.
    pub sgprs: u32,
    /// Static LDS of each workgroup.
    pub lds_bytes: u32,
    /// Scratch memory of each workitem.
    pub scratch_bytes: u32,
    /// Lanes of each wave.
    pub wave_size: u32,
    /// The arguments that a launch must pass, in order.
    pub arguments: Vec<ArgumentInfo>,
}

/// One explicit argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArgumentInfo {
    /// Its length in bytes.
    pub size: u32,
    /// Whether it is an address in global memory. An OpenCL `local` pointer is an offset, and is not.
    pub is_pointer: bool,
}

pub(crate) struct Kernel {
    pub info: KernelInfo,
    pub metadata: KernelMetadata,
    pub descriptor: Descriptor,
}

impl CodeObject {
    /// The longest file that is loaded: 256 MiB.
    pub const MOST_BYTES: usize = 256 << 20;

    /// Parses and decodes a linked code object (version 4 or later).
    ///
    /// An instruction that the emulator does not know is an error only when it is executed.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        if bytes.len() > Self::MOST_BYTES {
            return Err(LoadError::Unsupported(format!(
                "a file longer than the limit of {} MiB",
                Self::MOST_BYTES >> 20
            )));
        }
        let elf = Elf::parse(bytes)?;
        let metadata = metadata::parse(elf.metadata_note()?)?;
        let architecture = elf.architecture(metadata.processor())?;
        let kernels = metadata
            .kernels
            .into_iter()
            .map(|metadata| Kernel::load(&elf, architecture, metadata))
            .collect::<Result<Vec<_>, _>>()?;
        // Kernels share device functions, whose instructions depend on the wave size.
        let wave_size = kernels.first().map_or(64, |kernel| kernel.info.wave_size);
        if kernels.iter().any(|kernel| kernel.info.wave_size != wave_size) {
            return Err(LoadError::Unsupported("a code object with kernels of both wave sizes".to_owned()));
        }
        let target = Target { architecture, wave_size, sram_ecc: elf.may_have_sram_ecc() };
        let entries = kernels.iter().map(|kernel| (kernel.descriptor.entry, &*kernel.info.name));
        let program = Program::decode(target, &elf.functions(entries)?)?;
        if let Some(kernel) = kernels.iter().find(|k| program.at(k.descriptor.start).is_none()) {
            let name = &kernel.info.name;
            return Err(LoadError::Malformed(format!("kernel `{name}` starts outside its code")));
        }
        Ok(Self { target, segments: elf.map_segments()?, program, kernels })
    }

    /// The GPU that the code is for, such as `gfx942`.
    pub fn target(&self) -> &str {
        self.target.architecture.name
    }

    /// The kernels, in the order of the metadata.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.kernels.iter().map(|kernel| &kernel.info)
    }

    /// The instructions of a kernel, or `None` if there is no kernel of that name.
    pub fn disassemble(&self, kernel: &str) -> Option<Vec<DisassembledInstruction>> {
        let function = self.program.function_at(self.kernel(kernel)?.descriptor.entry);
        Some(function.map(|instruction| instruction.listing.clone()).collect())
    }

    pub(crate) fn site(&self, instruction: u32, workgroup: [u32; 3], wave: u32, lane: u32) -> Site {
        let instruction = self.program.instruction(instruction);
        let (function, listing) = (self.program.function_name(instruction).to_owned(), &instruction.listing);
        Site { function, offset: listing.offset, instruction: listing.text.clone(), workgroup, wave, lane }
    }

    pub(crate) fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.info.name == name)
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("CodeObject")
            .field("target", &self.target())
            .field("kernels", &self.kernels().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

impl Kernel {
    fn load(elf: &Elf, architecture: &Architecture, metadata: KernelMetadata) -> Result<Self, LoadError> {
        let (address, bytes) = elf.descriptor(&metadata.symbol)?;
        let descriptor = Descriptor::parse(bytes, address, architecture)?;
        let explicit = metadata.arguments.iter().filter(|argument| argument.hidden().is_none());
        let info = KernelInfo {
            name: metadata.name.clone(),
            vgprs: metadata.vgpr_count,
            sgprs: metadata.sgpr_count,
            lds_bytes: descriptor.lds_bytes,
            scratch_bytes: descriptor.scratch_bytes,
            wave_size: descriptor.wave_size,
            arguments: explicit
                .map(|argument| ArgumentInfo { size: argument.size, is_pointer: argument.is_global_pointer() })
                .collect(),
        };
        Ok(Self { info, metadata, descriptor })
    }
}
