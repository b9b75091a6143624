//! `wgmma`, for which LLVM has no intrinsic.

use inkwell::values::{BasicValueEnum, IntValue, PointerValue};
use ordinate_codegen::{CodegenError, Emitter};
use ordinate_ir::{MatrixInstruction, Panel, Scalar};

/// The matrix descriptor of the PTX manual, for [panels](ordinate_ir::AccessMode::Panels). It counts in units of 16 bytes.
fn descriptor<'c>(emitter: &Emitter<'_, 'c>, start: PointerValue<'c>) -> Result<IntValue<'c>, CodegenError> {
    const ROW: u64 = Panel::ROW_BYTES / 16;
    const TO_NEXT_PANEL: u64 = (Panel::ROWS * ROW) << 16;
    const TO_NEXT_EIGHT_ROWS: u64 = (8 * ROW) << 32;
    const SWIZZLE_128_BYTES: u64 = 1 << 62;
    let (builder, wide) = (&emitter.builder, emitter.context.i64_type());
    let address = builder.build_ptr_to_int(start, emitter.context.i32_type(), "")?;
    let units = builder.build_right_shift(address, emitter.word(4), false, "")?;
    let units = builder.build_int_z_extend(builder.build_and(units, emitter.word(0x3fff), "")?, wide, "")?;
    Ok(builder.build_or(units, wide.const_int(TO_NEXT_PANEL | TO_NEXT_EIGHT_ROWS | SWIZZLE_128_BYTES, false), "")?)
}

fn class(sums: &[BasicValueEnum<'_>]) -> &'static str {
    if sums.first().is_some_and(|sum| sum.is_int_value()) { "r" } else { "f" }
}

pub(crate) fn multiply<'c>(
    emitter: &Emitter<'_, 'c>,
    instruction: &MatrixInstruction,
    operands: [(PointerValue<'c>, bool); 2],
    sums: &[BasicValueEnum<'c>],
) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
    let ([m, n, k], input, count) = (instruction.shape(), instruction.input, sums.len());
    let n = n * count / instruction.fragments[2].elements();
    let registers = Vec::from_iter((0..count).map(|number| format!("${number}"))).join(", ");
    let ([a, b], [a_is_transposed, b_is_transposed]) =
        ([2 * count, 2 * count + 1], operands.map(|own| u8::from(own.1)));
    // The ones keep the sums, and the signs of both operands.
    let (types, rest) = match input {
        Scalar::I8 => ("s32.s8.s8".to_owned(), String::new()),
        _ => (format!("f32.{input}.{input}"), format!(", 1, 1, {a_is_transposed}, {b_is_transposed}")),
    };
    let text = format!("wgmma.mma_async.sync.aligned.m{m}n{n}k{k}.{types} {{{registers}}}, ${a}, ${b}, 1{rest};");
    let descriptors = [descriptor(emitter, operands[0].0)?, descriptor(emitter, operands[1].0)?];
    emitter.updating_assembly(&text, (class(sums), sums), ("l", &descriptors.map(Into::into)))
}

pub(crate) fn wait<'c>(
    emitter: &Emitter<'_, 'c>,
    unfinished: u32,
    sums: &[BasicValueEnum<'c>],
) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
    emitter.updating_assembly(&format!("wgmma.wait_group.sync.aligned {unfinished};"), (class(sums), sums), ("", &[]))
}
