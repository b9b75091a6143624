//! Planning: from a `dft` of any size to maps whose transforms fit on chip.

mod convolutions;
mod methods;
mod real;
mod writer;

use super::normalize;
use crate::analysis::{Addresses, DimSubstitution, typical_points};
use crate::{Machine, Pass};
use methods::{Chooser, Method};
use ordinate_ir::{DftDirection, Diagnostic, Dim, MapError, Program, Scalar, Step, TensorDft, View};
use real::RealPass;
use std::fmt;
use writer::Writer;

/// How a transform was decomposed. The leaves, in order, are the steps before fusion.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// What this node does, in words.
    pub node: String,
    /// Its parts, in the order that they run.
    pub children: Vec<Plan>,
}

impl Plan {
    fn leaf(node: String) -> Self {
        Self { node, children: Vec::new() }
    }
}

/// One line for each node, indented by its depth.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.node)?;
        self.children
            .iter()
            .try_for_each(|child| child.to_string().lines().try_for_each(|line| writeln!(f, "  {line}")))
    }
}

/// Turns each `dft` into maps, with a temporary between each two. Fusion then joins most of them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PlanDfts;

impl PlanDfts {
    pub(crate) const NAME: &str = "plan-dfts";

    /// Plans each transform, with its batch in up to `pieces` parts that run one after another.
    pub(crate) fn apply(program: &mut Program, machine: &Machine, pieces: u64) -> Result<Vec<Plan>, Diagnostic> {
        normalize(program)?;
        let mut plans = Vec::new();
        program.rewrite_steps(|program, step| {
            let Step::Dft(dft) = step else {
                program.push(step);
                return Ok(());
            };
            let stored = program.buffer(dft.source.buffer).scalar.part().complex().unwrap_or(Scalar::C64);
            let writer = Writer { program, stored, computed: if stored == Scalar::C32 { Scalar::C64 } else { stored } };
            let plan = Planner { writer, machine }.in_pieces(&dft, pieces);
            plan.map(|plan| plans.push(plan)).map_err(|error| Diagnostic::new(dft.origin.position, error.to_string()))
        })?;
        Ok(plans)
    }
}

impl Pass for PlanDfts {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        Self::apply(program, machine, 1).map(drop)
    }
}

#[derive(Debug, thiserror::Error)]
enum PlanError {
    #[error(transparent)]
    Map(#[from] MapError),
    #[error("no plan for a transform of {0} points fits the target's LDS and registers")]
    NothingFits(u64),
}

struct Planner<'a> {
    writer: Writer<'a>,
    machine: &'a Machine,
}

