//! A compiled program, in memory and as a folder.

use crate::files::{file_error, read_file, write_all_atomically};
use crate::{Manifest, RuntimeError};
use ordinate_ir::limits;
use std::collections::BTreeMap;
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

/// A manifest may name only files that lie beside it.
fn beside(folder: &Path, name: &str) -> Result<PathBuf, RuntimeError> {
    match Path::new(name).file_name() {
        Some(plain) if plain == name => Ok(folder.join(name)),
        _ => Err(RuntimeError::Manifest(format!("`{name}` is not a plain file name"))),
    }
}

impl Executable {
    /// A program without constant buffers.
    pub fn new(manifest: Manifest, module: Vec<u8>) -> Self {
        Self { manifest, module, constants: BTreeMap::new() }
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(folder: &Path) -> Result<Self, RuntimeError> {
        let read = |name: &str, most: u64| {
            let path = beside(folder, name)?;
            read_file(&path, most).map_err(file_error(&path))
        };
        let text = String::from_utf8(read(MANIFEST_FILE, limits::TEXT_BYTES)?)
            .map_err(|_| RuntimeError::Manifest("it is not UTF-8 text".to_owned()))?;
        let manifest = Manifest::from_json(&text)?;
        let files = manifest.buffers.iter().filter_map(|buffer| buffer.file.as_ref());
        let constants = files
            .map(|name| Ok((name.clone(), read(name, limits::TABLE_FILE_BYTES)?)))
            .collect::<Result<_, RuntimeError>>()?;
        Ok(Self { module: read(&manifest.module, limits::MODULE_BYTES)?, manifest, constants })
    }

    /// Writes the module, the constants and then `manifest.json`, making `folder` if need be. If one of them cannot be
    /// written, no file changes.
    pub fn save(&self, folder: &Path) -> Result<(), RuntimeError> {
        self.save_with(folder, &[])
    }

    /// Like [`save`](Self::save), with other files beside them, by name.
    pub fn save_with(&self, folder: &Path, others: &[(&str, &[u8])]) -> Result<(), RuntimeError> {
        std::fs::create_dir_all(folder).map_err(file_error(folder))?;
        let json = self.manifest.to_json();
        let own = self.constants.iter().chain([(&self.manifest.module, &self.module)]);
        let own = own.map(|(name, bytes)| (name.as_str(), bytes.as_slice())).chain([(MANIFEST_FILE, json.as_bytes())]);
        let files = others.iter().copied().chain(own).map(|(name, bytes)| Ok((beside(folder, name)?, vec![bytes])));
        write_all_atomically(&files.collect::<Result<Vec<_>, RuntimeError>>()?)
    }
}
