//! Index maps and index expressions.

use crate::errors::{Failure, bad_argument, guarded, working};
use ordinate::ir::{self, Exprs, Interval, MatrixInstruction, Sizes};
use pyo3::prelude::*;
use std::collections::BTreeMap;

#[pyclass(frozen)]
pub struct IndexMap(pub ir::IndexMap);

#[pymethods]
impl IndexMap {
    /// The inputs, the outputs and where those are valid.
    fn formulas(&self, py: Python<'_>) -> PyResult<(Vec<String>, Vec<String>, String)> {
        working(py, || {
            let mut exprs = self.0.exprs().clone();
            let mut text = |&expr: &ir::Expr| {
                let expr = ordinate::cli::simplified(&mut exprs, expr);
                match exprs.tree_size(expr) <= ir::limits::EXPRESSION_SIZE {
                    true => Ok(exprs.display(expr).to_string()),
                    false => {
                        Err(bad_argument(format!("an expression has more than {} parts", ir::limits::EXPRESSION_SIZE)))
                    }
                }
            };
            let [inputs, outputs] =
                [self.0.inputs(), self.0.outputs()].map(|all| all.iter().map(&mut text).collect::<Result<_, _>>());
            Ok((inputs?, outputs?, text(&self.0.valid())?))
        })
    }

    fn eval(&self, point: Vec<i128>, sizes: Sizes) -> PyResult<Option<Vec<i128>>> {
        Ok(guarded(|| self.0.eval(&point, &sizes).map_err(bad_argument))?)
    }

    fn inverse(&self) -> PyResult<Self> {
        Ok(guarded(|| Ok(Self(self.0.inverse()?)))?)
    }

    fn then(&self, next: &Self) -> PyResult<Self> {
        Ok(guarded(|| Ok(Self(self.0.then(&next.0)?)))?)
    }

    fn svg(&self, py: Python<'_>, sizes: Sizes) -> PyResult<String> {
        working(py, || self.0.svg(&sizes).map_err(bad_argument))
    }
}

fn parse(text: &str, ranges: &BTreeMap<String, [i128; 2]>) -> Result<(Exprs, ir::Expr), Failure> {
    if let Some((name, _)) = ranges.iter().find(|(_, [least, greatest])| least > greatest) {
        return Err(bad_argument(format!("the range of `{name}` is empty")));
    }
    let mut exprs = Exprs::new();
    let expr = exprs
        .parse(text, |exprs, name| ranges.get(name).map(|&[lo, hi]| exprs.variable(name, Interval::new(lo, hi))))?;
    Ok((exprs, expr))
}

#[pyfunction]
pub fn simplify(py: Python<'_>, text: &str, ranges: BTreeMap<String, [i128; 2]>) -> PyResult<String> {
    working(py, || {
        let (mut exprs, given) = parse(text, &ranges)?;
        let simple = ordinate::cli::simplified(&mut exprs, given);
        Ok(exprs.display(simple).to_string())
    })
}

/// The value of an expression of sizes, or `None` if one of those is not given.
#[pyfunction]
pub fn evaluate(text: &str, sizes: Sizes) -> PyResult<Option<i128>> {
    Ok(guarded(|| {
        let mut exprs = Exprs::new();
        let expr = exprs.parse(text, |exprs, name| Some(exprs.variable(name, Interval::UNBOUNDED)))?;
        Ok(exprs.eval(expr, &sizes).ok())
    })?)
}

#[pyfunction]
pub fn instruction_svg(py: Python<'_>, name: &str) -> PyResult<String> {
    working(py, || Ok(name.parse::<&MatrixInstruction>().map_err(bad_argument)?.svg()?))
}
