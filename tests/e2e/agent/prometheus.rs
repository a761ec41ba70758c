use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::harness::*;
use crate::support::*;

#[test]
fn prometheus_scrapes_the_agent_and_the_alert_names_the_lock_holder() {
    let directory = scratch();
    let file = |name: &str| directory.path().join(name);
    let [victim, culprit, bystander] = ["api", r#"in\x2ddex "er""#, "bystander"].map(Cgroup::new);
    let agent = Agent::start(directory.path(), &["--counter", "page-faults"]);

    let rules = repository("examples/prometheus/rules.yaml");
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [rules],
        "scrape_configs": [{
            "job_name": "kprof",
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [agent.address]}],
        }],
    });
    fs::write(file("prometheus.json"), config.to_string()).unwrap();
    stdout(Command::new("promtool").args(["check", "config"]).arg(file("prometheus.json")));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let _prometheus = Process::spawn(
        Command::new("prometheus")
            .args(["--config.file=prometheus.json", "--storage.tsdb.path=tsdb"])
            .args(["--web.listen-address", &address])
            .current_dir(directory.path())
            .stderr(Stdio::null()),
    );
    let query = |expression: &str| -> Option<Vec<Value>> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = request(&address, &format!("GET /api/v1/query?query={escaped} HTTP/1.0"))?;
        (answer.status == 200).then(|| answer.json()["data"]["result"].as_array().unwrap().clone())
    };
    let holds = |expression: &str| query(expression).is_some_and(|found| !found.is_empty());

    fs::create_dir(file("spool")).unwrap();
    let mut actors = vec![actor(&victim, "uploader", &file("spool"))];
    wait_until("Prometheus scrapes the agent", || {
        holds("up == 1 and on() kprof_windows_total > 2")
    });
    let alert = format!(
        r#"ALERTS{{alertname="KprofNoisyNeighbour", alertstate="firing", victim="{}"}}"#,
        victim.path
    );
    assert!(!holds(&alert), "the victim is alone");

    actors.push(actor(&culprit, "lister", &file("spool")));
    fs::create_dir(file("elsewhere")).unwrap();
    actors.push(Process::spawn(
        bystander
            .command("sh")
            .args(["-c", "while ls; do sleep 0.05; done"])
            .current_dir(file("elsewhere")),
    ));
    wait_until("the alert fires", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        holds(&alert)
    });
    wait_until("the alert has the code on both sides", || {
        let alerts = request(&address, "GET /api/v1/alerts HTTP/1.0").unwrap().json().to_string();
        ["scan_spool. The victim waits in ", "/spool."].iter().all(|it| alerts.contains(it))
    });
    drop(actors);
    for fired in query(&alert).unwrap() {
        assert_eq!(fired["metric"]["culprit"], culprit.path.as_str());
    }
    assert!(holds(r#"kprof_perf_events_total{event="page-faults"}"#));

    fs::write(file("metrics"), agent.get("/metrics").body).unwrap();
    stdout(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(file("metrics")).unwrap()),
    );

    let dashboard = fs::read_to_string(repository("examples/grafana/dashboard.json")).unwrap();
    for panel in serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].as_array().unwrap() {
        let expression = panel["targets"][0]["expr"].as_str().unwrap();
        let expression = expression
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1m");
        let found = query(&expression).unwrap_or_else(|| panic!("Prometheus refuses {expression}"));
        // This scenario calls no fadvise, and need not make a negative dentry.
        let may_be_empty = expression.contains("fadvise") || expression.contains("dentries");
        assert!(may_be_empty || !found.is_empty(), "{expression}");
    }
}
