//! Makes a finding's figures, words and commands from a verdict and the ledger. There is a file for
//! each finding id, and none of those about lost time decides how severe it is.

mod brief;
mod cache_eviction;
mod case;
mod chain;
mod command;
mod cpu_crowding;
mod daemon_crowding;
mod dentry_flood;
mod disk_crowding;
mod fadvise_storm;
mod file_lock_holder;
mod hook_tax;
mod io_advice;
mod ipi_storm;
mod journal_stall;
mod lock_holder;
mod mitigation_tax;
mod names;
mod network_crowding;
mod oom_kill;
mod reclaim_stall;
mod remedy;
mod sandboxed;
mod sides;
mod softirq_theft;
mod stalled;
mod table_full;
mod throttled;
mod vital;
mod weights;
mod writeback_stall;
mod zombie_cgroups;

use super::{family, slowdown};
use crate::profile::*;
use case::Case;
pub use sides::Sides;

pub fn of_whole(episode: &Episode) -> Option<Finding> {
    let Episode { topic, victims, severity, evidence, worded, .. } = episode;
    let mut finding =
        worded.as_deref().cloned().or_else(|| of(evidence, topic, victims, *severity))?;
    let it = &mut finding.particulars;
    (it.start_unix_ns, it.end_unix_ns) = (episode.start_unix_ns(), episode.end_unix_ns());
    (it.worst_unix_ns, it.occurrences, it.goes_on) = (episode.worst_unix_ns, 1, episode.goes_on);
    Some(finding)
}

/// `None` where the profile shows nothing of it. Its times are left to the caller.
pub fn of(
    profile: &Profile,
    topic: &Topic,
    victims: &[String],
    severity: Severity,
) -> Option<Finding> {
    let victims = profile.workloads_at(victims);
    let (profile, culprit) = family::unite(profile, &topic.culprit, &victims);
    if culprit.is_none() && topic.culprit != Culprit::Unknown {
        return None;
    }
    let mut finding = match topic.harm {
        Harm::Refusals { table, .. } => {
            let is_its = |it: &&Denial| {
                Harm::of_refusal(&it.refusal) == topic.harm && it.refusal.culprit == culprit
            };
            let denials = Vec::from_iter(profile.denials.iter().filter(is_its));
            let describe =
                if table == Table::Memory { oom_kill::describe } else { table_full::describe };
            describe(&profile, &denials)?
        }
        harm => of_time(
            &profile,
            Case::of(&profile, (culprit, harm), &victims, severity),
            culprit,
            harm,
            severity,
        )?,
    };
    sides::describe(&profile, &mut finding);
    // Nobody can act on all of the host at once.
    finding.culprit.take_if(|it| reduce::is_group(it));
    Some(finding)
}

fn of_time(
    profile: &Profile,
    case: Option<Case>,
    culprit: Option<WorkloadId>,
    harm: Harm,
    severity: Severity,
) -> Option<Finding> {
    // A storm is a finding before it has a victim.
    let of_storm = match harm {
        Harm::TimeOn(Resource::PageCache) => {
            fadvise_storm::describe(profile, culprit, case.as_ref())
        }
        Harm::TimeOn(Resource::Dentry) => dentry_flood::describe(profile, culprit, case.as_ref()),
        _ => None,
    };
    let of_case = |case: &Case| of_resource(case).unwrap_or_else(|| stalled::describe(case));
    let mut finding = Finding { severity, ..of_storm.or_else(|| case.as_ref().map(of_case))? };
    if let Some(case) = &case {
        finding.particulars.slowdown = slowdown::of(profile, case.victim(), culprit);
        case.complete(&mut finding);
    }
    chain::follow(profile, &mut finding);
    Some(finding)
}

/// `None` where its resource has no words of its own for it.
fn of_resource(case: &Case) -> Option<Finding> {
    match case.resource {
        Resource::Lock => Some(lock_holder::describe(case)),
        Resource::Cpu => Some(cpu_crowding::describe(case)),
        Resource::Throttle => Some(throttled::describe(case)),
        Resource::Reclaim => Some(reclaim_stall::describe(case)),
        Resource::Eviction => Some(cache_eviction::describe(case)),
        Resource::Journal => journal_stall::describe(case),
        Resource::Disk => disk_crowding::describe(case),
        Resource::Writeback => writeback_stall::describe(case),
        Resource::FileLock => Some(file_lock_holder::describe(case)),
        Resource::Daemon => daemon_crowding::describe(case),
        Resource::Network => network_crowding::describe(case),
        Resource::Hooks => Some(hook_tax::describe(case)),
        Resource::Softirq => Some(softirq_theft::describe(case)),
        Resource::Ipi => Some(ipi_storm::describe(case)),
        Resource::PageCache | Resource::Dentry | Resource::Mitigation | Resource::Other => None,
    }
}

/// What has no start or end, and is judged on a range as a whole.
pub fn conditions(profile: &Profile) -> Vec<Finding> {
    let rules = [
        mitigation_tax::evaluate,
        sandboxed::evaluate,
        zombie_cgroups::evaluate,
        table_full::nearly_full,
        disk_crowding::bound_by_device,
    ];
    let mut findings = Vec::from_iter(rules.iter().flat_map(|rule| rule(profile)));
    findings.iter_mut().for_each(|it| sides::describe(profile, it));
    findings
}
