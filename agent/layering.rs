//! Keeps imports going one way, as `docs/architecture.md` draws them.

use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// Each may import only those before it.
const MODULES: &str = "sudo atomic_file memory serving text time secret http pod cluster profile raw attribute \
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
