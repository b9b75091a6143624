//! Paths as simplified expressions, and what those say about strides and about working in place.

use crate::simplify::{Normalizer, Sum};
use ordinate_ir::{
    Dim, Evaluator, Expr, Exprs, Interval, MapError, Parameter, Program, Route, Sizes, TransformKind, View,
    count_points, try_for_each_point,
};
use rustc_hash::FxHashMap;

/// How far a view moves for a step along each dimension, in elements and without its sign.
#[derive(Clone, Debug, Default)]
pub(crate) struct Strides(pub Vec<(Dim, u64)>);

impl Strides {
    /// Zero where the view does not move.
    pub fn of(&self, dim: Dim) -> u64 {
        self.0.iter().find(|stride| stride.0 == dim).map_or(0, |stride| stride.1)
    }

    /// Sorts dimensions from the fastest to the slowest, and then those that the view ignores.
    pub fn slowness(&self, dim: Dim) -> u64 {
        self.of(dim).wrapping_sub(1)
    }

    /// The dimension with the least stride that is not zero.
    pub fn fastest(&self) -> Option<Dim> {
        self.0.iter().filter(|stride| stride.1 > 0).min_by_key(|stride| stride.1).map(|stride| stride.0)
    }

    /// `dims` as they lie in memory, slowest first.
    pub fn order(&self, dims: &[Dim]) -> Vec<Dim> {
        let mut dims = dims.to_vec();
        dims.sort_by_key(|&dim| std::cmp::Reverse(self.slowness(dim)));
        dims
    }

    /// The [slowness](Self::slowness) of the fastest of `dims`.
    pub fn least(&self, dims: &[Dim]) -> u64 {
        dims.iter().map(|&dim| self.slowness(dim)).min().unwrap_or(u64::MAX)
    }
}

/// The bytes that an access reaches, within one point of a batch.
struct Footprint {
    /// The byte stride of each of the batch's dimensions.
    batch_strides: Vec<i128>,
    first: i128,
    end: i128,
    /// Every element starts a multiple of this after `first`.
    pitch: i128,
}

fn gcd(a: i128, b: i128) -> i128 {
    ordinate_ir::internal::gcd(a.unsigned_abs(), b.unsigned_abs()).cast_signed()
}

/// A value that is large, and no more aligned than the declaration promises.
fn typical(parameter: &Parameter) -> i128 {
    const LARGE: i128 = 4099;
    let step = i128::from(parameter.multiple);
    let (least, greatest) = parameter.counts().into_inner();
    let count = LARGE.min(greatest).max(least);
    step * [count, count - 1, count + 1]
        .into_iter()
        .find(|count| count % 2 != 0 && (least..=greatest).contains(count))
        .unwrap_or(count)
}

/// The run-time sizes at which strides are measured.
fn typical_sizes(program: &Program) -> Sizes {
    program.parameters().iter().map(|parameter| (parameter.name.clone(), typical(parameter))).collect()
}

/// The number of points of `dims` at those sizes.
pub(crate) fn typical_points(program: &Program, dims: impl IntoIterator<Item = Dim>) -> u64 {
    let typical = |dim: Dim| program.exprs().eval(program[dim].size, &typical_sizes(program)).unwrap_or(1);
    let size =
        |dim: Dim| program.static_size(dim).unwrap_or_else(|| typical(dim).clamp(1, u64::MAX.into()) as u64).max(1);
    dims.into_iter().map(size).fold(1, u64::saturating_mul)
}

/// The least and the greatest number of points that `dims` can have.
pub(crate) fn points_between(program: &Program, dims: &[Dim]) -> [u64; 2] {
    let ends = |&dim: &Dim| {
        let Interval { lo, hi } = program.exprs().range(program[dim].size);
        [lo, hi].map(|end| end.clamp(0, u64::MAX.into()) as u64)
    };
    dims.iter().map(ends).fold([1, 1], |points, own| [0, 1].map(|end| points[end].saturating_mul(own[end])))
}

