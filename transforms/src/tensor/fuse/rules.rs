//! The three ways of joining the step that writes a temporary with one that reads it.

use crate::Prover;
use crate::analysis::{Addresses, DimSubstitution, store_domains};
use crate::schedule::TileError;
use ordinate_ir::{
    Buffer, Dim, Domains, Expr, KernelBuilder, MapError, Op, OpKind, Path, Program, Relabel, Route, TensorMap, Value,
    View,
};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// Why a rule does not apply.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    #[error(transparent)]
    Map(#[from] MapError),
    #[error(transparent)]
    Tile(#[from] TileError),
    #[error("{0}")]
    Reason(String),
}

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle::Reason(reason.into()))
}

pub(super) struct Pair<'m> {
    pub temp: Buffer,
    pub producer: &'m TensorMap,
    pub consumer: &'m TensorMap,
}

fn route(program: &Program, view: &View) -> Result<Route, MapError> {
    program.route_of(&view.path)
}

fn moving_dims(program: &Program, view: &View) -> Vec<Dim> {
    view.path.from.iter().copied().filter(|&dim| program.static_size(dim) != Some(1)).collect()
}

/// The way from an element back to the point of `view` that has it.
pub(super) fn way_back(program: &Program, view: &View) -> Result<Route, Obstacle> {
    let back = program.retrace(&route(program, view)?).filter(|_| program.data_dims(&view.path.from).is_empty());
    let Some(back) = back.filter(|back| moving_dims(program, view).iter().all(|dim| back.to().contains(dim))) else {
        return refuse(format!("the view `{}` has no inverse", program.view_text(view)));
    };
    // An element that the view does not reach must be invalid on the way back, and not lead out of a dimension.
    if !Prover::for_proofs(program).shows_bounds(&back)? {
        return refuse(format!("the inverse of the view `{}` may leave its dimensions", program.view_text(view)));
    }
    Ok(back)
}

fn same_size(program: &Program, a: Dim, b: Dim) -> bool {
    program.exprs().same_size(program[a].size, program[b].size)
}

/// The substitution under which the operations around `far` stand for the element that `near` reaches.
fn substitution_through(
    program: &mut Program,
    near: &View,
    far: &Route,
    indices: &[Value],
) -> Result<DimSubstitution, MapError> {
    let there = route(program, near)?;
    let mut addresses = Addresses::new(program);
    let (ends, valid) = addresses.follow(&[&there, far])?;
    let variables: Vec<(Dim, Expr)> = near.path.from.iter().map(|&dim| (dim, addresses.variable(dim))).collect();
    let is_total = addresses.exprs.value(valid) == Some(1);
    let same = |(&dim, end): (&Dim, &Expr)| {
        let is_same = |&&(own, variable): &&(Dim, Expr)| {
            variable == *end && same_size(program, own, dim) && program.static_size(own) != Some(1)
        };
        variables
            .iter()
            .find(is_same)
            .map(|pair| pair.0)
            .filter(|&own| is_total && program.data_dims(&[own]).is_empty())
    };
    let unchanged: Vec<Option<Dim>> = far.to().iter().zip(&ends).map(same).collect();
    let mut substitution = DimSubstitution::default();
    let is_renaming =
        far.to().iter().zip(&unchanged).all(|(&dim, same)| same.is_some() || program.static_size(dim) == Some(1));
    if is_total
        && is_renaming
        && indices.is_empty()
        && unchanged.iter().flatten().count() == moving_dims(program, near).len()
    {
        let stand_in = |(&dim, same): (&Dim, Option<Dim>)| (dim, same.unwrap_or_else(|| program.dim_like(dim)));
        substitution.dims.extend(far.to().iter().zip(unchanged).map(stand_in));
        return Ok(substitution);
    }
    // Every dimension is derived, so that each path meets the guards on the way.
    let element = program.splice(&there, &near.path.from);
    program.set_role(element[0], ordinate_ir::Role::Linear);
    let derived = program.splice(far, &element);
    substitution.guarded.extend(derived.iter().filter(|&&dim| !is_total && program.static_size(dim) == Some(1)));
    substitution.dims.extend(far.to().iter().copied().zip(derived));
    (substitution.starts, substitution.indices) = (near.path.from.clone(), indices.to_vec());
    Ok(substitution)
}

