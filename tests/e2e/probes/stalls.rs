//! Losses that have no culprit, and waits that outlast the recording.

use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn a_loss_that_no_probe_explains_is_a_warning_with_its_stack() {
    let disk = Filesystem::new("ext4", &capped_device());
    let [victim, writer, bystander] = ["v", "a", "b"].map(Cgroup::new);
    let _reader = victim.fio(&disk.file("table", 16), "--rw=randread --bs=4k --direct=1");
    let deep = "--rw=write --bs=1m --direct=1 --ioengine=libaio --iodepth=32";
    let _writer = writer.fio(&disk.path().join("dump"), deep);
    let _sleeper = Process::spawn(bystander.command("sleep").arg("600"));
    let recording = record(&["--probes", "cpu,sched,lock,journal", "-d", "3s"]);

    let (warnings, text) = (recording.warnings_for(&victim), recording.text());
    let stalled = warnings.iter().find(|it| it["id"] == "stalled").expect(&text);
    assert!(stalled["culprit"].is_null());
    assert!(stalled["summary"].as_str().unwrap().contains("waits for the disk"), "{text}");
    assert!(stalled["lost_ns"].as_f64().unwrap() > 0.7 * recording.duration_ns(), "{text}");
    assert!(
        recording.share("wait", &victim, &["ext4_file_read_iter", "io_schedule"]) > 0.7,
        "{text}"
    );
    assert!(
        recording.warnings_for(&bystander).is_empty() && !text.contains("No problems"),
        "{text}"
    );
}

#[test]
#[ignore = "runs in a guest: it stops a disk"]
fn a_journal_wait_of_seconds_keeps_its_culprit() {
    ["ext4", "xfs", "btrfs"].into_iter().for_each(wait_for_a_stopped_journal);
}

fn wait_for_a_stopped_journal(filesystem: &str) {
    let sectors = stdout(Command::new("blockdev").args(["--getsz", &capped_device()]));
    let mapped = MappedDevice::new(&format!("0 {} linear {} 0", sectors.trim(), capped_device()));
    let disk = Filesystem::new(filesystem, &mapped.path());
    let [victim, filler] = ["v", "a"].map(Cgroup::new);
    let recorder =
        Recorder::start(&["--cgroup", &victim.path, "--probes", "cpu,sched,disk,journal"]);
    let fill = "head -c 16M /dev/zero >filler; : >record";
    stdout(filler.command("sh").args(["-c", fill]).current_dir(disk.path()));
    mapped.control(&["suspend", "--nolockfs", "--noflush"]);
    let _commit = Process::spawn(victim.command("sync").arg(disk.path().join("record")));
    std::thread::sleep(std::time::Duration::from_secs(4));
    let recording = recorder.stop();
    mapped.control(&["resume"]);

    let blamed = recording.lost(&victim, "journal", Some(&filler));
    assert!(blamed > 3e9 && recording.lost(&victim, "other", None) < 0.5e9, "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest with cgroup v1, whose freezer makes tasks uninterruptible"]
fn a_frozen_cgroup_is_not_stalled() {
    let (directory, victim) = (scratch(), Cgroup::new("v"));
    let hog = victim.play("hog", directory.path(), None);
    let (mount, _) = own_cgroup("freezer").expect("this test needs cgroup v1");
    let freezer = tempfile::tempdir_in(mount).unwrap().keep();
    fs::write(freezer.join("cgroup.procs"), hog.0.id().to_string()).unwrap();
    let set = |state| fs::write(freezer.join("freezer.state"), state).unwrap();
    let recorder = Recorder::start(&["--cgroup", &victim.path, "-d", "3s"]);
    set("FROZEN");
    let recording = recorder.wait();
    let status = fs::read_to_string(format!("/proc/{}/status", hog.0.id())).unwrap();
    set("THAWED");
    drop(hog);
    fs::remove_dir(&freezer).unwrap();

    let text = recording.text();
    assert!(status.contains("D (disk sleep)"), "{status}");
    assert!(recording.warnings_for(&victim).is_empty(), "{text}");
}
