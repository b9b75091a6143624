//! LLVM's disassembler. This is the crate's only foreign code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Once;

use inkwell::llvm_sys::disassembler::{
    LLVMCreateDisasmCPU, LLVMDisasmContextRef, LLVMDisasmDispose, LLVMDisasmInstruction,
};
use inkwell::targets::{InitializationConfig, Target};

// Neither inkwell nor llvm-sys declares this one.
unsafe extern "C" {
    fn LLVMInitializeAMDGPUDisassembler();
}

pub(super) struct Disassembler(LLVMDisasmContextRef);

impl Disassembler {
    pub fn new(processor: &str) -> Option<Self> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| {
            Target::initialize_amd_gpu(&InitializationConfig::default());
            // SAFETY: it takes no arguments, the target is registered, and `Once` keeps this
            // crate's other threads out until it returns.
            unsafe { LLVMInitializeAMDGPUDisassembler() };
        });

        let processor = CString::new(processor).ok()?;
        // SAFETY: both strings end in NUL and outlive the call, and the callbacks are optional.
        let context = unsafe {
            LLVMCreateDisasmCPU(
                c"amdgcn-amd-amdhsa".as_ptr(),
                processor.as_ptr(),
                ptr::null_mut(),
                0,
                None,
                None,
            )
        };
        (!context.is_null()).then(|| Self(context))
    }

    /// The size and text of the instruction that `code` starts with, if it is valid.
    pub fn instruction(&mut self, code: &[u8]) -> Option<(usize, String)> {
        if has_reserved_sdwa_field(code) {
            return None;
        }
        let mut text = [0u8; 512];
        // SAFETY: the context is live, and each pointer comes with its buffer's length. LLVM only
        // reads the code, although the C signature does not say so.
        let size = unsafe {
            LLVMDisasmInstruction(
                self.0,
                code.as_ptr().cast_mut(),
                code.len() as u64,
                0,
                text.as_mut_ptr().cast(),
                text.len(),
            )
        };
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
        (size > 0).then(|| (size, text.trim().to_owned()))
    }
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        // SAFETY: the context came from `LLVMCreateDisasmCPU`, and this is its last use.
        unsafe { LLVMDisasmDispose(self.0) }
    }
}

/// LLVM decodes the reserved values of SDWA's selectors, but its printer takes them to be
/// unreachable, so they must not get that far.
fn has_reserved_sdwa_field(code: &[u8]) -> bool {
    const SDWA_MARKER: u32 = 0xf9;
    const COMPARE_ENCODING: u32 = 0x3e;
    let [first, second, ..] = code.as_chunks().0 else {
        return false;
    };
    let (first, second) = (u32::from_le_bytes(*first), u32::from_le_bytes(*second));
    let is_sdwa = first >> 31 == 0 && first & 0x1ff == SDWA_MARKER;
    let bad_source = second >> 16 & 7 == 7 || second >> 24 & 7 == 7;
    let bad_destination = second >> 8 & 7 == 7 || second >> 11 & 3 == 3;
    is_sdwa && (bad_source || (first >> 25 != COMPARE_ENCODING && bad_destination))
}
