//! Conditions with a rate test of their own, because their ledger lines fall far short of their cost.

use rustc_hash::FxHashMap;

use crate::finding::stretch::Stretch;
use crate::finding::thresholds::*;
use crate::finding::toll::Levels;
use crate::profile::*;

pub fn levels(stretch: &Stretch) -> Vec<(Topic, Levels)> {
    let (profile, seconds) = (stretch.profile, stretch.wall_clock() / 1e9);
    let mut storms = FxHashMap::<(Option<WorkloadId>, Resource), Levels>::default();
    let mut raise = |culprit, resource, level: f64, critical: f64| {
        let levels = storms.entry((culprit, resource)).or_default();
        (levels.throughput, levels.critical) =
            (levels.throughput.max(level), levels.critical.max(critical));
    };

    let mut hold_ups = FxHashMap::<WorkloadId, f64>::default();
    let mut interrupts = FxHashMap::<(WorkloadId, WorkloadId, Resource), (f64, f64)>::default();
    for Blame { cause, lost_ns, events, .. } in stretch.lines.values().flatten() {
        let is_target = profile.workload(cause.victim).identity.cgroup != "/";
        match (cause.resource, cause.culprit.filter(|&it| it != cause.victim && is_target)) {
            (Resource::PageCache, Some(culprit)) => {
                *hold_ups.entry(culprit).or_default() += *events as f64
            }
            (resource @ (Resource::Ipi | Resource::Softirq), Some(culprit)) => {
                let (calls, lost) =
                    interrupts.entry((culprit, cause.victim, resource)).or_default();
                (*calls, *lost) = (*calls + *events as f64, *lost + *lost_ns as f64);
            }
            _ => {}
        }
    }
    for ((culprit, victim, resource), (calls, lost)) in interrupts {
        let (ran, share) =
            (stretch.activity(victim).on_cpu().max(1.0), lost / stretch.wall_clock());
        let level = match resource {
            Resource::Ipi => (calls * 1e9 / ran / CALL_STORM_RATE).min(share / STORM_VICTIM_SHARE),
            _ => (lost / ran / SOFTIRQ_STORM).min(share / LEAST_SHARE),
        };
        raise(Some(culprit), resource, level, (lost / ran / SLOWDOWN).min(share / LARGE_SHARE));
    }

    let mut floods = Vec::new();
    for (&id, activity) in &stretch.activities {
        let calls = activity.small_fadvises / seconds;
        if calls > 0.0 && profile.workload(id).selected {
            raise(
                Some(id),
                Resource::PageCache,
                calls / FADVISE_STORM,
                calls / CRITICAL_FADVISE_STORM,
            );
        } else if calls > 0.0 {
            // How long each drain takes depends on the host, but they grow with every further logger.
            let reached = calls.min(hold_ups.get(&id).map_or(0.0, |it| it / seconds));
            let mention = MENTION * (calls / FADVISE_STORM).min(1.0);
            raise(Some(id), Resource::PageCache, (reached / FADVISE_STORM).max(mention), 0.0);
        }
        if let Some(table) = profile.host.dentry_table.filter(|_| activity.negative_dentries > 0.0)
        {
            let level = activity.negative_dentries / seconds / table.flood_rate();
            raise(Some(id), Resource::Dentry, level, 0.0);
            floods.extend((level >= 1.0).then_some(id));
        }
    }
    if let Some(table) = profile.host.dentry_table.filter(DentryTable::is_bloated) {
        let holder = profile.dentry_holder();
        if floods.is_empty() || holder.is_some() {
            let level = if table.negative >= table.buckets { 2.0 } else { MENTION };
            raise(holder, Resource::Dentry, level, 0.0);
        }
    }

    let topic = |culprit: Option<WorkloadId>, resource| Topic {
        culprit: culprit.map_or(Culprit::Unknown, |id| {
            Culprit::Workload(profile.workload(id).identity.cgroup.clone())
        }),
        harm: Harm::TimeOn(resource),
    };
    let notable = storms.into_iter().filter(|(_, levels)| levels.throughput >= MENTION);
    // However fierce, a storm must last as long as any trouble.
    let capped = |it: Levels| Levels {
        throughput: it.throughput.min(4.0),
        critical: it.critical.min(4.0),
        ..it
    };
    let mut all = Vec::from_iter(
        notable.map(|((culprit, resource), it)| (topic(culprit, resource), capped(it))),
    );
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

/// Those who lose this share of the wall clock to a storm.
pub fn victims(profile: &Profile, topic: &Topic, share: f64) -> Vec<String> {
    let (Harm::TimeOn(resource), Culprit::Workload(path)) = (topic.harm, &topic.culprit) else {
        return Vec::new();
    };
    let Some(culprit) = profile.workload_at(path) else { return Vec::new() };
    let least_ns = (share * profile.duration_ns() as f64) as u64;
    let losses = Losses::of(profile).into_iter().zip(&profile.workloads);
    let hit =
        losses.filter(|(it, _)| it.suffered.get(&(resource, Some(culprit))) >= Some(&least_ns));
    hit.map(|(_, it)| &it.identity.cgroup).filter(|&it| it != path && it != "/").cloned().collect()
}
