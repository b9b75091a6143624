//! Data-parallel primitives: one source of a vector operation comes from another lane.

use super::operands::{Location, Source};
use crate::DecodeError;
use crate::decode::Decoder;
use crate::isa::routes::{self, Fetch, Route};
use crate::lanes::{MAX_LANES, Planes};
use crate::machine::Wave;

pub(super) struct Dpp {
    /// The position of the source that moves.
    pub source: usize,
    route: Route,
    fetch: Fetch,
    /// The lanes that `row_mask` and `bank_mask` let write.
    enabled: u64,
}

impl Dpp {
    /// Takes the DPP modifiers of the instruction `name`, if it has any.
    pub fn decode(name: &str, decoder: &mut Decoder, sources: &[Source; 3]) -> Result<Option<Self>, DecodeError> {
        let (route, fetch, enabled) = if let Some(route) = routes::dpp16(decoder) {
            let (rows, banks) = (decoder.number("row_mask"), decoder.number("bank_mask"));
            let enabled =
                (0..MAX_LANES).map(|lane| ((rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) as u64) << lane);
            (route, Fetch::decode(decoder), enabled.sum())
        } else if let Some(route) = routes::dpp8(decoder) {
            (route, Fetch { zero_if_missing: true, ..Fetch::decode(decoder) }, u64::MAX)
        } else {
            return Ok(None);
        };
        let source = usize::from(swaps_sources_first(name, decoder.target.is_rdna()));
        if sources[source].of.is_present() && matches!(sources[source].location, Location::Uniform(_)) {
            return Err(DecodeError::Modifier("DPP of a scalar".to_owned()));
        }
        Ok(Some(Self { source, route, fetch, enabled }))
    }

    /// The moved source, before its modifiers, and the lanes that write a result.
    pub fn carry(&self, sources: &[Source; 3], wave: &Wave) -> (Planes, u64) {
        let (source, exec) = (&sources[self.source], wave.exec());
        let mut moved = [[0; MAX_LANES]; 2];
        if let Location::Vector(first) = source.location {
            for (plane, register) in moved.iter_mut().zip(&wave.vectors[first..][..source.of.dwords()]) {
                *plane = self.route.carry(register, self.fetch.readable(exec));
            }
        }
        (moved, self.fetch.written(&self.route, exec) & self.enabled)
    }
}

/// Whether the hardware reverses the sources before it applies DPP, so that the second one moves.
/// The ISA documents do not say so; LLVM's pull request 216835 reports it from hardware.
fn swaps_sources_first(name: &str, is_rdna: bool) -> bool {
    match name.split_once('_') {
        Some(("subrev" | "subbrev", of_type)) => !of_type.starts_with('f'),
        Some(("lshlrev" | "lshrrev" | "ashrrev", _)) => !is_rdna,
        _ => false,
    }
}
