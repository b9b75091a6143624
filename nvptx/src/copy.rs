//! `cp.async`.

use inkwell::values::{IntValue, PointerValue};
use ordinate_codegen::{CodegenError, Emitter};

pub(crate) fn start<'c>(
    emitter: &Emitter<'_, 'c>,
    [to, from]: [PointerValue<'c>; 2],
    bytes: u32,
    guard: Option<IntValue<'c>>,
) -> Result<(), CodegenError> {
    // Only the widest copy can bypass L1, where a tile that is read once has no business.
    let name = format!("llvm.nvvm.cp.async.{}.shared.global.{bytes}", if bytes == 16 { "cg" } else { "ca" });
    let Some(guard) = guard else { return emitter.call(&name, &[], &[to.into(), from.into()]).map(drop) };
    // With a source of no bytes, the copy reads nothing and writes zeros.
    let read = emitter.builder.build_select(guard, emitter.word(bytes), emitter.word(0), "")?;
    emitter.call(&format!("{name}.s"), &[], &[to.into(), from.into(), read]).map(drop)
}
