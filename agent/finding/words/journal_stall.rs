//! `journal-stall`: a workload waits for commits of a journal that another fills.

use super::case::Case;
use super::io_advice::{chief_file, limit_on_dirtier};
use crate::profile::counter::JOURNAL_BYTES;
use crate::profile::{Blame, Detail, Finding, Late, total};
use crate::text::{bytes, percent};

pub fn describe(case: &Case) -> Option<Finding> {
    let (profile, culprit, victims) = (case.profile, case.culprit_name(), case.victim_names());
    let dirtied = profile.counter(case.culprit?, JOURNAL_BYTES)?;
    let own = profile.counter(case.victim(), JOURNAL_BYTES)?;
    let slow =
        case.lines().filter(|line| matches!(line.cause.detail, Detail::Commit { slow: true, .. }));
    let slow_share = total(slow.map(|line| line.lost_ns)) as f64 / case.lost_ns() as f64;
    let summary = format!(
        "{culprit} fills a shared journal, and {victims} waited {} for its commits",
        case.time_lost()
    );
    let is_held = profile.blame.iter().any(|Blame { cause, .. }| {
        Some(cause.victim) == case.culprit
            && matches!(cause.detail, Detail::Disk { late: Late::AtLimit(_), .. })
    });
    // A commit waits for the data of all in it, however slowly a limit lets that through.
    let other_way =
        if is_held { "raise its io.max".into() } else { limit_on_dirtier(profile, case.culprit?) };
    let fix = format!("Give {culprit} a filesystem of its own, or {other_way}.");
    let mut finding = case.finding("journal-stall", ("waits in", "writes in"), summary, fix);
    finding.evidence.push(format!(
        "{} of that was in waits of 5 ms or more; {culprit} dirtied {} against the victim's {}{}",
        percent(slow_share),
        bytes(dirtied),
        bytes(own),
        chief_file(profile, case.culprit?)
    ));
    Some(finding)
}
