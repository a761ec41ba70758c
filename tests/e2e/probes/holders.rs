//! Those who touch a lock without holding it up are not blamed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::locks::wait_until_blocked;
use crate::support::*;

#[test]
fn a_newcomer_that_wakes_the_waiters_did_not_hold_them_up() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [victim, holder, reader, writer] = ["v", "a", "b", "c"].map(Cgroup::new);
    let recorder = Recorder::start(&["--cgroup", &victim.path]);
    // Declared first, so that it is dropped last: it cannot die while a reader lives.
    let late;
    let _built_beforehand = ["readers.c", "writer.c"].map(program);
    // A release wakes 256 readers at most. The rest sleep on until someone else arrives.
    let leave_readers_asleep = || {
        let mut holding = started(&mut holder.program("holder.c", &file, &["500"]));
        let readers = started(&mut victim.program("readers.c", &file, &["1", "300"]));
        holding.0.wait().unwrap();
        std::thread::sleep(Duration::from_millis(200));
        readers
    };
    let readers = leave_readers_asleep();
    drop(started(&mut reader.program("readers.c", &file, &["0", "1"])));
    drop(readers);
    let readers = leave_readers_asleep();
    late = Process::spawn(writer.program("writer.c", &file, &["1", "1"]).stdout(Stdio::null()));
    wait_until_blocked(&late);
    drop(readers);
    let recording = recorder.stop();

    assert!(
        recording.lost(&victim, "lock", Some(&holder)) > 2.0 * 256.0 * 300e6,
        "{}",
        recording.text()
    );
    for newcomer in [&reader, &writer] {
        assert_eq!(recording.lost(&victim, "lock", Some(newcomer)), 0.0, "{}", recording.text());
    }
}

#[test]
fn a_reader_that_has_left_is_not_taken_for_the_one_that_stays() {
    let directory = scratch();
    let file = directory.path().join("shared");
    std::fs::write(&file, [1; 4096]).unwrap();
    let [victim, staying, leaving] = ["v", "a", "b"].map(Cgroup::new);
    let mut writing = victim.program("writer.c", &file, &["1", "1"]);
    let recorder = Recorder::start(&["--cgroup", &victim.path]);
    let hung;
    let _stuck = started(&mut staying.program("readers.c", &file, &["1", "0"]));
    let seek = "import os, sys; os.lseek(os.open(sys.argv[1], 0), 0, os.SEEK_HOLE); print(flush=True); input()";
    let _gone =
        started(leaving.command("python3").args(["-c", seek]).arg(&file).stdin(Stdio::piped()));
    hung = Process::spawn(writing.stdout(Stdio::null()));
    wait_until_blocked(&hung);
    sleep_seconds(1);
    let recording = recorder.stop();

    assert!(recording.lost(&victim, "lock", None) > 1e9);
    assert_eq!(recording.lost(&victim, "lock", Some(&leaving)), 0.0, "{}", recording.text());
}

#[test]
fn fights_over_thousands_of_other_locks_leave_a_locks_history_alone() {
    let directory = scratch();
    let file = directory.path().join("shared");
    let [victim, first, second, noise] = ["v", "a", "b", "c"].map(Cgroup::new);
    let mut fighting = noise.program("many_locks.c", directory.path(), &["sleep", "1500"]);
    let mut commands =
        [(&first, "300"), (&second, "200000")].map(|(it, ms)| it.program("holder.c", &file, &[ms]));
    let mut writing = victim.program("writer.c", &file, &["1", "1"]);
    let recorder = Recorder::start(&["--cgroup", &victim.path]);
    let hung;
    let mut holding = started(&mut commands[0]);
    let queued = Process::spawn(commands[1].stdout(Stdio::null()));
    wait_until_blocked(&queued);
    hung = Process::spawn(writing.stdout(Stdio::null()));
    wait_until_blocked(&hung);
    let began = Instant::now();
    holding.0.wait().unwrap();
    let behind_first = began.elapsed().as_nanos() as f64;
    stdout(&mut fighting);
    let recording = recorder.stop();

    assert_within(0.25, recording.lost(&victim, "lock", Some(&first)), behind_first, "the first");
    assert_eq!(recording.lost(&victim, "lock", Some(&noise)), 0.0);
}

