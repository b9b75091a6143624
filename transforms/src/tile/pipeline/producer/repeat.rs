//! The producer's own code: the loops around each fill, and whatever their bounds and the copies' indices are computed from.

use crate::analysis::{Definitions, define};
use crate::tile::pipeline::Iteration;
use crate::tile::pipeline::expand::Renamed;
use ordinate_ir::limits::PRODUCER_WORKITEMS;
use ordinate_ir::{
    AccessMode, Block, Buffer, Dim, Kernel, KernelBuilder, MapError, Op, OpKind, Path, Program, Role, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a producer does in each iteration of one loop, or once before it.
pub(super) struct Fill {
    pub ring: Dim,
    pub is_before: bool,
    /// The results of the exchanges that it takes the place of.
    pub serves: Vec<Value>,
    /// Bulk and asynchronous copies, each with the indices of its Data dimensions.
    pub copies: Vec<(OpKind, Vec<Value>)>,
}

/// One kernel as it was, and what its producer has taken on so far.
pub(super) struct Repeater<'k> {
    pub kernel: &'k Kernel,
    pub definitions: Definitions<'k>,
    pub invariant: FxHashSet<Buffer>,
    /// By the first result of their loops.
    pub fills: FxHashMap<Value, Vec<Fill>>,
}

fn is_of_workitem(program: &Program, dims: &[Dim]) -> bool {
    dims.iter().any(|&dim| matches!(program[dim].role, Role::Workitem(_)))
}

/// `path` for the workitem that one of the producer's stands in for, in that `part` of the workgroup.
fn for_part(program: &mut Program, path: &Path, part: usize) -> Result<Path, MapError> {
    let stand_in = |&dim: &Dim| {
        if !is_of_workitem(program, &[dim]) {
            return dim;
        }
        let (size, count) = (program[dim].size, PRODUCER_WORKITEMS as usize);
        let other = program.dim("served", size);
        define(program, &[dim], other, |id| [id[0] % count + part * count, id[0].sibling(1)]);
        other
    };
    let stand_ins = Vec::from_iter(path.from.iter().map(stand_in));
    if stand_ins == path.from {
        return Ok(path.clone());
    }
    let route = program.route_of(path)?;
    Ok(Path::new(&path.from, program.splice(&route, &stand_ins)[0]))
}

impl<'k> Repeater<'k> {
    /// All that `values` are computed from, unless a producer cannot do that.
    fn sources(&self, values: impl IntoIterator<Item = Value>) -> Option<FxHashSet<Value>> {
        let (mut pending, mut found) = (Vec::from_iter(values), FxHashSet::default());
        while let Some(value) = pending.pop() {
            if !found.insert(value) {
                continue;
            }
            let Some(op) = self.definitions.of(value) else {
                let carrying = |op: &Op| {
                    let OpKind::For(_, body) = &op.kind else { return None };
                    body.parameters
                        .iter()
                        .position(|&own| own == value)
                        .map(|place| [op.operands[place], body.yields[place]])
                };
                pending.extend(self.kernel.body.all_ops().find_map(carrying)?);
                continue;
            };
            let is_pure = match &op.kind {
                OpKind::Load(view) => {
                    [AccessMode::Plain, AccessMode::Bytes].contains(&view.mode) && self.invariant.contains(&view.buffer)
                }
                other => other.is_elementwise() || matches!(other, OpKind::Coordinate(..) | OpKind::Valid(_)),
            };
            pending.extend(is_pure.then_some(&op.operands)?);
        }
        Some(found)
    }

    pub fn can_compute(&self, values: impl IntoIterator<Item = Value>) -> bool {
        self.sources(values).is_some()
    }

