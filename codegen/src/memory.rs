//! Loads and stores.

use crate::index::Indices;
use crate::values::Element;
use crate::{BulkTarget, CodegenError, Emitter, Target};
use inkwell::AtomicOrdering;
use inkwell::basic_block::BasicBlock;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, InstructionValue, IntValue, PointerValue};
use ordinate_ir::{AccessMode, Expr, Exprs, Scalar};
use ordinate_transforms::internal::{Field, Transfer};

type Addressed<'t, 'c> = (&'t Transfer, PointerValue<'c>);

/// The accesses to one buffer that one operation makes.
pub(crate) struct Access<'a, 'c> {
    pub emitter: &'a Emitter<'a, 'c>,
    pub target: &'a dyn Target,
    pub exprs: &'a Exprs,
    pub buffer: PointerValue<'c>,
    pub scalar: Scalar,
    pub transfers: &'a [Transfer],
    pub is_lds: bool,
}

impl<'c> Emitter<'_, 'c> {
    #[allow(unsafe_code)]
    pub(crate) fn advance(
        &self,
        pointer: PointerValue<'c>,
        bytes: IntValue<'c>,
    ) -> Result<PointerValue<'c>, CodegenError> {
        // SAFETY: LLVM requires the indices to suit the type, and one index suits any type.
        Ok(unsafe { self.builder.build_gep(self.context.i8_type(), pointer, &[bytes], "") }?)
    }
}

