//! The ledger, added up for each workload.

use std::collections::BTreeMap;

use super::*;

#[derive(Clone, Default)]
pub struct Losses {
    pub by_resource: BTreeMap<Resource, u64>,
    /// By resource and culprit, without the waits that are a workload's lot on any host.
    pub suffered: BTreeMap<(Resource, Option<WorkloadId>), u64>,
    /// What other workloads lost to this one.
    pub caused_ns: u64,
    /// How often it was refused or killed, and the culprit of the latest time.
    pub denied: u64,
    pub denier: Option<WorkloadId>,
    /// Whether others were refused or killed for it.
    denies: bool,
    /// What the ledger books of its CPU time.
    overlap_ns: u64,
}

impl Losses {
    /// One for each workload.
    pub fn of(profile: &Profile) -> Vec<Losses> {
        let mut all = vec![Losses::default(); profile.workloads.len()];
        for line @ Blame { cause, lost_ns, .. } in &profile.blame {
            all[cause.victim as usize].add(line);
            if let Some(culprit) = cause.culprit.filter(|&culprit| culprit != cause.victim) {
                let caused_ns = &mut all[culprit as usize].caused_ns;
                *caused_ns = caused_ns.saturating_add(*lost_ns);
            }
        }
        for Denial { refusal, events, .. } in &profile.denials {
            let Some(victim) = refusal.victim else { continue };
            let losses = &mut all[victim as usize];
            (losses.denied, losses.denier) =
                (losses.denied.saturating_add(*events), refusal.culprit);
            refusal.culprit.into_iter().for_each(|culprit| all[culprit as usize].denies = true);
        }
        all
    }

    pub fn is_culprit(&self) -> bool {
        self.caused_ns > 0 || self.denies
    }

    /// Without what it caused.
    pub fn of_victim(profile: &Profile, victim: WorkloadId) -> Losses {
        let mut losses = Losses::default();
        profile.blame.iter().filter(|it| it.cause.victim == victim).for_each(|it| losses.add(it));
        losses
    }

    fn add(&mut self, Blame { cause, lost_ns, .. }: &Blame) {
        let add = |sum: &mut u64| *sum = sum.saturating_add(*lost_ns);
        add(self.by_resource.entry(cause.resource).or_default());
        if !cause.detail.is_expected() {
            add(self.suffered.entry((cause.resource, cause.culprit)).or_default());
        }
        if cause.overlaps_running() {
            add(&mut self.overlap_ns);
        }
    }

    pub fn lost_ns(&self) -> u64 {
        total(self.by_resource.values().copied())
    }

    pub fn suffered_ns(&self) -> u64 {
        total(self.suffered.values().copied())
    }

    /// The CPU time that was not lost.
    pub fn running_ns(&self, profile: &Profile, id: WorkloadId) -> Option<u64> {
        let in_waits = profile.counter(id, counter::CPU_IN_WAITS_NS).unwrap_or(0);
        Some(profile.cpu_ns(id)?.saturating_sub(in_waits).saturating_sub(self.overlap_ns))
    }

    /// The time for which it had work to do: what it ran, what its own I/O took, and what it suffered.
    pub fn busy_ns(&self, profile: &Profile, id: WorkloadId) -> Option<u64> {
        let own_io_ns = self.own_io_ns(profile, id).unwrap_or(0);
        Some(total([self.running_ns(profile, id)?, own_io_ns, self.suffered_ns()]))
    }

    /// Its requests to daemons count only where it lost time to one, as a long poll is no work.
    pub fn own_io_ns(&self, profile: &Profile, id: WorkloadId) -> Option<u64> {
        let asking = self
            .by_resource
            .get(&Resource::Daemon)
            .and(profile.counter(id, counter::DAEMON_SERVICE_NS));
        let sending = self
            .by_resource
            .get(&Resource::Network)
            .and(profile.counter(id, counter::NETWORK_SERVICE_NS));
        let times = [profile.counter(id, counter::DISK_SERVICE_NS), asking, sending];
        times.into_iter().flatten().reduce(u64::saturating_add)
    }

    /// Who it suffered most from, and how much.
    pub fn worst_culprit(&self) -> Option<(Option<WorkloadId>, u64)> {
        let mut by_culprit: BTreeMap<Option<WorkloadId>, u64> = BTreeMap::new();
        for (&(_, culprit), &lost_ns) in &self.suffered {
            let sum = by_culprit.entry(culprit).or_default();
            *sum = sum.saturating_add(lost_ns);
        }
        by_culprit.into_iter().max_by_key(|&(_, lost_ns)| lost_ns)
    }

    /// `None` where nothing measured this resource for this workload.
    pub fn on(&self, profile: &Profile, id: WorkloadId, resource: Resource) -> Option<u64> {
        let lost = self.by_resource.get(&resource).copied();
        lost.or(profile.measures(resource).then_some(0)).filter(|_| profile.workload(id).selected)
    }
}

impl Profile {
    /// A culprit as people read it.
    pub fn culprit_name(&self, victim: WorkloadId, culprit: Option<WorkloadId>) -> &str {
        match culprit {
            None => "(unknown)",
            Some(id) if id == victim => "(itself)",
            Some(id) => &self.workload(id).identity.name,
        }
    }
}
