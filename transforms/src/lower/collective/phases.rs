//! What each kind of collective moves, and where it synchronises.

use super::DIRECT_ELEMENTS;
use super::team::{Member, Members, State, when};
use super::thread_group::{Index, ThreadGroup, derive};
use ordinate_ir::{
    Arithmetic, Axis, BinaryOp, Buffer, Collective, CollectiveKind, Dim, Expr, KernelBuilder, MapError, Path, Program,
    Role, Value, View,
};

type Emitted = Result<(), MapError>;

/// A collective, with those of its numbers that may be given at launch.
pub(super) struct Call<'c> {
    /// Only its kind and its views count.
    pub collective: &'c Collective,
    pub members: Members,
    pub root: Expr,
    pub skips_root: Expr,
    /// The points of one block.
    pub count: Expr,
    /// How many neighbouring points one workitem takes. It divides the count.
    pub vector: u64,
}

/// Runs `body` for each rank of the team, in a loop.
fn for_each_rank(
    builder: &mut KernelBuilder<'_>,
    member: &Member,
    body: impl FnOnce(&mut KernelBuilder<'_>, Index) -> Emitted,
) -> Emitted {
    let distance = builder.program_mut().add_dim("distance", Role::Loop, member.team.size);
    let other = Index { starts: vec![distance], dim: member.rank_after(builder.program_mut(), distance) };
    builder.try_for_range(distance, [None; 2], &[], |builder, _| body(builder, other).map(|()| Vec::new())).map(drop)
}

impl Call<'_> {
    /// The author's view at `point` of `block`, on the rank `on` or else on its own.
    pub fn view(
        &self,
        program: &mut Program,
        (member, view): (&Member, &View),
        point: &Index,
        block: Option<Dim>,
        on: Option<&Index>,
    ) -> Result<View, MapError> {
        let points = self.collective.points(program);
        let digits: Vec<Dim> = points.iter().map(|&dim| program.dim_like(dim)).collect();
        // The last digit also carries the point's guard to a view that has none of the others.
        let unit = program.dim("unit", 1);
        program.tile(point.dim, [&digits[..], &[unit]].concat());
        let is_outer = |dim: &&Dim| !points.contains(dim) && Some(**dim) != self.collective.blocks;
        let outer: Vec<Dim> = view.path.from.iter().filter(is_outer).copied().collect();
        let stand_in = |&dim: &Dim| match points.iter().position(|&point| point == dim) {
            Some(axis) => digits[axis],
            None => block.filter(|_| Some(dim) == self.collective.blocks).unwrap_or(dim),
        };
        let (route, stand_ins) = (program.route_of(&view.path)?, Vec::from_iter(view.path.from.iter().map(stand_in)));
        let element = program.splice(&route, &stand_ins)[0];
        let end = program.dim_like(element);
        program.flatten([element, unit], end);
        program.set_role(element, Role::Linear);
        program.set_role(end, Role::User);
        let starts = [&outer[..], &[member.pe], on.map_or(&[], |on| &on.starts), &point.starts].concat();
        let mut placed = View::new(view.buffer, Path::new(starts, end));
        (placed.max_vector, placed.peer) = (view.max_vector, on.map(|on| member.pe_of(program, on.dim)));
        Ok(placed)
    }

    fn load(
        &self,
        builder: &mut KernelBuilder<'_>,
        member: &Member,
        point: &Index,
        on: Option<&Index>,
    ) -> Result<Value, MapError> {
        let view = self.view(builder.program_mut(), (member, &self.collective.source), point, None, on)?;
        Ok(builder.load(view))
    }

    /// Any block is that of its own rank.
    fn store(
        &self,
        builder: &mut KernelBuilder<'_>,
        member: &Member,
        point: &Index,
        on: Option<&Index>,
        value: Value,
    ) -> Emitted {
        let view =
            self.view(builder.program_mut(), (member, &self.collective.destination), point, Some(member.rank), on)?;
        builder.store(view, value);
        Ok(())
    }

    /// Combines what `load` gives for each rank, in their order.
    pub fn combine(
        &self,
        builder: &mut KernelBuilder<'_>,
        op: Arithmetic,
        load: impl Fn(&mut KernelBuilder<'_>, Index) -> Result<Value, MapError>,
        member: &Member,
    ) -> Result<Value, MapError> {
        let size = self.members.size;
        let zero =
            derive(builder.program_mut(), ("first", size), &[member.pe], |pe| [pe[0].sibling(0), pe[0].sibling(1)]);
        let first = load(builder, Index { starts: Vec::new(), dim: zero })?;
        let others = (builder.program_mut().exprs_mut().terms().of(size) - 1).max(1).expr();
        let number = builder.program_mut().add_dim("number", Role::Loop, others);
        let rank = derive(builder.program_mut(), ("rank", size), &[number], |number| {
            [number[0] + 1, (number[0] + 1).lt(size)]
        });
        let last = builder.try_for_range(number, [None; 2], &[first], |builder, so_far| {
            let value = load(builder, Index { starts: vec![number], dim: rank })?;
            let (exists, next) = (builder.valid(Path::new([number], rank)), builder.arithmetic(op, [so_far[0], value]));
            Ok::<_, MapError>(vec![builder.select(exists, next, so_far[0])])
        })?;
        Ok(last[0])
    }

    /// The points that one member shares among its workers: all, or where each takes a segment, that.
    fn own_count(&self, program: &mut Program) -> Expr {
        let terms = program.exprs_mut().terms();
        // With full vectors these are whole cache lines, so that no two members write to one.
        let grain = self.vector * 8;
        let segment = terms.of(self.count).div_ceil(terms.of(self.members.size) * grain) * grain;
        if self.collective.kind.has_blocks() { self.count } else { segment.expr() }
    }

    /// The workgroups along x and y of a kernel that makes the whole [`transfer`](Self::transfer).
    pub fn grid(&self, program: &mut Program) -> [Expr; 2] {
        let own = self.own_count(program);
        let turns = ThreadGroup::turns_of_grid(program, own, self.vector);
        let one = program.exprs_mut().constant(1);
        [turns, if self.collective.kind == CollectiveKind::Alltoall { self.members.size } else { one }]
    }

    /// All that happens between the two synchronisations, unless a reduction is direct.
    pub fn transfer(&self, builder: &mut KernelBuilder<'_>, group: &ThreadGroup, member: &Member) -> Emitted {
        let (own, size) = (self.own_count(builder.program_mut()), self.members.size);
        if self.collective.kind == CollectiveKind::Alltoall {
            return group.repeat(builder, ("distance", size, Axis::Y), |builder, distance| {
                let other = Index { starts: vec![distance], dim: member.rank_after(builder.program_mut(), distance) };
                group.share(builder, own, self.vector, |builder, point| {
                    let in_block = Index { starts: [&other.starts[..], &point.starts].concat(), dim: point.dim };
                    let block = self.view(
                        builder.program_mut(),
                        (member, &self.collective.source),
                        &in_block,
                        Some(other.dim),
                        None,
                    )?;
                    let value = builder.load(block);
                    self.store(builder, member, &point, Some(&other), value)
                })
            });
        }
        group.share(builder, own, self.vector, |builder, mut point| {
            // No other member touches this segment on any PE, so the destination may be the source. The last may be short.
            if !self.collective.kind.has_blocks() {
                let whole = builder.program_mut().dim("point", self.count);
                builder.program_mut().flatten([member.rank, point.dim], whole);
                point.dim = whole;
            }
            let (root, skips_root) = (self.root, self.skips_root);
            let value = match self.collective.kind {
                CollectiveKind::Reduce(op) => {
                    self.combine(builder, op, |builder, rank| self.load(builder, member, &point, Some(&rank)), member)?
                }
                CollectiveKind::Broadcast { .. } => {
                    let dim = derive(builder.program_mut(), ("root", size), &[member.pe], |pe| {
                        [pe[0].sibling(root) % size, pe[0].sibling(1)]
                    });
                    self.load(builder, member, &point, Some(&Index { starts: Vec::new(), dim }))?
                }
                _ => self.load(builder, member, &point, None)?,
            };
            for_each_rank(builder, member, |builder, Index { starts, dim }| {
                let dim = derive(builder.program_mut(), ("written", size), &[dim], |rank| {
                    [rank[0], rank[0].binary(BinaryOp::Ne, root) | rank[0].sibling(skips_root).equals(0)]
                });
                self.store(builder, member, &point, Some(&Index { starts, dim }), value)
            })
        })
    }

    /// Each member gives all the others its elements, and combines them for itself.
    fn reduce_directly(
        &self,
        builder: &mut KernelBuilder<'_>,
        group: &ThreadGroup,
        member: &Member,
        (op, state, partials): (Arithmetic, &State, Buffer),
    ) -> Emitted {
        let (count, room) = (self.count, *builder.buffer(partials).shape.last().expect("it has an axis of elements"));
        let partial = |builder: &mut KernelBuilder<'_>, rank: Dim, starts: &[Dim], point: &Index| {
            let dim = derive(builder.program_mut(), ("partial", room), &[rank, point.dim], |at| {
                [at[0] * count + at[1], (at[0] * count + at[1]).lt(room)]
            });
            let mut view = state.workgroups.view(
                builder.program_mut(),
                partials,
                &Index { starts: [&[member.pe], starts, &point.starts].concat(), dim },
            );
            view.max_vector = self.collective.source.max_vector;
            view
        };
        group.share(builder, count, self.vector, |builder, point| {
            let value = self.load(builder, member, &point, None)?;
            for_each_rank(builder, member, |builder, other| {
                let mut view = partial(builder, member.rank, &other.starts, &point);
                view.peer = Some(member.pe_of(builder.program_mut(), other.dim));
                builder.store(view, value);
                Ok(())
            })
        })?;
        member.synchronise(builder, group, state)?;
        group.share(builder, count, self.vector, |builder, point| {
            let load = |builder: &mut KernelBuilder<'_>, rank: Index| {
                let view = partial(builder, rank.dim, &rank.starts, &point);
                Ok(builder.load(view))
            };
            let value = self.combine(builder, op, load, member)?;
            self.store(builder, member, &point, None, value)
        })?;
        group.barrier(builder);
        Ok(())
    }

    /// The collective from start to end, in the kernel in hand.
    pub fn whole(&self, builder: &mut KernelBuilder<'_>, group: &ThreadGroup, state: &State) -> Emitted {
        self.members.as_member(builder, |builder, member| {
            member.synchronise(builder, group, state)?;
            let in_segments = |builder: &mut KernelBuilder<'_>| {
                self.transfer(builder, group, member).and_then(|()| member.synchronise(builder, group, state))
            };
            let (CollectiveKind::Reduce(op), Some(partials)) = (self.collective.kind, state.partials) else {
                return in_segments(builder);
            };
            let is_direct = (builder.program_mut().exprs_mut().terms().of(self.count) * self.members.size)
                .le(DIRECT_ELEMENTS)
                .expr();
            if builder.exprs().value(is_direct) == Some(1) {
                return self.reduce_directly(builder, group, member, (op, state, partials));
            }
            let [small, large] = [1, 0].map(|wanted| {
                let test = derive(builder.program_mut(), ("method", 1), &[member.pe], |pe| {
                    [pe[0].sibling(0), pe[0].sibling(is_direct).equals(wanted)]
                });
                Path::new([member.pe], test)
            });
            when(builder, small, |builder| self.reduce_directly(builder, group, member, (op, state, partials)))?;
            when(builder, large, in_segments)
        })
    }
}
