//! The verifier. It collects every error, each tied to a place in the source.
//!
//! In the coordinate graph:
//! - run-time sizes have distinct names and at least one allowed value;
//! - sizes and strides are known by launch time, and sizes are positive and within the limit;
//! - each transform fits its dimensions, names none twice, and lies on no cycle;
//! - each claim has a path.
//!
//! In a program, besides:
//! - buffers have distinct names, a storable type and a positive shape, and LDS a constant size;
//! - an alias fits the memory that it shares, a precondition can be met, and a table suits its constant;
//! - transforms, and maps that have any, have constant sizes, and a transform's two sides agree;
//! - each view has one path, which can be followed, to a memory dimension of its buffer's size;
//! - something writes a temporary before it is read;
//! - nothing writes an input, and a copy goes between two buffers in device memory;
//! - values are defined before they are used, and operations are well typed;
//! - a kernel's paths start only at its own grid, workgroup, enclosing loops and registers;
//! - the whole workgroup reaches each barrier, exchange, shuffle, reduction and collective;
//! - a collective's team lies within the PEs, and its views suit its kind.

mod collective;
mod coords;
mod kernel;
mod tensor;

use crate::{
    Buffer, BufferInfo, BufferRole, CoordGraph, Diagnostic, Dim, Exprs, InvalidProgram, Origin, Precondition, Program,
    Role, Scalar, Step, TensorCopy, View, limits,
};

struct Findings {
    /// Scratch space for the expressions that checks build.
    exprs: Exprs,
    diagnostics: Vec<Diagnostic>,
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
        self.diagnostics.dedup();
        if self.diagnostics.is_empty() { Ok(()) } else { Err(InvalidProgram(self.diagnostics)) }
    }

    fn check_buffers(&mut self, program: &Program) {
        for (buffer, info) in program.buffers() {
            let (name, dimension) = (&info.name, &program[info.dim]);
            let origin = &dimension.origin;
            if dimension.name != *name {
                self.report(origin, format!("the name of buffer `{name}` is already taken"));
            }
            if info.scalar == Scalar::Bool {
                self.report(origin, format!("buffer `{name}` cannot hold booleans"));
            }
            if info.shape.len() > limits::RANK {
                self.report(origin, format!("buffer `{name}` has more than {} axes", limits::RANK));
            }
            if info.role == BufferRole::Lds && program.static_size(info.dim).is_none() {
                self.report(origin, format!("the size of LDS buffer `{name}` is not a constant"));
            }
            if let Some(message) = info.alias.and_then(|owner| bad_alias(program, buffer, owner)) {
                self.report(origin, format!("`{name}` cannot be an alias: {message}"));
            }
            let misfit = match (info.table, program.static_size(info.dim)) {
                (Some(table), Some(length)) if info.role == BufferRole::Constant => table.misfit(info.scalar, length),
                (None, _) if info.role != BufferRole::Constant => None,
                _ => Some("belongs to a `constant` of constant size, which must have one"),
            };
            if let Some(misfit) = misfit {
                self.report(origin, format!("the table of `{name}` {misfit}"));
            }
            if let Some(message) = info.precondition.and_then(|precondition| unmeetable(program, info, precondition)) {
                self.report(origin, format!("the precondition of `{name}` {message}"));
            }
            let may_be_empty = |size| info.role.is_visible() && program.exprs().value(size) == Some(0);
            for &size in info.shape.iter().filter(|&&size| !may_be_empty(size)) {
                self.check_size(program, origin, name, size);
            }
        }
    }

    fn check_temps(&mut self, program: &Program) {
        let mut written = rustc_hash::FxHashSet::default();
        for step in program.steps() {
            // A kernel may read back what it has written.
            let is_kernel = matches!(step, Step::Kernel(_));
            let mut accesses = step.accesses();
            accesses.sort_by_key(|&(_, is_write)| is_write != is_kernel);
            for (view, is_write) in
                accesses.into_iter().filter(|(view, _)| program.buffer(view.buffer).role == BufferRole::Temp)
            {
                if is_write {
                    written.insert(program.memory_of(view.buffer));
                } else if !written.contains(&program.memory_of(view.buffer)) {
                    self.report(
                        step.origin(),
                        format!("`{}` is read before anything writes it", program.buffer(view.buffer).name),
                    );
                }
            }
        }
    }

    fn check_path(&mut self, program: &CoordGraph, origin: &Origin, from: &[Dim], to: &[Dim]) {
        if let Some(&dim) = from.iter().chain(to).find(|&&dim| program.exprs().value(program[dim].size) == Some(0)) {
            return self.report(origin, format!("`{}` is empty, so no path can use it", program[dim].name));
        }
        let followed = program.route(from, to).and_then(|route| program.follow_symbolically(&route, &mut self.exprs));
        if let Err(error) = followed {
            self.report(origin, error.to_string());
        }
    }

    fn check_view(&mut self, program: &Program, origin: &Origin, view: &View, is_written: bool) {
        let info = program.buffer(view.buffer);
        let (end, own) = (&program[view.path.to], &program[info.dim]);
        if end.role != own.role || !program.exprs().same_product(end.size, own.size) {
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
        if let Some(&dim) =
            destination.path.from.iter().find(|&&dim| !matches!(program[dim].role, Role::Linear | Role::User))
        {
            self.report(origin, format!("a copy cannot run over `{}`, which belongs to a kernel", program[dim].name));
        }
    }
}

