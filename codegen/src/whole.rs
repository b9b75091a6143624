//! Accesses that take a shorter way in the workitems where they are [whole](WholeAccess).

use crate::CodegenError;
use crate::index::Indices;
use crate::memory::Access;
use crate::values::Element;
use ordinate_ir::{Expr, Scalar};
use ordinate_transforms::internal::{Transfer, WholeAccess};
use std::collections::HashSet;

/// How many narrow elements a workitem on an edge loads before it packs them.
const EDGE_ELEMENTS: usize = 16;

type Carriers<'c> = Result<Vec<Element<'c>>, CodegenError>;

impl<'c> Access<'_, 'c> {
    /// A [branch](crate::Emitter::branch) on `condition`, unless that always holds.
    fn either<'i>(
        &self,
        condition: Expr,
        indices: &mut Indices<'i, 'c>,
        way: impl Fn(bool, &mut Indices<'i, 'c>) -> Carriers<'c>,
    ) -> Carriers<'c> {
        if self.exprs.value(condition) == Some(1) {
            return way(true, indices);
        }
        self.emitter.branch(indices.holds(condition)?, |is_whole| way(is_whole, &mut indices.clone()))
    }

    /// The carrier that starts `shift` bytes into the first of two.
    fn shifted(
        &self,
        [low, high]: [Element<'c>; 2],
        (transfer, shift): (&Transfer, Expr),
        indices: &mut Indices<'_, 'c>,
    ) -> Result<Element<'c>, CodegenError> {
        let (emitter, count, word) = (self.emitter, self.bytes(transfer) as usize / 4, self.emitter.context.i32_type());
        let words = [emitter.unpack(low, Scalar::U32, count)?, emitter.unpack(high, Scalar::U32, count)?].concat();
        let skipped = self.exprs.value(shift).unwrap_or(0) as usize / 4;
        // The instruction takes its amount modulo 32.
        let bits = emitter.builder.build_int_mul(indices.get(shift, word)?, emitter.word(8), "")?;
        let funnel =
            |pair: &[Element<'c>]| emitter.compute("llvm.fshr", &[word.into()], &[pair[1], pair[0], bits.into()]);
        let words = words[skipped..].windows(2).take(count).map(funnel).collect::<Result<Vec<_>, _>>()?;
        Ok(emitter.builder.build_bit_cast(emitter.pack(&words, Scalar::U32)?, self.carrier(transfer), "")?)
    }

    fn whole_carriers(&self, whole: &WholeAccess, indices: &mut Indices<'_, 'c>) -> Carriers<'c> {
        let mut loaded = Vec::new();
        for (transfer, shift) in whole.transfers.iter().zip(&whole.shifts) {
            let mut load = |own: &Transfer| self.load_one(own, self.address(own, indices)?);
            let low = load(transfer)?;
            loaded.push((low, shift.as_ref().map(|(bytes, next)| load(next).map(|high| (high, *bytes))).transpose()?));
        }
        // Shifting waits for the data, so it comes after every load has been issued.
        let carrier = |(transfer, (low, rest))| match rest {
            Some((high, shift)) => self.shifted([low, high], (transfer, shift), indices),
            None => Ok(low),
        };
        whole.transfers.iter().zip(loaded).map(carrier).collect()
    }

    /// The carrier of a transfer, made here and now. LLVM would otherwise put off packing narrow elements, and keep a register for each.
    fn packed(&self, transfer: &Transfer, elements: &[Element<'c>]) -> Result<Element<'c>, CodegenError> {
        let (emitter, carrier) = (self.emitter, self.carried(transfer, elements)?);
        if self.scalar.bytes() >= 4 || self.bytes(transfer) < 4 {
            return Ok(carrier);
        }
        let words = emitter.unpack(carrier, Scalar::U32, self.bytes(transfer) as usize / 4)?.into_iter();
        let words =
            words.map(|word| emitter.opaque(self.target.word_register(), word)).collect::<Result<Vec<_>, _>>()?;
        Ok(emitter.builder.build_bit_cast(emitter.pack(&words, Scalar::U32)?, self.carrier(transfer), "")?)
    }

    /// The carriers of `whole`, by the access's own transfers. The kernel has the registers of its greedier way, so this one loads
    /// narrow elements a few at a time.
    fn edge_carriers(&self, whole: &WholeAccess, count: usize, indices: &mut Indices<'_, 'c>) -> Carriers<'c> {
        let each = whole.transfers.iter().map(|own| own.elements.len()).max().unwrap_or(1);
        let (together, mut carriers) = (if self.scalar.bytes() < 4 { EDGE_ELEMENTS } else { count }, Vec::new());
        for runs in whole.transfers.chunks(together.div_ceil(each)) {
            let wanted = HashSet::<usize>::from_iter(runs.iter().flat_map(|run| run.elements.iter().copied()));
            let is_wanted = |own: &&Transfer| own.elements.iter().any(|element| wanted.contains(element));
            let transfers = &Vec::from_iter(self.transfers.iter().filter(is_wanted).cloned());
            let elements = Access { transfers, ..*self }.load(count, indices)?;
            carriers.extend(runs.iter().map(|run| self.packed(run, &elements)).collect::<Result<Vec<_>, _>>()?);
        }
        Ok(carriers)
    }

    pub fn load_whole(&self, whole: &WholeAccess, count: usize, indices: &mut Indices<'_, 'c>) -> Carriers<'c> {
        let carriers = self.either(whole.condition, indices, |is_whole, indices| match is_whole {
            true => Access { transfers: &whole.transfers, ..*self }.whole_carriers(whole, indices),
            false => self.edge_carriers(whole, count, indices),
        })?;
        self.unpacked(whole.transfers.iter().zip(carriers), count)
    }

    pub fn store_whole(
        &self,
        whole: &WholeAccess,
        elements: &[Element<'c>],
        indices: &mut Indices<'_, 'c>,
    ) -> Result<(), CodegenError> {
        let carriers = whole.transfers.iter().map(|own| self.packed(own, elements)).collect::<Result<Vec<_>, _>>()?;
        let way = |is_whole: bool, indices: &mut Indices<'_, 'c>| {
            let elements = self.unpacked(whole.transfers.iter().zip(carriers.iter().copied()), elements.len())?;
            let transfers = if is_whole { &whole.transfers } else { self.transfers };
            Access { transfers, ..*self }.store(&elements, indices).map(|()| Vec::new())
        };
        self.either(whole.condition, indices, way).map(drop)
    }
}