/// The digits of a number in the radices of `dims`, given that it was made of others. The simplifier does not know that an index stays
/// below a run-time size, and so could not undo the digits that the two have in common.
fn respelled(program: &Program, exprs: &mut Exprs, digits: &[(Dim, Expr)], dims: &[Dim]) -> Option<Vec<Expr>> {
    let (mut digits, mut spelled) = (digits.to_vec(), vec![exprs.constant(0); dims.len()]);
    let mut places = Vec::from_iter((0..dims.len()).filter(|&place| program.static_size(dims[place]) != Some(1)));
    digits.retain(|own| program.static_size(own.0) != Some(1));
    let count = places.len();
    while let Some((&(dim, digit), &place)) = digits.last().zip(places.last())
        && program.exprs().same_size(program[dim].size, program[dims[place]].size)
        && (places.len() > 1 || digits.len() == 1)
    {
        spelled[place] = digit;
        (_, _) = (digits.pop(), places.pop());
    }
    let terms = exprs.terms();
    let mut rest = digits.iter().fold(terms.of(0), |sum, &(dim, digit)| sum * program[dim].size + digit);
    for (number, &place) in places.iter().enumerate().rev() {
        let size = program[dims[place]].size;
        (spelled[place], rest) = (if number == 0 { rest } else { rest % size }.expr(), rest / size);
    }
    (places.len() < count).then_some(spelled)
}

/// The ends of routes that follow each other from `point`, and where they are all valid.
pub(crate) fn follow_routes(
    program: &Program,
    routes: &[&Route],
    mut point: Vec<Expr>,
    exprs: &mut Exprs,
) -> Result<(Vec<Expr>, Expr), MapError> {
    let (mut valid, mut numbers) = (exprs.constant(1), FxHashMap::<Expr, Vec<(Dim, Expr)>>::default());
    for route in routes {
        let mut indices: FxHashMap<Dim, Expr> = route.from().iter().copied().zip(point).collect();
        for &(id, direction) in route.steps() {
            let (near, far) = program[id].sides(direction);
            let known = Vec::from_iter(near.iter().map(|dim| indices[dim]));
            let mut step = program.cross(id, direction, &known, exprs)?;
            match (&program[id].kind, near, far) {
                (TransformKind::Flatten, [_, _, ..], _) => {
                    _ = numbers.insert(step.values[0], near.iter().copied().zip(known).collect())
                }
                (TransformKind::Flatten, _, [_, _, ..]) if let Some(digits) = numbers.get(&known[0]) => {
                    step.values = respelled(program, exprs, digits, far).unwrap_or(step.values);
                }
                _ => {}
            }
            far.iter().zip(step.values).for_each(|(&dim, index)| _ = indices.entry(dim).or_insert(index));
            valid = exprs.binary(ordinate_ir::BinaryOp::And, valid, step.valid);
        }
        point = route.to().iter().map(|dim| indices[dim]).collect();
    }
    let mut normalizer = Normalizer::new(exprs);
    Ok((point.into_iter().map(|end| normalizer.normalize(end)).collect(), normalizer.normalize(valid)))
}

/// A pool in which the paths of one program can be compared.
pub(crate) struct Addresses<'p> {
    pub program: &'p Program,
    pub exprs: Exprs,
}

impl<'p> Addresses<'p> {
    pub fn new(program: &'p Program) -> Self {
        Self { program, exprs: program.exprs().clone() }
    }

    pub fn variable(&mut self, dim: Dim) -> Expr {
        self.program.index_variable(dim, &mut self.exprs)
    }

    /// The ends of routes that follow each other, and where they are all valid.
    pub fn follow(&mut self, routes: &[&Route]) -> Result<(Vec<Expr>, Expr), MapError> {
        let point: Vec<Expr> = routes[0].from().iter().map(|&dim| self.variable(dim)).collect();
        follow_routes(self.program, routes, point, &mut self.exprs)
    }

    /// The element that a view reaches, and where it is valid.
    pub fn of(&mut self, view: &View) -> Result<(Sum, Expr), MapError> {
        let (ends, valid) = self.follow(&[&self.program.route_of(&view.path)?])?;
        Ok((Normalizer::new(&mut self.exprs).sum(ends[0]), valid))
    }

    /// Whether a view is valid at every point. One with a Data dimension is not, where the index is out of range.
    pub fn is_total(&mut self, view: &View) -> Result<bool, MapError> {
        let valid = self.of(view)?.1;
        Ok(self.exprs.value(valid) == Some(1) && self.program.data_dims(&view.path.from).is_empty())
    }

    /// Whether the element that a view reaches is a constant plus a constant stride for each of its dimensions, none of them Data.
    pub fn is_affine(&mut self, view: &View) -> Result<bool, MapError> {
        let (sum, variables) = (self.of(view)?.0, Vec::from_iter(view.path.from.iter().map(|&dim| self.variable(dim))));
        let is_direct = self.program.data_dims(&view.path.from).is_empty();
        Ok(is_direct && sum.terms.iter().all(|term| variables.contains(&term.0)))
    }

