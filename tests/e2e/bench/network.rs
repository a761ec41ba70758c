//! What the hooks on packets cost while they are attached, and the look for a backlog while they rest.

use std::process::Command;

use super::{Programs, entry_ns};
use crate::network::node::Node;
use crate::support::*;

#[test]
#[ignore = "make bench"]
fn iperf3_over_veth() {
    let (node, entry_ns) = (Node::new(""), entry_ns());
    let gigabits = || {
        node.count("SHOP", "iperf3 -c 10.0.4.2 -t 1 -J | jq .end.sum_received.bits_per_second")
            / 1e9
    };
    let mut in_programs = Vec::new();
    let rounds = Vec::from_iter((0..setting("KPROF_BENCH_ROUNDS", 15)).map(|_| {
        let alone = gigabits();
        let _recorder = Recorder::start(&["--exact", "--probes", "network"]);
        let slower = 100.0 * (1.0 - gigabits() / alone);
        let programs = Programs::during(|| _ = gigabits());
        in_programs.push(100.0 * (programs.ns() + programs.runs() * entry_ns) / programs.length_ns);
        (alone, slower)
    }));
    let ([_, alone, _], [low, median, high]) =
        (quartiles(rounds.iter().map(|it| it.0)), quartiles(rounds.iter().map(|it| it.1)));
    let in_programs = quartiles(in_programs)[1];
    println!(
        "\niperf3 at {alone:.1} Gbit/s loses {median:.1}% ({low:.0} to {high:.0}); the programs take {in_programs:.1}% of a CPU"
    );
}

#[test]
#[ignore = "make bench"]
fn a_look_over_250_namespaces() {
    let sweep_us = |probes| {
        let recording = record(&["--probes", probes, "--program-stats", "-d", "5s"]);
        recording.json["cost"]["programs"]["task_sweep"]["run_ns"].as_f64().unwrap() / 5e3
    };
    let pod = "ip link add eth0 up type veth peer name peer; echo; exec sleep 9999";
    let _pods = Vec::from_iter(
        (0..250).map(|_| started(Command::new("unshare").args(["-n", "sh", "-c", pod]))),
    );
    println!(
        "\nThe look over 250 namespaces takes {:.0} µs a second",
        sweep_us("cpu,network") - sweep_us("cpu")
    );
}
