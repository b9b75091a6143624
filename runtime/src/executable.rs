//! A compiled program, in memory and as a folder.

use crate::{Manifest, RuntimeError};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

const MANIFEST_FILE: &str = "manifest.json";

/// A manifest, with the files that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable {
    /// How to launch the module.
    pub manifest: Manifest,
    /// The code object, or PTX.
    pub module: Vec<u8>,
    /// The contents of each constant buffer's file, by file name.
    pub constants: BTreeMap<String, Vec<u8>>,
}

fn file_error(path: &Path) -> impl Fn(std::io::Error) -> RuntimeError {
    |source| RuntimeError::File { path: path.to_owned(), source }
}

/// A manifest may name only files that lie beside it.
fn beside(folder: &Path, name: &str) -> Result<PathBuf, RuntimeError> {
    match Path::new(name).file_name() {
        Some(plain) if plain == name => Ok(folder.join(name)),
        _ => Err(RuntimeError::Manifest(format!("`{name}` is not a plain file name"))),
    }
}

/// Writes `parts`, one after another, so that `path` has either its old contents or all the new.
pub fn write_atomically(path: &Path, parts: &[&[u8]]) -> Result<(), RuntimeError> {
    let write = || {
        // Renaming over a link would replace the link, and over a device or a pipe would destroy it.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let mut file = std::fs::OpenOptions::new().write(true).open(&path)?;
            return parts.iter().try_for_each(|part| file.write_all(part));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        existing.map_or(Ok(()), |existing| file.as_file().set_permissions(existing.permissions()))?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(file_error(path))
}

impl Executable {
    /// A program without constant buffers.
    pub fn new(manifest: Manifest, module: Vec<u8>) -> Self {
        Self { manifest, module, constants: BTreeMap::new() }
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(folder: &Path) -> Result<Self, RuntimeError> {
        let read = |name: &str| beside(folder, name).and_then(|path| std::fs::read(&path).map_err(file_error(&path)));
        let text = String::from_utf8(read(MANIFEST_FILE)?)
            .map_err(|_| RuntimeError::Manifest("it is not UTF-8 text".to_owned()))?;
        let manifest = Manifest::from_json(&text)?;
        let files = manifest.buffers.iter().filter_map(|buffer| buffer.file.as_ref());
        let constants = files.map(|name| Ok((name.clone(), read(name)?))).collect::<Result<_, RuntimeError>>()?;
        Ok(Self { module: read(&manifest.module)?, manifest, constants })
    }

    /// Writes the module, the constants and then `manifest.json`, making `folder` if need be.
    pub fn save(&self, folder: &Path) -> Result<(), RuntimeError> {
        std::fs::create_dir_all(folder).map_err(file_error(folder))?;
        for (name, bytes) in self.constants.iter().chain([(&self.manifest.module, &self.module)]) {
            write_atomically(&beside(folder, name)?, &[bytes])?;
        }
        write_atomically(&folder.join(MANIFEST_FILE), &[self.manifest.to_json().as_bytes()])
    }
}
