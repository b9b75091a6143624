//! Restating operations over other dimensions.
//!
//! Fusion, cutting a map into tiles and laying a tile out all do this. If `i` is to be `flatten (tile, place)`, then
//! `load x[i]` becomes `load x[tile, place]`, along the new transform and then the old route.

use super::Definitions;
use ordinate_ir::{
    Arithmetic, Comparison, Dim, Direction, KernelBuilder, MapError, Op, OpKind, Path, Program, Relabel, Role, Scalar,
    Step, TensorMap, Term, Value, View,
};
use rustc_hash::FxHashMap;

/// Whether no step's path crosses a transform in reverse. If so, none can stray into transforms that lead to its starts.
pub(crate) fn all_paths_lead_forward(program: &Program) -> bool {
    let mut ends = program.steps().iter().flat_map(Step::path_ends);
    ends.all(|(from, to)| program.route_in(Direction::Forward, from, to).is_ok())
}

/// The dimensions that new transforms should lead into, to give indices to `dims`. If `may_share` and nothing leads into
/// them yet, they stand for themselves, and their routes need no copies.
pub(crate) fn stand_ins(program: &mut Program, dims: &[Dim], may_share: bool) -> FxHashMap<Dim, Dim> {
    let shares = may_share && dims.iter().all(|&dim| program.leaving(dim, Direction::Reverse).next().is_none());
    dims.iter().map(|&dim| (dim, if shares { dim } else { program.dim_like(dim) })).collect()
}

/// A dimension that leads to `members`.
pub(crate) fn counted_as_one(program: &mut Program, name: &str, members: &[Dim]) -> Dim {
    let size = program.product_of_sizes(members);
    let whole = if let [only] = members[..] { only } else { program.dim(name, size) };
    if members.len() > 1 {
        program.tile(whole, members);
    }
    whole
}

/// Gives `to` the index that `formula` makes of those of `from`. Its second term says where that is valid.
pub(crate) fn define(
    program: &mut Program,
    from: &[Dim],
    to: Dim,
    formula: impl for<'a> FnOnce(&[Term<'a>]) -> [Term<'a>; 2],
) {
    let mut formulas = program.formulas(from, |indices| formula(indices).to_vec());
    formulas.valid = formulas.values.remove(1);
    program.custom(from, [to], formulas, None);
}

/// Applies `carry` to a value. A boolean goes as a byte, since it cannot be stored or exchanged.
pub(crate) fn through_bytes<'p>(
    builder: &mut KernelBuilder<'p>,
    value: Value,
    carry: impl FnOnce(&mut KernelBuilder<'p>, Value) -> Value,
) -> Value {
    if builder.type_of(value).scalar != Scalar::Bool {
        return carry(builder, value);
    }
    let [zero, one] = [0, 1].map(|bits| builder.constant(Scalar::U8, bits));
    let byte = builder.select(value, one, zero);
    let carried = carry(builder, byte);
    builder.compare(Comparison::Ne, carried, zero)
}

/// What changes no result of a reduction. For floats, `min` and `max` pass over a NaN.
pub(crate) fn neutral(builder: &mut KernelBuilder<'_>, op: Arithmetic, scalar: Scalar) -> Value {
    let is_extreme = scalar.is_float() && matches!(op, Arithmetic::Min | Arithmetic::Max);
    builder.constant(scalar, if is_extreme { scalar.bits_of(f64::NAN) } else { op.identity(scalar).unwrap_or(0) })
}

