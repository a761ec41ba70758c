//! Benchmarks. They print figures and judge none.

mod accounts;
mod agent;
mod disk;
mod fleet;
mod network;
mod overhead;
mod peers;
mod starved;
mod tables;
mod tiers;

use std::time::Instant;

use crate::support::*;
use accounts::*;

#[test]
#[ignore = "make bench"]
fn start() {
    let time_one = |_| {
        let began = Instant::now();
        let _recorder = Recorder::start(&[]);
        began.elapsed().as_secs_f64()
    };
    let [low, median, high] = quartiles((0..9).map(time_one));
    println!("\nStart of record to sampling: {median:.2} s ({low:.2} to {high:.2})");
}

/// With every sample getting a stack, the sampler's time grows by that of the walk.
#[test]
#[ignore = "make bench"]
fn script_frames() {
    let sample_ns = |depth: &str| {
        let (cgroup, script) =
            (Cgroup::new("script"), repository("tests/programs/stacks/spool.py"));
        let _running =
            started(cgroup.command("/usr/bin/python3").arg(script).args(["advise", "", depth]));
        let recording = record(&["--probes", "cpu", "--program-stats", "-F", "299", "-d", "4s"]);
        let samples: u64 =
            recording.stacks("cpu", &cgroup).iter().map(|(_, samples)| samples).sum();
        recording.json["cost"]["bpf_ns"].as_f64().unwrap() / samples as f64
    };
    let mut extra = [0; 3].map(|_| sample_ns("50") - sample_ns("0"));
    extra.sort_by(f64::total_cmp);
    println!("\n50 more Python frames add {extra:.0?} ns of BPF time to a stack");
}
