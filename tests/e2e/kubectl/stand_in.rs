//! A stand-in for the API server, for what a real cluster is too slow or too small for.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Message, WebSocket, handshake};

use crate::agent::harness::TOKEN;

#[derive(Default)]
pub struct State {
    /// By path, without the query.
    pub objects: HashMap<String, Value>,
    /// For each node, the address of its agent.
    pub agents: Vec<(String, String)>,
    pub posted: Vec<Value>,
    pub forbids_port_forwards: bool,
}

#[derive(Clone)]
pub struct ApiServer {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

/// Answers each connection on a thread of its own, and returns the address.
pub fn serve(answer: impl Fn(&[String], BufReader<TcpStream>) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (stream, answer) in listener.incoming().map(|it| (it.unwrap(), answer.clone())) {
            std::thread::spawn(move || {
                stream.set_nodelay(true).unwrap();
                let mut stream = BufReader::new(stream);
                let head: Vec<String> = stream
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty())
                    .collect();
                if !head.is_empty() {
                    answer(&head, stream);
                }
            });
        }
    });
    address
}

pub fn reply(mut stream: BufReader<TcpStream>, status: u16, body: impl ToString) {
    let body = body.to_string();
    let answer = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let _ = stream.get_mut().write_all(answer.as_bytes());
}

pub fn header<'a>(head: &'a [String], name: &str) -> &'a str {
    head.iter()
        .filter_map(|line| line.split_once(": "))
        .find(|it| it.0.eq_ignore_ascii_case(name))
        .unwrap()
        .1
}

impl ApiServer {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let server = ApiServer {
            url: format!("http://{}", serve(move |head, stream| answer(&shared, head, stream))),
            state,
        };
        server.put(
            "/api/v1/namespaces/kprof/secrets/kprof-token",
            json!({"data": {"token": ByteString(format!("{TOKEN}\n").into())}}),
        );
        server
    }

    pub fn put(&self, path: &str, object: Value) {
        self.state.lock().unwrap().objects.insert(path.into(), object);
    }

    pub fn add_agent(&self, node: &str, address: &str) {
        self.state.lock().unwrap().agents.push((node.into(), address.into()));
    }

    /// `kubectl kprof`, in the namespace `shop`.
    pub fn plugin(&self, directory: &Path, args: &[&str]) -> Command {
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "shop"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
        });
        std::fs::write(directory.join("kubeconfig"), config.to_string()).unwrap();
        let mut command =
            Command::new(Path::new(crate::support::KPROF).with_file_name("kubectl-kprof"));
        command
            .args(args)
            .env_clear()
            // Nothing listens there, and loopback never takes a proxy.
            .env("HTTPS_PROXY", "http://127.0.0.1:1")
            .env("KUBECONFIG", directory.join("kubeconfig"))
            .current_dir(directory);
        command
    }
}

fn answer(state: &Mutex<State>, head: &[String], mut stream: BufReader<TcpStream>) {
    let target = head[0].split(' ').nth(1).unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let failure =
        |code: u16| json!({"status": "Failure", "code": code, "message": "no", "reason": ""});
    let mut state = state.lock().unwrap();
    if head[0].starts_with("POST") {
        let body = stream.by_ref().take(header(head, "content-length").parse().unwrap());
        state.posted.push(serde_json::from_reader(body).unwrap());
        reply(stream, 201, "{}");
    } else if query.contains("watch=")
        || (path.ends_with("/portforward") && state.forbids_port_forwards)
    {
        reply(stream, 403, failure(403));
    } else if let Some(pod) = path.strip_suffix("/portforward") {
        let address = state
            .agents
            .iter()
            .find(|(node, _)| pod.ends_with(&format!("/agent-{node}")))
            .unwrap()
            .1
            .clone();
        drop(state);
        forward(head, stream.into_inner(), &address);
    } else if path == "/api/v1/namespaces/kprof/pods" {
        let pod = |(node, _): &(String, String)| {
            let volumes = [json!({"name": "token", "secret": {"secretName": "kprof-token"}})];
            json!({"metadata": {"name": format!("agent-{node}")}, "spec": {"nodeName": node, "volumes": volumes}, "status": {"phase": "Running"}})
        };
        let asked = state
            .agents
            .iter()
            .filter(|(node, _)| !query.contains("nodeName") || query.ends_with(node));
        reply(stream, 200, json!({"items": Vec::from_iter(asked.map(pod))}));
    } else {
        let (status, body) =
            state.objects.get(path).map_or((404, failure(404)), |it| (200, it.clone()));
        reply(stream, status, body);
    }
}

/// Each message begins with its channel, and each channel with its port.
fn forward(head: &[String], mut stream: TcpStream, address: &str) -> Option<()> {
    let key = handshake::derive_accept_key(header(head, "sec-websocket-key").as_bytes());
    let upgrade =
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: v4.channel.k8s.io";
    stream
        .write_all(
            format!("HTTP/1.1 101 X\r\n{upgrade}\r\nSec-WebSocket-Accept: {key}\r\n\r\n")
                .as_bytes(),
        )
        .ok()?;
    let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    for channel in [0, 1] {
        socket.send(Message::binary([&[channel][..], &7476u16.to_le_bytes()].concat())).ok()?;
    }
    let (mut agent, mut request, mut answer) =
        (TcpStream::connect(address).ok()?, Vec::new(), Vec::new());
    while !request.ends_with(b"\r\n\r\n") {
        request.extend(socket.read().ok()?.into_data().get(1..)?);
    }
    agent.write_all(&request).and_then(|()| agent.read_to_end(&mut answer)).ok()?;
    answer
        .chunks(32 << 10)
        .try_for_each(|part| socket.send(Message::binary([&[0], part].concat())))
        .ok()?;
    socket.close(None).ok()?;
    while socket.read().is_ok() {}
    Some(())
}
