//! Splitting the sum of a product among workgroups, where its result has too few tiles to fill the GPU.
//!
//! The piece is one more dimension of the batch. What follows the product adds the pieces up first, in a fixed order, so the result has
//! the same bits on every run. No workgroup waits for another.
//!
//! ```text
//! %d = contract %a, %b over k    =>    partial[piece, m, n] = contract %a, %b over place;    %d = reduce add partial over piece
//! ```

use super::repack::{by_aligned_result, repacked};
use super::split::{Split, stores};
use super::stream::stream;
use crate::Machine;
use crate::analysis::{Definitions, ScaledLoads, Streaming, contractions, rebuild};
use crate::schedule::{SplitPlan, plan_split, split_keys};
use indexmap::IndexSet;
use ordinate_ir::{
    Arithmetic, Dim, KernelBuilder, MapError, Op, OpKind, Path, Program, Step, SumSplit, TensorMap, Value, View,
};
use rustc_hash::FxHashMap;

/// `values`, with each operand of the contractions of `map` made zero where `inside` is not valid. A load along `summed` is so already.
pub(super) fn masked_operands(
    builder: &mut KernelBuilder<'_>,
    map: &TensorMap,
    (summed, inside): (&[Dim], &Path),
    mut values: FxHashMap<Value, Value>,
) -> FxHashMap<Value, Value> {
    let definitions = Definitions::new(&map.body().body);
    let is_guarded = |view: &View| view.path.from.iter().any(|dim| summed.contains(dim));
    for value in IndexSet::<Value>::from_iter(contractions(map.body()).flat_map(|op| op.operands.iter().copied())) {
        let mut sources = ScaledLoads::sources(map.body(), &definitions, value).into_iter();
        if !sources.all(|own| definitions.of(own).and_then(|op| op.kind.view()).is_some_and(is_guarded)) {
            let (is_inside, zero) = (builder.valid(inside.clone()), builder.constant(map.type_of(value).scalar, 0));
            values.insert(value, builder.select(is_inside, values[&value], zero));
        }
    }
    values
}

/// What stands for a contraction's result: its partial sums, added along `piece`.
pub(super) fn totals(
    partials: &FxHashMap<Value, View>,
    piece: Dim,
) -> impl Fn(&mut KernelBuilder<'_>, Value) -> Result<Value, MapError> {
    move |builder, value| {
        let terms = builder.load(partials[&value].clone());
        Ok(builder.reduce_over(Arithmetic::Add, terms, [piece]))
    }
}

impl Split<'_> {
    /// Appends the map that stores each piece's sums of each of `products`.
    fn partial_products(&self, program: &mut Program, products: &[&Op]) -> Result<FxHashMap<Value, View>, MapError> {
        let views =
            FxHashMap::from_iter(products.iter().map(|op| (op.results[0], self.temp(program, op, "partial").0)));
        let map = program.build_map(&format!("{}.pieces", self.map.name()), |builder| {
            let operands = products.iter().flat_map(|op| op.operands.iter().copied());
            let values = self.place(builder, self.definitions.upstream(operands, |_| true), |_, own| own)?;
            let values = masked_operands(
                builder,
                self.map,
                (&self.over, &Path::new([self.piece, self.place], self.whole)),
                values,
            );
            for op in products {
                let OpKind::Contract(_, mut hints) = op.kind else { continue };
                hints.split = Some(SumSplit::NONE);
                let sums = builder.contract([0, 1].map(|side| values[&op.operands[side]]), [self.place], hints);
                builder.store(views[&op.results[0]].clone(), sums);
            }
            Ok::<_, MapError>(())
        })?;
        program.push(Step::Map(map));
        Ok(views)
    }
}

/// Appends a map that has contractions, as several if its sums are to be split.
pub(super) fn split_products(program: &mut Program, map: TensorMap, machine: &Machine) -> Result<(), MapError> {
    if let Some(streaming) = Streaming::of(program, map.body()) {
        match split_keys(program, map.body(), &streaming, machine)? {
            Some(pieces) => super::split_keys::split(program, &map, &streaming, pieces)?,
            None => program.push(Step::Map(map.clone())),
        }
        return Ok(());
    }
    match by_aligned_result(program, &map, machine)? {
        Some([product, copy]) => split_sums(program, product, machine).map(|()| program.push(Step::Map(copy))),
        None => split_sums(program, map, machine),
    }
}

fn split_sums(program: &mut Program, map: TensorMap, machine: &Machine) -> Result<(), MapError> {
    let map = repacked(program, map, machine)?;
    let pieces = match plan_split(program, map.body(), machine) {
        Some(SplitPlan::Pieces(pieces)) => pieces,
        Some(SplitPlan::Stream(plan)) => return stream(program, map, &plan),
        None => {
            program.push(Step::Map(map));
            return Ok(());
        }
    };
    let split = Split::new(program, &map, pieces);
    let partials = split.partial_products(program, &Vec::from_iter(contractions(map.body())))?;
    let rest =
        rebuild(program, &map, &stores(&map), |value| partials.contains_key(&value), totals(&partials, split.piece))?;
    program.push(Step::Map(rest));
    Ok(())
}
