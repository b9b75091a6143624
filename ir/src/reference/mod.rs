//! The reference evaluator: what a program means, computed from its graph without any pass.

mod arithmetic;
mod copy;
mod kernel;
mod lanes;
mod matrix;
mod tensor;

pub use matrix::Rounding;

use crate::{
    Buffer, BufferInfo, BufferRole, Diagnostic, MapError, Op, OpKind, Origin, Program, Sizes, Step, TensorMap, View,
};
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
    /// An operation is past [the limit](crate::limits::REFERENCE_POINTS).
    #[error(transparent)]
    TooLarge(Diagnostic),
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

    /// Runs a verified program by its definition. `contents` holds the inputs, the outputs and the scratch.
    /// An alias need not be there at first, and gets its part of its owner's last contents.
    ///
    /// The workgroups of a kernel run one after another, and the workitems of each in lockstep, in waves of 64.
    pub fn evaluate(&self, sizes: &Sizes, contents: &mut Contents) -> Result<(), ReferenceError> {
        self.evaluate_observed(sizes, crate::limits::WAVE_SIZE as u32, contents, &mut |_| {}).map(drop)
    }

    /// Like [`evaluate`](Self::evaluate), and shows `observe` every access that a kernel makes.
    /// The wave size matters only to shuffles.
    pub fn evaluate_observed(
        &self,
        sizes: &Sizes,
        wave_size: u32,
        contents: &mut Contents,
        observe: &mut dyn FnMut(Access),
    ) -> Result<Rounding, ReferenceError> {
        self.check_sizes(sizes)?;
        let is_given = |info: &BufferInfo| info.role.is_visible() || info.role == BufferRole::Scratch;
        let mut memory: Vec<Vec<u8>> = vec![Vec::new(); self.buffer_ids()];
        for (buffer, info) in self.buffers().filter(|(_, info)| info.role != BufferRole::Lds && info.alias.is_none()) {
            let (expected, found) = (self.buffer_bytes(buffer, sizes)?, contents.get(&info.name).map_or(0, Vec::len));
            let misfit = || ReferenceError::Length { name: info.name.clone(), expected, found };
            let bytes = &mut memory[buffer.index()];
            match info.role {
                BufferRole::Constant => *bytes = self.table_bytes(buffer).ok_or_else(misfit)?,
                // As floats these bytes are NaNs, so what is read before it is written shows.
                BufferRole::Temp if bytes.try_reserve_exact(expected as usize).is_ok() => {
                    bytes.resize(expected as usize, 0xff)
                }
                _ if found as u128 == expected => {}
                _ => return Err(misfit()),
            }
        }
        for (buffer, info) in self.buffers().filter(|(_, info)| is_given(info) && info.alias.is_none()) {
            memory[buffer.index()] = contents.remove(&info.name).unwrap_or_default();
        }
        let mut rounding = Rounding::default();
        let outcome = self.steps().iter().enumerate().try_for_each(|(number, step)| match step {
            Step::Copy(step) => copy::run(self, step, sizes, &mut memory),
            Step::Dft(dft) => {
                tensor::Evaluation { program: self, sizes, memory: &mut memory, rounding: &mut rounding }.dft(dft)
            }
            Step::Map(map) => {
                tensor::Evaluation { program: self, sizes, memory: &mut memory, rounding: &mut rounding }.map(map)
            }
            Step::Kernel(step) => {
                kernel::run(self, (number, step), (sizes, wave_size), &mut memory, observe, &mut rounding)
            }
        });
        // Aliases come first, while their owners' bytes are still here.
        for (buffer, info) in
            self.buffers_with_owners_first().filter(|(_, info)| is_given(info)).collect::<Vec<_>>().into_iter().rev()
        {
            let bytes = match info.alias {
                Some(owner) => memory[owner.index()][..self.buffer_bytes(buffer, sizes)? as usize].to_vec(),
                None => std::mem::take(&mut memory[buffer.index()]),
            };
            contents.insert(info.name.clone(), bytes);
        }
        outcome.map(|()| rounding)
    }

    /// The buffers that receive results of floating-point arithmetic, and not only moved bits.
    pub fn computed_buffers(&self) -> Vec<Buffer> {
        let mut computed = FxHashSet::default();
        loop {
            let known = computed.len();
            for step in self.steps() {
                let is_computed = |view: &View| computed.contains(&self.memory_of(view.buffer));
                let written: Vec<&View> = match step {
                    Step::Copy(copy) => is_computed(&copy.source).then_some(&copy.destination).into_iter().collect(),
                    Step::Dft(dft) => vec![&dft.destination],
                    Step::Map(TensorMap(kernel)) | Step::Kernel(kernel) => {
                        let values = kernel.dependents(|op: &Op| match &op.kind {
                            OpKind::Load(view) => is_computed(view),
                            OpKind::Arithmetic(_)
                            | OpKind::Reduce(_)
                            | OpKind::Convert(_)
                            | OpKind::Dft(..)
                            | OpKind::Contract(..)
                            | OpKind::Mma(_) => kernel.type_of(op.results[0]).scalar.part().is_float(),
                            _ => false,
                        });
                        let stores = step
                            .ops()
                            .filter(|op| matches!(op.kind, OpKind::Store(_)) && values.contains(&op.operands[0]));
                        stores.filter_map(|op| op.kind.view()).collect()
                    }
                };
                computed.extend(written.into_iter().map(|view| self.memory_of(view.buffer)));
            }
            if computed.len() == known {
                let floats = self.buffers().filter(|(_, info)| info.scalar.part().is_float()).map(|(buffer, _)| buffer);
                return floats.filter(|&buffer| computed.contains(&self.memory_of(buffer))).collect();
            }
        }
    }
}
