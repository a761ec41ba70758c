//! `kprof report`, `diff`, `view` and `top`, on profiles that the demos record.

mod browser;
mod files;
mod formats;
mod top;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use crate::support::*;

/// The profile of a demo, which runs once for all the tests that need it.
fn demo_profile(scenario: &'static str) -> PathBuf {
    static RECORDED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("demo-{scenario}.kprof"));
    let mut recorded = RECORDED.lock().unwrap();
    if !recorded.contains(scenario) {
        let directory = scratch();
        stdout(kprof(&["demo", scenario, "-o"]).arg(&file).current_dir(&directory));
        recorded.insert(scenario);
    }
    file
}

fn report(file: &Path, args: &[&str]) -> String {
    stdout(kprof(&["report"]).arg(file).args(args))
}

fn json_report(file: &Path) -> Value {
    serde_json::from_str(&report(file, &["--format", "json"])).unwrap()
}

/// A real recording of hostile names in a cgroup, a process and a function.
fn hostile_recording() -> Recording {
    let directory = scratch();
    let program = directory.path().join("program");
    let source = repository("tests/programs/hostile_names.c");
    stdout(Command::new("clang").arg(source).arg("-o").arg(&program));
    let cgroup = Cgroup::new("<img src=x onerror=alert(2)>;\"\x1b[31m");
    let _spinner = Process::spawn(&mut cgroup.command(&program));
    record(&["--probes", "cpu", "-d", "1s", "--cgroup", &cgroup.path])
}
