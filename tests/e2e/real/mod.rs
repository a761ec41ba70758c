//! Programs that are not ours, in pairs, judged by the victim's own rate.

mod programs;

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use crate::agent::harness::Agent;
use crate::support::*;

const HARMED: f64 = 1.5;
const UNHARMED: f64 = 1.1;

/// A filesystem in memory.
struct Disk {
    filesystem: Filesystem,
    _device: LoopDevice,
}

impl Disk {
    fn prepare() -> Disk {
        let _device = LoopDevice::new(Path::new("/dev/shm"), 1024);
        let filesystem = Filesystem::new("ext4", &_device.path);
        programs::prepare(filesystem.path());
        Disk { filesystem, _device }
    }
}

/// With no CPU controller, a neighbour with more threads takes more than its share of a CPU.
fn check(disk: &Disk, victim: &str, neighbour: &str, shares_a_cpu: bool) {
    let (directory, label) = (disk.filesystem.path(), format!("{victim} beside {neighbour}"));
    let victim = programs::victim(victim, directory, Some(0), "");
    let neighbour = programs::neighbour(neighbour, directory, Some(usize::from(!shares_a_cpu)), "");
    neighbour.cgroup.set_frozen(true);
    let bystander = Cgroup::new("bystander");
    let _busy = Process::spawn(on_cpu(bystander.command("sha256sum"), 1).arg("/dev/zero"));

    // Every turn is recorded, so that the profiler's own cost is no part of the slowdown.
    let done = || std::fs::metadata(directory.join("victim/progress")).map_or(0, |it| it.len());
    let turn = |milliseconds: u64| {
        let recorder =
            Recorder::start_with(on_cpu(kprof(&[]), 1), &["--cgroup", &victim.cgroup.path]);
        let (began, before) = (Instant::now(), done());
        sleep_ms(milliseconds);
        ((done() - before) as f64 / began.elapsed().as_secs_f64(), recorder)
    };
    let (before, _) = turn(800);
    neighbour.cgroup.set_frozen(false);
    let (beside, recorder) = turn(3000);
    let recording = recorder.stop();
    neighbour.cgroup.set_frozen(true);
    let alone = before.midpoint(turn(800).0);
    assert!(alone > 0.0, "{label}: the victim did nothing");

    let (slowdown, warnings) = (alone / beside, recording.warnings_for(&victim.cgroup));
    let is_named = warnings.iter().any(|it| it["culprit"] == neighbour.cgroup.path.as_str());
    let what = format!("{label}: {slowdown:.2}x\n{}", recording.text());
    assert!(if is_named { slowdown >= UNHARMED } else { slowdown < HARMED }, "{what}");
    assert!(recording.warnings_against(&bystander).is_empty(), "{what}");
    assert!(!shares_a_cpu || slowdown >= HARMED, "there is no harm to name: {what}");
}

#[test]
#[ignore = "make accuracy"]
fn a_few_pairs_get_the_right_verdict() {
    let disk = Disk::prepare();
    check(&disk, "redis", "workers", true);
    check(&disk, "cc", "make", true);
    check(&disk, "nginx", "monitor", false);
}

#[test]
#[ignore = "make accuracy"]
fn ordinary_work_with_room_to_spare_raises_no_warning() {
    let (disk, data) = (Disk::prepare(), scratch());
    let directory = disk.filesystem.path();
    let services = [
        ("redis", "0.2"),
        ("postgres", "0.3"),
        ("nginx", "20"),
        ("sqlite", "0.5"),
        ("git", "1"),
        ("cc", "2"),
        ("runc", "5"),
    ];
    let _services = services
        .map(|(it, pause)| programs::victim(it, directory, None, &format!("; sleep {pause}")));
    let jobs = [("tar", 31), ("rsync", 47), ("find", 13), ("make", 59), ("monitor", 5)];
    let _jobs = jobs
        .map(|(it, pause)| programs::neighbour(it, directory, None, &format!("; sleep {pause}")));
    // They all start at once, which is no ordinary moment.
    sleep_seconds(5);
    let agent = Agent::start(data.path(), &[]);
    sleep_seconds(60 * setting("KPROF_TEST_MINUTES", 60));
    let report = agent.json("/api/v1/report?from=-2h");
    let rests = report["rests"].as_array().unwrap().iter().filter(|it| it["probe"] == "sched");
    let time = |it: &Value, field: &str| it[field].as_f64().unwrap();
    let rested: f64 = rests.map(|it| time(it, "end_unix_ns") - time(it, "start_unix_ns")).sum();
    println!(
        "\nThe scheduler's hooks rested for {:.0}% of the time",
        100.0 * rested / time(&report, "duration_ns")
    );
    let warnings =
        report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] != "info");
    let warnings: Vec<String> =
        warnings.map(|it| format!("{}: {}", it["summary"], it["evidence"])).collect();
    assert!(warnings.is_empty(), "{warnings:#?}");
}
