//! Compiled programs, kept on disk.

use crate::{Compiler, Error, Target};
use findshlibs::{IterationControl, Segment, SharedLibrary, TargetSharedLibrary};
use ordinate_ir::Program;
use ordinate_runtime::{Executable, Manifest};
use ordinate_transforms::Finding;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Past this size, the oldest entries go.
const MOST_BYTES: u64 = 1 << 30;

const EXTENSION: &str = "ordc";

/// A folder of executables, keyed by the program, the target and the build of this library.
///
/// Any number of threads and processes may share one. An entry appears whole or not at all, and one
/// that is damaged is compiled again. A folder that cannot be written only makes the cache miss.
///
/// Only the user who wrote an entry can read it, and other users' entries are ignored. A build is known by the GNU build
/// ID of the executable or shared library that has this code. If that was linked without one, nothing is kept.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
}

/// What a [`Cache`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cached {
    /// The same as [`compile`](crate::compile) gives.
    pub executable: Executable,
    /// Whether it came from the folder.
    pub is_hit: bool,
    /// What the prover could not settle. Such a program is never kept, so that it is always warned of.
    pub unproved: Vec<Finding>,
    /// The [hints that name no kernel](crate::Compilation::idle_hints). Nor is a program with any of these kept.
    pub idle_hints: Vec<String>,
}

/// The linker's hash of the object that has this code, which under Python is not the executable. It is read from memory,
/// since the file may have been replaced by a later build.
static BUILD_ID: LazyLock<Option<String>> = LazyLock::new(|| {
    let (own_code, mut id) = (findshlibs::Avma((checksum as *const ()).addr()), None);
    TargetSharedLibrary::each(|object| {
        if !object.segments().any(|segment| segment.is_load() && segment.contains_avma(object, own_code)) {
            return IterationControl::Continue;
        }
        id = object.id().map(|id| id.to_string());
        IterationControl::Break
    });
    id
});

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// `None` if the build is not known. LLVM may be a library of its own, and users who share a folder get different names.
fn key(program: &Program, target: Target) -> Option<blake3::Hash> {
    let (build, llvm) = (BUILD_ID.as_ref()?, inkwell::support::get_llvm_version());
    let machine = target.machine();
    Some(blake3::hash(format!("{build} {llvm:?} {}\n{target} {machine:?}\n{program}", user()).as_bytes()))
}

/// The checksum covers the key too, so an entry under another's name is damaged.
fn checksum(key: &blake3::Hash, body: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.as_bytes(), body)
}

/// The manifest, the module and the constants in order of name, each after its length.
fn encode(executable: &Executable) -> Vec<u8> {
    let manifest = executable.manifest.to_json().into_bytes();
    let parts = [&manifest, &executable.module].into_iter().chain(executable.constants.values());
    parts.fold(Vec::new(), |mut body, part| {
        body.extend((part.len() as u64).to_le_bytes());
        body.extend(part);
        body
    })
}

fn decode(mut body: &[u8]) -> Option<Executable> {
    let mut next = || {
        let (length, rest) = body.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        body = rest;
        Some(part)
    };
    let mut executable = Executable::new(Manifest::from_json(str::from_utf8(next()?).ok()?).ok()?, next()?.to_vec());
    let mut files: Vec<String> = executable.manifest.buffers.iter().filter_map(|buffer| buffer.file.clone()).collect();
    files.sort_unstable();
    executable.constants = files.into_iter().map(|file| Some((file, next()?.to_vec()))).collect::<Option<_>>()?;
    Some(executable)
}

fn is_entry(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
        && path.file_stem().is_some_and(|stem| blake3::Hash::from_hex(stem.as_encoded_bytes()).is_ok())
}

impl Cache {
    /// A cache in `folder`, which is made when it is first written.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The user's cache: `$ORDINATE_CACHE_DIR`, or else `ordinate` in `$XDG_CACHE_HOME` or `~/.cache`.
    pub fn of_user() -> Option<Self> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual =
            || Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("ordinate"));
        variable("ORDINATE_CACHE_DIR").or_else(usual).map(Self::new)
    }

    /// Compiles with the default settings, unless the result is here.
    pub fn compile(&self, program: &Program, target: Target) -> Result<Cached, Error> {
        let key = key(program, target);
        if let Some(executable) = key.and_then(|key| self.read(&key)) {
            return Ok(Cached { executable, is_hit: true, unproved: Vec::new(), idle_hints: Vec::new() });
        }
        let compilation = Compiler::new(target).compile(program)?;
        let idle_hints = compilation.idle_hints();
        if let Some(key) = key.filter(|_| compilation.unproved.is_empty() && idle_hints.is_empty()) {
            // The caller has what it asked for whether or not this is kept.
            let _ = self.write(&key, &compilation.executable);
            self.trim();
        }
        Ok(Cached { executable: compilation.executable, is_hit: false, unproved: compilation.unproved, idle_hints })
    }

    fn path(&self, key: &blake3::Hash) -> PathBuf {
        self.folder.join(format!("{}.{EXTENSION}", key.to_hex()))
    }

    fn read(&self, key: &blake3::Hash) -> Option<Executable> {
        let (mut file, mut bytes) = (File::open(self.path(key)).ok()?, Vec::new());
        // Anyone can work out a checksum, so it does not show who wrote the code.
        file.metadata().ok().filter(|entry| entry.uid() == user())?;
        file.read_to_end(&mut bytes).ok()?;
        let (stored, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (checksum(key, body) == *stored).then(|| decode(body))?
    }

    fn write(&self, key: &blake3::Hash, executable: &Executable) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // A temporary file has mode 0600 from the start.
        let (mut file, body) = (tempfile::NamedTempFile::new_in(&self.folder)?, encode(executable));
        file.write_all(checksum(key, &body).as_bytes())?;
        file.write_all(&body)?;
        Ok(file.persist(self.path(key)).map(drop)?)
    }

    fn trim(&self) {
        let own = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let own = own.filter(|path| is_entry(path));
        let dated = |path: PathBuf| path.metadata().and_then(|file| Ok((file.modified()?, file.len(), path))).ok();
        let (mut entries, mut total): (Vec<_>, u64) = (own.filter_map(dated).collect(), 0);
        entries.sort_unstable();
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > MOST_BYTES {
                // Another process may have removed it already.
                let _ = std::fs::remove_file(path);
            }
        }
    }
}
