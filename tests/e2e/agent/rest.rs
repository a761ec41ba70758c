//! The agent's hooks rest until someone loses time.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::harness::*;
use crate::corpus::cases::spin;
use crate::corpus::clock::{Clock, Protocol};
use crate::support::*;

/// The programs that the kernel says the agent has attached.
fn attached(agent: &Agent) -> BTreeSet<String> {
    let infos = std::fs::read_dir(format!("/proc/{}/fdinfo", agent.process.0.id())).unwrap();
    let infos = infos.filter_map(|it| std::fs::read_to_string(it.ok()?.path()).ok());
    let links: Vec<String> = infos.filter(|it| it.contains("link_id")).collect();
    let is_linked = |id| links.iter().any(|it| it.contains(&format!("prog_id:\t{id}\n")));
    let programs = aya::programs::loaded_programs().flatten().filter(|it| is_linked(it.id()));
    programs.map(|it| it.name_as_str().unwrap().into()).collect()
}

pub fn await_attached(agent: &Agent, program: &str, is_attached: bool) {
    wait_until("the hook comes or goes", || {
        sleep_seconds(1);
        attached(agent).contains(program) == is_attached
    });
}

fn await_rest(agent: &Agent) {
    let hot = [
        "sched_switched",
        "task_waking",
        "softirq_raised",
        "fadvise_enter",
        "d_rcu_fentry",
        "disk_submitted",
    ];
    wait_until("the hot paths have no hooks", || {
        let attached = attached(agent);
        !hot.iter().any(|it| attached.contains(*it))
    });
}

fn warning(agent: &Agent, id: &str, culprit: &Cgroup) -> Value {
    let report = agent.json("/api/v1/report");
    let is_it = |it: &&Value| {
        it["id"] == id && it["culprit"] == culprit.path.as_str() && it["severity"] != "info"
    };
    let found = report["findings"].as_array().unwrap().iter().find(is_it).cloned();
    found.unwrap_or_else(|| panic!("no {id}: {}", agent.get("/api/v1/profile?format=text").text()))
}

#[test]
fn five_seconds_of_crowding_are_booked_whole_and_the_hooks_go_again() {
    let (directory, all) = (scratch(), Cgroup::new("all"));
    let [victim, culprit, bystander] = ["v", "a", "b"].map(|it| all.bare_child(it));
    let worker = victim.play("hog", directory.path(), Some(0));
    let hogs = culprit.play("three-hogs", directory.path(), Some(0));
    hogs.signal(libc::SIGSTOP);
    let agent =
        Agent::spawn(&mut agent_command(on_cpu(kprof(&[]), 1), directory.path()), directory.path());
    agent.await_seconds(1);
    await_rest(&agent);

    let (busy, (_, before)) =
        (bystander.play("hog", directory.path(), Some(1)), worker.schedstat());
    hogs.signal(libc::SIGCONT);
    sleep_seconds(5);
    assert!(attached(&agent).contains("sched_switched"));
    hogs.signal(libc::SIGSTOP);
    let waited = worker.schedstat().1 - before;
    drop(busy);
    await_rest(&agent);

    let finding = warning(&agent, "cpu-crowding", &culprit);
    assert_within(
        0.1,
        finding["lost_ns"].as_f64().unwrap(),
        waited,
        "the wait, with its first second",
    );
    let report = agent.json("/api/v1/report");
    let lines = report["blame"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["victim"] == victim.path.as_str());
    assert!(lines.clone().all(|it| it["culprit"] != bystander.path.as_str()));
    assert!(
        lines.clone().any(|it| it["culprit"] == culprit.path.as_str() && it["basis"] == "inferred")
    );
    assert!(report["rests"].as_array().unwrap().iter().any(|it| it["probe"] == "sched"));
    assert!(agent.get("/api/v1/profile?format=text&full=true").text().contains("last attached at"));
}

