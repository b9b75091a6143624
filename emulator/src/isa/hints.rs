//! Instructions for timing and caches. Neither is modelled, but some of them show what a kernel intends.

use super::transfer::CachePolicy;
use super::{Decoded, on_wave};
use crate::decode::{Decoder, Traffic};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    match mnemonic {
        "s_nop"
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
        "s_sleep" => {
            decoder.skip_text();
            decoder.footprint.polls = true;
        }
        "s_sendmsg" => drop(decoder.flag("sendmsg(MSG_DEALLOC_VGPRS)")),
        _ => return cache_control(mnemonic, decoder),
    }
    Some(on_wave(|_| {}))
}

/// Invalidating the caches that a workgroup does not share with the device is how LLVM acquires.
fn cache_control(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    let is_device_wide = |decoder: &mut Decoder| CachePolicy::decode(decoder).is_device_wide;
    let (acquires, traffic) = match mnemonic {
        "buffer_inv" | "global_inv" => (is_device_wide(decoder), Some(Traffic::Load)),
        "global_wbinv" => (is_device_wide(decoder), Some(Traffic::Store)),
        "buffer_wbinvl1" | "buffer_wbinvl1_vol" | "buffer_invl2" | "buffer_gl1_inv" => (true, None),
        "buffer_wbl2" | "global_wb" => (false, Some(Traffic::Store)),
        "buffer_gl0_inv" | "s_dcache_inv" | "s_dcache_wb" | "s_icache_inv" | "s_gl1_inv" => (false, None),
        _ => return None,
    };
    CachePolicy::decode(decoder);
    (decoder.footprint.traffic, decoder.footprint.polls) = (traffic, acquires);
    Some(Ok(Box::new(move |wave, context| {
        if acquires {
            context.acquire(wave);
        }
        Ok(())
    })))
}
