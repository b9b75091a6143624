//! CuTe layouts, and their inverses.
#![no_main]

use ordinate::ir::{IndexMap, Sizes};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(layout) = IndexMap::from_cute(text) {
        let _ = layout.eval(&[0], &Sizes::new());
        let _ = layout.inverse();
    }
});
