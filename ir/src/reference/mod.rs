//! The reference evaluator: what a program means, computed from its graph without any pass.

mod arithmetic;
mod collective;
mod copy;
mod kernel;
mod lanes;
mod matrix;
mod races;
mod tensor;

pub use matrix::Rounding;

use crate::{
    Buffer, BufferInfo, BufferRole, Collective, CollectiveKind, CollectiveStep, Diagnostic, MapError, Op, OpKind,
    Origin, Program, Sizes, Step, TensorMap, View,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The contents of buffers by name: little-endian elements in memory order.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// The bytes of one PE's buffers, by their ids.
type Memory = Vec<Vec<u8>>;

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
    /// The bytes of one PE's copy of a buffer.
    pub(crate) fn part_bytes(&self, buffer: Buffer, sizes: &Sizes) -> Result<u128, MapError> {
        let info = self.buffer(buffer);
        let elements = self.exprs().eval(self[info.dim].size, sizes)?;
        Ok(elements.unsigned_abs().saturating_mul(info.scalar.bytes() as u128))
    }

    /// The size of a buffer in bytes, over all PEs.
    pub fn buffer_bytes(&self, buffer: Buffer, sizes: &Sizes) -> Result<u128, MapError> {
        let copies = if self.is_symmetric(buffer) { self.pe_count() } else { 1 };
        Ok(self.part_bytes(buffer, sizes)?.saturating_mul(copies.into()))
    }

    /// The shape of a buffer as the host sees it, with any PEs first.
    pub fn buffer_shape(&self, buffer: Buffer, sizes: &Sizes) -> Result<Vec<i128>, MapError> {
        let pes = self.is_symmetric(buffer).then(|| Ok(self.pe_count().into()));
        pes.into_iter()
            .chain(self.buffer(buffer).shape.iter().map(|&size| Ok(self.exprs().eval(size, sizes)?)))
            .collect()
    }

    /// Runs a verified program by its definition. `contents` holds the inputs, the outputs and the scratch.
    /// An alias need not be there at first, and gets its part of its owner's last contents.
    ///
    /// The workgroups of a kernel run one after another, and the workitems of each in lockstep, in waves of 64.
    /// A workgroup is also in lockstep with its like on the other PEs. It is a fault if one workgroup reads what another changes,
    /// unless the kernel waits on a semaphore or has a collective.
    pub fn evaluate(&self, sizes: &Sizes, contents: &mut Contents) -> Result<(), ReferenceError> {
        self.evaluate_observed(sizes, crate::limits::WAVE_SIZE as u32, contents, &mut |_| {}).map(drop)
    }

    /// Like [`evaluate`](Self::evaluate), and shows `observe` every access that a kernel makes.
    /// The wave size matters only to shuffles.
    #[doc(hidden)]
    pub fn evaluate_observed(
        &self,
        sizes: &Sizes,
        wave_size: u32,
        contents: &mut Contents,
        observe: &mut dyn FnMut(Access),
    ) -> Result<Rounding, ReferenceError> {
        self.check_sizes(sizes)?;
        let is_given = |info: &BufferInfo| info.role.is_visible() || info.role == BufferRole::Scratch;
        let mut memories: Vec<Memory> = vec![vec![Vec::new(); self.buffer_ids()]; self.pe_count() as usize];
        for (buffer, info) in self.buffers().filter(|(_, info)| info.role != BufferRole::Lds && info.alias.is_none()) {
            let (expected, found) = (self.buffer_bytes(buffer, sizes)?, contents.get(&info.name).map_or(0, Vec::len));
            let misfit = || ReferenceError::Length { name: info.name.clone(), expected, found };
            let part = self.part_bytes(buffer, sizes)? as usize;
            for bytes in memories.iter_mut().map(|memory| &mut memory[buffer.index()]) {
                match info.role {
                    BufferRole::Constant => *bytes = self.table_bytes(buffer).ok_or_else(misfit)?,
                    // As floats these bytes are NaNs, so what is read before it is written shows.
                    BufferRole::Temp if bytes.try_reserve_exact(part).is_ok() => bytes.resize(part, 0xff),
                    _ if found as u128 == expected => {}
                    _ => return Err(misfit()),
                }
            }
        }
        for (buffer, info) in self.buffers().filter(|(_, info)| is_given(info) && info.alias.is_none()) {
            let mut all = contents.remove(&info.name).unwrap_or_default();
            let part = all.len() / memories.len();
            for (pe, memory) in memories.iter_mut().enumerate().skip(1).rev() {
                memory[buffer.index()] = all.split_off(pe * part);
            }
            memories[0][buffer.index()] = all;
        }
        let mut rounding = Rounding::default();
        let outcome = self.steps().iter().enumerate().try_for_each(|(number, step)| match step {
            Step::Copy(step) => memories.iter_mut().try_for_each(|memory| copy::run(self, step, sizes, memory)),
            Step::Dft(dft) => memories.iter_mut().try_for_each(|memory| {
                tensor::Evaluation { program: self, sizes, memory, rounding: &mut rounding }.dft(dft)
            }),
            Step::Map(map) => memories.iter_mut().try_for_each(|memory| {
                tensor::Evaluation { program: self, sizes, memory, rounding: &mut rounding }.map(map)
            }),
            Step::Collective(CollectiveStep { collective, origin }) => {
                collective::Call { program: self, collective, origin, sizes, outer: &|_| 0 }.run(&mut memories)
            }
            Step::Kernel(step) => {
                kernel::run(self, (number, step), (sizes, wave_size), &mut memories, observe, &mut rounding)
            }
        });
        // Aliases come first, while their owners' bytes are still here.
        for (buffer, info) in
            self.buffers_with_owners_first().filter(|(_, info)| is_given(info)).collect::<Vec<_>>().into_iter().rev()
        {
            let part = self.part_bytes(buffer, sizes)? as usize;
            let parts = memories.iter_mut().map(|memory| match info.alias {
                Some(owner) => memory[owner.index()][..part].to_vec(),
                None => std::mem::take(&mut memory[buffer.index()]),
            });
            let all = parts.reduce(|mut all, part| {
                all.extend(part);
                all
            });
            contents.insert(info.name.clone(), all.unwrap_or_default());
        }
        outcome.map(|()| rounding)
    }

    /// The buffers that receive results of floating-point arithmetic, and not only moved bits.
    #[doc(hidden)]
    pub fn computed_buffers(&self) -> Vec<Buffer> {
        let mut computed = FxHashSet::default();
        loop {
            let known = computed.len();
            for step in self.steps() {
                let is_computed = |view: &View| computed.contains(&self.memory_of(view.buffer));
                let computes =
                    |call: &Collective| matches!(call.kind, CollectiveKind::Reduce(_)) || is_computed(&call.source);
                let written: Vec<&View> = match step {
                    Step::Collective(step) => {
                        computes(&step.collective).then_some(&step.collective.destination).into_iter().collect()
                    }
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
                        let calls = step.ops().filter_map(|op| match &op.kind {
                            OpKind::Collective(call, _) if computes(call) => Some(&call.destination),
                            _ => None,
                        });
                        stores.filter_map(|op| op.kind.view()).chain(calls).collect()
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
