use std::ffi::OsStr;
use std::fs;
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::harness::*;
use crate::support::*;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn a_short_incident_is_one_episode_with_its_times_everywhere() {
    let (directory, [victim, culprit]) = (scratch(), ["v", "a"].map(Cgroup::new));
    let _victim = victim.play("uploader", directory.path(), Some(0));
    let lister = culprit.play("lister", directory.path(), Some(1));
    lister.signal(libc::SIGSTOP);
    let agent = Agent::start(directory.path(), &["--cgroup", &victim.path]);
    agent.await_seconds(8);
    let began = now();
    lister.signal(libc::SIGCONT);
    sleep_seconds(5);
    lister.signal(libc::SIGSTOP);
    let ended = now();
    wait_until("it logs the end", || {
        agent.log().contains("episode ends: critical lock-holder: a made v wait")
    });
    assert!(agent.log().contains("episode starts"));

    let ask = |command: &str, more: &[&str]| {
        let mut reader = kprof(&[command, "--agent", &agent.address, "--token-file"]);
        stdout(reader.arg(directory.path().join("token")).args(more))
    };
    let by_command: Value =
        serde_json::from_str(&ask("report", &["--since", "1h", "--format", "json"])).unwrap();
    let listed = agent.json(&format!("/api/v1/episodes?from=-1h&cgroup={}", culprit.path));
    let name = culprit.path.rsplit('/').next().unwrap();
    assert_eq!(
        agent.json(&format!("/api/v1/episodes?cgroup={name}"))["episodes"][0]["id"],
        listed["episodes"][0]["id"]
    );
    assert_eq!(listed["episodes"].as_array().unwrap().len(), 1, "{listed}");
    for finding in [
        &agent.json("/api/v1/report")["findings"][0],
        &by_command["findings"][0],
        &listed["episodes"][0],
    ] {
        assert_eq!([&finding["severity"], &finding["culprit"]], ["critical", &culprit.path]);
        for (field, truth) in [("start_unix_ns", began), ("end_unix_ns", ended)] {
            assert!(
                (finding[field].as_f64().unwrap() / 1e9 - truth).abs() <= 1.0,
                "{field} is not {truth} in {finding}"
            );
        }
        assert_eq!(finding["processes"][0]["pid"], lister.0.id());
    }
    let cut = &agent.json(&format!("/api/v1/episodes?to={}&cgroup={}", began + 2.0, culprit.path))
        ["episodes"][0];
    assert!(cut["goes_on"] == true && cut["lost_ns"].as_f64().unwrap() < 3.2e9, "{cut}");
    assert!(ask("report", &["--since", "-1h"]).contains(", worst at "));
    let change = ask(
        "diff",
        &["--since", &began.to_string(), "--until", &ended.to_string(), "--earlier", "7s"],
    );
    assert!(change.starts_with("v is worse: lost "), "{change}");
    assert!(change.contains("\nnew    critical  a made v wait"), "{change}");
    assert!(
        refusal(&mut kprof(&["report", "--agent", &agent.address]), 1).contains("--token-file")
    );
    let address = agent.address.clone();
    agent.stop();
    assert!(
        refusal(&mut kprof(&["report", "--agent", &address]), 1).contains("cannot reach an agent")
    );
}

fn with_file_limit(limit: u32) -> Command {
    let mut launcher = Command::new("prlimit");
    launcher.args([&format!("--nofile={limit}"), KPROF]);
    launcher
}

#[test]
fn idle_clients_take_no_descriptor_that_collection_needs() {
    let directory = scratch();
    let agent =
        Agent::spawn(&mut agent_command(with_file_limit(600), directory.path()), directory.path());
    agent.await_seconds(1);
    let address = agent.address.parse().unwrap();
    let idle = (0..450).map_while(|_| {
        TcpStream::connect_timeout(&address, std::time::Duration::from_millis(50)).ok()
    });
    let idle: Vec<TcpStream> = idle.collect();
    sleep_seconds(2);
    assert!(fs::read_dir(format!("/proc/{}/fd", agent.process.0.id())).unwrap().count() < 450);
    drop(idle);
    agent.await_seconds(1);
    assert_eq!(agent.json("/api/v1/report")["gaps"], serde_json::json!([]));
    agent.stop();
    let mut record = with_file_limit(100);
    assert!(
        refusal(record.args(["record", "-d", "1s", "-o"]).arg(directory.path().join("out")), 1)
            .contains("ulimit -n")
    );
}

