//! `kprof record`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use rustix::process::{Pid, Signal, kill_process};

use super::collect_args::{CollectArgs, parse_duration};
use super::interrupt::Interrupt;
use super::recording::Recording;
use super::{note, recording};
use crate::atomic_file;
use crate::collect::Collector;
use crate::profile::{Mode, Profile, file};

#[derive(clap::Args)]
pub struct Args {
    /// How long to record, such as 10s [default: until COMMAND ends, or Ctrl-C]
    #[arg(short, long, env = "KPROF_DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// The profile to write
    #[arg(short, long, value_name = "FILE", default_value = "profile.kprof", env = "KPROF_OUTPUT")]
    output: PathBuf,
    /// Runs once the probes are attached. It does not narrow the target
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    collect: CollectArgs,
}

pub fn run(args: Args) -> Result<()> {
    atomic_file::check_writable(&args.output)?;
    let interrupt = Interrupt::watch()?;
    let collector = Collector::start(&args.collect.options(false))?;
    let running = collector.probes().iter().filter(|probe| probe.mode != Mode::Off);
    let running: Vec<&str> = running.map(|probe| probe.name.as_str()).collect();
    let until = match (args.duration, args.command.is_empty()) {
        (Some(length), _) => format!("for {}", humantime::format_duration(length)),
        (None, false) => "until the command ends".into(),
        (None, true) => "until Ctrl-C".into(),
    };
    note(&format!("Recording {until} with {}", running.join(", ")));

    let mut command =
        args.command.split_first().map(|(program, rest)| start(program, rest)).transpose()?;
    // After the command has started, which would inherit it. Where it is refused, nothing is lost.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-900");
    // A bar would garble the command's output.
    let progress = if command.is_some() {
        ProgressBar::hidden()
    } else {
        recording::progress_bar(args.duration)
    };
    let has_ended = || command.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)));
    let mut whole = Recording::new();
    let keep = |window| whole.add(&window);
    let ended =
        recording::record(collector, args.duration, (&interrupt, &progress), has_ended, keep);
    if let Some(child) = command {
        end(child);
    }
    let profile = ended.map(|()| whole.finish())?;
    let saved = save(&profile, &args.output);
    let printed = recording::print_report(&profile);
    saved?;
    note(&format!("Wrote {0}; see the flamegraphs with: kprof view {0}", args.output.display()));
    printed
}

fn start(program: &OsString, arguments: &[OsString]) -> Result<Child> {
    Command::new(program).args(arguments).spawn().map_err(|error| {
        anyhow!("cannot run {}: {}; check the command after --", program.display(), error.kind())
    })
}

fn end(mut child: Child) {
    match child.try_wait() {
        Ok(Some(status)) if !status.success() => note(&format!("The command failed ({status})")),
        Ok(None) => {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
            let deadline = Instant::now() + Duration::from_secs(2);
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        _ => {}
    }
}

/// An incident cannot be recorded twice, so a disk that has filled up meanwhile must not lose it.
fn save(profile: &Profile, path: &Path) -> Result<()> {
    let Err(error) = file::write(profile, path) else { return Ok(()) };
    let rescue = |directory: PathBuf| {
        let mut spare = tempfile::Builder::new()
            .prefix("kprof-")
            .suffix(".kprof")
            .tempfile_in(directory)
            .ok()?;
        file::encode(profile, &mut spare).ok()?;
        Some(spare.keep().ok()?.1)
    };
    match [std::env::temp_dir(), "/dev/shm".into()].into_iter().find_map(rescue) {
        Some(spare) => Err(anyhow!("{error:#}; the profile is in {} instead", spare.display())),
        None => Err(error),
    }
}
