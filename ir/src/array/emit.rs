//! From traced tensors to steps. A step asks for its tensor at its own dimensions, and each tensor asks for its operands at other indices.

use super::digits::{Digits, matching_runs};
use super::plan::{Plan, plain_digits};
use super::stored_as;
use super::trace::{Node, Source, Trace};
use crate::{
    Buffer, Comparison, ContractHints, Dim, Expr, KernelBuilder, OpKind, Path, Program, Role, Scalar, Value, View,
};
use rustc_hash::FxHashMap;

/// Where a tensor is wanted.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Point {
    /// One for each axis.
    indices: Vec<Expr>,
    /// Where this does not hold, the indices mean nothing, and a load gives zero.
    valid: Expr,
    /// The run-time indices on the way, which limit it too.
    data: Vec<(Dim, Value)>,
}

impl Point {
    fn with(&self, indices: Vec<Expr>) -> Self {
        Self { indices, ..self.clone() }
    }
}

struct Emission<'t> {
    trace: &'t Trace,
    plan: &'t Plan,
    /// Those of the tensors that are in memory.
    buffers: FxHashMap<usize, Buffer>,
    /// The plain dimensions, which all steps share, and the dimension of each variable.
    shared: Vec<Dim>,
    dims: FxHashMap<Expr, Dim>,
    digits: Digits,
    /// Those of the map in hand.
    values: FxHashMap<(usize, Point), Value>,
}