/// Whether a view's path crosses a transform from a dimension that a substitution derives, and so meets its guards.
fn is_guarded(program: &Program, view: &View) -> Result<bool, MapError> {
    let (moving, route) = (moving_dims(program, view), route(program, view)?);
    let crossed = route.steps().iter().flat_map(|&(id, direction)| program[id].sides(direction).0);
    Ok(crossed.chain([&view.path.to]).any(|dim| moving.contains(dim)))
}

impl Pair<'_> {
    fn name(&self) -> String {
        format!("{}+{}", self.producer.name(), self.consumer.name())
    }

    fn load<'o>(&self, op: &'o Op) -> Option<&'o View> {
        op.kind.view().filter(|view| view.buffer == self.temp && !op.results.is_empty())
    }

    fn store<'o>(&self, op: &'o Op) -> Option<&'o View> {
        op.kind.view().filter(|view| view.buffer == self.temp && op.results.is_empty())
    }

    /// Computes a pointwise producer wherever the consumer loads its result.
    pub fn prologue(&self, program: &mut Program) -> Result<TensorMap, Obstacle> {
        let stores: Vec<&Op> = self.producer.ops().iter().filter(|op| op.results.is_empty()).collect();
        let [store] = stores[..] else { return refuse(format!("`{}` has several stores", self.producer.name())) };
        let back = way_back(program, self.store(store).expect("the producer writes the temporary"))?;
        // A consumer may load one element twice, as a squaring does.
        let mut known: FxHashMap<(View, Vec<Value>), Option<Value>> = FxHashMap::default();
        let compute = |builder: &mut KernelBuilder<'_>, view: &View, indices: &[Value]| {
            let (substitution, mut stored) = (substitution_through(builder.program_mut(), view, &back, indices)?, None);
            substitution.place_all(builder, self.producer, |_, op, operands| {
                Ok(self.store(op).map(|_| stored.replace(operands[0])))
            })?;
            let scalar = builder.buffer(self.temp).scalar;
            // Where the load was not valid it gave zero, and so does a bare load whose path meets the same guards.
            let is_bare = match self.producer.ops() {
                [load, _] => load.kind.view().map_or(Ok(false), |own| is_guarded(builder, own))?,
                _ => false,
            };
            if is_bare || Addresses::new(builder).is_total(view)? {
                return Ok::<_, MapError>(stored);
            }
            let (is_valid, zero) = (builder.op(OpKind::Valid(view.path.clone()), indices), builder.constant(scalar, 0));
            Ok(is_valid.zip(stored).map(|(is_valid, stored)| builder.select(is_valid, stored, zero)))
        };
        let inline = |builder: &mut KernelBuilder<'_>, op: &Op, indices: &[Value]| {
            let Some(view) = self.load(op) else { return Ok(None) };
            Ok(Some(match known.entry((view.clone(), indices.to_vec())) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(compute(builder, view, indices)?),
            }))
        };
        Ok(program
            .build_map(&self.name(), |builder| DimSubstitution::default().place_all(builder, self.consumer, inline))?)
    }

    /// Computes a pointwise consumer wherever the producer stores its operand.
    pub fn epilogue(&self, program: &mut Program) -> Result<TensorMap, Obstacle> {
        let loads: Vec<&View> = self.consumer.ops().iter().filter_map(|op| self.load(op)).collect();
        let [view] = loads[..] else {
            return refuse(format!("`{}` reads several elements for each point", self.consumer.name()));
        };
        if self.consumer.ops().iter().any(|op| op.kind.atomic().is_some()) {
            return refuse(format!("`{}` has atomics", self.consumer.name()));
        }
        let (back, mut dims) = (way_back(program, view)?, moving_dims(program, view));
        dims.sort_unstable();
        let mut stores =
            self.consumer.ops().iter().zip(self.consumer.domains(program)).filter(|(op, _)| op.results.is_empty());
        if !Addresses::new(program).is_total(view)? || stores.any(|(_, domain)| domain != dims) {
            return refuse(format!(
                "the points of `{}` are not one for each element that it reads",
                self.consumer.name()
            ));
        }
        let inline = |builder: &mut KernelBuilder<'_>, op: &Op, operands: &[Value]| {
            let Some(stored) = self.store(op) else { return Ok(None) };
            let substitution = substitution_through(builder.program_mut(), stored, &back, &operands[1..])?;
            // A scatter's address need not depend on its point. It must still happen only where the consumer has one.
            let mut guarded = substitution.clone();
            guarded
                .guarded
                .extend(dims.iter().filter(|_| !substitution.starts.is_empty()).map(|&dim| substitution.renamed(dim)));
            let place = |builder: &mut KernelBuilder<'_>, op: &Op, own: &[Value]| match self.load(op) {
                Some(_) => Ok(Some(Some(operands[0]))),
                None => op.results.is_empty().then(|| guarded.place(builder, op, own)).transpose(),
            };
            substitution.place_all(builder, self.consumer, place).map(|()| Some(None))
        };
        Ok(program
            .build_map(&self.name(), |builder| DimSubstitution::default().place_all(builder, self.producer, inline))?)
    }

    /// Keeps the temporary on chip. Dimensions that pass through it unchanged remain the batch.
    pub fn on_chip(&self, program: &mut Program) -> Result<TensorMap, Obstacle> {
        let stores: Vec<&View> = self.producer.ops().iter().filter_map(|op| self.store(op)).collect();
        let backs: Vec<Route> = stores.iter().map(|view| way_back(program, view)).collect::<Result<_, _>>()?;
        let loads: Vec<&View> = self.consumer.ops().iter().filter_map(|op| self.load(op)).collect();
        if loads.iter().any(|view| !program.data_dims(&view.path.from).is_empty()) {
            return refuse(format!("`{}` reads at run-time indices", self.consumer.name()));
        }
        let mut substitution = DimSubstitution::default();
        for (view, back) in loads.iter().flat_map(|view| backs.iter().map(move |back| (view, back))) {
            let mut addresses = Addresses::new(program);
            let (ends, _) = addresses.follow(&[&route(program, view)?, back])?;
            for (&produced, end) in back.to().iter().zip(ends) {
                let is_same = |dim: &Dim| addresses.variable(*dim) == end && same_size(program, *dim, produced);
                let same = moving_dims(program, view).into_iter().find(is_same);
                if let Some(dim) = same.filter(|_| substitution.dims.values().all(|&taken| taken != produced)) {
                    substitution.dims.entry(dim).or_insert(produced);
                }
            }
        }
        // Two sums over one dimension can share a loop. The consumer's other dimensions may mean something else in the producer.
        let mut summed: Vec<Dim> = self
            .producer
            .ops()
            .iter()
            .filter(|op| !matches!(op.kind, OpKind::Relabel(_)))
            .flat_map(|op| op.kind.consumed_dims())
            .copied()
            .collect();
        let stored =
            store_domains(program, self.producer.body(), &Domains::new(program, self.producer.body())).concat();
        summed.retain(|dim| !stored.contains(dim));
        for dim in self.consumer.ops().iter().flat_map(|op| op.kind.named_dims()) {
            substitution
                .dims
                .entry(dim)
                .or_insert_with(|| if summed.contains(&dim) { dim } else { program.dim_like(dim) });
        }
        Ok(program.build_map(&self.name(), |builder| {
            let mut stored = Vec::new();
            DimSubstitution::default().place_all(builder, self.producer, |_, op, operands| {
                Ok(self.store(op).map(|_| stored.push(operands[0])).map(|()| None))
            })?;
            substitution.place_all(builder, self.consumer, |builder, op, operands| {
                let Some(view) = self.load(op) else {
                    let OpKind::Load(view) = &op.kind else { return Ok(None) };
                    let is_shared = operands.is_empty() && view.path.from.iter().any(|dim| summed.contains(dim));
                    return if is_shared {
                        load_once(builder, &substitution, view).map(|value| Some(Some(value)))
                    } else {
                        Ok(None)
                    };
                };
                let view = substitution.view(builder.program_mut(), view)?;
                let mut result = builder.constant(builder.buffer(self.temp).scalar, 0);
                for (&value, back) in stored.iter().zip(&backs) {
                    result = relabelled(builder, value, &view, back, result)?;
                }
                Ok(Some(Some(result)))
            })
        })?)
    }
}