/// With four CPUs there are three waiters, each of which finds the others ahead in the queue.
#[test]
fn a_spinlocks_wait_goes_to_its_holder_and_not_to_fellow_waiters() {
    let directory = scratch();
    let [holder, bystander] = ["a", "b"].map(Cgroup::new);
    let watcher = |cgroup: &Cgroup, args, cpu| {
        started(&mut on_cpu(cgroup.program("watcher.c", directory.path(), args), cpu))
    };
    let names = if guest().is_some() { "60000" } else { "200000" };
    let cpus = std::thread::available_parallelism().unwrap().get().min(4);
    let victims = Vec::from_iter((1..cpus).map(|cpu| Cgroup::new(&format!("v{cpu}"))));
    let rewatch = ["rewatch", names];
    let _holding = watcher(&holder, &rewatch[..], 0);
    let mut waiters =
        Vec::from_iter((1..).zip(&victims).map(|(cpu, it)| watcher(it, &["stat"], cpu)));
    let _elsewhere = started(&mut bystander.program("watcher.c", "/usr".as_ref(), &["stat"]));
    let recorder = Recorder::start(&["--probes", "cpu,lock"]);
    let before: f64 = waiters.iter_mut().map(Process::ask).sum();
    sleep_seconds(if guest().is_some() { 6 } else { 3 });
    let spent = waiters.iter_mut().map(Process::ask).sum::<f64>() - before;
    let recording = recorder.stop();

    let lost = |culprit| victims.iter().map(|it| recording.lost(it, "lock", culprit)).sum::<f64>();
    let report = recording.text();
    println!("{spent} spent, {} lost, {} to the holder\n{report}", lost(None), lost(Some(&holder)));
    assert_within(0.3, lost(None), spent, "the waiters' own clocks");
    assert!(lost(Some(&holder)) > 0.5 * lost(None));
    assert_ne!(recording.finding("lock-holder", &holder)["severity"], "info");
    if victims.iter().any(|it| recording.share("wait", it, &["pv_queued_spin_lock"]) > 0.9) {
        let is_measured = |it: &&serde_json::Value| {
            it["resource"] == "lock"
                && it["culprit"] == holder.path.as_str()
                && it["basis"] == "measured"
        };
        assert_eq!(recording.list("blame").iter().find(is_measured), None);
    }
    // An emulated CPU often stops in the middle of the holder's short turns, which then are long too.
    let in_long_turn = recording.share("cause", &holder, &["watch_anew", "fsnotify"]);
    assert!(in_long_turn > if guest().is_some() { 0.5 } else { 0.8 }, "{in_long_turn}");
    for innocent in victims.iter().chain([&bystander]) {
        assert!(recording.warnings_against(innocent).is_empty());
    }
}

#[test]
fn a_flush_behind_a_neighbours_kernel_work_is_laid_on_it() {
    let directory = scratch();
    let [victim, neighbour, bystander] = ["v", "a", "b"].map(Cgroup::new);
    let close =
        |cgroup: &Cgroup| started(&mut cgroup.program("watcher.c", directory.path(), &["close"]));
    let _hog = bystander.play("hog", directory.path(), Some(1));
    let mut closing = close(&victim);
    let mut watch = || {
        let recorder = Recorder::start(&["--cgroup", &victim.path]);
        // An emulated victim's rate swings from second to second.
        let spells = if guest().is_some() { 8 } else { 2 };
        let rate: f64 = (0..spells).map(|_| closing.operations_per_second()).sum();
        let recording = recorder.stop();
        let share =
            |culprit| recording.lost(&victim, "lock", Some(culprit)) / recording.duration_ns();
        (rate, share(&neighbour), share(&bystander))
    };
    let (alone, _, innocent) = watch();
    assert!(innocent < 0.01);
    let _rivals = [(); 4].map(|()| close(&neighbour));
    let (beside, booked, innocent) = watch();
    let lost = 1.0 - beside / alone;
    println!("it lost {lost}, and {booked} is booked");
    // It also loses time that is no wait for the worker.
    assert!(innocent < 0.01 && booked > 0.02 && (-0.3..0.2).contains(&(booked - lost)));
}
