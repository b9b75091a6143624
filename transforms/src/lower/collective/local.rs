//! What a member does in its own memory, before and after a host moves its blocks.

use super::phases::Call;
use super::team::{Member, when};
use super::thread_group::{Index, ThreadGroup, derive};
use crate::Machine;
use ordinate_ir::{Axis, BinaryOp, Collective, CollectiveKind, Dim, KernelBuilder, MapError, Path, Program};

type Emitted = Result<(), MapError>;

impl Call<'_> {
    /// Copies the source to the destination, block by block if there are any.
    pub fn copy(&self, builder: &mut KernelBuilder<'_>, group: &ThreadGroup, member: &Member) -> Emitted {
        let copy = |builder: &mut KernelBuilder<'_>, block: Option<Dim>| {
            group.share(builder, self.count, self.vector, |builder, mut point| {
                point.starts.splice(..0, block);
                let [source, destination] = [&self.collective.source, &self.collective.destination]
                    .map(|view| self.view(builder.program_mut(), (member, view), &point, block, None));
                let value = builder.load(source?);
                builder.store(destination?, value);
                Ok(())
            })
        };
        match self.collective.blocks {
            Some(_) => group
                .repeat(builder, ("block", self.members.size, Axis::Y), |builder, block| copy(builder, Some(block))),
            None => copy(builder, None),
        }
    }

    /// The same, where the collective writes its destination.
    pub fn unpack(&self, builder: &mut KernelBuilder<'_>, group: &ThreadGroup, member: &Member) -> Emitted {
        let CollectiveKind::Broadcast { root, skips_root: true } = self.collective.kind else {
            return self.copy(builder, group, member);
        };
        let written = derive(builder.program_mut(), ("written", 1), &[member.rank], |rank| {
            [rank[0].sibling(0), rank[0].binary(BinaryOp::Ne, root)]
        });
        when(builder, Path::new([member.pe], written), |builder| self.copy(builder, group, member))
    }

    /// Combines the blocks of a reduction in order, and unpacks those of any other collective.
    fn finish(&self, builder: &mut KernelBuilder<'_>, group: &ThreadGroup, member: &Member) -> Emitted {
        let Collective { kind: CollectiveKind::Reduce(op), source, destination, .. } = self.collective else {
            return self.unpack(builder, group, member);
        };
        group.share(builder, self.count, self.vector, |builder, point| {
            let load = |builder: &mut KernelBuilder<'_>, rank: Index| {
                let point = Index { starts: [&rank.starts[..], &point.starts].concat(), dim: point.dim };
                let view = self.view(builder.program_mut(), (member, source), &point, Some(rank.dim), None)?;
                Ok(builder.load(view))
            };
            let value = self.combine(builder, *op, load, member)?;
            let view = self.view(builder.program_mut(), (member, destination), &point, None, None)?;
            builder.store(view, value);
            Ok(())
        })
    }
}

/// Appends a kernel in which each member finishes a collective from what it has received, which is the source of `own`. That of a
/// reduction has a block from each rank. Unlike a map, a kernel can leave the other PEs alone.
pub(super) fn finish(program: &mut Program, name: &str, own: &Collective, machine: &Machine) -> Emitted {
    let (call, one) = (Call::new(program, own, machine), program.exprs_mut().constant(1));
    let turns = ThreadGroup::turns_of_grid(program, call.count, call.vector);
    let grid = [turns, if own.kind.has_blocks() { call.members.size } else { one }, one];
    program.kernel_3d(name, grid, [ThreadGroup::WORKITEMS, 1, 1], |builder| {
        let group = ThreadGroup::grid(builder);
        call.members.as_member(builder, |builder, member| call.finish(builder, &group, member))
    })
}
