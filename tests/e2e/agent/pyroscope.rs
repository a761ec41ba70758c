//! Against a stand-in for Pyroscope's `POST /ingest`, not a real server.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::harness::*;
use crate::kubectl::stand_in::{header, reply, serve};
use crate::support::*;

#[derive(Debug, PartialEq)]
struct Push {
    target: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

fn receive(server: &TcpListener, status: u16) -> Push {
    receive_and_say(server, status, "")
}

fn receive_and_say(server: &TcpListener, status: u16, said: &str) -> Push {
    let mut accepted = None;
    wait_until("a push arrives", || {
        accepted = server.accept().ok();
        accepted.is_some()
    });
    let mut stream = BufReader::new(accepted.unwrap().0);
    let mut lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let target = lines.next().unwrap();
    let headers: HashMap<String, String> = lines
        .map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())).unwrap()
        })
        .collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{said}").unwrap();
    Push { target, headers, body }
}

#[test]
fn a_push_is_retried_while_the_server_is_away_and_dropped_when_it_is_refused() {
    let (directory, cgroup) = (scratch(), Cgroup::new("pushed-hog"));
    let _hog = actor(&cgroup, "hog", directory.path());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://user:secret@{}/", server.local_addr().unwrap());
    let mut command = agent_command(kprof(&[]), directory.path());
    command.args(["--probes", "cpu", "--pyroscope-url", &url, "--pyroscope-tenant", "shop"]);
    let agent = Agent::spawn(command.env("NO_PROXY", "127.0.0.1"), directory.path());

    let first = receive_and_say(&server, 503, "no healthy ingester");
    assert_eq!(receive(&server, 200), first);
    let refused = receive_and_say(&server, 422, "invalid_argument: too deep");
    assert_ne!(refused, first);
    for passing_trouble in [422, 429] {
        let put_off = receive(&server, passing_trouble);
        assert_ne!(put_off, refused);
        assert!((0..20).any(|_| receive(&server, 200) == put_off));
    }
    assert_eq!(agent.metric(r#"kprof_dropped_total{cause="pyroscope_pushes"}"#), Some(1.0));

    let query = first.target.strip_prefix("POST /ingest?").unwrap().split(' ').next().unwrap();
    let query: HashMap<_, _> = query.split('&').map(|pair| pair.split_once('=').unwrap()).collect();
    assert!(
        query["name"].starts_with("kprof%7Bhost%3D") && query["format"] == "pprof",
        "{query:?}"
    );
    assert_eq!(query["from"].parse::<u64>().unwrap() + 1, query["until"].parse::<u64>().unwrap());
    assert_eq!(first.headers["x-scope-orgid"], "shop");
    assert_eq!(first.headers["authorization"], "Basic dXNlcjpzZWNyZXQ=");
    let mut pprof = Vec::new();
    flate2::read::GzDecoder::new(&first.body[..]).read_to_end(&mut pprof).unwrap();
    assert!(String::from_utf8_lossy(&pprof).contains("pushed-hog"));

    // The stand-in now accepts and never answers, which must not hold up recording.
    agent.await_seconds(2);
    assert!(
        agent.log().contains("cannot push to Pyroscope: it answers 503 no healthy ingester")
            && !agent.log().contains("secret"),
        "{}",
        agent.log()
    );
    agent.stop();

    fs::write(directory.path().join("authorization"), "Bearer abc\n").unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let mut command = agent_command(kprof(&[]), directory.path());
    command
        .args(["--probes", "cpu", "--pyroscope-auth-file"])
        .arg(directory.path().join("authorization"));
    command.env("KPROF_PYROSCOPE_URL", format!("http://{}", server.local_addr().unwrap()));
    let _agent = Agent::spawn(command.env("NO_PROXY", "127.0.0.1"), directory.path());
    assert_eq!(receive(&server, 200).headers["authorization"], "Bearer abc");
    let refused = receive(&server, 401);
    fs::write(directory.path().join("authorization"), "Bearer new\n").unwrap();
    let again = receive(&server, 200);
    assert!(again.body == refused.body && again.headers["authorization"] == "Bearer new");
}

#[test]
fn sigterm_sends_what_waits_and_counts_what_no_server_takes() {
    let (directory, cgroup) = (scratch(), Cgroup::new("pushed-hog"));
    let _hog = actor(&cgroup, "hog", directory.path());
    let start = |address: &str| {
        let mut command = agent_command(kprof(&[]), directory.path());
        command.args(["--probes", "cpu", "--pyroscope-url", &format!("http://{address}")]);
        Agent::spawn(command.env("NO_PROXY", "127.0.0.1"), directory.path())
    };
    let log = || fs::read_to_string(directory.path().join("log")).unwrap();

    // The server asks for a pause of ten minutes, so only the end can send the queue.
    let (pushes, received) = mpsc::channel();
    let is_away = Arc::new(AtomicBool::new(true));
    let agent = start(&serve(move |head, mut stream| {
        let mut body = vec![0; header(head, "content-length").parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        if is_away.swap(false, Ordering::Relaxed) {
            write!(
                stream.get_mut(),
                "HTTP/1.1 503 X\r\nRetry-After: 600\r\nConnection: close\r\n\r\n"
            )
            .unwrap();
        } else {
            pushes.send(()).unwrap();
            reply(stream, 200, "");
        }
    }));
    agent.await_seconds(3);
    let windows = agent.metric("kprof_windows_total").unwrap() as usize;
    assert_eq!(received.try_iter().count(), 0);
    agent.stop();
    assert!(received.try_iter().count() >= windows && !log().contains("unsent"), "{}", log());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = start(&silent.local_addr().unwrap().to_string());
    wait_until("three wait", || agent.metric("kprof_windows_total") >= Some(3.0));
    let asked = Instant::now();
    agent.stop();
    assert!(asked.elapsed().as_secs() < 7, "{:?}", asked.elapsed());
    let log = log();
    let left = log.split_once("cannot push to Pyroscope before the end: ").expect(&log).1;
    assert!(left.split(' ').next().unwrap().parse::<u32>().unwrap() >= 3, "{log}");
}
