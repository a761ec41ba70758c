//! Makes the fixtures of `agent/attribute/tests/replay.rs` and `agent/control/tests.rs`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::*;

/// The first two never reach the rates that make a storm or a flood, and the others take minutes.
const TOO_SLOW_WHEN_EMULATED: [&str; 4] = ["fadvise", "dentry", "mount", "sandboxed"];

/// Leaves out what tells of the machine, and what no verdict needs.
pub fn scrub(window: &mut Value, demo: &str) {
    window["host"]["name"] = json!("host");
    window["cost"]["programs"] = json!({});
    window["controls"].as_object_mut().unwrap().retain(|path, _| path.starts_with(demo));
    let mut ours = Vec::new();
    for (id, cgroup) in window["cgroups"].as_object_mut().unwrap() {
        match cgroup["path"].as_str() {
            Some(path) if path.starts_with(demo) => ours.push(id.parse::<u64>().unwrap()),
            None | Some("/") => {}
            Some(_) => {
                let name = json!(format!("/other-{id}"));
                cgroup["identity"]["cgroup"] = name.clone();
                cgroup["identity"]["name"] = name.clone();
                cgroup["path"] = name;
            }
        }
    }
    for slice in window["slices"].as_array_mut().unwrap() {
        let samples = slice["samples"].as_array_mut().unwrap();
        samples.retain(|sample| ours.contains(&sample["cgroup"].as_u64().unwrap()));
        for stack in samples.iter_mut().map(|sample| &mut sample["stack"]) {
            stack["path"] = json!(stack["path"].as_str().and_then(|path| path.rsplit('/').next()));
            stack["hints"] = json!([]);
            for frame in stack["frames"].as_array_mut().unwrap() {
                let frame = frame.as_object_mut().unwrap();
                frame.retain(|field, _| {
                    !["module", "build_id", "file", "line"].contains(&field.as_str())
                });
            }
        }
    }
}

#[test]
#[ignore = "make windows"]
fn every_scenario_that_runs_here() {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let series: Vec<&str> = release.split(['.', '-']).take(2).collect();
    let folder = PathBuf::from(std::env::var("KPROF_TEST_SHARE").unwrap()).join(series.join("."));
    fs::create_dir_all(&folder).unwrap();
    let mut scenarios = [incident::SCENARIOS, control::SCENARIOS].concat();
    scenarios.extend(host_offers_ssbd().then_some("mitigation"));
    scenarios.extend(guest().iter().flat_map(|_| needs_a_guest::SCENARIOS));
    scenarios.retain(|name| guest().is_none() || !TOO_SLOW_WHEN_EMULATED.contains(name));
    for scenario in chosen(&scenarios) {
        let raw = tempfile::NamedTempFile::new().unwrap();
        let run = run_until_it_hurts(&scenario, &["--raw".as_ref(), raw.path().as_ref()]);
        println!("{scenario}: {:?}, slowed {:.2}x", run.verdict, run.slowdown);
        if run.verdict == Verdict::Missed && run.slowdown < LEAST_SLOWDOWN {
            continue;
        }
        // A wrong verdict is kept too, so that its replay fails until the fault is mended.
        let mut windows: Vec<Value> =
            serde_json::from_slice(&fs::read(raw.path()).unwrap()).unwrap();
        let (demo, _) = run.truth["victim"].as_str().unwrap().rsplit_once('/').unwrap();
        windows.iter_mut().for_each(|window| scrub(window, demo));
        let capture = json!({ "truth": run.truth, "windows": windows }).to_string();
        let packed = zstd::encode_all(capture.as_bytes(), 12).unwrap();
        fs::write(folder.join(format!("{scenario}.json.zst")), packed).unwrap();
    }
}

/// PostgreSQL is under load throughout. A file's lock is fought over, and later a quota is reached.
#[test]
#[ignore = "make windows"]
fn the_controllers_decisions() {
    if guest().is_some() || chosen(&["controller"]).is_empty() {
        return;
    }
    let [server, client, first, second] = ["server", "client", "a", "b"].map(Cgroup::new);
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let (here, raw) = (directory.path(), directory.path().join("raw"));
    let serving = Server::Postgres.start(&server, Some(0), here);
    let script = Server::Postgres.client(&serving, 2, 1_000_000_000);
    let _load = Process::spawn(&mut shell(on_cpu(client.command("sh"), 1), here, &script));
    let recorder = Recorder::start(&["--as-agent", "--raw", raw.to_str().unwrap(), "-d", "30s"]);
    sleep_seconds(3);
    let fight = [&first, &second].map(|it| it.repeat(here, "flock lock sleep 0.5"));
    sleep_seconds(3);
    drop(fight);
    sleep_seconds(11);
    first.set_cpu_quota(1000);
    let throttled = first.repeat(here, ":");
    sleep_seconds(2);
    drop(throttled);
    recorder.wait();

    let keep = |value: &mut Value, fields: &[&str]| {
        value.as_object_mut().unwrap().retain(|it, _| fields.contains(&it.as_str()))
    };
    let mut windows: Vec<Value> = serde_json::from_slice(&fs::read(raw).unwrap()).unwrap();
    for window in &mut windows {
        keep(window, &["setup", "slices"]);
        for slice in window["slices"].as_array_mut().unwrap() {
            keep(slice, &["entries", "resting", "signals", "time"]);
        }
    }
    let packed = zstd::encode_all(json!(windows).to_string().as_bytes(), 12).unwrap();
    fs::write(repository("tests/fixtures/controller.json.zst"), packed).unwrap();
}
