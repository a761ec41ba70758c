use std::collections::VecDeque;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::memory_mib;
use crate::agent::harness::Agent;
use crate::support::*;

const CGROUPS: usize = 500;

/// CPU seconds of a process and the children that it has reaped.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// Every cgroup spins. Each second two are replaced, and ten short processes come and go.
#[test]
#[ignore = "make bench-agent"]
fn beside_500_busy_cgroups() {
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
    let mut command = kprof(&["agent", "--listen", "127.0.0.1:0", "--data-dir"]);
    let agent = Process::spawn(command.arg(directory.path()).stdout(Stdio::null()));
    let (pid, jobs) = (agent.0.id(), Cgroup::new("jobs"));

    println!(
        "\n| Minute | CPU, of one core | Memory with BPF maps: median | Peak | Open files | History |"
    );
    println!("|---|---|---|---|---|---|");
    for minute in 1..=setting("KPROF_BENCH_MINUTES", 20) {
        let (began, cpu) = (Instant::now(), cpu_seconds(pid));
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
            memory.push(memory_mib(pid));
            std::thread::sleep(Duration::from_secs(1).saturating_sub(second.elapsed()));
        }
        let share = 100.0 * (cpu_seconds(pid) - cpu) / began.elapsed().as_secs_f64();
        let peak = memory.iter().copied().fold(0.0, f64::max);
        let [_, median, _] = quartiles(memory);
        let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let stored = fs::read_dir(directory.path()).unwrap().flatten().flat_map(|it| it.metadata());
        let history = stored.map(|it| it.len()).sum::<u64>() as f64 / 1048576.0;
        println!(
            "| {minute} | {share:.2}% | {median:.1} MiB | {peak:.1} MiB | {files} | {history:.1} MiB |"
        );
    }
    println!("{} cgroups were replaced", serial - CGROUPS);
    fleet.iter().for_each(|(process, _)| process.signal(libc::SIGKILL));
}

#[test]
#[ignore = "make bench"]
fn ten_live_tabs() {
    let directory = scratch();
    let cgroups: Vec<Cgroup> = (0..100).map(|n| Cgroup::new(&n.to_string())).collect();
    let _busy: Vec<_> = cgroups.iter().map(|it| it.repeat(directory.path(), "sleep 0.5")).collect();
    let agent = Agent::start(directory.path(), &[]);
    let threads = format!("/proc/{}/task", agent.process.0.id());
    let cpu_ns = || -> f64 {
        let accounts = std::fs::read_dir(&threads)
            .unwrap()
            .filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        accounts.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let share_with = |tabs: usize| {
        let (began, before) = (std::time::Instant::now(), cpu_ns());
        for _ in 0..15 {
            (0..tabs).for_each(|_| {
                ["info", "profile?format=ui&last=300"]
                    .iter()
                    .for_each(|it| _ = agent.get(&format!("/api/v1/{it}")))
            });
            sleep_seconds(2);
        }
        100.0 * (cpu_ns() - before) / began.elapsed().as_nanos() as f64
    };
    let [_, alone, watched] = [1, 0, 10].map(share_with);
    let gaps = &agent.json("/api/v1/report")["gaps"];
    println!(
        "\nThe agent takes {alone:.1}% of a CPU alone, and {watched:.1}% with ten tabs; gaps: {gaps}"
    );
}
