//! The meaning of a collective.

use super::element::Element;
use super::memory::Array;
use super::{Heap, Outcome, ReferenceError, elementwise, fault, in_bounds};
use crate::{
    Collective, CollectiveKind, Diagnostic, Dim, Origin, Program, Sizes, Team, View, count_points, limits,
    try_for_each_point,
};

/// The most elements that a PE gets from the others at a time.
const EXCHANGED: usize = 1 << 18;

/// The PEs of other processes, each of which evaluates its own part of a program.
pub trait OtherPes {
    /// The PE of this process.
    fn pe(&self) -> u32;

    /// Gives each member of `team` one of `messages`, and returns what each gave. All must name the same `deed`.
    fn exchange(&self, team: Team, deed: &str, messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, String>;
}

/// Each team that carries out a collective.
pub(super) fn teams(collective: &Collective, pes: u32) -> impl Iterator<Item = Team> {
    (0..pes).filter_map(|pe| collective.team_of(pe).filter(|team| team.start == pe))
}

pub(super) struct Call<'a> {
    pub program: &'a Program,
    pub collective: &'a Collective,
    pub origin: &'a Origin,
    pub sizes: &'a Sizes,
    /// The index of a dimension that belongs to the enclosing kernel.
    pub outer: &'a dyn Fn(Dim) -> i128,
}

impl Call<'_> {
    /// The view's element at each point of each block. It is the same on every PE.
    fn elements(&self, view: &View) -> Result<Vec<Option<usize>>, ReferenceError> {
        let Self { program, collective, origin, sizes, outer } = *self;
        let dims: Vec<Dim> = collective.blocks.into_iter().chain(collective.points(program)).collect();
        let shape =
            dims.iter().map(|&dim| program.exprs().eval(program[dim].size, sizes)).collect::<Result<Vec<_>, _>>()?;
        if count_points(&shape) > limits::REFERENCE_POINTS {
            let message = format!("the reference evaluates a collective of up to {} points", limits::REFERENCE_POINTS);
            return Err(ReferenceError::TooLarge(Diagnostic::new(origin.position, message)));
        }
        let info = program.buffer(view.buffer);
        let length = program.part_bytes(view.buffer, sizes)? as usize / info.scalar.bytes();
        let mut map = program.map(&program.route_of(&view.path)?)?.bind(sizes)?;
        let (mut elements, mut own) = (Vec::new(), Vec::new());
        try_for_each_point(&shape, |point| {
            let index =
                |dim: &Dim| dims.iter().position(|other| other == dim).map_or_else(|| outer(*dim), |axis| point[axis]);
            own.clear();
            own.extend(view.path.from.iter().map(index));
            let check = |index: i128| {
                let outside =
                    || format!("at {point:?} it reaches element {index} of `{}`, which has {length}", info.name);
                in_bounds(index, length).ok_or_else(|| fault(origin, outside()))
            };
            elements.push(map.eval(&own)?.map(|image| check(image[0])).transpose()?);
            Ok::<_, ReferenceError>(())
        })?;
        Ok(elements)
    }

    /// What a rank's destination gets at a point of `block`, from what `get` finds at a block of a rank's source.
    fn value(&self, (rank, block): (usize, usize), mut get: impl FnMut(usize, usize) -> Element) -> Option<Element> {
        let scalar = self.program.buffer(self.collective.source.buffer).scalar;
        match self.collective.kind {
            CollectiveKind::Alltoall | CollectiveKind::Fcollect => Some(get(block, rank)),
            CollectiveKind::Broadcast { root, skips_root } => {
                (!skips_root || rank != root as usize).then(|| get(root as usize, 0))
            }
            CollectiveKind::Reduce(op) => (0..self.collective.team.size as usize)
                .map(|rank| get(rank, 0))
                .reduce(|a, b| elementwise::combine(op, scalar, a, b)),
        }
    }

    /// The elements of the source and of the destination, and the points of one block.
    fn both(&self) -> Outcome<([Vec<Option<usize>>; 2], usize)> {
        let Collective { kind, team, source, destination, .. } = self.collective;
        let both = [self.elements(source)?, self.elements(destination)?];
        let points = both[1].len() / if kind.has_blocks() { team.size as usize } else { 1 };
        Ok((both, points.max(1)))
    }

    /// Carries it out for each of `teams`. `heaps` has one for each PE.
    pub fn run(&self, teams: impl IntoIterator<Item = Team>, heaps: &mut [Heap]) -> Outcome {
        let (program, Collective { source, destination, .. }) = (self.program, self.collective);
        let ([from, to], points) = self.both()?;
        for members in teams.into_iter().map(|team| Vec::from_iter(team.members().map(|pe| pe as usize))) {
            for (place, &element) in to.iter().enumerate().filter(|(_, element)| element.is_some()) {
                let mut get = |rank: usize, block: usize| {
                    heaps[members[rank]].read(program, source, from[block * points + place % points], self.origin)
                };
                let values =
                    Vec::from_iter((0..members.len()).map(|rank| self.value((rank, place / points), &mut get)));
                for (&pe, value) in members.iter().zip(values) {
                    value.into_iter().for_each(|value| heaps[pe].write(program, destination, element, value));
                }
            }
        }
        Ok(())
    }

    /// Carries out one PE's part, a few points at a time. `place` tells it from the program's other collectives.
    pub fn run_apart(&self, others: &dyn OtherPes, place: &str, heap: &mut Heap) -> Outcome {
        let (program, Collective { kind, source, destination, .. }) = (self.program, self.collective);
        let Some(team) = self.collective.team_of(others.pe()) else { return Ok(()) };
        let (([from, to], points), scalar) = (self.both()?, program.buffer(source.buffer).scalar);
        let (rank, size) = (team.rank_of(others.pe()).unwrap_or(0) as usize, team.size as usize);
        let deed = format!("evaluate the reference's `{}` {place}", kind.name());
        for first in (0..points).step_by(EXCHANGED.div_ceil(size)) {
            let some = first..points.min(first + EXCHANGED.div_ceil(size));
            let message = |other: usize| {
                let start = if kind.has_blocks() { other * points } else { 0 };
                let read = some.clone().map(|point| heap.read(program, source, from[start + point], self.origin));
                Array::new(scalar, read).encoded()
            };
            let received = others.exchange(team, &deed, (0..size).map(message).collect());
            let received = received.map_err(|message| fault(self.origin, message))?;
            let received = Vec::from_iter(received.iter().map(|bytes| Array::decoded(scalar, some.len(), bytes)));
            for (block, point) in (0..to.len() / points).flat_map(|block| some.clone().map(move |point| (block, point)))
            {
                let value = self.value((rank, block), |other, _| received[other].get(point - first));
                value.into_iter().for_each(|value| heap.write(program, destination, to[block * points + point], value));
            }
        }
        Ok(())
    }
}
