//! A traced tensor, and the rules for the types and shapes of its elementwise operations.

use super::Tensors;
use super::trace::{Source, Trace};
use crate::{Arithmetic, Comparison, Expr, OpKind, Scalar};
use std::panic::Location;
use std::sync::Arc;

/// A value of [`Tensors`], with a type and a shape. It is cheap to clone.
///
/// Shapes broadcast as in NumPy, and no type is converted silently. A reduction keeps its axis, with a size of 1.
pub struct Tensor {
    pub(super) owner: Tensors,
    pub(super) node: usize,
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        Self { owner: Tensors(self.owner.0.clone()), node: self.node }
    }
}

/// A tensor, or a number that takes the type of the other operands.
#[derive(Clone)]
pub struct Operand(Result<Tensor, String>);

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Ok(tensor))
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::literal(&format!("{number:?}"))
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::literal(&number.to_string())
    }
}

impl Operand {
    /// A number as the text form writes it.
    pub fn literal(text: &str) -> Self {
        Self(Err(text.to_owned()))
    }
}

impl Trace {
    fn result_type(&self, kind: &OpKind, nodes: &[usize]) -> Result<Scalar, String> {
        let (conditions, values) = nodes.split_at(matches!(kind, OpKind::Select).into());
        let scalar = |node: usize| self.nodes[node].scalar;
        if let Some(&condition) = conditions.iter().find(|&&node| scalar(node) != Scalar::Bool) {
            return Err(format!("a condition is boolean, and this is {}", self.describe(condition)));
        }
        let (first, may_mix) = (values[0], matches!(kind, OpKind::Arithmetic(_)));
        let differs = |&&node: &&usize| {
            if may_mix { scalar(node).part() != scalar(first).part() } else { scalar(node) != scalar(first) }
        };
        if let Some(&other) = values.iter().find(differs) {
            let [first, other] = [first, other].map(|own| self.describe(own));
            return Err(format!("the types of {first} and {other} differ; convert one"));
        }
        let widest = values.iter().map(|&node| scalar(node)).find(|own| own.is_complex()).unwrap_or(scalar(first));
        let refuse = |what: &str| Err(format!("{what} {}", self.describe(first)));
        match *kind {
            OpKind::Arithmetic(Arithmetic::Abs) | OpKind::Real | OpKind::Imag if widest.is_complex() => {
                Ok(widest.part())
            }
            OpKind::Real | OpKind::Imag => refuse("only complex numbers have parts, and this is"),
            OpKind::Complex => widest.complex().map_or_else(|| refuse("no complex type has parts of"), Ok),
            OpKind::Arithmetic(op) if !op.accepts(widest) && !op.has_shorthand_on(widest) => {
                refuse(&format!("`{op}` is not defined on"))
            }
            OpKind::Bitcast(to) if !widest.can_bitcast(to) => {
                Err(format!("{} and {to} differ in width", self.describe(first)))
            }
            OpKind::Convert(to) if to.is_complex() != widest.is_complex() => {
                refuse(&format!("only by its parts can {to} be made of"))
            }
            OpKind::Convert(to) | OpKind::Bitcast(to) => Ok(to),
            OpKind::Compare(_) if widest.is_complex() || widest.is_narrow() => refuse("there is no comparison of"),
            OpKind::Compare(_) => Ok(Scalar::Bool),
            _ => Ok(widest),
        }
    }

    pub(super) fn elementwise(&mut self, kind: OpKind, nodes: Vec<usize>) -> Result<usize, String> {
        let (scalar, shape) = (self.result_type(&kind, &nodes)?, self.common_shape(&nodes)?);
        Ok(self.add(scalar, shape, Source::Elementwise(kind, nodes)))
    }
}

impl Tensor {
    pub(super) fn node_in(&self, owner: &Tensors) -> Result<usize, String> {
        Arc::ptr_eq(&self.owner.0, &owner.0)
            .then_some(self.node)
            .ok_or_else(|| "a tensor belongs to another program".to_owned())
    }

    /// After a mistake, every result stands for itself.
    #[track_caller]
    pub(super) fn derive(&self, make: impl FnOnce(&mut Trace) -> Result<usize, String>) -> Self {
        let call = Location::caller();
        self.owner.leaf(|trace| match trace.error.is_none().then(|| make(trace)) {
            Some(Ok(node)) => node,
            other => {
                trace.error = other.and_then(Result::err).map(|cause| (cause, call)).or(trace.error.take());
                self.node
            }
        })
    }

    /// A number gets the type of `typed`.
    pub(super) fn operand(&self, trace: &mut Trace, operand: &Operand, typed: usize) -> Result<usize, String> {
        let (scalar, number) = match &operand.0 {
            Ok(tensor) => return tensor.node_in(&self.owner),
            Err(number) => (trace.nodes[typed].scalar, number),
        };
        let special = number.parse::<f64>().ok().filter(|own| !own.is_finite());
        let bits = special.and_then(|own| scalar.special(own)).or_else(|| scalar.parse_value(number));
        let bits = bits.ok_or_else(|| format!("{number} is not a value of the type of {}", trace.describe(typed)))?;
        Ok(trace.add(scalar, Vec::new(), Source::Constant(bits)))
    }

    #[track_caller]
    pub(super) fn apply(&self, kind: OpKind, operands: impl IntoIterator<Item = Operand>) -> Self {
        let operands = Vec::from_iter(operands);
        self.derive(|trace| {
            if let Some(count) = kind.operand_count().filter(|&count| count != operands.len()) {
                return Err(format!("the operation takes {count} operands, and has {}", operands.len()));
            }
            let typed = operands[matches!(kind, OpKind::Select).into()..].iter().find_map(|own| own.0.as_ref().ok());
            let mut typed =
                typed.ok_or("no tensor gives the numbers a type; make one a `constant`")?.node_in(&self.owner)?;
            if trace.nodes[typed].scalar.is_complex() && matches!(kind, OpKind::Arithmetic(_)) {
                typed = trace.elementwise(OpKind::Real, vec![typed])?;
            }
            let nodes = operands.iter().map(|own| self.operand(trace, own, typed)).collect::<Result<_, _>>()?;
            trace.elementwise(kind, nodes)
        })
    }

    /// The type of its elements.
    pub fn scalar(&self) -> Scalar {
        self.owner.trace().nodes[self.node].scalar
    }

    /// The size of each axis, slowest first.
    pub fn shape(&self) -> Vec<Expr> {
        self.owner.trace().nodes[self.node].shape.clone()
    }

    /// See [`OpKind::Convert`]. A real number can also become a complex one, or a boolean that holds unless it is 0.
    #[track_caller]
    #[must_use]
    pub fn convert(&self, to: Scalar) -> Self {
        match self.scalar() {
            own if own == to => self.clone(),
            _ if to == Scalar::Bool => self.apply(OpKind::Compare(Comparison::Ne), [self.into(), 0.into()]),
            own if to.is_complex() && !own.is_complex() => {
                self.apply(OpKind::Complex, [self.convert(to.part()).into(), 0.into()])
            }
            _ => self.apply(OpKind::Convert(to), [self.into()]),
        }
    }

    /// See [`OpKind::Bitcast`].
    #[track_caller]
    #[must_use]
    pub fn bitcast(&self, to: Scalar) -> Self {
        self.apply(OpKind::Bitcast(to), [self.into()])
    }
}
