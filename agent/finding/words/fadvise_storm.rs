//! `fadvise-storm`: a workload asks again and again for the same few pages to be dropped.

use super::brief::{self, Side};
use super::case::Case;
use super::names::{added_up, blamed, is_host, most_tallied, rate};
use crate::profile::counter::{self, tally};
use crate::profile::*;
use crate::text::{count, duration, percent};

pub fn describe(
    profile: &Profile,
    culprit: Option<WorkloadId>,
    case: Option<&Case>,
) -> Option<Finding> {
    let id = culprit?;
    let mut finding = storm(profile, id)?;
    if let Some(case) = case {
        let summary =
            format!("{}, and cost {} {}", finding.summary, case.victim_names(), case.time_lost());
        let mut harm = case.finding("fadvise-storm", ("waits in", ""), summary, finding.fix);
        finding.evidence.append(&mut harm.evidence);
        finding = Finding { evidence: finding.evidence, particulars: finding.particulars, ..harm };
    } else if let times @ 1.. = hold_ups(profile, id) {
        finding.evidence.push(format!("the drains briefly held up others {} times", count(times)));
    }
    finding.evidence.extend(lock_line(profile, id));
    Some(finding)
}

/// How often its drains kept other workloads waiting.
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
    let totals = added_up(profile.blame.iter().filter_map(|Blame { cause, lost_ns, .. }| {
        let Detail::Lock(lock) = &cause.detail else { return None };
        let is_its = (cause.resource, cause.culprit) == (Resource::PageCache, Some(id));
        (is_its && cause.victim != id).then_some((lock, *lost_ns))
    }));
    let (lock, lost_ns) = totals.into_iter().max_by_key(|&(_, lost_ns)| lost_ns)?;
    Some(format!("others waited {} behind it for a lock: {lock}", duration(lost_ns)))
}

/// The storm alone, before any victim is known.
fn storm(profile: &Profile, id: WorkloadId) -> Option<Finding> {
    let calls = profile.counter(id, counter::FADVISE_CALLS).filter(|&calls| calls > 0)?;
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
