//! What the ledger has to say against the plain reading of the experiment.

use std::collections::BTreeMap;

use super::parties::Parties;
use crate::profile::cgroup_path::is_within;
use crate::profile::{Blame, Profile, Resource, WorkloadId, counter, total};

/// Less than this share of one thread's time is nothing.
const TRACE: f64 = 0.01;
/// New negative dentries a second.
const FLOOD: f64 = 500.0;

/// Whether what causes a loss stays in the kernel when its maker stops.
fn outlasts_a_pause(resource: Resource) -> bool {
    use Resource::*;
    match resource {
        Dentry | Reclaim | Eviction | Journal | Disk | Writeback | FileLock | Other | Hooks => true,
        Daemon | Network | Lock | PageCache | Cpu | Throttle | Softirq | Ipi | Mitigation => false,
    }
}

pub fn is_in(profile: &Profile, id: WorkloadId, cgroup: &str) -> bool {
    is_within(&profile.workload(id).identity.cgroup, cgroup)
}

/// A counter's total over a cgroup's workloads, for each second.
pub fn rate(profile: &Profile, cgroup: &str, names: &[&str]) -> f64 {
    let ids = profile.workload_ids().filter(|&id| is_in(profile, id, cgroup));
    profile.per_second(total(
        ids.flat_map(|id| names.iter().filter_map(move |it| profile.counter(id, it))),
    ))
}

pub fn threads_running(profile: &Profile, cgroup: &str) -> f64 {
    rate(profile, cgroup, &[counter::CPU_USER_NS, counter::CPU_KERNEL_NS]) / 1e9
}

/// A workload that takes far more from the victim than the suspect does. Pausing one that only gets
/// in that workload's way helps the victim too.
pub fn likelier_culprit(
    profile: &Profile,
    Parties { suspect, victim, .. }: &Parties,
) -> Option<String> {
    let mut taken = BTreeMap::<WorkloadId, f64>::new();
    for Blame { cause, lost_ns, .. } in &profile.blame {
        if let Some(culprit) = cause.culprit.filter(|_| is_in(profile, cause.victim, victim)) {
            *taken.entry(culprit).or_default() += profile.per_second(*lost_ns) / 1e9;
        }
    }
    taken.retain(|&id, _| !is_in(profile, id, victim));
    let (its, others): (Vec<_>, Vec<_>) =
        taken.into_iter().partition(|it| is_in(profile, it.0, suspect));
    let (other, threads) = others.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let least = threads_running(profile, victim).max(10.0 * its.iter().map(|it| it.1).sum::<f64>());
    (threads >= least.max(10.0 * TRACE)).then(|| profile.workload(other).identity.cgroup.clone())
}

/// Why a pause that changes nothing may still not clear the suspect.
pub fn find(profile: &Profile, Parties { suspect, victim, .. }: &Parties) -> Option<String> {
    let may_be_its =
        |culprit: Option<WorkloadId>| culprit.is_none_or(|id| is_in(profile, id, suspect));
    let lasting =
        Resource::ALL.iter().copied().filter(|&it| outlasts_a_pause(it)).find(|&resource| {
            let lines = profile.blame.iter().filter(|Blame { cause, .. }| {
                cause.resource == resource
                    && !cause.detail.is_expected()
                    && is_in(profile, cause.victim, victim)
                    && may_be_its(cause.culprit)
            });
            // Only a small part of what a bloated table costs can be seen.
            let least = if resource == Resource::Dentry { TRACE / 10.0 } else { 5.0 * TRACE };
            profile.per_second(total(lines.map(|it| it.lost_ns))) / 1e9 >= least
        });
    if let Some(resource) = lasting {
        let words = resource.about().words;
        return Some(format!("the victim is {words}, and the cause of that can outlast a pause"));
    }
    let is_denied = profile.denials.iter().any(|it| {
        it.refusal.victim.is_none_or(|id| is_in(profile, id, victim))
            && may_be_its(it.refusal.culprit)
    });
    let is_idle = threads_running(profile, suspect) < TRACE / 2.0
        && rate(profile, suspect, &[counter::DISK_REQUESTS]) < 1.0;
    let doubt = match () {
        _ if is_denied => "a shared table or memory has run out, and a pause gives nothing back",
        _ if rate(profile, suspect, &[counter::NEGATIVE_DENTRIES]) >= FLOOD => {
            "the suspect fills the dentry table, which stays full through a pause"
        }
        _ if is_idle => {
            "the suspect did next to nothing meanwhile; try again while the victim suffers"
        }
        _ => return None,
    };
    Some(doubt.into())
}
