//! Tensors that are others at other indices. None copies anything: each becomes a part of the paths that read through it.

use super::trace::{Outside, Source, Trace, variables};
use super::{IntoShape, Operand, Tensor};
use crate::{Arithmetic, AtomicOp, Comparison, Expr, IntoExpr, OpKind, Scalar};

impl Trace {
    /// For a shape that the tensor's broadcasts to.
    pub(super) fn broadcast(&mut self, node: usize, shape: Vec<Expr>) -> usize {
        let own = &self.nodes[node];
        if own.shape == shape {
            return node;
        }
        let places =
            (shape.len() - own.shape.len()..).zip(&own.shape).map(|(axis, &size)| (!self.is_one(size)).then_some(axis));
        self.add(own.scalar, shape.clone(), Source::Axes(node, places.collect()))
    }

    /// The index along one axis of a shape.
    fn index_along(&mut self, shape: &[Expr], axis: usize) -> usize {
        let range = self.add(Scalar::I64, vec![shape[axis]], Source::Range);
        self.add(Scalar::I64, shape.to_vec(), Source::Axes(range, vec![Some(axis)]))
    }

    fn check_indices(&self, node: usize, indices: &[usize]) -> Result<(), String> {
        if let Some(&index) = indices.iter().find(|&&own| !self.nodes[own].scalar.is_integer()) {
            return Err(format!("{} cannot index {}", self.describe(index), self.describe(node)));
        } else if indices.len() != self.nodes[node].shape.len() {
            return Err(format!("{} needs an index for each axis, and has {}", self.describe(node), indices.len()));
        }
        Ok(())
    }

    /// Whether an index is known not to be negative, and known to be below `size`.
    fn known_bounds(&mut self, index: usize, size: Expr) -> [bool; 2] {
        let (own, exprs) = (&self.nodes[index], self.program.exprs_mut());
        let Some(formula) = own.formula else { return [false; 2] };
        let mut axes = variables(exprs, &own.shape).into_iter().zip(&own.shape);
        let is_whole_axis = axes.any(|(variable, &own)| variable == formula && exprs.same_size(own, size));
        [exprs.range(formula).lo >= 0, is_whole_axis || exprs.range(formula).hi < exprs.range(size).lo]
    }

    fn at(&mut self, node: usize, indices: &[usize], outside: Outside) -> Result<usize, String> {
        self.check_indices(node, indices)?;
        let ((scalar, sizes), shape) = (self.check_axes(node, &[])?, self.common_shape(indices)?);
        if sizes.iter().chain(&shape).any(|&size| self.program.exprs().value(size) == Some(0)) {
            return Ok(self.add(scalar, shape, Source::Constant(0)));
        }
        let may_leave =
            |(&index, size)| (index, outside != Outside::Never && self.known_bounds(index, size) != [true; 2]);
        let indices = Vec::from_iter(indices.iter().zip(sizes).map(may_leave));
        let is_loaded = indices.iter().any(|own| self.nodes[own.0].formula.is_none());
        let outside = if is_loaded {
            Outside::Zero
        } else if indices.iter().any(|own| own.1) {
            outside
        } else {
            Outside::Never
        };
        Ok(self.add(scalar, shape, Source::At(node, indices, outside)))
    }

    /// The tensor with `start + i * step` in place of each index `i` along an axis, which gets a new length.
    fn window(
        &mut self,
        node: usize,
        axis: usize,
        [start, length, step]: [Expr; 3],
        outside: Outside,
    ) -> Result<usize, String> {
        let mut shape = self.check_axes(node, &[axis])?.1;
        shape[axis] = length;
        let mut indices = Vec::from_iter((0..shape.len()).map(|own| self.index_along(&shape, own)));
        for (op, number) in [(Arithmetic::Mul, step), (Arithmetic::Add, start)] {
            let number = self.number(number);
            indices[axis] = self.elementwise(OpKind::Arithmetic(op), vec![indices[axis], number])?;
        }
        self.at(node, &indices, outside)
    }
}

