//! Operations along axes: reductions, scans, products and Fourier transforms.

use super::Tensor;
use super::trace::{Source, Trace};
use crate::{Arithmetic, DftDirection, Extreme, OpKind, Scalar};

impl Trace {
    fn contract(&mut self, nodes: [usize; 2], axes: &[usize]) -> Result<usize, String> {
        let (common, [a, b]) = (self.common_shape(&nodes)?, nodes.map(|node| self.nodes[node].scalar));
        let scalar = a.common_factor(b).or((a == b).then_some(a)).and_then(Scalar::sum_of_products);
        let scalar = scalar.ok_or_else(|| format!("{a} and {b} have no sum of products"))?;
        let whole = self.add(scalar, common.clone(), Source::Constant(0));
        let (mut shape, one) = (self.check_axes(whole, axes)?.1, self.program.exprs_mut().constant(1));
        axes.iter().for_each(|&axis| shape[axis] = one);
        // Each operand gets the whole rank, and the whole of each summed axis.
        let operands = nodes.map(|node| {
            let own = &self.nodes[node].shape;
            let mut wide = [&vec![one; common.len() - own.len()][..], own].concat();
            axes.iter().for_each(|&axis| wide[axis] = common[axis]);
            self.broadcast(node, wide)
        });
        Ok(self.add(scalar, shape, Source::Product(operands, axes.to_vec())))
    }
}

impl Tensor {
    #[track_caller]
    fn along(&self, kind: OpKind, axes: &[usize]) -> Self {
        self.derive(|trace| {
            let (scalar, mut shape) = trace.check_axes(self.node, axes)?;
            let (is_defined, result, name) = match kind {
                OpKind::ReduceOver(op, _) | OpKind::ScanOver(op, _) => {
                    (op.identity(scalar).is_some() && op.accepts(scalar.combined_as()), scalar, op.to_string())
                }
                _ => (!scalar.is_complex() && scalar.bits() <= 64, Scalar::I64, "argmin` or `argmax".to_owned()),
            };
            if !is_defined || scalar == Scalar::Bool || scalar.is_narrow() {
                return Err(format!("`{name}` cannot combine the elements of {}", trace.describe(self.node)));
            }
            let axes = Vec::from_iter(axes.iter().copied().filter(|&axis| !trace.is_one(shape[axis])));
            let is_empty = axes.iter().any(|&axis| trace.program.exprs().value(shape[axis]) == Some(0));
            for &axis in axes.iter().filter(|_| !matches!(kind, OpKind::ScanOver(..))) {
                shape[axis] = trace.program.exprs_mut().constant(1);
            }
            Ok(match kind {
                OpKind::ReduceOver(op, _) if is_empty => {
                    trace.add(result, shape, Source::Constant(op.identity(scalar).unwrap_or(0)))
                }
                OpKind::ArgReduce(..) if axes.is_empty() || is_empty => trace.add(result, shape, Source::Constant(0)),
                _ if axes.is_empty() => self.node,
                _ => trace.add(result, shape, Source::Along(kind, self.node, axes)),
            })
        })
    }

    /// Combines the elements along some axes. See [`OpKind::ReduceOver`].
    #[track_caller]
    #[must_use]
    pub fn reduce(&self, op: Arithmetic, axes: impl AsRef<[usize]>) -> Self {
        self.along(OpKind::ReduceOver(op, Vec::new()), axes.as_ref())
    }

    /// The place of the first extreme along some axes, which count in row-major order, as an `i64`.
    #[track_caller]
    #[must_use]
    pub fn arg_reduce(&self, extreme: Extreme, axes: impl AsRef<[usize]>) -> Self {
        self.along(OpKind::ArgReduce(extreme, Vec::new()), axes.as_ref())
    }

    /// Each element, combined with those before it along an axis.
    #[track_caller]
    #[must_use]
    pub fn scan(&self, op: Arithmetic, axis: usize) -> Self {
        self.along(OpKind::ScanOver(op, Vec::new()), &[axis])
    }

    /// The sums along an axis.
    #[track_caller]
    #[must_use]
    pub fn sum(&self, axis: usize) -> Self {
        self.reduce(Arithmetic::Add, [axis])
    }

    /// The running sums along an axis.
    #[track_caller]
    #[must_use]
    pub fn cumsum(&self, axis: usize) -> Self {
        self.scan(Arithmetic::Add, axis)
    }

    /// The greatest along an axis. A NaN loses to a number.
    #[track_caller]
    #[must_use]
    pub fn max(&self, axis: usize) -> Self {
        self.reduce(Arithmetic::Max, [axis])
    }

