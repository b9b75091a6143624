//! `ordinate svg`

use super::arguments::{ProgramArguments, SizeArguments, find_dims};
use super::report::{Failure, Report};
use ordinate::transforms::Pipeline;

#[derive(clap::Args)]
#[command(after_help = "Example, which die gets which tile:
  ordinate gen wgm --tiles 6x8 --group 3 --xccs 4 | ordinate svg - --from p,q --to tile.hw.die,tile.hw.turn > dies.svg")]
pub struct Svg {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    sizes: SizeArguments,
    /// The dimensions of the grid; the last runs across
    #[arg(long, required = true, value_delimiter = ',', value_name = "DIM")]
    from: Vec<String>,
    /// The dimensions that each cell shows; the first gives its colour
    #[arg(long, required = true, value_delimiter = ',', value_name = "DIM")]
    to: Vec<String>,
}

impl Svg {
    pub fn execute(self) -> Result<Report, Failure> {
        let (_, program) = self.program.load(Pipeline::new())?;
        let route = program.route(&find_dims(&program, &self.from)?, &find_dims(&program, &self.to)?)?;
        let picture = program.map(&route)?.svg(&self.sizes.for_program(&program)?);
        Ok(Report::document("svg", picture.map_err(|error| self.sizes.blame(&program, error))?))
    }
}
