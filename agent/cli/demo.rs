//! `kprof demo`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::collect_args::{ProbeArgs, parse_duration};
use super::interrupt::Interrupt;
use super::recording::Recording;
use super::{UsageError, note, recording};
use crate::collect::Collector;
use crate::demo::{Progress, SCENARIOS, Scenario, Stage};
use crate::export::{self, Format, Selection};
use crate::incidents::Actor;
use crate::probe::privileges;
use crate::profile::{Profile, file};
use crate::workload::Target;
use crate::{atomic_file, text};

/// Two runs of the same workload can differ by nearly this much.
const LEAST_SLOWDOWN: f64 = 1.2;

#[derive(clap::Args)]
pub struct Args {
    /// The incident to reproduce
    #[arg(default_value = "lock", value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|it| it.name)))]
    scenario: String,
    /// Describe the scenarios
    #[arg(long, env = "KPROF_DEMO_LIST")]
    list: bool,
    /// How long to record the incident
    #[arg(short, long, default_value = "4s", env = "KPROF_DURATION", value_parser = parse_duration)]
    duration: Duration,
    /// Keep the profile in this file
    #[arg(short, long, value_name = "FILE", env = "KPROF_OUTPUT")]
    output: Option<PathBuf>,
    /// Where to write the flamegraphs [default: kprof-demo-SCENARIO.html, unless -o is given]
    #[arg(long, value_name = "FILE", env = "KPROF_DEMO_HTML")]
    html: Option<PathBuf>,
    /// Where the workloads put their files [default: a temporary directory on a disk]
    #[arg(long, env = "KPROF_DEMO_DIR")]
    dir: Option<PathBuf>,
    /// Also run a busy workload that harms nobody
    #[arg(long, env = "KPROF_DEMO_BYSTANDER")]
    bystander: bool,
    /// Print what the victim measured, and the right verdict, as JSON in place of the report
    #[arg(long, env = "KPROF_DEMO_JSON")]
    json: bool,
    /// Keep the raw windows in this file, for the replay tests
    #[arg(long, value_name = "FILE", env = "KPROF_DEMO_RAW", hide = true)]
    raw: Option<PathBuf>,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(clap::Args)]
pub struct ActorArgs {
    actor: Actor,
    directory: PathBuf,
}

/// What is known of a run without asking kprof.
#[derive(Serialize)]
struct Truth {
    victim: String,
    culprit: Option<String>,
    expected_finding: Option<&'static str>,
    alone_ns_per_operation: f64,
    troubled_ns_per_operation: f64,
    shows_harm: bool,
}

pub fn run_actor(args: ActorArgs) -> Result<()> {
    args.actor.play(&args.directory)
}

pub fn run(args: Args) -> Result<()> {
    let mut out = std::io::stdout();
    if args.list {
        return Ok(SCENARIOS
            .iter()
            .try_for_each(|it| writeln!(out, "{:<14} {}", it.name, it.about))?);
    }
    let Some(scenario) = SCENARIOS.iter().find(|it| it.name == args.scenario) else {
        bail!(UsageError("there is no such scenario; see kprof demo --list".into()));
    };
    privileges::check()?;
    let default_page =
        || args.output.is_none().then(|| format!("kprof-demo-{}.html", scenario.name).into());
    let page: Option<PathBuf> = args.html.clone().or_else(default_page);
    args.output.iter().chain(&page).try_for_each(|path| atomic_file::check_writable(path))?;

    let (profile, truth, comparison) = perform(scenario, &args)?;
    if let Some(path) = &args.output {
        file::write(&profile, path)?;
    }
    if let Some(path) = &page {
        atomic_file::write(path, |out| {
            export::write(&profile, Format::Html, &Selection::default(), out)
        })?;
    }
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&truth)?)?;
    } else {
        writeln!(out, "\n{comparison}\n\nWhat kprof saw:\n")?;
        recording::print_report(&profile, (crate::export::Format::Text, false), std::io::stdout())?;
    }
    if let Some(path) = &page {
        note(&format!("Wrote {}; open it in a browser for the flamegraphs", path.display()));
    }
    Ok(())
}

fn perform(scenario: &'static Scenario, args: &Args) -> Result<(Profile, Truth, String)> {
    let interrupt = Interrupt::watch()?;
    note(&format!("Scenario {}: {}", scenario.name, scenario.about));
    let mut stage = Stage::set(scenario, args.dir.as_deref(), args.bystander)?;
    // A bystander shares the culprit's CPU, so then only the victim's losses are of interest.
    let target = if args.bystander { stage.victim_cgroup() } else { stage.parent_cgroup() };
    let options = args.probes.options(vec![Target::Cgroup(target)], false);

    // Both runs are recorded, so that the profiler's own cost is no part of the slowdown.
    let measure = |stage: &mut Stage, what: &str, length: Duration, begins: bool| {
        let collector = Collector::start(&options)?;
        if begins {
            stage.begin_trouble()?;
        }
        note(&format!(
            "Recording {} {what} for {}",
            stage.victim_name(),
            text::duration(length.as_nanos() as u64)
        ));
        let (before, progress) = (stage.progress()?, recording::progress_bar(Some(length)));
        let mut whole = Recording::new(args.raw.as_deref());
        let keep = |window| whole.add(window);
        recording::record(collector, Some(length), (&interrupt, &progress), || false, keep)?;
        if interrupt.requested() {
            bail!("interrupted; the demo's cgroups and files are removed");
        }
        let pace = ns_per_operation(before, stage.progress()?);
        Ok((whole.finish()?, pace))
    };
    let briefly = args.duration.min(Duration::from_millis(1500));
    let (.., alone) = stage.off_stage(|stage| measure(stage, "alone", briefly, false))?;
    let is_sudden = scenario.trouble.is_sudden();
    if !is_sudden {
        stage.begin_trouble()?;
    }
    let trouble = stage.trouble_in_words();
    let (profile, troubled) =
        stage.off_stage(|stage| measure(stage, &trouble, args.duration, is_sudden))?;

    let mut comparison = format!(
        "What {} measured itself: {} an operation alone, {} {trouble}. That is {:.2} times as long.",
        stage.victim_name(),
        text::duration(alone as u64),
        text::duration(troubled as u64),
        troubled / alone
    );
    let shows_harm = troubled >= LEAST_SLOWDOWN * alone;
    if scenario.expected.is_some() && !shows_harm {
        comparison += "\nThat is within the noise, so this machine cannot show the harm. The report shows only what \
                       would cause it on a larger or busier host.";
    }
    let truth = Truth {
        shows_harm,
        victim: stage.victim_cgroup(),
        culprit: stage.culprit_cgroup(),
        expected_finding: scenario.expected,
        alone_ns_per_operation: alone,
        troubled_ns_per_operation: troubled,
    };
    Ok((profile, truth, comparison))
}

fn ns_per_operation(before: Progress, after: Progress) -> f64 {
    (after.at - before.at).as_nanos() as f64 / (after.operations - before.operations).max(1) as f64
}
