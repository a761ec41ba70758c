//! Runs tests of this same binary on Debian's kernels, which have function probes and can be put
//! under pressure.

use std::path::Path;
use std::process::Command;

use crate::support::*;

const SMALL_TABLE: &str = "small_table";
/// The storage tests that the host runs.
const IN_MEMORY: [&str; 2] = ["light_users", "writeback_belongs_to"];
const NVME: &str = "an_nvme_namespace";
const NEW_DISK: &str = "on_a_disk_with_a_short_history";
const ZSWAP: &str = "from_zswap";
const FROZEN: &str = "a_frozen_cgroup";

/// What differs most between kernels. `KPROF_TEST_EVERY_PROBE=1` runs all of `probes::` instead.
fn probe_tests() -> Vec<&'static str> {
    if std::env::var_os("KPROF_TEST_EVERY_PROBE").is_some() {
        return vec!["probes::", "commands::doctor", "--skip", SMALL_TABLE, "--skip", FROZEN];
    }
    vec!["at_every_tier", "the_verifier_accepts", "a_shared_directory", "a_quota_is"]
}

fn run_in_guest(options: &[&str], tests: &[&str]) {
    // A compiler is slow under emulation.
    for source in "churner.c faulter.c glog.cc holder.c locker.c logger.c lookups.c many_locks.c readers.c taker.c toucher.c vforker.c watcher.c writer.c".split(' ') {
        program(source);
    }
    run_binary_in_guest(&std::env::current_exe().unwrap(), options, tests);
}

