//! A victim's own clock: how much it did in a time, and how long its requests took.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http,
    /// A connection for each request.
    OldHttp,
    Redis,
    Postgres,
}

pub enum Clock {
    /// Requests are due at a steady rate, whether or not the last has been answered.
    Service { protocol: Protocol, port: u16, rate: u32 },
    /// The file grows by a byte for each piece of work.
    Job(PathBuf),
}

impl Clock {
    pub fn measure(&self, length: Duration) -> Value {
        match *self {
            Clock::Job(ref progress) => {
                let done = || std::fs::metadata(progress).map_or(0, |it| it.len());
                let before = done();
                std::thread::sleep(length);
                json!({"per_second": (done() - before) as f64 / length.as_secs_f64()})
            }
            Clock::Service { protocol, port, rate } => {
                std::thread::spawn(move || load(protocol, port, rate, length)).join().unwrap()
            }
        }
    }
}

fn load(protocol: Protocol, port: u16, rate: u32, length: Duration) -> Value {
    // On the second CPU and ahead of all else there, so that no delay is the client's.
    let mut second = rustix::thread::CpuSet::new();
    second.set(1);
    rustix::thread::sched_setaffinity(None, &second).unwrap();
    let priority = libc::sched_param { sched_priority: 10 };
    // SAFETY: the pointer is to a live value, and only this thread changes.
    assert_eq!(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) }, 0);

    let (mut stream, began, mut times) = (connect(protocol, port), Instant::now(), Vec::new());
    while began.elapsed() < length {
        let due = began + Duration::from_secs(times.len() as u64) / rate;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        if protocol == Protocol::OldHttp && !times.is_empty() {
            stream = connect(protocol, port);
        }
        ask(protocol, &mut stream);
        times.push(due.elapsed().as_nanos() as u64);
    }
    times.sort_unstable();
    json!({
        "per_second": times.len() as f64 / length.as_secs_f64(),
        "p50_ns": times[times.len() / 2],
        "p99_ns": times[times.len() * 99 / 100],
    })
}

fn connect(protocol: Protocol, port: u16) -> BufReader<TcpStream> {
    let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
    stream.get_ref().set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    if protocol == Protocol::Postgres {
        exchange(&mut stream, b"", b"\0\x03\0\0user\0postgres\0\0");
    }
    stream
}

fn ask(protocol: Protocol, stream: &mut BufReader<TcpStream>) {
    let mut line = String::new();
    match protocol {
        Protocol::Postgres => {
            exchange(stream, b"Q", b"select sum(tbalance) from pgbench_tellers\0")
        }
        Protocol::Redis => {
            stream.get_ref().write_all(b"INCR visits\r\n").unwrap();
            stream.read_line(&mut line).unwrap();
        }
        Protocol::Http | Protocol::OldHttp => {
            stream.get_ref().write_all(b"GET /index.html HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
            let mut length = 0;
            while line != "\r\n" {
                line.clear();
                assert!(stream.read_line(&mut line).unwrap() > 0, "the server hung up");
                let value = line.strip_prefix("Content-Length: ");
                length = value.map_or(length, |it| it.trim().parse().unwrap());
            }
            stream.read_exact(&mut vec![0; length]).unwrap();
        }
    }
}

/// Sends PostgreSQL a message, and reads until it is ready for the next.
fn exchange(stream: &mut BufReader<TcpStream>, kind: &[u8], body: &[u8]) {
    let length = (body.len() as u32 + 4).to_be_bytes();
    stream.get_ref().write_all(&[kind, &length, body].concat()).unwrap();
    let mut head = [0; 5];
    while head[0] != b'Z' {
        stream.read_exact(&mut head).unwrap();
        let length = u32::from_be_bytes(head[1..].try_into().unwrap());
        stream.read_exact(&mut vec![0; length as usize - 4]).unwrap();
    }
}
