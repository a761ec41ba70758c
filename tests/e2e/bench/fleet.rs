//! `kubectl kprof offenders` on a large cluster.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::quartiles;
use crate::kubectl::stand_in::{ApiServer, reply, serve};
use crate::support::*;

/// Each simulated agent has 110 of 3,000 owners, and takes as long as it is told to.
#[test]
#[ignore = "make bench"]
fn offenders_of_500_agents() {
    for delay_ms in [0, 1000] {
        let (api, directory) = (ApiServer::start(), scratch());
        for node in 0..500u64 {
            let offender = |rank: u64| {
                json!({
                    "namespace": "ns", "name": format!("Deployment/d{}", if rank == 0 { 0 } else { (109 * node + rank) % 2999 + 1 }),
                    "caused_ns": {"cpu": 1_000_000_000 / (rank + 1), "lock": 1000}, "denials": 0, "episodes": u64::from(rank == 0),
                    "victims": [{"namespace": "ns", "name": format!("Deployment/v{}", node % 50)}],
                    "cpu_ns": 1000, "active_ns": 2000, "memory_bytes": 1 << 30,
                })
            };
            let answer = json!({"recorded_ns": u64::MAX, "offenders": Vec::from_iter((0..110).map(offender))}).to_string();
            let agent = serve(move |_, stream| {
                std::thread::sleep(Duration::from_millis(delay_ms));
                reply(stream, 200, &answer);
            });
            api.add_agent(&format!("node-{node}"), &agent);
        }
        let plugin = api.plugin(directory.path(), &[]);
        let runs = [0; 3].map(|_| {
            let mut timed = Command::new("time");
            timed.args(["-f", "%e %M", "-o", "cost"]).arg(plugin.get_program()).args([
                "offenders",
                "--kubeconfig",
                "kubeconfig",
            ]);
            let report = stdout(timed.env_clear().current_dir(directory.path()));
            assert!(
                report.contains("d0 hurts whatever it lands beside, on 500 of the 500 nodes"),
                "{report}"
            );
            let cost = std::fs::read_to_string(directory.path().join("cost")).unwrap();
            Vec::from_iter(cost.split_whitespace().map(|it| it.parse::<f64>().unwrap()))
        });
        let [seconds, kibibytes] =
            [0, 1].map(|column| quartiles(runs.iter().map(|run| run[column]))[1]);
        println!(
            "\n500 agents that take {delay_ms} ms each: {seconds:.2} s, {:.0} MiB",
            kibibytes / 1024.0
        );
    }
}
