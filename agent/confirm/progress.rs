//! How fast the victim gets on, by the best signal at hand.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings as sys;
use rustix::process::{Pid, Signal, kill_process_group};

use super::parties::Parties;
use crate::probe::perf::CgroupCounter;
use crate::probe::tracefs;
use crate::workload::sum_of;

const TRIAL: Duration = Duration::from_millis(500);
/// With a spell and the guard's grace, this stays under a second.
const LONGEST_COMMAND: Duration = Duration::from_millis(400);
const MAX_OUTPUT: u64 = 1 << 16;

pub enum Progress {
    /// A command that measures for a moment, and prints a rate.
    Rate(String),
    /// A command that prints a count, which grows.
    Count(String),
    SystemCalls(CgroupCounter),
    Instructions(CgroupCounter),
    Io,
    CpuTime(CgroupCounter),
}

impl Progress {
    /// The first of the victim's own signals that moves fast enough.
    pub fn of(parties: &Parties) -> Option<Progress> {
        let directory =
            parties.layout.with_controller("perf_event").map(|it| it.directory(&parties.victim));
        let count = |kind, config| CgroupCounter::open(directory.as_ref()?, (kind, config)).ok();
        let calls = tracefs::event_id("raw_syscalls/sys_enter").ok();
        let calls = calls.and_then(|id| count(sys::PERF_TYPE_TRACEPOINT, id));
        let instructions = count(sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS.into());
        let clock = count(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK.into());
        let candidates = [
            (calls.map(Progress::SystemCalls), 100.0),
            (instructions.map(Progress::Instructions), 1e6),
            (Some(Progress::Io), 65_536.0),
            (clock.map(Progress::CpuTime), 0.01),
        ];
        candidates.into_iter().find_map(|(signal, least)| {
            signal
                .filter(|it| it.until(Instant::now() + TRIAL, parties).is_ok_and(|it| it >= least))
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Progress::Rate(_) => "the --rate command",
            Progress::Count(_) => "the --count command",
            Progress::SystemCalls(_) => "system calls",
            Progress::Instructions(_) => "instructions",
            Progress::Io => "bytes of I/O",
            Progress::CpuTime(_) => "CPU time",
        }
    }

    /// A victim that is slowed as it runs takes no less CPU time.
    pub fn shows_work(&self) -> bool {
        !matches!(self, Progress::CpuTime(_))
    }

    /// The rate from now to about `end`. A command may take longer.
    pub fn until(&self, end: Instant, parties: &Parties) -> Result<f64> {
        let (began, before) = (Instant::now(), self.read(parties)?);
        if let Progress::Rate(_) = self {
            return Ok(before);
        }
        let reading = began.elapsed();
        std::thread::sleep(end.duration_since(Instant::now()).saturating_sub(reading));
        let seconds = began.elapsed().as_secs_f64();
        Ok((self.read(parties)? - before).max(0.0) / seconds)
    }

    fn read(&self, parties: &Parties) -> Result<f64> {
        Ok(match self {
            Progress::Rate(command) | Progress::Count(command) => {
                number_from(command).with_context(|| format!("{} gave no figure", self.name()))?
            }
            Progress::SystemCalls(counter) | Progress::Instructions(counter) => {
                counter.read()? as f64
            }
            Progress::CpuTime(counter) => counter.read()? as f64 / 1e9,
            Progress::Io => {
                let processes = parties.victims_processes().into_iter();
                let accounts =
                    processes.filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/io")).ok());
                accounts.map(|it| sum_of(&it, &["rchar:", "wchar:", "read_bytes:"]) as f64).sum()
            }
        })
    }
}

fn number_from(command: &str) -> Result<f64> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = shell.spawn().context("cannot start sh")?;
    let (output, (sender, printed)) = (child.stdout.take().context("no output")?, mpsc::channel());
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = output.take(MAX_OUTPUT).read_to_end(&mut bytes);
        sender.send(bytes)
    });
    let printed = printed.recv_timeout(LONGEST_COMMAND);
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait()?;
    let printed =
        printed.map_err(|_| anyhow!("it took over {LONGEST_COMMAND:?}; give a quicker one"))?;
    last_number(&String::from_utf8_lossy(&printed))
        .context("it printed no number; have it print one, last of all")
}

/// As in `total_commands_processed:123` or `Requests/sec: 1,500.5`.
fn last_number(text: &str) -> Option<f64> {
    let words = text.rsplit(|it: char| it.is_whitespace() || ":=\"".contains(it));
    words.filter_map(|it| it.replace(',', "").parse::<f64>().ok()).find(|it| it.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_read_as_tools_print_it() {
        let printed =
            ["7\r\n", "calls:7", "hits{code=\"200\"} 7e0", "p50 0.1\n7.0 per second", "NaN"];
        assert_eq!(printed.map(last_number), [Some(7.0), Some(7.0), Some(7.0), Some(7.0), None]);
        assert_eq!(last_number("Requests/sec: 1,500.5"), Some(1500.5));
    }
}
