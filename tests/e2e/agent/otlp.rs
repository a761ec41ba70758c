//! Against a real OpenTelemetry Collector, which writes what it understood as JSON, and a stand-in.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value::IntValue;
use prost::Message;
use serde_json::{Value, json};

use super::harness::*;
use crate::kubectl::node::Node;
use crate::kubectl::stand_in::{header, reply, serve};
use crate::support::*;

fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

fn attribute<'a>(holder: &'a Value, key: &str) -> Option<&'a str> {
    items(holder, "attributes").iter().find(|it| it["key"] == key)?["value"]["stringValue"].as_str()
}

/// Each stack of one Deployment's profiles of this type, leaf first.
fn stacks(request: &Value, deployment: &str, kind: &str) -> Vec<Vec<String>> {
    let entry = |table: &str, index: &Value| {
        &request["dictionary"][table][index.as_u64().unwrap_or(0) as usize]
    };
    let name = |location: &Value| {
        let function =
            entry("functionTable", &entry("locationTable", location)["lines"][0]["functionIndex"]);
        entry("stringTable", &function["nameStrindex"]).as_str().unwrap().to_owned()
    };
    // The collector moves a resource's attributes into the dictionary.
    let names_it = |it: &Value| {
        entry("stringTable", &it["keyStrindex"]) == "k8s.deployment.name"
            && entry("stringTable", &it["value"]["stringValueStrindex"]) == deployment
    };
    let own = items(request, "resourceProfiles")
        .iter()
        .filter(|it| items(&it["resource"], "attributes").iter().any(names_it));
    let profiles = own.flat_map(|it| items(&it["scopeProfiles"][0], "profiles"));
    let samples = profiles
        .filter(|it| entry("stringTable", &it["sampleType"]["typeStrindex"]) == kind)
        .flat_map(|it| items(it, "samples"));
    samples
        .map(|it| {
            items(entry("stackTable", &it["stackIndex"]), "locationIndices")
                .iter()
                .map(name)
                .collect()
        })
        .collect()
}