#[test]
fn it_says_what_it_took_the_retention_for_and_outlives_its_directory() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--probes", "cpu", "--retention", "1M"]);
    assert!(agent.log().contains("Keeping 60 s of history (1M is a minute"), "{}", agent.log());
    agent.await_seconds(2);
    let recorded_ns = agent.recorded_ns();
    fs::rename(directory.path().join("data"), directory.path().join("gone")).unwrap();
    fs::remove_dir_all(directory.path().join("gone")).unwrap();
    wait_until("it is back", || agent.log().contains("written there again"));
    assert!(
        refusal(&mut agent_command(kprof(&[]), directory.path()), 1)
            .contains("another kprof agent")
    );
    agent.stop();
    assert!(Agent::start(directory.path(), &["--probes", "cpu"]).recorded_ns() >= recorded_ns);
}

#[test]
fn cgroups_that_differ_only_far_along_or_outside_utf_8_stay_apart() {
    let parent = Cgroup::new(&vec!["x".repeat(250); 4].join("/"));
    let (short, recorder) = (Cgroup::new("short"), Recorder::start(&["--probes", "cpu"]));
    let names: [(&Cgroup, &[u8]); 4] =
        [(&parent, b"one"), (&parent, b"two"), (&short, b"a\xfe"), (&short, b"a\xff")];
    for (above, name) in names {
        let directory = above.directories[0].join(OsStr::from_bytes(name));
        fs::create_dir(&directory).unwrap();
        let mut busy = Command::new("timeout");
        join_on_start(
            busy.args(["0.2", "sh", "-c", "while :; do :; done"]),
            std::slice::from_ref(&directory),
        );
        busy.status().unwrap();
        wait_until("it is empty", || fs::remove_dir(&directory).is_ok());
    }
    let recording = recorder.stop();
    for start in [&parent.path[..1000], &format!("{}/", short.path)] {
        let beneath = recording
            .list("workloads")
            .iter()
            .filter(|it| it["cgroup"].as_str().unwrap().starts_with(start));
        assert_eq!(beneath.count(), 2, "{}", recording.text());
    }
}

#[test]
fn time_in_which_it_was_paused_or_down_is_a_gap_in_every_answer() {
    let directory = scratch();
    let start = || Agent::start(directory.path(), &["--probes", "cpu"]);
    let agent = start();
    agent.await_seconds(2);
    let whole = agent.json("/api/v1/episodes");
    assert!(whole["complete"] == true && whole["gaps"] == serde_json::json!([]), "{whole}");
    assert_eq!(agent.json("/api/v1/episodes?from=1&to=2")["complete"], false);
    for route in ["episodes", "report", "profile", "offenders"] {
        for name in ["cgroup=no-such-name", "cgroup=/no/such", "victim=no-such-name"] {
            assert_eq!(agent.get(&format!("/api/v1/{route}?{name}")).status, 404, "{route}?{name}");
        }
    }

    let paused = now();
    agent.process.signal(libc::SIGSTOP);
    sleep_seconds(7);
    agent.process.signal(libc::SIGCONT);
    let resumed = now();
    assert_eq!(agent.json("/api/v1/episodes")["complete"], false);
    wait_until("it records again", || {
        agent.json("/api/v1/info")["newest_unix"].as_f64().unwrap() > resumed + 1.0
    });
    let stopped = now();
    agent.stop();
    sleep_seconds(3);
    let agent = start();
    let restarted = now();
    agent.await_seconds(2);

    assert_eq!(agent.json("/api/v1/episodes")["complete"], false);
    for route in ["episodes", "report", "offenders"] {
        let answer = agent.json(&format!("/api/v1/{route}?from=-1h"));
        let gaps = answer["gaps"].as_array().unwrap().iter();
        let ends = gaps.flat_map(|it| {
            ["start_unix_ns", "end_unix_ns"].map(|end| it[end].as_f64().unwrap() / 1e9)
        });
        let (ends, truth) = (Vec::from_iter(ends), [paused, resumed, stopped, restarted]);
        assert!(
            ends.len() == 4 && ends.iter().zip(truth).all(|(end, truth)| (end - truth).abs() < 1.5),
            "{route} has {ends:?} for {truth:?}"
        );
    }
    assert_eq!(agent.json(&format!("/api/v1/episodes?from={}", restarted + 0.5))["complete"], true);
}
