//! The reference evaluator: what a program means, computed from its graph without any pass.

mod arithmetic;
mod copy;
mod kernel;
mod lanes;

use crate::{Arithmetic, Buffer, BufferRole, Diagnostic, MapError, Op, OpKind, Origin, Program, Sizes, Step};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The contents of buffers by name: little-endian elements in memory order.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// One element that a workitem reads or writes in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Access {
    /// The kernel's place among the program's steps.
    pub step: usize,
    /// The workgroup's ids along x, y and z.
    pub workgroup: [u32; 3],
    /// The workitem's flat id, with x fastest.
    pub workitem: u32,
    /// The buffer.
    pub buffer: Buffer,
    /// Whether the element is written.
    pub is_write: bool,
    /// The element's index.
    pub element: u64,
}

/// Why the reference evaluator stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReferenceError {
    /// The run-time sizes are not allowed, or a map has no value.
    #[error(transparent)]
    Map(#[from] MapError),
    /// A buffer's contents are missing, or have the wrong length.
    #[error("buffer `{name}` needs {expected} bytes, and has {found}")]
    Length {
        /// The buffer.
        name: String,
        /// What its type and shape come to.
        expected: u128,
        /// What was given.
        found: usize,
    },
    /// The program did something that has no meaning, such as an access out of bounds.
    #[error(transparent)]
    Fault(Diagnostic),
}

impl From<crate::EvalError> for ReferenceError {
    fn from(error: crate::EvalError) -> Self {
        Self::Map(error.into())
    }
}

fn fault(origin: &Origin, message: String) -> ReferenceError {
    ReferenceError::Fault(Diagnostic::new(origin.position, message))
}

/// `index`, if a buffer of `length` elements has it.
fn in_bounds(index: i128, length: usize) -> Option<usize> {
    usize::try_from(index).ok().filter(|&index| index < length)
}

impl Program {
    /// The size of a buffer in bytes.
    pub fn buffer_bytes(&self, buffer: Buffer, sizes: &Sizes) -> Result<u128, MapError> {
        let info = self.buffer(buffer);
        let elements = self.exprs().eval(self[info.dim].size, sizes)?;
        Ok(elements.unsigned_abs().saturating_mul(info.scalar.bytes() as u128))
    }

    /// The shape of a buffer.
    pub fn buffer_shape(&self, buffer: Buffer, sizes: &Sizes) -> Result<Vec<i128>, MapError> {
        self.buffer(buffer).shape.iter().map(|&size| Ok(self.exprs().eval(size, sizes)?)).collect()
    }

    /// Runs a verified program by its definition. `contents` holds every buffer but those in LDS.
    ///
    /// The workgroups of a kernel run one after another, and the workitems of each in lockstep, in waves of 64.
    pub fn evaluate(&self, sizes: &Sizes, contents: &mut Contents) -> Result<(), ReferenceError> {
        self.evaluate_observed(sizes, crate::limits::WAVE_SIZE as u32, contents, &mut |_| {})
    }

    /// Like [`evaluate`](Self::evaluate), and shows `observe` every access that a kernel makes.
    /// The wave size matters only to shuffles.
    pub fn evaluate_observed(
        &self,
        sizes: &Sizes,
        wave_size: u32,
        contents: &mut Contents,
        observe: &mut dyn FnMut(Access),
    ) -> Result<(), ReferenceError> {
        self.check_sizes(sizes)?;
        for (buffer, info) in self.buffers().filter(|(_, info)| info.role != BufferRole::Lds) {
            let expected = self.buffer_bytes(buffer, sizes)?;
            let found = contents.get(&info.name).map_or(0, Vec::len);
            if found as u128 != expected {
                return Err(ReferenceError::Length { name: info.name.clone(), expected, found });
            }
        }
        let mut memory: Vec<Vec<u8>> =
            self.buffers().map(|(_, info)| contents.remove(&info.name).unwrap_or_default()).collect();
        let outcome = self.steps().iter().enumerate().try_for_each(|(number, step)| match step {
            Step::Copy(step) => copy::run(self, step, sizes, &mut memory),
            Step::Kernel(step) => kernel::run(self, (number, step), (sizes, wave_size), &mut memory, observe),
        });
        let named = self.buffers().zip(memory).filter(|((_, info), _)| info.role != BufferRole::Lds);
        contents.extend(named.map(|((_, info), bytes)| (info.name.clone(), bytes)));
        outcome
    }

    /// The buffers that receive results of floating-point arithmetic, and not only moved bits.
    pub fn computed_buffers(&self) -> Vec<Buffer> {
        let mut computed = FxHashSet::default();
        loop {
            let known = computed.len();
            for step in self.steps() {
                match step {
                    Step::Copy(copy) if computed.contains(&copy.source.buffer) => {
                        computed.insert(copy.destination.buffer);
                    }
                    Step::Copy(_) => {}
                    Step::Kernel(kernel) => {
                        let values = kernel.dependents(|op: &Op| match &op.kind {
                            OpKind::Load(view) => computed.contains(&view.buffer),
                            OpKind::Arithmetic(Arithmetic::And | Arithmetic::Or | Arithmetic::Xor) => false,
                            OpKind::Arithmetic(_) | OpKind::Reduce(_) | OpKind::Convert(_) => {
                                kernel.type_of(op.results[0]).scalar.is_float()
                            }
                            _ => false,
                        });
                        computed.extend(kernel.body.all_ops().filter_map(|op| match &op.kind {
                            OpKind::Store(view) if values.contains(&op.operands[0]) => Some(view.buffer),
                            _ => None,
                        }));
                    }
                }
            }
            if computed.len() == known {
                let floats =
                    self.buffers().filter(|(buffer, info)| info.scalar.is_float() && computed.contains(buffer));
                return floats.map(|(buffer, _)| buffer).collect();
            }
        }
    }
}
