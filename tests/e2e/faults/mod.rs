//! What happens to a recording when the host misbehaves.

mod guest;

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::*;

fn total(recording: &Recording, counter: &str) -> f64 {
    recording.list("workloads").iter().filter_map(|it| it["counters"][counter].as_f64()).sum()
}

fn dropped(recording: &Recording, cause: &str) -> u64 {
    recording.json["dropped"][cause].as_u64().unwrap_or(0)
}

fn log(cgroup: &Cgroup, directory: &tempfile::TempDir, calls: &str) {
    stdout(&mut cgroup.program("logger.c", &directory.path().join("log"), &[calls, "10"]));
}

#[test]
fn a_full_ledger_keeps_its_totals_and_shows_the_loss() {
    let (directory, parent) = (scratch(), Cgroup::new("many"));
    let cgroups: Vec<Cgroup> = (0..40).map(|index| parent.child(&index.to_string())).collect();
    let recorder = Recorder::start(&["--ledger-entries", "16"]);
    cgroups.iter().for_each(|cgroup| log(cgroup, &directory, "25"));
    let recording = recorder.stop();
    assert!(recording.workload("/[overflow]")["counters"]["fadvise_calls"].as_f64().unwrap() > 0.0);
    assert_eq!(total(&recording, "fadvise_calls"), 1000.0);
    assert!(dropped(&recording, "ledger_overflow") > 0);
    assert!(recording.text().contains("ledger_overflow"));
}

#[test]
fn full_stack_buffers_keep_the_totals_and_show_the_loss() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let hog = cgroup.play("hog", directory.path(), None);
    let recorder = Recorder::start(&["--cgroup", &cgroup.path, "-F", "999"]);
    let before = hog.schedstat().0;
    recorder.process.signal(libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(3));
    log(&cgroup, &directory, "500");
    recorder.process.signal(libc::SIGCONT);
    let ran = hog.schedstat().0 - before;
    let recording = recorder.stop();

    assert_eq!(recording.counter(&cgroup, "fadvise_calls"), 500.0);
    let samples: u64 = recording.stacks("cpu", &cgroup).iter().map(|(_, samples)| samples).sum();
    assert_within(0.15, samples as f64 * 1e9 / 999.0, ran, "CPU time");
    assert!(dropped(&recording, "stacks") > 0, "{}", recording.json["dropped"]);
}

#[test]
fn five_thousand_cgroups_come_and_go() {
    let (directory, parent) = (scratch(), Cgroup::new("churn"));
    let recorder = Recorder::start(&["--cgroup", &parent.path]);
    let mut used = Vec::new();
    for index in 0..5000 {
        let name = format!("job-{index}");
        if index % 100 == 0 {
            let cgroup = parent.child(&name);
            log(&cgroup, &directory, "3");
            used.push(cgroup.path.clone());
        } else {
            fs::create_dir(parent.directories[0].join(&name)).unwrap();
            fs::remove_dir(parent.directories[0].join(&name)).unwrap();
        }
    }
    let recording = recorder.stop();
    used.iter()
        .for_each(|path| assert_eq!(recording.workload(path)["counters"]["fadvise_calls"], 3));
    assert_eq!(dropped(&recording, "cgroup_names"), 0);
}

#[test]
fn a_full_ring_of_cgroup_names_is_shown_and_made_up_for() {
    let (directory, parent) = (scratch(), Cgroup::new("churn"));
    let recorder = Recorder::start(&["--cgroup", &parent.path]);
    recorder.process.signal(libc::SIGSTOP);
    let place = parent.directories[0].join("x".repeat(250));
    (0..3000)
        .try_for_each(|_| fs::create_dir(&place).and_then(|()| fs::remove_dir(&place)))
        .unwrap();
    let unheard_of = parent.child(&"y".repeat(250));
    log(&unheard_of, &directory, "3");
    recorder.process.signal(libc::SIGCONT);
    let recording = recorder.stop();
    assert!(dropped(&recording, "cgroup_names") > 0);
    assert_eq!(recording.counter(&unheard_of, "fadvise_calls"), 3.0);
}

#[test]
fn a_fork_storm_is_counted_exactly() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let mut forker = cgroup.command(program("forker.c"));
    let recorder = Recorder::start(&["--cgroup", &cgroup.path]);
    stdout(forker.arg("10000").arg(directory.path().join("file")));
    let recording = recorder.stop();
    assert_eq!(recording.counter(&cgroup, "fadvise_calls"), 10_000.0);
    assert!(recording.json["cost"]["memory_bytes"].as_u64().unwrap() > 0);
}

#[test]
fn a_target_may_vanish() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let (path, hog) = (cgroup.path.clone(), cgroup.play("hog", directory.path(), None));
    let recorder = Recorder::start(&["--pid", &hog.0.id().to_string(), "-d", "1500ms"]);
    std::thread::sleep(Duration::from_millis(500));
    drop((hog, cgroup));
    let recording = recorder.wait();
    assert!((1e8..1e9).contains(&recording.workload(&path)["cpu_user_ns"].as_f64().unwrap()));
}

