//! The XCC workgroup remap.

use crate::pipeline::Options;
use crate::{Machine, Pass, PassError};
use ordinate_ir::{
    Affine, Axis, CoordGraph, Diagnostic, Dim, Direction, Piece, Program, Role, Term, Transform, TransformKind,
};
use std::num::NonZeroU32;

/// Gives each die a contiguous run of the indices of `workgroup`, and returns the new Workgroup
/// dimension that stands for the hardware's id. The old one becomes Linear.
///
/// With `q = N / dies` and `r = N % dies`, hardware id `w` runs on die `x = w % dies` and gets
/// index `x*q + min(x, r) + w / dies`. That is `forward` from the new dimension to the old, or
/// `reverse` if the old one was at the downstream end of the graph.
pub fn remap_xcc(graph: &mut CoordGraph, workgroup: Dim, dies: NonZeroU32) -> Dim {
    let (name, role, size) = (graph[workgroup].name.clone(), graph[workgroup].role, graph[workgroup].size);
    let terms = graph.exprs_mut().terms();
    let (zero, one, count) = (terms.of(0), terms.of(1), terms.of(dies.get()));
    let (share, extra) = (terms.of(size) / count, terms.of(size) % count);
    let piece = |first: Term<'_>, end: Term<'_>, turns: Term<'_>, offset: Term<'_>| Piece {
        ranges: vec![first.expr()..end.expr(), zero.expr()..turns.expr()],
        map: Affine { strides: vec![turns.expr(), one.expr()], offset: offset.expr() },
    };
    // The first `extra` dies take one more turn than the rest.
    let pieces = vec![piece(zero, extra, share + 1, zero), piece(extra, count, share, extra)];
    let turns = terms.of(size).div_ceil(count).expr();

    let is_sink = |direction: Direction| graph.leaving(workgroup, direction).next().is_none();
    let downstream = is_sink(Direction::Forward) && !is_sink(Direction::Reverse);
    let hardware = graph.add_dim(&format!("{name}.hw"), role, size);
    let turn = graph.dim(&format!("{name}.turn"), turns);
    let die = graph.dim(&format!("{name}.die"), dies.get());
    let deal = Transform::new(TransformKind::Flatten, &[turn, die], &[hardware]).inverse();
    let gather = Transform::new(TransformKind::PiecewiseAffineJoin(pieces), &[die, turn], &[workgroup]);
    for transform in [deal, gather] {
        graph.add_transform(if downstream { transform.inverse() } else { transform });
    }
    graph.set_role(workgroup, Role::Linear);
    hardware
}

/// Applies [`remap_xcc`] to every Workgroup dimension along x, so that loads and stores agree.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct XccRemap {
    /// The number of dies, if not the machine's.
    pub dies: Option<NonZeroU32>,
}

impl XccRemap {
    pub(crate) const NAME: &str = "xcc-remap";

    /// The remap for this many dies.
    pub fn with_dies(dies: NonZeroU32) -> Self {
        Self { dies: Some(dies) }
    }

    pub(crate) fn from_options(options: &mut Options<'_>) -> Result<Self, PassError> {
        Ok(Self { dies: options.take("dies")? })
    }
}

impl Pass for XccRemap {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        let dies = self.dies.or(NonZeroU32::new(machine.dies)).unwrap_or(NonZeroU32::MIN);
        let workgroups: Vec<Dim> =
            program.dims().filter(|&dim| program[dim].role == Role::Workgroup(Axis::X)).collect();
        if workgroups.is_empty() {
            return Err(Diagnostic::new(
                None,
                "the program has no workgroup dimension to remap; run `tile-copy` first",
            ));
        }
        let mut replacements = Vec::new();
        for old in workgroups {
            program.origin_mut().position = program[old].origin.position;
            replacements.push((old, remap_xcc(program, old, dies)));
        }
        program.redirect_paths(&replacements);
        Ok(())
    }
}