#[test]
#[ignore = "make test-collector"]
fn a_collector_takes_profiles_and_findings_with_their_pods() {
    let (directory, address) = (scratch(), free_address());
    let program = repository("target/tmp/otelcol");
    stdout(
        Command::new("go")
            .args(["build", "-buildvcs=false", "-gcflags=all=-N -l", "-o"])
            .arg(&program)
            .current_dir(repository("tests/collector")),
    );
    let pipeline =
        |name: &str| json!({"receivers": ["otlp"], "exporters": [format!("file/{name}")]});
    let config = json!({
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": {"file/logs": {"path": "logs"}, "file/profiles": {"path": "profiles"}},
        "service": {"pipelines": {"logs": pipeline("logs"), "profiles": pipeline("profiles")}, "telemetry": {"metrics": {"level": "none"}}},
    });
    fs::write(directory.path().join("config"), config.to_string()).unwrap();

    // What is recorded before the collector is up must wait for it.
    let node = Node::start(&["--otlp", &format!("http://{address}/")]);
    let _bystander = node.start_bystander();
    wait_until("sending fails", || node.agent.log().contains("cannot send profiles over OTLP"));
    let mut collector = Command::new(program);
    collector.args(["--config", "file:config", "--feature-gates", "service.profilesSupport"]);
    let _collector = Process::spawn(collector.current_dir(directory.path()).stderr(Stdio::null()));
    wait_until("the collector listens", || TcpStream::connect(&address).is_ok());
    let received = |name: &str| -> Vec<Value> {
        let lines = fs::read_to_string(directory.path().join(name)).unwrap_or_default();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    };
    let logged = |event: &str| {
        let all = received("logs").into_iter().flat_map(|it| items(&it, "resourceLogs").to_vec());
        let mut records =
            all.map(|it| (it["resource"].clone(), it["scopeLogs"][0]["logRecords"][0].clone()));
        records.find(|(_, record)| {
            record["eventName"] == event
                && attribute(record, "kprof.finding") == Some("lock-holder")
        })
    };
    node.fight_until("the start is logged", || logged("kprof.episode.start").is_some());
    wait_until("the end is logged", || logged("kprof.episode.end").is_some());

    let (resource, record) = logged("kprof.episode.end").unwrap();
    let names = ["k8s.node.name", "k8s.namespace.name", "k8s.pod.name", "k8s.container.name"]
        .map(|key| attribute(&resource, key));
    assert_eq!(names, ["node-a", "shop", "web-5d9-abcde", "app"].map(Some));
    assert_eq!(attribute(&record, "kprof.culprit.name"), Some("batch/indexer-5d9-abcde"));
    // They have a queue of their own, which may be behind.
    let sent = |series| node.agent.metric(series).unwrap_or(0.0);
    let windows = sent("kprof_windows_total");
    wait_until("the profiles have come", || {
        sent(r#"kprof_sent_total{what="otlp_profiles"}"#) >= 3.0 * windows
    });
    sleep_seconds(2);
    let profiles = received("profiles");
    let has = |deployment, kind, function: &str| {
        profiles
            .iter()
            .flat_map(|it| stacks(it, deployment, kind))
            .any(|stack| stack.iter().any(|name| name.contains(function)))
    };
    for (deployment, kind, function) in [
        ("indexer", "cause", "scan_spool"),
        ("indexer", "samples", "scan_spool"),
        ("web", "wait", "create_upload"),
    ] {
        assert!(
            has(deployment, kind, function),
            "{deployment} {kind}: {:.3000}",
            profiles.last().unwrap()["resourceProfiles"].to_string()
        );
    }
    assert!(has("calm", "samples", "") && !has("calm", "samples", "scan_spool"));
    assert!(!node.agent.get("/metrics").text().contains("cause=\"otlp_"));
}

#[test]
fn the_standard_variables_choose_each_signals_address_and_headers() {
    let (requests, received) = mpsc::channel();
    let address = serve(move |head, mut stream| {
        stream.read_exact(&mut vec![0; header(head, "content-length").parse().unwrap()]).unwrap();
        _ = requests.send([&head[0], header(head, "authorization")].join(" "));
        reply(stream, 200, "");
    });
    let (directory, cgroup) = (scratch(), Cgroup::new("v"));
    cgroup.set_cpu_quota(10_000);
    let _hog = actor(&cgroup, "hog", directory.path());
    let sent = |signals: &str| {
        let mut command = agent_command(kprof(&[]), directory.path());
        command.args(["--probes", "cpu,sched"]).envs([
            ("KPROF_OTLP_SIGNALS", signals),
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{address}/base/")),
            ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", &format!("http://{address}/own")),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-a=1, Authorization=Basic%20YTpi=="),
        ]);
        let agent = Agent::spawn(&mut command, directory.path());
        wait_until("it starts", || agent.log().contains("episode starts"));
        agent.stop();
        Vec::from_iter(std::collections::BTreeSet::from_iter(received.try_iter()))
    };
    let [profiles, logs] = ["base/v1development/profiles", "own"]
        .map(|it| format!("POST /{it} HTTP/1.1 Basic YTpi=="));
    assert_eq!(sent("Logs"), [&*logs]);
    assert_eq!(sent("logs, profiles"), [profiles, logs]);
}

#[test]
fn sigterm_sends_the_end_of_an_open_episode_with_each_tenants_own_side() {
    let (requests, received) = mpsc::channel();
    let address = serve(move |head, mut stream| {
        let packed = stream.by_ref().take(header(head, "content-length").parse().unwrap());
        let mut body = Vec::new();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut body).unwrap();
        if head[0].contains("/v1/logs") {
            requests.send(ExportLogsServiceRequest::decode(&body[..]).unwrap()).unwrap();
        }
        reply(stream, 200, "");
    });
    let mut node = Node::start(&["--otlp", &format!("http://{address}")]);
    let actors = node.start_fight();
    wait_until("it starts", || node.agent.log().contains("lock-holder"));
    node.agent.await_seconds(2);
    node.agent.process.signal(libc::SIGTERM);
    assert!(node.agent.process.0.wait().unwrap().success());
    assert!(!node.agent.log().contains("unsent"), "{}", node.agent.log());
    drop(actors);

    let logs = Vec::from_iter(received.try_iter().flat_map(|it| it.resource_logs));
    let told = |pod: &str| {
        let all = logs.iter().filter(|it| format!("{:?}", it.resource).contains(pod));
        all.map(|it| format!("{it:?}")).filter(|it| it.contains("lock-holder")).collect::<String>()
    };
    let (victim, culprit) = (told("web-5d9"), told("indexer-5d9"));
    for (told, has, lacks) in [
        (&victim, ["create_upload", "batch/indexer-5d9-abcde"], "scan_spool"),
        (&culprit, ["scan_spool", "shop/web-5d9-abcde"], "create_upload"),
    ] {
        assert!(
            has.iter().chain(&["episode.start", "episode.end"]).all(|it| told.contains(it)),
            "{told}"
        );
        assert!(!told.contains(lacks) && !told.contains("/spool"), "{told}");
    }

    let records = logs.iter().flat_map(|it| &it.scope_logs[0].log_records);
    let figures = records.flat_map(|it| &it.attributes).filter(|it| it.key == "kprof.lost_ns");
    let sent = figures.map(|it| match it.value.as_ref().unwrap().value {
        Some(IntValue(ns)) => ns,
        _ => panic!("{it:?}"),
    });
    let stored = Agent::start(node.directory.path(), &["--probes", "cpu"]).json("/api/v1/episodes");
    let stored: i64 =
        items(&stored, "episodes").iter().filter_map(|it| it["lost_ns"].as_i64()).sum();
    assert!(stored > 1_000_000_000);
    assert_eq!(sent.sum::<i64>(), stored);
}
