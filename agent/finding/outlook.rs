//! What can be said of a profile as a whole.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Finding, Severity, is_large_loss};
use crate::profile::{Losses, Profile, Resource, WorkloadId};
use crate::text::{printable, rough_duration};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// No warning, and no target lost much.
    Calm,
    /// No warning, but a target lost much: to itself, or in ways that the rules excuse.
    Losses,
    /// It would be calm, but part of the time was not watched.
    Gaps,
    Trouble,
}

impl Outlook {
    pub fn of(profile: &Profile, findings: &[Finding], losses: &[Losses]) -> Outlook {
        let is_hit = |(id, losses): (WorkloadId, &Losses)| {
            profile.workload(id).selected && is_large_loss(profile, id, losses.suffered_ns())
        };
        match () {
            _ if findings.iter().any(|it| it.severity > Severity::Info) => Outlook::Trouble,
            _ if profile.workload_ids().zip(losses).any(is_hit) => Outlook::Losses,
            _ if !profile.all_gaps().is_empty() => Outlook::Gaps,
            _ => Outlook::Calm,
        }
    }

    /// A sentence on the whole where there is no warning, and some on what was not watched.
    pub fn in_words(self, profile: &Profile) -> Vec<String> {
        let time = crate::text::duration(profile.duration_ns());
        let unwatched = Resource::ALL.iter().filter(|&&resource| !profile.measures(resource));
        let unwatched: Vec<&str> = unwatched.map(|resource| resource.name()).collect();
        let whole = match self {
            Outlook::Trouble => return Vec::from_iter(gaps_in_words(profile)),
            _ if profile.slices.is_empty() => {
                return vec!["Nothing was recorded in this time.".into()];
            }
            Outlook::Losses => format!("No warnings in these {time}, but much time was lost."),
            Outlook::Gaps => format!("No warnings in the {time} that were recorded."),
            Outlook::Calm => format!("No problems found in these {time}."),
        };
        let off =
            (!unwatched.is_empty()).then(|| format!("Not measured: {}.", unwatched.join(", ")));
        let rested = (!profile.rests.is_empty())
            .then(|| "While hooks were at rest, small losses went unseen.".into());
        let never = "Never watched: the network, user-space locks and shared CPU caches.".into();
        [Some(whole), gaps_in_words(profile), rested, off, Some(never)]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn gaps_in_words(profile: &Profile) -> Option<String> {
    let mut lengths = BTreeMap::<_, u64>::new();
    for gap in profile.all_gaps() {
        let length = lengths.entry(gap.probe).or_default();
        *length = length.saturating_add(gap.end_unix_ns.saturating_sub(gap.start_unix_ns));
    }
    let parts = lengths.into_iter().map(|(probe, ns)| {
        let what = probe.map_or("nothing was recorded".into(), |probe| {
            format!("the {} probe was shed", printable(&probe))
        });
        format!("{what} for {}", rough_duration(ns))
    });
    Some(parts.collect::<Vec<_>>().join("; "))
        .filter(|it| !it.is_empty())
        .map(|it| format!("Gaps: {it}."))
}
