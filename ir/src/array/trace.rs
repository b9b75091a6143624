//! The record of what has been done with tensors.

use crate::op::formula::{formula, range_of};
use crate::words::commas;
use crate::{
    Arithmetic, AtomicOp, Buffer, DftDirection, Evaluator, Expr, Exprs, Interval, OpKind, Program, Scalar, Sizes,
    try_for_each_point,
};
use indexmap::IndexMap;
use std::panic::Location;

/// A longer formula is computed as a value, and is no part of an address.
const LONGEST_FORMULA: u64 = 256;
/// The most points at which a formula is tried.
const MOST_TRIED: i128 = 1 << 17;

/// What a [`Source::At`] gives where an index leaves its axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outside {
    /// That does not happen.
    Never,
    Zero,
    /// Anything, since a `select` leaves it out.
    Unused,
}

/// How a tensor's elements come about. Other tensors are named by their places in [`Trace::nodes`], and come earlier.
#[derive(Clone)]
pub(super) enum Source {
    Buffer(Buffer),
    Constant(u128),
    /// It is never negative.
    Size(Expr),
    /// The index along its only axis.
    Range,
    Elementwise(OpKind, Vec<usize>),
    /// For each axis of the operand, which of this one's it is, unless its size is 1.
    Axes(usize, Vec<Option<usize>>),
    /// The operand's elements, in their order.
    Reshape(usize),
    /// The operand at one index for each of its axes, each with whether it may leave the axis. The indices broadcast.
    At(usize, Vec<(usize, bool)>, Outside),
    /// An operation along some axes of the operand, which is given its dimensions later.
    Along(OpKind, usize, Vec<usize>),
    /// The sums of products along some axes. The operands have this one's rank.
    Product([usize; 2], Vec<usize>),
    /// `base`, with `values` stored at `indices`, or combined with what is there.
    Scatter {
        base: usize,
        indices: Vec<usize>,
        values: usize,
        op: Option<AtomicOp>,
    },
    Dft(usize, Vec<usize>, DftDirection),
}

#[derive(Clone)]
pub(super) struct Node {
    pub scalar: Scalar,
    pub shape: Vec<Expr>,
    pub source: Source,
    /// Its elements over the [`variables`] of its shape, if they are integers that follow from those alone.
    pub formula: Option<Expr>,
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    pub program: Program,
    pub nodes: Vec<Node>,
    pub outputs: IndexMap<usize, Buffer>,
    /// The first mistake. Nothing is built after it.
    pub error: Option<(String, &'static Location<'static>)>,
}

/// What stands for the index along each axis in a formula.
pub(super) fn variables(exprs: &mut Exprs, shape: &[Expr]) -> Vec<Expr> {
    let variable = |(axis, &size): (usize, &Expr)| match exprs.range(size).hi {
        ..=1 => exprs.constant(0),
        most => exprs.variable(&format!("axis {axis}"), Interval::new(0, most - 1)),
    };
    shape.iter().enumerate().map(variable).collect()
}

/// By trying every point, if there are few. Models work out their masks so, from positions that are only a range.
fn is_zero_everywhere(exprs: &Exprs, formula: Expr) -> bool {
    let symbols = exprs.symbols_in(&[formula]);
    let ranges = Vec::from_iter(symbols.iter().map(|&own| exprs.range(own)));
    let shape = Vec::from_iter(ranges.iter().map(|own| own.hi - own.lo + 1));
    let is_small = shape.iter().fold(1, |points: i128, &own| points.saturating_mul(own)) <= MOST_TRIED;
    let Some(mut evaluator) = Evaluator::new(exprs, &symbols, &[formula], &Sizes::new()).ok().filter(|_| is_small)
    else {
        return false;
    };
    let is_zero = |point: &[i128]| {
        let point = Vec::from_iter(point.iter().zip(&ranges).map(|(index, range)| index + range.lo));
        matches!(evaluator.eval(&point), Ok([0])).then_some(()).ok_or(())
    };
    try_for_each_point(&shape, is_zero).is_ok()
}

impl Node {
    /// Its formula at a point of a shape that it broadcasts to.
    pub fn formula_at(&self, exprs: &mut Exprs, point: &[Expr]) -> Option<Expr> {
        let own =
            variables(exprs, &self.shape).into_iter().zip(point[point.len() - self.shape.len()..].iter().copied());
        let replacements = Vec::from_iter(own.filter(|own| exprs.value(own.0).is_none()));
        Some(exprs.substitute(&[self.formula?], &replacements)[0])
    }
}

impl Trace {
    pub fn add(&mut self, scalar: Scalar, shape: Vec<Expr>, source: Source) -> usize {
        let formula = (scalar.is_integer() || scalar == Scalar::Bool).then(|| self.formula(scalar, &shape, &source));
        let (exprs, room) = (self.program.exprs(), range_of(scalar));
        let fits = |&own: &Expr| exprs.range(own).hull(room) == room && exprs.tree_size(own) <= LONGEST_FORMULA;
        let formula = formula.flatten().filter(fits);
        let constant =
            formula.and_then(|own| exprs.value(own)).map(|own| Source::Constant(scalar.truncate(own.cast_unsigned())));
        self.nodes.push(Node { scalar, shape, source: constant.unwrap_or(source), formula });
        self.nodes.len() - 1
    }

