//! Faults that take a change to the whole machine.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::log;
use crate::support::*;

/// Changes a setting until it is dropped. It refuses to outside a guest.
struct Changed(&'static str, String);

impl Changed {
    fn to(path: &'static str, value: &str) -> Self {
        assert!(guest().is_some(), "this test changes the whole machine");
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Changed(path, before)
    }
}

impl Drop for Changed {
    fn drop(&mut self) {
        fs::write(self.0, &self.1).unwrap();
    }
}

#[test]
#[ignore = "runs in a guest"]
fn a_cpu_may_be_offline_at_the_start_and_go_and_come_later() {
    const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let offline = Changed::to(ONLINE, "0");
    let recorder = Recorder::start(&["--cgroup", &cgroup.path]);
    drop(offline);
    std::thread::sleep(Duration::from_secs(2));
    drop(Changed::to(ONLINE, "0"));
    std::thread::sleep(Duration::from_secs(2));

    let hog = cgroup.play("hog", directory.path(), Some(1));
    std::thread::sleep(Duration::from_secs(2));
    let ran = hog.schedstat().0;
    drop(hog);
    let recording = recorder.stop();
    let time = |field: &str| recording.workload(&cgroup.path)[field].as_f64().unwrap();
    assert_within(0.2, time("cpu_user_ns") + time("cpu_kernel_ns"), ran, "CPU time");
    assert!(recording.share("cpu", &cgroup, &["crunch_numbers"]) > 0.6);
}

#[test]
#[ignore = "runs in a guest"]
fn kptr_restrict_costs_only_the_kernels_names() {
    const SETTING: &str = "/proc/sys/kernel/kptr_restrict";
    let _restricted = Changed::to(SETTING, "2");
    let directory = scratch();
    let [victim, lister] = ["v", "a"].map(Cgroup::new);
    let _players = [
        lister.play("lister", directory.path(), Some(1)),
        victim.play("uploader", directory.path(), Some(0)),
    ];
    let recording = record(&["--cgroup", &victim.path, "-d", "3s"]);
    assert!(recording.probe("cpu")["reason"].as_str().unwrap().contains("kptr_restrict"));
    assert_ne!(recording.finding("lock-holder", &lister)["severity"], "info");
    assert!(recording.share("cause", &lister, &["scan_spool"]) > 0.8);
    assert_eq!(fs::read_to_string(SETTING).unwrap(), "2\n");
}

#[test]
#[ignore = "runs in a guest"]
fn the_documented_capabilities_are_enough() {
    // At Debian's default of 3, perf events take CAP_SYS_ADMIN too.
    let _upstream_default = Changed::to("/proc/sys/kernel/perf_event_paranoid", "2");
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let mut launcher = Command::new("setpriv");
    launcher.args([
        "--bounding-set",
        "-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search,+syslog",
        KPROF,
    ]);
    let _hog = cgroup.play("hog", directory.path(), None);
    let recorder = Recorder::start_with(launcher, &["--cgroup", &cgroup.path]);
    log(&cgroup, &directory, "500");
    std::thread::sleep(Duration::from_secs(1));
    let recording = recorder.stop();
    for probe in recording.list("probes").iter().filter(|probe| probe["name"] != "counters") {
        assert_ne!(probe["mode"], "off", "{probe}");
    }
    assert_eq!(recording.counter(&cgroup, "fadvise_calls"), 500.0);
    assert!(recording.share("fadvise", &cgroup, &["drop_log_memory", "fadvise64_[k]"]) > 0.9);
    assert!(recording.share("cpu", &cgroup, &["crunch_numbers"]) > 0.5);
}

#[test]
#[ignore = "runs in a guest"]
fn a_clock_step_changes_no_length_of_time() {
    assert!(guest().is_some(), "this test changes the whole machine");
    let recorder = Recorder::start(&["-d", "3s"]);
    for step in ["-1 hour", "+1 hour"] {
        stdout(Command::new("date").args(["-s", step]));
        std::thread::sleep(Duration::from_millis(1200));
    }
    let recording = recorder.wait();
    assert!((3e9..6e9).contains(&recording.duration_ns()));
    assert!(recording.list("blame").iter().all(|line| line["lost_ns"].as_f64().unwrap() < 60e9));
}
