//! A victim beside a neighbour and a bystander, judged by the victim's own rate.

use std::any::Any;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Neighbour {
    DeepWriter,
    Backup,
    DirectDd,
    Tar,
}

struct Outcome {
    slowdown: f64,
    is_named: bool,
    accuses_bystander: bool,
    /// What kprof booked less what the victim lost, in points of its time.
    error: f64,
    recording: Recording,
    victim: Cgroup,
}

fn start(neighbour: Neighbour, cgroup: &Cgroup, disk: &Filesystem) -> Box<dyn Any> {
    let file = disk.path().join("backup");
    let dd = "for i in 1 2 3 4; do dd if=/dev/zero of=dump$i bs=4M count=8 oflag=direct status=none & done; wait";
    match neighbour {
        Neighbour::DeepWriter => Box::new(cgroup.fio(&file, DEEP_WRITER)),
        Neighbour::Backup => {
            Box::new(cgroup.fio(&file, "--rw=write --bs=1m --fsync=16 --size=64m"))
        }
        Neighbour::DirectDd => Box::new(cgroup.repeat(disk.path(), dd)),
        Neighbour::Tar => {
            Box::new(cgroup.repeat(disk.path(), "tar -c -b 2048 -f backup source; sync backup"))
        }
    }
}

fn run(filesystem: &str, victims_job: &str, neighbour: Neighbour) -> Outcome {
    let disk = Filesystem::new(filesystem, &capped_device());
    let [victim, culprit, bystander] = ["v", "a", "b"].map(Cgroup::new);
    disk.file("source", 32);
    let _bystander = bystander.fio(&disk.file("other", 16), LIGHT_READER);
    let file = if victims_job == READER { disk.file("table", 16) } else { disk.path().join("log") };
    let job = victim.fio(&file, victims_job);
    // Both are recorded, so that the profiler's own cost is no part of the slowdown.
    let (quiet, alone) = record_with_rate(2, || job.bytes_moved());
    assert!(storage_warnings(&quiet).is_empty(), "{}", quiet.text());
    let _neighbour = start(neighbour, &culprit, &disk);
    let (recording, beside) = record_with_rate(6, || job.bytes_moved());

    let lost_ns = |recording: &Recording| {
        let workload = recording.workload(&victim.path)["lost_ns"].as_object().unwrap();
        workload.values().filter_map(Value::as_f64).sum::<f64>() / recording.duration_ns()
    };
    // What it lost even alone, to the emulated CPUs, shrinks with the work that it does.
    let booked = lost_ns(&recording) - lost_ns(&quiet) * beside / alone;
    Outcome {
        slowdown: alone / beside,
        is_named: !verdicts(&recording, &victim, &culprit).is_empty(),
        accuses_bystander: is_accused(&recording, &bystander),
        error: 100.0 * (booked - (1.0 - beside / alone)),
        recording,
        victim,
    }
}

fn assert_right(filesystem: &str, victims_job: &str, neighbour: Neighbour) -> Outcome {
    let outcome = run(filesystem, victims_job, neighbour);
    let Outcome { slowdown, is_named, accuses_bystander, error, .. } = outcome;
    // With no quiet second, the time alone comes from the disk's history, which other tests spoil.
    let is_close = (-40.0..=25.0).contains(&error);
    let is_right = slowdown >= 1.5 && is_named && !accuses_bystander && is_close;
    assert!(is_right, "slowed {slowdown:.1}x, {error:+.0} points\n{}", outcome.recording.text());
    outcome
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn commits_beside_direct_writes_are_late_for_the_disk() {
    let Outcome { recording, victim, .. } = assert_right("ext4", COMMITTER, Neighbour::DirectDd);
    assert!(recording.warnings_for(&victim).iter().any(|it| it["id"] == "disk-crowding"));
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn commits_beside_a_backup_wait_for_the_log_of_xfs() {
    let Outcome { recording, victim, .. } = assert_right("xfs", COMMITTER, Neighbour::Backup);
    assert!(recording.lost(&victim, "journal", None) > 0.0, "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest of its own: it saturates a disk that nothing has crowded yet"]
fn an_incident_is_not_its_own_baseline_on_a_disk_with_a_short_history() {
    assert_right("ext4", READER, Neighbour::Tar);
}

#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    use Neighbour::*;
    let rounds = setting("KPROF_TEST_ROUNDS", 5);
    let (mut harmed, mut named, mut accused) = (0, 0, 0);
    println!(
        "\n| Filesystem | Victim | Neighbour | Named | Slowdown | Error |\n|---|---|---|---|---|---|"
    );
    for filesystem in ["ext4", "xfs"] {
        for (job, neighbour) in [
            (READER, DeepWriter),
            (READER, Tar),
            (COMMITTER, DirectDd),
            (COMMITTER, Backup),
            (COMMITTER, Tar),
        ] {
            let mut runs: Vec<Outcome> =
                (0..rounds).map(|_| run(filesystem, job, neighbour)).collect();
            accused += runs.iter().filter(|it| it.accuses_bystander).count();
            runs.retain(|it| it.slowdown >= 1.5);
            runs.iter()
                .filter(|it| !it.is_named || it.error.abs() > 15.0)
                .for_each(|it| eprintln!("{}", it.recording.text()));
            let right = runs.iter().filter(|it| it.is_named).count();
            let list = |figure: fn(&Outcome) -> String| {
                runs.iter().map(figure).collect::<Vec<_>>().join(", ")
            };
            let victim = if job == READER { "reads" } else { "commits" };
            let (slowdowns, errors) =
                (list(|it| format!("{:.1}x", it.slowdown)), list(|it| format!("{:+.0}", it.error)));
            println!(
                "| {filesystem} | {victim} | {neighbour:?} | {right} of {} | {slowdowns} | {errors} |",
                runs.len()
            );
            (harmed, named) = (harmed + runs.len(), named + right);
        }
    }
    assert!(
        accused == 0 && named as f64 >= 0.95 * harmed as f64,
        "{named} of {harmed}, and {accused} bystanders"
    );
}
