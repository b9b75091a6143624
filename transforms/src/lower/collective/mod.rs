//! Lowering collectives to accesses of the peers' buffers, between two synchronisations of the team.
//!
//! Where PEs are [apart](Machine::pes_are_apart), `pack.rs` and `offload.rs` leave them to the hosts instead.

mod function;
mod local;
mod offload;
mod pack;
mod phases;
mod team;
mod thread_group;

pub use function::CollectiveFunction;
pub use offload::{HostCollective, HostTurn, offload};
pub(crate) use pack::{is_packed, pack_collectives};

use crate::analysis::points_between;
use crate::{Machine, Pass};
use ordinate_ir::{
    Collective, CollectiveKind, CollectiveStep, Diagnostic, KernelBuilder, MapError, OpKind, Program, Scalar, Scope,
    Step,
};
use phases::Call;
use team::{Members, State, Workgroups};
use thread_group::ThreadGroup;

/// A reduction of up to this many elements, over all members, is direct.
const DIRECT_ELEMENTS: u64 = 1024;

/// A step that moves no more than this for each member is one launch of one workgroup.
const ONE_WORKGROUP_BYTES: u64 = 64 << 10;

/// Turns each collective into loads, stores and semaphores.
///
/// Each gets a scratch buffer of semaphores, named `sync`, and a direct reduction also one named `partials`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LowerCollectives;

impl LowerCollectives {
    pub(crate) const NAME: &str = "lower-collectives";

    /// The most elements that `partials` has for each workgroup.
    #[doc(hidden)]
    pub const PARTIALS: u64 = DIRECT_ELEMENTS;

    /// The place among the steps of a program that each of its kernels will come from.
    #[doc(hidden)]
    pub fn steps_of_kernels(program: &Program, machine: &Machine) -> Vec<usize> {
        let kernels = |step: &Step| match step {
            Step::Collective(_) if machine.pes_are_apart => 0,
            Step::Collective(own) if !is_small(program, &own.collective) => 3,
            _ => 1,
        };
        program.steps().iter().enumerate().flat_map(|(place, step)| std::iter::repeat_n(place, kernels(step))).collect()
    }
}

impl<'c> Call<'c> {
    fn new(program: &mut Program, collective: &'c Collective, machine: &Machine) -> Self {
        let (team, scalar) = (collective.team, program.buffer(collective.source.buffer).scalar);
        let (root, skips_root) = match collective.kind {
            CollectiveKind::Broadcast { root, skips_root } => (root, skips_root),
            _ => (0, false),
        };
        let [start, stride, size, root, skips_root] = [team.start, team.stride, team.size, root, skips_root.into()]
            .map(|number| program.exprs_mut().constant(number.into()));
        let points = collective.points(program);
        let count = program.product_of_sizes(&points);
        let divisor = points.last().map_or(1, |&dim| program.exprs().facts(program[dim].size).divisor);
        let vector = (machine.vector_elements(scalar.bytes()) as u64).min(1 << divisor.trailing_zeros().min(8));
        let members = Members { start, stride, size, is_repeated: collective.is_repeated };
        Self { collective, members, root, skips_root, count, vector }
    }

    fn state(&self, program: &mut Program, workgroups: Workgroups) -> State {
        let (size, range) = (u64::from(self.collective.team.size), program.exprs().range(self.count));
        let (scalar, direct) = (program.buffer(self.collective.source.buffer).scalar, DIRECT_ELEMENTS / size);
        let may_be_direct = matches!(self.collective.kind, CollectiveKind::Reduce(_)) && range.lo <= direct.into();
        let partials = may_be_direct
            .then(|| workgroups.scratch(program, "partials", scalar, range.hi.min(direct.into()) as u64 * size));
        let pes = program.pe_count();
        State { semaphores: workgroups.scratch(program, "sync", Scalar::U32, pes), partials, workgroups }
    }
}

/// Whether one workgroup is enough for a step.
fn is_small(program: &Program, collective: &Collective) -> bool {
    let bytes = program.buffer(collective.source.buffer).scalar.bytes() as u64 * u64::from(collective.team.size);
    points_between(program, &collective.points(program))[1].saturating_mul(bytes) <= ONE_WORKGROUP_BYTES
}

/// Has `lower` write each collective of a kernel, for the workitems that carry it out.
fn rewrite_in_kernels(
    program: &mut Program,
    machine: &Machine,
    mut lower: impl FnMut(&mut KernelBuilder<'_>, &Collective, &ThreadGroup, Workgroups) -> Result<(), MapError>,
) -> Result<(), Diagnostic> {
    program.rewrite_ops(|builder, op| {
        let OpKind::Collective(collective, scope) = &op.kind else { return Ok(None) };
        let ([x, y, _], workitems) = (builder.current().grid, builder.current().workitems() as u32);
        let refuse = |message: String| Diagnostic::new(op.origin.position, message);
        let group = match *scope {
            Scope::Wave(wave) if wave >= workitems.div_ceil(machine.wave_size) => {
                return Err(refuse(format!(
                    "{workitems} workitems in waves of {} have no wave {wave}",
                    machine.wave_size
                )));
            }
            Scope::Wave(wave) => ThreadGroup::wave(builder, wave, machine.wave_size),
            _ => ThreadGroup::workgroup(builder),
        };
        lower(builder, collective, &group, Workgroups([x, y])).map_err(|error| refuse(error.to_string()))?;
        Ok(Some(Vec::new()))
    })
}

/// Only the two small kernels wait, so the one between them may have any grid.
fn lower_step(program: &mut Program, collective: &Collective, machine: &Machine) -> Result<(), MapError> {
    let (name, one) = (collective.kind.name(), program.exprs_mut().constant(1));
    let call = Call::new(program, collective, machine);
    let state = call.state(program, Workgroups([one; 2]));
    if is_small(program, collective) {
        return program.kernel(name, 1, ThreadGroup::WORKITEMS, |builder| {
            let group = ThreadGroup::workgroup(builder);
            call.whole(builder, &group, &state)
        });
    }
    let synchronise = |program: &mut Program, suffix: &str| {
        program.kernel(&format!("{name}.{suffix}"), 1, machine.wave_size, |builder| {
            let group = ThreadGroup::workgroup(builder);
            call.members.as_member(builder, |builder, member| member.synchronise(builder, &group, &state))
        })
    };
    synchronise(program, "enter")?;
    let grid = call.grid(program);
    program.kernel_3d(name, [grid[0], grid[1], one], [ThreadGroup::WORKITEMS, 1, 1], |builder| {
        let group = ThreadGroup::grid(builder);
        call.members.as_member(builder, |builder, member| call.transfer(builder, &group, member))
    })?;
    synchronise(program, "leave")
}

impl Pass for LowerCollectives {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.pes().is_some()
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        if !self.applies_to(program) || machine.pes_are_apart {
            return Ok(());
        }
        rewrite_in_kernels(program, machine, |builder, collective, group, workgroups| {
            let call = Call::new(builder.program_mut(), collective, machine);
            let state = call.state(builder.program_mut(), workgroups);
            call.whole(builder, group, &state)
        })?;
        program.rewrite_steps(|program, step| match step {
            Step::Collective(CollectiveStep { collective, origin, .. }) => lower_step(program, &collective, machine)
                .map_err(|error| Diagnostic::new(origin.position, error.to_string())),
            other => {
                program.push(other);
                Ok(())
            }
        })?;
        program.prune().map_err(Diagnostic::from)
    }
}
