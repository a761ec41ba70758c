//! `writeback-stall`: a workload waits for another's dirty pages, or behind another's flush.

use std::collections::BTreeSet;

use super::case::{Bar, Case, by_neighbour, cases};
use super::io_advice::{chief_file, is_heavy_writer, limit_on_dirtier};
use super::{Finding, Severity};
use crate::profile::counter::JOURNAL_BYTES;
use crate::profile::{Cause, Detail, Profile, Resource, Writeback};
use crate::text::bytes;

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let is_throttling = |cause: &Cause| {
        matches!(cause.detail, Detail::Writeback { wait: Writeback::Throttling, .. })
    };
    let throttled: BTreeSet<_> = profile
        .blame
        .iter()
        .filter(|it| is_throttling(&it.cause))
        .map(|it| it.cause.victim)
        .collect();
    // Of two that are throttled, the heavier writer often loses more, since it has more threads.
    let is_fellow = |cause: &Cause| {
        let dirtied = |id| profile.counter(id, JOURNAL_BYTES);
        is_throttling(cause)
            && cause
                .culprit
                .is_some_and(|it| throttled.contains(&it) && dirtied(it) < dirtied(cause.victim))
    };
    cases(profile, Resource::Writeback, Bar::USUAL, |cause| {
        by_neighbour(cause).filter(|_| !is_fellow(cause))
    })
    .iter()
    .filter_map(describe)
    .collect()
}

fn describe(case: &Case) -> Option<Finding> {
    let (profile, id, culprit) = (case.profile, case.culprit?, case.culprit_name());
    let (victims, lost) = (case.victim_names(), case.time_lost());
    let Detail::Writeback { device, wait } = case.chief_detail()? else { return None };
    let limit = limit_on_dirtier(profile, id);
    let (verb, summary, fix) = match wait {
        Writeback::Throttling => (
            "writes in",
            format!(
                "{culprit} fills the cache of {device} with dirty pages, and {victims} was throttled for {lost}"
            ),
            format!("Give {culprit} a volume of its own, or {limit}."),
        ),
        Writeback::OwnFlush => (
            "writes in",
            format!(
                "{victims} waited {lost} in a sync or an unmount for the dirty pages of {culprit} on {device}"
            ),
            format!(
                "Give {culprit} a volume of its own, or {limit}. The caller can use fsync or syncfs in \
                 place of sync, and mount an overlay that is thrown away as volatile."
            ),
        ),
        Writeback::BehindFlush => (
            "flushes in",
            format!(
                "{culprit} has everyone's dirty pages on {device} written out, and {victims} lost {lost}"
            ),
            format!(
                "Have {culprit} call fsync on its own files, or syncfs on a filesystem of its own, in place of sync."
            ),
        ),
    };
    let mut finding = case.finding("writeback-stall", ("waits in", verb), summary, fix);
    if *wait != Writeback::BehindFlush {
        let dirtied = bytes(profile.counter(id, JOURNAL_BYTES).unwrap_or(0));
        finding.evidence.push(format!("{culprit} dirtied {dirtied}{}", chief_file(profile, id)));
        // Every sync finds a few pages of someone's log.
        if !is_heavy_writer(profile, id) {
            finding.severity = Severity::Info;
        }
    }
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::sketch::Sketch;
    use crate::profile::{Device, DeviceNumber};

    #[test]
    fn of_two_that_are_throttled_the_heavier_writer_is_named_though_it_loses_more() {
        let mut sketch = Sketch::new(6_000_000_000);
        for (victim, culprit, lost_ns, dirtied) in
            [("/v", "/a", 3_400_000_000, 80 << 20), ("/a", "/v", 7_700_000_000, 110 << 20)]
        {
            sketch.count(victim, &[(JOURNAL_BYTES, dirtied)]);
            sketch.blame(victim, Some(culprit), Resource::Writeback, lost_ns).cause.detail =
                Detail::Writeback {
                    device: Device { number: DeviceNumber(1), name: None },
                    wait: Writeback::Throttling,
                };
        }
        let named: Vec<_> =
            crate::finding::judge(sketch.profile()).into_iter().map(|it| it.culprit).collect();
        assert_eq!(named, [Some("/a".into())]);
    }
}
