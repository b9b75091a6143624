//! What a mask lets whole tiles do: be left out, or go without it.

use super::{CutAxis, Cutter, Scope};
use crate::analysis::{Conditions, MOST_GIVEN};
use crate::simplify::Normalizer;
use ordinate_ir::{Dim, Expr, KernelBuilder, MapError, OpKind, Path, Program, Role, Scalar, Value};

/// Conditions of the map, over the places along some of the kernel's axes.
pub(super) struct TileMask {
    pub conditions: Conditions,
    /// What stands for each member of an axis.
    members: Vec<(Expr, Expr)>,
    /// The kernel's dimensions, by their variables.
    dims: Vec<(Expr, Dim)>,
}

impl TileMask {
    /// `roots` are the conditions. The grid's axes are all counted as one each, and so are the `loops`.
    pub fn new(program: &Program, cutter: &Cutter<'_>, roots: &[Value], loops: &[CutAxis]) -> Result<Self, MapError> {
        let axes = || cutter.grid.iter().chain(loops);
        let tiled = cutter.grid.iter().filter(|axis| axis.place.is_some()).chain(&cutter.loops);
        let tiled = Vec::from_iter(tiled.flat_map(|axis| axis.members.iter().copied()));
        let conditions = Conditions::new(program, (cutter.map.body(), &cutter.domains), roots, &tiled)?;
        let mut mask = Self { conditions, members: Vec::new(), dims: Vec::new() };
        for axis in axes() {
            let mut rest = mask.variable(program, axis.whole);
            for (place, &member) in axis.members.iter().enumerate().rev() {
                let variable = program.index_variable(member, &mut mask.conditions.exprs);
                let (whole, size) = (mask.conditions.exprs.terms().of(rest), program[member].size);
                let size = whole.sibling(size).max(1);
                mask.members.push((variable, if place == 0 { whole } else { whole % size }.expr()));
                rest = (whole / size).expr();
            }
        }
        Ok(mask)
    }

    pub fn variable(&mut self, program: &Program, dim: Dim) -> Expr {
        let variable = program.index_variable(dim, &mut self.conditions.exprs);
        if !self.dims.contains(&(variable, dim)) {
            self.dims.push((variable, dim));
        }
        variable
    }

    /// A condition's formula, if it has one.
    pub fn formula(&mut self, value: Value) -> Option<Expr> {
        let own = self.conditions.of(value)?;
        let own = self.conditions.exprs.substitute(&[own], &self.members)[0];
        Some(Normalizer::new(&mut self.conditions.exprs).normalize(own))
    }

    /// That all those of `conditions` hold that have one.
    pub fn all(&mut self, conditions: &[Value]) -> Expr {
        let formulas = Vec::from_iter(conditions.iter().filter_map(|&own| self.formula(own)));
        let terms = self.conditions.exprs.terms();
        terms.all(formulas.into_iter().map(|own| terms.of(own))).expr()
    }

    pub fn is_given(&self, formula: Expr) -> bool {
        let symbols = self.conditions.exprs.symbols_in(&[formula]);
        self.conditions.given.iter().any(|own| symbols.contains(&own.1))
    }

    /// The variable of an axis, with its first and its last index in the tile that `number` gives. The last may lie past the axis's end.
    pub fn span(&mut self, program: &Program, axis: &CutAxis, number: Dim) -> (Expr, [Expr; 2]) {
        let [whole, number] = [axis.whole, number].map(|dim| self.variable(program, dim));
        let first = self.conditions.exprs.terms().of(number) * axis.extent;
        (whole, [first.expr(), (first + (axis.extent - 1)).expr()])
    }

    /// The same for each of the grid's axes that has tiles, up to its end.
    pub fn spans(&mut self, program: &Program, cutter: &Cutter<'_>) -> Vec<(Expr, [Expr; 2])> {
        let tiled = cutter.grid.iter().zip(&cutter.numbers).filter(|own| own.0.place.is_some());
        let span = |(axis, &number): (&CutAxis, &Dim)| {
            let (whole, [first, last]) = self.span(program, axis, number);
            let terms = self.conditions.exprs.terms();
            let last =
                if axis.is_ragged { terms.of(last).min(terms.of(program[axis.whole].size) - 1).expr() } else { last };
            (whole, [first, last])
        };
        tiled.map(span).collect()
    }

