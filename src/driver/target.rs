//! The processors that Ordinate compiles for.

use crate::Error;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use ordinate_amdgpu::Amdgpu;
use ordinate_codegen::Target as Backend;
use ordinate_nvptx::Nvptx;
use ordinate_runtime::Device;
use ordinate_transforms::Machine;
use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

/// A processor to compile for. It parses from its name, and the default is `gfx942`.
#[derive(Clone, Copy)]
pub struct Target(
    pub(crate) &'static dyn Backend,
    /// A device's LDS, if that is less than the processor's.
    Option<u32>,
    /// Whether each PE is a process of its own.
    bool,
);

impl Target {
    /// Every target, AMD's and then NVIDIA's, each vendor's oldest first.
    pub fn all() -> impl Iterator<Item = Self> {
        static AMD: LazyLock<Vec<Amdgpu>> = LazyLock::new(Amdgpu::all);
        static NVIDIA: LazyLock<Vec<Nvptx>> = LazyLock::new(Nvptx::all);
        let amd = AMD.iter().map(|target| Self(target, None, false));
        amd.chain(NVIDIA.iter().map(|target| Self(target, None, false)))
    }

    /// A chip that Ordinate has no entry for, by its name in LLVM and its figures. It must share its instruction set with
    /// one that it has. A description stays in memory until the program ends, so make each once.
    ///
    /// ```
    /// use ordinate::Target;
    /// use ordinate::transforms::Machine;
    ///
    /// let mut machine = Machine::gfx1100();
    /// machine.compute_units = 16;
    /// assert_eq!(Target::describe("gfx1102", machine)?.machine().compute_units, 16);
    /// # Ok::<(), ordinate::Error>(())
    /// ```
    pub fn describe(processor: &str, machine: Machine) -> Result<Self, Error> {
        machine.check()?;
        let (name, like) = Self::with_instructions_of(processor)?;
        let own = like.machine();
        let lacks = [
            (machine.wave_size != own.wave_size, "that `wave_size`"),
            (
                machine.matrix_instructions.iter().any(|wanted| !own.matrix_instructions.contains(wanted)),
                "all those `matrix_instructions`",
            ),
            (machine.has_async_copies && !own.has_async_copies, "asynchronous copies"),
            (machine.cluster_workgroups > own.cluster_workgroups, "such clusters"),
            (machine.has_matrix_loads && !own.has_matrix_loads, "loads of matrices"),
            (machine.has_column_loads && !own.has_column_loads, "loads of columns"),
            (machine.has_direct_loads && !own.has_direct_loads, "loads straight to LDS"),
            (!machine.flushes_f16_factors && own.flushes_f16_factors, "f16 products that keep subnormals"),
        ];
        match lacks.into_iter().find(|lack| lack.0) {
            Some((_, what)) => Err(Error::Argument(format!("`{processor}` does not have {what}"))),
            None => Ok(Self(Box::leak(like.0.described(name, machine)), None, false)),
        }
    }

    /// The processor's name, and a target that shares its instruction set.
    pub(crate) fn with_instructions_of(processor: &str) -> Result<(&'static str, Self), Error> {
        let known = || Self::all().flat_map(|target| target.0.relatives().iter().map(move |&name| (name, target)));
        known().find(|own| own.0 == processor).ok_or_else(|| {
            let mut names: Vec<&str> = known().map(|own| own.0).collect();
            names.sort_unstable();
            names.dedup();
            let names = names.join(", ");
            Error::Argument(format!("no back end has the instruction set of `{processor}`; they have those of {names}"))
        })
    }

    /// The device's own target, which is `sm_90a` on an H100, or else the one it runs that is nearest to it in LDS, [within](Self::within) its limits.
    pub fn for_device(device: &dyn Device) -> Result<Self, Error> {
        let distance = |target: &Self| device.lds_bytes().map(|own| own.abs_diff(target.machine().lds_bytes));
        // Of equals, this takes the last, which is the newest.
        let nearest =
            || Self::all().filter(|target| device.runs(target.name())).max_by_key(|own| Reverse(distance(own)));
        let own = [format!("{}a", device.target()), device.target().to_owned()]
            .into_iter()
            .filter(|name| device.runs(name))
            .find_map(|name| name.parse().ok());
        let usable = own.or_else(nearest).map(|target: Self| target.within(device));
        usable.ok_or_else(|| Error::Argument(format!("no target suits {} ({})", device.name(), device.target())))
    }

    /// The same processor, with no more LDS than `device` has. If that is a rank of an MPI job, it is [for ranks](Self::for_ranks) too.
    #[must_use]
    pub fn within(self, device: &dyn Device) -> Self {
        Self(
            self.0,
            device.lds_bytes().filter(|&bytes| bytes < self.machine().lds_bytes).or(self.1),
            self.2 || device.peers().is_some(),
        )
    }

    /// The same processor, where each PE is a rank of an MPI job. It changes nothing for a program without `pes`.
    #[must_use]
    pub fn for_ranks(self) -> Self {
        Self(self.0, self.1, true)
    }

    /// The processor's name.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// What passes know of the processor.
    pub fn machine(self) -> Machine {
        let mut machine = self.0.machine();
        machine.lds_bytes = self.1.unwrap_or(machine.lds_bytes);
        machine.pes_are_apart |= self.2;
        machine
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
        self.name() == other.name() && self.machine() == other.machine()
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
        fmt::Display::fmt(self, f)?;
        f.write_str(if self.2 { " for ranks" } else { "" })?;
        self.1.map_or(Ok(()), |bytes| write!(f, " with {bytes} bytes of LDS"))
    }
}
