//! `ordinate svg`

use super::arguments::{ProgramArguments, SizeArguments, find_dims, find_step};
use super::report::{Failure, Report};
use ordinate::ir::{MatrixInstruction, Program, Step};
use ordinate::transforms::{Cut, LayOut, Machine, Pipeline, Schedule};

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("subject").required(true).args(["from", "value", "instruction"]),
    mut_arg("path", |path| path.required(false).required_unless_present("instruction")),
    override_usage = "ordinate svg [OPTIONS] <PROGRAM> --from <DIM> --to <DIM>
       ordinate svg [OPTIONS] <PROGRAM> --value <NAME>
       ordinate svg --instruction <NAME>",
    after_help = "Examples: which die gets which tile, which workitem holds which sum, and an instruction's fragments.
  ordinate gen wgm --tiles 6x8 --group 3 --xccs 4 | ordinate svg - --from p,q --to tile.hw.die,tile.hw.turn > dies.svg
  ordinate svg graphs/tile_product.ord --value sum > sum.svg
  ordinate svg --instruction mfma_16x16x16_f16 > mfma.svg"
)]
pub struct Svg {
    #[command(flatten)]
    program: Option<ProgramArguments>,
    #[command(flatten)]
    sizes: SizeArguments,
    /// The dimensions of the grid; the last runs across
    #[arg(long, requires = "to", value_delimiter = ',', value_name = "DIM")]
    from: Vec<String>,
    /// The dimensions that each cell shows; the first gives its colour
    #[arg(long, requires = "from", value_delimiter = ',', value_name = "DIM")]
    to: Vec<String>,
    /// Draw the layout of this value of a map or a tile kernel: which workitem holds each point, and in which register
    #[arg(long, value_name = "NAME")]
    value: Option<String>,
    /// The kernel or map that has the value, by its name, or by its number among the steps from 0
    #[arg(long, requires = "value", value_name = "NAME")]
    kernel: Option<String>,
    /// Draw the three fragments of this matrix instruction. An unknown name lists them all
    #[arg(long, conflicts_with_all = ["path", "passes", "target", "dump"], value_name = "NAME")]
    instruction: Option<String>,
}

/// The layouts of a value. The cut kernel has other values, so it is found again by its place in the source.
pub fn layouts(program: &Program, kernel: Option<&str>, name: &str, machine: &Machine) -> Result<String, Failure> {
    let steps = kernel.map(|kernel| find_step(program, kernel)).transpose()?;
    let name = name.strip_prefix('%').unwrap_or(name);
    let definition = |step: &Step| Some((matches!(step, Step::Kernel(_)), step.body()?.named(name)?));
    let found: Vec<_> = steps.map_or(program.steps(), std::slice::from_ref).iter().filter_map(definition).collect();
    let refuse = |message: &str| Failure::bad_input(format!("`%{name}` {message}"));
    let (position, place) = match found[..] {
        [(false, only)] => only,
        [_] => return Err(refuse("is in a kernel with a `block`, where a layout is a path; use --from and --to")),
        [] => return Err(refuse("is no value of a map or a tile kernel there")),
        _ => return Err(refuse("is in several steps; name one with --kernel")),
    };
    let mut cut = program.clone();
    Pipeline::new().then(Schedule::default()).then(Cut::default()).run(&mut cut, machine)?;
    for step in cut.steps() {
        let Step::Tile(tile) = step else { continue };
        let own = step.ops().filter(|op| op.origin.position == Some(position));
        let Some(value) = own.filter_map(|op| op.defined().nth(place)).last() else { continue };
        let layouts = LayOut::layouts_of(&cut, tile, value, machine)?;
        if !layouts.is_empty() {
            return Ok(cut.layouts_svg(&layouts)?);
        }
    }
    Err(refuse("has no layout: it is not used, or is the same in every workitem"))
}

impl Svg {
    pub fn execute(self) -> Result<Report, Failure> {
        let Some(arguments) = self.program else {
            let instruction = self.instruction.unwrap_or_default().parse::<&MatrixInstruction>();
            return Ok(Report::document(
                "svg",
                instruction.map_err(|error| Failure::bad_input(error.to_string()))?.svg()?,
            ));
        };
        let (_, program) = arguments.load(Pipeline::new())?;
        if let Some(name) = self.value {
            let machine = arguments.target.unwrap_or_default().machine();
            return Ok(Report::document("svg", layouts(&program, self.kernel.as_deref(), &name, &machine)?));
        }
        let route = program.route(&find_dims(&program, &self.from)?, &find_dims(&program, &self.to)?)?;
        let picture = program.map(&route)?.svg(&self.sizes.for_program(&program)?);
        Ok(Report::document("svg", picture.map_err(|error| self.sizes.blame(&program, error))?))
    }
}
