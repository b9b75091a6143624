//! The processors that Ordinate compiles for.

use crate::Error;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use ordinate_amdgpu::Amdgpu;
use ordinate_codegen::Target as Backend;
use ordinate_nvptx::Nvptx;
use ordinate_runtime::Device;
use ordinate_transforms::Machine;
use std::fmt;
use std::str::FromStr;

/// A processor to compile for. It parses from its name, and the default is `gfx942`.
#[derive(Clone, Copy)]
pub struct Target(pub(crate) &'static dyn Backend);

impl Target {
    /// Every target, AMD's and then NVIDIA's, each vendor's oldest first.
    pub fn all() -> impl Iterator<Item = Self> {
        Amdgpu::ALL.iter().map(|target| Self(target)).chain(Nvptx::ALL.iter().map(|target| Self(target)))
    }

    /// The device's own target, or else the newest one that it runs.
    pub fn for_device(device: &dyn Device) -> Result<Self, Error> {
        let usable =
            device.target().parse().ok().or_else(|| Self::all().filter(|target| device.runs(target.name())).last());
        usable.ok_or_else(|| Error::Argument(format!("no target suits {} ({})", device.name(), device.target())))
    }

    /// The processor's name.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// What passes know of the processor.
    pub fn machine(self) -> Machine {
        self.0.machine()
    }

    /// LLVM's machine for the processor, which has its triple and its data layout.
    pub fn llvm_machine(self) -> Result<TargetMachine, Error> {
        Ok(self.0.llvm_machine()?)
    }

    /// The linked code object, or the PTX, of an LLVM module as it stands. The module is not changed or optimised.
    pub fn assemble(self, module: &Module<'_>) -> Result<Vec<u8>, Error> {
        Ok(ordinate_codegen::assemble(module, self.0)?)
    }
}

impl Default for Target {
    fn default() -> Self {
        "gfx942".parse().expect("gfx942 is a target")
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::all().find(|target| target.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = Self::all().map(Self::name).collect();
            Error::Argument(format!("unknown target `{name}`; the targets are {}", names.join(", ")))
        })
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
