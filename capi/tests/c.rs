//! The header is current, and programs in C and C++ build against it and run.

use std::path::Path;
use std::process::Command;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_is_current() {
    let (folder, mut header) = (Path::new(CRATE), Vec::new());
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    let path = folder.join("include/ordinate_c.h");
    if std::env::var_os("UPDATE_GRAPHS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "UPDATE_GRAPHS=1 cargo test writes it again");
}

fn run(compiler: &[&str], source: &str, arguments: &[&str]) {
    let (folder, test) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let (program, libraries) = (folder.path().join("program"), test.parent().unwrap());
    let mut build = Command::new(compiler[0]);
    build.args(&compiler[1..]).args(["-Wall", "-Wextra", "-Werror", "-Iinclude", source, "-lordinate_c", "-lm"]);
    assert!(build.arg("-L").arg(libraries).arg("-o").arg(&program).current_dir(CRATE).status().unwrap().success());
    assert!(
        Command::new(program)
            .args(arguments)
            .env("LD_LIBRARY_PATH", libraries)
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn the_example_runs() {
    run(&["cc", "-std=c99", "-pedantic"], "../examples/softmax.c", &["emulator", "out"]);
}

#[test]
fn errors_are_codes_with_messages() {
    run(&["c++", "-x", "c++"], "tests/errors.c", &[]);
}
