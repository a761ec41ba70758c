//! Runs a child process to its end, unless that takes too long or the user interrupts.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process_group, pidfd_open, wait, waitpid,
};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Finished {
    pub printed: String,
    pub elapsed: Duration,
}

pub struct Runner<'a> {
    pub interrupted: &'a dyn Fn() -> bool,
}

impl Runner<'_> {
    /// Wakes rarely, so as not to disturb what is being timed.
    pub fn run(&self, command: &mut Command, patience: Option<Duration>) -> Result<Finished> {
        self.supervise(command, patience, Duration::from_millis(100))
    }

    /// For a runtime's short commands, which may wait for a container's processes to be reaped.
    pub fn run_step(&self, command: &mut Command) -> Result<Finished> {
        self.supervise(command, Some(PATIENCE), Duration::from_millis(2))
    }

    fn supervise(
        &self,
        command: &mut Command,
        patience: Option<Duration>,
        interval: Duration,
    ) -> Result<Finished> {
        // Not pipes: a container that is left running would hold them open.
        let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let program = command.get_program().display().to_string();
        let started = Instant::now();
        let child = (command.process_group(0).spawn())
            .with_context(|| format!("cannot run {program} (install it, or give its path)"))?;
        let pid = Pid::from_child(&child);
        let exit = pidfd_open(pid, PidfdFlags::empty())?;
        let interval = Timespec::try_from(interval)?;
        let status = loop {
            let _ = poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&interval));
            if let Some(status) = reap(pid) {
                break status;
            }
            if (self.interrupted)() || patience.is_some_and(|limit| started.elapsed() > limit) {
                let _ = kill_process_group(pid, Signal::KILL);
                let _ = waitpid(Some(pid), WaitOptions::empty());
                bail!("{program} did not finish in time");
            }
        };
        let elapsed = started.elapsed();
        if !status.success() {
            match tail(errors)?.lines().rfind(|line| !line.trim().is_empty()) {
                Some(last_words) => bail!("{}", last_words.trim_start_matches("kprof: ")),
                None => bail!("{program} ended with {status}"),
            }
        }
        Ok(Finished { printed: tail(output)?, elapsed })
    }
}

/// Reaps every child that has ended, adopted ones too, and gives the status of `wanted` if it has.
fn reap(wanted: Pid) -> Option<ExitStatus> {
    let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?);
    let (_, status) = ended.filter(|(pid, _)| *pid == wanted).last()?;
    Some(ExitStatus::from_raw(status.as_raw()))
}

/// The last 16 KiB.
pub fn tail(mut file: File) -> Result<String> {
    let start = file.metadata()?.len().saturating_sub(16 << 10);
    file.seek(std::io::SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
