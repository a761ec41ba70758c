//! Runs a child process to its end, unless that takes too long or the user interrupts.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

pub const PATIENCE: Duration = Duration::from_secs(120);
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Finished {
    pub printed: String,
    pub elapsed: Duration,
}

pub struct Runner<'a> {
    pub interrupted: &'a dyn Fn() -> bool,
}

impl Runner<'_> {
    pub fn run(&self, command: &mut Command, patience: Option<Duration>) -> Result<Finished> {
        // Not pipes: a container that is left running would hold them open.
        let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let program = command.get_program().display().to_string();
        let started = Instant::now();
        let mut child = (command.process_group(0).spawn())
            .with_context(|| format!("cannot run {program} (install it, or give its path)"))?;
        let pid = Pid::from_child(&child);
        let exit = pidfd_open(pid, PidfdFlags::empty())?;
        while poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&CHECK_INTERVAL)) != Ok(1) {
            if (self.interrupted)() || patience.is_some_and(|limit| started.elapsed() > limit) {
                let _ = kill_process_group(pid, Signal::KILL);
                child.wait()?;
                bail!("{program} did not finish in time");
            }
        }
        let elapsed = started.elapsed();
        let status = child.wait()?;
        if !status.success() {
            match tail(errors)?.lines().rfind(|line| !line.trim().is_empty()) {
                Some(last_words) => bail!("{}", last_words.trim_start_matches("kprof: ")),
                None => bail!("{program} ended with {status}"),
            }
        }
        Ok(Finished { printed: tail(output)?, elapsed })
    }
}

/// The last 16 KiB.
pub fn tail(mut file: File) -> Result<String> {
    let start = file.metadata()?.len().saturating_sub(16 << 10);
    file.seek(std::io::SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
