//! `zombie-cgroups`: removed cgroups linger, and slow every walk of the tree.

use std::cmp::Reverse;

use super::names::{is_host, most_tallied, name, names, time_lost};
use crate::finding::thresholds::{LEAST_SHARE, MENTION, WALK_SHARE};
use crate::profile::counter::{gauge, tally};
use crate::profile::*;
use crate::text::count;

const WALKS: [&str; 6] = [
    "mem_cgroup_iter",
    "cgroup_rstat_flush",
    "css_rstat_flush",
    "memcg_stat_show",
    "memcg_numa_stat_show",
    "css_next_descendant",
];

fn level(profile: &Profile, payer: WorkloadId, spent_ns: u64) -> f64 {
    let (ran, wall_clock) =
        (profile.cpu_ns(payer).unwrap_or(0) as f64, profile.duration_ns() as f64);
    spent_ns as f64 / (WALK_SHARE * ran).max(LEAST_SHARE * wall_clock.max(1e9))
}

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let dying = |id| Some((id, *profile.workload(id).gauges.get(gauge::DYING_CGROUPS)?));
    let mut parents: Vec<(WorkloadId, u64)> = profile.workload_ids().filter_map(dying).collect();
    if parents.is_empty() {
        return Vec::new();
    }
    parents.sort_by_key(|&(_, dying)| Reverse(dying));
    // The largest pile answers for the walks.
    let mut payers = payers(profile);
    parents
        .into_iter()
        .map(|(id, dying)| describe(profile, id, dying, &std::mem::take(&mut payers)))
        .collect()
}

/// Who spends how much CPU time in walks of the tree, most first.
fn payers(profile: &Profile) -> Vec<(WorkloadId, u64)> {
    let walks = |frame: &Frame| {
        frame.kind == FrameKind::Kernel && WALKS.iter().any(|it| frame.name.starts_with(it))
    };
    let mut samples = vec![0.0; profile.workloads.len()];
    for Sample { origin, value, .. } in
        profile.samples.iter().filter(|it| it.origin.view == View::Cpu)
    {
        if profile.frames_of(origin.stack).any(walks) {
            samples[origin.workload as usize] += *value as f64;
        }
    }
    let each_ns = profile.ns_per_sample().unwrap_or(0.0);
    let mut payers: Vec<_> = profile
        .workload_ids()
        .zip(samples)
        .map(|(id, samples)| (id, (samples * each_ns) as u64))
        .collect();
    payers.retain(|&(id, ns)| level(profile, id, ns) >= MENTION);
    payers.sort_by_key(|&(_, ns)| Reverse(ns));
    payers
}

fn describe(
    profile: &Profile,
    parent: WorkloadId,
    dying: u64,
    payers: &[(WorkloadId, u64)],
) -> Finding {
    let path = |id: WorkloadId| profile.workload(id).identity.cgroup.clone();
    let (victims, spent): (Vec<WorkloadId>, Vec<u64>) = payers.iter().copied().unzip();
    let place = if is_host(profile, parent) {
        "on this host".into()
    } else {
        format!("under {}", path(parent))
    };
    let mut summary = format!("{} removed cgroups linger {place}", count(dying));
    if !victims.is_empty() {
        summary += &format!(
            ", and {} spent {} walking the tree",
            names(profile, &victims),
            time_lost(profile, total(spent))
        );
    }
    let made = |id: WorkloadId| {
        Some((total(profile.workload(id).tallies.get(tally::CGROUPS_MADE)?.values().copied()), id))
    };
    let maker = profile.workload_ids().filter_map(made).max().map(|(made, id)| {
        let process = most_tallied(profile, id, tally::CGROUPS_MADE).unwrap_or("a process");
        format!(
            "{process} in {} keeps making cgroups: {} in this time",
            name(profile, id),
            count(made)
        )
    });
    let is_felt = payers
        .first()
        .is_some_and(|&(id, ns)| !is_host(profile, id) && level(profile, id, ns) >= 1.0);
    Finding {
        id: "zombie-cgroups".into(),
        severity: if is_felt { Severity::Warning } else { Severity::Info },
        culprit: (!is_host(profile, parent)).then(|| path(parent)),
        victims: victims.into_iter().map(path).collect(),
        summary,
        evidence: vec![maker.unwrap_or("no cgroup was made in this time".into())],
        fix: "Stop what restarts in a loop there, and free the pages that pin them: delete their files in tmpfs, or write to the parent's memory.reclaim.".into(),
        resource: None,
        basis: Basis::Inferred,
        lost_ns: None,
        particulars: Particulars { object: Some(path(parent)), ..Particulars::default() },
    }
}
