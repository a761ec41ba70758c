//! `kubectl kprof top`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;

use super::agents::Fleet;
use super::cluster::Cluster;
use super::why::{self, Answer, Episode};
use super::{Output, OutputArgs, Range, SECOND, counted};
use crate::export::columns;
use crate::text::{count, duration};
use crate::time::{moment, now_unix_ns};

const SPAN_SECONDS: u64 = 60;
const INTERVAL: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Ask again every 10 s, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    loop {
        let (fleet, now) = (Fleet::find(cluster, None).await?, now_unix_ns());
        let range =
            Range { from_unix_ns: now.saturating_sub(SPAN_SECONDS * SECOND), to_unix_ns: now };
        let answer =
            why::episodes(&fleet, &format!("last={SPAN_SECONDS}"), range, |_| true).await?;
        if args.watch && args.output.output == Output::Text && std::io::stdout().is_terminal() {
            write!(std::io::stdout(), "{CLEAR_SCREEN}")?;
        }
        args.output.print(&answer, |out| write(&answer, now, out))?;
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn write(answer: &Answer, now_unix_ns: u64, out: &mut dyn Write) -> Result<()> {
    let (episodes, nodes) =
        (answer.gaps.episodes(answer.episodes.len()), counted(answer.gaps.answered(), "node"));
    answer.gaps.write_warning(out)?;
    writeln!(out, "{episodes} on {nodes} in the minute to {}", moment(now_unix_ns))?;
    let row = |Episode { node, finding }: &Episode| {
        let lost = finding
            .lost_ns
            .map(duration)
            .or(finding.particulars.denied.map(|it| format!("{} denied", count(it))));
        let state = if finding.particulars.goes_on { "goes on" } else { "over" };
        vec![
            node.clone(),
            finding.severity.name().into(),
            lost.unwrap_or("-".into()),
            state.into(),
            finding.summary.clone(),
        ]
    };
    if !answer.episodes.is_empty() {
        columns::write(
            out,
            &["NODE", "SEVERITY", ">LOST", "STATE", "WHAT"],
            &Vec::from_iter(answer.episodes.iter().map(row)),
        )?;
    }
    answer.gaps.write(out)
}