    /// The path from `starts` to a new dimension whose index is `value` where `valid` holds, and the values that it is given. It meets the
    /// guards on the way to `guarded`.
    fn path(
        &self,
        program: &mut Program,
        starts: &[Dim],
        guarded: Dim,
        [value, valid]: [Expr; 2],
    ) -> (Path, Vec<Value>) {
        let (mut pool, mut starts) = (self.conditions.exprs.clone(), starts.to_vec());
        let symbols = pool.symbols_in(&[value, valid]);
        let mut from = Vec::from_iter(
            self.dims.iter().filter(|own| symbols.contains(&own.0) && own.1 != guarded).map(|own| own.1),
        );
        from.push(guarded);
        let (mut given, mut renamed) = (Vec::new(), Vec::new());
        for &(value, variable) in self.conditions.given.iter().filter(|own| symbols.contains(&own.1)) {
            let dim = program.add_dim("given", Role::Data, 2 * MOST_GIVEN + 1);
            renamed.push((variable, program.index_variable(dim, &mut pool)));
            from.push(*starts.push_mut(dim));
            given.push(value);
        }
        let own = pool.substitute(&[value, valid], &renamed);
        let (own, mut formulas) = (program.exprs_mut().import(&pool, &own), program.formulas(&from, |_| Vec::new()));
        (formulas.values, formulas.valid) = (vec![own[0]], own[1]);
        let to = program.dim("mask", pool.range(value).hi.max(0) + 1);
        program.custom(&from, [to], formulas, None);
        (Path::new(starts, to), given)
    }

    /// A count for the whole tile, as an `i64`. It is 0 if a given value is too large, so that must be safe.
    pub fn count(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        (cutter, scope): (&Cutter<'_>, &mut Scope),
        counter: Option<Dim>,
        count: Expr,
    ) -> Result<Value, MapError> {
        let dealt = cutter.numbers.iter().skip(1).take(scope.numbers.len());
        let starts = Vec::from_iter(cutter.ids.iter().chain(dealt).copied().chain(counter));
        let always = self.conditions.exprs.constant(1);
        let (path, given) =
            self.path(builder.program_mut(), &starts, counter.unwrap_or(cutter.ids[0]), [count, always]);
        cutter.compute(builder, &given, scope)?;
        let index = |value: &Value| {
            let own = scope.values[value];
            // An unsigned value must not come back into the range by wrapping.
            let own = if builder.type_of(own).scalar == Scalar::U64 {
                let most = builder.constant(Scalar::U64, 1 << 32);
                builder.arithmetic(ordinate_ir::Arithmetic::Min, [own, most])
            } else {
                own
            };
            let [wide, offset] =
                [builder.converted(Scalar::I64, own), builder.constant(Scalar::I64, MOST_GIVEN as u128)];
            builder.add(wide, offset)
        };
        let indices = Vec::from_iter(scope.numbers.iter().copied().chain(given.iter().map(index)));
        Ok(builder.op(OpKind::Coordinate(Scalar::I64, path), &indices).expect("a coordinate has a result"))
    }

    /// Whether `formula`, to which nothing is given, holds at each point of the tile of a loop's axis, and that lies within the axis.
    pub fn holds(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        cutter: &Cutter<'_>,
        (axis, counter): (&CutAxis, Dim),
        formula: Expr,
    ) -> Value {
        let (symbols, zero) = (self.conditions.exprs.symbols_in(&[formula]), self.conditions.exprs.constant(0));
        let is_used =
            |own: &&CutAxis| self.dims.iter().any(|&(variable, dim)| dim == own.whole && symbols.contains(&variable));
        let places = cutter.grid.iter().filter(is_used).chain([axis]).filter_map(|own| own.place);
        let starts = Vec::from_iter(cutter.ids.iter().copied().chain([counter]).chain(places));
        let (path, _) = self.path(builder.program_mut(), &starts, axis.whole, [zero, formula]);
        builder.valid(path)
    }
}
