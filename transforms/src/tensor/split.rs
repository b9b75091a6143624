//! Splitting long reductions and scans among workgroups.
//!
//! Four rows of 32 million would keep four workgroups busy. So one map reduces each piece of each row, and another combines
//! the pieces' results. The order is fixed, so the result has the same bits on every run.
//!
//! ```text
//! %s = reduce add %x over j    =>    partial[i, piece] = reduce add %x over place;    %s = reduce add partial over piece
//! ```
//!
//! A scan takes three maps: the pieces' totals, a scan of those, and a scan of each piece from the total before it.

use super::legalize::{legalize, split_at};
use super::split_products::split_products;
use crate::analysis::{Definitions, DimSubstitution, contractions, counted_as_one, neutral, rebuild, scanned_dims};
use crate::pass::Options;
use crate::schedule::{Cut, PIECE_BLOCK, Pieces, pieces_of};
use crate::{Machine, Pass, PassError};
use ordinate_ir::{
    Arithmetic, Comparison, Diagnostic, Dim, Domains, KernelBuilder, MapError, Op, OpKind, Path, Program, Scalar, Step,
    TensorMap, Term, Value, View,
};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;

/// Cuts each reduction, scan and product's sum that would leave most of the GPU idle into pieces, which workgroups share out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SplitReductions {
    /// If given, every reduction and scan that may be longer than this is cut once, into pieces of this length.
    pub length: Option<NonZeroU32>,
}

/// The pieces of the dimensions that one map combines along.
pub(super) struct Split<'m> {
    pub map: &'m TensorMap,
    domains: Domains,
    pub definitions: Definitions<'m>,
    pub over: Vec<Dim>,
    is_columns: bool,
    pub piece: Dim,
    pub place: Dim,
    /// `over`, counted as one. The last piece may reach past its end.
    pub whole: Dim,
    substitution: DimSubstitution,
}

/// New dimensions for `members`, and one that counts them all.
pub(super) fn counted(program: &mut Program, members: &[Dim]) -> (Vec<Dim>, Dim) {
    let stand_ins = Vec::from_iter(members.iter().map(|&dim| program.dim_like(dim)));
    let whole = counted_as_one(program, "whole", &stand_ins);
    (stand_ins, whole)
}

fn combiner(op: &Op) -> Option<Arithmetic> {
    if let OpKind::ReduceOver(combine, _) | OpKind::ScanOver(combine, _) = op.kind { Some(combine) } else { None }
}

pub(super) fn stores(map: &TensorMap) -> Vec<&Op> {
    map.ops().iter().filter(|op| op.results.is_empty()).collect()
}

/// The `reduce add (exp (sub x, top))` of a softmax whose `top` is the result of `op`, over the same dimensions.
fn sum_of_weights<'m>(map: &'m TensorMap, op: &Op) -> Option<&'m Op> {
    let definitions = Definitions::new(&map.body().body);
    let operand = |value: Value, wanted: Arithmetic| {
        definitions.of(value).filter(|own| matches!(own.kind, OpKind::Arithmetic(kind) if kind == wanted))
    };
    let is_sum = |sum: &&Op| {
        let below = || operand(operand(sum.operands[0], Arithmetic::Exp)?.operands[0], Arithmetic::Sub);
        matches!(&sum.kind, OpKind::ReduceOver(Arithmetic::Add, over) if over == op.kind.consumed_dims())
            && below().is_some_and(|below| below.operands[..] == [op.operands[0], op.results[0]])
    };
    let is_top = matches!(op.kind, OpKind::ReduceOver(Arithmetic::Max | Arithmetic::Maximum, _));
    map.ops().iter().find(is_sum).filter(|_| is_top && map.type_of(op.results[0]).scalar.bits() >= 32)
}

