//! Loading and decoding a code object.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(code) = ordinate::emulator::CodeObject::load(bytes) {
        code.kernels().for_each(|kernel| _ = code.disassemble(&kernel.name));
    }
});
