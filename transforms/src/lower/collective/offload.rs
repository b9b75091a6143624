//! Dividing a program between a device and its host, where PEs are [apart](Machine::pes_are_apart).
//!
//! A collective step leaves the program. One in a kernel packs its source into scratch memory, rings at a *mailbox* that the host
//! watches, waits for the answer there, and unpacks the result. rocSHMEM calls that reverse offload.

use super::pack::{arrange, between, dims_of};
use super::phases::Call;
use super::rewrite_in_kernels;
use super::team::Workgroups;
use super::thread_group::{ThreadGroup, derive};
use crate::Machine;
use crate::analysis::Addresses;
use crate::analysis::dependence::{Dependences, Hazard};
use ordinate_ir::{
    AccessMode, Buffer, Collective, CollectiveKind, CollectiveStep, Diagnostic, Expr, KernelBuilder, MapError, OpKind,
    Program, Scalar, Step, Team,
};

/// When a host carries out a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostTurn {
    /// Once so many kernels have ended.
    Step {
        /// Those kernels.
        after: usize,
        /// How many of the next may run meanwhile.
        beside: usize,
    },
    /// Whenever a workgroup of a kernel asks. Each has a part of the mailbox, of the source and of the destination.
    Request {
        /// The kernel's place.
        kernel: usize,
        /// Two semaphores for each workgroup: the one that it signals, and the one that it then waits on.
        mailbox: Buffer,
    },
}

/// A collective whose blocks lie end to end.
#[derive(Clone, Debug)]
pub struct HostCollective {
    /// When it happens.
    pub turn: HostTurn,
    /// What it does.
    pub kind: CollectiveKind,
    /// As in [`Collective`].
    pub team: Team,
    /// Likewise.
    pub is_repeated: bool,
    /// The elements of one block.
    pub count: Expr,
    /// The source and the destination, each with its first element.
    pub places: [(Buffer, Expr); 2],
}

impl HostCollective {
    fn new(turn: HostTurn, own: &Collective, count: Expr, places: [(Buffer, Expr); 2]) -> Self {
        Self { turn, kind: own.kind, team: own.team, is_repeated: own.is_repeated, count, places }
    }
}

/// Rings at a mailbox and waits for the answer. The host sees all that the group did before, and the group all that the host did.
pub(super) fn request(
    builder: &mut KernelBuilder<'_>,
    group: &ThreadGroup,
    (workgroups, mailbox): (Workgroups, Buffer),
) -> Result<(), MapError> {
    let one = builder.program_mut().exprs_mut().constant(1);
    group.barrier(builder);
    for (place, mode) in [(0, AccessMode::Signal), (1, AccessMode::Wait)] {
        group.share(builder, one, 1, |builder, mut first| {
            first.dim =
                derive(builder.program_mut(), ("flag", 2), &[first.dim], |at| [at[0].sibling(place), at[0].sibling(1)]);
            let (mut view, amount) =
                (workgroups.view(builder.program_mut(), mailbox, &first), builder.constant(Scalar::U32, 1));
            view.mode = mode;
            builder.store(view, amount);
            Ok(())
        })?;
    }
    group.barrier(builder);
    Ok(())
}

fn in_kernel(
    builder: &mut KernelBuilder<'_>,
    collective: &Collective,
    (group, workgroups): (&ThreadGroup, Workgroups),
    machine: &Machine,
) -> Result<HostCollective, MapError> {
    let kernel = builder.steps().len();
    let (program, Collective { kind, source, destination, blocks, .. }) = (builder.program_mut(), collective);
    let (scalar, [sent, received]) =
        (program.buffer(source.buffer).scalar, dims_of(collective, &collective.points(program)));
    let [sent, received] = [("sent", sent), ("received", received)].map(|(name, dims)| {
        let length = program.product_of_sizes(&dims);
        let buffer = workgroups.scratch(program, name, scalar, length);
        workgroups.part(program, buffer, &dims)
    });
    let packing = between(collective, *kind, [source, &sent], blocks.filter(|_| *kind == CollectiveKind::Alltoall));
    let unpacking = between(collective, *kind, [&received, destination], *blocks);
    let [packing, unpacking] = [&packing, &unpacking].map(|own| Call::new(program, own, machine));
    let (mailbox, zero) = (workgroups.scratch(program, "mailbox", Scalar::U32, 2), program.exprs_mut().constant(0));
    packing.members.as_member(builder, |builder, member| {
        group.barrier(builder);
        packing.copy(builder, group, member)?;
        request(builder, group, (workgroups, mailbox))?;
        unpacking.unpack(builder, group, member).map(|()| group.barrier(builder))
    })?;
    let places = [(sent.buffer, zero), (received.buffer, zero)];
    Ok(HostCollective::new(HostTurn::Request { kernel, mailbox }, collective, packing.count, places))
}

/// How many of the kernels that follow a step have no use for what it reads and writes, nor for the host.
fn kernels_beside(
    program: &Program,
    dependences: &Dependences,
    step: &Step,
    later: &[Step],
) -> Result<usize, MapError> {
    for (count, other) in later.iter().enumerate() {
        if !matches!(other, Step::Kernel(_))
            || other.ops().any(|op| matches!(op.kind, OpKind::Collective(..)))
            || dependences.between(program, [step, other], &Hazard::ALL, None)?.is_some()
        {
            return Ok(count);
        }
    }
    Ok(later.len())
}

/// The kernels of a program that the standard passes have lowered, and what its host must do beside them.
pub fn offload(whole: &Program, machine: &Machine) -> Result<(Program, Vec<HostCollective>), Diagnostic> {
    let (mut program, mut all, dependences) = (whole.clone(), Vec::new(), Dependences::new(whole, whole.steps()));
    let mut ops = whole.steps().iter().flat_map(Step::ops).filter(|_| whole.pe_count() > 1);
    if let Some(op) = ops.find(|op| op.kind.accesses().iter().any(|own| own.0.peer.is_some())) {
        let message =
            "`at` names the memory of another PE, and no mapping reaches that from this process; use a collective";
        return Err(Diagnostic::new(op.origin.position, message));
    }
    for (place, step) in program.take_steps().into_iter().enumerate() {
        let Step::Collective(CollectiveStep { collective, origin, .. }) = &step else {
            program.push(step);
            continue;
        };
        let mut addresses = Addresses::new(whole);
        let (points, [Some(from), Some(to)]) = arrange(&mut addresses, collective)? else {
            return Err(Diagnostic::new(
                origin.position,
                "a collective is left whose blocks are not packed; run `schedule`",
            ));
        };
        let (starts, count) =
            (program.exprs_mut().import(&addresses.exprs, &[from, to]), program.product_of_sizes(&points));
        let beside = kernels_beside(whole, &dependences, &step, &whole.steps()[place + 1..])?;
        let turn = HostTurn::Step { after: program.steps().len(), beside };
        let places = [(collective.source.buffer, starts[0]), (collective.destination.buffer, starts[1])];
        all.push(HostCollective::new(turn, collective, count, places));
    }
    rewrite_in_kernels(&mut program, machine, |builder, collective, group, workgroups| {
        in_kernel(builder, collective, (group, workgroups), machine).map(|own| all.push(own))
    })?;
    Ok((program, all))
}
