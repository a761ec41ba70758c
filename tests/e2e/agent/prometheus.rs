use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::harness::*;
use crate::support::*;

struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    fn start(agent: &Agent, directory: &Path) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository("examples/prometheus/rules.yaml")],
            "scrape_configs": [{
                "job_name": "kprof",
                "authorization": {"credentials": TOKEN},
                "static_configs": [{"targets": [agent.address]}],
            }],
        });
        fs::write(directory.join("prometheus.json"), config.to_string()).unwrap();
        let address = free_address();
        let _process = Process::spawn(
            Command::new("prometheus")
                .args(["--config.file=prometheus.json", "--storage.tsdb.path=tsdb"])
                .args(["--web.listen-address", &address])
                .current_dir(directory)
                .stderr(Stdio::null()),
        );
        Prometheus { address, _process }
    }

    fn query(&self, expression: &str) -> Option<Vec<Value>> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer =
            request(&self.address, &format!("GET /api/v1/query?query={escaped} HTTP/1.0"))?;
        (answer.status == 200).then(|| answer.json()["data"]["result"].as_array().unwrap().clone())
    }

    fn holds(&self, expression: &str) -> bool {
        self.query(expression).is_some_and(|found| !found.is_empty())
    }
}

fn alert_for(victim: &Cgroup) -> String {
    format!(
        r#"ALERTS{{alertname="KprofNoisyNeighbour", alertstate="firing", victim="{}"}}"#,
        victim.path
    )
}

#[test]
fn the_recording_rules_rank_an_owner_over_all_nodes() {
    stdout(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(repository("tests/prometheus/offenders.yaml")),
    );
}

#[test]
fn alerts_quote_their_own_victim_and_tell_when_kprof_is_blind() {
    let mut promtool = Command::new("promtool");
    stdout(promtool.args(["test", "rules"]).arg(repository("tests/prometheus/alerts.yaml")));
}

/// Every series is then born with all of its loss in it, and the latest window is calm.
#[test]
fn an_incident_of_20_s_that_falls_between_scrapes_fires_the_alert() {
    let (directory, spool) = (scratch(), scratch());
    let [victim, culprit] = ["api", "indexer"].map(Cgroup::new);
    let agent = Agent::start(directory.path(), &[]);
    let actors =
        [actor(&victim, "uploader", spool.path()), actor(&culprit, "lister", spool.path())];
    sleep_seconds(20);
    drop(actors);
    agent.await_seconds(3);
    let prometheus = Prometheus::start(&agent, directory.path());
    wait_until("the alert fires", || prometheus.holds(&alert_for(&victim)));
    assert_eq!(
        prometheus.query(&alert_for(&victim)).unwrap()[0]["metric"]["culprit"],
        culprit.path.as_str()
    );
    assert!(prometheus.holds(r#"kprof_recent_caused_seconds{workload_owner="indexer"} > 5"#));
}

#[test]
fn prometheus_scrapes_the_agent_and_the_alert_names_the_lock_holder() {
    let directory = scratch();
    let file = |name: &str| directory.path().join(name);
    let [victim, culprit, bystander] = ["api", r#"in\x2ddex "er""#, "bystander"].map(Cgroup::new);
    let agent = Agent::start(directory.path(), &["--counter", "page-faults"]);

    let prometheus = Prometheus::start(&agent, directory.path());

    fs::create_dir(file("spool")).unwrap();
    let mut actors = vec![actor(&victim, "uploader", &file("spool"))];
    wait_until("Prometheus scrapes the agent", || {
        prometheus.holds("up == 1 and on() kprof_windows_total > 2")
    });
    let alert = alert_for(&victim);
    assert!(!prometheus.holds(&alert), "the victim is alone");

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
        prometheus.holds(&alert)
    });
    wait_until("the alert has the code on both sides", || {
        let alerts =
            request(&prometheus.address, "GET /api/v1/alerts HTTP/1.0").unwrap().json().to_string();
        ["scan_spool. The victim waits in ", "/spool."].iter().all(|it| alerts.contains(it))
    });
    drop(actors);
    for fired in prometheus.query(&alert).unwrap() {
        assert_eq!(fired["metric"]["culprit"], culprit.path.as_str());
    }
    assert!(prometheus.holds(r#"kprof_perf_events_total{event="page-faults"}"#));

    fs::write(file("metrics"), agent.get("/metrics").body).unwrap();
    stdout(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(file("metrics")).unwrap()),
    );

    let dashboard = fs::read_to_string(repository("examples/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        let expression = expression.replace("$__range:30s", "1m:1s").replace("$__range", "1m");
        let found = prometheus
            .query(&expression)
            .unwrap_or_else(|| panic!("Prometheus refuses {expression}"));
        // This scenario has only a lock and CPUs, and ends before a rule records.
        let may_be_empty =
            ["fadvise", "dentries", "owner:", "response", "recent_denials", "table_used"]
                .iter()
                .any(|it| expression.contains(it));
        assert!(may_be_empty || !found.is_empty(), "{expression}");
    }
}
