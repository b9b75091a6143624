//! Finds the invalid GFX9 encodings that crash LLVM 22's disassembler instead of being refused.

const SDWA: u32 = 0xf9;
const LITERAL: u32 = 0xff;

/// Judges an instruction by its first two dwords.
pub(super) fn would_crash_llvm(first: u32, second: u32) -> bool {
    has_reserved_selector(first, second) || has_impossible_literal(first, second)
}

/// The printer takes the reserved values of SDWA's selectors to be unreachable.
fn has_reserved_selector(first: u32, second: u32) -> bool {
    const VOPC: u32 = 0x3e;
    let is_sdwa = first >> 31 == 0 && first & 0x1ff == SDWA;
    let bad_source = second >> 16 & 7 == 7 || second >> 24 & 7 == 7;
    let bad_destination = second >> 8 & 7 == 7 || second >> 11 & 3 == 3;
    is_sdwa && (bad_source || (first >> 25 != VOPC && bad_destination))
}

/// A 64-bit encoding has no room for a literal, and the decoder crashes while saying so.
fn has_impossible_literal(first: u32, second: u32) -> bool {
    const VOP3: u32 = 0x34;
    const MUBUF: u32 = 0x38;
    const MTBUF: u32 = 0x3a;
    const READFIRSTLANE: u32 = 0x142;
    const READLANE: u32 = 0x289;
    match first >> 26 {
        VOP3 => {
            let writes_scalar = matches!(first >> 16 & 0x3ff, ..0x100 | READFIRSTLANE | READLANE);
            (writes_scalar && first & 0xff == LITERAL)
                || [0, 9, 18].iter().any(|shift| second >> shift & 0x1ff == LITERAL)
        }
        MUBUF | MTBUF => second >> 24 == LITERAL,
        _ => false,
    }
}
