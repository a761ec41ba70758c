//! `kubectl kprof record`. The agent is recording anyway, so this waits and takes that stretch,
//! and costs the node no second recorder.

use std::io::{IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::agents::{Agent, Fleet};
use super::cluster::Cluster;
use super::target::Target;
use super::{Range, SECOND, note};
use crate::atomic_file;
use crate::export::{self, Format, Selection};
use crate::profile::file;
use crate::time::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// [NAMESPACE/]POD, or an owner such as deploy/NAME for one of its pods
    #[arg(value_name = "POD", value_parser = Target::parse)]
    target: Target,
    /// How long to record. Ctrl-C ends it early
    #[arg(short, long, default_value = "30s", value_parser = parse_duration, allow_hyphen_values = true)]
    duration: Duration,
    /// The profile to write. With -, it goes to stdout and the report to stderr [default: POD.kprof]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Info {
    now_unix: u64,
    newest_unix: Option<u64>,
    window_seconds: u64,
}

async fn info(agent: &Agent<'_>) -> Result<Info> {
    agent.json("/api/v1/info").await.with_context(|| format!("cannot record on {}", agent.node))
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let target = args.target.within(cluster)?;
    let Some(pod) = target.pods(cluster).await?.into_iter().next().filter(|pod| pod.is_running())
    else {
        bail!(
            "{target} is not running; check its name and namespace, or see its past with `kubectl kprof why`"
        );
    };
    let (name, uid) = (&pod.metadata.name, pod.metadata.uid_on_node());
    let output = args.output.unwrap_or_else(|| format!("{name}.kprof").into());
    let is_piped = output.as_os_str() == "-";
    ensure!(!is_piped || !stdout().is_terminal(), "a profile is binary; give -o FILE, or a pipe");
    if !is_piped {
        atomic_file::check_writable(&output)?;
    }
    let agent = Fleet::on(cluster, pod.spec.node_name.as_deref().unwrap_or_default()).await?;
    let start = info(&agent).await?;
    note(&format!(
        "Recording {name} on {} for {}",
        agent.node,
        humantime::format_duration(args.duration)
    ));
    let began = Instant::now();
    let _ = tokio::time::timeout(args.duration, tokio::signal::ctrl_c()).await;
    let end_unix = start.now_unix.saturating_add(began.elapsed().as_secs().max(1));
    tokio::select! {
        waited = await_window(&agent, end_unix, start.window_seconds) => waited?,
        _ = tokio::signal::ctrl_c() => {}
    }

    let range = Range {
        from_unix_ns: start.now_unix.saturating_mul(SECOND),
        to_unix_ns: end_unix.saturating_mul(SECOND),
    };
    let profile = agent
        .profile(range, uid)
        .await?
        .with_context(|| format!("nothing of {name} was recorded; record while it is busy"))?;
    let mut report = Vec::new();
    export::write(
        &profile,
        Format::Text,
        &Selection { cgroup: Some(uid.into()), ..Selection::default() },
        &mut report,
    )?;
    if is_piped {
        file::encode(&profile, &mut stdout())?;
        return Ok(stdout().flush().and_then(|()| std::io::stderr().write_all(&report))?);
    }
    file::write(&profile, &output)?;
    let printed = stdout().write_all(&report);
    note(&format!("Wrote {0}; see the flamegraphs with: kprof view {0}", output.display()));
    Ok(printed?)
}

/// The agent serves a window only once it has closed, and a starved node makes that late.
async fn await_window(agent: &Agent<'_>, end_unix: u64, window_seconds: u64) -> Result<()> {
    let patience = Duration::from_secs(window_seconds.min(300) + 60);
    let (mut reached, mut moved_at) = (None, Instant::now());
    loop {
        match info(agent).await?.newest_unix {
            newest if newest > Some(end_unix) => return Ok(()),
            newest if newest != reached => (reached, moved_at) = (newest, Instant::now()),
            _ => ensure!(
                moved_at.elapsed() < patience,
                "the agent on {} has stopped storing what it records; see its log",
                agent.node
            ),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
