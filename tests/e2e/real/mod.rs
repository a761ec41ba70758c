//! Programs that are not ours, in pairs, judged by the victim's own rate.

mod programs;

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use crate::agent::harness::Agent;
use crate::support::*;
use programs::{DISK_HOG, NEIGHBOURS, VICTIMS};

const HARMED: f64 = 1.5;
const UNHARMED: f64 = 1.1;

/// On the host it is in memory, and in a guest on a disk that can be saturated.
struct Disk {
    filesystem: Filesystem,
    _device: Option<LoopDevice>,
}

impl Disk {
    fn prepare() -> Disk {
        let _device = guest().is_none().then(|| LoopDevice::new(Path::new("/dev/shm"), 1024));
        let path = _device.as_ref().map_or_else(capped_device, |it| it.path.clone());
        let filesystem = Filesystem::new("ext4", &path);
        programs::prepare(filesystem.path());
        Disk { filesystem, _device }
    }
}

struct Pair {
    label: String,
    shares_a_cpu: bool,
    is_set_aside: bool,
    slowdown: f64,
    /// The ids of the warnings that name both.
    verdicts: Vec<String>,
    accuses_bystander: bool,
    /// What kprof laid on the neighbour less what the victim lost, in points of the time that it had work to do.
    error: f64,
    report: String,
}

impl Pair {
    fn is_wrong(&self) -> bool {
        let is_named = !self.verdicts.is_empty();
        self.accuses_bystander
            || if is_named { self.slowdown < UNHARMED } else { self.slowdown >= HARMED }
    }
}

/// Which pairs share a CPU, and which third is set aside, follows from their places in the lists.
fn shares_a_cpu_and_is_set_aside(victim: &str, neighbour: &str) -> (bool, bool) {
    let place = |list: &[&str], name| list.iter().position(|it| *it == name).unwrap();
    let sum = place(&VICTIMS, victim) + place(&NEIGHBOURS, neighbour);
    (guest().is_none() && sum % 2 == 0, sum % 3 == 0)
}

fn run(disk: &Disk, victim: &str, neighbour: &str) -> Pair {
    let (shares_a_cpu, is_set_aside) = shares_a_cpu_and_is_set_aside(victim, neighbour);
    let (directory, label) = (disk.filesystem.path(), format!("{victim} beside {neighbour}"));
    let room = rustix::fs::statvfs(directory).unwrap();
    assert!(room.f_ffree > room.f_files / 10, "{label}: the filesystem has too few inodes left");
    assert!(room.f_bfree > room.f_blocks / 10, "{label}: the filesystem is nearly full");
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
        sleep_ms(milliseconds * if guest().is_some() { 5 } else { 1 });
        ((done() - before) as f64 / began.elapsed().as_secs_f64(), recorder)
    };
    let (before, _) = turn(800);
    neighbour.cgroup.set_frozen(false);
    let (beside, recorder) = turn(3000);
    let recording = recorder.stop();
    neighbour.cgroup.set_frozen(true);
    let alone = before.midpoint(turn(800).0);
    assert!(alone > 0.0, "{label}: the victim did nothing");

    let slowdown = alone / beside;
    let warnings = recording.warnings_for(&victim.cgroup).into_iter();
    let verdicts = warnings.filter(|it| neighbour.owns(&it["culprit"]));
    let sufferers =
        recording.list("sufferers").iter().filter(|it| it["cgroup"] == victim.cgroup.path.as_str());
    let parts = sufferers.flat_map(|it| it["parts"].as_array().unwrap());
    let booked: f64 = parts
        .filter(|it| neighbour.owns(&it["culprit"]))
        .filter_map(|it| it["share"].as_f64())
        .sum();
    Pair {
        label,
        shares_a_cpu,
        is_set_aside,
        slowdown,
        verdicts: verdicts.map(|it| it["id"].as_str().unwrap().into()).collect(),
        accuses_bystander: !recording.warnings_against(&bystander).is_empty(),
        error: 100.0 * (booked - (1.0 - 1.0 / slowdown)),
        report: recording.text(),
    }
}

