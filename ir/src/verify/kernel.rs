//! Checks of thread-level kernels.

use super::Findings;
use super::scope::{Level, Scope};
use crate::{
    AccessMode, Block, BufferRole, Dim, Exchange, Extent, Kernel, MatrixInstruction, Means, Op, OpKind, Origin, Panel,
    Program, Reduction, Role, Value, View, count_points, limits,
};
use rustc_hash::FxHashSet;
use std::cell::LazyCell;

impl Findings {
    /// Returns whether the size of the workgroup is valid.
    pub(super) fn check_launch(&mut self, program: &Program, kernel: &Kernel, workitems: usize) -> bool {
        for size in kernel.grid {
            self.check_size(program, &kernel.origin, &format!("the grid of {}", kernel.name), size, 1);
        }
        if kernel.resident == Some(0) {
            self.report(&kernel.origin, "at least one workgroup is resident");
        }
        if !(1..=limits::CLUSTER).contains(&kernel.cluster)
            || !program.exprs().facts(kernel.grid[0]).divisor.is_multiple_of(kernel.cluster.into())
        {
            let message = format!("a `cluster` has 1 to {} workgroups, and divides the grid along x", limits::CLUSTER);
            self.report(&kernel.origin, message);
        }
        if !self.check_across(kernel, workitems) {
            return false;
        }
        let workitems = workitems / kernel.across as usize;
        let is_valid = (1..=limits::WORKITEMS).contains(&workitems);
        if !is_valid {
            self.report(
                &kernel.origin,
                format!("a workgroup has 1 to {} workitems, not {workitems}", limits::WORKITEMS),
            );
        }
        is_valid
    }

    pub(super) fn check_kernel(&mut self, program: &Program, kernel: &Kernel) {
        if self.check_launch(program, kernel, kernel.workitems()) && self.check_body(program, kernel, Level::Thread) {
            self.check_convergence(program, kernel);
            self.check_unfinished(kernel);
            self.check_rings(program, kernel);
            self.check_arrivals(kernel);
            self.check_sends(program, kernel);
        }
    }

    fn check_convergence(&mut self, program: &Program, kernel: &Kernel) {
        // Following the values costs more than all the other checks, and most kernels have no need of it.
        let varying = LazyCell::new(|| varying_values(program, kernel));
        for outer in kernel.body.all_ops() {
            let (what, conditions) = match outer.kind {
                OpKind::If(..) => ("`if`", [Some(outer.operands[0]), None]),
                _ => ("loop's bound", outer.bounds()),
            };
            let conditions =
                Vec::from_iter(conditions.into_iter().flatten().chain(outer.condition().map(|both| both[1])));
            let inner = conditions.iter().take(1).flat_map(|_| outer.kind.blocks()).flat_map(Block::all_ops);
            for op in inner.filter(|op| op.kind.is_convergent()) {
                if conditions.iter().any(|condition| varying.contains(condition)) {
                    let cause = format!("an enclosing {what} differs between its workitems");
                    self.report(&op.origin, format!("the whole workgroup must get here, but {cause}"));
                }
            }
        }
    }
}

/// The values that may differ between the workitems of a workgroup.
fn varying_values(program: &Program, kernel: &Kernel) -> FxHashSet<Value> {
    let from_workitem = |dims: &[Dim]| dims.iter().any(|&dim| matches!(program[dim].role, Role::Workitem(_)));
    kernel.dependents(|op| match &op.kind {
        OpKind::Exchange(exchange) => Some(from_workitem(&exchange.target)),
        OpKind::Reduce(Reduction { extent: Extent::Whole, .. }) => None,
        OpKind::Reduce(_) | OpKind::Mma(_) | OpKind::LdsMma(..) | OpKind::Atomic(_) => Some(true),
        OpKind::Load(view) if view.mode.loads_matrices() => Some(true),
        other => from_workitem(other.starts()).then_some(true),
    })
}