impl Tensor {
    fn nodes_of(&self, tensors: &[Self]) -> Result<Vec<usize>, String> {
        tensors.iter().map(|own| own.node_in(&self.owner)).collect()
    }

    /// Axis `k` of the result is `axes[k]`, as by NumPy's `transpose`.
    #[track_caller]
    #[must_use]
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Self {
        self.derive(|trace| {
            let (axes, own) = (axes.as_ref(), &trace.nodes[self.node]);
            let places = Vec::from_iter((0..own.shape.len()).map(|axis| axes.iter().position(|&named| named == axis)));
            if axes.len() != places.len() || places.contains(&None) {
                return Err(format!("{axes:?} must name each axis of {} once", trace.describe(self.node)));
            } else if axes.is_sorted() {
                return Ok(self.node);
            }
            Ok(trace.add(
                own.scalar,
                axes.iter().map(|&axis| own.shape[axis]).collect(),
                Source::Axes(self.node, places),
            ))
        })
    }

    /// Without an axis of size 1.
    #[track_caller]
    #[must_use]
    pub fn squeeze(&self, axis: usize) -> Self {
        self.derive(|trace| {
            let (scalar, mut shape) = trace.check_axes(self.node, &[axis])?;
            let places = (0..shape.len()).map(|own| (own != axis).then(|| own - usize::from(own > axis))).collect();
            match trace.is_one(shape.remove(axis)) {
                true => Ok(trace.add(scalar, shape, Source::Axes(self.node, places))),
                false => Err(format!("axis {axis} of {} has a size other than 1", trace.describe(self.node))),
            }
        })
    }

    /// With a new axis of size 1.
    #[track_caller]
    #[must_use]
    pub fn unsqueeze(&self, axis: usize) -> Self {
        self.derive(|trace| {
            let (scalar, mut shape) = trace.check_axes(self.node, axis.checked_sub(1).as_slice())?;
            let places = (0..shape.len()).map(|own| Some(own + usize::from(own >= axis))).collect();
            shape.insert(axis, trace.program.exprs_mut().constant(1));
            Ok(trace.add(scalar, shape, Source::Axes(self.node, places)))
        })
    }

    /// Repeated along new axes in front, and along those of size 1.
    #[track_caller]
    #[must_use]
    pub fn broadcast_to(&self, shape: impl IntoShape) -> Self {
        self.derive(|trace| {
            let shape = shape.into_shape(trace.program.exprs_mut());
            let wanted = trace.add(trace.nodes[self.node].scalar, shape.clone(), Source::Constant(0));
            match trace.common_shape(&[wanted, self.node])? == shape {
                true => Ok(trace.broadcast(self.node, shape)),
                false => Err(format!("{} does not broadcast to {}", trace.describe(self.node), trace.describe(wanted))),
            }
        })
    }

    /// The same elements in row-major order, in another shape.
    #[track_caller]
    #[must_use]
    pub fn reshape(&self, shape: impl IntoShape) -> Self {
        self.derive(|trace| {
            let node = if let Source::Reshape(earlier) = trace.nodes[self.node].source { earlier } else { self.node };
            let (shape, (scalar, old)) = (shape.into_shape(trace.program.exprs_mut()), trace.check_axes(node, &[])?);
            let terms = trace.program.exprs_mut().terms();
            let [before, after] =
                [&old, &shape].map(|sizes| terms.product(sizes.iter().map(|&size| terms.of(size))).expr());
            let (zeros, exprs) = (trace.add(scalar, shape.clone(), Source::Constant(0)), trace.program.exprs());
            if !exprs.same_size(before, after) {
                let [own, wanted] = [self.node, zeros].map(|own| trace.describe(own));
                return Err(format!("{own} and {wanted} differ in their number of elements"));
            } else if exprs.value(before) == Some(0) {
                return Ok(zeros);
            } else if old == shape {
                return Ok(node);
            }
            let mut long = (0..shape.len()).filter(|&axis| !trace.is_one(shape[axis]));
            let place = |&size: &Expr| match trace.is_one(size) {
                true => Some(None),
                false => long.next().filter(|&axis| exprs.same_size(shape[axis], size)).map(Some),
            };
            let places: Option<_> = old.iter().map(place).collect();
            Ok(trace.add(scalar, shape, places.map_or(Source::Reshape(node), |places| Source::Axes(node, places))))
        })
    }

