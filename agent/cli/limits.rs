//! `kprof limits`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::exit;
use super::history_args::HistoryArgs;
use crate::export::{self, Selection};
use crate::finding::limits::{self, Limits};
use crate::profile::file;

const USUAL_LENGTH_NS: u64 = 86_400_000_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// A profile that `kprof record` wrote, or - for stdin. An agent is asked for the last day.
    #[arg(required_unless_present = "agent", conflicts_with = "agent")]
    file: Option<PathBuf>,
    /// Keep only this cgroup and its descendants: a path, a name in the report, a pod, a container or a PID
    #[arg(long, env = "KPROF_CGROUP", value_name = "WORKLOAD", visible_aliases = ["pod", "container", "pid"])]
    cgroup: Option<String>,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(Args { file, cgroup, format, history }: Args) -> Result<()> {
    let answer: Limits = match &history.agent {
        Some(agent) => {
            let body = history.ask(
                agent,
                "limits",
                history.range_or(USUAL_LENGTH_NS)?,
                cgroup.as_deref(),
            )?;
            serde_json::from_slice(&body)
                .context("cannot read the agent's answer; use the kprof of its version")?
        }
        None => {
            let profile = history.narrow(file::read(&file.unwrap_or_default())?)?;
            let selection = Selection { cgroup, ..Selection::default() };
            selection.check(&profile)?;
            let inside = selection.inside(&profile);
            limits::of(&profile, |id| inside[id as usize])
        }
    };
    let mut out = Vec::new();
    match format {
        Format::Text => export::limits::write(&answer, &mut out)?,
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&answer)?)?,
    }
    exit::after(std::io::stdout().write_all(&out).map_err(Into::into))
}
