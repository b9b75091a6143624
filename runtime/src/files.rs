//! Reading files within a limit, and writing them whole or not at all.

use crate::RuntimeError;
use std::io::{self, Read, Write};
use std::path::Path;

pub(crate) fn file_error(path: &Path) -> impl Fn(std::io::Error) -> RuntimeError {
    |source| RuntimeError::File { path: path.to_owned(), source }
}

/// All of `source`, unless it is longer than `most` bytes. It may be endless, as a device or a pipe can be.
pub fn read_at_most(source: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let message = format!("it is longer than the limit of {} MiB", most >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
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
