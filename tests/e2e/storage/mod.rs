//! Disks, writeback and journals, with fio, dd and tar as the actors and their own rates as the truth.

mod devices;
mod disk;
mod pairs;
mod writeback;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::*;

pub const READER: &str = "--rw=randread --bs=4k --direct=1";
pub const DEEP_WRITER: &str = "--rw=write --bs=1m --direct=1 --ioengine=libaio --iodepth=32";
const COMMITTER: &str = "--rw=write --bs=4k --fsync=1 --fallocate=none";
const LIGHT_READER: &str = "--rw=randread --bs=4k --direct=1 --rate_iops=5";

/// Records, and returns how fast a count of the victim's own grew meanwhile.
fn record_with_rate(seconds: u64, progress: impl Fn() -> f64) -> (Recording, f64) {
    // With all probes and the usual rate, kprof takes a whole emulated CPU.
    let recorder = Recorder::start(&["--probes", "cpu,sched,disk,writeback,journal", "-F", "19"]);
    let rate = rate_over(seconds, progress);
    (recorder.stop(), rate)
}

pub fn rate_over(seconds: u64, progress: impl Fn() -> f64) -> f64 {
    let (began, before) = (Instant::now(), progress());
    std::thread::sleep(Duration::from_secs(seconds));
    (progress() - before) / began.elapsed().as_secs_f64()
}

fn storage_warnings(recording: &Recording) -> Vec<&Value> {
    let is_on_storage = |it: &Value| {
        ["disk", "writeback", "journal", "other"].iter().any(|name| it["resource"] == *name)
    };
    recording
        .list("findings")
        .iter()
        .filter(|it| it["severity"] != "info" && is_on_storage(it))
        .collect()
}

/// The warnings on storage in which `victim` suffers from `culprit`.
fn verdicts<'a>(recording: &'a Recording, victim: &Cgroup, culprit: &Cgroup) -> Vec<&'a Value> {
    let mut found = storage_warnings(recording);
    found.retain(|it| {
        it["culprit"] == culprit.path.as_str() && recording.warnings_for(victim).contains(it)
    });
    found
}

#[track_caller]
fn verdict<'a>(recording: &'a Recording, id: &str, victim: &Cgroup, culprit: &Cgroup) -> &'a Value {
    let found = verdicts(recording, victim, culprit).into_iter().find(|it| it["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} for {}:\n{}", victim.path, recording.text()))
}

fn is_accused(recording: &Recording, cgroup: &Cgroup) -> bool {
    storage_warnings(recording).iter().any(|it| it["culprit"] == cgroup.path.as_str())
}

#[track_caller]
fn assert_says(finding: &Value, field: &str, words: &str) {
    assert!(finding[field].to_string().contains(words), "no {words} in the {field} of {finding:#}");
}
