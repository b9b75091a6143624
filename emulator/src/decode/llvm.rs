//! LLVM's disassembler. This is the crate's only foreign code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Once;

use inkwell::llvm_sys::disassembler::{
    LLVMCreateDisasmCPU, LLVMDisasmContextRef, LLVMDisasmDispose, LLVMDisasmInstruction,
};
use inkwell::targets::{InitializationConfig, Target};

use super::screen::would_crash_llvm;

const MAX_INSTRUCTION_BYTES: usize = 20;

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
            LLVMCreateDisasmCPU(c"amdgcn-amd-amdhsa".as_ptr(), processor.as_ptr(), ptr::null_mut(), 0, None, None)
        };
        (!context.is_null()).then(|| Self(context))
    }

    /// The size and text of the instruction that `code` starts with, if it is valid.
    pub fn instruction(&mut self, code: &[u8]) -> Option<(usize, String)> {
        // Padded, because LLVM crashes on an instruction whose literal is cut off.
        let mut padded = [0; MAX_INSTRUCTION_BYTES];
        let available = code.len().min(padded.len());
        padded[..available].copy_from_slice(&code[..available]);
        let word = |index: usize| u32::from_le_bytes(padded.as_chunks().0[index]);
        if would_crash_llvm(word(0), word(1)) {
            return None;
        }
        let mut text = [0u8; 512];
        // SAFETY: the context is live, and each pointer comes with its buffer's length.
        let size = unsafe {
            LLVMDisasmInstruction(
                self.0,
                padded.as_mut_ptr(),
                padded.len() as u64,
                0,
                text.as_mut_ptr().cast(),
                text.len(),
            )
        };
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
        (1..=available).contains(&size).then(|| (size, text.trim().to_owned()))
    }
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        // SAFETY: the context came from `LLVMCreateDisasmCPU`, and this is its last use.
        unsafe { LLVMDisasmDispose(self.0) }
    }
}
