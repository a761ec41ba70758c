//! The demo's incidents and controls, judged against what their victims measured themselves.

pub mod capture;

use std::ffi::OsStr;
use std::fmt::Write;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// A victim that was slowed less than this, by its own clock, was not hurt.
const LEAST_SLOWDOWN: f64 = 1.1;

#[derive(Debug, PartialEq)]
enum Verdict {
    Right,
    /// A warning names someone who is not the culprit, or a control raises one.
    Wrong,
    Missed,
}

struct Run {
    verdict: Verdict,
    slowdown: f64,
    /// What kprof booked to the culprit, as a share of one thread's time.
    booked: f64,
    report: String,
    truth: Value,
}

fn run(scenario: &str, more: &[&OsStr]) -> Run {
    let directory = scratch();
    // Its writers take a second or two to reach the disk.
    let length = if matches!(scenario, "journal" | "eviction" | "oom-kill") { "6s" } else { "3s" };
    let mut demo = kprof(&["demo", scenario, "--bystander", "--json", "-d", length, "--dir"]);
    // The guest's usual disk reads at any speed.
    let capped =
        matches!(scenario, "disk" | "eviction").then(|| Filesystem::new("ext4", &capped_device()));
    demo.arg(capped.as_ref().map_or(directory.path(), Filesystem::path))
        .arg("-o")
        .arg(directory.path().join("profile.kprof"))
        .args(more);
    let truth: Value = serde_json::from_str(&stdout(&mut demo)).unwrap();
    assert_eq!(
        std::fs::read_dir(directory.path()).unwrap().count(),
        1,
        "the demo left files behind"
    );
    let recording = Recording::open(directory);

    // These two are facts, even where nobody feels them.
    let is_fact = matches!(scenario, "sandboxed" | "zombies");
    let counts =
        |it: &&Value| it["severity"] != "info" || is_fact && it["id"] == truth["expected_finding"];
    let warnings: Vec<&Value> = recording.list("findings").iter().filter(counts).collect();
    let is_control = truth["expected_finding"].is_null();
    let names_other = |finding: &&Value| {
        is_control || (!finding["culprit"].is_null() && finding["culprit"] != truth["culprit"])
    };
    let is_expected = |finding: &&Value| {
        let victims = finding["victims"].as_array().unwrap();
        let is_hurt = truth["shows_harm"] == true && !victims.is_empty();
        finding["id"] == truth["expected_finding"]
            && finding["culprit"] == truth["culprit"]
            && (!is_hurt || victims.contains(&truth["victim"]))
    };
    let verdict = match () {
        _ if warnings.iter().any(names_other) => Verdict::Wrong,
        _ if is_control || warnings.iter().any(is_expected) => Verdict::Right,
        _ => Verdict::Missed,
    };
    let lines = recording
        .list("blame")
        .iter()
        .filter(|it| it["victim"] == truth["victim"] && it["culprit"] == truth["culprit"]);
    // Eight threads on one CPU also wait for each other, with or without a quota.
    let own_crowding =
        |line: &&Value| line["resource"] == "cpu" && line["culprit"] == line["victim"];
    let lost: f64 = lines
        .filter(|line| !own_crowding(line))
        .fold(0.0, |sum, it| sum + it["lost_ns"].as_f64().unwrap());
    let threads = if scenario == "quota" { 8.0 } else { 1.0 };
    let time = |field: &str| truth[field].as_f64().unwrap();
    Run {
        verdict,
        slowdown: time("troubled_ns_per_operation") / time("alone_ns_per_operation"),
        booked: lost / recording.duration_ns() / threads,
        report: recording.text(),
        truth,
    }
}

/// Only a run that failed to hurt its victim, and accused nobody else, is made again.
fn run_until_it_hurts(scenario: &str, more: &[&OsStr]) -> Run {
    let is_void = |run: &Run| run.verdict == Verdict::Missed && run.slowdown < LEAST_SLOWDOWN;
    let telling = (0..2).map(|_| run(scenario, more)).find(|run| !is_void(run));
    telling.unwrap_or_else(|| run(scenario, more))
}

