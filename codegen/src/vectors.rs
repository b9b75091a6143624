//! Elements gathered into vectors, and taken out of them again.

use crate::values::Element;
use crate::{CodegenError, Emitter};
use inkwell::types::VectorType;
use inkwell::values::VectorValue;
use ordinate_ir::Scalar;

impl<'c> Emitter<'_, 'c> {
    /// The elements of a vector of real numbers of any type that has their bits.
    pub(crate) fn unpack(
        &self,
        vector: Element<'c>,
        scalar: Scalar,
        count: usize,
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let vector = self.builder.build_bit_cast(vector, self.vector_type(scalar, count), "")?.into_vector_value();
        (0..count as u32).map(|place| self.unpack_one(vector, place)).collect()
    }

    pub(crate) fn unpack_one(&self, vector: VectorValue<'c>, place: u32) -> Result<Element<'c>, CodegenError> {
        let element = self.builder.build_extract_element(vector, self.word(place), "")?;
        self.sources.borrow_mut().insert(element, (vector, place));
        Ok(element)
    }

    /// A vector of real numbers. If they were all unpacked from one, it is cut from that, which keeps them in its registers.
    pub(crate) fn pack(&self, elements: &[Element<'c>], scalar: Scalar) -> Result<VectorValue<'c>, CodegenError> {
        let sources: Option<Vec<_>> =
            elements.iter().map(|element| self.sources.borrow().get(element).copied()).collect();
        if let Some(sources) = sources.filter(|all| all.iter().all(|source| source.0 == all[0].0)) {
            let whole = sources[0].0;
            if sources.iter().map(|source| source.1).eq(0..whole.get_type().get_size()) {
                return Ok(whole);
            }
            let places: Vec<_> = sources.iter().map(|source| self.word(source.1)).collect();
            return Ok(self.builder.build_shuffle_vector(
                whole,
                whole.get_type().get_poison(),
                VectorType::const_vector(&places),
                "",
            )?);
        }
        (0..)
            .zip(elements)
            .try_fold(self.vector_type(scalar, elements.len()).get_poison(), |vector, (place, &element)| {
                Ok(self.builder.build_insert_element(vector, element, self.word(place), "")?)
            })
    }

    fn vector_type(&self, scalar: Scalar, count: usize) -> VectorType<'c> {
        match self.element_type(scalar) {
            ty if ty.is_float_type() => ty.into_float_type().vec_type(count as u32),
            _ => self.integer_type(scalar.bits()).vec_type(count as u32),
        }
    }

    /// How many elements at a time a loop is to carry: as many as share a vector, if that is whole words.
    pub(crate) fn run_length(&self, elements: &[Element<'c>], scalar: Scalar) -> usize {
        let vector = |element: &Element<'c>| self.sources.borrow().get(element).map(|source| source.0);
        let run = elements
            .iter()
            .take_while(|element| vector(element).is_some() && vector(element) == vector(&elements[0]))
            .count();
        if run > 1 && elements.len().is_multiple_of(run) && (run * scalar.bytes()).is_multiple_of(4) { run } else { 1 }
    }
}
