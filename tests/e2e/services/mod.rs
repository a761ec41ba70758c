//! Waits for a daemon, against each victim's own count.

mod cases;
mod stage;

use serde_json::Value;

use crate::agent::harness::*;
use crate::support::*;
use cases::*;
use stage::Stage;

struct Run {
    stage: Stage,
    recording: Recording,
    slowdown: f64,
}

fn run(case: Case, trouble: impl Fn(&Stage)) -> Run {
    run_on(Stage::set(case), trouble)
}

fn run_on(stage: Stage, trouble: impl Fn(&Stage)) -> Run {
    let alone = stage.rate(1);
    trouble(&stage);
    let recorder = Recorder::start_with(on_cpu(kprof(&[]), 1), &[]);
    let slowdown = alone / stage.rate(4);
    Run { recording: recorder.stop_after(|| stage.neighbour.kill_all()), stage, slowdown }
}

fn is_victim(finding: &Value, cgroup: &Cgroup) -> bool {
    finding["victims"].as_array().unwrap().contains(&cgroup.path.as_str().into())
}

fn has_frame(finding: &Value, stack: &str, name: &str) -> bool {
    finding[stack].as_array().unwrap().iter().any(|it| it.as_str().unwrap().contains(name))
}

impl Run {
    /// The victim's warning, once all that is asked of any has been checked.
    #[track_caller]
    fn verdict(&self, culprit: &Cgroup, via: &Cgroup) -> &Value {
        let Run { stage, recording, slowdown } = self;
        let text = recording.text();
        assert!(*slowdown >= 1.5, "it was only {slowdown} times slower:\n{text}");
        let finding = recording.finding("daemon-crowding", culprit);
        assert!(finding["severity"] != "info" && is_victim(finding, &stage.victim), "{text}");
        assert_eq!(finding["via"], via.path.as_str(), "{text}");
        for innocent in [&stage.victim, &stage.bystander, &stage.daemon, &stage.upstream] {
            let is_via_daemon = |it: &&Value| it["resource"] == "daemon";
            let is_accused = recording.warnings_against(innocent).iter().any(is_via_daemon);
            assert!(
                !is_accused || innocent.path == culprit.path,
                "{} is accused:\n{text}",
                innocent.path
            );
        }
        // It works without pause, so the wall clock is its time.
        let (booked, lost) =
            (recording.lost(&stage.victim, "daemon", None) / 4e9, 1.0 - 1.0 / slowdown);
        println!(
            "{slowdown:.1} times slower: it lost {lost:.2} by its own count, and {booked:.2} by kprof"
        );
        assert!((booked - lost).abs() <= 0.15, "booked {booked}, lost {lost}:\n{text}");
        finding
    }

    #[track_caller]
    fn names_the_client(&self) -> &Value {
        self.verdict(&self.stage.neighbour, &self.stage.daemon)
    }

    #[track_caller]
    fn accuses_nobody(&self) {
        let findings = self.recording.list("findings").iter();
        let mut warnings =
            findings.filter(|it| it["severity"] != "info" && it["resource"] == "daemon");
        assert!(warnings.next().is_none(), "{}", self.recording.text());
        let lost = self.recording.lost(&self.stage.victim, "daemon", None);
        assert!(lost < 0.1 * 4e9, "{}", self.recording.text());
    }
}

#[test]
fn keys_on_a_shared_redis_has_three_stacks_and_makes_no_offender_of_redis() {
    let run = run(REDIS, Stage::begin_trouble);
    let (finding, Run { stage, recording, .. }) = (run.names_the_client(), &run);
    assert_eq!(finding["basis"], "measured");
    assert!(finding["summary"].as_str().unwrap().contains("which was busy with"), "{finding}");
    assert!(has_frame(finding, "via_stack", "keysCommand"), "{finding}");
    assert!(
        has_frame(finding, "culprit_stack", "send") && has_frame(finding, "victim_stack", "send")
    );
    assert!(recording.share("via", &stage.daemon, &["keysCommand"]) > 0.8);
    let lost = |culprit| recording.lost(&stage.victim, "daemon", culprit);
    assert!(lost(Some(&stage.neighbour)) > 0.95 * lost(None), "{}", recording.text());
}

#[test]
fn a_new_connection_for_each_request_over_ipv6_holds_up_a_client_on_a_unix_socket() {
    run(REDIS_ON_A_FILE, Stage::begin_trouble).names_the_client();
}

#[test]
fn a_starved_server_passes_its_wait_on() {
    let run = run(STARVED_REDIS, Stage::begin_trouble);
    let link = &run.names_the_client()["chain"][0];
    assert_eq!([&link["workload"], &link["resource"]], [run.stage.daemon.path.as_str(), "cpu"]);
}