fn assert_right(scenario: &str) {
    let run = run_until_it_hurts(&scenario.replace('_', "-"), &[]);
    assert_eq!(run.verdict, Verdict::Right, "slowed {:.2}x\n{}", run.slowdown, run.report);
    let object = run
        .report
        .lines()
        .find_map(|line| line.trim().strip_prefix("object: "))
        .unwrap_or_default();
    assert!(
        scenario != "smaps" || object.contains(" (PID "),
        "no process is behind the mmap_lock:\n{}",
        run.report
    );
}

/// A module with a test for each scenario, and their list.
macro_rules! judge {
    ($module:ident: $($(#[$attribute:meta])? $scenario:ident),*) => {
        mod $module {
            pub const SCENARIOS: &[&str] = &[$(stringify!($scenario)),*];
            $(
                #[test]
                $(#[$attribute])?
                fn $scenario() {
                    super::assert_right(stringify!($scenario));
                }
            )*
        }
    };
}

judge!(incident: lock, fadvise, dentry, crowding, quota, file_lock, daemon, network, ports, rules, volume, hook, pids, rtnl, mount, softirq, ipi, sandboxed, stalled);
judge!(control: lock_fixed, fadvise_fixed, path_search, quiet);
judge!(needs_a_guest:
    #[ignore = "runs in a guest: it needs memory pressure"] reclaim,
    #[ignore = "runs in a guest: it needs memory pressure"] eviction,
    #[ignore = "runs in a guest: it needs memory pressure"] oom_kill,
    #[ignore = "runs in a guest: it leaves dying cgroups"] zombies,
    #[ignore = "runs in a guest: it needs a journal of its own"] journal,
    #[ignore = "runs in a guest: it saturates a disk"] disk,
    #[ignore = "runs in a guest: it saturates a disk"] writeback,
    #[ignore = "runs in a guest: newer kernels read smaps without the lock"] smaps
);

/// The handlers alone are a fifth of it. The bounds leave room for a machine whose speed swings.
#[test]
fn a_storm_of_interrupts_is_booked_near_the_victims_own_loss() {
    let ratios = [0; 3].map(|_| run("ipi", &[])).map(|it| it.booked / (1.0 - 1.0 / it.slowdown));
    let [_, median, _] = quartiles(ratios);
    assert!((0.4..2.5).contains(&median), "{ratios:?}");
}

#[test]
fn forced_ssbd_gets_the_right_verdict() {
    if !skipped_for_want_of_ssbd() {
        assert_right("mitigation");
    }
}

#[test]
#[ignore = "runs in a guest: it exhausts the whole machine's memory"]
fn host_wide_reclaim_is_laid_on_who_allocates() {
    assert!(guest().is_some(), "this test changes the whole machine");
    // If kswapd keeps up, nobody reclaims directly.
    stdout(Command::new("sh").args(["-c", "chrt --idle --pid 0 $(pgrep -x kswapd0)"]));
    let directory = scratch();
    let [victim, glutton, bystander] = ["v", "a", "b"].map(Cgroup::new);
    // Holes in a file fill the page cache as fast as memory can be freed.
    let read_holes = |cgroup: &Cgroup, name: &str, script: &str| {
        std::fs::File::create(directory.path().join(name)).unwrap().set_len(64 << 30).unwrap();
        Process::spawn(cgroup.command("sh").args(["-c", script]).current_dir(directory.path()))
    };
    let _hog = bystander.play("hog", directory.path(), None);
    let _glutton = read_holes(
        &glutton,
        "large",
        "for i in 0 1 2 3; do dd if=large of=/dev/null bs=1M skip=${i}0000 2>/dev/null & done; wait",
    );
    let _victim = read_holes(&victim, "small", "exec dd if=small of=/dev/null bs=32 2>/dev/null");
    let stalls = || {
        let statistics = std::fs::read_to_string("/proc/vmstat").unwrap();
        let stalls = statistics.lines().filter(|line| line.starts_with("allocstall"));
        stalls.map(|line| line.split_once(' ').unwrap().1.parse::<f64>().unwrap()).sum::<f64>()
    };
    wait_until("memory runs out", || stalls() > 0.0);
    let recorder = Recorder::start(&["--probes", "reclaim,sched"]);
    let before = stalls();
    std::thread::sleep(std::time::Duration::from_secs(10));
    let stalled = stalls() - before;
    let recording = recorder.stop();

    let direct =
        || recording.list("blame").iter().filter(|line| line["detail"] == "direct reclaim");
    let sum = |field: &str, culprit: Option<&Cgroup>| -> f64 {
        let lines =
            direct().filter(|line| culprit.is_none_or(|it| line["culprit"] == it.path.as_str()));
        lines.map(|line| line[field].as_f64().unwrap()).sum()
    };
    assert_within(0.3, sum("events", None), stalled, "allocstall");
    assert!(
        sum("lost_ns", Some(&glutton)) > 0.6 * sum("lost_ns", None),
        "{:?}",
        direct().collect::<Vec<_>>()
    );
    assert_eq!(sum("lost_ns", Some(&bystander)), 0.0);
    assert!(direct().all(|line| line["culprit"].is_null() || line["basis"] == "inferred"));
}

/// By the demo's names: all, or those in `KPROF_TEST_SCENARIOS`.
fn chosen(scenarios: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = scenarios.iter().map(|name| name.replace('_', "-")).collect();
    if let Ok(only) = std::env::var("KPROF_TEST_SCENARIOS") {
        names.retain(|name| only.split(',').any(|it| it.replace('_', "-") == *name));
    }
    names
}

#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    let scenarios = match guest() {
        Some(_) => needs_a_guest::SCENARIOS.to_vec(),
        None if skipped_for_want_of_ssbd() => [incident::SCENARIOS, control::SCENARIOS].concat(),
        None => [incident::SCENARIOS, &["mitigation"], control::SCENARIOS].concat(),
    };
    let scenarios = chosen(&scenarios);
    let mut table = String::from(
        "| Scenario | Right | Wrong | Missed | Slowdown | Lost, by the victim | Lost, by kprof | Error |\n",
    );
    table += "|---|---|---|---|---|---|---|---|\n";
    let (rounds, mut right, mut wrong) = (setting("KPROF_TEST_ROUNDS", 5), 0, 0);
    for scenario in &scenarios {
        let runs: Vec<Run> = (0..rounds).map(|_| run(scenario, &[])).collect();
        let count = |verdict| runs.iter().filter(|run| run.verdict == verdict).count();
        let median = |figure: &dyn Fn(&Run) -> f64| quartiles(runs.iter().map(figure))[1];
        let lost = |run: &Run| 100.0 * (1.0 - 1.0 / run.slowdown);
        let place = guest().map(|series| format!(" ({series} guest)")).unwrap_or_default();
        let (good, bad, missed) =
            (count(Verdict::Right), count(Verdict::Wrong), count(Verdict::Missed));
        writeln!(
            table,
            "| `{scenario}`{place} | {good} | {bad} | {missed} | {:.2}x | {:.0}% | {:.0}% | {:+.0} points |",
            median(&|run| run.slowdown),
            median(&lost),
            median(&|run| 100.0 * run.booked),
            median(&|run| 100.0 * run.booked - lost(run)),
        )
        .unwrap();
        runs.iter()
            .filter(|run| run.verdict != Verdict::Right)
            .for_each(|run| eprintln!("{}", run.report));
        (right, wrong) = (right + good, wrong + bad);
    }
    println!("\n{table}");
    assert!(wrong == 0 && right as f64 >= 0.95 * rounds as f64 * scenarios.len() as f64);
}
