//! `kubectl kprof limits`

use anyhow::{Context, Result, ensure};

use super::agents::Fleet;
use super::cluster::Cluster;
use super::target::Target;
use super::{OutputArgs, RangeArgs};
use crate::export;
use crate::finding::limits::Limits;

const USUAL_SECONDS: u64 = 86_400;
/// Replicas are alike, so some stand for all.
const MAX_PODS: usize = 8;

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

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let (target, range) = (args.target.within(cluster)?, args.range.range(USUAL_SECONDS)?);
    let pods = target.pods(cluster).await?;
    let placed =
        Vec::from_iter(pods.iter().filter_map(|it| Some((it, it.spec.node_name.as_deref()?))));
    ensure!(!placed.is_empty(), "{target} is on no node; check its name and namespace");
    if placed.len() > MAX_PODS {
        super::note(&format!(
            "These are {MAX_PODS} of its {} pods; ask for others by name.",
            placed.len()
        ));
    }
    let mut all = Limits { recorded_ns: 0, limits: Vec::new() };
    for (pod, node) in placed.into_iter().take(MAX_PODS) {
        let query = serde_urlencoded::to_string([("cgroup", pod.metadata.uid_on_node())])?;
        let path = format!("/api/v1/limits?{query}&{}", range.query());
        let answer = Fleet::on(cluster, node).await?.json::<Limits>(&path).await;
        let answer = answer.with_context(|| format!("the agent on {node}"))?;
        all.recorded_ns = all.recorded_ns.max(answer.recorded_ns);
        all.limits.extend(answer.limits);
    }
    all.limits.sort_by_key(|it| it.verdict);
    args.output.print(&all, |out| export::limits::write(&all, out))
}
