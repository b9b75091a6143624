//! Several maps as one, with no temporary between them and nothing computed twice.
//!
//! A value is asked for at a point, which is an expression for each of its dimensions. A load of a temporary asks the step that stores
//! it. Each sum takes the first dimension of its size that the point does not use, so that two copies of one sum become the same.

use super::rules::{Obstacle, refuse, way_back};
use crate::analysis::{Definitions, DimSubstitution, follow_routes, summed_dims};
use ordinate_ir::{
    Buffer, Dim, Domains, Expr, Exprs, KernelBuilder, Op, OpKind, Path, Program, Role, Route, TensorMap, Value, View,
};
use rustc_hash::FxHashMap;

/// The most values that are followed, which also bounds the recursion.
const MOST_VALUES: usize = 600;

type Point = Vec<(Dim, Expr)>;

struct Source<'m> {
    definitions: Definitions<'m>,
    domains: Domains,
}

struct Inliner<'m> {
    sources: &'m [Source<'m>],
    /// For each temporary that goes: the number of the map that stores it, the value, and the way from an element to its point.
    temps: FxHashMap<Buffer, (usize, Value, Route)>,
    exprs: Exprs,
    /// The new map's dimensions by their variables, and those of them that it sums over.
    dims: FxHashMap<Expr, Dim>,
    summed: Vec<Dim>,
    asked: FxHashMap<(usize, Value, Point), Option<Value>>,
    made: FxHashMap<(String, Vec<Value>), Value>,
}

impl Inliner<'_> {
    fn variable(&mut self, program: &Program, dim: Dim) -> Expr {
        let variable = program.index_variable(dim, &mut self.exprs);
        self.dims.insert(variable, dim);
        variable
    }

    /// Where a path leads from `point`, and then perhaps a route `back`. The last expression says where that is valid.
    fn follow(
        &mut self,
        program: &Program,
        path: &Path,
        point: &Point,
        back: Option<&Route>,
    ) -> Result<Vec<Expr>, Obstacle> {
        let mut index = |(place, &dim): (usize, &Dim)| match point.iter().find(|own| own.0 == dim) {
            None if program[dim].role == Role::Data => {
                self.exprs.variable(&format!("index {place}"), program.index_range(dim))
            }
            found => found.map_or_else(|| self.exprs.constant(0), |own| own.1),
        };
        let (starts, route) = (path.from.iter().enumerate().map(&mut index).collect(), program.route_of(path)?);
        let (ends, valid) =
            follow_routes(program, &Vec::from_iter([&route].into_iter().chain(back)), starts, &mut self.exprs)?;
        Ok([ends, vec![valid]].concat())
    }

    /// The substitution for a path that starts at `from`.
    fn substitution(&mut self, program: &mut Program, from: &[Dim], point: &Point) -> DimSubstitution {
        let (mut own, mut is_renaming) = (DimSubstitution::default(), true);
        for &(old, index) in point.iter().filter(|own| from.contains(&own.0)) {
            let is_same = |new: &&Dim| {
                program.exprs().same_size(program[**new].size, program[old].size)
                    && !own.dims.values().any(|taken| taken == *new)
            };
            let mut sources =
                Vec::from_iter(self.exprs.symbols_in(&[index]).iter().filter_map(|own| self.dims.get(own)).copied());
            let new = self.dims.get(&index).filter(is_same).copied().unwrap_or_else(|| {
                if sources.is_empty() {
                    sources.push(program.dim("only", 1));
                }
                let (derived, mut formulas) = (program.dim_like(old), program.formulas(&sources, |_| Vec::new()));
                formulas.values = program.exprs_mut().import(&self.exprs, &[index]);
                program.custom(&sources, [derived], formulas, None);
                is_renaming = false;
                derived
            });
            own.dims.insert(old, new);
            sources.retain(|dim| !own.starts.contains(dim));
            own.starts.extend(sources);
        }
        own.starts.retain(|_| !is_renaming);
        own
    }

    /// Extends `point` along the dimensions that `op` sums over, and returns those that stand for them.
    fn bind(&mut self, program: &mut Program, op: &Op, point: &mut Point) -> Vec<Dim> {
        let (used, mut bound) = (self.exprs.symbols_in(&Vec::from_iter(point.iter().map(|own| own.1))), Vec::new());
        for old in summed_dims(program, op) {
            let is_free = |dim: &Dim| {
                program.exprs().same_size(program[*dim].size, program[old].size)
                    && !bound.contains(dim)
                    && used.iter().all(|own| self.dims.get(own) != Some(dim))
            };
            let new = self
                .summed
                .iter()
                .copied()
                .find(is_free)
                .unwrap_or_else(|| *self.summed.push_mut(program.dim_like(old)));
            point.push((old, self.variable(program, *bound.push_mut(new))));
        }
        bound
    }

    /// The value that a load of one of the `temps` finds.
    fn through(&mut self, builder: &mut KernelBuilder<'_>, view: &View, point: &Point) -> Result<Value, Obstacle> {
        let (source, stored, back) = self.temps[&view.buffer].clone();
        let ends = self.follow(builder, &view.path, point, Some(&back))?;
        if self.exprs.value(ends[ends.len() - 1]) != Some(1) || !builder.data_dims(&view.path.from).is_empty() {
            return refuse(format!(
                "`{}` is read at run-time indices, or where it is not written",
                builder.buffer(view.buffer).name
            ));
        }
        self.value(builder, source, stored, &back.to().iter().copied().zip(ends).collect())
    }

    fn value(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        source: usize,
        value: Value,
        point: &Point,
    ) -> Result<Value, Obstacle> {
        let Source { definitions, domains } = &self.sources[source];
        let mut point = Point::from_iter(point.iter().copied().filter(|own| domains[value].contains(&own.0)));
        point.sort_unstable();
        let key = (source, value, point.clone());
        if let Some(&Some(known)) = self.asked.get(&key) {
            return Ok(known);
        }
        self.asked.insert(key.clone(), None);
        let Some(op) = definitions.of(value).filter(|_| self.asked.len() <= MOST_VALUES) else {
            return refuse(format!("the steps have more than {MOST_VALUES} operations"));
        };
        let result = match op.kind.view().filter(|view| self.temps.contains_key(&view.buffer)) {
            Some(view) => self.through(builder, view, &point)?,
            None => self.place(builder, source, op, point)?.unwrap_or(value),
        };
        self.asked.insert(key, Some(result));
        Ok(result)
    }

    fn place(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        source: usize,
        op: &Op,
        mut point: Point,
    ) -> Result<Option<Value>, Obstacle> {
        let mut own = op.clone();
        match &mut own.kind {
            OpKind::Contract(over, _) | OpKind::ReduceOver(_, over) => {
                *over = self.bind(builder.program_mut(), op, &mut point)
            }
            other if other.mixes_points() => return refuse("a scan, a DFT or a `relabel` is among the steps"),
            _ => {}
        }
        let operands: Vec<Value> =
            op.operands.iter().map(|&own| self.value(builder, source, own, &point)).collect::<Result<_, _>>()?;
        let meaning = match own.kind.path() {
            Some(path) => {
                let scalar = if let OpKind::Coordinate(scalar, _) = own.kind { Some(scalar) } else { None };
                format!(
                    "{:?}",
                    (own.kind.view().map(|view| view.buffer), scalar, self.follow(builder, path, &point, None)?)
                )
            }
            None => format!("{:?}", own.kind),
        };
        let key = (meaning, operands);
        if let Some(&known) = self.made.get(&key).filter(|_| !op.results.is_empty()) {
            return Ok(Some(known));
        }
        let from = own.kind.path().map_or(&[][..], |path| &path.from);
        let result = self.substitution(builder.program_mut(), from, &point).place(builder, &own, &key.1)?;
        self.made.extend(result.map(|result| (key, result)));
        Ok(result)
    }
}

