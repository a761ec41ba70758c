//! `stalled`: a workload lost much time that no other finding explains.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::brief::{self, Side};
use super::case::{Bar, MAX_CASES, harm_line, name, time_lost};
use super::{Finding, Severity};
use crate::profile::*;
use crate::text::duration;

const MAX_LISTED_PLACES: usize = 3;

pub fn evaluate<'a>(profile: &Profile, others: &'a [Finding]) -> Vec<Finding> {
    let victims_of = |it: &'a Finding| (it, it.victims.iter().map(String::as_str).collect());
    let others: Vec<Known> = others.iter().map(victims_of).collect();
    let stalls = profile.workload_ids().zip(Losses::of(profile)).filter_map(|(victim, losses)| {
        // Most workloads lose too little to be worth a look at the findings.
        Bar::LARGE.severity(profile, victim, losses.suffered_ns())?;
        let mut parts = losses.suffered;
        parts.retain(|&part, &mut lost_ns| !is_explained(profile, &others, victim, part, lost_ns));
        if is_ordinary_sharing(profile, victim, &parts) {
            parts.retain(|&(resource, _), _| resource != Resource::Cpu);
        }
        let lost_ns = total(parts.values().copied());
        let is_large = Bar::LARGE.is_reached(profile, victim, lost_ns);
        Some((
            Bar::LARGE.severity(profile, victim, lost_ns).filter(|_| is_large)?,
            lost_ns,
            victim,
            parts,
        ))
    });
    let mut stalls: Vec<_> = stalls.collect();
    stalls.sort_by_key(|&(severity, lost_ns, ..)| Reverse((severity, lost_ns)));
    let worst = stalls.into_iter().take(MAX_CASES);
    worst.map(|(severity, _, victim, parts)| describe(profile, severity, victim, &parts)).collect()
}

/// A finding and its victims, who may be hundreds.
type Known<'a> = (&'a Finding, FxHashSet<&'a str>);
type Part = (Resource, Option<WorkloadId>);

/// Over minutes the bar is lower, and the short waits for a CPU that any shared host has would carry
/// a trifle over it.
fn is_ordinary_sharing(profile: &Profile, victim: WorkloadId, parts: &BTreeMap<Part, u64>) -> bool {
    let on_cpu = parts.iter().filter(|((resource, _), _)| *resource == Resource::Cpu);
    let share = total(parts.values().copied()) as f64 / profile.duration_ns().max(1) as f64;
    share < Bar::LARGE.of_recording
        && !Bar::FOR_A_CPU.is_reached(profile, victim, total(on_cpu.map(|(_, &lost_ns)| lost_ns)))
}

fn is_explained(
    profile: &Profile,
    findings: &[Known],
    victim: WorkloadId,
    (resource, culprit): Part,
    lost_ns: u64,
) -> bool {
    let path = |id: WorkloadId| &profile.workload(id).identity.cgroup;
    let explains = |(finding, victims): &Known| {
        // Many mentions of small losses do not add up to a verdict on their sum.
        let is_verdict =
            finding.severity > Severity::Info || Bar::LARGE.is_reached(profile, victim, lost_ns);
        let names_both = victims.contains(path(victim).as_str())
            && finding.culprit.as_ref().is_none_or(|named| Some(named) == culprit.map(path));
        let is_other_side_of_a_fight = finding.culprit.as_ref() == Some(path(victim))
            && culprit.is_some_and(|id| victims.contains(path(id).as_str()));
        finding.resource == Some(resource) && is_verdict && (names_both || is_other_side_of_a_fight)
    };
    culprit == Some(victim) || resource == Resource::Mitigation || findings.iter().any(explains)
}

fn describe(
    profile: &Profile,
    severity: Severity,
    victim: WorkloadId,
    parts: &BTreeMap<Part, u64>,
) -> Finding {
    let mut sum: Option<Blame> = None;
    let mut by_place: BTreeMap<(Resource, &Detail), u64> = BTreeMap::new();
    for line @ Blame { cause, .. } in &profile.blame {
        let part = (cause.resource, cause.culprit);
        if cause.victim == victim && parts.contains_key(&part) && !cause.detail.is_expected() {
            sum.get_or_insert_with(|| Blame::new(0, cause.clone(), 0, 0)).add(line);
            let lost_ns = by_place.entry((cause.resource, &cause.detail)).or_default();
            *lost_ns = lost_ns.saturating_add(line.lost_ns);
        }
    }
    let mut places = Vec::from_iter(by_place);
    places.sort_by_key(|&(_, lost_ns)| Reverse(lost_ns));
    let (lost_ns, (resource, detail)) = (total(parts.values().copied()), places[0].0);

    let on_it = parts.iter().filter(|((it, _), _)| *it == resource);
    let peer = on_it.max_by_key(|&(_, lost_ns)| lost_ns).and_then(|(&(_, culprit), _)| culprit);
    let side = Side {
        view: View::Wait,
        workload: victim,
        peer,
        resource: Some(resource),
        verb: "waits in",
    };
    let mut evidence = brief::lines(profile, [side]);
    evidence.extend(sum.map(|sum| harm_line(profile, &sum)));
    let further = places.iter().skip(1).take(MAX_LISTED_PLACES - 1);
    let further = further.filter(|&&(_, part_ns)| part_ns >= lost_ns / 10);
    evidence.extend(further.map(|&((resource, detail), part_ns)| {
        format!("for {} of that it {}", duration(part_ns), in_words(resource, detail))
    }));
    let fix = match detail {
        Detail::Wait { on: Awaited::Io, .. } => {
            "Check the storage behind it, and who else uses that (iostat -x, pidstat -d)."
        }
        _ => {
            "Read its stacks in the wait view, and look in the cpu and wait views of the whole host \
              for others in the same kernel code."
        }
    };
    Finding {
        id: "stalled".into(),
        severity,
        culprit: None,
        victims: vec![profile.workload(victim).identity.cgroup.clone()],
        summary: format!(
            "{} lost {} to no known culprit: it {}",
            name(profile, victim),
            time_lost(profile, lost_ns),
            in_words(resource, detail)
        ),
        evidence,
        fix: fix.into(),
        resource: Some(resource),
        basis: Basis::Measured,
        lost_ns: Some(lost_ns),
        particulars: Default::default(),
    }
}

/// Such as `waits for the disk in blk_io_schedule`.
fn in_words(resource: Resource, detail: &Detail) -> String {
    let Detail::Wait { on, site } = detail else {
        return format!("is {} ({detail})", resource.about().words);
    };
    match (on, site) {
        (Awaited::Io, _) => {
            format!("waits for the disk in {}", site.as_deref().unwrap_or("io_schedule"))
        }
        (_, Some(site)) => format!("waits in the kernel's {site}"),
        (_, None) => "waits in the kernel".into(),
    }
}
