//! `journal-stall`: a workload waits for commits of a journal that another fills.

use super::case::{Bar, Case, by_neighbour, cases};
use super::{Finding, Severity};
use crate::profile::counter::JOURNAL_BYTES;
use crate::profile::{Profile, Resource};
use crate::text::{bytes, duration};

/// Every fsync waits for a commit. It is a stall only if commits are slow and the culprit is heavy.
const SLOW_COMMIT_NS: u64 = 5_000_000;
const HEAVY_BYTES_PER_SECOND: f64 = (1 << 20) as f64;

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    cases(profile, Resource::Journal, Bar::USUAL, by_neighbour)
        .iter()
        .filter_map(describe)
        .collect()
}

fn describe(case: &Case) -> Option<Finding> {
    let (profile, culprit, victims) = (case.profile, case.culprit_name(), case.victim_names());
    let dirtied = profile.counter(case.culprit?, JOURNAL_BYTES)?;
    let own = profile.counter(case.harms[0].victim, JOURNAL_BYTES)?;
    let each = case.lost_ns() / case.events().max(1);
    let summary = format!(
        "{culprit} fills a shared journal, and {victims} waited {} for its commits",
        case.time_lost()
    );
    let fix =
        format!("Give {culprit} a filesystem of its own, or limit how fast it writes (io.max).");
    let mut finding = case.finding("journal-stall", ("waits in", "writes in"), summary, fix);
    finding.evidence.push(format!(
        "a wait took {} on average; {culprit} dirtied {} against the victim's {}",
        duration(each),
        bytes(dirtied),
        bytes(own)
    ));
    if each < SLOW_COMMIT_NS
        || profile.per_second(dirtied) < HEAVY_BYTES_PER_SECOND
        || dirtied / 2 < own
    {
        finding.severity = Severity::Info;
    }
    Some(finding)
}
