//! Verdicts over a profile. Each rule is a pure function in a file of its own, which judges one
//! stretch of time as a whole. `episode` finds the stretches.

mod brief;
mod cache_eviction;
mod case;
mod chain;
mod combined;
mod command;
mod cpu_crowding;
mod dentry_flood;
mod disk_crowding;
mod episode;
mod fadvise_storm;
mod file_lock_holder;
mod io_advice;
mod ipi_storm;
mod journal_stall;
mod lock_holder;
mod mitigation_tax;
mod oom_kill;
mod outlook;
mod reclaim_stall;
mod remedy;
mod sandboxed;
mod sides;
#[cfg(test)]
mod sketch;
mod softirq_theft;
mod stalled;
mod table_full;
#[cfg(test)]
mod tests;
mod throttled;
mod writeback_stall;
mod zombie_cgroups;

pub use crate::profile::{Finding, Particulars, Severity};
use crate::profile::{Profile, Resource, WorkloadId};
#[cfg(test)]
pub use episode::evaluate;
pub use episode::{
    LEAST_TRACKED_NS, MAX_EPISODES, Tracker, Update, keep_worst, occurrences, stories, within,
};
pub use outlook::Outlook;

fn rule_for(resource: Resource) -> fn(&Profile) -> Vec<Finding> {
    match resource {
        Resource::Lock => lock_holder::evaluate,
        Resource::PageCache => fadvise_storm::evaluate,
        Resource::Dentry => dentry_flood::evaluate,
        Resource::Cpu => cpu_crowding::evaluate,
        Resource::Throttle => throttled::evaluate,
        Resource::Reclaim => reclaim_stall::evaluate,
        Resource::Eviction => cache_eviction::evaluate,
        Resource::Journal => journal_stall::evaluate,
        Resource::Disk => disk_crowding::evaluate,
        Resource::Writeback => writeback_stall::evaluate,
        Resource::FileLock => file_lock_holder::evaluate,
        Resource::Softirq => softirq_theft::evaluate,
        Resource::Ipi => ipi_storm::evaluate,
        // The first is a lasting condition, and `stalled` takes what the other rules leave.
        Resource::Mitigation | Resource::Other => |_| Vec::new(),
    }
}

/// Every rule's verdict on the profile as a whole, most severe first.
pub fn judge(profile: &Profile) -> Vec<Finding> {
    judge_with(profile, &[mitigation_tax::evaluate, sandboxed::evaluate, zombie_cgroups::evaluate])
}

/// The same, with the processes of the warnings.
pub fn judge_closely(profile: &Profile) -> Vec<Finding> {
    let mut findings = judge(profile);
    findings
        .iter_mut()
        .filter(|it| it.severity > Severity::Info)
        .for_each(|it| sides::describe(profile, it));
    findings
}

/// `lasting` are the rules about conditions, which have no start.
fn judge_with(profile: &Profile, lasting: &[fn(&Profile) -> Vec<Finding>]) -> Vec<Finding> {
    let rules = Resource::ALL.iter().map(|&resource| rule_for(resource));
    let rules =
        rules.chain([table_full::evaluate, oom_kill::evaluate]).chain(lasting.iter().copied());
    let mut findings: Vec<Finding> = rules.flat_map(|rule| rule(profile)).collect();
    combined::raise(profile, &mut findings);
    findings.extend(stalled::evaluate(profile, &findings));
    findings.iter_mut().for_each(|finding| chain::follow(profile, finding));
    worst_first(&mut findings);
    findings
}

fn worst_first(findings: &mut [Finding]) {
    findings.sort_by_key(|it| std::cmp::Reverse((it.severity, it.lost_ns, it.particulars.denied)));
}

pub fn is_large_loss(profile: &Profile, victim: WorkloadId, lost_ns: u64) -> bool {
    case::Bar::LARGE.is_reached(profile, victim, lost_ns)
}