    /// The element at the first point, whether or not the view is valid there, and how far a step along each dimension moves.
    pub fn offset_and_steps(&mut self, view: &View) -> Result<(i128, Vec<(Dim, i128)>), MapError> {
        let address = self.of(view)?.0.build(&mut self.exprs);
        let variables: Vec<Expr> = view.path.from.iter().map(|&dim| self.variable(dim)).collect();
        let mut evaluator = Evaluator::new(&self.exprs, &variables, &[address], &typical_sizes(self.program))?;
        let mut after_step = |along: Option<Dim>| {
            let point: Vec<i128> = view.path.from.iter().map(|&dim| (Some(dim) == along).into()).collect();
            evaluator.eval(&point).map_or(0, |address| address[0])
        };
        let first = after_step(None);
        let moving = view.path.from.iter().filter(|&&dim| self.program.static_size(dim) != Some(1));
        Ok((first, moving.map(|&dim| (dim, after_step(Some(dim)).saturating_sub(first))).collect()))
    }

    pub fn strides(&mut self, view: &View) -> Result<Strides, MapError> {
        let steps = self.offset_and_steps(view)?.1.into_iter();
        Ok(Strides(steps.map(|(dim, step)| (dim, step.unsigned_abs() as u64)).collect()))
    }

    /// How far the address may move from the origin of the view's path, when `dim` goes from 0 to `index`.
    pub fn distance(&mut self, view: &View, dim: Dim, index: u64) -> Result<u128, MapError> {
        let address = self.of(view)?.0.build(&mut self.exprs);
        let [first, own] = [0, index].map(|index| {
            let at =
                |&start: &Dim| (self.variable(start), self.exprs.constant(if start == dim { index.into() } else { 0 }));
            let point = Vec::from_iter(view.path.from.iter().map(at));
            self.exprs.substitute(&[address], &point)[0]
        });
        let gap = (self.exprs.terms().of(own) - first).expr();
        let gap = Normalizer::new(&mut self.exprs).normalize(gap);
        let range = self.exprs.range(gap);
        Ok(range.lo.unsigned_abs().max(range.hi.unsigned_abs()))
    }

    /// The greatest power of two, up to `widest`, such that runs of that many along `dim` look adjacent, aligned and under
    /// one guard. Only the ends of a run are compared, since lowering decides for itself what is a vector.
    pub fn aligned_run(&mut self, view: &View, dim: Dim, widest: u64) -> Result<u64, MapError> {
        let widest = widest.min(self.program.buffer(view.buffer).aligned_elements() as u64);
        let whole = self.exprs.facts(self.program[dim].size).divisor.trailing_zeros().min(widest.ilog2());
        let address = self.of(view)?;
        let mut widths = (1..=whole).rev().map(|bits| 1 << bits);
        Ok(widths.find(|&width| self.are_runs(&address, dim, (width, 1), [width - 1])).unwrap_or(1))
    }

    /// Whether each run of `length` along `dim` is under one guard, and moves by `step` at every point. If it moves, it is aligned.
    pub fn has_runs(&mut self, view: &View, dim: Dim, length: u64, step: i128) -> Result<bool, MapError> {
        self.of(view).map(|address| self.are_runs(&address, dim, (length, step), 1..length))
    }

    /// The same, as far as a run's first point and these `others` show.
    fn are_runs(
        &mut self,
        (sum, valid): &(Sum, Expr),
        dim: Dim,
        (length, step): (u64, i128),
        others: impl IntoIterator<Item = u64>,
    ) -> bool {
        let (address, variable, length) = (sum.build(&mut self.exprs), self.variable(dim), i128::from(length));
        let last = self.exprs.range(variable).hi / length;
        let run = self.exprs.variable(&format!("{dim:?}/{length}"), Interval::new(0, last));
        let mut at = |element: i128| {
            let index = (self.exprs.terms().of(run) * length + element).expr();
            let there = self.exprs.substitute(&[address, *valid], &[(variable, index)]);
            let mut normalizer = Normalizer::new(&mut self.exprs);
            (normalizer.sum(there[0]).offset(-element * step), normalizer.normalize(there[1]))
        };
        let first = at(0);
        let are_alike = others.into_iter().all(|element| at(element.into()) == first);
        let start = first.0.build(&mut self.exprs);
        are_alike && (step == 0 || self.exprs.facts(start).divisor.is_multiple_of((length * step).unsigned_abs()))
    }

    /// Whether both views reach the same bytes at each point.
    pub fn are_same(&mut self, read: &View, write: &View) -> Result<bool, MapError> {
        let [read_bytes, written_bytes] = [read, write].map(|view| self.program.buffer(view.buffer).scalar.bytes());
        let is_direct = self.program.data_dims(&read.path.from).is_empty();
        Ok(is_direct && read_bytes == written_bytes && self.of(read)? == self.of(write)?)
    }

