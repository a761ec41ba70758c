//! `fadvise-storm`: a workload asks again and again for the same few pages to be dropped.

use std::collections::BTreeMap;

use super::brief::{self, Side};
use super::case::{Bar, blamed, by_neighbour, cases, is_host, most_tallied, rate};
use super::{Finding, Particulars, Severity};
use crate::profile::counter::{self, tally};
use crate::profile::{Basis, Blame, Detail, Lock, Profile, Resource, View, WorkloadId, total};
use crate::text::{count, duration, percent};

const STORM_RATE: f64 = 100.0;
const LEAST_CALLS: u64 = 200;
const CRITICAL_RATE: f64 = 10_000.0;

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    // The bar is low because the wait is only a part of what a drain costs its victim.
    let bar = Bar::new(0.02, 0.01);
    let cases = cases(profile, Resource::PageCache, bar, by_neighbour);
    let describe = |id: WorkloadId| {
        let case = cases.iter().find(|case| case.culprit == Some(id));
        let small = profile.counter(id, counter::FADVISE_SMALL)?;
        let is_storm = small >= LEAST_CALLS && profile.per_second(small) >= STORM_RATE;
        if !is_storm && case.is_none() {
            return None;
        }
        let mut finding = storm(profile, id)?;
        let hold_ups = hold_ups(profile, id);
        let own_severity = match (profile.workload(id).selected, profile.per_second(small)) {
            _ if !is_storm => Severity::Info,
            (true, CRITICAL_RATE..) => Severity::Critical,
            (true, _) => Severity::Warning,
            (false, _) if profile.per_second(hold_ups) >= STORM_RATE => Severity::Warning,
            (false, _) => Severity::Info,
        };
        finding.severity = own_severity;
        if let Some(case) = case {
            let summary = format!(
                "{}, and cost {} {}",
                finding.summary,
                case.victim_names(),
                case.time_lost()
            );
            let mut harm = case.finding("fadvise-storm", ("waits in", ""), summary, finding.fix);
            harm.severity = harm.severity.max(own_severity);
            finding.evidence.append(&mut harm.evidence);
            finding =
                Finding { evidence: finding.evidence, particulars: finding.particulars, ..harm };
        } else if hold_ups > 0 {
            let times = count(hold_ups);
            finding.evidence.push(format!("the drains briefly held up others {times} times"));
        }
        finding.evidence.extend(lock_line(profile, id));
        Some(finding)
    };
    profile.workload_ids().filter_map(describe).collect()
}

/// How often its drains kept other workloads waiting. How long each took depends on the host's
/// scheduler and CPUs, but a storm that reaches them at all grows with every further logger.
fn hold_ups(profile: &Profile, id: WorkloadId) -> u64 {
    let lines = profile.blame.iter().filter(|Blame { cause, .. }| {
        (cause.resource, cause.culprit) == (Resource::PageCache, Some(id))
            && cause.victim != id
            && !is_host(profile, cause.victim)
    });
    total(lines.map(|line| line.events))
}

/// The lock on which it kept others waiting longest.
fn lock_line(profile: &Profile, id: WorkloadId) -> Option<String> {
    let mut totals = BTreeMap::<&Lock, u64>::new();
    for Blame { cause, lost_ns, .. } in &profile.blame {
        if let Detail::Lock(lock) = &cause.detail
            && (cause.resource, cause.culprit) == (Resource::PageCache, Some(id))
            && cause.victim != id
        {
            let sum = totals.entry(lock).or_default();
            *sum = sum.saturating_add(*lost_ns);
        }
    }
    let (lock, lost_ns) = totals.into_iter().max_by_key(|&(_, lost_ns)| lost_ns)?;
    Some(format!("others waited {} behind it for a lock: {lock}", duration(lost_ns)))
}

/// The storm alone, before any victim is known.
fn storm(profile: &Profile, id: WorkloadId) -> Option<Finding> {
    let calls = profile.counter(id, counter::FADVISE_CALLS)?;
    let redundant = profile.counter(id, counter::FADVISE_REDUNDANT)?;
    let side =
        Side { view: View::Fadvise, workload: id, peer: None, resource: None, verb: "calls in" };
    let mut evidence = brief::lines(profile, [side]);
    let file =
        most_tallied(profile, id, tally::FADVISE_FILES).map(|file| format!(", mostly on {file}"));
    evidence.push(format!(
        "{} calls{}; {} covered no new page",
        count(calls),
        file.unwrap_or_default(),
        percent(redundant as f64 / calls.max(1) as f64)
    ));
    let spent = duration(profile.counter(id, counter::FADVISE_NS)?);
    evidence.push(match profile.counter(id, counter::LRU_DRAINS) {
        Some(drains) => format!(
            "they took {spent}, and set off {} drains of every CPU's LRU lists",
            count(drains)
        ),
        None => format!("they took {spent}"),
    });
    Some(Finding {
        id: "fadvise-storm".into(),
        severity: Severity::Info,
        culprit: Some(profile.workload(id).identity.cgroup.clone()),
        victims: Vec::new(),
        summary: format!("{} called posix_fadvise {} times a second", blamed(profile, id, &View::Fadvise, None), rate(profile, calls)),
        evidence,
        fix: "Drop pages once for every few MiB written, not for every write. With glog, upgrade it or \
              pass --drop_log_memory=false."
            .into(),
        resource: Some(Resource::PageCache),
        basis: Basis::Measured,
        lost_ns: None,
        particulars: Particulars { object: most_tallied(profile, id, tally::FADVISE_FILES).map(Into::into), ..Particulars::default() },
    })
}
