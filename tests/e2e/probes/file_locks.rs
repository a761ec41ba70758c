//! File locks, against the time that each waiter measured itself.

use std::path::Path;

use crate::support::*;

fn locker(cgroup: &Cgroup, file: &Path, how: &str, hold_ms: &str, rest_ms: &str) -> Process {
    started(&mut cgroup.program("locker.c", file, &[how, hold_ms, rest_ms]))
}

#[test]
fn every_kind_of_wait_is_laid_on_the_holder_and_not_on_a_fellow_waiter() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut contests = ["flock", "posix", "ofd", "retry"].map(|how| {
        let [victim, holder, bystander] = ["v", "a", "b"].map(Cgroup::new);
        let file = directory.path().join(how);
        let holding: Box<dyn std::any::Any> = match how {
            // Its child inherits the lock, and is the last to close the file.
            "flock" => Box::new(holder.repeat(directory.path(), "(flock 9; sleep 0.5 &) 9>>flock")),
            _ => Box::new(locker(&holder, &file, how, "400", "100")),
        };
        let others = (holding, locker(&bystander, &file, how, "0", "20"));
        (locker(&victim, &file, how, "0", "20"), others, file, [victim, holder, bystander])
    });
    let alone = Cgroup::new("alone");
    let _alone = locker(&alone, &directory.path().join("own"), "flock", "1", "1");
    let recorder = Recorder::start(&["--probes", "file-lock,sched,cpu"]);
    let before = contests.each_mut().map(|(waiter, ..)| waiter.ask());
    sleep_seconds(5);
    let after = contests.each_mut().map(|(waiter, ..)| waiter.ask());
    let recording = recorder.stop();

    for (index, (_, _, file, [victim, holder, bystander])) in contests.iter().enumerate() {
        let (waited, what) =
            (after[index] - before[index], format!("{file:?}\n{}", recording.text()));
        assert_within(0.2, recording.lost(victim, "file-lock", Some(holder)), waited, &what);
        let finding = recording.finding("file-lock-holder", holder);
        assert!(
            finding["severity"] != "info" && finding["object"] == file.to_str().unwrap(),
            "{what}"
        );
        assert!(
            !recording.warnings_against(bystander).iter().any(|it| it["resource"] == "file-lock"),
            "{what}"
        );
        assert!(recording.share("wait", victim, &["set_lock"]) > 0.7, "{what}");
        assert!(recording.share("cause", holder, &["lock_inode"]) > 0.7, "{what}");
    }
    assert_eq!(recording.lost(&alone, "file-lock", None), 0.0);
}

#[test]
fn a_standby_is_only_mentioned_with_its_leader() {
    let directory = scratch();
    let [standby, leader] = ["v", "a"].map(Cgroup::new);
    let file = directory.path().join("leader.lock");
    let _leader =
        started(leader.command("flock").arg(&file).args(["sh", "-c", "echo; exec sleep 600"]));
    let _standby = locker(&standby, &file, "flock", "0", "0");
    let recording = record(&["-d", "3s", "--cgroup", &standby.path]);
    let finding = recording.finding("file-lock-holder", &leader);
    assert!(finding["object"].as_str().unwrap().ends_with("/leader.lock"), "{finding}");
    assert_within(
        0.15,
        recording.lost(&standby, "file-lock", Some(&leader)),
        recording.duration_ns(),
        "the wait",
    );
    assert!(recording.warnings_for(&standby).is_empty(), "{}", recording.text());
}

#[test]
fn sqlite_on_a_shared_volume_names_the_long_writer() {
    const WRITER: &str = "import sqlite3, sys, time
db = sqlite3.connect('shop.db', timeout=60, isolation_level=None)
db.execute('create table if not exists orders (id)')
print(flush=True)
while True:
    db.execute('begin immediate')
    time.sleep(float(sys.argv[1]))
    db.execute('commit')
    time.sleep(float(sys.argv[2]))";
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let [victim, holder] = ["v", "a"].map(Cgroup::new);
    let _writers = [(&victim, ["0", "0.02"]), (&holder, ["0.5", "0.15"])].map(|(cgroup, times)| {
        started(
            cgroup
                .command("python3")
                .args(["-c", WRITER])
                .args(times)
                .current_dir(directory.path()),
        )
    });
    let recording = record(&["-d", "4s"]);
    let finding = recording.finding("file-lock-holder", &holder);
    assert!(
        finding["severity"] != "info" && finding["object"].as_str().unwrap().ends_with("shop.db")
    );
    assert!(recording.warnings_against(&victim).is_empty(), "{}", recording.text());
}

#[test]
fn a_long_pause_is_not_laid_on_who_held_the_lock_for_a_moment() {
    // Each time the other has the lock, it tries for it once, and then sleeps.
    const PAIR: &str = "import fcntl, sys, time
lock = open('lock', 'a')
print(flush=True)
while True:
    if sys.argv[1] == 'holds':
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(file=open('taken', 'w'), flush=True)
        open('tried').read()
        fcntl.flock(lock, fcntl.LOCK_UN)
        open('again').read()
    else:
        open('taken').read()
        try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError: open('tried', 'w').close()
        time.sleep(0.5)
        open('again', 'w').close()";
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let [retrier, brief] = ["v", "b"].map(Cgroup::new);
    let mut pipes = std::process::Command::new("mkfifo");
    assert!(
        pipes.args(["taken", "tried", "again"]).current_dir(&directory).status().unwrap().success()
    );
    let _pair = [(&retrier, "tries"), (&brief, "holds")].map(|(cgroup, role)| {
        started(cgroup.command("python3").args(["-c", PAIR, role]).current_dir(&directory))
    });
    let recording = record(&["-d", "4s", "--probes", "file-lock,sched,cpu"]);
    let lost = recording.lost(&retrier, "file-lock", Some(&brief));
    assert!(lost > 0.0 && lost < 0.05 * recording.duration_ns(), "{}", recording.text());
}
