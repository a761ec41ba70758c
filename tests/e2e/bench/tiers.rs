//! What the function probes do for one operation. A guest can count that, though not time it.

use std::process::Command;

use super::Programs;
use crate::agent::harness::Agent;
use crate::support::*;

const OPERATIONS: u32 = 2000;

#[test]
#[ignore = "make bench, in a guest"]
fn runs_and_instructions() {
    let directory = scratch();
    let loads = [
        ("stat of a path of four names", "os.stat('a/b/c/d')"),
        ("posix_fadvise", "os.posix_fadvise(log, 0, 0, os.POSIX_FADV_DONTNEED)"),
    ];
    std::fs::create_dir_all(directory.path().join("a/b/c/d")).unwrap();
    let measure = |who: &str, tier: &str| {
        for (name, operation) in loads {
            let script = format!(
                "import os, signal\nlog = os.open('log', os.O_RDWR | os.O_CREAT)\n\
                 signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\nprint(flush=True)\n\
                 signal.sigwait([signal.SIGUSR1])\nfor _ in range({OPERATIONS}): {operation}\nprint(0, flush=True)"
            );
            let mut load = started(
                Command::new("/usr/bin/python3")
                    .args(["-c", &script])
                    .current_dir(directory.path()),
            );
            let programs = Programs::during(|| _ = load.ask()).all.into_iter();
            let programs =
                programs.filter(|it| it.name.starts_with("d_") || it.name.starts_with("fadvise"));
            let each =
                programs.map(|it| (it.runs / f64::from(OPERATIONS), it)).filter(|it| it.0 >= 0.5);
            let cells =
                each.map(|(runs, it)| format!("`{}` {runs:.1} x {}", it.name, it.instructions));
            println!("| {who} | {tier} | {name} | {} |", cells.collect::<Vec<_>>().join(", "));
        }
    };
    println!("\nRuns an operation x instructions in the program");
    for tier in ["fentry", "kprobe"] {
        let probes = ["--tier", tier, "--probes", "cpu,dentry,fadvise", "--max-overhead", "100"];
        let recorder = Recorder::start(&probes);
        measure("record", tier);
        drop(recorder);
        let data = scratch();
        let agent = Agent::start(data.path(), &probes);
        agent.await_seconds(15);
        measure("agent", tier);
    }
}
