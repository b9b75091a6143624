//! `ordinate opt`

use super::arguments::ProgramArguments;
use super::report::{Failure, Report};
use super::source::Source;
use ordinate::transforms::Pipeline;

#[derive(clap::Args)]
#[command(after_help = "Without --passes, the standard passes run: tile-copy,lower-exchanges.")]
pub struct Opt {
    #[command(flatten)]
    program: ProgramArguments,
}

impl Opt {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, program) = Source::load(&self.program.path)?;
        let program =
            self.program.rewrite(&source, &program, self.program.target.unwrap_or_default(), Pipeline::standard())?;
        Ok(Report::document("program", program.to_string()))
    }
}
