//! A team as transforms between PEs and ranks, and its synchronisation.

use super::thread_group::{Index, ThreadGroup, derive};
use ordinate_ir::{
    AccessMode, Axis, Buffer, BufferRole, Dim, Expr, IntoExpr, KernelBuilder, MapError, Path, Program, Role, Scalar,
    View,
};

/// A [`Team`](ordinate_ir::Team) whose numbers may be given at launch.
#[derive(Clone, Copy)]
pub(super) struct Members {
    pub start: Expr,
    pub stride: Expr,
    pub size: Expr,
    /// Whether every PE is in [such a team](ordinate_ir::Collective::is_repeated).
    pub is_repeated: bool,
}

/// What a team keeps in each member's heap.
pub(super) struct State {
    /// One for each PE, which only that PE signals. All are zero between collectives.
    pub semaphores: Buffer,
    /// Every member's elements, for a direct reduction.
    pub partials: Option<Buffer>,
    pub workgroups: Workgroups,
}

/// How many workgroups along x and y have a part each of some buffers.
#[derive(Clone, Copy)]
pub(super) struct Workgroups(pub [Expr; 2]);

impl Workgroups {
    fn axes(self, program: &Program) -> Vec<(Axis, Expr)> {
        let axes = [Axis::Y, Axis::X].map(|axis| (axis, self.0[axis as usize]));
        axes.into_iter().filter(|&(_, size)| program.exprs().value(size) != Some(1)).collect()
    }

    /// A buffer that has `length` elements for each.
    pub fn scratch(self, program: &mut Program, name: &str, scalar: Scalar, length: impl IntoExpr) -> Buffer {
        let mut shape = Vec::from_iter(self.axes(program).into_iter().map(|axis| axis.1));
        shape.push(length.into_expr(program.exprs_mut()));
        program.add_buffer(name, BufferRole::Scratch, scalar, shape)
    }

    /// The view of such a buffer that has this workgroup's part, and in it the points of `dims`.
    pub fn part(self, program: &mut Program, buffer: Buffer, dims: &[Dim]) -> View {
        let outer =
            self.axes(program).into_iter().map(|(axis, size)| program.add_dim("group", Role::Workgroup(axis), size));
        let all = Vec::from_iter(outer.chain(dims.iter().copied()));
        program.separate_view(buffer, all)
    }

    /// The same for the one element `index`.
    pub fn view(self, program: &mut Program, buffer: Buffer, index: &Index) -> View {
        let mut view = self.part(program, buffer, &[index.dim]);
        view.path.from.pop();
        view.path.from.extend(&index.starts);
        view
    }
}

/// The PE in hand, which is in the team.
pub(super) struct Member {
    pub team: Members,
    pub pe: Dim,
    pub rank: Dim,
}

impl Members {
    /// Runs `body` on the members alone.
    pub fn as_member(
        self,
        builder: &mut KernelBuilder<'_>,
        body: impl FnOnce(&mut KernelBuilder<'_>, &Member) -> Result<(), MapError>,
    ) -> Result<(), MapError> {
        let (Self { start, stride, size, is_repeated }, pes) = (self, builder.pe_count());
        let pe = builder.program_mut().add_dim("pe", Role::Pe, pes);
        // Under the test below this needs no guard, and the remainder gives it its range.
        let rank = derive(builder.program_mut(), ("rank", size), &[pe], |pe| {
            [(pe[0] - start) / stride % size, pe[0].sibling(1)]
        });
        let member = Member { team: self, pe, rank };
        if is_repeated || builder.exprs().value(size) == Some(pes.into()) {
            return body(builder, &member);
        }
        let test = derive(builder.program_mut(), ("member", 1), &[pe], |pe| {
            let distance = pe[0] - start;
            [pe[0].sibling(0), distance.ge(0) & (distance % stride).equals(0) & (distance / stride).lt(size)]
        });
        when(builder, Path::new([pe], test), |builder| body(builder, &member))
    }
}

/// Runs `body` where `test` is valid.
pub(super) fn when(
    builder: &mut KernelBuilder<'_>,
    test: Path,
    body: impl FnOnce(&mut KernelBuilder<'_>) -> Result<(), MapError>,
) -> Result<(), MapError> {
    let (holds, mut outcome) = (builder.valid(test), Ok(()));
    let then = |builder: &mut KernelBuilder<'_>| {
        outcome = body(builder);
        Vec::new()
    };
    builder.if_else(holds, then, |_| Vec::new());
    outcome
}

impl Member {
    /// The PE that has `rank`.
    pub fn pe_of(&self, program: &mut Program, rank: Dim) -> Dim {
        let (Members { start, stride, size, is_repeated }, pes) = (self.team, program.pe_count());
        if is_repeated {
            return derive(program, ("peer", pes), &[rank, self.pe], |at| {
                [(at[1] / stride / size * size + at[0]) * stride + at[1] % stride, at[0].sibling(1)]
            });
        }
        derive(program, ("peer", pes), &[rank], |rank| [(rank[0] * stride + start) % pes, rank[0].sibling(1)])
    }

    /// The rank `distance` after its own. Members that count so do not all store to one peer at once.
    pub fn rank_after(&self, program: &mut Program, distance: Dim) -> Dim {
        let size = self.team.size;
        derive(program, ("other", size), &[self.rank, distance], |at| [(at[0] + at[1]) % size, at[0].sibling(1)])
    }

    /// Signals every member, and then waits for each. Everything before it happens before everything after it, on all.
    ///
    /// A member that is ahead can signal again at once: each semaphore counts, and has one sender.
    pub fn synchronise(
        &self,
        builder: &mut KernelBuilder<'_>,
        group: &ThreadGroup,
        state: &State,
    ) -> Result<(), MapError> {
        group.barrier(builder);
        for mode in [AccessMode::Signal, AccessMode::Wait] {
            group.share(builder, self.team.size, 1, |builder, other| {
                let (peer, is_signal) = (self.pe_of(builder.program_mut(), other.dim), mode == AccessMode::Signal);
                let starts = [other.starts, vec![self.pe]].concat();
                let mut view = state.workgroups.view(
                    builder.program_mut(),
                    state.semaphores,
                    &Index { starts, dim: if is_signal { self.pe } else { peer } },
                );
                (view.mode, view.peer) = (mode, is_signal.then_some(peer));
                let one = builder.constant(Scalar::U32, 1);
                builder.store(view, one);
                Ok(())
            })?;
        }
        group.barrier(builder);
        Ok(())
    }
}
