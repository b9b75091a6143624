//! A path as an index and a guard for each element.

use super::{Element, IndexRepeats, Input, LoweredKernel};
use crate::Prover;
use crate::prove::proves;
use crate::simplify::Normalizer;
use ordinate_ir::{
    BinaryOp, Dim, Expr, Exprs, Interval, MapError, Path, Program, Role, Route, TransformKind, try_for_each_point,
};
use rustc_hash::FxHashMap;

/// Some dimensions, and the index that was cut into them.
type Cut<'d> = (&'d [Dim], Expr);

/// `parts`, counted as one, if some that follow each other are all the digits of one of `cuts`.
fn rejoined(
    program: &Program,
    parts: &[Dim],
    (indices, cuts): (&FxHashMap<Dim, Expr>, &[Cut<'_>]),
    exprs: &mut Exprs,
) -> Option<Expr> {
    let digit = |dim: &Dim| (indices[dim], program[*dim].size);
    let (place, digits, whole) = cuts.iter().find_map(|&(digits, whole)| {
        let place = parts.windows(digits.len()).position(|run| run.iter().map(digit).eq(digits.iter().map(digit)));
        Some((place?, digits, whole))
    })?;
    let terms = exprs.terms();
    let size = terms.product(digits.iter().map(|&dim| terms.of(program[dim].size))).expr();
    let all =
        parts[..place].iter().map(digit).chain([(whole, size)]).chain(parts[place + digits.len()..].iter().map(digit));
    Some(all.fold(terms.of(0), |sum, (index, size)| sum * size + index).expr())
}

impl LoweredKernel<'_> {
    pub(super) fn input(&mut self, input: Input, greatest: i128, exprs: &mut Exprs) -> Expr {
        *self.inputs.entry(input).or_insert_with(|| exprs.variable(&format!("{input:?}"), Interval::new(0, greatest)))
    }

    /// The variable for the index of a dimension that a path starts at.
    pub(super) fn variable(&mut self, dim: Dim, exprs: &mut Exprs) -> Expr {
        let range = self.program.index_range(dim);
        let input = match self.program[dim].role {
            Role::Workgroup(axis) => Input::Workgroup(axis),
            Role::Workitem(axis) => Input::Workitem(axis),
            Role::Pe => Input::Pe,
            Role::Loop => Input::Loop(dim),
            _ => return exprs.variable(&format!("{dim:?}"), range),
        };
        if let Some(variable) = self.variable_of(input) {
            return variable;
        }
        let greatest = if matches!(input, Input::Workgroup(_)) { self.greatest_id(dim, exprs) } else { range.hi };
        self.input(input, greatest, exprs)
    }

    /// No launch has more workgroups than a signed 32-bit id can count, and the program's requirements may allow fewer.
    fn greatest_id(&self, dim: Dim, exprs: &mut Exprs) -> i128 {
        let (program, greatest) = (self.program, self.program.index_range(dim).hi.min(i32::MAX.into()));
        let bits = Vec::from_iter((12..31).filter(|bits| 1 << bits < greatest && !program.requirements().is_empty()));
        let is_exceeded = |&bits: &u32| {
            let terms = exprs.terms();
            let fits = terms.of(program[dim].size).le(1i128 << bits);
            let statement = program.requirements().iter().fold(fits, |all, own| terms.of(own.0).select(all, 1)).expr();
            !proves(exprs, statement)
        };
        bits.get(bits.partition_point(is_exceeded)).map_or(greatest, |bits| (1 << bits) - 1)
    }

    /// The index at the end of a route, and its guard. It counts on what is proved: while a path is valid, each index along it lies
    /// within its dimension.
    fn follow(
        &self,
        route: &Route,
        point: &[Expr],
        exprs: &mut Exprs,
        prover: &mut Prover<'_>,
    ) -> Result<[Expr; 2], MapError> {
        let (program, mut is_needless, mut valid) = (self.program, prover.needless_guards(route), exprs.constant(1));
        let mut indices: FxHashMap<Dim, Expr> = route.from().iter().copied().zip(point.iter().copied()).collect();
        let digits =
            |dims: &[Dim]| Vec::from_iter(dims.iter().copied().filter(|&dim| program.static_size(dim) != Some(1)));
        let sizes = |dims: &[Dim]| Vec::from_iter(digits(dims).into_iter().map(|dim| program[dim].size));
        // What each `flatten` was made of. Cutting it into the same sizes again takes no division, even if they are given at launch.
        let mut flattened: FxHashMap<(Expr, Vec<Expr>), Vec<Dim>> = FxHashMap::default();
        // And what each `tile` cut up. Joining its digits again gives that back.
        let mut cuts: Vec<(&[Dim], Expr)> = Vec::new();
        for &(id, direction) in route.steps() {
            let (near, far) = program[id].sides(direction);
            let point: Vec<Expr> = near.iter().map(|dim| indices[dim]).collect();
            let mut step = program.cross(id, direction, &point, exprs)?;
            if program[id].kind == TransformKind::Flatten {
                if direction == program[id].stated_direction() {
                    step.values[0] = rejoined(program, near, (&indices, &cuts), exprs).unwrap_or(step.values[0]);
                    flattened.insert((step.values[0], sizes(near)), digits(near));
                } else if !flattened.contains_key(&(point[0], sizes(far))) {
                    let is_given = far.iter().skip(1).any(|&dim| program.static_size(dim).is_none());
                    cuts.extend(
                        (is_given && far.iter().all(|dim| !indices.contains_key(dim))).then_some((far, point[0])),
                    );
                } else if let Some(parts) = flattened.get(&(point[0], sizes(far))) {
                    for (dim, part) in digits(far).into_iter().zip(parts) {
                        let index = indices[part];
                        indices.entry(dim).or_insert(index);
                    }
                }
            }
            for (&dim, index) in far.iter().zip(step.values) {
                // A remapped id is still a workgroup's, however large the declared sizes make its formula.
                let is_id = self.kernel.grid.contains(&program[dim].size) && exprs.range(index).hi > i32::MAX.into();
                indices.entry(dim).or_insert(if is_id { exprs.binary(BinaryOp::And, index, i32::MAX) } else { index });
            }
            if exprs.value(step.valid) != Some(1) && !is_needless(id) {
                valid = exprs.binary(BinaryOp::And, valid, step.valid);
            }
        }
        Ok([indices[&route.to()[0]], valid])
    }

    pub(super) fn lower_path(
        &mut self,
        (path, index_repeats): &(Path, IndexRepeats),
        normalizer: &mut Normalizer<'_>,
        prover: &mut Prover<'_>,
    ) -> Result<Vec<Element>, MapError> {
        let program = self.program;
        let point: Vec<Expr> = path.from.iter().map(|&dim| self.variable(dim, normalizer.exprs)).collect();
        let route = program.route_of(path)?;
        let mapped = self.follow(&route, &point, normalizer.exprs, prover)?;
        // Simplifying once with the registers as variables leaves little to do for each element.
        let general = mapped.map(|expr| normalizer.normalize(expr));
        let elements = self.for_each_element(path, index_repeats, &general, normalizer);
        Ok(elements.into_iter().map(|own| Element { index: own[0], valid: own[1] }).collect())
    }

    /// Expressions over the starts of `path`, for each point of its registers. The last is a guard, which those of its indices join.
    pub(super) fn for_each_element(
        &mut self,
        path: &Path,
        index_repeats: &IndexRepeats,
        general: &[Expr],
        normalizer: &mut Normalizer<'_>,
    ) -> Vec<Vec<Expr>> {
        let (program, registers) = (self.program, self.program.registers(&path.from));
        let variables: Vec<Expr> = registers.iter().map(|&dim| self.variable(dim, normalizer.exprs)).collect();
        let mut elements = Vec::new();
        let Ok(()) = try_for_each_point(&program.static_shape(&registers), |element| {
            let mut replacements: Vec<(Expr, Expr)> = variables
                .iter()
                .zip(element)
                .map(|(&variable, &index)| (variable, normalizer.exprs.constant(index)))
                .collect();
            let exprs = &mut *normalizer.exprs;
            let mut in_range = exprs.constant(1);
            for (dim, repeats) in program.data_dims(&path.from).into_iter().zip(index_repeats) {
                let element = repeats[elements.len() % repeats.len()];
                let own = self.input(Input::Data(dim, element), program.index_range(dim).hi, exprs);
                let own_in_range = self.input(Input::DataInRange(dim, element), 1, exprs);
                replacements.push((self.variable(dim, exprs), own));
                in_range = exprs.binary(BinaryOp::And, in_range, own_in_range);
            }
            let (mut particular, guard) = (exprs.substitute(general, &replacements), general.len() - 1);
            particular[guard] = exprs.binary(BinaryOp::And, in_range, particular[guard]);
            elements.push(particular.into_iter().map(|expr| normalizer.normalize(expr)).collect());
            Ok::<_, std::convert::Infallible>(())
        });
        elements
    }
}
