//! kprof holds a process's `mmap_lock` while it reads its mappings.

use crate::agent::harness::{Agent, agent_command};
use crate::support::*;

type Starve = fn(&Cgroup);

#[test]
#[ignore = "make bench"]
fn a_workloads_worst_stall() {
    let [workload, rival] = ["v", "a"].map(Cgroup::new);
    let mut mapper = started(&mut on_cpu(workload.program("mapper.c", "30000".as_ref(), &[]), 0));
    let ways: [(&str, Starve); 3] = [
        ("Free", |_| {}),
        ("Limited to 5% of a CPU", |it| it.set_cpu_quota(5000)),
        ("With the least weight", Cgroup::set_least_cpu_weight),
    ];
    let watch = |mapper: &mut Process, name: &str| {
        mapper.ask();
        sleep_seconds(20);
        println!("| {name} | {:.1} ms |", mapper.ask() / 1e6);
    };
    println!("\n| The agent, beside a hog | Longest `mmap` and `munmap` |\n|---|---|");
    let _hog = rival.play("hog", "/".as_ref(), Some(1));
    watch(&mut mapper, "None");
    for (name, starve) in ways {
        let (directory, own) = (scratch(), Cgroup::new("agent"));
        let mut command = agent_command(on_cpu(own.command(KPROF), 1), directory.path());
        // The agent is to meet it only once it is starved.
        mapper.signal(libc::SIGSTOP);
        let _agent = Agent::spawn(&mut command, directory.path());
        starve(&own);
        mapper.signal(libc::SIGCONT);
        watch(&mut mapper, name);
    }
}
