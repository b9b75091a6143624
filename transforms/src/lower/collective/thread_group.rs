//! The workitems that carry out a collective on one PE, and how they share its points.

use crate::analysis::define;
use crate::lower::workitems::Workitems;
use ordinate_ir::{Axis, Dim, Expr, IntoExpr, KernelBuilder, MapError, Program, Role, Term};

/// A new dimension, which `formula` [defines](define).
pub(super) fn derive(
    program: &mut Program,
    (name, size): (&str, impl IntoExpr),
    from: &[Dim],
    formula: impl for<'a> FnOnce(&[Term<'a>]) -> [Term<'a>; 2],
) -> Dim {
    let to = program.dim(name, size);
    define(program, from, to, formula);
    to
}

/// A dimension, with the starts of the paths that lead to it.
#[derive(Clone)]
pub(super) struct Index {
    pub starts: Vec<Dim>,
    pub dim: Dim,
}

pub(super) struct ThreadGroup {
    /// It is not valid in a workitem that takes no part.
    worker: Index,
    /// The width of its barrier, if that is not the workgroup's.
    width: Option<u32>,
    /// Whether each turn has a workgroup, and not an iteration of a loop.
    is_grid: bool,
}

impl ThreadGroup {
    pub const WORKITEMS: u32 = 256;
    /// The vectors that a workitem of a grid has in flight.
    pub const DEPTH: u64 = 4;

    pub fn workgroup(builder: &mut KernelBuilder<'_>) -> Self {
        let Workitems { starts, flat } = Workitems::new(builder, "worker");
        Self { worker: Index { starts, dim: flat }, width: None, is_grid: false }
    }

    pub fn wave(builder: &mut KernelBuilder<'_>, wave: u32, wave_size: u32) -> Self {
        let (Workitems { starts, flat }, first) = (Workitems::new(builder, "worker"), wave * wave_size);
        let lanes = wave_size.min(builder.current().workitems() as u32 - first);
        let lane = derive(builder.program_mut(), ("lane", lanes), &[flat], |id| {
            [id[0] % wave_size, (id[0] / wave_size).equals(wave)]
        });
        Self { worker: Index { starts, dim: lane }, width: Some(wave_size), is_grid: false }
    }

    pub fn grid(builder: &mut KernelBuilder<'_>) -> Self {
        Self { is_grid: true, ..Self::workgroup(builder) }
    }

    /// The workgroups along x of a grid that [shares](Self::share) so many points.
    pub fn turns_of_grid(program: &mut Program, count: Expr, vector: u64) -> Expr {
        program.exprs_mut().terms().of(count).div_ceil(u64::from(Self::WORKITEMS) * Self::DEPTH * vector).expr()
    }

    /// A function's callers, whose number is known only at the call. They stand as its workgroups along x.
    pub fn callers(builder: &mut KernelBuilder<'_>, width: Option<u32>) -> Self {
        let count = builder.current().grid[0];
        let dim = builder.program_mut().add_dim("caller", Role::Workgroup(Axis::X), count);
        Self { worker: Index { starts: vec![dim], dim }, width, is_grid: false }
    }

    pub fn barrier(&self, builder: &mut KernelBuilder<'_>) {
        match self.width {
            Some(width) => builder.group_barrier(width),
            None => builder.barrier(),
        }
    }

    /// Runs `body` for each index below `count`: in a loop, or in a grid along `axis`, which must be that long.
    pub fn repeat(
        &self,
        builder: &mut KernelBuilder<'_>,
        (name, count, axis): (&str, Expr, Axis),
        body: impl FnOnce(&mut KernelBuilder<'_>, Dim) -> Result<(), MapError>,
    ) -> Result<(), MapError> {
        let dim =
            builder.program_mut().add_dim(name, if self.is_grid { Role::Workgroup(axis) } else { Role::Loop }, count);
        if self.is_grid {
            return body(builder, dim);
        }
        builder.try_for_range(dim, [None; 2], &[], |builder, _| body(builder, dim).map(|()| Vec::new())).map(drop)
    }

    /// Deals out the indices below `count` in turns, as vectors to neighbouring workers.
    pub fn share(
        &self,
        builder: &mut KernelBuilder<'_>,
        count: Expr,
        vector: u64,
        body: impl FnOnce(&mut KernelBuilder<'_>, Index) -> Result<(), MapError>,
    ) -> Result<(), MapError> {
        let (workers, depth) = (builder[self.worker.dim].size, if self.is_grid { Self::DEPTH } else { 1 });
        let terms = builder.program_mut().exprs_mut().terms();
        let turns = terms.of(count).div_ceil(terms.of(workers) * (depth * vector)).expr();
        self.repeat(builder, ("turn", turns, Axis::X), |builder, turn| {
            let [deep, wide] = [("deep", depth), ("wide", vector)]
                .map(|(name, size)| builder.program_mut().add_dim(name, Role::Register, size));
            let dim = builder.program_mut().dim("share", count);
            builder.program_mut().flatten([turn, deep, self.worker.dim, wide], dim);
            body(builder, Index { starts: [&[turn], &self.worker.starts[..], &[deep, wide]].concat(), dim })
        })
    }
}