impl<'m> Split<'m> {
    pub fn new(program: &mut Program, map: &'m TensorMap, Pieces { over, cut, is_columns }: Pieces) -> Self {
        let (stand_ins, whole) = counted(program, &over);
        let size = program[whole].size;
        let points = program.exprs_mut().terms().of(size);
        let [count, length] = match cut {
            Cut::Length(length) => [points.div_ceil(length), points.sibling(length)],
            Cut::Count(count) => {
                let length = points.div_ceil(count * PIECE_BLOCK).max(1) * PIECE_BLOCK;
                [if points.value().is_some() { points.div_ceil(length) } else { points.sibling(count) }, length]
            }
        }
        .map(Term::expr);
        let (piece, place) = (program.dim("piece", count), program.dim("place", length));
        program.flatten([piece, place], whole);
        let dims = over.iter().copied().zip(stand_ins).collect();
        let substitution =
            DimSubstitution { dims, starts: vec![piece, place], guarded: vec![whole], ..Default::default() };
        let (domains, definitions) = (Domains::new(program, map.body()), Definitions::new(&map.body().body));
        Self { map, domains, definitions, over, is_columns, piece, place, whole, substitution }
    }

    fn scalar(&self, op: &Op) -> Scalar {
        self.map.type_of(op.results[0]).scalar
    }

    /// A temporary with a result of `op` for each piece, and its dimensions.
    pub fn temp(&self, program: &mut Program, op: &Op, name: &str) -> (View, Vec<Dim>) {
        let mut dims: Vec<Dim> =
            self.domains[op.results[0]].iter().copied().filter(|dim| !self.over.contains(dim)).collect();
        dims.insert(if self.is_columns { 0 } else { dims.len() }, self.piece);
        let shape: Vec<_> = dims.iter().map(|&dim| program[dim].size).collect();
        let temp = program.temp(&format!("{}.{name}", self.map.name()), self.scalar(op).combined_as(), shape);
        (program.separate_view(temp, &dims), dims)
    }

