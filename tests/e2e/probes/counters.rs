use std::process::Stdio;

use crate::support::*;

#[test]
fn page_faults_match_getrusage_for_two_cgroups_at_once() {
    let cgroups = ["a", "b"].map(Cgroup::new);
    let (idle, faulter) = (Cgroup::new("c"), program("faulter.c"));
    let _sleeping =
        started(idle.command("sh").args(["-c", "echo; read line"]).stdin(Stdio::piped()));
    let pages = if guest().is_some() { ["10000", "20000"] } else { ["100000", "250000"] };
    let recorder = Recorder::start(&["--counter", "page-faults"]);
    let spawn = |index: usize| {
        cgroups[index].command(&faulter).arg(pages[index]).stdout(Stdio::piped()).spawn().unwrap()
    };
    let printed = [spawn(0), spawn(1)].map(|child| child.wait_with_output().unwrap().stdout);
    let recording = recorder.stop();

    for (cgroup, printed) in cgroups.iter().zip(printed) {
        let truth = String::from_utf8(printed).unwrap().trim().parse().unwrap();
        assert_within(0.02, recording.counter(cgroup, "page-faults"), truth, "getrusage");
        assert!(recording.share("page-faults", cgroup, &["main", "touch_pages"]) > 0.9);
    }
    assert_eq!(recording.counter(&idle, "page-faults"), 0.0);
}

#[test]
fn hardware_counters_are_counted_or_null_with_a_reason() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let _hog = cgroup.play("hog", directory.path(), None);
    let recording = record(&["-d", "500ms"]);
    let workload = recording.workload(&cgroup.path);
    if recording.probe("counters")["mode"] != "off" {
        assert!((0.1..8.0).contains(&workload["ipc"].as_f64().unwrap()));
        assert!(workload["branch_miss_rate"].as_f64().unwrap() < 0.05);
        return;
    }
    assert!(recording.probe("counters")["reason"].as_str().unwrap().contains("PMU"));
    assert!(workload["counters"]["branch-misses"].is_null() && workload["ipc"].is_null());
    let output = directory.path().join("none.kprof");
    let message =
        refusal(kprof(&["record", "-d", "1", "--counter", "branch-misses", "-o"]).arg(&output), 1);
    assert!(message.contains("no PMU") && !output.exists(), "{message}");
}

#[test]
#[cfg(target_arch = "aarch64")]
#[ignore = "runs in a guest, whose PMU counts a cycle each nanosecond and nothing else"]
fn an_emulated_pmus_cycles_go_to_who_ran() {
    let directory = scratch();
    let [busy, idle] = ["a", "b"].map(Cgroup::new);
    let hog = busy.play("hog", directory.path(), Some(1));
    let _sleeping = started(idle.command("sh").args(["-c", "echo; exec sleep 600"]));
    let recorder = Recorder::start(&["--probes", "cpu,counters"]);
    let before = hog.schedstat().0;
    sleep_seconds(5);
    let ran = hog.schedstat().0 - before;
    let recording = recorder.stop();

    let workload = recording.workload(&busy.path);
    assert_within(0.25, workload["counters"]["cycles"].as_f64().unwrap(), ran, "cycles");
    assert!(workload["counters"]["instructions"].is_null() && workload["ipc"].is_null());
    assert!(recording.share("cycles", &busy, &["crunch_numbers"]) > 0.8);
    assert!(recording.list("workloads").iter().all(|it| it["cgroup"] != idle.path.as_str()));
}
