use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

/// Records, and returns by how much each of the kernel's figures grew, scaled to the recording.
fn record_with_truth<const N: usize>(
    target: &Cgroup,
    read: impl Fn() -> [f64; N],
) -> (Recording, [f64; N]) {
    let recorder = Recorder::start(&["--cgroup", &target.path, "-d", "3s"]);
    let (began, before) = (Instant::now(), read());
    std::thread::sleep(Duration::from_secs(3));
    let (after, watched) = (read(), began.elapsed().as_nanos() as f64);
    let recording = recorder.wait();
    let scale = recording.duration_ns() / watched;
    (recording, std::array::from_fn(|index| (after[index] - before[index]) * scale))
}

#[test]
fn a_wait_for_a_cpu_is_split_among_those_who_ran_on_it() {
    let directory = scratch();
    let all = Cgroup::new("all");
    let [victim, small, large, elsewhere] = ["v", "a", "b", "c"].map(|it| all.bare_child(it));
    let waiter = victim.play("hog", directory.path(), Some(0));
    let one = small.play("hog", directory.path(), Some(0));
    let three = large.play("three-hogs", directory.path(), Some(0));
    let _other = elsewhere.play("hog", directory.path(), Some(1));
    let (recording, [delay, one_ran, three_ran]) = record_with_truth(&victim, || {
        [waiter.schedstat().1, one.schedstat().0, three.schedstat().0]
    });

    let lost = |culprit| recording.lost(&victim, "cpu", culprit);
    assert_within(0.1, lost(None) + recording.lost(&victim, "throttle", None), delay, "run_delay");
    let blamed = lost(Some(&large)) / (lost(Some(&small)) + lost(Some(&large)));
    let ran = three_ran / (one_ran + three_ran);
    assert!((blamed - ran).abs() < 0.1, "blamed {blamed}, ran {ran}");
    assert!(lost(Some(&elsewhere)) < 0.02 * lost(None));
    assert_ne!(recording.finding("cpu-crowding", &large)["severity"], "info");
    assert_eq!(recording.warnings_against(&elsewhere), Vec::<&serde_json::Value>::new());
    assert!(recording.share("cause", &large, &["crunch_numbers"]) > 0.9);
    assert!(recording.share("wait", &victim, &["crunch_numbers"]) > 0.8);

    let histogram =
        recording.workload(&victim.path)["tallies"]["runqueue_latency_ns"].as_object().unwrap();
    let at_most: f64 = histogram
        .iter()
        .map(|(bound, waits)| bound.parse::<f64>().unwrap() * waits.as_f64().unwrap())
        .sum();
    assert!((lost(None)..2.1 * lost(None)).contains(&at_most), "{histogram:?}");
}

#[test]
fn waits_add_up_across_migrations_and_wake_ups() {
    let directory = scratch();
    let [victim, crowd] = ["v", "a"].map(Cgroup::new);
    let _crowd = crowd.play("three-hogs", directory.path(), None);
    let waiter = victim.play("eight-hogs", directory.path(), None);
    let (recording, [delay]) = record_with_truth(&victim, || [waiter.schedstat().1]);
    assert_within(0.1, recording.lost(&victim, "cpu", None), delay, "run_delay");
    assert!(recording.lost(&victim, "cpu", Some(&victim)) > 0.0);
}

#[test]
fn a_quota_is_blamed_on_its_owner_and_not_on_a_hog() {
    let directory = scratch();
    let [victim, hog] = ["v", "a"].map(Cgroup::new);
    victim.set_cpu_quota(20_000);
    let waiter = victim.play("hog", directory.path(), Some(0));
    let _hog = hog.play("hog", directory.path(), Some(0));
    let (recording, [delay, throttled]) =
        record_with_truth(&victim, || [waiter.schedstat().1, victim.throttled_ns()]);

    let held = recording.lost(&victim, "throttle", None);
    assert_within(0.15, held, throttled, "cpu.stat");
    assert_within(0.1, held + recording.lost(&victim, "cpu", None), delay, "run_delay");
    assert_eq!(recording.lost(&victim, "throttle", Some(&victim)), held);
    let finding = recording.finding("throttled", &victim);
    assert!(finding["summary"].as_str().unwrap().contains("20.0 ms per 100 ms"), "{finding}");
    assert_eq!(finding["victims"][0], victim.path.as_str());
}

