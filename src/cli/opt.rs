//! `ordinate opt`

use super::arguments::ProgramArguments;
use super::report::{Failure, Report};
use ordinate::transforms::Pipeline;

#[derive(clap::Args)]
#[command(after_help = "Without --passes, the standard passes run.

Example:
  ordinate gen permute --shape 129x67 --axes 1,0 --type f32 | ordinate opt - --passes tile-copy,xcc-remap")]
pub struct Opt {
    #[command(flatten)]
    program: ProgramArguments,
}

impl Opt {
    pub fn execute(self) -> Result<Report, Failure> {
        let (_, program) = self.program.load(Pipeline::standard())?;
        Ok(Report::document("program", program.to_string()))
    }
}
