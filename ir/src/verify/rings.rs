//! Checks of bulk copies, and of the producer and the rings that they go through.

use super::Findings;
use super::scope::Scope;
use crate::{
    AccessMode, Block, Buffer, BufferRole, Dim, Kernel, Op, OpKind, Origin, Panel, Program, Role, View, limits,
};
use rustc_hash::FxHashSet;

impl Scope<'_> {
    pub(super) fn check_bulk_copy(&mut self, origin: &Origin, views: &[View; 2]) {
        let (program, is_store) = (self.program, views[1].mode == AccessMode::Bulk);
        let (far, near) = (&views[usize::from(is_store)], &views[usize::from(!is_store)]);
        for (view, is_written) in views.iter().zip([false, true]) {
            self.findings.check_view(program, origin, view, is_written);
            let is_of_one = |&dim: &Dim| matches!(program[dim].role, Role::Workitem(_));
            if view.peer.is_some() || view.path.from.iter().any(is_of_one) {
                self.findings.report(origin, "a `bulk` copy is the whole workgroup's, and names no workitem or PE");
            }
        }
        let (info, is_panels) = (program.buffer(far.buffer), near.mode == AccessMode::Panels);
        if info.role == BufferRole::Lds
            || info.is_by_value
            || info.is_packed()
            || program.buffer(near.buffer).role != BufferRole::Lds
            || !(is_panels || near.mode == AccessMode::Multicast && !is_store)
            || !program.data_dims(&near.path.from).is_empty()
        {
            let rule =
                "a `bulk` copy goes between whole bytes of device memory and `panels` of LDS, or to a `multicast`";
            return self.findings.report(origin, format!("{rule}; LDS has no run-time index"));
        }
        let (columns, most) = (Panel::of(info.scalar).columns, Panel::BOX_ROWS);
        let size = |dim: Dim| program.static_size(dim).filter(|_| program[dim].role.is_plain());
        match far.path.from.split_last_chunk() {
            Some((outer, &[row, column]))
                if size(row).is_some_and(|rows| (1..=most).contains(&rows)) && size(column) == Some(columns) =>
            {
                [outer, &near.path.from].into_iter().for_each(|starts| self.check_starts(origin, starts));
            }
            _ => self.findings.report(
                origin,
                format!("a `bulk` view ends with two plain dimensions, of up to {most} rows and of {columns} columns"),
            ),
        }
    }
}

fn is_bulk_load(op: &Op) -> bool {
    matches!(&op.kind, OpKind::BulkCopy(views) if views[0].mode == AccessMode::Bulk)
}

/// Why an operation cannot stand in a producer, outside its fills.
fn unfit_for_producer(
    program: &Program,
    op: &Op,
    (written, is_wide): (&FxHashSet<Buffer>, bool),
) -> Option<&'static str> {
    if !is_wide && op.kind.starts().iter().any(|&dim| matches!(program[dim].role, Role::Workitem(_))) {
        return Some(
            "a `producer` is none of the block's workitems, and has an index of its own only with `async` copies",
        );
    }
    let is_fit = match &op.kind {
        OpKind::For(head, _) => head.stages.is_none(),
        OpKind::Load(view) => view.mode == AccessMode::Plain && !written.contains(&program.memory_of(view.buffer)),
        OpKind::Fill(..) | OpKind::If(..) | OpKind::Coordinate(..) | OpKind::Valid(_) => true,
        other => other.is_elementwise() || matches!(other, OpKind::Extract(_) | OpKind::Pack),
    };
    (!is_fit).then_some("a `producer` only fills rings, and computes what that needs from memory that nothing writes")
}

