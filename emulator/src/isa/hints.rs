//! Instructions that affect only timing and caches, neither of which is modelled.

use super::transfer::CachePolicy;
use super::{Decoded, on_wave};
use crate::decode::Decoder;

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    match mnemonic {
        "s_nop"
        | "s_sleep"
        | "s_setprio"
        | "s_clause"
        | "s_delay_alu"
        | "s_wait_alu"
        | "s_waitcnt_depctr"
        | "s_set_inst_prefetch_distance"
        | "s_prefetch_data"
        | "s_prefetch_inst"
        | "s_prefetch_inst_pc_rel"
        | "s_version" => decoder.skip_text(),
        _ if mnemonic.starts_with("s_wait") => decoder.skip_text(),
        "s_sendmsg" => drop(decoder.flag("sendmsg(MSG_DEALLOC_VGPRS)")),
        "buffer_wbl2" | "buffer_inv" | "buffer_invl2" | "buffer_wbinvl1" | "buffer_wbinvl1_vol" | "buffer_gl0_inv"
        | "buffer_gl1_inv" | "global_inv" | "global_wb" | "global_wbinv" | "s_dcache_inv" | "s_dcache_wb"
        | "s_icache_inv" | "s_gl1_inv" => drop(CachePolicy::decode(decoder)),
        _ => return None,
    }
    Some(on_wave(|_| {}))
}
