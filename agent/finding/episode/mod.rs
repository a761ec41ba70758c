//! A finding is an episode: it has a start, an end and a worst moment, and calm around it changes
//! nothing of it.

mod signal;
mod story;
#[cfg(test)]
mod tests;
mod tracker;

use std::borrow::Cow;

use super::{Finding, judge, sides, worst_first};
use crate::profile::{Profile, Table};
use signal::Signal;
pub use story::stories;
pub use tracker::{LEAST_TRACKED_NS, Tracker, Update};

const SECOND: u64 = 1_000_000_000;
/// In one profile or answer.
pub const MAX_EPISODES: usize = 5000;

/// What stays the same for as long as it is the same trouble.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Topic {
    id: Cow<'static, str>,
    culprit: Option<String>,
    table: Option<Table>,
    /// Where it has no culprit, or is its own.
    victim: Option<String>,
}

impl Topic {
    fn of(finding: &Finding) -> Topic {
        let is_own = finding.id == "stalled" || finding.culprit.as_ref() == finding.victims.first();
        Topic {
            id: finding.id.clone(),
            culprit: finding.culprit.clone(),
            table: finding.particulars.table,
            victim: finding
                .victims
                .first()
                .filter(|_| is_own && finding.lost_ns.is_some())
                .cloned(),
        }
    }
}

/// Returns how many had to go.
pub fn keep_worst(episodes: &mut Vec<Finding>) -> u64 {
    worst_first(episodes);
    episodes.drain(episodes.len().min(MAX_EPISODES)..).count() as u64
}

/// Every finding, with those that recur as one. Most severe first.
#[cfg(test)]
pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    stories(occurrences(profile))
}

/// One finding for each time that it happened, most severe first.
pub fn occurrences(profile: &Profile) -> Vec<Finding> {
    let mut findings = match &profile.episodes {
        Some(stored) => stored.iter().filter_map(|it| within(profile, it)).collect(),
        None if profile.duration_ns() < LEAST_TRACKED_NS => Vec::new(),
        None => Tracker::over(profile),
    };
    // What no span shows: lasting conditions, lesser trouble, and the slowest drips.
    let mut rest = judge(profile);
    let told: Vec<Topic> = findings.iter().map(Topic::of).collect();
    rest.retain(|finding| !told.contains(&Topic::of(finding)));
    for finding in &mut rest {
        Signal::of(profile, finding).place(profile, finding);
        sides::describe(profile, finding);
    }
    findings.append(&mut rest);
    worst_first(&mut findings);
    findings
}

/// The part of an episode that lies in the profile, with the figures of that part.
pub fn within(profile: &Profile, episode: &Finding) -> Option<Finding> {
    let ((from, to), whole) = (profile.extent(), &episode.particulars);
    // Joined slices are off by a little, as clocks drift.
    let cut = [
        whole.start_unix_ns.saturating_add(SECOND / 2) < from,
        whole.end_unix_ns.saturating_sub(SECOND / 2) > to,
    ];
    if cut == [false; 2] {
        return Some(episode.clone());
    }
    let (start, end) = (whole.start_unix_ns.max(from), whole.end_unix_ns.min(to));
    let part = profile.between(start, end);
    let topic = Topic::of(episode);
    let mut finding = match judge(&part).into_iter().find(|it| Topic::of(it) == topic) {
        Some(finding) => finding,
        // A lull between its bursts.
        None if Signal::of(&part, episode).is_silent() => return None,
        None => Finding {
            lost_ns: episode.lost_ns.map(|_| Signal::of(&part, episode).total()),
            ..episode.clone()
        },
    };
    Signal::of(&part, &finding).place(&part, &mut finding);
    sides::describe(&part, &mut finding);
    let times = &mut finding.particulars;
    (times.start_unix_ns, times.end_unix_ns) = (start, end);
    times.worst_unix_ns = times.worst_unix_ns.max(start).min(end);
    (times.began_earlier, times.goes_on) = (cut[0], cut[1] || whole.goes_on);
    finding.severity = finding.severity.min(episode.severity);
    Some(finding)
}
