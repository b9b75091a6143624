//! `ordinate dot`

use super::arguments::ProgramArguments;
use super::report::{Failure, Report};
use super::source::Source;
use ordinate::ir::Picture;
use ordinate::transforms::Pipeline;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Graph {
    Coordinates,
    Control,
    Both,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ordinate dot graphs/transpose.ord --passes tile-copy | dot -Tsvg > transpose.svg")]
pub struct Dot {
    #[command(flatten)]
    program: ProgramArguments,
    /// Which graph to draw
    #[arg(long, default_value = "both")]
    graph: Graph,
}

impl Dot {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, program) = Source::load(&self.program.path)?;
        let program =
            self.program.rewrite(&source, &program, self.program.target.unwrap_or_default(), Pipeline::new())?;
        let picture = match self.graph {
            Graph::Coordinates => Picture::Coordinates,
            Graph::Control => Picture::Control,
            Graph::Both => Picture::Both,
        };
        Ok(Report::document("dot", program.dot(picture)))
    }
}