impl Emission<'_> {
    fn variable(&mut self, program: &mut Program, dim: Dim) -> Expr {
        let variable = program.index(dim);
        self.dims.insert(variable, dim);
        variable
    }

    /// An index that runs through digits of these sizes. Each gets the first dimension of its size which is not `taken`, so that a reduction and
    /// its operand's other uses run along one.
    fn run_along(&mut self, program: &mut Program, sizes: &[Expr], taken: &mut Vec<Dim>) -> Expr {
        let mut digits = Vec::new();
        for &size in sizes {
            let free = self
                .shared
                .iter()
                .copied()
                .find(|&dim| program.exprs().same_size(program[dim].size, size) && !taken.contains(&dim));
            let name = ["i", "j", "k", "l", "m", "n"][self.shared.len() % 6];
            let dim = free.unwrap_or_else(|| *self.shared.push_mut(program.dim(name, size)));
            digits.push((self.variable(program, *taken.push_mut(dim)), size));
        }
        self.digits.join(program.exprs_mut(), digits, true)
    }

    /// Dimensions that run through all of a tensor in its order, and the point that they reach.
    fn whole(&mut self, program: &mut Program, digits: &[Vec<Expr>]) -> (Vec<Dim>, Point) {
        let mut dims = Vec::new();
        let indices = digits.iter().map(|sizes| self.run_along(program, sizes, &mut dims)).collect();
        if dims.is_empty() {
            dims.push(program.only_point(false));
        }
        (dims, Point { indices, valid: program.exprs_mut().constant(1), data: Vec::new() })
    }

    fn dims_of(&self, program: &Program, point: &Point) -> Vec<Dim> {
        let symbols = point.indices.iter().chain([&point.valid]).flat_map(|&own| program.exprs().symbols_in(&[own]));
        let dims = symbols.filter_map(|own| self.dims.get(&own).copied()).chain(point.data.iter().map(|own| own.0));
        indexmap::IndexSet::<Dim>::from_iter(dims).into_iter().collect()
    }

    /// Leads a point into axes of these sizes. Returns the starts, which include `others`, their run-time indices, and the axes.
    fn lead(
        &self,
        program: &mut Program,
        name: &str,
        (shape, point): (&[Expr], &Point),
        others: &[Dim],
    ) -> (Vec<Dim>, Vec<Value>, Vec<Dim>) {
        let mut indices = Vec::from_iter(point.indices.iter().copied().zip(shape.iter().copied()));
        indices
            .retain(|&(index, size)| program.exprs().value(size) != Some(1) || program.exprs().value(index) != Some(0));
        let mut starts = self.dims_of(program, point);
        starts.extend(Vec::from_iter(others.iter().copied().filter(|dim| !starts.contains(dim))));
        let is_fixed =
            |own: &(Expr, Expr)| program.exprs().symbols_in(&[own.0]).iter().all(|own| !self.dims.contains_key(own));
        if indices.is_empty() || indices.iter().any(is_fixed) {
            starts.push(program.only_point(false));
        }
        let values =
            starts.iter().filter_map(|dim| point.data.iter().find(|own| own.0 == *dim)).map(|own| own.1).collect();
        if program.exprs().value(point.valid) == Some(1) {
            let axes = program.axes_at(name, &starts, indices, false);
            return (starts, values, axes);
        }
        if indices.is_empty() {
            indices.push((program.exprs_mut().constant(0), program.exprs_mut().constant(1)));
        }
        let axes = Vec::from_iter(indices.iter().map(|own| program.dim(&format!("{name}.axis"), own.1)));
        let mut formulas = program.formulas(&starts, |_| Vec::new());
        (formulas.values, formulas.valid) = (indices.iter().map(|own| own.0).collect(), point.valid);
        program.custom(&starts, &axes, formulas, None);
        (starts, values, axes)
    }

    fn view(&self, program: &mut Program, buffer: Buffer, at: (&[Expr], &Point), others: &[Dim]) -> (View, Vec<Value>) {
        let (starts, values, axes) = self.lead(program, &program.buffer(buffer).name.clone(), at, others);
        (View::new(buffer, Path::new(starts, program.separate_view(buffer, axes).path.to)), values)
    }

    /// Loads from the memory of `stored`, in the shape of `node`.
    fn load(&self, map: &mut KernelBuilder<'_>, stored: usize, node: usize, point: &Point) -> Value {
        let Node { scalar, shape, .. } = &self.trace.nodes[node];
        let (view, indices) = self.view(map.program_mut(), self.buffers[&stored], (shape, point), &[]);
        let value = map.load_with(view, &indices);
        let zero = (*scalar == Scalar::Bool).then(|| map.constant(Scalar::U8, 0));
        zero.map_or(value, |zero| map.compare(Comparison::Ne, value, zero))
    }

    /// The value of a tensor, at a point of a shape that it broadcasts to.
    fn value(&mut self, map: &mut KernelBuilder<'_>, node: usize, point: &Point) -> Value {
        let (shape, zero) = (&self.trace.nodes[node].shape, map.program_mut().exprs_mut().constant(0));
        let own = point.indices[point.indices.len() - shape.len()..].iter().zip(shape);
        let key =
            (node, point.with(own.map(|(&index, &size)| if self.trace.is_one(size) { zero } else { index }).collect()));
        if let Some(&value) = self.values.get(&key) {
            return value;
        }
        let value = if self.plan.is_in_memory[node] {
            self.load(map, node, node, &key.1)
        } else {
            self.compute(map, node, &key.1)
        };
        self.values.insert(key, value);
        value
    }

    /// The point in `operand` that some indices give, each with whether it is a formula that may leave its axis, or else is a value.
    fn indexed(
        &mut self,
        map: &mut KernelBuilder<'_>,
        operand: usize,
        indices: &[(usize, Option<bool>)],
        point: &Point,
    ) -> Point {
        let (nodes, mut inner) = (&self.trace.nodes, point.with(Vec::new()));
        for (&(index, may_leave), &size) in indices.iter().zip(&nodes[operand].shape) {
            let exprs = map.program_mut().exprs_mut();
            let own = match may_leave.and_then(|_| nodes[index].formula_at(exprs, &point.indices)) {
                Some(own) if may_leave == Some(true) => {
                    let term = exprs.terms().of(own);
                    inner.valid = (term.ge(0) & term.lt(size) & inner.valid).expr();
                    own
                }
                Some(own) => own,
                None => {
                    let (value, dim) =
                        (self.value(map, index, point), map.program_mut().add_dim("index", Role::Data, size));
                    inner.data.push((dim, value));
                    self.variable(map.program_mut(), dim)
                }
            };
            inner.indices.push(own);
        }
        inner
    }

    /// Extends a point along some axes of `operands`, and returns the dimensions that run along those.
    fn extended(
        &mut self,
        program: &mut Program,
        point: &Point,
        operands: &[usize],
        axes: &[usize],
    ) -> (Point, Vec<Dim>) {
        let (mut taken, mut inner) = (self.dims_of(program, point), point.clone());
        let (first, digits) =
            (taken.len(), Vec::from_iter(operands.iter().map(|&own| self.plan.seen_digits(self.trace, own))));
        for &axis in axes {
            let sizes = digits.iter().map(|own| &own[axis][..]).max_by_key(|own| own.len()).unwrap_or_default();
            inner.indices[axis] = self.run_along(program, sizes, &mut taken);
        }
        (inner, taken.split_off(first))
    }

    fn reshaped(&mut self, program: &mut Program, shapes: [&[Expr]; 2], point: &Point) -> Point {
        let exprs = program.exprs_mut();
        let (mut indices, is_inside) = (vec![exprs.constant(0); shapes[1].len()], exprs.value(point.valid) == Some(1));
        for [own, old] in matching_runs(exprs, shapes) {
            let mut rest = self.digits.join(exprs, own.map(|axis| (point.indices[axis], shapes[0][axis])), is_inside);
            for axis in (old.start + 1..old.end).rev().filter(|&axis| !self.trace.is_one(shapes[1][axis])) {
                [rest, indices[axis]] = self.digits.split(exprs, rest, shapes[1][axis]);
            }
            indices[old.start] = rest;
        }
        point.with(indices)
    }

    fn compute(&mut self, map: &mut KernelBuilder<'_>, node: usize, point: &Point) -> Value {
        let nodes = &self.trace.nodes;
        let Node { scalar, shape, source, .. } = &nodes[node];
        match *source {
            Source::Buffer(_) | Source::Dft(..) => self.load(map, node, node, point),
            Source::Scatter { base, .. } => self.value(map, base, point),
            Source::Constant(bits) => map.constant(*scalar, bits),
            Source::Size(size) => map.size(*scalar, size),
            Source::Range if self.trace.is_one(shape[0]) => map.constant(*scalar, 0),
            Source::Range => {
                let (starts, indices, axes) = self.lead(map.program_mut(), "range", (shape, point), &[]);
                map.value(OpKind::Coordinate(*scalar, Path::new(starts, axes[0])), &indices)
            }
            Source::Elementwise(ref kind, ref operands) => {
                let operands = Vec::from_iter(operands.iter().map(|&operand| self.value(map, operand, point)));
                match *kind {
                    OpKind::Arithmetic(op) => map.arithmetic(op, operands),
                    _ => map.value(kind.clone(), &operands),
                }
            }
            Source::Axes(operand, ref places) => {
                let zero = map.program_mut().exprs_mut().constant(0);
                self.value(
                    map,
                    operand,
                    &point.with(places.iter().map(|place| place.map_or(zero, |axis| point.indices[axis])).collect()),
                )
            }
            Source::Reshape(operand) if self.plan.is_in_memory[operand] => self.load(map, operand, node, point),
            Source::Reshape(operand) => {
                let inner = self.reshaped(map.program_mut(), [shape, &nodes[operand].shape], point);
                self.value(map, operand, &inner)
            }
            Source::At(operand, ref indices, _) => {
                let inner =
                    self.indexed(map, operand, &Vec::from_iter(indices.iter().map(|own| (own.0, Some(own.1)))), point);
                self.value(map, operand, &inner)
            }
            Source::Along(OpKind::ScanOver(op, _), operand, ref axes) => {
                let dims = Vec::from_iter(self.digits.of(point.indices[axes[0]]).iter().map(|own| self.dims[own]));
                let operand = self.value(map, operand, point);
                map.scan_over(op, operand, dims)
            }
            Source::Along(ref kind, operand, ref axes) => {
                let (inner, dims) = self.extended(map.program_mut(), point, &[operand], axes);
                let operand = self.value(map, operand, &inner);
                match *kind {
                    OpKind::ArgReduce(extreme, _) => map.arg_reduce(extreme, operand, dims),
                    OpKind::ReduceOver(op, _) => map.reduce_over(op, operand, dims),
                    _ => operand,
                }
            }
            Source::Product(operands, ref axes) => {
                let (inner, mut dims) = self.extended(map.program_mut(), point, &operands, axes);
                dims.extend(dims.is_empty().then(|| map.program_mut().only_point(false)));
                let factors = operands.map(|operand| self.value(map, operand, &inner));
                map.contract(factors, dims, ContractHints::default())
            }
        }
    }

    fn step(&mut self, program: &mut Program, stores: &[usize]) {
        let (trace, node) = (self.trace, stores[0]);
        let (buffer, name) = (self.buffers[&node], program.buffer(self.buffers[&node]).name.clone());
        if let Source::Dft(operand, ref axes, direction) = trace.nodes[node].source {
            let mut dims_for =
                |node: usize| Vec::from_iter(trace.nodes[node].shape.iter().map(|&size| program.dim("axis", size)));
            let (from, own) = (dims_for(operand), dims_for(node));
            let to =
                Vec::from_iter((0..own.len()).map(|axis| if axes.contains(&axis) { own[axis] } else { from[axis] }));
            let (source, destination) =
                (program.separate_view(self.buffers[&operand], &from), program.separate_view(buffer, &to));
            return program.dft(direction, source, destination, axes.iter().map(|&axis| [from[axis], to[axis]]));
        }
        let (dims, point) = self.whole(program, &self.plan.digits[node]);
        self.values.clear();
        program.tensor_map(&name, |map| {
            for &node in stores {
                let (value, buffer) = (self.compute(map, node, &point), self.buffers[&node]);
                let (value, view) =
                    (map.converted(map.buffer(buffer).scalar, value), map.program_mut().separate_view(buffer, &dims));
                map.store(view, value);
            }
        });
        let Source::Scatter { ref indices, values, op, .. } = trace.nodes[node].source else { return };
        // With formulas alone, two points that meet would be refuted.
        let is_all_formulas = indices.iter().all(|&own| trace.nodes[own].formula.is_some());
        let indices = Vec::from_iter(indices.iter().map(|&own| (own, (!is_all_formulas).then_some(true))));
        let (dims, point) = self.whole(program, &plain_digits(trace, values));
        self.values.clear();
        program.tensor_map(&format!("{name}.scatter"), |map| {
            let (value, inner) = (self.value(map, values, &point), self.indexed(map, node, &indices, &point));
            let value = map.converted(map.buffer(buffer).scalar, value);
            let (view, data) = self.view(map.program_mut(), buffer, (&trace.nodes[node].shape, &inner), &dims);
            match op {
                Some(op) => map.update(op, view, value, &data),
                None => map.store_with(view, value, &data),
            }
        });
    }
}

/// Appends some of a plan's steps to a program that has the trace's expressions. What they store gets a temporary, unless it has a buffer.
pub(super) fn steps(
    program: &mut Program,
    (trace, plan): (&Trace, &Plan),
    steps: impl IntoIterator<Item = usize>,
    buffers: FxHashMap<usize, Buffer>,
) {
    let (shared, dims, digits, values) = Default::default();
    let mut emission = Emission { trace, plan, buffers, shared, dims, digits, values };
    for stores in steps.into_iter().map(|step| &plan.steps[&step].stores) {
        for &node in stores {
            let Node { scalar, shape, source, .. } = &trace.nodes[node];
            let name = if matches!(source, Source::Product(..)) { "product" } else { "temp" };
            emission.buffers.entry(node).or_insert_with(|| program.temp(name, stored_as(*scalar), shape.clone()));
        }
        emission.step(program, stores);
    }
}
