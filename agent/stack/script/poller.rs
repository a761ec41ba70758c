//! The helper process that reads an interpreter's stacks with py-spy or rbspy, never pausing it.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::language::Language;
use crate::stack::process::procfs::{LiveProcess, last_number};
use crate::stack::symbols::dwarf::Position;
use crate::stack::system::monotonic_ns;

const MAX_FRAMES: usize = 256;
/// A stack that changes while it is read fails now and then.
const MAX_FAILURES_IN_A_ROW: u32 = 50;

/// One line of the helper's output.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Stack {
        time: u64,
        /// Unknown for the thread that holds the interpreter's global lock.
        thread: Option<u32>,
        root_first: Vec<Position>,
    },
    Failed(String),
}

pub fn serve(language: Language, pid: i32, hertz: u32) -> Result<()> {
    let polled = check_files(language, pid).and_then(|()| match language {
        Language::Python => poll_python(pid, hertz.max(1)),
        Language::Ruby => poll_ruby(pid, hertz.max(1)),
    });
    match polled {
        Err(error) if LiveProcess::find(pid as u32).is_some() => {
            send(&Message::Failed(error.root_cause().to_string().chars().take(200).collect()))
        }
        _ => Ok(()),
    }
}

/// Both libraries open the interpreter by its path, and would follow a link out of the container.
fn check_files(language: Language, pid: i32) -> Result<()> {
    let space = LiveProcess::find(pid as u32).and_then(|process| process.address_space());
    for mapping in space.context("its memory map cannot be read")?.mappings {
        let key = mapping.key;
        if key.path.contains(&language.name().to_lowercase())
            && let Ok(found) = fs::metadata(format!("/proc/{pid}/root{}", key.path))
        {
            let is_same = found.is_file() && found.ino() as u32 == key.inode as u32;
            ensure!(is_same, "{} has been replaced", key.file_name());
        }
    }
    Ok(())
}

fn send(message: &Message) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(io::stdout().write_all(&line)?)
}

fn send_stack(thread: Option<u32>, leaf_first: impl Iterator<Item = Position>) -> Result<()> {
    let mut root_first: Vec<Position> = leaf_first.take(MAX_FRAMES).collect();
    root_first.reverse();
    send(&Message::Stack { time: monotonic_ns(), thread, root_first })
}

fn poll_python(pid: i32, hertz: u32) -> Result<()> {
    let config = py_spy::Config {
        blocking: py_spy::config::LockingStrategy::NonBlocking,
        collect_thread_names: false,
        // Shortening them would look for files at paths that the target chooses.
        full_filenames: true,
        ..Default::default()
    };
    let mut spy = py_spy::PythonSpy::retry_new(pid, &config, 10)?;
    let mut threads = HashMap::new();
    let mut failures = 0;
    loop {
        let traces = match spy.get_stack_traces() {
            Ok(traces) => {
                failures = 0;
                traces
            }
            Err(error) if failures == MAX_FAILURES_IN_A_ROW => return Err(error),
            Err(_) => {
                failures += 1;
                Vec::new()
            }
        };
        for trace in traces.into_iter().filter(|trace| trace.active || trace.owns_gil) {
            let thread = trace.os_thread_id.and_then(|own_id| {
                if !threads.contains_key(&own_id) {
                    threads = thread_ids(pid);
                }
                *threads.entry(own_id).or_default()
            });
            let frames = trace.frames.into_iter().map(|frame| Position {
                function: frame.name,
                file: Some(frame.filename),
                line: u32::try_from(frame.line).ok().filter(|&line| line > 0),
            });
            if thread.is_some() || trace.owns_gil {
                send_stack(thread, frames)?;
            }
        }
        std::thread::sleep(Duration::from_secs(1) / hertz);
    }
}

/// Our id of each thread, by the id that it has in its own PID namespace.
fn thread_ids(pid: i32) -> HashMap<u64, Option<u32>> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let ids = |task: fs::DirEntry| {
        let ours = task.file_name().to_str()?.parse().ok()?;
        let own = last_number(&format!("/proc/{pid}/task/{ours}/status"), "NSpid:")?;
        Some((own.into(), Some(ours)))
    };
    tasks.filter_map(ids).collect()
}

fn poll_ruby(pid: i32, hertz: u32) -> Result<()> {
    let (traces, received) = mpsc::sync_channel(1);
    let (results, result) = mpsc::channel();
    let (pause, children, only_on_cpu) = (false, false, false);
    let sampler =
        rbspy::sampler::Sampler::new(pid, hertz, pause, None, children, None, only_on_cpu);
    sampler.start(traces, results)?;
    for trace in received {
        let frames = trace.trace.into_iter().map(|frame| Position {
            function: frame.name,
            file: Some(frame.absolute_path.unwrap_or(frame.relative_path)),
            line: frame.lineno.and_then(|line| u32::try_from(line).ok()),
        });
        send_stack(None, frames)?;
    }
    result.recv()?
}