    /// `None` unless the address is a part that is linear in `batch`, plus one that is free of it.
    fn footprint(&mut self, view: &View, batch: &[Dim]) -> Result<Option<Footprint>, MapError> {
        const MOST_ENUMERATED: i128 = 1 << 16;
        let bytes = self.program.buffer(view.buffer).scalar.bytes() as i128;
        let ((mut sum, mut valid), variables) =
            (self.of(view)?, batch.iter().map(|&dim| self.variable(dim)).collect::<Vec<_>>());
        let batch_strides = variables.iter().map(|&variable| sum.coefficient(variable) * bytes).collect();
        sum.terms.retain(|term| !variables.contains(&term.0));
        let rest = sum.build(&mut self.exprs);
        let has_batch =
            |exprs: &Exprs, expr: Expr| exprs.symbols_in(&[expr]).iter().any(|symbol| variables.contains(symbol));
        let is_given = |&symbol: &Expr| self.exprs.facts(symbol).stage == ordinate_ir::Stage::Launch;
        if has_batch(&self.exprs, rest) || self.exprs.symbols_in(&[rest]).iter().any(is_given) {
            return Ok(None);
        }
        if has_batch(&self.exprs, valid) || self.exprs.symbols_in(&[valid]).iter().any(is_given) {
            valid = self.exprs.constant(1);
        }
        let mut range = sum.range(&self.exprs);
        // A padded view's range runs on past its last valid point.
        let symbols = self.exprs.symbols_in(&[rest, valid]);
        let shape: Vec<i128> = symbols.iter().map(|&symbol| self.exprs.range(symbol).hi + 1).collect();
        if self.exprs.value(valid) != Some(1) && count_points(&shape) <= MOST_ENUMERATED {
            let (mut evaluator, mut reached) =
                (Evaluator::new(&self.exprs, &symbols, &[rest, valid], &Sizes::new())?, Vec::new());
            try_for_each_point(&shape, |point| {
                evaluator.eval(point).map(|found| reached.extend((found[1] != 0).then_some(found[0])))
            })?;
            range.lo = reached.iter().copied().min().unwrap_or(range.lo);
            range.hi = reached.iter().copied().max().unwrap_or(range.hi);
        }
        let pitch = sum.terms.iter().fold(range.lo - sum.constant, |pitch, term| gcd(pitch, term.1));
        Ok(Some(Footprint {
            batch_strides,
            first: range.lo * bytes,
            end: (range.hi + 1) * bytes,
            pitch: pitch * bytes,
        }))
    }

    /// Whether each point of `batch` is known to write nothing that another reads, if all the views
    /// are of one memory. Two points never write one element, or the prover would refuse the program.
    pub fn stay_apart(&mut self, reads: &[&View], writes: &[&View], batch: &[Dim]) -> Result<bool, MapError> {
        let bytes = |view: &View| self.program.buffer(view.buffer).scalar.bytes() as i128;
        let widest = reads.iter().chain(writes).map(|view| bytes(view)).max().unwrap_or(0);
        let mut all_same = true;
        for (read, write) in reads.iter().flat_map(|read| writes.iter().map(move |write| (read, write))) {
            all_same &= self.are_same(read, write)?;
        }
        if all_same || batch.is_empty() {
            return Ok(true);
        }
        let footprints: Option<Vec<Footprint>> =
            reads.iter().chain(writes).map(|view| self.footprint(view, batch)).collect::<Result<_, _>>()?;
        let Some(footprints) = footprints.filter(|all| all.iter().all(|own| own.batch_strides == all[0].batch_strides))
        else {
            return Ok(false);
        };
        let first = footprints.iter().map(|own| own.first).min().unwrap_or(0);
        let span = footprints.iter().map(|own| own.end - first).max().unwrap_or(0);
        let pitch = footprints.iter().fold(0, |pitch, own| gcd(gcd(pitch, own.pitch), own.first - first));
        // The footprints and the batch's dimensions must nest like the digits of a number.
        let sizes = batch.iter().map(|&dim| self.program.index_range(dim).hi + 1);
        let mut digits: Vec<(i128, i128)> = footprints[0]
            .batch_strides
            .iter()
            .zip(sizes)
            .map(|(stride, size)| (stride.abs(), stride.abs() * (size - 1)))
            .collect();
        let is_innermost = digits.iter().all(|digit| digit.0 >= span);
        digits.extend((!is_innermost).then_some((pitch, span - widest)));
        digits.sort_unstable();
        let nest = |covered: i128, &(stride, reach): &(i128, i128)| (stride >= covered).then_some(covered + reach);
        Ok(digits.iter().try_fold(if is_innermost { span } else { widest }, nest).is_some())
    }
}
