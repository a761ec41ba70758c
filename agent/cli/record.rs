//! `kprof record`.

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use rustix::process::{Pid, Signal, kill_process};

use super::collect_args::{CollectArgs, parse_duration};
use super::exit::{self, FailOn};
use super::headroom::Headroom;
use super::interrupt::Interrupt;
use super::output_args::{format_by_name, is_stdout};
use super::recording::Recording;
use super::{UsageError, note, recording};
use crate::atomic_file;
use crate::collect::Collector;
use crate::collect::isolation::Inheritance;
use crate::export::{self, Format, Selection};
use crate::profile::{Mode, Profile, file};

#[derive(clap::Args)]
pub struct Args {
    /// How long to record, such as 10s [default: until COMMAND ends, or Ctrl-C]
    #[arg(short, long, env = "KPROF_DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// The profile to write. With -, it goes to stdout and the report to stderr
    #[arg(short, long, value_name = "FILE", default_value = "profile.kprof", env = "KPROF_OUTPUT")]
    output: PathBuf,
    /// How to print the report
    #[arg(long, env = "KPROF_REPORT_FORMAT", default_value = "text", ignore_case = true)]
    format: ReportFormat,
    /// In the text report, add the lesser findings, the ledger, the workloads and the top functions
    #[arg(long, env = "KPROF_FULL")]
    full: bool,
    #[command(flatten)]
    fail_on: FailOn,
    /// Exit with the command's status if that is not 0
    #[arg(long, env = "KPROF_PROPAGATE_EXIT")]
    propagate_exit: bool,
    /// Keep the raw windows in this file, for the replay tests
    #[arg(long, value_name = "FILE", hide = true)]
    raw: Option<PathBuf>,
    /// Collect those as a default agent does
    #[arg(long, hide = true, requires = "raw")]
    as_agent: bool,
    /// Runs once the probes are attached. It does not narrow the target
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    collect: CollectArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let is_piped = is_stdout(&args.output);
    check_output(&args.output)?;
    let interrupt = Interrupt::watch()?;
    let mut headroom = Headroom::claim()?;
    let options = args.collect.options(args.as_agent);
    let collector = Collector::start(&options)?;
    let running = collector.probes().iter().filter(|probe| probe.mode != Mode::Off);
    let running: Vec<&str> = running.map(|probe| probe.name.as_str()).collect();
    let until = match (args.duration, args.command.is_empty()) {
        (Some(length), _) => format!("for {}", humantime::format_duration(length)),
        (None, false) => "until the command ends".into(),
        (None, true) => "until Ctrl-C".into(),
    };
    note(&format!("Recording {until} with {}", running.join(", ")));

    let owns_stdout = is_piped || args.format == ReportFormat::Json;
    let mut command = args
        .command
        .split_first()
        .map(|(program, rest)| start(program, rest, owns_stdout, options.given))
        .transpose()?;
    // After the command has started, which would inherit it. Where it is refused, nothing is lost.
    if headroom.is_none() {
        let _ = std::fs::write("/proc/self/oom_score_adj", "-900");
    }
    // A bar would garble the command's output.
    let progress = if command.is_some() {
        ProgressBar::hidden()
    } else {
        recording::progress_bar(args.duration)
    };
    let has_ended = || {
        command.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
            || headroom.as_mut().is_some_and(Headroom::is_used_up)
    };
    let mut whole = Recording::new(args.raw.as_deref());
    let keep = |window| whole.add(window);
    let ended =
        recording::record(collector, args.duration, (&interrupt, &progress), has_ended, keep);
    let failure = command.and_then(end);
    let profile = ended.and_then(|()| whole.finish())?;
    let format = if args.format == ReportFormat::Json { Format::Json } else { Format::Text };
    if is_piped {
        exit::after(file::encode(&profile, &mut stdout()).and_then(|()| Ok(stdout().flush()?)))?;
        exit::after(recording::print_report(&profile, (format, args.full), stderr()))?;
    } else {
        let saved = save(&profile, &args.output);
        let printed = recording::print_report(&profile, (format, args.full), stdout());
        saved?;
        note(&format!(
            "Wrote {0}; see the flamegraphs with: kprof view {0}",
            args.output.display()
        ));
        exit::after(printed)?;
    }
    if let Some(status) = failure {
        note(&format!("The command failed ({status})"));
        if args.propagate_exit {
            bail!(exit::Status(
                status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8
            ));
        }
    }
    args.fail_on.check(|| export::findings(&profile, &Selection::default()))
}

fn check_output(path: &Path) -> Result<()> {
    if is_stdout(path) {
        ensure!(
            !stdout().is_terminal(),
            UsageError("a profile is binary; give -o FILE, or a pipe".into())
        );
        return Ok(());
    }
    atomic_file::check_writable(path)?;
    if let Some(ending) =
        format_by_name(path).filter(|it| *it != Format::Kprof).map(Format::extension)
    {
        note(&format!(
            "kprof: {0} will be a profile file, whatever its ending; convert it with: kprof report {0} -o report.{ending}",
            path.display()
        ));
    }
    Ok(())
}

/// Where kprof's own stdout is for programs, the command's goes to stderr.
fn start(
    program: &OsString,
    arguments: &[OsString],
    owns_stdout: bool,
    inheritance: Inheritance,
) -> Result<Child> {
    let output = if owns_stdout { Stdio::from(stderr()) } else { Stdio::inherit() };
    let mut command = Command::new(program);
    inheritance.pass_to(&mut command);
    command.args(arguments).stdout(output).spawn().map_err(|error| {
        anyhow!("cannot run {}: {error}; check the command after --", program.display())
    })
}

/// Returns its status if it has failed by itself.
fn end(mut child: Child) -> Option<ExitStatus> {
    let status = child.try_wait().ok()?;
    if status.is_none() {
        let _ = kill_process(Pid::from_child(&child), Signal::TERM);
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    status.filter(|it| !it.success())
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
        atomic_file::hand_over(spare.as_file());
        file::encode(profile, &mut spare).ok()?;
        Some(spare.keep().ok()?.1)
    };
    match [std::env::temp_dir(), "/dev/shm".into()].into_iter().find_map(rescue) {
        Some(spare) => Err(anyhow!("{error:#}; the profile is in {} instead", spare.display())),
        None => Err(error),
    }
}
