//! Compiled programs, kept on disk.

use crate::{Compiler, Error, Target};
use ordinate_ir::Program;
use ordinate_runtime::internal::write_atomically;
use ordinate_runtime::{Executable, Manifest};
use ordinate_transforms::Finding;
use std::path::{Path, PathBuf};

/// Past this size, the oldest entries go.
const MOST_BYTES: u64 = 1 << 30;

const EXTENSION: &str = "ordc";

/// A folder of executables, keyed by the program, the target and the build of this library.
///
/// Any number of threads and processes may share one. An entry appears whole or not at all, and one
/// that is damaged is compiled again. A folder that cannot be written only makes the cache miss.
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
}

/// Builds between releases share a version, so the running binary's size and date are part of it.
fn build_id() -> String {
    let binary = std::env::current_exe().and_then(|path| path.metadata()).ok();
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), binary.map(|binary| (binary.len(), binary.modified().ok())))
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
        let key = blake3::hash(format!("{}\n{target}\n{program}", build_id()).as_bytes());
        let path = self.folder.join(format!("{}.{EXTENSION}", key.to_hex()));
        if let Some(executable) = Self::read(&path, &key) {
            return Ok(Cached { executable, is_hit: true, unproved: Vec::new() });
        }
        let compilation = Compiler::new(target).compile(program)?;
        if compilation.unproved.is_empty() && std::fs::create_dir_all(&self.folder).is_ok() {
            let body = encode(&compilation.executable);
            // The caller has what it asked for whether or not this is kept.
            let _ = write_atomically(&path, &[checksum(&key, &body).as_bytes(), &body]);
            self.trim();
        }
        Ok(Cached { executable: compilation.executable, is_hit: false, unproved: compilation.unproved })
    }

    fn read(path: &Path, key: &blake3::Hash) -> Option<Executable> {
        let bytes = std::fs::read(path).ok()?;
        let (stored, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (checksum(key, body) == *stored).then(|| decode(body))?
    }

    fn trim(&self) {
        let own = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let own = own.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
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
