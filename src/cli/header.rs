//! `ordinate header`

use super::arguments::create_folder;
use super::report::{Failure, Report};
use ordinate::runtime::internal::write_atomically;
use ordinate::{Target, library};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:
  ordinate header -o include --target gfx942")]
pub struct Header {
    /// Write ordinate.h and the bitcode, ordinate-TARGET.bc, to this folder [default: print the header]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The AMD processor that the bitcode is for
    #[arg(long, default_value = "gfx942", requires = "output")]
    target: Target,
}

impl Header {
    pub fn execute(self) -> Result<Report, Failure> {
        let Some(folder) = self.output else { return Ok(Report::document("header", library::header())) };
        let files = [
            ("ordinate.h".to_owned(), library::header().into_bytes()),
            (format!("ordinate-{}.bc", self.target), library::bitcode(self.target)?),
        ];
        create_folder(&folder)?;
        files.iter().try_for_each(|(name, bytes)| write_atomically(&folder.join(name), &[bytes]))?;
        let names = files.map(|(name, _)| name);
        let text = format!("wrote {} in {}\n", names.join(", "), folder.display());
        Ok(Report::new(text, json!({ "target": self.target.name(), "files": names })))
    }
}
