//! The findings of a profile: its episodes with the figures of its own time, and what is less than
//! an episode.

use std::borrow::Cow;

use super::judge::{Judge, lesser};
use super::words;
use crate::profile::*;

/// In one profile or answer.
pub const MAX_EPISODES: usize = 5000;
/// The ends of a slice come from two clocks, and may be off by this much.
const DRIFT_NS: u64 = 100_000_000;

pub fn episodes(profile: &Profile) -> Cow<'_, [Episode]> {
    profile.episodes.as_deref().map_or_else(|| Judge::over(profile).into(), Cow::Borrowed)
}

/// One finding for each time that it happened, most severe first.
pub fn occurrences(profile: &Profile) -> Vec<Finding> {
    occurrences_of(profile, &episodes(profile))
}

pub fn occurrences_of(profile: &Profile, episodes: &[Episode]) -> Vec<Finding> {
    let shown = episodes.iter().filter_map(|it| Some((it, within(profile, it)?)));
    let (told, mut findings): (Vec<&Episode>, Vec<Finding>) = shown.unzip();
    let mentions = lesser::topics(profile, &told).into_iter();
    let mentions = mentions
        .filter_map(|(topic, victims)| words::of(profile, &topic, &victims, Severity::Info));
    for mut finding in mentions.chain(words::conditions(profile)) {
        let (start, end) = profile.extent();
        stamp(&mut finding, (start, end), start.midpoint(end));
        findings.push(finding);
    }
    worst_first(&mut findings);
    findings
}

/// The part of an episode that lies in the profile, with the figures and words of that part.
pub fn within(profile: &Profile, episode: &Episode) -> Option<Finding> {
    let (from, to) = profile.extent();
    let began_earlier = episode.start_unix_ns().saturating_add(DRIFT_NS) < from;
    let goes_further = episode.end_unix_ns().saturating_sub(DRIFT_NS) > to;
    if !began_earlier && !goes_further {
        return words::of_whole(episode);
    }
    let clipped = episode.spells.iter().map(|&(start, end)| (start.max(from), end.min(to)));
    let mut spells = clipped.filter(|&(start, end)| start.saturating_add(DRIFT_NS) < end);
    let (start, first_end) = spells.next()?;
    let end = spells.next_back().map_or(first_end, |it| it.1);
    let part = profile.between(start + DRIFT_NS / 2, end - DRIFT_NS / 2);
    let mut finding = words::of(&part, &episode.topic, &episode.victims, episode.severity)?;
    stamp(&mut finding, (start, end), episode.worst_unix_ns.clamp(start, end));
    let times = &mut finding.particulars;
    (times.began_earlier, times.goes_on) = (began_earlier, goes_further || episode.goes_on);
    Some(finding)
}

fn stamp(finding: &mut Finding, (start, end): (u64, u64), worst: u64) {
    let it = &mut finding.particulars;
    (it.start_unix_ns, it.end_unix_ns, it.worst_unix_ns, it.occurrences) = (start, end, worst, 1);
}

pub fn worst_first(findings: &mut [Finding]) {
    findings.sort_by_key(|it| std::cmp::Reverse((it.severity, it.lost_ns, it.particulars.denied)));
}

/// Keeps the most severe, and of those the latest. Returns how many had to go.
pub fn keep_worst(episodes: &mut Vec<Episode>) -> u64 {
    episodes.sort_by_key(|it| std::cmp::Reverse((it.severity, it.end_unix_ns())));
    episodes.drain(episodes.len().min(MAX_EPISODES)..).count() as u64
}
