use std::time::Duration;

use super::*;
use crate::corpus::cases::{self, spin};
use crate::corpus::clock::{Clock, Protocol};

fn record_cpus(length: &str) -> Recording {
    record(&["--probes", "cpu,sched", "-d", length])
}

fn start(cgroup: &Cgroup, script: &str) -> Process {
    Process::spawn(on_cpu(cgroup.command("sh"), 0).args(["-c", &format!("exec {script}")]))
}

/// The share of a CPU that it gets.
fn running(job: &Process) -> f64 {
    rate_over(1, || job.schedstat().0) / 1e9
}

/// Under v2 no threads compete with a cgroup one by one, and a job has had its fair share.
#[test]
fn a_weight_cures_a_job_among_loose_threads() {
    let Some(_) = own_cgroup("cpu") else { return println!("skipped: it needs cgroup v1") };
    let (directory, culprit) = (scratch(), Cgroup::new("a"));
    let victim = culprit.child("v");
    let job = start(&victim, "sha256sum /dev/zero");
    let alone = running(&job);
    let hogs = culprit.play("three-hogs", directory.path(), Some(0));
    let recording = record_cpus("2s");
    let finding = recording.finding("cpu-crowding", &culprit);
    let goes_on = || assert!(running(&hogs) > 0.01);
    assert_cures(finding, alone, || running(&job), || settings(&[&victim]), goes_on);
}

#[test]
fn a_raised_quota_cures_a_throttled_job_and_diff_says_so() {
    let victim = Cgroup::new("v");
    let job = start(&victim, "sha256sum /dev/zero");
    let alone = running(&job);
    victim.set_cpu_quota(20_000);
    let (before, mut after) = (record_cpus("3s"), None);
    let finding = before.finding("throttled", &victim);
    let meanwhile = || after = Some(record_cpus("3s"));
    assert_cures(finding, alone, || running(&job), || settings(&[&victim]), meanwhile);

    let (after, again) = (after.unwrap(), record_cpus("2s"));
    assert_eq!(verdict_on(&victim, &before, &after), "better");
    assert_eq!(verdict_on(&victim, &after, &again), "worse");
    assert_eq!(verdict_on(&victim, &before, &again), "no-clear-change");
    assert_eq!(limit_of(&again, &victim, "cpu")["verdict"], "unknown");
    let ticket = stdout(kprof(&["diff", "--format", "markdown"]).args([&before.file, &after.file]));
    assert!(ticket.contains("v is better: lost") && ticket.lines().count() < 50, "{ticket}");
    let ticket = before.report(&["--format", "markdown", "--cgroup", &victim.path]);
    for field in ["command", "undo"] {
        assert!(ticket.contains(&format!("\n    {}\n", finding[field].as_str().unwrap())));
    }
}

#[test]
#[ignore = "make accuracy"]
fn two_recordings_of_one_state_show_no_clear_change() {
    let (directory, victim, culprit) =
        (scratch(), Cgroup::new("v").bare(), Cgroup::new("a").bare());
    let _job = start(&victim, "gzip -c /dev/urandom >/dev/null");
    let _bursts =
        (start(&culprit, &spin(170, 260)), culprit.play("hog", directory.path(), Some(0)));
    let all = ["3s", "4s", "3s", "5s", "3s", "4s", "3s"].map(record_cpus);
    let pairs = (0..all.len()).flat_map(|late| (0..late).map(move |early| (early, late)));
    let verdicts = Vec::from_iter(pairs.map(|(a, b)| verdict_on(&victim, &all[a], &all[b])));
    let changed = verdicts.iter().filter(|it| *it != "no-clear-change").count();
    println!("{changed} of {} pairs differ", verdicts.len());
    assert!(changed <= 1, "{verdicts:?}");
}

#[test]
fn a_limit_that_throttles_bursts_is_too_low_and_its_suggestion_is_enough() {
    let [bursty, steady] = ["v", "b"].map(Cgroup::new);
    [&bursty, &steady].iter().for_each(|it| it.set_cpu_quota(30_000));
    let _bursts = start(&bursty, &spin(100, 400));
    let _steady = Process::spawn(
        on_cpu(steady.command("sh"), 1).args(["-c", &format!("exec {}", spin(1, 9))]),
    );
    sleep_ms(300);
    let throttled = bursty.throttled_ns();
    let recording = record_cpus("4s");
    let throttled = (bursty.throttled_ns() - throttled) / recording.duration_ns();

    let row = limit_of(&recording, &bursty, "cpu");
    assert!(row["verdict"] == "too-low" && row["limit"] == 300, "{row}");
    assert!(row["mean"].as_u64() < Some(150) && row["reason"].to_string().contains("in bursts"));
    assert_eq!(limit_of(&recording, &steady, "cpu")["verdict"], "ok");
    bursty.set_cpu_quota(100 * row["suggested"].as_u64().unwrap());
    let left = rate_over(2, || bursty.throttled_ns()) / 1e9;
    assert!(left < 0.25 * throttled, "{left} of {throttled}: {row}");
}

#[test]
#[ignore = "make accuracy"]
fn a_neighbour_that_gives_way_cures_a_services_tail() {
    let (directory, all) = (scratch(), Cgroup::new("all"));
    let [victim, culprit] = ["v", "a"].map(|it| all.child(it));
    victim.enable_controllers();
    let port = crate::agent::harness::free_port();
    let _node = start(&victim, &format!("env PORT={port} {}", &cases::victim("node")[5..]));
    wait_until("it listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    let clock = Clock::Service { protocol: Protocol::Http, port: port.parse().unwrap(), rate: 600 };
    let p99 = || clock.measure(Duration::from_secs(4))["p99_ns"].as_f64().unwrap();
    let [_warming_up, alone] = [p99(), p99()];
    let _hogs = culprit.play("eight-hogs", directory.path(), Some(0));
    let recorder = Recorder::start(&[]);
    p99();
    let recording = recorder.stop();
    let finding = recording.finding("cpu-crowding", &culprit);
    assert_cures(finding, alone, p99, || settings(&[&victim, &culprit]), || {});
}
