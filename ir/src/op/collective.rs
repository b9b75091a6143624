//! Programs that run on several processing elements, and the operations between those.

use super::{Arithmetic, View};
use crate::{CoordGraph, Dim, Origin};
use std::fmt;
use std::str::FromStr;

/// The processing elements (PEs) that a program runs on. Each runs every step, on buffers of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pes {
    /// How many there are.
    pub count: u32,
    /// Whether they may be on different devices. Kernels then take the places of the PEs' buffers as arguments.
    pub is_spread: bool,
}

impl Pes {
    /// PEs that share one device, on which the copies of a buffer lie end to end.
    pub fn together(count: u32) -> Self {
        Self { count, is_spread: false }
    }

    /// PEs that may each have a device.
    pub fn spread(count: u32) -> Self {
        Self { count, is_spread: true }
    }
}

/// The PEs `start + rank * stride`, for each rank below `size`. It is written `START,STRIDE,SIZE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    /// The PE of rank 0.
    pub start: u32,
    /// From one member to the next.
    pub stride: u32,
    /// The number of members.
    pub size: u32,
}

impl Team {
    /// All of `pes` PEs.
    pub fn world(pes: u32) -> Self {
        Self { start: 0, stride: 1, size: pes }
    }

    /// The members at the ranks that `ranks` names, or `None` if it is empty or this team lacks one.
    ///
    /// ```
    /// use ordinate_ir::Team;
    ///
    /// let odd = Team::world(8).split(Team { start: 1, stride: 2, size: 4 }).unwrap();
    /// assert_eq!(odd.split(Team { start: 1, stride: 2, size: 2 }).unwrap().members().collect::<Vec<_>>(), [3, 7]);
    /// assert_eq!(odd.split(Team { start: 1, stride: 2, size: 3 }), None);
    /// ```
    pub fn split(self, ranks: Self) -> Option<Self> {
        let last = ranks.size.checked_sub(1)?.checked_mul(ranks.stride)?.checked_add(ranks.start)?;
        let start = ranks.start.checked_mul(self.stride)?.checked_add(self.start)?;
        let stride = if ranks.size == 1 { 1 } else { ranks.stride.checked_mul(self.stride)? };
        (ranks.stride > 0 && last < self.size).then_some(Self { start, stride, size: ranks.size })
    }

    /// The rank of a PE, if it is a member.
    pub fn rank_of(self, pe: u32) -> Option<u32> {
        let distance = pe.checked_sub(self.start)?;
        distance.checked_div(self.stride).filter(|&rank| rank < self.size && rank * self.stride == distance)
    }

    /// The team of this stride and size that has `pe`, if all PEs are [divided](Collective::is_repeated) into such teams.
    pub fn around(self, pe: u32) -> Self {
        let rank = (pe / self.stride.max(1)) % self.size.max(1);
        Self { start: pe - rank * self.stride, ..self }
    }

    /// The members' PEs, by rank.
    pub fn members(self) -> impl Iterator<Item = u32> {
        (0..self.size).map(move |rank| rank.saturating_mul(self.stride).saturating_add(self.start))
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.start, self.stride, self.size)
    }
}

impl FromStr for Team {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split(',').map(|number| number.trim().parse()).collect::<Vec<_>>()[..] {
            [Ok(start), Ok(stride), Ok(size)] => Ok(Self { start, stride, size }),
            _ => Err("a team is START,STRIDE,SIZE"),
        }
    }
}

/// What a [`Collective`] leaves in each member's destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CollectiveKind {
    /// Block `i` on rank `j` is block `j` of the source on rank `i`.
    Alltoall,
    /// Block `i` is the source on rank `i`.
    Fcollect,
    /// The source on rank `root`.
    Broadcast {
        /// The rank that is read.
        root: u32,
        /// Whether the root's own destination is left as it is, as in an active set's broadcast.
        skips_root: bool,
    },
    /// The sources, combined in order of rank. So every member gets the same bits.
    Reduce(Arithmetic),
}

impl CollectiveKind {
    /// `alltoall`, `fcollect`, `broadcast` or `reduce`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Alltoall => "alltoall",
            Self::Fcollect => "fcollect",
            Self::Broadcast { .. } => "broadcast",
            Self::Reduce(_) => "reduce",
        }
    }

    /// Whether the destination has a block for each rank. If not, it may be the source.
    pub fn has_blocks(self) -> bool {
        matches!(self, Self::Alltoall | Self::Fcollect)
    }
}

/// Who carries out a collective inside a kernel, together with its like on the other PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// The whole workgroup.
    Workgroup,
    /// The wave of this number. The others neither take part nor wait.
    Wave(u32),
}

/// An operation of a team, at every point of the destination's plain dimensions. Other PEs are untouched.
///
/// No member's buffers are accessed before it arrives, or after it leaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub kind: CollectiveKind,
    /// Who takes part.
    pub team: Team,
    /// Whether all the PEs are divided into teams of that stride and size, each of which carries it out for itself. The rows of a grid
    /// of PEs are such teams, and so are its columns. `team` then starts at 0.
    pub is_repeated: bool,
    /// What is read.
    pub source: View,
    /// What is written.
    pub destination: View,
    /// The dimension that numbers the blocks, if the kind [has any](CollectiveKind::has_blocks).
    pub blocks: Option<Dim>,
}

impl Collective {
    /// A collective from its parts.
    pub fn new(kind: CollectiveKind, team: Team, [source, destination]: [View; 2], blocks: Option<Dim>) -> Self {
        Self { kind, team, is_repeated: false, source, destination, blocks }
    }

    /// The team that `pe` carries it out with, if it takes part.
    pub fn team_of(&self, pe: u32) -> Option<Team> {
        if self.is_repeated { Some(self.team.around(pe)) } else { self.team.rank_of(pe).map(|_| self.team) }
    }

    /// Whether it writes the destination on each of so many PEs.
    pub fn writes_all(&self, pes: u32) -> bool {
        (self.is_repeated || self.team.size == pes)
            && !matches!(self.kind, CollectiveKind::Broadcast { skips_root: true, .. })
    }

    /// The dimensions of one block, or of the whole if it has no blocks.
    pub fn points(&self, graph: &CoordGraph) -> Vec<Dim> {
        let is_point = |&dim: &Dim| graph[dim].role.is_plain() && Some(dim) != self.blocks;
        self.destination.path.from.iter().copied().filter(is_point).collect()
    }
}

/// A [`Collective`] between kernels, which may use the whole of each device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CollectiveStep {
    /// The operation.
    pub collective: Collective,
    /// Where it came from.
    pub origin: Origin,
}
