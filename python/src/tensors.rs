//! The tensor front end. A mistake raises an exception at once, and leaves the tensors as they were.

use crate::errors::{Failure, Outcome, bad_argument, guarded, working};
use crate::program::{Program, check_free, expression};
use ordinate::ir::{self, Arithmetic, Expr, Operand, Scalar};
use pyo3::prelude::*;
use std::str::FromStr;

#[pyclass(frozen)]
pub struct Tensors(pub ir::Tensors);

#[pyclass(frozen)]
pub struct Tensor(ir::Tensor);

/// A tensor, or a number's text.
#[derive(FromPyObject)]
enum Given<'py> {
    Tensor(PyRef<'py, Tensor>),
    Number(String),
}

impl From<&Given<'_>> for Operand {
    fn from(given: &Given<'_>) -> Self {
        match given {
            Given::Tensor(tensor) => (&tensor.0).into(),
            Given::Number(text) => Self::literal(text),
        }
    }
}

fn word<T: FromStr<Err: ToString>>(text: &str) -> Outcome<T> {
    text.parse().map_err(bad_argument)
}

fn scalar(name: &str) -> Outcome<Scalar> {
    if name == "bool" { Ok(Scalar::Bool) } else { word(name) }
}

fn combiner(name: &str) -> Outcome<Arithmetic> {
    let found = Arithmetic::ALL.iter().copied().find(|op| op.to_string() == name);
    found.ok_or_else(|| bad_argument(format!("there is no operation `{name}`")))
}

