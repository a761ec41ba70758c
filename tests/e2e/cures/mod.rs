//! Fixes, applied word for word, and judged by the victim's own clock.

mod cpu;
mod guest;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::storage::rate_over;
use crate::support::*;

const SETTINGS: &str = "cpu.weight cpu.shares cpu.idle cpu.max cpu.cfs_quota_us memory.max \
    memory.limit_in_bytes memory.low io.max";

/// Of these cgroups, and of the test's own above them.
fn settings(cgroups: &[&Cgroup]) -> Vec<String> {
    let directories = cgroups.iter().flat_map(|it| &it.directories).flat_map(|it| it.ancestors());
    let ours = directories.filter(|it| it.to_string_lossy().contains("kprof-test-"));
    let files = ours.flat_map(|it| SETTINGS.split_whitespace().map(|file| it.join(file)));
    files.filter_map(|it| Some(format!("{it:?} {}", fs::read_to_string(&it).ok()?))).collect()
}

fn paste(finding: &Value, field: &str) {
    let line = finding[field].as_str().unwrap_or_else(|| panic!("no {field} in {finding:#}"));
    assert!(line.split(" && ").all(|it| it.contains("kprof-test-")), "{line} is not for us");
    stdout(Command::new("sh").args(["-ec", line]));
}

/// `alone` is what `clock` read before the incident. `meanwhile` runs while the fix is in place.
#[track_caller]
fn assert_cures(
    finding: &Value,
    alone: f64,
    mut clock: impl FnMut() -> f64,
    settings: impl Fn() -> Vec<String>,
    meanwhile: impl FnOnce(),
) {
    let (harmed, old) = (clock(), settings());
    paste(finding, "command");
    assert_ne!(settings(), old);
    meanwhile();
    let gain = (clock() - harmed) / (alone - harmed);
    paste(finding, "undo");
    assert_eq!(settings(), old);

    let expected = finding["expected_gain"].as_f64().unwrap();
    println!("{}: gain {gain:.2}, expected {expected}, by {}", finding["id"], finding["command"]);
    assert!(gain >= 0.75 && (gain.min(1.0) - expected).abs() <= 0.2, "{gain}: {finding:#}");
}

fn limit_of(recording: &Recording, cgroup: &Cgroup, resource: &str) -> Value {
    let mut command = kprof(&["limits", "--format", "json", "--cgroup", &cgroup.path]);
    let answer: Value = serde_json::from_str(&stdout(command.arg(&recording.file))).unwrap();
    let found = answer["limits"].as_array().unwrap().iter().find(|it| it["resource"] == resource);
    found.unwrap_or_else(|| panic!("{answer:#}")).clone()
}

fn verdict_on(victim: &Cgroup, before: &Recording, after: &Recording) -> Value {
    let mut command = kprof(&["diff", "--format", "json", "--cgroup", &victim.path]);
    let answer: Value =
        serde_json::from_str(&stdout(command.args([&before.file, &after.file]))).unwrap();
    answer["verdicts"][0]["verdict"].clone()
}
