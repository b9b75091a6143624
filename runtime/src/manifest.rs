//! `manifest.json`: all that a host needs to launch a compiled program.
//!
//! These types are the file format, and `docs/manifest.md` is its reference.

use crate::{RuntimeError, Sizes};
use ordinate_ir::Exprs;
use serde::{Deserialize, Serialize};

/// The latest version of the format. This library reads every version up to it, and writes the earliest that will do.
pub const FORMAT: u32 = 2;

/// A number, or an index expression over the run-time sizes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a whole number, or an expression in a string")]
pub enum Count {
    /// Known at compile time.
    Fixed(i64),
    /// Known at launch.
    Formula(String),
}

impl Default for Count {
    fn default() -> Self {
        Self::Fixed(0)
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(value) => value.fmt(f),
            Self::Formula(text) => text.fmt(f),
        }
    }
}

impl Count {
    /// The value at `sizes`, if it fits `T`.
    pub fn resolve<T: TryFrom<i128>>(&self, sizes: &Sizes) -> Result<T, RuntimeError> {
        let value = match self {
            Self::Fixed(value) => (*value).into(),
            Self::Formula(text) => {
                let mut exprs = Exprs::new();
                let variable = |exprs: &mut Exprs, name: &str| {
                    sizes.contains_key(name).then(|| exprs.variable(name, ordinate_ir::Interval::UNBOUNDED))
                };
                let expr = exprs
                    .parse(text, variable)
                    .map_err(|error| RuntimeError::Manifest(format!("in `{text}`: {}", error.message)))?;
                exprs
                    .eval(expr, sizes)
                    .map_err(|error| RuntimeError::Request(format!("at these sizes, `{text}` has no value: {error}")))?
            }
        };
        T::try_from(value).map_err(|_| {
            RuntimeError::Request(format!("a count of {value} does not fit in {}", std::any::type_name::<T>()))
        })
    }
}

/// A size that is given at launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in formulas.
    pub name: String,
    /// The least and the greatest value allowed.
    pub range: [i64; 2],
    /// A number that must divide it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiple: Option<u64>,
}

/// A test that the run-time sizes must pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requirement {
    /// Not zero where the test passes.
    pub holds: Count,
    /// What is wrong where it does not.
    pub otherwise: String,
}

/// Who fills a buffer, and who reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The host fills it.
    #[default]
    Input,
    /// The host reads it.
    Output,
    /// The host fills it and reads it.
    InOut,
    /// It is filled from a file.
    Constant,
    /// Work memory, which starts zeroed.
    Scratch,
    /// One element that the host passes by value. It has no device memory.
    Scalar,
}

/// Device memory that the launches use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Buffer {
    /// Its name in arguments.
    pub name: String,
    /// Who fills and reads it.
    pub role: Role,
    /// Its size.
    pub bytes: Count,
    /// The type of its elements.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub element: Option<String>,
    /// Its shape, slowest axis first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<Count>>,
    /// The file that fills a constant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// An earlier buffer whose memory this one shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// Whether launches wait on its elements, as semaphores.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub semaphores: bool,
    /// Whether it lies in the host's memory, where the host and a running kernel see each other's writes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host: bool,
    /// The bytes that its address must be a multiple of, if fewer than 16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub align: Option<u32>,
}

/// An array that a kernel copies boxes of. Its lists have the fastest axis first. LDS has the swizzle of 128 bytes, and what lies
/// outside the array reads as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorMap {
    /// The buffer's name.
    pub buffer: String,
    /// Bytes from its start to the array's. It may be negative.
    pub offset: Count,
    /// The size of an element.
    pub element_bytes: u32,
    /// The elements along each axis.
    pub sizes: Vec<Count>,
    /// The bytes of a step along each axis but the first.
    pub strides: Vec<Count>,
    /// The elements of a box along each axis.
    #[serde(rename = "box")]
    pub box_sizes: Vec<u32>,
}