    /// The paths that `values` come from, if a producer can compute them and they are the same in all workitems.
    pub fn uniform_paths(&self, program: &Program, values: impl IntoIterator<Item = Value>) -> Option<Vec<&'k Path>> {
        let paths =
            Vec::from_iter(self.sources(values)?.into_iter().filter_map(|own| self.definitions.of(own)?.kind.path()));
        paths.iter().all(|path| !is_of_workitem(program, &path.from)).then_some(paths)
    }

    fn fills_of(&self, op: &Op) -> &[Fill] {
        op.results.first().and_then(|first| self.fills.get(first)).map_or(&[], Vec::as_slice)
    }

    fn has_fill(&self, op: &Op) -> bool {
        op.kind.blocks().into_iter().flat_map(Block::all_ops).chain([op]).any(|op| !self.fills_of(op).is_empty())
    }

    /// Appends the producer.
    pub fn produce(&self, builder: &mut KernelBuilder<'_>) -> Result<(), MapError> {
        let copies = || self.fills.values().flatten().flat_map(|fill| &fill.copies);
        let bounds = self.kernel.body.all_ops().filter(|op| self.has_fill(op)).flat_map(Op::bounds).flatten();
        let needed = self.sources(bounds.chain(copies().flat_map(|copy| copy.1.iter().copied()))).unwrap_or_default();
        let parts = if copies().all(|copy| copy.0.is_bulk()) { 1 } else { self.kernel.block[0] / PRODUCER_WORKITEMS };
        let (mut known, mut outcome) = (vec![Renamed::default(); parts as usize], Ok(()));
        builder
            .region(OpKind::Producer, |builder| outcome = self.repeat(builder, &self.kernel.body, &needed, &mut known));
        outcome
    }

    /// Appends the producer's share of a block. `known` has what stands for each value, in each part of the workgroup.
    fn repeat(
        &self,
        builder: &mut KernelBuilder<'_>,
        block: &Block,
        needed: &FxHashSet<Value>,
        known: &mut [Renamed],
    ) -> Result<(), MapError> {
        for op in &block.ops {
            if let OpKind::For(head, body) = &op.kind
                && self.has_fill(op)
            {
                let places = Vec::from_iter(
                    (0..body.parameters.len()).filter(|&place| needed.contains(&body.parameters[place])),
                );
                let of = |values: &[Value], known: &[Renamed]| {
                    Vec::from_iter(known.iter().flat_map(|own| places.iter().map(|&place| own[&values[place]])))
                };
                let fill = |builder: &mut KernelBuilder<'_>, known: &[Renamed], is_before: bool| {
                    let mut fills = self.fills_of(op).iter().filter(|fill| fill.is_before == is_before);
                    fills.try_for_each(|fill| fill.start(builder, known))
                };
                fill(builder, known, true)?;
                let bounds = op.bounds().map(|bound| bound.map(|bound| known[0][&bound]));
                builder.try_for_range(head.dim, bounds, &of(&op.operands, known), |builder, carried| {
                    for (own, carried) in known.iter_mut().zip(carried.chunks(places.len().max(1))) {
                        own.extend(places.iter().map(|&place| body.parameters[place]).zip(carried.iter().copied()));
                    }
                    self.repeat(builder, body, needed, known)?;
                    fill(builder, known, false)?;
                    Ok::<_, MapError>(of(&body.yields, known))
                })?;
            } else if op.results.iter().any(|own| needed.contains(own)) {
                for (part, known) in known.iter_mut().enumerate() {
                    let mut op = op.clone();
                    if let Some(path) = op.kind.path_mut() {
                        *path = for_part(builder.program_mut(), path, part)?;
                    }
                    builder.repeat(&op, known);
                }
            }
        }
        Ok(())
    }
}

impl Fill {
    pub fn new(program: &mut Program, stages: u32, is_before: bool) -> Self {
        Self { ring: program.add_dim("ring", Role::Loop, stages), is_before, serves: Vec::new(), copies: Vec::new() }
    }

    /// Takes the place of the exchange with this result. Returns the iteration whose stage is to be read.
    pub fn serve(&mut self, exchanged: Value) -> Iteration {
        self.serves.push(exchanged);
        Iteration { counter: Some(self.ring), ahead: 0 }
    }

    fn start(&self, builder: &mut KernelBuilder<'_>, known: &[Renamed]) -> Result<(), MapError> {
        let mut copies = Vec::new();
        for (kind, indices) in &self.copies {
            for (part, known) in known.iter().enumerate().take(if kind.is_bulk() { 1 } else { known.len() }) {
                let mut kind = kind.clone();
                for path in kind.paths_mut() {
                    *path = for_part(builder.program_mut(), path, part)?;
                }
                copies.push((kind, Vec::from_iter(indices.iter().map(|own| known[own]))));
            }
        }
        builder.region(
            |block| OpKind::Fill(self.ring, block),
            |builder| copies.into_iter().for_each(|(kind, indices)| _ = builder.op(kind, &indices)),
        );
        Ok(())
    }
}