    fn formula(&mut self, scalar: Scalar, shape: &[Expr], source: &Source) -> Option<Expr> {
        let (nodes, exprs) = (&self.nodes, self.program.exprs_mut());
        let (point, zero) = (variables(exprs, shape), exprs.constant(0));
        match source {
            Source::Constant(bits) => formula(exprs, &OpKind::Constant(scalar, *bits), scalar, &[]),
            Source::Size(size) => Some(*size),
            Source::Range => Some(point[0]),
            Source::Elementwise(kind, operands) => {
                let operands: Vec<Expr> =
                    operands.iter().map(|&own| nodes[own].formula_at(exprs, &point)).collect::<Option<_>>()?;
                formula(exprs, kind, scalar, &operands)
            }
            Source::Axes(operand, places) => nodes[*operand]
                .formula_at(exprs, &Vec::from_iter(places.iter().map(|place| place.map_or(zero, |axis| point[axis])))),
            Source::At(operand, indices, Outside::Never | Outside::Unused) => {
                let indices: Vec<Expr> =
                    indices.iter().map(|own| nodes[own.0].formula_at(exprs, &point)).collect::<Option<_>>()?;
                nodes[*operand].formula_at(exprs, &indices)
            }
            Source::Along(OpKind::ReduceOver(op, _) | OpKind::ScanOver(op, _), operand, _)
                if op.identity(scalar) == Some(0) =>
            {
                is_zero_everywhere(exprs, nodes[*operand].formula?).then_some(zero)
            }
            _ => None,
        }
    }

    /// A size, as an `i64` of rank 0.
    pub fn number(&mut self, size: Expr) -> usize {
        let (exprs, scalar) = (self.program.exprs_mut(), Scalar::I64);
        let least = exprs.value(size).unwrap_or(exprs.range(size).lo.min(0));
        let rest = (exprs.terms().of(size) - least).expr();
        let parts = [Source::Constant(scalar.truncate(least.cast_unsigned())), Source::Size(rest)];
        let (is_fixed, [least_node, rest_node]) =
            (exprs.value(size).is_some(), parts.map(|own| self.add(scalar, Vec::new(), own)));
        match least {
            _ if is_fixed => least_node,
            0 => rest_node,
            _ => self.add(
                scalar,
                Vec::new(),
                Source::Elementwise(OpKind::Arithmetic(Arithmetic::Add), vec![rest_node, least_node]),
            ),
        }
    }

    /// The input or the output that holds a tensor.
    pub fn buffer_of(&self, node: usize) -> Option<Buffer> {
        if let Source::Buffer(buffer) = self.nodes[node].source {
            Some(buffer)
        } else {
            self.outputs.get(&node).copied()
        }
    }

    /// The tensors whose values a tensor needs. An index with a formula is none of them.
    pub fn operands(&self, node: usize) -> Vec<usize> {
        match &self.nodes[node].source {
            Source::Buffer(_) | Source::Constant(_) | Source::Size(_) | Source::Range => Vec::new(),
            Source::Elementwise(_, operands) => operands.clone(),
            Source::Axes(only, _) | Source::Reshape(only) | Source::Along(_, only, _) | Source::Dft(only, ..) => {
                vec![*only]
            }
            Source::At(operand, indices, _) => {
                let loaded = indices.iter().map(|own| own.0).filter(|&own| self.nodes[own].formula.is_none());
                [*operand].into_iter().chain(loaded).collect()
            }
            Source::Product(operands, _) => operands.to_vec(),
            Source::Scatter { base, indices, values, .. } => [&[*base, *values], &indices[..]].concat(),
        }
    }

    /// As in `f32[R, 256]`.
    pub fn describe(&self, node: usize) -> String {
        let Node { scalar, shape, .. } = &self.nodes[node];
        format!("{scalar}[{}]", commas(shape.iter().map(|&size| self.program.exprs().display(size))))
    }

    pub fn is_one(&self, size: Expr) -> bool {
        self.program.exprs().value(size) == Some(1)
    }

    /// The shape that those of `nodes` broadcast to.
    pub fn common_shape(&self, nodes: &[usize]) -> Result<Vec<Expr>, String> {
        // From the fastest axis on, each size with a tensor that has it.
        let mut sizes: Vec<(Expr, usize)> = Vec::new();
        for &node in nodes {
            for (place, &size) in self.nodes[node].shape.iter().rev().enumerate() {
                match sizes.get(place) {
                    None => sizes.push((size, node)),
                    Some(known) if self.is_one(known.0) => sizes[place] = (size, node),
                    Some(known) if self.is_one(size) || self.program.exprs().same_size(known.0, size) => {}
                    Some(known) => {
                        let [first, second] = [known.1, node].map(|own| self.describe(own));
                        return Err(format!("the shapes of {first} and {second} do not broadcast"));
                    }
                }
            }
        }
        Ok(sizes.into_iter().rev().map(|own| own.0).collect())
    }

    /// The tensor's type and shape, if `axes` are some of its own, each once.
    pub fn check_axes(&self, node: usize, axes: &[usize]) -> Result<(Scalar, Vec<Expr>), String> {
        let own = &self.nodes[node];
        if let Some(axis) = axes.iter().find(|&&axis| axis >= own.shape.len()) {
            return Err(format!("{} has no axis {axis}", self.describe(node)));
        } else if (0..axes.len()).any(|place| axes[..place].contains(&axes[place])) {
            return Err(format!("{axes:?} names an axis of {} twice", self.describe(node)));
        }
        Ok((own.scalar, own.shape.clone()))
    }
}