fn run_binary_in_guest(binary: &Path, options: &[&str], tests: &[&str]) {
    let mut guest = Command::new(repository("tests/guest/run"));
    guest.args(options).arg(repository("tests/run-e2e")).arg(binary);
    assert!(
        guest
            .args(["--include-ignored", "--skip", "guests::"])
            .args(tests)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn linux_6_1() {
    let own = [
        "it_tells_the_tier",
        "an_ancestors_quota",
        "faults::guest::",
        "a_throttled_holder",
        "a_wait_for_a_cpu",
        "a_journal_wait",
        "a_kill_is_laid",
        "tables_that_fill",
        "every_kind_of_wait_is_laid",
        "an_interrupt_lands_on",
        "once_throttled",
        "a_reader_that_has_left",
        "reading_symbols_crowds",
        "the_programs_time_themselves",
    ];
    run_in_guest(&["6.1"], &[&own[..], &probe_tests()].concat());
}

#[test]
fn linux_6_12() {
    let tests = [
        &["host_wide_reclaim", "every_way_of_reading", "no_probe_explains", "an_agent_at_rest"][..],
        &probe_tests(),
    ]
    .concat();
    run_in_guest(&["--memory", "1024", "6.12"], &tests);
}

#[test]
#[ignore = "make test-kernels"]
fn storage() {
    run_in_guest(
        &["6.12"],
        &[
            "storage::",
            "--skip",
            "accuracy",
            "--skip",
            NVME,
            "--skip",
            NEW_DISK,
            "--skip",
            IN_MEMORY[0],
            "--skip",
            IN_MEMORY[1],
        ],
    );
    run_in_guest(&["6.12"], &[NEW_DISK]);
}

#[test]
fn memory_and_tables_with_the_multi_generational_lru() {
    let tests = [
        "memory::",
        "tables::tables",
        "a_firewalls",
        "--skip",
        "accuracy",
        "--skip",
        "memory_and_swap",
        "--skip",
        ZSWAP,
    ];
    run_in_guest(&["--memory", "1024", "--append", "psi=0", "6.12"], &tests);
}

#[test]
fn systemd() {
    run_in_guest(&["--init", "systemd", "6.12"], &["under_systemd"]);
}

#[test]
#[ignore = "make test-kernels"]
fn only_cgroup_v1() {
    let tests = [
        "a_shared_directory",
        "a_quota_is",
        "comes_and_goes",
        FROZEN,
        "its_own_limit_is",
        "memory_and_swap",
        IN_MEMORY[1],
    ];
    run_in_guest(&["--cgroup", "v1", "6.1"], &tests);
}

#[test]
#[ignore = "make test-kernels"]
fn queued_spinlocks_an_isolated_cpu_and_128_possible() {
    let machine = ["--cpus", "5", "--possible-cpus", "128", "--hypervisor", "no"];
    let options = [&machine[..], &["--append", "isolcpus=4 nohz_full=4", "6.1"]].concat();
    run_in_guest(&options, &["a_spinlocks_wait", "absent_cpus", "an_isolated_cpu"]);
}

#[test]
fn linux_5_10() {
    run_in_guest(
        &["5.10"],
        &[
            "the_verifier_accepts",
            "a_logger_is_counted",
            "a_quota_is",
            "an_agent_at_rest",
            "a_shared_directory",
            "a_long_wait_is_split",
        ],
    );
}

fn torture(kernel: &str) {
    // It patches a trampoline at each detach, which QEMU's threads get wrong: see docs/security.md.
    let threads = if kernel == "newest" { "single" } else { "multi" };
    let options = ["--cpus", "3", "--threads", threads, "--timeout", "1800", kernel];
    run_in_guest(&options, &["torture::"]);
}

#[test]
fn a_short_torture() {
    torture("6.12");
}

#[test]
fn harm_to_the_kernel_fails_a_command_that_succeeds() {
    let harm = "echo '<4>WARNING: CPU: 0' >/dev/kmsg; echo 64 >/proc/sys/kernel/tainted";
    let mut guest = Command::new(repository("tests/guest/run"));
    let message = refusal(guest.args(["6.1", "sh", "-c", harm]), 125);
    assert!(message.contains("WARNING: CPU: 0") && message.contains("tainted 64"), "{message}");
}

/// What CI has no time for.
mod matrix {
    use super::*;

    /// `KPROF_TEST_SECONDS` is how long each takes.
    #[test]
    #[ignore = "make test-kernels"]
    fn torture_on_the_debug_kernel_and_the_stock_ones() {
        ["6.1-debug", "5.10", "6.1", "6.1-rt", "newest"].into_iter().for_each(torture);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn preempt_rt() {
        run_in_guest(&["6.1-rt"], &["the_verifier_accepts", "a_quota_is", "a_shared_directory"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn qdiscs_tunnels_and_receivers() {
        run_in_guest(
            &["--memory", "1024", "6.12"],
            &["a_fair_qdisc", "through_a_tunnel", "a_hog_starves"],
        );
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn what_is_left_behind() {
        run_in_guest(
            &["6.1"],
            &["terminals_and_compiled", "audit_rules_are", "who_filled_a_volume"],
        );
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn cures() {
        run_in_guest(&["--memory", "1024", "6.12"], &["cures::guest", "--skip", "under_systemd"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn sched_ext() {
        run_in_guest(&["newest"], &["under_sched_ext"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn nvme_multipath_and_zswap() {
        run_in_guest(&["--device", "nvme", "6.12"], &[NVME, ZSWAP]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn lockdown_is_named() {
        let mut guest = Command::new(repository("tests/guest/run"));
        guest.args(["--append", "lockdown=confidentiality", "6.1", KPROF]);
        let output = guest.args(["record", "-d", "1s", "-o", "/dev/null"]).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.code() == Some(1) && printed.contains("lockdown=integrity"),
            "{printed}"
        );
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn systemd_on_5_10() {
        run_in_guest(&["--init", "systemd", "5.10"], &["under_systemd"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn sixteen_cpus() {
        run_in_guest(&["--cpus", "16", "--hypervisor", "no", "6.12"], &["nodes::many_cpus"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn a_dentry_table_of_1024_buckets() {
        run_in_guest(&["--append", "dhash_entries=1024", "6.12"], &["probes::dentry::small_table"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn confirm_with_the_freezer_of_cgroup_v1() {
        run_in_guest(&["--cgroup", "v1", "6.1"], &["the_suspect_runs_again"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn more_on_6_1() {
        let tests = [
            "needs_a_guest::disk",
            "needs_a_guest::writeback",
            "needs_a_guest::eviction",
            "needs_a_guest::reclaim",
            "needs_a_guest::journal",
            "needs_a_guest::smaps",
            "needs_a_guest::oom_kill",
            "needs_a_guest::zombies",
            "a_burst_that_evicts",
            "python_on_both_sides",
        ];
        run_in_guest(&["6.1"], &tests);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn all_that_works_on_5_10() {
        let tests = [
            "it_tells_the_tier",
            "incident::crowding",
            "incident::lock",
            "incident::rtnl",
            "probes::sched",
            "probes::cpu",
            "probes::counters",
            "probes::fadvise",
            "probes::dentry",
            "every_kind_of_wait_is_laid",
            "needs_a_guest::journal",
            "needs_a_guest::disk",
            "needs_a_guest::writeback",
            "needs_a_guest::reclaim",
            "incident::pids",
            "a_kill_is_laid",
            "a_burst_that_evicts",
            "--skip",
            SMALL_TABLE,
        ];
        run_in_guest(&["5.10"], &tests);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn the_newest_kernel() {
        let own = [
            "holders::",
            "it_tells_the_tier",
            "an_ancestors_quota",
            "needs_a_guest::disk",
            "needs_a_guest::journal",
            "a_kill_is_laid",
        ];
        // Nobody queues for a spinlock in this guest.
        let skipped = ["--skip", "a_spinlocks_wait"];
        run_in_guest(&["newest"], &[&own[..], &skipped, &probe_tests()].concat());
    }

    fn run_on_arm64(kernel: &str, own: &[&str]) {
        let binary = std::env::var("KPROF_TEST_ARM64").expect("make test-kernels builds this");
        let everywhere =
            ["the_verifier_accepts", "it_tells_the_tier", "at_every_tier", "a_quota_is"];
        let tests = [&everywhere[..], &["cpp_without_frame_pointers"], own].concat();
        run_binary_in_guest(Path::new(&binary), &["--timeout", "1800", kernel], &tests);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn arm64_linux_6_1() {
        let own = ["incident::lock", "incident::crowding", "incident::pids", "an_emulated_pmu"];
        run_on_arm64("6.1-arm64", &own);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn arm64_with_16_kib_pages() {
        run_on_arm64("6.12-arm64-16k", &["a_shared_directory", "needs_a_guest::writeback"]);
    }

    #[test]
    #[ignore = "make test-kernels"]
    fn arm64_without_bpf_atomics() {
        run_on_arm64("5.10-arm64", &["incident::crowding"]);
    }
}
