//! Each file in `tests/files` is a program with comments that say what to do with it:
//! `# passes: A,B` names the passes, `# expect: TEXT` is a line of the result, in order, and
//! `# never: TEXT` occurs nowhere in it.

use ordinate_ir::Program;
use ordinate_transforms::{Machine, Pipeline};

#[test]
fn passes_have_the_effects_that_their_files_expect() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files")).unwrap();
    let mut expectations = 0;
    for path in folder.map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let directives = |prefix: &'static str| text.lines().filter_map(move |line| line.strip_prefix(prefix));
        let mut program: Program = text.parse().unwrap();
        directives("# passes: ")
            .next()
            .unwrap()
            .parse::<Pipeline>()
            .unwrap()
            .run(&mut program, &Machine::gfx942())
            .unwrap();
        let result = program.to_string();
        assert_eq!(result.parse::<Program>().unwrap().to_string(), result);
        let mut lines = result.lines().map(str::trim);
        for expected in directives("# expect: ") {
            assert!(lines.any(|line| line == expected), "{}: no `{expected}` in\n{result}", path.display());
            expectations += 1;
        }
        for banned in directives("# never: ") {
            assert!(!result.contains(banned), "{}: `{banned}` in\n{result}", path.display());
        }
    }
    assert!(expectations > 0);
}
