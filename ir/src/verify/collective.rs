//! Checks of programs for several PEs.

use super::Findings;
use crate::program::arithmetic_type;
use crate::{
    AccessMode, BufferRole, Collective, CollectiveKind, Origin, Program, Role, Scalar, Step, Team, View, limits,
};

impl Findings {
    pub(super) fn check_pes(&mut self, program: &Program) {
        let (count, nowhere) = (program.pe_count(), Origin::default());
        if !(1..=limits::PES).contains(&count) {
            self.report(&nowhere, format!("a program has 1 to {} PEs, not {count}", limits::PES));
        }
        for dim in program.dims().filter(|&dim| program[dim].role == Role::Pe) {
            if program.pes().is_none() || program.static_size(dim) != Some(count.into()) {
                let message = format!("the size of `{}` must be the number that `pes` declares", program[dim].name);
                self.report(&program[dim].origin, message);
            }
        }
        if program.pes().is_none() {
            return;
        }
        for kernel in program
            .steps()
            .iter()
            .filter_map(Step::launch)
            .filter(|kernel| program.exprs().value(kernel.grid[2]) != Some(1))
        {
            self.report(&kernel.origin, "with `pes`, a grid has at most two axes: the third counts the PEs");
        }
        for (buffer, info) in program.buffers().filter(|(_, info)| info.role.is_visible()) {
            let bytes = |buffer| program.part_bytes(buffer, &crate::Sizes::new()).ok();
            if info.alias.is_some_and(|owner| bytes(owner) != bytes(buffer)) {
                let message = format!("with `pes`, the alias `{}` must be as large as its owner", info.name);
                self.report(&program[info.dim].origin, message);
            }
        }
    }

    /// A kernel's access that reaches another PE, or synchronises with one.
    pub(super) fn check_remote(&mut self, program: &Program, origin: &Origin, view: &View, is_written: bool) {
        let info = program.buffer(view.buffer);
        if let Some(peer) = view.peer.filter(|_| info.role != BufferRole::Lds) {
            if !program.is_symmetric(view.buffer) {
                self.report(
                    origin,
                    "`at` needs `pes`, and a buffer that is not a constant; in a cluster, it reaches only LDS",
                );
            } else if program.static_size(peer) != Some(program.pe_count().into()) {
                self.report(origin, format!("`{}` names a PE, so its size must be their number", program[peer].name));
            }
            self.check_path(program, origin, &view.path.from, &[peer]);
        }
        if view.mode.synchronises() && !(is_written && info.scalar == Scalar::U32 && info.role != BufferRole::Lds) {
            self.report(origin, "`signal` and `wait` are for stores to u32 in device memory");
        }
    }

    pub(super) fn check_collective(&mut self, program: &Program, origin: &Origin, collective: &Collective) {
        let Collective { source, destination, .. } = collective;
        self.check_view(program, origin, source, false);
        self.check_view(program, origin, destination, true);
        if let Err(message) = check_team(program, collective).and_then(|()| check_views(program, collective)) {
            self.report(origin, message);
        }
    }
}

fn check_team(program: &Program, &Collective { kind, team, is_repeated, .. }: &Collective) -> Result<(), String> {
    let pes = program.pes().ok_or("a collective needs several PEs; declare them with `pes`")?.count;
    if Team::world(pes).split(team).is_none() {
        return Err(format!("the team ({team}) needs a positive stride and size, and must lie within the {pes} PEs"));
    }
    if is_repeated && (team.start > 0 || !pes.is_multiple_of(team.stride.saturating_mul(team.size))) {
        return Err(format!(
            "the {pes} PEs cannot be divided into teams of {} at a stride of {}, from PE 0",
            team.size, team.stride
        ));
    }
    match kind {
        CollectiveKind::Broadcast { root, .. } if root >= team.size => {
            Err(format!("the root is {root}, and the team's ranks end at {}", team.size - 1))
        }
        _ => Ok(()),
    }
}

fn check_views(
    program: &Program,
    Collective { kind, team, source, destination, blocks, .. }: &Collective,
) -> Result<(), String> {
    let (name, [read, written]) = (kind.name(), [source, destination].map(|view| program.buffer(view.buffer).scalar));
    let is_plain =
        |view: &View| view.peer.is_none() && view.mode == AccessMode::Plain && program.is_symmetric(view.buffer);
    if !is_plain(source) || !is_plain(destination) {
        return Err(format!("`{name}` takes plain views of buffers that are neither LDS nor constants"));
    }
    if read != written {
        return Err(format!("`{name}` cannot turn {read} into {written}"));
    }
    if let CollectiveKind::Reduce(op) = *kind {
        arithmetic_type(op, &[read.into()])?;
        op.identity(read).ok_or(crate::op::COMBINERS)?;
    }
    for &dim in source.path.from.iter().chain(&destination.path.from) {
        let (own, role) = (&program[dim].name, program[dim].role);
        match role {
            _ if program.static_size(dim) == Some(0) => {
                return Err(format!("`{name}` cannot run over `{own}`, which is empty"));
            }
            Role::Workgroup(_) | Role::Loop => {}
            Role::Linear | Role::User if destination.path.from.contains(&dim) => {}
            Role::Linear | Role::User => {
                return Err(format!("the source has dimension `{own}`, and the destination does not"));
            }
            _ => return Err(format!("`{name}` cannot run over `{own}`, a `{}` dimension", role.keyword())),
        }
    }
    let are_blocks = |&dim: &_| {
        destination.path.from.contains(&dim)
            && source.path.from.contains(&dim) == (*kind == CollectiveKind::Alltoall)
            && program[dim].role == Role::Linear
            && program.static_size(dim) == Some(team.size.into())
    };
    if blocks.is_some() != kind.has_blocks() || !blocks.iter().all(are_blocks) {
        return Err(format!(
            "blocks are numbered by a `dim` of the team's size, {}: in both views of `alltoall`, and in the destination of `fcollect`",
            team.size
        ));
    }
    match program.memory_of(source.buffer) == program.memory_of(destination.buffer) {
        true if kind.has_blocks() => Err(format!("`{name}` cannot work in place, or between parts of one buffer")),
        true if source != destination => Err(format!("in place, `{name}` must read and write the same view")),
        _ => Ok(()),
    }
}