impl<'c> Access<'_, 'c> {
    pub fn bytes(&self, transfer: &Transfer) -> u32 {
        (transfer.elements.len() * self.scalar.bytes()) as u32
    }

    /// Data travels as 32-bit words, which every target moves whole, whatever they hold.
    pub fn carrier(&self, transfer: &Transfer) -> BasicTypeEnum<'c> {
        match self.bytes(transfer) {
            bytes @ ..=4 => self.emitter.integer_type(8 * bytes).into(),
            bytes => self.emitter.context.i32_type().vec_type(bytes / 4).into(),
        }
    }

    /// The numbers in an element: 2 if it is complex.
    fn parts(&self) -> usize {
        1 + usize::from(self.scalar.is_complex())
    }

    pub fn address(
        &self,
        transfer: &Transfer,
        indices: &mut Indices<'_, 'c>,
    ) -> Result<PointerValue<'c>, CodegenError> {
        let ty = self.emitter.context.i64_type();
        let advanced = |pointer: PointerValue<'c>, bytes: i64| {
            self.emitter.advance(pointer, ty.const_int(bytes.cast_unsigned(), false))
        };
        let start = self.emitter.advance(self.buffer, indices.get(transfer.base, ty)?)?;
        let Some((member, bulk)) = transfer.member.zip(self.target.bulk()) else {
            return advanced(start, transfer.offset);
        };
        // A base alone may lie outside LDS, and then has no place in another workgroup.
        let family = self.transfers.iter().filter(|own| (own.base, own.guard) == (transfer.base, transfer.guard));
        let least = family.map(|own| own.offset).min().unwrap_or(0);
        let member = indices.get(member, self.emitter.context.i32_type())?;
        advanced(bulk.in_member(self.emitter, advanced(start, least)?, member)?, transfer.offset - least)
    }

    /// Whether a load must be kept from the wider ones before it. LLVM would join them, and round the sum up past the buffer's end,
    /// unless it has a type for that many words.
    fn is_pinned_tail(&self, transfer: &Transfer) -> bool {
        const MOST_EXACT_BYTES: u32 = 48;
        let family = self.transfers.iter().filter(|own| (own.base, own.guard) == (transfer.base, transfer.guard));
        self.target.pins_accesses()
            && self.transfers.iter().any(|other| other.elements.len() > transfer.elements.len())
            && (self.bytes(transfer) < 4
                || !self.is_lds && family.map(|own| self.bytes(own)).sum::<u32>() > MOST_EXACT_BYTES)
    }

    fn annotate(&self, instruction: Option<InstructionValue<'c>>, transfer: &Transfer) -> Result<(), CodegenError> {
        let annotated = instruction.and_then(|instruction| {
            instruction.set_volatile(self.target.pins_accesses() && self.is_lds).ok()?;
            instruction.set_alignment(self.bytes(transfer)).ok()
        });
        annotated.ok_or_else(|| CodegenError::Llvm("an access is no load or store".to_owned()))
    }

    /// The transfers without a descriptor that share each guard, with their addresses.
    fn by_guard(&self, indices: &mut Indices<'_, 'c>) -> Result<Vec<(Expr, Vec<Addressed<'_, 'c>>)>, CodegenError> {
        let mut groups: Vec<(Expr, Vec<_>)> = Vec::new();
        for transfer in self.transfers.iter().filter(|own| own.shared.is_none()) {
            let member = (transfer, self.address(transfer, indices)?);
            match groups.iter_mut().find(|(guard, _)| *guard == transfer.guard) {
                Some((_, members)) => members.push(member),
                None => groups.push((transfer.guard, vec![member])),
            }
        }
        Ok(groups)
    }

    /// Runs `body` where `guard` holds. Returns its result, and if it may be skipped, the blocks
    /// from which control arrives after running and after skipping it.
    fn guarded<R>(
        &self,
        guard: Expr,
        indices: &mut Indices<'_, 'c>,
        body: impl FnOnce() -> Result<R, CodegenError>,
    ) -> Result<(R, Option<[BasicBlock<'c>; 2]>), CodegenError> {
        if self.exprs.value(guard) == Some(1) {
            return Ok((body()?, None));
        }
        let builder = &self.emitter.builder;
        let holds = indices.holds(guard)?;
        let before = self.emitter.current_block()?;
        let [inside, after] = self.emitter.new_blocks(["guarded", "after"])?;
        builder.build_conditional_branch(holds, inside, after)?;
        builder.position_at_end(inside);
        let result = body()?;
        let last = self.emitter.current_block()?;
        builder.build_unconditional_branch(after)?;
        builder.position_at_end(after);
        Ok((result, Some([last, before])))
    }

    /// Where a transfer's descriptor starts, and the lane's offset and the constant one from there.
    fn described(
        &self,
        transfer: &Transfer,
        shared: Expr,
        indices: &mut Indices<'_, 'c>,
    ) -> Result<(PointerValue<'c>, (IntValue<'c>, u32)), CodegenError> {
        let (emitter, context) = (self.emitter, self.emitter.context);
        let start = emitter.advance(self.buffer, indices.get(shared, context.i64_type())?)?;
        let (own, beyond) = (indices.get(transfer.base, context.i32_type())?, emitter.word(Transfer::DESCRIPTOR_BYTES));
        let own = emitter.builder.build_select(indices.holds(transfer.guard)?, own, beyond, "")?.into_int_value();
        Ok((start, (own, transfer.offset as u32)))
    }

    pub fn load_directly(&self, source: &Self, indices: &mut Indices<'_, 'c>) -> Result<(), CodegenError> {
        for (to, from) in self.transfers.iter().zip(source.transfers) {
            let (start, offsets) =
                source.described(from, from.shared.ok_or_else(|| crate::target::lacks("async"))?, indices)?;
            let place = self.emitter.advance(self.buffer, indices.get(to.base, self.emitter.context.i32_type())?)?;
            self.target.load_to_lds(self.emitter, start, offsets, (place, to.offset as u32))?;
        }
        Ok(())
    }

    /// The carrier of one transfer.
    pub fn load_one(&self, transfer: &Transfer, address: PointerValue<'c>) -> Result<Element<'c>, CodegenError> {
        let (builder, carrier, is_pinned) =
            (&self.emitter.builder, self.carrier(transfer), self.is_pinned_tail(transfer));
        // An atomic load pins it, and takes no vector.
        let ty = if is_pinned { self.emitter.integer_type(8 * self.bytes(transfer)).into() } else { carrier };
        let loaded = builder.build_load(ty, address, "")?;
        let pinned =
            |load: &InstructionValue<'c>| !is_pinned || load.set_atomic_ordering(AtomicOrdering::Unordered).is_ok();
        self.annotate(loaded.as_instruction_value().filter(pinned), transfer)?;
        Ok(builder.build_bit_cast(loaded, carrier, "")?)
    }

    pub fn load(&self, count: usize, indices: &mut Indices<'_, 'c>) -> Result<Vec<Element<'c>>, CodegenError> {
        let mut carried = Vec::new();
        for (transfer, shared) in self.transfers.iter().filter_map(|own| Some((own, own.shared?))) {
            let (start, offsets) = self.described(transfer, shared, indices)?;
            carried.push((
                transfer,
                self.target.load_through_descriptor(self.emitter, start, offsets, self.carrier(transfer))?,
            ));
        }
        for (guard, members) in self.by_guard(indices)? {
            let load = |&(transfer, address): &Addressed<'_, 'c>| self.load_one(transfer, address);
            let (loaded, blocks) =
                self.guarded(guard, indices, || members.iter().map(load).collect::<Result<Vec<_>, _>>())?;
            for (&(transfer, _), mut carrier) in members.iter().zip(loaded) {
                if let Some([ran, skipped]) = blocks {
                    carrier = self
                        .emitter
                        .merge(&[(carrier, ran), (carrier.get_type().const_zero(), skipped)])?
                        .as_basic_value();
                }
                carried.push((transfer, carrier));
            }
        }
        // Unpacking waits for the data, so it comes after every load has been issued.
        self.unpacked(carried, count)
    }

    /// The `count` elements of a value, from the carriers of its transfers. Any others are zero.
    pub fn unpacked<'t>(
        &self,
        carried: impl IntoIterator<Item = (&'t Transfer, Element<'c>)>,
        count: usize,
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let mut elements = vec![self.emitter.literal(self.scalar, 0)?; count];
        for (transfer, carrier) in carried {
            let parts = self.emitter.unpack(carrier, self.scalar.part(), transfer.elements.len() * self.parts())?;
            for (parts, &element) in parts.chunks(self.parts()).zip(&transfer.elements) {
                elements[element] = if let &[re, im] = parts { self.emitter.complex(re, im)? } else { parts[0] };
            }
        }
        Ok(elements)
    }

    /// The elements of a packed buffer.
    pub fn load_fields(
        &self,
        fields: &[Field],
        indices: &mut Indices<'_, 'c>,
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let (emitter, count) =
            (self.emitter, fields.iter().flat_map(|field| field.bytes).max().map_or(0, |last| last + 1));
        let (bytes, builder, half) = (self.load(count, indices)?, &emitter.builder, emitter.context.i16_type());
        let element = |field: &Field| {
            if let (4, Some(shift)) = (self.scalar.bits(), self.exprs.value(field.shift)) {
                return emitter.nibble(bytes[field.bytes[0]], shift as u32);
            }
            let [low, high] =
                field.bytes.map(|place| builder.build_int_z_extend(bytes[place].into_int_value(), half, ""));
            let both = builder.build_or(low?, builder.build_left_shift(high?, half.const_int(8, false), "")?, "")?;
            let bits = builder.build_right_shift(both, indices.get(field.shift, half)?, false, "")?;
            emitter.bitcast(self.scalar, emitter.convert(Scalar::U16, Scalar::U8, bits.into())?)
        };
        fields.iter().map(element).collect()
    }

    pub fn load_matrices(
        &self,
        mode: AccessMode,
        indices: &mut Indices<'_, 'c>,
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let mut elements = Vec::new();
        for row in self.transfers {
            let matrices = self.target.load_matrices(self.emitter, self.address(row, indices)?, mode, self.scalar)?;
            elements.extend(self.emitter.unpack(matrices, self.scalar, row.elements.len())?);
        }
        Ok(elements)
    }

    /// Whether this store can be copies of whole words, each the image of one of the loads of `source`.
    pub fn can_copy(&self, source: &Self) -> bool {
        let is_image = |(to, from): (&Transfer, &Transfer)| to.elements == from.elements && self.bytes(to) >= 4;
        !source.is_lds
            && self.transfers.len() == source.transfers.len()
            && self.transfers.iter().zip(source.transfers).all(is_image)
    }

    pub fn copy(&self, source: &Self, indices: &mut Indices<'_, 'c>) -> Result<(), CodegenError> {
        self.transfers.iter().zip(source.transfers).try_for_each(|(to, from)| {
            let guard = (self.exprs.value(from.guard) != Some(1)).then(|| indices.holds(from.guard)).transpose()?;
            let addresses = [self.address(to, indices)?, source.address(from, indices)?];
            self.guarded(to.guard, indices, || self.target.start_copy(self.emitter, addresses, self.bytes(to), guard))
                .map(drop)
        })
    }

    pub fn synchronise(
        &self,
        (mode, is_private): (AccessMode, bool),
        amounts: &[Element<'c>],
        indices: &mut Indices<'_, 'c>,
    ) -> Result<(), CodegenError> {
        let action = if mode == AccessMode::Signal { Emitter::signal } else { Emitter::wait };
        let act = |&(transfer, semaphore): &Addressed<'_, 'c>| {
            action(self.emitter, self.target, semaphore, (amounts[transfer.elements[0]].into_int_value(), is_private))
        };
        for (guard, members) in self.by_guard(indices)? {
            self.guarded(guard, indices, || members.iter().try_for_each(act))?;
        }
        Ok(())
    }

    /// Applies `update` to each element's place, and returns what it found there.
    pub fn update(
        &self,
        count: usize,
        indices: &mut Indices<'_, 'c>,
        update: impl Fn(PointerValue<'c>, usize) -> Result<Element<'c>, CodegenError>,
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let zero = self.emitter.literal(self.scalar, 0)?;
        let mut elements = vec![zero; count];
        for transfer in self.transfers {
            let (place, element) = (self.address(transfer, indices)?, transfer.elements[0]);
            elements[element] = match self.guarded(transfer.guard, indices, || update(place, element))? {
                (found, Some([ran, skipped])) => self.emitter.merge(&[(found, ran), (zero, skipped)])?.as_basic_value(),
                (found, None) => found,
            };
        }
        Ok(elements)
    }

    /// What a transfer stores of `elements`.
    pub fn carried(&self, transfer: &Transfer, elements: &[Element<'c>]) -> Result<Element<'c>, CodegenError> {
        let part = |place: usize| {
            let element = elements[transfer.elements[place / self.parts()]];
            if self.scalar.is_complex() { self.emitter.part(element, place as u32 % 2) } else { Ok(element) }
        };
        let parts = (0..transfer.elements.len() * self.parts()).map(part).collect::<Result<Vec<_>, _>>()?;
        Ok(self.emitter.builder.build_bit_cast(
            self.emitter.pack(&parts, self.scalar.part())?,
            self.carrier(transfer),
            "",
        )?)
    }

    /// An asynchronous store to other workgroups, each of which has a `counter` in the same place.
    pub fn send(
        &self,
        (bulk, counter): (&dyn BulkTarget, PointerValue<'c>),
        elements: &[Element<'c>],
        indices: &mut Indices<'_, 'c>,
    ) -> Result<(), CodegenError> {
        for (guard, members) in self.by_guard(indices)? {
            let mut its_counter = |own: &Addressed<'_, 'c>| match own.0.member {
                Some(member) => {
                    bulk.in_member(self.emitter, counter, indices.get(member, self.emitter.context.i32_type())?)
                }
                None => Ok(counter),
            };
            let counters: Vec<PointerValue<'c>> = members.iter().map(&mut its_counter).collect::<Result<_, _>>()?;
            let send = |(&(transfer, address), counter): (&Addressed<'_, 'c>, PointerValue<'c>)| {
                let words = self.emitter.unpack(
                    self.carried(transfer, elements)?,
                    Scalar::U32,
                    self.bytes(transfer) as usize / 4,
                )?;
                bulk.send(self.emitter, address, &words, counter)
            };
            self.guarded(guard, indices, || members.iter().zip(counters).try_for_each(send))?;
        }
        Ok(())
    }

    pub fn store(&self, elements: &[Element<'c>], indices: &mut Indices<'_, 'c>) -> Result<(), CodegenError> {
        let store = |&(transfer, address): &Addressed<'_, 'c>| {
            self.annotate(Some(self.emitter.builder.build_store(address, self.carried(transfer, elements)?)?), transfer)
        };
        for (guard, members) in self.by_guard(indices)? {
            self.guarded(guard, indices, || members.iter().try_for_each(store))?;
        }
        Ok(())
    }
}
