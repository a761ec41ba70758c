//! Follows a finding's culprit to its own trouble, where that explains the harm.

use super::names::{name, own_memory_limit};
use crate::finding::thresholds::{INFERRED_LINK_SHARE, MEASURED_LINK_SHARE};
use crate::profile::counter::{DISK_BYTES, REFAULT_BYTES, gauge};
use crate::profile::*;
use crate::text::percent;

const MAX_LINKS: usize = 3;

#[derive(Clone, Copy)]
struct Trouble {
    resource: Resource,
    culprit: Option<WorkloadId>,
    share: f64,
    basis: Basis,
}

/// What a culprit may be suffering that makes it harm others on this resource.
fn explanations(harm: Resource) -> &'static [Resource] {
    use Resource::*;
    match harm {
        Lock | FileLock | PageCache => {
            &[Throttle, Cpu, Disk, Journal, Writeback, Eviction, Reclaim, Lock, FileLock, Daemon]
        }
        Disk | Journal | Writeback => &[Eviction],
        // A wait for a daemon is followed to its root as it is booked.
        Daemon | Dentry | Cpu | Throttle | Reclaim | Eviction | Softirq | Ipi | Mitigation
        | Network | Hooks | Other => &[],
    }
}

pub fn follow(profile: &Profile, finding: &mut Finding) {
    let id = |path: &String| profile.workload_at(path);
    let (Some(mut harm), Some(mut workload)) =
        (finding.resource, finding.culprit.as_ref().and_then(id))
    else {
        return;
    };
    let mut involved = profile.workloads_at(&finding.victims);
    let mut causes = Vec::new();
    while !involved.contains(&workload) && causes.len() < MAX_LINKS {
        let Some(trouble) = trouble_of(profile, workload, harm, &involved) else { break };
        let (summary, evidence, fix) = in_words(profile, workload, trouble);
        let path = |id: WorkloadId| profile.workload(id).identity.cgroup.clone();
        let Trouble { resource, culprit, basis, .. } = trouble;
        causes.push(summary.clone());
        finding.particulars.chain.push(Link {
            workload: path(workload),
            resource,
            culprit: culprit.map(path),
            basis,
            summary,
        });
        finding.evidence.push(evidence);
        // Limiting one that is at its own limit would make it worse.
        finding.fix =
            if resource == Resource::Eviction { fix } else { format!("{fix} {}", finding.fix) };
        (finding.particulars.command, finding.particulars.undo) = (None, None);
        involved.push(workload);
        (workload, harm) = (culprit.unwrap_or(workload), resource);
    }
    for cause in causes {
        finding.summary = format!("{cause}, and so {}", finding.summary);
    }
}

fn trouble_of(
    profile: &Profile,
    workload: WorkloadId,
    harm: Resource,
    victims: &[WorkloadId],
) -> Option<Trouble> {
    if explanations(harm).is_empty() {
        return None;
    }
    let losses = Losses::of_victim(profile, workload);
    let mut caused = Blame::new(0, profile.blame.first()?.cause.clone(), 0, 0);
    let is_harm = |it: &&Blame| {
        (it.cause.culprit, it.cause.resource) == (Some(workload), harm)
            && victims.contains(&it.cause.victim)
    };
    profile.blame.iter().filter(is_harm).for_each(|line| caused.add(line));
    let candidates = explanations(harm).iter().filter_map(|&resource| {
        let parts = losses.suffered.iter().filter(|((it, _), _)| *it == resource);
        let worst =
            parts.clone().max_by_key(|&(_, lost_ns)| lost_ns).map(|(&(_, culprit), _)| culprit);
        let of_harm = |ns: u64| ns as f64 / caused.lost_ns.max(1) as f64;
        let own_limit = profile
            .workload(workload)
            .gauges
            .contains_key(gauge::MEMORY_LIMIT_BYTES)
            .then_some(workload);
        let (share, basis, culprit) = match (harm, resource) {
            (Resource::Lock | Resource::PageCache, Resource::Throttle) => {
                (of_harm(caused.holder_throttled_ns), Basis::Measured, Some(workload))
            }
            (Resource::Lock | Resource::PageCache, Resource::Cpu) => {
                (of_harm(caused.holder_preempted_ns), Basis::Measured, worst.flatten())
            }
            // Its counters are kept even where it is no target.
            (Resource::Disk | Resource::Journal | Resource::Writeback, _) => (
                profile.ratio(workload, REFAULT_BYTES, DISK_BYTES)?.min(1.0),
                Basis::Inferred,
                worst.unwrap_or(own_limit),
            ),
            _ => {
                let busy_ns = losses
                    .busy_ns(profile, workload)?
                    .max(caused.lost_ns.min(profile.duration_ns()));
                (
                    total(parts.map(|(_, &ns)| ns)) as f64 / busy_ns.max(1) as f64,
                    Basis::Inferred,
                    worst?,
                )
            }
        };
        // Two that fight over one thing explain nothing of each other.
        let is_fight = culprit.is_some_and(|it| victims.contains(&it))
            || (resource == harm && culprit.is_none_or(|it| it == workload));
        let least =
            if basis == Basis::Measured { MEASURED_LINK_SHARE } else { INFERRED_LINK_SHARE };
        (share >= least && !is_fight).then_some(Trouble { resource, culprit, share, basis })
    });
    candidates.max_by(|a, b| a.share.total_cmp(&b.share))
}

/// A clause for the summary, a line of evidence, and the fix.
fn in_words(profile: &Profile, workload: WorkloadId, trouble: Trouble) -> (String, String, String) {
    let (who, share, doing) =
        (name(profile, workload), percent(trouble.share), trouble.resource.about().words);
    let other = trouble.culprit.filter(|&id| id != workload).map(|id| name(profile, id));
    let evidence = match (trouble.resource, trouble.basis) {
        (Resource::Throttle, Basis::Measured) => {
            format!("for {share} of that time {who} held the lock while throttled by its CPU quota")
        }
        (_, Basis::Measured) => format!(
            "for {share} of that time {who} held the lock while preempted, waiting for a CPU"
        ),
        (Resource::Eviction, _) => format!("{share} of the work of {who} is {doing}"),
        _ => format!("{who} spent {share} of its time {doing}"),
    };
    let (summary, fix) = match (trouble.resource, other) {
        (Resource::Throttle, _) => (
            format!("{who} is held by a CPU quota"),
            format!("Raise the CPU quota of {who}, which stops it while it holds the lock."),
        ),
        (Resource::Eviction, Some(other)) => (
            format!("{other} pushes the pages of {who} out of memory"),
            format!("Give {other} a memory limit of its own, or protect {who} with memory.low."),
        ),
        (Resource::Eviction, None)
            if trouble.culprit.is_some()
                && profile.workload(workload).gauges.contains_key(gauge::MEMORY_LIMIT_BYTES) =>
        {
            (
                format!(
                    "{who} re-reads its files because {} is too low",
                    own_memory_limit(profile, workload)
                ),
                format!("Raise the memory limit of {who}."),
            )
        }
        (Resource::Eviction, None) => (
            format!("{who} re-reads its files for want of memory"),
            format!("Give {who} more memory."),
        ),
        (_, Some(other)) => {
            (format!("{other} keeps {who} {doing}"), format!("Deal with {other} first."))
        }
        (_, None) => {
            (format!("{who} is itself {doing}"), format!("Deal with what holds {who} up first."))
        }
    };
    (summary, evidence, fix)
}
