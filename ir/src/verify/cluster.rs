//! Checks of kernels whose workitems lie across a cluster.

use super::Findings;
use crate::{AccessMode, BufferRole, Kernel, Op, OpKind, Origin, Program, View, limits};

/// Only NVIDIA has clusters. A wave that lay in two workgroups could not shuffle.
const WAVE: usize = 32;

/// Whether an operation counts on all the workitems having one LDS, or one barrier of the hardware.
fn needs_one_workgroup(op: &Op) -> bool {
    let is_pipelined = matches!(&op.kind, OpKind::For(head, _) if head.stages.is_some() || head.is_ping_pong);
    is_pipelined
        || op.kind.is_bulk()
        || op.kind.view().is_some_and(|view| view.mode.synchronises())
        || matches!(op.kind, OpKind::Contract(..) | OpKind::LdsMma(..) | OpKind::Collective(..))
}

impl Findings {
    /// Returns whether the workitems can be dealt to the workgroups.
    pub(super) fn check_across(&mut self, kernel: &Kernel, workitems: usize) -> bool {
        let (count, origin) = (kernel.across as usize, &kernel.origin);
        if !(1..=limits::ACROSS).contains(&kernel.across) {
            self.report(origin, format!("a kernel lies `across` 1 to {} workgroups", limits::ACROSS));
            return false;
        }
        if count == 1 {
            return true;
        }
        if let Some(op) = kernel.body.all_ops().find(|op| needs_one_workgroup(op)) {
            let message =
                "a kernel `across` workgroups has no `contract`, `stages`, bulk copy, collective or semaphore";
            self.report(&op.origin, message);
        }
        let is_valid = workitems.is_multiple_of(count * WAVE) && kernel.block[1..] == [1, 1] && kernel.cluster == 1;
        if !is_valid {
            let rule = format!("states a multiple of {} workitems, all along x, and has no `cluster`", count * WAVE);
            self.report(origin, format!("a kernel `across {count}` {rule}"));
        }
        is_valid
    }

    /// For a view of LDS that has a peer.
    pub(super) fn check_member(&mut self, program: &Program, (kernel, origin): (&Kernel, &Origin), view: &View) {
        let Some(member) = view.peer.filter(|_| program.buffer(view.buffer).role == BufferRole::Lds) else { return };
        if kernel.across == 1 || ![AccessMode::Plain, AccessMode::Async].contains(&view.mode) {
            self.report(origin, "`at` reaches another LDS only by loads and stores, in a kernel `across` workgroups");
        } else if program.static_size(member) != Some(kernel.across.into()) {
            let name = &program[member].name;
            self.report(origin, format!("`{name}` names a workgroup of the cluster, so its size must be their number"));
        }
        self.check_path(program, origin, &view.path.from, &[member]);
    }

    /// Each `collect` has a counter in the hardware, which is used once and counts whole words.
    pub(super) fn check_sends(&mut self, program: &Program, kernel: &Kernel) {
        let sent = |op: &Op| {
            let view = op.kind.view().filter(|view| view.mode == AccessMode::Async && view.peer.is_some())?;
            Some(program.buffer(view.buffer))
        };
        let is_collect = |op: &Op| matches!(op.kind, OpKind::Collect(_));
        let mut paired: Vec<*const Op> = Vec::new();
        for [send, collect] in kernel.body.ops.array_windows() {
            let (Some(info), &OpKind::Collect(elements)) = (sent(send), &collect.kind) else { continue };
            paired.extend([send, collect].map(std::ptr::from_ref));
            if info.scalar.bytes() < 4 {
                self.report(
                    &send.origin,
                    format!("elements that are sent have 4 bytes or more, and {} has fewer", info.scalar),
                );
            } else if Some(elements.into()) > program.static_size(info.dim) {
                self.report(
                    &collect.origin,
                    format!("`{}` cannot hold the {elements} elements that are collected", info.name),
                );
            }
        }
        for op in kernel
            .body
            .all_ops()
            .filter(|&op| (sent(op).is_some() || is_collect(op)) && !paired.contains(&std::ptr::from_ref(op)))
        {
            self.report(
                &op.origin,
                "an `async` store `at` a workgroup has a `collect` right after it, in no loop or branch",
            );
        }
    }

    /// The hardware counts one arrival of each workitem for each barrier.
    pub(super) fn check_arrivals(&mut self, kernel: &Kernel) {
        let mut has_arrived = false;
        for op in &kernel.body.ops {
            for inner in op.kind.blocks().into_iter().flat_map(|block| block.all_ops()) {
                if matches!(inner.kind, OpKind::Arrive) || has_arrived && matches!(inner.kind, OpKind::Barrier) {
                    self.report(&inner.origin, "an `arrive` and its `barrier` stand in no loop or branch");
                }
            }
            match op.kind {
                OpKind::Arrive if kernel.across == 1 => {
                    self.report(&op.origin, "only a kernel `across` workgroups can `arrive`")
                }
                OpKind::Arrive if has_arrived => self.report(&op.origin, "a `barrier` must come between two `arrive`s"),
                OpKind::Arrive => has_arrived = true,
                OpKind::Barrier => has_arrived = false,
                _ => {}
            }
        }
    }
}
