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
        if let Some(known) = self.lowered.constants(op.results[0]) {
            return emitter.literal(kernel.type_of(op.results[0]).scalar, known[number]);
        }
        let result = match op.kind {
            OpKind::Constant(scalar, bits) => emitter.literal(scalar, bits),
            OpKind::Arithmetic(kind) => emitter.arithmetic(kind, scalar(), &x),
            OpKind::Compare(kind) => emitter.compare(kind, scalar(), x[0], x[1]),
            OpKind::Select if let Some(holds) = x[0].into_int_value().get_zero_extended_constant() => {
                Ok(x[2 - holds as usize])
            }
            OpKind::Select => Ok(emitter.builder.build_select(x[0].into_int_value(), x[1], x[2], "")?),
            OpKind::Convert(to) => emitter.convert(scalar(), to, x[0]),
            OpKind::Bitcast(to) => emitter.bitcast(to, x[0]),
            OpKind::Complex => emitter.complex(x[0], x[1]),
            OpKind::Real => emitter.part(x[0], 0),
            OpKind::Imag => emitter.part(x[0], 1),
            _ => Err(lacks("this operation")),
        }?;
        if matches!(op.kind, OpKind::Arithmetic(_) | OpKind::Convert(_) | OpKind::Bitcast(_)) {
            emitter.follow_field(&op.kind, scalar(), &x, result);
        }
        Ok(result)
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
                let mut elements = Vec::new();
                while let number = first + elements.len()
                    && number < numbers.end
                {
                    elements.extend(
                        self.pair(op, number)?.map_or_else(|| self.element(op, number).map(|own| vec![own]), Ok)?,
                    );
                }
                self.values[op.results[0].index()].truncate(first);
                self.values[op.results[0].index()].extend(elements);
                self.add_to_region(op, numbers.len())?;
            }
        }
        Ok(())
    }
}