    /// The least along an axis. A NaN loses to a number.
    #[track_caller]
    #[must_use]
    pub fn min(&self, axis: usize) -> Self {
        self.reduce(Arithmetic::Min, [axis])
    }

    /// The place of the first greatest along an axis, as an `i64`.
    #[track_caller]
    #[must_use]
    pub fn argmax(&self, axis: usize) -> Self {
        self.arg_reduce(Extreme::Max, [axis])
    }

    /// The place of the first least along an axis, as an `i64`.
    #[track_caller]
    #[must_use]
    pub fn argmin(&self, axis: usize) -> Self {
        self.arg_reduce(Extreme::Min, [axis])
    }

    /// The sums along an axis, over its size. Sums of 16-bit floats are divided in `f32`.
    #[track_caller]
    #[must_use]
    pub fn mean(&self, axis: usize) -> Self {
        let sum = self.convert(self.scalar().combined_as()).sum(axis);
        let count = self.derive(|trace| trace.check_axes(self.node, &[axis]).map(|own| trace.number(own.1[axis])));
        (&sum / count.convert(sum.scalar().part())).convert(self.scalar())
    }

    /// The sums of `self * other` along some axes of the shape that they broadcast to, in the type that they are
    /// [summed in](Scalar::sum_of_products). The axes stay, with a size of 1.
    #[track_caller]
    #[must_use]
    pub fn contract(&self, other: &Self, axes: impl AsRef<[usize]>) -> Self {
        self.derive(|trace| trace.contract([self.node, other.node_in(&self.owner)?], axes.as_ref()))
    }

    /// The matrix product over the last two axes, as a [contraction](Self::contract). Other axes broadcast.
    #[track_caller]
    #[must_use]
    pub fn matmul(&self, other: &Self) -> Self {
        let checked = self.derive(|trace| {
            let nodes = [self.node, other.node_in(&self.owner)?];
            match nodes.map(|node| &trace.nodes[node].shape[..]) {
                [&[.., _, length], &[.., other, _]] if trace.program.exprs().same_size(length, other) => Ok(self.node),
                _ => Err(format!(
                    "there is no matrix product of {} and {}",
                    trace.describe(nodes[0]),
                    trace.describe(nodes[1])
                )),
            }
        });
        let ranks = [self, other].map(|own| own.shape().len().max(2));
        let summed = ranks[0].max(ranks[1]) - 1;
        checked.unsqueeze(ranks[0]).contract(&other.unsqueeze(ranks[1] - 2), [summed]).squeeze(summed)
    }

    #[track_caller]
    fn fourier(&self, axes: &[usize], direction: DftDirection, real_length: Option<u64>) -> Self {
        self.derive(|trace| {
            let ((scalar, mut shape), own) = (trace.check_axes(self.node, axes)?, trace.describe(self.node));
            let exprs = trace.program.exprs_mut();
            let lengths: Option<Vec<i128>> =
                axes.iter().map(|&axis| exprs.value(shape[axis]).filter(|&own| own > 0)).collect();
            let Some([.., last]) = lengths.as_deref() else {
                return Err(format!("a Fourier transform of {own} needs axes of constant sizes above 0"));
            };
            let (result, length) = match real_length.map(i128::from) {
                Some(length) if scalar.is_complex() && length > 0 && length / 2 + 1 == *last => {
                    (Some(scalar.part()), length)
                }
                None if scalar.is_complex() => (Some(scalar), *last),
                None if direction == DftDirection::Forward => (scalar.complex(), last / 2 + 1),
                _ => (None, 0),
            };
            let result = result.ok_or_else(|| format!("{own} has no such Fourier transform"))?;
            shape[axes[axes.len() - 1]] = exprs.constant(length);
            Ok(trace.add(result, shape, Source::Dft(self.node, axes.to_vec(), direction)))
        })
    }

    /// The Fourier transform along some axes, which does not scale. That of real numbers is forward, and has only the first
    /// `n / 2 + 1` bins along the last of the axes.
    #[track_caller]
    #[must_use]
    pub fn dft(&self, direction: DftDirection, axes: impl AsRef<[usize]>) -> Self {
        self.fourier(axes.as_ref(), direction, None)
    }

    /// The inverse transform of such bins, to `length` real numbers along the last of the axes.
    #[track_caller]
    #[must_use]
    pub fn dft_to_real(&self, axes: impl AsRef<[usize]>, length: u64) -> Self {
        self.fourier(axes.as_ref(), DftDirection::Inverse, Some(length))
    }
}
