//! `kprof confirm`

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;

use super::collect_args::{ProbeArgs, parse_duration};
use super::interrupt::Interrupt;
use super::note;
use crate::confirm::{self, Effect, Outcome, Parties, Plan, Progress};
use crate::probe::privileges;
use crate::text::{self, printable};
use crate::workload::Target;

#[derive(clap::Args)]
pub struct Args {
    /// What to pause: a cgroup's path, a container or a pod
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    suspect: String,
    /// Who suffers: a cgroup's path, a container or a pod
    #[arg(long, value_name = "TARGET", env = "KPROF_VICTIM", value_parser = NonEmptyStringValueParser::new())]
    victim: String,
    /// A shell command that prints how much the victim has done so far [default: its system calls, instructions or I/O]
    #[arg(long, value_name = "COMMAND", env = "KPROF_CONFIRM_COUNT")]
    count: Option<String>,
    /// A shell command that measures the victim within one spell, and prints a rate
    #[arg(long, value_name = "COMMAND", env = "KPROF_CONFIRM_RATE", conflicts_with = "count")]
    rate: Option<String>,
    /// The longest that the suspect is paused at a time, from 100ms to 500ms
    #[arg(long, value_name = "TIME", env = "KPROF_CONFIRM_SPELL", default_value = "200ms", value_parser = spell)]
    spell: Duration,
    /// The longest that the experiment lasts, from 5s to 5m; it ends once the verdict is clear
    #[arg(short, long, value_name = "TIME", env = "KPROF_CONFIRM_DURATION", default_value = "30s", value_parser = length)]
    duration: Duration,
    /// How to print the verdict
    #[arg(long, env = "KPROF_CONFIRM_FORMAT", default_value = "text", ignore_case = true)]
    format: Format,
    /// Do not ask first
    // No variable stands for it, since one that was left set would pause a workload unasked.
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn spell(typed: &str) -> Result<Duration, String> {
    let fits = |it: &Duration| (100..=500).contains(&it.as_millis());
    parse_duration(typed).ok().filter(fits).ok_or("give a time from 100ms to 500ms".into())
}

fn length(typed: &str) -> Result<Duration, String> {
    let fits = |it: &Duration| (5000..=300_000).contains(&it.as_millis());
    parse_duration(typed).ok().filter(fits).ok_or("give a time from 5s to 5m".into())
}

pub fn run(args: Args) -> Result<()> {
    privileges::check()?;
    let Parties { suspect, victim, .. } = Parties::find(&args.suspect, &args.victim)?;
    note(&format!(
        "This pauses every process in {suspect} for up to {} at a time, for under half of at most {}, to see whether {victim} does better meanwhile.",
        text::duration(args.spell.as_nanos() as u64),
        text::duration(args.duration.as_nanos() as u64),
    ));
    if !args.yes && !is_agreed()? {
        bail!("nothing was paused; answer yes, or give --yes");
    }
    let plan = Plan {
        // Again, as the answer may have taken long.
        parties: Parties::find(&suspect, &victim)?,
        spell: args.spell,
        duration: args.duration,
        progress: args.count.map(Progress::Count).or(args.rate.map(Progress::Rate)),
    };
    let mut options = args.probes.options([suspect, victim].map(Target::Cgroup).into(), true);
    options.policy = crate::raw::Policy::Exact;
    let interrupt = Interrupt::watch()?;
    let outcome = confirm::run(&plan, &options, || interrupt.requested())?;
    let mut out = std::io::stdout();
    match args.format {
        Format::Json => Ok(writeln!(out, "{}", serde_json::to_string_pretty(&outcome)?)?),
        Format::Text => describe(&outcome, &mut out),
    }
}

fn is_agreed() -> Result<bool> {
    write!(std::io::stderr(), "Go on? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn describe(outcome: &Outcome, out: &mut impl Write) -> Result<()> {
    let Outcome { reason, pauses, overruns, .. } = outcome;
    writeln!(out, "{}: {}", <&str>::from(outcome.verdict), printable(reason))?;
    let paused = text::duration(outcome.paused_ns);
    writeln!(
        out,
        "  suspect    {}, paused {pauses} times for {paused} in all",
        printable(&outcome.suspect)
    )?;
    writeln!(out, "  victim     {}", printable(&outcome.victim))?;
    let gain = |it: &Effect| {
        let [effect, low, high] = [it.effect, it.low, it.high].map(|share| 100.0 * share);
        format!("a gain of {effect:.0}% ({low:.0}% to {high:.0}%)")
    };
    let figure = |it: f64| if it < 100.0 { format!("{it:.2}") } else { text::count(it as u64) };
    let progress = outcome.progress.zip(outcome.progress_signal).map(|(it, signal)| {
        let (running, paused) = (figure(it.running), figure(it.paused));
        format!("{running} a second, and {paused} in a pause, by {signal}: {}", gain(&it))
    });
    let lost = outcome.lost.map(|it| {
        let (running, paused) = (text::percent(it.running), text::percent(it.paused));
        format!("{running} of a thread, and {paused} in a pause: {}", gain(&it))
    });
    writeln!(out, "  progress   {}", progress.as_deref().unwrap_or("not measured"))?;
    writeln!(out, "  time lost  {}", lost.as_deref().unwrap_or("not measured"))?;
    if *overruns > 0 {
        writeln!(out, "  left out   {overruns} pairs of spells, in which measuring took too long")?;
    }
    Ok(())
}
