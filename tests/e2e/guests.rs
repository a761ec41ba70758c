//! Runs tests of this same binary on Debian's kernels, which have function probes and can be put
//! under pressure.

use std::process::Command;

use crate::support::*;

const SMALL_TABLE: &str = "small_table";

fn run_in_guest(options: &[&str], tests: &[&str]) {
    // A compiler is slow under emulation.
    for source in
        ["faulter.c", "glog.cc", "holder.c", "logger.c", "lookups.c", "vforker.c", "writer.c"]
    {
        program(source);
    }
    let mut guest = Command::new(repository("tests/guest/run"));
    guest.args(options).arg(std::env::current_exe().unwrap());
    let output = guest
        .args(["--test-threads=1", "--include-ignored", "--color=never"])
        .args(tests)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(!printed.contains(" 0 passed"), "{printed}");
    printed.lines().filter(|line| line.ends_with("... ok")).for_each(|line| eprintln!("  {line}"));
}

#[test]
fn linux_6_1() {
    let tests =
        ["probes::", "needs_a_guest", "faults::guest::", "commands::doctor", "--skip", SMALL_TABLE];
    run_in_guest(&["6.1"], &tests);
}

#[test]
fn linux_6_12() {
    let tests = [
        "probes::",
        "needs_a_guest",
        "host_wide_reclaim",
        "commands::doctor",
        "--skip",
        SMALL_TABLE,
    ];
    run_in_guest(&["--memory", "1024", "6.12"], &tests);
}

#[test]
fn only_cgroup_v1() {
    let tests = [
        "a_shared_directory",
        "a_quota_is",
        "an_ancestors_quota",
        "keeps_its_name",
        "as_people_paste",
    ];
    run_in_guest(&["--cgroup", "v1", "6.1"], &tests);
}

#[test]
fn a_dentry_table_of_1024_buckets() {
    run_in_guest(&["--append", "dhash_entries=1024", "6.12"], &["probes::dentry::small_table"]);
}
