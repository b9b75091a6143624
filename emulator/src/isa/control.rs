//! Program flow: branches, calls, barriers, waits and changes to EXEC.

use super::source::Uniform;
use super::value::Value;
use super::{Decoded, on_wave};
use crate::FaultKind;
use crate::decode::{Decoder, EXEC, File, M0, SCC, Use, VCC};
use crate::machine::{Status, Trap};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let mask = decoder.mask_dwords();
    Some(match mnemonic {
        "s_endpgm" => on_wave(|wave| wave.status = Status::Ended),
        "s_barrier" => on_wave(|wave| wave.status = Status::AtBarrier),
        "s_trap" => trap(decoder),

        "s_branch" => jump(decoder),
        "s_cbranch_scc0" => branch(decoder, SCC, 1, false),
        "s_cbranch_scc1" => branch(decoder, SCC, 1, true),
        "s_cbranch_vccz" => branch(decoder, VCC, mask, false),
        "s_cbranch_vccnz" => branch(decoder, VCC, mask, true),
        "s_cbranch_execz" => branch(decoder, EXEC, mask, false),
        "s_cbranch_execnz" => branch(decoder, EXEC, mask, true),
        "s_getpc_b64" => program_counter(decoder, true, false),
        "s_setpc_b64" => program_counter(decoder, false, true),
        "s_swappc_b64" => program_counter(decoder, true, true),

        "s_and_saveexec_b64" => save_exec(decoder, |source, exec| source & exec),
        "s_or_saveexec_b64" => save_exec(decoder, |source, exec| source | exec),
        "s_xor_saveexec_b64" => save_exec(decoder, |source, exec| source ^ exec),
        "s_andn1_saveexec_b64" => save_exec(decoder, |source, exec| !source & exec),
        "s_andn2_saveexec_b64" => save_exec(decoder, |source, exec| source & !exec),
        "s_orn1_saveexec_b64" => save_exec(decoder, |source, exec| !source | exec),
        "s_orn2_saveexec_b64" => save_exec(decoder, |source, exec| source | !exec),
        "s_nand_saveexec_b64" => save_exec(decoder, |source, exec| !(source & exec)),
        "s_nor_saveexec_b64" => save_exec(decoder, |source, exec| !(source | exec)),
        "s_xnor_saveexec_b64" => save_exec(decoder, |source, exec| !(source ^ exec)),

        "s_set_gpr_idx_on" => start_indexing(decoder),
        "s_set_gpr_idx_off" => on_wave(|wave| wave.indexes_vgprs = false),

        // Accesses complete at once and there are no caches, so these have nothing to do.
        "s_nop" | "s_sleep" | "s_setprio" => decoder.immediate().and_then(|_| on_wave(|_| {})),
        "s_waitcnt" => {
            for counter in ["vmcnt(", "expcnt(", "lgkmcnt("] {
                decoder.modifier(|text| text.strip_prefix(counter));
            }
            on_wave(|_| {})
        }
        "buffer_wbl2" | "buffer_inv" | "s_dcache_inv" | "s_dcache_wb" | "s_icache_inv" => {
            super::transfer::take_cache_policy(decoder);
            on_wave(|_| {})
        }
        _ => return None,
    })
}

fn trap(decoder: &mut Decoder) -> Decoded {
    decoder.immediate()?;
    Ok(Box::new(|_, _| Err(Trap::of_wave(FaultKind::Trap))))
}

/// The operand counts dwords from the next instruction, and is printed without its sign.
fn displacement(decoder: &mut Decoder) -> Result<i64, crate::DecodeError> {
    Ok(4 * i64::from(decoder.immediate()? as i16))
}

fn jump(decoder: &mut Decoder) -> Decoded {
    let displacement = displacement(decoder)?;
    on_wave(move |wave| wave.pc = wave.pc.wrapping_add_signed(displacement))
}

fn branch(decoder: &mut Decoder, condition: usize, dwords: usize, if_set: bool) -> Decoded {
    let displacement = displacement(decoder)?;
    decoder.implicit(File::Scalar, condition, dwords, Use::Read);
    on_wave(move |wave| {
        if (wave.scalar(condition, dwords) != 0) == if_set {
            wave.pc = wave.pc.wrapping_add_signed(displacement);
        }
    })
}

fn program_counter(decoder: &mut Decoder, saves: bool, jumps: bool) -> Decoded {
    let saved = saves.then(|| decoder.registers(File::Scalar, 2, Use::Write)).transpose()?;
    let target = jumps.then(|| Uniform::decode(decoder, u64::TYPE)).transpose()?;
    on_wave(move |wave| {
        let next = wave.pc;
        wave.pc = target.map_or(next, |target| target.read(wave));
        if let Some(saved) = saved {
            wave.set_scalar(saved, 2, next);
        }
    })
}

fn save_exec(decoder: &mut Decoder, combine: fn(u64, u64) -> u64) -> Decoded {
    let saved = decoder.registers(File::Scalar, 2, Use::Write)?;
    let source = Uniform::decode(decoder, u64::TYPE)?;
    decoder.implicit_mask(EXEC, Use::Update);
    decoder.implicit(File::Scalar, SCC, 1, Use::Write);
    on_wave(move |wave| {
        let old = wave.exec();
        let new = combine(source.read(wave), old);
        wave.set_mask(saved, old);
        wave.set_mask(EXEC, new);
        wave.set_scc(new != 0);
    })
}

/// Puts an index in the low byte of M0, and in bits 12 to 15 the operands that it applies to.
fn start_indexing(decoder: &mut Decoder) -> Decoded {
    let index = Uniform::decode(decoder, u32::TYPE)?;
    let list = decoder.operand(Use::Read)?;
    let names = list.text.strip_prefix("gpr_idx(").ok_or_else(|| list.unsupported())?;
    let enabled = ["SRC0", "SRC1", "SRC2", "DST"].map(|name| u32::from(names.contains(name)));
    let operands = enabled.into_iter().rfold(0, |mask, bit| mask << 1 | bit);
    decoder.implicit(File::Scalar, M0, 1, Use::Update);
    on_wave(move |wave| {
        let index = index.read(wave) as u32 & 0xff;
        wave.scalars[M0] = wave.scalars[M0] & !0xf0ff | operands << 12 | index;
        wave.indexes_vgprs = true;
    })
}
