//! Whatever parses has the same value after it is printed and parsed again.
#![no_main]

use ordinate::ir::{Exprs, Interval, Sizes};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let sizes = Sizes::from([("a".to_owned(), 5), ("b".to_owned(), -3)]);
    let variable =
        |exprs: &mut Exprs, name: &str| sizes.contains_key(name).then(|| exprs.variable(name, Interval::new(-9, 99)));
    let mut exprs = Exprs::new();
    let Ok(expr) = exprs.parse(text, variable) else { return };
    let printed = exprs.display(expr).to_string();
    if let Ok(value) = exprs.eval(expr, &sizes) {
        let again = exprs.parse(&printed, variable).unwrap_or_else(|error| panic!("{error}\n{printed}"));
        assert_eq!(exprs.eval(again, &sizes), Ok(value), "{printed}");
    }
});
