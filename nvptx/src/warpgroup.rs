//! `wgmma`, for which LLVM has no intrinsic.

use inkwell::values::{BasicValueEnum, IntValue};
use ordinate_codegen::{CodegenError, Emitter, LdsFactor, PanelStart};
use ordinate_ir::{MatrixInstruction, Panel, Scalar};

/// The matrix descriptor of the PTX manual, for [panels](ordinate_ir::AccessMode::Panels). It counts in units of 16 bytes.
fn descriptor<'c>(emitter: &Emitter<'_, 'c>, start: PanelStart<'c>) -> Result<IntValue<'c>, CodegenError> {
    const ROW: u64 = Panel::ROW_BYTES / 16;
    const TO_NEXT_PANEL: u64 = (Panel::ROWS * ROW) << 16;
    const TO_NEXT_EIGHT_ROWS: u64 = (8 * ROW) << 32;
    const SWIZZLE_128_BYTES: u64 = 1 << 62;
    let (builder, wide) = (&emitter.builder, emitter.context.i64_type());
    let address = builder.build_ptr_to_int(start.base, emitter.context.i32_type(), "")?;
    let units =
        builder.build_and(builder.build_right_shift(address, emitter.word(4), false, "")?, emitter.word(0x3fff), "")?;
    let low = builder.build_int_add(units, emitter.word(TO_NEXT_PANEL as u32 + start.offset / 16), "")?;
    let high = wide.const_int(TO_NEXT_EIGHT_ROWS | SWIZZLE_128_BYTES, false);
    Ok(builder.build_or(builder.build_int_z_extend(low, wide, "")?, high, "")?)
}

fn class(sums: &[BasicValueEnum<'_>]) -> &'static str {
    if sums.first().is_some_and(|sum| sum.is_int_value()) { "r" } else { "f" }
}

pub(crate) fn multiply<'c>(
    emitter: &Emitter<'_, 'c>,
    instruction: &MatrixInstruction,
    (a, b): (LdsFactor<'c>, PanelStart<'c>),
    sums: &[BasicValueEnum<'c>],
) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
    let ([m, n, k], input, count) = (instruction.shape(), instruction.input, sums.len());
    let n = n * count / instruction.fragments[2].elements();
    let listed = |first: usize, count: usize| {
        format!("{{{}}}", Vec::from_iter((first..first + count).map(|number| format!("${number}"))).join(", "))
    };
    let mut factors = vec![("l", descriptor(emitter, b)?.into())];
    let (a_place, a_is_transposed) = match a {
        LdsFactor::Panels(start) => {
            factors.push(("l", descriptor(emitter, start)?.into()));
            (format!("${}", 2 * count + 1), format!(", {}", u8::from(start.is_transposed)))
        }
        LdsFactor::Fragment(elements) => {
            let words = emitter.builder.build_bit_cast(elements, emitter.context.i32_type().vec_type(4), "")?;
            for word in 0..4 {
                factors.push((
                    "r",
                    emitter.builder.build_extract_element(words.into_vector_value(), emitter.word(word), "")?,
                ));
            }
            (listed(2 * count + 1, 4), String::new())
        }
    };
    // The ones keep the signs of both operands.
    let (types, rest) = match input {
        Scalar::I8 => ("s32.s8.s8".to_owned(), String::new()),
        Scalar::F8E4M3 => ("f32.e4m3.e4m3".to_owned(), ", 1, 1".to_owned()),
        Scalar::F8E5M2 => ("f32.e5m2.e5m2".to_owned(), ", 1, 1".to_owned()),
        _ => (format!("f32.{input}.{input}"), format!(", 1, 1{a_is_transposed}, {}", u8::from(b.is_transposed))),
    };
    // Sums that start from zero need no clearing.
    let is_zero = |sum: &BasicValueEnum<'_>| matches!(sum, BasicValueEnum::FloatValue(own) if own.is_null());
    let (keeps, unset) = (!sums.iter().all(is_zero), vec![emitter.context.f32_type().get_poison().into(); count]);
    let sums = if keeps { sums } else { &unset };
    let (registers, b_place, keeps) = (listed(0, count), 2 * count, u8::from(keeps));
    let text =
        format!("wgmma.mma_async.sync.aligned.m{m}n{n}k{k}.{types} {registers}, {a_place}, ${b_place}, {keeps}{rest};");
    emitter.updating_assembly(&text, (class(sums), sums), &factors)
}

pub(crate) fn wait<'c>(
    emitter: &Emitter<'_, 'c>,
    unfinished: u32,
    sums: &[BasicValueEnum<'c>],
) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
    emitter.updating_assembly(&format!("wgmma.wait_group.sync.aligned {unfinished};"), (class(sums), sums), &[])
}
