//! Whatever parses is written and read back whole, and its formulas can be asked for.
#![no_main]

use ordinate::runtime::{Manifest, Sizes};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(manifest) = Manifest::from_json(text) else { return };
    assert_eq!(Manifest::from_json(&manifest.to_json()).ok().as_ref(), Some(&manifest));
    let sizes: Sizes = manifest.parameters.iter().map(|size| (size.name.clone(), size.range[1].into())).collect();
    let _ = manifest.check_sizes(&sizes);
    for buffer in &manifest.buffers {
        let _ = buffer.bytes.resolve::<u64>(&sizes);
    }
});
