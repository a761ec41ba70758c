//! Starts agents and asks them things.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

pub const TOKEN: &str = "a-token-for-tests";

pub struct Agent {
    pub process: Process,
    pub address: String,
    log: PathBuf,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// Sends `head`, a request line and any headers, to a server on loopback.
pub fn request(address: &str, head: &str) -> Option<Answer> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).ok()?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok()?;
    let body = bytes.windows(4).position(|end| end == b"\r\n\r\n")? + 4;
    Some(Answer {
        status: String::from_utf8_lossy(&bytes[9..12]).parse().ok()?,
        body: bytes.split_off(body),
    })
}

/// For a server that cannot be given port 0.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub fn free_port() -> String {
    free_address().split_once(':').unwrap().1.into()
}

/// Arguments for an agent with one-second windows, whose files are all in `directory`.
pub fn agent_command(mut launcher: Command, directory: &Path) -> Command {
    fs::write(directory.join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    launcher.args(["agent", "--listen", "127.0.0.1:0", "--window", "1s", "--data-dir"]);
    launcher.arg(directory.join("data")).env("KPROF_TOKEN_FILE", directory.join("token"));
    launcher
}

pub fn actor(cgroup: &Cgroup, role: &str, directory: &Path) -> Process {
    Process::spawn(
        cgroup.command(KPROF).args(["demo-actor", role]).arg(directory).stdout(Stdio::null()),
    )
}

impl Agent {
    pub fn start(directory: &Path, args: &[&str]) -> Agent {
        Self::spawn(agent_command(kprof(&[]), directory).args(args), directory)
    }

    /// Returns once it records.
    pub fn spawn(command: &mut Command, directory: &Path) -> Agent {
        let log = directory.join("log");
        let mut process =
            Process::spawn(command.stdin(Stdio::null()).stderr(fs::File::create(&log).unwrap()));
        let mut address = None;
        wait_until("the agent records", || {
            let printed = fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "the agent ended: {printed}");
            let line =
                printed.split_once("serving http://").and_then(|(_, rest)| rest.split_once('\n'));
            address = line.map(|(address, _)| address.to_owned());
            address.is_some()
        });
        Agent { process, address: address.unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn get(&self, path: &str) -> Answer {
        request(&self.address, &format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}"))
            .unwrap()
    }

    pub fn json(&self, path: &str) -> Value {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer.json()
    }

    /// The value of the series that is written exactly so.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").text();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn recorded_ns(&self) -> u64 {
        self.json("/api/v1/report")["duration_ns"].as_u64().unwrap()
    }

    pub fn await_seconds(&self, seconds: u64) {
        let goal = self.recorded_ns() + seconds * 900_000_000;
        wait_until("more is recorded", || self.recorded_ns() >= goal);
    }

    pub fn stop(mut self) {
        self.process.signal(libc::SIGTERM);
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
    }
}
