//! `ordinate dot`

use super::arguments::ProgramArguments;
use super::report::{Failure, Report};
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
        let (_, program) = self.program.load(Pipeline::new())?;
        let picture = match self.graph {
            Graph::Coordinates => Picture::Coordinates,
            Graph::Control => Picture::Control,
            Graph::Both => Picture::Both,
        };
        Ok(Report::document("dot", program.dot(picture)))
    }
}