#[test]
fn a_few_pairs_get_the_right_verdict() {
    let disk = Disk::prepare();
    for (victim, neighbour) in [("redis", "xz"), ("git", "make"), ("nginx", "monitor")] {
        let pair = run(&disk, victim, neighbour);
        assert!(!pair.is_wrong(), "{}: {:.2}x\n{}", pair.label, pair.slowdown, pair.report);
        assert!(!pair.shares_a_cpu || pair.slowdown >= HARMED, "{}: no harm to name", pair.label);
    }
}

fn summarise(name: &str, pairs: Vec<&Pair>) {
    let share = |among: &dyn Fn(&Pair) -> bool| {
        let all = pairs.iter().filter(|it| among(it));
        format!("{} of {}", all.clone().filter(|it| !it.verdicts.is_empty()).count(), all.count())
    };
    let harmed = pairs.iter().filter(|it| it.slowdown >= HARMED);
    let mut errors: Vec<f64> = harmed.map(|it| it.error.abs()).collect();
    errors.sort_by(f64::total_cmp);
    println!(
        "| {name} | {} | {} | {} | {} of {} | {} of {} | {:.0} |",
        share(&|it| it.slowdown >= HARMED),
        share(&|it| (UNHARMED..HARMED).contains(&it.slowdown)),
        share(&|it| it.slowdown < UNHARMED),
        pairs.iter().filter(|it| it.accuses_bystander).count(),
        pairs.len(),
        errors.iter().filter(|&&it| it <= 15.0).count(),
        errors.len(),
        errors.get(errors.len() / 2).unwrap_or(&f64::NAN),
    );
}

/// `KPROF_TEST_PAIRS=tuning` leaves out those set aside, and `git,rm` picks by name.
#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    let only = std::env::var("KPROF_TEST_PAIRS").unwrap_or_default();
    let chosen = |list: &[&'static str]| {
        let is_named = |name: &&str| only.split(',').any(|it| it == *name);
        let all = !list.iter().any(is_named);
        Vec::from_iter(list.iter().copied().filter(|it| all || is_named(it)))
    };
    let mut pairs = Vec::new();
    println!(
        "\n| Pair | CPU | Set aside | Slowdown | Warnings | Error |\n|---|---|---|---|---|---|"
    );
    for victim in chosen(&VICTIMS) {
        // A program that is killed leaves its files behind.
        let disk = Disk::prepare();
        for neighbour in chosen(&NEIGHBOURS) {
            let (_, is_set_aside) = shares_a_cpu_and_is_set_aside(victim, neighbour);
            if only == "tuning" && is_set_aside || neighbour == DISK_HOG && guest().is_none() {
                continue;
            }
            let pair = run(&disk, victim, neighbour);
            let Pair { label, slowdown, error, .. } = &pair;
            let (cpu, verdicts) =
                (if pair.shares_a_cpu { "shared" } else { "own" }, pair.verdicts.join(", "));
            println!(
                "| {label} | {cpu} | {is_set_aside} | {slowdown:.2}x | {verdicts} | {error:+.0} |"
            );
            if pair.is_wrong() && !is_set_aside {
                eprintln!("{label}\n{}", pair.report);
            }
            pairs.push(pair);
        }
    }
    println!(
        "\n| Pairs | Harmed, and named | Between | Unharmed, and accused | Bystander named | Ledger within 15 points | Median error |"
    );
    println!("|---|---|---|---|---|---|---|");
    summarise("Set aside", pairs.iter().filter(|it| it.is_set_aside).collect());
    summarise("The others", pairs.iter().filter(|it| !it.is_set_aside).collect());
    summarise("All on a shared CPU", pairs.iter().filter(|it| it.shares_a_cpu).collect());
    summarise("All on separate CPUs", pairs.iter().filter(|it| !it.shares_a_cpu).collect());
    assert!(!pairs.iter().any(|it| it.accuses_bystander));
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
