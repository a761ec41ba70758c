//! Runs tests of this same binary on Debian's kernels, which have function probes and can be put
//! under pressure.

use std::process::Command;

use crate::support::*;

const SMALL_TABLE: &str = "small_table";
/// The storage tests that the host runs.
const IN_MEMORY: [&str; 2] = ["light_users", "writeback_belongs_to"];
const FROZEN: &str = "a_frozen_cgroup";

/// What differs most between kernels. `KPROF_TEST_EVERY_PROBE=1` runs all of `probes::` instead.
fn probe_tests() -> Vec<&'static str> {
    if std::env::var_os("KPROF_TEST_EVERY_PROBE").is_some() {
        return vec!["probes::", "commands::doctor", "--skip", SMALL_TABLE, "--skip", FROZEN];
    }
    vec![
        "at_every_tier",
        "it_tells_the_tier",
        "the_verifier_accepts",
        "a_shared_directory",
        "a_quota_is",
        "an_ancestors_quota",
    ]
}

fn run_in_guest(options: &[&str], tests: &[&str]) {
    // A compiler is slow under emulation.
    for source in "churner.c faulter.c glog.cc holder.c locker.c logger.c lookups.c taker.c toucher.c vforker.c writer.c".split(' ') {
        program(source);
    }
    let mut guest = Command::new(repository("tests/guest/run"));
    guest.args(options).arg(repository("tests/run-e2e")).arg(std::env::current_exe().unwrap());
    assert!(guest.arg("--include-ignored").args(tests).status().unwrap().success());
}

#[test]
fn linux_6_1() {
    let own = [
        "needs_a_guest",
        "faults::guest::",
        "a_throttled_holder",
        "a_wait_for_a_cpu",
        "a_journal_wait",
        "a_burst_that_evicts",
        "a_kill_is_laid",
        "tables_that_fill",
        "every_kind_of_wait_is_laid",
        "python_on_both_sides",
        "an_interrupt_lands_on",
        "once_throttled",
    ];
    run_in_guest(&["6.1"], &[&own[..], &probe_tests()].concat());
}

#[test]
fn linux_6_12() {
    let tests = [&["host_wide_reclaim", "no_probe_explains"][..], &probe_tests()].concat();
    run_in_guest(&["--memory", "1024", "6.12"], &tests);
}

#[test]
fn storage() {
    run_in_guest(
        &["6.12"],
        &["storage::", "--skip", "accuracy", "--skip", IN_MEMORY[0], "--skip", IN_MEMORY[1]],
    );
}

#[test]
fn memory_and_tables_with_the_multi_generational_lru() {
    let tests = ["memory::", "tables::tables", "--skip", "accuracy"];
    run_in_guest(&["--memory", "1024", "--append", "psi=0", "6.12"], &tests);
}

#[test]
fn systemd() {
    run_in_guest(&["--init", "systemd", "6.12"], &["under_systemd"]);
}

#[test]
fn only_cgroup_v1() {
    let tests = [
        "a_shared_directory",
        "a_quota_is",
        "comes_and_goes",
        FROZEN,
        "its_own_limit_is",
        IN_MEMORY[1],
    ];
    run_in_guest(&["--cgroup", "v1", "6.1"], &tests);
}

#[test]
fn a_dentry_table_of_1024_buckets() {
    run_in_guest(&["--append", "dhash_entries=1024", "6.12"], &["probes::dentry::small_table"]);
}