fn all(tensors: &[PyRef<'_, Tensor>]) -> Vec<ir::Tensor> {
    tensors.iter().map(|own| own.0.clone()).collect()
}

/// The tensor, its type and its shape.
type Made = (Tensor, String, Vec<String>);

impl Tensors {
    fn sizes(&self, texts: &[String]) -> Outcome<Vec<Expr>> {
        self.0.edit(|program| texts.iter().map(|text| expression(program, text)).collect())
    }

    fn shape(&self, texts: &[String]) -> Outcome<Vec<Expr>> {
        let shape = self.sizes(texts)?;
        let is_absurd = |&size: &Expr| {
            let range = self.0.edit(|program| program.exprs().range(size));
            range.hi < 0 || range.lo > ir::limits::DIMENSION_SIZE
        };
        if shape.len() > ir::limits::RANK || shape.iter().any(is_absurd) {
            return Err(bad_argument(format!(
                "[{}] is no shape: there are at most 64 axes, each of 0 to 2^58",
                texts.join(", ")
            )));
        }
        Ok(shape)
    }

    fn made(&self, make: impl FnOnce() -> Outcome<ir::Tensor>) -> PyResult<Made> {
        Ok(guarded(|| {
            let tensor = make()?;
            let (scalar, shape) = (tensor.scalar().to_string(), tensor.shape());
            let shape =
                self.0.edit(|program| shape.iter().map(|&size| program.exprs().display(size).to_string()).collect());
            self.0
                .take_mistake()
                .map_or(Ok((Tensor(tensor), scalar, shape)), |cause| Err(Failure::new("ProgramError", cause)))
        })?)
    }
}

#[pymethods]
impl Tensors {
    #[new]
    fn new() -> Self {
        Self(ir::Tensors::new())
    }

    fn size(&self, name: &str, least: i64, greatest: i64, multiple: u64) -> PyResult<()> {
        if least > greatest || multiple == 0 {
            return Err(bad_argument(format!("`{name}` can have no value")).into());
        }
        Ok(guarded(|| {
            self.0.edit(|program| {
                check_free(program, name).map(|()| _ = program.parameter_multiple_of(name, least..=greatest, multiple))
            })
        })?)
    }

    fn input(&self, name: &str, element: &str, shape: Vec<String>, alignment: u32) -> PyResult<Made> {
        self.made(|| {
            self.0.edit(|program| check_free(program, name))?;
            let tensor = self.0.input(name, scalar(element)?, self.shape(&shape)?);
            self.0.edit(|program| program.buffers().last().map(|own| own.0).map(|own| program.align(own, alignment)));
            Ok(tensor)
        })
    }

    fn scalar(&self, name: &str, element: &str) -> PyResult<Made> {
        self.made(|| {
            self.0.edit(|program| check_free(program, name)).and_then(|()| Ok(self.0.scalar(name, word(element)?)))
        })
    }

    fn output(&self, name: &str, x: &Tensor) -> PyResult<()> {
        self.made(|| {
            self.0.edit(|program| check_free(program, name)).map(|()| self.0.output(name, &x.0)).map(|_| x.0.clone())
        })
        .map(drop)
    }

    fn range(&self, size: String) -> PyResult<Made> {
        self.made(|| Ok(self.0.range(self.shape(&[size])?[0])))
    }

    fn number(&self, size: String) -> PyResult<Made> {
        self.made(|| Ok(self.0.number(self.sizes(&[size])?[0])))
    }

    fn constant(&self, element: &str, number: &str) -> PyResult<Made> {
        self.made(|| Ok(self.0.constant(scalar(element)?, Operand::literal(number))))
    }

    fn apply(&self, x: &Tensor, name: &str, operands: Vec<Given<'_>>) -> PyResult<Made> {
        self.made(|| Ok(x.0.named(name, operands.iter().map(Operand::from))))
    }

    fn convert(&self, x: &Tensor, element: &str, keeps_bits: bool) -> PyResult<Made> {
        self.made(|| Ok(if keeps_bits { x.0.bitcast(scalar(element)?) } else { x.0.convert(scalar(element)?) }))
    }

    fn reduce(&self, x: &Tensor, op: &str, axes: Vec<usize>) -> PyResult<Made> {
        self.made(|| {
            op.parse()
                .map_or_else(|_| Ok(x.0.reduce(combiner(op)?, &axes)), |extreme| Ok(x.0.arg_reduce(extreme, &axes)))
        })
    }

    fn scan(&self, x: &Tensor, op: &str, axis: usize) -> PyResult<Made> {
        self.made(|| Ok(x.0.scan(combiner(op)?, axis)))
    }

    fn contract(&self, x: &Tensor, other: &Tensor, axes: Option<Vec<usize>>) -> PyResult<Made> {
        self.made(|| Ok(axes.map_or_else(|| x.0.matmul(&other.0), |axes| x.0.contract(&other.0, axes))))
    }

    fn dft(&self, x: &Tensor, direction: &str, axes: Vec<usize>, real_length: Option<u64>) -> PyResult<Made> {
        self.made(|| {
            real_length
                .map_or_else(|| Ok(x.0.dft(word(direction)?, &axes)), |length| Ok(x.0.dft_to_real(&axes, length)))
        })
    }

    fn permute(&self, x: &Tensor, axes: Vec<usize>) -> PyResult<Made> {
        self.made(|| Ok(x.0.permute(axes)))
    }

    fn reshape(&self, x: &Tensor, shape: Vec<String>, broadcasts: bool) -> PyResult<Made> {
        self.made(|| {
            self.shape(&shape).map(|shape| if broadcasts { x.0.broadcast_to(shape) } else { x.0.reshape(shape) })
        })
    }

    /// By a start, a length and a step.
    fn slice(&self, x: &Tensor, axis: usize, window: [String; 3]) -> PyResult<Made> {
        self.made(|| self.sizes(&window).map(|own| x.0.slice_by(axis, own[0], own[1], own[2])))
    }

    fn take(&self, x: &Tensor, axis: usize, indices: &Tensor) -> PyResult<Made> {
        self.made(|| Ok(x.0.take(axis, &indices.0)))
    }

    fn at(&self, x: &Tensor, indices: Vec<PyRef<'_, Tensor>>, otherwise: Option<Given<'_>>) -> PyResult<Made> {
        self.made(|| Ok(otherwise.map_or_else(|| x.0.at_or_any(&all(&indices)), |own| x.0.at(&all(&indices), &own))))
    }

    fn scatter(
        &self,
        x: &Tensor,
        indices: Vec<PyRef<'_, Tensor>>,
        values: &Tensor,
        op: Option<&str>,
    ) -> PyResult<Made> {
        self.made(|| Ok(x.0.scatter(&all(&indices), &values.0, op.map(word).transpose()?)))
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Program> {
        let own = self.0.duplicate();
        working(py, || Ok(Program(own.finish()?)))
    }
}
