//! The form in which a loop carries its values: each distinct element once, in the vectors that it came in.

use crate::CodegenError;
use crate::body::{Body, Elements};
use crate::values::Element;
use ordinate_ir::{Block, OpKind, Scalar, Value};

pub(crate) struct Carriage {
    /// The elements that repeat no other, in the order in which they travel. For every element, its place among those.
    places: Vec<usize>,
    sources: Vec<usize>,
    /// Whether two share a byte.
    is_packed: bool,
    /// How many go in one vector. Taken apart, sums would have to be moved back into neighbouring registers, and narrow elements would
    /// each take one.
    pub run: usize,
}

impl<'c> Body<'_, 'c> {
    pub(crate) fn carriage(&self, body: &Block, first: Value, next: Value) -> Result<Carriage, CodegenError> {
        let (repeats, ty) = (self.lowered.repeats(next), self.lowered.kernel().type_of(first));
        let repeats = if repeats == self.lowered.repeats(first) { repeats } else { (0..ty.count).collect() };
        let mut places = Vec::from_iter((0..ty.count).filter(|&place| repeats[place] == place));
        let definition = body.ops.iter().find(|op| op.results.contains(&next)).map(|op| &op.kind);
        let is_loaded = matches!(definition, Some(OpKind::Load(_)));
        if is_loaded && !ty.scalar.is_complex() {
            let mut vectors = Vec::new();
            places.sort_by_cached_key(|&place| {
                let field = self.emitter.field(self.values[first.index()][place], ty.scalar)?;
                let number = vectors.iter().position(|&own| own == field.vector).unwrap_or(vectors.len());
                vectors.extend((number == vectors.len()).then_some(field.vector));
                Some((number, field.offset))
            });
        }
        let mut numbers = vec![0; ty.count];
        places.iter().enumerate().for_each(|(number, &place)| numbers[place] = number);
        let (sources, is_packed) = (
            repeats.iter().map(|&own| numbers[own]).collect(),
            is_loaded && ty.scalar.bits() == 4 && places.len().is_multiple_of(2),
        );
        let mut carriage = Carriage { places, sources, is_packed, run: 1 };
        carriage.run = match definition {
            Some(OpKind::Mma(mma)) => mma.instruction.fragments[2].elements(),
            _ if is_loaded => self.emitter.run_length(&self.distinct(first, &carriage)?, ty.scalar),
            _ => 1,
        };
        Ok(carriage)
    }

    fn distinct(&self, value: Value, carriage: &Carriage) -> Elements<'c> {
        let elements = Vec::from_iter(carriage.places.iter().map(|&own| self.values[value.index()][own]));
        if carriage.is_packed {
            elements.as_chunks().0.iter().map(|&two| self.emitter.byte_of(two)).collect()
        } else {
            Ok(elements)
        }
    }

    pub(crate) fn carriers(&self, values: &[Value], carriages: &[Carriage]) -> Elements<'c> {
        let (emitter, mut carriers) = (self.emitter, Vec::new());
        for (&value, carriage) in values.iter().zip(carriages) {
            let (scalar, run): (Scalar, usize) = (self.lowered.kernel().type_of(value).scalar, carriage.run);
            for elements in self.distinct(value, carriage)?.chunks(run) {
                carriers.push(match run {
                    1 => elements[0],
                    _ if scalar.bytes() >= 4 => emitter.pack(elements, scalar)?.into(),
                    _ => {
                        let words = emitter.context.i32_type().vec_type((run * scalar.bytes() / 4) as u32);
                        emitter.builder.build_bit_cast(emitter.pack(elements, scalar)?, words, "")?
                    }
                });
            }
        }
        Ok(carriers)
    }

    /// The elements of `values`, from their [`carriers`](Self::carriers).
    pub(crate) fn carried(
        &self,
        values: &[Value],
        carriages: &[Carriage],
        mut carriers: impl Iterator<Item = Element<'c>>,
    ) -> Elements<'c> {
        let mut elements = Vec::new();
        for (&value, &Carriage { ref places, ref sources, is_packed, run }) in values.iter().zip(carriages) {
            let (scalar, mut distinct) = (self.lowered.kernel().type_of(value).scalar, Vec::new());
            for carrier in carriers.by_ref().take((places.len() >> u8::from(is_packed)) / run) {
                distinct.extend(if run == 1 { vec![carrier] } else { self.emitter.unpack(carrier, scalar, run)? });
            }
            if is_packed {
                distinct = distinct
                    .iter()
                    .flat_map(|&byte| [0, 4].map(|shift| self.emitter.nibble(byte, shift)))
                    .collect::<Result<_, _>>()?;
            }
            elements.extend(sources.iter().map(|&own| distinct[own]));
        }
        Ok(elements)
    }
}
