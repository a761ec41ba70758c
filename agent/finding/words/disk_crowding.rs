//! `disk-crowding`: a workload's requests are late for another's, for a limit or for a slow device.

use super::case::Case;
use super::command::{self, Remedy, Setting};
use super::io_advice::{Load, setting};
use super::names::{most_tallied, name, time_lost};
use super::remedy;
use crate::finding::sizing::Loss;
use crate::finding::thresholds::{LEAST_SHARE, MENTION};
use crate::profile::counter::{DISK_LATE_NS, DISK_SERVICE_NS, tally};
use crate::profile::*;
use crate::text::duration;

const ID: &str = "disk-crowding";
const FASTER_DEVICE: &str =
    "Move it to a faster volume, raise the volume's own limits, or have it do less I/O.";

pub fn describe(case: &Case) -> Option<Finding> {
    let (disk, late) = case.chief(|detail| match detail {
        Detail::Disk { disk, late } => Some((disk, *late)),
        _ => None,
    })?;
    let (profile, number) = (case.profile, disk.number);
    let (culprit, victims, lost) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let load = case.culprit.and_then(|id| Some((id, Load::of(profile, id, Some(number))?)));
    let raised = |limit: IoLimit| {
        Loss::of(profile, case.victim(), |it| it.resource == Resource::Disk)
            .raised_rate(limit.value)
    };
    let (summary, fix) = match (late, case.culprit) {
        (Late::SlowDevice, _) => (
            format!("{disk} is the limit: {victims} lost {lost} to its slow requests, with no competitor to blame"),
            FASTER_DEVICE.into(),
        ),
        (Late::AtLimit(limit), _) if case.is_own_doing() => (
            format!("{victims} lost {lost} at its own I/O limit, {limit} on {disk}"),
            format!("Raise the limit, for example to {}.", setting(profile, number, IoLimit { value: raised(limit).to, ..limit })),
        ),
        (Late::AtLimit(limit), _) => (
            format!("{culprit} uses up an I/O limit that it shares, {limit} on {disk}, and {victims} lost {lost}"),
            "Raise the limit in their common parent's io.max, or give each a limit of its own.".into(),
        ),
        (Late::BehindOthers, None) => (
            format!("{victims} lost {lost} on {disk}, behind requests of no one known owner"),
            "Record for longer: pages dirtied before the recording have no owner. Compare the workloads' disk_bytes.".into(),
        ),
        (Late::BehindOthers, Some(_)) => (
            format!("{culprit} keeps {disk} busy, and {victims} lost {lost}"),
            match &load {
                Some((id, load)) => format!("Give {culprit} a volume of its own, or {}.", load.limit(profile, *id)),
                None => format!("Give {culprit} a volume of its own, or a limit in its io.max."),
            },
        ),
    };
    let mut finding = case.finding(ID, ("waits in", "does I/O in"), summary, fix);
    finding.particulars.object = Some(disk.to_string());
    let remedy = match late {
        Late::AtLimit(limit) => case.is_own_doing().then(|| {
            let sized = raised(limit);
            let change = [sized.to, limit.value].map(|it| Setting::Io(number, limit, Some(it)));
            let price = "It holds as far as the disk has that much to spare.".into();
            Remedy::of(profile, case.victim(), change, sized.gain, price)
        }),
        _ => load.as_ref().and_then(|(id, load)| remedy::slower_io(profile, *id, load)),
    };
    remedy.into_iter().for_each(|it| command::attach(profile, &mut finding, it));
    finding.evidence.extend(load.map(|(id, load)| load.in_words(profile, id)));
    let victim = case.victim();
    let late_ns =
        profile.counter(victim, DISK_LATE_NS).filter(|&ns| ns > 0 && late == Late::BehindOthers);
    finding.evidence.extend(late_ns.map(|ns| {
        format!(
            "the requests of {}, which may overlap, were late by {} in all",
            name(profile, victim),
            duration(ns)
        )
    }));
    Some(finding)
}

/// They have lost nothing to anyone, but a reader who asks why they are slow should be told.
pub fn bound_by_device(profile: &Profile) -> Vec<Finding> {
    let mut is_hindered = vec![false; profile.workloads.len()];
    for Blame { cause, lost_ns, .. } in
        profile.ledger().iter().filter(|it| it.cause.resource == Resource::Disk)
    {
        if *lost_ns as f64 >= MENTION * LEAST_SHARE * profile.duration_ns() as f64 {
            cause
                .culprit
                .into_iter()
                .chain([cause.victim])
                .for_each(|id| is_hindered[id as usize] = true);
        }
    }
    profile
        .workload_ids()
        .filter(|&id| !is_hindered[id as usize])
        .filter_map(|id| at_its_pace(profile, id))
        .collect()
}

fn at_its_pace(profile: &Profile, id: WorkloadId) -> Option<Finding> {
    let spent_ns = profile.counter(id, DISK_SERVICE_NS)?;
    let disk = most_tallied(profile, id, tally::DISK_SERVICE)?;
    (spent_ns >= (profile.duration_ns() / 2).max(profile.cpu_ns(id).unwrap_or(0))).then(|| {
        Finding {
            id: ID.into(),
            severity: Severity::Info,
            culprit: None,
            victims: vec![profile.workload(id).identity.cgroup.clone()],
            summary: format!(
                "{disk} is the limit: {} spent {} on its own I/O, which nobody held up",
                name(profile, id),
                time_lost(profile, spent_ns)
            ),
            evidence: Load::of(profile, id, None)
                .map(|load| load.in_words(profile, id))
                .into_iter()
                .collect(),
            fix: FASTER_DEVICE.into(),
            resource: Some(Resource::Disk),
            basis: Basis::Measured,
            lost_ns: None,
            particulars: Default::default(),
        }
    })
}
