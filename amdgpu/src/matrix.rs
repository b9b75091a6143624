//! MFMA and WMMA.

use crate::Generation;
use inkwell::values::BasicValueEnum;
use ordinate_codegen::{CodegenError, Emitter};
use ordinate_ir::{MatrixInstruction, Scalar};

pub(crate) fn mma<'c>(
    emitter: &Emitter<'_, 'c>,
    generation: Generation,
    instruction: &MatrixInstruction,
    [mut a, mut b, c]: [BasicValueEnum<'c>; 3],
) -> Result<BasicValueEnum<'c>, CodegenError> {
    let ([m, n, k], input) = (instruction.shape(), instruction.input);
    let shape = format!("{}.{m}x{n}x{k}", input.accumulator().unwrap_or(input));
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
