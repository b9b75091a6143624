//! Rewriting the maps that no one kernel can compute.
//!
//! All of a map's loads come before all its stores, but workgroups run in any order. So `y[i] = y[n - 1 - i]` becomes a
//! copy of `y` to a temporary, and a map that reads that.
//!
//! A scatter or an atomic may meet another store of its map, so `y[i] = 0; y[k] += 1` becomes two maps.
//!
//! One grid must also suit all of a map's sums. So `softmax(a @ b)` becomes a product that stores a temporary, and a softmax.

use super::arg_reduce::expand_arg_reductions;
use super::empty::remove_empty_dims;
use crate::analysis::dependence::{race_within, updates};
use crate::analysis::{
    Definitions, DimSubstitution, Streaming, fits_one_kernel, is_open_ended, rebuild, through_bytes,
};
use ordinate_ir::{
    AtomicOp, Buffer, Comparison, Diagnostic, Dim, Domains, MapError, Op, OpKind, Program, Scalar, Step, TensorMap,
    Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Appends copies of the buffers in `memory` that `map` reads, and returns the map that reads those.
fn snapshot(program: &mut Program, map: &TensorMap, memory: Buffer) -> Result<TensorMap, MapError> {
    let mut copies = FxHashMap::default();
    for view in map.ops().iter().filter(|op| !op.results.is_empty()).filter_map(|op| op.kind.view()) {
        if program.memory_of(view.buffer) == memory && !copies.contains_key(&view.buffer) {
            let info = program.buffer(view.buffer).clone();
            let copy = program.temp(&format!("{}.old", info.name), info.scalar, info.shape);
            let element = program.dim_like(info.dim);
            let [source, destination] = [view.buffer, copy].map(|buffer| program.separate_view(buffer, [element]));
            program.copy(source, destination);
            copies.insert(view.buffer, copy);
        }
    }
    program.build_map(map.name(), |builder| {
        DimSubstitution::default().place_all(builder, map, |builder, op, operands| {
            let mut op = op.clone();
            if let OpKind::Load(view) = &mut op.kind {
                view.buffer = *copies.get(&view.buffer).unwrap_or(&view.buffer);
            }
            DimSubstitution::default().place(builder, &op, operands).map(Some)
        })
    })
}

/// The stores of `map` that run over `domain`, and what they need.
fn part(program: &mut Program, map: &TensorMap, domains: &[Vec<Dim>], domain: &[Dim]) -> Result<TensorMap, MapError> {
    let (mut needed, mut kept): (FxHashSet<Value>, Vec<bool>) = Default::default();
    for (op, own) in map.ops().iter().zip(domains).rev() {
        if *kept.push_mut(op.results.first().map_or(own == domain, |result| needed.contains(result))) {
            needed.extend(&op.operands);
        }
    }
    let ops = map.ops().iter().zip(kept.into_iter().rev()).filter_map(|(op, is_kept)| is_kept.then_some(op));
    program.build_map(map.name(), |builder| {
        DimSubstitution::default().place_ops(builder, ops, |_, _, _| Ok(None)).map(drop)
    })
}

/// The domains of the stores, if the map must be split by them. A kernel with a sum or a run-time size has one.
fn split_domains(program: &Program, map: &TensorMap, domains: &[Vec<Dim>]) -> Option<Vec<Vec<Dim>>> {
    let mut stored: Vec<Vec<Dim>> =
        map.ops().iter().zip(domains).filter(|(op, _)| op.results.is_empty()).map(|(_, own)| own.clone()).collect();
    stored.sort_unstable();
    stored.dedup();
    let used: FxHashSet<&Value> = map.ops().iter().flat_map(|op| &op.operands).collect();
    let is_dead = |op: &Op| op.results.iter().any(|result| !used.contains(result));
    let has_atomics = map.ops().iter().any(|op| op.kind.atomic().is_some());
    let has_several = stored.len() > 1 && Streaming::of(program, map.body()).is_none();
    ((is_open_ended(program, map) || has_atomics) && (has_several || map.ops().iter().any(is_dead))).then_some(stored)
}

/// A map that stores the result of `op` in a new temporary, and one that does the rest and loads it from there.
pub(super) fn split_at(program: &mut Program, map: &TensorMap, op: &Op) -> Result<[TensorMap; 2], MapError> {
    let (result, definitions) = (op.results[0], Definitions::new(&map.body().body));
    let (dims, scalar) = (Domains::new(program, map.body())[result].to_vec(), map.type_of(result).scalar);
    let shape: Vec<_> = dims.iter().map(|&dim| program[dim].size).collect();
    let temp =
        program.temp(&format!("{}.part", map.name()), if scalar == Scalar::Bool { Scalar::U8 } else { scalar }, shape);
    let (view, unchanged) = (program.row_major(temp, dims), DimSubstitution::default());
    let first = program.build_map(map.name(), |builder| {
        let values = unchanged.place_ops(builder, definitions.upstream([result], |_| true), |_, _, _| Ok(None))?;
        through_bytes(builder, values[&result], |builder, value| {
            builder.store(view.clone(), value);
            value
        });
        Ok::<_, MapError>(())
    })?;
    let rest = program.build_map(map.name(), |builder| {
        unchanged.place_all(builder, map, |builder, own, _| {
            Ok(std::ptr::eq(own, op).then(|| {
                let loaded = builder.load(view.clone());
                let zero = (scalar == Scalar::Bool).then(|| builder.constant(Scalar::U8, 0));
                Some(zero.map_or(loaded, |zero| builder.compare(Comparison::Ne, loaded, zero)))
            }))
        })
    })?;
    Ok([first, rest])
}

/// The stores, cut before each that must wait for one of its run. FFT plans scatter by tables, and never onto their other stores.
fn ordered_runs<'m>(program: &Program, map: &'m TensorMap) -> Vec<Vec<&'m Op>> {
    let definitions = Definitions::new(&map.body().body);
    let is_table = |op: &&Op| op.kind.view().is_some_and(|view| program.buffer(view.buffer).table.is_some());
    let is_open = |op: &Op| {
        let sources = definitions.upstream(op.indices().iter().copied(), |_| true);
        op.kind.atomic().is_some() || !sources.is_empty() && !sources.iter().any(is_table)
    };
    let memory = |op: &Op| op.kind.view().map(|view| program.memory_of(view.buffer));
    let commute =
        |a: &Op, b: &Op| a.kind.atomic() == b.kind.atomic() && a.kind.atomic().and_then(AtomicOp::arithmetic).is_some();
    let mut runs: Vec<Vec<&Op>> = Vec::new();
    for op in map.ops().iter().filter(|op| op.results.is_empty()) {
        let must_precede =
            |earlier: &&Op| memory(earlier) == memory(op) && !commute(earlier, op) && (is_open(earlier) || is_open(op));
        match runs.last_mut().filter(|run| !run.iter().any(must_precede)) {
            Some(run) => run.push(op),
            None => runs.push(vec![op]),
        }
    }
    runs
}

