//! Runs of elementwise operations.

use crate::CodegenError;
use crate::body::Body;
use crate::target::lacks;
use crate::values::Element;
use ordinate_ir::{Op, OpKind};

/// A value this long, as a product's sums are, takes a large share of the registers. Each step of a formula on it would take as many again.
const LONG: usize = 64;
/// So it goes through all the steps this many elements at a time.
const CHUNK: usize = 8;

impl<'c> Body<'_, 'c> {
    fn element(&self, op: &Op, number: usize) -> Result<Element<'c>, CodegenError> {
        let (emitter, kernel) = (self.emitter, self.lowered.kernel());
        let own = |&value: &ordinate_ir::Value| self.values[value.index()][number % kernel.type_of(value).count];
        let (x, scalar) = (Vec::from_iter(op.operands.iter().map(own)), || kernel.type_of(op.operands[0]).scalar);
        match op.kind {
            OpKind::Constant(scalar, bits) => emitter.literal(scalar, bits),
            OpKind::Arithmetic(kind) => emitter.arithmetic(kind, scalar(), &x),
            OpKind::Compare(kind) => emitter.compare(kind, scalar(), x[0], x[1]),
            OpKind::Select => Ok(emitter.builder.build_select(x[0].into_int_value(), x[1], x[2], "")?),
            OpKind::Convert(to) => emitter.convert(scalar(), to, x[0]),
            OpKind::Bitcast(to) => emitter.bitcast(to, x[0]),
            OpKind::Complex => emitter.complex(x[0], x[1]),
            OpKind::Real => emitter.part(x[0], 0),
            OpKind::Imag => emitter.part(x[0], 1),
            _ => Err(lacks("this operation")),
        }
    }

    /// Emits elementwise operations that follow each other.
    pub fn elementwise(&mut self, ops: &[Op]) -> Result<(), CodegenError> {
        let kernel = self.lowered.kernel();
        let count = |op: &Op| kernel.type_of(op.results[0]).count;
        let longest = ops.iter().map(count).max().unwrap_or(1);
        let chunk = if longest >= LONG { CHUNK } else { longest };
        for first in (0..longest).step_by(chunk) {
            for op in ops.iter().filter(|op| count(op) > first) {
                let numbers = first..count(op).min(first + chunk);
                let elements = match self.in_pairs(op, [numbers.start, numbers.end])? {
                    Some(elements) => elements,
                    None => numbers.clone().map(|number| self.element(op, number)).collect::<Result<_, _>>()?,
                };
                self.values[op.results[0].index()].truncate(first);
                self.values[op.results[0].index()].extend(elements);
                self.add_to_region(op, numbers.len())?;
            }
        }
        Ok(())
    }
}
