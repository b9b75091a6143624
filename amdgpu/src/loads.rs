//! Loads through buffer descriptors, and transposing reads of LDS.

use crate::Generation;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValueEnum, IntValue, PointerValue};
use ordinate_codegen::{CodegenError, Emitter};
use ordinate_ir::Scalar;
use ordinate_transforms::internal::Transfer;

/// LLVM's address space of buffer descriptors.
const DESCRIPTOR_SPACE: u16 = 8;
/// A descriptor's last word: a format of 32 bits, and on RDNA the range check of raw buffers.
const CDNA_FLAGS: u32 = 0x0002_0000;
const RDNA_FLAGS: u32 = 0x3100_4000;

pub(crate) fn of_first_lane<'c>(emitter: &Emitter<'_, 'c>, value: IntValue<'c>) -> Result<IntValue<'c>, CodegenError> {
    Ok(emitter.compute("llvm.amdgcn.readfirstlane", &[value.get_type().into()], &[value.into()])?.into_int_value())
}

pub(crate) fn through_descriptor<'c>(
    emitter: &Emitter<'_, 'c>,
    generation: Generation,
    start: PointerValue<'c>,
    (own, constant): (IntValue<'c>, u32),
    ty: BasicTypeEnum<'c>,
) -> Result<BasicValueEnum<'c>, CodegenError> {
    let flags = if generation.is_rdna() { RDNA_FLAGS } else { CDNA_FLAGS };
    let (context, range) = (emitter.context, Transfer::DESCRIPTOR_BYTES.into());
    let fields = [context.i16_type().const_zero(), context.i64_type().const_int(range, false), emitter.word(flags)];
    let descriptor = emitter.compute(
        "llvm.amdgcn.make.buffer.rsrc",
        &[context.ptr_type(DESCRIPTOR_SPACE.into()).into(), start.get_type().into()],
        &[start.into(), fields[0].into(), fields[1].into(), fields[2].into()],
    )?;
    let arguments = [descriptor, own.into(), emitter.word(constant).into(), emitter.word(0).into()];
    emitter.compute("llvm.amdgcn.raw.ptr.buffer.load", &[ty], &arguments)
}

/// The operands of [`to_lds`]'s assembly.
pub(crate) const TO_LDS_OPERANDS: [&str; 4] = ["v", "s", "s", "{m0}"];

/// It is assembly because LLVM waits for all of its own such loads at each barrier. So the wait states after a write of M0 or of the
/// descriptor are spelled out.
pub(crate) fn to_lds<'c>(
    emitter: &Emitter<'_, 'c>,
    start: PointerValue<'c>,
    (own, constant): (IntValue<'c>, u32),
    (place, offset): (PointerValue<'c>, u32),
) -> Result<(), CodegenError> {
    let (builder, [word, wide]) = (&emitter.builder, [emitter.context.i32_type(), emitter.context.i64_type()]);
    let address =
        builder.build_and(builder.build_ptr_to_int(start, wide, "")?, wide.const_int((1 << 48) - 1, false), "")?;
    let rest = wide.const_int(u64::from(CDNA_FLAGS) << 32 | u64::from(Transfer::DESCRIPTOR_BYTES), false);
    let fixed = inkwell::types::VectorType::const_vector(&[rest; 2]);
    let descriptor = builder.build_insert_element(fixed, of_first_lane(emitter, address)?, emitter.word(0), "")?;
    let first = of_first_lane(emitter, builder.build_ptr_to_int(place, word, "")?)?;
    let first = builder.build_int_add(first, emitter.word(offset), "")?;
    let operands = [
        own.into(),
        builder.build_bit_cast(descriptor, word.vec_type(4), "")?,
        emitter.word(constant).into(),
        first.into(),
    ];
    emitter.assembly("s_nop 4\nbuffer_load_dwordx4 $0, $1, $2 offen lds", &TO_LDS_OPERANDS, &operands)
}

pub(crate) fn columns<'c>(
    emitter: &Emitter<'_, 'c>,
    row: PointerValue<'c>,
    scalar: Scalar,
) -> Result<BasicValueEnum<'c>, CodegenError> {
    let words = emitter.context.i32_type().vec_type(2);
    let ty = if scalar.bytes() == 2 { emitter.context.i16_type().vec_type(4) } else { words };
    let read = emitter.compute(&format!("llvm.amdgcn.ds.read.tr{}.b64", scalar.bits()), &[ty.into()], &[row.into()])?;
    Ok(emitter.builder.build_bit_cast(read, words, "")?)
}
