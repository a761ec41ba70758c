//! What can be said of a profile as a whole.

use std::collections::BTreeMap;

use serde::Serialize;

use super::toll::is_large_loss;
use crate::profile::counter::fact;
use crate::profile::{Finding, Gap, Losses, Profile, Resource, Severity, WorkloadId};
use crate::text::{count, printable, rough_duration};

/// Drops that take waits or whole windows with them, and how many a second could hide a warning.
const BLINDING_DROPS: [(&str, f64); 8] = [
    ("requests", 1000.0),
    ("sweeps", 0.0),
    ("ledger_overflow", 1000.0),
    ("untracked_waits", 1000.0),
    ("backlogged_windows", 0.0),
    ("unencodable_windows", 0.0),
    ("unreadable_spans", 0.0),
    ("episodes", 0.0),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// No warning, and no target lost much.
    Calm,
    /// No warning, but a target lost much: to itself, or in ways that the rules excuse.
    Losses,
    /// It would be calm, but part of the time was not recorded.
    Gaps,
    /// No warning, but one could hide in what was not watched.
    Partial,
    Trouble,
}

impl Outlook {
    pub fn of<'a>(
        profile: &Profile,
        findings: &[Finding],
        mut losses: impl Iterator<Item = (WorkloadId, &'a Losses)>,
    ) -> Outlook {
        let is_hit = |(id, losses): (WorkloadId, &Losses)| {
            profile.workload(id).selected && is_large_loss(profile, id, losses.suffered_ns())
        };
        match () {
            _ if findings.iter().any(|it| it.severity > Severity::Info) => Outlook::Trouble,
            _ if blind_spots(profile).is_some() => Outlook::Partial,
            _ if losses.any(is_hit) => Outlook::Losses,
            _ if !profile.all_gaps().is_empty() => Outlook::Gaps,
            _ => Outlook::Calm,
        }
    }

    /// A sentence on the whole where there is no warning, and some on what was not watched.
    pub fn in_words(self, profile: &Profile) -> Vec<String> {
        let time = crate::text::duration(profile.duration_ns());
        let (blind, unrecorded) = (blind_spots(profile), unrecorded(profile));
        let whole = match self {
            Outlook::Trouble => {
                let blind = blind.map(|it| format!("kprof could not see everything: {it}."));
                return blind.into_iter().chain(unrecorded).collect();
            }
            _ if profile.slices.is_empty() => {
                return vec!["Nothing was recorded in this time.".into()];
            }
            Outlook::Partial => format!(
                "No warnings in these {time}, but kprof could not see everything: {}.",
                blind.unwrap_or_default()
            ),
            Outlook::Losses => format!("No warnings in these {time}, but much time was lost."),
            Outlook::Gaps => format!("No warnings in the {time} that were recorded."),
            Outlook::Calm => format!("No problems found in these {time}."),
        };
        let whole = [whole].into_iter().chain(unrecorded).collect::<Vec<_>>().join(" ");
        let unwatched = Resource::ALL.iter().filter(|&&resource| !profile.measures(resource));
        let unwatched: Vec<&str> = unwatched.map(|resource| resource.name()).collect();
        let off =
            (!unwatched.is_empty()).then(|| format!("Not measured: {}.", unwatched.join(", ")));
        let rested = (!profile.rests.is_empty())
            .then(|| "While hooks were at rest, small losses went unseen.".into());
        let never =
            "Never watched: queues beyond this host, locks within a workload and shared CPU caches.".into();
        [Some(whole), rested, off, Some(never)].into_iter().flatten().collect()
    }
}

/// What this kernel could have shown and did not, in words.
fn blind_spots(profile: &Profile) -> Option<String> {
    let left_out = profile.probes.iter().filter(|it| it.was_left_out());
    let left_out: Vec<_> = left_out.map(|it| printable(&it.name)).collect();
    let off = (!left_out.is_empty()).then(|| format!("--probes left out {}", left_out.join(", ")));
    let shed = gaps_in_words(profile.all_gaps().iter().filter(|it| it.probe.is_some()));
    let dropped = BLINDING_DROPS.into_iter().filter_map(|(cause, least_rate)| {
        let lost =
            *profile.dropped.get(cause).filter(|&&it| profile.per_second(it) > least_rate)?;
        Some(format!("{} were dropped as {cause}", count(lost)))
    });
    let nameless = profile.host.facts.get(fact::NO_KERNEL_NAMES).map(|reason| {
        format!("{}, so waits for storage, memory and locks are not told apart", printable(reason))
    });
    let all: Vec<String> = off.into_iter().chain(shed).chain(dropped).chain(nameless).collect();
    (!all.is_empty()).then(|| all.join("; "))
}

/// A clause for the time that was not recorded, and one for each probe that was shed.
pub fn gaps_in_words<'a>(gaps: impl Iterator<Item = &'a Gap>) -> Vec<String> {
    let mut lengths = BTreeMap::<_, u64>::new();
    for gap in gaps {
        let length = lengths.entry(&gap.probe).or_default();
        *length = length.saturating_add(gap.end_unix_ns.saturating_sub(gap.start_unix_ns));
    }
    let clauses = lengths.into_iter().map(|(probe, ns)| match probe {
        Some(probe) => {
            format!("the {} probe was shed for {}", printable(probe), rough_duration(ns))
        }
        None => format!("nothing was recorded for {}", rough_duration(ns)),
    });
    clauses.collect()
}

fn unrecorded(profile: &Profile) -> Option<String> {
    let clause = gaps_in_words(profile.all_gaps().iter().filter(|it| it.probe.is_none())).pop()?;
    Some(format!("Gaps: {clause}."))
}
