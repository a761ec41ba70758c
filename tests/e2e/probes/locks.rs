use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use crate::support::*;

pub fn wait_until_blocked(process: &Process) {
    wait_until("it waits for the lock", || {
        let stack = std::fs::read_to_string(format!("/proc/{}/stack", process.0.id()));
        // Old kernels show the lock's own function first.
        let leaf = stack.unwrap().lines().find(|it| !it.contains("rwsem_down")).map(String::from);
        leaf.is_some_and(|it| it.contains("write_iter"))
    });
}

/// The nanoseconds that a `writer.c` says it took.
fn time_taken(mut writer: Process) -> f64 {
    let mut printed = String::new();
    writer.0.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    printed.trim().parse().unwrap()
}

#[test]
fn a_shared_directory_is_blamed_on_the_lister_and_not_on_a_hog() {
    let directory = scratch();
    let [victim, lister, hog] = ["v", "a", "b"].map(Cgroup::new);
    let _players = [(&lister, "lister", 1), (&victim, "uploader", 0), (&hog, "hog", 1)]
        .map(|(cgroup, actor, cpu)| cgroup.play(actor, directory.path(), Some(cpu)));
    let recording = record(&["--cgroup", &victim.path, "-d", "3s"]);

    let waited = recording.lost(&victim, "lock", None);
    assert!(waited > 0.2 * recording.duration_ns(), "{}", recording.text());
    assert!(recording.lost(&victim, "lock", Some(&lister)) >= 0.9 * waited, "{}", recording.text());
    assert!(recording.lost(&victim, "lock", Some(&hog)) < 0.02 * waited);
    assert!(recording.share("cause", &lister, &["scan_spool", "getdents"]) > 0.8);
    assert!(recording.share("wait", &victim, &["create_upload"]) > 0.8);
    let finding = recording.finding("lock-holder", &lister);
    assert_eq!(finding["victims"][0], victim.path.as_str());
    assert!(finding["summary"].as_str().unwrap().contains("directory lock"), "{finding}");
    assert!(!recording.has_finding("lock-holder", &hog));
}

#[test]
fn a_long_wait_is_split_among_its_holders() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [victim, first, second] = ["v", "a", "b"].map(Cgroup::new);
    let mut commands =
        [first.program("holder.c", &file, &["450"]), second.program("holder.c", &file, &["300"])];
    let mut writing = victim.program("writer.c", &file, &["1", "1"]);
    if guest().is_some() {
        commands[0] = first.program("holder.c", &file, &["3000"]);
    }
    let recorder = Recorder::start(&["--cgroup", &victim.path]);
    let _holding = started(&mut commands[0]);
    let queued = Process::spawn(commands[1].stdout(Stdio::null()));
    wait_until_blocked(&queued);
    let waited = time_taken(Process::spawn(writing.stdout(Stdio::piped())));
    let recording = recorder.stop();

    // A busy host adds waits for a CPU to the time, and they are booked apart.
    let rest = recording.lost(&victim, "cpu", None);
    assert_within(
        0.1,
        recording.lost(&victim, "lock", None) + rest.min(0.05 * waited),
        waited,
        "the wait",
    );
    assert_within(0.2, recording.lost(&victim, "lock", Some(&second)), 300e6, "the second holder");
    assert_within(
        0.2,
        recording.lost(&victim, "lock", Some(&first)),
        waited - 300e6,
        "the first holder",
    );
    // A pass over open waits may find it asleep with the lock, and sees only its kernel frames.
    let [releasing, asleep] = [["write_slowly"], ["handle_userfault"]]
        .map(|frames| recording.share("cause", &second, &frames));
    assert!(releasing > 0.0 && releasing + asleep > 0.9, "{releasing} and {asleep}");
}

#[test]
fn an_open_wait_keeps_the_part_of_a_holder_that_has_left() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [victim, first, second] = ["v", "a", "b"].map(Cgroup::new);
    let length = if guest().is_some() { "3000" } else { "400" };
    let mut leaving = first.program("holder.c", &file, &[length]);
    let mut staying = second.program("holder.c", &file, &["200000"]);
    let mut writing = victim.program("writer.c", &file, &["1", "1"]);
    let recorder = Recorder::start(&["--cgroup", &victim.path]);
    // Declared first, so that it is dropped last: it cannot die while a holder lives.
    let hung;
    let mut holding = started(&mut leaving);
    let queued = Process::spawn(staying.stdout(Stdio::null()));
    wait_until_blocked(&queued);
    hung = Process::spawn(writing.stdout(Stdio::null()));
    wait_until_blocked(&hung);
    let began = std::time::Instant::now();
    holding.0.wait().unwrap();
    let behind_first = began.elapsed().as_nanos() as f64;
    std::thread::sleep(Duration::from_secs(1));
    let recording = recorder.stop();

    assert_within(0.2, recording.lost(&victim, "lock", Some(&first)), behind_first, "the first");
    assert!(recording.lost(&victim, "lock", Some(&second)) > 0.9e9);
}

