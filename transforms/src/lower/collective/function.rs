//! A collective as a device function, which learns its team, its count and its callers only at the call.

use super::DIRECT_ELEMENTS;
use super::offload::request;
use super::phases::Call;
use super::team::{Members, State, Workgroups};
use super::thread_group::{ThreadGroup, derive};
use crate::Machine;
use ordinate_ir::{
    BufferRole, Collective, CollectiveKind, Dim, MapError, Pes, Program, Scalar, Scope, Team, View, limits,
};

/// What a library's function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CollectiveFunction {
    /// The kind and the type, or `None` for a bare synchronisation. A broadcast's own fields do not count.
    pub operation: Option<(CollectiveKind, Scalar)>,
    /// Who calls it. A wave's number does not count.
    pub scope: Scope,
}

impl CollectiveFunction {
    /// The greatest count.
    pub const MOST_ELEMENTS: i64 = 1 << 40;

    /// The most PEs of one process. A team's semaphores have room for no more.
    pub const MOST_PES: u32 = 256;

    /// The numbers that a [request](Self::request) holds.
    pub const REQUEST: [&str; 6] = ["operation", "team", "count", "source", "dest", "sync"];

    /// A program of one kernel, for [`lower_function`](crate::lower_function), that has the host carry out a collective. It stores the
    /// run-time sizes of [`REQUEST`](Self::REQUEST) to the buffer `request`, and then rings at the buffer `mailbox`.
    pub fn request(scope: Scope, name: &str, machine: &Machine) -> Result<Program, MapError> {
        let mut program = Program::new();
        let callers = program.parameter("callers", 1..=limits::WORKITEMS as i64);
        let numbers = Self::REQUEST.map(|name| program.parameter(name, 0..=i64::MAX));
        let one = program.exprs_mut().constant(1);
        let workgroups = Workgroups([one; 2]);
        let mailbox = workgroups.scratch(&mut program, "mailbox", Scalar::U32, 2);
        let words = workgroups.scratch(&mut program, "request", Scalar::I64, numbers.len());
        program.kernel(name, callers, 1, |builder| {
            let group = ThreadGroup::callers(builder, (scope != Scope::Workgroup).then_some(machine.wave_size));
            group.share(builder, one, 1, |builder, mut first| {
                let only = first.dim;
                for (place, number) in (0..).zip(numbers) {
                    first.dim = derive(builder.program_mut(), ("word", numbers.len()), &[only], |at| {
                        [at[0].sibling(place), at[0].sibling(1)]
                    });
                    let (view, value) =
                        (workgroups.view(builder.program_mut(), words, &first), builder.size(Scalar::I64, number));
                    builder.store(view, value);
                }
                Ok(())
            })?;
            request(builder, &group, (workgroups, mailbox))
        })?;
        Ok(program)
    }

    /// A program of one kernel, for [`lower_function`](crate::lower_function).
    ///
    /// Its buffers are among `source`, `dest`, `sync` and `partials`, and need only their elements' alignment. Its run-time
    /// sizes are `callers`, `start`, `stride`, `size`, `count`, `root` and `skips_root`.
    pub fn program(self, name: &str, machine: &Machine) -> Result<Program, MapError> {
        let (mut program, most) = (Program::new(), i64::from(Self::MOST_PES));
        program.set_pes(Pes::spread(Self::MOST_PES));
        let [callers, start, stride, size, count, root, skips_root] = [
            ("callers", 1..=limits::WORKITEMS as i64),
            ("start", 0..=most - 1),
            ("stride", 1..=most),
            ("size", 1..=most),
            ("count", 1..=Self::MOST_ELEMENTS),
            ("root", 0..=most - 1),
            ("skips_root", 0..=1),
        ]
        .map(|(name, range)| program.parameter(name, range));
        let semaphores = program.add_buffer("sync", BufferRole::Scratch, Scalar::U32, [most]);
        let mut state =
            State { semaphores, partials: None, workgroups: Workgroups([program.exprs_mut().constant(1); 2]) };
        let (members, width) = (
            Members { start, stride, size, is_repeated: false },
            (self.scope != Scope::Workgroup).then_some(machine.wave_size),
        );
        let collective = self.operation.map(|(kind, scalar)| {
            let (block, point) = (program.dim("block", size), program.dim("point", count));
            let mut view = |name: &str, has_blocks: bool| -> View {
                let dims: Vec<Dim> = has_blocks.then_some(block).into_iter().chain([point]).collect();
                let elements = program.product_of_sizes(&dims);
                let buffer = program.add_buffer(name, BufferRole::InOut, scalar, [elements]);
                let mut view = program.row_major(buffer, dims);
                view.max_vector = Some(1);
                view
            };
            let views = [view("source", kind == CollectiveKind::Alltoall), view("dest", kind.has_blocks())];
            if let CollectiveKind::Reduce(_) = kind {
                state.partials = Some(program.add_buffer("partials", BufferRole::Scratch, scalar, [DIRECT_ELEMENTS]));
            }
            Collective::new(kind, Team::world(1), views, kind.has_blocks().then_some(block))
        });
        program.kernel(name, callers, 1, |builder| {
            let group = ThreadGroup::callers(builder, width);
            match &collective {
                Some(collective) => {
                    Call { collective, members, root, skips_root, count, vector: 1 }.whole(builder, &group, &state)
                }
                None => members.as_member(builder, |builder, member| member.synchronise(builder, &group, &state)),
            }
        })?;
        Ok(program)
    }
}
