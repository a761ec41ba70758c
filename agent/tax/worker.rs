//! The process that takes on a setting, or starts in a container, and times one round of loads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::load::Load;
use super::setting::{self, Setting};

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Only wait to be killed.
    #[arg(long)]
    idle: bool,
    #[arg(long, default_value = "plain")]
    setting: Setting,
    #[arg(long)]
    load: Vec<Load>,
    #[arg(long, default_value = "0")]
    load_micros: u64,
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Timed { loads: Vec<(String, f64)>, state: BTreeMap<String, String> },
    Unavailable(String),
}

pub fn run_worker(args: WorkerArgs) -> Result<()> {
    if args.idle {
        // A container that outlives a killed kprof still ends.
        std::thread::sleep(super::child::PATIENCE);
        return Ok(());
    }
    let reply = match args.setting.apply() {
        Ok(()) => Reply::Timed { loads: time_loads(&args)?, state: setting::own_state() },
        Err(reason) => Reply::Unavailable(reason),
    };
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&reply)?)?)
}

fn time_loads(args: &WorkerArgs) -> Result<Vec<(String, f64)>> {
    let mut timings = Vec::new();
    if let [program, arguments @ ..] = &args.command[..] {
        timings.push(("command".into(), time_command(program, arguments)?));
    }
    // Children that start on another CPU would add the noise of waking it.
    let mut here = CpuSet::new();
    here.set(sched_getcpu().min(CpuSet::MAX_CPU - 1));
    let _ = sched_setaffinity(None, &here);
    for load in &args.load {
        let ns = load.time(Duration::from_micros(args.load_micros));
        timings
            .push((load.name(), ns.with_context(|| format!("the {} load failed", load.name()))?));
    }
    Ok(timings)
}

fn time_command(program: &OsString, arguments: &[OsString]) -> Result<f64> {
    let name = program.display();
    let errors = tempfile::tempfile()?;
    let started = Instant::now();
    let status = (Command::new(program).args(arguments).stdout(Stdio::null()))
        .stderr(errors.try_clone()?)
        .status()
        .with_context(|| format!("cannot run {name} (check its name and path)"))?;
    let elapsed = started.elapsed();
    if !status.success() {
        let errors = super::child::tail(errors)?;
        let last_words = errors.trim().lines().last().map(|line| format!(" ({line})"));
        bail!(
            "{name} ended with {status}{}; give a command that succeeds",
            last_words.unwrap_or_default()
        );
    }
    Ok(elapsed.as_nanos() as f64)
}
