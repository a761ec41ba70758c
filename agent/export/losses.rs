//! The ledger, added up for each workload.

use std::collections::BTreeMap;

use crate::profile::{Blame, Profile, Resource, WorkloadId, total};

#[derive(Clone, Default)]
pub struct Losses {
    pub by_resource: BTreeMap<Resource, u64>,
    pub by_culprit: BTreeMap<Option<WorkloadId>, u64>,
    /// What other workloads lost to this one.
    pub caused_ns: u64,
}

impl Losses {
    /// One for each workload.
    pub fn of(profile: &Profile) -> Vec<Losses> {
        let mut all = vec![Losses::default(); profile.workloads.len()];
        for Blame { cause, lost_ns, .. } in &profile.blame {
            let add = |sum: &mut u64| *sum = sum.saturating_add(*lost_ns);
            let victim = &mut all[cause.victim as usize];
            add(victim.by_resource.entry(cause.resource).or_default());
            add(victim.by_culprit.entry(cause.culprit).or_default());
            if let Some(culprit) = cause.culprit.filter(|&culprit| culprit != cause.victim) {
                add(&mut all[culprit as usize].caused_ns);
            }
        }
        all
    }

    pub fn lost_ns(&self) -> u64 {
        total(self.by_resource.values().copied())
    }

    /// `None` where nothing measured this resource for this workload.
    pub fn on(&self, profile: &Profile, id: WorkloadId, resource: Resource) -> Option<u64> {
        let is_watched = profile.workload(id).selected && profile.measures(resource);
        self.by_resource.get(&resource).copied().or(is_watched.then_some(0))
    }
}

/// A culprit as people read it.
pub fn culprit_name(profile: &Profile, victim: WorkloadId, culprit: Option<WorkloadId>) -> &str {
    match culprit {
        None => "(unknown)",
        Some(id) if id == victim => "(itself)",
        Some(id) => &profile.workload(id).identity.name,
    }
}