/// One argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "an argument with the key `buffer`, `u32`, `i64`, `scalar`, `tensor_map`, `pe_stride` or `first_pe`"
)]
#[non_exhaustive]
pub enum Argument {
    /// An address.
    Buffer {
        /// The buffer's name.
        buffer: String,
        /// Bytes from its start.
        #[serde(default)]
        offset: Count,
    },
    /// An unsigned integer of 32 bits.
    U32 {
        /// Its value.
        u32: Count,
    },
    /// A signed integer of 64 bits.
    I64 {
        /// Its value.
        i64: Count,
    },
    /// The element of a [scalar](Role::Scalar), in the low bytes of an `i64`.
    Scalar {
        /// Its name.
        scalar: String,
    },
    /// The 128 bytes of a `CUtensorMap`.
    TensorMap {
        /// What it describes.
        tensor_map: TensorMap,
    },
    /// The bytes from one PE's copy of a buffer to the next's, a multiple of 16, as an `i64`.
    PeStride {
        /// The buffer's name.
        pe_stride: String,
    },
    /// The first PE of the device that runs the launch, as an `i64`.
    FirstPe {
        /// Always true.
        first_pe: bool,
    },
}

/// One launch of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's symbol.
    pub kernel: String,
    /// The number of workgroups along x, y and z.
    pub grid: [Count; 3],
    /// The number of workitems in a workgroup along x, y and z.
    pub block: [u32; 3],
    /// Bytes of LDS beyond what the kernel declares.
    #[serde(default)]
    pub dynamic_lds: u32,
    /// The arguments, in order.
    pub args: Vec<Argument>,
    /// Whether its workgroups wait for each other, so that all must be resident at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
    /// Whether several of its stores may reach one element, of which any may be the last.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scatters: bool,
    /// Whether it may start before the launch in front of it has ended, since it waits for that by itself. A host may ignore this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overlaps: bool,
    /// The workgroups along x that the kernel runs across, if several. The module says so too, but CUDA must be asked for more than 8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<u32>,
    /// The collectives that its workgroups ask the host for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Request>,
}

/// What a [`Collective`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Operation {
    /// Each member sends each a block of its own.
    #[default]
    Alltoall,
    /// Each sends all the same block.
    Fcollect,
    /// The root sends all its block.
    Broadcast,
    /// All get the blocks combined, in order of rank. Only a request does this.
    Reduce,
}

/// Where some blocks start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// The buffer's name.
    pub buffer: String,
    /// Bytes from its start.
    #[serde(default)]
    pub offset: Count,
}

/// A collective that hosts carry out. Its blocks lie end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub operation: Operation,
    /// The rank that a broadcast reads.
    #[serde(default)]
    pub root: u32,
    /// Whether a broadcast leaves the root's destination alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outward: bool,
    /// What a reduction combines by, such as `add`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub combine: Option<String>,
    /// The start, the stride and the size of the team.
    pub team: [u32; 3],
    /// Whether all the PEs are divided into teams of that stride and size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// The type of the elements.
    #[serde(rename = "type")]
    pub element: String,
    /// The elements of one block.
    pub count: Count,
    /// What is read.
    pub source: Place,
    /// What is written.
    pub destination: Place,
}

/// A collective between launches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfer {
    /// It starts once so many launches have ended.
    pub after: usize,
    /// So many of the next may run while it does.
    #[serde(default)]
    pub beside: usize,
    /// What it does.
    pub collective: Collective,
}

/// A collective of each workgroup of a launch. Their sources lie end to end, and so do their destinations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The buffer with two `u32`s for each workgroup: one that it sets to ask, and one that it waits on.
    pub mailbox: String,
    /// What it asks for.
    pub collective: Collective,
}

/// Faster launches for some run-time sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variant {
    /// It serves the sizes at which none of these is zero. Each has a value where those before it are not zero.
    pub when: Vec<Count>,
    /// What runs in place of the manifest's own launches.
    pub launches: Vec<Launch>,
}

/// What a kernel occupies, as far as the compiler knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The kernel's symbol.
    pub name: String,
    /// Vector registers for each workitem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vgprs: Option<u32>,
    /// Scalar registers for each wave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sgprs: Option<u32>,
    /// LDS for each workgroup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lds_bytes: Option<u32>,
    /// Spill memory for each workitem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch_bytes: Option<u32>,
}

