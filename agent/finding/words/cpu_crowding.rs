//! `cpu-crowding`: a workload is ready to run while others have its CPUs.

use super::case::Case;
use super::names::is_host;
use super::vital::is_vital;
use crate::profile::counter::tally;
use crate::profile::{Behind, Detail, Finding};
use crate::text::duration;

pub fn describe(case: &Case) -> Finding {
    if case.culprit.is_some() { behind_one(case) } else { behind_many(case) }
}

fn behind_one(case: &Case) -> Finding {
    let (culprit, victims) = (case.culprit_name(), case.victim_names());
    if case.chief_detail() == Some(&Detail::StarvedWorker) {
        let summary = format!(
            "{culprit} keeps a kernel worker off its CPU, and so {victims} waited {} for that worker",
            case.time_lost()
        );
        let fix = format!(
            "Take real-time priority from {culprit}, or have it yield: some kernel work must run on every CPU."
        );
        return case.finding("cpu-crowding", ("waits in", "runs in"), summary, fix);
    }
    let summary = format!("{culprit} kept {victims} waiting for a CPU for {}", case.time_lost());
    let fix = more_weight(case, &victims);
    let mut finding = case.finding("cpu-crowding", ("waits in", "runs in"), summary, fix);
    finding.evidence.extend(tail_latency(case));
    finding
}

/// The fix for whoever waits for a CPU behind this case's culprit.
pub fn more_weight(case: &Case, waiter: &str) -> String {
    // Of the host, only one process is meant.
    let is_spared = |id| is_vital(case.profile, id) && !is_host(case.profile, id);
    let limit = match case.culprit.is_some_and(is_spared) {
        true => String::new(),
        false => format!(" limit {},", case.culprit_name()),
    };
    format!(
        "Raise the CPU weight (in Kubernetes, the CPU request) of {waiter},{limit} or give them separate CPUs."
    )
}

fn behind_many(case: &Case) -> Finding {
    let (victims, time) = (case.victim_names(), case.time_lost());
    let (summary, fix) = match case.chief_detail() {
        Some(Detail::Steal) => (
            format!("the hypervisor kept {victims} waiting for a CPU for {time}"),
            "No workload on this host is at fault: use a less crowded or a dedicated virtual machine.",
        ),
        Some(Detail::RunQueue(Behind::KernelThreads | Behind::Kswapd | Behind::Jbd2)) => (
            format!(
                "kernel threads that work for no known workload kept {victims} waiting for a CPU for {time}"
            ),
            "See what they run in the host's cpu view.",
        ),
        _ => (
            format!(
                "{victims} waited for a CPU for {time}, behind many workloads that each took little"
            ),
            "The CPUs are oversubscribed: move work off this host, or raise the weight of what matters.",
        ),
    };
    let mut finding = case.finding("cpu-crowding", ("waits in", ""), summary, fix.into());
    finding.evidence.extend(tail_latency(case));
    finding
}

fn tail_latency(case: &Case) -> Option<String> {
    let victim = case.profile.workload(case.victim());
    let buckets = victim.tallies.get(tally::RUNQUEUE_LATENCY)?.iter();
    let mut buckets: Vec<(u64, f64)> =
        buckets.filter_map(|(bound, &waits)| Some((bound.parse().ok()?, waits as f64))).collect();
    buckets.sort_by_key(|&(bound, _)| bound);
    let mut remaining = 0.99 * buckets.iter().map(|(_, waits)| waits).sum::<f64>();
    let (bound, _) = buckets.into_iter().find(|(_, waits)| {
        remaining -= waits;
        remaining <= 0.0
    })?;
    Some(format!("99% of the waits of {} were under {}", victim.identity.name, duration(bound)))
}