/// A map with some of the `stores` of `map`, and only what they need. `replace` gives each value that `is_replaced`.
pub(crate) fn rebuild(
    program: &mut Program,
    map: &TensorMap,
    stores: &[&Op],
    is_replaced: impl Fn(Value) -> bool,
    replace: impl Fn(&mut KernelBuilder<'_>, Value) -> Result<Value, MapError>,
) -> Result<TensorMap, MapError> {
    let roots = stores.iter().flat_map(|op| op.operands.iter().copied());
    let needed = Definitions::new(&map.body().body).upstream(roots, |op| !is_replaced(op.results[0]));
    program.build_map(map.name(), |builder| {
        let mut values: FxHashMap<Value, Value> = FxHashMap::default();
        for op in needed.into_iter().chain(stores.iter().copied()) {
            let result = match op.results.first().copied().filter(|&result| is_replaced(result)) {
                Some(result) => Some(replace(builder, result)?),
                None => DimSubstitution::default().place(
                    builder,
                    op,
                    &Vec::from_iter(op.operands.iter().map(|own| values[own])),
                )?,
            };
            values.extend(op.results.iter().copied().zip(result));
        }
        Ok(())
    })
}

/// What stands for the dimensions of some operations.
#[derive(Clone, Debug, Default)]
pub(crate) struct DimSubstitution {
    /// The new dimension for each old one. Any other stays a start of its paths.
    pub dims: FxHashMap<Dim, Dim>,
    /// The dimensions that the new ones are derived from. If there are none, the old ones are only renamed.
    pub starts: Vec<Dim>,
    /// The indices of the Data dimensions among `starts`.
    pub indices: Vec<Value>,
    /// Derived dimensions whose guards every path must meet, even if they add nothing to its index.
    pub guarded: Vec<Dim>,
}

impl DimSubstitution {
    pub fn renamed(&self, dim: Dim) -> Dim {
        self.dims.get(&dim).copied().unwrap_or(dim)
    }

    /// The stand-in for one start of a path. It joins `starts` unless it is derived from them.
    fn stand_in(&self, program: &mut Program, dim: Dim, starts: &mut Vec<Dim>) -> Dim {
        let (role, mut new) = (program[dim].role, self.renamed(dim));
        match self.starts.first() {
            _ if role == Role::Data => {
                new = if starts.contains(&dim) { program.dim_like(dim) } else { dim };
                program.set_role(new, Role::Data);
            }
            Some(_) if self.dims.contains_key(&dim) => return new,
            // Domains leave out the dimensions of size 1.
            Some(&any) if role.is_plain() && program.static_size(dim) == Some(1) => {
                let (zero, formulas) = (program.dim_like(dim), program.formulas([any], |any| vec![any[0].sibling(0)]));
                program.custom([any], [zero], formulas, None);
                return zero;
            }
            _ => {}
        }
        if !starts.contains(&new) {
            let is_outer = |dim: Dim| matches!(program[dim].role, Role::Workgroup(_) | Role::Loop);
            let place =
                if is_outer(new) { starts.iter().take_while(|&&own| is_outer(own)).count() } else { starts.len() };
            starts.insert(place, new);
        }
        new
    }

    /// The new starts and ends of the path between the old ones. Its route is copied unless it stays the only one.
    pub fn follow(&self, program: &mut Program, from: &[Dim], to: &[Dim]) -> Result<[Vec<Dim>; 2], MapError> {
        if self.starts.is_empty() && from.iter().all(|&dim| self.renamed(dim) == dim) {
            return Ok([from.to_vec(), to.to_vec()]);
        }
        let (route, mut starts) = (program.route(from, to)?, self.starts.clone());
        let stand_ins: Vec<Dim> = from.iter().map(|&dim| self.stand_in(program, dim, &mut starts)).collect();
        let is_shared = stand_ins == from
            && program
                .route_in(Direction::Forward, &starts, to)
                .is_ok_and(|longer| route.steps().iter().all(|step| longer.steps().contains(step)));
        Ok([starts, if is_shared { to.to_vec() } else { program.splice(&route, &stand_ins) }])
    }

    pub fn path(&self, program: &mut Program, path: &Path) -> Result<Path, MapError> {
        let [from, ends] = self.follow(program, &path.from, &[path.to])?;
        let mut missed = self.guarded.clone();
        if !missed.is_empty() {
            let route = program.route(&from, &ends)?;
            missed.retain(|guard| route.steps().iter().all(|&(id, _)| !program[id].outputs.contains(guard)));
        }
        if missed.is_empty() {
            return Ok(Path { from, to: ends[0] });
        }
        let (role, to) = (program[ends[0]].role, program.dim_like(ends[0]));
        program.set_role(to, role);
        if ends[0] != path.to {
            program.set_role(ends[0], Role::Linear);
        }
        program.broadcast([ends, missed].concat(), [to]);
        Ok(Path { from, to })
    }

    pub fn view(&self, program: &mut Program, view: &View) -> Result<View, MapError> {
        let mut moved = view.clone();
        moved.path = self.path(program, &view.path)?;
        Ok(moved)
    }

    /// Appends `op` here, with `operands` in place of its own.
    pub fn place(
        &self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        operands: &[Value],
    ) -> Result<Option<Value>, MapError> {
        let (mut kind, mut operands) = (op.kind.clone(), operands.to_vec());
        if let Some(path) = kind.path_mut() {
            *path = self.path(builder.program_mut(), path)?;
            let own = operands.len() - op.indices().len();
            operands.splice(own..own, self.indices.iter().copied());
        }
        if let OpKind::Relabel(Relabel { from, to, .. }) = &mut kind {
            [*from, *to] = self.follow(builder.program_mut(), from, to)?;
        }
        kind.rename_axes(|dim| self.renamed(dim));
        let outer = std::mem::replace(&mut builder.program_mut().origin_mut().position, op.origin.position);
        let result = builder.op(kind, &operands);
        builder.program_mut().origin_mut().position = outer;
        Ok(result)
    }

    /// Appends all of a map's operations. `replace` is offered each with its new operands. It
    /// answers `None` to keep the operation, or else with what stands for its result.
    pub fn place_all(
        &self,
        builder: &mut KernelBuilder<'_>,
        map: &TensorMap,
        replace: impl FnMut(&mut KernelBuilder<'_>, &Op, &[Value]) -> Result<Option<Option<Value>>, MapError>,
    ) -> Result<(), MapError> {
        self.place_ops(builder, map.ops(), replace).map(drop)
    }

    /// The same for some of them, among which are all that they use. Returns what stands for each result.
    pub fn place_ops<'o>(
        &self,
        builder: &mut KernelBuilder<'_>,
        ops: impl IntoIterator<Item = &'o Op>,
        mut replace: impl FnMut(&mut KernelBuilder<'_>, &Op, &[Value]) -> Result<Option<Option<Value>>, MapError>,
    ) -> Result<FxHashMap<Value, Value>, MapError> {
        let mut values: FxHashMap<Value, Value> = FxHashMap::default();
        for op in ops {
            let operands: Vec<Value> = op.operands.iter().map(|operand| values[operand]).collect();
            let result = match replace(builder, op, &operands)? {
                Some(result) => result,
                None => self.place(builder, op, &operands)?,
            };
            values.extend(op.results.iter().copied().zip(result));
        }
        Ok(values)
    }
}