#[test]
fn a_stall_of_40_ms_in_each_second_is_named_and_a_job_that_asked_to_wait_is_no_victim() {
    let (directory, all) = (scratch(), Cgroup::new("all"));
    let [service, neighbour, job] = ["v", "a", "b"].map(|it| all.bare_child(it));
    let redis = Server::Redis.start(&service, Some(0), directory.path());
    let agent =
        Agent::spawn(&mut agent_command(on_cpu(kprof(&[]), 1), directory.path()), directory.path());
    let on_its_cpu = |cgroup: &Cgroup, script: &str| {
        Process::spawn(&mut shell(on_cpu(cgroup.command("sh"), 0), directory.path(), script))
    };
    let clock = Clock::Service { protocol: Protocol::Redis, port: redis.port, rate: 500 };
    let p99 = |seconds| clock.measure(Duration::from_secs(seconds))["p99_ns"].as_f64().unwrap();
    await_rest(&agent);
    let alone = p99(2);
    let stalling = on_its_cpu(&neighbour, &format!("exec chrt --fifo 1 {}", spin(40, 960)));
    let slowdown = p99(7) / alone;
    drop(stalling);
    let busy = on_its_cpu(&neighbour, "exec sha256sum /dev/zero");
    let yielding = on_its_cpu(&job, "exec chrt --idle 0 sha256sum /dev/zero");
    agent.await_seconds(4);
    drop((busy, yielding));

    let finding = warning(&agent, "cpu-crowding", &neighbour);
    assert!(slowdown > 5.0, "{slowdown}");
    assert_eq!(finding["victims"], serde_json::json!([service.path]));
    assert!(finding["longest_stall_ns"].as_f64().unwrap() > 15e6, "{finding}");
    assert!(finding["slowdown"].as_f64().unwrap() > 5.0, "{finding}");
}

/// The verifier skips the cheap signals unless they are on, so every kernel must run this.
#[test]
fn an_agent_at_rest_wakes_for_a_wait() {
    let (directory, [victim, culprit]) = (scratch(), ["v", "a"].map(Cgroup::new));
    let agent = Agent::start(
        directory.path(),
        &["--probes", "cpu,sched,file-lock,dentry,fadvise", "--max-overhead", "100"],
    );
    assert!(!agent.log().contains("refused the program"), "{}", agent.log());
    await_rest(&agent);
    let _hogs = [&victim, &culprit]
        .map(|it| Process::spawn(on_cpu(it.command("sh"), 0).args(["-c", "while :; do :; done"])));
    wait_until("the hooks name the culprit", || {
        sleep_seconds(1);
        let report = agent.json("/api/v1/report");
        let is_it = |it: &Value| {
            it["victim"] == victim.path.as_str()
                && it["culprit"] == culprit.path.as_str()
                && it["basis"] == "measured"
        };
        report["blame"].as_array().unwrap().iter().any(is_it)
    });
}

#[test]
#[ignore = "runs in a guest: it replaces the machine's scheduler"]
fn under_sched_ext_it_wakes_too() {
    in_guest(&format!(
        "clang -target bpf -g -O2 -c {:?} -o /run/fifo.o",
        repository("tests/programs/fifo.bpf.c")
    ));
    let mut object =
        libbpf_rs::ObjectBuilder::default().open_file("/run/fifo.o").unwrap().load().unwrap();
    let _scheduler = object.maps_mut().next().unwrap().attach_struct_ops().unwrap();
    in_guest("grep -qx enabled /sys/kernel/sched_ext/state");
    an_agent_at_rest_wakes_for_a_wait();
}

#[test]
fn exact_keeps_every_hook() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--exact"]);
    agent.await_seconds(1);
    assert!(attached(&agent).contains("sched_switched"));
    assert_eq!(agent.json("/api/v1/report")["rests"], Value::Array(vec![]));
}

/// Runs the demo beside an agent at rest. The demo's own recordings are another process's.
fn agent_names(scenario: &str, files: &Path) -> Result<(), String> {
    let directory = scratch();
    let agent =
        Agent::spawn(&mut agent_command(on_cpu(kprof(&[]), 1), directory.path()), directory.path());
    await_rest(&agent);
    let mut demo: Command = kprof(&[
        "demo",
        scenario,
        "--json",
        "--probes",
        "cpu",
        "-d",
        "5s",
        "-o",
        "/dev/null",
        "--dir",
    ]);
    let truth: Value = serde_json::from_str(&stdout(demo.arg(files))).unwrap();
    agent.await_seconds(2);
    let report = agent.json("/api/v1/report");
    let is_it = |it: &Value| {
        it["id"] == truth["expected_finding"]
            && it["culprit"] == truth["culprit"]
            && it["severity"] != "info"
    };
    let is_named = report["findings"].as_array().unwrap().iter().any(is_it);
    is_named
        .then_some(())
        .ok_or_else(|| format!("{scenario}: {}", agent.get("/api/v1/profile?format=text").text()))
}

fn assert_named(scenarios: &[&str], files: &Path) {
    let missed: Vec<String> =
        scenarios.iter().filter_map(|it| agent_names(it, files).err()).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn signals_wake_the_hooks_for_interrupts_and_fadvise() {
    assert_named(&["softirq", "fadvise"], scratch().path());
}

#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    if guest().is_some() {
        let disk = Filesystem::new("ext4", &capped_device());
        return assert_named(&["disk", "writeback", "journal", "eviction"], disk.path());
    }
    let scenarios =
        ["lock", "dentry", "quota", "file-lock", "pids", "rtnl", "mount", "ipi", "stalled"];
    assert_named(&scenarios, scratch().path());
}