    /// Appends `ops` for each piece. `scan` stands in for a scan.
    pub fn place(
        &self,
        builder: &mut KernelBuilder<'_>,
        ops: Vec<&Op>,
        scan: impl Fn(&mut KernelBuilder<'_>, Value) -> Value,
    ) -> Result<FxHashMap<Value, Value>, MapError> {
        DimSubstitution::default().place_ops(builder, ops, |builder, op, operands| match op.kind {
            OpKind::ScanOver(..) => Ok(Some(Some(scan(builder, operands[0])))),
            _ => self.place_one(builder, op, operands).map(Some),
        })
    }

    pub fn place_one(
        &self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        operands: &[Value],
    ) -> Result<Option<Value>, MapError> {
        let is_along = self.domains.of_op(builder, op).iter().any(|dim| self.over.contains(dim));
        let own = if is_along { &self.substitution } else { &DimSubstitution::default() };
        own.place(builder, op, operands)
    }

    fn reduce_piece(&self, builder: &mut KernelBuilder<'_>, combine: Arithmetic, term: Value) -> Value {
        let scalar = builder.type_of(term).scalar.combined_as();
        let (term, fill) = (builder.converted(scalar, term), neutral(builder, combine, scalar));
        let is_inside = builder.valid(Path::new([self.piece, self.place], self.whole));
        let term = builder.select(is_inside, term, fill);
        builder.reduce_over(combine, term, [self.place])
    }

    /// Appends the map that stores each piece's result of each of `ops`, and of any softmax's sum that follows from one.
    fn partials(&self, program: &mut Program, ops: &[&'m Op]) -> Result<FxHashMap<Value, View>, MapError> {
        let all = ops.iter().flat_map(|&op| [Some(op), sum_of_weights(self.map, op)]).flatten();
        let views: FxHashMap<Value, View> =
            all.map(|op| (op.results[0], self.temp(program, op, "partial").0)).collect();
        let map = program.build_map(&format!("{}.pieces", self.map.name()), |builder| {
            let values = self.place(
                builder,
                self.definitions.upstream(ops.iter().map(|op| op.operands[0]), |_| true),
                |_, own| own,
            )?;
            for (op, combine) in ops.iter().filter_map(|op| Some((op, combiner(op)?))) {
                let term = values[&op.operands[0]];
                let partial = self.reduce_piece(builder, combine, term);
                builder.store(views[&op.results[0]].clone(), partial);
                // Each piece weighs against its own top, so the row is read once for both.
                if let Some(sum) = sum_of_weights(self.map, op) {
                    let [lowest, zero] = [f64::NEG_INFINITY, 0.0].map(|number| builder.number(self.scalar(op), number));
                    let is_masked = builder.compare(Comparison::Eq, partial, lowest);
                    let top = builder.select(is_masked, zero, partial);
                    let below = builder.sub(term, top);
                    let weight = builder.arithmetic(Arithmetic::Exp, [below]);
                    let total = self.reduce_piece(builder, Arithmetic::Add, weight);
                    builder.store(views[&sum.results[0]].clone(), total);
                }
            }
            Ok::<_, MapError>(())
        })?;
        program.push(Step::Map(map));
        Ok(views)
    }

    /// The result of one of the reductions that [`partials`](Self::partials) has stored.
    fn combined(&self, builder: &mut KernelBuilder<'_>, op: &Op, partials: &FxHashMap<Value, View>) -> Value {
        let mut term = builder.load(partials[&op.results[0]].clone());
        let is_top = |top: &&Op| {
            partials.contains_key(&top.results[0])
                && sum_of_weights(self.map, top).is_some_and(|sum| std::ptr::eq(sum, op))
        };
        if let Some(top) = self.map.ops().iter().filter(|own| combiner(own).is_some()).find(is_top) {
            let (own, overall) =
                (builder.load(partials[&top.results[0]].clone()), self.combined(builder, top, partials));
            let below = builder.sub(own, overall);
            let factor = builder.arithmetic(Arithmetic::Exp, [below]);
            term = builder.mul(term, factor);
        }
        let total = builder.reduce_over(combiner(op).unwrap_or(Arithmetic::Add), term, [self.piece]);
        builder.converted(self.scalar(op), total)
    }

    /// Appends the maps that come before the rest of the work, and returns that.
    fn reductions(&self, program: &mut Program, ops: &[&'m Op]) -> Result<TensorMap, MapError> {
        let partials = self.partials(program, ops)?;
        let done: Vec<&Op> =
            self.map.ops().iter().filter(|op| op.results.iter().any(|own| partials.contains_key(own))).collect();
        let (stores, is_done) = (stores(self.map), |value: Value| partials.contains_key(&value));
        let combined = |builder: &mut KernelBuilder<'_>, value: Value| {
            self.definitions.of(value).map_or(value, |op| self.combined(builder, op, &partials))
        };
        let rest =
            self.definitions.upstream(stores.iter().flat_map(|op| op.operands.clone()), |op| !is_done(op.results[0]));
        let mut later = rest.into_iter().filter(|op| !is_done(op.results[0])).chain(stores.iter().copied());
        if !later.any(|op| op.kind.named_dims().iter().any(|dim| self.over.contains(dim))) {
            return rebuild(program, self.map, &stores, is_done, |builder, value| Ok(combined(builder, value)));
        }
        // The rest runs along the rows again, so it too must be free to be shared out.
        let mut totals = FxHashMap::default();
        for op in &done {
            let dims = &self.domains[op.results[0]];
            let shape: Vec<_> = dims.iter().map(|&dim| program[dim].size).collect();
            let temp = program.temp(&format!("{}.total", self.map.name()), self.scalar(op), shape);
            totals.insert(op.results[0], program.row_major(temp, dims));
        }
        program.tensor_map(&format!("{}.totals", self.map.name()), |builder| {
            for op in &done {
                let total = combined(builder, op.results[0]);
                builder.store(totals[&op.results[0]].clone(), total);
            }
        });
        rebuild(program, self.map, &stores, is_done, |builder, value| Ok(builder.load(totals[&value].clone())))
    }

    /// Appends all three maps of the map's one scan.
    fn scan(&self, program: &mut Program, op: &'m Op, combine: Arithmetic) -> Result<(), MapError> {
        let (totals, (running, dims)) = (self.partials(program, &[op])?, self.temp(program, op, "running"));
        program.tensor_map(&format!("{}.totals", self.map.name()), |builder| {
            let total = builder.load(totals[&op.results[0]].clone());
            let sums = builder.scan_over(combine, total, [self.piece]);
            builder.store(running.clone(), sums);
        });
        let index = |&dim: &Dim| {
            let index = program.index(dim);
            (program.exprs_mut().terms().of(index) - i32::from(dim == self.piece)).expr()
        };
        let indices: Vec<_> = dims.iter().map(index).collect();
        let before = program.indexed(running.buffer, &dims, &indices, true);
        let (scalar, wide) = (self.scalar(op), self.scalar(op).combined_as());
        let map = program.build_map(self.map.name(), |builder| {
            let scan = |builder: &mut KernelBuilder<'_>, term: Value| {
                let (is_later, start) = (builder.valid(before.path.clone()), builder.load(before.clone()));
                let (term, nothing) = (builder.converted(wide, term), neutral(builder, combine, wide));
                let (start, own) =
                    (builder.select(is_later, start, nothing), builder.scan_over(combine, term, [self.place]));
                let result = builder.arithmetic(combine, [start, own]);
                builder.converted(scalar, result)
            };
            self.place(builder, self.map.ops().iter().collect(), scan).map(drop)
        })?;
        program.push(Step::Map(map));
        Ok(())
    }
}

impl SplitReductions {
    pub(crate) const NAME: &str = "split-reductions";

