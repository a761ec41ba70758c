//! Verdicts over a profile. Each rule is a pure function in a file of its own.

mod brief;
mod cache_eviction;
mod case;
mod chain;
mod cpu_crowding;
mod dentry_flood;
mod disk_crowding;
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
mod sandboxed;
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

use serde::Serialize;

use crate::profile::{Basis, Profile, Resource, Table, WorkloadId};
pub use outlook::Outlook;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

/// The text fields hold names from containers as they came: escape them on the way out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub severity: Severity,
    /// A cgroup path, as are `victims`.
    pub culprit: Option<String>,
    pub victims: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    pub resource: Option<Resource>,
    pub basis: Basis,
    /// What the victims lost together, where that is known.
    pub lost_ns: Option<u64>,
    #[serde(flatten)]
    pub particulars: Particulars,
}

/// What only some rules know.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Particulars {
    /// The file, directory, device or setting that is fought over.
    pub object: Option<String>,
    pub table: Option<Table>,
    /// How often the victims were refused or killed.
    pub denied: Option<u64>,
    /// The trouble behind this one: the culprit's own first, then that of its culprit.
    pub chain: Vec<chain::Link>,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        }
    }
}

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
        Resource::Mitigation => mitigation_tax::evaluate,
        // `stalled` takes this, with whatever the other rules leave.
        Resource::Other => |_| Vec::new(),
    }
}

/// Every finding, most severe first.
pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let by_resource = Resource::ALL.iter().flat_map(|&resource| rule_for(resource)(profile));
    let mut findings: Vec<Finding> = by_resource.chain([sandboxed::evaluate, table_full::evaluate, oom_kill::evaluate, zombie_cgroups::evaluate].iter().flat_map(|rule| rule(profile))).collect();
    findings.extend(stalled::evaluate(profile, &findings));
    findings.iter_mut().for_each(|finding| chain::follow(profile, finding));
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.severity, finding.lost_ns)));
    findings
}

pub fn is_large_loss(profile: &Profile, victim: WorkloadId, lost_ns: u64) -> bool {
    case::Bar::LARGE.is_reached(profile, victim, lost_ns)
}
