use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::Instant;

use super::harness::*;
use crate::support::*;

const DATA_ROUTES: [&str; 6] = [
    "/api/v1/episodes",
    "/api/v1/report",
    "/api/v1/profile?format=kprof",
    "/api/v1/profile?from=x",
    "/api/v1/info",
    "/metrics",
];

#[test]
fn every_data_route_needs_the_token() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--probes", "cpu"]);
    let status = |head: String| request(&agent.address, &head).unwrap().status;
    for route in DATA_ROUTES {
        let wrong =
            ["Bearer", &format!("Bearer {}", &TOKEN[..5]), &format!("Bearer {TOKEN}x"), TOKEN];
        for credentials in wrong {
            assert_eq!(
                status(format!("GET {route} HTTP/1.0\r\nAuthorization: {credentials}")),
                401
            );
        }
        assert_eq!(status(format!("GET {route} HTTP/1.0")), 401, "{route}");
        assert_eq!(status(format!("HEAD {route} HTTP/1.0")), 401, "{route}");
        assert_ne!(agent.get(route).status, 401, "{route}");
    }
    assert_eq!(status(format!("GET /api/v1/report?token={TOKEN} HTTP/1.0")), 401);
    for route in ["/", "/healthz", "/readyz"] {
        assert_eq!(status(format!("GET {route} HTTP/1.0")), 200, "{route}");
    }
    assert!(!agent.log().contains(TOKEN));
}

#[test]
fn with_no_token_it_answers_only_on_loopback() {
    let directory = scratch();
    let command = |address| {
        let mut command = kprof(&["agent", "--probes", "cpu", "--listen", address, "--data-dir"]);
        command.arg(directory.path().join("data"));
        command
    };
    assert!(refusal(&mut command("0.0.0.0:0"), 2).contains("--token-file"));
    let empty = directory.path().join("empty");
    fs::write(&empty, "\n").unwrap();
    assert!(refusal(command("127.0.0.1:0").arg("--token-file").arg(empty), 1).contains("is empty"));

    let agent = Agent::spawn(&mut command("127.0.0.1:0"), directory.path());
    let status = |host| {
        request(&agent.address, &format!("GET /api/v1/report HTTP/1.0\r\nHost: {host}"))
            .unwrap()
            .status
    };
    assert_eq!((status("localhost"), status("rebound.example")), (200, 403));
}

#[test]
fn history_has_no_gap_and_places_a_workload_when_it_ran() {
    let (directory, cgroup) = (scratch(), Cgroup::new("early"));
    let agent = Agent::start(directory.path(), &[]);
    let started = Instant::now();
    // Clients that never finish their request, or never read the answer.
    let _slow: Vec<TcpStream> = (0..40)
        .map(|index| {
            let mut stream = TcpStream::connect(&agent.address).unwrap();
            let whole =
                format!("GET /api/v1/report HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
            stream
                .write_all(&whole.as_bytes()[..if index % 2 == 0 { 9 } else { whole.len() }])
                .unwrap();
            stream
        })
        .collect();
    let hog = actor(&cgroup, "hog", directory.path());
    agent.await_seconds(2);
    hog.signal(libc::SIGSTOP);
    let (true_cpu_ns, _) = hog.schedstat();
    drop(hog);
    agent.await_seconds(2);
    let between = agent.json("/api/v1/info")["newest_unix"].as_u64().unwrap();
    agent.await_seconds(2);
    let (recorded, elapsed) = (agent.recorded_ns() as f64 / 1e9, started.elapsed().as_secs_f64());
    assert!((recorded - elapsed).abs() < 1.2, "{recorded} s recorded of {elapsed}");

    let cpu_ns = |report: &serde_json::Value| -> f64 {
        let workloads = report["workloads"].as_array().unwrap().iter();
        let own = workloads.filter(|workload| workload["cgroup"] == cgroup.path.as_str());
        own.flat_map(|it| ["cpu_user_ns", "cpu_kernel_ns"].map(|name| it[name].as_f64().unwrap()))
            .sum()
    };
    let early = agent.json(&format!("/api/v1/report?to={between}"));
    assert!(
        (cpu_ns(&early) / true_cpu_ns - 1.0).abs() < 0.2,
        "{} of {true_cpu_ns}",
        cpu_ns(&early)
    );
    assert_eq!(cpu_ns(&agent.json(&format!("/api/v1/report?from={between}"))), 0.0);

    let file = directory.path().join("range.kprof");
    fs::write(&file, agent.get(&format!("/api/v1/profile?format=kprof&to={between}")).body)
        .unwrap();
    let downloaded = stdout(kprof(&["report", "--format", "json"]).arg(file));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&downloaded).unwrap(), early);
    for format in ["text", "json", "folded", "pprof", "svg", "html", "ui"] {
        let answer = agent.get(&format!("/api/v1/profile?format={format}&cgroup={}", cgroup.path));
        assert!(answer.status == 200 && !answer.body.is_empty(), "{format}: {}", answer.text());
    }
    for (path, status, message) in [
        ("/api/v1/report?from=soon", 400, "is no time"),
        ("/api/v1/report?from=1&to=2", 404, "nothing was recorded"),
        ("/api/v1/report?cgroup=/no/such", 404, "no cgroup"),
        ("/api/v1/profile?view=nope", 404, "no view"),
        ("/api/v2", 404, "no such route"),
    ] {
        let answer = agent.get(path);
        assert_eq!(answer.status, status, "{path}");
        assert!(answer.json()["error"].as_str().unwrap().contains(message), "{}", answer.text());
    }
    agent.stop();
}

#[test]
fn a_docker_container_is_targeted_and_shown_by_its_name() {
    let id = "5ca1ab1e".repeat(8);
    let (directory, cgroup) = (scratch(), Cgroup::new(&format!("docker/{id}")));
    let state = directory.path().join("lib/docker/containers").join(&id);
    fs::create_dir_all(&state).unwrap();
    fs::write(state.join("config.v2.json"), r#"{"Name": "/cache"}"#).unwrap();
    let _hog = actor(&cgroup, "hog", directory.path());

    // Only the agent sees this /var/lib.
    let mut launcher = std::process::Command::new("unshare");
    launcher.args(["--mount", "sh", "-c", r#"mount --bind "$0" /var/lib && exec "$@""#]);
    launcher.arg(directory.path().join("lib")).arg(KPROF);
    let mut command = agent_command(launcher, directory.path());
    let agent = Agent::spawn(command.args(["--container", "cache"]), directory.path());
    agent.await_seconds(1);
    assert!(
        agent
            .get("/api/v1/profile?format=folded")
            .text()
            .lines()
            .any(|line| line.starts_with("cache;"))
    );
}