    pub(crate) fn from_options(options: &mut Options<'_>) -> Result<Self, PassError> {
        Ok(Self { length: options.take("length")? })
    }

    /// The first reduction or scan of a map, and its pieces, if it is to be cut.
    fn choose<'m>(
        self,
        program: &Program,
        map: &'m TensorMap,
        machine: &Machine,
    ) -> Result<Option<(&'m Op, Pieces)>, MapError> {
        let Some(op) = map.ops().iter().find(|op| op.kind.mixes_points()).filter(|op| combiner(op).is_some()) else {
            return Ok(None);
        };
        let is_softmax = sum_of_weights(map, op).is_some();
        Ok(pieces_of(program, map.body(), op, is_softmax, self.length, machine)?.map(|pieces| (op, pieces)))
    }

    fn split(self, program: &mut Program, mut map: TensorMap, machine: &Machine) -> Result<(), MapError> {
        let is_original =
            |op: &Op, map: &TensorMap| map.ops().iter().any(|own| own.kind.named_dims() == op.kind.named_dims());
        let original = map.clone();
        while let Some((op, pieces)) =
            self.choose(program, &map, machine)?.filter(|found| is_original(found.0, &original))
        {
            let definitions = Definitions::new(&map.body().body);
            if let OpKind::ScanOver(combine, _) = op.kind {
                let [alone, rest] = match map.ops().iter().filter(|own| own.kind.mixes_points()).count() {
                    1 => return Split::new(program, &map, pieces).scan(program, op, combine),
                    _ => split_at(program, &map, op)?,
                };
                self.split(program, alone, machine)?;
                map = rest;
                continue;
            }
            let is_beside = |own: &&Op| {
                matches!(own.kind, OpKind::ReduceOver(..))
                    && scanned_dims(program, own) == scanned_dims(program, op)
                    && !definitions.upstream([own.operands[0]], |_| true).iter().any(|op| op.kind.mixes_points())
            };
            let ops: Vec<&Op> = map.ops().iter().filter(is_beside).collect();
            map = Split::new(program, &map, pieces).reductions(program, &ops)?;
        }
        program.push(Step::Map(map));
        Ok(())
    }

    /// For a program that [`legalize`] has passed.
    pub(super) fn apply(self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        program.rewrite_steps(|program, step| match step {
            Step::Map(map) if program.pes().is_none() && contractions(map.body()).next().is_some() => {
                Ok(split_products(program, map, machine)?)
            }
            Step::Map(map) if program.pes().is_none() && !map.is_pointwise() => Ok(self.split(program, map, machine)?),
            other => {
                program.push(other);
                Ok(())
            }
        })
    }
}

impl Pass for SplitReductions {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        legalize(program)?;
        self.apply(program, machine)
    }
}