impl Findings {
    /// For a kernel whose types are right.
    pub(super) fn check_rings(&mut self, program: &Program, kernel: &Kernel) {
        if !kernel.body.all_ops().any(|op| op.kind.is_bulk()) {
            return;
        }
        if kernel.block[1..] != [1, 1] || program.pes().is_some() {
            self.report(&kernel.origin, "`bulk` copies are for a block of one axis, in a program without PEs");
        }
        let memories = |wanted: &dyn Fn(&Op, bool) -> bool| -> FxHashSet<Buffer> {
            let of = |op: &Op| Vec::from_iter(op.kind.accesses().iter().map(|own| (wanted(op, own.1), own.0.buffer)));
            kernel.body.all_ops().flat_map(of).filter(|own| own.0).map(|own| program.memory_of(own.1)).collect()
        };
        let (read, written) = (memories(&|_, writes| !writes), memories(&|_, writes| writes));
        let (mut rings, producer) = (FxHashSet::default(), kernel.producer());
        let inside: FxHashSet<*const Op> = producer.into_iter().flat_map(Block::all_ops).map(|op| op as _).collect();
        // A scatter is in no order with other stores anyway.
        let is_scatter = |op: &Op| op.kind.view().is_some_and(|view| view.mode == AccessMode::Scatter);
        let stored =
            memories(&|op, writes| writes && !op.kind.is_bulk() && !is_scatter(op) && !inside.contains(&(op as _)));
        if kernel.has_wide_producer() && kernel.workitems() < limits::PRODUCER_WORKITEMS as usize {
            self.report(
                &kernel.origin,
                format!("a `producer` with `async` copies needs a block of at least {}", limits::PRODUCER_WORKITEMS),
            );
        }
        if let Some(producer) = producer {
            self.check_producer(program, producer, (&written, kernel.has_wide_producer()), &mut rings);
        }
        for op in kernel.body.all_ops() {
            let is_inside = inside.contains(&(op as _));
            let fault = match &op.kind {
                OpKind::Producer(own) if !producer.is_some_and(|first| std::ptr::eq(first, own)) => {
                    "a kernel has at most one `producer`, outside all loops and branches"
                }
                OpKind::Fill(..) if !is_inside => "a `fill` belongs in a `producer`",
                _ if is_bulk_load(op) && !is_inside => "a `bulk` copy to LDS belongs in a `fill`",
                OpKind::Receive(ring) | OpKind::Release(ring, _) if !rings.contains(ring) => {
                    "no `producer` fills this ring"
                }
                OpKind::For(head, _) if rings.contains(&head.dim) => "a ring is no loop's counter",
                OpKind::BulkCopy(views) | OpKind::AsyncCopy(views) if is_inside || op.kind.is_bulk() => {
                    let [from, to] = views.each_ref().map(|view| program.memory_of(view.buffer));
                    let is_shared = if is_inside { written.contains(&from) } else { read.contains(&to) };
                    if !is_shared && !stored.contains(&to) {
                        continue;
                    }
                    "no store but a scatter may reach what a `bulk` copy writes, and its device memory is only read or only written"
                }
                _ => continue,
            };
            self.report(&op.origin, fault);
        }
        let own: FxHashSet<_> = producer.into_iter().flat_map(Block::all_ops).flat_map(Op::defined).collect();
        for op in kernel.body.ops.iter().filter(|op| matches!(op.kind, OpKind::Producer(_))) {
            if op.uses().any(|value| !own.contains(&value)) {
                self.report(&op.origin, "a `producer` sees no value from outside its block");
            }
        }
    }

    fn check_producer(
        &mut self,
        program: &Program,
        block: &Block,
        context: (&FxHashSet<Buffer>, bool),
        rings: &mut FxHashSet<Dim>,
    ) {
        for op in &block.ops {
            unfit_for_producer(program, op, context).into_iter().for_each(|rule| self.report(&op.origin, rule));
            let OpKind::Fill(ring, copies) = &op.kind else {
                op.kind.blocks().into_iter().for_each(|inner| self.check_producer(program, inner, context, rings));
                continue;
            };
            rings.insert(*ring);
            let most = limits::STAGES;
            if program[*ring].role != Role::Loop || program.static_size(*ring).is_none_or(|size| size > most.into()) {
                self.report(&op.origin, format!("a ring is a `loop` dimension of a constant size up to {most}"));
            }
            if copies.ops.is_empty()
                || !copies.ops.iter().all(|op| is_bulk_load(op) || matches!(op.kind, OpKind::AsyncCopy(_)))
            {
                self.report(&op.origin, "a `fill` holds at least one `bulk` or `async` copy to LDS, and nothing else");
            }
        }
    }
}
