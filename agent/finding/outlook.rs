//! What can be said of a profile as a whole.

use serde::Serialize;

use super::{Finding, Severity, is_large_loss};
use crate::profile::{Losses, Profile, Resource, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// No warning, and no target lost much.
    Calm,
    /// No warning, but a target lost much: to itself, or in ways that the rules excuse.
    Losses,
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
            _ => Outlook::Calm,
        }
    }

    /// Where there is no warning: a sentence on the whole, and one on what was not watched.
    pub fn in_words(self, profile: &Profile) -> Vec<String> {
        let time = crate::text::duration(profile.duration_ns());
        let unwatched = Resource::ALL.iter().filter(|&&resource| !profile.measures(resource));
        let unwatched: Vec<&str> = unwatched.map(|resource| resource.name()).collect();
        let whole = match self {
            Outlook::Trouble => return Vec::new(),
            _ if profile.slices.is_empty() => {
                return vec!["Nothing was recorded in this time.".into()];
            }
            Outlook::Losses => format!("No warnings in these {time}, but much time was lost."),
            Outlook::Calm => format!("No problems found in these {time}."),
        };
        let off =
            (!unwatched.is_empty()).then(|| format!("Not measured: {}.", unwatched.join(", ")));
        let never = "Never watched: the network, user-space locks and shared CPU caches.".into();
        [Some(whole), off, Some(never)].into_iter().flatten().collect()
    }
}