impl Planner<'_> {
    fn shares_memory(&self, dft: &TensorDft) -> bool {
        self.writer.program.memory_of(dft.source.buffer) == self.writer.program.memory_of(dft.destination.buffer)
    }

    fn in_pieces(&mut self, dft: &TensorDft, pieces: u64) -> Result<Plan, PlanError> {
        let is_batch =
            |dim: &Dim| self.writer.program.static_size(*dim) > Some(1) && dft.axes.iter().all(|axis| axis[1] != *dim);
        let Some(batch) = self.writer.order(&dft.destination)?.into_iter().find(is_batch).filter(|_| pieces > 1) else {
            return self.whole(dft);
        };
        if self.shares_memory(dft)
            && !Addresses::new(self.writer.program).stay_apart(&[&dft.source], &[&dft.destination], &[batch])?
        {
            return self.whole(dft);
        }
        let (size, mut children) = (self.writer.size(batch), Vec::new());
        for start in (0..size).step_by(size.div_ceil(pieces) as usize) {
            let (mut piece, dim) =
                (dft.clone(), self.writer.program.dim("piece", size.div_ceil(pieces).min(size - start)));
            piece.source = self.writer.window(&dft.source, batch, dim, start)?;
            piece.destination = self.writer.window(&dft.destination, batch, dim, start)?;
            children.push(self.whole(&piece)?);
        }
        Ok(Plan { node: format!("batch of {size} in {} pieces", children.len()), children })
    }

    /// The elements that lie side by side in a view before `axis` takes a step.
    fn columns(&self, view: &View, axis: Dim) -> Result<u64, MapError> {
        let mut strides = Addresses::new(self.writer.program).strides(view)?;
        strides.0.sort_by_key(|stride| stride.1);
        let faster = strides.0.iter().filter(|stride| stride.1 > 0).take_while(|stride| stride.0 != axis);
        Ok(faster.fold(1, |run, &(dim, stride)| if stride == run { run * self.writer.size(dim) } else { run }))
    }

    fn method(
        &self,
        length: u64,
        [source, destination]: [(&View, Dim); 2],
        direction: DftDirection,
    ) -> Result<Method, PlanError> {
        if length == 1 {
            return Ok(Method::Stockham(1));
        }
        let points = (typical_points(self.writer.program, source.0.path.from.iter().copied())
            / self.writer.size(source.1))
        .saturating_mul(length);
        let columns = [self.columns(source.0, source.1)?, self.columns(destination.0, destination.1)?];
        let choose = |machine: &Machine| {
            Chooser::new(machine, points, self.writer.stored.bytes() as u64).choose(length, columns)
        };
        let mut method = choose(&Machine { cluster_workgroups: 1, ..self.machine.clone() });
        // A cluster pays only by saving a pass. The mirrored bins of a real transform would have to cross it again.
        let passes = method.as_ref().map_or(usize::MAX, Method::passes);
        if passes > 1
            && self.machine.cluster_workgroups > 1
            && self.is_complex(source.0)
            && self.is_complex(destination.0)
        {
            method = choose(self.machine).filter(|own| own.passes() < passes).or(method);
        }
        Ok(match method.ok_or(PlanError::NothingFits(length))? {
            // An inverse transform starts where a forward one ends, so a product between them fuses with both.
            Method::Split(factors) if direction == DftDirection::Inverse && self.is_complex(destination.0) => {
                Method::Split(factors.into_iter().rev().collect())
            }
            method => method,
        })
    }

    fn is_complex(&self, view: &View) -> bool {
        self.writer.program.buffer(view.buffer).scalar.is_complex()
    }

    fn along(
        &mut self,
        [from, to]: [Dim; 2],
        direction: DftDirection,
        source: &View,
        destination: &View,
    ) -> Result<Plan, PlanError> {
        let ends = [(source, from), (destination, to)];
        let [(signal, samples), (spectrum, bins)] = if self.is_complex(source) { [ends[1], ends[0]] } else { ends };
        let length = self.writer.size(samples);
        if self.is_complex(signal) {
            let method = self.method(length, ends, direction)?;
            let pass = writer::Pass {
                axis: from,
                direction,
                source: source.clone(),
                destination: destination.clone(),
                is_transposed: false,
            };
            return Ok(self.writer.complex(&method, pass)?);
        }
        let method = self.method(
            if length.is_multiple_of(2) { length / 2 } else { length },
            [(signal, samples), (spectrum, bins)],
            DftDirection::Forward,
        )?;
        Ok(self.writer.real(
            &method,
            &RealPass { direction, signal: signal.clone(), samples, spectrum: spectrum.clone(), bins },
        )?)
    }

    /// The row-column method. Forward it starts with the last axis, and inverse it ends with it.
    fn whole(&mut self, dft: &TensorDft) -> Result<Plan, PlanError> {
        let is_real = !self.is_complex(&dft.source) || !self.is_complex(&dft.destination);
        let complex_axes = dft.axes.len() - usize::from(is_real);
        // A complex axis gets the same dimension in both views, and a real one a dimension that the source lacks.
        let (mut axes, mut site) = (dft.axes.clone(), DimSubstitution::default());
        for (number, [from, to]) in axes.iter_mut().enumerate() {
            let new = if number < complex_axes { *from } else { self.writer.program.dim_like(*to) };
            site.dims.insert(std::mem::replace(to, new), new);
        }
        let last = site.view(self.writer.program, &dft.destination)?;

        // Unless each element stays where it is, the result goes by way of a temporary, which fusion removes where it may.
        let mut addresses = Addresses::new(self.writer.program);
        let is_detour = self.shares_memory(dft) && (is_real || addresses.of(&dft.source)? != addresses.of(&last)?);
        let scalar = self.writer.program.buffer(last.buffer).scalar;
        let result =
            if is_detour { self.writer.temp("result", scalar, &self.writer.order(&last)?) } else { last.clone() };
        let order = self.writer.order(if self.is_complex(&last) { &last } else { &dft.source })?;
        let mut kept: Vec<[Dim; 2]> =
            axes[..complex_axes].iter().copied().filter(|axis| self.writer.size(axis[0]) > 1).collect();
        kept.sort_by_key(|axis| order.iter().position(|&dim| dim == axis[0]));
        kept.extend(axes.last().filter(|_| is_real || kept.is_empty()));
        if dft.direction == DftDirection::Forward {
            kept.reverse();
        }
        let (mut source, mut children) = (dft.source.clone(), Vec::new());
        for (number, &axis) in (1..).zip(&kept) {
            let destination = if number == kept.len() {
                result.clone()
            } else {
                self.writer.temp("axis", self.writer.stored, &order)
            };
            children.push(self.along(axis, dft.direction, &source, &destination)?);
            source = destination;
        }
        if is_detour {
            self.writer.copy("put_back", result, last);
        }
        let lengths: Vec<String> = dft
            .axes
            .iter()
            .map(|axis| axis.map(|dim| self.writer.size(dim)))
            .map(|[a, b]| a.max(b).to_string())
            .collect();
        let method = if kept.len() > 1 { " by rows and columns" } else { "" };
        Ok(Plan { node: format!("{} dft {}{method}", dft.direction, lengths.join("x")), children })
    }
}