/// The map with a copy of all that it both reads and writes, so that one part of it cannot overwrite what a later one reads.
fn ready_to_split(program: &mut Program, mut map: TensorMap) -> Result<TensorMap, MapError> {
    for memory in Vec::from_iter(updates(&map, |buffer| program.memory_of(buffer)).into_iter().map(|own| own.0)) {
        map = snapshot(program, &map, memory)?;
    }
    Ok(map)
}

pub(super) fn push_legal(program: &mut Program, mut map: TensorMap) -> Result<(), MapError> {
    if ordered_runs(program, &map).len() > 1 {
        let map = ready_to_split(program, map)?;
        return ordered_runs(program, &map).iter().try_for_each(|stores| {
            let part = rebuild(program, &map, stores, |_| false, |_, value| Ok(value))?;
            push_legal(program, part)
        });
    }
    let domains = map.domains(program);
    if let Some(stored) = split_domains(program, &map, &domains) {
        if stored.len() > 1 {
            map = ready_to_split(program, map)?;
        }
        return stored.iter().try_for_each(|domain| {
            let part = part(program, &map, &domains, domain)?;
            push_legal(program, part)
        });
    }
    if let Some(first) = map.ops().iter().find(|op| op.kind.mixes_points()).filter(|_| !fits_one_kernel(program, &map))
    {
        return split_at(program, &map, first)?.into_iter().try_for_each(|part| push_legal(program, part));
    }
    while let Some(memory) = race_within(program, &map, Program::memory_of)? {
        map = snapshot(program, &map, memory)?;
    }
    program.push(Step::Map(map));
    Ok(())
}

/// Removes what no later pass knows of: empty dimensions and arg-reductions.
pub(crate) fn normalize(program: &mut Program) -> Result<(), MapError> {
    remove_empty_dims(program)?;
    expand_arg_reductions(program);
    Ok(())
}

/// Leaves only maps whose workgroups can run in any order, and whose stores one kernel can make.
pub(crate) fn legalize(program: &mut Program) -> Result<(), Diagnostic> {
    normalize(program)?;
    program.rewrite_steps(|program, step| match step {
        Step::Map(map) => {
            let position = map.origin().position;
            push_legal(program, map).map_err(|error| Diagnostic::new(position, error.to_string()))
        }
        other => {
            program.push(other);
            Ok(())
        }
    })
}
