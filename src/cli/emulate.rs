//! `ordinate emulate`

use super::arguments::Numbers;
use super::figures::{CacheArguments, describe_figures};
use super::npy::Array;
use super::progress::Progress;
use super::report::{Failure, Report};
use ordinate::emulator::{CodeObject, Launch, Memory};
use ordinate::ir::Scalar;
use ordinate::runtime::internal::read_file;
use serde_json::json;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(clap::Args)]
#[command(after_help = "Example:
  ordinate emulate scale.hsaco scale --grid 4 --block 64 in:x.npy inout:y.npy f32:2.5")]
pub struct Emulate {
    /// A linked AMDGPU code object, from any compiler
    file: PathBuf,
    /// The kernel's symbol
    kernel: String,
    /// The number of workgroups
    #[arg(long, value_name = "X[,Y,Z]")]
    grid: Axes,
    /// The number of workitems in a workgroup
    #[arg(long, value_name = "X[,Y,Z]")]
    block: Axes,
    /// Bytes of LDS beyond what the kernel declares
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    dynamic_lds: u32,
    /// The most instructions that one wave may execute
    #[arg(long, value_name = "COUNT", default_value_t = Launch::DEFAULT_STEP_LIMIT)]
    step_limit: u64,
    #[command(flatten)]
    cache: CacheArguments,
    /// The kernel's arguments: in:F.npy, inout:F.npy (which is rewritten), null, or a scalar such as u32:37
    #[arg(value_name = "ARG")]
    arguments: Vec<Argument>,
}

#[derive(Clone)]
struct Axes([u32; 3]);

impl FromStr for Axes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Numbers(mut sizes) = text.parse()?;
        sizes.resize(sizes.len().max(3), 1);
        sizes.try_into().map(Self).map_err(|_| "expected one, two or three sizes".to_owned())
    }
}

#[derive(Clone)]
enum Argument {
    Array { path: PathBuf, is_rewritten: bool },
    Bytes(Vec<u8>),
}

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "null" {
            return Ok(Self::Bytes(vec![0; size_of::<u64>()]));
        }
        let (kind, rest) =
            text.split_once(':').ok_or("expected in:F.npy, inout:F.npy, null, or a scalar such as u32:37")?;
        if matches!(kind, "in" | "inout") {
            return Ok(Self::Array { path: rest.into(), is_rewritten: kind == "inout" });
        }
        let scalar: Scalar =
            kind.parse().map_err(|error| format!("`{kind}` is neither `in` nor `inout`, and an {error}"))?;
        let bits = scalar.parse_value(rest).ok_or_else(|| format!("{rest} is not a value of type {scalar}"))?;
        Ok(Self::Bytes(bits.to_le_bytes()[..scalar.bytes()].to_vec()))
    }
}

fn refusal(error: impl Display) -> Failure {
    Failure::bad_input(error.to_string())
}

/// A file in the emulator's memory.
struct Placed {
    path: PathBuf,
    array: Array,
    address: u64,
    first_contents: Vec<u8>,
    is_rewritten: bool,
}

impl Emulate {
    /// Arguments that name one file get one buffer, as a kernel that works in place expects.
    fn place(&self, memory: &mut Memory, mut launch: Launch) -> Result<(Launch, Vec<Placed>), Failure> {
        let mut files: Vec<Placed> = Vec::new();
        for argument in &self.arguments {
            let (path, is_rewritten) = match argument {
                Argument::Bytes(bytes) => {
                    launch = launch.argument(bytes);
                    continue;
                }
                Argument::Array { path, is_rewritten } => (path, *is_rewritten),
            };
            let same_file = |file: &Placed| file.path.canonicalize().ok() == path.canonicalize().ok();
            let index = files.iter().position(same_file).unwrap_or(files.len());
            if index == files.len() {
                let (array, first_contents) = Array::read_any(path)?;
                let address = memory
                    .allocate(first_contents.len() as u64)
                    .map_err(|error| refusal(error).about(path.display()))?;
                memory.write(address, &first_contents).map_err(refusal)?;
                files.push(Placed { path: path.clone(), array, address, first_contents, is_rewritten });
            }
            files[index].is_rewritten |= is_rewritten;
            launch = launch.argument(&files[index].address.to_le_bytes());
        }
        Ok((launch, files))
    }

    pub fn execute(self) -> Result<Report, Failure> {
        let about_file = |error: &dyn Display| refusal(error).about(self.file.display());
        let image = read_file(&self.file, CodeObject::MOST_BYTES as u64).map_err(|error| about_file(&error))?;
        let code = CodeObject::load(&image).map_err(|error| about_file(&error))?;
        let launch = Launch::new(&self.kernel, self.grid.0, self.block.0)
            .dynamic_lds(self.dynamic_lds)
            .cache_model(self.cache.cache_model)
            .step_limit(self.step_limit);
        let mut memory = Memory::new();
        let (launch, files) = self.place(&mut memory, launch)?;
        let progress = Progress::new();
        let outcome = code.run_with_progress(&launch, &mut memory, &|done, total| progress.show(done, total));
        drop(progress);
        let report = outcome.map_err(|error| Failure { message: error.to_string(), is_finding: error.is_fault() })?;

        let mut rewritten = Vec::new();
        for file in &files {
            let mut contents = vec![0; file.first_contents.len()];
            memory.read(file.address, &mut contents).map_err(refusal)?;
            if file.is_rewritten {
                rewritten.push((file, contents));
            } else if contents != file.first_contents {
                super::report::tell(&format!(
                    "warning: the kernel changed its copy of {}; pass it as inout: to keep that",
                    file.path.display()
                ));
            }
        }
        Array::write_all(&Vec::from_iter(
            rewritten.iter().map(|(file, contents)| (&file.array, &*file.path, &contents[..])),
        ))?;
        let mut json = json!({ "device": "emulator", "target": code.target(), "launches": 1 });
        let text = format!(
            "ran `{}` on the emulator, target {}\n{}ok: no check found a fault\n",
            self.kernel,
            code.target(),
            describe_figures(&report.counters, report.cache.as_ref(), &mut json)
        );
        Ok(Report::new(text, json))
    }
}
