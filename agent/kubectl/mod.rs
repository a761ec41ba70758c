//! `kubectl kprof`: asks the nodes' agents through the API server. It needs no root and no BPF.

mod agents;
mod cluster;
mod limits;
mod offenders;
mod record;
mod reservation;
mod target;
mod top;
mod view;
mod why;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::text::counted;
use crate::text::printable;
use crate::time::{now_unix_ns, parse_since, unix_seconds};
use cluster::Cluster;

const SECOND: u64 = 1_000_000_000;

/// Names which pod slows which, through what kernel resource, and from which line of code.
#[derive(Parser)]
#[command(name = "kubectl-kprof", bin_name = "kubectl kprof", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: cluster::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Print a pod's episodes, worst first, even if it has been replaced since
    Why(why::Args),
    /// Record a pod for a while, and save the profile here
    Record(record::Args),
    /// Open a pod's flamegraphs in the browser
    View(view::Args),
    /// Show who slows whom now, on every node
    Top(top::Args),
    /// Rank Deployments, Jobs and other owners by what they took from their neighbours
    Offenders(offenders::Args),
    /// Say whether a pod's limits are too low or too high, by what it lost to them
    Limits(limits::Args),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    /// A post-mortem, from `why`
    Markdown,
}

#[derive(clap::Args)]
struct OutputArgs {
    /// How to print it
    #[arg(short, long, visible_alias = "format", default_value = "text", ignore_case = true)]
    output: Output,
}

impl OutputArgs {
    fn print(
        &self,
        answer: &impl serde::Serialize,
        as_text: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut out = Vec::new();
        match self.output {
            Output::Text => as_text(&mut out)?,
            Output::Markdown => anyhow::bail!("only `why` writes markdown; choose text or json"),
            Output::Json => writeln!(out, "{}", serde_json::to_string_pretty(answer)?)?,
        }
        Ok(std::io::stdout().write_all(&out)?)
    }
}

#[derive(clap::Args)]
struct RangeArgs {
    /// From when: 1h for an hour ago, 03:12, or 2026-01-31 03:12 [default: 15m; for offenders and limits, 24h]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_since)]
    since: Option<u64>,
    /// Until when [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_since)]
    until: Option<u64>,
}

#[derive(Clone, Copy, serde::Serialize)]
struct Range {
    from_unix_ns: u64,
    to_unix_ns: u64,
}

impl RangeArgs {
    fn range(&self, usual_seconds: u64) -> Result<Range> {
        let to_unix_ns = self.until.unwrap_or_else(now_unix_ns);
        let from_unix_ns = self.since.unwrap_or(to_unix_ns.saturating_sub(usual_seconds * SECOND));
        ensure!(
            from_unix_ns < to_unix_ns,
            "--since must be earlier than {}",
            self.until.map_or("now", |_| "--until")
        );
        Ok(Range { from_unix_ns, to_unix_ns })
    }
}

impl Range {
    fn query(self) -> String {
        format!("from={}&to={}", unix_seconds(self.from_unix_ns), unix_seconds(self.to_unix_ns))
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (from, to) = (
            crate::time::moment(self.from_unix_ns),
            crate::time::moment_after(self.to_unix_ns, self.from_unix_ns),
        );
        write!(out, "from {from} to {to}")
    }
}

async fn dispatch(cli: Cli) -> Result<()> {
    let cluster = Cluster::connect(cli.cluster).await?;
    match cli.command {
        Command::Why(args) => why::run(&cluster, args).await,
        Command::Record(args) => record::run(&cluster, args).await,
        Command::View(args) => view::run(&cluster, args).await,
        Command::Top(args) => top::run(&cluster, args).await,
        Command::Limits(args) => limits::run(&cluster, args).await,
        Command::Offenders(args) => offenders::run(&cluster, args).await,
    }
}

/// Runs the plugin's command given in the process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(dispatch(cli))) {
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|it| it.kind() != ErrorKind::BrokenPipe) =>
        {
            note(&format!("kubectl kprof: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}
