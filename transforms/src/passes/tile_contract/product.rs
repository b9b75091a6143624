//! A map with a contraction, read as a batch of matrix products.

use crate::Machine;
use crate::passes::tensor::{Addresses, Group, Misfit, Strides, common_domain, first_store};
use ordinate_ir::{
    ContractHints, Dim, IndexBit, MapError, MatrixInstruction, Op, OpKind, Program, Scalar, TensorMap, View,
};

pub(super) fn contraction(map: &TensorMap) -> Option<&Op> {
    map.ops().iter().find(|op| matches!(op.kind, OpKind::Contract(..)))
}

/// The dimensions of a contraction, by which of its factors have them.
pub(crate) struct Shape {
    views: [View; 2],
    batch: Vec<Dim>,
    own: [Vec<Dim>; 2],
    summed: Vec<Dim>,
    pub(super) scalar: Scalar,
    pub(super) hints: ContractHints,
}

impl Shape {
    pub fn of(program: &Program, map: &TensorMap) -> Result<Self, Misfit> {
        let mut others = map.ops().iter().filter(|op| !matches!(op.kind, OpKind::Contract(..)));
        let is_alone = others.clone().count() + 1 == map.ops().len()
            && others.clone().all(|op| !matches!(op.kind, OpKind::Dft(..) | OpKind::Relabel(_)));
        let Some(Op { kind: OpKind::Contract(over, hints), operands, .. }) = contraction(map).filter(|_| is_alone)
        else {
            return Err(Misfit::Shape("beside one `contract`, a map has only pointwise operations"));
        };
        let load = |factor: usize| {
            let op = map.ops().iter().find(|op| op.results.contains(&operands[factor]) && op.operands.is_empty());
            op.and_then(|op| op.kind.view()).cloned()
        };
        let is_shared = others.any(|op| op.operands.iter().any(|value| operands.contains(value)));
        let (Some(a), Some(b), false) = (load(0), load(1), is_shared) else {
            return Err(Misfit::Shape("the factors of a `contract` are plain loads that nothing else uses"));
        };
        let (domain, views) = (common_domain(program, map, operands)?, [a, b]);
        let having = |wanted: &[[bool; 2]]| -> Vec<Dim> {
            let has = |dim: &Dim| views.each_ref().map(|view| view.path.from.contains(dim) && !over.contains(dim));
            domain.iter().copied().filter(|dim| wanted.contains(&has(dim))).collect()
        };
        if domain.iter().any(|dim| over.contains(dim)) {
            return Err(Misfit::Shape("what follows a `contract` cannot run over a dimension that it sums over"));
        }
        Ok(Self {
            batch: having(&[[true, true], [false, false]]),
            own: [having(&[[true, false]]), having(&[[false, true]])],
            summed: over.iter().copied().filter(|&dim| program.static_size(dim) != Some(1)).collect(),
            scalar: map.type_of(operands[0]).scalar,
            hints: *hints,
            views,
        })
    }
}

/// One of the two matrices that are multiplied.
pub(super) struct Factor {
    pub view: View,
    /// Its axis of the result.
    pub own: Group,
    /// Whether it runs through memory faster along the sum than along its own axis.
    pub is_along_sum: bool,
    /// The elements along that faster axis that one aligned access can move.
    pub vector: u64,
}

pub(super) struct Product {
    /// The instruction's `a` and `b`.
    pub factors: [Factor; 2],
    /// Whether those are the contraction's second and first.
    pub is_swapped: bool,
    pub batch: Group,
    pub summed: Group,
    pub scalar: Scalar,
    /// The size of an element of the first store.
    pub stored_bytes: usize,
    /// Its sizes are in the instruction's order too.
    pub hints: ContractHints,
}

fn fastest(group: &[Dim], strides: &Strides) -> u64 {
    group.iter().map(|&dim| strides.slowness(dim)).min().unwrap_or(u64::MAX)
}

/// Whether a store of the instruction's sums is better if neighbours in memory differ in `m` than in `n`.
fn prefers_rows(instruction: &MatrixInstruction) -> bool {
    let sums = instruction.fragments[2];
    sums.registers.first() == Some(&IndexBit::M(0))
}

impl Product {
    pub fn new(
        program: &mut Program,
        map: &TensorMap,
        shape: Shape,
        instruction: &MatrixInstruction,
        machine: &Machine,
    ) -> Result<Self, MapError> {
        let Shape { views, batch, own, summed, scalar, mut hints } = shape;
        let mut addresses = Addresses::new(program);
        let strides = [addresses.strides(&views[0])?, addresses.strides(&views[1])?];
        let stored = first_store(map).map(|view| addresses.strides(view)).transpose()?.unwrap_or_default();
        let leader = usize::from(fastest(&summed, &strides[1]) < fastest(&summed, &strides[0]));
        let summed = Group::new(program, summed, &strides[leader]);
        let mut factor = |side: usize| {
            let (view, own) = (views[side].clone(), Group::new(program, own[side].clone(), &strides[side]));
            let is_along_sum = fastest(&summed.members, &strides[side]) <= fastest(&own.members, &strides[side]);
            let along = if is_along_sum { &summed } else { &own }.members.last();
            let aligned = along.map_or(Ok(1), |&dim| Addresses::new(program).aligned_run(&view, dim))?;
            let vector = aligned.min(machine.vector_elements(scalar.bytes()) as u64);
            Ok::<_, MapError>(Factor { view, own, is_along_sum, vector })
        };
        let mut factors = [factor(0)?, factor(1)?];
        let is_swapped = (fastest(&own[0], &stored) < fastest(&own[1], &stored)) != prefers_rows(instruction);
        if is_swapped {
            factors.swap(0, 1);
            hints.tile.iter_mut().for_each(|tile| tile.swap(0, 1));
            hints.waves.iter_mut().for_each(|waves| waves.swap(0, 1));
        }
        let stored_bytes = first_store(map).map_or(4, |view| program.buffer(view.buffer).scalar.bytes());
        Ok(Self {
            factors,
            is_swapped,
            batch: Group::new(program, batch, &stored),
            summed,
            scalar,
            stored_bytes,
            hints,
        })
    }
}
