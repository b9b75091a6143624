//! The manual's programs and commands run. Its Rust examples are doctests.

use crate::cli::Shell;
use std::path::Path;
use std::process::Command;

/// It is compiled from a source that the manual does not give.
const NEEDS_A_FILE: &str = "scale.hsaco";

#[test]
fn the_manuals_commands_succeed() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (shell, mut count) = (Shell::new(), 0);
    std::os::unix::fs::symlink(root.join("graphs"), shell.path("graphs")).unwrap();
    for page in pages.filter(|page| page.extension().is_some_and(|kind| kind == "md")).chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        for [prose, block] in text.split("```").collect::<Vec<_>>().as_chunks().0 {
            if let Some(program) = block.strip_prefix("text\n").filter(|body| body.starts_with("ordinate 1")) {
                program.parse::<ordinate::ir::Program>().unwrap_or_else(|error| panic!("{}: {error}", page.display()));
                let name = prose.rsplit_once("Save it as `").and_then(|(_, rest)| rest.split('`').next());
                name.into_iter().for_each(|name| std::fs::write(shell.path(name), program).unwrap());
            }
            let lines = block.strip_prefix("sh\n").into_iter().flat_map(str::lines);
            for line in lines.filter(|line| line.starts_with("ordinate ") && !line.contains(NEEDS_A_FILE)) {
                let mut bash = Command::new("/bin/bash");
                bash.args(["-o", "pipefail", "-c", line]).current_dir(shell.path("."));
                bash.env("PATH", Path::new(env!("CARGO_BIN_EXE_ordinate")).parent().unwrap());
                let output = bash.env("ORDINATE_CACHE_DIR", shell.path("cache")).output().unwrap();
                let expected = i32::from(line.contains("wrong_remap"));
                assert_eq!(output.status.code(), Some(expected), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
                count += 1;
            }
        }
    }
    assert!(count >= 20, "only {count} commands were found");
}

#[test]
fn the_manual_shows_attention_as_its_file_has_it() {
    assert!(include_str!("../../docs/tiles.md").contains(include_str!("../../graphs/tile_attention.ord")));
}