#[test]
fn an_ancestors_quota_is_the_ancestors() {
    let (directory, parent, hog) = (scratch(), Cgroup::new("pod"), Cgroup::new("a"));
    let victim = parent.child("v");
    victim.set_cpu_quota(20_000);
    let sibling = parent.child("w");
    sibling.enable_controllers();
    let _threads = victim.play("eight-hogs", directory.path(), Some(0));
    // It has reached its own quota before, and does no more once a sibling shares the parent's.
    wait_until("its own quota holds it", || victim.throttled_ns() > 0.0);
    let _sibling = sibling.play("hog", directory.path(), Some(0));
    parent.set_cpu_quota(20_000);
    let _hog = hog.play("hog", directory.path(), Some(1));
    let recording = record(&["--cgroup", &victim.path, "-d", "2s"]);

    let held = recording.lost(&victim, "throttle", None);
    assert!(
        recording.lost(&victim, "throttle", Some(&parent)) > 0.8 * held,
        "{}",
        recording.text()
    );
    assert_eq!(recording.finding("throttled", &parent)["victims"][0], victim.path.as_str());
    assert!(recording.warnings_against(&hog).is_empty());
}

#[test]
fn an_uninterruptible_wait_that_fits_no_resource_is_shown() {
    let [victim, sleeper] = ["v", "b"].map(Cgroup::new);
    let mut waiting = victim.command(program("vforker.c"));
    let recorder = Recorder::start(&[]);
    let _sleeping = Process::spawn(sleeper.command("sleep").arg("600"));
    stdout(waiting.arg("1500"));
    let recording = recorder.stop();

    let lines = recording
        .list("blame")
        .iter()
        .filter(|it| it["victim"] == victim.path.as_str() && it["resource"] == "other");
    assert!(lines.clone().all(|line| line["culprit"].is_null()));
    let in_vfork = lines.filter(|line| line["detail"].as_str().unwrap().contains("kernel_clone"));
    assert_within(
        0.1,
        in_vfork.map(|line| line["lost_ns"].as_f64().unwrap()).sum(),
        1500e6,
        "the wait",
    );
    assert!(recording.share("wait", &victim, &["vfork"]) > 0.7);
    assert!(recording.lost(&sleeper, "other", None) < 500e6);
    assert_eq!(recording.warnings_for(&victim), Vec::<&serde_json::Value>::new());
}

#[test]
fn a_wait_that_outlasts_thousands_of_switches_keeps_its_culprit() {
    let directory = scratch();
    let (victim, crowd) = (Cgroup::new("v"), Cgroup::new("a"));
    victim.set_least_cpu_weight();
    let [writer, reader] = ["w", "r"].map(|name| crowd.child(name));
    let waiter = victim.play("hog", directory.path(), Some(0));
    // Each end of a full pipe gives way to the other all the time.
    let mut writing = on_cpu(writer.command("dd"), 0);
    let mut writing =
        Process::spawn(writing.args(["if=/dev/zero", "bs=128k"]).stdout(Stdio::piped()));
    let mut reading = on_cpu(reader.command("dd"), 0);
    let _reading = Process::spawn(
        reading.args(["of=/dev/null", "bs=64k"]).stdin(writing.0.stdout.take().unwrap()),
    );
    let (recording, _) = record_with_truth(&victim, || [waiter.schedstat().1]);

    let lost = |culprit| recording.lost(&victim, "cpu", culprit);
    assert!(lost(None) > 0.7 * recording.duration_ns(), "{}", recording.text());
    assert!(lost(Some(&writer)) + lost(Some(&reader)) > 0.8 * lost(None), "{}", recording.text());
}

#[test]
fn new_tasks_in_a_cgroup_that_was_once_throttled_wait_for_their_neighbour() {
    let (directory, [victim, hog]) = (scratch(), ["v", "a"].map(Cgroup::new));
    victim.set_cpu_quota(10_000);
    let first = victim.play("eight-hogs", directory.path(), None);
    wait_until("its quota has held it", || victim.throttled_ns() > 5e8);
    victim.set_cpu_quota(800_000);
    drop(first);
    let _hogs = [0, 1].map(|cpu| hog.play("hog", directory.path(), Some(cpu)));
    let _forker = victim.repeat(directory.path(), "/bin/true & /bin/true & /bin/true; wait");
    let (recording, [throttled]) = record_with_truth(&victim, || [victim.throttled_ns()]);

    assert_eq!([throttled, recording.lost(&victim, "throttle", None)], [0.0; 2]);
    assert!(recording.lost(&victim, "cpu", Some(&hog)) > 1e8, "{}", recording.text());
}
