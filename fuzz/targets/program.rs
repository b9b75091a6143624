//! Whatever parses prints, and parses back.
#![no_main]

use ordinate::ir::Program;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(program) = text.parse::<Program>() {
        let printed = program.to_string();
        let again = printed.parse::<Program>().unwrap_or_else(|error| panic!("{error}\n{printed}"));
        assert_eq!(again.steps().len(), program.steps().len());
    }
});
