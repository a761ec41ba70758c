//! Keeps imports going one way, as `docs/architecture.md` draws them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// Each may import only those before it.
const MODULES: &str = "environment random sudo atomic_file memory serving text time secret proxy http pod cluster profile raw control attribute \
    finding export kubectl workload stack probe collect store incidents demo tax server daemon confirm cli";
const STACK_FOLDERS: &str = "limits binary process unwind perf symbols script";

/// The product's code in a module, without its tests.
fn source_of(path: &Path) -> String {
    if path.ends_with("tests") || path.ends_with("tests.rs") {
        return String::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
            text.split("#[cfg(test)]\nmod tests {").next().unwrap().into()
        }
    }
}

fn assert_one_way(folder: &str, prefix: &str, order: &str) {
    let order: Vec<&str> = order.split_whitespace().collect();
    for (rank, module) in order.iter().enumerate() {
        let source = source_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(module));
        for later in &order[rank + 1..] {
            let import = Regex::new(&format!(r"{prefix}::(\{{([^;]*,\s*)?)?{later}\b")).unwrap();
            assert!(!import.is_match(&source), "{module} imports {later}");
        }
    }
}

#[test]
fn modules_depend_one_way() {
    assert_one_way("agent", "crate", MODULES);
}

#[test]
fn the_folders_of_stack_depend_one_way() {
    assert_one_way("agent/stack", "crate::stack", STACK_FOLDERS);
}

/// Each file or folder in `folder`, with the others there that it names.
fn imports_within(folder: &Path) -> BTreeMap<String, Vec<String>> {
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let modules = Vec::from_iter(entries.filter(|it| stem(it) != "mod"));
    let imports = |path: &Path| {
        let (source, up) = (
            source_of(&path.with_extension("")),
            if path.is_dir() { "super::super" } else { "super" },
        );
        let is_named = |other: &String| {
            let prefix = format!("({up}|::{})", stem(folder));
            *other != stem(path)
                && Regex::new(&format!(r"{prefix}::(\{{([^;]*,\s*)?)?{other}\b"))
                    .unwrap()
                    .is_match(&source)
        };
        modules.iter().map(|it| stem(it)).filter(is_named).collect()
    };
    modules.iter().map(|path| (stem(path), imports(path))).collect()
}

fn assert_no_circle(folder: &Path) {
    let mut left = imports_within(folder);
    while let Some(leaf) =
        left.iter().find(|(_, imports)| !imports.iter().any(|it| left.contains_key(it)))
    {
        left.remove(&leaf.0.clone());
    }
    assert!(left.is_empty(), "{} has a circle among {left:?}", folder.display());
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|it| it.is_dir() && !it.ends_with("tests")).for_each(|it| assert_no_circle(&it));
}

#[test]
fn the_files_of_a_folder_depend_one_way() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("agent")).unwrap();
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|it| it.is_dir())
        .for_each(|it| assert_no_circle(&it));
}