#[test]
fn a_server_at_its_quota_is_the_root_and_its_clients_are_not() {
    let case = Case { bystander: "exec redis-cli -p $PORT -r -1 ping", ..REDIS };
    let run = run_on(Stage::with(case, Cgroup::child), |stage| stage.daemon.set_cpu_quota(10_000));
    let finding = run.verdict(&run.stage.daemon, &run.stage.daemon);
    assert_eq!(finding["chain"][0]["resource"], "throttle");
}

#[test]
fn a_server_that_stands_still_is_its_own_culprit() {
    let pause = "pid=$(redis-cli -p $PORT info | sed -n 's/^process_id:\\([0-9]*\\).*/\\1/p')
        while kill -STOP $pid; do sleep 0.2; kill -CONT $pid; sleep 0.05; done";
    let run = run(Case { neighbour: pause, ..REDIS }, Stage::begin_trouble);
    run.verdict(&run.stage.daemon, &run.stage.daemon);
}

#[test]
fn heavy_queries_in_other_backends_of_postgres() {
    assert_eq!(run(POSTGRES, Stage::begin_trouble).names_the_client()["basis"], "inferred");
}

const ENDLESS_QUERIES: &str = "for each in 1 2 3 4; do psql -h 127.0.0.1 -p $PORT -U postgres \
    -c 'select count(*) from generate_series(1, 50000) a, generate_series(1, 50000) b' & done; wait";

#[test]
fn queries_that_outlast_the_recording_are_their_clients_work() {
    let later = format!("sleep 1.5; {ENDLESS_QUERIES}");
    run(POSTGRES, |stage| stage.start(&stage.neighbour, 0, &later)).names_the_client();
}

#[test]
fn queries_from_before_the_recording_are_a_loss_with_no_culprit() {
    let Run { stage, recording, slowdown } = run(POSTGRES, |stage| {
        stage.start(&stage.neighbour, 0, ENDLESS_QUERIES);
        sleep_seconds(2);
    });
    let (warnings, text) = (recording.warnings_for(&stage.victim), recording.text());
    let [warning] = warnings[..] else { panic!("{text}") };
    assert!(warning["culprit"].is_null() && warning["via"] == stage.daemon.path.as_str(), "{text}");
    let booked = recording.lost(&stage.victim, "daemon", None) / 4e9;
    assert!((booked - (1.0 - 1.0 / slowdown)).abs() <= 0.15, "{slowdown} times slower:\n{text}");
}

#[test]
fn the_wait_is_followed_through_nginx_to_the_client_of_its_upstream() {
    let run = run(NGINX, Stage::begin_trouble);
    assert!(is_victim(
        run.recording.finding("daemon-crowding", &run.stage.neighbour),
        &run.stage.daemon
    ));
    let via = &run.recording.finding("daemon-crowding", &run.stage.neighbour)["via"];
    let daemons = [&run.stage.daemon, &run.stage.upstream];
    run.verdict(&run.stage.neighbour, daemons.iter().find(|it| *via == it.path).unwrap());
}

#[test]
fn a_flood_of_a_log_socket() {
    run(SYSLOG, Stage::begin_trouble).names_the_client();
}

#[test]
fn a_flood_of_a_dns_cache() {
    run(DNS, Stage::begin_trouble).names_the_client();
}

#[test]
fn a_busy_fuse_filesystem() {
    run(FUSE, Stage::begin_trouble).names_the_client();
}

#[test]
fn a_pipe_with_other_writers() {
    run(PIPE, Stage::begin_trouble).names_the_client();
}

#[test]
fn an_on_access_scanner() {
    let run = run(SCANNER, Stage::begin_trouble);
    assert!(has_frame(
        run.verdict(&run.stage.neighbour, &run.stage.neighbour),
        "culprit_stack",
        "allow"
    ));
}

#[test]
fn a_mutex_in_shared_memory_is_a_wait_and_a_condition_is_not() {
    let run = run(MUTEX, Stage::begin_trouble);
    run.verdict(&run.stage.neighbour, &run.stage.neighbour);
    assert!(run.recording.lost(&run.stage.bystander, "daemon", None) < 1e8);
}

#[test]
fn a_long_poll_and_a_slow_query_of_ones_own_lose_nothing() {
    let victim = "timeout $T redis-cli -p $PORT -r -1 blpop none 0.3 >/dev/null &
        timeout $T redis-cli -p $PORT -r -1 -i 0.2 debug sleep 0.002 | wc -l; wait";
    let neighbour = "exec redis-cli -p $PORT -r -1 -i 0.002 ping";
    run(Case { victim, neighbour, ..REDIS }, Stage::begin_trouble).accuses_nobody();
}

#[test]
fn a_pipeline_whose_reader_is_slower_loses_nothing() {
    run(Case { bystander: "", ..PIPE }, |_| {}).accuses_nobody();
}