    /// `length` indices of an axis, from `start` on. A launch is refused at sizes where they leave the axis.
    #[track_caller]
    #[must_use]
    pub fn slice(&self, axis: usize, start: impl IntoExpr, length: impl IntoExpr) -> Self {
        self.slice_by(axis, start, length, 1)
    }

    /// The same, with every `step`th index.
    #[track_caller]
    #[must_use]
    pub fn slice_by(&self, axis: usize, start: impl IntoExpr, length: impl IntoExpr, step: impl IntoExpr) -> Self {
        self.derive(|trace| {
            let (size, exprs) = (trace.check_axes(self.node, &[axis])?.1[axis], trace.program.exprs_mut());
            let window = [start.into_expr(exprs), length.into_expr(exprs), step.into_expr(exprs)];
            let terms = exprs.terms();
            let [start, length, step] = window.map(|own| terms.of(own));
            let end = start + (length - 1) * step + 1;
            let [end, fits, others @ ..] =
                [end, end.le(size), start.ge(0), length.ge(0), step.ge(1)].map(|own| own.expr());
            let is_to_end = exprs.same_size(end, size);
            if is_to_end && exprs.same_size(window[1], size) {
                return Ok(self.node);
            }
            for holds in others.into_iter().chain((!is_to_end).then_some(fits)) {
                match trace.program.exprs().value(holds) {
                    Some(0) => return Err(format!("the slice leaves axis {axis} of {}", trace.describe(self.node))),
                    None if trace.program.requirements().iter().all(|own| own.0 != holds) => {
                        trace.program.require_sizes(holds)
                    }
                    _ => {}
                }
            }
            trace.window(self.node, axis, window, Outside::Never)
        })
    }

    /// Element `i` along an axis is the one at `i - by`, or zero if there is none.
    #[track_caller]
    #[must_use]
    pub fn shift(&self, axis: usize, by: impl IntoExpr) -> Self {
        self.derive(|trace| {
            let (size, terms) = (trace.check_axes(self.node, &[axis])?.1[axis], trace.program.exprs_mut().terms());
            let window = [(terms.of(0) - by).expr(), size, terms.of(1).expr()];
            trace.window(self.node, axis, window, Outside::Zero)
        })
    }

    /// The elements at `indices` along an axis, as by NumPy's `take`. An index outside the axis gives zero.
    #[track_caller]
    #[must_use]
    pub fn take(&self, axis: usize, indices: &Self) -> Self {
        self.derive(|trace| {
            let (mut shape, index) = (trace.check_axes(self.node, &[axis])?.1, indices.node_in(&self.owner)?);
            let (rank, (scalar, taken)) = (shape.len(), trace.check_axes(index, &[])?);
            shape.splice(axis..=axis, taken.iter().copied());
            let places = (axis..axis + taken.len()).map(Some).collect();
            let others = (0..rank - 1).map(|own| if own < axis { own } else { own + taken.len() });
            let mut all = Vec::from_iter(others.map(|own| trace.index_along(&shape, own)));
            all.insert(axis, trace.add(scalar, shape, Source::Axes(index, places)));
            trace.at(self.node, &all, Outside::Zero)
        })
    }

