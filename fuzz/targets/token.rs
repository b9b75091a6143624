//! rocFFT's tokens, as far as a program.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<ordinate::generate::Fft>().and_then(|fft| fft.program());
});
