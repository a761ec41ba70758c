//! Verdicts over a profile. Each rule is a pure function in a file of its own.

mod brief;
mod case;
mod cpu_crowding;
mod dentry_flood;
mod fadvise_storm;
mod ipi_storm;
mod journal_stall;
mod lock_holder;
mod mitigation_tax;
mod reclaim_stall;
mod sandboxed;
#[cfg(test)]
mod sketch;
mod softirq_theft;
#[cfg(test)]
mod tests;
mod throttled;

use serde::Serialize;

use crate::profile::{Basis, Profile, Resource};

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

const RULES: &[fn(&Profile) -> Vec<Finding>] = &[
    fadvise_storm::evaluate,
    lock_holder::evaluate,
    dentry_flood::evaluate,
    cpu_crowding::evaluate,
    throttled::evaluate,
    reclaim_stall::evaluate,
    journal_stall::evaluate,
    softirq_theft::evaluate,
    ipi_storm::evaluate,
    mitigation_tax::evaluate,
    sandboxed::evaluate,
];

/// Every finding, most severe first.
pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let mut findings: Vec<Finding> = RULES.iter().flat_map(|rule| rule(profile)).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.severity, finding.lost_ns)));
    findings
}
