//! `kubectl kprof` with a real agent. `make test-cluster` runs it against a real API server.

pub mod node;
pub mod stand_in;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::agent::harness::*;
use crate::support::*;
use node::Node;
use stand_in::{ApiServer, reply, serve};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in:\n{text}");
}

#[test]
fn each_command_gets_from_a_pods_name_to_its_verdict() {
    let node = Node::start(&["--kube-events"]);
    let _bystander = node.start_bystander();
    let ask = |args: &[&str]| stdout(&mut node.plugin(args));
    node.fight_until("both pods have an Event", || {
        node.api.state.lock().unwrap().posted.len() >= 2
    });
    let events = node.api.state.lock().unwrap().posted.clone();
    let told = events.iter().filter(|it| it["message"].as_str().unwrap().contains("(lock-holder)"));
    let told = Vec::from_iter(told.map(|it| json!([it["involvedObject"]["name"], it["reason"]])));
    assert_eq!(
        told,
        [json!(["indexer-5d9-abcde", "HarmsOthers"]), json!(["web-5d9-abcde", "Harmed"])]
    );
    assert!(
        events.iter().all(|it| !it["message"].as_str().unwrap().contains("spool")),
        "{events:?}"
    );

    let why = ask(&["why", "web-5d9-abcde"]);
    assert_has(
        &why,
        &[
            "On node-a, web-5d9-abcde is the victim:",
            "batch/indexer-5d9-abcde/app",
            "scan_spool",
            "Fix: ",
        ],
    );
    assert_has(
        &ask(&["why", "web-5d9-abcde", "-o", "markdown"]),
        &["## kprof: ", "scan_spool", "**Fix:** ", "podAntiAffinity", "**Not measured:** "],
    );
    let limits: Value =
        serde_json::from_str(&ask(&["limits", "batch/indexer-5d9-abcde", "-o", "json"])).unwrap();
    let is_culprits =
        |it: &&Value| it["name"] == "batch/indexer-5d9-abcde/app" && it["resource"] == "cpu";
    let row = limits["limits"].as_array().unwrap().iter().find(is_culprits);
    assert!(
        row.is_some_and(|it| it["mean"].as_u64() > Some(100) && it["limit"].is_null()),
        "{limits}"
    );
    assert_has(&ask(&["why", "batch/indexer-5d9-abcde"]), &["is the culprit"]);
    assert!(why.starts_with("Not all could be seen: on node-a, its history starts after"), "{why}");
    let calm = ask(&["why", "calm-5d9-abcde"]);
    assert!(
        !calm.contains("is the culprit") && calm.contains("On node-a, calm-5d9-abcde"),
        "{calm}"
    );

    assert_has(
        &ask(&["record", "calm-5d9-abcde", "-d", "2s"]),
        &["shop/calm-5d9-abcde/app", " on node-a from "],
    );
    stdout(kprof(&["report", "calm-5d9-abcde.kprof"]).current_dir(node.directory.path()));

    let mut viewer = Process::spawn(
        node.plugin(&["view", "web-5d9-abcde", "--since", "20m", "--no-browser"])
            .stdout(Stdio::piped()),
    );
    let line = BufReader::new(viewer.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, rest) = line.strip_prefix("Open http://").unwrap().split_once('/').unwrap();
    let (prefix, fragment) = rest.split_once("/#").unwrap();
    assert_has(fragment, &["tab=stacks&workload=%2F", "pod0000"]);
    let status = |path: &str| request(address, &format!("GET {path} HTTP/1.0")).unwrap().status;
    assert_eq!(
        [&format!("/{prefix}/"), &format!("/{prefix}/api/v1/report"), "/api/v1/report"].map(status),
        [200, 200, 404]
    );
    let url = line.split(' ').nth(1).unwrap();
    let script = repository("tests/browser/pod.js");
    stdout(Command::new("node").arg(script).args([url, "shop/web-5d9-abcde/app"]));

    // The victim is deleted, one node hangs, one refuses, and one has no agent.
    node.api.state.lock().unwrap().objects.retain(|path, _| !path.contains("/web"));
    node.api.add_agent("node-b", &serve(|_, _stream| sleep_seconds(5)));
    node.api.add_agent(
        "node-c",
        &serve(|_, stream| reply(stream, 503, json!({"error": "busy\u{1b}[2J"}))),
    );
    node.api.put("/api/v1/nodes", json!({"items": [{"metadata": {"name": "node-d"}}]}));
    let ask = |args: &[&str]| stdout(node.plugin(args).args(["--request-timeout", "1s"]));
    let silent = [
        "from node-b: no answer in 1s",
        "from node-c: its agent says: busy\\u{1b}",
        "from node-d: it has no agent",
    ];
    for args in [&["why", "web-5d9-abcde"][..], &["why", "deploy/web"], &["top"]] {
        assert_has(&ask(args), &[&silent[..], &["batch/indexer-5d9-abcde/app"]].concat());
    }
    let offenders = ask(&["offenders"]);
    println!("{why}\n{calm}\n{offenders}\n{}", ask(&["top"]));
    assert_has(
        &offenders,
        &[&silent[..], &["batch/Deployment/indexer hurts ", "on the one node where it ran"]]
            .concat(),
    );
    let first =
        &serde_json::from_str::<Value>(&ask(&["offenders", "-o", "json"])).unwrap()["offenders"][0];
    assert_eq!(
        (&first["name"], &first["reservation"]["cpu_request"]),
        (&json!("Deployment/indexer"), &json!(0.1))
    );
    assert!((0.2..2.0).contains(&first["cpu_used"].as_f64().unwrap()), "{first}");
}

