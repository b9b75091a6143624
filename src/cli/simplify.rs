//! `ordinate simplify`

use super::arguments::{check_distinct, named};
use super::report::{Failure, Report};
use ordinate::ir::{Expr, Exprs, Interval};
use ordinate::transforms::{instruction_cost, simplify};
use serde_json::json;
use std::collections::BTreeMap;
use std::str::FromStr;

/// How many times longer than the input a printed result may be.
const MOST_GROWTH: u64 = 64;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ordinate simplify --var row=0..=99 --var column=0..=5 -- '(row * 6 + column) / 12'
  ordinate simplify --var x=-50..=50 --var n=1..=9 -- 'x / n * n + x % n'")]
pub struct Simplify {
    /// Declare a variable and its range, as LOW..=HIGH or LOW..END
    #[arg(long = "var", value_name = "NAME=RANGE", value_parser = named::<Range>)]
    variables: Vec<(String, Range)>,
    /// An index expression, in which / and % round towards negative infinity
    #[arg(value_name = "EXPR")]
    expression: String,
}

#[derive(Clone)]
struct Range(Interval);

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.trim().parse::<i128>().map_err(|_| format!("`{part}` is not a whole number"));
        let (low, end) = text.split_once("..").ok_or("expected a range, such as 0..=7")?;
        let (low, high) = match end.strip_prefix('=') {
            Some(high) => (number(low)?, Some(number(high)?)),
            None => (number(low)?, number(end)?.checked_sub(1)),
        };
        let high = high.filter(|&high| low <= high).ok_or("the range is empty")?;
        Ok(Self(Interval::new(low, high)))
    }
}

/// The text repeats what a result shares, which can make it exponentially longer. Then this gives the expression as it is.
pub fn simplified(exprs: &mut Exprs, given: Expr) -> Expr {
    Some(simplify(exprs, given))
        .filter(|&own| exprs.tree_size(own) <= exprs.tree_size(given).saturating_mul(MOST_GROWTH))
        .unwrap_or(given)
}

impl Simplify {
    pub fn execute(self) -> Result<Report, Failure> {
        check_distinct("--var", &self.variables)?;
        let mut exprs = Exprs::new();
        let variables: BTreeMap<&str, Expr> =
            self.variables.iter().map(|(name, range)| (name.as_str(), exprs.variable(name, range.0))).collect();
        let given = exprs.parse(&self.expression, |_, name| variables.get(name).copied())?;
        let simple = simplified(&mut exprs, given);
        let text = exprs.display(simple).to_string();
        let [before, after] = [given, simple].map(|expr| instruction_cost(&exprs, expr));
        Ok(Report::new(format!("{text}\n"), json!({ "expression": text, "cost": after, "input_cost": before })))
    }
}
