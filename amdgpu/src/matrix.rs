//! MFMA and WMMA.

use crate::Generation;
use crate::interleave::{phis, sources};
use inkwell::types::BasicTypeEnum;
use inkwell::values::{AnyValue, BasicValueEnum, IntValue};
use ordinate_codegen::{CodegenError, Emitter, calls};
use ordinate_ir::{MatrixInstruction, Scalar};
use std::collections::HashSet;

pub(crate) fn mma<'c>(
    emitter: &Emitter<'_, 'c>,
    generation: Generation,
    instruction: &MatrixInstruction,
    [mut a, mut b, c]: [BasicValueEnum<'c>; 3],
) -> Result<BasicValueEnum<'c>, CodegenError> {
    let ([m, n, k], input) = (instruction.shape(), instruction.input);
    let shape = format!("{}.{m}x{n}x{k}", input.sum_of_products().unwrap_or(input));
    if input.bytes() == 1 {
        return of_bytes(emitter, generation, instruction, &shape, [a, b, c]);
    }
    if generation.is_rdna() {
        return emitter.compute(
            &format!("llvm.amdgcn.wmma.{shape}.{input}"),
            &[c.get_type(), a.get_type()],
            &[a, b, c],
        );
    }
    // The instructions of gfx950, with eight elements in a lane, are spelled otherwise and know the type bf16.
    let suffix = match (instruction.fragments[0].elements(), input) {
        (8, Scalar::Bf16) => {
            let cast = |factor| emitter.builder.build_bit_cast(factor, emitter.context.bf16_type().vec_type(8), "");
            (a, b) = (cast(a)?, cast(b)?);
            ".bf16".to_owned()
        }
        (8, _) => format!(".{input}"),
        (_, Scalar::Bf16) => "bf16.1k".to_owned(),
        _ => input.to_string(),
    };
    let no_broadcast = emitter.word(0).into();
    emitter.compute(
        &format!("llvm.amdgcn.mfma.{shape}{suffix}"),
        &[],
        &[a, b, c, no_broadcast, no_broadcast, no_broadcast],
    )
}

/// The same mnemonics mean FNUZ on CDNA 3 and OCP elsewhere. A machine lists only the types that it has.
fn of_bytes<'c>(
    emitter: &Emitter<'_, 'c>,
    generation: Generation,
    instruction: &MatrixInstruction,
    shape: &str,
    [a, b, c]: [BasicValueEnum<'c>; 3],
) -> Result<BasicValueEnum<'c>, CodegenError> {
    let (context, words) = (emitter.context, instruction.fragments[0].elements() as u32 / 4);
    let ty: BasicTypeEnum<'c> = match words {
        1 | 2 if !generation.is_rdna() => if words == 1 { context.i32_type() } else { context.i64_type() }.into(),
        _ => context.i32_type().vec_type(words).into(),
    };
    let (a, b) = (emitter.builder.build_bit_cast(a, ty, "")?, emitter.builder.build_bit_cast(b, ty, "")?);
    let is_bf8 = instruction.input.narrow().map(|format| format.exponent == 5);
    let zero = emitter.word(0).into();
    let [no, yes] = [0, 1].map(|bit| context.bool_type().const_int(bit, false).into());
    let types = if is_bf8 == Some(true) { "bf8.bf8" } else { "fp8.fp8" };
    let call = |name: String, overloads: &[BasicTypeEnum<'c>], arguments: &[BasicValueEnum<'c>]| {
        emitter.compute(&format!("llvm.amdgcn.{name}"), overloads, arguments)
    };
    match (generation.is_rdna(), is_bf8) {
        (true, None) => call(format!("wmma.{shape}.iu8"), &[c.get_type(), ty], &[yes, a, yes, b, c, no]),
        (true, Some(_)) => call(format!("wmma.{shape}.{types}"), &[c.get_type(), ty], &[a, b, c]),
        (false, None) => {
            call(format!("mfma.{shape}{}i8", if words == 1 { "" } else { "." }), &[], &[a, b, c, zero, zero, zero])
        }
        // With scales of a constant zero, LLVM takes the form that has none.
        (false, Some(_)) if words == 8 => f8f6f4(emitter, instruction, [a, b, c], [(emitter.word(0), 0); 2]),
        (false, Some(_)) => call(format!("mfma.{shape}.{types}"), &[], &[a, b, c, zero, zero, zero]),
    }
}

/// CDNA 4's instruction for all the narrow floats. Each scale is one byte of a word.
pub(crate) fn f8f6f4<'c>(
    emitter: &Emitter<'_, 'c>,
    instruction: &MatrixInstruction,
    [a, b, c]: [BasicValueEnum<'c>; 3],
    scales: [(IntValue<'c>, u32); 2],
) -> Result<BasicValueEnum<'c>, CodegenError> {
    const FORMATS: [Scalar; 5] = [Scalar::F8E4M3, Scalar::F8E5M2, Scalar::F6E2M3, Scalar::F6E3M2, Scalar::F4E2M1];
    let ([m, n, k], inputs) = (instruction.shape(), instruction.inputs());
    let types = inputs.map(|input| {
        emitter.context.i32_type().vec_type(instruction.fragments[0].elements() as u32 * input.bits() / 32).into()
    });
    let (a, b) = (emitter.builder.build_bit_cast(a, types[0], "")?, emitter.builder.build_bit_cast(b, types[1], "")?);
    let formats =
        inputs.map(|input| emitter.word(FORMATS.iter().take_while(|&&own| own != input).count() as u32).into());
    let [a_scale, b_scale] = scales.map(|(word, byte)| [emitter.word(byte).into(), word.into()]);
    let arguments = [&[a, b, c][..], &formats, &a_scale, &b_scale].concat();
    emitter.compute(
        &format!("llvm.amdgcn.mfma.scale.f32.{m}x{n}x{k}.f8f6f4"),
        &types as &[BasicTypeEnum<'c>; 2],
        &arguments,
    )
}

/// LLVM 22 sinks [`f8f6f4`], unlike other MFMAs, into a branch that uses its result. What makes its operands then runs with some lanes
/// off. So the last of each chain gets a use in its own block, unless a loop of that block carries it.
pub(crate) fn keep_out_of_branches(emitter: &Emitter<'_, '_>) -> Result<(), CodegenError> {
    for block in emitter.module.get_functions().flat_map(|function| function.get_basic_blocks()) {
        let all = Vec::from_iter(block.get_instructions().filter(|&own| calls(own, "llvm.amdgcn.mfma.scale.")));
        let Some(next) = all.last().and_then(|last| last.get_next_instruction()) else { continue };
        let continued = HashSet::<_>::from_iter(phis(block).chain(all.iter().copied()).flat_map(sources));
        emitter.builder.position_before(&next);
        for last in all.iter().filter(|own| !continued.contains(own)) {
            // The sums may be in either kind of vector register.
            emitter.pin("^VA", last.as_any_value_enum().into_vector_value().into())?;
        }
    }
    Ok(())
}
