//! `cpu-crowding`: a workload is ready to run while others have its CPUs.

use super::case::{Bar, Case, by_neighbour, cases};
use super::{Finding, Severity};
use crate::profile::counter::tally;
use crate::profile::{Behind, Blame, Cause, Detail, Profile, Resource};
use crate::text::duration;

/// Some waiting for a CPU is what sharing a host means, so this bar is higher than the others.
const BAR: Bar = Bar::FOR_A_CPU;
/// Of one CPU. A long wait is split by who ran at a few instants, so one that runs less than this
/// was only met by chance.
const LEAST_HOG: f64 = 0.025;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Crowd {
    Workloads,
    Hypervisor,
}

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let least_ns = (LEAST_HOG * profile.duration_ns() as f64) as u64;
    let is_light = |id| profile.cpu_ns(id).is_some_and(|ran_ns| ran_ns < least_ns);
    let by_one = cases(profile, Resource::Cpu, BAR, |cause| match cause.detail {
        Detail::RunQueue(Behind::Workload) if cause.culprit.is_some_and(is_light) => None,
        _ => by_neighbour(cause),
    });
    let mut findings: Vec<Finding> = by_one.iter().map(behind_one).collect();

    // What is left is lost to the host as a whole: many small neighbours, or the hypervisor.
    let mut unexplained = vec![0.0; profile.workloads.len()];
    for Blame { cause, lost_ns, .. } in &profile.blame {
        if cause.resource == Resource::Cpu && cause.culprit != Some(cause.victim) {
            unexplained[cause.victim as usize] += *lost_ns as f64;
        }
    }
    let whole = unexplained.clone();
    for harm in by_one.iter().flat_map(|case| &case.harms).filter(|it| it.severity > Severity::Info)
    {
        unexplained[harm.victim as usize] -= harm.total.lost_ns as f64;
    }
    let is_left = |&Cause { victim, culprit, .. }: &Cause| {
        culprit != Some(victim) && unexplained[victim as usize] > whole[victim as usize] / 2.0
    };
    let diffuse = cases(profile, Resource::Cpu, BAR, |cause| match cause.detail {
        _ if !is_left(cause) => None,
        Detail::Steal => Some((None, Crowd::Hypervisor)),
        Detail::RunQueue(_) | Detail::Folded => Some((None, Crowd::Workloads)),
        _ => None,
    });
    findings.extend(
        diffuse.iter().filter(|case| case.harms[0].severity > Severity::Info).map(behind_many),
    );
    findings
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
    let fix = format!(
        "Raise the CPU weight (in Kubernetes, the CPU request) of {victims}, limit {culprit}, or give them separate CPUs."
    );
    let mut finding = case.finding("cpu-crowding", ("waits in", "runs in"), summary, fix);
    finding.evidence.extend(tail_latency(case));
    finding
}

fn behind_many(case: &Case<Crowd>) -> Finding {
    let (victims, time) = (case.victim_names(), case.time_lost());
    let (summary, fix) = match case.label {
        Crowd::Workloads => (
            format!("{victims} waited for a CPU for {time}, behind no workload in particular"),
            "The CPUs are oversubscribed: move work off this host, or raise the weight of what matters.",
        ),
        Crowd::Hypervisor => (
            format!("the hypervisor kept {victims} waiting for a CPU for {time}"),
            "No workload on this host is at fault: use a less crowded or a dedicated virtual machine.",
        ),
    };
    let mut finding = case.finding("cpu-crowding", ("waits in", ""), summary, fix.into());
    finding.evidence.extend(tail_latency(case));
    finding
}

fn tail_latency<L>(case: &Case<L>) -> Option<String> {
    let victim = case.profile.workload(case.harms[0].victim);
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
