//! Addresses in the symmetric heap: the copy on PE `p` lies `p` strides after that on PE 0.
//!
//! A PE that is [apart](crate::Machine::pes_are_apart) has only its own copy.

use super::{Argument, Element, IndexRepeats, Input, LoweredKernel};
use crate::Prover;
use crate::simplify::Normalizer;
use ordinate_ir::{AccessMode, BinaryOp, Buffer, BufferRole, Expr, Exprs, MapError, Path, Program, View};

/// What divides every stride of a spread program, and that of a temporary.
const ALIGNMENT: i128 = 16;

/// The most bytes from one PE's heap to the next's.
const GREATEST_STRIDE: i128 = 1 << 48;

/// The bytes that each PE has for a buffer. Temporaries of any types can share a memory, so theirs are rounded up.
pub fn pe_bytes(program: &Program, buffer: Buffer, exprs: &mut Exprs) -> Expr {
    let owner = program.buffer(program.memory_of(buffer));
    let bytes = exprs.terms().of(program[owner.dim].size) * owner.scalar.bytes();
    if owner.role == BufferRole::Temp { bytes.div_ceil(ALIGNMENT) * ALIGNMENT } else { bytes }.expr()
}

impl LoweredKernel<'_> {
    fn is_spread(&self) -> bool {
        !self.is_apart && self.program.pes().is_some_and(|pes| pes.is_spread)
    }

    /// In elements.
    fn stride(&mut self, buffer: Buffer, exprs: &mut Exprs) -> Expr {
        let (program, info) = (self.program, self.program.buffer(buffer));
        let units = match info.role {
            _ if self.is_apart => return exprs.constant(0),
            _ if self.is_spread() => self.input(Input::PeStride(buffer), GREATEST_STRIDE, exprs),
            BufferRole::Temp => pe_bytes(program, buffer, exprs),
            _ => return program[info.dim].size,
        };
        (exprs.terms().of(units) / ALIGNMENT * (ALIGNMENT / info.scalar.bytes() as i128)).expr()
    }

    /// Moves the elements of a view into the heap of the PE that it names, or else of the PE in hand.
    pub(super) fn place_in_heap(
        &mut self,
        (view, index_repeats): &(View, IndexRepeats),
        elements: &mut [Element],
        normalizer: &mut Normalizer<'_>,
        prover: &mut Prover<'_>,
    ) -> Result<(), MapError> {
        if !self.program.is_symmetric(view.buffer) {
            return Ok(());
        }
        let pes = match view.peer {
            Some(peer) => {
                self.lower_path(&(Path::new(&view.path.from, peer), index_repeats.clone()), normalizer, prover)?
            }
            None => {
                let index = self.input(Input::Pe, i128::from(self.program.pe_count()) - 1, normalizer.exprs);
                vec![Element { index, valid: normalizer.exprs.constant(1) }; elements.len()]
            }
        };
        let stride = self.stride(view.buffer, normalizer.exprs);
        for (element, pe) in elements.iter_mut().zip(pes) {
            let index = (normalizer.exprs.terms().of(pe.index) * stride + element.index).expr();
            let valid = normalizer.exprs.binary(BinaryOp::And, element.valid, pe.valid);
            *element = Element { index: normalizer.normalize(index), valid: normalizer.normalize(valid) };
        }
        Ok(())
    }

    pub(super) fn heap_arguments(&self) -> impl Iterator<Item = Argument> + use<> {
        let strides = self.buffers().filter(|&buffer| self.program.is_symmetric(buffer)).map(Argument::PeStride);
        let first_pe = (self.is_spread() || self.is_apart).then_some(Argument::FirstPe);
        let all: Vec<Argument> = strides.filter(|_| self.is_spread()).chain(first_pe).collect();
        all.into_iter()
    }

    /// Whether only its own workgroups signal a semaphore. The one that waits is then later, and starts after them.
    pub fn is_private(&self, semaphores: Buffer) -> bool {
        self.is_in_order && self.program.buffer(semaphores).role == BufferRole::Scratch
    }

    /// Whether its workgroups wait for others, so that all must be resident at once.
    pub fn waits(&self) -> bool {
        self.kernel
            .body
            .all_ops()
            .any(|op| op.kind.view().is_some_and(|view| view.mode == AccessMode::Wait && !self.is_private(view.buffer)))
    }
}
