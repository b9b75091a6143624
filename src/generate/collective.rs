//! One collective as a program.

use super::verified;
use crate::Error;
use ordinate_ir::{Buffer, BufferRole, Collective, CollectiveKind, Dim, Pes, Program, Scalar, Scope, Team};

/// One collective from `source` to `dest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CollectiveProblem {
    /// What it does.
    pub kind: CollectiveKind,
    /// The PEs that run the program.
    pub pes: Pes,
    /// Those of them that take part.
    pub team: Team,
    /// The elements of one block, or of the whole if it has no blocks. With none, the program has no step.
    pub count: u64,
    /// The type of the elements.
    pub scalar: Scalar,
    /// Who carries it out in a kernel. Without that it is a step of its own.
    pub scope: Option<Scope>,
    /// Whether `dest` is the memory of `source`.
    pub in_place: bool,
}

impl CollectiveProblem {
    /// A step of its own, of all the PEs.
    pub fn new(kind: CollectiveKind, pes: Pes, count: u64, scalar: Scalar) -> Self {
        Self { kind, pes, team: Team::world(pes.count), count, scalar, scope: None, in_place: false }
    }

    /// The elements of `source` and of `dest` on each PE.
    pub fn lengths(&self) -> [u64; 2] {
        let all = self.count.saturating_mul(self.team.size.into());
        [self.kind == CollectiveKind::Alltoall, self.kind.has_blocks()]
            .map(|has_blocks| if has_blocks { all } else { self.count })
    }

    fn buffers(&self) -> (Program, [Buffer; 2]) {
        let (mut program, [read, written]) = (Program::new(), self.lengths());
        program.set_pes(self.pes);
        let source = program.add_buffer(
            "source",
            if self.in_place { BufferRole::InOut } else { BufferRole::Input },
            self.scalar,
            [read],
        );
        let dest = program.output("dest", self.scalar, [written]);
        if self.in_place {
            program.alias(dest, source);
        }
        (program, [source, dest])
    }

    /// The program.
    pub fn program(&self) -> Result<Program, Error> {
        if self.in_place && self.kind.has_blocks() {
            return Err(Error::Argument(format!("`{}` cannot work in place", self.kind.name())));
        }
        if self.pes.count > 0 && Team::world(self.pes.count).split(self.team).is_none() {
            return Err(Error::Argument(format!(
                "the team ({}) does not lie within the {} PEs",
                self.team, self.pes.count
            )));
        }
        let (mut program, [source, dest]) = self.buffers();
        program.verify()?;
        if self.count == 0 {
            // Whatever is wrong with a call that moves one element is wrong with this one.
            return Self { count: 1, ..*self }.program().map(|_| program);
        }
        let (blocks, point) =
            (self.kind.has_blocks().then(|| program.dim("block", self.team.size)), program.dim("i", self.count));
        let dims = |blocks: Option<Dim>| Vec::from_iter(blocks.into_iter().chain([point]));
        let source = program.row_major(source, dims(blocks.filter(|_| self.kind == CollectiveKind::Alltoall)));
        let dest = if self.in_place { source.clone() } else { program.row_major(dest, dims(blocks)) };
        let collective = Collective::new(self.kind, self.team, [source, dest], blocks);
        match self.scope {
            None => program.collective(collective),
            Some(scope) => program.kernel(self.kind.name(), 1, 256, |kernel| kernel.collective_in(scope, collective)),
        }
        verified(program)
    }
}
