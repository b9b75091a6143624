//! No crate has a cycle of imports among its top-level modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The code of a file, or of all files in a folder, without comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|&line| line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The names that `code` takes from the root of its crate.
fn root_names(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| {
        let paths =
            rest.strip_prefix('{').map_or(vec![rest], |list| list.split(';').next().unwrap().split(',').collect());
        paths.into_iter().filter_map(|path| words(path).next())
    })
}

/// The modules that are on a cycle, or use one that is.
fn tangled(source: &Path) -> Vec<String> {
    let root = code(&source.join("lib.rs"));
    let statements = || root.lines().filter(|line| line.ends_with(';')).map(|line| words(line).collect::<Vec<_>>());
    let modules: BTreeSet<&str> =
        statements().filter_map(|words| if let [.., "mod", name] = words[..] { Some(name) } else { None }).collect();
    assert!(!modules.is_empty(), "{} has no modules", source.display());
    let mut owners: BTreeMap<&str, &str> = modules.iter().map(|&module| (module, module)).collect();
    for export in root.split("use ").skip(1).map(|rest| rest.split(';').next().unwrap()) {
        // Each path's first word ends one piece, and its names are in the next.
        for [before, names] in export.split("::").collect::<Vec<_>>().array_windows() {
            if let Some(module) = words(before).last().filter(|first| modules.contains(first)) {
                words(names).for_each(|name| _ = owners.entry(name).or_insert(module));
            }
        }
    }
    let uses = |module: &str| -> BTreeSet<&str> {
        let paths = [source.join(module), source.join(format!("{module}.rs"))];
        let code: String = paths.iter().filter(|path| path.exists()).map(|path| code(path)).collect();
        root_names(&code).filter_map(|name| owners.get(name).copied()).filter(|&used| used != module).collect()
    };
    let mut left: BTreeMap<_, _> = modules.iter().map(|&module| (module, uses(module))).collect();
    while let Some((&lowest, _)) = left.iter().find(|(_, used)| !used.iter().any(|used| left.contains_key(used))) {
        left.remove(lowest);
    }
    left.into_keys().map(str::to_owned).collect()
}

#[test]
fn modules_form_layers() {
    for folder in [".", "ir", "transforms", "codegen", "amdgpu", "nvptx", "emulator", "runtime", "python", "capi"] {
        let tangled = tangled(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("src"));
        assert!(tangled.is_empty(), "`{folder}/src` has a cycle among {tangled:?}");
    }
}

#[test]
fn a_cycle_through_an_export_is_found() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod a;\npub mod b;\nmod c;\npub use {\n    c::Third,\n    a::{First, Last},\n};\n"),
        ("a.rs", "use crate::b::Second;\n"),
        ("b.rs", "use crate::{Third, First};\n"),
        ("c.rs", "// As crate::a has it.\n"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(tangled(folder.path()), ["a", "b"]);
}