#[test]
fn a_task_that_changes_cgroup_is_counted_where_it_is() {
    let directory = scratch();
    let [first, second] = ["a", "b"].map(Cgroup::new);
    let script = r#"
import os, sys
file = os.open("file", os.O_RDWR | os.O_CREAT)
for _ in range(30): os.posix_fadvise(file, 0, 0, 0)
for directory in sys.argv[1:]: open(directory + "/cgroup.procs", "w").write("0")
for _ in range(50): os.posix_fadvise(file, 0, 0, 0)
"#;
    let recorder = Recorder::start(&[]);
    stdout(
        first
            .command("/usr/bin/python3")
            .args(["-c", script])
            .args(&second.directories)
            .current_dir(directory.path()),
    );
    let recording = recorder.stop();
    assert_eq!([&first, &second].map(|it| recording.counter(it, "fadvise_calls")), [30.0, 50.0]);
}

#[test]
fn a_closed_stdout_loses_nothing() {
    let directory = scratch();
    let mut command = kprof(&["record", "-d", "300ms"]);
    let mut process = Process::spawn(
        command.current_dir(directory.path()).stdout(Stdio::piped()).stderr(Stdio::piped()),
    );
    drop((process.0.stdout.take(), process.0.stderr.take()));
    assert!(process.0.wait().unwrap().success());
    assert!(Recording::open(directory).duration_ns() >= 300e6);
}

#[test]
fn a_full_disk_keeps_the_old_file_and_rescues_the_new() {
    let (small, spare) = (scratch(), scratch());
    let script = r#"
        mount -t tmpfs -o size=16k none "$1" && cd "$1" && echo old >profile.kprof
        "$0" record -- sh -c 'cat /dev/zero >filler 2>/dev/null; true' >/dev/null; status=$?
        [ "$(cat profile.kprof)" = old ] && [ "$(ls -A | wc -l)" = 2 ] && exit $status"#;
    let mut command = Command::new("unshare");
    command
        .args(["-m", "sh", "-c", &format!("{script}\nexit 9"), KPROF])
        .arg(small.path())
        .env("TMPDIR", spare.path());
    let message = refusal(&mut command, 1);
    assert!(message.contains("No space left") && message.contains("instead"), "{message}");
    let rescued = fs::read_dir(spare.path()).unwrap().next().unwrap().unwrap().path();
    assert!(stdout(kprof(&["report"]).arg(rescued)).contains("Recorded"));
}

#[test]
fn two_at_once_both_count_everything() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let recorders = [Recorder::start(&[]), Recorder::start(&[])];
    log(&cgroup, &directory, "1000");
    for recorder in recorders {
        assert_eq!(recorder.stop().counter(&cgroup, "fadvise_calls"), 1000.0);
    }
}

#[test]
fn past_its_budget_it_sheds_work_and_says_so() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let _storm = cgroup.play("logger", directory.path(), None);
    let recording = record(&["--max-overhead", "0.01", "-d", "6500ms"]);
    let probes = recording.json["probes"].to_string();
    assert!(probes.contains("--max-overhead"), "{probes}");
    assert_eq!(recording.probe("cpu")["mode"], "perf-event");
}

#[test]
fn it_works_inside_its_own_cgroup_and_pid_namespaces() {
    let directory = scratch();
    let [own, outside] = ["kprof", "a"].map(Cgroup::new);
    let mut launcher = own.command("unshare");
    launcher.args(["--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc", KPROF]);
    let mut logger = outside.program("logger.c", &directory.path().join("log"), &["100", "10"]);
    let recorder = Recorder::start_with(launcher, &["--cgroup", &outside.path, "-d", "1500ms"]);
    stdout(&mut logger);
    assert_eq!(recorder.wait().counter(&outside, "fadvise_calls"), 100.0);
}

#[test]
fn without_tracefs_or_locked_memory_it_falls_back_and_says_so() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let mut launcher = Command::new("unshare");
    let hide = "mount -t tmpfs none /sys/kernel/tracing; mount -t tmpfs none /proc/1; ulimit -l 0";
    let script =
        format!(r#"{hide}; exec setpriv --bounding-set -sys_admin,-sys_resource "$0" "$@""#);
    launcher.args(["-m", "sh", "-c", &script, KPROF]);
    let recorder = Recorder::start_with(launcher, &["--probes", "fadvise"]);
    log(&cgroup, &directory, "100");
    let recording = recorder.stop();
    assert_eq!(recording.counter(&cgroup, "fadvise_calls"), 100.0);
    let probe = recording.probe("fadvise");
    assert!(
        probe["mode"] != "tracepoint" || probe["reason"].as_str().unwrap().contains("tracefs"),
        "{probe}"
    );
    assert!(recording.workload(&cgroup.path)["cpu_user_ns"].is_null());
}