#[test]
fn a_wait_that_never_ends_is_booked_whenever_it_began() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [early, late, holder] = ["u", "v", "a"].map(Cgroup::new);
    let write_once = |it: &Cgroup| {
        Process::spawn(it.program("writer.c", &file, &["1", "1"]).stdout(Stdio::null()))
    };
    // Declared first, so that they are dropped last: they cannot die while the holder lives.
    let (hung_before, hung_during);
    let _holding = started(&mut holder.program("holder.c", &file, &["200000"]));
    hung_before = write_once(&early);
    wait_until_blocked(&hung_before);
    let recorder = Recorder::start(&[]);
    hung_during = write_once(&late);
    wait_until_blocked(&hung_during);
    let began = std::time::Instant::now();
    std::thread::sleep(Duration::from_millis(2500));
    let waited = began.elapsed().as_nanos() as f64;
    let recording = recorder.stop();

    assert_within(0.15, recording.lost(&late, "lock", Some(&holder)), waited, "the open wait");
    // Starting in a guest takes so many waits that this one may not be sampled as it begins.
    let frames: &[&str] =
        if guest().is_some() { &["write_iter"] } else { &["save_record", "rwsem_down_write"] };
    assert!(recording.share("wait", &late, frames) > 0.9);
    assert!(recording.share("cause", &holder, &["handle_userfault"]) > 0.9);
    assert_eq!(recording.finding("lock-holder", &holder)["severity"], "critical");
    // The kernel does not say which lock an earlier wait is for, so it has no culprit.
    assert_within(
        0.1,
        recording.lost(&early, "lock", None),
        recording.duration_ns(),
        "the earlier wait",
    );
}

#[test]
fn spinning_on_an_rwsem_is_counted_from_samples() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [victim, rival] = ["v", "a"].map(Cgroup::new);
    let rounds = if guest().is_some() { "1500" } else { "30000" };
    let write = |cgroup: &Cgroup, rounds, cpu| {
        Process::spawn(
            on_cpu(cgroup.program("writer.c", &file, &[rounds, "262144"]), cpu)
                .stdout(Stdio::piped()),
        )
    };
    let _rival = write(&rival, "1000000000", 1);
    let recorder = Recorder::start(&["--cgroup", &victim.path, "-F", "499"]);
    let taken = time_taken(write(&victim, rounds, 0));
    let recording = recorder.stop();

    // Two who do the same under one lock each wait for about half of the time.
    let waited = recording.lost(&victim, "lock", None);
    assert!((0.25..0.9).contains(&(waited / taken)), "{waited} of {taken}: {}", recording.text());
    assert!(recording.lost(&victim, "lock", Some(&rival)) > 0.8 * waited, "{}", recording.text());
    assert!(
        recording
            .list("blame")
            .iter()
            .any(|line| line["detail"].as_str().unwrap().contains("spinning"))
    );
}

#[test]
#[ignore = "runs in a guest: kernels since 6.18 throttle no task while it holds a lock"]
fn a_throttled_holder_is_pointed_out() {
    let directory = scratch();
    let [victim, lister] = ["v", "a"].map(Cgroup::new);
    let _lister = lister.play("lister", directory.path(), Some(1));
    let _victim = victim.play("uploader", directory.path(), Some(0));
    lister.set_cpu_quota(10_000);
    let recording = record(&["--cgroup", &victim.path, "-d", "4s"]);
    let evidence = recording.finding("lock-holder", &lister)["evidence"].to_string();
    assert!(evidence.contains("throttled by its CPU quota"), "{evidence}");
}

#[test]
#[ignore = "runs in a guest: it holds up every fork on the machine"]
fn a_task_that_an_interrupt_lands_on_holds_no_lock() {
    let (directory, [mover, spinner]) = (scratch(), ["v", "b"].map(Cgroup::new));
    let _spinners = [0, 1].map(|cpu| spinner.play("hog", directory.path(), Some(cpu)));
    // After a pause, each move waits for a grace period, which ends in a softirq.
    let _mover = mover.repeat(&mover.directories[0], "echo $$ >cgroup.procs; sleep 0.1");
    let recording = record(&["--probes", "cpu,lock", "-d", "5s"]);
    assert!(recording.lost(&mover, "lock", None) > 2e7, "{}", recording.text());
    assert_eq!(recording.lost(&mover, "lock", Some(&spinner)), 0.0, "{}", recording.text());
}
