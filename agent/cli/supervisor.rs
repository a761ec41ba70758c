//! `kprof agent --keep-trying`: runs the agent as a child, and starts it again however it ends.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use super::interrupt::Interrupt;
use super::note;

const MARK: &str = "KPROF_SUPERVISED";
const POLL: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn is_supervised() -> bool {
    std::env::var_os(MARK).is_some()
}

pub fn run() -> Result<()> {
    let (interrupt, mut failures) = (Interrupt::watch()?, 0);
    loop {
        let began = Instant::now();
        let ending = run_once(&interrupt).unwrap_or_else(|error| error.to_string());
        if interrupt.requested() {
            return Ok(());
        }
        failures = if began.elapsed() > LONGEST_PAUSE { 1 } else { failures + 1 };
        let pause = crate::http::back_off(failures, LONGEST_PAUSE);
        note(&format!("The agent ended ({ending}), and starts again in {} s", pause.as_secs()));
        let due = Instant::now() + pause;
        while Instant::now() < due {
            if interrupt.requested() {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }
}

fn run_once(interrupt: &Interrupt) -> std::io::Result<String> {
    let mut agent = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(MARK, "1")
        .spawn()?;
    while agent.try_wait()?.is_none() && !interrupt.requested() {
        std::thread::sleep(POLL);
    }
    if agent.try_wait()?.is_none() {
        kill_process(Pid::from_child(&agent), Signal::TERM)?;
    }
    Ok(agent.wait()?.to_string())
}
