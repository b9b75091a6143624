//! A text file that a verb reads, and so must not overwrite.

use super::report::Failure;
use ordinate::ir::limits;
use ordinate::runtime::RuntimeError;
use ordinate::runtime::internal::{FileId, read_at_most};
use std::error::Error;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

pub struct Input {
    pub text: String,
    pub file: Option<FileId>,
    is_piped: bool,
}

impl Input {
    /// A file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let read = || -> Result<Self, Box<dyn Error>> {
            let file =
                if path == "-" { std::io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
            let metadata = file.metadata()?;
            let text =
                String::from_utf8(read_at_most(file, limits::TEXT_BYTES)?).map_err(|_| "it is not UTF-8 text")?;
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
            Ok(Self { text, file: FileId::of(&metadata), is_piped: !metadata.is_file() })
        };
        read().map_err(|error| Failure::bad_input(error.to_string()).about(path.display()))
    }

    /// The same on each rank of a job. A launcher gives standard input to rank 0 alone, so that hands it on.
    #[cfg(feature = "mpi")]
    pub fn read_in(path: &Path, job: &ordinate::runtime::mpi::Job) -> Result<Self, Failure> {
        if path != "-" {
            return Self::read(path);
        }
        let own = (job.pe() == 0).then(|| Self::read(path)).transpose()?;
        let text = job.share("read standard input", own.as_ref().map_or(&[], |own| own.text.as_bytes()))?;
        Ok(own.unwrap_or_else(|| Self {
            text: String::from_utf8_lossy(&text).into_owned(),
            file: None,
            is_piped: true,
        }))
    }

    /// Refuses an output file that is this one. A pipe does not tell which file fed it, so there the text decides.
    pub fn protect(&self, output: &Path) -> Result<(), Failure> {
        let has_the_text =
            || output.is_file() && Self::read(&Path::new(".").join(output)).is_ok_and(|own| own.text == self.text);
        if self.is_piped && has_the_text() {
            return Err(RuntimeError::OverwritesSource(output.to_owned()).into());
        }
        Ok(self.file.map_or(Ok(()), |file| file.protect(output))?)
    }
}
