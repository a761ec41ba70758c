use std::collections::VecDeque;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::memory_mib;
use crate::agent::harness::Agent;
use crate::support::*;

const CGROUPS: usize = 500;

#[test]
#[ignore = "make bench-agent"]
fn beside_500_busy_cgroups() {
    keep_a_fleet_busy(true);
}

#[test]
#[ignore = "make bench-agent"]
fn the_same_with_no_agent() {
    keep_a_fleet_busy(false);
}

/// Every cgroup spins. Each second two are replaced, and ten short processes come and go.
fn keep_a_fleet_busy(has_agent: bool) {
    assert!(guest().is_some(), "hundreds of busy tasks need a guest, which keeps a console");
    let (directory, parent) = (scratch(), Cgroup::new("fleet"));
    parent.child("warm-up").enable_controllers();
    let mut serial = 0;
    let mut start_one = || {
        serial += 1;
        let cgroup = parent.child(&format!("service-{serial}"));
        (Process::spawn(cgroup.command("sh").args(["-c", "while :; do :; done"])), cgroup)
    };
    // They are held back until all exist, or each would take a turn on the CPU to start.
    let mut fleet: VecDeque<_> =
        (0..CGROUPS).map(|_| start_one()).inspect(|(it, _)| it.signal(libc::SIGSTOP)).collect();
    fleet.iter().for_each(|(process, _)| process.signal(libc::SIGCONT));
    let mut agent = has_agent.then(|| {
        let mut command = kprof(&["agent", "--listen", "127.0.0.1:0", "--data-dir"]);
        Process::spawn(command.arg(directory.path()).stdout(Stdio::null()))
    });
    let (pid, jobs) = (agent.as_ref().map(|it| it.0.id()), Cgroup::new("jobs"));

    println!("\n| Minute | Memory with BPF maps: median | Peak | Open files | History |");
    println!("|---|---|---|---|---|");
    for minute in 1..=setting("KPROF_BENCH_MINUTES", 15) {
        let began = Instant::now();
        let mut memory = Vec::new();
        while began.elapsed() < Duration::from_secs(60) {
            let second = Instant::now();
            std::thread::scope(|scope| {
                for ended in fleet.drain(..2).collect::<Vec<_>>() {
                    scope.spawn(|| drop(ended));
                }
                fleet.extend([start_one(), start_one()]);
            });
            (0..10).for_each(|_| _ = stdout(jobs.command("ls").arg("/usr")));
            memory.extend(pid.map(memory_mib));
            std::thread::sleep(Duration::from_secs(1).saturating_sub(second.elapsed()));
        }
        let Some(pid) = pid else { continue };
        let peak = memory.iter().copied().fold(0.0, f64::max);
        let [_, median, _] = quartiles(memory);
        let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let stored = fs::read_dir(directory.path()).unwrap().flatten().flat_map(|it| it.metadata());
        let history = stored.map(|it| it.len()).sum::<u64>() as f64 / 1048576.0;
        println!("| {minute} | {median:.1} MiB | {peak:.1} MiB | {files} | {history:.1} MiB |");
    }
    println!("{} cgroups were replaced", serial - CGROUPS);
    fleet.iter().for_each(|(process, _)| process.signal(libc::SIGKILL));
    assert!(agent.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()), "the agent ended");
}

#[test]
#[ignore = "make bench"]
fn ten_live_tabs() {
    let directory = scratch();
    let cgroups: Vec<Cgroup> = (0..100).map(|n| Cgroup::new(&n.to_string())).collect();
    let _busy: Vec<_> = cgroups.iter().map(|it| it.repeat(directory.path(), "sleep 0.5")).collect();
    let mut command = kprof(&["agent", "--listen", "127.0.0.1:0", "--data-dir"]);
    let agent = Agent::spawn(command.arg(directory.path().join("data")), directory.path());
    let threads = format!("/proc/{}/task", agent.process.0.id());
    let cpu_ns = || -> f64 {
        let accounts = std::fs::read_dir(&threads)
            .unwrap()
            .filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        accounts.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let share_with = |tabs: usize| {
        let (began, before) = (std::time::Instant::now(), cpu_ns());
        for _ in 0..6 {
            let screens = ["last=300&stacks=0", "last=60&stacks=0", "last=300"].into_iter().cycle();
            for screen in screens.take(tabs) {
                agent.get("/api/v1/info");
                agent.get(&format!("/api/v1/profile?format=ui&{screen}"));
            }
            sleep_seconds(10);
        }
        100.0 * (cpu_ns() - before) / began.elapsed().as_nanos() as f64
    };
    sleep_seconds(180);
    let [alone, _, watched] = [0, 3, 10].map(share_with);
    let gaps = &agent.json("/api/v1/report")["gaps"];
    println!(
        "\nThe agent takes {alone:.1}% of a CPU alone, and {watched:.1}% with ten tabs; gaps: {gaps}"
    );
}
