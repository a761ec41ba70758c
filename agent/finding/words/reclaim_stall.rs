//! `reclaim-stall`: a workload has to free memory before it may allocate any.

use super::case::Case;
use crate::profile::counter::gauge;
use crate::profile::{Detail, Finding, Reclaim};
use crate::text::bytes;

pub fn describe(case: &Case) -> Finding {
    let (victims, culprit, time) = (case.victim_names(), case.culprit_name(), case.time_lost());
    let is_held = matches!(
        case.chief_detail(),
        Some(Detail::Reclaim(Reclaim::OwnHigh | Reclaim::AncestorsHigh))
    );
    let reclaiming = if is_held { "throttled at memory.high for" } else { "reclaiming" };
    if matches!(case.chief_detail(), Some(Detail::Reclaim(Reclaim::OwnLimit | Reclaim::OwnHigh))) {
        let gauges = &case.profile.workload(case.victim()).gauges;
        let size =
            gauges.get(gauge::MEMORY_LIMIT_BYTES).map(|&limit| format!(" of {}", bytes(limit)));
        let doing = if is_held {
            "throttled at its own memory.high"
        } else {
            "reclaiming memory at its own limit"
        };
        let summary = format!("{victims} spent {time} {doing}{}", size.unwrap_or_default());
        let fix = "Raise its memory limit, or shrink what it keeps in memory and in the page cache. No neighbour is at fault.";
        return case.finding("reclaim-stall", ("reclaims in", ""), summary, fix.into());
    }
    let (summary, fix) = match case.culprit {
        None => (
            format!("{victims} spent {time} {reclaiming} memory that is short for all"),
            "Add memory, or give the workloads memory limits that fit the host.".into(),
        ),
        Some(_) if case.is_own_doing() => (
            format!(
                "{victims} spent {time} {reclaiming} shared memory that it takes most of itself"
            ),
            "Add memory, or shrink what it keeps in memory and in the page cache.".into(),
        ),
        Some(_) => (
            format!("{culprit} takes so much memory that {victims} spent {time} {reclaiming} it"),
            format!("Give {culprit} a memory limit, or protect {victims} with memory.low."),
        ),
    };
    case.finding("reclaim-stall", ("reclaims in", "allocates in"), summary, fix)
}
