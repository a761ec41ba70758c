//! `kprof tax`

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::UsageError;
use super::collect_args::parse_duration;
use super::interrupt::Interrupt;
use crate::atomic_file;
use crate::tax::{self, Comparison, Load, MIN_ROUNDS, Plan, Results};

const MAX_RUNTIMES: usize = 16;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to print
    #[arg(long, env = "KPROF_FORMAT", default_value = "text", ignore_case = true)]
    format: Format,
    /// Also measure inside this OCI runtime, such as runc or "runsc --platform=kvm" (needs root)
    #[arg(long, env = "KPROF_RUNTIME", value_name = "PROGRAM", value_delimiter = ',')]
    runtime: Vec<String>,
    /// The built-in loads to run [default: all, or none with a COMMAND]
    #[arg(long, env = "KPROF_LOAD", value_delimiter = ',', ignore_case = true)]
    load: Vec<Load>,
    /// How often to run each load under each setting
    #[arg(long, env = "KPROF_ROUNDS", default_value = "11", value_parser = clap::value_parser!(u32).range(i64::from(MIN_ROUNDS)..=200))]
    rounds: u32,
    /// How long each built-in load runs in a round
    #[arg(long, env = "KPROF_LOAD_TIME", default_value = "20ms", value_parser = load_time)]
    load_time: Duration,
    /// Save the results as JSON, for --compare
    #[arg(short, long, env = "KPROF_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
    /// Set saved results beside this run's. With two files, compare them and measure nothing
    #[arg(long, env = "KPROF_COMPARE", value_name = "FILE", num_args = 1..=2)]
    compare: Vec<PathBuf>,
    /// Your own load, timed from start to exit. It runs many times
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn load_time(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(60);
    let time = parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or_else(|| "give a time from 1ms to 60s".into())
}

pub fn run(args: Args) -> Result<()> {
    let measures = args.output.is_some()
        || !(args.command.is_empty() && args.runtime.is_empty() && args.load.is_empty());
    if args.compare.len() > 2 || (args.compare.len() == 2 && measures) {
        bail!(UsageError(
            "give --compare one file to set beside a new run, or two files and nothing to measure"
                .into()
        ));
    }
    let mut runs =
        args.compare.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>>>()?;
    if runs.len() < 2 {
        runs.push(measure(&args)?);
    }
    let text = match (&runs[..], args.format) {
        ([before, after], Format::Text) => tax::comparison_text(&Comparison::of(before, after)?),
        ([before, after], Format::Json) => json(&Comparison::of(before, after)?)?,
        (_, Format::Text) => tax::results_text(&runs[0]),
        (_, Format::Json) => json(&runs[0])?,
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn measure(args: &Args) -> Result<Results> {
    if args.runtime.len() > MAX_RUNTIMES {
        bail!(UsageError(format!("give at most {MAX_RUNTIMES} runtimes")));
    }
    args.output.as_deref().map(atomic_file::check_writable).transpose()?;
    let wants_all = args.load.is_empty() && args.command.is_empty();
    let loads = Load::value_variants().iter().filter(|load| wants_all || args.load.contains(load));
    let plan = Plan {
        loads: loads.copied().collect(),
        command: args.command.clone(),
        runtimes: args.runtime.clone(),
        rounds: args.rounds,
        load_time: args.load_time,
    };
    let interrupt = Interrupt::watch()?;
    let progress = indicatif::ProgressBar::new(u64::from(args.rounds) + 1);
    let results = tax::measure(&plan, &|| interrupt.requested(), &|| progress.inc(1));
    progress.finish_and_clear();
    let results = results?;
    if let Some(path) = &args.output {
        atomic_file::write(path, |out| Ok(out.write_all(json(&results)?.as_bytes())?))?;
    }
    Ok(results)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}
