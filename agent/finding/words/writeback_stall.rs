//! `writeback-stall`: a workload waits for another's dirty pages, or behind another's flush.

use super::case::Case;
use super::io_advice::{chief_file, limit_on_dirtier};
use crate::profile::counter::JOURNAL_BYTES;
use crate::profile::{Detail, Finding, Writeback};
use crate::text::bytes;

pub fn describe(case: &Case) -> Option<Finding> {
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
    }
    Some(finding)
}
