//! `network-crowding`: a workload's packets stand in a queue that another fills.

use super::case::Case;
use crate::profile::counter::tally;
use crate::profile::*;

/// Of what a culprit sent while the link was full. A queue empties only below the link's rate.
const LIMIT_SHARE: f64 = 0.8;

pub fn describe(case: &Case) -> Option<Finding> {
    let (place, delay) = case.chief(|it| match it {
        Detail::Packets { place, delay } => Some((place, *delay)),
        _ => None,
    })?;
    let (culprit, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let rate = case.culprit.and_then(|it| megabits(case.profile.workload(it), place));
    let (summary, fix) = match (delay, case.culprit) {
        (Delay::Outside, _) => (
            format!(
                "{victims} waited {time} for TCP to send again what was lost on the way to {place}, outside this host"
            ),
            format!(
                "Look at the path to {place}, and at the drop counters of the network card. No queue of this host dropped anything."
            ),
        ),
        (Delay::OwnShaper, _) => (
            format!(
                "the packets of {victims} stood for {time} behind its own bandwidth limit on {place}"
            ),
            format!(
                "Raise the bandwidth limit of {victims}{}, or have it send less. No neighbour is at fault.",
                rate.map(|it| format!(" from about {it:.0} Mbit/s")).unwrap_or_default()
            ),
        ),
        (Delay::Starved, _) => (
            format!(
                "{culprit} keeps the kernel thread that receives packets from its CPU, and so {victims} waited {time} for them"
            ),
            format!(
                "Move {culprit} or the receiving thread (IRQ affinity, RPS) to another CPU, or raise that thread's priority."
            ),
        ),
        (_, Some(_)) => {
            let limit = rate.map(|it| (LIMIT_SHARE * it).max(1.0)).map(|it| {
                format!(" to {it:.0} Mbit/s (in Kubernetes, {it:.0}M in the annotation kubernetes.io/egress-bandwidth, or for a download ingress-bandwidth)")
            });
            (
                format!("{culprit} fills {place}, and so {victims} waited {time} for its packets"),
                format!("Limit {culprit}{}, or {}.", limit.unwrap_or_default(), fairer(place)),
            )
        }
        (_, None) => (
            format!(
                "packets of no known workload fill {place}, and so {victims} waited {time} behind them"
            ),
            format!(
                "Look for what this host forwards or sends from outside any container, or {}.",
                fairer(place)
            ),
        ),
    };
    let verb = match delay {
        Delay::OwnShaper | Delay::Outside => "",
        Delay::Starved => "runs in",
        Delay::BehindOthers | Delay::Dropped => "sends from",
    };
    let mut finding = case.finding("network-crowding", ("sends from", verb), summary, fix);
    finding.evidence.extend(rate.map(|it| format!("{culprit} sent {it:.1} Mbit/s there")));
    Some(finding)
}

/// A clause of a fix. Only a device's queue has its qdisc in its name.
pub fn fairer(queue: &str) -> String {
    if queue.ends_with(')') {
        format!(
            "put fq_codel on {queue}, beneath any shaper, so that each flow has a queue of its own"
        )
    } else {
        "spread packets over more CPUs (RPS, RSS), or raise the sysctl net.core.netdev_max_backlog"
            .into()
    }
}

fn megabits(sender: &Workload, queue: &str) -> Option<f64> {
    let [bytes, ns] =
        [tally::QUEUED_BYTES, tally::QUEUED_NS].map(|it| sender.tallies.get(it)?.get(queue));
    Some(8e3 * *bytes? as f64 / *ns.filter(|&&it| it > 0)? as f64)
}
