//! `ordinate eval`

use super::arguments::{ProgramArguments, SizeArguments, find_dim, find_dims};
use super::report::{Failure, Report, number};
use ordinate::ir::{Dim, Direction, Expr, IndexMap, MapError, Program, Sizes, count_points, try_for_each_point};
use ordinate::transforms::{Pipeline, simplify};
use serde_json::{Map, Value, json};

/// The most points that `--all` lists, and the most nodes of an expression that is printed.
const MOST_PRINTED: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ordinate eval graphs/transpose.ord --from i=2,j=5 --to x,y
  ordinate eval graphs/transpose.ord --from y --to i,j --reverse")]
pub struct Eval {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    sizes: SizeArguments,
    /// The dimensions to start from; one without a value is a symbol
    #[arg(long, required = true, value_delimiter = ',', value_name = "DIM[=INDEX]")]
    from: Vec<String>,
    /// The dimensions to arrive at
    #[arg(long, required = true, value_delimiter = ',', value_name = "DIM")]
    to: Vec<String>,
    /// Only go downstream [default: whichever way leads there]
    #[arg(long, conflicts_with = "reverse")]
    forward: bool,
    /// Only go upstream
    #[arg(long)]
    reverse: bool,
    /// List the image of every value of the symbols
    #[arg(long)]
    all: bool,
}

fn start(program: &Program, text: &str) -> Result<(Dim, Option<i128>), Failure> {
    let Some((name, index)) = text.rsplit_once('=').filter(|_| program.find(text).is_none()) else {
        return Ok((find_dim(program, text)?, None));
    };
    let index = index
        .trim()
        .parse()
        .map_err(|_| Failure::bad_input(format!("the index `{index}` of `{name}` is not a whole number")))?;
    Ok((find_dim(program, name)?, Some(index)))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Eval {
    pub fn execute(self) -> Result<Report, Failure> {
        let (_, program) = self.program.load(Pipeline::new())?;
        let sizes = self.sizes.for_program(&program)?;
        let (from, point): (Vec<Dim>, Vec<Option<i128>>) =
            self.from.iter().map(|text| start(&program, text)).collect::<Result<_, _>>()?;
        let to = find_dims(&program, &self.to)?;
        for (&dim, &index) in from.iter().zip(&point) {
            let size = program.exprs().eval(program[dim].size, &sizes).unwrap_or(program.index_range(dim).hi + 1);
            if let Some(value) = index.filter(|index| !(0..size).contains(index)) {
                return Err(MapError::OutOfRange {
                    name: program[dim].name.clone(),
                    value,
                    allowed: format!("in 0..{size}"),
                }
                .into());
            }
        }
        let route = match (self.forward, self.reverse) {
            (true, _) => program.route_in(Direction::Forward, &from, &to),
            (_, true) => program.route_in(Direction::Reverse, &from, &to),
            _ => program.route(&from, &to),
        };
        let map = program.map(&route?)?;
        if self.all {
            self.table(&program, &from, &map, &point, &sizes)
        } else {
            self.single(&program, map, &point, &sizes)
        }
    }

    fn single(
        &self,
        program: &Program,
        mut map: IndexMap,
        point: &[Option<i128>],
        sizes: &Sizes,
    ) -> Result<Report, Failure> {
        if sizes.len() == program.parameters().len() {
            map.bind(sizes)?;
        }
        let parameters =
            program.parameters().iter().map(|parameter| (parameter.expr, sizes.get(&parameter.name).copied()));
        let known: Vec<(Expr, Option<i128>)> =
            map.inputs().iter().copied().zip(point.iter().copied()).chain(parameters).collect();
        let roots = [&[map.valid()], map.outputs()].concat();
        let exprs = map.exprs_mut();
        let known: Vec<(Expr, Expr)> =
            known.into_iter().filter_map(|(variable, value)| Some((variable, exprs.constant(value?)))).collect();
        let mut results = Vec::new();
        for expr in exprs.substitute(&roots, &known) {
            let expr = simplify(exprs, expr);
            if exprs.tree_size(expr) > MOST_PRINTED {
                return Err(Failure::bad_input("the expression is too long to print; give the dimensions numbers"));
            }
            results.push(exprs.value(expr).map_or_else(|| exprs.display(expr).to_string().into(), number));
        }
        let valid = results.remove(0);
        if valid == 0 {
            return Ok(Report::new("invalid: the point has no image\n".to_owned(), json!({ "valid": false })));
        }
        let mut text: String =
            self.to.iter().zip(&results).map(|(name, value)| format!("{name} = {}\n", plain(value))).collect();
        if valid != 1 {
            text += &format!("valid where {}\n", plain(&valid));
        }
        let values: Map<String, Value> = self.to.iter().cloned().zip(results).collect();
        Ok(Report::new(text, json!({ "values": values, "valid": if valid == 1 { true.into() } else { valid } })))
    }

    fn table(
        &self,
        program: &Program,
        from: &[Dim],
        map: &IndexMap,
        given: &[Option<i128>],
        sizes: &Sizes,
    ) -> Result<Report, Failure> {
        let mut map = map.bind(sizes).map_err(|error| self.sizes.blame(program, error))?;
        let shape: Vec<i128> =
            map.shape().iter().zip(given).map(|(&size, index)| if index.is_some() { 1 } else { size }).collect();
        if count_points(&shape) > MOST_PRINTED.into() {
            return Err(Failure::bad_input(format!("--all lists at most {MOST_PRINTED} points")));
        }
        let spaced = |values: &[Value]| values.iter().map(plain).collect::<Vec<_>>().join(" ");
        let names: Vec<Value> = from.iter().map(|&dim| program[dim].name.clone().into()).collect();
        let (mut text, mut points) = (format!("{} -> {}\n", spaced(&names), self.to.join(" ")), Vec::new());
        try_for_each_point(&shape, |free| {
            let point: Vec<i128> = free.iter().zip(given).map(|(&free, given)| given.unwrap_or(free)).collect();
            let image: Option<Vec<Value>> = map.eval(&point)?.map(|image| image.iter().copied().map(number).collect());
            let point: Vec<Value> = point.into_iter().map(number).collect();
            text +=
                &format!("{} -> {}\n", spaced(&point), image.as_deref().map_or_else(|| "invalid".to_owned(), spaced));
            points.push(json!({ "from": point, "to": image }));
            Ok::<_, MapError>(())
        })?;
        Ok(Report::new(text, json!({ "points": points })))
    }
}