#[test]
fn what_stands_in_its_way_is_named() {
    let (api, directory) = (ApiServer::start(), scratch());
    let refused = |args: &[&str], code| refusal(&mut api.plugin(directory.path(), args), code);
    assert_has(&refused(&["top"], 1), &["no kprof agent", "--agent-namespace"]);
    assert_has(&refused(&["top", "--context", "other"], 1), &["cannot use the kubeconfig"]);
    assert_has(&refused(&["why", "a/../b"], 2), &["shop/web-0"]);
    assert_has(&refused(&["record", "web"], 1), &["shop/web is not running"]);
    api.add_agent(
        "node-a",
        &serve(|_, stream| reply(stream, 200, json!({"episodes": [], "complete": true}))),
    );
    assert_has(&refused(&["why", "typo"], 1), &["shop/typo is on no node", "history ends before"]);
    api.state.lock().unwrap().forbids_port_forwards = true;
    assert_has(&refused(&["offenders"], 1), &["node-a", "kprof-user"]);
    let away = ApiServer { url: format!("http://{}", free_address()), ..api.clone() };
    assert_has(
        &refusal(&mut away.plugin(directory.path(), &["top"]), 1),
        &["cannot reach the cluster at 127.0.0.1"],
    );
}

#[test]
fn an_outage_inside_history_is_the_first_line_and_the_browser_gets_no_secret() {
    let (api, directory) = (ApiServer::start(), scratch());
    let agent = Agent::start(directory.path(), &[]);
    api.add_agent("node-a", &agent.address);
    let pod = json!({"metadata": {"namespace": "shop", "name": "web", "uid": "1"}, "spec": {"nodeName": "node-a"}, "status": {"phase": "Running"}});
    api.put("/api/v1/namespaces/shop/pods/web", pod);
    let first_line = |args: &[&str]| {
        stdout(&mut api.plugin(directory.path(), args)).lines().next().unwrap().to_owned()
    };
    agent.await_seconds(4);
    assert_has(&first_line(&["why", "web", "--since", "2s"]), &["shop/web: 0 episodes from"]);
    agent.process.signal(libc::SIGSTOP);
    sleep_seconds(6);
    agent.process.signal(libc::SIGCONT);
    agent.await_seconds(8);
    for args in [&["why", "web"][..], &["top"], &["offenders"]] {
        assert_has(
            &first_line(args),
            &["Not all could be seen: ", "on node-a, nothing was recorded for "],
        );
    }

    let [opener, told] = ["xdg-open", "told"].map(|name| directory.path().join(name));
    fs::write(&opener, format!("#!/bin/sh\necho \"$@\" >{}\n", told.display())).unwrap();
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755)).unwrap();
    let mut view = api.plugin(directory.path(), &["view", "web"]);
    view.env("PATH", directory.path()).env("HOME", directory.path());
    let mut viewer = Process::spawn(view.stdout(Stdio::piped()));
    let line = BufReader::new(viewer.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = line.split(' ').nth(1).unwrap();
    wait_until("a browser starts", || fs::read_to_string(&told).is_ok_and(|it| it.ends_with('\n')));
    let page = fs::read_to_string(&told).unwrap().trim().to_owned();
    let [_, _, address, secret, ..] = url.split('/').collect::<Vec<_>>()[..] else {
        panic!("{url}")
    };
    assert!(!page.contains(secret), "{page}");
    assert_eq!(fs::metadata(&page).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&fs::read_to_string(&page).unwrap(), &[url]);
    assert_eq!(request(address, &format!("GET /{secret}/ HTTP/1.0")).unwrap().status, 200);
    viewer.signal(libc::SIGINT);
    assert!(viewer.0.wait().unwrap().success() && !fs::exists(&page).unwrap());
}