/// The whole file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The version of the format.
    pub format: u32,
    /// The processor that the module is for.
    pub target: String,
    /// The module's file, beside the manifest.
    pub module: String,
    /// The number of PEs. Each buffer but a constant then has a part for each, and so has each grid along z.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pes: Option<u32>,
    /// Whether the PEs may be on different devices. The parts of a buffer then lie at a stride that the host chooses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spread: bool,
    /// Whether each PE is a process of its own. The buffers and the grids are then those of one PE.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub apart: bool,
    /// The sizes that are given at launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Parameter>,
    /// What those sizes must satisfy, beyond their ranges.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Requirement>,
    /// The device memory.
    pub buffers: Vec<Buffer>,
    /// Launches that run once, in order.
    #[serde(default)]
    pub setup: Vec<Launch>,
    /// Launches that run on each execution, in order.
    pub launches: Vec<Launch>,
    /// The collectives among those launches, in order, where PEs are apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transfers: Vec<Transfer>,
    /// The first of these that serves the sizes is the fastest. A host may ignore them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// The module's kernels.
    #[serde(default)]
    pub kernels: Vec<Kernel>,
}

impl Manifest {
    /// How many PEs one process has, if the program has any.
    pub(crate) fn local_pes(&self) -> Option<u32> {
        self.pes.filter(|_| !self.apart)
    }

    /// Reads a manifest of any format up to [`FORMAT`].
    pub fn from_json(text: &str) -> Result<Self, RuntimeError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let malformed = |error: serde_json::Error| RuntimeError::Manifest(error.to_string());
        match serde_json::from_str(text).map_err(malformed)? {
            Version { format: 1..=FORMAT } => serde_json::from_str(text).map_err(malformed),
            Version { format } => Err(RuntimeError::Manifest(format!(
                "it is in format {format}, and this release reads formats up to {FORMAT}"
            ))),
        }
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has only string keys") + "\n"
    }

    /// The place of the first variant that serves `sizes`, which [`check_sizes`](Self::check_sizes) has accepted.
    pub fn variant_at(&self, sizes: &Sizes) -> Result<Option<usize>, RuntimeError> {
        'variants: for (place, variant) in self.variants.iter().enumerate() {
            for test in &variant.when {
                if test.resolve::<i128>(sizes)? == 0 {
                    continue 'variants;
                }
            }
            return Ok(Some(place));
        }
        Ok(None)
    }

    /// The fastest launches for those sizes.
    pub fn launches_at(&self, sizes: &Sizes) -> Result<&[Launch], RuntimeError> {
        Ok(self.variant_at(sizes)?.map_or(&self.launches, |place| &self.variants[place].launches))
    }

    /// Checks that `sizes` gives exactly the run-time sizes, with values that the program allows.
    pub fn check_sizes(&self, sizes: &Sizes) -> Result<(), RuntimeError> {
        let refuse = |message: String| Err(RuntimeError::Request(message));
        if let Some(name) = sizes.keys().find(|&name| self.parameters.iter().all(|parameter| parameter.name != *name)) {
            return refuse(format!("the program has no run-time size `{name}`"));
        }
        for Parameter { name, range: [least, greatest], multiple } in &self.parameters {
            let multiple = multiple.unwrap_or(1);
            match sizes.get(name) {
                None => return refuse(format!("run-time size `{name}` has no value")),
                Some(value) if !((*least).into()..=(*greatest).into()).contains(value) => {
                    return refuse(format!("`{name}` is {value}, but must be in {least}..={greatest}"));
                }
                Some(value) if !value.unsigned_abs().is_multiple_of(multiple.into()) => {
                    return refuse(format!("`{name}` is {value}, but must be a multiple of {multiple}"));
                }
                Some(_) => {}
            }
        }
        for requirement in &self.requires {
            if requirement.holds.resolve::<i128>(sizes)? == 0 {
                return refuse(format!("at these sizes, {}", requirement.otherwise));
            }
        }
        Ok(())
    }
}