/// One map that makes the stores of `maps`, but for those to `temps`. Each of those has one store.
pub(super) fn inline(program: &mut Program, maps: &[TensorMap], temps: &[Buffer]) -> Result<TensorMap, Obstacle> {
    let source = |map| Source {
        definitions: Definitions::new(&TensorMap::body(map).body),
        domains: Domains::new(program, map.body()),
    };
    let (sources, (mut going, mut staying)) =
        (Vec::from_iter(maps.iter().map(source)), (FxHashMap::default(), Vec::new()));
    for (number, map) in maps.iter().enumerate() {
        for (op, view) in
            map.ops().iter().filter(|op| op.results.is_empty()).filter_map(|op| Some((op, op.kind.view()?)))
        {
            if temps.contains(&view.buffer) {
                going.insert(view.buffer, (number, op.operands[0], way_back(program, view)?));
            } else {
                staying.push((number, op));
            }
        }
    }
    let (dims, summed, asked, made) = Default::default();
    let mut inliner =
        Inliner { sources: &sources, temps: going, exprs: program.exprs().clone(), dims, summed, asked, made };
    program.build_map(&Vec::from_iter(maps.iter().map(TensorMap::name)).join("+"), |builder| {
        staying.into_iter().try_for_each(|(source, op)| {
            let domain = sources[source].domains.of_op(builder, op);
            let point = domain.into_iter().map(|dim| (dim, inliner.variable(builder, dim))).collect();
            inliner.place(builder, source, op, point).map(drop)
        })
    })
}
