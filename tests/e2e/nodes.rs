//! What large and unusual machines do to kprof. `guests.rs` boots one for each test.

use std::fs;

use crate::support::*;

#[test]
#[ignore = "runs in a guest with 16 CPUs"]
fn many_cpus_with_counters_on_leave_locks_their_stacks() {
    let directory = scratch();
    let [victim, lister] = ["v", "a"].map(Cgroup::new);
    let _players = [(&lister, "lister", 1), (&victim, "uploader", 0)]
        .map(|(cgroup, actor, cpu)| cgroup.play(actor, directory.path(), Some(cpu)));
    let recording = record(&["--counter", "cpu-clock,task-clock", "-F", "499", "-d", "4s"]);

    let finding = recording.finding("lock-holder", &lister);
    assert!(finding["summary"].as_str().unwrap().contains("directory lock"), "{finding}");
    assert!(recording.share("wait", &victim, &["create_upload"]) > 0.8);
    assert!(recording.share("cause", &lister, &["scan_spool"]) > 0.8);
    for counter in ["cpu-clock", "task-clock"] {
        assert!(recording.share(counter, &lister, &["scan_spool"]) > 0.5);
    }
}

#[test]
#[ignore = "runs in a guest with 16 CPUs"]
fn many_cpus_with_several_loggers_give_each_a_storm_and_name_the_lock() {
    let directory = scratch();
    let loggers = ["a", "b", "c", "d"].map(Cgroup::new);
    let [server, bystander] = ["v", "e"].map(Cgroup::new);
    let _logging = Vec::from_iter(
        loggers.iter().zip(0..).map(|(it, cpu)| it.play("logger", directory.path(), Some(cpu))),
    );
    let _serving = server.play("query-server", directory.path(), Some(4));
    let _idling = started(&mut bystander.program("watcher.c", directory.path(), &["stat"]));
    let recording = record(&["-d", "6s"]);

    println!("{}", recording.text());
    for logger in &loggers {
        let finding = recording.finding("fadvise-storm", logger);
        assert_ne!(finding["severity"], "info");
        assert!(finding["evidence"].to_string().contains("for a lock: LRU"), "{finding}");
    }
    assert!(
        recording.warnings_against(&server).is_empty()
            && recording.warnings_against(&bystander).is_empty()
    );
}

#[test]
#[ignore = "runs in a guest with 128 possible CPUs"]
fn absent_cpus_take_no_room_in_the_ledger() {
    assert_eq!(fs::read_to_string("/sys/devices/system/cpu/possible").unwrap(), "0-127\n");
    let (directory, cgroup) = (tempfile::tempdir_in("/dev/shm").unwrap(), Cgroup::new("a"));
    let recorder = Recorder::start(&["--probes", "file-lock"]);
    // Each file is a key of its own.
    stdout(&mut on_cpu(cgroup.program("many_locks.c", directory.path(), &["try", "3000"]), 1));
    let dropped = &recorder.stop().json["dropped"];
    assert!(dropped["ledger_overflow"].is_null(), "{dropped}");
}

/// Of the timer, and calls from other CPUs.
fn interrupts_on(cpu: usize) -> f64 {
    let table = fs::read_to_string("/proc/interrupts").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| ["LOC:", "CAL:"].contains(&row[0]))
        .map(|row| row[1 + cpu].parse::<f64>().unwrap())
        .sum()
}

#[test]
#[ignore = "runs in a guest whose CPU 4 is isolated"]
fn an_isolated_cpu_is_left_alone_unless_it_runs_a_target() {
    in_guest("echo 0 >/proc/sys/kernel/bpf_stats_enabled");
    let cgroup = Cgroup::new("a");
    let _polling = started(cgroup.command("taskset").args([
        "-c",
        "4",
        "sh",
        "-c",
        "echo; while :; do :; done",
    ]));
    let over = |seconds| {
        let before = interrupts_on(4);
        sleep_seconds(seconds);
        (interrupts_on(4) - before) / seconds as f64
    };
    let alone = over(2);
    let recorder = Recorder::start(&[]);
    sleep_seconds(1);
    let beside = over(6);
    let status = fs::read_to_string(format!("/proc/{}/status", recorder.process.0.id())).unwrap();
    assert!(status.contains("THP_enabled:\t0"), "merging its pages would interrupt every CPU");
    let recording = recorder.stop();
    println!("{alone} interrupts a second alone, {beside} beside kprof");
    assert!(beside <= alone + 1.0);
    assert!(recording.probe("cpu")["reason"].as_str().unwrap().contains("CPU 4 is isolated"));

    let recording = record(&["--cgroup", &cgroup.path, "-d", "2s"]);
    let ran = recording.workload(&cgroup.path)["cpu_user_ns"].as_f64().unwrap();
    assert_within(0.25, ran, recording.duration_ns(), "the target's CPU time");

    let (directory, mut recorder) = (scratch(), std::process::Command::new("taskset"));
    recorder.args(["-c", "0-4", KPROF, "record", "--probes", "cpu", "-o"]);
    recorder.arg(directory.path().join("profile.kprof"));
    let status = stdout(recorder.args(["--", "cat", "/proc/self/status"]));
    for inherited in ["THP_enabled:\t1", "Cpus_allowed_list:\t0-4"] {
        assert!(status.contains(inherited), "the command's own status: {status}");
    }
    in_guest("echo 1 >/proc/sys/kernel/bpf_stats_enabled");
}

#[test]
#[ignore = "runs in a guest, where symbols take seconds to read"]
fn reading_symbols_crowds_nobody() {
    let (directory, victim) = (scratch(), Cgroup::new("v"));
    let _hogs = [0, 1].map(|cpu| victim.play("hog", directory.path(), Some(cpu)));
    // Both CPUs are taken, so a hog waits whenever the thread runs.
    let taken_by = |launcher| {
        let recorder = Recorder::start_with(launcher, &["--probes", "cpu,sched"]);
        sleep_seconds(3);
        (recorder.process.schedstat_of("kprof-symbols").0, recorder.stop())
    };
    // The control could not come back from idle priority, and stays off it.
    let mut never_idle = std::process::Command::new("setpriv");
    never_idle.args(["--bounding-set", "-sys_nice", KPROF]);
    let ((taken, recording), (control, _)) = (taken_by(kprof(&[])), taken_by(never_idle));
    println!("symbols took {taken} ns from the hogs, and {control} ns without idle priority");
    assert!(taken < 0.25 * control);
    assert!(recording.share("cpu", &victim, &["crunch_numbers"]) > 0.8);
}

#[test]
fn the_state_of_each_task_counts_as_kprofs_memory() {
    let memory = || {
        record(&["--probes", "sched", "-d", "200ms"]).json["cost"]["memory_bytes"].as_f64().unwrap()
    };
    let few = memory();
    let script = "import threading as t\nt.stack_size(1 << 16)\nfor _ in range(8000): t.Thread(target=t.Event().wait).start()\nprint(flush=True)";
    let _threads = started(std::process::Command::new("python3").args(["-c", script]));
    let added = memory() - few;
    assert!(added > 8000.0 * 512.0, "{added}");
}
