//! The verifier. It collects every error, each tied to a place in the source.
//!
//! In the coordinate graph:
//! - its size, and that of each expression, is within the [limits](crate::limits);
//! - run-time sizes have distinct names and at least one allowed value;
//! - sizes and strides are known by launch time, and sizes are within the limit; those of hardware ids, loops and registers are positive;
//! - each transform fits its dimensions, names none twice, and lies on no cycle;
//! - each claim has a path.
//!
//! In a program, besides:
//! - buffers have distinct names, a storable type, and LDS a constant size;
//! - an alias fits the memory that it shares, a precondition can be met, and a table suits its constant;
//! - transforms, and maps that have any, have constant sizes, and a transform's two sides agree;
//! - each view has one path, which can be followed, to a memory dimension of its buffer's size;
//! - something writes a temporary before it is read;
//! - nothing writes an input, and a copy goes between two buffers in device memory;
//! - values are defined before they are used, and operations are well typed;
//! - a kernel's paths start only at its own grid, workgroup, enclosing loops and registers, and a tile
//!   kernel's at its grid, loops and plain dimensions of constant size;
//! - the whole workgroup reaches each barrier, exchange, shuffle, reduction and collective;
//! - a collective's team lies within the PEs, and its views suit its kind.

mod buffers;
mod cluster;
mod collective;
mod coords;
mod kernel;
mod rings;
mod scope;
mod size;
mod tensor;
mod tile;
mod unfinished;

use crate::{
    BufferRole, CoordGraph, Diagnostic, Dim, Direction, Exprs, InvalidProgram, MapError, Origin, Program, Step,
    TensorCopy, View,
};
use rustc_hash::FxHashSet;

struct Findings {
    /// Scratch space for the expressions that checks build.
    exprs: Exprs,
    diagnostics: Vec<Diagnostic>,
}

/// Names the dimensions that a path lacks, where only one chain of transforms leads to its end.
fn missing_starts(graph: &CoordGraph, from: &[Dim], to: &[Dim]) -> Option<String> {
    let (mut pending, mut seen, mut missing) = (to.to_vec(), FxHashSet::default(), Vec::new());
    while let Some(dim) = pending.pop() {
        if !from.contains(&dim) && seen.insert(dim) {
            match Vec::from_iter(graph.leaving(dim, Direction::Reverse))[..] {
                [] if !to.contains(&dim) => missing.push(dim),
                [only] => pending.extend(graph[only].inputs.iter().rev()),
                _ => return None,
            }
        }
    }
    (!missing.is_empty()).then(|| format!(": it also needs {}", graph.list(&missing)))
}

impl Findings {
    fn of(graph: &CoordGraph) -> Self {
        let mut findings = Self { exprs: graph.exprs().clone(), diagnostics: Vec::new() };
        findings.check_graph(graph);
        findings
    }

    fn report(&mut self, origin: &Origin, message: impl Into<String>) {
        self.diagnostics.push(Diagnostic::new(origin.position, message));
    }

    fn finish(mut self) -> Result<(), InvalidProgram> {
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.position);
        let mut seen = std::collections::BTreeSet::new();
        self.diagnostics.retain(|own| seen.insert((own.position, own.message.clone())));
        if self.diagnostics.is_empty() { Ok(()) } else { Err(InvalidProgram(self.diagnostics)) }
    }

    fn check_path(&mut self, program: &CoordGraph, origin: &Origin, from: &[Dim], to: &[Dim]) {
        let followed = program.route(from, to).and_then(|route| program.follow_symbolically(&route, &mut self.exprs));
        if let Err(error) = followed {
            let hint = matches!(error, MapError::NoPath { .. }).then(|| missing_starts(program, from, to)).flatten();
            self.report(origin, format!("{error}{}", hint.unwrap_or_default()));
        }
    }

    fn check_view(&mut self, program: &Program, origin: &Origin, view: &View, is_written: bool) {
        let info = program.buffer(view.buffer);
        let (end, own) = (&program[view.path.to], &program[info.dim]);
        if end.role != own.role || !program.exprs().same_size(end.size, own.size) {
            let (end, name, role) = (&end.name, &info.name, own.role.keyword());
            self.report(
                origin,
                format!("a view of `{name}` ends at `{end}`, which is not a `{role}` dimension of its size"),
            );
        }
        if is_written && info.role == BufferRole::Input {
            self.report(origin, format!("`{}` is an input; declare it `inout` to write it", info.name));
        }
        if is_written && info.role == BufferRole::Constant {
            self.report(origin, format!("`{}` is a constant, which nothing can write", info.name));
        }
        if view.max_vector == Some(0) {
            self.report(origin, "a vector has at least one element");
        }
        self.check_path(program, origin, &view.path.from, &[view.path.to]);
    }

    fn check_copy(&mut self, program: &Program, copy: &TensorCopy) {
        let TensorCopy { source, destination, origin } = copy;
        self.check_tensor_view(program, origin, source, false);
        self.check_tensor_view(program, origin, destination, true);
        if destination.mode != crate::AccessMode::Plain {
            self.report(origin, "a copy is not atomic; use a map");
        }
        if program.memory_of(source.buffer) == program.memory_of(destination.buffer) {
            self.report(origin, "a copy cannot write the buffer that it reads");
        }
        let [read, written] = [source, destination].map(|view| program.buffer(view.buffer).scalar);
        if read != written {
            self.report(origin, format!("a copy cannot turn {read} into {written}"));
        }
        if let Some(&dim) = source.path.from.iter().find(|dim| !destination.path.from.contains(dim)) {
            self.report(
                origin,
                format!("the source has dimension `{}`, and the destination does not", program[dim].name),
            );
        }
        if let Some(&dim) = destination.path.from.iter().find(|&&dim| !program[dim].role.is_plain()) {
            self.report(origin, format!("a copy cannot run over `{}`, which belongs to a kernel", program[dim].name));
        }
    }
}

impl CoordGraph {
    /// Checks that every dimension and transform is well formed.
    pub fn verify(&self) -> Result<(), InvalidProgram> {
        self.check_graph_counts()?;
        Findings::of(self).finish()
    }
}

impl Program {
    /// Checks the graph, the buffers and the steps. Passes and back ends rely on this.
    pub fn verify(&self) -> Result<(), InvalidProgram> {
        self.check_counts().and_then(|()| self.check_operation_count())?;
        if !self.misuses.is_empty() {
            return Err(InvalidProgram(self.misuses.clone()));
        }
        let mut findings = Findings::of(self);
        findings.check_buffers(self);
        findings.check_pes(self);
        // Paths through a broken graph would only repeat its errors.
        if findings.diagnostics.is_empty() {
            findings.check_temps(self);
            for (number, step) in self.steps().iter().enumerate() {
                let before = findings.diagnostics.len();
                match step {
                    Step::Copy(copy) => findings.check_copy(self, copy),
                    Step::Dft(dft) => findings.check_dft(self, dft),
                    Step::Map(map) => findings.check_map(self, map),
                    Step::Tile(tile) => findings.check_tile_kernel(self, tile),
                    Step::Collective(step) => findings.check_collective_step(self, step),
                    Step::Kernel(kernel) => findings.check_kernel(self, kernel),
                }
                // A program that was built has no lines to point at.
                for own in findings.diagnostics[before..].iter_mut().filter(|own| own.position.is_none()) {
                    own.message = format!("step {number} (`{}`): {}", step.name(), own.message);
                }
            }
        }
        findings.finish()
    }
}