    /// The elements at one index for each axis, or `otherwise` where one leaves its axis. The indices broadcast.
    ///
    /// An index that is computed from [ranges](super::Tensors::range) and sizes alone becomes a coordinate transform. So this makes any
    /// window, flip, padding or diagonal, and a gather.
    #[track_caller]
    #[must_use]
    pub fn at(&self, indices: &[Self], otherwise: impl Into<Operand>) -> Self {
        let otherwise = otherwise.into();
        self.derive(|trace| {
            let (indices, mut otherwise) = (self.nodes_of(indices)?, self.operand(trace, &otherwise, self.node)?);
            let (fill, own) = (&trace.nodes[otherwise], &trace.nodes[self.node]);
            if matches!(fill.source, Source::Constant(0)) && fill.shape.is_empty() && fill.scalar == own.scalar {
                return trace.at(self.node, &indices, Outside::Zero);
            }
            let (sizes, found) = (own.shape.clone(), trace.at(self.node, &indices, Outside::Unused)?);
            let mut is_inside = trace.add(Scalar::Bool, Vec::new(), Source::Constant(1));
            let always = is_inside;
            for (index, size) in indices.into_iter().zip(sizes) {
                let (known, wide) =
                    (trace.known_bounds(index, size), trace.elementwise(OpKind::Convert(Scalar::I64), vec![index])?);
                let index = if trace.nodes[index].scalar == Scalar::I64 { index } else { wide };
                let (zero, size) = (trace.add(Scalar::I64, Vec::new(), Source::Constant(0)), trace.number(size));
                let tests = [(Comparison::Le, vec![zero, index]), (Comparison::Lt, vec![index, size])];
                for ((comparison, operands), _) in tests.into_iter().zip(known).filter(|own| !own.1) {
                    let holds = trace.elementwise(OpKind::Compare(comparison), operands)?;
                    let both = trace.elementwise(OpKind::Arithmetic(Arithmetic::And), vec![is_inside, holds])?;
                    is_inside = if is_inside == always { holds } else { both };
                }
            }
            otherwise = trace.elementwise(OpKind::Select, vec![is_inside, found, otherwise])?;
            Ok(if is_inside == always {
                trace.broadcast(found, trace.nodes[otherwise].shape.clone())
            } else {
                otherwise
            })
        })
    }

    /// Like [`at`](Self::at), with any value where an index leaves its axis, for a `select` to leave out. Nothing is read there.
    #[track_caller]
    #[must_use]
    pub fn at_or_any(&self, indices: &[Self]) -> Self {
        self.derive(|trace| trace.at(self.node, &self.nodes_of(indices)?, Outside::Unused))
    }

    /// A copy with `values` at one index for each axis, or combined with what is there by `op`. The indices and the values broadcast, and
    /// an index outside its axis does nothing. Without `op`, any of several values for one element may be the last.
    #[track_caller]
    #[must_use]
    pub fn scatter(&self, indices: &[Self], values: &Self, op: Option<AtomicOp>) -> Self {
        self.derive(|trace| {
            let (indices, values) = (self.nodes_of(indices)?, values.node_in(&self.owner)?);
            trace.check_indices(self.node, &indices)?;
            let ((scalar, shape), points) =
                (trace.check_axes(self.node, &[])?, trace.common_shape(&[&indices[..], &[values]].concat())?);
            let is_defined = op.is_none_or(|op| op.arithmetic().is_some() && AtomicOp::accepts(scalar));
            if trace.nodes[values].scalar != scalar || !is_defined || shape.is_empty() {
                return Err(format!(
                    "{} cannot be scattered so into {}",
                    trace.describe(values),
                    trace.describe(self.node)
                ));
            } else if points.iter().chain(&shape).any(|&size| trace.program.exprs().value(size) == Some(0)) {
                return Ok(self.node);
            }
            let values = trace.broadcast(values, points);
            Ok(trace.add(scalar, shape, Source::Scatter { base: self.node, indices, values, op }))
        })
    }
}
