//! A program: its text, its coordinate graph, and what the command does with one.

use crate::devices::{Place, open};
use crate::errors::{Failure, Outcome, bad_argument, guarded, working};
use crate::maps::IndexMap;
use ordinate::ir::{self, BufferRole, Contents, Dim, Expr, Interval, Picture, Sizes};
use ordinate::transforms::{Pipeline, Verdict, internal::overwrites};
use ordinate::{Compiler, Emulator, Inputs, Target};
use pyo3::prelude::*;
use serde_json::json;
use std::collections::BTreeMap;

#[pyclass(frozen)]
pub struct Program(pub ir::Program);

/// The verdict, the property, the subject, its line and column, and all of that as text.
type Finding = (&'static str, String, String, Option<u32>, Option<u32>, String);

/// An expression of a program's run-time sizes.
pub fn expression(program: &mut ir::Program, text: &str) -> Outcome<Expr> {
    let names = Vec::from_iter(program.parameters().iter().map(|own| (own.name.clone(), own.expr)));
    Ok(program.exprs_mut().parse(text, |_, name| names.iter().find(|own| own.0 == name).map(|own| own.1))?)
}

pub fn check_free(program: &ir::Program, name: &str) -> Outcome<()> {
    let is_taken = program.find(name).is_some() || program.parameters().iter().any(|own| own.name == name);
    if is_taken { Err(Failure::new("ProgramError", format!("the name `{name}` is taken"))) } else { Ok(()) }
}

fn find(program: &ir::Program, names: &[String]) -> Outcome<Vec<Dim>> {
    names
        .iter()
        .map(|name| program.find(name).ok_or_else(|| bad_argument(format!("there is no dimension `{name}`"))))
        .collect()
}

#[pymethods]
impl Program {
    #[new]
    fn parse(py: Python<'_>, text: &str) -> PyResult<Self> {
        working(py, || {
            let program: ir::Program = text.parse()?;
            program.verify()?;
            Ok(Self(program))
        })
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        working(py, || Ok(self.0.to_string()))
    }

    /// The run-time sizes and the buffers that the host sees, as JSON. A rank sees one PE's part.
    fn signature(&self, py: Python<'_>, is_rank: bool) -> PyResult<String> {
        working(py, || {
            let (program, mut exprs) = (&self.0, self.0.exprs().clone());
            let buffers = program.buffers().filter(|own| own.1.role.is_visible()).map(|(buffer, info)| {
                let shape = if info.is_packed() { program.shape_in_bytes(buffer, &mut exprs) } else { info.shape.clone() };
                let pes = (program.is_symmetric(buffer) && !is_rank).then(|| program.pe_count().to_string());
                json!({
                    "name": info.name,
                    "type": if info.is_packed() { "u8".to_owned() } else { info.scalar.to_string() },
                    "shape": Vec::from_iter(pes.into_iter().chain(shape.iter().map(|&size| exprs.display(size).to_string()))),
                    "is_read": info.role != BufferRole::Output,
                    "is_written": info.role != BufferRole::Input,
                    "is_overwritten": info.role == BufferRole::Output && overwrites(program, buffer),
                    "is_number": info.is_by_value,
                    "alignment": info.alignment,
                    "alias": info.alias.map(|owner| &program.buffer(owner).name),
                })
            });
            let range = |own: &ir::Parameter| {
                (own.name.clone(), [own.range.lo as i64, own.range.hi as i64, own.multiple as i64])
            };
            let sizes = BTreeMap::from_iter(program.parameters().iter().map(range));
            Ok(json!({ "sizes": sizes, "buffers": Vec::from_iter(buffers) }).to_string())
        })
    }

    fn check_sizes(&self, sizes: Sizes) -> PyResult<()> {
        Ok(guarded(|| self.0.check_sizes(&sizes).map_err(bad_argument))?)
    }

    /// The bytes of a number, as a `scalar` of this type holds it.
    #[staticmethod]
    fn number(scalar: &str, text: &str) -> PyResult<Option<Vec<u8>>> {
        let scalar: ir::Scalar = scalar.parse().map_err(bad_argument)?;
        let special = text.parse::<f64>().ok().filter(|own| !own.is_finite() && scalar.is_float());
        let bits = special.map(|own| scalar.bits_of(own)).or_else(|| scalar.parse_value(text));
        Ok(bits.map(|bits| bits.to_le_bytes()[..scalar.bytes()].to_vec()))
    }

    /// For arrays that are aligned to fewer bytes, and at these sizes for arrays with strides.
    fn for_arrays(
        &self,
        py: Python<'_>,
        alignments: BTreeMap<String, u32>,
        strides: BTreeMap<String, Vec<i64>>,
        sizes: Sizes,
    ) -> PyResult<Self> {
        working(py, || {
            let mut fixed = self.0.parameters().to_vec();
            for own in fixed.iter_mut().filter(|_| !strides.is_empty()) {
                own.range = Interval::new(sizes[&own.name], sizes[&own.name]);
                own.multiple = (own.range.lo.unsigned_abs() as u64).max(own.multiple);
            }
            let mut program = self.0.narrowed(&fixed)?;
            for (buffer, name) in Vec::from_iter(program.buffers().map(|(buffer, info)| (buffer, info.name.clone()))) {
                alignments.get(&name).into_iter().for_each(|&bytes| program.align(buffer, bytes));
                strides.get(&name).map(|own| program.set_strides(buffer, own)).transpose().map_err(bad_argument)?;
            }
            Ok(Self(program))
        })
    }

    fn map(&self, source: Vec<String>, result: Vec<String>, is_forward: bool) -> PyResult<IndexMap> {
        Ok(guarded(|| {
            let (from, to) = (find(&self.0, &source)?, find(&self.0, &result)?);
            Ok(IndexMap(if is_forward { self.0.forward(&from, &to) } else { self.0.reverse(&from, &to) }?))
        })?)
    }

    fn prove(&self, py: Python<'_>) -> PyResult<Vec<Finding>> {
        let findings = working(py, || Ok(ordinate::transforms::prove(&self.0)?))?.into_iter().map(|own| {
            let verdict = match own.verdict {
                Verdict::Proved => "proved",
                Verdict::Refuted(_) => "refuted",
                Verdict::Unknown => "unknown",
            };
            (
                verdict,
                own.property.to_string(),
                own.subject.clone(),
                own.position.map(|own| own.line),
                own.position.map(|own| own.column),
                own.to_string(),
            )
        });
        Ok(findings.collect())
    }

    fn after(&self, py: Python<'_>, passes: &str, target: &str) -> PyResult<Self> {
        working(py, || {
            let mut program = self.0.clone();
            passes.parse::<Pipeline>()?.run(&mut program, &target.parse::<Target>()?.machine())?;
            Ok(Self(program))
        })
    }

    fn explain(&self, py: Python<'_>, target: &str) -> PyResult<String> {
        working(py, || {
            let target = target.parse()?;
            Ok(ordinate::cli::explanation(Compiler::new(target).compile(&self.0)?, target).0)
        })
    }

    fn save_compiled(&self, py: Python<'_>, target: &str, folder: std::path::PathBuf) -> PyResult<()> {
        working(py, || Ok(ordinate::compile(&self.0, target.parse()?)?.save(&folder)?))
    }

    fn svg(&self, py: Python<'_>) -> PyResult<String> {
        /// Laying out a larger graph takes long, and nobody can read it.
        const MOST_DIMENSIONS: usize = 200;
        working(py, || {
            if !(1..=MOST_DIMENSIONS).contains(&self.0.dims().count()) {
                return Err(bad_argument(format!("a picture has from 1 to {MOST_DIMENSIONS} dimensions")));
            }
            let graph = layout::gv::DotParser::new(&self.0.dot(Picture::Both)).process();
            let (mut builder, mut svg) = (layout::gv::GraphBuilder::new(), layout::backends::svg::SVGWriter::new());
            builder.visit_graph(&graph.map_err(|error| Failure::new("InternalError", error))?);
            builder.get().do_it(false, false, false, &mut svg);
            Ok(svg.finalize())
        })
    }

    fn layout_svg(&self, py: Python<'_>, value: &str, kernel: Option<&str>, target: &str) -> PyResult<String> {
        working(py, || {
            ordinate::cli::layouts(&self.0, kernel, value, &target.parse::<Target>()?.machine())
                .map_err(|own| bad_argument(own.message))
        })
    }

    /// A checked run. It gives the contents of the buffers, and JSON with the figures.
    fn run(
        &self,
        py: Python<'_>,
        place: Place,
        target: Option<&str>,
        given: (Sizes, Contents, u64),
        is_timed: bool,
    ) -> PyResult<(Contents, String)> {
        working(py, || {
            let ((gpu, target), mut inputs) = (open(place, target)?, Inputs::default());
            let emulator = if is_timed { Emulator::new().with_timing() } else { Emulator::new() };
            (inputs.sizes, inputs.contents, inputs.seed) = given;
            let outcome =
                ordinate::run(&self.0, &ordinate::compile(&self.0, target)?, gpu.unwrap_or(&emulator), inputs)?;
            if let Some(mismatch) = outcome.mismatch {
                return Err(Failure::new("MismatchError", mismatch));
            }
            let cycles = is_timed.then(|| emulator.take_timings().iter().map(|own| own.cycles).sum::<u64>());
            let counters = gpu.is_none().then(|| emulator.counters());
            let figures = json!({ "target": target.name(), "unjudged": outcome.unbounded, "counters": counters, "modelled_cycles": cycles });
            Ok((outcome.contents, figures.to_string()))
        })
    }
}