fn bad_alias(program: &Program, buffer: Buffer, owner: Buffer) -> Option<&'static str> {
    use BufferRole::{InOut, Lds, Output, Temp};
    let [own, shared] = [buffer, owner].map(|buffer| program.buffer(buffer));
    let bytes = |info: &BufferInfo| Some(u128::from(program.static_size(info.dim)?) * info.scalar.bytes() as u128);
    match (own.role, shared.role) {
        _ if shared.alias.is_some() => Some("its owner is an alias too"),
        (Lds, Lds) => None,
        (Output, InOut) | (Temp, Temp) if bytes(own).zip(bytes(shared)).is_some_and(|(own, shared)| own <= shared) => {
            None
        }
        (Output, InOut) | (Temp, Temp) => Some("both sizes must be constants, and the owner at least as large"),
        _ => Some("an `output` can share an `inout`, a `temp` a `temp`, and LDS other LDS"),
    }
}

fn unmeetable(program: &Program, info: &BufferInfo, precondition: Precondition) -> Option<String> {
    let (Precondition::Below(bound) | Precondition::Permutation(bound)) = precondition;
    let divisor = program.exprs().facts(program[info.dim].size).divisor;
    if !matches!(info.role, BufferRole::Input | BufferRole::InOut) || !info.scalar.is_integer() {
        Some("needs integers that the host fills".to_owned())
    } else if bound == 0 || u128::from(bound - 1) > info.scalar.bits_of(f64::INFINITY) {
        Some(format!("has the bound {bound}, which does not suit {}", info.scalar))
    } else if matches!(precondition, Precondition::Permutation(_)) && !divisor.is_multiple_of(bound.into()) {
        Some(format!("needs a size that is a multiple of {bound}"))
    } else {
        None
    }
}

impl CoordGraph {
    /// Checks that every dimension and transform is well formed.
    pub fn verify(&self) -> Result<(), InvalidProgram> {
        Findings::of(self).finish()
    }
}

impl Program {
    /// Checks the graph, the buffers and the steps. Passes and back ends rely on this.
    pub fn verify(&self) -> Result<(), InvalidProgram> {
        let mut findings = Findings::of(self);
        findings.check_buffers(self);
        findings.check_pes(self);
        // Paths through a broken graph would only repeat its errors.
        if findings.diagnostics.is_empty() {
            findings.check_temps(self);
            for step in self.steps() {
                match step {
                    Step::Copy(copy) => findings.check_copy(self, copy),
                    Step::Dft(dft) => findings.check_dft(self, dft),
                    Step::Map(map) => findings.check_map(self, map),
                    Step::Collective(step) => findings.check_collective_step(self, step),
                    Step::Kernel(kernel) => findings.check_kernel(self, kernel),
                }
            }
        }
        findings.finish()
    }
}