/// The result of a load, or of an earlier one that reads the same elements.
fn load_once(builder: &mut KernelBuilder<'_>, substitution: &DimSubstitution, view: &View) -> Result<Value, MapError> {
    let view = substitution.view(builder.program_mut(), view)?;
    let mut addresses = Addresses::new(builder);
    for op in &builder.current().body.ops {
        if let OpKind::Load(earlier) = &op.kind
            && earlier.buffer == view.buffer
            && earlier.path.from.iter().all(|dim| view.path.from.contains(dim))
            && addresses.are_same(earlier, &view)?
        {
            return Ok(op.results[0]);
        }
    }
    Ok(builder.load(view))
}

/// What `load` finds of `value`, which was stored along the route that `back` retraces. Where it finds none, `otherwise`.
fn relabelled(
    builder: &mut KernelBuilder<'_>,
    value: Value,
    load: &View,
    back: &Route,
    otherwise: Value,
) -> Result<Value, MapError> {
    let mut addresses = Addresses::new(builder);
    let (ends, valid) = addresses.follow(&[&route(builder, load)?, back])?;
    let changed = back
        .to()
        .iter()
        .copied()
        .zip(ends)
        .filter(|&(dim, end)| builder.static_size(dim) != Some(1) && addresses.variable(dim) != end);
    let (axes, mut formulas): (Vec<Dim>, Vec<Expr>) = changed.unzip();
    formulas.push(valid);
    let symbols = addresses.exprs.symbols_in(&formulas);
    let mut from: Vec<Dim> =
        load.path.from.iter().copied().filter(|&dim| symbols.contains(&addresses.variable(dim))).collect();
    let (is_valid, pool) = (addresses.exprs.value(valid), addresses.exprs);
    match is_valid {
        Some(0) => return Ok(otherwise),
        Some(_) if axes.is_empty() => return Ok(value),
        _ if from.is_empty() => from.push(builder.program_mut().dim("first", 1)),
        _ => {}
    }
    // Stated over these dimensions alone, the map leaves the others to the batch.
    let mut custom = builder.program_mut().formulas(&from, |_| Vec::new());
    custom.values = builder.program_mut().exprs_mut().import(&pool, &formulas);
    custom.valid = custom.values.remove(axes.len());
    let mut to: Vec<Dim> = axes.iter().map(|&axis| builder.program_mut().dim_like(axis)).collect();
    if axes.is_empty() {
        to.push(builder.program_mut().dim("first", 1));
        custom.values.push(builder.program_mut().exprs_mut().constant(0));
    }
    builder.program_mut().custom(&from, &to, custom, None);
    let path = Path::new(&from, to[0]);
    let found = if axes.is_empty() {
        value
    } else {
        builder.op(OpKind::Relabel(Relabel { axes, from, to }), &[value]).unwrap_or(value)
    };
    if is_valid.is_some() {
        return Ok(found);
    }
    let is_found = builder.valid(path);
    Ok(builder.select(is_found, found, otherwise))
}
