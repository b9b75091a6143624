//! Reading files within a limit, and writing them whole or not at all.

use crate::RuntimeError;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

pub(crate) fn file_error(path: &Path) -> impl Fn(std::io::Error) -> RuntimeError {
    |source| RuntimeError::File { path: path.to_owned(), source }
}

fn too_long(most: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is longer than the limit of {} MiB", most >> 20))
}

/// A whole file, unless it is longer than `most` bytes.
pub fn read_file(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > most { Err(too_long(most)) } else { read_at_most(file, most) }
}

/// All of `source`, unless it is longer than `most` bytes. It may be endless, as a device or a pipe can be.
pub fn read_at_most(source: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(most + 1).read_to_end(&mut bytes)? as u64 > most { Err(too_long(most)) } else { Ok(bytes) }
}

/// New contents that have not taken a file's place yet.
enum Staged {
    Replacement(TempPath, PathBuf),
    /// A device or a pipe, which renaming would destroy.
    Open(File),
}

fn stage(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Staged> {
    // Renaming over a link would replace the link.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return File::options().write(true).open(&path).map(Staged::Open);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    fill(file.as_file_mut())?;
    existing.map_or(Ok(()), |existing| file.as_file().set_permissions(existing.permissions()))?;
    // A file that is not there yet has several spellings too.
    let place = folder.canonicalize()?.join(path.file_name().ok_or(io::ErrorKind::InvalidFilename)?);
    Ok(Staged::Replacement(file.into_temp_path(), place))
}

/// Writes each file's parts, one after another. No file changes until all the new contents are on disk, and each then has
/// either its old contents or all the new.
pub fn write_all_atomically(files: &[(PathBuf, Vec<&[u8]>)]) -> Result<(), RuntimeError> {
    let paths = Vec::from_iter(files.iter().map(|own| own.0.as_path()));
    write_all_with(&paths, |number, file| files[number].1.iter().try_for_each(|part| file.write_all(part)))
}

/// The same, where `fill` writes the contents of the path with each number, in any order.
pub fn write_all_with(
    paths: &[&Path],
    mut fill: impl FnMut(usize, &mut File) -> io::Result<()>,
) -> Result<(), RuntimeError> {
    let stage = |(number, path): (usize, &&Path)| stage(path, |file| fill(number, file)).map_err(file_error(path));
    let staged = paths.iter().enumerate().map(stage).collect::<Result<Vec<_>, _>>()?;
    let mut places = HashSet::new();
    for (staged, path) in staged.iter().zip(paths) {
        if matches!(staged, Staged::Replacement(_, place) if !places.insert(place)) {
            return Err(file_error(path)(io::Error::other("it is named for two outputs, and one would be lost")));
        }
    }
    staged.into_iter().zip(paths).enumerate().try_for_each(|(number, (staged, path))| {
        match staged {
            Staged::Replacement(file, place) => file.persist(place).map_err(|error| error.error),
            Staged::Open(mut file) => fill(number, &mut file),
        }
        .map_err(file_error(path))
    })
}

/// [`write_all_atomically`] for one file.
pub fn write_atomically(path: &Path, parts: &[&[u8]]) -> Result<(), RuntimeError> {
    write_all_atomically(&[(path.to_owned(), parts.to_vec())])
}
