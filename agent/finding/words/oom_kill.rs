//! `oom-kill`: the kernel killed a process for want of memory, often not the one that took it.

use super::brief::{self, Side};
use super::names::{blamed, name, names};
use crate::profile::counter::gauge;
use crate::profile::*;
use crate::text::{bytes, count};

const MAX_LISTED_KILLS: usize = 5;

/// The kills have one culprit, and all or none of them are of that culprit's own processes.
pub fn describe(profile: &Profile, kills: &[&Denial]) -> Option<Finding> {
    let kills = Vec::from_iter(kills.iter().filter_map(|&kill| Some((kill.refusal.victim?, kill))));
    let (first, Denial { refusal: Refusal { culprit, sharers, .. }, .. }) = *kills.first()?;
    let (culprit, is_own) = (*culprit, *culprit == Some(first));
    let mut figures = Figures::default();
    kills.iter().for_each(|(_, kill)| figures.add(&kill.figures));
    let mut victims: Vec<WorkloadId> = kills.iter().map(|&(victim, _)| victim).collect();
    victims.sort_unstable();
    victims.dedup();
    let (events, basis) =
        (total(kills.iter().map(|(_, kill)| kill.events)), kills[0].1.refusal.basis);
    let at_own_limit = is_own && basis == Basis::Measured;
    let size = figures.capacity.map(|size| format!(" of {}", bytes(size))).unwrap_or_default();
    let place = match sharers {
        _ if at_own_limit => format!("at its own memory limit{size}"),
        Sharers::Cgroup(path) => format!("at the limit{size} on {path}"),
        _ => format!("as the host ran out{size}"),
    };
    let dead = match &kills[0].1.refusal.killed {
        Some((process, _)) if events == 1 => format!("{process} in {}", names(profile, &victims)),
        _ => format!("{} processes in {}", count(events), names(profile, &victims)),
    };
    let took = match (figures.grew, figures.held) {
        (Some(grew), Some(held)) if grew >= held / 10 => {
            format!("grew by {} to {}", bytes(grew), bytes(held))
        }
        (_, Some(held)) => format!("held {}", bytes(held)),
        _ => "grew".into(),
    };
    let (summary, fix) = match culprit.map(|id| blamed(profile, id, &View::Growth, None)) {
        None => (
            format!("the kernel killed {dead} {place}, and no one workload had grown much"),
            "Add memory, or give the workloads memory limits that fit together.".into(),
        ),
        Some(_) if is_own => (
            format!("the kernel killed {dead} {place}, after it {took}"),
            format!(
                "Mend the leak, or {}. No neighbour is at fault.",
                if at_own_limit { "raise its memory limit" } else { "add memory" }
            ),
        ),
        Some(grower) => (
            format!("{grower} {took}, and the kernel killed {dead} {place}"),
            format!(
                "Give {grower} a memory limit. To be chosen last, a pod's memory request must equal its limit."
            ),
        ),
    };
    let growth = culprit.map(|workload| Side {
        view: View::Growth,
        workload,
        peer: None,
        resource: None,
        verb: "allocates in",
    });
    let mut evidence = brief::marked_lines(profile, growth, Some(Table::Memory));
    evidence.extend(kills.iter().take(MAX_LISTED_KILLS).filter_map(|(victim, kill)| {
        let (process, pid) = kill.refusal.killed.as_ref()?;
        Some(format!("{process} (PID {pid}) in {} was killed", name(profile, *victim)))
    }));
    evidence
        .extend(culprit.zip(figures.held).map(|(id, held)| against_allowance(profile, id, held)));
    let path = |id: WorkloadId| profile.workload(id).identity.cgroup.clone();
    let mut finding = Finding {
        id: "oom-kill".into(),
        severity: if is_own { Severity::Warning } else { Severity::Critical },
        culprit: culprit.map(path),
        victims: victims.into_iter().map(path).collect(),
        summary,
        evidence,
        fix,
        resource: None,
        basis,
        lost_ns: None,
        particulars: Particulars {
            table: Some(Table::Memory),
            denied: Some(events),
            ..Particulars::default()
        },
    };
    if let Some((id, limit)) = culprit.zip(figures.capacity).filter(|_| at_own_limit)
        && let Some(remedy) = super::remedy::more_memory(profile, id, limit)
    {
        super::command::attach(
            profile,
            &mut finding,
            super::command::Remedy { gain: None, ..remedy },
        );
    }
    Some(finding)
}

fn against_allowance(profile: &Profile, id: WorkloadId, held: u64) -> String {
    let stated = |gauge: &str, what: &str| match profile.workload(id).gauges.get(gauge) {
        Some(&size) => format!("a {what} of {}", bytes(size)),
        None => format!("no known {what}"),
    };
    let (limit, request) = (
        stated(gauge::MEMORY_LIMIT_BYTES, "limit"),
        stated(gauge::MEMORY_REQUEST_BYTES, "request"),
    );
    format!("{} held {}, with {limit} and {request}", name(profile, id), bytes(held))
}