#[test]
fn the_p99_is_that_of_the_client_and_a_pipelined_stream_has_none() {
    let stage = Stage::set(Case { bystander: "", ..REDIS });
    let slow = "exec redis-cli -p $PORT -r -1 -i 0.003 debug sleep 0.01";
    stage.start(&stage.neighbour, 1, slow);
    let recorder = Recorder::start(&["--exact"]);
    let benchmark = "redis-benchmark -p $PORT -c 1 -n 3000 --csv debug sleep 0.0002 | tail -n 1";
    let printed = stdout(&mut stage.command(&stage.victim, 1, benchmark));
    let p99_ms: f64 = printed.split('"').nth(13).unwrap().parse().unwrap();
    let times = recorder.stop().workload(&stage.daemon.path)["response_times"].clone();
    assert_within(0.25, times["p99_ns"].as_f64().unwrap(), p99_ms * 1e6, "p99");
    assert!(
        times["replies"].as_u64() >= Some(3000)
            && times["longest_ns"].as_u64() >= times["p99_ns"].as_u64()
    );

    stage.neighbour.kill_all();
    let recorder = Recorder::start(&["--exact"]);
    let stream = "while printf 'blpop none 0.2\\r\\n'; do sleep 0.01; done | timeout 1 redis-cli -p $PORT --pipe || :";
    stdout(&mut stage.command(&stage.victim, 1, stream));
    assert_eq!(recorder.stop().workload(&stage.daemon.path)["response_times"], Value::Null);
}

/// The agent has spent its ration on a heavy load, so only a signal can bring the hooks back.
fn an_agent_at_rest_names_the_client(case: Case) -> (Agent, Stage, tempfile::TempDir) {
    let (stage, directory) = (Stage::set(case), scratch());
    let agent =
        Agent::spawn(&mut agent_command(on_cpu(kprof(&[]), 1), directory.path()), directory.path());
    let calm = Stage::set(REDIS);
    calm.start(&calm.victim, 1, "exec redis-benchmark -p $PORT -t get -n 1000000000");
    agent.await_seconds(3);
    crate::agent::rest::await_attached(&agent, "socket_read", false);
    drop(calm);
    stage.begin_trouble();
    stage.rate(5);
    stage.neighbour.kill_all();
    agent.await_seconds(2);
    let report = agent.json("/api/v1/report");
    let is_it = |it: &Value| {
        it["id"] == "daemon-crowding"
            && it["culprit"] == stage.neighbour.path.as_str()
            && it["severity"] != "info"
            && is_victim(it, &stage.victim)
    };
    assert!(
        report["findings"].as_array().unwrap().iter().any(is_it),
        "{}",
        agent.get("/api/v1/profile?format=text&full=1").text()
    );
    (agent, stage, directory)
}

#[test]
fn five_seconds_of_keys_wake_an_agent() {
    let (agent, stage, _directory) = an_agent_at_rest_names_the_client(REDIS);
    let (metrics, path) = (agent.get("/metrics").text(), &stage.daemon.path);
    assert!(
        metrics.contains(&format!("kprof_response_seconds_count{{cgroup=\"{path}\"")),
        "{metrics}"
    );
    assert!(metrics.contains(&format!("via=\"{path}\"")), "{metrics}");
}

#[test]
#[ignore = "make accuracy"]
fn five_seconds_of_each_wake_an_agent() {
    for case in [STARVED_REDIS, POSTGRES, NGINX, SYSLOG, DNS, FUSE, PIPE, SCANNER, MUTEX] {
        an_agent_at_rest_names_the_client(case);
    }
}

/// nginx, an application, Redis and PostgreSQL, with a load that changes every few seconds.
#[test]
#[ignore = "make accuracy"]
fn a_healthy_stack_raises_no_warning() {
    let (stage, directory) = (Stage::set(Case { bystander: "", ..POSTGRES }), scratch());
    let [front, app, cache] = ["nginx", "app", "redis"].map(Cgroup::new);
    let [redis, serving] = [0; 2].map(|_| free_port());
    stage.start(&cache, 0, &format!("exec redis-server --bind 127.0.0.1 --port {redis} --save ''"));
    let script = repository("tests/programs/shop.py");
    stage.start(
        &app,
        1,
        &format!("sleep 1; exec /usr/bin/python3 {script:?} serve {serving} {redis} $PORT"),
    );
    stage.start(&front, 0, &format!("nginx front \"listen 127.0.0.1:$NEXT; location / {{ proxy_pass http://127.0.0.1:{serving}; }}\""));
    sleep_seconds(2);
    let agent = Agent::start(directory.path(), &[]);
    let seconds = 60 * setting("KPROF_TEST_MINUTES", 60);
    let load = format!("exec /usr/bin/python3 {script:?} load $NEXT {seconds}");
    let served = stdout(&mut stage.command(&stage.victim, 1, &load));
    let report = agent.json(&format!("/api/v1/report?last={seconds}"));
    println!(
        "{} requests; {}",
        served.trim(),
        agent.get(&format!("/api/v1/profile?format=text&full=1&last={seconds}")).text()
    );
    assert!(report["findings"].as_array().unwrap().iter().all(|it| it["severity"] == "info"));
}
