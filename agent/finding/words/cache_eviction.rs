//! `cache-eviction`: a workload reads back pages that were thrown out while it still used them.

use super::case::Case;
use super::names::{most_tallied, name, own_memory_limit};
use crate::profile::counter::{REFAULT_BYTES, tally};
use crate::profile::{Detail, Finding, Shortage};
use crate::text::bytes;

pub fn describe(case: &Case) -> Finding {
    let (profile, victim) = (case.profile, case.victim());
    let (victims, culprit, time) = (case.victim_names(), case.culprit_name(), case.time_lost());
    let (at, from_swap) = match case.chief_detail() {
        Some(&Detail::Eviction { at, from_swap, .. }) => (at, from_swap),
        _ => (Shortage::Unknown, false),
    };
    let (getting, place): (_, &str) =
        (if from_swap { "swapping them in" } else { "reading them back" }, at.into());
    let (summary, fix) = match case.culprit {
        None => (
            format!("the pages of {victims} were thrown out {place}, and it lost {time} {getting}"),
            "Look in the agent's history for who grew earlier, or protect it with memory.low.".into(),
        ),
        Some(_) if at == Shortage::Own => (
            format!("{victims} uses more than {} holds, and lost {time} {}", own_memory_limit(profile, victim), getting.replace("them", "its pages")),
            "Raise its memory limit, or shrink what it reads again and again. No neighbour is at fault.".into(),
        ),
        Some(_) if case.is_own_doing() => (
            format!("{victims} throws its own pages out {place}, and lost {time} {getting}"),
            "Add memory, or shrink what it reads again and again. No neighbour is at fault.".into(),
        ),
        Some(_) => (
            format!("{culprit} pushed the pages of {victims} out {place}, and it lost {time} {getting}"),
            format!("Give {culprit} a memory limit of its own, or protect {victims} with memory.low."),
        ),
    };
    let verbs = ("misses in", if case.is_own_doing() { "" } else { "allocates in" });
    let mut finding = case.finding("cache-eviction", verbs, summary, fix);
    let file = most_tallied(profile, victim, tally::REFAULT_FILES).filter(|_| !from_swap);
    let read = file.zip(profile.counter(victim, REFAULT_BYTES));
    finding.evidence.extend(read.map(|(file, size)| {
        format!("{} read {} again, most of it from {file}", name(profile, victim), bytes(size))
    }));
    finding.particulars.object = file.map(Into::into);
    finding
}