impl Scope<'_> {
    pub(super) fn check_thread_op(&mut self, op: &Op) {
        let (program, origin) = (self.program, &op.origin);
        match &op.kind {
            OpKind::Exchange(exchange) => self.check_exchange(origin, exchange),
            OpKind::Load(view) | OpKind::Store(view) | OpKind::Atomic(view) => {
                self.findings.check_view(program, origin, view, !matches!(op.kind, OpKind::Load(_)));
                self.check_mode(op, view);
            }
            OpKind::AsyncCopy(views) => self.check_copy(origin, views),
            OpKind::BulkCopy(views) => self.check_bulk_copy(origin, views),
            OpKind::Collective(call, _) => {
                self.findings.check_collective(program, origin, call);
                let mut outer = [&call.source.path.from[..], &call.destination.path.from].concat();
                outer.retain(|&dim| matches!(program[dim].role, Role::Workgroup(_) | Role::Loop));
                self.check_starts(origin, &outer);
            }
            OpKind::Mma(mma) => self.check_lanes(origin, mma.instruction.name, mma.instruction.lanes()),
            OpKind::LdsMma(mma, views) => self.check_panels(origin, mma.instruction, views),
            _ => {}
        }
    }

    fn check_panels(&mut self, origin: &Origin, instruction: &MatrixInstruction, views: &[View]) {
        let program = self.program;
        self.check_lanes(origin, instruction.name, instruction.lanes());
        if !instruction.reads_lds {
            self.findings.report(origin, format!("`{}` takes values, and reads no view", instruction.name));
        }
        for view in views {
            self.check_starts(origin, &view.path.from);
            self.findings.check_view(program, origin, view, false);
            let is_plain = view.peer.is_none() && program.data_dims(&view.path.from).is_empty();
            let is_square = Panel::of(instruction.input).columns == Panel::ROWS;
            if view.mode == AccessMode::TransposedPanels && !is_square {
                self.findings.report(origin, "only `panels` of 16-bit elements can be transposed");
            }
            let is_read = matches!(view.mode, AccessMode::Panels | AccessMode::TransposedPanels);
            if !(is_plain && is_read && program.buffer(view.buffer).role == BufferRole::Lds) {
                self.findings.report(origin, "an `mma` reads `panels` of LDS, with no PE or run-time index");
            }
        }
    }

    fn check_copy(&mut self, origin: &Origin, views: &[View; 2]) {
        let program = self.program;
        for (view, is_written) in views.iter().zip([false, true]) {
            if is_written {
                self.check_starts(origin, &view.path.from);
            }
            self.findings.check_view(program, origin, view, is_written);
            let mode = if is_written { AccessMode::Async } else { AccessMode::Plain };
            let info = program.buffer(view.buffer);
            let is_bytes = view.mode == AccessMode::Bytes && info.role == BufferRole::Input && info.is_packed();
            if view.mode != mode && !is_bytes || is_written != (program.buffer(view.buffer).role == BufferRole::Lds) {
                self.findings.report(origin, "a `copy` in a kernel goes from device memory to an `async` view of LDS");
            }
            if view.peer.is_some()
                || program.buffer(view.buffer).is_by_value
                || is_written && !program.data_dims(&view.path.from).is_empty()
            {
                self.findings
                    .report(origin, "a `copy` in a kernel names no PE or `scalar`, and has no run-time index in LDS");
            }
        }
    }

    fn check_lanes(&mut self, origin: &Origin, what: &str, lanes: usize) {
        if !self.kernel.workitems().is_multiple_of(lanes) {
            self.findings.report(origin, format!("`{what}` needs a workgroup that is a multiple of {lanes}"));
        }
    }

    fn check_mode(&mut self, op: &Op, view: &View) {
        let is_lds = self.program.buffer(view.buffer).role == BufferRole::Lds;
        let loaded = op.results.first().map(|&value| self.kernel.type_of(value));
        self.findings.check_remote(self.program, &op.origin, view, loaded.is_none());
        self.findings.check_member(self.program, (self.kernel, &op.origin), view);
        if view.mode.atomic().is_some() && (view.peer.is_some() || matches!(op.kind, OpKind::Load(_))) {
            self.findings.report(&op.origin, "an atomic is no load, and reaches no other PE");
        }
        if view.mode == AccessMode::Scatter && (is_lds || loaded.is_some()) {
            self.findings.report(&op.origin, "only a store to device memory can be a `scatter`");
        }
        if view.mode == AccessMode::Async && !(is_lds && loaded.is_none()) {
            self.findings.report(&op.origin, "only a store to LDS can be `async`");
        }
        if let info = self.program.buffer(view.buffer)
            && view.mode == AccessMode::Bytes
            && !(matches!(op.kind, OpKind::Load(_)) && info.role == BufferRole::Input && info.is_packed())
        {
            self.findings.report(&op.origin, "`bytes` are loaded from an input of 4-bit or 6-bit elements");
        }
        if view.mode == AccessMode::Bulk {
            self.findings.report(&op.origin, "only a `copy` can be `bulk`");
        }
        if view.mode.names_panels() {
            self.findings.report(&op.origin, "only an `mma` and a `bulk` copy name `panels`");
        }
        if view.mode == AccessMode::Columns {
            self.check_lanes(&op.origin, "columns", 64);
            let is_fit = |ty: crate::Type| {
                [8, 16].contains(&ty.scalar.bits()) && (ty.count * ty.scalar.bytes()).is_multiple_of(8)
            };
            if !is_lds || !loaded.is_some_and(is_fit) {
                self.findings.report(
                    &op.origin,
                    "`columns` are loaded from LDS, as a multiple of 8 bytes of 8-bit or 16-bit elements",
                );
            }
        } else if view.mode.loads_matrices() {
            self.check_lanes(&op.origin, "matrices", 32);
            if !is_lds || !loaded.is_some_and(|ty| ty.scalar.bits() == 16 && ty.count.is_multiple_of(8)) {
                self.findings
                    .report(&op.origin, "`matrices` are loaded from LDS, as a multiple of eight 16-bit elements");
            }
        }
    }

    fn check_exchange(&mut self, origin: &Origin, exchange: &Exchange) {
        let program = self.program;
        let distinct: FxHashSet<&Dim> = exchange.tile.iter().collect();
        if distinct.is_empty()
            || distinct.len() < exchange.tile.len()
            || exchange.tile.iter().any(|&dim| program.static_size(dim).is_none())
        {
            self.findings.report(origin, "an exchanged tile has distinct dimensions, at least one, of constant size");
        }
        let points = count_points(&program.static_shape(&exchange.tile));
        if points > limits::TILE_POINTS {
            self.findings.report(origin, format!("an exchanged tile has at most {} points", limits::TILE_POINTS));
        }
        let data = program.data_dims(&exchange.source);
        if !data.is_empty() && exchange.means == Some(Means::Lanes) {
            self.findings.report(origin, "a scatter goes through LDS, and cannot go via lanes");
        }
        if data.iter().any(|&dim| program.static_size(dim).is_none()) {
            self.findings.report(origin, "the data dimensions of a scatter have constant sizes");
        }
        for (layout, data) in [(&exchange.source, &data[..]), (&exchange.target, &[])] {
            let is_start =
                |dim: &Dim| matches!(program[*dim].role, Role::Workitem(_) | Role::Register) || data.contains(dim);
            if let Some(&dim) = layout.iter().find(|dim| !is_start(dim)) {
                self.findings.report(
                    origin,
                    format!("a layout starts at workitems and registers, and `{}` is neither", program[dim].name),
                );
            }
            self.check_starts(origin, layout);
            self.findings.check_path(program, origin, layout, &exchange.tile);
        }
    }
}
