//! `kubectl kprof why`

use std::io::Write;

use anyhow::{Result, bail};
use serde::Serialize;

use super::agents::{Fleet, Gaps};
use super::cluster::{Cluster, Pod};
use super::target::Target;
use super::{OutputArgs, Range, RangeArgs, SECOND, counted};
use crate::export::unseen::Unseen;
use crate::export::{self, Listing, Selection};
use crate::finding::{self, Finding};
use crate::profile::{InPod, Role};
use crate::text::printable;

pub const USUAL_SECONDS: u64 = 900;
/// Where there is no episode, this many pods' own reports are shown.
const MAX_REPORTS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// [NAMESPACE/]POD, or an owner such as deploy/NAME
    #[arg(value_name = "POD", value_parser = Target::parse)]
    target: Target,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
pub struct Episode {
    pub node: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub struct Answer {
    #[serde(flatten)]
    range: Range,
    /// Worst first.
    pub episodes: Vec<Episode>,
    #[serde(flatten)]
    pub gaps: Gaps,
}

impl Episode {
    /// Victims first.
    pub fn pods_of<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = (Role, &'a InPod)> {
        self.finding.pods().filter(|(_, pod)| target.has(pod))
    }
}

/// The episodes that `is_wanted` picks, with those that recur on a node as one.
pub async fn episodes(
    fleet: &Fleet<'_>,
    query: &str,
    range: Range,
    is_wanted: impl Fn(&Finding) -> bool,
) -> Result<Answer> {
    let mut episodes = Vec::new();
    let take = |node: &str, mut listing: Listing, unseen: &Unseen, gaps: &mut Gaps| {
        gaps.check(node, &listing, unseen, range);
        listing.episodes.retain(&is_wanted);
        finding::worst_first(&mut listing.episodes);
        episodes.extend(
            finding::stories(listing.episodes)
                .into_iter()
                .map(|finding| Episode { node: node.into(), finding }),
        );
    };
    let gaps = fleet.ask(&format!("/api/v1/episodes?{query}"), take).await?;
    episodes.sort_by_cached_key(|it| {
        (
            std::cmp::Reverse((
                it.finding.severity,
                it.finding.lost_ns,
                it.finding.particulars.denied,
            )),
            it.node.clone(),
        )
    });
    Ok(Answer { range, episodes, gaps })
}

pub async fn episodes_of(fleet: &Fleet<'_>, target: &Target, range: Range) -> Result<Answer> {
    episodes(fleet, &range.query(), range, |it| it.pods().any(|(_, pod)| target.has(pod))).await
}

pub fn not_found(target: &Target, answer: &Answer) -> String {
    format!(
        "{target} is on no node, and no agent that answered has an episode of it {}; check its name and namespace, or give an earlier --since",
        answer.range
    )
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let (target, range) = (args.target.within(cluster)?, args.range.range(USUAL_SECONDS)?);
    let pods = target.pods(cluster).await?;
    // A younger pod may have had a namesake on any node.
    let has_lasted = |pod: &&Pod| {
        target.is_pod()
            && pod
                .metadata
                .created_unix()
                .is_some_and(|it| it < (range.from_unix_ns / SECOND) as i64)
    };
    let fleet = Fleet::find(
        cluster,
        pods.first().filter(has_lasted).and_then(|pod| pod.spec.node_name.as_deref()),
    )
    .await?;
    let answer = episodes_of(&fleet, &target, range).await?;
    if answer.episodes.is_empty() && pods.is_empty() {
        answer.gaps.write(&mut std::io::stderr())?;
        bail!(not_found(&target, &answer));
    }
    if args.output.output == super::Output::Markdown {
        let mut unseen = Vec::new();
        answer.gaps.write(&mut unseen)?;
        let page = export::markdown::Page {
            title: format!("{target}, {range}"),
            opening: vec![format!("It has {}.", answer.gaps.episodes(answer.episodes.len()))],
            findings: answer.episodes.iter().map(|it| &it.finding).collect(),
            unseen: String::from_utf8_lossy(&unseen).lines().map(|it| format!("{it}.")).collect(),
        };
        return page.write(&mut std::io::stdout());
    }
    let mut reports = Vec::new();
    if answer.episodes.is_empty() && args.output.output == super::Output::Text {
        for pod in pods.iter().take(MAX_REPORTS) {
            write_report(&fleet, pod, range, &mut reports).await?;
        }
        if pods.len() > MAX_REPORTS {
            writeln!(
                reports,
                "It has {}; ask for each by its name.",
                counted(pods.len() - MAX_REPORTS, "more pod")
            )?;
        }
    }
    args.output.print(&answer, |out| {
        answer.gaps.write_warning(out)?;
        writeln!(out, "{target}: {} {range}\n", answer.gaps.episodes(answer.episodes.len()))?;
        for episode in &answer.episodes {
            if let Some((role, it)) = episode.pods_of(&target).next() {
                let role = if role == Role::Victim { "victim" } else { "culprit" };
                writeln!(
                    out,
                    "{}",
                    printable(&format!("On {}, {} is the {role}:", episode.node, it.pod))
                )?;
            }
            export::write_finding(&episode.finding, out)?;
        }
        out.write_all(&reports)?;
        answer.gaps.write(out)
    })
}

/// Lesser losses and lasting conditions are no episodes, and may still be the answer.
async fn write_report(fleet: &Fleet<'_>, pod: &Pod, range: Range, out: &mut Vec<u8>) -> Result<()> {
    let (node, uid) =
        (pod.spec.node_name.as_deref().unwrap_or_default(), pod.metadata.uid_on_node());
    writeln!(out, "{}", printable(&format!("On {node}, {}:", pod.metadata.name)))?;
    let Some(agent) = fleet.agent(node) else {
        return Ok(writeln!(out, "Nothing is known, since its node has no agent.\n")?);
    };
    match agent.profile(range, uid).await {
        Ok(Some(profile)) => export::write_verdict(
            &profile,
            &Selection { cgroup: Some(uid.into()), ..Selection::default() },
            out,
        ),
        Ok(None) => Ok(writeln!(
            out,
            "Nothing of it was recorded: it was idle, or the agent was not running.\n"
        )?),
        Err(error) => {
            Ok(writeln!(out, "Nothing is known, from {}.\n", printable(&format!("{error:#}")))?)
        }
    }
}
